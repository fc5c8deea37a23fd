//! Notes which bits have been written, and moves labels between registers and memory.

use crate::access::{Strays, by_page, deed};
use crate::alarm::{Alarm, Party};
use crate::definedness::{Definedness, bits_of, width};
use crate::global::{Global, PAGE};
use crate::kinds::Kind;
use crate::labels::{Label, Row, Standing, Suspect};
use crate::launch::{Block, Launch};
use crate::shadow::{Shadow, words_of};
use crate::stack::unassigned_bits;
use std::ops::Range;
use warpstep_gpu_interface::{Direction, Extent, Mask, Owner, Space, WARP_SIZE, lanes};
use warpstep_virtual_gpu::ir::{Op, Operation, Reg, Src, TextureOp, Transfer};
use warpstep_virtual_gpu::{AccessEvent, Site};

/// Padding follows a member by at most this many bytes, or in a vector by four times as many.
const PADDING_REACH: u32 = 15;

/// An access that is being followed.
pub struct Follow<'a> {
    /// Lane 0 of the warp.
    pub party: Party,
    pub site: &'a Site<'a>,
    pub access: &'a AccessEvent<'a>,
    pub strays: &'a Strays,
    pub global: &'a mut Global,
}

/// One value that a lane loads or stores.
#[derive(Clone, Copy)]
pub struct Element {
    pub lane: usize,
    /// From the start of the access's region.
    pub offset: u32,
    pub address: u64,
    pub size: u32,
}

impl Element {
    pub fn of(access: &AccessEvent<'_>, lane: usize, index: usize, size: u32) -> Element {
        let offset = access.offsets[lane] + index as u32 * size;
        Element { lane, offset, address: access.start + u64::from(offset), size }
    }
}

#[inline(always)]
fn has_unwritten(shadow: &Shadow) -> bool {
    shadow.defined.unwritten_words > 0
}

impl Launch {
    #[inline(always)]
    pub fn follow_access(&mut self, mask: Mask, follow: &mut Follow<'_>) {
        let Follow { site, access, .. } = *follow;
        let has_labels = !self.warp(site).labels.is_empty();
        let may_be_unwritten =
            access.direction != Direction::Write && self.may_be_unwritten(mask, access, follow.global);
        if has_labels || may_be_unwritten || follow.strays.lanes != 0 {
            self.move_labels(mask, follow);
        } else if access.direction == Direction::Write {
            self.mark_written(mask, access, follow.global);
        }
    }

    #[inline(always)]
    fn mark_written(&mut self, mask: Mask, access: &AccessEvent<'_>, global: &mut Global) {
        let mark = |shadow: &mut Shadow, start: u64, lane: usize| {
            let offset = (access.address(lane) - start) as usize;
            words_of(offset..offset + access.size as usize)
                .for_each(|(word, bytes)| shadow.defined.set_written(word, bytes, true));
        };
        let shared = &mut self.blocks[access.owner].shared.shadow;
        match access.space {
            Space::Global => by_page(access, mask, global, has_unwritten, mark),
            Space::Shared if has_unwritten(shared) => lanes(mask).for_each(|lane| mark(shared, access.start, lane)),
            _ => {}
        }
    }

    /// A quick test of whether any of the words has an unwritten bit.
    #[inline(always)]
    fn may_be_unwritten(&self, mask: Mask, access: &AccessEvent<'_>, global: &mut Global) -> bool {
        let words = |offset: u32| offset as usize / 4..offset as usize / 4 + access.size.div_ceil(4) as usize;
        let is_unwritten = |shadow: &Shadow, offset: u32| words(offset).any(|word| shadow.defined.bytes.get(word) != 0);
        match access.space {
            Space::Shared => {
                let shadow = &self.blocks[access.owner].shared.shadow;
                has_unwritten(shadow) && access.offsets.iter().any(|&offset| is_unwritten(shadow, offset))
            }
            Space::Local => lanes(mask)
                .any(|lane| words(access.offsets[lane]).any(|word| access.stack.assigned[word] >> lane & 1 == 0)),
            Space::Global => {
                let mut any = false;
                by_page(access, mask, global, has_unwritten, |shadow, start, lane| {
                    any |= is_unwritten(shadow, (access.address(lane) - start) as u32);
                });
                any
            }
            _ => false,
        }
    }

