//! Opens the session that `warpstep debug` or an editor asks for, on this machine.

use super::choice::{ChosenGpu, choose};
use super::real_gpu::{attached, on_real_gpu};
use super::session::show_event;
use super::virtual_gpu::{VirtualGpuUse, on_virtual_gpu};
use crate::arguments::ProgramArgs;
use crate::{program, toolkit};
use anyhow::Result;
use std::cell::RefCell;
use std::rc::Rc;
use warpstep_check::CheckReport;
use warpstep_engine::Session;
use warpstep_protocol::{Debugger, Error, InterruptFlags, Stop};

/// Attaches to a program that runs under `warpstep run`, or else on a real GPU, and returns its first stop too.
pub fn attach(pid: u32, flags: InterruptFlags) -> Result<(Box<dyn Debugger>, Stop)> {
    match warpstep_remote_session::attach(pid, flags.interrupt.clone(), show_event)? {
        Some((client, stop)) => Ok((Box::new(client), stop)),
        None => started(attached(pid, flags)),
    }
}

/// Starts the session of a core dump or of a running program, and returns its first stop too.
pub fn started(mut session: Session) -> Result<(Box<dyn Debugger>, Stop)> {
    let stop = session.start(None)?;
    Ok((Box::new(session), stop))
}

/// Makes the session for a program that is yet to be started. `report` is used only on the virtual GPU.
pub fn for_debugging(
    options: &ProgramArgs,
    report: Option<Rc<RefCell<CheckReport>>>,
    flags: InterruptFlags,
) -> Result<Session> {
    let executable = program::executable(options, toolkit::BuildMode::Debug)?;
    let mut session = match choose(options)? {
        ChosenGpu::Virtual => on_virtual_gpu(
            executable,
            options,
            VirtualGpuUse { is_debugged: true, report, ..VirtualGpuUse::default() },
            flags,
        ),
        ChosenGpu::Real(helper) => on_real_gpu(executable, options, helper, flags),
    };
    if program::is_source(options.command[0].as_ref()) {
        let options = options.clone();
        let build = move || program::executable(&options, toolkit::BuildMode::Debug);
        session.rebuild_with(Box::new(move || build().map_err(|error| Error(format!("{error:#}")))));
    }
    Ok(session)
}
