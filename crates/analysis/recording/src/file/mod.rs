//! What a recording holds. A change to these types, or to those that they hold, needs a new [`VERSION`].

mod frame;
mod read;
mod write;

pub use frame::{VERSION, is_recording};
pub use read::{Recording, Records};
pub use write::Writer;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::ops::Range;
use warpstep_agent_protocol::capture::Shape;
use warpstep_agent_protocol::{Command, Ending, HostEvent};

/// The most bytes in a [`Piece`].
pub const PIECE: usize = 64 << 10;
/// For all modules together, and all sources.
pub const MAX_CODE: u64 = 2 << 30;
pub const MAX_SOURCES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("it is not a recording")]
    Foreign,
    #[error("it has format version {0}, and this warpstep reads up to {VERSION}; use a newer warpstep")]
    Newer(u32),
    #[error("it is corrupt: {0}; copy it again, or record again")]
    Corrupt(String),
    #[error("it claims {0}, which is more than warpstep takes")]
    TooLarge(String),
    #[error("it was cut short before the end of its first launch")]
    Empty,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

pub fn corrupt(what: impl Into<String>) -> Error {
    Error::Corrupt(what.into())
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Header {
    pub warpstep: String,
    pub command: Vec<String>,
    pub is_from_hardware: bool,
    /// Each launch starts from its recorded memory, whatever those before it did.
    pub is_snapshots: bool,
    pub has_results: bool,
    pub devices: u32,
    pub seed: Option<u64>,
}

/// Within one recording, equal bytes make equal pieces.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    Zeros(u32),
    Inline(ByteBuf),
    /// Data frames are numbered from 0.
    Stored {
        frame: u32,
        size: u32,
    },
}

/// What some bytes are to the memory at an address.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    Uploaded,
    StoredByHost,
    /// What it held before the next launch.
    Input,
    /// The same, where a replay knows an older state and most bytes may be as they were.
    Update,
    /// What it held after the next launch. The rest stayed as it was.
    Result,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Record {
    /// The name of the real one.
    Gpu(String),
    Source {
        path: String,
        text: Vec<Piece>,
    },
    Module {
        module: u32,
        images: Vec<Vec<Piece>>,
    },
    /// Any but those that the other records stand for.
    Command(Command),
    Host(HostEvent),
    Memory {
        role: Role,
        address: u64,
        data: Piece,
    },
    /// What a `__constant__` variable held before the next launch.
    Constant {
        module: u32,
        name: String,
        data: Piece,
    },
    Launch(Launch),
    /// What was left out, for the user.
    Note(String),
    /// Why some of the program's kernels did not run.
    Gap(String),
    /// The program's exit code, unless it was killed.
    Exit(Option<i32>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Launch {
    /// Among all of its process, recorded or not.
    pub number: u64,
    pub kernel: String,
    pub module: u32,
    pub device: u32,
    pub shape: Shape,
    pub workspace: u64,
    pub arguments: ByteBuf,
    pub ending: Ending,
    /// In snapshots: the memory that was captured, in order.
    pub captured: Vec<Range<u64>>,
}

impl Piece {
    pub fn size(&self) -> u64 {
        match self {
            Piece::Zeros(size) | Piece::Stored { size, .. } => (*size).into(),
            Piece::Inline(bytes) => bytes.len() as u64,
        }
    }
}

#[cfg(test)]
mod tests;
