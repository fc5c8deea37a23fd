//! Runs matrix products, and keeps the four warps of a warpgroup in step.

use super::access::WarpMemory;
use super::block::BlockMemory;
use super::late_product::{IssuedProduct, WarpProducts};
use super::pending::{CopyPiece, Place};
use super::warp::Warp;
use super::{Env, LaneFault};
use crate::math::{SharedFactor, multiply};
use crate::observer::WarpSite;
use warpstep_gpu_interface::{AccessDirection, Space};
use warpstep_ir::{CHUNK_BYTES, MatrixProduct, WARPGROUP_WARPS, window};
use zerocopy::IntoBytes;

impl WarpMemory<'_, '_, '_, '_> {
    pub fn multiply(&mut self, product: &MatrixProduct, site: &WarpSite<'_>) -> Result<(), Box<LaneFault>> {
        let factors = [0, 1].map(|which| SharedFactor::of(product, which, site.index, self.registers));
        let mut issued = None;
        if product.warpgroup.is_some() {
            let pieces = self.check_factors(&factors, site)?;
            self.report_start(site, (0, self.block.rank), 0, &pieces);
            let read = pieces.iter().filter_map(|piece| match piece.from? {
                Place::Shared { offset, .. } => Some(offset as usize..(offset + piece.size) as usize),
                Place::Global(_) => None,
            });
            let shared = self.block.shared.words.as_bytes();
            issued = Some(IssuedProduct::new(product, factors, (shared, read), (self.registers, site.frame)));
        }
        let shared = self.block.shared.words.as_bytes();
        self.env.worker.cpu.run(
            #[inline(always)]
            || multiply(product, &factors, shared, self.registers),
        );
        if let Some(issued) = issued {
            self.make_room_for_products();
            self.block.products[site.index as usize].add(issued, self.registers);
        }
        Ok(())
    }

    fn check_factors(
        &mut self,
        factors: &[Option<SharedFactor>; 2],
        site: &WarpSite<'_>,
    ) -> Result<Vec<CopyPiece>, Box<LaneFault>> {
        let mut chunks: Vec<u32> =
            factors.iter().flatten().flat_map(|factor| factor.chunks()).map(|chunk| chunk.2).collect();
        chunks.sort_unstable();
        chunks.dedup();
        let mut pieces = Vec::new();
        for run in chunks.chunk_by(|a, b| a + CHUNK_BYTES == *b) {
            let size = run.len() as u32 * CHUNK_BYTES;
            let address = window(Space::Shared) + u64::from(run[0]);
            let from = self.place((site, 0), (Space::Shared, AccessDirection::Read), address, [size, 1])?;
            pieces.extend(from.is_some().then_some(CopyPiece { to: None, from, size }));
        }
        Ok(pieces)
    }

    fn make_room_for_products(&mut self) {
        self.block.products.resize_with(self.env.worker.thread_indexes.len(), WarpProducts::default);
    }

    pub fn commit_products(&mut self, site: &WarpSite<'_>) {
        self.make_room_for_products();
        self.block.products[site.index as usize].committed += 1;
        self.env.worker.activity.progressed = true;
    }
}

impl Warp {
    /// A product has ended only once all four warps have done their part.
    pub fn wait_for_products(&mut self, leaves: u32, env: &mut Env<'_, '_>, block: &mut BlockMemory) {
        let committed = |warp: u32| block.products.get(warp as usize).map_or(0, |products| products.committed);
        let first = self.index / WARPGROUP_WARPS * WARPGROUP_WARPS;
        if (first..first + WARPGROUP_WARPS).all(|warp| committed(warp).saturating_add(leaves) >= committed(self.index))
        {
            let frame = self.groups[0].frame;
            if let (Some(products), Some(storage)) = (block.products.get_mut(self.index as usize), &mut self.storage) {
                let (mut registers, ..) = storage.frame(frame.start, frame.end);
                products.finish(leaves, block.shared.words.as_bytes(), &mut registers, &frame);
            }
            self.groups[0].shaped_by = 0;
            self.groups[0].at += 1;
        } else {
            self.poll_again(env);
        }
    }
}
