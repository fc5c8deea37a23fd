//! `warpstep run`: runs a program to its end, reports its faults, and lets debuggers attach meanwhile.

use crate::arguments::Launch;
use crate::target::{self, ChosenGpu};
use crate::toolkit::Build;
use crate::{exit_status, render};
use anyhow::{Context, Result};
use std::os::unix::process::CommandExt;
use warpstep_console::SourceCache;
use warpstep_engine::Session;
use warpstep_launcher::signals;
use warpstep_protocol::{Debugger, Exit, FaultReport, Motion, Reason, Signals, Stop};
use warpstep_remote_session::{AttachListener, AttachedDebugger};

/// How many frames a fault's report shows.
const FRAMES_SHOWN: usize = 12;
const KILLED: Exit = Exit::Signal(signal_hook::consts::SIGKILL);

pub fn run(options: &Launch) -> Result<u8> {
    let executable = crate::program::executable(options, Build::Optimised)?;
    // Under the driver's debugger a fault would not reach the program, so on a real GPU the program runs by itself.
    if let ChosenGpu::Real(helper) = target::choose(options)? {
        drop(helper);
        let error = target::plain_command(&executable, options).exec();
        return Err(error).with_context(|| format!("cannot start {}", executable.display()));
    }
    let flags = Signals::default();
    let listener = AttachListener::open(flags.interrupt.clone()).context("cannot listen for debuggers")?;
    signals::forward_only(&flags.interrupt)?;
    let exit = follow(target::on_virtual_gpu(executable, options, target::Purpose::default(), flags), Some(listener))?;
    if let Some(signal) = signals::ending().filter(|&signal| exit == Exit::Signal(signal)) {
        // A shell ends its loop after Ctrl-C only if the command died of it.
        signal_hook::low_level::emulate_default_handler(signal)?;
    }
    Ok(exit_status::after(exit))
}

/// Runs the program to its end, and reports its faults. Without a listener for debuggers, an interrupt kills it.
// rename: run_to_end
pub fn follow(mut session: Session, listener: Option<AttachListener>) -> Result<Exit> {
    let mut stop = session.start(None)?;
    loop {
        match &stop.reason {
            Reason::Interrupted => {
                if let Some(signal) = signals::ending().filter(|_| signals::has_given_up()) {
                    return Ok(Exit::Signal(signal));
                }
                let Some(listener) = &listener else { return Ok(KILLED) };
                if let Some(debugger) = listener.accept() {
                    serve(debugger, &mut session, &stop)?;
                }
                if !session.is_running() {
                    let Some(ending) = session.ending() else { return Ok(KILLED) };
                    stop.reason = ending;
                    continue;
                }
            }
            Reason::Fault(report) => render::complain(describe_fault(&session, report, &stop)?),
            Reason::Exited { exit: Exit::Code(0), ran_all_kernels: false } => {
                return Ok(Exit::Code(exit_status::FAILURE.into()));
            }
            Reason::Exited { exit, .. } => return Ok(*exit),
            _ => {}
        }
        stop = session.proceed(Motion::Continue)?;
    }
}

/// Lends the session to a debugger, and afterwards removes whatever that has set up.
fn serve(debugger: AttachedDebugger, session: &mut Session, stop: &Stop) -> Result<()> {
    let own_event_handler = session.admit_debugger(debugger.event_sender()?);
    debugger.serve(session, stop)?;
    session.forget_debugger(own_event_handler);
    Ok(())
}

/// The fault with its backtrace, which begins at the stop's frame and shows that frame's source line.
fn describe_fault(session: &dyn Debugger, report: &FaultReport, stop: &Stop) -> Result<String> {
    let mut sources = SourceCache::new(|warning| render::complain(warning));
    let mut text = render::fault(report);
    let first = stop.frame.as_ref().map_or(0, |frame| frame.index);
    for frame in session.backtrace(first..first + FRAMES_SHOWN)? {
        text += &format!("\n  in {}", frame.site);
        if let Some(line) = frame.site.line.filter(|_| frame.index == first) {
            text += &format!("\n{}", sources.numbered_line(session, &line));
        }
    }
    Ok(text)
}
