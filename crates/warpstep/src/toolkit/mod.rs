//! The user's nvcc: finding it, fetching it, and building a `.cu` file with it.

mod build;
mod install;

pub use build::{Build, build};

use anyhow::{Context, Result, bail};
use std::env;
use std::path::PathBuf;

pub const REMEDY: &str = "Put nvcc on the PATH, set CUDACXX, or add --install-toolkit to fetch NVIDIA's compiler.";

pub fn cache() -> Result<PathBuf> {
    Ok(dirs::cache_dir().context("there is no cache directory; set HOME or XDG_CACHE_HOME")?.join("warpstep"))
}

/// The places where a tool may be, best first.
fn candidates(name: &str) -> impl Iterator<Item = PathBuf> {
    let homes = [env::var_os("CUDA_HOME"), env::var_os("CUDA_PATH"), Some("/usr/local/cuda".into())];
    let homes = homes.into_iter().flatten().map(PathBuf::from).chain(install::home().ok());
    [name.into()].into_iter().chain(homes.map(move |home| home.join("bin").join(name)))
}

pub fn find() -> Option<PathBuf> {
    env::var_os("CUDACXX")
        .map(PathBuf::from)
        .into_iter()
        .chain(candidates("nvcc"))
        .find_map(|name| which::which(name).ok())
}

pub fn nvdisasm() -> Option<PathBuf> {
    let beside_nvcc = find().map(|nvcc| nvcc.with_file_name("nvdisasm"));
    beside_nvcc.into_iter().chain(candidates("nvdisasm")).find_map(|name| which::which(name).ok())
}

pub fn install() -> Result<PathBuf> {
    install::install().context("cannot install NVIDIA's compiler")
}

pub fn require(may_install: bool) -> Result<PathBuf> {
    match find() {
        Some(nvcc) => Ok(nvcc),
        None if may_install => install(),
        None => bail!("a .cu file needs nvcc, and none was found. {REMEDY}"),
    }
}
