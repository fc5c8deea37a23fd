//! The processes of a program that has several, and what their sessions have in common.

use super::{CodeSite, Focus, GpuProcess, HostThread, SavedSetup};
use serde::{Deserialize, Serialize};

/// The number of the process that the debugger has started or attached to.
pub const FIRST_INFERIOR: u32 = 1;

/// One debugged process. The name is gdb's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InferiorInfo {
    pub number: u32,
    /// This is `None` unless there is a live process.
    pub process: Option<GpuProcess>,
    /// The machine that the process has joined from, unless it is on that of the session.
    pub machine: Option<String>,
    pub executable: String,
    pub is_selected: bool,
    /// Whether it shows a moment of its history.
    pub is_past: bool,
    pub focus: Option<Focus>,
    /// Where its selected frame is.
    pub site: Option<CodeSite>,
    /// This is empty unless gdb has the process stopped.
    pub host_threads: Vec<HostThread>,
}

impl InferiorInfo {
    pub fn rank(&self) -> Option<u32> {
        self.process?.rank
    }
}

/// What the user has set up, which applies to every process.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SharedState {
    pub setup: SavedSetup,
    /// An assignment for each of the user's own variables.
    pub variables: Vec<String>,
    /// How many values have been numbered as `$N`.
    pub value_count: usize,
}
