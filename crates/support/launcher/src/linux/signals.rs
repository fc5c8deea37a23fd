//! Forwards the signals that warpstep receives to the program, so that its handlers run and warpstep can still report.
//!
//! A terminal, `timeout` and Slurm signal every process of a job, the program included, and a second copy would
//! interrupt its handler. A signal does not say who else received it. So an idle process in our process group, the
//! group probe, blocks these signals: one that is pending there was sent to the whole group.
//!
//! Invariant: between `fork` and `exec`, only async-signal-safe system calls are made.
#![allow(unsafe_code)]

use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};
use signal_hook::iterator::Signals;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const FORWARDED: [Signal; 5] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::USR1, Signal::USR2];
/// A sender may take this long to signal the rest of the group after warpstep.
const GROUP_DELIVERY_TIME: Duration = Duration::from_millis(50);
/// Signals that come closer together than this are one request: a closing terminal sends several.
const REPEAT_TIME: Duration = Duration::from_secs(1);

/// The signals that were ignored when warpstep started, as under `nohup`. The program must ignore them too.
static IGNORED: LazyLock<Vec<Signal>> = LazyLock::new(|| signals_in_mask("self", "SigIgn:"));

/// The number of the last termination signal, or 0. The handler itself sets it, as the program may die of it at once.
static TERMINATION_SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

#[derive(Default)]
struct Forwarder {
    program: Option<Pid>,
    program_ended: Option<Instant>,
    first_termination: Option<Instant>,
    /// A termination signal that arrived before the program was started.
    undelivered: Option<Signal>,
    interrupt: Option<Arc<AtomicBool>>,
    never_kills_program: bool,
    always_interrupts: bool,
    must_exit: bool,
}

