//! Finds out which GPUs this machine has, and chooses the architecture for which a `.cu` file is built.

use crate::arguments::{Arch, ProgramArgs, TargetChoice};
use std::path::Path;
use std::process::Command;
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
    } else if launch.remote.is_requested() {
        None
    } else if has_nvidia_gpu() {
        newest_common_architecture(nvcc).map(Arch::from)
    } else {
        Some(DEFAULT_ARCH.into())
    }
}
