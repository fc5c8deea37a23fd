//! Tells the user about libraries that cannot run on the virtual GPU: NVIDIA's own, and any other whose CUDA runtime
//! could not be redirected. A program may load one and never use it, so it is named only when it calls the driver.

use crate::process::{CudaResult, LoadedFile, c_library, loaded_files, lock};
use crate::virtual_device::state::{CudaState, with_state};
use object::{Object, ObjectSection};
use std::collections::BTreeMap;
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

/// Names a library that has been linked into the file. A stripped file has no symbols to tell, but each library holds
/// the names of its environment variables.
#[allow(unsafe_code)]
fn linked_library(file: &LoadedFile) -> Option<&'static str> {
    const VARIABLES: [(&str, &str); 6] = [
        ("cuBLAS", "CUBLAS_LOGINFO_DBG"),
        ("cuBLASLt", "CUBLASLT_LOG_LEVEL"),
        ("cuFFT", "CUFFT_FORCE_LTO"),
        ("cuSOLVER", "CUSOLVERDN_LOG_LEVEL"),
        ("cuSPARSE", "CUSPARSE_LOG_LEVEL"),
        ("NCCL", "NCCL_DEBUG_SUBSYS"),
    ];
    static SEARCHED: Mutex<BTreeMap<PathBuf, Option<&str>>> = Mutex::new(BTreeMap::new());
    *lock(&SEARCHED).entry(file.path.clone()).or_insert_with(|| {
        // SAFETY: the process is already running this file, so it must not change in any case.
        let bytes = unsafe { memmap2::Mmap::map(&std::fs::File::open(file.readable_path()).ok()?) }.ok()?;
        let constants = object::File::parse(&*bytes).ok()?.section_by_name(".rodata")?.data().ok()?;
        let is_linked = |(_, variable): &(&str, &str)| memchr::memmem::find(constants, variable.as_bytes()).is_some();
        VARIABLES.into_iter().find(is_linked).map(|(name, _)| name)
    })
}

/// Only NVIDIA's own code asks for these undocumented tables. Its compilers and tools work without them, and so does a
/// runtime that has been redirected. Any other runtime fails every call after this refusal.
fn refuse_export_table() -> CudaResult {
    let files = loaded_files();
    let unredirected = calling_files(&files).next().filter(|file| lock(&UNREDIRECTED).contains(&file.path));
    let linked = calling_files(&files).next().and_then(|file| Some((file, linked_library(file)?)));
    with_state(|state| {
        if report_nvidia_caller(state) {
            return Err(CudaError::NotSupported);
        }
        if let Some((file, name)) = linked {
            state.cannot_run(format!(
                "the {name} inside {} is machine code that the virtual GPU cannot run; use the unstripped file, \
                 link the shared library, or use --target gpu",
                file.full_path().display()
            ));
        } else if let Some(file) = unredirected {
            state.cannot_run(format!(
                "the CUDA runtime inside {} cannot be redirected to the virtual GPU; use the unstripped file, \
                 link it with -cudart shared, or use --target gpu",
                file.full_path().display()
            ));
        }
        Err(CudaError::NotSupported)
    })
}
