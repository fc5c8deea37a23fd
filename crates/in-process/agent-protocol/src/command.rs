//! The commands that change the virtual GPU's state.

use crate::{Allocation, CudaError, Rows, texture};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// One change to the virtual GPU. Add new variants at the end, since postcard writes a variant's position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum DeviceCommand {
    /// Loads a module. Each image is a fat binary, a cubin or PTX text, and several are the objects of one separately
    /// compiled program.
    LoadModule {
        module: u32,
        fatbins: Vec<ByteBuf>,
    },
    /// Allocates and initialises a module's variables on a device.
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
    /// Fills memory with a value of several bytes.
    Repeat {
        to: Rows,
        pattern: ByteBuf,
    },
    Launch(LaunchCommand),
    /// Creates a texture or surface object, or destroys it if `texture` is `None`.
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
    /// Instantiates a module on device 0, with these global variables at the addresses that a recorded GPU gave them.
    Place {
        module: u32,
        variables: Vec<(String, Rows)>,
    },
    /// Sets memory to what it held in a recorded run: these bytes, or zeros if there are none.
    Restore {
        to: Rows,
        bytes: ByteBuf,
    },
    /// Lets device 0 launch again after a fault.
    Recover,
    /// Lets kernels reach the allocation at `address` through this address of the host's too, until it is freed.
    Alias {
        host: u64,
        address: u64,
    },
}

impl DeviceCommand {
    /// Returns the memory that the command writes and the memory that it reads. A kernel's accesses do not count.
    pub fn written_and_read(&self) -> (Option<Rows>, Option<Rows>) {
        match *self {
            DeviceCommand::Write { address, ref bytes } => (Some(Rows::single(address, bytes.len() as u64)), None),
            DeviceCommand::Copy { to, from } => (Some(to), Some(from)),
            DeviceCommand::Fill { to, .. } | DeviceCommand::Repeat { to, .. } | DeviceCommand::Restore { to, .. } => {
                (Some(to), None)
            }
            _ => (None, None),
        }
    }
}

/// A kernel launch that has been validated, with its arguments packed.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LaunchCommand {
    pub module: u32,
    pub device: u32,
    /// The [`KernelInfo::index`](crate::KernelInfo::index) of the kernel.
    pub kernel: u32,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The extent of a cluster in blocks, if the launch or the kernel gives one.
    pub cluster: Option<[u32; 3]>,
    /// The address of the grid barrier for a cooperative launch, and otherwise 0.
    pub workspace: u64,
    pub dynamic_shared: u32,
    pub arguments: ByteBuf,
}

/// How a launch ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum LaunchEnding {
    Finished,
    /// The kernel failed with this CUDA error code.
    Failed(u32),
    /// The program ended first.
    #[default]
    Unfinished,
}

impl std::fmt::Display for LaunchEnding {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match *self {
            LaunchEnding::Finished => formatter.write_str("finished"),
            LaunchEnding::Unfinished => formatter.write_str("was cut off"),
            LaunchEnding::Failed(code) => match CudaError::FAULTS.into_iter().find(|&status| status as u32 == code) {
                Some(status) => write!(formatter, "failed with cudaError{status:?}"),
                None => write!(formatter, "failed with error {code}"),
            },
        }
    }
}
