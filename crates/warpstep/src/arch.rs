//! GPU architectures such as `sm_90`, and the choice of one for a `.cu` file.

use crate::arguments::{Launch, Target};
use std::path::Path;
use std::process::Command;
use warpstep_ptx::fatbin::DEFAULT_ARCH;

/// Every compute capability that CUDA 12 or 13 builds for.
const KNOWN: [u32; 21] = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Arch {
    /// 90 for compute capability 9.0.
    pub number: u32,
    /// nvcc's `a` or `f`, for the features of one architecture or one family.
    suffix: Option<char>,
}

impl From<u32> for Arch {
    fn from(number: u32) -> Arch {
        Arch { number, suffix: None }
    }
}

impl std::str::FromStr for Arch {
    type Err = String;

    fn from_str(text: &str) -> Result<Arch, String> {
        let text = text.trim().to_ascii_lowercase().replace('.', "");
        let digits = text.trim_start_matches("sm_").trim_start_matches("compute_");
        let suffix = digits.chars().last().filter(|last| ['a', 'f'].contains(last));
        let number = digits.strip_suffix(['a', 'f']).unwrap_or(digits).parse().ok();
        match number.filter(|number| KNOWN.contains(number)) {
            Some(number) => Ok(Arch { number, suffix }),
            None => Err(format!("give one of {}", KNOWN.map(|number| Arch::from(number).to_string()).join(", "))),
        }
    }
}

impl std::fmt::Display for Arch {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "sm_{}{}", self.number, String::from_iter(self.suffix))
    }
}

/// The architectures that a tool prints, one on each line.
fn listed_by(command: &mut Command) -> Vec<u32> {
    let output = command.output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&output).lines().filter_map(|line| Some(line.parse::<Arch>().ok()?.number)).collect()
}

/// The newest architecture that nvcc knows and that every GPU of this machine runs.
fn of_real_gpus(nvcc: &Path) -> Option<u32> {
    let gpus = listed_by(Command::new("nvidia-smi").args(["--query-gpu=compute_cap", "--format=csv,noheader"]));
    let oldest = gpus.into_iter().min()?;
    listed_by(Command::new(nvcc).arg("--list-gpu-arch")).into_iter().filter(|&known| known <= oldest).max()
}

/// The architecture of the GPU that will run a `.cu` file. `None` leaves the choice to nvcc, whose default runs on any
/// GPU: either the user has chosen in nvcc's variables, or the GPU is not known here.
pub fn to_build_for(launch: &Launch, nvcc: &Path) -> Option<Arch> {
    let is_chosen = crate::toolkit::user_flags().iter().any(|flag| {
        ["-arch", "--gpu-architecture", "-gencode", "--generate-code"].iter().any(|option| flag.starts_with(option))
    });
    if launch.arch.is_some() || is_chosen {
        launch.arch
    } else if launch.target == Target::Virtual || launch.needs_virtual_gpu() {
        Some(DEFAULT_ARCH.into())
    } else if launch.place.is_elsewhere() {
        None
    } else if crate::target::has_device() {
        of_real_gpus(nvcc).map(Arch::from)
    } else {
        Some(DEFAULT_ARCH.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_architecture_is_read_as_users_write_it() {
        for (text, name) in [("sm_80", "sm_80"), ("SM_90A", "sm_90a"), ("compute_120", "sm_120"), ("8.6", "sm_86")] {
            assert_eq!(text.parse::<Arch>().unwrap().to_string(), name);
        }
        for text in ["", "sm_", "sm_91", "native", "sm_90aa"] {
            assert!(text.parse::<Arch>().unwrap_err().contains("sm_90, sm_100"), "{text}");
        }
    }
}
