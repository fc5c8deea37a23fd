//! Records every operation of one thread in a segment of history, so that a value can be followed back to its origin.

use super::Timeline;
use std::ops::Range;
use std::sync::Arc;
use warpstep_gpu_interface::*;
use warpstep_interpreter::window;
use warpstep_interpreter::{AccessEvent, CollectiveEvent, WarpSite};
use warpstep_interpreter::{AsyncStart, CopyPiece};
use warpstep_interpreter::{FunctionFrame, Registers};
use warpstep_ir::{Op, Program};

pub struct ThreadTrace {
    pub thread: ThreadId,
    pub span: Range<Moment>,
    /// See [`HistorySegment::earlier`].
    pub earlier: Option<Moment>,
    pub program: Option<Arc<Program>>,
    pub steps: Vec<TracedOp>,
}

/// One operation that the thread ran.
#[derive(Clone)]
pub struct TracedOp {
    pub before: Moment,
    pub at: u32,
    pub frame: FunctionFrame,
    /// The values of the first four of [`Op::sources`].
    pub values: [u64; 4],
    pub effect: TracedEffect,
}

#[derive(Clone)]
pub enum TracedEffect {
    None,
    /// It accessed memory. `is_contended` is true if other lanes used the same address at once.
    Access {
        place: Range<u64>,
        is_write: bool,
        is_contended: bool,
    },
    /// It was a call or a return that copied bytes on the stack.
    Copy {
        to: Range<u64>,
        from: u64,
    },
    /// It began an asynchronous copy.
    AsyncCopy(Arc<[CopyPiece]>),
    /// It was a shuffle that took this thread's value.
    Shuffle(ThreadId),
}

impl ThreadTrace {
    pub fn operation(&mut self, site: &WarpSite<'_>, registers: &Registers<'_>, before: Moment) {
        let op = &site.instr().op;
        let lane = self.thread.lane.index as usize;
        if matches!(op, Op::Nop | Op::Jump(_) | Op::Waypoint(_)) {
            return;
        }
        let sources = op.sources();
        let values = std::array::from_fn(|index| sources.get(index).map_or(0, |&source| registers.get(source, lane)));
        self.program.get_or_insert_with(|| site.kernel.program.clone());
        self.steps.push(TracedOp { before, at: site.at, frame: *site.frame, values, effect: TracedEffect::None });
    }

    /// Adds an effect to the last operation. An operation with several effects is listed once for each.
    fn add(&mut self, effect: TracedEffect) {
        match self.steps.last_mut() {
            Some(last @ TracedOp { effect: TracedEffect::None, .. }) => last.effect = effect,
            Some(last) => {
                let next = TracedOp { effect, ..last.clone() };
                self.steps.push(next);
            }
            None => {}
        }
    }

    pub fn access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        let address = access.address(self.thread.lane.index as usize);
        self.add(TracedEffect::Access {
            place: address..address + u64::from(access.size),
            is_write: access.direction != AccessDirection::Read,
            is_contended: lanes(site.lanes).filter(|&lane| access.address(lane) == address).count() > 1,
        });
    }

    pub fn async_started(&mut self, start: &AsyncStart<'_>) {
        if start.lane == self.thread.lane.index as usize && start.pieces.iter().any(|piece| piece.to.is_some()) {
            self.add(TracedEffect::AsyncCopy(start.pieces.into()));
        }
    }

    pub fn copied(&mut self, to: u32, from: u32, size: u32) {
        let [to, from] = [to, from].map(|offset| window(Space::Local) + u64::from(offset));
        self.add(TracedEffect::Copy { to: to..to + u64::from(size), from });
    }

    pub fn collective_completed(&mut self, site: &WarpSite<'_>, meeting: &CollectiveEvent<'_>) {
        let source = meeting.sources[self.thread.lane.index as usize];
        // A lane that came by another instruction has the value in another register.
        if site.lanes >> source & 1 == 1 {
            self.add(TracedEffect::Shuffle(site.thread(source)));
        }
    }
}

impl Timeline {
    /// The thread's trace from the last checkpoint before a moment. This is `None` if there is no such checkpoint.
    pub(super) fn trace(&mut self, thread: ThreadId, before: Moment) -> Result<Option<&ThreadTrace>, ReplayError> {
        let covers =
            |trace: &ThreadTrace| trace.thread == thread && trace.span.start < before && before <= trace.span.end;
        if !self.trace.as_ref().is_some_and(covers) {
            let Some(HistorySegment { start, earlier }) =
                self.rewind(before, &Probe { threads: vec![thread], ..Probe::default() })
            else {
                return Ok(None);
            };
            self.probe_observer.trace =
                Some(ThreadTrace { thread, span: start..before, earlier, program: None, steps: Vec::new() });
            let result = self.replay(before, &Probe::default());
            self.trace = self.probe_observer.trace.take().filter(|_| result.is_ok());
            result?;
        }
        Ok(self.trace.as_ref())
    }
}
