//! Kernel launches, including the two internal functions with which nvcc implements `<<<>>>`.
#![allow(unsafe_code)]

use super::types::CDim3;
use crate::cuda::launch::{DriverLaunchConfig, ExtraOptions, KernelArguments, LaunchAttribute, LaunchAttributes};
use crate::process::{CudaResult, Out, UserPtr};
use crate::virtual_device::state::launch::LaunchSettings;
use crate::virtual_device::state::work::Work;
use crate::virtual_device::state::{CudaState, with_device};
use std::cell::{Cell, RefCell};
use std::mem::ManuallyDrop;
use warpstep_agent_protocol::CudaError;

type ArgumentPointers = UserPtr<UserPtr<u8>>;

// SAFETY: each row passes on a kernel together with the arguments that the program gave for it.
entry_points! {
    __cudaPushCallConfiguration(grid: CDim3, block: CDim3, shared: u64, stream: u64) => {
        push_config(RuntimeLaunchConfig { grid, block, shared, stream, attributes: LaunchAttributes::NONE });
        Ok(())
    },
    __cudaPopCallConfiguration(grid: Out<CDim3>, block: Out<CDim3>, shared: Out<u64>, stream: Out<u64>) => {
        let config = pop_config().ok_or(CudaError::MissingConfiguration)?;
        grid.write(config.grid)?;
        block.write(config.block)?;
        shared.write(config.shared)?;
        stream.write(config.stream)
    },

    __cudaLaunchKernel | cudaLaunchKernel(
        kernel: u64, grid: CDim3, block: CDim3, pointers: ArgumentPointers, shared: u64, stream: u64,
    ) => unsafe { launch_plain(LaunchSettings::new(kernel, grid.0, block.0, shared), pointers, stream) },
    __cudaLaunchKernel_cuda12 | cudaLaunchKernel_cuda12(
        kernel: u64, grid: CDim3, block: CDim3, pointers: ArgumentPointers, shared: u64, stream: u64,
    ) => {
        let settings = LaunchSettings { is_cuda_12: true, ..LaunchSettings::new(kernel, grid.0, block.0, shared) };
        unsafe { launch_plain(settings, pointers, stream) }
    },
    cudaLaunchCooperativeKernel(
        kernel: u64, grid: CDim3, block: CDim3, pointers: ArgumentPointers, shared: u64, stream: u64,
    ) => {
        let settings = LaunchSettings { is_cooperative: true, ..LaunchSettings::new(kernel, grid.0, block.0, shared) };
        unsafe { launch_plain(settings, pointers, stream) }
    },
    cudaLaunchKernelExC(config: UserPtr<RuntimeLaunchConfig>, kernel: u64, pointers: ArgumentPointers) => {
        let RuntimeLaunchConfig { grid, block, shared, stream, attributes } = config.read()?;
        let settings = LaunchSettings::new(kernel, grid.0, block.0, shared);
        unsafe { launch(settings, KernelArguments::from_pointers(pointers), stream, attributes) }
    },

    cuLaunchKernel(
        kernel: u64, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared: u32, stream: u64,
        pointers: ArgumentPointers, extra: UserPtr<ExtraOptions>,
    ) => {
        let settings = LaunchSettings::new(kernel, [grid_x, grid_y, grid_z], [x, y, z], shared.into());
        unsafe { launch(settings, KernelArguments { pointers, extra }, stream, LaunchAttributes::NONE) }
    },
    cuLaunchCooperativeKernel(
        kernel: u64, grid_x: u32, grid_y: u32, grid_z: u32, x: u32, y: u32, z: u32, shared: u32, stream: u64,
        pointers: ArgumentPointers,
    ) => {
        let settings = LaunchSettings::new(kernel, [grid_x, grid_y, grid_z], [x, y, z], shared.into());
        unsafe { launch_plain(LaunchSettings { is_cooperative: true, ..settings }, pointers, stream) }
    },
    cuLaunchKernelEx(
        config: UserPtr<DriverLaunchConfig>, kernel: u64, pointers: ArgumentPointers, extra: UserPtr<ExtraOptions>,
    ) => {
        let DriverLaunchConfig { grid, block, shared, stream, attributes } = config.read()?;
        let settings = LaunchSettings::new(kernel, grid, block, shared.into());
        unsafe { launch(settings, KernelArguments { pointers, extra }, stream, attributes) }
    },
}

