//! Tells the user about libraries that cannot run on the virtual GPU: NVIDIA's own, and any other whose CUDA runtime
//! could not be redirected. A program may load one and never use it, so it is named only when it calls the driver.

use crate::process::{CudaResult, LoadedFile, c_library, loaded_files, lock};
use crate::virtual_device::state::{CudaState, with_state};
use std::path::PathBuf;
use std::sync::Mutex;
use warpstep_agent_protocol::CudaError;

entry_points! {
    cuGetExportTable() => refuse_export_table(),
}

const NVIDIA_LIBRARIES: [&str; 15] = [
    "libcublas",
    "libcudnn",
    "libcudss",
    "libcufft",
    "libcufile",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcustatevec",
    "libcutensor",
    "libnccl",
    "libnpp",
    "libnvcomp",
    "libnvinfer",
    "libnvjpeg",
];

/// The files whose CUDA runtime is still NVIDIA's own.
static UNREDIRECTED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub fn is_nvidia_library(file: &LoadedFile) -> bool {
    NVIDIA_LIBRARIES.iter().any(|prefix| file.name_starts_with(prefix))
}

pub fn mark_unredirected(file: &LoadedFile) {
    lock(&UNREDIRECTED).push(file.path.clone());
}

/// Returns the files on this thread's stack, innermost first, without the agent's own.
fn calling_files(files: &[LoadedFile]) -> impl Iterator<Item = &LoadedFile> {
    let callers = c_library::backtrace().into_iter();
    callers.filter_map(|address| files.iter().find(|file| file.contains(address))).filter(|file| !file.is_agent())
}

/// Tells the user if the current call comes from one of NVIDIA's libraries. Returns whether it does.
pub(super) fn report_nvidia_caller(state: &mut CudaState) -> bool {
    let files = loaded_files();
    let Some(name) = calling_files(&files).find(|file| is_nvidia_library(file)).and_then(LoadedFile::name) else {
        return false;
    };
    state.cannot_run(format!("{name} is machine code that the virtual GPU cannot run; use --target gpu"));
    true
}

/// Only NVIDIA's own code asks for these undocumented tables. Its compilers and tools work without them, and so does a
/// runtime that has been redirected. Any other runtime fails every call after this refusal.
fn refuse_export_table() -> CudaResult {
    let files = loaded_files();
    let unredirected = calling_files(&files).next().filter(|file| lock(&UNREDIRECTED).contains(&file.path));
    with_state(|state| {
        if !report_nvidia_caller(state)
            && let Some(file) = unredirected
        {
            state.cannot_run(format!(
                "the CUDA runtime inside {} cannot be redirected to the virtual GPU; use the unstripped file, \
                 link it with -cudart shared, or use --target gpu",
                file.full_path().display()
            ));
        }
        Err(CudaError::NotSupported)
    })
}
