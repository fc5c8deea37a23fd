//! Finds accesses out of bounds. The GPU itself faults on an access outside every allocation. This check adds the finer
//! bounds that the GPU does not know: those of each shared variable, each local array and each region of a pool.

use crate::access_record::AccessKind;
use crate::allocations::Allocations;
use crate::labels::Label;
use crate::launch::LaunchState;
use crate::masks::lanes_where;
use crate::report::FindingKind;
use crate::violation::{ThreadAction, ThreadAtSite, Violation};
use std::ops::Range;
use warpstep_gpu_interface::{
    AccessDirection, BadAccess, Extent, FaultCause, Mask, Owner, RegionKind, Space, WARP_SIZE, lanes,
};
use warpstep_interpreter::{AccessEvent, AsyncStart, Place, WarpSite};

/// The bytes of a warp's access that lie out of bounds, but that it may not need. An 8- or 16-bit atomic accesses the
/// whole word around its value, so such bytes are a finding only if their value is used.
#[derive(Default)]
pub struct Overhang {
    pub lanes: Mask,
    /// A mask of bytes for each lane.
    pub bytes: [u8; WARP_SIZE],
}

impl Overhang {
    /// Adds a lane whose access is partly out of bounds, and returns true, unless the lane is sure to need those bytes.
    /// `is_inside` is given the index of each byte of the access.
    #[cold]
    fn try_add(&mut self, access: &AccessEvent<'_>, lane: usize, is_inside: impl Fn(u32) -> bool) -> bool {
        let Some(needed) = access.op.needed_bytes(|source| access.registers.get(source, lane)) else { return false };
        let outside = (0..access.size).filter(|&byte| !is_inside(byte)).fold(0u8, |bytes, byte| bytes | 1 << byte);
        let is_allowed = outside & needed == 0 && outside.count_ones() < access.size;
        if is_allowed {
            self.lanes |= 1 << lane;
            self.bytes[lane] |= outside;
        }
        is_allowed
    }
}

impl LaunchState {
    /// Returns the lanes of `mask` whose access is in bounds, apart from the bytes that this adds to `overhang`.
    #[inline(always)]
    pub fn check_bounds(
        &mut self,
        first_thread: ThreadAtSite,
        mask: Mask,
        access: &AccessEvent<'_>,
        allocations: &Allocations,
        overhang: &mut Overhang,
    ) -> Mask {
        if access.overhang > 0 {
            lanes(mask)
                .for_each(|lane| _ = overhang.try_add(access, lane, |byte| byte < access.size - access.overhang));
        }
        match access.space {
            Space::Shared => self.check_shared_variables(first_thread, mask, access, overhang),
            Space::Global if allocations.has_pools() => {
                self.check_pools(first_thread, mask, access, allocations, overhang)
            }
            _ => mask,
        }
    }

    #[inline(always)]
    fn check_shared_variables(
        &mut self,
        first_thread: ThreadAtSite,
        mask: Mask,
        access: &AccessEvent<'_>,
        overhang: &mut Overhang,
    ) -> Mask {
        // The compiler reads the last elements of an array with a whole vector.
        let size = if access.size == 16 && access.direction == AccessDirection::Read { 1 } else { access.size };
        let valid_offsets = |bytes: &Range<u32>| (bytes.len() as u32 + 1).saturating_sub(size);
        let variable_at = |offset: u32| {
            self.shared_variables.iter().find(|bytes| offset.wrapping_sub(bytes.start) < valid_offsets(bytes))
        };
        // Usually all lanes use one variable.
        if let Some((start, count)) = variable_at(access.offsets[0]).map(|bytes| (bytes.start, valid_offsets(bytes)))
            && access.offsets.iter().fold(true, |all, offset| all & (offset.wrapping_sub(start) < count))
        {
            return mask;
        }
        let outside = lanes_where(mask, |&lane| {
            let offset = access.offsets[lane];
            let is_inside = |byte| self.shared_variables.iter().any(|bytes| bytes.contains(&(offset + byte)));
            variable_at(offset).is_none() && !overhang.try_add(access, lane, is_inside)
        });
        lanes(outside).for_each(|lane| self.add_bad_access(FindingKind::OutOfBounds, first_thread, access, lane, None));
        mask & !outside
    }

