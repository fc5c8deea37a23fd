//! The order that streams and events give to launches and copies. The virtual GPU runs them one after the other, but a
//! program may count only on this.
//!
//! Each thread of a launch and each copy is an *actor*, and actors are numbered in the order in which they are submitted.

use crate::sites::Sites;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use warpstep_commands::{Awaited, Stream};
use warpstep_virtual_gpu::Kernel;

/// For each stream, the actors below this number have finished.
type Clock = BTreeMap<Stream, u64>;

#[derive(Clone)]
pub struct Operation {
    pub first_actor: u64,
    pub call: Option<u32>,
    pub launch: Option<Rc<Launched>>,
}

pub struct Launched {
    pub kernel: Kernel,
    pub name: String,
    pub sites: Rc<RefCell<Sites>>,
    /// An actor's number has this many bits for the thread within its block.
    pub shift: u32,
}

#[derive(Default)]
pub struct Streams {
    /// Where the next operation goes.
    current: Stream,
    clocks: BTreeMap<Stream, Clock>,
    events: BTreeMap<u64, Clock>,
    /// Those that the host has not waited for.
    pending: BTreeMap<Stream, VecDeque<Operation>>,
    /// The latest operation follows all actors below this.
    pub safe_below: u64,
}

fn join(into: &mut Clock, other: &Clock) {
    for (&stream, &end) in other {
        let own = into.entry(stream).or_default();
        *own = end.max(*own);
    }
}

impl Streams {
    pub fn enqueue(&mut self, stream: Stream) {
        let is_tied = |other: &Stream| {
            other.device == stream.device
                && other.is_blocking
                && stream.is_blocking
                && (other.handle == 0 || stream.handle == 0)
        };
        let mut clock = self.clocks.remove(&stream).unwrap_or_default();
        self.clocks.iter().filter(|(other, _)| is_tied(other)).for_each(|(_, other)| join(&mut clock, other));
        self.clocks.insert(stream, clock);
        self.current = stream;
    }

    /// Adds an operation whose actors end at `end`.
    pub fn begin(&mut self, operation: Operation, end: u64) {
        let clock = self.clocks.entry(self.current).or_default();
        clock.insert(self.current, end);
        let first_unordered = |(stream, operations): (&Stream, &VecDeque<Operation>)| {
            let known = clock.get(stream).copied().unwrap_or(0);
            operations
                .get(operations.partition_point(|earlier| earlier.first_actor < known))
                .map(|earlier| earlier.first_actor)
        };
        self.safe_below = self.pending.iter().filter_map(first_unordered).min().unwrap_or(operation.first_actor);
        self.pending.entry(self.current).or_default().push_back(operation);
    }

    pub fn record(&mut self, event: u64, stream: Stream) {
        self.events.insert(event, self.clocks.get(&stream).cloned().unwrap_or_default());
    }

    pub fn wait(&mut self, stream: Stream, event: u64) {
        self.events.get(&event).into_iter().for_each(|clock| join(self.clocks.entry(stream).or_default(), clock));
    }

    pub fn awaited(&mut self, awaited: Awaited) {
        let mut done = Clock::new();
        match awaited {
            Awaited::Stream(stream) => {
                self.enqueue(stream);
                join(&mut done, &self.clocks[&stream]);
            }
            Awaited::Event(event) => done = self.events.get(&event).cloned().unwrap_or_default(),
            Awaited::Device(device) => self
                .clocks
                .iter()
                .filter(|(stream, _)| stream.device == device)
                .for_each(|(_, clock)| join(&mut done, clock)),
        }
        self.pending.retain(|stream, operations| {
            operations.drain(
                ..operations.partition_point(|earlier| earlier.first_actor < done.get(stream).copied().unwrap_or(0)),
            );
            !operations.is_empty()
        });
        let still_matters = |clock: &mut Clock| {
            clock.retain(|stream, end| {
                self.pending.get(stream).is_some_and(|operations| operations[0].first_actor < *end)
            });
            !clock.is_empty()
        };
        self.clocks.retain(|_, clock| still_matters(clock));
        self.events.retain(|_, clock| still_matters(clock));
    }

    /// The operation that an actor is of, unless the latest operation is known to follow it.
    pub fn unordered(&self, actor: u64) -> Option<&Operation> {
        let last_begun = self.pending.iter().filter_map(|(stream, operations)| {
            Some((
                stream,
                &operations[operations.partition_point(|earlier| earlier.first_actor <= actor).checked_sub(1)?],
            ))
        });
        let (stream, operation) = last_begun.max_by_key(|(_, operation)| operation.first_actor)?;
        let known = self.clocks.get(&self.current).and_then(|clock| clock.get(stream)).copied().unwrap_or(0);
        (actor >= known && actor - operation.first_actor < operation.actors()).then_some(operation)
    }
}

impl Operation {
    pub fn actors(&self) -> u64 {
        self.launch.as_ref().map_or(1, |launch| launch.kernel.launch.grid.count().saturating_mul(1 << launch.shift))
    }
}
