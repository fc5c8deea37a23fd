//! The order that streams and events give to launches and copies. The virtual GPU mostly runs these one after the
//! other, but a program may rely only on this order.
//!
//! Each thread of a launch, and each copy, is an *actor*. Actors are numbered in the order in which they
//! begin. Clocks share their nodes, so an API call costs about the logarithm of the number of streams and events.

use super::vector_clock::VectorClock;
use crate::code::KernelCode;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::Rc;
use warpstep_agent_protocol::{StreamId, WaitTarget};
use warpstep_interpreter::LaunchedKernel;

/// [`StreamClock::below`] advances past at most this many operations at a time. It only saves work, so it may lag.
const MAX_ADVANCE: usize = 64;

/// The work that is sure to have finished at some point of a stream.
#[derive(Clone, Default)]
struct StreamClock {
    /// For each stream's key, the number below which that stream's actors have finished. It also has what kernels
    /// have learnt through flags about the threads of other launches.
    ends: VectorClock,
    has_thread_keys: bool,
    /// All actors below this number have finished, whatever their stream.
    below: u64,
}

/// A launch, a copy, a memset, or a stream-ordered allocation or free.
#[derive(Clone, Default)]
pub struct StreamOperation {
    pub first_actor: u64,
    /// The number of the host's call site that submitted it.
    pub call: Option<u32>,
    pub launch: Option<Rc<LaunchInfo>>,
    /// The key of its stream in vector clocks.
    pub stream_key: u64,
    /// What a thread follows once it has read a flag that this operation wrote.
    pub released: VectorClock,
}

/// The operation that is running, and what it follows.
#[derive(Clone, Default)]
pub struct ActiveOperation {
    stream: StreamId,
    clock: StreamClock,
    pub actors: Range<u64>,
    /// It follows all actors below this.
    pub ordered_below: u64,
    /// For a launch that a kernel has made, the launches that it descends from and may run alongside.
    ancestors: Vec<StreamOperation>,
    /// For a launch that may start early, what its threads follow once they have waited.
    pub prerequisites: VectorClock,
}

/// How an operation is placed in its stream.
#[derive(Default)]
pub struct Placement {
    pub ancestors: Vec<StreamOperation>,
    pub may_start_early: bool,
    /// It writes so few bytes that it may be setting a flag for a kernel.
    pub may_set_flag: bool,
}

pub struct LaunchInfo {
    pub kernel: LaunchedKernel,
    pub name: String,
    pub code: Rc<KernelCode>,
    /// An actor's number has this many bits for the thread within its block.
    pub thread_bits: u32,
    pub is_tritons: bool,
}

#[derive(Default)]
pub struct Streams {
    /// The stream that gets the next operation.
    current: StreamId,
    clocks: BTreeMap<StreamId, StreamClock>,
    events: FxHashMap<u64, StreamClock>,
    /// For each device, the blocking streams that have changed since its legacy stream last waited for them.
    ahead_of_legacy: FxHashMap<u32, FxHashSet<StreamId>>,
    /// The operations that the host has not waited for, by their first actor.
    pending: BTreeMap<u64, StreamOperation>,
    /// For a stream that ends in a kernel which launches its dependents, its clocks before and after that kernel.
    overlaps: FxHashMap<StreamId, (StreamClock, VectorClock)>,
    /// The first actors of the pending operations, by their stream's key.
    queues: FxHashMap<u64, VecDeque<u64>>,
    /// The work that the host has waited for.
    finished: VectorClock,
    pub active: ActiveOperation,
    /// Every future operation follows all actors below this.
    pub finished_below: u64,
    /// Where the actors of the latest operation end.
    last_end: u64,
}

/// Handles are addresses, so the device fits above them. The top sets the keys apart from those of threads and words.
fn key_of(stream: StreamId) -> u64 {
    stream.handle ^ u64::from(stream.device) << 56 | 1 << 62
}

impl StreamClock {
    fn join(&mut self, other: &StreamClock) {
        self.ends.join(&other.ends);
        self.has_thread_keys |= other.has_thread_keys;
        self.below = self.below.max(other.below);
    }
}

impl Streams {
    /// Makes a stream the current one. A blocking stream and the legacy stream wait for each other.
    pub fn enqueue(&mut self, stream: StreamId) {
        let mut clock = self.clocks.get(&stream).cloned().unwrap_or_default();
        if stream == StreamId::legacy(stream.device) {
            let others = self.ahead_of_legacy.remove(&stream.device).unwrap_or_default();
            others.iter().filter_map(|other| self.clocks.get(other)).for_each(|other| clock.join(other));
        } else if stream.is_blocking
            && let Some(legacy) = self.clocks.get(&StreamId::legacy(stream.device))
        {
            clock.join(legacy);
        }
        self.clocks.insert(stream, clock);
        self.current = stream;
    }

