//! Steps a GPU thread forwards by instructions, lines and calls.
//!
//! Each step works out a set of instructions and runs the thread in focus to one of them, perhaps several times.

use super::Controller;
use crate::error::{Result, refuse};
use crate::gpu::GpuFrame;
use crate::history::StepStart;
use std::ops::ControlFlow;
use warpstep_gpu_interface::{Activation, Pc, StepGoal};
use warpstep_protocol::{LocationSpec, Motion, Skip, StopReason};
use warpstep_symbols::{CodePlace, DebugInfo, SourceFrame, ValueFormat, ValueReader, format_value};

/// Unwraps the result of running to a goal. If the thread stopped short of it, the whole step ends for that reason.
macro_rules! or_stop {
    ($run:expr) => {
        if let Some(reason) = $run? {
            return Ok(reason);
        }
    };
}

/// Decides where a step by lines ends.
struct LineStep {
    /// Counts the real calls that lead to the frame in which the step is made.
    call_depth: usize,
    /// The inlined frames of the innermost of those calls, outermost first, as far as the frame of the step.
    frames: Vec<SourceFrame>,
    enters_calls: bool,
    /// For `until`, only instructions after this one can end the step.
    after: Option<Pc>,
    skipped: Vec<Skip>,
}

impl LineStep {
    /// If the step ends at an instruction in the same real call, returns how many inlined frames stay hidden there.
    fn ends_at(&self, symbols: &dyn DebugInfo, pc: Pc) -> Option<usize> {
        if !symbols.is_statement(pc) || self.after.is_some_and(|after| pc <= after) {
            return None;
        }
        let mut frames = symbols.frames(pc);
        frames.reverse();
        self.ends_in(&frames)
    }

    /// Does the same for a statement that has these frames, outermost first.
    fn ends_in(&self, frames: &[SourceFrame]) -> Option<usize> {
        let level = common_frames(frames, &self.frames).checked_sub(1)?;
        let hidden = frames.len() - 1 - level;
        if frames[level].line != self.frames[level].line && frames[level].is_user_code() {
            return Some(hidden);
        }
        let entered = frames[level + 1..].iter().position(|frame| may_enter(frame, &self.skipped));
        entered.filter(|_| self.enters_calls).map(|deeper| hidden - 1 - deeper)
    }
}

/// Whether `step` may end in a frame that it has entered.
pub fn may_enter<'a>(frame: &SourceFrame, skipped: impl IntoIterator<Item = &'a Skip>) -> bool {
    let applies = |skip: &Skip| match skip {
        Skip::Function(name) => frame.is_named(name),
        Skip::Path(end) => frame.is_in(end),
    };
    frame.is_user_code() && !skipped.into_iter().any(applies)
}

/// Counts the outer frames in which two instructions of one function belong to the same inlined call.
pub fn common_frames(one: &[SourceFrame], other: &[SourceFrame]) -> usize {
    one.iter().zip(other).take_while(|(one, other)| one.inlined_copy == other.inlined_copy).count()
}

/// Returns the instruction to which the call at this depth returns. The kernel, at depth 1, has none.
fn return_address(stack: &[Pc], call_depth: usize) -> Option<Pc> {
    stack.get((stack.len() + 1).checked_sub(call_depth)?).map(|call| call.plus(1))
}

