//! Asynchronous copies that have begun. Each takes effect as late as it may, which is when a thread waits for it. So a
//! kernel that lacks a wait sees the old data on every run.

use super::Env;
use super::block::{BlockMemory, SharedMemory};
use crate::math::evaluate;
use crate::memory::MemorySpan;
use crate::observer::{AsyncEnd, WarpSite};
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{Pc, Space, ThreadId, WARP_SIZE};
use warpstep_ir::{AsyncGroup, AsyncWait, LaneFunction, Operation, Type, mbarrier, window};
use zerocopy::IntoBytes;

/// A list of copies that grows to this length is finished early, to bound its memory.
const MAX_PENDING: usize = 1 << 12;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Place {
    Global(u64),
    /// The offset counts from the first shared variable of the cluster's block of this rank.
    Shared {
        rank: u32,
        offset: u32,
    },
}

/// Adjacent bytes of a copy.
#[derive(Debug, Clone, Copy)]
pub struct CopyPiece {
    /// A product only reads.
    pub to: Option<Place>,
    /// Without a source, the bytes are filled.
    pub from: Option<Place>,
    pub size: u32,
}

#[derive(Clone)]
pub struct PendingCopy {
    /// Later copies of a cluster have greater ids.
    pub id: u64,
    pub thread: ThreadId,
    pub pc: Pc,
    pub pieces: Vec<CopyPiece>,
    pub(super) effect: CopyEffect,
    pub(super) trigger: Trigger,
}

/// What becomes of the bytes on their way.
#[derive(Clone, Copy, Default)]
pub struct CopyEffect {
    /// The two bytes that are repeated where there is no source.
    pub fill: u16,
    /// This is applied to each element of the source.
    pub conversion: Option<LaneFunction>,
    /// This combines each element with the one at the destination.
    pub reduction: Option<LaneFunction>,
}

/// The wait that makes a copy take effect.
#[derive(Clone, Copy)]
pub enum Trigger {
    /// `age` counts the groups that the thread has committed since.
    Group { group: AsyncGroup, age: u32 },
    /// The copy counts these bytes off at the mbarrier with this offset.
    Bytes { mbarrier: u32, bytes: u32 },
    /// It stands for an arrival that follows the earlier copies of its thread, which is in the warp of this index.
    Arrival { mbarrier: u32, warp: u32 },
}

/// Carries out the pending copies of one block.
pub struct CopyEngine<'a, 'e, 'w> {
    pub block: &'a mut BlockMemory,
    pub env: &'a mut Env<'e, 'w>,
    /// See [`AsyncEnd::clock`].
    pub clock: u64,
}

impl Place {
    /// A shared address is given as its owner sees it.
    pub fn generic_address(self) -> u64 {
        match self {
            Place::Global(address) => address,
            Place::Shared { offset, .. } => window(Space::Shared) + SHARED_RESERVED + u64::from(offset),
        }
    }

    pub fn space(self) -> Space {
        if let Place::Global(_) = self { Space::Global } else { Space::Shared }
    }
}

impl CopyPiece {
    /// How far into the piece's destination a generic address lies, if it lies there.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        address.checked_sub(self.to?.generic_address()).filter(|&offset| offset < self.size.into())
    }
}

impl PendingCopy {
    /// The offset of the mbarrier that the copy signals.
    pub fn mbarrier(&self) -> Option<u32> {
        match self.trigger {
            Trigger::Group { .. } => None,
            Trigger::Bytes { mbarrier, .. } | Trigger::Arrival { mbarrier, .. } => Some(mbarrier),
        }
    }

    /// The copy's age, if it belongs to a group of this kind of one of the site's lanes.
    fn age_in(&mut self, site: &WarpSite<'_>, wanted: AsyncGroup) -> Option<&mut u32> {
        match &mut self.trigger {
            Trigger::Group { group, age } if *group == wanted && self.thread.lane.is_in(site.lanes) => Some(age),
            _ => None,
        }
    }
}

