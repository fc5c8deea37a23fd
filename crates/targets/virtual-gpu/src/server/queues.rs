//! The queue of each stream, and the order among them that events and the legacy default stream give.
//!
//! The queues only decide what the machine does next. The timeline logs what it did, so a replay needs no queues.

use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::time::Instant;
use warpstep_agent_protocol::{CudaError, ServedOperation, StreamId, StreamWork, Transfer, WaitTarget};

/// A call of the CUDA API: the number of its site, and how many calls there have been with it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ApiCall {
    pub site: u32,
    pub ordinal: u64,
}

/// An item of a stream, by the number that it got when it was submitted.
#[derive(Clone, Copy)]
pub struct QueuePosition {
    pub stream: StreamId,
    number: u64,
}

#[derive(Clone)]
pub enum QueuedWork {
    Plain(StreamWork),
    /// The agent waits for its turn with this ticket.
    Transfer(u64, Transfer),
    Operation(u64, ServedOperation),
}

#[derive(Clone)]
pub struct QueueItem {
    number: u64,
    pub call: ApiCall,
    /// The items of other streams that it waits for.
    pub after: Vec<QueuePosition>,
    pub work: QueuedWork,
    pub has_started: bool,
}

#[derive(Clone)]
struct EventRecord {
    position: QueuePosition,
    /// Observers know a record by this name. It changes whenever queued work may still refer to the last one.
    name: u64,
}

#[derive(Clone, Default)]
pub struct StreamQueues {
    /// No queue is empty.
    queues: BTreeMap<StreamId, VecDeque<QueueItem>>,
    events: FxHashMap<u64, EventRecord>,
    /// When each event's latest record was reached.
    times: FxHashMap<u64, Instant>,
    submitted: u64,
    ended: u64,
}

/// Handles fit below this bit, so a record's name is its event's handle with a count above it.
const NAME_SHIFT: u32 = 48;

impl StreamQueues {
    pub fn len(&self) -> u64 {
        self.submitted - self.ended
    }

    pub fn iter(&self) -> impl Iterator<Item = (StreamId, &VecDeque<QueueItem>)> {
        self.queues.iter().map(|(&stream, queue)| (stream, queue))
    }

    fn tails(&self, is_wanted: impl Fn(StreamId) -> bool) -> Vec<QueuePosition> {
        let wanted = self.iter().filter(|&(stream, _)| is_wanted(stream));
        wanted.filter_map(|(stream, queue)| Some(QueuePosition { stream, number: queue.back()?.number })).collect()
    }

    /// What must end for a wait to be over. A blocking stream and its device's legacy stream wait for each other.
    pub fn positions_of(&self, target: WaitTarget) -> Vec<QueuePosition> {
        match target {
            WaitTarget::Stream(own) => self.tails(|other| {
                let are_tied = own.is_blocking && other.is_blocking && (own.handle == 0 || other.handle == 0);
                other == own || (other.device == own.device && are_tied)
            }),
            WaitTarget::Event(event) => self.events.get(&event).map(|record| record.position).into_iter().collect(),
            WaitTarget::Device(device) => self.tails(|other| other.device == device),
        }
    }

    pub fn has_ended(&self, position: QueuePosition) -> bool {
        self.queues.get(&position.stream).and_then(VecDeque::front).is_none_or(|first| first.number > position.number)
    }

    pub fn have_ended(&self, positions: &[QueuePosition]) -> bool {
        positions.iter().all(|&position| self.has_ended(position))
    }

    /// The name by which observers know an event's latest record.
    pub fn name_of(&self, event: u64) -> u64 {
        self.events.get(&event).map_or(event, |record| record.name)
    }

    pub fn submit(&mut self, stream: StreamId, mut work: QueuedWork, call: ApiCall) {
        let mut after = self.positions_of(WaitTarget::Stream(stream));
        after.retain(|position| position.stream != stream);
        let number = self.submitted;
        match &mut work {
            QueuedWork::Plain(StreamWork::RecordEvent(event)) => {
                let name = self.name_of(*event).wrapping_add(u64::from(self.len() > 0) << NAME_SHIFT);
                self.events.insert(*event, EventRecord { position: QueuePosition { stream, number }, name });
                *event = name;
            }
            QueuedWork::Plain(StreamWork::WaitEvent(event)) => {
                after.extend(self.positions_of(WaitTarget::Event(*event)));
                *event = self.name_of(*event);
            }
            _ => {}
        }
        self.submitted += 1;
        self.queues.entry(stream).or_default().push_back(QueueItem { number, call, after, work, has_started: false });
    }

