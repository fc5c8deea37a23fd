//! Logs the machine's commands and stops for `WARPSTEP_LOG=debug`. It never logs the program's data.

use tracing::debug;
use warpstep_agent_protocol::DeviceCommand;
use warpstep_interpreter::LaunchStop;

pub fn command(command: &DeviceCommand, is_replay: bool) {
    match command {
        DeviceCommand::LoadModule { module, fatbins } => {
            debug!(is_replay, module, images = fatbins.len(), "LoadModule")
        }
        DeviceCommand::Write { address, bytes } => debug!(is_replay, size = bytes.len(), "Write to {address:#x}"),
        DeviceCommand::Restore { to, .. } => debug!(is_replay, ?to, "Restore"),
        DeviceCommand::Fill { to, .. } => debug!(is_replay, ?to, "Fill"),
        DeviceCommand::Repeat { to, .. } => debug!(is_replay, ?to, "Repeat"),
        DeviceCommand::Launch(launch) => {
            debug!(is_replay, launch.device, launch.module, launch.kernel, ?launch.grid, ?launch.block, "Launch")
        }
        _ => debug!(is_replay, "{command:?}"),
    }
}

pub fn stop(stop: &LaunchStop, clock: u64, is_replay: bool) {
    match stop {
        // A debugged launch halts every few milliseconds.
        LaunchStop::Halted => {}
        LaunchStop::Breakpoints(hits) => {
            debug!(is_replay, clock, warps = hits.len(), "the launch stopped at breakpoints")
        }
        _ => debug!(is_replay, clock, "the launch stopped: {stop:?}"),
    }
}