impl Controller<'_> {
    /// A step that ends the thread leads on to the host code that waits for the kernel.
    pub(super) fn step_gpu(&mut self, motion: Motion) -> Result<StopReason> {
        let focus = self.view().live_focus()?;
        let launch = self.view().describe_focus()?.launch;
        let moment = self.history().ok().map(|history| history.now());
        let mut reason = self.step_in_kernel(motion)?;
        // In the past, the host is already further on than this kernel.
        if matches!(reason, StopReason::ThreadExited) && !self.inferior.history.is_past() {
            let (host, context) = self.inferior.host_mut();
            if host.begin_return_from(context, &launch) {
                reason = self.run_to_stop()?;
            }
        }
        if matches!(reason, StopReason::ThreadExited) || self.selection.host.is_some() {
            self.inferior.history.exiting_step = moment.map(|moment| StepStart { moment, focus });
        }
        Ok(reason)
    }

    fn step_in_kernel(&mut self, motion: Motion) -> Result<StopReason> {
        let frame = self.view().selected_frame()?;
        match motion {
            Motion::StepInstruction => self.step_instruction(true),
            Motion::NextInstruction => self.step_instruction(false),
            Motion::Finish if frame.is_inlined => self.finish_inlined(frame),
            Motion::Finish => self.finish(frame),
            Motion::Until(Some(location)) => self.run_until(frame, location),
            _ => self.step_line(frame, matches!(motion, Motion::Step), matches!(motion, Motion::Until(_))),
        }
    }

    /// Moves the thread in focus towards a goal, by replaying as long as it is in the past. Returns `None` if it got
    /// there, or to a breakpoint that is not a stop.
    fn advance(&mut self, goal: StepGoal<'_>) -> Result<Option<StopReason>> {
        if self.inferior.history.is_past()
            && let ControlFlow::Break(reason) = self.replay_to_goal(goal)?
        {
            return Ok(reason);
        }
        let result = self.run_to_goal(goal);
        self.inferior.gpu.connection.iter_mut().for_each(|gpu| gpu.end_step());
        result
    }

    fn stack(&self) -> Result<Vec<Pc>> {
        self.view().focus_stack()
    }

    /// Ends a step where the thread is, with its innermost visible frame selected.
    pub(super) fn end_step(&mut self, hidden_frames: usize) -> Result<StopReason> {
        let lane = self.view().live_focus()?.lane;
        self.inferior.gpu.set_focus(lane, hidden_frames);
        Ok(StopReason::Step)
    }

    fn step_instruction(&mut self, enters_calls: bool) -> Result<StopReason> {
        let call_depth = self.stack()?.len();
        or_stop!(self.advance(StepGoal::Instruction));
        while !enters_calls
            && let Some(back) = return_address(&self.stack()?, call_depth + 1)
            && self.stack()?.len() > call_depth
        {
            or_stop!(self.advance(StepGoal::AnyOf(&[back])));
        }
        self.end_step(0)
    }

    fn step_line(&mut self, frame: GpuFrame, enters_calls: bool, only_forwards: bool) -> Result<StopReason> {
        let mut stack = self.stack()?;
        let code = &self.inferior.code;
        if stack.iter().all(|&pc| code.frames(pc).iter().all(|frame| frame.line.is_none())) {
            return refuse("This code has no source lines. Use stepi, or build with -G or -lineinfo.");
        }
        let mut step = LineStep {
            call_depth: self.view().call_depth(frame),
            frames: code.enclosing_frames(frame.place),
            enters_calls,
            after: only_forwards.then_some(frame.place.pc),
            skipped: self.settings.skipped.values().cloned().collect(),
        };
        // Stepping into an inlined call that begins right here executes nothing.
        if frame.activation.depth == 0
            && let Some(hidden) = step.ends_at(code.require_symbols(stack[0])?, stack[0])
        {
            return self.end_step(hidden);
        }
        loop {
            let pc = stack[0];
            let symbols = self.inferior.code.require_symbols(pc)?;
            let is_in_callee = stack.len() > step.call_depth;
            let mut goals = Vec::from_iter(return_address(&stack, step.call_depth + usize::from(is_in_callee)));
            let mut is_entering = false;
            for (at, flow) in symbols.control_flow(pc).filter(|_| !is_in_callee) {
                is_entering |= enters_calls && flow.is_call && at == pc;
                if (enters_calls && flow.is_call) || step.ends_at(symbols, at).is_some() {
                    goals.push(at);
                }
            }
            or_stop!(self.advance(if is_entering { StepGoal::Instruction } else { StepGoal::AnyOf(&goals) }));

            let before = std::mem::replace(&mut stack, self.stack()?);
            let pc = stack[0];
            let symbols = self.inferior.code.require_symbols(pc)?;
            if stack.len() > step.call_depth {
                let may_end_in =
                    |body: &CodePlace| may_enter(&symbols.frames(body.pc)[body.inner_frames], &step.skipped);
                if let Some(body) = symbols.after_prologue(pc).filter(|body| is_entering && may_end_in(body)) {
                    while self.stack()?[0] != body.pc {
                        or_stop!(self.advance(StepGoal::AnyOf(&[body.pc])));
                    }
                    return self.end_step(body.inner_frames);
                }
                continue;
            }
            if stack.len() < step.call_depth {
                // Back in the caller, the step goes on to the end of the calling line.
                let call = CodePlace { pc: before[before.len() - stack.len()], inner_frames: 0 };
                let frames = self.inferior.code.enclosing_frames(call);
                step = LineStep { call_depth: stack.len(), frames, after: None, ..step };
            }
            if let Some(hidden) = step.ends_at(symbols, pc) {
                return self.end_step(hidden);
            }
        }
    }

    /// Runs until the thread has returned from the call at `call_depth`, or is at one of `goals` within `max_depth`.
    fn run_within(&mut self, call_depth: usize, max_depth: usize, goals: &[Pc]) -> Result<Option<StopReason>> {
        let all: Vec<Pc> = goals.iter().copied().chain(return_address(&self.stack()?, call_depth)).collect();
        loop {
            if let Some(reason) = self.advance(StepGoal::AnyOf(&all))? {
                return Ok(Some(reason));
            }
            let stack = self.stack()?;
            if stack.len() < call_depth || (stack.len() <= max_depth && goals.contains(&stack[0])) {
                return Ok(None);
            }
        }
    }

    fn run_until(&mut self, frame: GpuFrame, location: LocationSpec) -> Result<StopReason> {
        let location = self.inspector().resolve(location)?;
        let places = self.inferior.code.places(&location);
        if places.is_empty() {
            return refuse(format!("No device code matches {location}."));
        }
        let goals: Vec<Pc> = places.iter().map(|place| place.pc).collect();
        or_stop!(self.run_within(self.view().call_depth(frame), usize::MAX, &goals));
        let pc = self.stack()?[0];
        self.end_step(places.iter().find(|place| place.pc == pc).map_or(0, |place| place.inner_frames))
    }

    fn finish(&mut self, frame: GpuFrame) -> Result<StopReason> {
        let call_depth = self.view().call_depth(frame);
        let pc = frame.place.pc;
        if call_depth == 1 {
            return refuse("\"finish\" not meaningful in the outermost frame.");
        }
        // The result can be read only while the function's frame exists, so the thread stops at its return first.
        let instructions = self.inferior.code.require_symbols(pc)?.control_flow(pc);
        let returns: Vec<Pc> = instructions.filter(|(_, flow)| flow.successors.is_empty()).map(|(at, _)| at).collect();
        if !(frame.activation.depth == 0 && returns.contains(&pc)) {
            or_stop!(self.run_within(call_depth, call_depth, &returns));
        }
        let stack = self.stack()?;
        let mut result = None;
        if stack.len() == call_depth {
            let reader = ValueReader::Thread(self.inferior.gpu.get()?, Activation { depth: 0, ..frame.activation });
            let object = self.inferior.code.scope(CodePlace { pc: stack[0], inner_frames: 0 }).return_value(reader);
            let format = ValueFormat { shows_pointer_type: true, ..ValueFormat::default() };
            result = object
                .and_then(|object| Some((reader.snapshot(&object), format_value(Ok(object), format, reader).ok()?)));
            or_stop!(self.run_within(call_depth, call_depth, &[]));
        }
        self.end_step(0)?;
        Ok(StopReason::Returned(result.map(|(object, value)| self.record_value(object, value))))
    }

    fn finish_inlined(&mut self, frame: GpuFrame) -> Result<StopReason> {
        let call_depth = self.view().call_depth(frame);
        let symbols = self.inferior.code.require_symbols(frame.place.pc)?;
        let enclosing = self.inferior.code.enclosing_frames(frame.place);
        let level = enclosing.len() - 1;
        let is_outside = |&at: &Pc| {
            let frames = symbols.frames(at);
            let copy = frames.iter().nth_back(level).map(|frame| frame.inlined_copy);
            frames[0].line.is_some() && copy != Some(enclosing[level].inlined_copy)
        };
        let goals: Vec<Pc> = symbols.control_flow(frame.place.pc).map(|(at, _)| at).filter(is_outside).collect();
        or_stop!(self.run_within(call_depth, call_depth, &goals));
        let stack = self.stack()?;
        let is_in_same_call = stack.len() == call_depth;
        let hidden = if is_in_same_call { self.inferior.code.frames(stack[0]).len().saturating_sub(level) } else { 0 };
        self.end_step(hidden).map(|_| StopReason::Returned(None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use warpstep_symbols::FileLine;

    /// Makes frames from pairs of an inlined call's number and a line. Line 0 stands for code without lines.
    fn frames(frames: &[(u64, u32)]) -> Vec<SourceFrame> {
        let frame = |&(copy, number): &(u64, u32)| {
            let line = (number != 0).then(|| FileLine { file: "/src/kernel.cu".into(), number });
            SourceFrame { function: "f".into(), line, inlined_copy: copy }
        };
        frames.iter().map(frame).collect()
    }

    fn ends(from: &[(u64, u32)], at: &[(u64, u32)], enters_calls: bool) -> Option<usize> {
        LineStep { call_depth: 1, frames: frames(from), enters_calls, after: None, skipped: Vec::new() }
            .ends_in(&frames(at))
    }

    #[test]
    fn a_step_ends_at_another_line_of_the_users_code() {
        assert_eq!(ends(&[(0, 10)], &[(0, 11)], false), Some(0));
        assert_eq!(ends(&[(0, 10)], &[(0, 10)], true), None);
        assert_eq!(ends(&[(0, 10)], &[(0, 0)], true), None);
    }

    #[test]
    fn step_enters_an_inlined_call_one_level_at_a_time_and_next_passes_over_it() {
        let nested = [(0, 10), (1, 3), (2, 5)];
        assert_eq!(ends(&[(0, 10)], &nested, true), Some(1));
        assert_eq!(ends(&[(0, 10)], &nested, false), None);
    }

    #[test]
    fn a_line_that_begins_with_an_inlined_call_is_shown_in_the_caller() {
        assert_eq!(ends(&[(0, 10)], &[(0, 11), (1, 3)], true), Some(1));
        assert_eq!(ends(&[(0, 10), (1, 4)], &[(0, 11), (2, 3)], false), Some(1));
    }

    #[test]
    fn each_call_but_the_kernel_has_a_return_address() {
        let stack = [Pc(0x300), Pc(0x200), Pc(0x100)];
        assert_eq!([1, 2, 3].map(|depth| return_address(&stack, depth)), [None, Some(Pc(0x110)), Some(Pc(0x210))]);
    }
}
