//! The attributes and occupancy of kernels. In the runtime API, a kernel's handle is the address of its host stub.

use super::device::check_cache_preference;
use super::launch::RuntimeLaunchConfig;
use super::memory::require;
use crate::cuda::launch::{DriverLaunchConfig, LaunchAttribute, LaunchAttributes};
use crate::process::{CudaResult, Out, UserPtr, lock};
use crate::virtual_device::state::modules::{LoadedKernel, kernel_symbol};
use crate::virtual_device::state::{driver_call, with_device};
use std::collections::BTreeSet;
use std::ffi::CString;
use std::sync::Mutex;
use warpstep_agent_protocol::{CudaError, limits};

entry_points! {
    __cudaGetKernel(out: Out<u64>, stub: u64) => out.write(stub),
    cudaGetKernel(out: Out<u64>, stub: u64) => out.non_null()?.write(known_stub(stub)?),
    cudaGetFuncBySymbol(out: Out<u64>, stub: u64) => out.write(known_stub(stub)?),
    cudaFuncGetAttributes(out: Out<FuncAttributes>, kernel: u64) => get_attributes(out, kernel),
    cuFuncGetAttribute | cuKernelGetAttribute(out: Out<i32>, attribute: i32, kernel: u64) =>
        get_attribute(out, attribute, kernel),
    cudaFuncSetAttribute | cuFuncSetAttribute | cudaKernelSetAttributeForDevice(kernel: u64, attribute: i32, value: i32) =>
        set_attribute(kernel, attribute, value),
    cuKernelSetAttribute(attribute: i32, value: i32, kernel: u64) => set_attribute(kernel, attribute, value),

    cudaOccupancyMaxActiveBlocksPerMultiprocessor | cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
    | cuOccupancyMaxActiveBlocksPerMultiprocessor | cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        out: Out<u32>, kernel: u64, threads: i32, shared: u64,
    ) => with_device(|state| {
        check_result_first(out)?;
        let loaded = state.kernel(kernel)?;
        let threads = u32::try_from(threads).ok().filter(|&threads| threads > 0).ok_or(CudaError::InvalidValue)?;
        out.write(resident_blocks(loaded, threads, shared))
    }),
    cudaOccupancyAvailableDynamicSMemPerBlock | cuOccupancyAvailableDynamicSMemPerBlock(
        out: Out<u64>, kernel: u64, blocks: i32, threads: i32,
    ) => with_device(|state| {
        check_result_first(out)?;
        let loaded = state.kernel(kernel)?;
        require(blocks > 0 && threads > 0 && resident_blocks(loaded, threads as u32, 0) >= blocks as u32)?;
        let each = limits::SHARED_PER_SM / blocks as u64 / limits::SHARED_UNIT * limits::SHARED_UNIT;
        out.write((each - limits::SHARED_RESERVED - loaded.info.static_shared).min(loaded.max_dynamic_shared))
    }),
    cudaOccupancyMaxActiveClusters(out: Out<u32>, kernel: u64, config: UserPtr<RuntimeLaunchConfig>) =>
        config.read().and_then(|config| resident_clusters(out, kernel, config.block.0, config.shared, config.attributes)),
    cuOccupancyMaxActiveClusters(out: Out<u32>, kernel: u64, config: UserPtr<DriverLaunchConfig>) =>
        config.read().and_then(|config| resident_clusters(out, kernel, config.block, config.shared.into(), config.attributes)),
    cudaOccupancyMaxPotentialClusterSize | cuOccupancyMaxPotentialClusterSize(out: Out<u32>, kernel: u64, config: UserPtr<[u32; 6]>) => with_device(|state| {
        // Both APIs begin their configuration with the grid and the block.
        require(!config.read()?[3..].contains(&0))?;
        out.write(if state.kernel(kernel)?.allows_large_clusters { limits::BLOCKS_PER_CLUSTER } else { limits::PORTABLE_CLUSTER })
    }),
    cuOccupancyMaxPotentialBlockSize | cuOccupancyMaxPotentialBlockSizeWithFlags(
        grid: Out<u32>, block: Out<u32>, kernel: u64, shared_for: Option<extern "C" fn(i32) -> u64>, shared: u64,
        limit: i32,
    ) => {
        grid.non_null().and(block.non_null())?;
        // The program's callback runs with the state unlocked.
        let loaded = with_device(|state| Ok(state.kernel(kernel)?.clone()))?;
        let largest = if limit > 0 { loaded.max_threads().min(limit as u32) } else { loaded.max_threads() };
        let (blocks, threads) = best_block_size(largest, |threads| {
            loaded.blocks_per_sm(threads, shared_for.map_or(shared, |shared_for| shared_for(threads as i32)))
        });
        grid.write(blocks * limits::SMS).and(block.write(threads))
    },

    cudaFuncGetName | cuFuncGetName | cuKernelGetName(out: Out<u64>, kernel: u64) => get_name(out, kernel),
    cudaFuncGetParamInfo | cuFuncGetParamInfo | cuKernelGetParamInfo(kernel: u64, index: u64, offset: Out<u64>, size: Out<u64>) =>
        with_device(|state| {
            check_result_first(offset)?;
            let parameter = state.kernel(kernel)?.info.parameters.get(index as usize).ok_or(CudaError::InvalidValue)?;
            size.write_optional(parameter.1.into());
            offset.write(parameter.0.into())
        }),
    cuFuncIsLoaded(out: Out<u32>, kernel: u64) => with_device(|state| out.non_null().and(state.kernel(kernel)).and_then(|_| out.write(1))),
    cuFuncLoad(kernel: u64) => with_device(|state| state.kernel(kernel).map(drop)),

    // These only tune performance.
    cudaFuncSetCacheConfig | cudaFuncSetSharedMemConfig | cuFuncSetCacheConfig | cuKernelSetCacheConfig
    | cuFuncSetSharedMemConfig(kernel: u64, preference: i32) => with_device(|_| {
        kernel_symbol(kernel)?;
        check_cache_preference(preference)
    }),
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
    registers: u32,
    ptx_version: u32,
    binary_version: u32,
    cache_mode: u32,
    max_dynamic_shared: u32,
    preferred_carveout: i32,
    requires_cluster: u32,
    cluster: [u32; 3],
    cluster_policy: u32,
    allows_large_clusters: u32,
    reserved: [u32; 16],
}

