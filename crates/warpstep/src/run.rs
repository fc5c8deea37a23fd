//! `warpstep run`: runs a program to its end, reports its faults, and lets debuggers attach meanwhile.

use crate::arguments::ProgramArgs;
use crate::target::{self, ChosenGpu};
use crate::toolkit::BuildMode;
use crate::{exit_status, render};
use anyhow::{Context, Result};
use warpstep_console::SourceCache;
use warpstep_engine::Session;
use warpstep_launcher::signals;
use warpstep_protocol::{Debugger, FaultReport, InterruptFlags, Motion, ProgramExit, Stop, StopReason};
use warpstep_remote_session::{AttachListener, AttachedDebugger};
use warpstep_system::processes::replace_with;
use warpstep_system::signals::{SIGKILL, die_of};

/// How many frames a fault's report shows.
const FRAMES_SHOWN: usize = 12;
const KILLED: ProgramExit = ProgramExit::Signal(SIGKILL);

pub fn run(options: &ProgramArgs) -> Result<u8> {
    let executable = crate::program::executable(options, BuildMode::Optimised)?;
    // Under the driver's debugger a fault would not reach the program, so on a real GPU the program runs by itself.
    if let ChosenGpu::Real(helper) = target::choose(options)? {
        drop(helper);
        let error = replace_with(&mut target::plain_command(&executable, options));
        return Err(error).with_context(|| format!("cannot start {}", executable.display()));
    }
    let flags = InterruptFlags::default();
    let listener = warpstep_system::RUNS_PROGRAMS
        .then(|| AttachListener::open(flags.interrupt.clone()))
        .transpose()
        .context("cannot listen for debuggers")?;
    signals::forward_without_killing(&flags.interrupt)?;
    let exit =
        run_to_end(target::on_virtual_gpu(executable, options, target::VirtualGpuUse::default(), flags), listener)?;
    if let Some(signal) = signals::termination_signal().filter(|&signal| exit == ProgramExit::Signal(signal)) {
        // A shell ends its loop after Ctrl-C only if the command died of it.
        die_of(signal)?;
    }
    Ok(exit_status::after(exit))
}

/// Runs the program to its end, and reports its faults. Without a listener for debuggers, an interrupt kills it.
pub fn run_to_end(mut session: Session, listener: Option<AttachListener>) -> Result<ProgramExit> {
    let mut stop = session.start(None)?;
    loop {
        match &stop.reason {
            StopReason::Interrupted => {
                if let Some(signal) = signals::termination_signal().filter(|_| signals::must_exit()) {
                    return Ok(ProgramExit::Signal(signal));
                }
                let Some(listener) = &listener else { return Ok(KILLED) };
                if let Some(debugger) = listener.accept() {
                    serve(debugger, &mut session, &stop)?;
                }
                if !session.is_running() {
                    let Some(ending) = session.last_exit() else { return Ok(KILLED) };
                    stop.reason = ending;
                    continue;
                }
            }
            StopReason::Fault(report) => render::notice(describe_fault(&session, report, &stop)?),
            StopReason::Exited { exit: ProgramExit::Code(0), ran_all_kernels: false } => {
                return Ok(ProgramExit::Code(exit_status::FAILURE.into()));
            }
            StopReason::Exited { exit, .. } => return Ok(*exit),
            _ => {}
        }
        stop = session.proceed(Motion::Continue)?;
    }
}

/// Lends the session to a debugger, and afterwards removes whatever that has set up.
fn serve(debugger: AttachedDebugger, session: &mut Session, stop: &Stop) -> Result<()> {
    let own_event_handler = session.attach_front_end(debugger.event_sender()?);
    debugger.serve(session, stop)?;
    session.detach_front_end(own_event_handler);
    Ok(())
}

/// The fault with its backtrace, which begins at the stop's frame and shows that frame's source line.
fn describe_fault(session: &dyn Debugger, report: &FaultReport, stop: &Stop) -> Result<String> {
    let mut sources = SourceCache::new(|warning| render::notice(warning));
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
