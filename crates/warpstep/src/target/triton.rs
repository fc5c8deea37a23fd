//! Sets the environment variable that Triton needs in order to run on the virtual GPU.

use super::DRIVER;
use anyhow::Result;
use std::path::PathBuf;
use std::process::Command;
use warpstep_user_files::OutputFile;

/// A directory with a `libcuda.so.1` for Triton to link its launchers against. What runs is still the preloaded copy.
fn driver_directory() -> Result<PathBuf> {
    let directory = crate::toolkit::cache()?.join(format!("driver-{}", DRIVER.len()));
    let library = directory.join("libcuda.so.1");
    if !library.exists() {
        std::fs::create_dir_all(&directory)?;
        OutputFile::new(library)?.write(DRIVER)?;
    }
    Ok(directory)
}

pub fn prepare(command: &mut Command) {
    // A failure is ignored: other programs must run without a cache, and Triton itself names the file that it lacks.
    command.envs(driver_directory().map(|directory| ("TRITON_LIBCUDA_PATH", directory)));
}