fn known_stub(stub: u64) -> CudaResult<u64> {
    kernel_symbol(stub).map(|_| stub).map_err(|_| CudaError::InvalidDeviceFunction)
}

/// The driver checks the place for a result before the kernel, and the runtime after it.
fn check_result_first<T>(out: Out<T>) -> CudaResult {
    require(!out.is_null() || driver_call().is_none())
}

fn get_attributes(out: Out<FuncAttributes>, kernel: u64) -> CudaResult {
    with_device(|state| {
        out.non_null()?;
        let arch = state.reported_arch();
        let loaded = state.kernel(kernel)?;
        out.write(FuncAttributes {
            shared: loaded.info.static_shared,
            local: loaded.info.local,
            constant: loaded.info.constant,
            max_threads: loaded.max_threads(),
            registers: reported_registers(loaded.info.registers),
            requires_cluster: loaded.info.cluster.is_some().into(),
            cluster: loaded.info.cluster.unwrap_or_default(),
            allows_large_clusters: loaded.allows_large_clusters.into(),
            ptx_version: loaded.info.arch,
            binary_version: arch,
            max_dynamic_shared: loaded.max_dynamic_shared as u32,
            preferred_carveout: loaded.preferred_carveout,
            ..FuncAttributes::default()
        })
    })
}

fn get_attribute(out: Out<i32>, attribute: i32, kernel: u64) -> CudaResult {
    with_device(|state| {
        out.non_null()?;
        let arch = state.reported_arch();
        let loaded = state.kernel(kernel)?;
        let info = &loaded.info;
        out.write(match attribute {
            MAX_THREADS => loaded.max_threads() as i32,
            STATIC_SHARED => info.static_shared as i32,
            CONSTANT_SIZE => info.constant as i32,
            LOCAL_SIZE => info.local as i32,
            PTX_VERSION => info.arch as i32,
            BINARY_VERSION => arch as i32,
            MAX_DYNAMIC_SHARED => loaded.max_dynamic_shared as i32,
            PREFERRED_CARVEOUT => loaded.preferred_carveout,
            CLUSTER_WIDTH..=CLUSTER_DEPTH => {
                info.cluster.map_or(0, |cluster| cluster[(attribute - CLUSTER_WIDTH) as usize] as i32)
            }
            REGISTERS => reported_registers(info.registers) as i32,
            CLUSTER_REQUIRED => info.cluster.is_some().into(),
            LARGE_CLUSTERS => loaded.allows_large_clusters.into(),
            CACHE_MODE | CLUSTER_POLICY => 0,
            _ => return Err(CudaError::InvalidValue),
        })
    })
}

