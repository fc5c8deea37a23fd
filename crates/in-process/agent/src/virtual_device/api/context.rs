//! The driver API's contexts. Each device has one, which the runtime API uses too. Creating another returns the same.

use super::device;
use crate::process::{CudaResult, Out};
use crate::virtual_device::state::thread::{CURRENT_DEVICE, HAS_CONTEXT};
use crate::virtual_device::state::with_state;
use std::cell::RefCell;
use warpstep_agent_protocol::CudaError;

entry_points! {
    cuDevicePrimaryCtxRetain(out: Out<u64>, device: i32) => get_primary(out, device),
    // A context lasts as long as the process, and its flags only tune performance.
    cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxSetFlags() => Ok(()),
    cuDevicePrimaryCtxGetState(_device: i32, flags: Out<u32>, is_active: Out<i32>) =>
        flags.write(0).and(is_active.write(1)),
    cuDevicePrimaryCtxReset(device: i32) => {
        push(context_of(device as u32)).map_err(|_| CudaError::InvalidDevice)?;
        device::reset().and(pop(Out::NULL))
    },

    cuCtxCreate(out: Out<u64>, _flags: u32, device: i32) => create(out, device),
    cuCtxCreate_v3(out: Out<u64>, _affinities: u64, _count: i32, _flags: u32, device: i32) => create(out, device),
    cuCtxCreate_v4(out: Out<u64>, _parameters: u64, _flags: u32, device: i32) => create(out, device),
    cuCtxDestroy(context: u64) => if current() == context { pop(Out::NULL) } else { Ok(()) },
    cuCtxGetCurrent(out: Out<u64>) => out.write(current()),
    cuCtxSetCurrent(context: u64) => set_current(context),
    cuCtxPushCurrent(context: u64) => push(context),
    cuCtxPopCurrent(out: Out<u64>) => pop(out),

    cuCtxGetDevice(out: Out<u32>) => require_context().and_then(|()| out.write(CURRENT_DEVICE.get())),
    cuCtxGetApiVersion(_context: u64, out: Out<u32>) => out.write(3020),
    cuStreamGetCtx(_stream: u64, out: Out<u64>) => require_context().and_then(|()| out.write(current())),
    cuCtxEnablePeerAccess(peer: u64) => device::set_peer_access(device_of(peer), true),
    cuCtxDisablePeerAccess(peer: u64) => device::set_peer_access(device_of(peer), false),
}

/// A context's handle is this plus its device's number.
const FIRST_CONTEXT: u64 = 0x2400_0000_0000;

thread_local! {
    /// The contexts below the current one. Exit handlers may run after this is destroyed, and then find it empty.
    static STACK: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

pub fn context_of(device: u32) -> u64 {
    FIRST_CONTEXT + u64::from(device)
}

fn device_of(context: u64) -> i32 {
    i32::try_from(context.wrapping_sub(FIRST_CONTEXT)).unwrap_or(-1)
}

fn current() -> u64 {
    if HAS_CONTEXT.get() { context_of(CURRENT_DEVICE.get()) } else { 0 }
}

fn require_context() -> CudaResult {
    HAS_CONTEXT.get().then_some(()).ok_or(CudaError::InvalidContext)
}

fn get_primary(out: Out<u64>, device: i32) -> CudaResult {
    with_state(|state| out.write(context_of(state.check_device(device)?)))
}

fn set_current(context: u64) -> CudaResult {
    if context == 0 {
        HAS_CONTEXT.set(false);
        return Ok(());
    }
    device::select(device_of(context)).map_err(|_| CudaError::InvalidContext)
}

fn push(context: u64) -> CudaResult {
    let previous = current();
    set_current(context)?;
    let _ = STACK.try_with(|stack| stack.borrow_mut().push(previous));
    Ok(())
}

fn pop(out: Out<u64>) -> CudaResult {
    require_context()?;
    out.write_optional(current());
    set_current(STACK.try_with(|stack| stack.borrow_mut().pop()).ok().flatten().unwrap_or(0))
}

fn create(out: Out<u64>, device: i32) -> CudaResult {
    get_primary(out, device)?;
    push(context_of(device as u32))
}
