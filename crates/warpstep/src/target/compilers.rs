//! Sets the environment variables for programs that compile kernels as they run on the virtual GPU.

use super::DRIVER;
use anyhow::Result;
use std::path::PathBuf;
use std::process::Command;
use warpstep_agent_protocol::{DEBUG_VARIABLE, GENERATED_SOURCES_VARIABLE};
use warpstep_user_files::OutputFile;

/// A directory with a `libcuda.so.1` for Triton to link its launchers against. What runs is still the preloaded copy.
fn driver_directory() -> Result<PathBuf> {
    let directory = crate::toolkit::cache()?.join(format!("driver-{}", DRIVER.len()));
    // Older versions link against the name without a number.
    for library in
        ["libcuda.so.1", "libcuda.so"].map(|name| directory.join(name)).into_iter().filter(|path| !path.exists())
    {
        std::fs::create_dir_all(&directory)?;
        OutputFile::new(library)?.write(DRIVER)?;
    }
    Ok(directory)
}

pub fn prepare(command: &mut Command, is_debugged: bool) {
    // A failure is ignored: other programs must run without a cache, and Triton itself names the file that it lacks.
    command.envs(driver_directory().map(|directory| ("TRITON_LIBCUDA_PATH", directory)));
    if let Ok(sources) = crate::toolkit::cache().map(|cache| cache.join("sources")) {
        command.env(GENERATED_SOURCES_VARIABLE, &sources);
        let _ = warpstep_symbols::source::EMBEDDED_SOURCES.set(sources);
    }
    command.envs(is_debugged.then_some((DEBUG_VARIABLE, "1")));
}
