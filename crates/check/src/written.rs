//! Notes which bytes have been written, and moves labels between registers and memory.

use crate::access::{by_page, deed};
use crate::alarm::{Alarm, Party};
use crate::global::Global;
use crate::kinds::Kind;
use crate::labels::{Label, Row, STACK};
use crate::lanes_where;
use crate::launch::{Block, Launch};
use crate::shadow::{Shadow, words_of};
use std::ops::Range;
use warpstep_gpu::{Direction, Extent, Mask, Owner, Space, lanes};
use warpstep_virtual_gpu::ir::{Op, Operation, Src};
use warpstep_virtual_gpu::{AccessEvent, Site};

/// Padding follows a member by at most this many bytes, or in a vector by four times as many.
const PADDING_REACH: u32 = 15;

/// The bytes of one of a lane's values, from the start of the access's region.
fn element(access: &AccessEvent<'_>, lane: usize, index: usize, size: u32) -> Range<usize> {
    let start = access.offsets[lane] as usize + index * size as usize;
    start..start + size as usize
}

#[inline(always)]
fn has_unwritten(shadow: &Shadow) -> bool {
    shadow.unwritten_words > 0
}

impl Launch {
    #[inline(always)]
    pub fn follow_access(
        &mut self,
        party: Party,
        mask: Mask,
        site: &Site<'_>,
        access: &AccessEvent<'_>,
        global: &mut Global,
    ) {
        let has_labels = !self.blocks[site.block.slot].warps[site.index as usize].labels.is_empty();
        let may_be_unwritten = access.direction != Direction::Write && self.may_be_unwritten(mask, access, global);
        if has_labels || may_be_unwritten {
            self.move_labels(party, mask, site, access, global);
        }
        if access.direction == Direction::Read || (access.direction == Direction::Atomic && !may_be_unwritten) {
            return;
        }
        let bytes = |lane: usize, start: u64| {
            words_of(
                (access.address(lane) - start) as usize..(access.address(lane) - start) as usize + access.size as usize,
            )
        };
        match access.space {
            Space::Global => by_page(access, mask, global, has_unwritten, |shadow, start, lane| {
                bytes(lane, start).for_each(|(word, bytes)| shadow.set_written(word, bytes, true))
            }),
            Space::Shared if self.blocks[access.owner].shared.shadow.unwritten_words > 0 => {
                let shared = &mut self.blocks[access.owner].shared;
                lanes(mask)
                    .flat_map(|lane| bytes(lane, access.start))
                    .for_each(|(word, bytes)| shared.shadow.set_written(word, bytes, true));
            }
            _ => {}
        }
        if has_labels {
            self.store_in_shared(mask, site, access);
        }
    }

    /// A quick test of whether any of the words has an unwritten byte.
    #[inline(always)]
    fn may_be_unwritten(&self, mask: Mask, access: &AccessEvent<'_>, global: &mut Global) -> bool {
        let words = |offset: u32| offset as usize / 4..offset as usize / 4 + access.size.div_ceil(4) as usize;
        match access.space {
            Space::Shared => {
                let shared = &self.blocks[access.owner].shared;
                shared.shadow.unwritten_words > 0
                    && access
                        .offsets
                        .iter()
                        .any(|&offset| words(offset).any(|word| shared.shadow.unwritten.get(word) != 0))
            }
            Space::Local => lanes(mask)
                .any(|lane| words(access.offsets[lane]).any(|word| access.stack.assigned[word] >> lane & 1 == 0)),
            Space::Global => {
                let mut any = false;
                by_page(access, mask, global, has_unwritten, |shadow, start, lane| {
                    any |= words((access.address(lane) - start) as u32).any(|word| shadow.unwritten.get(word) != 0);
                });
                any
            }
            _ => false,
        }
    }

    fn is_unwritten(&self, access: &AccessEvent<'_>, lane: usize, bytes: Range<usize>, global: &Global) -> bool {
        let shadow = &self.blocks[access.owner].shared.shadow;
        match access.space {
            Space::Shared => words_of(bytes).all(|(word, bytes)| shadow.unwritten.get(word) & bytes == bytes),
            Space::Local => words_of(bytes).all(|(word, _)| access.stack.assigned[word] >> lane & 1 == 0),
            Space::Global => global.is_unwritten(access.start + bytes.start as u64..access.start + bytes.end as u64),
            _ => false,
        }
    }

