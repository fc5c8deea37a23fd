//! The accesses of asynchronous operations, such as `cp.async` and `wgmma`. Each is an actor of its own: it follows what
//! its thread followed at the start, and another access follows it only by way of a wait for its end.

use crate::access_record::AccessRecord;
use crate::order::block::{WarpView, WordId};
use rustc_hash::FxHashMap;
use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

/// Accesses are kept by aligned lines of this many bytes, with a bit for each byte.
const LINE: u64 = u128::BITS as u64;

/// All that one operation reads, or all that it writes.
pub struct AsyncAccess {
    /// This has the thread and site that began the operation.
    pub record: AccessRecord,
    /// Whether only that thread can wait for it, because it signals no mbarrier.
    pub is_awaited_in_group: bool,
    /// The time at which that thread waited for it.
    pub waited_at: Cell<Option<u32>>,
    /// A key of the vector clocks, with the time that it has in any thread that has seen the operation end.
    pub signal: Cell<Option<(u64, u64)>>,
}

#[derive(Default)]
pub struct InFlight(FxHashMap<u64, Vec<(u128, Rc<AsyncAccess>)>>);

impl AsyncAccess {
    pub fn new(record: AccessRecord, is_awaited_in_group: bool) -> Rc<AsyncAccess> {
        Rc::new(AsyncAccess { record, is_awaited_in_group, waited_at: Cell::new(None), signal: Cell::new(None) })
    }

    pub fn has_ended(&self) -> bool {
        self.waited_at.get().is_some() || self.signal.get().is_some()
    }

    pub fn is_followed_by(&self, view: &WarpView<'_>, lane: usize) -> bool {
        let wait = |time| AccessRecord::new(self.record.actor(), time, crate::access_record::AccessKind::Read, 0);
        self.signal.get().is_some_and(|(key, time)| view.time_of(key, lane) >= time)
            || self.waited_at.get().is_some_and(|time| view.follows(wait(time), lane, WordId::NONE))
    }

    /// Whether any thread that has seen `other` end has seen this end too.
    fn ends_no_later_than(&self, other: &AsyncAccess) -> bool {
        let signals = self.signal.get().zip(other.signal.get());
        signals.is_some_and(|((key, time), (other_key, other_time))| key == other_key && time <= other_time)
    }
}

fn lines(bytes: Range<u64>) -> impl Iterator<Item = (u64, u128)> {
    (bytes.start / LINE..bytes.end.div_ceil(LINE)).map(move |line| {
        let below = |end: u64| !u128::MAX.unbounded_shl(end.saturating_sub(line * LINE).min(LINE) as u32);
        (line, below(bytes.end) & !below(bytes.start))
    })
}

impl InFlight {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns an access to some of these bytes that passes the test, and the address of the first such byte.
    pub fn find(&self, bytes: Range<u64>, test: impl Fn(&AsyncAccess) -> bool) -> Option<(u64, AccessRecord)> {
        lines(bytes).find_map(|(line, mask)| {
            let (own, found) = self.0.get(&line)?.iter().find(|(own, access)| own & mask != 0 && test(access))?;
            Some((line * LINE + u64::from((own & mask).trailing_zeros()), found.record))
        })
    }

    /// Adds an access that has been checked. It takes the place of those for which any later conflict shows with it too.
    pub fn add(&mut self, bytes: Range<u64>, new: &Rc<AsyncAccess>, follows: impl Fn(&AsyncAccess) -> bool) {
        let kind = new.record.kind();
        for (line, mask) in lines(bytes) {
            let entries = self.0.entry(line).or_default();
            let is_alike = |old: &AsyncAccess| old.record.kind() == kind;
            if entries.iter().any(|(own, old)| mask & !own == 0 && is_alike(old) && new.ends_no_later_than(old)) {
                continue;
            }
            entries.retain_mut(|(own, old)| {
                let is_replaced = || {
                    (kind.writes() && !kind.is_strong())
                        || (is_alike(old) && (old.ends_no_later_than(new) || follows(old)))
                };
                if *own & mask != 0 && !Rc::ptr_eq(old, new) && is_replaced() {
                    *own &= !mask;
                }
                *own != 0
            });
            match entries.last_mut().filter(|(_, last)| Rc::ptr_eq(last, new)) {
                Some((own, _)) => *own |= mask,
                None => entries.push((mask, new.clone())),
            }
        }
    }

    pub fn remove(&mut self, bytes: Range<u64>, access: &Rc<AsyncAccess>) {
        for (line, _) in lines(bytes) {
            let Some(entries) = self.0.get_mut(&line) else { continue };
            entries.retain(|(_, own)| !Rc::ptr_eq(own, access));
            if entries.is_empty() {
                self.0.remove(&line);
            }
        }
    }

    pub fn accesses(&self) -> impl Iterator<Item = &AsyncAccess> {
        self.0.values().flatten().map(|(_, access)| &**access)
    }
}
