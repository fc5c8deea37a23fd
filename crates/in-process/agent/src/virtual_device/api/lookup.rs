//! Finds the agent's function for an API name. A name that has none gets a function that tells the user so.
#![allow(unsafe_code)]

use super::TABLES;
use super::entry_point::{ActiveCall, ReturnValue};
use crate::interpose::current_call::{self, without_stream_suffix};
use crate::interpose::patch;
use crate::interpose::runtime_symbols::is_runtime_name;
use crate::process::{CudaResult, Out, UserString, give_up};
use crate::virtual_device::state::with_state;

entry_points! {
    cuGetProcAddress(name: UserString, out: Out<u64>, version: i32, flags: u64) => get_proc_address(name, out, version, flags, Out::NULL),
    cuGetProcAddress_v2 | cudaGetDriverEntryPointByVersion(name: UserString, out: Out<u64>, version: i32, flags: u64, status: Out<i32>) =>
        get_proc_address(name, out, version, flags, status),
    cudaGetDriverEntryPoint_cuda12(name: UserString, out: Out<u64>, flags: u64, status: Out<i32>) =>
        get_proc_address(name, out, 12_000, flags, status),
    cudaGetDriverEntryPoint(name: UserString, out: Out<u64>, flags: u64, status: Out<i32>) =>
        get_proc_address(name, out, 13_000, flags, status),
}

/// The runtime's functions that work without a driver. `__cudaGetProcAddress` is also too short to patch.
const NOT_REPLACED: [&str; 5] = [
    "cudaGetErrorName",
    "cudaGetErrorString",
    "cudaRuntimeGetVersion",
    "cudaCreateChannelDesc",
    "__cudaGetProcAddress",
];

extern "C" fn unsupported() -> u64 {
    let call = ActiveCall::begin();
    if current_call::name().0.starts_with("nvml") {
        let _ = with_state::<()>(|state| Err(state.unsupported_in_library(current_call::name().0)));
        return super::nvml::NOT_SUPPORTED;
    }
    with_state::<()>(|state| Err(state.unsupported(current_call::name().source_name()))).finish(call)
}

fn find(name: &str) -> Option<u64> {
    TABLES.iter().copied().flatten().find(|entry| entry.names.contains(&name)).map(|entry| entry.function as u64)
}

/// Returns the replacement for a function of the runtime, or `None` if NVIDIA's own is to stay.
pub fn runtime_function(name: &str, is_cuda_12: bool) -> Option<u64> {
    if NOT_REPLACED.contains(&name) {
        return None;
    }
    let plain = without_stream_suffix(name);
    let for_cuda_12 = is_cuda_12.then(|| find(&format!("{plain}_cuda12"))).flatten();
    let for_variant = || (plain != name).then(|| find(name)).flatten();
    Some(for_cuda_12.or_else(for_variant).or_else(|| find(plain)).unwrap_or(unsupported as *const () as u64))
}

fn find_driver_function(name: &str) -> Option<u64> {
    let plain = Some(without_stream_suffix(name)).filter(|name| !is_runtime_name(name))?;
    find(plain).or_else(|| find(plain.rsplit_once("_v")?.0))
}

fn driver_function(name: &str) -> u64 {
    patch::trampoline(name, || find_driver_function(name).unwrap_or(unsupported as *const () as u64))
        .unwrap_or_else(|error| give_up(&format!("{name}: {error}")))
}

/// Each function of warpstep's `libcuda.so.1` and `libnvidia-ml.so.1` calls this with its own name, and jumps to the result.
#[unsafe(no_mangle)]
extern "C" fn warpstep_driver_function(name: UserString) -> u64 {
    driver_function(&name.read().unwrap_or_default())
}

