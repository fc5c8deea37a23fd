//! The command line, as data. Every command uses this module, and it uses none of them.
//!
//! clap turns the doc comments of these types and their fields into `--help`, so other remarks are plain comments.

mod arch;
mod check;
mod debug;
mod gdb_spelling;
mod monitor;
pub mod origin;
mod profile;
mod program;
mod record;
mod remote;

pub use arch::Arch;
pub use check::{CheckArgs, CheckerArgs, MergeArgs, ReportArgs, ReportFormat};
pub use debug::DebugArgs;
pub use monitor::{AdminCommand, MonitorArgs};
pub use profile::{ProfileArgs, ProfileFormat};
pub use program::{ProgramArgs, TargetChoice};
pub use record::{LaunchSelection, RecordArgs, RecordingCommand};
pub use remote::{RemoteArgs, parse_size};

use clap::{CommandFactory, Parser, ValueEnum};
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Parser)]
#[command(name = "warpstep", version, about)]
pub enum CliCommand {
    /// Run a CUDA program, on the virtual GPU if there is no real one
    Run(ProgramArgs),
    /// Debug a CUDA program's kernels, with cuda-gdb's commands
    Debug(DebugArgs),
    /// Run one rank under the `warpstep debug` that has started its launcher, on any machine
    Join {
        /// An executable and its arguments
        #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Find memory errors, races and faulty synchronisation, in one run on the virtual GPU
    Check(CheckArgs),
    /// Write a program's launches to a file, which replays anywhere
    Record(RecordArgs),
    /// Say where the time goes, and which line to change
    Profile(ProfileArgs),
    #[command(flatten)]
    Recording(RecordingCommand),
    /// Merge the reports of `check` from many ranks into one
    Report(MergeArgs),
    /// Take launches from other machines
    Monitor(MonitorArgs),
    /// Serve an editor, by the Debug Adapter Protocol on standard input and output
    Dap {
        /// For the extension: check or profile the launch configuration on standard input.
        #[arg(long, hide = true, value_enum)]
        report: Option<EditorReport>,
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
        /// Fetch NVIDIA's compiler, disassembler and CUPTI into the cache, where they are not found
        #[arg(long)]
        install_toolkit: bool,
    },
    /// Print a script with which a shell completes warpstep's commands and options
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory, such as ~/.local/share/man/man1
    Man { directory: PathBuf },
    // The remaining commands are processes that warpstep starts for itself.
    #[command(hide = true)]
    DriverHelper,
    #[command(hide = true)]
    DriverGuardian,
    #[command(hide = true, name = "monitor-guardian")]
    MonitorSupervisor { socket: String },
    #[command(hide = true)]
    MonitorJob { socket: String },
}

// What the editor's extension may ask `warpstep dap` for, in place of a debugging session.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum EditorReport {
    Check,
    Profile,
}

/// Exits with a usage message if the arguments are not valid.
pub fn parse(arguments: Vec<OsString>) -> CliCommand {
    CliCommand::parse_from(gdb_spelling::respell(arguments.into_iter(), debug_option_takes_value))
}

fn debug_option_takes_value(option: &str) -> bool {
    let matches = |known: &clap::Arg| {
        known.get_long().is_some() && known.get_long() == option.strip_prefix("--") && known.get_action().takes_values()
    };
    CliCommand::command().find_subcommand("debug").is_some_and(|debug| debug.get_arguments().any(matches))
}
