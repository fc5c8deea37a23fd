//! What the DAP server needs from the binary, which alone can build programs and open debugging sessions.

use crate::configuration::{ProgramConfiguration, RemoteConfiguration};
use anyhow::Result;
use std::path::{Path, PathBuf};
use warpstep_protocol::{Debugger, Stop};

pub trait Backend {
    /// Checks the options whose valid values only the binary knows, and says which slow steps a launch will take.
    fn plan_launch(&self, program: &ProgramConfiguration) -> Result<LaunchPlan>;

    /// Compiles a `.cu` file, and returns the path of the executable.
    fn build(&self, program: &ProgramConfiguration) -> Result<PathBuf>;

    /// Opens a session, but does not start its program. With a `terminal`, that device is the program's input and
    /// output.
    fn launch(&mut self, program: &ProgramConfiguration, terminal: Option<PathBuf>) -> Result<Box<dyn Debugger>>;

    /// Attaches to a process, and returns the session with its first stop.
    fn attach(&self, pid: u32, remote: &RemoteConfiguration) -> Result<(Box<dyn Debugger>, Stop)>;

    fn open_core_dump(&self, path: &Path) -> Result<(Box<dyn Debugger>, Stop)>;

    /// Sets whether later runs of the launched program are checked, and stop at each finding.
    fn stop_at_findings(&self, stops: bool);

    /// Returns where a source file that the debug information names is on this machine.
    fn locate_source(&self, file: &str) -> PathBuf;

    /// Whether a source file is one of the CUDA toolkit's headers.
    fn is_toolkit_header(&self, file: &str) -> bool;
}

/// The slow steps of a launch, for each of which the editor shows progress.
pub struct LaunchPlan {
    /// The program is a `.cu` file.
    pub needs_build: bool,
    /// The program runs on another machine.
    pub is_remote: bool,
}