    fn note_change(&mut self, stream: StreamId) {
        if stream.is_blocking && stream.handle != 0 {
            self.ahead_of_legacy.entry(stream.device).or_default().insert(stream);
        }
    }

    /// Adds an operation to the current stream, and makes it the active one. Its actors end before `end`.
    pub fn begin(&mut self, operation: &mut StreamOperation, end: u64, placement: Placement) {
        let first_actor = operation.first_actor;
        let stream = self.current;
        let key = key_of(stream);
        self.note_change(stream);
        self.queues.entry(key).or_default().push_back(first_actor);
        self.finished_below = self.pending.first_key_value().map_or(first_actor, |(&first, _)| first);
        self.last_end = end;

        let clock = self.clocks.entry(stream).or_default();
        let overlap =
            self.overlaps.remove(&stream).filter(|(_, after)| placement.may_start_early && after.ptr_eq(&clock.ends));
        let earlier = self.pending.range(clock.below..).map(|(&actor, earlier)| (actor, earlier.stream_key));
        for (actor, its_key) in earlier.chain([(first_actor, key)]).take(MAX_ADVANCE) {
            clock.below = actor;
            if actor >= clock.ends.get(its_key) {
                break;
            }
        }
        let before = clock.clone();
        clock.ends.advance(key, end);
        if operation.launch.as_ref().is_some_and(|launch| launch.code.idioms.launches_dependents) {
            self.overlaps.insert(stream, (before.clone(), clock.ends.clone()));
        }
        operation.stream_key = key;
        operation.released = if placement.may_set_flag { clock.ends.clone() } else { before.ends.clone() };
        let (clock, prerequisites) = match overlap {
            Some((start, _)) => (start, before.ends),
            None => (before, VectorClock::default()),
        };
        let ancestors = placement.ancestors;
        let ordered_below = ancestors.iter().map(|ancestor| ancestor.first_actor).fold(clock.below, u64::min);
        self.active =
            ActiveOperation { stream, clock, actors: first_actor..end, ordered_below, ancestors, prerequisites };
        self.pending.insert(first_actor, operation.clone());
    }

    pub fn record_event(&mut self, event: u64, stream: StreamId) {
        self.events.insert(event, self.clocks.get(&stream).cloned().unwrap_or_default());
    }

    pub fn wait_for_event(&mut self, stream: StreamId, event: u64) {
        let Some(clock) = self.events.get(&event) else { return };
        self.clocks.entry(stream).or_default().join(clock);
        self.note_change(stream);
    }

    /// Makes the current stream follow the whole operation of an actor, and all that came before that.
    pub fn follow(&mut self, actor: u64) {
        let Some(operation) = self.pending_operation(actor) else { return };
        let mut ends = operation.released.clone();
        ends.advance(operation.stream_key, operation.first_actor + operation.actor_count());
        self.clocks.entry(self.current).or_default().join(&StreamClock { ends, has_thread_keys: true, below: 0 });
        self.note_change(self.current);
    }

    pub fn host_waited(&mut self, awaited: WaitTarget) {
        // A stream that has been waited for has nothing left to pass on, so its clock goes.
        let done: Vec<StreamClock> = match awaited {
            WaitTarget::Stream(stream) => {
                self.enqueue(stream);
                self.ahead_of_legacy.entry(stream.device).or_default().remove(&stream);
                self.clocks.remove(&stream).into_iter().collect()
            }
            WaitTarget::Event(event) => self.events.remove(&event).into_iter().collect(),
            WaitTarget::Device(device) => {
                let first = StreamId { device, handle: 0, is_blocking: false };
                let last = StreamId { device, handle: u64::MAX, is_blocking: true };
                self.clocks.extract_if(first..=last, |_, _| true).map(|(_, clock)| clock).collect()
            }
        };
        done.iter().for_each(|clock| self.finish(clock));
        if self.pending.is_empty() {
            *self = Streams {
                current: self.current,
                active: std::mem::take(&mut self.active),
                finished_below: self.finished_below,
                ..Streams::default()
            };
        }
    }

    /// Forgets the pending operations that a clock covers.
    fn finish(&mut self, clock: &StreamClock) {
        clock.ends.for_each_newer(&self.finished, &mut |key, end| {
            let Some(queue) = self.queues.get_mut(&key) else { return };
            for first_actor in queue.drain(..queue.partition_point(|&first_actor| first_actor < end)) {
                self.pending.remove(&first_actor);
            }
            if queue.is_empty() {
                self.queues.remove(&key);
            }
        });
        self.finished.join(&clock.ends);
    }

