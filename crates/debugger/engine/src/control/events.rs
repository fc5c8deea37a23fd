//! Runs the GPU in the present, and handles the events that it reports until one of them is a stop.

use super::Controller;
use crate::error::{Result, refuse};
use crate::watchpoints::WatchStop;
use std::sync::atomic::Ordering::SeqCst;
use warpstep_gpu_interface::{Finding, GpuEvent, ProbeHit, StepGoal};
use warpstep_protocol::StopReason;
use warpstep_symbols::DebugInfo;

impl Controller<'_> {
    /// Lets the GPU and the host run freely.
    pub(super) fn run_to_stop(&mut self) -> Result<StopReason> {
        self.inferior.gpu.has_faulted = false;
        self.selection.host = None;
        // The program may have crashed while it was stopped.
        let signals = &self.inferior.program.target.signals;
        signals.interrupt.fetch_or(signals.crash.load(SeqCst), SeqCst);
        loop {
            while let Some(hit) = self.inferior.gpu.queued_hits.pop_front() {
                if let Some(stop) = self.on_hit(hit, false) {
                    return Ok(self.stop_at(stop));
                }
            }
            self.arm_gpu()?;
            self.inferior.host.resume()?;
            // Kernels that were launched before the host stopped have their stops first.
            let is_host_stopped = self.inferior.host.has_unreported_halt();
            let gpu = self.inferior.gpu.get_mut()?;
            let reason = match if is_host_stopped { gpu.catch_up() } else { gpu.resume() } {
                GpuEvent::Interrupted => self.on_interrupt(is_host_stopped)?,
                GpuEvent::Breakpoints(hits) => {
                    self.inferior.gpu.queued_hits.extend(hits);
                    None
                }
                event => self.on_event(&event, false)?,
            };
            if let Some(reason) = reason {
                return Ok(reason);
            }
        }
    }

    /// Runs the thread in focus towards a goal. Returns `None` if it got there, or to a breakpoint that is not a stop.
    pub(super) fn run_to_goal(&mut self, goal: StepGoal<'_>) -> Result<Option<StopReason>> {
        let lane = self.view().live_focus()?.lane;
        loop {
            self.arm_gpu()?;
            let event = self.inferior.gpu.get_mut()?.step(lane, goal);
            self.inferior.gpu.drop_stale_hits();
            match event {
                GpuEvent::Stepped => return Ok(None),
                GpuEvent::Breakpoints(hits) => {
                    let has_arrived = hits.iter().any(|hit| hit.warp == lane.warp && lane.is_in(hit.lanes));
                    let stops: Vec<_> = hits.into_iter().filter_map(|hit| self.on_hit(hit, true)).collect();
                    if has_arrived {
                        return Ok(stops.into_iter().next().map(|stop| self.stop_at(stop)));
                    }
                }
                event if let Some(reason) = self.on_event(&event, true)? => return Ok(Some(reason)),
                _ => {}
            }
        }
    }

    /// Handles a halt for a watchpoint on the way forwards. If it is a stop, the accessing thread takes the focus.
    pub(super) fn on_watch_halt(&mut self, probe_hit: &ProbeHit, is_stepping: bool) -> Option<StopReason> {
        let WatchStop(lane) = self.watch_evaluator().on_halt(probe_hit, is_stepping)?;
        self.inferior.focus_on_cause(lane);
        Some(StopReason::Watchpoint)
    }

    /// Handles the events that mean the same in a step and in a free run, and returns the stop if there is one.
    fn on_event(&mut self, event: &GpuEvent, is_stepping: bool) -> Result<Option<StopReason>> {
        match event {
            GpuEvent::ModuleLoaded { module, base } => {
                tracing::debug!(%base, "module loaded");
                let mut symbols = warpstep_symbols::of_module(module, *base);
                let is_debugging = self.inferior.program.is_debugging;
                if is_debugging {
                    let gpu = self.inferior.gpu.get_mut()?;
                    symbols.track_variables().into_iter().for_each(|(function, points)| gpu.track(function, points));
                }
                self.add_module(symbols, is_debugging);
            }
            GpuEvent::CubinChanged { old, new } => {
                tracing::debug!(unloads = old.is_some(), loads = new.is_some(), "machine code changed");
                for symbols in self.inferior.code.unload_machine_code(old.as_ref()) {
                    self.inferior.breakpoints.unbind_module(&*symbols);
                }
                if let Some(symbols) = new.as_ref().and_then(warpstep_symbols::of_machine_code) {
                    let has_variables = symbols.cubin().is_some_and(|cubin| cubin.has_variables());
                    self.add_module(symbols, has_variables);
                }
            }
            &GpuEvent::LaunchBegan(entry) => {
                tracing::debug!(%entry, "launch began");
                let entry = Some(entry).filter(|_| self.stops_at_launch());
                self.inferior.breakpoints.launch_stop =
                    entry.and_then(|entry| self.inferior.code.symbols(entry)?.after_prologue(entry));
                self.inferior.gpu.focus = None;
                self.watch_evaluator().bind_globals();
            }
            GpuEvent::ProbeHit(probe_hit) => return Ok(self.on_watch_halt(probe_hit, is_stepping)),
            GpuEvent::Finding(finding, lane) => {
                if let &Some(lane) = lane {
                    self.inferior.focus_on_user_frame(lane, 0);
                }
                return Ok(Some(StopReason::Finding(Finding::clone(finding))));
            }
            GpuEvent::Notice(text) => self.listener.notice(text),
            GpuEvent::Fault(fault) => {
                self.inferior.gpu.has_faulted = true;
                self.inferior.gpu.queued_hits.clear();
                self.inferior.focus_on_cause(fault.lane);
                return Ok(Some(StopReason::Fault(self.view().describe_fault(fault)?)));
            }
            GpuEvent::Interrupted => return self.inferior.focus_on_any().map(|()| Some(StopReason::Interrupted)),
            GpuEvent::CallFailed { call, error } => {
                self.inferior.focus_on_any()?;
                self.select_host_if_gpu_is_idle();
                return Ok(Some(StopReason::CallFailed { call: call.clone(), error: error.clone() }));
            }
            &GpuEvent::FrameEnded(frame) => {
                self.inferior.gpu.focus = None;
                return Ok(Some(StopReason::FrameEnded(frame)));
            }
            GpuEvent::Failed(why) => return refuse(why),
            GpuEvent::ThreadExited => return Ok(Some(StopReason::ThreadExited)),
            &GpuEvent::Exited(exit) => {
                let reason = StopReason::Exited { exit, ran_all_kernels: self.inferior.gpu.get()?.ran_all_kernels() };
                self.release();
                // gdb sets this flag to tell of the exit too. Left set, it would pass for the user's Ctrl-C.
                self.inferior.program.target.signals.interrupt.store(false, SeqCst);
                self.inferior.program.last_exit = Some(reason.clone());
                return Ok(Some(reason));
            }
            GpuEvent::Stepped | GpuEvent::Breakpoints(_) => {}
        }
        Ok(None)
    }

    /// Reporting problems reads all debug information, which is too slow for the large modules of libraries.
    fn add_module(&mut self, symbols: Box<dyn DebugInfo>, reports_problems: bool) {
        if reports_problems {
            let new = symbols.problems().filter(|&problem| self.inferior.code.told_problems.insert(problem.into()));
            new.for_each(|problem| self.listener.notice(problem));
        }
        self.inferior.code.loaded.push(symbols);
        self.bind_newest_module();
    }
}
