//! The messages between client and server. A frame is a little-endian 32-bit length, followed by postcard.
//!
//! After the handshake, the client lists its files and sends the chunks that the server lacks. The job then runs, while
//! both ends forward its streams. Finally the server sends the job's changes to its folder.

use crate::SentText;
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::fmt;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;
use warpstep_gpu_interface::ProgramExit;

/// Both ends must have the same version. The protocol's number changes with any message, including those of a debugging
/// session.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " protocol 6");

pub const MAX_HELLO_BYTES: usize = 1 << 10;
pub const MAX_FRAME_BYTES: usize = 2 << 20;
/// Files are cut into chunks at points that depend on their contents, so that an insertion changes only one chunk.
pub const MIN_CHUNK_BYTES: usize = 128 << 10;
pub const MEAN_CHUNK_BYTES: usize = 512 << 10;
pub const MAX_CHUNK_BYTES: usize = 1 << 20;
pub const MAX_FILES: usize = 100_000;
pub const CHUNKS_PER_MESSAGE: usize = 1 << 14;
/// The most bytes of a stream in one message.
pub const BLOCK_BYTES: usize = 64 << 10;
/// How many blocks of standard input may be in transit.
pub const INPUT_CREDIT: usize = 16;
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A monitor on standard streams first writes this, its version and `>`. No newline follows, so that a command which
/// buffers lines is noticed at once.
pub const GREETING: &str = "<warpstep monitor ";
/// It writes this if no [`ClientHello`] arrives in time.
pub const NO_HELLO_MARKER: &str = "<warpstep unheard>";

/// The first frame. Its first field is the same in all versions, so that a mismatch can be reported.
#[derive(Serialize, Deserialize)]
pub struct ClientHello {
    pub version: String,
    pub user: String,
    pub token: String,
    /// The key of the session to resume, if the client is reconnecting.
    pub resumes: Option<String>,
}

/// The answer to [`ClientHello`], or why it is refused.
pub type HelloReply = Result<SessionGrant, String>;

#[derive(Serialize, Deserialize)]
pub struct SessionGrant {
    /// The secret with which the client can resume this session.
    pub key: String,
    /// How long the server keeps the session while the client is disconnected.
    pub keep: Duration,
}

/// What the client asks the server to run.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobSpec {
    /// The server passes these bytes to the job without reading them.
    pub request: ByteBuf,
    /// What `warpstep monitor status` shows for the job.
    pub title: String,
    pub environment: Vec<(SentText, SentText)>,
    pub gpu: GpuRequest,
    /// Whether the job must have its GPUs to itself.
    pub is_exclusive: bool,
    /// Whether the job serves a debugging session. It then ends when that session closes.
    pub is_debugged: bool,
    pub input: InputMode,
    pub wanted: WantedFiles,
    /// The name of a folder that an earlier session left. The job runs there.
    pub recovers: Option<String>,
    /// The id of a process outside the session, which the job debugs.
    pub attaches_to: Option<u32>,
}

/// Which of the job's files go back to the client.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WantedFiles {
    /// The paths of `--fetch`. Each includes everything below it, and must exist when the job ends.
    pub fetches: Vec<String>,
    /// Files that warpstep itself writes. Their folders are made beforehand.
    pub outputs: Vec<String>,
    /// The most bytes of other files that go back.
    pub limit: u64,
}

impl WantedFiles {
    /// Whether the user has asked for that path by name.
    pub(crate) fn is_named(&self, path: &Path) -> bool {
        self.fetches.iter().chain(&self.outputs).any(|name| path.starts_with(name))
    }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum GpuRequest {
    Virtual,
    RealIfAny,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum InputMode {
    /// Only the program reads the client's standard input, so it is sent ahead.
    Eager,
    /// A prompt reads it too, so the program gets input only while it is blocked in a read.
    OnDemand,
}

/// Describes the client's standard output and standard error, so that the program's can be made alike.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct OutputLayout {
    /// The rows and columns of each that is a terminal.
    pub terminals: [Option<(u16, u16)>; 2],
    pub are_same_file: bool,
}

/// The byte streams between the client and a job.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum JobStream {
    Output,
    Errors,
    Input,
    /// The protocol of a debugging session.
    Session,
    /// The job's requests for source files, and the client's answers.
    Sources,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FileEntry {
    /// The path within the job's folder.
    pub path: String,
    pub is_directory: bool,
    pub is_executable: bool,
}

/// What a job has done at one path of its folder.
#[derive(Serialize, Deserialize)]
pub enum FileChange {
    Folder,
    /// The file's contents follow in [`ServerMessage::Contents`].
    File {
        size: u64,
        mode: u32,
    },
    /// A symbolic link, with the path that it points to.
    Symlink(SentText),
    Removal,
}

/// Identifies a chunk of a file by its contents.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileChunk {
    pub hash: [u8; 32],
    pub size: u32,
}

