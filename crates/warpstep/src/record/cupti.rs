//! Finds the user's CUPTI library, and sets the variables that make the driver load the agent with it.

use crate::toolkit;
use anyhow::{Context, Result};
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use warpstep_agent_protocol::HARDWARE_VARIABLE;
use warpstep_agent_protocol::capture::CUPTI_VARIABLE;

const LIBRARY_NAMES: [&str; 2] = ["libcupti.so.13", "libcupti.so.12"];

/// The directories in which NVIDIA's wheels install CUPTI, if the program is in a Python environment.
fn wheel_directories(executable: &Path) -> impl Iterator<Item = PathBuf> {
    let environments = executable
        .ancestors()
        .nth(2)
        .map(PathBuf::from)
        .into_iter()
        .chain(env::var_os("VIRTUAL_ENV").map(PathBuf::from));
    let versions = environments.flat_map(|root| root.join("lib").read_dir()).flatten().flatten();
    let pythons = versions.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"));
    pythons
        .flat_map(|python| ["cu13", "cuda_cupti"].map(|wheel| python.path().join("site-packages/nvidia").join(wheel)))
}

/// The libraries to try, in order. The program's own copy comes first, since the program may load it later. Bare names,
/// which the loader searches for, come last.
fn candidates(executable: &Path) -> Vec<PathBuf> {
    if let Some(path) = env::var_os("WARPSTEP_CUPTI") {
        return vec![path.into()];
    }
    let toolkit_home = toolkit::find_nvcc().and_then(|nvcc| Some(nvcc.canonicalize().ok()?.ancestors().nth(2)?.into()));
    let homes = wheel_directories(executable)
        .chain(toolkit_home)
        .chain(["/usr/local/cuda".into()])
        .chain(toolkit::fetched("cupti"));
    let directories =
        homes.flat_map(|home| ["lib64", "lib", "extras/CUPTI/lib64"].map(|subdirectory| home.join(subdirectory)));
    let files = directories.flat_map(|directory| LIBRARY_NAMES.map(|name| directory.join(name)));
    files.filter(|file| file.is_file()).chain(LIBRARY_NAMES.map(PathBuf::from)).collect()
}

/// Returns the library that would be tried first, after fetching one if `may_install` is set and none that suits is found.
pub fn find(executable: &Path, may_install: bool) -> Result<Option<PathBuf>> {
    let first = || candidates(executable).into_iter().find(|path| path.has_root());
    if may_install && first().map_or(Ok(true), |file| toolkit::is_for_other_driver("cupti", &file))? {
        toolkit::install_cupti()?;
    }
    Ok(first())
}

pub fn inject(command: &mut Command, executable: &Path) -> Result<()> {
    let candidates = env::join_paths(candidates(executable)).context("the path of libcupti holds a colon")?;
    command.env(CUPTI_VARIABLE, candidates).env(HARDWARE_VARIABLE, "");
    command.env("CUDA_INJECTION64_PATH", warpstep_launcher::AGENT_PATH_PLACEHOLDER);
    Ok(())
}
