//! Reads fat binaries and PTX text into a linked [`Module`]. This crate executes nothing.
//!
//! Loading only finds where each instruction is. Its operands are parsed on demand, so a large module
//! loads quickly and an instruction that we cannot read harms only the threads that reach it.
//!
//! Internal to warpstep: no interface here is stable.

mod constant;
pub mod fatbin;
mod instruction;
mod lexer;
mod link;
mod module;
mod parser;
mod section;

pub use instruction::{Instruction, InstructionFlow, Operand};
pub use module::*;
pub use section::SectionItem;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("PTX line {line}: {message}")]
    Syntax { line: usize, message: String },
    #[error("the fat binary is {0}; rebuild the program")]
    Damaged(&'static str),
    #[error("the PTX is larger than the limit of {} MiB; split the source file", MAX_PTX_BYTES >> 20)]
    TooLarge,
    #[error(
        "the program holds no PTX, only machine code, which the virtual GPU cannot run; \
         rebuild it with the nvcc flag -gencode arch=compute_{arch},code=compute_{arch}, or use --target gpu"
    )]
    NoPtx { arch: u32 },
    #[error(
        "a cubin holds no PTX, only machine code, which the virtual GPU cannot run; build it with -lineinfo, \
         or use --target gpu. If numba cached it, set NUMBA_CACHE_DIR to an empty directory"
    )]
    BareCubin,
}

impl Error {
    pub fn is_machine_code(&self) -> bool {
        matches!(self, Error::NoPtx { .. } | Error::BareCubin)
    }
}

/// The largest PTX text that one source file may compile to.
pub const MAX_PTX_BYTES: usize = 1 << 30;
