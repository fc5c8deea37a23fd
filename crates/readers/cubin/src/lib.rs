//! Reads a cubin: a module's machine code (SASS), with its source lines, register maps and call frames. It reads code
//! for Volta and later, and knows nothing of a running GPU.
//!
//! Internal to warpstep: no interface here is stable.

mod attributes;
mod call_frames;
mod control_flow;
mod disassembly;
mod image;
mod line_program;
mod lines;
mod registers;
#[cfg(test)]
mod tests;

pub use attributes::KernelParameter;
pub use call_frames::{SavedRegister, UnwindRules};
pub use control_flow::InstructionKind;
pub use image::{Cubin, CubinFunction};
pub use lines::{CompilationUnit, FunctionLines};
pub use registers::{MachineRegister, RegisterBank, RegisterStorage};

/// The size of an instruction, in bytes.
pub const INSTRUCTION_SIZE: u64 = 16;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the machine code is damaged ({0}); rebuild the program")]
    Damaged(String),
    #[error("the machine code is for sm_{0}, and warpstep reads that of sm_70 and later")]
    TooOld(u32),
    #[error("nvdisasm failed: {0}")]
    Disassembler(String),
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Error {
        Error::Damaged(error.to_string())
    }
}

type Bytes<'a> = gimli::EndianSlice<'a, gimli::LittleEndian>;

/// Makes a cursor over the bytes.
fn bytes(slice: &[u8]) -> Bytes<'_> {
    Bytes::new(slice, gimli::LittleEndian)
}

/// Reads a string that ends with a NUL.
fn read_c_string(bytes: &mut Bytes<'_>) -> gimli::Result<String> {
    Ok(gimli::Reader::read_null_terminated_slice(bytes)?.to_string_lossy().into_owned())
}
