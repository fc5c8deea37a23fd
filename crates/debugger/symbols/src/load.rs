//! Makes the [`DebugInfo`] of the code that a GPU reports. This is the one place that tells source languages apart.

use crate::cuda::CudaDebugInfo;
use crate::debug_info::DebugInfo;
use crate::shader::ShaderDebugInfo;
use std::any::Any;
use std::sync::Arc;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{MachineCode, Module, Pc};

/// Describes a module that the virtual GPU has loaded at `base`. A module in an unknown language has no functions.
pub fn of_module(module: &Module, base: Pc) -> Box<dyn DebugInfo> {
    match module.source() {
        Some(shader) => Box::new(ShaderDebugInfo::new(shader, base)),
        None => Box::new(CudaDebugInfo::of_ptx(module.source().unwrap_or_default(), base)),
    }
}

/// Describes machine code that a real GPU has loaded. Returns `None` if it is not a cubin.
pub fn of_machine_code(code: &MachineCode) -> Option<Box<dyn DebugInfo>> {
    let code: Arc<dyn Any + Send + Sync> = code.clone();
    Some(Box::new(CudaDebugInfo::of_cubin(code.downcast::<Cubin>().ok()?)))
}

/// Links the PTX of fat binaries that are not loaded, and describes it as if its first instruction were at `base`.
pub fn of_fatbins(fatbins: &[impl AsRef<[u8]>], base: Pc) -> Result<Box<dyn DebugInfo>, warpstep_ptx::Error> {
    Ok(Box::new(CudaDebugInfo::of_ptx(warpstep_ptx::Module::from_fatbins(fatbins)?.into(), base)))
}

impl dyn DebugInfo + '_ {
    /// Whether this was made from that very machine code.
    pub fn describes(&self, code: &MachineCode) -> bool {
        self.cubin().is_some_and(|cubin| std::ptr::addr_eq(Arc::as_ptr(cubin), Arc::as_ptr(code)))
    }
}
