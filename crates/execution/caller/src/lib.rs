//! Calls a device function for one stopped thread of any GPU, by running its PTX here.
//!
//! The call reads the GPU's memory, and keeps its own writes to itself. So it changes nothing, and works in the past and
//! in a core dump too.
//!
//! Internal to warpstep: no interface here is stable.

mod memory;
mod thread;

pub use memory::CallMemory;

use std::sync::Arc;
use thread::CallingThread;
use warpstep_gpu_interface::{Inspect, Lane, Unavailable};
use warpstep_interpreter::DEVICE_LAYOUT;
use warpstep_ir::{LoweringRequest, ModuleInstance, Op, Pc, Program, Space, TrackedWaypoints, VariableInfo, window};
use warpstep_ptx as ptx;

/// How many operations a call may run.
pub const STEP_LIMIT: u64 = 1_000_000;
/// A variable that the GPU has not placed gets an address at which nothing can be read.
const UNPLACED_GLOBAL: u64 = 1 << 62;
const UNPLACED_SHARED: u64 = 1 << 23;

/// Why a call has no result. Each text completes "it ...".
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("has not returned after {STEP_LIMIT} operations")]
    StepLimit,
    #[error("needs other threads, for a barrier or a warp-wide operation")]
    NeedsOtherThreads,
    #[error("traps or fails an assertion")]
    Trap,
    #[error("overflows its stack")]
    StackOverflow,
    #[error("uses {0}, which a call from the debugger cannot do")]
    Unsupported(String),
    #[error("fails: {0}")]
    Unavailable(#[from] Unavailable),
}

/// A function that has been lowered for the addresses that one launch gives to the module's variables.
pub struct PreparedFunction(Program);

impl PreparedFunction {
    /// `base` is the address of the module's first instruction. `locate` gives the generic address of a variable.
    pub fn new(
        module: &ptx::Module,
        function: usize,
        base: Pc,
        gpu: &dyn Inspect,
        lane: Lane,
        locate: impl Fn(&str) -> Option<u64>,
    ) -> PreparedFunction {
        let description = Arc::new(warpstep_ptx_lowering::outline(module));
        let shared_window = gpu.to_generic(lane, Space::Shared, 0);
        let address = |variable: &VariableInfo| match (locate(&variable.name), variable.space) {
            (found, Space::Shared) => found.map_or(UNPLACED_SHARED, |address| address.wrapping_sub(shared_window)),
            (found, _) => found.unwrap_or(UNPLACED_GLOBAL),
        };
        let addresses = description.variables.iter().map(address).collect();
        let instance = &ModuleInstance { module: description, base, addresses };
        let waypoints = &TrackedWaypoints::default();
        let request =
            LoweringRequest { instance, kernel: function, device: &DEVICE_LAYOUT, waypoints, is_checked: false };
        let mut program = warpstep_ptx_lowering::lower(module, request);
        if shared_window != window(Space::Shared) {
            refuse_tests_of_windows(&mut program, module);
        }
        PreparedFunction(program)
    }

    /// Runs the function with the bytes of its arguments, and returns those of its result.
    pub fn call(&self, memory: &mut CallMemory<'_>, arguments: &[Vec<u8>]) -> Result<Vec<u8>, CallError> {
        CallingThread::new(&self.0, memory).run(arguments)
    }
}

/// Lowered code knows the virtual GPU's windows, so it would misjudge a real GPU's pointers to shared or local memory.
fn refuse_tests_of_windows(program: &mut Program, module: &ptx::Module) {
    for routine in &program.routines {
        for (index, &start) in
            routine.starts.iter().enumerate().take(module.functions[routine.function].instructions.len())
        {
            let text = module.text(&module.functions[routine.function], index);
            if ["isspacep", "cvta.to.shared", "cvta.to.local"].iter().any(|opcode| text.contains(opcode)) {
                program.code[start as usize].op = Op::Unsupported(format!("`{text}` on a real GPU").into());
            }
        }
    }
}
