//! Adds and changes breakpoints, and keeps the GPU's and gdb's copies of them up to date.

use super::Controller;
use super::pending::explain_pending;
use crate::breakpoints::{BreakpointBinding, BreakpointStop, HitContext, HitOutcome};
use crate::error::{Error, Result, refuse};
use crate::inferior::Inferior;
use crate::watchpoints::Watchpoint;
use warpstep_gpu_interface::{BreakpointHit, GpuKind};
use warpstep_protocol::{Breakpoint, BreakpointChange, BreakpointRequest, LocationSpec, StopReason};

impl Controller<'_> {
    pub fn add_breakpoint(&mut self, mut request: BreakpointRequest) -> Result<Breakpoint> {
        if !self.inferior.is_running() && self.is_code_outdated() {
            self.reload_program();
        }
        request.location = self.inspector().resolve(request.location)?;
        let watchpoint = match request.location {
            LocationSpec::Address(pc) if !self.selection.side().may_be_instruction(self.inferior, pc) => {
                return refuse(format!("No loaded instruction is at {pc}."));
            }
            LocationSpec::Value { ref expression, reads, writes } => {
                Some(self.new_watchpoint(expression, reads, writes)?)
            }
            _ => None,
        };
        let breakpoint = self.install(self.breakpoints.draft(request))?;
        self.inferior.watchpoints.by_number.extend(watchpoint.map(|watchpoint| (breakpoint.number, watchpoint)));
        Ok(breakpoint)
    }

    fn new_watchpoint(&self, expression: &str, reads: bool, writes: bool) -> Result<Watchpoint> {
        if self.kind() != GpuKind::Virtual {
            return refuse("No GPU has watchpoints, but the virtual one does: use --target virtual.");
        }
        let parsed = self.inspector().parse(expression)?;
        let mut watchpoint = Watchpoint::unbound(expression, reads, writes);
        if let Ok(frame) = self.selection.side().gpu_frame(self.inferior) {
            watchpoint.bind_in_frame(&parsed, frame, self.view())?;
        } else if self.selection.host.is_some() {
            watchpoint.bind_at_host(self.inspector().device_object(expression)?)?;
        }
        Ok(watchpoint)
    }

    /// Finds a breakpoint's places on the GPU and the host, and stores it in the table.
    fn install(&mut self, mut breakpoint: Breakpoint) -> Result<Breakpoint> {
        let mut notices = Vec::new();
        let binding = BreakpointBinding::new(&mut breakpoint, &self.inferior.code, &mut notices)?;
        breakpoint.host_sites.clear();
        let (host, context) = self.inferior.host_mut();
        match host.set_breakpoint(context, &breakpoint, self.listener)? {
            Ok(sites) => breakpoint.host_sites = sites,
            Err(_) if !breakpoint.sites.is_empty() => {}
            Err(miss) => breakpoint.why_pending = explain_pending(self.inferior, &breakpoint.request.location, miss),
        }
        tracing::debug!(
            number = breakpoint.number,
            device_sites = breakpoint.sites.len(),
            host_sites = breakpoint.host_sites.len(),
            "breakpoint set"
        );
        self.inferior.breakpoints.insert(breakpoint.number, binding);
        self.breakpoints.insert(breakpoint.clone());
        notices.into_iter().for_each(|text| self.listener.notice(text));
        Ok(breakpoint)
    }

    /// Finds the places of all breakpoints anew, and disables each that cannot be set.
    pub(super) fn reinstall_breakpoints(&mut self, is_rebuilt: bool) {
        for breakpoint in self.breakpoints.iter().cloned().collect::<Vec<_>>() {
            let number = breakpoint.number;
            let result = match breakpoint.request.location {
                LocationSpec::Value { .. } => continue,
                LocationSpec::Address(_) if is_rebuilt => refuse("Its address is one of the earlier build."),
                _ => self.install(breakpoint),
            };
            if let Err(error) = result
                && let Some(breakpoint) = self.breakpoints.get_mut(number)
            {
                breakpoint.sites.clear();
                breakpoint.host_sites.clear();
                breakpoint.why_pending.clone_from(&error.0);
                if std::mem::take(&mut breakpoint.is_enabled) {
                    self.listener.notice(format!("breakpoint {number} is disabled. {error}"));
                }
            }
        }
    }

    pub fn change_breakpoint(&mut self, number: u32, change: BreakpointChange) -> Result {
        let breakpoint =
            self.breakpoints.get_mut(number).ok_or_else(|| Error(format!("No breakpoint number {number}.")))?;
        match change {
            BreakpointChange::Delete => {
                self.breakpoints.remove(number);
                self.inferior.watchpoints.by_number.remove(&number);
                self.inferior.host.delete_breakpoint(number);
            }
            // It may have been disabled because it could not be set.
            BreakpointChange::Enable(true) if breakpoint.sites.is_empty() && breakpoint.host_sites.is_empty() => {
                let enabled = Breakpoint { is_enabled: true, ..breakpoint.clone() };
                self.install(enabled)?;
            }
            BreakpointChange::Enable(is_enabled) => {
                breakpoint.is_enabled = is_enabled;
                self.inferior.host.enable_breakpoint(number, is_enabled);
            }
            BreakpointChange::Ignore(count) => breakpoint.ignored_hits = count,
            BreakpointChange::Condition(condition) => {
                let mut changed = breakpoint.clone();
                changed.request.condition = condition;
                self.install(changed)?;
            }
        }
        Ok(())
    }

    /// Makes the table list the breakpoints of another process. An address or a watched value means something only in
    /// the process where it was given, so those have no effect here.
    pub fn mirror_breakpoints(&mut self, theirs: Vec<Breakpoint>) {
        let is_deleted = |number: &u32| theirs.binary_search_by_key(number, |their| their.number).is_err();
        for number in self.breakpoints.iter().map(|own| own.number).filter(is_deleted).collect::<Vec<_>>() {
            let _ = self.change_breakpoint(number, BreakpointChange::Delete);
        }
        for their in theirs {
            let number = their.number;
            let own = self.breakpoints.get(number).cloned();
            if own.as_ref().is_some_and(|own| own.request == their.request && own.is_enabled == their.is_enabled) {
                continue;
            }
            let is_foreign = matches!(their.request.location, LocationSpec::Value { .. } | LocationSpec::Address(_))
                && own.as_ref().is_none_or(|own| own.sites.is_empty() && own.host_sites.is_empty());
            let fresh = || Breakpoint { hits: 0, sites: Vec::new(), host_sites: Vec::new(), ..their.clone() };
            let mirrored = Breakpoint {
                request: their.request.clone(),
                is_enabled: their.is_enabled,
                ..own.unwrap_or_else(fresh)
            };
            self.breakpoints.insert(mirrored.clone());
            if !is_foreign && let Err(error) = self.install(mirrored) {
                self.inferior.breakpoints.insert(number, BreakpointBinding::default());
                let executable = self.inferior.program.target.executable.display();
                self.listener.notice(format!("breakpoint {number} is off in {executable}: {error}"));
            }
        }
    }

    pub fn bind_newest_module(&mut self) {
        self.inferior.breakpoints.bind_newest_module(self.breakpoints, &self.inferior.code, self.listener);
    }

    pub(super) fn stops_at_launch(&self) -> bool {
        self.settings.breaks_on_launch || self.inferior.host.is_entering_kernel
    }

    /// Tells the GPU where to halt and what to report. Call this each time before it runs.
    pub(super) fn arm_gpu(&mut self) -> Result {
        let has_focus_exited = self.inferior.gpu.focus.is_some()
            && !self.settings.breaks_for_all_warps
            && self.view().live_focus().is_err();
        let (interest, pcs) =
            self.inferior.breakpoints.needs(self.breakpoints, self.settings, self.stops_at_launch(), has_focus_exited);
        let probe = self.watch_probe();
        let gpu = self.inferior.gpu.get_mut()?;
        gpu.set_interest(interest);
        gpu.set_probe(probe);
        gpu.limit_history(self.settings.history_limit);
        self.inferior.breakpoints.arm(gpu, pcs);
        Ok(())
    }

    /// Handles a warp's arrival at breakpoints, in the present or the past, and returns the stop if it is one.
    pub(super) fn on_hit(&mut self, hit: BreakpointHit, is_stepping: bool) -> Option<BreakpointStop> {
        let Inferior { gpu, history, breakpoints, .. } = &mut *self.inferior;
        let context = HitContext {
            gpu: gpu.get().ok()?,
            focus: gpu.focus,
            breaks_for_all_warps: self.settings.breaks_for_all_warps,
            is_stepping,
            is_past: history.is_past(),
        };
        match breakpoints.on_hit(hit, &context, self.breakpoints, self.listener) {
            HitOutcome::Stop(stop) => return Some(stop),
            HitOutcome::Follow(lane) => gpu.set_focus(lane, 0),
            HitOutcome::Continue => {}
        }
        let gpu = gpu.get().ok()?;
        let mut arrived = warpstep_gpu_interface::lanes(hit.lanes).map(|index| hit.warp.lane(index));
        let lane = arrived.find(|&lane| gpu.is_at_own_breakpoint(lane))?;
        Some(BreakpointStop { lane, hidden_frames: 0, breakpoints: Vec::new() })
    }

    /// Gives the focus to the thread that has stopped, and deletes the temporary breakpoints that it hit.
    pub(super) fn stop_at(
        &mut self,
        BreakpointStop { lane, hidden_frames, breakpoints }: BreakpointStop,
    ) -> StopReason {
        self.breakpoints.remove_temporary(&breakpoints);
        self.inferior.gpu.set_focus(lane, hidden_frames);
        if !breakpoints.is_empty() {
            StopReason::Breakpoints(breakpoints)
        } else if self.inferior.gpu.get().is_ok_and(|gpu| gpu.is_at_own_breakpoint(lane)) {
            self.inferior.focus_on_user_frame(lane, 0);
            StopReason::ProgramBreakpoint
        } else {
            StopReason::Launch
        }
    }
}
