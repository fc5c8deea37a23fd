//! Keeps the old interfaces compiling until their users have moved. To be deleted, with the `()` in `Op::Compute`.

use crate::{Instr, Op};

pub mod mark {
    pub const BEGINS: u8 = 1;
}

impl Instr {
    pub fn marks(&self) -> u8 {
        self.starts_instruction.into()
    }
}

impl Op {
    pub fn general(&self) -> &Op {
        self
    }
}