    /// The label of what a lane reads.
    fn label_of(
        &mut self,
        party: Party,
        site: &Site<'_>,
        access: &AccessEvent<'_>,
        lane: usize,
        bytes: Range<usize>,
        global: &Global,
    ) -> Label {
        let block = &self.blocks[site.block.slot];
        let held = match access.space {
            Space::Local => block.warps[site.index as usize].labels.row((STACK, bytes.start / 4)).map(|row| row[lane]),
            Space::Shared if access.owner == site.block.slot => {
                block.suspects.in_shared.get(&(bytes.start / 4)).copied()
            }
            _ => None,
        };
        if !self.is_unwritten(access, lane, bytes.clone(), global) {
            return held.filter(|_| access.space == Space::Local).unwrap_or_default();
        }
        if let Some(label) = held.filter(|_| access.space == Space::Shared) {
            return label;
        }
        let reach = if bytes.len() < access.size as usize { 4 * PADDING_REACH + 3 } else { PADDING_REACH };
        let follows_member =
            !self.is_unwritten(access, lane, bytes.start.saturating_sub(reach as usize)..bytes.end, global);
        let label = if follows_member && self.sites.borrow().is_piece(site.at, access.op) {
            Label::Padding
        } else {
            Label::Suspect
        };
        label(
            self.blocks[site.block.slot]
                .suspects
                .add(Kind::Uninitialised, party.lane(lane), || deed(access, lane, None)),
        )
    }

    #[inline(never)]
    fn move_labels(&mut self, party: Party, mask: Mask, site: &Site<'_>, access: &AccessEvent<'_>, global: &Global) {
        let (slot, warp, frame) = (site.block.slot, site.index as usize, site.frame.start);
        self.check_address(party, site, access);
        let read = |launch: &mut Launch, index: usize, size: u32| {
            let mut row = Row::default();
            lanes(mask).for_each(|lane| {
                row[lane] = launch.label_of(party, site, access, lane, element(access, lane, index, size), global)
            });
            row
        };
        match access.op {
            Op::Load(load) => {
                for (index, to) in load.values.iter().enumerate().filter_map(|(index, to)| Some((index, (*to)?))) {
                    let row = read(self, index, load.ty.size());
                    self.blocks[slot].warps[warp].labels.set(frame.row(to), Some(&row), site.lanes);
                }
            }
            Op::Atomic(atomic) => {
                let (old, is_exchange) = (read(self, 0, access.size), atomic.function.operation == Operation::Exchange);
                let Block { warps, suspects, .. } = &mut self.blocks[slot];
                for row in atomic
                    .operands
                    .iter()
                    .map(|&operand| warps[warp].labels.of(frame, operand))
                    .chain([(!is_exchange).then_some(&old)])
                {
                    suspects.accuse(row, mask, party, &mut self.alarms);
                }
                atomic
                    .to
                    .into_iter()
                    .for_each(|to| warps[warp].labels.set(frame.row(to), is_exchange.then_some(&old), site.lanes));
            }
            Op::Store(store) => {
                let Block { warps, suspects, .. } = &mut self.blocks[slot];
                let labels = &mut warps[warp].labels;
                for (index, &value) in store.values.iter().enumerate() {
                    let row = labels
                        .of(frame, value)
                        .map(|row| row.map(|label| if let Label::Padding(_) = label { Label::None } else { label }));
                    if access.space != Space::Local {
                        let leaves = |lane: &usize| {
                            access.space == Space::Global || row.is_some_and(|row| suspects.is_nan(row[*lane]))
                        };
                        suspects.accuse(row.as_ref(), lanes_where(mask, leaves), party, &mut self.alarms);
                        continue;
                    }
                    // A word keeps one label, so that of a smaller value would spread to its neighbours.
                    let kept = row.filter(|_| store.ty.size() >= 4);
                    let is_uniform = access.offsets.iter().all(|&offset| offset == access.offsets[0]);
                    for (lane, among) in lanes(mask)
                        .map(|lane| (lane, if is_uniform { mask } else { 1 << lane }))
                        .take(if is_uniform { 1 } else { 32 })
                    {
                        words_of(element(access, lane, index, store.ty.size()))
                            .for_each(|(word, _)| labels.set((STACK, word), kept.as_ref(), among));
                    }
                    if let Some(row) = row.filter(|row| row.iter().any(|label| label.suspect().is_some())) {
                        labels.last_stored = Some((site.clock, row.into()));
                    }
                }
            }
            _ => {}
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
            let (Range { start, end }, offset) = (suspects.arrays[index as usize].clone(), access.offsets[lane]);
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

    /// A suspect leaves its place in shared memory unwritten, and keeps its label there.
    #[inline(never)]
    fn store_in_shared(&mut self, mask: Mask, site: &Site<'_>, access: &AccessEvent<'_>) {
        let (Op::Store(store), Space::Shared, true) = (access.op, access.space, access.owner == site.block.slot) else {
            return;
        };
        let Block { warps, suspects, shared, .. } = &mut self.blocks[site.block.slot];
        for (index, &value) in store.values.iter().enumerate() {
            let Some(row) = warps[site.index as usize].labels.of(site.frame.start, value) else { continue };
            for lane in lanes(mask).filter(|&lane| matches!(row[lane], Label::Suspect(_))) {
                for (word, bytes) in words_of(element(access, lane, index, store.ty.size())) {
                    shared.shadow.set_written(word, bytes, false);
                    suspects.in_shared.insert(word, row[lane]);
                }
            }
        }
    }
}
