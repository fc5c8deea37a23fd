//! Stepping by lines and calls, built on running the thread in focus to one of a set of instructions.

use crate::data::{Location, Motion, Printed, Reason};
use crate::focus::FrameRef;
use crate::{Error, Result, Session, refuse};
use warpstep_gpu_interface::{Activation, Goal, Pc};
use warpstep_symbols::{CodePlace, Format, Reader, SourceFrame, Symbols, show};

/// Ends a step early with the reason why the thread stopped short of its goal.
macro_rules! advance {
    ($session:expr, $goal:expr) => {
        if let Some(reason) = $session.advance($goal)? {
            return Ok(reason);
        }
    };
}

/// Where a step by lines began.
struct Origin {
    /// How many calls were on the stack.
    calls: usize,
    /// The source frames of the innermost of those, outermost first, as far as the selected one.
    frames: Vec<SourceFrame>,
    enters_calls: bool,
    /// For `until`: only instructions after this one count.
    after: Option<Pc>,
}

impl Origin {
    /// If the step ends at `pc`, within the same call: how many inlined frames stay hidden there.
    fn ends_at(&self, symbols: &Symbols, pc: Pc) -> Option<usize> {
        if !symbols.is_statement(pc) || self.after.is_some_and(|after| pc <= after) {
            return None;
        }
        let mut frames = symbols.frames(pc);
        frames.reverse();
        let level =
            frames.iter().zip(&self.frames).take_while(|(now, then)| now.copy == then.copy).count().checked_sub(1)?;
        let hidden = frames.len() - 1 - level;
        if frames[level].line != self.frames[level].line && frames[level].is_user_code() {
            return Some(hidden);
        }
        let entered = frames[level + 1..].iter().position(SourceFrame::is_user_code);
        entered.filter(|_| self.enters_calls).map(|deeper| hidden - 1 - deeper)
    }
}

/// Where the call that is `calls` deep returns to.
fn return_address(stack: &[Pc], calls: usize) -> Option<Pc> {
    stack.get((stack.len() + 1).checked_sub(calls)?).map(|call| call.plus(1))
}

impl Session {
    fn stack(&self) -> Result<Vec<Pc>> {
        Ok(self.gpu()?.call_stack(self.live_focus()?.lane))
    }

    /// How many calls lead to a frame, the kernel included.
    pub(crate) fn stack_height(&self, frame: FrameRef) -> usize {
        self.gpu().map_or(0, |gpu| gpu.call_stack(frame.activation.lane).len()) - frame.activation.depth
    }

    pub(crate) fn symbols(&self, pc: Pc) -> Result<&Symbols> {
        self.code.symbols(pc).ok_or_else(|| Error(format!("No code is known at {pc}.")))
    }

    fn arrive(&mut self, hidden_frames: usize) -> Result<Reason> {
        self.put_focus(self.live_focus()?.lane, hidden_frames);
        Ok(Reason::Step)
    }

    pub(crate) fn step(&mut self, motion: Motion) -> Result<Reason> {
        let frame = self.selected()?;
        match motion {
            Motion::StepInstruction | Motion::NextInstruction => {
                let calls = self.stack()?.len();
                advance!(self, Goal::Instruction);
                while matches!(motion, Motion::NextInstruction)
                    && let Some(back) = return_address(&self.stack()?, calls + 1)
                    && self.stack()?.len() > calls
                {
                    advance!(self, Goal::AnyOf(&[back]));
                }
                self.arrive(0)
            }
            Motion::Finish if frame.is_inlined => self.finish_inlined(frame),
            Motion::Finish => self.finish(frame),
            Motion::Until(Some(location)) => self.run_until(frame, location),
            _ => self.step_line(frame, matches!(motion, Motion::Step), matches!(motion, Motion::Until(_))),
        }
    }

    fn origin(&self, calls: usize, place: CodePlace, enters_calls: bool) -> Origin {
        Origin {
            calls,
            frames: self.code.frames(place.pc).into_iter().skip(place.inner_frames).rev().collect(),
            enters_calls,
            after: None,
        }
    }

