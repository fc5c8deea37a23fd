//! Expression text to tokens.

use crate::error::{Result, invalid};
use crate::number_value::Scalar;
use crate::types::Number;

/// This also bounds how deep the tree of a chain such as `1+1+1` can be.
const MAX_TOKENS: usize = 1000;

/// Longest first.
const OPERATORS: &[&str] = &[
    "<<=", ">>=", "->", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=",
    "::", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">", "=", "?", ":", "(", ")", "[", "]", ".", ",", "@",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    Literal(Number, Scalar),
    Operator(&'static str),
    End,
}

fn is_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

/// Each token with the text from there on. The last is [`Token::End`].
pub fn tokens(text: &str) -> Result<Vec<(Token<'_>, &str)>> {
    let mut tokens = Vec::new();
    let mut rest = text.trim();
    while let Some(first) = rest.chars().next() {
        let (token, length) =
            if rest.strip_prefix('.').unwrap_or(rest).starts_with(|digit: char| digit.is_ascii_digit()) {
                number(rest)?
            } else if is_name(first) {
                let length = rest.find(|character| !is_name(character)).unwrap_or(rest.len());
                (Token::Name(&rest[..length]), length)
            } else if first == '\'' {
                character(rest)?
            } else if let Some(operator) = OPERATORS.iter().find(|operator| rest.starts_with(**operator)) {
                (Token::Operator(operator), operator.len())
            } else {
                return invalid(format!("`{first}` cannot appear in an expression"));
            };
        tokens.push((token, rest));
        rest = rest[length..].trim_start();
        if tokens.len() > MAX_TOKENS {
            return invalid(format!("the expression has more than {MAX_TOKENS} tokens; split it up"));
        }
    }
    tokens.push((Token::End, rest));
    Ok(tokens)
}

fn character(text: &str) -> Result<(Token<'_>, usize)> {
    let (code, length) = match text.as_bytes() {
        [_, b'\\', b'n', b'\'', ..] => (b'\n', 4),
        [_, b'\\', b't', b'\'', ..] => (b'\t', 4),
        [_, b'\\', b'0', b'\'', ..] => (0, 4),
        [_, b'\\', code @ (b'\\' | b'\''), b'\'', ..] => (*code, 4),
        [_, code, b'\'', ..] => (*code, 3),
        _ => return invalid("expected one character between the quotes"),
    };
    Ok((Token::Literal(Number::CHAR, Scalar::Integer(code.into())), length))
}

fn number(text: &str) -> Result<(Token<'_>, usize)> {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let mut previous = ' ';
    let end = text.find(|character: char| {
        let is_exponent_sign = !is_hex && "+-".contains(character) && "eE".contains(previous);
        previous = character;
        !(character.is_ascii_alphanumeric() || character == '.' || is_exponent_sign)
    });
    let written = &text[..end.unwrap_or(text.len())];
    let lower = written.to_lowercase();
    let literal = if !is_hex && lower.contains(['.', 'e']) {
        match lower.strip_suffix('f') {
            Some(digits) => digits.parse::<f32>().ok().map(|value| (Number::FLOAT, Scalar::Float(value.into()))),
            None => lower.parse().ok().map(|value| (Number::DOUBLE, Scalar::Float(value))),
        }
    } else {
        integer(&lower)
    };
    literal.map_or_else(
        || invalid(format!("`{written}` is not a number")),
        |(ty, value)| Ok((Token::Literal(ty, value), written.len())),
    )
}

/// Takes the first type that C++ allows for the literal and that holds it.
fn integer(text: &str) -> Option<(Number, Scalar)> {
    let digits = text.trim_end_matches(['u', 'l']);
    let is_unsigned = text[digits.len()..].contains('u');
    let is_long = text[digits.len()..].contains('l');
    let prefixed =
        |prefix, radix| digits.strip_prefix(prefix).filter(|rest| !rest.is_empty()).map(|rest| (rest, radix));
    let (digits, radix) =
        prefixed("0x", 16).or_else(|| prefixed("0b", 2)).or_else(|| prefixed("0", 8)).unwrap_or((digits, 10));
    let value = Scalar::decode(Number::UNSIGNED_INT128, u128::from_str_radix(digits, radix).ok()?);
    let allowed = [
        (Number::INT, !is_unsigned && !is_long),
        (Number::UNSIGNED, !is_long && (is_unsigned || radix != 10)),
        (Number::LONG, !is_unsigned),
        (Number::UNSIGNED_LONG, true),
        // C++ has no such literals, but they let a value that was printed be typed back in.
        (Number::INT128, !is_unsigned),
        (Number::UNSIGNED_INT128, true),
    ];
    allowed
        .into_iter()
        .find(|&(ty, is_allowed)| is_allowed && Scalar::decode(ty, value.encode(ty)) == value)
        .map(|(ty, _)| (ty, value))
}
