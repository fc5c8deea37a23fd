//! What the agent and warpstep say to each other to capture launches on a real GPU.
//!
//! The agent counts launches by itself, so one that is not picked costs no message. At a picked one it sends
//! [`Report::Launch`], and then obeys [`Order`]s until it is told to go on.

use crate::{Allocation, Ending};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

/// Lists the files to try for CUPTI, as `PATH` lists directories.
pub const CUPTI_VARIABLE: &str = "WARPSTEP_CUPTI_CANDIDATES";
/// Names the abstract socket on which warpstep captures. Its first message there is a [`Picker`].
pub const CAPTURE_VARIABLE: &str = "WARPSTEP_CAPTURE";
/// Names a directory into which the agent puts what NVRTC compiles: a file for each source, with its name, NUL, and text.
pub const SOURCES_VARIABLE: &str = "WARPSTEP_SOURCES";

pub const NO_TEXTURES: &str = "texture and surface objects are not recorded with picked launches or on a real GPU";

/// Counts a process's launches, and picks some.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Picker {
    /// Among the launches whose kernel matches. Empty for all.
    wanted: Vec<RangeInclusive<u64>>,
    launches: u64,
    matches: u64,
}

impl Picker {
    pub fn new(wanted: Vec<RangeInclusive<u64>>) -> Picker {
        Picker { wanted, ..Picker::default() }
    }

    /// If the next launch is picked, its number among all.
    pub fn pick(&mut self, is_match: bool) -> Option<u64> {
        let is_wanted = self.wanted.is_empty() || self.wanted.iter().any(|range| range.contains(&self.matches));
        (self.launches, self.matches) = (self.launches + 1, self.matches + u64::from(is_match));
        (is_match && is_wanted).then_some(self.launches - 1)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// Answered by `bool`: whether launches of the kernel with this name may be picked.
    Kernel(String),
    Launch(Box<Picked>),
    /// Follows [`Order::Launch`]. Orders follow again.
    Ended(Ending),
    /// Follows [`Order::Launch`] if the driver would not start the kernel.
    Refused(u32),
    /// A graph has been launched, for the first time or the first since a picked launch.
    Graph,
    Notice(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Picked {
    pub number: u64,
    pub kernel: String,
    /// The module, and the context in which it has its variables.
    pub instance: (u64, u64),
    pub shape: Shape,
    pub stack_limit: u64,
    pub heap_limit: u64,
    /// All that are live, unless they are the same as at the last launch.
    pub allocations: Option<Vec<(u64, Allocation)>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u32,
    pub is_cooperative: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Answered by `String`.
    NameGpu,
    /// Answered by `Vec<ByteBuf>`: what the kernel's module was loaded from.
    Images,
    /// Answered by `Vec<Option<u64>>`: the addresses of these variables of the module.
    Locate(Vec<String>),
    /// Answered by `ByteBuf`: the arguments, packed at these offsets and sizes.
    Arguments(Vec<(u32, u32)>),
    /// Answered by `bool`, and if that is true by this many plain bytes.
    Read { address: u64, size: u64 },
    /// The kernel's later launches are not wanted.
    Forget,
    /// Wait for all other contexts too. Answered by `bool`: false if a graph is being captured, which that would spoil.
    /// Only the launch's stream has been waited for then.
    WaitForAll,
    /// Launch it, and wait for its end.
    Launch,
    /// Let the program go on.
    Release,
}