    fn step_line(&mut self, frame: FrameRef, enters_calls: bool, only_forwards: bool) -> Result<Reason> {
        let mut stack = self.stack()?;
        if stack.iter().all(|&pc| self.code.frames(pc).iter().all(|frame| frame.line.is_none())) {
            return refuse("This code has no source lines. Use stepi, or build with -G or -lineinfo.");
        }
        let mut origin = self.origin(self.stack_height(frame), frame.place, enters_calls);
        origin.after = only_forwards.then_some(frame.place.pc);
        if frame.activation.depth == 0
            && let Some(hidden) = origin.ends_at(self.symbols(stack[0])?, stack[0])
        {
            return self.arrive(hidden);
        }
        loop {
            let pc = stack[0];
            let symbols = self.symbols(stack[0])?;
            let is_deeper = stack.len() > origin.calls;
            let mut goals: Vec<Pc> =
                return_address(&stack, origin.calls + usize::from(is_deeper)).into_iter().collect();
            let mut is_entering = false;
            for (at, flow) in symbols.flows(pc).filter(|_| !is_deeper) {
                is_entering |= enters_calls && flow.is_call && at == pc;
                if (enters_calls && flow.is_call) || origin.ends_at(symbols, at).is_some() {
                    goals.push(at);
                }
            }
            advance!(self, if is_entering { Goal::Instruction } else { Goal::AnyOf(&goals) });

            let before = std::mem::replace(&mut stack, self.stack()?);
            let pc = stack[0];
            let symbols = self.symbols(stack[0])?;
            if stack.len() > origin.calls {
                let is_user_code = |body: &CodePlace| symbols.frames(body.pc)[body.inner_frames].is_user_code();
                if let Some(body) = symbols.body(pc).filter(|body| is_entering && is_user_code(body)) {
                    while self.stack()?[0] != body.pc {
                        advance!(self, Goal::AnyOf(&[body.pc]));
                    }
                    return self.arrive(body.inner_frames);
                }
                continue;
            }
            if stack.len() < origin.calls {
                // Back in the caller, the step goes on to the end of the calling line.
                origin = self.origin(
                    stack.len(),
                    CodePlace { pc: before[before.len() - stack.len()], inner_frames: 0 },
                    enters_calls,
                );
            }
            if let Some(hidden) = origin.ends_at(symbols, pc) {
                return self.arrive(hidden);
            }
        }
    }

    /// Runs until the thread is at one of `goals`, at most `deepest` calls deep, or has returned from the call `calls` deep.
    fn run_within(&mut self, calls: usize, deepest: usize, goals: &[Pc]) -> Result<Option<Reason>> {
        let all: Vec<Pc> = goals.iter().copied().chain(return_address(&self.stack()?, calls)).collect();
        loop {
            if let Some(reason) = self.advance(Goal::AnyOf(&all))? {
                return Ok(Some(reason));
            }
            let stack = self.stack()?;
            if stack.len() < calls || (stack.len() <= deepest && goals.contains(&stack[0])) {
                return Ok(None);
            }
        }
    }

    fn run_until(&mut self, frame: FrameRef, location: Location) -> Result<Reason> {
        let location = self.pin_down(location)?;
        let places = self.code.places(&location);
        if places.is_empty() {
            return refuse(format!("No device code matches {location}."));
        }
        let goals: Vec<Pc> = places.iter().map(|place| place.pc).collect();
        if let Some(reason) = self.run_within(self.stack_height(frame), usize::MAX, &goals)? {
            return Ok(reason);
        }
        let pc = self.stack()?[0];
        self.arrive(places.iter().find(|place| place.pc == pc).map_or(0, |place| place.inner_frames))
    }

    fn finish(&mut self, frame: FrameRef) -> Result<Reason> {
        let calls = self.stack_height(frame);
        let pc = frame.place.pc;
        if calls == 1 {
            return refuse("\"finish\" not meaningful in the outermost frame.");
        }
        // The result can be read only while the function's frame still exists.
        let returns: Vec<Pc> =
            self.symbols(pc)?.flows(pc).filter(|(_, flow)| flow.successors.is_empty()).map(|(at, _)| at).collect();
        let is_at_return = frame.activation.depth == 0 && returns.contains(&pc);
        if !is_at_return && let Some(reason) = self.run_within(calls, calls, &returns)? {
            return Ok(reason);
        }
        let stack = self.stack()?;
        let mut result = None;
        if stack.len() == calls {
            let reader = Reader::Thread(self.gpu()?, Activation { depth: 0, ..frame.activation });
            result = self.code.scope(CodePlace { pc: stack[0], inner_frames: 0 }).result(reader).and_then(|object| {
                let format = Format { shows_pointer_type: true, ..Format::default() };
                Some((reader.snapshot(&object), show(Ok(object), format, reader).ok()?))
            });
            if let Some(reason) = self.run_within(calls, calls, &[])? {
                return Ok(reason);
            }
        }
        self.arrive(0)?;
        Ok(Reason::Returned(result.map(|(kept, value)| {
            self.history.push(kept);
            Printed { number: self.history.len(), value }
        })))
    }

    fn finish_inlined(&mut self, frame: FrameRef) -> Result<Reason> {
        let calls = self.stack_height(frame);
        let pc = frame.place.pc;
        let symbols = self.symbols(pc)?;
        let origin = self.origin(calls, frame.place, false);
        let is_outside = |&at: &Pc| {
            let frames = symbols.frames(at);
            let copy = frames.iter().nth_back(origin.frames.len() - 1).map(|frame| frame.copy);
            frames[0].line.is_some() && copy != origin.frames.last().map(|frame| frame.copy)
        };
        let goals: Vec<Pc> = symbols.flows(pc).map(|(at, _)| at).filter(is_outside).collect();
        if let Some(reason) = self.run_within(calls, calls, &goals)? {
            return Ok(reason);
        }
        let stack = self.stack()?;
        let hidden = if stack.len() == calls {
            self.code.frames(stack[0]).len().saturating_sub(origin.frames.len() - 1)
        } else {
            0
        };
        self.arrive(hidden).map(|_| Reason::Returned(None))
    }
}
