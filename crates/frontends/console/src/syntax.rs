//! Parsers for the pieces that commands share: words, numbers, locations, formats and strings.

use anyhow::{Context, Result, anyhow, bail};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use warpstep_protocol::{LocationSpec, Pc};

/// Splits off the first word. It ends at the first character that cannot be in a name, so `p/x` and `x/4w` work.
pub fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let end =
        text.find(|character: char| !(character.is_alphanumeric() || "_-".contains(character))).unwrap_or(text.len());
    let (word, rest) = text.split_at(if end == 0 { text.find(' ').unwrap_or(text.len()) } else { end });
    (word, rest.trim())
}

/// The choice that `word` is, or uniquely begins. `what` names the kind of choice in an error.
pub fn choose<'a>(word: &str, choices: &[&'a str], what: &str) -> Result<&'a str> {
    let matches: Vec<_> =
        choices.iter().copied().filter(|choice| !word.is_empty() && choice.starts_with(word)).collect();
    match matches[..] {
        _ if let Some(exact) = matches.iter().find(|&&choice| choice == word) => Ok(exact),
        [only] => Ok(only),
        [] if word.is_empty() => bail!("Give one {what}: {}.", choices.join(", ")),
        [] => bail!("Undefined {what}: \"{word}\". Choose from: {}.", choices.join(", ")),
        _ => bail!("Ambiguous {what} \"{word}\": {}.", matches.join(", ")),
    }
}

