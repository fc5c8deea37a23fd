//! What one thread did in a stretch of history.

use super::Timeline;
use std::ops::Range;
use std::sync::Arc;
use warpstep_gpu_interface::*;
use warpstep_interpreter::window;
use warpstep_interpreter::{AccessEvent, Meeting, Site};
use warpstep_interpreter::{Frame, Registers};
use warpstep_ir::{Op, Program};

pub struct Trace {
    pub thread: ThreadId,
    pub span: Range<Moment>,
    /// See [`Stretch::earlier`].
    pub earlier: Option<Moment>,
    pub program: Option<Arc<Program>>,
    pub steps: Vec<Executed>,
}

#[derive(Clone)]
pub struct Executed {
    pub before: Moment,
    pub at: u32,
    pub frame: Frame,
    /// Of the first of [`Op::sources`].
    pub values: [u64; 4],
    pub effect: Effect,
}

#[derive(Clone)]
pub enum Effect {
    None,
    /// `is_contended` if other lanes used the same place at once.
    Access {
        place: Range<u64>,
        is_write: bool,
        is_contended: bool,
    },
    /// A call or return has copied from this address.
    Copy {
        to: Range<u64>,
        from: u64,
    },
    /// The thread whose value a shuffle gave it.
    Shuffle(ThreadId),
}

impl Trace {
    pub fn operation(&mut self, site: &Site<'_>, registers: &Registers<'_>, before: Moment) {
        let op = &site.instr().op;
        let lane = self.thread.lane.index as usize;
        if matches!(op, Op::Nothing | Op::Jump(_) | Op::Waypoint(_)) {
            return;
        }
        let sources = op.sources();
        let values = std::array::from_fn(|index| sources.get(index).map_or(0, |&source| registers.get(source, lane)));
        self.program.get_or_insert_with(|| site.kernel.program.clone());
        self.steps.push(Executed { before, at: site.at, frame: *site.frame, values, effect: Effect::None });
    }

    /// An operation with several effects comes once for each.
    fn add(&mut self, effect: Effect) {
        match self.steps.last_mut() {
            Some(last @ Executed { effect: Effect::None, .. }) => last.effect = effect,
            Some(last) => {
                let next = Executed { effect, ..last.clone() };
                self.steps.push(next);
            }
            None => {}
        }
    }

    pub fn access(&mut self, site: &Site<'_>, access: &AccessEvent<'_>) {
        let address = access.address(self.thread.lane.index as usize);
        self.add(Effect::Access {
            place: address..address + u64::from(access.size),
            is_write: access.direction != Direction::Read,
            is_contended: lanes(site.lanes).filter(|&lane| access.address(lane) == address).count() > 1,
        });
    }

    pub fn copied(&mut self, to: u32, from: u32, size: u32) {
        let [to, from] = [to, from].map(|offset| window(Space::Local) + u64::from(offset));
        self.add(Effect::Copy { to: to..to + u64::from(size), from });
    }

    pub fn met(&mut self, site: &Site<'_>, meeting: &Meeting<'_>) {
        let source = meeting.sources[self.thread.lane.index as usize];
        // A lane that came by another instruction has the value in another register.
        if site.lanes >> source & 1 == 1 {
            self.add(Effect::Shuffle(site.thread(source)));
        }
    }
}

impl Timeline {
    /// The thread's trace from the last checkpoint before a moment; `None` if there is no such checkpoint.
    pub(super) fn trace(&mut self, thread: ThreadId, before: Moment) -> Result<Option<&Trace>, Derailed> {
        let covers = |trace: &Trace| trace.thread == thread && trace.span.start < before && before <= trace.span.end;
        if !self.trace.as_ref().is_some_and(covers) {
            let Some(Stretch { start, earlier }) =
                self.rewind(before, &Probe { threads: vec![thread], ..Probe::default() })
            else {
                return Ok(None);
            };
            self.watcher.trace = Some(Trace { thread, span: start..before, earlier, program: None, steps: Vec::new() });
            let result = self.replay(before, &Probe::default());
            self.trace = self.watcher.trace.take().filter(|_| result.is_ok());
            result?;
        }
        Ok(self.trace.as_ref())
    }
}
