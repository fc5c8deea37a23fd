//! Starts the program, lets it run, and turns what the GPU reports into stops.

use crate::breakpoints::Stopping;
use crate::data::{Motion, Reason, Stop};
use crate::{Result, Session};
use warpstep_gpu::{Event, Goal, Lane, Thread, lanes};
use warpstep_symbols::Symbols;

impl Session {
    /// Starts the program afresh, with new arguments if any are given.
    pub fn start(&mut self, arguments: Option<&[String]>) -> Result<Stop> {
        self.kill();
        self.breakpoints.reset_counts();
        self.gpu = Some((self.launcher)(arguments)?);
        self.proceed(Motion::Continue)
    }

    pub fn kill(&mut self) {
        (self.gpu, self.focus, self.has_faulted) = (None, None, false);
        self.pending.clear();
        self.code.loaded.clear();
        self.breakpoints.unload();
    }

    pub fn proceed(&mut self, motion: Motion) -> Result<Stop> {
        let launch = |session: &Session| session.gpu.as_ref().and_then(|gpu| gpu.launch()).map(|launch| launch.number);
        let thread = |session: &Session| -> Option<(u64, Thread)> {
            launch(session).zip(session.focus.map(|focus| focus.thread))
        };
        let function = |session: &Session| {
            session.selected().ok().map(|frame| (session.stack_height(frame), session.code.site(frame.place).function))
        };
        let (thread_before, function_before) = (thread(self), function(self));
        // The user has seen this thread where it is, so it does not stop there again.
        if let Some(focus) = self.focus {
            self.pending.retain(|hit| hit.warp != focus.lane.warp);
        }
        let reason = match motion {
            Motion::Continue => self.run_to_stop()?,
            _ if self.has_faulted => {
                return crate::refuse(
                    "The kernel has faulted and cannot go on. `continue` gives the program its error.",
                );
            }
            _ => self.step(motion)?,
        };
        let has_moved = thread(self) != thread_before;
        let is_first_stop = thread(self).is_some() && launch(self) != thread_before.map(|(launch, _)| launch);
        Ok(Stop {
            new_focus: self.focus().ok().filter(|_| has_moved),
            narrows_breakpoints: is_first_stop && !self.settings.breaks_for_all_warps && !self.has_faulted,
            frame: self.frame().ok(),
            is_in_new_function: has_moved || function(self) != function_before,
            reason,
        })
    }

    fn run_to_stop(&mut self) -> Result<Reason> {
        self.has_faulted = false;
        loop {
            while let Some(hit) = self.pending.pop_front() {
                if let Some(stopping) = self.consider(hit, false) {
                    return Ok(self.stop_at(stopping));
                }
            }
            self.arm_breakpoints();
            match self.gpu_mut()?.resume() {
                Event::Breakpoints(hits) => self.pending.extend(hits),
                event if let Some(reason) = self.handle(&event)? => return Ok(reason),
                _ => {}
            }
        }
    }

    /// Moves the thread in focus towards a goal. `None` if it got there or to some breakpoint that is no stop.
    pub(crate) fn advance(&mut self, goal: Goal<'_>) -> Result<Option<Reason>> {
        let lane = self.live_focus()?.lane;
        loop {
            self.arm_breakpoints();
            let event = self.gpu_mut()?.step(lane, goal);
            // Warps that the step had to move are no longer where they were hit.
            let gpu = self.gpu.as_deref().ok_or_else(crate::not_running)?;
            self.pending.retain(|hit| {
                gpu.call_stack(Lane { warp: hit.warp, index: hit.lanes.trailing_zeros() }).first() == Some(&hit.pc)
            });
            match event {
                Event::Stepped => return Ok(None),
                Event::Breakpoints(hits) => {
                    let has_arrived = hits.iter().any(|hit| hit.warp == lane.warp && hit.lanes >> lane.index & 1 == 1);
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

    fn stop_at(&mut self, Stopping { lane, place, breakpoints }: Stopping) -> Reason {
        self.put_focus(lane, place.inner_frames);
        if breakpoints.is_empty() { Reason::Launch } else { Reason::Breakpoints(breakpoints) }
    }

    fn handle(&mut self, event: &Event) -> Result<Option<Reason>> {
        match event {
            Event::ModuleLoaded { module, base } => self.load(Symbols::new(module.clone(), *base))?,
            Event::LaunchBegan => {
                let entry = self.gpu()?.launch().map(|launch| launch.entry).filter(|_| self.settings.breaks_on_launch);
                self.breakpoints.launch = entry.and_then(|entry| self.code.symbols(entry)?.body(entry));
                self.focus = None;
            }
            Event::Notice(text) => self.notice(text.clone()),
            Event::Fault(fault) => {
                self.has_faulted = true;
                self.pending.clear();
                self.put_focus(fault.lane, 0);
                self.select_user_frame();
                return Ok(Some(Reason::Fault(self.report(fault)?)));
            }
            Event::Interrupted => {
                let warps = self.gpu()?.warps();
                let live = warps.iter().filter_map(|warp| Some((warp.id, warp.groups.first()?)));
                let running = live.min_by_key(|(_, group)| group.waits_for.is_some());
                let any =
                    running.and_then(|(warp, group)| Some(Lane { warp, index: lanes(group.lanes).next()? as u32 }));
                if let Some(lane) = self.live_focus().ok().map(|focus| focus.lane).or(any) {
                    self.put_focus(lane, 0);
                    self.select_user_frame();
                }
                return Ok(Some(Reason::Interrupted));
            }
            Event::ThreadExited => return Ok(Some(Reason::ThreadExited)),
            &Event::Exited(exit) => {
                let ran_all_kernels = self.gpu()?.ran_all_kernels();
                self.kill();
                return Ok(Some(Reason::Exited { exit, ran_all_kernels }));
            }
            Event::Stepped | Event::Breakpoints(_) => {}
        }
        Ok(None)
    }

    fn load(&mut self, symbols: Symbols) -> Result {
        if self.is_debugging {
            let gpu = self.gpu_mut()?;
            symbols.waypoints().for_each(|(function, waypoints)| gpu.track(function, waypoints));
            symbols.problems().for_each(|problem| self.notice(problem.into()));
        }
        self.code.loaded.push(symbols);
        self.bind_breakpoints();
        Ok(())
    }
}
