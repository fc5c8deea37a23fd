//! From what a kernel was seen to do, to a finding in words.

use crate::Checker;
use crate::kinds::Kind;
use crate::report::Draft;
use crate::shadow::Record;
use crate::sites::SiteId;
use crate::streams::Operation;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use warpstep_gpu_interface::*;
use warpstep_symbols::words::{describe_position, source_stack};
use warpstep_virtual_gpu::{Memory, window};

/// A thread of the running launch at a place in its code.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Party {
    pub actor: u64,
    pub site: SiteId,
}

#[derive(Clone)]
pub enum Deed {
    /// At a generic address.
    Access {
        noun: &'static str,
        space: Space,
        address: u64,
        size: u32,
        meant_for: Option<Box<Extent>>,
    },
    Refused(Box<BadAccess>),
    /// Its title, and what the thread does.
    Other(&'static str, String),
}

#[derive(Clone)]
pub enum Rival {
    Access(Record),
    Other(Party, &'static str),
}

#[derive(Clone)]
pub struct Alarm {
    pub kind: Kind,
    pub party: Party,
    pub deed: Deed,
    pub rival: Option<Rival>,
}

pub fn kind_of(cause: &Cause) -> Kind {
    match cause {
        Cause::Misaligned(_) => Kind::Misaligned,
        Cause::IllegalAddress(BadAccess {
            nearest: Some(Extent { owner: Owner::Described(what), start, size }),
            address,
            ..
        }) if what.starts_with("freed") && address.wrapping_sub(*start) < *size => Kind::UseAfterFree,
        Cause::IllegalAddress(BadAccess {
            nearest: None,
            space: Space::Global | Space::Generic | Space::Constant,
            ..
        }) => Kind::WildPointer,
        Cause::IllegalAddress(_) => Kind::OutOfBounds,
        _ => Kind::Fault,
    }
}

fn title(kind: Kind, noun: &str, space: Space) -> String {
    match kind {
        Kind::OutOfBounds => format!("{noun} out of bounds in {space} memory"),
        Kind::Misaligned => format!("misaligned {noun} in {space} memory"),
        Kind::UseAfterFree => format!("{noun} in freed memory"),
        Kind::WildPointer => format!("{noun} through a pointer that is not to device memory"),
        Kind::Uninitialised => format!("{noun} of uninitialised {space} memory"),
        Kind::Race => format!("race in {space} memory"),
        Kind::StreamRace => "race between streams".into(),
        Kind::SameValue => format!("threads store the same value in {space} memory, in no order"),
        _ => format!("{noun} that {space} memory does not allow"),
    }
}

pub fn direction_noun(direction: Direction) -> &'static str {
    match direction {
        Direction::Read => "read",
        Direction::Write => "write",
        Direction::Atomic => "atomic",
    }
}

impl Rival {
    fn party(&self) -> Party {
        match *self {
            Rival::Access(record) => Party { actor: record.actor(), site: record.site },
            Rival::Other(party, _) => party,
        }
    }
}

impl Checker {
    /// Counts the alarms that the last event raised, and words those that are new.
    #[cold]
    pub(crate) fn sound_alarms(&mut self, memory: Option<&Memory>, lane_of: impl Fn(u64) -> Option<Lane>) {
        while let Some(alarm) = self.launch.as_mut().and_then(|launch| launch.alarms.pop_front()) {
            let Some(launch) = &self.launch else { return };
            let rival = alarm.rival.as_ref().map(Rival::party);
            let earlier =
                rival.and_then(|rival| self.streams.unordered(rival.actor)).map(|operation| operation.first_actor);
            let key = (alarm.kind, alarm.party.site, rival.map(|rival| rival.site), earlier);
            let index = match launch.sounded.get(&key) {
                Some(&index) => index,
                None => {
                    let operation = launch.operation.clone();
                    let drafted = self.draft(&alarm, &operation, memory);
                    drafted.and_then(|(draft, places)| self.file(draft, &places, lane_of(alarm.party.actor)))
                }
            };
            let Some(launch) = &mut self.launch else { return };
            launch.sounded.insert(key, index);
            if let Some(index) = index.filter(|&index| launch.is_first_time(index, alarm.party.actor)) {
                self.report.borrow_mut().findings[index].count += 1;
            }
        }
    }

