//! Memory pools and graphs' allocations. A pool caches nothing, so that a use after a free is caught.

use super::thread::CURRENT_DEVICE;
use super::work::Work;
use super::{CudaState, LockedState};
use crate::process::CudaResult;
use std::sync::Arc;
use warpstep_agent_protocol::sharing::SharedFile;
use warpstep_agent_protocol::{CudaError, MemoryKind};

/// The `cudaMemPoolAttr` of the release threshold. The three switches for reuse come before it, numbered from 1. After
/// it come the reserved bytes and their peak, and the used bytes and their peak.
pub const RELEASE_THRESHOLD: i32 = 4;

pub struct MemoryPool {
    pub device: u32,
    /// The file that stands for it in all processes, if it can be shared.
    pub file: Option<Arc<SharedFile>>,
    /// Only the process that created a pool can allocate from it.
    pub is_imported: bool,
    /// The other devices that may access it, as a bit set.
    pub peers: u32,
    /// The attributes are only stored, for the program to read back.
    attributes: [u64; RELEASE_THRESHOLD as usize],
    /// The bytes in use, and the most that there have been. No more is ever reserved.
    pub(super) used: u64,
    peak: u64,
}

/// The bytes that graphs have allocated on a device.
pub struct GraphMemoryUse {
    pub current: u64,
    pub peak: u64,
}

impl CudaState {
    pub fn add_pool(&mut self, device: u32) -> u64 {
        let pool = self.new_handle();
        self.pools.insert(
            pool,
            MemoryPool { device, file: None, is_imported: false, peers: 0, attributes: [1, 1, 1, 0], used: 0, peak: 0 },
        );
        pool
    }

    pub fn default_pool(&mut self, device: u32) -> u64 {
        let pool = self.devices[device as usize].default_pool.unwrap_or_else(|| self.add_pool(device));
        *self.devices[device as usize].default_pool.insert(pool)
    }

    pub fn pool(&mut self, pool: u64) -> CudaResult<&mut MemoryPool> {
        self.pools.get_mut(&pool).ok_or(CudaError::InvalidValue)
    }

    pub fn pool_device(&self, pool: u64) -> CudaResult<u32> {
        self.pools.get(&pool).map(|pool| pool.device).ok_or(CudaError::InvalidValue)
    }

    pub fn pool_attribute(&self, pool: u64, attribute: i32) -> CudaResult<u64> {
        let MemoryPool { attributes, used, peak, .. } = self.pools.get(&pool).ok_or(CudaError::InvalidValue)?;
        let mut all = attributes.iter().chain([used, peak, used, peak]);
        all.nth((attribute as usize).wrapping_sub(1)).copied().ok_or(CudaError::InvalidValue)
    }

    pub fn set_pool_attribute(&mut self, pool: u64, attribute: i32, value: u64) -> CudaResult {
        let pool = self.pools.get_mut(&pool).ok_or(CudaError::InvalidValue)?;
        match attribute {
            1..=RELEASE_THRESHOLD => pool.attributes[attribute as usize - 1] = value,
            6 | 8 if value == 0 => pool.peak = pool.used,
            _ => return Err(CudaError::InvalidValue),
        }
        Ok(())
    }

    pub fn current_pool(&mut self, device: u32) -> u64 {
        let chosen = self.devices[device as usize].current_pool.filter(|pool| self.pools.contains_key(pool));
        chosen.unwrap_or_else(|| self.default_pool(device))
    }

    /// Returns an address that a graph will allocate, and the work that does so.
    pub fn reserve_for_graph(&mut self, size: u64) -> CudaResult<(u64, Work)> {
        let (address, allocation) = self.reserve(size, MemoryKind::Device)?;
        self.memory.owned_by_graphs.insert(address, size);
        Ok((address, Work::Allocate(address, allocation)))
    }

    /// This also updates the peak, so call it after each allocation by a graph.
    pub fn measure_graph_memory(&mut self, device: u32) -> GraphMemoryUse {
        let live = self.memory.owned_by_graphs.keys().filter_map(|address| self.memory.live.get(address));
        let current: u64 =
            live.filter(|allocation| allocation.device == device).map(|allocation| allocation.size).sum();
        let peak = &mut self.devices[device as usize].peak_graph_memory;
        *peak = current.max(*peak);
        GraphMemoryUse { current, peak: *peak }
    }
}

