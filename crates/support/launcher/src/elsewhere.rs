//! The launcher on Windows and macOS, where it refuses to start anything. `linux` describes each item.

use std::convert::Infallible;
use std::io;
use std::process::{Child, Command};
use warpstep_gpu_interface::ProgramExit;
use warpstep_system::needs_target;
use warpstep_system::sockets::{LocalListener, LocalSocket};

pub struct UserProgram {
    pub listener: LocalListener,
    pub socket_name: String,
    never: Infallible,
}

impl UserProgram {
    pub fn start(_: Command, _: &[&[u8]], _: bool) -> io::Result<UserProgram> {
        Err(needs_target())
    }

    pub fn join(_: i32) -> io::Result<UserProgram> {
        Err(needs_target())
    }

    pub fn accept(&self) -> Option<(LocalSocket, i32)> {
        match self.never {}
    }

    pub fn id(&self) -> u32 {
        match self.never {}
    }

    pub fn take_problems(&mut self) -> Vec<String> {
        match self.never {}
    }

    pub fn has_running_descendants(&self) -> bool {
        match self.never {}
    }

    pub fn exit(&mut self) -> Option<ProgramExit> {
        match self.never {}
    }
}

pub fn spawn_bound(_: &mut Command) -> io::Result<Child> {
    Err(needs_target())
}

pub fn is_alive(_: i32) -> bool {
    false
}

pub fn listen() -> io::Result<(LocalListener, String)> {
    Err(needs_target())
}

pub fn listen_as(_: &str) -> io::Result<LocalListener> {
    Err(needs_target())
}

pub fn accept(_: &LocalListener) -> Option<(LocalSocket, i32)> {
    None
}

pub fn connect(_: &str) -> io::Result<LocalSocket> {
    Err(needs_target())
}

/// There is no program to forward a signal to, so each interrupts warpstep's own work.
pub mod signals {
    pub use self::forward as forward_without_killing;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    use std::sync::{Arc, OnceLock};
    use warpstep_system::signals::{SIGHUP, SIGINT, SIGTERM, is_ignored, watch};

    static ARRIVED: OnceLock<i32> = OnceLock::new();

    pub fn forward(interrupt: &Arc<AtomicBool>) -> std::io::Result<()> {
        let interrupt = interrupt.clone();
        watch([SIGINT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_ignored(signal)).collect(), move |signal| {
            ARRIVED.get_or_init(|| signal);
            interrupt.store(true, SeqCst);
        })
    }

    pub fn termination_signal() -> Option<i32> {
        ARRIVED.get().copied()
    }

    pub fn always_interrupt() {}

    pub fn must_exit() -> bool {
        ARRIVED.get().is_some()
    }
}