    /// What is known of the shared or global memory around an element, and the element's offset in that.
    fn definedness<'a>(
        &'a mut self,
        element: Element,
        follow: &'a mut Follow<'_>,
    ) -> Option<(&'a mut Definedness, usize)> {
        match follow.access.space {
            Space::Shared => {
                Some((&mut self.blocks[follow.access.owner].shared.shadow.defined, element.offset as usize))
            }
            Space::Global => {
                Some((&mut follow.global.page(element.address / PAGE).defined, (element.address % PAGE) as usize))
            }
            _ => None,
        }
    }

    fn unwritten_bits(&mut self, element: Element, follow: &mut Follow<'_>) -> u64 {
        if follow.access.space == Space::Local {
            return unassigned_bits(follow.access, element.lane, element.offset, element.size);
        }
        self.definedness(element, follow).map_or(0, |(defined, offset)| defined.of_value(offset, element.size))
    }

    /// `by` is the atomic that has changed the element, if any. Bytes past the end of an allocation stay as they are.
    pub fn set_unwritten(&mut self, element: Element, bits: u64, by: Option<Operation>, follow: &mut Follow<'_>) {
        let stray = u64::from(bits_of(follow.strays.bytes[element.lane]));
        if let Some((defined, offset)) = self.definedness(element, follow) {
            let kept = defined.of_value(offset, element.size) & stray;
            defined.set_value(offset, element.size, bits & !stray | kept, by);
        }
    }

    /// Whether an unwritten element may be a structure's padding: it follows something written, in what looks like a copy.
    fn may_be_padding(&self, element: Element, Follow { site, access, global, .. }: &Follow<'_>) -> bool {
        let reach = if element.size < access.size { 4 * PADDING_REACH + 3 } else { PADDING_REACH };
        let before = element.offset.saturating_sub(reach) as usize..element.offset as usize;
        let shared = &self.blocks[access.owner].shared.shadow.defined;
        let follows_member = match access.space {
            Space::Shared => words_of(before).any(|(word, bytes)| !shared.of_word(word) & bits_of(bytes) != 0),
            Space::Local => words_of(before).any(|(word, _)| access.stack.assigned[word] >> element.lane & 1 == 1),
            _ => !global.is_unwritten(access.start + before.start as u64..element.address, None),
        };
        follows_member && self.sites.borrow().is_piece(site.at, access.op)
    }

    /// The label of what a lane reads.
    pub fn label_of(&mut self, element: Element, follow: &mut Follow<'_>) -> Label {
        let Follow { party, site, access, strays, .. } = *follow;
        let Element { lane, offset, address, size } = element;
        let stray = u64::from(bits_of(strays.bytes[lane]));
        let mut unwritten = self.unwritten_bits(element, follow) & !stray;
        let block = &self.blocks[site.block.slot];
        let mut held = None;
        match access.space {
            Space::Local => match block.warps[site.index as usize].labels.on_stack(access, lane, offset, size) {
                // The rest of a word whose bit-fields have been set is blamed on the load that reads it now.
                Label::Suspect(own) if own.standing == Standing::Padding && own.is_back_at(address) => {
                    unwritten |= own.bits
                }
                Label::Suspect(own) => held = Some(own),
                label if unwritten == 0 => return label,
                _ => {}
            },
            Space::Shared if access.owner == site.block.slot && unwritten != 0 => {
                if let Some(stored) = block.suspects.in_shared.get(&(offset as usize / 4)) {
                    return Suspect::read(stored.origin, unwritten | stray, address, stored.standing).label();
                }
            }
            _ => {}
        }
        let (kind, standing) = match unwritten {
            0 if stray == 0 => return held.map_or(Label::None, Suspect::label),
            0 => (Kind::OutOfBounds, Standing::Value),
            _ if unwritten != width(size) || self.may_be_padding(element, follow) => {
                (Kind::Uninitialised, Standing::Padding)
            }
            _ => (Kind::Uninitialised, Standing::Value),
        };
        let origin = self.blocks[site.block.slot].suspects.add(kind, party.lane(lane), || deed(access, lane, None));
        let own = Suspect::read(origin, unwritten | stray, address, standing);
        held.map_or(own, |held| held.join(own)).label()
    }

    /// The bits that storing a value leaves unwritten, and the suspect that the store makes use of, if any.
    pub fn outcome_of_store(
        &mut self,
        label: Label,
        element: Element,
        follow: &mut Follow<'_>,
    ) -> (u64, Option<Suspect>) {
        let all = width(element.size);
        let Some(suspect) = label.suspect().and_then(|suspect| suspect.within(all).suspect()) else { return (0, None) };
        match suspect.standing {
            _ if suspect.is_back_at(element.address) => (suspect.bits & self.unwritten_bits(element, follow), None),
            Standing::Value => (suspect.bits, Some(suspect)),
            Standing::Field(bits) if bits < 8 * element.size => (suspect.bits, Some(suspect)),
            // Padding that is copied by itself counts as written, since later copies may cut the structure otherwise.
            _ if suspect.bits == all => (0, None),
            _ => (suspect.bits, None),
        }
    }

    pub fn accuse_lane(&mut self, suspect: Option<Suspect>, lane: usize, follow: &Follow<'_>) {
        let suspects = &self.blocks[follow.site.block.slot].suspects;
        self.alarms.extend(suspect.map(|suspect| suspects.alarm(suspect, follow.party.lane(lane))));
    }

    #[inline(never)]
    fn move_labels(&mut self, mask: Mask, follow: &mut Follow<'_>) {
        self.check_address(follow.party, follow.site, follow.access);
        match follow.access.op {
            Op::Load(load) => self.follow_load(load, mask, follow),
            Op::Store(store) if follow.access.space == Space::Local => self.follow_local_store(store, mask, follow),
            Op::Store(store) => self.follow_store(store, mask, follow),
            Op::Atomic(atomic) => self.follow_atomic(atomic, mask, follow),
            Op::Texture(texture) => self.follow_texel(texture, mask, follow),
            _ => {}
        }
    }

    fn follow_load(&mut self, load: &Transfer<Option<Reg>>, mask: Mask, follow: &mut Follow<'_>) {
        let Follow { site, access, .. } = *follow;
        for (index, to) in load.values.iter().enumerate().filter_map(|(index, to)| Some((index, (*to)?))) {
            let mut row = [Label::None; WARP_SIZE];
            for lane in lanes(mask) {
                row[lane] = match self.label_of(Element::of(access, lane, index, load.ty.size()), follow) {
                    Label::Suspect(suspect) => Suspect { bits: load.ty.extend(suspect.bits), ..suspect }.label(),
                    label => label,
                };
            }
            self.warp(site).labels.set(site.frame.start.row(to), Some(&row), site.lanes);
        }
    }

    /// A texel that nothing has written makes all the results suspect. Their old labels are gone already.
    fn follow_texel(&mut self, texture: &TextureOp, mask: Mask, follow: &Follow<'_>) {
        let Follow { party, site, access, .. } = *follow;
        for lane in lanes(mask) {
            if follow.global.is_unwritten(access.address(lane)..access.address(lane) + u64::from(access.size), None) {
                let suspects = &mut self.blocks[site.block.slot].suspects;
                let origin = suspects.add(Kind::Uninitialised, party.lane(lane), || deed(access, lane, None));
                let row = [Suspect::computed(origin, u64::MAX).label(); WARP_SIZE];
                for &to in texture.to.iter().flatten() {
                    self.warp(site).labels.set(site.frame.start.row(to), Some(&row), 1 << lane);
                }
            }
        }
    }

    fn follow_local_store(&mut self, store: &Transfer<Src>, mask: Mask, Follow { site, access, .. }: &Follow<'_>) {
        let labels = &mut self.warp(site).labels;
        let size = store.ty.size();
        for (&value, index) in store.values.iter().zip(0..) {
            let row = labels.of(site.frame.start, value).copied();
            labels.store_on_stack(access, mask, index * size, size, row.as_ref());
            let may_be_printed = |lane: usize, label: Label| {
                let address = access.address(lane) + u64::from(index * size);
                label.suspect().filter(|own| own.standing != Standing::Padding && !own.is_back_at(address)).is_some()
            };
            if let Some(row) = row.filter(|row| lanes(mask).any(|lane| may_be_printed(lane, row[lane]))) {
                let printed =
                    std::array::from_fn(|lane| if may_be_printed(lane, row[lane]) { row[lane] } else { Label::None });
                labels.last_stored = Some((site.clock, Box::new(printed)));
            }
        }
    }

    /// A suspect that reaches global memory is used. In the block's shared memory it leaves its place unwritten, and
    /// keeps its label there.
    fn follow_store(&mut self, store: &Transfer<Src>, mask: Mask, follow: &mut Follow<'_>) {
        let Follow { site, access, .. } = *follow;
        let mut outcomes = Vec::new();
        for (index, &value) in store.values.iter().enumerate() {
            let Some(row): Option<Row> = self.warp(site).labels.of(site.frame.start, value).copied() else { continue };
            for lane in lanes(mask).filter(|&lane| row[lane].suspect().is_some()) {
                let element = Element::of(access, lane, index, store.ty.size());
                outcomes.push((element, self.outcome_of_store(row[lane], element, follow)));
            }
        }
        self.mark_written(mask, access, follow.global);
        let is_own_shared = access.space == Space::Shared && access.owner == site.block.slot;
        for (element, (unwritten, used)) in outcomes {
            let suspects = &mut self.blocks[site.block.slot].suspects;
            let is_nan = used.is_some_and(|used| suspects.is_nan(used));
            if is_own_shared {
                for (word, _) in words_of(element.offset as usize..(element.offset + element.size) as usize) {
                    match used {
                        Some(used) => suspects.in_shared.insert(word, used),
                        None => suspects.in_shared.remove(&word),
                    };
                }
            }
            if access.space == Space::Global || is_nan {
                self.accuse_lane(used, element.lane, follow);
            }
            if used.is_none() || is_own_shared {
                self.set_unwritten(element, unwritten, None, follow);
            }
        }
    }

    fn check_address(&mut self, party: Party, site: &Site<'_>, access: &AccessEvent<'_>) {
        let Block { warps, suspects, .. } = &self.blocks[site.block.slot];
        let base = access.op.address().and_then(|address| address.register());
        let Some(row) = base.and_then(|base| warps[site.index as usize].labels.of(site.frame.start, Src::Reg(base)))
        else {
            return;
        };
        suspects.accuse(Some(row), site.lanes, party, &mut self.alarms);
        for lane in lanes(if access.space == Space::Local { site.lanes } else { 0 }) {
            let Label::Array(index) = row[lane] else { continue };
            let Range { start, end } = suspects.arrays[index as usize].clone();
            let offset = access.offsets[lane];
            if offset < start || offset + access.size > end {
                let array = Extent {
                    start: start.into(),
                    size: (end - start).into(),
                    owner: Owner::Described("local array".into()),
                };
                self.alarms.push_back(Alarm {
                    kind: Kind::OutOfBounds,
                    party: party.lane(lane),
                    deed: deed(access, lane, Some(array)),
                    rival: None,
                });
            }
        }
    }
}
