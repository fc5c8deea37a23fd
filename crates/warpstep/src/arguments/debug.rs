//! The options of `warpstep debug`.

use super::{CheckerArgs, ProgramArgs};
use clap::Args;
use std::path::PathBuf;

#[derive(Args)]
#[command(
    after_help = "As in gdb, -ex COMMAND stands for --ex, and -x FILE runs the commands in a file. Both may be repeated.",
    mut_arg("command", |program| program.required(false).required_unless_present_any(["attach", "core"]))
)]
pub struct DebugArgs {
    /// Exit after the commands, with status 1 if one failed
    #[arg(long)]
    pub batch: bool,
    /// Read no .warpstepinit file
    #[arg(long)]
    pub nx: bool,
    /// Run a command at the start
    #[arg(long = "ex", value_name = "COMMAND", allow_hyphen_values = true)]
    pub commands: Vec<String>,
    /// Debug a program that is already running, on a GPU or under `warpstep run`
    #[arg(long, value_name = "PID", conflicts_with_all = ["command", "core"], value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub attach: Option<u32>,
    /// Open a GPU core dump
    #[arg(long, value_name = "FILE")]
    pub core: Option<PathBuf>,
    /// Let ranks that run under `warpstep join` reach this session at an IP address, or at ADDRESS:PORT
    #[arg(long, value_name = "ADDRESS", conflicts_with_all = ["attach", "core", "check"])]
    pub listen: Option<String>,
    /// Stop at each finding of `warpstep check`
    #[arg(long, conflicts_with_all = ["attach", "core"])]
    pub check: bool,
    /// Set by an editor on another machine, which says before each run whether to check it.
    #[arg(long, hide = true)]
    pub may_check: bool,
    /// Stop only at the finding with this number
    #[arg(long, value_name = "N", requires = "check")]
    pub finding: Option<u32>,
    #[command(flatten)]
    pub checks: CheckerArgs,
    #[command(flatten)]
    pub program: ProgramArgs,
}
