//! Selecting, configuring, synchronising and resetting devices.

use crate::process::{CudaResult, Out};
use crate::virtual_device::state::thread::{CURRENT_DEVICE, HAS_CONTEXT};
use crate::virtual_device::state::{DeviceState, with_device, with_state};
use warpstep_agent_protocol::{CudaError, DeviceCommand, limits};

entry_points! {
    cuInit() => with_state(|_| Ok(())),
    cudaDriverGetVersion | cuDriverGetVersion(out: Out<i32>) => out.write(DRIVER_VERSION),
    cudaGetDeviceCount | cuDeviceGetCount(out: Out<u32>) => with_state(|state| out.write(state.devices.len() as u32)),
    cuDeviceGet(out: Out<u32>, device: i32) => with_state(|state| out.write(state.check_device(device)?)),
    cudaGetDevice(out: Out<u32>) => out.write(CURRENT_DEVICE.get()),
    cudaSetDevice(device: i32) => select(device),
    cudaGetDeviceFlags(out: Out<u32>) => with_state(|state| out.write(state.device().flags | MAP_HOST)),
    cudaSetDeviceFlags(flags: u32) => with_state(|state| {
        state.device().flags = u8::try_from(flags).map_err(|_| CudaError::InvalidValue)?.into();
        Ok(())
    }),
    cudaDeviceSynchronize | cudaThreadSynchronize | cuCtxSynchronize() => with_state(|state| state.wait_for_device()),
    cudaDeviceReset | cudaThreadExit() => reset(),

    cudaDeviceGetLimit | cuCtxGetLimit(out: Out<u64>, limit: i32) => with_device(|state| {
        let default = DEFAULT_LIMITS.get(limit as usize).ok_or(CudaError::UnsupportedLimit)?;
        out.write(*state.device().limits.get(&limit).unwrap_or(default))
    }),
    cudaDeviceSetLimit | cuCtxSetLimit(limit: i32, bytes: u64) => set_limit(limit, bytes),

    cudaDeviceCanAccessPeer | cuDeviceCanAccessPeer(out: Out<i32>, device: i32, peer: i32) =>
        with_state(|state| out.write((state.check_device(device)? != state.check_device(peer)?).into())),
    cudaDeviceEnablePeerAccess(peer: i32) => set_peer_access(peer, true),
    cudaDeviceDisablePeerAccess(peer: i32) => set_peer_access(peer, false),

    // These only tune performance, or control a profiler.
    cudaDeviceSetCacheConfig | cudaDeviceSetSharedMemConfig | cudaCtxResetPersistingL2Cache | cudaProfilerStart
    | cudaProfilerStop() => with_device(|_| Ok(())),
    cuCtxSetCacheConfig | cuProfilerStart | cuProfilerStop() => Ok(()),
}

const DRIVER_VERSION: i32 = 13_000;
/// `cudaDeviceMapHost`, which is always set.
const MAP_HOST: u32 = 8;
/// `cudaLimit`.
const STACK_LIMIT: i32 = 0;
const HEAP_LIMIT: i32 = 2;
/// The limits are for the stack, the printf buffer, the heap, launches from kernels (two) and the L2 cache (two).
const DEFAULT_LIMITS: [u64; 7] = [limits::DEFAULT_STACK, 1 << 20, limits::DEFAULT_HEAP, 2, 2048, 64, 0];

pub fn select(device: i32) -> CudaResult {
    with_state(|state| {
        CURRENT_DEVICE.set(state.check_device(device)?);
        HAS_CONTEXT.set(true);
        Ok(())
    })
}

/// Resets the current device.
pub fn reset() -> CudaResult {
    with_state(|state| {
        let device = CURRENT_DEVICE.get();
        let has_failed = state.wait_for_device().is_err();
        for address in state.memory.on_device(device) {
            state.release(address);
        }
        state.command(DeviceCommand::Reset { device });
        *state.device() = DeviceState::default();
        // Only a new process can use a device again after a kernel has failed on it.
        state.device().failure = has_failed.then_some(CudaError::DevicesUnavailable);
        Ok(())
    })
}

fn set_limit(limit: i32, bytes: u64) -> CudaResult {
    with_device(|state| {
        let device = CURRENT_DEVICE.get();
        DEFAULT_LIMITS.get(limit as usize).ok_or(CudaError::UnsupportedLimit)?;
        match limit {
            STACK_LIMIT if bytes > limits::LOCAL_PER_THREAD => return Err(CudaError::InvalidValue),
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
            _ if device == peer => return Err(CudaError::InvalidDevice),
            true if !peers.insert(peer) => return Err(CudaError::PeerAccessAlreadyEnabled),
            false if !peers.remove(&peer) => return Err(CudaError::PeerAccessNotEnabled),
            _ => state.command(DeviceCommand::SetPeerAccess { device, peer, enabled }),
        }
        Ok(())
    })
}
