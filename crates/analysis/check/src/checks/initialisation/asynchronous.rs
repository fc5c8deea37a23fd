//! Tracks uninitialised bits through asynchronous copies, and through the factors that a product reads in shared memory.

use crate::access_record::AccessKind;
use crate::labels::{LabelRow, Taint};
use crate::launch::LaunchState;
use crate::report::FindingKind;
use crate::shadow::global::{GlobalShadow, PAGE};
use crate::shadow::words_of;
use crate::violation::ThreadAction;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{Mask, Space};
use warpstep_interpreter::{AsyncStart, Place, SharedFactor, WarpSite, window};
use warpstep_ir::{CHUNK_BYTES, MatrixProduct, Op};

impl LaunchState {
    pub fn track_async(&mut self, site: &WarpSite<'_>, start: &AsyncStart<'_>, global: &mut GlobalShadow) {
        match &site.instr().op {
            Op::MatrixProduct(product) if self.checks(site.block) => {
                self.track_shared_factors(product, site, start, global)
            }
            Op::AsyncCopy(copy) if copy.reduction.is_none() => {
                for piece in start.pieces {
                    let source = piece.from.filter(|_| self.checks(site.block));
                    let unwritten = source.map(|from| self.unwritten_bytes(site, from, piece.size, global));
                    let unwritten = unwritten.unwrap_or_default();
                    piece.to.into_iter().for_each(|to| self.write_piece(site, to, piece.size, &unwritten, global));
                }
            }
            _ => {}
        }
    }

    /// The bytes of a range that have unwritten bits, each as its offset in the range and those bits.
    fn unwritten_bytes(
        &mut self,
        site: &WarpSite<'_>,
        place: Place,
        size: u32,
        global: &GlobalShadow,
    ) -> Vec<(usize, u8)> {
        let (start, slot) = match place {
            Place::Global(address) => (address as usize, None),
            Place::Shared { rank, offset } => (offset as usize, Some(self.slot_of_rank(site, rank))),
        };
        let page_words = PAGE as usize / 4;
        let mut found = Vec::new();
        for (word, bytes) in words_of(start..start + size as usize) {
            let bits = match slot {
                Some(slot) => self.blocks[slot].shared.region.definedness.unwritten_bits_of_word(word),
                None => global.unwritten_bits((word / page_words) as u64, word % page_words),
            };
            let unwritten =
                bits.to_le_bytes().into_iter().enumerate().filter(|&(byte, bits)| bits != 0 && bytes >> byte & 1 == 1);
            found.extend(unwritten.map(|(byte, bits)| (word * 4 + byte - start, bits)));
        }
        found
    }

    fn write_piece(
        &mut self,
        site: &WarpSite<'_>,
        to: Place,
        size: u32,
        unwritten: &[(usize, u8)],
        global: &mut GlobalShadow,
    ) {
        match to {
            Place::Global(start) => {
                global.set_written(start..start + u64::from(size), true);
                for &(byte, bits) in unwritten {
                    let address = start + byte as u64;
                    global.page(address / PAGE).definedness.set_unwritten_bits(
                        (address % PAGE) as usize,
                        1,
                        bits.into(),
                        None,
                    );
                }
            }
            Place::Shared { rank, offset } => {
                let slot = self.slot_of_rank(site, rank);
                let block = &mut self.blocks[slot];
                let bytes = offset as usize..(offset + size) as usize;
                if !block.label_sources.in_shared.is_empty() {
                    words_of(bytes.clone()).for_each(|(word, _)| _ = block.label_sources.in_shared.remove(&word));
                }
                let definedness = &mut block.shared.region.definedness;
                definedness.set_range_written(bytes.clone(), true);
                unwritten
                    .iter()
                    .for_each(|&(byte, bits)| definedness.set_unwritten_bits(bytes.start + byte, 1, bits.into(), None));
            }
        }
    }

    /// Taints the rows and columns of the result that an unwritten element of a factor goes into.
    fn track_shared_factors(
        &mut self,
        product: &MatrixProduct,
        site: &WarpSite<'_>,
        start: &AsyncStart<'_>,
        global: &GlobalShadow,
    ) {
        if self.blocks[site.block.slot].shared.region.definedness.unwritten_words == 0 {
            return;
        }
        let mut origins = [vec![None; product.result.rows], vec![None; product.result.columns]];
        for (which, origins) in origins.iter_mut().enumerate() {
            let Some(factor) = SharedFactor::of(product, which, site.index, start.registers) else { continue };
            for (row, _, address) in factor.chunks() {
                let offset = address.wrapping_sub(SHARED_RESERVED as u32);
                if !self.shared_variables.iter().any(|bytes| bytes.contains(&offset)) {
                    continue;
                }
                for (byte, _) in
                    self.unwritten_bytes(site, Place::Shared { rank: start.keeper, offset }, CHUNK_BYTES, global)
                {
                    let thread = self.first_thread(site);
                    let address = window(Space::Shared) + u64::from(address);
                    let action = || ThreadAction::Access {
                        kind: AccessKind::Read,
                        space: Space::Shared,
                        address,
                        size: CHUNK_BYTES,
                        meant_for: None,
                    };
                    let label_sources = &mut self.blocks[site.block.slot].label_sources;
                    origins[row + if factor.is_transposed { byte / 2 } else { 0 }]
                        .get_or_insert_with(|| label_sources.add_origin(FindingKind::Uninitialised, thread, action));
                }
            }
        }
        if origins.iter().flatten().all(Option::is_none) {
            return;
        }
        let labels = &mut self.warp(site).labels;
        let element = product.result.element;
        for index in 0..product.result.per_lane() {
            let to = site.frame.start.row(product.to[index / element.per_register()]);
            let mut row: LabelRow = labels.row(to).copied().unwrap_or_default();
            for (lane, label) in row.iter_mut().enumerate() {
                let (row, column) = product.result.position(lane, index);
                if let Some(origin) = origins[0][row].or(origins[1][column]) {
                    let taint = Taint::computed(origin, super::matrix::bits_of_element(element, index));
                    *label = label.taint().map_or(taint, |earlier| earlier.join(taint)).label();
                }
            }
            labels.set(to, Some(&row), Mask::MAX);
        }
    }
}
