//! `warpstep run`.

use crate::arguments::Launch;
use crate::exit_status;
use crate::render::{self, Sources};
use crate::target::{self, ChosenGpu};
use crate::toolkit::Build;
use anyhow::{Context, Result};
use std::os::unix::process::CommandExt;

use warpstep_engine::Session;
use warpstep_engine::data::{Exit, Motion, Reason};
use warpstep_launcher::signals;
use warpstep_remote_session::Door;

/// How many frames a fault's report shows.
const FRAMES_SHOWN: usize = 12;
const KILLED: Exit = Exit::Signal(9);

pub fn run(launch: &Launch) -> Result<u8> {
    let executable = crate::program::executable(launch, Build::Optimised)?;
    // Under the driver's debugger a fault would not reach the program, so on a real GPU it runs by itself.
    if let ChosenGpu::Real(helper) = target::choose(launch)? {
        drop(helper);
        let error = target::plain_command(&executable, launch).exec();
        return Err(error).with_context(|| format!("cannot start {}", executable.display()));
    }
    let signals = warpstep_engine::Signals::default();
    let door = Door::open(signals.interrupt.clone()).context("cannot listen for debuggers")?;
    signals::forward_only(&signals.interrupt)?;
    let exit = follow(target::on_virtual_gpu(executable, launch, target::Purpose::default(), signals), Some(door))?;
    if let Some(signal) = signals::ending().filter(|&signal| exit == Exit::Signal(signal)) {
        // A shell ends its loop after Ctrl-C only if the command died of it.
        signal_hook::low_level::emulate_default_handler(signal)?;
    }
    Ok(exit_status::after(exit))
}

/// Runs the program to its end, and reports its faults. Without a door for debuggers, an interrupt kills it.
pub fn follow(mut session: Session, door: Option<Door>) -> Result<Exit> {
    let mut stop = session.start(None)?;
    loop {
        match stop.reason {
            Reason::Interrupted => {
                if let Some(signal) = signals::ending().filter(|_| signals::has_given_up()) {
                    return Ok(Exit::Signal(signal));
                }
                let Some(door) = &door else { return Ok(KILLED) };
                door.serve(&mut session, &stop)?;
                if !session.is_running() {
                    let Some(ending) = session.ending() else { return Ok(KILLED) };
                    stop.reason = ending;
                    continue;
                }
            }
            Reason::Fault(report) => {
                let mut text = render::fault(&report);
                let first = stop.frame.as_ref().map_or(0, |frame| frame.index);
                for frame in session.backtrace(first..first + FRAMES_SHOWN)? {
                    text += &format!("\n  in {}", frame.site);
                    if let Some(line) = frame.site.line.filter(|_| frame.index == first) {
                        text += &format!("\n{}", Sources::default().line(&session, &line));
                    }
                }
                render::complain(text);
            }
            Reason::Exited { exit: Exit::Code(0), ran_all_kernels: false } => {
                return Ok(Exit::Code(exit_status::FAILURE.into()));
            }
            Reason::Exited { exit, .. } => return Ok(exit),
            _ => {}
        }
        stop = session.proceed(Motion::Continue)?;
    }
}