#[derive(Serialize, Deserialize)]
pub enum ClientMessage {
    /// Begins the next file or folder of the list.
    Entry(FileEntry),
    /// The next chunks of the last entry.
    Chunks(Vec<FileChunk>),
    /// Ends the list of files, and asks for the job.
    Start(Box<JobSpec>, OutputLayout),
    /// The contents of the next chunk that the server lacks.
    Contents(CompressedChunk),
    /// An empty message closes the stream.
    Bytes(JobStream, ByteBuf),
    /// Asks whether the program waits for input.
    HasInput,
    Signal(i32),
    /// Ends the job now. Its files still go back.
    End,
    /// Answers [`ServerMessage::Returned`] with the changes that the client has not made, numbered from 0. The server
    /// must keep their files.
    Declined(Vec<u32>),
}

#[derive(Serialize, Deserialize)]
pub enum ServerMessage {
    /// The chunks that the server lacks, by their index among all chunks. The client sends them after the last of these
    /// messages.
    Missing {
        chunks: Vec<u32>,
        is_last: bool,
    },
    Notice(String),
    /// The job is running in this folder. Files that do not go back stay there.
    Started(String),
    Bytes(JobStream, ByteBuf),
    /// Whether the client may send one more block of standard input.
    WantsInput(bool),
    /// The job has ended, and its changes follow.
    Returning,
    Change(SentText, FileChange),
    Contents(CompressedChunk),
    /// A path that does not go back, and why.
    Withheld(SentText, String),
    /// Follows the last change, if there was any.
    Returned,
    /// What a confined job wrote in its `/tmp` stays in this folder.
    KeptTemporary(String),
    Ended {
        exit: ProgramExit,
        keeps_folder: bool,
    },
}

/// For the log, which users paste into bug reports: it shows no variable, argument or contents of a stream or file.
impl fmt::Display for ClientMessage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Entry(entry) => write!(formatter, "Entry {:?}", entry.path),
            Self::Chunks(chunks) => write!(formatter, "Chunks ({})", chunks.len()),
            Self::Start(spec, _) => {
                write!(formatter, "Start {:?} with {} variables", spec.title, spec.environment.len())
            }
            Self::Contents(chunk) => write!(formatter, "Contents ({} bytes)", chunk.0.len()),
            Self::Bytes(stream, bytes) => write!(formatter, "Bytes of {stream:?} ({})", bytes.len()),
            Self::HasInput => write!(formatter, "HasInput"),
            Self::Signal(signal) => write!(formatter, "Signal {signal}"),
            Self::End => write!(formatter, "End"),
            Self::Declined(changes) => write!(formatter, "Declined ({})", changes.len()),
        }
    }
}

/// For the log, with the same care as for [`ClientMessage`].
impl fmt::Display for ServerMessage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing { chunks, .. } => write!(formatter, "Missing ({})", chunks.len()),
            Self::Notice(text) => write!(formatter, "Notice {text:?}"),
            Self::Started(folder) => write!(formatter, "Started in {folder:?}"),
            Self::Bytes(stream, bytes) => write!(formatter, "Bytes of {stream:?} ({})", bytes.len()),
            Self::WantsInput(wants) => write!(formatter, "WantsInput {wants}"),
            Self::Returning => write!(formatter, "Returning"),
            Self::Change(path, _) => write!(formatter, "Change {:?}", path.0),
            Self::Contents(chunk) => write!(formatter, "Contents ({} bytes)", chunk.0.len()),
            Self::Withheld(path, _) => write!(formatter, "Withheld {:?}", path.0),
            Self::Returned => write!(formatter, "Returned"),
            Self::KeptTemporary(folder) => write!(formatter, "KeptTemporary {folder:?}"),
            Self::Ended { exit, .. } => write!(formatter, "Ended {exit:?}"),
        }
    }
}

/// At most [`MAX_CHUNK_BYTES`] bytes, compressed.
#[derive(Serialize, Deserialize)]
pub struct CompressedChunk(ByteBuf);

impl CompressedChunk {
    pub fn new(bytes: &[u8]) -> io::Result<CompressedChunk> {
        Ok(CompressedChunk(zstd::bulk::compress(bytes, 1)?.into()))
    }

    pub fn decompress(&self) -> Result<Vec<u8>> {
        zstd::bulk::decompress(&self.0, MAX_CHUNK_BYTES).context("a piece of a file is damaged or too large")
    }
}

impl FileChunk {
    pub fn of(bytes: &[u8]) -> FileChunk {
        FileChunk { hash: blake3::hash(bytes).into(), size: bytes.len() as u32 }
    }
}

pub fn write_frame(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = postcard::to_extend(message, vec![0; 4]).map_err(io::Error::other)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    to.write_all(&frame)
}

/// A failure to read is an [`io::Error`]. Any other error means that the sender broke the protocol.
pub fn read_frame<T: DeserializeOwned>(mut from: impl Read, limit: usize) -> Result<T> {
    let mut header = [0; 4];
    from.read_exact(&mut header)?;
    let length = u32::from_le_bytes(header) as usize;
    ensure!(length <= limit, "a frame of {length} bytes is over the limit of {limit}");
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).ok().context("a frame is malformed")
}
