//! The command line.

use clap::{Args, CommandFactory, Parser, ValueEnum};
use std::ffi::OsString;
use std::path::PathBuf;
use warpstep_agent_protocol::limits::MAX_DEVICES;

#[derive(Parser)]
#[command(name = "warpstep", version, about)]
pub enum Action {
    /// Run a CUDA program, on the virtual GPU if there is no real one
    Run(Launch),
    /// Debug a CUDA program's kernels, with cuda-gdb's commands
    Debug(Debug),
    /// Find memory errors, races and faulty synchronisation, in one run on the virtual GPU
    Check(Check),
    /// Write a program's launches to a file, which replays anywhere
    Record(crate::record::Options),
    /// Say where the time goes, and which line to change
    Profile(crate::profile::Options),
    #[command(flatten)]
    Recording(crate::record::Action),
    /// Merge the reports of `check` from many ranks into one
    Report(Merge),
    /// Take launches from other machines
    Monitor(crate::monitor::Options),
    /// Serve an editor, by the Debug Adapter Protocol on standard input and output
    Dap {
        /// For the extension: check or profile the launch configuration on standard input.
        #[arg(long, hide = true, value_enum)]
        report: Option<crate::dap::Report>,
    },
    /// Write a small CUDA project, set up for clangd and VS Code
    New {
        /// A directory that does not exist yet
        directory: PathBuf,
        /// With a CMakeLists.txt instead of a Makefile
        #[arg(long)]
        cmake: bool,
    },
    /// Say what is installed, and what to do about what is missing
    Doctor {
        /// Fetch NVIDIA's compiler into the cache if no nvcc is found
        #[arg(long)]
        install_toolkit: bool,
    },
    #[command(hide = true)]
    DriverHelper,
    #[command(hide = true)]
    DriverGuardian,
    #[command(hide = true)]
    MonitorGuardian { socket: String },
    #[command(hide = true)]
    MonitorJob { socket: String },
}

#[derive(Args, Clone, Default)]
pub struct Launch {
    /// Which GPU runs the kernels
    #[arg(long, value_enum, default_value = "auto")]
    pub target: Target,
    /// How many virtual devices the program sees
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_DEVICES)))]
    pub devices: u32,
    /// The virtual GPU's compute capability, such as sm_80, and what a .cu file is built for [default: the program's own]
    #[arg(long, value_name = "sm_XX")]
    pub arch: Option<crate::arch::Arch>,
    /// How many threads `run` gives the virtual GPU [default: one for each core]. With 1, and in `debug`, every run is alike
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Shuffle the virtual GPU's schedule; one seed always gives the same one
    #[arg(long, value_name = "N", conflicts_with = "threads")]
    pub seed: Option<u64>,
    /// Fetch NVIDIA's compiler into the cache if no nvcc is found
    #[arg(long)]
    pub install_toolkit: bool,
    /// An executable or a .cu file, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub place: crate::monitor::Place,
    /// For the program alone; `None` removes a variable.
    #[arg(skip)]
    pub environment: Vec<(String, Option<String>)>,
    /// The program's input and output, instead of ours.
    #[arg(skip)]
    pub terminal: Option<PathBuf>,
}

impl Launch {
    /// Whether it has an option that only the virtual GPU can honour.
    pub fn needs_virtual_gpu(&self) -> bool {
        self.devices > 1 || self.seed.is_some() || self.arch.is_some()
    }
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    #[default]
    Auto,
    Gpu,
    Virtual,
}

#[derive(Args)]
#[command(
    after_help = "As in gdb, -ex COMMAND stands for --ex, and -x FILE runs the commands in a file. Both may be repeated.",
mut_arg("command", |program| program.required(false).required_unless_present_any(["attach", "core"]))
)]
pub struct Debug {
    /// Exit after the commands, with status 1 if one failed
    #[arg(long)]
    pub batch: bool,
    /// Run a command at the start
    #[arg(long = "ex", value_name = "COMMAND", allow_hyphen_values = true)]
    pub commands: Vec<String>,
    /// Debug a program that is already running, on a GPU or under `warpstep run`
    #[arg(long, value_name = "PID", conflicts_with_all = ["command", "core"], value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub attach: Option<u32>,
    /// Open a GPU core dump
    #[arg(long, value_name = "FILE")]
    pub core: Option<PathBuf>,
    /// Stop at each finding of `warpstep check`
    #[arg(long, conflicts_with_all = ["attach", "core"])]
    pub check: bool,
    /// For an editor elsewhere, which says before each run whether it is checked.
    #[arg(long, hide = true)]
    pub may_check: bool,
    /// Stop only at the finding with this number
    #[arg(long, value_name = "N", requires = "check")]
    pub finding: Option<u32>,
    #[command(flatten)]
    pub checks: Checks,
    #[command(flatten)]
    pub launch: Launch,
}

#[derive(Args)]
pub struct Merge {
    #[command(flatten)]
    pub report: Delivery,
    /// What `check` wrote as JSON
    #[arg(required = true)]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub struct Delivery {
    /// [default: json or sarif if the output's name ends so, else text]
    #[arg(long, value_enum)]
    pub format: Option<Format>,
    /// Write the report here; %p is the process id, %q{VAR} a variable and %% a percent sign
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub report: Delivery,
    #[command(flatten)]
    pub checks: Checks,
    #[command(flatten)]
    pub launch: Launch,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Sarif,
}

#[derive(Args, Clone, Default)]
pub struct Checks {
    /// Also find the operations that make NaNs
    #[arg(long)]
    pub nan: bool,
    /// Also find memory that is never freed
    #[arg(long)]
    pub leaks: bool,
    /// Check only kernels whose names match; may be repeated
    #[arg(long, value_name = "REGEX")]
    pub kernel: Vec<regex_lite::Regex>,
    /// Leave out the findings that this file names; may be repeated
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
}

pub fn parse(arguments: Vec<OsString>) -> Action {
    Action::parse_from(respell_gdb_options(arguments.into_iter()))
}

fn takes_value(option: &str) -> bool {
    let is_it = |known: &clap::Arg| {
        known.get_long().is_some() && known.get_long() == option.strip_prefix("--") && known.get_action().takes_values()
    };
    Action::command().find_subcommand("debug").is_some_and(|debug| debug.get_arguments().any(is_it))
}

/// gdb's options have one dash, and its `-ex` and `-x` keep their order. The program's own arguments stay as they are.
fn respell_gdb_options(mut arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut respelled: Vec<_> = arguments.by_ref().take(2).collect();
    while respelled.get(1).is_some_and(|action| action == "debug")
        && let Some(argument) = arguments.next()
    {
        match argument.to_str().unwrap_or_default() {
            "-ex" | "--ex" => respelled.extend(["--ex".into()].into_iter().chain(arguments.next())),
            "-x" => respelled.extend(
                ["--ex".into()]
                    .into_iter()
                    .chain(arguments.next().map(|file| format!("source {}", file.display()).into())),
            ),
            "-batch" => respelled.push("--batch".into()),
            "--args" | "-q" | "--quiet" | "-nx" => {}
            option if takes_value(option) => respelled.extend([argument].into_iter().chain(arguments.next())),
            option if option.starts_with('-') && option != "--" => respelled.push(argument),
            _ => {
                respelled.push(argument);
                break;
            }
        }
    }
    respelled.extend(arguments);
    respelled
}