fn state() -> MutexGuard<'static, Forwarder> {
    static STATE: LazyLock<Mutex<Forwarder>> = LazyLock::new(Mutex::default);
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Returns the forwarded signals that are set in one of the masks of `/proc/PROCESS/status`.
fn signals_in_mask(process: impl std::fmt::Display, key: &str) -> Vec<Signal> {
    let status = std::fs::read(format!("/proc/{process}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let digits = status.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default();
    let mask = u64::from_str_radix(digits.trim(), 16).unwrap_or(0);
    FORWARDED.into_iter().filter(|signal| mask >> (signal.as_raw() - 1) & 1 == 1).collect()
}

/// An idle process that blocks all signals. It exits when its input is closed, at the latest when warpstep dies.
struct GroupProbe(Child);

impl GroupProbe {
    fn start() -> io::Result<GroupProbe> {
        let block = || {
            // SAFETY: the module's invariant; the set is initialised before use.
            unsafe {
                let mut all = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::sigprocmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
            }
            Ok(())
        };
        let mut command = Command::new("/bin/sh");
        command.args(["-c", "read line"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: the module's invariant.
        unsafe { command.pre_exec(block) }.spawn().map(GroupProbe)
    }

    fn pending(&self) -> Vec<Signal> {
        signals_in_mask(self.0.id(), "ShdPnd:")
    }
}

impl Drop for GroupProbe {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

fn is_termination(signal: Signal) -> bool {
    [Signal::INT, Signal::TERM, Signal::HUP].contains(&signal) && !IGNORED.contains(&signal)
}

impl Forwarder {
    fn receive(&mut self, signal: Signal, reached_group: bool) {
        let terminates = is_termination(signal);
        let is_repeated = terminates && self.first_termination.get_or_insert_with(Instant::now).elapsed() > REPEAT_TIME;
        let has_just_ended = self.program_ended.is_some_and(|when| when.elapsed() < REPEAT_TIME);
        match self.program {
            Some(program) if is_repeated && !self.never_kills_program => _ = kill_process(program, Signal::KILL),
            Some(program) if reached_group && getpgid(Some(program)) == Ok(getpgrp()) => {}
            Some(program) => _ = kill_process(program, signal),
            // The program took this signal, and what it started may still be handling it.
            None if reached_group && has_just_ended && !is_repeated => {}
            None if terminates => {
                self.undelivered = Some(signal);
                self.must_exit = true;
            }
            None => {}
        }
        if terminates && (self.must_exit || self.always_interrupts) {
            self.interrupt.iter().for_each(|flag| flag.store(true, Ordering::Relaxed));
        }
    }
}

/// From now on, INT, TERM, HUP, USR1 and USR2 go to the running [`crate::UserProgram`]. A second INT, TERM or HUP kills it,
/// so that a program which hangs cannot hold back a report. While there is no program, those three set `interrupt`.
pub fn forward(interrupt: &Arc<AtomicBool>) -> io::Result<()> {
    if state().interrupt.replace(interrupt.clone()).is_some() {
        return Ok(());
    }
    LazyLock::force(&IGNORED);
    let mut probe = GroupProbe::start().ok();
    for signal in FORWARDED.into_iter().filter(|&signal| is_termination(signal)).map(Signal::as_raw) {
        signal_hook::flag::register_usize(signal, TERMINATION_SIGNAL.clone(), signal as usize)?;
    }
    let mut signals = Signals::new(FORWARDED.map(Signal::as_raw))?;
    std::thread::Builder::new().name("signals".into()).spawn(move || {
        while let Some(first) = signals.forever().next() {
            std::thread::sleep(GROUP_DELIVERY_TIME);
            let received: Vec<_> = signals.pending().chain([first]).collect();
            let seen = std::mem::replace(&mut probe, GroupProbe::start().ok()).map(|old| old.pending());
            for signal in FORWARDED.into_iter().filter(|signal| received.contains(&signal.as_raw())) {
                state().receive(signal, seen.as_ref().is_some_and(|seen| seen.contains(&signal)));
            }
        }
    })?;
    Ok(())
}

/// Like [`forward`], but never kills the program, which may be one that takes Ctrl-C many times.
pub fn forward_without_killing(interrupt: &Arc<AtomicBool>) -> io::Result<()> {
    state().never_kills_program = true;
    forward(interrupt)
}

/// Returns the number of the last INT, TERM or HUP that has arrived since [`forward`].
pub fn termination_signal() -> Option<i32> {
    Some(TERMINATION_SIGNAL.load(Ordering::Relaxed) as i32).filter(|&signal| signal != 0)
}

/// Makes INT, TERM and HUP set the interrupt flag also when they go to a program, for a caller with work to save.
pub fn always_interrupt() {
    state().always_interrupts = true;
}

/// Whether INT, TERM or HUP arrived while no program was running, so that warpstep itself must exit.
pub fn must_exit() -> bool {
    state().must_exit
}

/// Makes the command's process ignore what warpstep ignored at its start, and with `ignores_interrupts` also INT.
pub(crate) fn prepare(command: &mut Command, ignores_interrupts: bool) {
    let ignored: Vec<_> = IGNORED.iter().copied().chain(ignores_interrupts.then_some(Signal::INT)).collect();
    let ignore = move || {
        for signal in &ignored {
            // SAFETY: ignoring a signal installs no handler.
            unsafe { libc::signal(signal.as_raw(), libc::SIG_IGN) };
        }
        Ok(())
    };
    // SAFETY: the module's invariant.
    unsafe { command.pre_exec(ignore) };
}

/// Makes this child the program to which signals are forwarded.
pub(crate) fn started(child: &Child) {
    let mut state = state();
    let program = *state.program.insert(Pid::from_child(child));
    if let Some(signal) = state.undelivered.take() {
        let _ = kill_process(program, signal);
    }
}

/// Collects the child's exit status with `wait`. No signal is sent meanwhile, as its id may be given to another
/// process.
pub(crate) fn reap<T>(child: &mut Child, wait: impl FnOnce(&mut Child) -> Option<T>) -> Option<T> {
    let mut state = state();
    let status = wait(child)?;
    if state.program.take_if(|program| *program == Pid::from_child(child)).is_some() {
        state.program_ended = Some(Instant::now());
    }
    Some(status)
}
