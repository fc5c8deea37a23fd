//! The attributes and occupancy of kernels. In the runtime API, a kernel's handle is the address of its host stub.

use crate::process::{CudaResult, Out};
use crate::virtual_device::state::with_device;
use warpstep_agent_protocol::{CudaError, limits};

entry_points! {
    __cudaGetKernel | cudaGetKernel | cudaGetFuncBySymbol(out: Out<u64>, stub: u64) => out.write(stub),
    cudaFuncGetAttributes(out: Out<FuncAttributes>, kernel: u64) => get_attributes(out, kernel),
    cuFuncGetAttribute | cuKernelGetAttribute(out: Out<i32>, attribute: i32, kernel: u64) =>
        get_attribute(out, attribute, kernel),
    cudaFuncSetAttribute | cuFuncSetAttribute(kernel: u64, attribute: i32, value: i32) =>
        set_attribute(kernel, attribute, value),
    cuKernelSetAttribute(attribute: i32, value: i32, kernel: u64) => set_attribute(kernel, attribute, value),

    cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    | cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: Out<u32>, kernel: u64, threads: i32, shared: u64,
    ) => with_device(|state| {
        let loaded = state.kernel(kernel)?;
        let threads = u32::try_from(threads).ok().filter(|&threads| threads > 0).ok_or(CudaError::InvalidValue)?;
        let can_launch = threads <= loaded.info.max_threads && shared <= loaded.max_dynamic_shared;
        out.write(if can_launch { limits::blocks_per_sm(threads, loaded.info.static_shared + shared) } else { 0 })
    }),
    cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<u32>, block: Out<u32>, kernel: u64, shared_for: Option<extern "C" fn(i32) -> u64>, shared: u64,
        limit: i32,
    ) => {
        // The program's callback runs with the state unlocked.
        let info = with_device(|state| Ok(state.kernel(kernel)?.info.clone()))?;
        let largest = if limit > 0 { info.max_threads.min(limit as u32) } else { info.max_threads };
        let (blocks, threads) = best_block_size(largest, |threads| {
            info.static_shared + shared_for.map_or(shared, |shared_for| shared_for(threads as i32))
        });
        grid.write(blocks * limits::SMS).and(block.write(threads))
    },

    // These only tune performance.
    cudaFuncSetCacheConfig | cudaFuncSetSharedMemConfig() => with_device(|_| Ok(())),
    cuFuncSetCacheConfig | cuKernelSetCacheConfig | cuFuncSetSharedMemConfig() => Ok(()),
}

/// `cudaFuncAttribute` and `CUfunction_attribute`.
const MAX_THREADS: i32 = 0;
const STATIC_SHARED: i32 = 1;
const CONSTANT_SIZE: i32 = 2;
const LOCAL_SIZE: i32 = 3;
const REGISTERS: i32 = 4;
const PTX_VERSION: i32 = 5;
const BINARY_VERSION: i32 = 6;
const CACHE_MODE: i32 = 7;
const MAX_DYNAMIC_SHARED: i32 = 8;
const PREFERRED_CARVEOUT: i32 = 9;
const CLUSTER_REQUIRED: i32 = 10;
const CLUSTER_WIDTH: i32 = 11;
const CLUSTER_DEPTH: i32 = 13;
const LARGE_CLUSTERS: i32 = 14;
const CLUSTER_POLICY: i32 = 15;

/// `cudaFuncAttributes`.
#[repr(C)]
#[derive(Default)]
struct FuncAttributes {
    shared: u64,
    constant: u64,
    local: u64,
    max_threads: u32,
    /// This stays 0, since PTX has no register count.
    registers: u32,
    ptx_version: u32,
    binary_version: u32,
    cache_mode: u32,
    max_dynamic_shared: u32,
    preferred_carveout: i32,
    clusters_and_reserved: [u32; 22],
}

fn get_attributes(out: Out<FuncAttributes>, kernel: u64) -> CudaResult {
    with_device(|state| {
        let arch = state.reported_arch();
        let loaded = state.kernel(kernel)?;
        out.write(FuncAttributes {
            shared: loaded.info.static_shared,
            local: loaded.info.local,
            constant: loaded.info.constant,
            max_threads: loaded.info.max_threads,
            ptx_version: loaded.info.arch,
            binary_version: arch,
            max_dynamic_shared: loaded.max_dynamic_shared as u32,
            preferred_carveout: -1,
            ..FuncAttributes::default()
        })
    })
}

fn get_attribute(out: Out<i32>, attribute: i32, kernel: u64) -> CudaResult {
    with_device(|state| {
        let arch = state.reported_arch();
        let loaded = state.kernel(kernel)?;
        let info = &loaded.info;
        out.write(match attribute {
            MAX_THREADS => info.max_threads as i32,
            STATIC_SHARED => info.static_shared as i32,
            CONSTANT_SIZE => info.constant as i32,
            LOCAL_SIZE => info.local as i32,
            PTX_VERSION => info.arch as i32,
            BINARY_VERSION => arch as i32,
            MAX_DYNAMIC_SHARED => loaded.max_dynamic_shared as i32,
            PREFERRED_CARVEOUT => -1,
            CLUSTER_WIDTH..=CLUSTER_DEPTH => {
                info.cluster.map_or(0, |cluster| cluster[(attribute - CLUSTER_WIDTH) as usize] as i32)
            }
            REGISTERS | CACHE_MODE | CLUSTER_REQUIRED | LARGE_CLUSTERS | CLUSTER_POLICY => 0,
            _ => return Err(CudaError::InvalidValue),
        })
    })
}

fn set_attribute(kernel: u64, attribute: i32, value: i32) -> CudaResult {
    with_device(|state| {
        let loaded = state.kernel(kernel)?;
        let room = limits::SHARED_PER_BLOCK_OPT_IN.saturating_sub(loaded.info.static_shared);
        match attribute {
            MAX_DYNAMIC_SHARED if (0..=room as i32).contains(&value) => loaded.max_dynamic_shared = value as u64,
            PREFERRED_CARVEOUT if (-1..=100).contains(&value) => {}
            LARGE_CLUSTERS | CLUSTER_POLICY => {}
            MAX_DYNAMIC_SHARED | PREFERRED_CARVEOUT => return Err(CudaError::InvalidValue),
            _ => return Err(state.unsupported(&format!("attribute {attribute} of cudaFuncSetAttribute"))),
        }
        Ok(())
    })
}

/// Returns the number and size of the blocks that fill an SM best. `shared_for` gives a block's shared memory.
fn best_block_size(largest: u32, shared_for: impl Fn(u32) -> u64) -> (u32, u32) {
    let sizes = (32..largest).step_by(32).chain([largest]);
    let choices = sizes.map(|size| (limits::blocks_per_sm(size, shared_for(size)), size));
    choices.max_by_key(|(blocks, size)| blocks * size).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_block_that_fills_an_sm_is_best() {
        assert_eq!(best_block_size(1024, |_| 0), (2, 1024));
        assert_eq!(best_block_size(1000, |_| 0), (4, 512));
        assert_eq!(best_block_size(1000, |_| 200 << 10), (1, 1000));
    }
}
