//! A session's settings, the events that it sends, and the state that it can pass on to a new session.

use super::Breakpoint;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Settings {
    pub breaks_on_launch: bool,
    /// Whether breakpoints without a condition stop for every warp, not just for the thread in focus.
    pub breaks_for_all_warps: bool,
    pub stops_at_failed_calls: bool,
    /// Whether it is forbidden to compile breakpoint conditions into the program.
    pub keeps_code_unchanged: bool,
    /// Whether a real GPU's latest launch is kept for `rewind`. It applies from the next run.
    pub captures: bool,
    /// How many bytes the history for reverse execution may take.
    pub history_limit: u64,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            breaks_on_launch: false,
            breaks_for_all_warps: false,
            stops_at_failed_calls: false,
            keeps_code_unchanged: false,
            captures: false,
            history_limit: 1 << 30,
        }
    }
}

/// Something that a session reports while it works on a request, before the reply.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SessionEvent {
    /// A warning or a remark from the debugger.
    Notice(String),
    /// What a `dprintf` has printed.
    Output(String),
}

/// What the user has set up in a session. It is restored in a new session when the connection to a target is lost.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SavedSetup {
    pub settings: Settings,
    pub breakpoints: Vec<Breakpoint>,
    /// The highest number that any breakpoint has had, including deleted ones.
    pub last_number: u32,
}
