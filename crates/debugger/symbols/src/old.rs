//! The interface from before [`DebugInfo`]. Delete this file once nothing uses it.

use crate::{CodePlace, CudaDebugInfo, DebugInfo, Expression, Items, Line, Scope};
use std::sync::Arc;
use warpstep_gpu_interface::{Pc, Waypoint};

pub struct Symbols {
    info: CudaDebugInfo,
    pub is_tracked: bool,
}

impl std::ops::Deref for Symbols {
    type Target = dyn DebugInfo;

    fn deref(&self) -> &Self::Target {
        &self.info
    }
}

impl Symbols {
    pub fn of_ptx(module: Arc<warpstep_ptx::Module>, base: Pc) -> Symbols {
        Symbols { info: CudaDebugInfo::of_ptx(module, base), is_tracked: false }
    }
    pub fn of_cubin(cubin: Arc<warpstep_cubin::Cubin>) -> Symbols {
        Symbols { info: CudaDebugInfo::of_cubin(cubin), is_tracked: false }
    }
    pub fn waypoints(&mut self) -> impl Iterator<Item = (Pc, Vec<Waypoint>)> {
        self.info.track_variables().into_iter()
    }
    pub fn files(&self) -> Vec<Line> {
        self.info.files()
    }
    pub fn function_names(&self) -> Items<'_, &str> {
        self.info.function_names()
    }
    pub fn global_scope(&self) -> Scope<'_> {
        (**self).global_scope()
    }
    pub fn body(&self, pc: Pc) -> Option<CodePlace> {
        self.after_prologue(pc)
    }
    pub fn flows(&self, pc: Pc) -> Items<'_, (Pc, &warpstep_ptx::Flow)> {
        self.control_flow(pc)
    }
    pub fn ptx_text(&self, pc: Pc) -> Option<String> {
        self.instruction_text(pc)
    }
    pub fn gate_marker(&self, number: u32, pc: Pc) -> Option<Pc> {
        self.device_condition_marker(number, pc)
    }
    pub fn gate_text(&self, number: u32, place: CodePlace, condition: &Expression) -> Option<(usize, String)> {
        self.info.device_condition_ptx(number, place, condition)
    }
    pub fn ptx_source(&self) -> Option<&str> {
        self.info.ptx_source()
    }
}
