//! Signals, by Linux's numbers on every host, since those are what a target sends and takes. A signal that this system
//! lacks never arrives.

pub use crate::own::signals::*;

pub const SIGHUP: i32 = 1;
pub const SIGINT: i32 = 2;
pub const SIGQUIT: i32 = 3;
pub const SIGKILL: i32 = 9;
pub const SIGUSR1: i32 = 10;
pub const SIGUSR2: i32 = 12;
pub const SIGTERM: i32 = 15;
pub const SIGXFSZ: i32 = 25;

const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
    TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

pub fn name(signal: i32) -> Option<String> {
    NAMES.split(' ').nth(usize::try_from(signal).ok()?.checked_sub(1)?).map(|name| format!("SIG{name}"))
}

#[cfg(target_os = "linux")]
#[test]
fn the_names_are_linuxs() {
    for (signal, known) in (0..64).filter_map(|it| Some((it, signal_hook::low_level::signal_name(it)?))) {
        assert_eq!(name(signal).as_deref(), Some(known));
    }
    assert_eq!([-1, 0, 32].map(name), [None, None, None]);
}
