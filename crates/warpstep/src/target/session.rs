//! What the sessions on every kind of GPU have in common.

use crate::{render, toolkit};
use anyhow::Result;
use std::path::PathBuf;
use warpstep_engine::{Connect, Session, Target};
use warpstep_protocol::{Kind, Message, Signals};

/// Shows a session's event on the terminal.
// rename: show_event
pub fn tell(message: Message) {
    match message {
        Message::Notice(text) => render::complain(text),
        Message::Output(text) => render::write(text),
    }
}

/// Makes a session that has this machine's gdb and nvdisasm, and shows its events on the terminal.
// rename: new_session
pub fn session(
    kind: Kind,
    executable: PathBuf,
    compiles_up_to: Option<(u32, u32)>,
    is_debugged: bool,
    flags: Signals,
    connect: Connect,
) -> Session {
    let nvdisasm = toolkit::nvdisasm();
    let gdb = which::which("gdb").ok();
    Session::new(
        Target { kind, executable, connect, compiles_up_to, nvdisasm, gdb, signals: flags },
        is_debugged,
        Box::new(tell),
    )
}

/// The interrupt flags for a debugger. The agent sets them with `SIGUSR1` when the program has crashed.
// rename: debugger_interrupt_flags
pub fn debugger_signals() -> Result<Signals> {
    let flags = Signals::default();
    for flag in [&flags.crash, &flags.interrupt] {
        signal_hook::flag::register(signal_hook::consts::SIGUSR1, flag.clone())?;
    }
    Ok(flags)
}
