//! Keeps the host in step with the GPU: halts it at every stop, steps it, and turns its halts into stops.
//!
//! The session always waits on the GPU. When the host halts, gdb's client interrupts that wait.

use super::Controller;
use crate::error::Result;
use crate::host::{HostFrame, HostHalt, HostHaltCause};
use std::sync::atomic::Ordering::SeqCst;
use warpstep_gpu_interface::Pc;
use warpstep_protocol::{Motion, SessionEvent, StackFrame, StopReason};

impl Controller<'_> {
    /// Call this at every stop.
    pub(super) fn halt_host(&mut self) -> Result {
        let (host, context) = self.inferior.host_mut();
        host.halt(context)?;
        host.update_locations(context, self.breakpoints, self.listener);
        Ok(())
    }

    pub(super) fn step_host(&mut self, frame: HostFrame, motion: Motion) -> Result<StopReason> {
        let line = self.inspector().current_line().ok();
        let motion = match motion {
            Motion::Until(Some(location)) => Motion::Until(Some(self.inspector().resolve(location)?)),
            other => other,
        };
        let (host, context) = self.inferior.host_mut();
        host.begin_step(context, frame, line, &motion)?;
        self.run_to_stop()
    }

    /// Selects a host thread's innermost frame that has a source file.
    pub fn select_host_thread(&mut self, thread: u32) -> Result<StackFrame> {
        let (host, context) = self.inferior.host_mut();
        let index = host.frame_with_source(context, thread)?;
        self.selection.host = Some(HostFrame { thread, index: 0 });
        self.selection.side_mut().select_frame(self.inferior, index)
    }

    /// With no kernel to show, this shows the host's main thread if that can be done.
    pub fn select_host_if_gpu_is_idle(&mut self) {
        if self.view().live_focus().is_err() && self.inferior.program.is_debugging && self.halt_host().is_ok() {
            let _ = self.select_host_thread(1);
        }
    }

    /// Finds out why the wait for the GPU was interrupted, and returns the stop if it is one. `has_caught_up` says
    /// that the GPU has finished the work of a host that had halted.
    pub(super) fn on_interrupt(&mut self, has_caught_up: bool) -> Result<Option<StopReason>> {
        let (host, context) = self.inferior.host_mut();
        if has_caught_up && let Some(halt) = host.take_unreported_halt() {
            return self.on_host_halt(halt);
        }
        let signals = &context.target.signals;
        if signals.crash.swap(false, SeqCst) {
            // The program waits in its signal handler until gdb attaches.
            if let Err(error) = host.attach_gdb(context) {
                self.listener.notice(error.0);
            }
            return Ok(None);
        }
        if host.has_halted_by_itself() {
            return Ok(None);
        }
        if signals.transparent.swap(false, SeqCst) {
            return Ok(Some(StopReason::TransparentInterrupt));
        }
        self.halt_host()?;
        self.inferior.focus_on_any()?;
        self.select_host_if_gpu_is_idle();
        Ok(Some(StopReason::Interrupted))
    }

    fn on_host_halt(&mut self, HostHalt { thread, cause }: HostHalt) -> Result<Option<StopReason>> {
        tracing::debug!(thread, "host halted");
        self.selection.host = Some(HostFrame { thread, index: 0 });
        let reason = match cause {
            HostHaltCause::Breakpoint { gdb_number, pc } => self.on_host_breakpoint(&gdb_number, pc),
            HostHaltCause::Signal(signal) => {
                self.select_host_thread(thread)?;
                Some(StopReason::Signal(signal))
            }
            HostHaltCause::Returned(value) => {
                Some(StopReason::Returned(value.map(|value| self.record_value(None, value))))
            }
            HostHaltCause::Step => Some(StopReason::Step),
        };
        if reason.is_none() {
            self.selection.host = None;
        }
        Ok(reason)
    }

    fn on_host_breakpoint(&mut self, gdb_number: &str, pc: Pc) -> Option<StopReason> {
        let (host, context) = self.inferior.host_mut();
        host.update_locations(context, self.breakpoints, self.listener);
        let number = host.intended_hit(gdb_number, pc)?;
        // gdb has tested the condition already, unless it names the device's data.
        let condition = self.breakpoints.get_enabled(number)?.request.condition.as_ref();
        let untested = condition.filter(|text| context.may_name_device_data(text));
        if untested.is_some_and(|text| !self.inspector().is_true(text)) || !self.breakpoints.count_hit(number) {
            return None;
        }
        let hit = self.breakpoints.get(number)?.clone();
        if let Some((format, values)) = &hit.request.log {
            let text = self.inspector().printf(format, values).unwrap_or_else(|error| format!("<{error}>\n"));
            self.listener.send(SessionEvent::Output(text));
            return None;
        }
        let hits = vec![hit];
        self.breakpoints.remove_temporary(&hits);
        Some(StopReason::Breakpoints(hits))
    }
}
