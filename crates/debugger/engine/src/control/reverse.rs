//! Runs the virtual GPU backwards.
//!
//! The history is replayed from one checkpoint to the next, the latest interval first. What each replay observes is
//! then read in reverse, until something in it is a place to stop.

use super::Controller;
use super::step::{common_frames, may_enter};
use crate::breakpoints::BreakpointStop;
use crate::code::DeviceCode;
use crate::error::{Result, refuse};
use crate::history::StepStart;
use crate::watchpoints::{WatchSample, WatchedValue};
use std::collections::BTreeMap;
use warpstep_gpu_interface::{Moment, Pc, Probe, ProbeHit, ReplayOutcome, ThreadId};
use warpstep_protocol::{Motion, Skip, StopReason};
use warpstep_symbols::{FileLine, SourceFrame};

const HISTORY_WAS_CUT: &str = "`history_limit` has dropped what came before";

/// Something that a replay observed.
enum Observation {
    /// The thread that is being stepped was about to execute an instruction.
    Instruction {
        pc: Pc,
        call_depth: usize,
    },
    /// A watched expression had a value. Only the next value shows whether it then changed.
    Value(WatchSample),
    Stop(ReverseStop),
}

enum ReverseStop {
    Breakpoint(BreakpointStop),
    /// It also holds the value after the access.
    Watchpoint(WatchSample, Option<WatchedValue>),
    Step {
        hidden_frames: usize,
    },
}

/// Decides where a step backwards ends, from the thread's instructions in reverse order.
struct ReverseStep {
    motion: Motion,
    thread: ThreadId,
    /// Counts the real calls that lead to the frame in which the step is made.
    call_depth: usize,
    /// The inlined frames of the innermost of those calls, outermost first, as far as the frame of the step.
    frames: Vec<SourceFrame>,
    /// The line whose beginning is being looked for, with the depth and the inlined call that it is in.
    line: Option<(usize, u64, Option<FileLine>)>,
    skipped: Vec<Skip>,
}

/// What one instruction means for a step backwards. The numbers count the inlined frames to hide.
enum StepProgress {
    Skip,
    /// The step ends here, unless the same line has an earlier statement.
    MayEnd(usize),
    End(usize),
    /// The instruction is before the line, so the step ends at the last `MayEnd`.
    TooFar,
}

impl ReverseStep {
    fn visit(&mut self, code: &DeviceCode, pc: Pc, call_depth: usize) -> Result<StepProgress> {
        match self.motion {
            Motion::StepInstruction => return Ok(StepProgress::End(0)),
            Motion::Step => {}
            _ if call_depth > self.call_depth => return Ok(StepProgress::Skip),
            _ => {}
        }
        let symbols = code.require_symbols(pc)?;
        let frames: Vec<_> = symbols.frames(pc).into_iter().rev().collect();
        let is_in_caller = call_depth < self.call_depth;
        let visible = if is_in_caller { frames.len() } else { common_frames(&frames, &self.frames).max(1) };
        let has_left_frame =
            is_in_caller || (visible < self.frames.len() && frames.last().is_some_and(|frame| frame.line.is_some()));
        let level = match self.motion {
            Motion::NextInstruction => return Ok(StepProgress::End(0)),
            Motion::Finish if has_left_frame => return Ok(StepProgress::End(frames.len() - visible)),
            Motion::Finish => return Ok(StepProgress::Skip),
            Motion::Step => (0..frames.len()).rfind(|&level| {
                let is_entered = !is_in_caller && self.frames.iter().all(|own| own.function != frames[level].function);
                may_enter(&frames[level], self.skipped.iter().filter(|_| is_entered))
            }),
            _ => {
                if has_left_frame {
                    self.call_depth = call_depth;
                    self.frames = frames[..visible].to_vec();
                }
                Some(visible - 1).filter(|&level| frames[level].is_user_code())
            }
        };
        let is_statement = || symbols.is_statement(pc) && symbols.after_prologue(pc).is_none_or(|body| pc >= body.pc);
        let Some(level) = level.filter(|_| is_statement()) else { return Ok(StepProgress::Skip) };
        let line = (call_depth, frames[level].inlined_copy, frames[level].line.clone());
        let is_same_line = *self.line.get_or_insert(line.clone()) == line;
        Ok(if is_same_line { StepProgress::MayEnd(frames.len() - 1 - level) } else { StepProgress::TooFar })
    }
}