/// `cudaLaunchConfig_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RuntimeLaunchConfig {
    grid: CDim3,
    pub block: CDim3,
    pub shared: u64,
    stream: u64,
    pub attributes: LaunchAttributes,
}

// These form a stack, since the arguments of one `<<<>>>` may themselves launch. Neither has a destructor, because exit
// handlers run after a thread's destructors and may still launch.
thread_local! {
    /// The top is kept apart so that a plain launch allocates nothing.
    static INNERMOST: Cell<Option<RuntimeLaunchConfig>> = const { Cell::new(None) };
    /// This frees its memory whenever it becomes empty.
    static OUTER: RefCell<ManuallyDrop<Vec<RuntimeLaunchConfig>>> =
        const { RefCell::new(ManuallyDrop::new(Vec::new())) };
}

fn push_config(config: RuntimeLaunchConfig) {
    if let Some(previous) = INNERMOST.replace(Some(config)) {
        OUTER.with_borrow_mut(|outer| outer.push(previous));
    }
}

fn pop_config() -> Option<RuntimeLaunchConfig> {
    OUTER.with_borrow_mut(|outer| {
        let next = outer.pop();
        if outer.is_empty() {
            outer.shrink_to_fit();
        }
        INNERMOST.replace(next)
    })
}

/// Checks a launch and packs its arguments.
///
/// # Safety
/// The program must have passed these arguments for this kernel.
pub unsafe fn prepare(state: &mut CudaState, settings: LaunchSettings, arguments: KernelArguments) -> CudaResult<Work> {
    // SAFETY: the state passes the layout of the kernel in the settings.
    let pack = |layout: &[(u32, u32)]| unsafe { arguments.pack(layout) };
    state.prepare_launch(settings, if arguments.are_missing() { None } else { Some(&pack) })
}

/// # Safety
/// As for [`prepare`].
unsafe fn launch_plain(settings: LaunchSettings, pointers: ArgumentPointers, stream: u64) -> CudaResult {
    // SAFETY: the function's contract.
    unsafe { launch(settings, KernelArguments::from_pointers(pointers), stream, LaunchAttributes::NONE) }
}

/// # Safety
/// As for [`prepare`].
unsafe fn launch(
    mut settings: LaunchSettings,
    arguments: KernelArguments,
    stream: u64,
    attributes: LaunchAttributes,
) -> CudaResult {
    with_device(|state| {
        let handle = state.stream_id(stream)?.handle;
        for attribute in attributes.read()? {
            match attribute {
                LaunchAttribute::Cooperative(is_cooperative) => settings.is_cooperative = is_cooperative,
                LaunchAttribute::Cluster(cluster) => settings.cluster = Some(cluster),
                LaunchAttribute::MayStartEarly(may) => settings.may_start_early = may,
                LaunchAttribute::Hint => {}
                LaunchAttribute::Unknown(id) => return Err(state.unsupported(&format!("launch attribute {id}"))),
            }
        }
        // SAFETY: the function's contract.
        let work = unsafe { prepare(state, settings, arguments) }.inspect_err(|_| _ = state.captures.forbid(handle))?;
        state.submit(stream, work)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc::{Sender, channel};

    fn push(stream: u64) {
        let one = CDim3([1; 3]);
        push_config(RuntimeLaunchConfig {
            grid: one,
            block: one,
            shared: 0,
            stream,
            attributes: LaunchAttributes::NONE,
        });
    }

    fn nested_launches() -> [Option<u64>; 3] {
        push(1);
        push(2);
        [(); 3].map(|()| pop_config().map(|config| config.stream))
    }

    #[test]
    fn launches_nest_and_still_work_while_a_thread_exits() {
        struct LaunchOnDrop(Sender<[Option<u64>; 3]>);
        impl Drop for LaunchOnDrop {
            fn drop(&mut self) {
                self.0.send(nested_launches()).unwrap();
            }
        }
        thread_local! {
            static GUARD: RefCell<Option<LaunchOnDrop>> = const { RefCell::new(None) };
        }
        let (sender, receiver) = channel();
        std::thread::spawn(move || {
            // Destructors run in reverse order of first use, so the guard's runs last.
            GUARD.set(Some(LaunchOnDrop(sender.clone())));
            sender.send(nested_launches()).unwrap();
        });
        assert_eq!(receiver.iter().collect::<Vec<_>>(), [[Some(2), Some(1), None]; 2]);
    }
}
