//! Finds out which GPUs this machine has, and chooses the architecture for which a `.cu` file is built.

use crate::arguments::{Arch, ProgramArgs, TargetChoice, origin};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;
use warpstep_ptx::fatbin::DEFAULT_ARCH;

/// Whether the machine has an NVIDIA GPU that `CUDA_VISIBLE_DEVICES` does not hide.
pub fn has_nvidia_gpu() -> bool {
    ["/dev/nvidiactl", "/dev/dxg"].iter().any(|path| Path::new(path).exists())
        && std::env::var_os("CUDA_VISIBLE_DEVICES").is_none_or(|list| !list.is_empty() && list != "-1")
}

/// The architectures that a tool prints, one on each line.
fn architectures_printed_by(command: &mut Command) -> Vec<u32> {
    let output = command.output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&output).lines().filter_map(|line| Some(line.parse::<Arch>().ok()?.number)).collect()
}

/// The toolkits that can be fetched, the newest first.
pub const TOOLKIT_VERSIONS: [&str; 2] = ["13.0", "12.9"];

/// Takes a line such as `570.86.15, 9.0` for each GPU. CUDA 13 needs driver 580 and compute capability 7.5, and CUDA 12
/// driver 525. An older driver runs neither, which leaves the virtual GPU.
fn toolkit_version_for(gpus: &str) -> &'static str {
    let parse = |line: &str| {
        let (driver, capability) = line.split_once(',')?;
        Some((driver.split('.').next()?.trim().parse::<u32>().ok()?, capability.trim().parse::<Arch>().ok()?.number))
    };
    match gpus.lines().filter_map(parse).min() {
        None | Some((580.., 75..) | (..525, _)) => TOOLKIT_VERSIONS[0],
        Some(_) => TOOLKIT_VERSIONS[1],
    }
}

/// The newest toolkit whose programs this machine's driver and GPUs run.
pub fn toolkit_version() -> &'static str {
    static VERSION: LazyLock<&str> = LazyLock::new(|| {
        let query = ["--query-gpu=driver_version,compute_cap", "--format=csv,noheader"];
        let output = Command::new("nvidia-smi").args(query).output().map(|output| output.stdout).unwrap_or_default();
        toolkit_version_for(&String::from_utf8_lossy(&output))
    });
    &VERSION
}

/// The newest architecture that nvcc knows and that every GPU of this machine runs.
fn newest_common_architecture(nvcc: &Path) -> Option<u32> {
    let gpus =
        architectures_printed_by(Command::new("nvidia-smi").args(["--query-gpu=compute_cap", "--format=csv,noheader"]));
    let oldest = gpus.into_iter().min()?;
    architectures_printed_by(Command::new(nvcc).arg("--list-gpu-arch"))
        .into_iter()
        .filter(|&known| known <= oldest)
        .max()
}

/// The architecture of the GPU that will run a `.cu` file. `None` leaves the choice to nvcc, whose default runs on any
/// GPU: either the user has chosen in nvcc's variables, or the GPU is not known here.
pub fn choose_for_build(launch: &ProgramArgs, nvcc: &Path) -> Option<Arch> {
    let is_set_in_nvcc_flags = crate::toolkit::user_flags().iter().any(|flag| {
        ["-arch", "--gpu-architecture", "-gencode", "--generate-code"].iter().any(|option| flag.starts_with(option))
    });
    if launch.arch.is_some() || is_set_in_nvcc_flags {
        launch.arch
    } else if launch.target == TargetChoice::Virtual || launch.needs_virtual_gpu() {
        Some(DEFAULT_ARCH.into())
    } else if launch.remote.is_requested() && origin::users_program().is_none() {
        None
    } else if has_nvidia_gpu() {
        newest_common_architecture(nvcc).map(Arch::from)
    } else {
        Some(DEFAULT_ARCH.into())
    }
}

#[test]
fn the_toolkit_suits_the_driver_and_the_oldest_gpu() {
    let machines = ["", "No devices were found", "580.65.06, 9.0", "575.57.08, 9.0", "590.44.01, 8.6\n590.44.01, 7.0"];
    assert_eq!(machines.map(toolkit_version_for), ["13.0", "13.0", "13.0", "12.9", "12.9"]);
    assert_eq!(toolkit_version_for("520.61.05, 8.0"), "13.0");
}
