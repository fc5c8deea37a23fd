//! Tells a library's launches from the program's own.

use crate::process::{c_library, loaded_files};

/// The files between a launch's caller and the agent.
const DRIVER_FILES: [&str; 3] = ["libcuda.so", "libcudart", "libcupti"];
const LIBRARIES: [&str; 11] = [
    "libtorch_cuda",
    "libc10_cuda",
    "libcublas",
    "libcudnn",
    "libcufft",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libcutensor",
    "libnccl",
    "libnpp",
];

/// Returns the name of the library that is making the current call to the driver, if it is NVIDIA's or PyTorch's.
pub fn launching_library() -> Option<String> {
    let files = loaded_files();
    let mut callers =
        c_library::backtrace().into_iter().filter_map(|address| files.iter().find(|file| file.contains(address)));
    let caller =
        callers.find(|file| !file.is_agent() && !DRIVER_FILES.iter().any(|name| file.name_starts_with(name)))?;
    LIBRARIES.into_iter().find(|name| caller.name_starts_with(name)).map(String::from)
}
