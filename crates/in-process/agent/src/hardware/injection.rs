//! The entry point by which NVIDIA's driver starts a profiling tool. It starts timing and capturing through CUPTI.
#![allow(unsafe_code)]

use super::cupti::Cupti;
use super::{activity, capture};
use crate::process::give_up;
use crate::timeline;
use warpstep_agent_protocol::capture::CUPTI_VARIABLE;

/// The driver calls this from `cuInit`, in the library that `CUDA_INJECTION64_PATH` names.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> i32 {
    let Some(candidates) = std::env::var_os(CUPTI_VARIABLE) else { return 1 };
    let Some(cupti) = Cupti::load(&candidates) else {
        give_up(
            "cannot load NVIDIA's libcupti, which comes with the CUDA toolkit and in the Python package \
             nvidia-cuda-cupti; set WARPSTEP_CUPTI to its path",
        )
    };
    if timeline::is_enabled() {
        activity::start(cupti);
    }
    if capture::is_enabled() {
        capture::subscribe(cupti);
    }
    1
}
