//! Evaluates integer expressions in PTX operands, such as `[base + 4 * 32]`, which inline assembly often has.

use crate::lexer::{Lexer, Token};
use crate::{Error, Literal};

const MAX_NESTING: usize = 32;
/// The binary operators, from the loosest binding to the tightest. A shift is its character written twice.
const LEVELS: [&[u8]; 6] = [b"|", b"^", b"&", b"<>", b"+-", b"*/%"];

impl Lexer<'_> {
    pub fn constant(&mut self) -> Result<Literal, Error> {
        self.binary(0, 0)
    }

    /// Reads the `+N` or `-N` after a name, or 0.
    pub fn offset(&mut self) -> Result<u64, Error> {
        if self.eat(b'+') || self.token == Token::Punctuation(b'-') {
            Ok(self.constant()?.bits(8, false))
        } else {
            Ok(0)
        }
    }

    fn binary(&mut self, level: usize, depth: usize) -> Result<Literal, Error> {
        let Some(operators) = LEVELS.get(level) else { return self.unary(depth) };
        let mut left = self.binary(level + 1, depth)?;
        while let (Literal::Integer(a), Token::Punctuation(operator)) = (left, self.token)
            && operators.contains(&operator)
        {
            self.advance();
            if b"<>".contains(&operator) {
                self.expect(operator)?;
            }
            let Literal::Integer(b) = self.binary(level + 1, depth)? else {
                return Err(self.error("expected an integer"));
            };
            left = Literal::Integer(match operator {
                b'/' | b'%' if b == 0 => return Err(self.error("division by zero")),
                b'/' => (a as i64).wrapping_div(b as i64) as u64,
                b'%' => a % b,
                b'*' => a.wrapping_mul(b),
                b'+' => a.wrapping_add(b),
                b'-' => a.wrapping_sub(b),
                b'<' => a.unbounded_shl(b as u32),
                b'>' => (a as i64).unbounded_shr(b as u32) as u64,
                b'&' => a & b,
                b'^' => a ^ b,
                _ => a | b,
            });
        }
        Ok(left)
    }

    fn unary(&mut self, depth: usize) -> Result<Literal, Error> {
        if depth > MAX_NESTING {
            Err(self.error("the expression is nested too deeply"))
        } else if self.eat(b'(') {
            let inner = self.binary(0, depth + 1)?;
            self.expect(b')').and(Ok(inner))
        } else if self.eat(b'~') {
            Ok(Literal::Integer(!self.unary(depth + 1)?.bits(8, false)))
        } else {
            self.literal()
        }
    }
}

#[test]
fn operators_bind_as_in_c() {
    for (text, value) in [("1+2*3", 7), ("(1+2)*3", 9), ("1<<2+1", 8), ("-8/2-1", -5), ("6&~2|1", 5), ("-16>>2", -4)] {
        assert_eq!(Lexer::new(text, 0).constant(), Ok(Literal::Integer(value as u64)), "{text}");
    }
    assert!(Lexer::new("1/0", 0).constant().is_err() && Lexer::new(&"(".repeat(99), 0).constant().is_err());
}
