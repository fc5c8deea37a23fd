//! Holds the process's one [`CudaState`], connects it to warpstep at the first call, and locks it for each call.

use super::context::{IS_INITIALISED, current_context, needs_context};
use super::thread::{CURRENT_CONTEXT, CURRENT_DEVICE, IS_IN_HOST_FUNCTION};
use super::{CudaState, host_memory};
use crate::interpose::current_call;
use crate::process::{CudaResult, connection, give_up, lock};
use crate::timeline;
use crate::virtual_device::protection;
use crate::virtual_device::transport::Transport;
use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::Relaxed;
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

/// The state while a call holds its lock. The methods that may wait for the GPU are on this type, since they let go of
/// the lock meanwhile, so that a waiting thread holds up no other.
pub struct LockedState<'a> {
    mutex: &'a Mutex<CudaState>,
    guard: Option<MutexGuard<'a, CudaState>>,
}

impl<'a> LockedState<'a> {
    pub(super) fn new(mutex: &'a Mutex<CudaState>) -> LockedState<'a> {
        LockedState { mutex, guard: Some(lock(mutex)) }
    }

    /// Other threads may change anything while `wait` runs.
    pub(super) fn unlocked<T>(&mut self, wait: impl FnOnce() -> T) -> T {
        self.guard = None;
        let result = wait();
        self.guard = Some(lock(self.mutex));
        result
    }
}

impl Deref for LockedState<'_> {
    type Target = CudaState;

    fn deref(&self) -> &CudaState {
        self.guard.as_ref().expect("the lock is held outside `unlocked`")
    }
}

impl DerefMut for LockedState<'_> {
    fn deref_mut(&mut self) -> &mut CudaState {
        self.guard.as_mut().expect("the lock is held outside `unlocked`")
    }
}

/// The state, with the process that it belongs to.
static STATE: OnceLock<(u32, Mutex<CudaState>)> = OnceLock::new();

pub fn is_connected() -> bool {
    STATE.get().is_some_and(|(process, _)| *process == std::process::id())
}

pub(super) fn lock_state() -> CudaResult<LockedState<'static>> {
    let (process, state) = STATE.get_or_init(|| match connect() {
        Ok(state) => (std::process::id(), Mutex::new(state)),
        Err(error) => give_up(&format!("this process cannot reach the virtual GPU: {error}")),
    });
    // As with NVIDIA's runtime, a child cannot use CUDA if its parent did so before the fork.
    if *process == std::process::id() { Ok(LockedState::new(state)) } else { Err(CudaError::InitializationError) }
}

/// The name of the current call, if it is one of the driver API.
pub fn driver_call() -> Option<&'static str> {
    Some(current_call::name().0)
        .filter(|name| name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase)))
}

fn check_caller() -> CudaResult {
    match driver_call() {
        _ if IS_IN_HOST_FUNCTION.get() && current_call::name().0.starts_with("cu") => Err(CudaError::NotPermitted),
        Some("cuGetExportTable") | None => Ok(()),
        Some(_) if !IS_INITIALISED.load(Relaxed) => Err(CudaError::InitializationError),
        Some(name) if needs_context(name) => current_context().map(drop),
        Some(_) => Ok(()),
    }
}

impl CudaState {
    /// Updates the protected pages, if work has been submitted or waited for.
    pub(super) fn refresh_protection(&mut self) {
        if std::mem::take(&mut self.is_protection_stale) && self.protects_pages && self.memory.has_host_memory {
            protection::refresh(&self.transport);
        }
    }
}

/// Updates the protected pages for a thread of the agent's own, after which the GPU has gone on.
pub(super) fn refresh_after_turn() {
    if let Ok(mut state) = lock_state() {
        state.is_protection_stale = true;
        state.refresh_protection();
    }
}

/// Runs the body of an API call with the state locked. The body must not call back into the program.
pub fn with_state<T>(body: impl FnOnce(&mut LockedState<'_>) -> CudaResult<T>) -> CudaResult<T> {
    let _span = timeline::time_call(|| current_call::name().source_name());
    let mut state = lock_state()?;
    if state.protects_pages && !state.registrations.is_empty() {
        protection::check_shared_pages(&state.transport);
    }
    let result = check_caller().and_then(|()| body(&mut state));
    state.report_contexts();
    state.report_failure(result.as_ref().err().copied());
    state.refresh_protection();
    result
}

/// Like [`with_state`], for the calls that need a context, which all fail once a kernel has failed on the device.
pub fn with_device<T>(body: impl FnOnce(&mut LockedState<'_>) -> CudaResult<T>) -> CudaResult<T> {
    with_state(|state| {
        if CURRENT_CONTEXT.get() == 0 && driver_call().is_none() {
            IS_INITIALISED.store(true, Relaxed);
            state.select_device(CURRENT_DEVICE.get());
            state.report_contexts();
        }
        state.device().failure.map_or_else(|| body(state), Err)
    })
}
