//! Pauses a thread of the program until warpstep lets it continue.

use crate::process::connection;
use std::io::Read;
use std::sync::atomic::{AtomicU32, Ordering};
use warpstep_agent_protocol::{PauseReason, wire};

/// The id of the process that is debugged. A child that it forks has the same wrappers, but no debugger until it joins.
static DEBUGGED: AtomicU32 = AtomicU32::new(0);

pub fn enable() {
    DEBUGGED.store(std::process::id(), Ordering::Relaxed);
}

pub fn is_debugged() -> bool {
    DEBUGGED.load(Ordering::Relaxed) == std::process::id()
}

pub fn pause(reason: &PauseReason) {
    if is_debugged()
        && let Ok(mut socket) = connection::connect()
        && wire::write(&socket, reason).is_ok()
    {
        tracing::debug!("pausing for the debugger: {reason:?}");
        // The read goes on after a signal, such as the one that asks for this thread's stack.
        let _ = socket.read_to_end(&mut Vec::new());
    }
}
