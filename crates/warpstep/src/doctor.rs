//! `warpstep doctor`: says which of the tools that warpstep uses are installed, and how to get the others.

use crate::render::say;
use crate::toolkit;
use anyhow::Result;
use std::path::Path;
use std::process::Command;
use warpstep_agent_protocol::arena::Arena;

fn version_line(program: &Path, containing: &str) -> Option<String> {
    let output = Command::new(program).arg("--version").output().ok()?;
    String::from_utf8_lossy(&output.stdout).lines().find(|line| line.contains(containing)).map(String::from)
}

/// Returns the names of the drivers' manifests that the user has chosen, or else of those in the usual places.
fn vulkan_drivers() -> Vec<String> {
    let chosen = ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].into_iter().find_map(std::env::var_os);
    let installed = || {
        let folders = ["/etc", "/usr/local/share", "/usr/share"].map(|base| Path::new(base).join("vulkan/icd.d"));
        folders.iter().flat_map(|folder| folder.read_dir()).flatten().flatten().map(|entry| entry.path()).collect()
    };
    let manifests: Vec<_> = chosen.map_or_else(installed, |list| std::env::split_paths(&list).collect());
    manifests
        .iter()
        .filter(|path| path.exists())
        .filter_map(|path| Some(path.file_stem()?.to_string_lossy().into()))
        .collect()
}

/// Fails only if programs cannot run at all; the compilers are needed just for `.cu` files.
pub fn report(install_toolkit: bool) -> Result<u8> {
    say(format_args!("warpstep {}", env!("CARGO_PKG_VERSION")));
    let memory = Arena::create().and_then(|arena| arena.memory().path().map(|path| Arena::open(&path)).transpose());
    match &memory {
        Ok(_) => say("virtual GPU: ready"),
        Err(error) => say(format_args!("virtual GPU: cannot map its memory: {error}")),
    }
    if warpstep_system::RUNS_PROGRAMS {
        report_tools(install_toolkit)?;
    } else {
        anyhow::ensure!(
            !install_toolkit,
            "the toolkit belongs on the target; add --install-toolkit to a command with --via or --remote"
        );
        say(format_args!("programs: {}. Recordings and core dumps open here.", warpstep_system::needs_target()));
    }
    match warpstep_monitor::client::target_processors().join(", ") {
        none if none.is_empty() => {
            say("targets: --via needs warpstep installed there, since this package carries none for Linux")
        }
        processors => say(format_args!("targets: --via can copy warpstep to Linux on {processors}")),
    }
    say(format_args!("cache: {}", toolkit::cache()?.display()));
    Ok(memory.is_err().into())
}

fn report_tools(install_toolkit: bool) -> Result<()> {
    if install_toolkit && toolkit::nvdisasm().is_none() {
        toolkit::install()?;
    }
    match if install_toolkit { Some(toolkit::require_nvcc(true)?) } else { toolkit::find_nvcc() } {
        Some(nvcc) => {
            let version =
                version_line(&nvcc, "release").unwrap_or_else(|| "does not run: reinstall it, or set CUDACXX".into());
            say(format_args!("nvcc: {}\n  {version}", nvcc.display()));
        }
        None => say(format_args!("nvcc: not found. Only .cu files need it. {}", toolkit::MISSING_NVCC_HINT)),
    }
    match which::which("g++").ok().and_then(|path| version_line(&path, "")) {
        Some(version) => say(format_args!("host compiler: {version}")),
        None => say("host compiler: g++ not found. nvcc needs it: install your system's g++ package."),
    }
    let opened = crate::target::open_helper().and_then(|mut helper| helper.start(None).map(|_| helper.driver.version));
    match opened {
        Ok([major, minor, revision]) => {
            say(format_args!("real GPU: ready, with version {major}.{minor}.{revision} of the Debugger API"))
        }
        Err(error) => say(format_args!("real GPU: {error}. The virtual GPU and core dumps work without.")),
    }
    match warpstep_real_gpu::attach_restriction() {
        Some(restriction) => say(format_args!("attach on a real GPU: {restriction}")),
        None => say("attach on a real GPU: not restricted by Yama"),
    }
    match toolkit::nvdisasm() {
        Some(path) => say(format_args!("nvdisasm: {}", path.display())),
        None => say("nvdisasm: not found. Only showing SASS needs it: put it on the PATH, or add --install-toolkit."),
    }
    match crate::record::cupti::find("".as_ref(), install_toolkit)? {
        Some(path) => say(format_args!("CUPTI: {}", path.display())),
        None => {
            say("CUPTI: not found. Only `record`, `profile` and `check` on a real GPU need it: add --install-toolkit.")
        }
    }
    match vulkan_drivers().join(", ") {
        none if none.is_empty() => {
            say("Vulkan: no driver found. Only shaders need one: with no GPU, install lavapipe, which Debian has in \
             mesa-vulkan-drivers and conda-forge in mesa-lavapipe.")
        }
        drivers => say(format_args!("Vulkan drivers: {drivers}")),
    }
    Ok(())
}
