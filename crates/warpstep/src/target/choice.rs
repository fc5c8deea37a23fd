//! Chooses between a real GPU and the virtual one, from `--target` and what this machine has.

use super::real_gpu::{is_replayed, open_helper};
use super::vulkan::is_vulkan_program;
use crate::arch::has_nvidia_gpu;
use crate::arguments::{ProgramArgs, TargetChoice};
use crate::{program, render};
use anyhow::{Result, anyhow, bail};
use warpstep_real_gpu::HelperProcess;

/// The beginning of the notice that says which GPU `--target auto` has chosen.
pub const GPU_CHOICE_NOTICE: &str = "using the";

pub enum ChosenGpu {
    Virtual,
    /// The helper process that calls the Debugger API. There is none when a transcript of that API is replayed.
    Real(Option<HelperProcess>),
}

/// Calls `open` if a real GPU may be meant, and returns its result. `None` stands for the virtual GPU.
fn choose_with<T>(options: &ProgramArgs, open: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    Ok(match options.target {
        _ if warpstep_recording::is_recording(options.command[0].as_ref()) => None,
        TargetChoice::Virtual => None,
        TargetChoice::Gpu if options.devices > 1 => {
            bail!("--devices is for the virtual GPU; CUDA_VISIBLE_DEVICES chooses real ones")
        }
        TargetChoice::Gpu if options.frame.is_some() => bail!("--frame is for the virtual GPU; leave out --target gpu"),
        TargetChoice::Gpu if options.seed.is_some() => bail!("--seed is for the virtual GPU; leave out --target gpu"),
        TargetChoice::Gpu if options.arch.is_some() && !program::is_source(options.command[0].as_ref()) => {
            bail!("--arch is for the virtual GPU and for .cu files; leave out --target gpu")
        }
        TargetChoice::Gpu => Some(open().map_err(|error| anyhow!("{error}; --target virtual needs no GPU"))?),
        TargetChoice::Auto if has_nvidia_gpu() && is_vulkan_program(&options.command[0]) => {
            render::notice(format_args!("{GPU_CHOICE_NOTICE} virtual GPU, beside the program's own Vulkan driver"));
            None
        }
        TargetChoice::Auto => {
            let (gpu, name) = match (has_nvidia_gpu() && !options.needs_virtual_gpu()).then(open) {
                Some(Ok(gpu)) => (Some(gpu), "real GPU".into()),
                Some(Err(error)) => (None, format!("virtual GPU, since {error}")),
                None => (None, "virtual GPU".into()),
            };
            render::notice(format_args!("{GPU_CHOICE_NOTICE} {name}"));
            gpu
        }
    })
}

/// Chooses a GPU to debug on.
pub fn choose(options: &ProgramArgs) -> Result<ChosenGpu> {
    let needs_helper = !(options.target == TargetChoice::Gpu && is_replayed());
    let real = choose_with(options, || Ok(needs_helper.then(open_helper).transpose()?))?;
    tracing::debug!(is_real = real.is_some(), "chose a GPU");
    Ok(real.map_or(ChosenGpu::Virtual, ChosenGpu::Real))
}

/// Whether to use a real GPU, for work that needs no Debugger API.
pub fn wants_gpu(options: &ProgramArgs) -> Result<bool> {
    let open = || match has_nvidia_gpu() || is_replayed() {
        true => Ok(()),
        false => bail!("this machine has no NVIDIA GPU that the program may use"),
    };
    let is_real = choose_with(options, open)?.is_some();
    if is_real && options.install_toolkit {
        crate::record::cupti::find(&which::which(&options.command[0]).unwrap_or_default(), true)?;
    }
    Ok(is_real)
}
