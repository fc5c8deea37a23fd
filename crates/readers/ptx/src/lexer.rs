//! Splits PTX text into tokens, and reads its numbers and strings.

use crate::Error;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Token<'a> {
    /// An identifier with its dotted suffixes: `add.s32`, `%tid.x`.
    Word(&'a str),
    /// One dotted name, without the dot.
    Directive(&'a str),
    Number(&'a str),
    Text(&'a str),
    Punctuation(u8),
    End,
}

#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    text: &'a str,
    position: usize,
    pub token: Token<'a>,
    /// Where `token` begins.
    pub start: usize,
}

fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$'
}

impl<'a> Lexer<'a> {
    pub fn new(text: &'a str, position: usize) -> Self {
        let mut lexer = Lexer { text, position, token: Token::End, start: position };
        lexer.advance();
        lexer
    }

    fn byte(&self, ahead: usize) -> u8 {
        self.text.as_bytes().get(self.position + ahead).copied().unwrap_or(0)
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.position += self.text.as_bytes()[self.position..].iter().take_while(|&&byte| wanted(byte)).count();
    }

    fn skip_past(&mut self, end: &str) {
        let rest = &self.text[self.position..];
        self.position += rest.find(end).map_or(rest.len(), |at| at + end.len());
    }

    fn skip_blanks(&mut self) {
        loop {
            self.skip_while(|byte| byte.is_ascii_whitespace());
            match (self.byte(0), self.byte(1)) {
                (b'/', b'/') => self.skip_past("\n"),
                (b'/', b'*') => self.skip_past("*/"),
                _ => return,
            }
        }
    }

    /// Moves to the next token and returns the one that was current.
    pub fn advance(&mut self) -> Token<'a> {
        self.skip_blanks();
        self.start = self.position;
        let next = self.scan();
        std::mem::replace(&mut self.token, next)
    }

    fn scan(&mut self) -> Token<'a> {
        let Some(first) = self.text[self.position..].chars().next() else { return Token::End };
        self.position += first.len_utf8();
        match first {
            '.' => {
                self.skip_while(is_name_byte);
                Token::Directive(&self.text[self.start + 1..self.position])
            }
            '0'..='9' => {
                self.skip_while(|byte| is_name_byte(byte) || byte == b'.');
                let so_far = &self.text[self.start..self.position];
                if so_far.contains('.') && so_far.ends_with(['e', 'E']) && matches!(self.byte(0), b'+' | b'-') {
                    self.position += 1;
                    self.skip_while(is_name_byte);
                }
                Token::Number(&self.text[self.start..self.position])
            }
            'a'..='z' | 'A'..='Z' | '_' | '$' | '%' => loop {
                self.skip_while(|byte| is_name_byte(byte) || byte == b'.');
                if (self.byte(0), self.byte(1)) != (b':', b':') {
                    break Token::Word(&self.text[self.start..self.position]);
                }
                self.position += 2;
            },
            '"' => {
                let mut escaped = false;
                let rest = &self.text[self.position..];
                let end = rest.find(|character| {
                    let closes = character == '"' && !escaped;
                    escaped = character == '\\' && !escaped;
                    closes
                });
                self.position += end.map_or(rest.len(), |end| end + 1);
                end.map_or(Token::End, |end| Token::Text(&rest[..end]))
            }
            _ => Token::Punctuation(u8::try_from(first).unwrap_or(b'?')),
        }
    }

    pub fn error(&self, message: impl Into<String>) -> Error {
        Error::Syntax { line: self.text[..self.start].matches('\n').count() + 1, message: message.into() }
    }

    pub fn unexpected(&self, wanted: &str) -> Error {
        match self.token {
            Token::End => self.error(format!("expected {wanted}, but the text ends")),
            _ => self.error(format!("expected {wanted}, found `{}`", &self.text[self.start..self.position])),
        }
    }

    pub fn eat(&mut self, punctuation: u8) -> bool {
        self.eat_token(Token::Punctuation(punctuation))
    }

    pub fn eat_token(&mut self, token: Token<'_>) -> bool {
        let found = self.token == token;
        if found {
            self.advance();
        }
        found
    }

    pub fn expect(&mut self, punctuation: u8) -> Result<(), Error> {
        if self.eat(punctuation) { Ok(()) } else { Err(self.unexpected(&format!("`{}`", char::from(punctuation)))) }
    }

    /// Consumes tokens up to and including `punctuation`, and returns where the punctuation stands.
    pub fn skip_through(&mut self, punctuation: u8) -> Result<usize, Error> {
        while self.token != Token::Punctuation(punctuation) && self.token != Token::End {
            // Only a comment or a string can hide it.
            self.skip_while(|byte| byte != punctuation && byte != b'/' && byte != b'"');
            self.advance();
        }
        let position = self.start;
        self.expect(punctuation).map(|()| position)
    }

    pub fn word(&mut self) -> Result<&'a str, Error> {
        let Token::Word(word) = self.token else { return Err(self.unexpected("a name")) };
        self.advance();
        Ok(word)
    }

    pub fn literal(&mut self) -> Result<Literal, Error> {
        let negative = self.eat(b'-');
        let Token::Number(text) = self.token else { return Err(self.unexpected("a number")) };
        let literal = parse_literal(text).ok_or_else(|| self.unexpected("a number"))?;
        self.advance();
        Ok(match literal {
            _ if !negative => literal,
            Literal::Integer(value) => Literal::Integer(value.wrapping_neg()),
            Literal::Single(bits) => Literal::Single(bits ^ 1 << 31),
            Literal::Double(bits) => Literal::Double(bits ^ 1 << 63),
        })
    }

    pub fn integer(&mut self) -> Result<u64, Error> {
        match self.literal()? {
            Literal::Integer(value) => Ok(value),
            _ => Err(self.error("expected an integer")),
        }
    }

    pub fn small_integer(&mut self) -> Result<u32, Error> {
        u32::try_from(self.integer()?).map_err(|_| self.error("the number does not fit in 32 bits"))
    }

    /// Reads comma-separated items, up to and including `close`.
    pub fn list<T>(&mut self, close: u8, mut item: impl FnMut(&mut Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        let mut items = Vec::new();
        while !self.eat(close) {
            if !items.is_empty() {
                self.expect(b',')?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }
}

/// A number as written. Floats are kept as bits, so that NaN payloads survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Literal {
    Integer(u64),
    Single(u32),
    Double(u64),
}

impl Literal {
    /// The bits to store in a place of `size` bytes, which holds a float if `is_float`.
    pub fn bits(self, size: u32, is_float: bool) -> u64 {
        match (self, size) {
            (Literal::Integer(value), 4) if is_float => (value as i64 as f32).to_bits().into(),
            (Literal::Integer(value), 8) if is_float => (value as i64 as f64).to_bits(),
            (Literal::Single(bits), 8) if is_float => f64::from(f32::from_bits(bits)).to_bits(),
            (Literal::Double(bits), 4) => (f64::from_bits(bits) as f32).to_bits().into(),
            (Literal::Single(bits), _) => bits.into(),
            (Literal::Integer(bits) | Literal::Double(bits), _) => bits,
        }
    }
}

fn parse_literal(text: &str) -> Option<Literal> {
    let integer = |digits: &str, radix| u64::from_str_radix(digits.trim_end_matches('U'), radix).ok();
    match text.split_at_checked(2) {
        Some(("0f" | "0F", digits)) => u32::from_str_radix(digits, 16).ok().map(Literal::Single),
        Some(("0d" | "0D", digits)) => integer(digits, 16).map(Literal::Double),
        Some(("0x" | "0X", digits)) => integer(digits, 16).map(Literal::Integer),
        Some(("0b" | "0B", digits)) => integer(digits, 2).map(Literal::Integer),
        _ if text.contains(['.', 'e', 'E']) => text.parse().ok().map(|value: f64| Literal::Double(value.to_bits())),
        _ => integer(text, if text.starts_with('0') { 8 } else { 10 }).map(Literal::Integer),
    }
}

/// The text that a quoted string stands for. nvcc writes bytes beyond ASCII as octal escapes.
pub(crate) fn unescape(quoted: &str) -> String {
    let mut bytes = Vec::new();
    let mut rest = quoted.as_bytes();
    loop {
        let (byte, after) = match rest {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', after @ ..] => {
                ((high & 3) << 6 | (middle & 7) << 3 | low & 7, after)
            }
            [b'\\', byte, after @ ..] | [byte, after @ ..] => (*byte, after),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = after;
    }
}
