//! Finds or fetches the user's CUDA toolkit, and builds a `.cu` file with its nvcc.

mod build;
mod inputs;
mod watchdog;

pub use build::{BuildMode, build};
pub use inputs::{include_directories, user_flags};

use crate::arch::{TOOLKIT_VERSIONS, toolkit_version};
use anyhow::{Context, Result, anyhow, bail};
use std::env;
use std::fs::File;
use std::path::{Path, PathBuf};

pub const MISSING_NVCC_HINT: &str =
    "Put nvcc on the PATH, set CUDACXX, or add --install-toolkit to fetch NVIDIA's compiler.";

/// warpstep's cache directory, which need not exist yet.
pub fn cache() -> Result<PathBuf> {
    Ok(dirs::cache_dir().context("there is no cache directory; set HOME or XDG_CACHE_HOME")?.join("warpstep"))
}

const CACHE_HINT: &str = "set XDG_CACHE_HOME to a directory where you can write and run programs";

/// Creates a directory for programs in the cache, and locks it against other processes until the file is dropped.
pub fn lock_cache(directory: &Path) -> Result<File> {
    let lock = std::fs::create_dir_all(directory).and_then(|()| File::create(directory.join(".lock")));
    let lock =
        lock.map_err(|error| anyhow!("cannot write the cache {}: {error}; {CACHE_HINT}", directory.display()))?;
    if crate::linux::forbids_programs(directory)? {
        bail!("the cache {} is on a file system mounted noexec; {CACHE_HINT}", directory.display());
    }
    // Some cluster file systems have no locks. Every file is still replaced whole.
    let _ = lock.lock();
    Ok(lock)
}

/// Where the `cuda` or `cupti` that suits this machine's driver is, or will be.
fn suitable(name: &str) -> Result<PathBuf> {
    Ok(cache()?.join(format!("{name}-{}", toolkit_version())))
}

/// The `cuda` or `cupti` that has been fetched. Asking the driver takes a moment, so that happens only if there is a choice.
pub fn fetched(name: &str) -> Option<PathBuf> {
    let cache = cache().ok()?;
    let found: Vec<_> =
        TOOLKIT_VERSIONS.iter().map(|it| cache.join(format!("{name}-{it}"))).filter(|it| it.exists()).collect();
    if found.len() > 1 { suitable(name).ok() } else { found.into_iter().next() }
}

/// The places where a tool may be, best first.
fn candidates(name: &str) -> impl Iterator<Item = PathBuf> {
    let homes = [env::var_os("CUDA_HOME"), env::var_os("CUDA_PATH"), Some("/usr/local/cuda".into())];
    let homes = homes.into_iter().flatten().map(PathBuf::from).chain(fetched("cuda"));
    [name.into()].into_iter().chain(homes.map(move |home| home.join("bin").join(name)))
}

pub fn find_nvcc() -> Option<PathBuf> {
    env::var_os("CUDACXX")
        .map(PathBuf::from)
        .into_iter()
        .chain(candidates("nvcc"))
        .find_map(|name| which::which(name).ok())
}

pub fn nvdisasm() -> Option<PathBuf> {
    let beside_nvcc = find_nvcc().map(|nvcc| nvcc.with_file_name("nvdisasm"));
    beside_nvcc.into_iter().chain(candidates("nvdisasm")).find_map(|name| which::which(name).ok())
}

pub fn install() -> Result<PathBuf> {
    crate::linux::install(&format!("cuda-{}", toolkit_version())).context("cannot install NVIDIA's compiler")?;
    Ok(suitable("cuda")?.join("bin/nvcc"))
}

/// Whether a file is part of a fetched `cuda` or `cupti` that was chosen for another driver than this machine has now.
pub fn is_for_other_driver(name: &str, file: &Path) -> Result<bool> {
    Ok(fetched(name).is_some_and(|home| file.starts_with(home)) && !file.starts_with(suitable(name)?))
}

pub fn install_cupti() -> Result<()> {
    crate::linux::install(&format!("cupti-{}", toolkit_version())).context("cannot install CUPTI")
}

/// Returns the path of nvcc. With `may_install`, it fetches one if none is found, or only one for another driver.
pub fn require_nvcc(may_install: bool) -> Result<PathBuf> {
    match find_nvcc() {
        Some(nvcc) if !may_install || !is_for_other_driver("cuda", &nvcc)? => Ok(nvcc),
        _ if may_install => install(),
        _ => bail!("a .cu file needs nvcc, and none was found. {MISSING_NVCC_HINT}"),
    }
}
