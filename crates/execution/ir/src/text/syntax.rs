//! The machinery behind the IR's text form: a backtracking parser, and the syntax of numbers, strings and collections.

use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::hash::Hash;

#[cfg(test)]
use proptest::{prelude::RngExt, test_runner::TestRng};

/// Only a `repeat` nests, and lowering nests it once.
const MAX_DEPTH: usize = 64;

/// A type that has a text form.
pub trait Syntax: Sized {
    fn print(&self, out: &mut String);
    /// After a failure, the parser's position is unspecified: see [`Parser::attempt`].
    fn parse(parser: &mut Parser<'_>) -> Option<Self>;
    #[cfg(test)]
    fn random(rng: &mut TestRng) -> Self;
}

/// Text that is not IR.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParseError {
    pub line: usize,
    /// The rest of that line, from the furthest point that the parser reached.
    pub found: String,
}

impl fmt::Display for ParseError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "IR line {}: cannot read `{}`", self.line, self.found)
    }
}

impl std::error::Error for ParseError {}

pub struct Parser<'a> {
    rest: &'a str,
    /// The shortest that `rest` has been, which is where an error is reported.
    furthest: &'a str,
    depth: usize,
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

impl<'a> Parser<'a> {
    pub fn parse_all<T: Syntax>(text: &'a str) -> Result<T, ParseError> {
        let mut parser = Parser { rest: text, furthest: text, depth: 0 };
        parser.advance_to(text);
        T::parse(&mut parser).filter(|_| parser.rest.is_empty()).ok_or_else(|| ParseError {
            line: text[..text.len() - parser.furthest.len()].matches('\n').count() + 1,
            found: parser.furthest.lines().next().unwrap_or_default().into(),
        })
    }

    fn advance_to(&mut self, rest: &'a str) {
        self.rest = rest.trim_start();
        if self.rest.len() < self.furthest.len() {
            self.furthest = self.rest;
        }
    }

    /// Runs `parse`, and returns to the starting position if it fails.
    pub fn attempt<T>(&mut self, parse: fn(&mut Parser<'_>) -> Option<T>) -> Option<T> {
        let start = self.rest;
        self.depth += 1;
        let result = if self.depth < MAX_DEPTH { parse(self) } else { None };
        self.depth -= 1;
        if result.is_none() {
            self.rest = start;
        }
        result
    }

    /// Consumes the literal, with any blanks between its words, or else consumes nothing. A keyword does not match the
    /// start of a longer word, but a register's prefix does.
    pub fn literal(&mut self, literal: &str) -> Option<()> {
        let mut rest = self.rest;
        for word in literal.split_whitespace() {
            rest = rest.trim_start().strip_prefix(word)?;
            if word.ends_with(is_word_character) && !word.contains('%') && rest.starts_with(is_word_character) {
                return None;
            }
        }
        self.advance_to(rest);
        Some(())
    }

    fn number(&mut self) -> Option<u64> {
        let rest = self.rest.trim_start_matches(is_word_character);
        let word = &self.rest[..self.rest.len() - rest.len()];
        let number = word.strip_prefix("0x").map_or_else(|| word.parse(), |digits| u64::from_str_radix(digits, 16));
        number.ok().inspect(|_| self.advance_to(rest))
    }
}

fn print_number(number: u64, out: &mut String) {
    _ = if number < 4096 { write!(out, "{number}") } else { write!(out, "{number:#x}") };
}

macro_rules! numbers {
    ($($ty:ty),*) => {$(
        impl Syntax for $ty {
            fn print(&self, out: &mut String) {
                print_number(*self as u64, out)
            }

            fn parse(parser: &mut Parser<'_>) -> Option<Self> {
                parser.number()?.try_into().ok()
            }

            #[cfg(test)]
            fn random(rng: &mut TestRng) -> Self {
                // The shift makes small numbers, which have forms of their own, as likely as large ones.
                rng.random::<u64>().unbounded_shr(rng.random_range(0..80)) as $ty
            }
        }
    )*};
}

numbers!(u8, u32, u64, usize);

impl Syntax for String {
    fn print(&self, out: &mut String) {
        _ = write!(out, "\"{}\"", self.replace('\\', "\\\\").replace('"', "\\\""));
    }

    fn parse(parser: &mut Parser<'_>) -> Option<String> {
        let mut characters = parser.rest.strip_prefix('"')?.chars();
        let mut text = String::new();
        loop {
            match characters.next()? {
                '"' => break,
                '\\' => text.push(characters.next()?),
                character => text.push(character),
            }
        }
        parser.advance_to(characters.as_str());
        Some(text)
    }

    #[cfg(test)]
    fn random(rng: &mut TestRng) -> String {
        (0..rng.random_range(0..6)).map(|_| ['a', '%', '"', '\\', ' ', '\n', 'é'][rng.random_range(0..7)]).collect()
    }
}

/// A list is `[a, b]`.
impl<T: Syntax> Syntax for Vec<T> {
    fn print(&self, out: &mut String) {
        out.push('[');
        print_separated(self, out);
        out.push(']');
    }

    fn parse(parser: &mut Parser<'_>) -> Option<Vec<T>> {
        parser.literal("[")?;
        let mut items = Vec::new();
        while parser.literal("]").is_none() {
            if !items.is_empty() {
                parser.literal(",")?;
            }
            items.push(T::parse(parser)?);
        }
        Some(items)
    }