    /// The stream whose first item is to start next: the oldest that can, or with a seed any of those.
    pub fn next(&self, seed: Option<u64>, may_start: impl Fn(&QueuedWork) -> bool) -> Option<StreamId> {
        let firsts = self.iter().filter_map(|(stream, queue)| Some((stream, queue.front()?)));
        let ready =
            firsts.filter(|(_, item)| !item.has_started && may_start(&item.work) && self.have_ended(&item.after));
        let rank = |number: u64| match seed {
            Some(seed) => FxBuildHasher.hash_one((FxBuildHasher.hash_one((seed, self.ended)), number)),
            None => number,
        };
        ready.min_by_key(|(_, item)| rank(item.number)).map(|(stream, _)| stream)
    }

    /// Returns the work of a stream's first item, which stays in its place until [`StreamQueues::end`].
    pub fn start(&mut self, stream: StreamId) -> Option<(QueuedWork, ApiCall)> {
        let item = self.queues.get_mut(&stream)?.front_mut()?;
        item.has_started = true;
        let work = item.work.clone();
        if let QueuedWork::Plain(StreamWork::RecordEvent(name)) = work {
            let event = name % (1 << NAME_SHIFT);
            if self.events.get(&event).is_some_and(|record| record.name == name) {
                self.times.insert(event, Instant::now());
            }
        }
        Some((work, item.call))
    }

    pub fn end(&mut self, stream: StreamId) {
        let Some(queue) = self.queues.get_mut(&stream) else { return };
        queue.pop_front();
        self.ended += 1;
        if queue.is_empty() {
            self.queues.remove(&stream);
        }
    }

    pub fn destroy_event(&mut self, event: u64) {
        self.events.remove(&event);
        self.times.remove(&event);
    }

    pub fn milliseconds_between(&self, events: [u64; 2]) -> Result<f32, CudaError> {
        let time_of = |event| match self.events.get(&event) {
            None => Err(CudaError::InvalidResourceHandle),
            Some(record) => {
                self.times.get(&event).filter(|_| self.has_ended(record.position)).ok_or(CudaError::NotReady)
            }
        };
        let [start, end] = events.map(time_of);
        let (start, end) = (*start?, *end?);
        Ok((end.duration_since(start).as_secs_f32() - start.duration_since(end).as_secs_f32()) * 1e3)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BLOCKING: StreamId = StreamId { device: 0, handle: 16, is_blocking: true };
    const FREE: StreamId = StreamId { device: 0, handle: 32, is_blocking: false };

    fn queues_of(items: &[(StreamId, StreamWork)]) -> StreamQueues {
        let mut queues = StreamQueues::default();
        items
            .iter()
            .for_each(|(stream, work)| queues.submit(*stream, QueuedWork::Plain(work.clone()), ApiCall::default()));
        queues
    }

    fn start_next(queues: &mut StreamQueues) -> Option<StreamId> {
        queues.next(None, |_| true).inspect(|&stream| _ = queues.start(stream))
    }

    #[test]
    fn only_a_blocking_stream_waits_for_the_legacy_one() {
        let legacy = StreamId::legacy(0);
        let mut queues = queues_of(&[legacy, BLOCKING, FREE].map(|stream| (stream, StreamWork::HostFunction(0))));
        assert_eq!([(); 3].map(|()| start_next(&mut queues)), [Some(legacy), Some(FREE), None]);
        queues.end(legacy);
        assert_eq!(start_next(&mut queues), Some(BLOCKING));
    }

    #[test]
    fn a_wait_is_for_the_record_before_it_and_not_for_a_later_one() {
        let record = StreamWork::RecordEvent(48);
        let mut queues =
            queues_of(&[(BLOCKING, record.clone()), (FREE, StreamWork::WaitEvent(48)), (BLOCKING, record)]);
        assert_eq!([(); 2].map(|()| start_next(&mut queues)), [Some(BLOCKING), None]);
        queues.end(BLOCKING);
        assert_eq!(start_next(&mut queues), Some(FREE));
        assert_eq!(queues.milliseconds_between([48; 2]), Err(CudaError::NotReady));
    }

    #[test]
    fn seeds_start_independent_streams_in_either_order() {
        let queues = queues_of(&[BLOCKING, FREE].map(|stream| (stream, StreamWork::HostFunction(0))));
        let firsts: Vec<_> = (0..10).map(|seed| queues.next(Some(seed), |_| true)).collect();
        assert!(firsts.contains(&Some(BLOCKING)) && firsts.contains(&Some(FREE)));
    }
}
