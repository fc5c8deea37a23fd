//! What host and target say to each other. A frame is a little-endian 32-bit length, then postcard.

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;
use warpstep_gpu_interface::Exit;

/// Both ends must have the same. The protocol's number changes with any message, the session's included.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " protocol 2");

pub const MAX_HELLO: usize = 1 << 10;
pub const MAX_FRAME: usize = 2 << 20;
/// Files are cut where their contents say, so that an insertion changes one piece.
pub const MIN_PIECE: usize = 128 << 10;
pub const MEAN_PIECE: usize = 512 << 10;
pub const MAX_PIECE: usize = 1 << 20;
pub const MAX_FILES: usize = 100_000;
/// How many pieces one message names.
pub const BATCH: usize = 1 << 14;
/// How much of a stream one message holds.
pub const BLOCK: usize = 64 << 10;
/// How many blocks of input may be on their way.
pub const INPUT_CREDIT: usize = 16;
pub const HANDSHAKE: Duration = Duration::from_secs(5);

/// The first frame. Its first field is the same in all versions.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub person: String,
    pub token: String,
    /// The key of a session to go on with.
    pub resumes: Option<String>,
}

/// The answer to [`Hello`], or why it is refused.
pub type Reply = Result<Welcome, String>;

#[derive(Serialize, Deserialize)]
pub struct Welcome {
    pub key: String,
    /// How long the session is kept without its host.
    pub keep: Duration,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Order {
    /// For the job alone.
    pub request: ByteBuf,
    /// For `status`.
    pub title: String,
    pub environment: Vec<(OsString, OsString)>,
    pub gpu: Gpu,
    pub is_exclusive: bool,
    /// The job serves a session, and ends when that closes.
    pub is_debugged: bool,
    pub input: Input,
    pub wanted: Wanted,
    /// The name of a folder that an earlier session left. The job runs there.
    pub recovers: Option<String>,
    /// The id of a process outside the session, which the job debugs.
    pub attaches_to: Option<u32>,
}

/// Which of the job's files go back to the host.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Wanted {
    /// Each stands for all below it, and must exist at the end.
    pub fetches: Vec<String>,
    /// Files that warpstep itself writes. Their folders are made beforehand.
    pub outputs: Vec<String>,
    /// How many bytes of other files go back.
    pub limit: u64,
}

impl Wanted {
    /// Whether the user has asked for that path by name.
    pub(crate) fn names(&self, path: &Path) -> bool {
        self.fetches.iter().chain(&self.outputs).any(|name| path.starts_with(name))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Gpu {
    Virtual,
    RealIfAny,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Input {
    /// All of it is the program's.
    Eager,
    /// A prompt reads it too, so the program gets it only while it waits in a read.
    OnDemand,
}

/// What the host's output and errors are, so that the program's are alike.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Outlets {
    /// The rows and columns of each that is a terminal.
    pub terminals: [Option<(u16, u16)>; 2],
    pub are_one: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stream {
    Output,
    Errors,
    Input,
    Session,
    /// The job asks for source files, and the host answers.
    Sources,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    /// Within the session's folder.
    pub path: String,
    pub is_directory: bool,
    pub is_executable: bool,
}

/// What a job has done at one path of its folder.
#[derive(Serialize, Deserialize)]
pub enum Change {
    Folder,
    /// Its contents follow.
    File {
        size: u64,
        mode: u32,
    },
    /// A symbolic link, and what it holds.
    Link(OsString),
    Removal,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Piece {
    pub hash: [u8; 32],
    pub size: u32,
}

#[derive(Serialize, Deserialize)]
pub enum ToTarget {
    Entry(Entry),
    /// The next of the last entry's.
    Pieces(Vec<Piece>),
    /// Ends the list of files.
    Order(Box<Order>, Outlets),
    /// Of the next piece that is missing.
    Contents(Packed),
    /// No bytes close it.
    Bytes(Stream, ByteBuf),
    /// Asks whether the program waits for input.
    HasInput,
    Signal(i32),
    /// Ends the job now. Its files still go back.
    End,
    /// Answers [`ToHost::Returned`]: the changes that the host has not made, counted from 0. Their files must stay.
    Declined(Vec<u32>),
}

#[derive(Serialize, Deserialize)]
pub enum ToHost {
    /// Pieces, by their place among all. They are sent once the last of these messages has come.
    Missing {
        pieces: Vec<u32>,
        is_last: bool,
    },
    Notice(String),
    /// The job runs in this folder, where all stays that does not go back.
    Started(String),
    Bytes(Stream, ByteBuf),
    WantsInput(bool),
    /// The job has ended, and its changes follow.
    Returning,
    Change(OsString, Change),
    Contents(Packed),
    /// A path that does not go back, and why.
    Withheld(OsString, String),
    /// Follows the last change, if there was any.
    Returned,
    /// What a confined job wrote in its `/tmp` stays in this folder.
    KeptTemporary(String),
    Ended {
        exit: Exit,
        keeps_folder: bool,
    },
}

/// At most [`MAX_PIECE`] bytes, compressed.
#[derive(Serialize, Deserialize)]
pub struct Packed(ByteBuf);

impl Packed {
    pub fn new(bytes: &[u8]) -> io::Result<Packed> {
        Ok(Packed(zstd::bulk::compress(bytes, 1)?.into()))
    }

    pub fn unpack(&self) -> Result<Vec<u8>> {
        zstd::bulk::decompress(&self.0, MAX_PIECE).context("a piece of a file is damaged or too large")
    }
}

impl Piece {
    pub fn of(bytes: &[u8]) -> Piece {
        Piece { hash: blake3::hash(bytes).into(), size: bytes.len() as u32 }
    }
}

pub fn write_frame(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    to.write_all(&frame)
}

/// An error of input is an [`io::Error`]; any other is the sender's fault.
pub fn read_frame<T: DeserializeOwned>(mut from: impl Read, limit: usize) -> Result<T> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let length = u32::from_le_bytes(header) as usize;
    ensure!(length <= limit, "a frame of {length} bytes is over the limit of {limit}");
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).ok().context("a frame is malformed")
}
