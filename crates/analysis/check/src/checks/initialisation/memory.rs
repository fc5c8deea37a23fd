//! Tracks uninitialised bits through loads and stores. A load of such bits taints its register, and a store marks its
//! bytes as written.

use crate::checks::bounds::Overhang;
use crate::code::is_part_of_struct_copy;
use crate::labels::stack::unassigned_bits;
use crate::labels::{Label, LabelRow, Taint, TaintRole};
use crate::launch::LaunchState;
use crate::report::FindingKind;
use crate::shadow::definedness::{Definedness, bits_of_bytes, value_mask};
use crate::shadow::global::{GlobalShadow, PAGE};
use crate::shadow::region::RegionShadow;
use crate::shadow::words_of;
use crate::violation::{ThreadAction, ThreadAtSite};
use warpstep_gpu_interface::{AccessDirection, Mask, Space, WARP_SIZE, lanes};
use warpstep_interpreter::{AccessEvent, WarpSite};
use warpstep_ir::{MemoryAccess, Op, Operation, Reg, Src, TextureOp};

/// A structure's padding follows a member by at most this many bytes. In a vector load it may be four times as far.
const MAX_PADDING: u32 = 15;

/// A warp's access, with the state that tracking it needs.
pub struct TrackedAccess<'a> {
    /// Lane 0 of the warp.
    pub first_thread: ThreadAtSite,
    pub site: &'a WarpSite<'a>,
    pub access: &'a AccessEvent<'a>,
    pub overhang: &'a Overhang,
    pub global: &'a mut GlobalShadow,
}

/// One value that a lane loads or stores.
#[derive(Clone, Copy)]
pub struct LaneElement {
    pub lane: usize,
    /// The offset from the start of the access's region.
    pub offset: u32,
    pub address: u64,
    pub size: u32,
}

impl LaneElement {
    /// Element `index` of a lane's vector, whose elements have `size` bytes.
    pub fn of(access: &AccessEvent<'_>, lane: usize, index: usize, size: u32) -> LaneElement {
        let offset = access.offsets[lane] + index as u32 * size;
        LaneElement { lane, offset, address: access.start + u64::from(offset), size }
    }
}

#[inline(always)]
fn has_unwritten(shadow: &RegionShadow) -> bool {
    shadow.definedness.unwritten_words > 0
}

impl LaunchState {
    /// This is quick unless the warp has labels, or reads memory that may be uninitialised.
    #[inline(always)]
    pub fn track_access(&mut self, mask: Mask, tracked: &mut TrackedAccess<'_>) {
        let TrackedAccess { site, access, .. } = *tracked;
        let has_labels = !self.warp(site).labels.is_empty();
        let may_be_unwritten =
            access.direction != AccessDirection::Write && self.may_be_unwritten(mask, access, tracked.global);
        if has_labels || may_be_unwritten || tracked.overhang.lanes != 0 {
            self.move_labels(mask, tracked);
        } else if access.direction == AccessDirection::Write {
            self.mark_written(mask, access, tracked.global);
        }
    }

    #[inline(always)]
    fn mark_written(&mut self, mask: Mask, access: &AccessEvent<'_>, global: &mut GlobalShadow) {
        let mark = |shadow: &mut RegionShadow, start: u64, lane: usize| {
            let offset = (access.address(lane) - start) as usize;
            words_of(offset..offset + access.size as usize)
                .for_each(|(word, bytes)| shadow.definedness.set_written(word, bytes, true));
        };
        let shared = &mut self.blocks[access.owner].shared.region;
        match access.space {
            Space::Global => global.for_each_lane(access, mask, has_unwritten, mark),
            Space::Shared if has_unwritten(shared) => lanes(mask).for_each(|lane| mark(shared, access.start, lane)),
            _ => {}
        }
    }

