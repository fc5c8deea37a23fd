//! The IR's text form, for logs and tests. A [`Program`] prints with `Display`, and parses back with `FromStr`.
//!
//! ```text
//! 3 0x1030: first @!%p0 %r1 = add.u32(%r0, 5)
//! ```
//!
//! That line is operation 3 of a program, and the first one made from the source instruction at 0x1030. `%p`, `%r` and
//! `%d` are predicate, narrow and wide registers. One table, in `grammar.rs`, drives both directions.

mod grammar;
mod syntax;
#[cfg(test)]
mod tests;

use crate::{Op, Program};
use std::fmt;
use std::str::FromStr;
use syntax::{Parser, Syntax};

pub use syntax::ParseError;

fn display(value: &impl Syntax, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut text = String::new();
    value.print(&mut text);
    formatter.write_str(&text)
}

impl fmt::Display for Program {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        display(self, formatter)
    }
}

impl fmt::Display for Op {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        display(self, formatter)
    }
}

impl FromStr for Program {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Program, ParseError> {
        Parser::parse_all(text)
    }
}
