//! The driver API's contexts.

use super::device;
use super::memory::require;
use crate::process::{CudaResult, Out};
use crate::virtual_device::state::context::{current_context, device_of, primary_context};
use crate::virtual_device::state::thread::{CURRENT_CONTEXT, CURRENT_DEVICE};
use crate::virtual_device::state::{CudaState, with_state};
use std::cell::RefCell;
use warpstep_agent_protocol::{CudaError, WaitTarget};

entry_points! {
    cuDevicePrimaryCtxRetain(out: Out<u64>, device: i32) => with_state(|state| {
        let device = state.check_device(device)?;
        *state.contexts.primaries.entry(device).or_default() += 1;
        out.write(primary_context(device))
    }),
    // The runtime may hold the primary context too, so it lasts as long as the process.
    cuDevicePrimaryCtxRelease(device: i32) => with_state(|state| {
        let device = state.check_device(device)?;
        let retained = state.contexts.primaries.get_mut(&device).ok_or(CudaError::InvalidContext)?;
        *retained = retained.saturating_sub(1);
        Ok(())
    }),
    cuDevicePrimaryCtxSetFlags(device: i32, flags: u32) => with_state(|state| {
        let device = state.check_device(device)?;
        state.devices[device as usize].flags = check_flags(flags)?;
        Ok(())
    }),
    cuDevicePrimaryCtxGetState(device: i32, flags: Out<u32>, is_active: Out<i32>) => with_state(|state| {
        let device = state.check_device(device)?;
        flags.write(state.devices[device as usize].flags)?;
        is_active.write(state.contexts.primaries.contains_key(&device).into())
    }),
    cuDevicePrimaryCtxReset(device: i32) => with_state(|state| {
        let previous = CURRENT_DEVICE.replace(state.check_device(device)?);
        device::reset(state);
        CURRENT_DEVICE.set(previous);
        Ok(())
    }),

    cuCtxCreate(out: Out<u64>, flags: u32, device: i32) => create(out, flags, device),
    cuCtxCreate_v3(out: Out<u64>, _affinities: u64, _count: i32, flags: u32, device: i32) => create(out, flags, device),
    cuCtxCreate_v4(out: Out<u64>, _parameters: u64, flags: u32, device: i32) => create(out, flags, device),
    cuCtxDestroy(context: u64) => require(context != 0).and_then(|()| destroy(context)),
    cuCtxGetCurrent(out: Out<u64>) => out.write(CURRENT_CONTEXT.get()),
    cuCtxSetCurrent(context: u64) => with_state(|state| set_current(state, context)),
    cuCtxPushCurrent(context: u64) => with_state(|state| require(context != 0).and_then(|()| push(state, context))),
    cuCtxPopCurrent(out: Out<u64>) => current_context().map(|context| out.write_optional(context)).map(|()| pop()),
    cuCtxSynchronize() => current_context().and_then(synchronize),
    cuCtxSynchronize_v2(context: u64) => or_current(context).and_then(synchronize),

    cuCtxGetDevice(out: Out<u32>) => out.write(device_of(current_context()?)),
    cuCtxGetDevice_v2(out: Out<u32>, context: u64) => with_state(|state| out.write(state.check_context(or_current(context)?)?)),
    cuCtxGetId(context: u64, out: Out<u64>) => out.write(or_current(context)?),
    cuCtxGetFlags(out: Out<u32>) => with_state(|state| {
        let created = state.contexts.created.get(&CURRENT_CONTEXT.get()).map(|context| context.flags);
        out.write(created.unwrap_or(state.device().flags))
    }),
    cuCtxSetFlags(flags: u32) => with_state(|state| {
        let flags = check_flags(flags)?;
        match state.contexts.created.get_mut(&current_context()?) {
            Some(context) => context.flags = flags,
            None => state.device().flags = flags,
        }
        Ok(())
    }),
    cuCtxGetApiVersion(_context: u64, out: Out<u32>) => out.write(3020),
    cuStreamGetCtx(stream: u64, out: Out<u64>) => with_state(|state| {
        let device = state.stream(stream)?.device;
        out.write(if device == CURRENT_DEVICE.get() { current_context()? } else { primary_context(device) })
    }),
    cuCtxEnablePeerAccess(peer: u64) => set_peer_access(peer, true),
    cuCtxDisablePeerAccess(peer: u64) => set_peer_access(peer, false),
}

thread_local! {
    /// The contexts below the current one. Exit handlers may run after this is destroyed, and then find it empty.
    static STACK: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

fn check_flags(flags: u32) -> CudaResult<u32> {
    u8::try_from(flags).map(u32::from).map_err(|_| CudaError::InvalidValue)
}

fn set_peer_access(peer: u64, enabled: bool) -> CudaResult {
    let peer = if peer == 0 { return Err(CudaError::InvalidContext) } else { device_of(peer) };
    device::set_peer_access(peer as i32, enabled)
}

fn or_current(context: u64) -> CudaResult<u64> {
    if context == 0 { current_context() } else { Ok(context) }
}

fn synchronize(context: u64) -> CudaResult {
    with_state(|state| {
        let device = state.check_context(context)?;
        state.captures.forbid_on_device(device)?;
        state.wait_for(WaitTarget::Device(device))
    })
}

fn set_current(state: &CudaState, context: u64) -> CudaResult {
    if context != 0 {
        CURRENT_DEVICE.set(state.check_context(context)?);
    }
    CURRENT_CONTEXT.set(context);
    Ok(())
}

fn push(state: &CudaState, context: u64) -> CudaResult {
    let previous = CURRENT_CONTEXT.get();
    state.check_context(context).and_then(|_| set_current(state, context))?;
    let _ = STACK.try_with(|stack| stack.borrow_mut().push(previous));
    Ok(())
}

fn pop() {
    let context = STACK.try_with(|stack| stack.borrow_mut().pop()).ok().flatten().unwrap_or(0);
    CURRENT_CONTEXT.set(context);
    if context != 0 {
        CURRENT_DEVICE.set(device_of(context));
    }
}

fn create(out: Out<u64>, flags: u32, device: i32) -> CudaResult {
    with_state(|state| {
        let device = state.check_device(device)?;
        // Only a new process can use a device again after a kernel has failed on it.
        state.devices[device as usize].failure.map_or(Ok(()), Err)?;
        let context = state.create_context(device, check_flags(flags)?);
        out.write(context).and_then(|()| push(state, context))
    })
}

fn destroy(context: u64) -> CudaResult {
    with_state(|state| {
        let destroyed = state.contexts.created.remove(&context).ok_or(CudaError::InvalidContext)?;
        let _ = state.wait_for(WaitTarget::Device(device_of(context)));
        destroyed.allocations.into_iter().for_each(|address| state.release(address, None));
        if CURRENT_CONTEXT.get() == context {
            pop();
        }
        Ok(())
    })
}
