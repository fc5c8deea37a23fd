//! What a program asks of the virtual GPU: the commands, the log of them, and the memory that both processes share.
//!
//! The virtual GPU's state is a function of the [`Command`]s it has been given. A [`Request`] adds the questions that
//! a live program asks, which change nothing.
//!
//! Internal to warpstep: no interface here is stable.

pub mod activity;
pub mod arena;
pub mod capture;
mod hardware;
mod heap;
mod host;
pub mod limits;
mod status;
pub mod texture;
pub mod wire;

pub use hardware::*;
pub use heap::Heap;
pub use host::*;
pub use status::Status;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Names the abstract socket on which warpstep waits for the agent.
pub const SOCKET_VARIABLE: &str = "WARPSTEP_SOCKET";

/// Names the file to which a process adds a line when it has to end because of warpstep.
pub const PROBLEMS_VARIABLE: &str = "WARPSTEP_PROBLEMS";

/// Holds the id of a debugger that can bring in gdb. Its child tells it of a crash with `SIGUSR1`, and waits.
pub const DEBUGGER_VARIABLE: &str = "WARPSTEP_DEBUGGER";
/// If it is set too, the child waits for gdb before it runs.
pub const WAIT_VARIABLE: &str = "WARPSTEP_WAIT_FOR_GDB";

/// Recordings hold these, so a change other than a new last variant needs a new version of their format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Command {
    /// Each is a fat binary, a cubin or PTX text. Several are the objects of one separately compiled program.
    LoadModule {
        module: u32,
        fatbins: Vec<ByteBuf>,
    },
    /// Gives a module its variables on a device.
    Instantiate {
        module: u32,
        device: u32,
    },
    Allocate {
        address: u64,
        allocation: Allocation,
    },
    Free {
        address: u64,
    },
    Write {
        address: u64,
        bytes: ByteBuf,
    },
    Copy {
        to: Rows,
        from: Rows,
    },
    Fill {
        to: Rows,
        value: u8,
    },
    /// Like `Fill`, with a value of several bytes.
    Repeat {
        to: Rows,
        pattern: ByteBuf,
    },
    Launch(Launch),
    /// Makes a texture or surface object, or without a description destroys it.
    SetTexture {
        handle: u64,
        texture: Option<Box<texture::Texture>>,
    },
    SetStackLimit {
        device: u32,
        bytes: u64,
    },
    SetHeapLimit {
        device: u32,
        bytes: u64,
    },
    SetPeerAccess {
        device: u32,
        peer: u32,
        enabled: bool,
    },
    /// Drops the device's module instances and settings.
    Reset {
        device: u32,
    },
    /// Like `Instantiate` on device 0, with these global variables where another GPU had them.
    Place {
        module: u32,
        variables: Vec<(String, Rows)>,
    },
    /// Gives memory what it held in a recorded run: these bytes, or zeros if there are none.
    Restore {
        to: Rows,
        bytes: ByteBuf,
    },
    /// Lets device 0 launch again after a fault.
    Recover,
}

/// How a launch ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Finished,
    /// With CUDA's error code.
    Failed(u32),
    /// The program ended first.
    #[default]
    Unfinished,
}

impl std::fmt::Display for Ending {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            Ending::Finished => formatter.write_str("finished"),
            Ending::Unfinished => formatter.write_str("was cut off"),
            Ending::Failed(code) => match Status::FAULTS.into_iter().find(|&status| status as u32 == code) {
                Some(status) => write!(formatter, "failed with cudaError{status:?}"),
                None => write!(formatter, "failed with error {code}"),
            },
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allocation {
    pub size: u64,
    pub kind: MemoryKind,
    pub device: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryKind {
    Device,
    Pinned,
    Managed,
}

/// `count` runs of `width` bytes, `pitch` apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rows {
    pub address: u64,
    pub width: u64,
    pub pitch: u64,
    pub count: u64,
}

impl Command {
    /// The memory that it writes and reads, other than through a kernel.
    pub fn reach(&self) -> (Option<Rows>, Option<Rows>) {
        match *self {
            Command::Write { address, ref bytes } => (Some(Rows::single(address, bytes.len() as u64)), None),
            Command::Copy { to, from } => (Some(to), Some(from)),
            Command::Fill { to, .. } | Command::Repeat { to, .. } | Command::Restore { to, .. } => (Some(to), None),
            _ => (None, None),
        }
    }
}

impl Rows {
    pub fn single(address: u64, width: u64) -> Rows {
        Rows { address, width, pitch: width, count: 1 }
    }

    /// From the first byte to the last, or `None` on overflow.
    pub fn span(self) -> Option<u64> {
        self.pitch.checked_mul(self.count.saturating_sub(1))?.checked_add(self.width)
    }

    /// The first row that shares a byte with this range.
    pub fn row_over(self, address: u64, size: u64) -> Option<u64> {
        let row = (address + 1).saturating_sub(self.address + self.width).div_ceil(self.pitch.max(1));
        (row < self.count && self.width > 0 && self.address + row * self.pitch < address + size).then_some(row)
    }

    pub fn starts(self) -> impl Iterator<Item = u64> {
        (0..self.count).map(move |row| self.address + row * self.pitch)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub module: u32,
    pub device: u32,
    /// From [`Kernel::index`].
    pub kernel: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The blocks of a cluster, if the launch or the kernel names them.
    pub cluster: Option<[u32; 3]>,
    /// For a cooperative launch, the address of its grid barrier; otherwise 0.
    pub workspace: u64,
    pub dynamic_shared: u32,
    pub arguments: ByteBuf,
}

/// What the agent sends. Requests are served in order, so an answer means that all before it is done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Request {
    Do(Command),
    Host(HostEvent),
    /// The agent has done the copy of a [`HostEvent::Download`] or [`HostEvent::Upload`], or has given it up.
    Transferred,
    RecordEvent(u64),
    DestroyEvent(u64),
    /// For the user.
    Notice(String),
    /// A notice that some of the program's kernels will not run.
    CannotRun(String),
    /// A notice that a call was refused only because the virtual GPU lacks it. The program may have a way around.
    Unsupported(String),
    /// The architecture that the devices have by now, such as 90.
    Arch(u32),
    Ask(Question),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Question {
    /// Answered by [`Welcome`].
    Hello,
    /// Answered by `Result<Kernel, Status>`.
    Kernel { module: u32, device: u32, name: String },
    /// Answered by `Result<Rows, Status>`.
    Variable { module: u32, device: u32, name: String },
    /// Answered by `Result<u32, Status>`: if the module loaded, the newest architecture among its kernels.
    Module { module: u32, device: u32 },
    /// Answered by `()`, once a debugger lets the program go on.
    Ready,
    /// Answered by [`Outcome`].
    Synchronize,
    /// Answered by `Option<f32>`: the milliseconds between two recorded events.
    Elapsed(u64, u64),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Welcome {
    pub devices: u32,
    /// The architecture that the user wants, such as 90.
    pub arch: Option<u32>,
    pub arena_path: String,
    pub wants_host_events: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Kernel {
    pub index: u32,
    /// The offset and size of each argument.
    pub parameters: Vec<(u32, u32)>,
    pub static_shared: u64,
    pub local: u64,
    /// The constant memory of its module.
    pub constant: u64,
    pub max_threads: u32,
    pub cluster: Option<[u32; 3]>,
    pub arch: u32,
}

/// What kernels have done since the last [`Question::Synchronize`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub stdout: ByteBuf,
    pub stderr: ByteBuf,
    /// Devices on which a kernel failed.
    pub failures: Vec<(u32, Status)>,
}
