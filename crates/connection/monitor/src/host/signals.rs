//! What a signal to the host does to its job.

use super::{INTERRUPTED, Link};
use crate::protocol::ToTarget;
use crate::{TICK, lock};
use anyhow::Result;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// How long the target may take to hear that a link is closed.
const FAREWELL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Starting,
    Running,
    Returning,
}

static CURRENT: Mutex<Option<(Link, Phase)>> = Mutex::new(None);
static IS_DYING: AtomicBool = AtomicBool::new(false);

/// Makes a job the one that signals are for, as long as this lives.
pub struct Current(Link);

impl Current {
    pub fn new(link: Link) -> Current {
        let current = Current(link);
        current.enter(Phase::Starting);
        current
    }

    pub fn enter(&self, phase: Phase) {
        *lock(&CURRENT) = Some((self.0.clone(), phase));
    }

    pub fn link(&self) -> &Link {
        &self.0
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        *lock(&CURRENT) = None;
    }
}

/// Whether a signal has ended the job, and will end this process next.
pub fn is_dying() -> bool {
    IS_DYING.load(SeqCst)
}

/// Does not return if a signal is about to end this process, so that the exit status is the signal's.
pub fn yield_to_fatal_signal() {
    while is_dying() {
        std::thread::sleep(TICK);
    }
}

fn wait_for_job(mut is_patient: impl FnMut() -> bool) {
    while lock(&CURRENT).is_some() && is_patient() {
        std::thread::sleep(TICK / 5);
    }
}

/// Returns false if the signal must end this process instead.
fn pass_to_program(signal: i32, link: &Link, phase: Phase) -> bool {
    // A target that is silent may answer again, and these signals do not ask us to stop.
    let can_wait = !link.is_silent() || [SIGUSR1, SIGUSR2].contains(&signal);
    match phase {
        Phase::Starting => false,
        Phase::Running => can_wait && link.send(ToTarget::Signal(signal)).is_ok(),
        // The program is over. Only the keyboard cuts its files short.
        Phase::Returning => can_wait && ![SIGINT, SIGQUIT].contains(&signal),
    }
}

fn die(signal: i32, job: Option<(Link, Phase)>, is_debugged: bool) {
    IS_DYING.store(true, SeqCst);
    if let Some((link, phase)) = job {
        if is_debugged && phase != Phase::Starting && !link.is_silent() && link.send(ToTarget::End).is_ok() {
            wait_for_job(|| !link.is_silent());
        }
        link.close(INTERRUPTED);
        let since = Instant::now();
        wait_for_job(|| since.elapsed() < FAREWELL);
    }
    let _ = signal_hook::low_level::emulate_default_handler(signal);
}

/// From now on, a signal goes to the program. A debugger keeps Ctrl-C, and ends its session before a signal ends it.
pub fn pass_on_signals(is_debugged: bool) -> Result<()> {
    let mut numbers = vec![SIGHUP, SIGQUIT, SIGTERM];
    if !is_debugged {
        numbers.extend([SIGUSR1, SIGUSR2]);
    }
    numbers.retain(|&signal| !crate::system::is_ignored(signal));
    numbers.extend((!is_debugged).then_some(SIGINT));
    let mut signals = signal_hook::iterator::Signals::new(numbers)?;
    std::thread::spawn(move || {
        for signal in &mut signals {
            let job = lock(&CURRENT).clone();
            if is_debugged || !job.as_ref().is_some_and(|(link, phase)| pass_to_program(signal, link, *phase)) {
                die(signal, job, is_debugged);
            }
        }
    });
    Ok(())
}
