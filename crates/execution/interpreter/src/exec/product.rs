//! Runs matrix products, and keeps the four warps of a warpgroup in step.
//!
//! A warpgroup's product is computed when it is issued. It cannot be put off until its wait, because PTX may copy its
//! accumulators to other registers in between. Observers are told what it reads, and judge that as still going on.

use super::access::WarpMemory;
use super::block::BlockMemory;
use super::pending::CopyPiece;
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
        if product.warpgroup.is_some() {
            let pieces = self.check_factors(&factors, site)?;
            self.report_start(site, (0, self.block.rank), 0, &pieces);
        }
        let shared = self.block.shared.words.as_bytes();
        self.env.worker.cpu.run(
            #[inline(always)]
            || multiply(product, &factors, shared, self.registers),
        );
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

    pub fn commit_products(&mut self, site: &WarpSite<'_>) {
        let warps = self.env.worker.thread_indexes.len();
        self.block.product_groups.resize(warps, 0);
        self.block.product_groups[site.index as usize] += 1;
        self.env.worker.activity.progressed = true;
    }
}

impl Warp {
    /// A product has ended only once all four warps have done their part.
    pub fn wait_for_products(&mut self, leaves: u32, env: &mut Env<'_, '_>, block: &BlockMemory) {
        let committed = |warp: u32| block.product_groups.get(warp as usize).copied().unwrap_or(0);
        let first = self.index / WARPGROUP_WARPS * WARPGROUP_WARPS;
        if (first..first + WARPGROUP_WARPS).all(|warp| committed(warp).saturating_add(leaves) >= committed(self.index))
        {
            self.groups[0].at += 1;
        } else {
            self.poll_again(env);
        }
    }
}