fn set_attribute(kernel: u64, attribute: i32, value: i32) -> CudaResult {
    with_device(|state| {
        require(driver_call().is_some() || (MAX_DYNAMIC_SHARED..=CLUSTER_POLICY).contains(&attribute))?;
        let loaded = state.kernel(kernel)?;
        let room = limits::SHARED_PER_BLOCK_OPT_IN.saturating_sub(loaded.info.static_shared);
        match attribute {
            MAX_DYNAMIC_SHARED if (0..=room as i32).contains(&value) => loaded.max_dynamic_shared = value as u64,
            PREFERRED_CARVEOUT if (-1..=100).contains(&value) => loaded.preferred_carveout = value,
            LARGE_CLUSTERS => loaded.allows_large_clusters = value != 0,
            CLUSTER_WIDTH..=CLUSTER_DEPTH if value > 0 => {
                loaded.info.cluster.get_or_insert([1; 3])[(attribute - CLUSTER_WIDTH) as usize] = value as u32
            }
            CLUSTER_POLICY => {}
            _ => return Err(CudaError::InvalidValue),
        }
        Ok(())
    })
}

fn resident_blocks(kernel: &LoadedKernel, threads: u32, shared: u64) -> u32 {
    let can_launch = threads <= kernel.max_threads() && shared <= kernel.max_dynamic_shared;
    if can_launch { kernel.blocks_per_sm(threads, shared) } else { 0 }
}

fn resident_clusters(
    out: Out<u32>,
    kernel: u64,
    block: [u32; 3],
    shared: u64,
    attributes: LaunchAttributes,
) -> CudaResult {
    let asked = attributes
        .read()?
        .find_map(|attribute| if let LaunchAttribute::Cluster(extent) = attribute { Some(extent) } else { None });
    with_device(|state| {
        let loaded = state.kernel(kernel)?;
        require(!block.contains(&0))?;
        let product = |extent: [u32; 3]| extent.into_iter().fold(1, u32::saturating_mul);
        let size =
            asked.or(loaded.info.cluster).map(product).filter(|&size| size > 0).ok_or(CudaError::InvalidClusterSize)?;
        out.write((limits::SMS * resident_blocks(loaded, product(block), shared)).div_ceil(size))
    })
}

fn get_name(out: Out<u64>, kernel: u64) -> CudaResult {
    /// The program keeps pointers to these.
    static NAMES: Mutex<BTreeSet<CString>> = Mutex::new(BTreeSet::new());
    let name = CString::new(out.non_null().and(kernel_symbol(kernel))?.name).map_err(|_| CudaError::InvalidValue)?;
    let names = &mut lock(&NAMES);
    names.insert(name.clone());
    out.write(names.get(&name).map_or(0, |name| name.as_ptr() as u64))
}

/// Returns the number and size of the blocks that fill an SM best. `blocks_of` tells how many of a size fit.
fn best_block_size(largest: u32, blocks_of: impl Fn(u32) -> u32) -> (u32, u32) {
    let sizes = (32..largest).step_by(32).chain([largest]);
    let choices = sizes.map(|size| (blocks_of(size), size));
    choices.max_by_key(|(blocks, size)| blocks * size).unwrap_or_default()
}

/// Without machine code, registers do not limit a kernel. Programs divide by their number, so it is then the most that
/// limits nothing on hardware.
fn reported_registers(known: u32) -> u32 {
    if known == 0 { 32 } else { known }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_block_that_fills_an_sm_is_best() {
        assert_eq!(best_block_size(1024, |size| 2048 / size), (2, 1024));
        assert_eq!(best_block_size(1000, |size| 2048 / size), (4, 512));
        assert_eq!(best_block_size(1000, |_| 1), (1, 1000));
    }
}
