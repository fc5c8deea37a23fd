//! What a recording holds, as warpstep works with it: a header, and a sequence of records for each process.

use serde_bytes::ByteBuf;
use std::ops::Range;
use warpstep_agent_protocol::capture::LaunchShape;
use warpstep_agent_protocol::{DeviceCommand, HostEvent, LaunchEnding};

/// The most bytes in a [`Chunk`].
pub const CHUNK_BYTES: usize = 64 << 10;
/// The most bytes in all of a recording's modules together.
pub const MAX_CODE_BYTES: u64 = 2 << 30;
/// The most bytes in all of its source files together.
pub const MAX_SOURCE_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, Default)]
pub struct RecordingHeader {
    /// The version of warpstep that wrote the file.
    pub warpstep: String,
    pub command: Vec<String>,
    pub is_from_hardware: bool,
    /// Whether this is a recording of snapshots, in which each launch starts from its recorded memory, whatever the
    /// launches before it did. Otherwise it is a log.
    pub is_snapshots: bool,
    /// Whether the memory after each launch is recorded too.
    pub has_results: bool,
    pub devices: u32,
    pub seed: Option<u64>,
}

/// Up to [`CHUNK_BYTES`] of memory, code or source text. Within one recording, equal bytes make equal chunks.
#[derive(Debug, Clone, PartialEq)]
pub enum Chunk {
    Zeros(u32),
    Inline(ByteBuf),
    /// The contents of a data frame. Those are numbered from 0, in the order of the file.
    Stored {
        frame: u32,
        size: u32,
    },
}

/// What the bytes of a [`Record::Memory`] are to the memory at its address.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum MemoryRole {
    /// The program copied them to the GPU.
    Uploaded,
    /// Host code stored them in pinned or managed memory.
    StoredByHost,
    /// The memory held them before the next launch.
    Input,
    /// Like `Input`, but the replay has an older state of this memory, and most bytes may be unchanged.
    Update,
    /// The memory held them after the next launch. Memory without such a record was left unchanged.
    Result,
}

#[derive(Debug, Clone)]
pub enum Record {
    /// The name of the real GPU.
    Gpu(String),
    Source {
        path: String,
        text: Vec<Chunk>,
    },
    Module {
        module: u32,
        images: Vec<Vec<Chunk>>,
    },
    /// Any command except those that the other records stand for.
    Command(DeviceCommand),
    Host(HostEvent),
    Memory {
        role: MemoryRole,
        address: u64,
        data: Chunk,
    },
    /// What a `__constant__` variable held before the next launch.
    Constant {
        module: u32,
        name: String,
        data: Chunk,
    },
    Launch(RecordedLaunch),
    /// Tells the user what was left out of the recording.
    Note(String),
    /// Why some of the program's kernels did not run.
    Gap(String),
    /// The program's exit code, unless it was killed.
    Exit(Option<i32>),
}

#[derive(Debug, Clone)]
pub struct RecordedLaunch {
    /// The launch's number among all launches of its process, recorded or not.
    pub number: u64,
    pub kernel: String,
    pub module: u32,
    pub device: u32,
    pub shape: LaunchShape,
    /// For a cooperative launch, the address of its grid barrier; otherwise 0.
    pub workspace: u64,
    pub arguments: ByteBuf,
    pub ending: LaunchEnding,
    /// In a recording of snapshots, the address ranges that were captured, in ascending order.
    pub captured: Vec<Range<u64>>,
}

impl Chunk {
    pub fn size(&self) -> u64 {
        match self {
            Chunk::Zeros(size) | Chunk::Stored { size, .. } => (*size).into(),
            Chunk::Inline(bytes) => bytes.len() as u64,
        }
    }
}