/// Every name is found, since some bindings refuse a driver that lacks one.
fn get_proc_address(name: UserString, out: Out<u64>, version: i32, flags: u64, status: Out<i32>) -> CudaResult {
    /// `CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM`. With no flag, a runtime's own default holds.
    const PER_THREAD: u64 = 2;
    let name = name.read()?;
    super::memory::require(flags <= PER_THREAD)?;
    let is_per_thread = flags == PER_THREAD || (flags == 0 && current_call::name().has_per_thread_stream());
    status.write_optional(0);
    // Only these functions have versions that differ in the parameters that the agent reads.
    let suffix = match (name.as_str(), version) {
        ("cuCtxCreate", 12050..) => "_v4",
        ("cuCtxCreate", 11040..) => "_v3",
        ("cuStreamGetCaptureInfo", 12030..) => "_v3",
        ("cuStreamGetCaptureInfo", 11030..) => "_v2",
        ("cuGetProcAddress" | "cuGraphExecUpdate", 12000..) => "_v2",
        ("cuMemPrefetchAsync" | "cuMemAdvise", 12020..) => "_v2",
        ("cuGraphKernelNodeGetParams", 12000..) => "_v2",
        ("cuGraphAddNode" | "cuGraphRemoveDependencies" | "cuStreamUpdateCaptureDependencies", 12030..) => "_v2",
        ("cuGraphNodeGetDependencies" | "cuGraphNodeGetDependentNodes", 12030..) => "_v2",
        ("cuGraphAddDependencies" | "cuGraphGetEdges", 12030..) => "_v2",
        ("cuCtxSynchronize" | "cuCtxGetDevice" | "cuMemcpyBatchAsync", 13000..) => "_v2",
        _ => "",
    };
    out.write(driver_function(&(name + suffix + if is_per_thread { "_ptsz" } else { "" })))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn all_names() -> impl Iterator<Item = &'static str> {
        TABLES.iter().copied().flatten().flat_map(|entry| entry.names).copied()
    }

    #[test]
    fn no_name_has_two_rows() {
        let mut seen = BTreeSet::new();
        assert_eq!(all_names().find(|&name| !seen.insert(name)), None);
    }

    #[test]
    fn libcuda_exports_every_driver_function() {
        let exported: BTreeSet<_> = include_str!("../../../../libcuda/src/names.rs").split_whitespace().collect();
        let missing: Vec<_> = all_names()
            .filter(|name| name.starts_with("cu") && !is_runtime_name(name) && !exported.contains(name))
            .collect();
        assert_eq!(missing, [""; 0]);
    }

    /// Fills lines of at most 120 characters.
    fn paragraph(names: BTreeSet<&str>) -> String {
        let mut lines = vec![String::new()];
        for name in names {
            match lines.last_mut().filter(|line| line.len() + name.len() < 120) {
                Some(line) => *line += &format!("{}{name}", if line.is_empty() { "" } else { " " }),
                None => lines.push(name.into()),
            }
        }
        lines.join("\n")
    }

    #[test]
    fn the_manual_lists_the_functions() {
        let (_, exported) = include_str!("../../../../libcuda/src/names.rs").split_once('{').unwrap();
        let is_plain = |name: &&str| name.starts_with("cu") && !name.contains('_');
        let missing = exported
            .split_whitespace()
            .filter(is_plain)
            .filter(|name| find_driver_function(&format!("{name}_v2")).is_none());
        // These are the functions of CUDA 13.0's `cuda_runtime_api.h`.
        let runtime = include_str!("runtime_names.txt").split_whitespace();
        let missing_in_runtime = runtime.filter(|name| find(name).is_none() && !NOT_REPLACED.contains(name));
        for list in [missing.collect(), missing_in_runtime.collect()].map(paragraph) {
            let page = include_str!("../../../../../../docs/api.md");
            assert!(page.contains(&format!("```\n{list}\n```")), "docs/api.md should have:\n{list}\n.");
        }
    }

    #[test]
    fn the_most_specific_row_serves_a_name() {
        assert_eq!(runtime_function("cudaMemcpy_ptds", true), find("cudaMemcpy"));
        assert_eq!(runtime_function("cudaLaunchKernel_ptsz", true), find("cudaLaunchKernel_cuda12"));
        assert_eq!(runtime_function("cudaLaunchKernel_ptsz", false), find("cudaLaunchKernel"));
        assert_eq!(runtime_function("cudaStreamBeginCapture_ptsz", true), find("cudaStreamBeginCapture"));
        assert_eq!(runtime_function("cudaGetErrorName", true), None);
        assert_eq!(find_driver_function("cuMemcpyHtoD_v2_ptds"), find("cuMemcpyHtoD"));
        assert_eq!(find_driver_function("cuCtxCreate_v3"), find("cuCtxCreate_v3"));
        assert_eq!(find_driver_function("cudaMalloc"), None);
    }
}
