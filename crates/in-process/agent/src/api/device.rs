//! Choosing, configuring and resetting devices, and the last error.

use super::{Out, put};
use crate::runtime::{CURRENT_DEVICE, Device, HAS_CONTEXT, LAST_ERROR, call, call_on_device, report};
use warpstep_agent_protocol::{Command, HostEvent, Status, limits};

const STACK_LIMIT: i32 = 0;
const HEAP_LIMIT: i32 = 2;
/// Stack, printf buffer, heap, two for launches from kernels, and two for the L2 cache.
const DEFAULT_LIMITS: [u64; 7] = [limits::DEFAULT_STACK, 1 << 20, limits::DEFAULT_HEAP, 2, 2048, 64, 0];

pub extern "C" fn take_last_error() -> i32 {
    let code = peek_last_error();
    LAST_ERROR.set(None);
    code
}

pub extern "C" fn peek_last_error() -> i32 {
    let Some(status) = LAST_ERROR.get() else { return 0 };
    call(|runtime| {
        runtime.note(|_| HostEvent::LookedAtError);
        Ok(())
    });
    LAST_ERROR.set(Some(status));
    status as i32
}

pub extern "C" fn driver_version(out: Out<i32>) -> i32 {
    report(put(out, 13_000))
}

pub extern "C" fn count(out: Out<u32>) -> i32 {
    call(|runtime| put(out, runtime.devices.len() as u32))
}

pub extern "C" fn current(out: Out<u32>) -> i32 {
    report(put(out, CURRENT_DEVICE.get()))
}

pub extern "C" fn select(device: i32) -> i32 {
    call(|runtime| {
        CURRENT_DEVICE.set(runtime.check_device(device)?);
        HAS_CONTEXT.set(true);
        Ok(())
    })
}

pub extern "C" fn flags(out: Out<u32>) -> i32 {
    const MAP_HOST: u32 = 8;
    call(|runtime| put(out, runtime.device().flags | MAP_HOST))
}

pub extern "C" fn set_flags(flags: u32) -> i32 {
    call(|runtime| {
        runtime.device().flags = u8::try_from(flags).map_err(|_| Status::InvalidValue)?.into();
        Ok(())
    })
}

pub extern "C" fn synchronize() -> i32 {
    call(|runtime| runtime.wait_for_device())
}

pub extern "C" fn reset() -> i32 {
    call(|runtime| {
        let device = CURRENT_DEVICE.get();
        let has_failed = runtime.wait_for_device().is_err();
        let owned = runtime.allocations.iter().filter(|(_, allocation)| allocation.device == device);
        for address in owned.map(|(&address, _)| address).collect::<Vec<_>>() {
            runtime.release(address);
        }
        runtime.command(Command::Reset { device });
        *runtime.device() = Device::default();
        // Only a new process can use a device again after a kernel has failed on it.
        runtime.device().failure = has_failed.then_some(Status::DevicesUnavailable);
        Ok(())
    })
}

pub extern "C" fn limit(out: Out<u64>, limit: i32) -> i32 {
    call_on_device(|runtime| {
        let default = DEFAULT_LIMITS.get(limit as usize).ok_or(Status::UnsupportedLimit)?;
        put(out, *runtime.device().limits.get(&limit).unwrap_or(default))
    })
}

pub extern "C" fn set_limit(limit: i32, bytes: u64) -> i32 {
    call_on_device(|runtime| {
        let device = CURRENT_DEVICE.get();
        DEFAULT_LIMITS.get(limit as usize).ok_or(Status::UnsupportedLimit)?;
        match limit {
            STACK_LIMIT if bytes > limits::LOCAL_PER_THREAD => return Err(Status::InvalidValue),
            STACK_LIMIT => runtime.command(Command::SetStackLimit { device, bytes }),
            HEAP_LIMIT => runtime.command(Command::SetHeapLimit { device, bytes }),
            _ => {}
        }
        runtime.device().limits.insert(limit, bytes);
        Ok(())
    })
}

pub extern "C" fn can_access_peer(out: Out<i32>, device: i32, peer: i32) -> i32 {
    call(|runtime| put(out, (runtime.check_device(device)? != runtime.check_device(peer)?).into()))
}

pub extern "C" fn enable_peer(peer: i32) -> i32 {
    set_peer_access(peer, true)
}

pub extern "C" fn disable_peer(peer: i32) -> i32 {
    set_peer_access(peer, false)
}

fn set_peer_access(peer: i32, enabled: bool) -> i32 {
    call_on_device(|runtime| {
        let device = CURRENT_DEVICE.get();
        let peer = runtime.check_device(peer)?;
        let peers = &mut runtime.device().peers;
        match enabled {
            _ if device == peer => return Err(Status::InvalidDevice),
            true if !peers.insert(peer) => return Err(Status::PeerAccessAlreadyEnabled),
            false if !peers.remove(&peer) => return Err(Status::PeerAccessNotEnabled),
            _ => runtime.command(Command::SetPeerAccess { device, peer, enabled }),
        }
        Ok(())
    })
}
