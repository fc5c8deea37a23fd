//! Memory pools and graphs' allocations. A pool caches nothing, so that a use after a free is caught.

use super::CudaState;
use super::work::Work;
use crate::process::CudaResult;
use warpstep_agent_protocol::{CudaError, MemoryKind};

/// The `cudaMemPoolAttr` of the release threshold. The three switches for reuse come before it, numbered from 1.
pub const RELEASE_THRESHOLD: i32 = 4;

pub struct MemoryPool {
    pub device: u32,
    /// The attributes are only stored, for the program to read back.
    attributes: [u64; RELEASE_THRESHOLD as usize],
}

/// The bytes that graphs have allocated on a device.
pub struct GraphMemoryUse {
    pub current: u64,
    pub peak: u64,
}

impl CudaState {
    pub fn add_pool(&mut self, device: u32) -> u64 {
        let pool = self.new_handle();
        self.pools.insert(pool, MemoryPool { device, attributes: [1, 1, 1, 0] });
        pool
    }

    pub fn default_pool(&mut self, device: u32) -> u64 {
        let pool = self.devices[device as usize].default_pool.unwrap_or_else(|| self.add_pool(device));
        *self.devices[device as usize].default_pool.insert(pool)
    }

    pub fn pool_device(&self, pool: u64) -> CudaResult<u32> {
        self.pools.get(&pool).map(|pool| pool.device).ok_or(CudaError::InvalidValue)
    }

    pub fn pool_attribute(&mut self, pool: u64, attribute: i32) -> CudaResult<&mut u64> {
        if attribute > RELEASE_THRESHOLD {
            return Err(self.unsupported("the usage counters of memory pools"));
        }
        let pool = self.pools.get_mut(&pool).filter(|_| attribute >= 1).ok_or(CudaError::InvalidValue)?;
        Ok(&mut pool.attributes[attribute as usize - 1])
    }

    /// Allocates device memory in a stream's order. During a capture, that happens at each launch of the graph.
    pub fn allocate_in_stream(&mut self, size: u64, stream: u64) -> CudaResult<u64> {
        self.check_stream(stream)?;
        if !self.captures.is_capturing(stream) {
            return self.allocate(size, MemoryKind::Device);
        }
        let (address, work) = self.reserve_for_graph(size)?;
        self.submit(stream, work).map(|()| address)
    }

    /// Returns an address that a graph will allocate, and the work that does so.
    pub fn reserve_for_graph(&mut self, size: u64) -> CudaResult<(u64, Work)> {
        let (address, allocation) = self.reserve(size, MemoryKind::Device)?;
        self.memory.owned_by_graphs.insert(address);
        Ok((address, Work::Allocate(address, allocation)))
    }

    /// This also updates the peak, so call it after each allocation by a graph.
    pub fn measure_graph_memory(&mut self, device: u32) -> GraphMemoryUse {
        let live = self.memory.owned_by_graphs.iter().filter_map(|address| self.memory.live.get(address));
        let current: u64 =
            live.filter(|allocation| allocation.device == device).map(|allocation| allocation.size).sum();
        let peak = &mut self.devices[device as usize].peak_graph_memory;
        *peak = current.max(*peak);
        GraphMemoryUse { current, peak: *peak }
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
            let attributes = [0, 1, 2, 3, 4, 5].map(|attribute| state.pool_attribute(pool, attribute).copied());
            assert_eq!(
                attributes,
                [Err(CudaError::InvalidValue), Ok(1), Ok(1), Ok(1), Ok(0), Err(CudaError::NotSupported)]
            );
        });
    }

    #[test]
    fn a_captured_allocation_exists_only_while_its_graph_runs() {
        commands_of(|state| {
            state.begin_capture(PER_THREAD_STREAM, None).unwrap();
            let address = state.allocate_in_stream(100, PER_THREAD_STREAM).unwrap();
            state.submit(PER_THREAD_STREAM, Work::Free(address)).unwrap();
            let graph = state.end_capture(PER_THREAD_STREAM).unwrap();
            for _launch in 0..2 {
                let nodes = state.graphs.executable_copy(graph).unwrap().into_ordered_work();
                let run = |work| state.submit(0, work).map(|()| state.allocation_containing(address, 100).is_some());
                let is_live: Vec<_> = nodes.map(run).collect();
                assert_eq!(is_live, [Ok(true), Ok(false)]);
            }
            let GraphMemoryUse { current, peak } = state.measure_graph_memory(0);
            assert_eq!((current, peak), (0, 100));
        });
    }
}
