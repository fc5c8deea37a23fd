//! What Triton needs to be told on the virtual GPU.

use crate::target::DRIVER;
use anyhow::Result;
use std::path::PathBuf;
use std::process::Command;
use warpstep_user_files::Output;

/// Triton links its launchers against a file of this name. What runs is still the preloaded copy.
fn driver_directory() -> Result<PathBuf> {
    let directory = crate::toolkit::cache()?.join(format!("driver-{}", DRIVER.len()));
    let library = directory.join("libcuda.so.1");
    if !library.exists() {
        std::fs::create_dir_all(&directory)?;
        Output::new(library)?.write(DRIVER)?;
    }
    Ok(directory)
}

pub fn prepare(command: &mut Command) {
    // Products then use `mma` in place of `wgmma`.
    command.env("DISABLE_MMA_V3", "1");
    // Other programs must run without a cache, and Triton names the file that it lacks.
    command.envs(driver_directory().map(|directory| ("TRITON_LIBCUDA_PATH", directory)));
}
