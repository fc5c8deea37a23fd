//! Kernels, warps and threads: which one is in focus, how to pick some, and what they are doing.

use super::{ActiveLaunch, CodeSite, Lane, Mask, NamedValue, ThreadCoordinates, WaitReason, WarpId};
use serde::{Deserialize, Serialize};

/// The GPU thread that commands apply to.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Focus {
    pub launch: ActiveLaunch,
    pub thread: ThreadCoordinates,
    pub lane: Lane,
    /// In a shader, the invocation, vertex or pixel that the thread stands for, in words.
    pub invocation: Option<String>,
}

impl Focus {
    /// What the thread stands for in a shader, or else its coordinates.
    pub fn thread_name(&self) -> String {
        self.invocation.clone().unwrap_or_else(|| self.thread.to_string())
    }
}

/// The logical and physical coordinates of GPU threads. A coordinate that is `None` is left open.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Coordinates {
    pub kernel: Option<u64>,
    pub grid: Option<u64>,
    pub device: Option<u32>,
    pub block: [Option<u32>; 3],
    pub thread: [Option<u32>; 3],
    pub sm: Option<u32>,
    pub warp: Option<u32>,
    pub lane: Option<u32>,
    /// Only the focus is chosen by this, and no listing.
    pub shader_place: Option<ShaderPlace>,
}

/// What a thread of a shader stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ShaderPlace {
    Invocation([u32; 3]),
    Vertex(u32),
    Pixel([u32; 2]),
}

/// Which threads a listing shows.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadFilter {
    pub coordinates: Coordinates,
    /// `Some(Some(n))` keeps the threads at breakpoint `n`, and `Some(None)` those at any breakpoint.
    pub breakpoint: Option<Option<u32>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HostThread {
    pub number: u32,
    pub name: String,
    pub site: CodeSite,
    pub is_selected: bool,
}

/// Consecutive threads that have something in common, such as a state or a value.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ThreadRange<T> {
    pub first: ThreadCoordinates,
    pub last: ThreadCoordinates,
    pub count: u64,
    pub has_focus: bool,
    /// What the threads have in common.
    pub common: T,
}

impl<T: PartialEq> ThreadRange<T> {
    /// Adds a thread to a list of ranges. It extends the last range if it `follows` that and has the same in common.
    pub fn fold(ranges: &mut Vec<Self>, thread: ThreadCoordinates, follows: bool, has_focus: bool, common: T) {
        match ranges.last_mut() {
            Some(range) if follows && range.common == common => {
                range.last = thread;
                range.count += 1;
                range.has_focus |= has_focus;
            }
            _ => ranges.push(ThreadRange { first: thread, last: thread, count: 1, has_focus, common }),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadState {
    /// The innermost place in the user's own code.
    pub site: CodeSite,
    pub waits_for: Option<WaitReason>,
    /// Whether other lanes of the warp run first.
    pub is_divergent: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct WarpSummary {
    pub id: WarpId,
    pub first: ThreadCoordinates,
    pub active: Mask,
    pub divergent: Mask,
    pub at_barrier: Mask,
    pub site: CodeSite,
    pub has_focus: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LaunchSummary {
    /// This is `None` until the launch begins.
    pub number: Option<u64>,
    pub name: String,
    pub grid: super::Dim3,
    pub block: super::Dim3,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct KernelState {
    pub launch: ActiveLaunch,
    pub name: String,
    pub arguments: Vec<NamedValue>,
}
