//! The user's nvcc: finding it, fetching it, and building a `.cu` file with it.

mod build;
mod inputs;
mod install;
mod job;

pub use build::{Build, build};
pub use inputs::user_flags;

use anyhow::{Context, Result, anyhow, bail};
use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

pub const REMEDY: &str = "Put nvcc on the PATH, set CUDACXX, or add --install-toolkit to fetch NVIDIA's compiler.";

pub fn cache() -> Result<PathBuf> {
    Ok(dirs::cache_dir().context("there is no cache directory; set HOME or XDG_CACHE_HOME")?.join("warpstep"))
}

const CACHE_REMEDY: &str = "set XDG_CACHE_HOME to a directory where you can write and run programs";

/// Makes a directory of the cache for programs, and locks it against other warpsteps until the file is dropped.
fn lock_cache(directory: &Path) -> Result<File> {
    let lock = std::fs::create_dir_all(directory).and_then(|()| File::create(directory.join(".lock")));
    let lock =
        lock.map_err(|error| anyhow!("cannot write the cache {}: {error}; {CACHE_REMEDY}", directory.display()))?;
    if rustix::fs::statvfs(directory)?.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC) {
        bail!("the cache {} is on a file system mounted noexec; {CACHE_REMEDY}", directory.display());
    }
    // Some cluster file systems have no locks. Every file is still replaced whole.
    let _ = lock.lock();
    Ok(lock)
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
