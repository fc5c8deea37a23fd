//! Reads device code from an executable, a library or a recording, so that it can be named before it is loaded.

use super::ModuleSymbols;
use crate::error::{Result, to_error};
use object::{Object, ObjectSection};
use std::path::Path;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{GpuKind, Pc};
use warpstep_ptx::fatbin;
use warpstep_symbols::{CudaDebugInfo, of_fatbins};

/// Makes up an address for a module that is not loaded. Modules are far enough apart never to overlap.
fn placeholder_base(index: usize) -> Pc {
    Pc((index as u64 + 1) << 34)
}

/// A script or an interpreter has no device code, and that is not an error.
pub fn read_modules(path: &Path, kind: GpuKind) -> Result<Vec<ModuleSymbols>> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let Ok(file) = object::File::parse(&*bytes) else { return Ok(Vec::new()) };
    let mut modules = Vec::new();
    let mut machine_code = Vec::new();
    let mut problem = None;
    for section in ["__nv_relfatbin", ".nv_fatbin"].into_iter().filter_map(|name| file.section_by_name(name)) {
        for fatbin in fatbin::split_section(section.data().unwrap_or_default()).map_err(to_error)? {
            let base = placeholder_base(modules.len() + machine_code.len());
            match of_fatbins(&[fatbin], base) {
                ref result
                    if kind != GpuKind::Virtual
                        && !(result.is_ok() && fatbin::has_ptx(fatbin))
                        && let Ok(Some(image)) = fatbin::cubin(fatbin) =>
                {
                    machine_code.extend((section.name() == Ok(".nv_fatbin")).then_some((image, base)))
                }
                Ok(module) => modules.push(module),
                Err(error) => problem = Some(to_error(error)),
            }
        }
    }
    // If some fat binaries have PTX, those with only machine code are the device linker's copies of the same code.
    if modules.is_empty() {
        let cubins = machine_code.into_iter().flat_map(|(image, base)| Cubin::from_compiled_image(image, base.0));
        for cubin in cubins.filter(|cubin| !cubin.functions.is_empty()) {
            modules.push(Box::new(CudaDebugInfo::of_cubin(cubin.into())));
        }
    }
    problem.filter(|_| modules.is_empty()).map_or(Ok(modules), Err)
}

/// Takes the fat binaries of each module, and leaves out the modules that cannot be read.
pub fn recorded_modules(modules: Vec<Vec<Vec<u8>>>) -> Vec<ModuleSymbols> {
    modules.iter().enumerate().flat_map(|(index, fatbins)| of_fatbins(fatbins, placeholder_base(index))).collect()
}

pub fn has_debug_symbols(path: &Path) -> bool {
    let cache = std::fs::File::open(path).map(object::ReadCache::new);
    cache.is_ok_and(|cache| object::File::parse(&cache).is_ok_and(|file| file.has_debug_symbols()))
}
