//! Refuses on Windows and macOS what the other files of this folder do.

use crate::arguments::{CliCommand, MonitorArgs, ProgramArgs};
use crate::monitor::SessionChannel;
use anyhow::{Result, bail, ensure};
use std::ffi::OsString;
use std::path::Path;
use warpstep_process_group::GroupEntrance;
use warpstep_system::needs_target;

pub fn install(_: &str) -> Result<()> {
    bail!(needs_target())
}

pub fn run_job(_: &str, _: impl FnOnce(CliCommand, SessionChannel) -> Result<u8>) -> Result<u8> {
    bail!(needs_target())
}

pub fn serve_or_administer(_: MonitorArgs) -> Result<u8> {
    bail!("a monitor runs only on Linux; start it on the target, and give its ticket to --remote here")
}

pub fn join(_: Vec<OsString>) -> Result<u8> {
    bail!(needs_target())
}

pub fn listen_if_wanted(options: &mut ProgramArgs, _: &GroupEntrance) -> Result<()> {
    ensure!(options.listen.is_none(), needs_target());
    Ok(())
}

pub fn supervise(_: &str) -> Result<()> {
    bail!(needs_target())
}

pub fn forbids_programs(_: &Path) -> std::io::Result<bool> {
    Ok(false)
}
