//! Subscribes to CUPTI's callbacks for the driver functions that capturing follows.
//!
//! Invariant: each function is called with the signature that `cupti_callbacks.h` gives it.
#![allow(unsafe_code)]

use super::calls::{DriverCall, DriverFunction};
use super::hooks;
use crate::hardware::cupti::{Cupti, DRIVER_DOMAIN};
use crate::process::{InOut, UserPtr};
use std::cell::Cell;
use std::sync::{LazyLock, OnceLock};
use warpstep_agent_protocol::{CHECK_VARIABLE, CudaError};

/// The driver's functions all have lower ids than this.
const MAX_CALLBACK_ID: u32 = 2048;

/// `CUpti_CallbackData`.
#[repr(C)]
struct CallbackData {
    is_exit: u32,
    name: u64,
    parameters: UserPtr<u64>,
    result: UserPtr<u32>,
    symbol: u64,
    context: u64,
    context_id: u32,
    correlation_data: u64,
    correlation: u32,
}

/// The functions that are followed, indexed by CUPTI's id.
static SUBSCRIBED: OnceLock<Vec<Option<DriverFunction>>> = OnceLock::new();

static IS_CHECKED: LazyLock<bool> = LazyLock::new(|| std::env::var_os(CHECK_VARIABLE).is_some());

/// Makes the driver allocate more than the program asks for, so that an overrun does not land in the next allocation,
/// where a check could not tell it from a proper access. The hooks see the true size as the call returns.
fn leave_gap(size: InOut<u64>, is_exit: bool) {
    const GAP: u64 = 4096;
    thread_local!(static ASKED: Cell<u64> = const { Cell::new(0) });
    if !is_exit {
        ASKED.set(size.read().unwrap_or(0));
    }
    let asked = ASKED.get();
    size.write_optional(if is_exit || asked == 0 { asked } else { asked.saturating_add(GAP) });
}

/// CUPTI's id for `cuPointerGetAttribute`, during a check.
static POINTER_QUERY: OnceLock<u32> = OnceLock::new();

/// A check makes PyTorch allocate in stream order, so what it allocates during a capture belongs to the graph. The
/// driver does not know such an address until the graph runs, and Triton would refuse to launch with it.
///
/// # Safety
/// `data` must describe a call to `cuPointerGetAttribute`.
unsafe fn vouch_for_graph_memory(data: &CallbackData) {
    const DEVICE_POINTER: u32 = 3;
    if data.is_exit == 0 || data.result.read() != Ok(CudaError::InvalidValue as u32) {
        return;
    }
    // SAFETY: the parameters are where to put the answer, the attribute and the address.
    unsafe {
        if let Ok([out, attribute, address]) = data.parameters.field::<[u64; 3]>(0).read()
            && attribute as u32 == DEVICE_POINTER
            && hooks::is_allocated(address)
        {
            InOut::from_address(out).write_optional(address);
            InOut::from_address(data.result.address()).write_optional(0u32);
        }
    }
}

/// # Safety
/// `data` must describe a call to the driver's function with this id.
unsafe extern "C" fn on_callback(_user_data: u64, _domain: u32, id: u32, data: &CallbackData) {
    if POINTER_QUERY.get() == Some(&id) {
        // SAFETY: the function's contract.
        return unsafe { vouch_for_graph_memory(data) };
    }
    let Some(&Some(function)) = SUBSCRIBED.get().and_then(|functions| functions.get(id as usize)) else { return };
    if function.allocates_device_memory() && *IS_CHECKED && !hooks::is_calling_driver() {
        // SAFETY: the size is the second word of the parameters, which the driver reads after this callback.
        leave_gap(unsafe { InOut::from_address(data.parameters.address() + 8) }, data.is_exit != 0);
    }
    // SAFETY: the function's contract.
    let call = unsafe { DriverCall::from_cupti(function, data.parameters) };
    match data.is_exit {
        0 => hooks::before(&call, data.correlation),
        _ => hooks::after(&call, data.result.read().unwrap_or(0), data.correlation),
    }
}

pub fn subscribe(cupti: Cupti) {
    let names = cupti.function_names();
    let function = |id| DriverFunction::named(&names.as_ref()?(DRIVER_DOMAIN, id)?);
    let functions = SUBSCRIBED.get_or_init(|| (0..MAX_CALLBACK_ID).map(function).collect());
    let is_query =
        |&id: &u32| names.as_ref().and_then(|name| name(DRIVER_DOMAIN, id)).as_deref() == Some("cuPointerGetAttribute");
    let query = IS_CHECKED.then(|| (0..MAX_CALLBACK_ID).find(is_query)).flatten();
    let query = query.map(|id| u64::from(*POINTER_QUERY.get_or_init(|| id)));
    let mut subscriber = 0u64;
    // SAFETY: the module's invariant.
    unsafe {
        cupti.require(c"cuptiSubscribe", [&raw mut subscriber as u64, on_callback as *const () as u64, 0]);
        for id in (0..).zip(functions).filter_map(|(id, function)| function.and(Some(id))).chain(query) {
            cupti.require(c"cuptiEnableCallback", [1, subscriber, DRIVER_DOMAIN, id]);
        }
    }
}