impl Controller<'_> {
    /// Carries out a motion backwards.
    pub(super) fn reverse(&mut self, motion: Motion) -> Result<StopReason> {
        self.history()?;
        let mut step = if let Motion::Continue = motion { None } else { Some(self.reverse_step(motion)?) };
        self.in_history(|control| {
            let start = control.history()?.now();
            match (control.search_back(start, step.as_mut())?, step) {
                (Some((moment, stop)), _) => control.go_to_stop(moment, stop),
                (None, Some(_)) => {
                    let history = control.history()?;
                    let is_cut = history.oldest().action != 0 && history.now() == history.oldest();
                    history.seek(start)?;
                    Ok(StopReason::NoHistory(if is_cut { HISTORY_WAS_CUT } else { "the thread begins here" }.into()))
                }
                (None, None) => control.go_to_oldest(start),
            }
        })
    }

    /// Goes back to the start of a step that ended its thread.
    pub(super) fn undo_step(&mut self, StepStart { moment, focus }: StepStart) -> Result<StopReason> {
        if moment < self.history()?.oldest() {
            return Ok(StopReason::NoHistory(HISTORY_WAS_CUT.into()));
        }
        self.in_history(|control| {
            control.history()?.seek(moment)?;
            control.inferior.gpu.focus = Some(focus);
            Ok(StopReason::Step)
        })
    }

    fn reverse_step(&self, motion: Motion) -> Result<ReverseStep> {
        let view = self.view();
        let frame = view.selected_frame()?;
        let thread = view.live_focus()?.id();
        let call_depth = view.call_depth(frame);
        let has_lines = || view.frames_of(thread.lane).any(|frame| view.code.site(frame.place).line.is_some());
        match motion {
            Motion::Finish if call_depth == 1 && !frame.is_inlined => {
                refuse("\"finish\" not meaningful in the outermost frame.")
            }
            Motion::Step | Motion::Next if !has_lines() => {
                refuse("This code has no source lines. Use reverse-stepi, or build with -G or -lineinfo.")
            }
            _ => Ok(ReverseStep {
                skipped: self.settings.skipped.values().cloned().collect(),
                motion,
                thread,
                call_depth,
                frames: view.code.enclosing_frames(frame.place),
                line: None,
            }),
        }
    }

    fn go_to_oldest(&mut self, start: Moment) -> Result<StopReason> {
        let history = self.history()?;
        let oldest = history.oldest();
        // One instruction after the oldest moment, there is a kernel to look at.
        history.seek(Moment { clock: oldest.clock + 1, action: 0 }.min(start))?;
        let launch = self.inferior.gpu.get()?.launches().first().map(|launch| launch.number);
        if self.inferior.gpu.focus.map(|focus| focus.launch) != launch || self.view().live_focus().is_ok() {
            self.inferior.focus_on_any()?;
        }
        let why = if oldest.action == 0 { "this is the first kernel's beginning" } else { HISTORY_WAS_CUT };
        Ok(StopReason::NoHistory(why.into()))
    }

    fn go_to_stop(&mut self, moment: Moment, stop: ReverseStop) -> Result<StopReason> {
        self.history()?.seek(moment)?;
        match stop {
            ReverseStop::Breakpoint(stop) => Ok(self.stop_at(stop)),
            ReverseStop::Watchpoint(sample, later) => {
                let mut watches = self.watch_evaluator();
                watches.refresh();
                let earlier = watches.watchpoints.by_number[&sample.number].last_value.clone().unwrap_or_default();
                watches.record_change(&sample, later.as_ref(), &earlier);
                self.inferior.focus_on_cause(sample.lane);
                Ok(StopReason::Watchpoint)
            }
            ReverseStop::Step { hidden_frames } => self.end_step(hidden_frames),
        }
    }

    /// Finds the latest stop before `start`. It leaves the GPU at some earlier moment.
    fn search_back(
        &mut self,
        start: Moment,
        mut step: Option<&mut ReverseStep>,
    ) -> Result<Option<(Moment, ReverseStop)>> {
        let thread = step.as_ref().map(|step| step.thread);
        let mut probe = self.watch_probe();
        match thread {
            Some(thread) => probe.threads = vec![thread],
            None => probe.pcs = self.inferior.breakpoints.stopping_pcs(self.breakpoints),
        }
        // A step skips the intervals in which its thread did not run, even if watched memory was accessed in them.
        let relevant = if thread.is_some() { Probe { ranges: Vec::new(), ..probe.clone() } } else { probe.clone() };
        let watchpoints = self.inferior.watchpoints.by_number.iter();
        let mut later_values: BTreeMap<u32, WatchedValue> =
            watchpoints.filter_map(|(&number, watchpoint)| Some((number, watchpoint.last_value.clone()?))).collect();
        let mut step_end = None;
        // A stop before `step_end` counts only if the line turns out to begin earlier still.
        let mut earlier_stop = None;
        let mut end = Some(start);
        while let Some(until) = end
            && let Some(interval) = self.history()?.rewind(until, &relevant)
        {
            for (moment, observation) in self.observe(until, &probe, thread)?.into_iter().rev() {
                let stop = match (observation, &mut step) {
                    (Observation::Stop(stop), _) => Some(stop),
                    (Observation::Value(sample), _) => {
                        let later = later_values.insert(sample.number, sample.value.clone());
                        let has_changed = later.as_ref().is_some_and(|later| later.is_known && *later != sample.value);
                        let watches_writes = self.inferior.watchpoints.by_number[&sample.number].writes;
                        let is_stop = sample.is_read || (has_changed && watches_writes);
                        is_stop.then_some(ReverseStop::Watchpoint(sample, later))
                    }
                    (Observation::Instruction { pc, call_depth }, Some(step)) => {
                        match step.visit(&self.inferior.code, pc, call_depth)? {
                            StepProgress::Skip => None,
                            StepProgress::MayEnd(_) if earlier_stop.is_some() => return Ok(earlier_stop),
                            StepProgress::MayEnd(hidden_frames) => {
                                step_end = Some((moment, ReverseStop::Step { hidden_frames }));
                                None
                            }
                            StepProgress::End(hidden_frames) => Some(ReverseStop::Step { hidden_frames }),
                            StepProgress::TooFar => return Ok(step_end),
                        }
                    }
                    (Observation::Instruction { .. }, None) => None,
                };
                match (stop, &step_end) {
                    (None, _) => {}
                    (Some(stop), Some((at, _))) if *at != moment => _ = earlier_stop.get_or_insert((moment, stop)),
                    (Some(stop), _) => return Ok(Some((moment, stop))),
                }
            }
            end = interval.earlier;
        }
        Ok(step_end)
    }

    /// Replays from the GPU's moment to `until`. If a thread is being stepped, only that thread can stop.
    fn observe(
        &mut self,
        until: Moment,
        probe: &Probe,
        stepped: Option<ThreadId>,
    ) -> Result<Vec<(Moment, Observation)>> {
        self.watch_evaluator().refresh();
        let mut observations = Vec::new();
        while let ReplayOutcome::Hit(probe_hit) = self.history()?.replay(until, probe)? {
            let moment = if let ProbeHit::Access { before, .. } = probe_hit { before } else { self.history()?.now() };
            let mut add = |observation| {
                // For `reverse-continue`, nothing before the last stop can matter.
                if stepped.is_none() && matches!(observation, Observation::Stop(_)) {
                    observations.clear();
                }
                observations.push((moment, observation));
            };
            let mut watches = self.watch_evaluator();
            for sample in watches.sample(&probe_hit) {
                if sample.is_computed {
                    if watches.condition_holds(&sample) {
                        add(Observation::Value(sample));
                    }
                } else if watches.update(&sample).is_some()
                    && stepped.is_none_or(|thread| Some(thread.lane) == sample.lane)
                    && watches.condition_holds(&sample)
                {
                    let later = Some(sample.value.clone());
                    add(Observation::Stop(ReverseStop::Watchpoint(sample, later)));
                }
            }
            let ProbeHit::At(hit) = probe_hit else { continue };
            if let Some(stop) = self.on_hit(hit, stepped.is_some()) {
                add(Observation::Stop(ReverseStop::Breakpoint(stop)));
            }
            if let Some(thread) = stepped {
                let call_depth = self.inferior.gpu.get()?.call_stack(thread.lane).len();
                add(Observation::Instruction { pc: hit.pc, call_depth });
            }
        }
        Ok(observations)
    }
}
