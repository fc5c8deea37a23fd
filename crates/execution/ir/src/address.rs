//! Addresses of code, and the address spaces of data.

use serde::{Deserialize, Serialize};
use std::fmt;

/// A point in a function whose passing a debugger may track. In a source language it is a label, numbered by its
/// position among the function's labels, and in machine code it is an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Waypoint(pub u32);

/// The address of an instruction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pc(pub u64);

impl Pc {
    /// Source instructions have no encoding, so they are spaced like those of SASS.
    const STRIDE: u64 = 16;

    #[inline]
    pub fn plus(self, instructions: u32) -> Pc {
        Pc(self.0 + u64::from(instructions) * Pc::STRIDE)
    }

    /// How many instructions this lies after `base`.
    pub fn since(self, base: Pc) -> Option<u32> {
        let bytes = self.0.checked_sub(base.0).filter(|bytes| bytes.is_multiple_of(Pc::STRIDE))?;
        (bytes / Pc::STRIDE).try_into().ok()
    }
}

impl fmt::Display for Pc {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:#x}", self.0)
    }
}

/// An address space. A generic address may lie in any of the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Space {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
    Parameter,
}

impl fmt::Display for Space {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}
