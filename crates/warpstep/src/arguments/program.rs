//! The options that `run`, `debug`, `check`, `record` and `profile` share: which program to run, and on which GPU.

use super::{Arch, RemoteArgs};
use clap::{Args, ValueEnum};
use std::ffi::OsString;
use std::path::PathBuf;
use warpstep_agent_protocol::limits::MAX_DEVICES;

#[derive(Args, Clone, Default)]
pub struct ProgramArgs {
    /// Which GPU runs the kernels
    #[arg(long, value_enum, default_value = "auto")]
    pub target: TargetChoice,
    /// How many virtual devices the program sees
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_DEVICES)))]
    pub devices: u32,
    /// The virtual GPU's compute capability, such as sm_80, and what a .cu file is built for [default: the program's own]
    #[arg(long, value_name = "sm_XX")]
    pub arch: Option<Arch>,
    /// How many threads `run` and `check` give the virtual GPU [default: one for each core]. With 1, and in `debug`, every run is alike
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Shuffle the virtual GPU's schedule; one seed always gives the same one
    #[arg(long, value_name = "N", conflicts_with = "threads")]
    pub seed: Option<u64>,
    /// Of a Vulkan program, run only this frame on the virtual GPU. The first is 0
    #[arg(long, value_name = "N")]
    pub frame: Option<u64>,
    /// Fetch NVIDIA's compiler or CUPTI into the cache, if it is needed and not found
    #[arg(long)]
    pub install_toolkit: bool,
    /// An executable or a .cu file, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub remote: RemoteArgs,
    /// Variables that are set for the program but not for warpstep. `None` removes a variable.
    #[arg(skip)]
    pub environment: Vec<(String, Option<String>)>,
    /// The terminal for the program's input and output, if it does not share warpstep's.
    #[arg(skip)]
    pub terminal: Option<PathBuf>,
    /// The address on which the debugger listens for ranks.
    #[arg(skip)]
    pub listen: Option<String>,
    /// Whether the program is a launcher under the debugger, and so is kept away from the prompt's input and Ctrl-C.
    #[arg(skip)]
    pub starts_ranks: bool,
    /// Whether its ranks run under `warpstep join`.
    #[arg(skip)]
    pub has_remote_ranks: bool,
}

impl ProgramArgs {
    /// Whether an option is given that only the virtual GPU can honour.
    pub fn needs_virtual_gpu(&self) -> bool {
        self.devices > 1 || self.seed.is_some() || self.arch.is_some() || self.frame.is_some()
    }
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum TargetChoice {
    #[default]
    Auto,
    Gpu,
    Virtual,
}
