//! Splits an expression's text into tokens.

use crate::error::{Result, invalid};
use crate::number_value::NumberValue;
use crate::types::NumberType;

/// This limit also bounds the depth of the tree of a chain such as `1+1+1`.
const MAX_TOKENS: usize = 1000;

/// Longer operators come first, so that they win over their prefixes.
const OPERATORS: &[&str] = &[
    "<<=", ">>=", "->", "<<", "<=", ">=", "==", "!=", "&&", "||", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "::",
    "++", "--", "{", "}", "+", "-", "*", "/", "%", "&", "|", "^", "~", "!", "<", ">", "=", "?", ":", "(", ")", "[",
    "]", ".", ",", "@",
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Token<'a> {
    Name(&'a str),
    Literal(NumberType, NumberValue),
    Operator(&'static str),
    End,
}

fn is_name_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_' || character == '$'
}

/// Returns each token, with the text from its start on. The last is [`Token::End`].
pub fn tokens(text: &str) -> Result<Vec<(Token<'_>, &str)>> {
    let mut tokens = Vec::new();
    // A line that is pasted from the source ends in a semicolon.
    let mut rest = text.trim().trim_end_matches(';').trim_end();
    while let Some(first) = rest.chars().next() {
        let (token, length) =
            if rest.strip_prefix('.').unwrap_or(rest).starts_with(|digit: char| digit.is_ascii_digit()) {
                number(rest)?
            } else if is_name_character(first) {
                let length = rest.find(|character| !is_name_character(character)).unwrap_or(rest.len());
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
    Ok((Token::Literal(NumberType::CHAR, NumberValue::Integer(code.into())), length))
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
            Some(digits) => {
                digits.parse::<f32>().ok().map(|value| (NumberType::FLOAT, NumberValue::Float(value.into())))
            }
            None => lower.parse().ok().map(|value| (NumberType::DOUBLE, NumberValue::Float(value))),
        }
    } else {
        integer(&lower)
    };
    literal.map_or_else(
        || invalid(format!("`{written}` is not a number")),
        |(ty, value)| Ok((Token::Literal(ty, value), written.len())),
    )
}

/// Parses an integer literal. It gets the first type that C++ allows for it and that can hold it.
fn integer(text: &str) -> Option<(NumberType, NumberValue)> {
    let digits = text.trim_end_matches(['u', 'l']);
    let is_unsigned = text[digits.len()..].contains('u');
    let is_long = text[digits.len()..].contains('l');
    let prefixed =
        |prefix, radix| digits.strip_prefix(prefix).filter(|rest| !rest.is_empty()).map(|rest| (rest, radix));
    let (digits, radix) =
        prefixed("0x", 16).or_else(|| prefixed("0b", 2)).or_else(|| prefixed("0", 8)).unwrap_or((digits, 10));
    let value = NumberValue::decode(NumberType::UNSIGNED_INT128, u128::from_str_radix(digits, radix).ok()?);
    let allowed = [
        (NumberType::INT, !is_unsigned && !is_long),
        (NumberType::UNSIGNED, !is_long && (is_unsigned || radix != 10)),
        (NumberType::LONG, !is_unsigned),
        (NumberType::UNSIGNED_LONG, true),
        // C++ has no such literals, but they let a value that was printed be typed back in.
        (NumberType::INT128, !is_unsigned),
        (NumberType::UNSIGNED_INT128, true),
    ];
    allowed
        .into_iter()
        .find(|&(ty, is_allowed)| is_allowed && NumberValue::decode(ty, value.encode(ty)) == value)
        .map(|(ty, _)| (ty, value))
}
