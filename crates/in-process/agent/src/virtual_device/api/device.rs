//! Selecting, configuring, synchronising and resetting devices.

use crate::process::{CudaResult, Out};
use crate::virtual_device::state::context::IS_INITIALISED;
use crate::virtual_device::state::thread::CURRENT_DEVICE;
use crate::virtual_device::state::{DeviceState, LockedState, with_device, with_state};
use std::sync::atomic::Ordering::Relaxed;
use warpstep_agent_protocol::{CudaError, DeviceCommand, limits};

entry_points! {
    cuInit(flags: u32) => {
        IS_INITIALISED.fetch_or(flags == 0, Relaxed);
        if flags == 0 { with_state(|_| Ok(())) } else { Err(CudaError::InvalidValue) }
    },
    cudaDriverGetVersion | cuDriverGetVersion(out: Out<i32>) => out.write(DRIVER_VERSION),
    cudaGetDeviceCount | cuDeviceGetCount(out: Out<u32>) => with_state(|state| out.write(state.devices.len() as u32)),
    cuDeviceGet(out: Out<u32>, device: i32) => with_state(|state| out.write(state.check_device(device)?)),
    cudaGetDevice(out: Out<u32>) => out.write(CURRENT_DEVICE.get()),
    cudaSetDevice(device: i32) => with_state(|state| state.check_device(device).map(|device| state.select_device(device))),
    cudaInitDevice(device: i32) => with_state(|state| {
        let device = state.check_device(device)?;
        state.contexts.primaries.entry(device).or_default();
        Ok(())
    }),
    // All devices are alike.
    cudaChooseDevice(out: Out<u32>) => out.write(0),
    cudaGetDeviceFlags(out: Out<u32>) => with_state(|state| out.write(state.device().flags | MAP_HOST)),
    cudaSetDeviceFlags(flags: u32) => with_state(|state| {
        state.device().flags = u8::try_from(flags).map_err(|_| CudaError::InvalidValue)?.into();
        Ok(())
    }),
    cudaDeviceSynchronize | cudaThreadSynchronize() =>
        with_device(|state| state.captures.forbid_on_device(CURRENT_DEVICE.get()).and_then(|()| state.wait_for_device())),
    cudaDeviceReset | cudaThreadExit() => with_state(|state| {
        reset(state);
        Ok(())
    }),

    cudaDeviceGetLimit | cuCtxGetLimit(out: Out<u64>, limit: i32) => with_device(|state| {
        let default = default_limit(limit)?;
        out.write(*state.device().limits.get(&limit).unwrap_or(&default))
    }),
    cudaDeviceSetLimit | cuCtxSetLimit(limit: i32, bytes: u64) => set_limit(limit, bytes),

    cudaDeviceCanAccessPeer | cuDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32) =>
        with_state(|state| out.write((state.check_device(device)? != state.check_device(peer)?).into())),
    cudaDeviceEnablePeerAccess(peer: i32) => set_peer_access(peer, true),
    cudaDeviceDisablePeerAccess(peer: i32) => set_peer_access(peer, false),

    // These only tune performance, or control a profiler.
    cudaDeviceSetCacheConfig | cuCtxSetCacheConfig(preference: i32) =>
        with_device(|state| check_cache_preference(preference).map(|()| state.device().cache_preference = preference)),
    cudaDeviceGetCacheConfig | cuCtxGetCacheConfig(out: Out<i32>) => with_device(|state| out.write(state.device().cache_preference)),
    // Banks have been four bytes wide since Maxwell, whatever a program asks for.
    cudaDeviceGetSharedMemConfig | cuCtxGetSharedMemConfig(out: Out<i32>) => with_device(|_| out.write(1)),
    cudaDeviceSetSharedMemConfig | cuCtxSetSharedMemConfig | cudaCtxResetPersistingL2Cache | cuCtxResetPersistingL2Cache | cudaProfilerStart
    | cudaProfilerStop() => with_device(|_| Ok(())),
    cuProfilerStart | cuProfilerStop() => Ok(()),
}

pub const DRIVER_VERSION: i32 = 13_000;
/// `cudaDeviceMapHost`, which is always set.
const MAP_HOST: u32 = 8;
/// `cudaLimit`.
const STACK_LIMIT: i32 = 0;
const PRINTF_LIMIT: i32 = 1;
const HEAP_LIMIT: i32 = 2;
const SYNC_DEPTH_LIMIT: i32 = 3;
const SMALLEST_HEAP: u64 = 4 << 20;
/// The limits are for the stack, the printf buffer, the heap, launches from kernels (two) and the L2 cache (two).
const DEFAULT_LIMITS: [u64; 7] = [limits::DEFAULT_STACK, 8_650_752, limits::DEFAULT_HEAP, 2, 2048, 64, 0];

fn default_limit(limit: i32) -> CudaResult<u64> {
    match limit {
        SYNC_DEPTH_LIMIT => Err(CudaError::UnsupportedLimit),
        _ => DEFAULT_LIMITS.get(limit as usize).copied().ok_or(CudaError::InvalidValue),
    }
}

/// Checks a `cudaFuncCache`.
pub fn check_cache_preference(preference: i32) -> CudaResult {
    if (0..=3).contains(&preference) { Ok(()) } else { Err(CudaError::InvalidValue) }
}

/// Resets the current device.
pub fn reset(state: &mut LockedState<'_>) {
    let device = CURRENT_DEVICE.get();
    let has_failed = state.wait_for_device().is_err();
    for address in state.memory.on_device(device) {
        state.release(address, None);
    }
    state.command(DeviceCommand::Reset { device });
    *state.device() = DeviceState::default();
    // Only a new process can use a device again after a kernel has failed on it.
    state.device().failure = has_failed.then_some(CudaError::DevicesUnavailable);
}

fn set_limit(limit: i32, bytes: u64) -> CudaResult {
    with_device(|state| {
        let device = CURRENT_DEVICE.get();
        default_limit(limit)?;
        let bytes = match limit {
            STACK_LIMIT if bytes > limits::LOCAL_PER_THREAD => return Err(CudaError::InvalidValue),
            HEAP_LIMIT if state.device().has_used_heap => return Err(CudaError::InvalidValue),
            PRINTF_LIMIT if state.device().has_printed => return Err(CudaError::InvalidValue),
            STACK_LIMIT => bytes.next_multiple_of(16),
            HEAP_LIMIT => bytes.max(SMALLEST_HEAP),
            _ => bytes,
        };
        match limit {
            STACK_LIMIT => state.command(DeviceCommand::SetStackLimit { device, bytes }),
            HEAP_LIMIT => state.command(DeviceCommand::SetHeapLimit { device, bytes }),
            _ => {}
        }
        state.device().limits.insert(limit, bytes);
        Ok(())
    })
}

pub fn set_peer_access(peer: i32, enabled: bool) -> CudaResult {
    with_device(|state| {
        let device = CURRENT_DEVICE.get();
        let peer = state.check_device(peer)?;
        let peers = &mut state.device().peers;
        match enabled {
            true if device == peer => return Err(CudaError::PeerAccessUnsupported),
            true if !peers.insert(peer) => return Err(CudaError::PeerAccessAlreadyEnabled),
            false if !peers.remove(&peer) => return Err(CudaError::PeerAccessNotEnabled),
            _ => state.command(DeviceCommand::SetPeerAccess { device, peer, enabled }),
        }
        Ok(())
    })
}
