//! Runs one process: starts it, resumes or steps it forwards and backwards, and reports where it stops.
//!
//! A [`Controller`] joins the process with the user's breakpoints and settings, for the length of one command.

mod breakpoints;
mod events;
mod frames;
mod host;
mod pending;
mod replay;
mod reverse;
mod start;
mod step;

use crate::breakpoints::BreakpointTable;
use crate::error::{Result, refuse};
use crate::gpu::GpuView;
use crate::inferior::Inferior;
use crate::inspect::Inspector;
use crate::listener::FrontEndListener;
use crate::selection::SideSelection;
use crate::watchpoints::WatchEvaluator;
use warpstep_gpu_interface::{GpuKind, History, Probe};
use warpstep_protocol::{FIRST_INFERIOR, Motion, PrintedValue, Settings, Stop, StopReason};
use warpstep_symbols::Object;

pub struct Controller<'a> {
    pub inferior: &'a mut Inferior,
    pub breakpoints: &'a mut BreakpointTable,
    pub settings: &'a Settings,
    pub selection: &'a mut SideSelection,
    /// The earlier results that `$N` names.
    pub values: &'a mut Vec<Option<Object>>,
    pub listener: &'a mut FrontEndListener,
}

impl Controller<'_> {
    /// Carries out a motion, and describes the stop at which it ends.
    pub fn proceed(&mut self, motion: Motion) -> Result<Stop> {
        tracing::debug!(?motion, "resuming");
        if self.kind() == GpuKind::CoreDump && !self.inferior.code.loaded.is_empty() {
            return refuse("A core dump cannot run. Start the program with `warpstep debug PROGRAM` to step it.");
        }
        let focus_before = self.inferior.gpu.focus;
        let call_before = self.selection.side().current_call(self.inferior);
        let is_forward = !matches!(motion, Motion::Reverse(_));
        // The user has seen this thread where it is, so it does not stop there again.
        if let Some(focus) = focus_before.filter(|_| is_forward) {
            self.inferior.gpu.queued_hits.retain(|hit| hit.warp != focus.lane.warp);
        }
        self.inferior.watchpoints.changes.clear();
        self.watch_evaluator().refresh();

        let result = self.dispatch(motion);

        self.halt_host()?;
        self.inferior.host.prune_breakpoints(self.breakpoints);
        self.inferior.breakpoints.prune(self.breakpoints);
        let reason = result?;
        if is_forward {
            self.watch_evaluator().record_last_changes();
        }
        let is_past = self.inferior.history.is_past();
        if !is_past && !matches!(reason, StopReason::Present(_) | StopReason::NoHistory(_)) {
            self.inferior.history.present_reason = reason.clone();
        }
        let host_thread = self.selection.host.map(|frame| frame.thread);
        let before = focus_before.map(|focus| (focus.launch, focus.thread));
        let after = self.inferior.gpu.focus.map(|focus| (focus.launch, focus.thread));
        tracing::debug!(reason = reason_name(&reason), focus = ?after, host_thread, is_past, "stopped");
        let has_moved = after != before && host_thread.is_none();
        let is_first_in_launch = after.is_some_and(|(launch, _)| before.is_none_or(|(earlier, _)| earlier != launch));
        let can_narrow = matches!(
            reason,
            StopReason::Breakpoints(_)
                | StopReason::ProgramBreakpoint
                | StopReason::Launch
                | StopReason::Interrupted
                | StopReason::CallFailed { .. }
        );
        let side = self.selection.side();
        // Under a check, the program's children share its GPU.
        let gpu = self.inferior.gpu.get().ok().filter(|_| host_thread.is_none());
        let child_process = gpu.and_then(|gpu| gpu.process().filter(|process| Some(process.pid) != gpu.process_id()));
        Ok(Stop {
            new_focus: self.view().describe_focus().ok().filter(|_| has_moved),
            inferior: FIRST_INFERIOR,
            process: child_process,
            also_stopped: Vec::new(),
            host_thread,
            narrows_breakpoints: is_first_in_launch
                && can_narrow
                && host_thread.is_none()
                && !self.settings.breaks_for_all_warps
                && !self.inferior.gpu.has_faulted,
            is_past,
            watchpoint_hits: std::mem::take(&mut self.inferior.watchpoints.changes),
            frame: side.frame(self.inferior).ok(),
            is_in_new_function: has_moved || side.current_call(self.inferior) != call_before,
            reason,
        })
    }

    /// `continue` moves the whole process. Every other motion moves the selected thread.
    fn dispatch(&mut self, motion: Motion) -> Result<StopReason> {
        let exiting_step = self.inferior.history.exiting_step.take();
        let is_past = self.inferior.history.is_past();
        match (motion, self.selection.host) {
            (Motion::Continue, _) if is_past => self.replay_to_stop(),
            (Motion::Continue, _) => self.run_to_stop(),
            (Motion::Reverse(motion), _) if matches!(*motion, Motion::Continue) => self.reverse(*motion),
            (Motion::Reverse(ref motion), _) if let Motion::Fragment(choice) = &**motion => self.enter_fragment(choice),
            (Motion::Fragment(_), _) => refuse("A fragment lies in the past."),
            (Motion::Reverse(motion), host_frame) => {
                let has_no_gpu_thread = host_frame.is_some() || self.view().live_focus().is_err();
                match (exiting_step, host_frame) {
                    (Some(start), _) if has_no_gpu_thread => self.undo_step(start),
                    (_, Some(_)) => refuse(
                        "Host code does not run backwards. `reverse-continue` goes to a breakpoint in an earlier kernel.",
                    ),
                    (_, None) => self.reverse(*motion),
                }
            }
            (_, Some(_)) if is_past => refuse("The host waits in the present; `continue` leads back there."),
            (motion, Some(frame)) => self.step_host(frame, motion),
            (_, None) if self.inferior.gpu.has_faulted => refuse(match self.kind() {
                GpuKind::Virtual => "The kernel has faulted and cannot go on. `continue` gives the program its error.",
                _ => "The kernel has faulted and cannot go on. `continue` ends the program.",
            }),
            (motion, None) => self.step_gpu(motion),
        }
    }

    /// Numbers a value that the user is shown. `object` is what `$N` stands for, if the value can be kept.
    pub fn record_value(&mut self, object: Option<Object>, value: String) -> PrintedValue {
        self.values.push(object);
        PrintedValue { number: self.values.len(), value }
    }

    fn kind(&self) -> GpuKind {
        self.inferior.program.target.kind
    }

    fn view(&self) -> GpuView<'_> {
        self.inferior.gpu_view()
    }

    fn inspector(&self) -> Inspector<'_> {
        Inspector::new(self.inferior, self.selection.side(), self.values)
    }

    fn history(&mut self) -> Result<&mut dyn History> {
        self.inferior.gpu.history()
    }

    fn watch_evaluator(&mut self) -> WatchEvaluator<'_> {
        let Inferior { watchpoints, gpu, code, history, .. } = &mut *self.inferior;
        let view = GpuView { state: gpu, code, is_past: history.is_past() };
        WatchEvaluator { watchpoints, table: self.breakpoints, view, values: self.values }
    }

    fn watch_probe(&self) -> Probe {
        self.inferior.watchpoints.probe(self.breakpoints)
    }
}

/// Names a stop for the log. The reason itself is not logged, since it may hold the program's values.
fn reason_name(reason: &StopReason) -> &'static str {
    match reason {
        StopReason::Breakpoints(_) | StopReason::ProgramBreakpoint => "breakpoint",
        StopReason::Launch => "launch",
        StopReason::Watchpoint => "watchpoint",
        StopReason::Finding(_) => "finding",
        StopReason::NoHistory(_) => "start of history",
        StopReason::Present(_) => "present",
        StopReason::Step => "step",
        StopReason::Returned(_) => "return",
        StopReason::Fault(_) => "fault",
        StopReason::Interrupted => "interrupt",
        StopReason::TransparentInterrupt => "transparent interrupt",
        StopReason::Signal(_) => "signal",
        StopReason::CallFailed { .. } => "failed call",
        StopReason::FrameEnded(_) => "end of a frame",
        StopReason::ThreadExited => "thread exit",
        StopReason::Exited { .. } => "exit",
    }
}
