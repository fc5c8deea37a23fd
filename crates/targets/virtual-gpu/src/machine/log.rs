//! Logs the machine's commands and stops for `WARPSTEP_LOG=debug`. It never logs the program's data.

use tracing::debug;
use warpstep_agent_protocol::Command;
use warpstep_interpreter::Stop;

pub fn command(command: &Command, is_replay: bool) {
    match command {
        Command::LoadModule { module, fatbins } => debug!(is_replay, module, images = fatbins.len(), "LoadModule"),
        Command::Write { address, bytes } => debug!(is_replay, size = bytes.len(), "Write to {address:#x}"),
        Command::Restore { to, .. } => debug!(is_replay, ?to, "Restore"),
        Command::Fill { to, .. } => debug!(is_replay, ?to, "Fill"),
        Command::Repeat { to, .. } => debug!(is_replay, ?to, "Repeat"),
        Command::Launch(launch) => {
            debug!(is_replay, launch.device, launch.module, launch.kernel, ?launch.grid, ?launch.block, "Launch")
        }
        _ => debug!(is_replay, "{command:?}"),
    }
}

pub fn stop(stop: &Stop, clock: u64, is_replay: bool) {
    match stop {
        // A debugged launch halts every few milliseconds.
        Stop::Halted => {}
        Stop::Breakpoints(hits) => debug!(is_replay, clock, warps = hits.len(), "the launch stopped at breakpoints"),
        _ => debug!(is_replay, clock, "the launch stopped: {stop:?}"),
    }
}