    #[cfg(test)]
    fn random(rng: &mut TestRng) -> Vec<T> {
        (0..rng.random_range(0..4)).map(|_| T::random(rng)).collect()
    }
}

pub fn print_separated<T: Syntax>(items: &[T], out: &mut String) {
    for (index, item) in items.iter().enumerate() {
        out.push_str(if index == 0 { "" } else { ", " });
        item.print(out);
    }
}

/// An absent value is `_`.
impl<T: Syntax> Syntax for Option<T> {
    fn print(&self, out: &mut String) {
        match self {
            Some(value) => value.print(out),
            None => out.push('_'),
        }
    }

    fn parse(parser: &mut Parser<'_>) -> Option<Option<T>> {
        if parser.literal("_").is_some() { Some(None) } else { T::parse(parser).map(Some) }
    }

    #[cfg(test)]
    fn random(rng: &mut TestRng) -> Option<T> {
        rng.random::<bool>().then(|| T::random(rng))
    }
}

/// A pair is `a: b`.
impl<A: Syntax, B: Syntax> Syntax for (A, B) {
    fn print(&self, out: &mut String) {
        self.0.print(out);
        out.push_str(": ");
        self.1.print(out);
    }

    fn parse(parser: &mut Parser<'_>) -> Option<(A, B)> {
        let first = A::parse(parser)?;
        parser.literal(":")?;
        Some((first, B::parse(parser)?))
    }

    #[cfg(test)]
    fn random(rng: &mut TestRng) -> (A, B) {
        (A::random(rng), B::random(rng))
    }
}

/// Gives each type the syntax of another, given the conversions to that type and back.
macro_rules! written_as {
    ($([$($generics:tt)*] $ty:ty => $other:ty, $to:expr, $from:expr;)*) => {$(
        impl<$($generics)*> Syntax for $ty {
            fn print(&self, out: &mut String) {
                let convert: fn(&Self) -> $other = $to;
                convert(self).print(out)
            }

            fn parse(parser: &mut Parser<'_>) -> Option<Self> {
                <$other>::parse(parser).map($from)
            }

            #[cfg(test)]
            fn random(rng: &mut TestRng) -> Self {
                $from(<$other>::random(rng))
            }
        }
    )*};
}

written_as! {
    [T: Syntax + Clone] Box<T> => T, |boxed| T::clone(boxed), Box::new;
    [] Box<str> => String, |text| text.to_string(), Box::from;
    [] Box<[u32]> => Vec<u32>, |items| items.to_vec(), Box::from;
    [K: Syntax + Ord + Clone, V: Syntax + Clone] BTreeMap<K, V> => Vec<(K, V)>,
        |map| map.clone().into_iter().collect(), BTreeMap::from_iter;
    // The entries are sorted, so that equal maps print alike.
    [K: Syntax + Ord + Hash + Clone, V: Syntax + Clone] FxHashMap<K, V> => BTreeMap<K, V>,
        |map| map.clone().into_iter().collect(), FxHashMap::from_iter;
}

/// Implements [`Syntax`] from a table. Each form has a value's shape, which serves as a pattern and as an expression,
/// and then its text: literals, the shape's variables, and `(flag "text")` for a `bool`. The first form that fits wins.
macro_rules! grammar {
    ($($ty:ty { $($shape:tt => [$($item:tt)*])* })*) => {$(
        #[allow(unused_parens, clippy::double_parens, reason = "a shape is in brackets")]
        #[allow(unused_variables, reason = "some forms have no text")]
        impl Syntax for $ty {
            fn print(&self, out: &mut String) {
                match self.clone() {
                    $($shape => { $(grammar!(@print out $item);)* })*
                }
            }

            fn parse(parser: &mut Parser<'_>) -> Option<Self> {
                let forms: &[fn(&mut Parser<'_>) -> Option<Self>] =
                    &[$(|parser| { $(grammar!(@parse parser $item);)* Some($shape) }),*];
                forms.iter().find_map(|&form| parser.attempt(form))
            }

            #[cfg(test)]
            fn random(rng: &mut TestRng) -> Self {
                let forms: &[fn(&mut TestRng) -> Self] = &[$(|rng| { $(grammar!(@random rng $item);)* $shape }),*];
                forms[rng.random_range(0..forms.len())](rng)
            }
        }
    )*};
    (@print $out:ident $text:literal) => { $out.push_str($text) };
    (@print $out:ident $field:ident) => { $field.print($out) };
    (@print $out:ident ($flag:ident $text:literal)) => { if $flag { $out.push_str($text) } };
    (@parse $parser:ident $text:literal) => { $parser.literal($text)?; };
    (@parse $parser:ident $field:ident) => { let $field = Syntax::parse($parser)?; };
    (@parse $parser:ident ($flag:ident $text:literal)) => { let $flag = $parser.literal($text).is_some(); };
    (@random $rng:ident $text:literal) => {};
    (@random $rng:ident $field:ident) => { let $field = Syntax::random($rng); };
    (@random $rng:ident ($flag:ident $text:literal)) => { let $flag = $rng.random(); };
}

pub(super) use grammar;
