//! Decides what to redirect in a newly loaded file: a copy of the CUDA runtime, a library that is served, or one of
//! NVIDIA's run-time compilers.

use crate::cuda::{nvjitlink, nvrtc};
use crate::interpose::patch::{self, AppliedPatch, Patch};
use crate::interpose::runtime_symbols::{self, RuntimeSearch};
use crate::process::{LoadedFile, give_up};
use crate::virtual_device::api::{self, libraries};
use crate::virtual_device::libraries as served_libraries;
use object::Object;
use std::fs::File;
use std::io;
use warpstep_agent_protocol::capture::SOURCES_VARIABLE;

const NVRTC: &str = "libnvrtc.";
const NVJITLINK: &str = "libnvJitLink.";

/// Returns one of the patches if the file has a CUDA runtime.
///
/// # Safety
/// The file must be loaded, and no thread may be running its CUDA functions.
pub unsafe fn redirect_file(loaded: &LoadedFile, is_on_hardware: bool) -> Option<AppliedPatch> {
    let is_compiler = loaded.name_starts_with(NVRTC) || loaded.name_starts_with(NVJITLINK);
    let served = served_libraries::of_file(loaded);
    // NVIDIA's other libraries hold only machine code. The user is told so at their first call to the driver.
    let is_left_alone =
        served.is_none() && (libraries::is_nvidia_library(loaded) || served_libraries::is_private_copy(loaded));
    if !is_compiler && (is_on_hardware || is_left_alone) {
        return None;
    }
    // SAFETY: the process is already running this file, so it must not change in any case.
    let bytes = unsafe { memmap2::Mmap::map(&File::open(loaded.readable_path()).ok()?) }.ok()?;
    let file = object::File::parse(&*bytes).ok()?;
    if let Some(library) = served {
        // SAFETY: the function's contract.
        return unsafe { apply(loaded, &library.patches(loaded, file.dynamic_symbols())) };
    }
    if !is_compiler {
        // SAFETY: the function's contract.
        return unsafe { redirect_runtime(loaded, &file) };
    }
    // SAFETY: the function's contract.
    if let Err(error) = unsafe { redirect_compiler(loaded, &file, is_on_hardware) } {
        give_up(&format!("cannot redirect {}: {error}", loaded.full_path().display()));
    }
    None
}

/// # Safety
/// As for [`redirect_file`], and `file` must be the contents of `loaded`.
unsafe fn redirect_compiler(loaded: &LoadedFile, file: &object::File<'_>, is_on_hardware: bool) -> io::Result<()> {
    tracing::debug!("intercepting the compiler {}", loaded.path.display());
    // SAFETY: the function's contract. The file's name tells which compiler it is.
    unsafe {
        if loaded.name_starts_with(NVJITLINK) {
            return nvjitlink::intercept(file, loaded.bias);
        }
        if !is_on_hardware {
            nvrtc::return_ptx_for_cubins(file, loaded.bias)?;
        }
        if is_on_hardware || std::env::var_os(SOURCES_VARIABLE).is_some() {
            nvrtc::record_compilations(file, loaded.bias, is_on_hardware)?;
        } else {
            nvrtc::keep_sources(file, loaded.bias)?;
        }
    }
    Ok(())
}

/// # Safety
/// As for [`redirect_compiler`].
unsafe fn redirect_runtime(loaded: &LoadedFile, file: &object::File<'_>) -> Option<AppliedPatch> {
    let entries = match runtime_symbols::find(file, loaded.name_starts_with("libcudart")) {
        RuntimeSearch::Found(entries) => entries,
        RuntimeSearch::Absent => return None,
        RuntimeSearch::Unrecognised => {
            report_stripped_file(loaded);
            return None;
        }
    };
    let is_cuda_12 = entries.iter().any(|(name, _)| *name == "cudaGetDeviceProperties_v2");
    let patch = |(name, address)| {
        let replacement = api::runtime_function(name, is_cuda_12)?;
        Some(Patch { original: loaded.bias.wrapping_add(address), name, replacement })
    };
    let patches: Vec<_> = entries.into_iter().filter_map(patch).collect();
    tracing::debug!("redirecting {} functions of the CUDA runtime in {}", patches.len(), loaded.full_path().display());
    // SAFETY: the function's contract. Each replacement has the signature of the function of its name.
    unsafe {
        served_libraries::linked_into(file)
            .for_each(|library| _ = apply(loaded, &library.patches(loaded, file.symbols())));
        apply(loaded, &patches)
    }
}

/// # Safety
/// As for [`patch::apply`].
unsafe fn apply(loaded: &LoadedFile, patches: &[Patch<'_>]) -> Option<AppliedPatch> {
    patches.first()?;
    // SAFETY: the function's contract.
    match unsafe { patch::apply(patches) } {
        Ok(applied) => Some(applied),
        Err(error) => {
            give_up(&format!("cannot redirect the CUDA functions in {}: {error}", loaded.full_path().display()))
        }
    }
}

/// A library only gets a warning, since the program may never use its kernels.
fn report_stripped_file(loaded: &LoadedFile) {
    let message = format!(
        "{} is stripped, and the CUDA runtime inside it cannot be found with certainty; \
         use the unstripped file, strip with --strip-debug, or link with -cudart shared",
        loaded.full_path().display()
    );
    if loaded.is_executable() {
        give_up(&message);
    }
    eprintln!("warpstep: {message}");
    libraries::mark_unredirected(loaded);
}
