//! Reads the DWARF sections that PTX spells out as data directives.

use crate::lexer::{Lexer, Token};
use crate::{Error, Scalar, Unit};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SectionItem<'a> {
    Label(&'a str),
    /// `size` bytes that hold `offset`, plus the address of a label, variable or section if one is named.
    Data {
        size: u32,
        symbol: Option<&'a str>,
        offset: u64,
    },
}

impl Unit {
    /// Calls `each` with the contents of the section, which is named without its dot.
    pub fn read_section<'a>(&'a self, name: &str, mut each: impl FnMut(SectionItem<'a>)) -> Result<(), Error> {
        for (_, start) in self.sections.iter().filter(|(section, _)| section == name) {
            let mut lexer = Lexer::new(&self.text, *start);
            while !lexer.eat(b'}') {
                if let Token::Word(label) = lexer.token {
                    lexer.advance();
                    lexer.expect(b':')?;
                    each(SectionItem::Label(label));
                    continue;
                }
                let size = match lexer.advance() {
                    Token::Directive(name) => Scalar::named(name).map(|scalar| scalar.size).filter(|&size| size <= 8),
                    _ => None,
                };
                let size = size.ok_or_else(|| lexer.error("expected a data directive"))?;
                loop {
                    each(match lexer.token {
                        Token::Word(symbol) | Token::Directive(symbol) => {
                            lexer.advance();
                            SectionItem::Data { size, symbol: Some(symbol), offset: lexer.offset()? }
                        }
                        _ => SectionItem::Data { size, symbol: None, offset: lexer.integer()? },
                    });
                    if !lexer.eat(b',') {
                        break;
                    }
                }
            }
        }
        Ok(())
    }
}
