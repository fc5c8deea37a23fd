//! Parses the names of types, in casts, `sizeof` and `ptype`.

use super::lexer::Token;
use super::parser::Parser;
use crate::number_value::NumberValue;
use crate::types::{NumberType, Type};
use warpstep_gpu_interface::Space;

/// How many `*` and `[]` may follow a type's name.
const MAX_DECLARATORS: usize = 16;
const BUILT_IN: &[&str] =
    &["void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "__int128"];
const IGNORED: &[&str] = &["volatile", "struct", "class", "union", "enum", "restrict", "__restrict__"];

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

impl Parser<'_> {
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

    fn user_type(&mut self) -> Option<Type> {
        let mut name = self.qualified_name()?;
        let Some(scope) = self.scope else {
            // Without a scope, a name is taken for a type only where nothing else would make sense.
            let is_cast = matches!(
                [self.peek(0), self.peek(1)],
                [Token::Operator("*"), Token::Operator(")" | "*" | ">")]
                    | [Token::Operator(")"), Token::Name(_) | Token::Literal(..) | Token::Operator("(")]
            );
            return is_cast.then_some(Type::Void);
        };
        if scope.local(&name).is_some() {
            return None;
        }
        if self.peek(0) == Token::Operator("<") {
            let start = self.rest();
            let mut depth = 0;
            while depth > 0 || self.rest() == start {
                depth += match self.peek(0) {
                    Token::Operator("<") => 1,
                    Token::Operator(">") => -1,
                    Token::Operator(">>") => -2,
                    Token::End => return None,
                    _ => 0,
                };
                self.position += 1;
            }
            name += start[..start.len() - self.rest().len()].trim_end();
        }
        scope.named_type(&name)
    }
}
