//! Opens the session that `warpstep debug` or an editor asks for, on this machine.

use super::children::{Children, LinkMaker};
use super::choice::{ChosenGpu, choose};
use super::real_gpu::{attached, driver_version, on_real_gpu};
use super::session::show_event;
use super::virtual_gpu::{VirtualGpuUse, on_virtual_gpu};
use crate::arguments::ProgramArgs;
use crate::{program, toolkit};
use anyhow::Result;
use std::cell::RefCell;
use std::ffi::OsStr;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};
use warpstep_agent_protocol::JOIN_VARIABLE;
use warpstep_check::CheckReport;
use warpstep_engine::Session;
use warpstep_process_group::{EventSink, GroupEntrance, ProcessGroup};
use warpstep_protocol::{Debugger, Error, InterruptFlags, SessionEvent, Stop};
use warpstep_remote_session::connection;

const LAUNCHERS: [&str; 7] = ["mpirun", "mpiexec", "srun", "torchrun", "orterun", "prterun", "deepspeed"];

/// Such a program reads its input at all times, and ends its job at Ctrl-C.
pub fn is_launcher(options: &ProgramArgs) -> bool {
    let name = Path::new(&options.command[0]).file_stem().and_then(OsStr::to_str);
    options.listen.is_some() || name.is_some_and(|name| LAUNCHERS.contains(&name))
}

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

/// Makes the session for a program that is yet to be started, and for the processes that it will start. `report` is
/// used only on the virtual GPU.
pub fn for_debugging(
    options: &ProgramArgs,
    report: Option<Rc<RefCell<CheckReport>>>,
    on_event: Box<dyn FnMut(SessionEvent) + Send>,
    flags: InterruptFlags,
) -> Result<Box<dyn Debugger>> {
    let events: EventSink = Arc::new(Mutex::new(on_event));
    let entrance = GroupEntrance::new(flags.clone(), events.clone());
    let mut options = ProgramArgs { starts_ranks: is_launcher(options), ..options.clone() };
    crate::linux::listen_if_wanted(&mut options, &entrance)?;
    let own_entrance = entrance.clone();
    let make_link = move |process| {
        let (own_end, groups_end) = warpstep_system::sockets::pair()?;
        own_entrance.add(connection(groups_end)?, process, None);
        Ok(own_end)
    };
    let mut root = first_session(&options, report, Box::new(make_link), flags)?;
    drop(root.attach_front_end(Box::new(move |event| events.lock().unwrap_or_else(PoisonError::into_inner)(event))));
    Ok(Box::new(ProcessGroup::new(Box::new(root), &entrance)))
}

/// Makes the session of the process that warpstep starts. Those of its children are reached by `make_link`.
pub fn first_session(
    options: &ProgramArgs,
    report: Option<Rc<RefCell<CheckReport>>>,
    make_link: LinkMaker,
    flags: InterruptFlags,
) -> Result<Session> {
    let executable = program::executable(options, toolkit::BuildMode::Debug)?;
    let gpu = if options.has_remote_ranks { ChosenGpu::Virtual } else { choose(options)? };
    let driver_version = if let ChosenGpu::Real(helper) = &gpu { Some(driver_version(helper.as_ref())) } else { None };
    let purpose = VirtualGpuUse { is_debugged: true, report: report.clone(), ..VirtualGpuUse::default() };
    let mut session = match gpu {
        ChosenGpu::Virtual => on_virtual_gpu(executable, options, purpose, flags),
        ChosenGpu::Real(helper) => on_real_gpu(executable, options, helper, flags),
    };
    if options.starts_ranks {
        session.treat_as_launcher();
    }
    if warpstep_recording::is_recording(options.command[0].as_ref()) {
        return Ok(session);
    }
    let entrance = Children { options: options.clone(), driver_version, make_link }.listen()?;
    // A check has one report, so its processes share one session.
    let is_checked = move || driver_version.is_none() && report.as_ref().is_some_and(|it| it.borrow().is_enabled);
    session.adjust_starts(move |start| {
        start.environment.extend((!is_checked()).then(|| (JOIN_VARIABLE.into(), Some(entrance.clone()))));
    });
    if program::is_source(options.command[0].as_ref()) {
        let options = options.clone();
        let build = move || program::executable(&options, toolkit::BuildMode::Debug);
        session.rebuild_with(Box::new(move || build().map_err(|error| Error(format!("{error:#}")))));
    }
    Ok(session)
}