    /// The operation that an actor belongs to, unless streams and events order it before the active operation.
    pub fn concurrent_operation(&self, actor: u64) -> Option<&StreamOperation> {
        let operation = self.pending_operation(actor)?;
        let is_ordered =
            self.active.actors.contains(&actor) || actor < self.active.clock.ends.get(operation.stream_key);
        (!is_ordered).then_some(operation)
    }

    /// The operation that an actor belongs to, unless the host has waited for it.
    pub fn pending_operation(&self, actor: u64) -> Option<&StreamOperation> {
        self.pending.range(..=actor).next_back().map(|(_, operation)| operation).filter(|found| found.has_actor(actor))
    }

    /// Whether another operation may run alongside the active one.
    #[inline(always)]
    pub fn has_concurrent(&self) -> bool {
        self.active.ordered_below < self.active.actors.start || self.last_end > self.active.actors.end
    }

    /// The threads of other launches that the active one follows from its start, although streams do not order them.
    pub fn known_threads(&self) -> Option<&VectorClock> {
        self.active.clock.has_thread_keys.then_some(&self.active.clock.ends)
    }

    /// Makes the rest of the active operation's stream follow what that operation has acquired through flags.
    pub fn learn(&mut self, acquired: VectorClock) {
        self.current = self.active.stream;
        if !acquired.is_empty() {
            let learnt = StreamClock { ends: acquired, has_thread_keys: true, below: 0 };
            self.clocks.entry(self.active.stream).or_default().join(&learnt);
        }
    }

    pub fn resume(&mut self, operation: ActiveOperation) {
        self.current = operation.stream;
        self.active = operation;
    }

    /// The launch that an actor belongs to, if the active launch descends from it and may run alongside it.
    pub fn ancestor_of(&self, actor: u64) -> Option<&StreamOperation> {
        self.active.ancestors.iter().find(|ancestor| ancestor.has_actor(actor))
    }
}

impl StreamOperation {
    pub fn thread_bits(&self) -> u32 {
        self.launch.as_ref().map_or(0, |launch| launch.thread_bits)
    }

    pub fn has_actor(&self, actor: u64) -> bool {
        actor.wrapping_sub(self.first_actor) < self.actor_count()
    }

    pub fn actor_count(&self) -> u64 {
        self.launch
            .as_ref()
            .map_or(1, |launch| launch.kernel.launch.grid.count().saturating_mul(1 << launch.thread_bits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use std::collections::BTreeSet;

    /// Two devices, each with its legacy stream, two blocking streams and one that does not block.
    fn stream(index: usize) -> StreamId {
        let handle = index as u64 % 4;
        StreamId { device: index as u32 / 4, handle, is_blocking: handle < 3 }
    }

    /// A naive model, which keeps the set of operations that each stream, each event and the host follow.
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
                        streams.host_waited(WaitTarget::Device(stream(index).device));
                        model.host.extend(model.streams[index / 4 * 4..][..4].iter().flatten());
                    }
                    1 | 2 => {
                        streams.host_waited(WaitTarget::Stream(stream(index)));
                        model.enqueue(index);
                        model.host.extend(&model.streams[index]);
                    }
                    3 | 4 => {
                        streams.host_waited(WaitTarget::Event(event as u64));
                        model.host.extend(&model.events[event]);
                    }
                    5..9 => {
                        streams.enqueue(stream(index));
                        streams.record_event(event as u64, stream(index));
                        model.enqueue(index);
                        model.events[event] = model.streams[index].clone();
                    }
                    9..13 => {
                        streams.wait_for_event(stream(index), event as u64);
                        model.streams[index].extend(&model.events[event]);
                    }
                    _ => {
                        streams.enqueue(stream(index));
                        let mut operation = StreamOperation { first_actor: actor, ..StreamOperation::default() };
                        streams.begin(&mut operation, actor + 1, Placement::default());
                        model.enqueue(index);
                        model.streams[index].insert(actor);
                        for &earlier in model.streams.iter().flatten() {
                            let follows = model.host.contains(&earlier) || model.streams[index].contains(&earlier);
                            prop_assert_eq!(streams.concurrent_operation(earlier).is_none(), follows);
                            prop_assert!(follows || earlier >= streams.active.ordered_below);
                            prop_assert!(model.host.contains(&earlier) || earlier >= streams.finished_below);
                        }
                    }
                }
            }
        }
    }
}