    fn check_pools(
        &mut self,
        first_thread: ThreadAtSite,
        mask: Mask,
        access: &AccessEvent<'_>,
        allocations: &Allocations,
        overhang: &mut Overhang,
    ) -> Mask {
        lanes_where(mask, |&lane| {
            let address = access.address(lane);
            let Some((kind, region)) = allocations.check_pool_access(address, access.size) else { return true };
            let is_inside = |byte| allocations.check_pool_access(address + u64::from(byte), 1).is_none();
            let is_allowed = overhang.try_add(access, lane, is_inside);
            if !is_allowed {
                self.add_bad_access(kind, first_thread, access, lane, Some(region));
            }
            is_allowed
        })
    }

    /// Checks that each piece of an asynchronous operation lies in shared variables, or in one region of a pool.
    pub fn check_piece_bounds(&mut self, site: &WarpSite<'_>, start: &AsyncStart<'_>, allocations: &Allocations) {
        let ends = start
            .pieces
            .iter()
            .flat_map(|piece| [(piece.from, AccessKind::Read, piece.size), (piece.to, AccessKind::Write, piece.size)]);
        for (place, kind, size) in ends.filter_map(|(place, kind, size)| Some((place?, kind, size))) {
            let is_inside = |bytes: &Range<u32>, offset: u32| bytes.start <= offset && offset + size <= bytes.end;
            let (finding, region) = match place {
                Place::Shared { offset, .. } if !self.shared_variables.iter().any(|bytes| is_inside(bytes, offset)) => {
                    (FindingKind::OutOfBounds, None)
                }
                Place::Global(address)
                    if let Some((finding, region)) = allocations.check_pool_access(address, size) =>
                {
                    (finding, Some(Box::new(region)))
                }
                _ => continue,
            };
            let action = ThreadAction::Access {
                kind,
                space: place.space(),
                address: place.generic_address(),
                size,
                meant_for: region,
            };
            let thread = self.first_thread(site).lane(start.lane);
            self.violations.push_back(Violation { kind: finding, thread, action, second_side: None });
        }
    }

    /// Checks an access through a pointer whose label names a local array.
    pub fn check_local_array_bounds(
        &mut self,
        first_thread: ThreadAtSite,
        site: &WarpSite<'_>,
        access: &AccessEvent<'_>,
    ) {
        if access.space != Space::Local {
            return;
        }
        let block = &self.blocks[site.block.slot];
        let Some(labels) = block.warps[site.index as usize].address_labels(site, access) else { return };
        for lane in lanes(site.lanes) {
            let Label::Array(index) = labels[lane] else { continue };
            let Range { start, end } = block.label_sources.arrays[index as usize].clone();
            let offset = access.offsets[lane];
            if offset < start || offset + access.size > end {
                let owner = Owner::Unnamed(RegionKind::LocalArray);
                let array = Extent { start: start.into(), size: (end - start).into(), owner };
                self.violations.push_back(Violation {
                    kind: FindingKind::OutOfBounds,
                    thread: first_thread.lane(lane),
                    action: ThreadAction::access(access, lane, Some(array)),
                    second_side: None,
                });
            }
        }
    }

    /// Raises a violation for an access on which the GPU faults.
    pub fn add_faulting_access(&mut self, site: &WarpSite<'_>, lane: usize, cause: &FaultCause, access: &BadAccess) {
        self.violations.push_back(Violation {
            kind: FindingKind::of_fault(cause),
            thread: self.first_thread(site).lane(lane),
            action: ThreadAction::FaultingAccess(access.clone().into()),
            second_side: None,
        });
    }

    #[cold]
    fn add_bad_access(
        &mut self,
        kind: FindingKind,
        first_thread: ThreadAtSite,
        access: &AccessEvent<'_>,
        lane: usize,
        meant_for: Option<Extent>,
    ) {
        let action = ThreadAction::access(access, lane, meant_for);
        self.violations.push_back(Violation { kind, thread: first_thread.lane(lane), action, second_side: None });
    }
}