/// Like [`choose`], for a table of names and what they stand for.
pub fn choose_entry<'a, T>(word: &str, table: &'a [(&'static str, T)], what: &str) -> Result<&'a (&'static str, T)> {
    let chosen = choose(word, &names(table), what)?;
    Ok(table.iter().find(|(name, _)| *name == chosen).expect("the choice is one of the table's names"))
}

pub fn names<T>(table: &[(&'static str, T)]) -> Vec<&'static str> {
    table.iter().map(|&(name, _)| name).collect()
}

pub fn number<T: FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| anyhow!("Expected a number in range, not \"{}\".", text.trim()))
}

pub fn number_or<T: FromStr>(text: &str, default: T) -> Result<T> {
    if text.is_empty() { Ok(default) } else { number(text) }
}

/// The `known` numbers that a list such as `1 3-5` names, or all of them if the list is empty.
pub fn numbers(text: &str, known: impl Iterator<Item = u32>, what: &str) -> Result<Vec<u32>> {
    let known: Vec<u32> = known.collect();
    let mut named = Vec::new();
    for word in text.split_whitespace() {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let range = number(first)?..=number(last)?;
        let before = named.len();
        named.extend(known.iter().filter(|&number| range.contains(number)));
        if named.len() == before {
            bail!("No {what} number {word}.");
        }
    }
    named.sort();
    named.dedup();
    Ok(if text.is_empty() { known } else { named })
}

pub fn unquote(text: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// Parses LINE, FILE:LINE, FUNCTION or *ADDRESS. `address` evaluates what follows the `*`.
pub fn location(text: &str, address: impl Fn(&str) -> Result<u64>) -> Result<LocationSpec> {
    let text = unquote(text.trim());
    // The `::` of a qualified name does not end a file's name.
    let file_and_rest = text.rsplit_once(':').filter(|(file, _)| !file.ends_with(':'));
    let is_number = |text: &str| text.starts_with(|first: char| first.is_ascii_digit());
    Ok(match file_and_rest {
        _ if text.is_empty() => LocationSpec::Here,
        _ if let Some(expression) = text.strip_prefix('*') => LocationSpec::Address(Pc(address(expression)?)),
        Some((file, line)) if is_number(line.trim()) => {
            LocationSpec::Line { file: Some(unquote(file).into()), number: number(line)? }
        }
        Some((_, "")) => bail!("A line number must follow the colon."),
        Some((_, function)) => LocationSpec::Function(function.trim().into()),
        None if is_number(text) => LocationSpec::Line { file: None, number: number(text)? },
        None if text.starts_with(['+', '-']) => bail!("Relative lines are not supported; give the line's number."),
        None => LocationSpec::Function(text.into()),
    })
}

/// Splits `TEXT if CONDITION`.
pub fn split_condition(text: &str) -> (String, Option<String>) {
    const IF: &str = " if";
    let spaced = format!(" {text} ");
    match spaced.match_indices(IF).map(|(at, _)| at).find(|&at| spaced[at + IF.len()..].starts_with([' ', '('])) {
        Some(at) => (spaced[..at].trim().into(), Some(spaced[at + IF.len()..].trim().into())),
        None => (text.into(), None),
    }
}

/// Parses the name of a file on this machine. It may be quoted, or begin with `~`.
pub fn path(text: &str) -> PathBuf {
    let path = Path::new(unquote(text.trim()));
    path.strip_prefix("~").ok().zip(std::env::home_dir()).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

/// Follows the quotes and escapes of a text, one character at a time.
#[derive(Default)]
pub struct Quoting {
    open_quote: Option<char>,
    is_escaped: bool,
    /// In a shell, unlike in C, a backslash between single quotes is plain.
    is_for_shell: bool,
}

impl Quoting {
    pub fn of_shell() -> Quoting {
        Quoting { is_for_shell: true, ..Quoting::default() }
    }

    /// Takes the next character, and tells whether it is neither quoted nor part of the quoting.
    pub fn is_bare(&mut self, character: char) -> bool {
        match (self.open_quote, character) {
            _ if std::mem::take(&mut self.is_escaped) => {}
            (quote, '\\') => self.is_escaped = !(self.is_for_shell && quote == Some('\'')),
            (Some(open), _) => self.open_quote = (open != character).then_some(open),
            (_, '"' | '\'') => self.open_quote = Some(character),
            _ => return true,
        }
        false
    }
}

/// Splits text at the separators that no quote or bracket encloses.
pub fn split_outside(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let (mut quoting, mut depth) = (Quoting::default(), 0usize);
    let mut splits_at = |character: char| {
        match character {
            _ if !quoting.is_bare(character) => {}
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => return depth == 0 && is_separator(character),
        }
        false
    };
    let ends: Vec<_> = text.char_indices().filter(|&(_, character)| splits_at(character)).collect();
    let starts = std::iter::once(0).chain(ends.iter().map(|(at, character)| at + character.len_utf8()));
    let pieces =
        starts.zip(ends.iter().map(|&(at, _)| at).chain([text.len()])).map(|(start, end)| text[start..end].trim());
    pieces.filter(|piece| !piece.is_empty()).collect()
}

/// Splits at spaces. The words keep their quotes.
pub fn words(text: &str) -> Vec<&str> {
    split_outside(text, char::is_whitespace)
}

/// Splits `/FORMAT REST`. Without a slash, the format is empty.
pub fn slash_format(text: &str) -> (&str, &str) {
    text.strip_prefix('/').map_or(("", text), |after| {
        let (format, rest) =
            after.split_at(after.find(|character: char| !character.is_ascii_alphanumeric()).unwrap_or(after.len()));
        (format, rest.trim())
    })
}

pub fn format_letter(format: &str) -> Result<Option<char>> {
    (!format.is_empty())
        .then(|| format.parse())
        .transpose()
        .map_err(|_| anyhow!("A format here is one letter, such as /x."))
}

/// Resolves C escapes, up to the first unescaped `end`. Also returns what follows that, if it was found.
pub fn unescape(text: &str, end: Option<char>) -> (String, Option<&str>) {
    let mut plain = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        plain.push(match character {
            _ if Some(character) == end => return (plain, Some(characters.as_str())),
            '\\' => match characters.next().unwrap_or('\\') {
                'n' => '\n',
                't' => '\t',
                other => other,
            },
            _ => character,
        });
    }
    (plain, None)
}

/// Splits `"FORMAT", VALUES`.
pub fn format_and_values(text: &str) -> Result<(String, String)> {
    let (format, rest) =
        unescape(text.trim().strip_prefix('"').context("Expected a format string in double quotes.")?, Some('"'));
    let rest = rest.context("The format string has no closing quote.")?.trim();
    let values = if rest.is_empty() {
        rest
    } else {
        rest.strip_prefix(',').context("Expected a comma after the format string.")?
    };
    Ok((format, values.trim().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_word_ends_where_a_name_cannot_go_on() {
        assert_eq!(first_word("  p/x  a + b "), ("p", "/x  a + b"));
        assert_eq!(first_word("reverse-next 2"), ("reverse-next", "2"));
        assert_eq!(first_word("!ls -l"), ("!ls", "-l"));
        assert_eq!(first_word(""), ("", ""));
    }

    #[test]
    fn an_exact_choice_wins_over_a_longer_one() {
        let choices = ["stepi", "step", "stop"];
        assert_eq!(choose("step", &choices, "word").unwrap(), "step");
        assert_eq!(choose("sto", &choices, "word").unwrap(), "stop");
        for word in ["st", "", "x"] {
            assert!(choose(word, &choices, "word").is_err(), "{word}");
        }
    }

    #[test]
    fn a_list_of_numbers_names_only_known_ones() {
        let parse = |text| numbers(text, [1, 3, 4, 7].into_iter(), "breakpoint").ok();
        assert_eq!(parse(""), Some(vec![1, 3, 4, 7]));
        assert_eq!(parse("7 2-4 3"), Some(vec![3, 4, 7]));
        assert_eq!(parse("2-4294967295"), Some(vec![3, 4, 7]));
        for text in ["2", "4-3", "1-", "one"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn locations_have_the_forms_of_gdb() {
        let parse = |text| location(text, |expression| Ok(expression.parse()?)).ok();
        assert_eq!(parse(""), Some(LocationSpec::Here));
        assert_eq!(parse("12"), Some(LocationSpec::Line { file: None, number: 12 }));
        assert_eq!(parse("'my file.cu':12"), Some(LocationSpec::Line { file: Some("my file.cu".into()), number: 12 }));
        assert_eq!(parse("tile::load"), Some(LocationSpec::Function("tile::load".into())));
        assert_eq!(parse("sum.cu:main"), Some(LocationSpec::Function("main".into())));
        assert_eq!(parse("*16"), Some(LocationSpec::Address(Pc(16))));
        for text in ["+2", "sum.cu:", "12x", "99999999999"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    #[test]
    fn a_condition_begins_at_the_word_if() {
        assert_eq!(split_condition("12 if i > 3"), ("12".into(), Some("i > 3".into())));
        assert_eq!(split_condition("if(i)"), ("".into(), Some("(i)".into())));
        assert_eq!(split_condition("a + iff"), ("a + iff".into(), None));
    }

    #[test]
    fn quotes_and_brackets_hold_a_word_together() {
        assert_eq!(words(r#" a[i + 1]  "b \" c" (d e)"#), ["a[i + 1]", r#""b \" c""#, "(d e)"]);
    }

    #[test]
    fn a_format_string_ends_at_its_first_unescaped_quote() {
        assert_eq!(format_and_values(r#" "\"%d\",\n" , a, b"#).unwrap(), ("\"%d\",\n".into(), "a, b".into()));
        for text in ["%d", r#""%d\""#, r#""%d" a"#] {
            assert!(format_and_values(text).is_err(), "{text}");
        }
    }
}
