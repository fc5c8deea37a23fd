//! Opens the session that `warpstep debug` or an editor asks for, on this machine.

use super::choice::{ChosenGpu, choose};
use super::real_gpu::{attached, on_real_gpu};
use super::session::tell;
use super::virtual_gpu::{Purpose, on_virtual_gpu};
use crate::arguments::Launch;
use crate::{program, toolkit};
use anyhow::Result;
use std::cell::RefCell;
use std::rc::Rc;
use warpstep_check::Report;
use warpstep_engine::Session;
use warpstep_protocol::{Debugger, Error, Signals, Stop};

/// Attaches to a program that runs under `warpstep run`, or else on a real GPU, and returns its first stop too.
pub fn attach(pid: u32, flags: Signals) -> Result<(Box<dyn Debugger>, Stop)> {
    match warpstep_remote_session::attach(pid, flags.interrupt.clone(), tell)? {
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
pub fn for_debugging(options: &Launch, report: Option<Rc<RefCell<Report>>>, flags: Signals) -> Result<Session> {
    let executable = program::executable(options, toolkit::Build::Debug)?;
    let mut session = match choose(options)? {
        ChosenGpu::Virtual => {
            on_virtual_gpu(executable, options, Purpose { is_debugged: true, report, ..Purpose::default() }, flags)
        }
        ChosenGpu::Real(helper) => on_real_gpu(executable, options, helper, flags),
    };
    if program::is_source(options.command[0].as_ref()) {
        let options = options.clone();
        let build = move || program::executable(&options, toolkit::Build::Debug);
        session.build_with(Box::new(move || build().map_err(|error| Error(format!("{error:#}")))));
    }
    Ok(session)
}
