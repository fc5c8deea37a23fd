//! The order that streams and events give to launches and copies. The virtual GPU runs them one after the other, but a
//! program may count only on this.
//!
//! Each thread of a launch and each copy is an *actor*, and actors are numbered in the order in which they are submitted.
//! Clocks share their nodes, so a call costs about the logarithm of the number of streams and events.

use crate::knowledge::Knowledge;
use crate::sites::Sites;
use rustc_hash::{FxHashMap, FxHashSet};
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use warpstep_agent_protocol::{Awaited, Stream};
use warpstep_virtual_gpu::Kernel;

/// How many operations [`Clock::below`] may pass at a time. It only saves work, so it may lag.
const MAX_ADVANCE: usize = 64;

/// The work that is sure to have finished at some point of a stream.
#[derive(Clone, Default)]
struct Clock {
    /// For each stream's key, its actors below this number.
    ends: Knowledge,
    /// All actors below this number.
    below: u64,
}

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
    events: FxHashMap<u64, Clock>,
    /// By device, the blocking streams that have changed since its legacy stream last waited for them.
    ahead_of_legacy: FxHashMap<u32, FxHashSet<Stream>>,
    /// The operations that the host has not waited for, by their first actor, each with its stream's key.
    pending: BTreeMap<u64, (u64, Operation)>,
    /// The first actors of those, by their stream's key.
    queues: FxHashMap<u64, VecDeque<u64>>,
    /// What the host has waited for.
    finished: Knowledge,
    /// The latest operation follows all actors below this.
    pub safe_below: u64,
    /// Every operation to come follows all actors below this.
    pub finished_below: u64,
}

/// Handles are addresses, so the device fits above them.
fn key_of(stream: Stream) -> u64 {
    stream.handle ^ u64::from(stream.device) << 56
}

fn legacy_stream(device: u32) -> Stream {
    Stream { device, handle: 0, is_blocking: true }
}

impl Clock {
    fn join(&mut self, other: &Clock) {
        self.ends.learn(&other.ends);
        self.below = self.below.max(other.below);
    }
}

impl Streams {
    /// Makes a stream the current one. A blocking stream and the legacy stream wait for each other.
    pub fn enqueue(&mut self, stream: Stream) {
        let mut clock = self.clocks.get(&stream).cloned().unwrap_or_default();
        if stream == legacy_stream(stream.device) {
            let others = self.ahead_of_legacy.remove(&stream.device).unwrap_or_default();
            others.iter().filter_map(|other| self.clocks.get(other)).for_each(|other| clock.join(other));
        } else if stream.is_blocking
            && let Some(legacy) = self.clocks.get(&legacy_stream(stream.device))
        {
            clock.join(legacy);
        }
        self.clocks.insert(stream, clock);
        self.current = stream;
    }

    fn note_change(&mut self, stream: Stream) {
        if stream.is_blocking && stream.handle != 0 {
            self.ahead_of_legacy.entry(stream.device).or_default().insert(stream);
        }
    }

    /// Adds an operation whose actors end at `end`.
    pub fn begin(&mut self, operation: Operation, end: u64) {
        let first_actor = operation.first_actor;
        let key = key_of(self.current);
        self.note_change(self.current);
        self.pending.insert(first_actor, (key, operation));
        self.queues.entry(key).or_default().push_back(first_actor);
        self.finished_below = self.pending.first_key_value().map_or(first_actor, |(&first, _)| first);

        let clock = self.clocks.entry(self.current).or_default();
        for (&earlier, &(its_key, _)) in self.pending.range(clock.below..).take(MAX_ADVANCE) {
            clock.below = earlier;
            if earlier >= clock.ends.get(its_key) {
                break;
            }
        }
        clock.ends.add(key, end);
        self.safe_below = clock.below;
    }

    pub fn record(&mut self, event: u64, stream: Stream) {
        self.events.insert(event, self.clocks.get(&stream).cloned().unwrap_or_default());
    }

    pub fn wait(&mut self, stream: Stream, event: u64) {
        let Some(clock) = self.events.get(&event) else { return };
        self.clocks.entry(stream).or_default().join(clock);
        self.note_change(stream);
    }

