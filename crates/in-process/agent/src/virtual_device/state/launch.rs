//! Checks a kernel launch as CUDA does, and makes the command for it.

use super::CudaState;
use super::registry::registry;
use super::thread::CURRENT_DEVICE;
use super::work::Work;
use crate::process::CudaResult;
use warpstep_agent_protocol::{CudaError, FailedOperation, KernelInfo, LaunchCommand, MemoryKind, limits};

/// Everything about a launch but its arguments and its stream.
#[derive(Clone, Copy, Default)]
pub struct LaunchSettings {
    /// The kernel's handle.
    pub kernel: u64,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u64,
    pub cluster: Option<[u32; 3]>,
    pub is_cooperative: bool,
    /// The runtime of CUDA 12 returns other errors than that of CUDA 13 and the driver.
    pub is_cuda_12: bool,
}

/// Packs a launch's arguments, given the offset and size of each of the kernel's parameters.
pub type PackArguments<'a> = &'a dyn Fn(&[(u32, u32)]) -> CudaResult<Vec<u8>>;

impl LaunchSettings {
    pub fn new(kernel: u64, grid: [u32; 3], block: [u32; 3], dynamic_shared: u64) -> LaunchSettings {
        LaunchSettings { kernel, grid, block, dynamic_shared, ..LaunchSettings::default() }
    }

    fn check(&self, kernel: &KernelInfo, max_dynamic_shared: u64, has_arguments: bool) -> CudaResult {
        let &LaunchSettings { grid, block, dynamic_shared, .. } = self;
        if !limits::is_valid_launch_shape(grid, block) {
            return Err(if self.is_cuda_12 { CudaError::InvalidConfiguration } else { CudaError::InvalidValue });
        }
        let threads = block.into_iter().product();
        let lacks_arguments = !has_arguments && !kernel.parameters.is_empty();
        if threads > kernel.max_threads || dynamic_shared > max_dynamic_shared || lacks_arguments {
            return Err(CudaError::InvalidValue);
        }
        if kernel.cluster.or(self.cluster).is_some_and(|cluster| !limits::is_valid_cluster(cluster, grid)) {
            return Err(CudaError::InvalidClusterSize);
        }
        let resident_blocks = limits::SMS * limits::blocks_per_sm(threads, kernel.static_shared + dynamic_shared);
        if self.is_cooperative && grid.into_iter().fold(1, u32::saturating_mul) > resident_blocks {
            return Err(CudaError::CooperativeLaunchTooLarge);
        }
        Ok(())
    }
}

impl CudaState {
    /// `pack` is `None` if the program passed no arguments.
    pub fn prepare_launch(&mut self, settings: LaunchSettings, pack: Option<PackArguments<'_>>) -> CudaResult<Work> {
        let loaded = match self.kernel(settings.kernel) {
            Err(CudaError::InvalidResourceHandle) if settings.is_cuda_12 => Err(CudaError::InvalidDeviceFunction),
            result => result,
        }?;
        settings.check(&loaded.info, loaded.max_dynamic_shared, pack.is_some())?;
        Ok(Work::Launch(LaunchCommand {
            module: loaded.module,
            device: CURRENT_DEVICE.get(),
            kernel: loaded.info.index,
            grid: settings.grid,
            block: settings.block,
            cluster: loaded.info.cluster.or(settings.cluster),
            dynamic_shared: settings.dynamic_shared as u32,
            arguments: pack.map_or(Ok(Vec::new()), |pack| pack(&loaded.info.parameters))?.into(),
            workspace: if settings.is_cooperative { self.grid_barrier()? } else { 0 },
        }))
    }

    /// Fails the current call, and notes the launch that it was refused.
    pub fn fail_launch(&mut self, settings: LaunchSettings, error: CudaError) -> CudaResult {
        let LaunchSettings { kernel, grid, block, dynamic_shared: shared, .. } = settings;
        let kernel = registry().kernels.get(&kernel).map(|kernel| kernel.name.clone()).unwrap_or_default();
        self.fail(FailedOperation::Launch { kernel, grid, block, shared }, error)
    }

    fn grid_barrier(&mut self) -> CudaResult<u64> {
        let address = self.device().grid_barrier.map_or_else(|| self.allocate(8, MemoryKind::Device), Ok)?;
        Ok(*self.device().grid_barrier.insert(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_has_its_own_error() {
        let kernel = KernelInfo {
            index: 0,
            parameters: vec![(0, 8)],
            static_shared: 0,
            local: 0,
            constant: 0,
            max_threads: 256,
            cluster: None,
            arch: 90,
        };
        let good = LaunchSettings::new(0, [8 * limits::SMS, 1, 1], [256, 1, 1], 100);
        let cooperative = LaunchSettings { is_cooperative: true, ..good };
        for (settings, expected) in [
            (cooperative, Ok(())),
            (LaunchSettings { grid: [0; 3], ..good }, Err(CudaError::InvalidValue)),
            (LaunchSettings { grid: [0; 3], is_cuda_12: true, ..good }, Err(CudaError::InvalidConfiguration)),
            (LaunchSettings { block: [257, 1, 1], ..good }, Err(CudaError::InvalidValue)),
            (LaunchSettings { dynamic_shared: 101, ..good }, Err(CudaError::InvalidValue)),
            (LaunchSettings { cluster: Some([1, 2, 1]), ..good }, Err(CudaError::InvalidClusterSize)),
            (
                LaunchSettings { grid: [8 * limits::SMS + 1, 1, 1], ..cooperative },
                Err(CudaError::CooperativeLaunchTooLarge),
            ),
        ] {
            assert_eq!(settings.check(&kernel, 100, true), expected);
        }
        assert_eq!(good.check(&kernel, 100, false), Err(CudaError::InvalidValue));
    }
}
