//! Serves `terminate` and `disconnect`, and tells the editor when the program has ended.

use super::{Adapter, FollowUp};
use crate::messages::events::{DapEvent, OutputCategory};
use anyhow::Result;
use warpstep_protocol::{GpuKind, Motion, ProgramExit, StopReason};

/// The signal's number on the machine that runs the program, which is always Linux.
const SIGKILL: i32 = 9;

pub const CANNOT_DETACH_WARNING: &str =
    "Disconnecting ends this program: it has faulted, and the driver would hide the fault if it ran on.";

impl Adapter {
    /// Asks the program to end, and resumes it so that its signal handler can run. If the user presses Stop again, the
    /// editor sends `disconnect`.
    pub fn terminate(&mut self) -> Result<()> {
        let session = self.session()?;
        self.follow_up = Some(if !session.is_running() || session.kind() == GpuKind::CoreDump {
            FollowUp::ReportExit(ProgramExit::Unknown)
        } else if session.terminate()? {
            self.is_terminating = true;
            FollowUp::Resume(Motion::Continue)
        } else {
            session.kill()?;
            FollowUp::ReportExit(ProgramExit::Signal(SIGKILL))
        });
        Ok(())
    }

    /// Whether the program was attached to on a real GPU, and is stopped at a fault.
    pub fn cannot_detach(&mut self) -> bool {
        self.stop.as_ref().is_some_and(|stop| matches!(stop.reason, StopReason::Fault(_)))
            && self.session().is_ok_and(|session| session.kind() == GpuKind::Attached)
    }

    /// Kills a program that was launched. An attached one runs on, unless the editor `wants_kill`.
    pub fn disconnect(&mut self, wants_kill: bool) -> Result<()> {
        if !self.has_program() {
            return Ok(());
        }
        if wants_kill || self.launch.owns_program() || self.session()?.kind() == GpuKind::CoreDump {
            self.session()?.kill()?;
        } else if self.cannot_detach() {
            self.connection.send_lines(OutputCategory::Important, CANNOT_DETACH_WARNING);
            self.session()?.kill()?;
            self.report_exit(ProgramExit::Signal(SIGKILL));
        } else {
            self.session()?.detach()?;
        }
        Ok(())
    }

    pub fn report_exit(&mut self, exit: ProgramExit) {
        self.stop = None;
        self.is_shown_as_stopped = false;
        self.terminal = None;
        self.references.expire();
        match exit {
            ProgramExit::Code(code) => self.connection.send_event(DapEvent::Exited { exit_code: code }),
            ProgramExit::Signal(signal) => self.connection.send_event(DapEvent::Exited { exit_code: 128 + signal }),
            // No code is sent, since 0 would claim success.
            ProgramExit::Unknown => {}
        }
        self.connection.send_event(DapEvent::Terminated {});
    }
}