    pub fn awaited(&mut self, awaited: Awaited) {
        // A stream that has been waited for has nothing left to pass on, so its clock goes.
        let done: Vec<Clock> = match awaited {
            Awaited::Stream(stream) => {
                self.enqueue(stream);
                self.ahead_of_legacy.entry(stream.device).or_default().remove(&stream);
                self.clocks.remove(&stream).into_iter().collect()
            }
            Awaited::Event(event) => self.events.remove(&event).into_iter().collect(),
            Awaited::Device(device) => {
                let first = Stream { device, handle: 0, is_blocking: false };
                let last = Stream { device, handle: u64::MAX, is_blocking: true };
                self.clocks.extract_if(first..=last, |_, _| true).map(|(_, clock)| clock).collect()
            }
        };
        done.iter().for_each(|clock| self.finish(clock));
        if self.pending.is_empty() {
            *self = Streams {
                current: self.current,
                safe_below: self.safe_below,
                finished_below: self.finished_below,
                ..Streams::default()
            };
        }
    }

    /// Forgets the pending operations that a clock covers.
    fn finish(&mut self, clock: &Clock) {
        clock.ends.each_beyond(&self.finished, &mut |key, end| {
            let Some(queue) = self.queues.get_mut(&key) else { return };
            for first_actor in queue.drain(..queue.partition_point(|&first_actor| first_actor < end)) {
                self.pending.remove(&first_actor);
            }
            if queue.is_empty() {
                self.queues.remove(&key);
            }
        });
        self.finished.learn(&clock.ends);
    }

    /// The operation that an actor is of, unless the latest operation is known to follow it.
    pub fn unordered(&self, actor: u64) -> Option<&Operation> {
        let (_, (key, operation)) = self.pending.range(..=actor).next_back()?;
        let known = self.clocks.get(&self.current).map_or(0, |clock| clock.ends.get(*key));
        (actor >= known && actor - operation.first_actor < operation.actors()).then_some(operation)
    }
}

impl Operation {
    pub fn actors(&self) -> u64 {
        self.launch.as_ref().map_or(1, |launch| launch.kernel.launch.grid.count().saturating_mul(1 << launch.shift))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::BTreeSet;

    /// Two devices, each with its legacy stream, two blocking streams and one that does not block.
    fn stream(index: usize) -> Stream {
        let handle = index as u64 % 4;
        Stream { device: index as u32 / 4, handle, is_blocking: handle < 3 }
    }

    /// For each stream and event, and for the host, the set of operations that it follows.
    #[derive(Default)]
    struct Model {
        streams: [BTreeSet<u64>; 8],
        events: [BTreeSet<u64>; 3],
        host: BTreeSet<u64>,
    }

    impl Model {
        fn enqueue(&mut self, index: usize) {
            let own = stream(index);
            for tied in 0..self.streams.len() {
                let other = stream(tied);
                if other.device == own.device
                    && other.is_blocking
                    && own.is_blocking
                    && own.handle.min(other.handle) == 0
                {
                    let theirs = self.streams[tied].clone();
                    self.streams[index].extend(theirs);
                }
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn it_agrees_with_plain_sets(steps in prop::collection::vec((0..24, 0..8usize, 0..3usize), 1..120)) {
            let mut streams = Streams::default();
            let mut model = Model::default();
            for ((call, index, event), actor) in steps.into_iter().zip(1..) {
                match call {
                    0 => {
                        streams.awaited(Awaited::Device(stream(index).device));
                        model.host.extend(model.streams[index / 4 * 4..][..4].iter().flatten());
                    }
                    1 | 2 => {
                        streams.awaited(Awaited::Stream(stream(index)));
                        model.enqueue(index);
                        model.host.extend(&model.streams[index]);
                    }
                    3 | 4 => {
                        streams.awaited(Awaited::Event(event as u64));
                        model.host.extend(&model.events[event]);
                    }
                    5..9 => {
                        streams.enqueue(stream(index));
                        streams.record(event as u64, stream(index));
                        model.enqueue(index);
                        model.events[event] = model.streams[index].clone();
                    }
                    9..13 => {
                        streams.wait(stream(index), event as u64);
                        model.streams[index].extend(&model.events[event]);
                    }
                    _ => {
                        streams.enqueue(stream(index));
                        streams.begin(Operation { first_actor: actor, call: None, launch: None }, actor + 1);
                        model.enqueue(index);
                        model.streams[index].insert(actor);
                        for &earlier in model.streams.iter().flatten() {
                            let follows = model.host.contains(&earlier) || model.streams[index].contains(&earlier);
                            prop_assert_eq!(streams.unordered(earlier).is_none(), follows);
                            prop_assert!(follows || earlier >= streams.safe_below);
                            prop_assert!(model.host.contains(&earlier) || earlier >= streams.finished_below);
                        }
                    }
                }
            }
        }
    }
}
