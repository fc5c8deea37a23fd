//! Describes the program that a session debugs, and how to start or reach it.

use crate::error::Result;
use std::path::PathBuf;
use warpstep_agent_protocol::FatbinReplacement;
use warpstep_gpu_interface::{Gpu, GpuKind};
use warpstep_protocol::{InterruptFlags, Redirection};

/// What a session debugs.
pub struct DebugTarget {
    pub kind: GpuKind,
    /// Lines and names are read from this file before the program runs.
    pub executable: PathBuf,
    pub connect: Connect,
    pub nvdisasm: Option<PathBuf>,
    /// The CUDA version of the driver, if the driver can be given PTX in which conditions have been inserted.
    pub driver_version: Option<(u32, u32)>,
    pub gdb: Option<PathBuf>,
    /// Whether the program only starts ranks. gdb is kept away from it: it has no code of the user's, and may take the
    /// signal by which gdb halts it.
    pub is_launcher: bool,
    pub signals: InterruptFlags,
}

/// How to start one run of the program.
#[derive(Default)]
pub struct StartOptions {
    /// `None` keeps the arguments of the last run.
    pub arguments: Option<Vec<String>>,
    /// This is set if the program has just been rebuilt from its source.
    pub executable: Option<PathBuf>,
    /// Fat binaries that the program is to load in place of its own.
    pub replacements: Vec<FatbinReplacement>,
    /// `None` removes a variable.
    pub environment: Vec<(String, Option<String>)>,
    pub redirections: Vec<Redirection>,
    /// Whether a real GPU's latest launch is kept for `rewind`.
    pub captures: bool,
}

/// Starts the program on a GPU, or reaches a program that is there already.
pub type Connect = Box<dyn FnMut(StartOptions) -> Result<Box<dyn Gpu>>>;

/// Builds the program again if its sources have changed, and returns the executable.
pub type Rebuild = Box<dyn FnMut() -> Result<PathBuf>>;
