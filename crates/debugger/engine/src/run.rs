//! Starts the program, lets it run, and turns what the GPU reports into stops.

use crate::breakpoints::Stopping;
use crate::code::Code;
use crate::data::{Finding, Message, Motion, Reason, Stop};
use crate::host::{Host, Wake};
use crate::{Result, Session};
use std::ops::ControlFlow;
use std::sync::Arc;
use warpstep_gpu_interface::{Event, Goal, Kind};
use warpstep_symbols::Symbols;

impl Session {
    pub const NOT_OURS: &str = "This debugger did not start the program, so it cannot start it again.";

    /// Starts the program afresh, with new arguments if any are given. Or first reaches one that is there already.
    pub fn start(&mut self, arguments: Option<Vec<String>>) -> Result<Stop> {
        let is_restart = std::mem::replace(&mut self.has_started, true);
        if is_restart && matches!(self.target.kind, Kind::Attached | Kind::CoreDump) {
            return crate::refuse(Session::NOT_OURS);
        }
        let executable = self.builder.as_mut().filter(|_| is_restart).map(|build| build()).transpose()?;
        if let Some(executable) = &executable {
            self.target.executable.clone_from(executable);
        }
        self.let_go();
        self.breakpoints.reset_counts();
        if is_restart || self.code.is_outdated(&self.target.executable) {
            self.read_program_again();
        }
        let replacements = self.make_gates();
        let environment = self.host_environment();
        let captures = self.settings.captures;
        self.gpu =
            Some((self.target.connect)(crate::Start { arguments, executable, replacements, environment, captures })?);
        match self.attach_for_breakpoints().inspect_err(|_| self.let_go()) {
            Ok(()) => self.proceed(Motion::Continue),
            Err(error) if self.breakpoints().iter().any(|breakpoint| !breakpoint.host_sites.is_empty()) => Err(error),
            // Pending breakpoints may well be for the GPU. The program has done nothing yet but wait for gdb.
            Err(error) => {
                self.notice(format!("{error}; breakpoints bind only in device code"));
                self.target.gdb = None;
                self.start(None)
            }
        }
    }

    /// The executable or its libraries may have been rebuilt, so no breakpoint keeps the places that it had.
    pub(crate) fn read_program_again(&mut self) {
        let is_rebuilt = self.code.is_outdated(&self.target.executable);
        if is_rebuilt {
            self.code = Code::new(self.target.executable.clone(), self.target.kind);
        }
        self.host = Host::new(self.target.kind != Kind::Attached);
        self.reinstall_breakpoints(is_rebuilt);
    }

    pub fn kill(&mut self) -> Result {
        self.host.let_go();
        self.gpu_mut()?.kill();
        self.let_go();
        Ok(())
    }

    /// Sends the program SIGTERM, which it handles once it runs. False if it has no process, as a replay has none.
    pub fn terminate(&mut self) -> Result<bool> {
        use rustix::process::{Pid, Signal, kill_process};
        let Some(pid) = self.gpu()?.process_id().and_then(|pid| Pid::from_raw(pid as i32)) else { return Ok(false) };
        match kill_process(pid, Signal::TERM) {
            // A program that has just ended needs no signal.
            Ok(()) | Err(rustix::io::Errno::SRCH) => Ok(true),
            Err(error) => crate::refuse(format!("Cannot send SIGTERM to the program: {error}.")),
        }
    }

    /// Forgets what a debugger that came and went has set up, and lets the program be.
    pub fn forget_debugger(&mut self, tell: Box<dyn FnMut(Message)>) {
        (self.tell, self.shows_arguments) = (tell, false);
        self.breakpoints.delete_all();
        self.watches.clear();
        (self.settings, self.history) = Default::default();
        self.pending.clear();
    }

    /// For a debugger that joins a program which was started without one.
    pub fn admit_debugger(&mut self, tell: Box<dyn FnMut(Message)>) -> Box<dyn FnMut(Message)> {
        self.shows_arguments = true;
        std::mem::replace(&mut self.tell, tell)
    }

    pub fn detach(&mut self) -> Result {
        self.gpu()?;
        if self.target.kind != Kind::Attached {
            return crate::refuse("Only a program that was reached with --attach can be detached from.");
        }
        if self.has_faulted {
            return crate::refuse("The driver would hide this fault from the program, so it cannot go on. Use `kill`.");
        }
        self.let_go();
        Ok(())
    }

    fn let_go(&mut self) {
        self.host.let_go();
        (self.gpu, self.focus, self.present, self.has_faulted) = (None, None, None, false);
        self.pending.clear();
        self.last_step = None;
        self.code.unload();
        self.breakpoints.unload();
    }

