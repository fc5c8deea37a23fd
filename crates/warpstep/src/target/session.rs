//! What the sessions on every kind of GPU have in common.

use crate::{render, toolkit};
use anyhow::Result;
use std::path::PathBuf;
use warpstep_engine::{Connect, DebugTarget, Session};
use warpstep_protocol::{GpuKind, InterruptFlags, SessionEvent};
use warpstep_system::signals;

/// Shows a session's event on the terminal.
pub fn show_event(message: SessionEvent) {
    match message {
        SessionEvent::Notice(text) => render::notice(text),
        SessionEvent::Output(text) => render::write(text),
    }
}

/// Makes a session that has this machine's gdb and nvdisasm, and shows its events on the terminal.
pub fn new_session(
    kind: GpuKind,
    executable: PathBuf,
    driver_version: Option<(u32, u32)>,
    is_debugged: bool,
    flags: InterruptFlags,
    connect: Connect,
) -> Session {
    let nvdisasm = toolkit::nvdisasm();
    let gdb = which::which("gdb").ok();
    Session::new(
        DebugTarget { kind, executable, connect, driver_version, nvdisasm, gdb, is_launcher: false, signals: flags },
        is_debugged,
        Box::new(show_event),
    )
}

/// The interrupt flags for a debugger. The agent sets them with `SIGUSR1` when the program has crashed.
pub fn debugger_interrupt_flags() -> Result<InterruptFlags> {
    let flags = InterruptFlags::default();
    for flag in [&flags.crash, &flags.interrupt] {
        signals::set_flag_on(signals::SIGUSR1, flag.clone())?;
    }
    Ok(flags)
}