fn element_at(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

impl CopyEngine<'_, '_, '_> {
    fn shared(&mut self, rank: u32) -> &mut SharedMemory {
        if rank == self.block.rank {
            &mut self.block.shared
        } else {
            &mut self.env.worker.cluster_shared[rank as usize]
        }
    }

    pub fn add_to_group(&mut self, warp: u32, copy: PendingCopy) {
        let lists = &mut self.block.grouped_copies;
        lists.resize_with(lists.len().max(warp as usize + 1), Vec::new);
        lists[warp as usize].push(copy);
        if lists[warp as usize].len() == MAX_PENDING {
            self.finish_grouped(warp, |_| true);
        }
    }

    /// Adds a copy that signals an mbarrier in the block of this rank.
    pub fn add_signalling(&mut self, rank: u32, copy: PendingCopy) {
        self.shared(rank).signalling_copies.push(copy);
        if self.block.shared.signalling_copies.len() >= MAX_PENDING {
            self.finish_all();
        }
    }

    pub fn commit(&mut self, site: &WarpSite<'_>, group: AsyncGroup) {
        let copies = self.block.grouped_copies.get_mut(site.index as usize).into_iter().flatten();
        copies.filter_map(|copy| copy.age_in(site, group)).for_each(|age| *age += 1);
    }

    pub fn finish_groups(&mut self, site: &WarpSite<'_>, wait: AsyncWait) {
        self.finish_grouped(site.index, |copy| copy.age_in(site, wait.group).is_some_and(|age| *age > wait.leaves));
    }

    fn finish_grouped(&mut self, warp: u32, is_due: impl FnMut(&mut PendingCopy) -> bool) {
        let Some(copies) = self.block.grouped_copies.get_mut(warp as usize) else { return };
        let due: Vec<_> = copies.extract_if(.., is_due).collect();
        due.iter().for_each(|copy| self.finish(copy));
    }

    pub fn finish_signalling(&mut self, is_due: impl Fn(&PendingCopy) -> bool) {
        let due: Vec<_> = self.block.shared.signalling_copies.extract_if(.., |copy| is_due(copy)).collect();
        due.iter().for_each(|copy| self.finish(copy));
    }

    #[inline]
    pub fn finish_all(&mut self) {
        if !self.block.shared.signalling_copies.is_empty() {
            self.finish_signalling(|_| true);
        }
        (0..self.block.grouped_copies.len() as u32).for_each(|warp| self.finish_grouped(warp, |_| true));
    }

    fn finish(&mut self, copy: &PendingCopy) {
        let signal = match copy.trigger {
            Trigger::Group { .. } => None,
            Trigger::Bytes { mbarrier, bytes } => Some((mbarrier, 0, bytes.wrapping_neg())),
            Trigger::Arrival { mbarrier, warp } => {
                self.finish_grouped(warp, |earlier| {
                    let is_plain = matches!(earlier.trigger, Trigger::Group { group: AsyncGroup::Plain, .. });
                    is_plain && earlier.thread == copy.thread && earlier.id < copy.id
                });
                Some((mbarrier, 1, 0))
            }
        };
        let ends_phase = signal.is_some_and(|(offset, arrivals, bytes)| {
            let state = &mut self.block.shared.words[offset as usize / 8];
            let arrive = LaneFunction::plain(Operation::MbarrierArrive { drops: false }, Type::U64);
            let next = evaluate(arrive, [*state, arrivals, bytes.into(), 0]);
            (std::mem::replace(state, next) ^ next) >> mbarrier::PHASE == 1
        });
        let end = AsyncEnd { kernel: self.env.kernel, block: self.block.resident, copy, ends_phase, clock: self.clock };
        self.env.context.notify(|observer| observer.async_ended(&end));
        let mut bytes = Vec::new();
        for piece in &copy.pieces {
            self.read(piece, copy.effect, &mut bytes);
            piece.to.into_iter().for_each(|to| self.write(to, &bytes, copy.effect.reduction));
        }
        self.env.worker.activity.progressed = true;
    }

    fn read(&mut self, piece: &CopyPiece, effect: CopyEffect, bytes: &mut Vec<u8>) {
        bytes.resize(piece.size as usize, 0);
        match piece.from {
            None => {
                return bytes
                    .iter_mut()
                    .zip(effect.fill.to_le_bytes().iter().cycle())
                    .for_each(|(to, from)| *to = *from);
            }
            Some(Place::Global(address)) => self.env.context.memory.read(address, bytes),
            Some(Place::Shared { rank, offset }) => {
                bytes.copy_from_slice(&self.shared(rank).words.as_bytes()[offset as usize..][..piece.size as usize])
            }
        }
        let Some(conversion) = effect.conversion else { return };
        for element in bytes.chunks_mut(conversion.ty.size() as usize) {
            let converted = evaluate(conversion, [element_at(element), 0, 0, 0]);
            element.copy_from_slice(&converted.to_le_bytes()[..element.len()]);
        }
    }

    fn write(&mut self, to: Place, bytes: &[u8], reduction: Option<LaneFunction>) {
        let memory = self.env.context.memory;
        match (to, reduction) {
            (Place::Global(address), None) => memory.write(address, bytes),
            (Place::Global(start), Some(function)) => {
                let size = function.ty.size();
                memory.save_before_change(start, bytes.len() as u64);
                for (address, term) in (start..).step_by(size as usize).zip(bytes.chunks_exact(size as usize)) {
                    let span = MemorySpan::of_arena(memory.backing(address), address, size.into());
                    if let Some(element) = span.check(&[0; WARP_SIZE], size, self.env.worker.cpu) {
                        element.update(0, |old| evaluate(function, [old, element_at(term), 0, 0]));
                    }
                }
                memory.copy_to_program(start, bytes.len() as u64);
            }
            (Place::Shared { rank, offset }, _) => {
                let shared = self.shared(rank);
                let range = offset as usize..offset as usize + bytes.len();
                shared.assigned[range.start / 4..range.end.div_ceil(4)].fill(true);
                let target = &mut shared.words.as_mut_bytes()[range];
                let Some(function) = reduction else { return target.copy_from_slice(bytes) };
                let size = function.ty.size() as usize;
                for (element, term) in target.chunks_exact_mut(size).zip(bytes.chunks_exact(size)) {
                    let combined = evaluate(function, [element_at(element), element_at(term), 0, 0]);
                    element.copy_from_slice(&combined.to_le_bytes()[..size]);
                }
            }
        }
    }
}
