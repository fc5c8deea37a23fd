//! Passes the client's signals on to the remote program, or ends the job before a signal ends the client.

use super::{ClientLink, INTERRUPTED};
use crate::protocol::ClientMessage;
use crate::{POLL_INTERVAL, lock};
use anyhow::Result;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};
use warpstep_system::signals::{self, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};

/// How long the server may take to learn that the link is closed.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum JobPhase {
    Starting,
    Running,
    Returning,
}

static CURRENT_JOB: Mutex<Option<(ClientLink, JobPhase)>> = Mutex::new(None);
static IS_TERMINATING: AtomicBool = AtomicBool::new(false);

/// While this lives, signals are for the job on this link.
pub struct CurrentJob(ClientLink);

impl CurrentJob {
    pub fn new(link: ClientLink) -> CurrentJob {
        let current = CurrentJob(link);
        current.enter(JobPhase::Starting);
        current
    }

    pub fn enter(&self, phase: JobPhase) {
        *lock(&CURRENT_JOB) = Some((self.0.clone(), phase));
    }

    pub fn link(&self) -> &ClientLink {
        &self.0
    }
}

impl Drop for CurrentJob {
    fn drop(&mut self) {
        *lock(&CURRENT_JOB) = None;
    }
}

/// Whether a signal has ended the job, and will end this process next.
pub fn is_terminating() -> bool {
    IS_TERMINATING.load(SeqCst)
}

/// Does not return if a signal is about to end this process, so that the exit status is the signal's.
pub fn yield_to_fatal_signal() {
    while is_terminating() {
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn wait_for_job(mut keep_waiting: impl FnMut() -> bool) {
    while lock(&CURRENT_JOB).is_some() && keep_waiting() {
        std::thread::sleep(POLL_INTERVAL / 5);
    }
}

/// Returns false if the signal must end this process instead.
fn pass_to_program(signal: i32, link: &ClientLink, phase: JobPhase) -> bool {
    // A silent server may answer again, and these two signals do not ask the client to stop.
    let can_wait = !link.is_silent() || [SIGUSR1, SIGUSR2].contains(&signal);
    match phase {
        JobPhase::Starting => false,
        JobPhase::Running => can_wait && link.send(ClientMessage::Signal(signal)).is_ok(),
        // The program has ended. Only a signal from the keyboard interrupts the transfer of its files.
        JobPhase::Returning => can_wait && ![SIGINT, SIGQUIT].contains(&signal),
    }
}

fn terminate(signal: i32, job: Option<(ClientLink, JobPhase)>, is_debugged: bool) {
    IS_TERMINATING.store(true, SeqCst);
    if let Some((link, phase)) = job {
        if is_debugged && phase != JobPhase::Starting && !link.is_silent() && link.send(ClientMessage::End).is_ok() {
            wait_for_job(|| !link.is_silent());
        }
        link.close(INTERRUPTED);
        let since = Instant::now();
        wait_for_job(|| since.elapsed() < CLOSE_TIMEOUT);
    }
    let _ = signals::die_of(signal);
}

/// Installs handlers that pass signals to the program. A debugger handles Ctrl-C itself, and ends its session before
/// another signal ends it.
pub fn pass_on_signals(is_debugged: bool) -> Result<()> {
    let mut numbers = vec![SIGHUP, SIGQUIT, SIGTERM];
    if !is_debugged {
        numbers.extend([SIGUSR1, SIGUSR2]);
    }
    numbers.retain(|&signal| !signals::is_ignored(signal));
    numbers.extend((!is_debugged).then_some(SIGINT));
    Ok(signals::watch(numbers, move |signal| {
        let job = lock(&CURRENT_JOB).clone();
        if is_debugged || !job.as_ref().is_some_and(|(link, phase)| pass_to_program(signal, link, *phase)) {
            terminate(signal, job, is_debugged);
        }
    })?)
}