    /// A thread or a copy, and what tells its place from others when it has no line.
    pub(crate) fn side(&mut self, operation: &Operation, party: Party, what: String) -> (Side, u64) {
        let Some(launch) = &operation.launch else {
            return (self.host_side(operation.call, what), operation.call.map_or(0, u64::from));
        };
        let stack = launch.sites.borrow().stack(party.site);
        let number = party.actor - operation.first_actor;
        let thread = Thread {
            block: launch.kernel.block_at(number >> launch.shift),
            thread: launch.kernel.launch.block.index(number % (1 << launch.shift)),
        };
        let side = Side {
            what,
            launch: Some(launch.kernel.launch.number),
            thread: Some(thread),
            stack: source_stack(&self.modules, &stack),
        };
        (side, FxBuildHasher.hash_one(stack))
    }

    /// Libraries read what they have not written, in partial tiles, and throw the result away later than can be seen.
    fn is_library_habit(&self, alarm: &Alarm, operation: &Operation) -> bool {
        let is_habit = match alarm.deed {
            Deed::Access { space, .. } => {
                alarm.kind == Kind::SameValue || (alarm.kind == Kind::Uninitialised && space != Space::Global)
            }
            _ => alarm.kind == Kind::SyncMask && matches!(alarm.rival, Some(Rival::Other(_, crate::labels::USE))),
        };
        let pc =
            operation.launch.as_ref().and_then(|launch| launch.sites.borrow().stack(alarm.party.site).first().copied());
        let frames = self.modules.iter().flat_map(|symbols| pc.map(|pc| symbols.frames(pc)).unwrap_or_default());
        is_habit
            && frames.into_iter().any(|frame| {
                ["cub::", "thrust::", "cooperative_groups::"].iter().any(|name| frame.function.starts_with(name))
            })
    }

    fn draft(&mut self, alarm: &Alarm, operation: &Operation, memory: Option<&Memory>) -> Option<(Draft, Vec<u64>)> {
        let launch = operation.launch.as_ref().filter(|_| !self.is_library_habit(alarm, operation))?;
        let mut details = Vec::new();
        let mut extra = Vec::new();
        let located = match alarm.deed {
            Deed::Access { noun, space, address, size, ref meant_for } => {
                let address = address - window(space);
                let nearest = meant_for.clone().map(|extent| *extent).or_else(|| match space {
                    Space::Shared => launch.kernel.nearest_shared(address),
                    Space::Local => None,
                    _ => memory.and_then(|memory| memory.nearest(address, !0)).or_else(|| self.heap.extent(address)),
                });
                Ok((noun, BadAccess { direction: Direction::Read, space, address, size, nearest }))
            }
            Deed::Refused(ref access) => Ok((direction_noun(access.direction), BadAccess::clone(access))),
            Deed::Other(title, ref what) => Err((title.to_string(), what.clone())),
        };
        let (title, what) = located.map_or_else(
            |words| words,
            |(noun, access)| {
                if access.nearest.is_some() || matches!(alarm.deed, Deed::Refused(_)) {
                    details.push(format!(
                        "{} memory at {:#x}: {}",
                        access.space,
                        access.address,
                        describe_position(&access)
                    ));
                }
                extra = access.nearest.map(|extent| self.life_of(extent.start)).unwrap_or_default();
                (title(alarm.kind, noun, access.space), format!("{}-byte {noun}", access.size))
            },
        );
        let mut sides = vec![self.side(operation, alarm.party, what)];
        if let Some(rival) = &alarm.rival {
            let earlier = self.streams.unordered(rival.party().actor).cloned();
            let what = match *rival {
                Rival::Access(record) => format!("earlier {}", record.kind().noun()),
                Rival::Other(_, what) => what.into(),
            };
            sides.push(self.side(earlier.as_ref().unwrap_or(operation), rival.party(), what));
            match (alarm.kind, earlier) {
                (Kind::StreamRace, Some(earlier)) => {
                    extra = self.launch_sides([operation, &earlier]);
                    details.push(crate::host::STREAM_ADVICE.into());
                }
                (Kind::Race, _) => details.push(advice(alarm.party.actor, rival.party().actor, launch.shift).into()),
                _ => {}
            }
        }
        let (mut sides, mut places): (Vec<_>, Vec<_>) = sides.into_iter().unzip();
        // One bad value is one finding, wherever it is used.
        places.truncate(if matches!(alarm.rival, Some(Rival::Other(_, crate::labels::USE))) { 1 } else { 2 });
        sides.append(&mut extra);
        Some((Draft { kind: alarm.kind, title, kernel: Some(launch.name.clone()), sides, details }, places))
    }
}

fn advice(actor: u64, rival: u64, shift: u32) -> &'static str {
    match actor ^ rival {
        ..32 => "they are lanes of one warp, with no __syncwarp() or __syncthreads() between",
        apart if apart >> shift == 0 => "they are in different warps of one block, with no __syncthreads() between",
        _ => "they are in different blocks: use atomics, a __threadfence() before a flag, or another launch",
    }
}
