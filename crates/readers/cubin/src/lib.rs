//! A cubin: a module's machine code, with its lines, register maps and call frames. Volta and later.
//!
//! Internal to warpstep: no interface here is stable.

mod control;
mod frames;
mod image;
mod info;
mod lines;
mod registers;
mod text;

pub use control::Control;
pub use frames::{Frame, Saved};
pub use image::{Cubin, Function};
pub use info::Parameter;
pub use lines::{Lines, Unit};
pub use registers::{Bank, Register, Storage};

/// The size of an instruction, in bytes.
pub const INSTRUCTION: u64 = 16;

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

fn bytes(slice: &[u8]) -> Bytes<'_> {
    Bytes::new(slice, gimli::LittleEndian)
}

fn read_text(bytes: &mut Bytes<'_>) -> gimli::Result<String> {
    Ok(gimli::Reader::read_null_terminated_slice(bytes)?.to_string_lossy().into_owned())
}
