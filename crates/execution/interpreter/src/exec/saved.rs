//! Checkpoints of a launch. They share each block that has not run between them.

use super::block::Block;
use super::{Announced, Grid};
use std::sync::Arc;
use warpstep_gpu_interface::{Dim3, ThreadId};

pub struct SavedGrid {
    /// Without its blocks.
    rest: Grid,
    blocks: Vec<Arc<Block>>,
}

impl Grid {
    pub fn save(&mut self) -> SavedGrid {
        let mut slots = std::mem::take(&mut self.slots);
        let save = |block: &mut Block| {
            let copy =
                block.saved.upgrade().unwrap_or_else(|| Arc::new(Block { saved: Default::default(), ..block.clone() }));
            block.saved = Arc::downgrade(&copy);
            copy
        };
        let saved = SavedGrid { blocks: slots.iter_mut().map(save).collect(), rest: self.clone() };
        self.slots = slots;
        saved
    }

    /// Whether observers are taken to have heard of the operation at which it has halted.
    pub fn set_announced(&mut self, is_announced: bool) {
        let announced = if is_announced { Announced::Operation } else { Announced::Nothing };
        self.worker.suspended.iter_mut().for_each(|left| left.announced = announced);
    }

    /// A clock by which a thread's warp or block had last run; `None` if it has not begun.
    pub fn last_ran(&self, id: &ThreadId, whole_block: bool) -> Option<u64> {
        let kernel = &self.kernel;
        let index = id.thread.block;
        let cluster = Dim3([0, 1, 2].map(|axis| index.0[axis] / kernel.cluster_extent().0[axis]));
        if (kernel.launch.number, self.next_cluster) <= (id.launch, kernel.clusters().position(cluster).unwrap_or(0)) {
            return None;
        }
        let seated = self
            .locate(id.lane.warp)
            .filter(|&(slot, _)| (kernel.launch.number, self.slots[slot].memory.seat.index) == (id.launch, index));
        let Some((slot, own)) = seated else { return Some(self.clock()) };
        let warps = self.slots[slot].warps.iter().filter(|warp| whole_block || warp.index as usize == own);
        warps.map(|warp| warp.last_ran).max().filter(|&clock| clock != 0)
    }
}

impl SavedGrid {
    /// Takes from the `current` grid the blocks that are still as they were saved.
    pub fn restore(&self, current: Option<Grid>) -> Grid {
        let mut current = current.into_iter().flat_map(|grid| grid.slots);
        let restore = |saved: &Arc<Block>| {
            let unchanged = current.next().filter(|block| block.saved.as_ptr() == Arc::as_ptr(saved));
            unchanged.unwrap_or_else(|| Block { saved: Arc::downgrade(saved), ..Block::clone(saved) })
        };
        let mut grid = self.rest.clone();
        grid.slots = self.blocks.iter().map(restore).collect();
        grid
    }

    /// With its share of what it has in common with other checkpoints.
    pub fn bytes(&self) -> u64 {
        let of_block = |block: &Arc<Block>| {
            let storages = block.warps.iter().flat_map(|warp| &warp.storage).map(|storage| storage.bytes());
            (storages.sum::<usize>() + block.memory.shared_size as usize * 5 / 4) / Arc::strong_count(block)
        };
        let spare = self.rest.worker.spare.iter().map(|storage| storage.bytes() / Arc::strong_count(storage));
        self.blocks.iter().map(of_block).chain(spare).sum::<usize>() as u64
    }
}
