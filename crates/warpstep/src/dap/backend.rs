//! Builds programs and opens sessions for the DAP server, on this machine or through a monitor.

use super::configuration::{program_args, remote_args};
use crate::arguments::{CheckerArgs, ProgramArgs};
use crate::toolkit::BuildMode;
use crate::{monitor, target};
use anyhow::Result;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use warpstep_check::{CheckReport, StopAtFindings};
use warpstep_dap::{Backend, LaunchPlan, ProgramConfiguration, RemoteConfiguration};
use warpstep_protocol::{Debugger, InterruptFlags, Stop};
use warpstep_symbols::source;

pub struct SessionOpener {
    signals: InterruptFlags,
    /// The checker's report for the launched session, which reads at each start whether checking is on.
    report: Option<Rc<RefCell<CheckReport>>>,
}

impl SessionOpener {
    pub fn new(signals: InterruptFlags) -> SessionOpener {
        SessionOpener { signals, report: None }
    }
}

impl Backend for SessionOpener {
    fn plan_launch(&self, program: &ProgramConfiguration) -> Result<LaunchPlan> {
        let args = program_args(program)?;
        let needs_build = crate::program::is_source(&program.path) && !monitor::builds_on_target(&args);
        Ok(LaunchPlan { needs_build, is_remote: args.remote.is_requested() })
    }

    fn build(&self, program: &ProgramConfiguration) -> Result<PathBuf> {
        crate::program::executable(&program_args(program)?, BuildMode::Debug)
    }

    fn launch(&mut self, program: &ProgramConfiguration, terminal: Option<PathBuf>) -> Result<Box<dyn Debugger>> {
        let args = ProgramArgs { terminal, ..program_args(program)? };
        let report = crate::check::report_for(
            &CheckerArgs { nan: program.checks_nans, ..CheckerArgs::default() },
            StopAtFindings::All,
        )?;
        report.borrow_mut().is_enabled = false;
        self.report = Some(report.clone());
        if args.remote.is_requested() {
            monitor::launch_for_editor(&args, Some(report), self.signals.clone())
        } else {
            target::for_debugging(&args, Some(report), Box::new(target::show_event), self.signals.clone())
        }
    }

    fn attach(&self, pid: u32, remote: &RemoteConfiguration) -> Result<(Box<dyn Debugger>, Stop)> {
        let remote = remote_args(remote);
        if remote.is_requested() {
            monitor::attach_for_editor(&remote, pid, self.signals.clone())
        } else {
            target::attach(pid, self.signals.clone())
        }
    }

    fn open_core_dump(&self, path: &Path) -> Result<(Box<dyn Debugger>, Stop)> {
        target::started(target::core_dump(path.into(), self.signals.clone()))
    }

    fn stop_at_findings(&self, stops: bool) {
        if let Some(report) = &self.report {
            let mut report = report.borrow_mut();
            report.is_enabled = stops;
            report.options.stops = if stops { StopAtFindings::All } else { StopAtFindings::None };
        }
    }

    fn locate_source(&self, file: &str) -> PathBuf {
        source::locate(file)
    }

    fn is_toolkit_header(&self, file: &str) -> bool {
        source::is_toolkit_header(file)
    }
}
