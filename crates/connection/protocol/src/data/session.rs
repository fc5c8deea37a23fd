//! A session's settings, the events that it sends, and the state that it can pass on to a new session.

use super::Breakpoint;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Settings {
    pub breaks_on_launch: bool,
    /// Whether breakpoints without a condition stop for every warp, not just for the thread in focus.
    pub breaks_for_all_warps: bool,
    pub stops_at_failed_calls: bool,
    /// Whether a Vulkan program stops at the end of each frame.
    pub breaks_on_frames: bool,
    /// Whether it is forbidden to compile breakpoint conditions into the program.
    pub keeps_code_unchanged: bool,
    /// Whether a real GPU's latest launch is kept for `rewind`. It applies from the next run.
    pub captures: bool,
    /// How many bytes the history for reverse execution may take.
    pub history_limit: u64,
    /// How many elements of an array are shown.
    pub max_elements: usize,
    /// Whether each member of a structure has a line of its own.
    pub is_pretty: bool,
    /// Changes to the program's environment. `None` removes a variable.
    pub environment: BTreeMap<String, Option<String>>,
    /// These apply in order, as in a shell.
    pub redirections: Vec<Redirection>,
    /// What `step` does not enter, by the number that `info skip` shows.
    pub skipped: BTreeMap<u32, Skip>,
}

/// Connects a standard stream of the program to a file on the machine where it runs.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Redirection {
    Input(String),
    Output {
        path: String,
        is_for_errors: bool,
        appends: bool,
    },
    /// This is the shell's `2>&1`.
    ErrorsToOutput,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Skip {
    /// The functions in a file, or in all files below a directory. It holds the end of the path.
    Path(String),
    /// A function, or all instances of a template.
    Function(String),
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            breaks_on_launch: false,
            breaks_for_all_warps: false,
            stops_at_failed_calls: false,
            breaks_on_frames: false,
            keeps_code_unchanged: false,
            captures: false,
            history_limit: 1 << 30,
            max_elements: 200,
            is_pretty: false,
            environment: BTreeMap::new(),
            redirections: Vec::new(),
            skipped: BTreeMap::new(),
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