    pub fn proceed(&mut self, motion: Motion) -> Result<Stop> {
        if self.target.kind == Kind::CoreDump && !self.code.loaded.is_empty() {
            return crate::refuse(
                "A core dump cannot run. Start the program with `warpstep debug PROGRAM` to step it.",
            );
        }
        let thread = |session: &Session| session.focus.map(|focus| (focus.launch, focus.thread));
        let function = |session: &Session| match session.host.selected {
            Some((thread, _)) => Some((Some(thread), session.frame_count().ok()?, session.frame().ok()?.site.function)),
            None => session
                .selected()
                .ok()
                .map(|frame| (None, session.stack_height(frame), session.code.site(frame.place).function)),
        };
        let thread_before = thread(self);
        let function_before = function(self);
        // The user has seen this thread where it is, so it does not stop there again.
        if let Some(focus) = self.focus.filter(|_| !matches!(motion, Motion::Reverse(_))) {
            self.pending.retain(|hit| hit.warp != focus.lane.warp);
        }
        self.changes.clear();
        self.refresh_watches();
        let is_forward = !matches!(motion, Motion::Reverse(_));
        let result = self.make_motion(motion);
        self.halt_host()?;
        self.prune_host_breakpoints();
        let reason = result?;
        if is_forward {
            self.note_last_changes();
        }
        if self.present.is_none() && !matches!(reason, Reason::Present(_) | Reason::NoHistory(_)) {
            self.last_reason = reason.clone();
        }
        let has_moved = thread(self) != thread_before && !self.is_on_host();
        let is_first_stop = thread(self).is_some_and(|now| thread_before.is_none_or(|before| before.0 != now.0));
        Ok(Stop {
            new_focus: self.focus().ok().filter(|_| has_moved),
            host_thread: self.host.selected.map(|(thread, _)| thread),
            narrows_breakpoints: is_first_stop
                && !self.is_on_host()
                && !self.settings.breaks_for_all_warps
                && !self.has_faulted
                && matches!(
                    reason,
                    Reason::Breakpoints(_) | Reason::Launch | Reason::Interrupted | Reason::CallFailed { .. }
                ),
            is_past: self.present.is_some(),
            changes: std::mem::take(&mut self.changes),
            frame: self.frame().ok(),
            is_in_new_function: has_moved || function(self) != function_before,
            reason,
        })
    }

    fn make_motion(&mut self, motion: Motion) -> Result<Reason> {
        let last_step = self.last_step.take();
        match motion {
            Motion::Reverse(motion)
                if !matches!(*motion, Motion::Continue)
                    && (self.is_on_host() || self.live_focus().is_err())
                    && let Some(step) = last_step =>
            {
                self.undo(step)
            }
            Motion::Reverse(motion) if self.is_on_host() && !matches!(*motion, Motion::Continue) => crate::refuse(
                "Host code does not run backwards. `reverse-continue` goes to a breakpoint in an earlier kernel.",
            ),
            Motion::Reverse(motion) => self.reverse(*motion),
            Motion::Continue if self.present.is_some() => self.replay_to_stop(),
            Motion::Continue => self.run_to_stop(),
            _ if self.is_on_host() && self.present.is_some() => {
                crate::refuse("The host waits in the present; `continue` leads back there.")
            }
            _ if self.is_on_host() => self.step_host(motion).and_then(|()| self.run_to_stop()),
            _ if self.has_faulted => crate::refuse(match self.target.kind {
                Kind::Virtual => "The kernel has faulted and cannot go on. `continue` gives the program its error.",
                _ => "The kernel has faulted and cannot go on. `continue` ends the program.",
            }),
            _ => self.step_or_leave_kernel(motion),
        }
    }

    pub(crate) fn run_to_stop(&mut self) -> Result<Reason> {
        (self.has_faulted, self.host.selected) = (false, None);
        loop {
            while let Some(hit) = self.pending.pop_front() {
                if let Some(stopping) = self.consider(hit, false) {
                    return Ok(self.stop_at(stopping));
                }
            }
            self.arm_breakpoints();
            self.host.resume()?;
            // Kernels that were launched before the host stopped have their stops first.
            let catches_up = self.host.has_pending();
            match if catches_up { self.gpu_mut()?.catch_up() } else { self.gpu_mut()?.resume() } {
                Event::Interrupted => {
                    if let Wake::Stop(reason) = self.wake(catches_up)? {
                        return Ok(reason);
                    }
                }
                Event::Breakpoints(hits) => self.pending.extend(hits),
                Event::Sighted(sighting) if self.stops_for(&sighting, false) => return Ok(Reason::Watchpoint),
                event if let Some(reason) = self.handle(&event)? => return Ok(reason),
                _ => {}
            }
        }
    }

    /// Moves the thread in focus towards a goal. `None` if it got there or to some breakpoint that is no stop.
    pub(crate) fn advance(&mut self, goal: Goal<'_>) -> Result<Option<Reason>> {
        if self.present.is_some()
            && let ControlFlow::Break(reason) = self.replay_to_goal(goal)?
        {
            return Ok(reason);
        }
        let result = self.step_until(goal);
        self.gpu.iter_mut().for_each(|gpu| gpu.end_step());
        result
    }

