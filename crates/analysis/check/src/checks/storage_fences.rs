//! Finds the accesses of a shader that follow a write only by a barrier for another kind of memory.
//!
//! `__syncthreads()` orders all memory, but each barrier of a shader names the kinds that it is for. GLSL's `barrier()`
//! is for shared memory alone. A write after a read needs only the wait, so that is not reported.

use crate::access_record::AccessRecord;
use crate::launch::LaunchState;
use crate::order::block::WordId;
use crate::order::streams::Streams;
use crate::report::FindingKind;
use crate::shadow::global::GlobalShadow;
use crate::shadow::region::RegionShadow;
use crate::shadow::words_of;
use crate::violation::{SecondSide, ThreadAction, Violation};
use warpstep_gpu_interface::{Mask, Space, WARP_SIZE, lanes};
use warpstep_interpreter::{AccessEvent, WarpSite};
use warpstep_ir::{Fence, Op};

/// The kinds of memory that a shader's fences tell apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Shared,
    Buffers,
    Images,
}

/// One value for each [`Storage`].
pub type ByStorage<T> = [T; 3];

/// For each thread of a block, the times before which its writes have been fenced.
#[derive(Default)]
pub struct StorageFences {
    latest: Vec<ByStorage<u32>>,
    /// The same as it was at the block's last barrier.
    at_barrier: Vec<ByStorage<u32>>,
}

impl Storage {
    fn of(access: &AccessEvent<'_>) -> Storage {
        match access.space {
            Space::Shared => Storage::Shared,
            _ if access.op.memory_order().is_texel => Storage::Images,
            _ => Storage::Buffers,
        }
    }

    /// The kinds that an operation names, if it is a fence of a shader.
    pub fn named_by(op: &Op) -> Option<ByStorage<bool>> {
        let &Op::Fence(Fence::Storage { shared, buffers, images }) = op else { return None };
        Some([shared, buffers, images])
    }

    pub fn advice(self) -> &'static str {
        match self {
            Storage::Shared => {
                "the barrier between them is not for shared memory: use barrier() in GLSL, \
                 GroupMemoryBarrierWithGroupSync() in HLSL and Slang, or workgroupBarrier() in WGSL"
            }
            Storage::Buffers => {
                "the barrier between them is not for buffers: put memoryBarrierBuffer() before it in GLSL, \
                 or use AllMemoryBarrierWithGroupSync() in HLSL and Slang, or storageBarrier() in WGSL"
            }
            Storage::Images => {
                "the barrier between them is not for images: put memoryBarrierImage() before it in GLSL, \
                 or use AllMemoryBarrierWithGroupSync() in HLSL and Slang, or textureBarrier() in WGSL"
            }
        }
    }
}

impl StorageFences {
    pub fn pass_barrier(&mut self) {
        self.at_barrier.clone_from(&self.latest);
    }
}

impl LaunchState {
    pub fn fence_storage(&mut self, site: &WarpSite<'_>, named: ByStorage<bool>) {
        let block = &mut self.blocks[site.block.slot];
        let time = block.order.tick();
        let latest = &mut block.storage_fences.latest;
        latest.resize(block.warps.len() * WARP_SIZE, [0; _]);
        for lane in lanes(site.lanes) {
            let times = &mut latest[site.index as usize * WARP_SIZE + lane];
            times.iter_mut().zip(named).filter(|&(_, is_named)| is_named).for_each(|(own, _)| *own = time);
        }
    }

    /// `record` is that of lane 0. It must not be in the shadow yet.
    #[cold]
    pub fn check_storage_fences(
        &mut self,
        record: AccessRecord,
        mask: Mask,
        site: &WarpSite<'_>,
        access: &AccessEvent<'_>,
        global: &mut GlobalShadow,
        streams: &Streams,
    ) {
        let storage = Storage::of(access);
        if !self.code.idioms.is_left_out_by_a_fence[storage as usize] {
            return;
        }
        let block = &self.blocks[site.block.slot];
        let view = block.order.view(site.index as usize, &self.info, streams);
        let owner = if storage == Storage::Shared { block.order.first_actor } else { 0 };
        let mut check_lane = |region: &RegionShadow, start: u64, lane: usize| {
            let address = access.address(lane);
            let is_unfenced = |write: &AccessRecord| {
                let thread = write.actor().wrapping_sub(block.order.first_actor) as usize;
                block.storage_fences.at_barrier.get(thread).is_some_and(|times| write.time() >= times[storage as usize])
                    && !(write.kind().is_strong() && record.kind().is_strong())
                    && view.follows_only_by_barrier(*write, lane, WordId { owner, number: address / 4 })
            };
            let offset = (address - start) as usize;
            let words = words_of(offset..offset + access.size as usize);
            let Some(write) = words.flat_map(|(word, bytes)| region.writes_to(word, bytes)).find(is_unfenced) else {
                return;
            };
            self.violations.push_back(Violation {
                kind: if access.is_redundant_store(site.lanes, lane) {
                    FindingKind::SameValue
                } else {
                    FindingKind::Race
                },
                thread: record.for_lane(lane, 0).into(),
                action: ThreadAction::access(access, lane, None),
                second_side: Some(SecondSide::UnfencedWrite(write, storage)),
            });
        };
        if storage == Storage::Shared {
            lanes(mask).for_each(|lane| check_lane(&block.shared.region, access.start, lane));
        } else {
            let is_written = |page: &RegionShadow| page.last_writer >= streams.active.actors.start;
            global.for_each_lane(access, mask, is_written, |page, start, lane| check_lane(page, start, lane));
        }
    }
}