impl LockedState<'_> {
    pub fn free_async(&mut self, address: u64, stream: u64) -> CudaResult {
        match self.memory.kept_for_graphs.get_mut(&address) {
            Some(is_freed) => *is_freed = true,
            None => self.submit(stream, Work::Free(address))?,
        }
        Ok(())
    }

    /// Frees what was kept for graphs, once none is left that could use it.
    pub fn free_kept_memory(&mut self) -> CudaResult {
        if self.graphs.is_empty() && self.memory.kept_for_graphs.values().any(|&is_freed| is_freed) {
            self.wait_for_device()?;
            let freed: Vec<_> = self.memory.kept_for_graphs.extract_if(.., |_, is_freed| *is_freed).collect();
            freed.into_iter().for_each(|(address, _)| self.release(address, None));
        }
        Ok(())
    }

    /// Allocates in a stream's order, by default from the current pool of the stream's device. During a capture, that
    /// happens at each launch of the graph.
    pub fn allocate_in_stream(&mut self, size: u64, stream: u64, pool: Option<u64>) -> CudaResult<u64> {
        let id = self.stream_id(stream)?;
        let pool = pool.unwrap_or_else(|| self.current_pool(id.device));
        let device = self.pool_device(pool)?;
        if self.pool(pool)?.is_imported {
            return Err(CudaError::InvalidValue);
        } else if size == 0 {
            return Ok(0);
        }
        let previous = CURRENT_DEVICE.replace(device);
        let reserved = self.reserve(size, MemoryKind::Device);
        CURRENT_DEVICE.set(previous);
        let (address, allocation) = reserved?;
        if self.captures.is_capturing(id.handle) && self.memory.keeps_captured {
            self.memory.kept_for_graphs.insert(address, false);
            self.commit(address, allocation, None);
            return Ok(address);
        } else if self.captures.is_capturing(id.handle) {
            self.memory.owned_by_graphs.insert(address, size);
        } else if let Some(state) = self.pools.get_mut(&pool) {
            state.used += size;
            state.peak = state.peak.max(state.used);
            self.memory.pooled.insert(address, pool);
        }
        self.submit(stream, Work::Allocate(address, allocation)).map(|()| address)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fake_gpu::commands_of;
    use super::*;
    use crate::cuda::PER_THREAD_STREAM;

    #[test]
    fn each_device_has_one_default_pool_with_cudas_default_attributes() {
        commands_of(|state| {
            let pool = state.default_pool(1);
            assert!(state.default_pool(1) == pool && state.default_pool(0) != pool);
            assert_eq!(state.pool_device(pool), Ok(1));
            let attributes = [0, 1, 2, 3, 4, 5].map(|attribute| state.pool_attribute(pool, attribute));
            assert_eq!(attributes, [Err(CudaError::InvalidValue), Ok(1), Ok(1), Ok(1), Ok(0), Ok(0)]);
        });
    }

    #[test]
    fn a_captured_allocation_exists_only_while_its_graph_runs() {
        commands_of(|state| {
            let stream = state.stream_id(PER_THREAD_STREAM).unwrap();
            state.begin_capture(stream, 0, None).unwrap();
            let address = state.allocate_in_stream(100, PER_THREAD_STREAM, None).unwrap();
            state.submit(PER_THREAD_STREAM, Work::Free(address)).unwrap();
            let graph = state.end_capture(stream.handle).unwrap();
            for _launch in 0..2 {
                let nodes =
                    state.graphs.executable_copy(graph).unwrap().into_ordered_nodes().map(|(_, node)| node.work);
                let run = |work| state.submit(0, work).map(|()| state.allocation_containing(address, 100).is_some());
                let is_live: Vec<_> = nodes.map(run).collect();
                assert_eq!(is_live, [Ok(true), Ok(false)]);
            }
            let GraphMemoryUse { current, peak } = state.measure_graph_memory(0);
            assert_eq!((current, peak), (0, 100));
        });
    }
}
