//! Describes the program that a session debugs, and how to start or reach it.

use crate::error::Result;
use std::path::PathBuf;
use warpstep_agent_protocol::Replacement;
use warpstep_gpu_interface::{Gpu, Kind};
use warpstep_protocol::Signals;

/// What a session debugs.
// rename: DebugTarget
pub struct Target {
    pub kind: Kind,
    /// Lines and names are read from this file before the program runs.
    pub executable: PathBuf,
    pub connect: Connect,
    pub nvdisasm: Option<PathBuf>,
    /// The CUDA version of the driver, if the driver can be given PTX in which conditions have been inserted.
    // rename: driver_version
    pub compiles_up_to: Option<(u32, u32)>,
    pub gdb: Option<PathBuf>,
    pub signals: Signals,
}

/// How to start one run of the program.
#[derive(Default)]
// rename: StartOptions
pub struct Start {
    /// `None` keeps the arguments of the last run.
    pub arguments: Option<Vec<String>>,
    /// This is set if the program has just been rebuilt from its source.
    pub executable: Option<PathBuf>,
    /// Fat binaries that the program is to load in place of its own.
    pub replacements: Vec<Replacement>,
    pub environment: Vec<(&'static str, String)>,
    /// Whether a real GPU's latest launch is kept for `rewind`.
    pub captures: bool,
}

/// Starts the program on a GPU, or reaches a program that is there already.
pub type Connect = Box<dyn FnMut(Start) -> Result<Box<dyn Gpu>>>;

/// Builds the program again if its sources have changed, and returns the executable.
pub type Rebuild = Box<dyn FnMut() -> Result<PathBuf>>;
