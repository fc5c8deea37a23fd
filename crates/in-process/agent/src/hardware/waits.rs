//! Holds a thread that has waited for the GPU, until warpstep has looked for a fault.
//!
//! Under a debugger, a bad store by a warp that exits before the memory answers raises no event, and the program's wait
//! succeeds. The driver does keep the exception, and shows it when the GPU is next halted.

use super::hold;
use crate::activity::at_exit;
use std::sync::LazyLock;
use warpstep_agent_protocol::Hold;

/// What a function of the driver has to do with the end of the GPU's work.
#[derive(Clone, Copy)]
pub enum Role {
    /// Its success tells the program that earlier work has ended.
    Waits,
    /// It destroys a context, and with it any exception.
    Destroys,
    /// It starts the driver, which registers exit handlers of its own.
    Starts,
}

/// `name` has neither a version nor the ending for the per-thread default stream.
pub fn role_of(name: &str) -> Option<Role> {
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
        | "cuMemcpy3D" => Some(Role::Waits),
        "cuLaunchKernel" | "cuLaunchKernelEx" | "cuLaunchCooperativeKernel" if *LAUNCHES_WAIT => Some(Role::Waits),
        "cuCtxDestroy" | "cuDevicePrimaryCtxReset" | "cuDevicePrimaryCtxRelease" => Some(Role::Destroys),
        "cuInit" => Some(Role::Starts),
        _ => None,
    }
}

extern "C" fn before_exit() {
    hold(&Hold::Ending);
}

pub fn around(role: Role, original: &dyn Fn() -> u32) -> u32 {
    if let Role::Destroys = role {
        hold(&Hold::Ending);
    }
    let code = original();
    match role {
        Role::Waits if code == 0 => hold(&Hold::Waited),
        // Handlers run in reverse order, so ours runs while the driver is still whole.
        Role::Starts => {
            static REGISTERED: std::sync::Once = std::sync::Once::new();
            REGISTERED.call_once(|| at_exit(before_exit));
        }
        _ => {}
    }
    code
}
