//! Pauses a thread that has waited for the GPU, until warpstep has checked for a fault.
//!
//! Under a debugger, a bad store by a warp that exits before the memory answers raises no event, and the program's wait
//! succeeds. The driver does keep the exception, and shows it when the GPU is next halted.

use super::pause::pause;
use crate::interpose::wrap::CallOriginal;
use crate::process::c_library::at_exit;
use std::sync::LazyLock;
use warpstep_agent_protocol::PauseReason;

/// How a function of the driver relates to the end of the GPU's work.
#[derive(Clone, Copy)]
pub enum SyncRole {
    /// Its success tells the program that earlier work has ended.
    Waits,
    /// It destroys a context, and with it any exception.
    Destroys,
    /// It starts the driver, which registers exit handlers of its own.
    Starts,
}

/// `name` must have no version and no suffix for the per-thread default stream.
pub fn role_of(name: &str) -> Option<SyncRole> {
    static LAUNCHES_WAIT: LazyLock<bool> =
        LazyLock::new(|| std::env::var_os("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1"));
    match name {
        "cuCtxSynchronize"
        | "cuStreamSynchronize"
        | "cuStreamQuery"
        | "cuEventSynchronize"
        | "cuEventQuery"
        | "cuMemcpy"
        | "cuMemcpyDtoH"
        | "cuMemcpyAtoH"
        | "cuMemcpy2D"
        | "cuMemcpy2DUnaligned"
        | "cuMemcpy3D" => Some(SyncRole::Waits),
        "cuLaunchKernel" | "cuLaunchKernelEx" | "cuLaunchCooperativeKernel" if *LAUNCHES_WAIT => Some(SyncRole::Waits),
        "cuCtxDestroy" | "cuDevicePrimaryCtxReset" | "cuDevicePrimaryCtxRelease" => Some(SyncRole::Destroys),
        "cuInit" => Some(SyncRole::Starts),
        _ => None,
    }
}

extern "C" fn before_exit() {
    pause(&PauseReason::Ending);
}

pub fn around(role: SyncRole, original: CallOriginal<'_>) -> u32 {
    match role {
        SyncRole::Destroys => pause(&PauseReason::Ending),
        // This may be a child that was forked before its parent started the driver.
        SyncRole::Starts => drop(crate::startup::joining::join()),
        SyncRole::Waits => {}
    }
    let code = original();
    match role {
        SyncRole::Waits if code == 0 => pause(&PauseReason::Waited),
        // Exit handlers run in reverse order, so this one runs before the driver shuts down.
        SyncRole::Starts => {
            static REGISTERED: std::sync::Once = std::sync::Once::new();
            REGISTERED.call_once(|| at_exit(before_exit));
        }
        _ => {}
    }
    code
}
