//! Checkpoints of a launch. Two checkpoints share each block that has not run between them.

use super::block::BlockState;
use super::{Grid, Notified};
use std::sync::Arc;
use warpstep_gpu_interface::{Dim3, ThreadId};

pub struct SavedGrid {
    /// The grid, without its blocks.
    rest: Grid,
    blocks: Vec<Arc<BlockState>>,
}

impl Grid {
    pub fn save(&mut self) -> SavedGrid {
        self.worker.spare_storage.share();
        let mut slots = std::mem::take(&mut self.slots);
        let save = |block: &mut BlockState| {
            let copy = block
                .saved
                .upgrade()
                .unwrap_or_else(|| Arc::new(BlockState { saved: Default::default(), ..block.clone() }));
            block.saved = Arc::downgrade(&copy);
            copy
        };
        let saved = SavedGrid { blocks: slots.iter_mut().map(save).collect(), rest: self.clone() };
        self.slots = slots;
        saved
    }

    /// Sets whether observers count as notified of the operation at which the launch has halted.
    pub fn set_notified(&mut self, is_notified: bool) {
        let notified = if is_notified { Notified::Operation } else { Notified::Nothing };
        self.worker.resume_point.iter_mut().for_each(|point| point.notified = notified);
    }

    /// A clock after which a thread's warp, or its whole block, has not run. This is `None` if it has not begun.
    pub fn last_ran(&self, id: &ThreadId, whole_block: bool) -> Option<u64> {
        let kernel = &self.kernel;
        let index = id.thread.block;
        let cluster = Dim3([0, 1, 2].map(|axis| index.0[axis] / kernel.cluster_extent().0[axis]));
        if (kernel.launch.number, self.next_cluster) <= (id.launch, kernel.clusters().position(cluster).unwrap_or(0)) {
            return None;
        }
        let resident = self
            .locate(id.lane.warp)
            .filter(|&(slot, _)| (kernel.launch.number, self.slots[slot].memory.resident.index) == (id.launch, index));
        let Some((slot, own)) = resident else { return Some(self.clock()) };
        let warps = self.slots[slot].warps.iter().filter(|warp| whole_block || warp.index as usize == own);
        warps.map(|warp| warp.last_ran).max().filter(|&clock| clock != 0)
    }
}

impl SavedGrid {
    /// Rebuilds the grid. Blocks of the `current` grid that are still as they were saved are reused.
    pub fn restore(&self, current: Option<Grid>) -> Grid {
        let mut current = current.into_iter().flat_map(|grid| grid.slots);
        let restore = |saved: &Arc<BlockState>| {
            let unchanged = current.next().filter(|block| block.saved.as_ptr() == Arc::as_ptr(saved));
            unchanged.unwrap_or_else(|| BlockState { saved: Arc::downgrade(saved), ..BlockState::clone(saved) })
        };
        let mut grid = self.rest.clone();
        grid.slots = self.blocks.iter().map(restore).collect();
        grid
    }

    /// About how much memory this takes, with its share of what it has in common with other checkpoints.
    pub fn bytes(&self) -> u64 {
        let of_block = |block: &Arc<BlockState>| {
            let storages = block.warps.iter().flat_map(|warp| &warp.storage).map(|storage| storage.bytes());
            let products = block.memory.products.iter().map(|products| products.bytes());
            (storages.chain(products).sum::<usize>() + block.memory.shared_size as usize * 5 / 4)
                / Arc::strong_count(block)
        };
        self.blocks.iter().map(of_block).chain([self.rest.worker.spare_storage.bytes()]).sum::<usize>() as u64
    }
}