    /// Tests quickly whether any of the accessed words has an unwritten bit.
    #[inline(always)]
    fn may_be_unwritten(&self, mask: Mask, access: &AccessEvent<'_>, global: &mut GlobalShadow) -> bool {
        let words = |offset: u32| offset as usize / 4..offset as usize / 4 + access.size.div_ceil(4) as usize;
        let is_unwritten = |shadow: &RegionShadow, offset: u32| {
            words(offset).any(|word| shadow.definedness.unwritten_bytes.get(word) != 0)
        };
        match access.space {
            Space::Shared => {
                let shadow = &self.blocks[access.owner].shared.region;
                has_unwritten(shadow) && access.offsets.iter().any(|&offset| is_unwritten(shadow, offset))
            }
            Space::Local => lanes(mask)
                .any(|lane| words(access.offsets[lane]).any(|word| access.stack.assigned[word] >> lane & 1 == 0)),
            Space::Global => {
                let mut any = false;
                global.for_each_lane(access, mask, has_unwritten, |shadow, start, lane| {
                    any |= is_unwritten(shadow, (access.address(lane) - start) as u32);
                });
                any
            }
            _ => false,
        }
    }

    /// The definedness of the shared memory or the global page around an element, and the element's offset in that.
    fn definedness<'a>(
        &'a mut self,
        element: LaneElement,
        tracked: &'a mut TrackedAccess<'_>,
    ) -> Option<(&'a mut Definedness, usize)> {
        match tracked.access.space {
            Space::Shared => {
                Some((&mut self.blocks[tracked.access.owner].shared.region.definedness, element.offset as usize))
            }
            Space::Global => {
                Some((&mut tracked.global.page(element.address / PAGE).definedness, (element.address % PAGE) as usize))
            }
            _ => None,
        }
    }

    fn unwritten_bits(&mut self, element: LaneElement, tracked: &mut TrackedAccess<'_>) -> u64 {
        if tracked.access.space == Space::Local {
            return unassigned_bits(tracked.access, element.lane, element.offset, element.size);
        }
        self.definedness(element, tracked)
            .map_or(0, |(definedness, offset)| definedness.unwritten_bits(offset, element.size))
    }

    /// Sets the unwritten bits of an element. `atomic` is the operation that has changed it, if any. The bytes past
    /// the end of an allocation stay as they are.
    pub(super) fn set_unwritten(
        &mut self,
        element: LaneElement,
        bits: u64,
        atomic: Option<Operation>,
        tracked: &mut TrackedAccess<'_>,
    ) {
        let overhanging = u64::from(bits_of_bytes(tracked.overhang.bytes[element.lane]));
        if let Some((definedness, offset)) = self.definedness(element, tracked) {
            let kept = definedness.unwritten_bits(offset, element.size) & overhanging;
            definedness.set_unwritten_bits(offset, element.size, bits & !overhanging | kept, atomic);
        }
    }

    /// Whether an unwritten element may be a structure's padding, because it follows written bytes in what looks like
    /// a copy.
    fn may_be_padding(
        &self,
        element: LaneElement,
        TrackedAccess { site, access, global, .. }: &TrackedAccess<'_>,
    ) -> bool {
        let distance = if element.size < access.size { 4 * MAX_PADDING + 3 } else { MAX_PADDING };
        let before = element.offset.saturating_sub(distance) as usize..element.offset as usize;
        let shared = &self.blocks[access.owner].shared.region.definedness;
        let follows_member = match access.space {
            Space::Shared => {
                words_of(before).any(|(word, bytes)| !shared.unwritten_bits_of_word(word) & bits_of_bytes(bytes) != 0)
            }
            Space::Local => words_of(before).any(|(word, _)| access.stack.assigned[word] >> element.lane & 1 == 1),
            _ => !global.is_unwritten(access.start + before.start as u64..element.address, None),
        };
        follows_member && is_part_of_struct_copy(&site.kernel.program, site.at, access.op)
    }

    pub(super) fn label_of_read(&mut self, element: LaneElement, tracked: &mut TrackedAccess<'_>) -> Label {
        let TrackedAccess { first_thread, site, access, overhang, .. } = *tracked;
        let LaneElement { lane, offset, address, size } = element;
        let overhanging = u64::from(bits_of_bytes(overhang.bytes[lane]));
        let mut unwritten = self.unwritten_bits(element, tracked) & !overhanging;
        let block = &self.blocks[site.block.slot];
        let mut stored_taint = None;
        match access.space {
            Space::Local => match block.warps[site.index as usize].labels.on_stack(access, lane, offset, size) {
                // The unwritten rest of a word with bit-fields is reported at this load, and not at the one that set a
                // field.
                Label::Taint(own) if own.role == TaintRole::Padding && own.is_unchanged_at(address) => {
                    unwritten |= own.bits
                }
                Label::Taint(own) => stored_taint = Some(own),
                label if unwritten == 0 => return label,
                _ => {}
            },
            Space::Shared if access.owner == site.block.slot && unwritten != 0 => {
                if let Some(stored) = block.label_sources.in_shared.get(&(offset as usize / 4)) {
                    return Taint::read(stored.origin, unwritten | overhanging, address, stored.role).label();
                }
            }
            _ => {}
        }
        let (kind, role) = match unwritten {
            0 if overhanging == 0 => return stored_taint.map_or(Label::None, Taint::label),
            0 => (FindingKind::OutOfBounds, TaintRole::Value),
            _ if unwritten != value_mask(size) || self.may_be_padding(element, tracked) => {
                (FindingKind::Uninitialised, TaintRole::Padding)
            }
            _ => (FindingKind::Uninitialised, TaintRole::Value),
        };
        let origin = self.blocks[site.block.slot]
            .label_sources
            .add_origin(kind, first_thread.lane(lane), || ThreadAction::access(access, lane, None));
        let own = Taint::read(origin, unwritten | overhanging, address, role);
        stored_taint.map_or(own, |stored_taint| stored_taint.join(own)).label()
    }

    /// Returns the bits that storing a value leaves unwritten, and the taint that the store counts as using, if any.
    pub(super) fn outcome_of_store(
        &mut self,
        label: Label,
        element: LaneElement,
        tracked: &mut TrackedAccess<'_>,
    ) -> (u64, Option<Taint>) {
        let all = value_mask(element.size);
        let Some(taint) = label.taint().and_then(|taint| taint.masked(all).taint()) else { return (0, None) };
        match taint.role {
            _ if taint.is_unchanged_at(element.address) => (taint.bits & self.unwritten_bits(element, tracked), None),
            TaintRole::Value => (taint.bits, Some(taint)),
            TaintRole::Field(bits) if bits < 8 * element.size => (taint.bits, Some(taint)),
            // Padding that is copied by itself counts as written, since later copies may cut the structure otherwise.
            _ if taint.bits == all => (0, None),
            _ => (taint.bits, None),
        }
    }

    pub(super) fn report_use(&mut self, taint: Option<Taint>, lane: usize, tracked: &TrackedAccess<'_>) {
        let label_sources = &self.blocks[tracked.site.block.slot].label_sources;
        self.violations
            .extend(taint.map(|taint| label_sources.violation_for_use(taint, tracked.first_thread.lane(lane))));
    }

    #[inline(never)]
    fn move_labels(&mut self, mask: Mask, tracked: &mut TrackedAccess<'_>) {
        let TrackedAccess { first_thread, site, access, .. } = *tracked;
        self.check_local_array_bounds(first_thread, site, access);
        let block = &self.blocks[site.block.slot];
        let address_labels = block.warps[site.index as usize].address_labels(site, access);
        block.label_sources.report_uses(address_labels, site.lanes, first_thread, &mut self.violations);
        match access.op {
            Op::Load(load) => self.track_load(load, mask, tracked),
            Op::Store(store) if access.space == Space::Local => self.track_local_store(store, mask, tracked),
            Op::Store(store) => self.track_store(store, mask, tracked),
            Op::Atomic(atomic) => self.track_atomic(atomic, mask, tracked),
            Op::Texture(texture) => self.track_texel(texture, mask, tracked),
            _ => {}
        }
    }

    fn track_load(&mut self, load: &MemoryAccess<Option<Reg>>, mask: Mask, tracked: &mut TrackedAccess<'_>) {
        let TrackedAccess { site, access, .. } = *tracked;
        for (index, to) in load.values.iter().enumerate().filter_map(|(index, to)| Some((index, (*to)?))) {
            let mut row = [Label::None; WARP_SIZE];
            for lane in lanes(mask) {
                row[lane] = match self.label_of_read(LaneElement::of(access, lane, index, load.ty.size()), tracked) {
                    Label::Taint(taint) => Taint { bits: load.ty.extend(taint.bits), ..taint }.label(),
                    label => label,
                };
            }
            self.warp(site).labels.set(site.frame.start.row(to), Some(&row), site.lanes);
        }
    }

    /// An uninitialised texel taints all the results. Their old labels have been cleared already.
    fn track_texel(&mut self, texture: &TextureOp, mask: Mask, tracked: &TrackedAccess<'_>) {
        let TrackedAccess { first_thread, site, access, .. } = *tracked;
        for lane in lanes(mask) {
            if tracked.global.is_unwritten(access.address(lane)..access.address(lane) + u64::from(access.size), None) {
                let label_sources = &mut self.blocks[site.block.slot].label_sources;
                let origin = label_sources.add_origin(FindingKind::Uninitialised, first_thread.lane(lane), || {
                    ThreadAction::access(access, lane, None)
                });
                let row = [Taint::computed(origin, u64::MAX).label(); WARP_SIZE];
                for &to in texture.to.iter().flatten() {
                    self.warp(site).labels.set(site.frame.start.row(to), Some(&row), 1 << lane);
                }
            }
        }
    }

    fn track_local_store(
        &mut self,
        store: &MemoryAccess<Src>,
        mask: Mask,
        TrackedAccess { site, access, .. }: &TrackedAccess<'_>,
    ) {
        let labels = &mut self.warp(site).labels;
        let size = store.ty.size();
        for (&value, index) in store.values.iter().zip(0..) {
            let row = labels.of(site.frame.start, value).copied();
            labels.store_on_stack(access, mask, index * size, size, row.as_ref());
            let may_be_printed = |lane: usize, label: Label| {
                let address = access.address(lane) + u64::from(index * size);
                label.taint().filter(|own| own.role != TaintRole::Padding && !own.is_unchanged_at(address)).is_some()
            };
            if let Some(row) = row.filter(|row| lanes(mask).any(|lane| may_be_printed(lane, row[lane]))) {
                let printed =
                    std::array::from_fn(|lane| if may_be_printed(lane, row[lane]) { row[lane] } else { Label::None });
                labels.last_stored = Some((site.clock, Box::new(printed)));
            }
        }
    }

    /// A tainted value that reaches global memory counts as used. In the block's own shared memory, it leaves its
    /// bytes unwritten and keeps its label.
    fn track_store(&mut self, store: &MemoryAccess<Src>, mask: Mask, tracked: &mut TrackedAccess<'_>) {
        let TrackedAccess { site, access, .. } = *tracked;
        let mut outcomes = Vec::new();
        for (index, &value) in store.values.iter().enumerate() {
            let Some(row): Option<LabelRow> = self.warp(site).labels.of(site.frame.start, value).copied() else {
                continue;
            };
            for lane in lanes(mask).filter(|&lane| row[lane].taint().is_some()) {
                let element = LaneElement::of(access, lane, index, store.ty.size());
                outcomes.push((element, self.outcome_of_store(row[lane], element, tracked)));
            }
        }
        self.mark_written(mask, access, tracked.global);
        let is_own_shared = access.space == Space::Shared && access.owner == site.block.slot;
        for (element, (unwritten, used)) in outcomes {
            let label_sources = &mut self.blocks[site.block.slot].label_sources;
            let is_nan = used.is_some_and(|used| label_sources.is_nan(used));
            if is_own_shared {
                for (word, _) in words_of(element.offset as usize..(element.offset + element.size) as usize) {
                    match used {
                        Some(used) => label_sources.in_shared.insert(word, used),
                        None => label_sources.in_shared.remove(&word),
                    };
                }
            }
            if access.space == Space::Global || is_nan {
                self.report_use(used, element.lane, tracked);
            }
            if used.is_none() || is_own_shared {
                self.set_unwritten(element, unwritten, None, tracked);
            }
        }
    }
}