    fn step_until(&mut self, goal: Goal<'_>) -> Result<Option<Reason>> {
        let lane = self.live_focus()?.lane;
        loop {
            self.arm_breakpoints();
            let event = self.gpu_mut()?.step(lane, goal);
            // Warps that the step had to move are no longer where they were hit.
            let gpu = self.gpu.as_deref().ok_or_else(crate::not_running)?;
            self.pending.retain(|hit| gpu.pc(hit.warp.first_of(hit.lanes)) == Some(hit.pc));
            match event {
                Event::Stepped => return Ok(None),
                Event::Sighted(sighting) if self.stops_for(&sighting, true) => return Ok(Some(Reason::Watchpoint)),
                Event::Breakpoints(hits) => {
                    let has_arrived = hits.iter().any(|hit| hit.warp == lane.warp && lane.is_in(hit.lanes));
                    let stops: Vec<_> = hits.into_iter().filter_map(|hit| self.consider(hit, true)).collect();
                    if has_arrived {
                        return Ok(stops.into_iter().next().map(|stopping| self.stop_at(stopping)));
                    }
                }
                event if let Some(reason) = self.handle(&event)? => return Ok(Some(reason)),
                _ => {}
            }
        }
    }

    pub(crate) fn stop_at(&mut self, Stopping { lane, place, breakpoints }: Stopping) -> Reason {
        self.put_focus(lane, place.inner_frames);
        if breakpoints.is_empty() { Reason::Launch } else { Reason::Breakpoints(breakpoints) }
    }

    fn handle(&mut self, event: &Event) -> Result<Option<Reason>> {
        match event {
            Event::ModuleLoaded { module, base } => self.load_ptx(Symbols::of_ptx(module.clone(), *base))?,
            Event::CubinChanged { old, new } => {
                let is_old = |symbols: &mut Symbols| {
                    symbols.cubin().zip(old.as_ref()).is_some_and(|(own, old)| Arc::ptr_eq(own, old))
                };
                self.code.loaded.extract_if(.., is_old).for_each(|symbols| self.breakpoints.unbind(&symbols));
                self.code.sass.take();
                if let Some(cubin) = new {
                    self.load(Symbols::of_cubin(cubin.clone()), cubin.has_variables());
                }
            }
            &Event::LaunchBegan(entry) => {
                let entry = Some(entry).filter(|_| self.breaks_on_launch());
                self.breakpoints.launch = entry.and_then(|entry| self.code.symbols(entry)?.body(entry));
                self.focus = None;
                self.bind_watches();
            }
            Event::Finding(finding, lane) => {
                if let &Some(lane) = lane {
                    self.put_focus(lane, 0);
                    self.select_user_frame();
                }
                return Ok(Some(Reason::Finding(Finding::clone(finding))));
            }
            Event::Notice(text) => self.notice(text.clone()),
            Event::Fault(fault) => {
                self.has_faulted = true;
                self.pending.clear();
                self.focus = None;
                fault.lane.into_iter().for_each(|lane| self.put_focus(lane, 0));
                self.select_user_frame();
                return Ok(Some(Reason::Fault(self.report(fault)?)));
            }
            Event::Interrupted => return self.focus_on_any().map(|()| Some(Reason::Interrupted)),
            Event::CallFailed { call, error } => {
                self.focus_on_any()?;
                self.look_at_host_if_idle();
                return Ok(Some(Reason::CallFailed { call: call.clone(), error: error.clone() }));
            }
            Event::Failed(why) => return crate::refuse(why),
            Event::ThreadExited => return Ok(Some(Reason::ThreadExited)),
            &Event::Exited(exit) => {
                let ran_all_kernels = self.gpu()?.ran_all_kernels();
                self.let_go();
                self.ended = Some(Reason::Exited { exit, ran_all_kernels });
                return Ok(self.ending());
            }
            Event::Stepped | Event::Breakpoints(_) | Event::Sighted(_) => {}
        }
        Ok(None)
    }

    /// Keeps the focus if its thread is there, and else prefers a thread that is running.
    pub(crate) fn focus_on_any(&mut self) -> Result {
        let warps = self.gpu()?.warps();
        let live = warps.iter().filter_map(|warp| Some((warp.id, warp.groups.first()?)));
        let any =
            live.min_by_key(|(_, group)| group.waits_for.is_some()).map(|(warp, group)| warp.first_of(group.lanes));
        if let Some(lane) = self.live_focus().ok().map(|focus| focus.lane).or(any) {
            self.put_focus(lane, 0);
            self.select_user_frame();
        }
        Ok(())
    }

    fn load_ptx(&mut self, mut symbols: Symbols) -> Result {
        symbols.is_tracked = self.is_debugging;
        if symbols.is_tracked {
            let gpu = self.gpu_mut()?;
            symbols.waypoints().for_each(|(function, waypoints)| gpu.track(function, waypoints));
        }
        self.load(symbols, self.is_debugging);
        Ok(())
    }

    /// Checking reads all debug information, which is too slow for the large modules of libraries.
    fn load(&mut self, symbols: Symbols, checks: bool) {
        if checks {
            symbols.problems().for_each(|problem| self.notice(problem.into()));
        }
        self.code.loaded.push(symbols);
        self.bind_breakpoints();
    }
}
