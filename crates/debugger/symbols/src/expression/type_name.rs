//! Parses the names of types, in casts, `sizeof` and `ptype`.

use super::lexer::Token;
use super::parser::Parser;
use super::{Expression, parse_type};
use crate::definitions::Definition;
use crate::error::Result;
use crate::number_value::NumberValue;
use crate::types::{NumberType, Type};
use crate::value::ValueReader;
use warpstep_gpu_interface::Space;

/// How many `*` and `[]` may follow a type's name.
const MAX_DECLARATORS: usize = 16;
/// An argument with more templates than this within it is taken as it is spelt, and not looked up.
const MAX_NESTED_TEMPLATES: usize = 3;
const BUILT_IN: &[&str] =
    &["void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "__int128"];
const IGNORED: &[&str] = &["volatile", "struct", "class", "union", "enum", "restrict", "__restrict__", "typename"];

/// cuda-gdb writes `@shared`, Nsight `__shared`, and CUDA `__shared__`.
fn space_named(name: &str) -> Option<Space> {
    Some(match name.trim_matches('_') {
        "generic" => Space::Generic,
        "global" | "device" | "managed_global" => Space::Global,
        "constant" => Space::Constant,
        "shared" => Space::Shared,
        "local" => Space::Local,
        "parameter" => Space::Parameter,
        _ => return None,
    })
}

/// Returns the memory space that a token names, given the token before it.
pub fn space_after(before: Token<'_>, token: Token<'_>) -> Option<Space> {
    let Token::Name(name) = token else { return None };
    space_named(name).filter(|_| before == Token::Operator("@") || name.starts_with("__"))
}

fn built_in(words: &[&str]) -> Option<Type> {
    let has = |word| words.contains(&word);
    let base = match words.iter().filter(|&&word| word == "long").count() {
        _ if has("void") => return Some(Type::Void),
        0 => ["bool", "char", "short", "float", "double", "__int128"]
            .into_iter()
            .find(|&word| has(word))
            .unwrap_or("int"),
        _ if has("double") => "double",
        1 => "long",
        _ => "long long",
    };
    let sign = if has("unsigned") {
        "unsigned "
    } else if has("signed") && base == "char" {
        "signed "
    } else {
        ""
    };
    NumberType::named(&format!("{sign}{base}")).map(Type::Number)
}

impl<'a> Parser<'a> {
    /// Parses a type, and the memory space that it names. After a failure, the caller must restore the position.
    pub fn type_name(&mut self) -> Option<(Type, Space)> {
        let mut words = Vec::new();
        let mut named = None;
        let mut space = Space::Generic;
        let mut is_const = false;
        loop {
            match (self.peek(0), self.peek(1)) {
                (Token::Operator("@"), Token::Name(name)) => {
                    space = space_named(name)?;
                    self.position += 1;
                }
                (Token::Name(name), _)
                    if name.starts_with("__")
                        && let Some(found) = space_named(name) =>
                {
                    space = found
                }
                (Token::Name("const"), _) => is_const = true,
                (Token::Name(name), _) if IGNORED.contains(&name) => {}
                (Token::Name(name), _) if BUILT_IN.contains(&name) => words.push(name),
                (Token::Name(_), _) if named.is_none() && words.is_empty() => {
                    named = Some(self.user_type()?);
                    continue;
                }
                _ => break,
            }
            self.position += 1;
        }
        let mut ty = if words.is_empty() { named? } else { built_in(&words)? };
        if is_const {
            ty = Type::Qualified("const", ty.into());
        }
        let mut lengths = Vec::new();
        for _ in 0..MAX_DECLARATORS {
            match (self.peek(0), self.peek(1), self.peek(2)) {
                (Token::Operator("*"), ..) => ty = ty.pointer(),
                (Token::Operator("&"), ..) => ty = Type::Reference(ty.into()),
                (Token::Name(name), ..) if name == "const" || IGNORED.contains(&name) => {}
                (Token::Operator("["), Token::Literal(_, NumberValue::Integer(length)), Token::Operator("]")) => {
                    lengths.push(length as u64);
                    self.position += 2;
                }
                _ => break,
            }
            self.position += 1;
        }
        Some((lengths.into_iter().rfold(ty, |element, length| Type::Array(element.into(), length)), space))
    }

    /// Parses a type that can stand before `(`, `{` or `::` in an expression.
    pub fn simple_type(&mut self) -> Option<Type> {
        match self.peek(0) {
            Token::Name(name) if BUILT_IN.contains(&name) => {
                self.position += 1;
                built_in(&[name])
            }
            _ => self.user_type(),
        }
    }

    /// Passes over the arguments of a template, if the text after them shows that they are such.
    pub fn skip_template_arguments(&mut self) {
        let start = self.position;
        let is_template = self.argument_texts().is_some() && matches!(self.peek(0), Token::Operator("(" | "{" | "::"));
        if !is_template {
            self.position = start;
        } else if self.peek(0) == Token::Operator("::") {
            self.qualified_name();
        }
    }

    /// Splits the list in angle brackets that comes next.
    fn argument_texts(&mut self) -> Option<Vec<&'a str>> {
        self.eat("<").then_some(())?;
        let mut texts = Vec::new();
        let mut start = self.position;
        let (mut angles, mut brackets) = (0, 0);
        loop {
            match self.peek(0) {
                Token::End => return None,
                Token::Operator("(" | "[" | "{") => brackets += 1,
                Token::Operator(")" | "]" | "}" | "&&" | "||" | "?") if brackets == 0 => return None,
                Token::Operator(")" | "]" | "}") => brackets -= 1,
                _ if brackets > 0 => {}
                Token::Operator("<") => angles += 1,
                Token::Operator(">") if angles > 0 => angles -= 1,
                Token::Operator(end @ (">" | ",")) if angles == 0 => {
                    texts.extend(Some(self.text_since(start)).filter(|text| !text.is_empty()));
                    start = self.position + 1;
                    if end == ">" {
                        self.position += 1;
                        return Some(texts);
                    }
                }
                _ => {}
            }
            self.position += 1;
        }
    }

    /// Parses a template's arguments, and spells each as a mangled name would. Without any, the position stays.
    pub fn template_arguments(&mut self) -> Option<Vec<String>> {
        let start = self.position;
        let texts = self.argument_texts();
        if texts.is_none() {
            self.position = start;
        }
        let spelled = |text: &str| {
            let scope = self.scope.filter(|_| text.matches('<').count() <= MAX_NESTED_TEMPLATES)?;
            if let Some(ty) = parse_type(text, scope) {
                return Some(
                    ty.record().map_or_else(|| ty.unqualified().to_string(), |record| record.full_name().into()),
                );
            }
            let value = Expression::parse(Some(text).filter(|text| !text.ends_with('>'))?, scope)
                .ok()?
                .operand(ValueReader::Nothing)
                .ok()?;
            Some(ValueReader::Nothing.scalar(&value).ok()?.integer().to_string())
        };
        Some(texts?.into_iter().map(|text| spelled(text).unwrap_or_else(|| text.into())).collect())
    }

    /// Parses the longest run of names that is a type. It stops before a `::` that leads to something else.
    fn user_type(&mut self) -> Option<Type> {
        let start = self.position;
        let Some(scope) = self.scope else {
            self.qualified_name()?;
            // Without a scope, a name is taken for a type only where nothing else would make sense.
            let is_cast = matches!(
                [self.peek(0), self.peek(1)],
                [Token::Operator("*"), Token::Operator(")" | "*" | ">")]
                    | [Token::Operator(")"), Token::Name(_) | Token::Literal(..) | Token::Operator("(")]
                    | [Token::Operator(">"), Token::Operator("(")]
            );
            return is_cast.then_some(Type::Void);
        };
        let mut found: Option<(Type, usize)> = None;
        self.eat("::");
        while let Token::Name(stem) = self.peek(0) {
            if self.position == start && (stem.starts_with('$') || scope.local(stem).is_some()) {
                return None;
            }
            self.position += 1;
            let name = self.text_since(start);
            let outer = found.as_ref().filter(|&&(_, end)| end + 2 == self.position).map(|(ty, _)| ty.clone());
            let after_name = self.position;
            let ty = match self.template_arguments() {
                Some(arguments) => {
                    scope.named_type(self.text_since(start)).or_else(|| scope.instance(stem, &arguments))
                }
                None => self.plain_type(name, stem, outer.as_ref()),
            };
            if ty.is_none() && self.peek(0) != Token::Operator("::") {
                self.position = after_name;
            }
            found = ty.map(|ty| (ty, self.position)).or(found);
            if !self.eat("::") {
                break;
            }
        }
        let (ty, end) = found?;
        self.position = end;
        Some(ty)
    }

    /// Within a template, the source says what a name means. The debug information has one entry for each instance.
    fn plain_type(&self, name: &str, stem: &str, class: Option<&Type>) -> Option<Type> {
        let scope = self.scope?;
        let definition = match class {
            Some(class) => scope.member_definition(class, stem, 0),
            None if scope.source_place().is_some_and(|place| place.entity.contains('<')) => scope.definition(name),
            None => Ok(None),
        };
        let from_source = |definition: Result<Option<Definition>>| scope.defined_alias(definition.ok()??);
        from_source(definition).or_else(|| scope.named_type(name)).or_else(|| {
            from_source(
                scope.definition(Some(name).filter(|_| class.is_none() && scope.variable_node(name).is_none())?),
            )
        })
    }
}
