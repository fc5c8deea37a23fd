//! The messages with which the agent and warpstep capture launches on a real GPU.
//!
//! The agent counts launches by itself, so one that is not picked costs no message. At a picked one it sends
//! [`CaptureReport::Launch`], and then serves [`CaptureRequest`]s until it is told to continue.

use crate::{Allocation, LaunchEnding};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

/// This variable lists the files to try for CUPTI, as `PATH` lists directories.
pub const CUPTI_VARIABLE: &str = "WARPSTEP_CUPTI_CANDIDATES";
/// This variable names the abstract socket for capturing. warpstep's first message there is a [`LaunchPicker`].
pub const CAPTURE_VARIABLE: &str = "WARPSTEP_CAPTURE";
/// This variable names a directory for the sources that NVRTC compiles. The agent writes a file for each, which holds
/// its name, a NUL, and its text.
pub const SOURCES_VARIABLE: &str = "WARPSTEP_SOURCES";

/// See [`CaptureRequest::Stage`].
pub const STAGED: u32 = 0x57A6_ED01;

pub const NO_TEXTURES: &str = "texture and surface objects are not recorded with picked launches or on a real GPU";

/// Counts a process's launches, and picks those that the user asked to record.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct LaunchPicker {
    /// The positions to pick among the launches whose kernel matches. If it is empty, all are picked.
    wanted: Vec<RangeInclusive<u64>>,
    /// Whether a launch is passed over if the same kernel has been picked with the same shape.
    pub skips_repeats: bool,
    launches: u64,
    matches: u64,
}

impl LaunchPicker {
    pub fn new(wanted: Vec<RangeInclusive<u64>>) -> LaunchPicker {
        LaunchPicker { wanted, ..LaunchPicker::default() }
    }

    /// Counts a launch. If it is picked, returns its position among all launches.
    pub fn pick(&mut self, is_match: bool) -> Option<u64> {
        let is_wanted = self.wanted.is_empty() || self.wanted.iter().any(|range| range.contains(&self.matches));
        self.launches += 1;
        self.matches += u64::from(is_match);
        (is_match && is_wanted).then_some(self.launches - 1)
    }
}

/// A message from the agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum CaptureReport {
    /// The reply is a `bool`: whether launches of this kernel may be picked. `library` is set if one of NVIDIA's or
    /// PyTorch's libraries launches it.
    Kernel {
        name: String,
        library: Option<String>,
    },
    /// A graph has ended, which may have made copies for [`CaptureRequest::Stage`]. Reads follow, and then
    /// [`CaptureRequest::Launch`] to hear of the next graph too, or [`CaptureRequest::Release`].
    GraphEnded,
    Launch(Box<PickedLaunch>),
    /// The kernel that [`CaptureRequest::Launch`] started has ended. More requests follow.
    Ended(LaunchEnding),
    /// The driver refused the launch with this error code.
    Refused(u32),
    /// A graph has been launched, for the first time or the first since a picked launch.
    Graph,
    Notice(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PickedLaunch {
    pub number: u64,
    pub kernel: String,
    /// The module, and the context in which it has its variables.
    pub instance: (u64, u64),
    pub shape: LaunchShape,
    pub stack_limit: u64,
    pub heap_limit: u64,
    /// See [`crate::python_stack::splice`].
    pub python_stack: Vec<u8>,
    /// Whether a stream capture is putting it in a graph. Only with [`LaunchPicker::skips_repeats`] is that picked.
    pub is_in_graph: bool,
    /// All live allocations, or `None` if they are the same as at the last picked launch.
    pub allocations: Option<Vec<(u64, Allocation)>>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LaunchShape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub cluster: Option<[u32; 3]>,
    pub dynamic_shared: u32,
    pub is_cooperative: bool,
}

/// What warpstep asks of the agent at a picked launch.
#[derive(Debug, Serialize, Deserialize)]
pub enum CaptureRequest {
    /// The reply is the GPU's name, as a `String`.
    GpuName,
    /// The reply is a `Vec<ByteBuf>`: the images that the kernel's module was loaded from.
    Images,
    /// The reply is a `Vec<Option<u64>>`: the addresses of these variables of the module.
    Locate(Vec<String>),
    /// The reply is a `ByteBuf`: the kernel's arguments, packed at these offsets and sizes.
    Arguments(Vec<(u32, u32)>),
    /// The reply is a `bool`. If that is true, `size` bytes follow without a frame.
    Read { address: u64, size: u64 },
    /// The graph is to copy these addresses and sizes before the kernel, one after another, to new device memory. That
    /// begins with [`STAGED`] once it has. The reply is an `Option<u64>`: its address.
    Stage(Vec<(u64, u64)>),
    /// The agent is to pick no more launches of this kernel.
    IgnoreKernel,
    /// The agent is to wait for all other contexts too. The reply is a `bool`, which is false if a stream capture is
    /// under way, since waiting would invalidate it. Only the launch's stream has been waited for then.
    WaitForAll,
    /// The agent is to launch the kernel and wait for its end.
    Launch,
    /// The agent is to let the program continue.
    Release,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_count_matching_launches_and_numbers_count_all() {
        let matches = [true, false, true, true, false, true];
        let mut some = LaunchPicker::new(vec![1..=1, 3..=9]);
        assert_eq!(matches.map(|is_match| some.pick(is_match)), [None, None, Some(2), None, None, Some(5)]);
        let mut all = LaunchPicker::new(Vec::new());
        assert_eq!(matches.map(|is_match| all.pick(is_match)), [Some(0), None, Some(2), Some(3), None, Some(5)]);
    }
}
