//! Holds the process's one [`CudaState`], connects it to warpstep at the first call, and locks it for each call.

use super::thread::HAS_CONTEXT;
use super::{CudaState, host_memory};
use crate::interpose::current_call;
use crate::process::{CudaResult, connection, give_up, lock};
use crate::timeline;
use crate::virtual_device::transport::Transport;
use std::io;
use std::sync::{Mutex, MutexGuard, OnceLock};
use warpstep_agent_protocol::CudaError;
use warpstep_agent_protocol::arena::{self, Arena};

fn connect() -> io::Result<CudaState> {
    let (transport, setup) = Transport::open(connection::connect()?)?;
    let arena = Arena::open(&setup.arena_path)?;
    let is_host_memory_mapped = host_memory::map_at_device_addresses(&arena).is_ok();
    if !is_host_memory_mapped {
        arena::check_limits()?;
    }
    Ok(CudaState::new(transport, &setup, arena, is_host_memory_mapped))
}

fn lock_state() -> CudaResult<MutexGuard<'static, CudaState>> {
    static STATE: OnceLock<(u32, Mutex<CudaState>)> = OnceLock::new();
    let (process, state) = STATE.get_or_init(|| match connect() {
        Ok(state) => (std::process::id(), Mutex::new(state)),
        Err(error) => give_up(&format!("this process cannot reach the virtual GPU: {error}")),
    });
    // As with NVIDIA's runtime, a child cannot use CUDA if its parent did so before the fork.
    if *process == std::process::id() { Ok(lock(state)) } else { Err(CudaError::InitializationError) }
}

/// Runs the body of an API call with the state locked. The body must not call back into the program.
pub fn with_state<T>(body: impl FnOnce(&mut CudaState) -> CudaResult<T>) -> CudaResult<T> {
    let _span = timeline::time_call(|| current_call::name().source_name());
    let mut state = lock_state()?;
    let result = body(&mut state);
    state.report_failure(result.as_ref().err().copied());
    result
}

/// Like [`with_state`], for the calls that need a context, which all fail once a kernel has failed on the device.
pub fn with_device<T>(body: impl FnOnce(&mut CudaState) -> CudaResult<T>) -> CudaResult<T> {
    HAS_CONTEXT.set(true);
    with_state(|state| match state.device().failure {
        Some(error) => Err(error),
        None => body(state),
    })
}
