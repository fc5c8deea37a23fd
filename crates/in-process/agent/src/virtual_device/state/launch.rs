//! Checks a kernel launch as CUDA does, and makes the command for it.

use super::CudaState;
use super::modules::LoadedKernel;
use super::registry::registry;
use super::thread::CURRENT_DEVICE;
use super::work::Work;
use crate::process::CudaResult;
use warpstep_agent_protocol::{CudaError, FailedOperation, LaunchCommand, MemoryKind, limits};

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
    pub may_start_early: bool,
    /// The runtime of CUDA 12 returns other errors than that of CUDA 13 and the driver.
    pub is_cuda_12: bool,
}

/// Packs a launch's arguments, given the offset and size of each of the kernel's parameters.
pub type PackArguments<'a> = &'a dyn Fn(&[(u32, u32)]) -> CudaResult<Vec<u8>>;

impl LaunchSettings {
    pub fn new(kernel: u64, grid: [u32; 3], block: [u32; 3], dynamic_shared: u64) -> LaunchSettings {
        LaunchSettings { kernel, grid, block, dynamic_shared, ..LaunchSettings::default() }
    }

    /// The error has the rule that the launch breaks, in words.
    fn check(&self, kernel: &LoadedKernel, has_arguments: bool) -> Result<(), (CudaError, String)> {
        use CudaError::*;
        let &LaunchSettings { grid, block, dynamic_shared, .. } = self;
        let info = &kernel.info;
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let bad_shape = if self.is_cuda_12 { InvalidConfiguration } else { InvalidValue };
        let cluster = info.cluster.or(self.cluster);
        let largest_cluster =
            if kernel.allows_large_clusters { limits::BLOCKS_PER_CLUSTER } else { limits::PORTABLE_CLUSTER };
        let resident_blocks = limits::SMS * kernel.blocks_per_sm(threads, dynamic_shared);
        Err(if threads > limits::THREADS_PER_BLOCK {
            (bad_shape, format!("a block may have {} threads, not {threads}", limits::THREADS_PER_BLOCK))
        } else if !limits::is_valid_launch_shape(grid, block) {
            let (grid, block) = (limits::GRID_EXTENT, limits::BLOCK_EXTENT);
            (
                bad_shape,
                format!("each extent must be at least 1, and at most {grid:?} for the grid and {block:?} for a block"),
            )
        } else if let Some(required) = info.required_block.filter(|&required| required != block) {
            (InvalidValue, format!("the kernel requires blocks of {required:?}"))
        } else if threads > info.max_threads {
            (InvalidValue, format!("its __launch_bounds__ allow {} threads", info.max_threads))
        } else if threads > kernel.max_threads() {
            let reason = format!(
                "with {} registers for each thread, a block may have {} threads; __launch_bounds__ makes the compiler use fewer",
                info.registers,
                kernel.max_threads()
            );
            (LaunchOutOfResources, reason)
        } else if dynamic_shared > kernel.max_dynamic_shared {
            let reason = format!(
                "beside its {} static bytes the kernel may have {}; more than 48 KiB in all needs cudaFuncSetAttribute",
                info.static_shared, kernel.max_dynamic_shared
            );
            (InvalidValue, reason)
        } else if !has_arguments && !info.parameters.is_empty() {
            (InvalidValue, "it passes no arguments".into())
        } else if let Some(own) = info.cluster.filter(|&own| self.cluster.is_some_and(|asked| asked != own)) {
            (InvalidClusterSize, format!("the kernel requires clusters of {own:?}"))
        } else if let Some(cluster) = cluster
            && (!limits::is_valid_cluster(cluster, grid) || cluster.into_iter().product::<u32>() > largest_cluster)
        {
            (
                InvalidClusterSize,
                format!("clusters of {cluster:?} must divide the grid, and have at most {largest_cluster} blocks"),
            )
        } else if self.is_cooperative && grid.into_iter().fold(1, u32::saturating_mul) > resident_blocks {
            (CooperativeLaunchTooLarge, format!("only {resident_blocks} such blocks can run at once"))
        } else {
            return Ok(());
        })
    }

    /// Applies what a kernel declared with `__block_size__` says about its launches.
    fn counted_in_blocks(mut self, kernel: &LoadedKernel) -> LaunchSettings {
        if let Some(cluster) = kernel.info.cluster.filter(|_| kernel.info.blocks_are_clusters) {
            self.grid = [0, 1, 2].map(|axis| self.grid[axis].saturating_mul(cluster[axis]));
        }
        if self.block == [1; 3] {
            self.block = kernel.info.required_block.unwrap_or(self.block);
        }
        self
    }
}

impl CudaState {
    /// `pack` is `None` if the program passed no arguments.
    pub fn prepare_launch(&mut self, settings: LaunchSettings, pack: Option<PackArguments<'_>>) -> CudaResult<Work> {
        let loaded = match self.kernel(settings.kernel) {
            Ok(loaded) => loaded,
            Err(CudaError::InvalidResourceHandle) if settings.is_cuda_12 => {
                return self.refuse_launch(settings, CudaError::InvalidDeviceFunction, None);
            }
            Err(error) => return self.refuse_launch(settings, error, None),
        };
        let settings = settings.counted_in_blocks(loaded);
        if let Err((error, reason)) = settings.check(loaded, pack.is_some()) {
            return self.refuse_launch(settings, error, Some(reason));
        }
        let (uses_heap, prints) = (loaded.info.uses_heap, loaded.info.prints);
        let command = LaunchCommand {
            module: loaded.module,
            device: CURRENT_DEVICE.get(),
            kernel: loaded.info.index,
            grid: settings.grid,
            block: settings.block,
            cluster: loaded.info.cluster.or(settings.cluster),
            dynamic_shared: settings.dynamic_shared as u32,
            arguments: pack.map_or(Ok(Vec::new()), |pack| pack(&loaded.info.parameters))?.into(),
            workspace: if settings.is_cooperative { self.grid_barrier()? } else { 0 },
        };
        self.map_arguments(&command.arguments);
        self.device().has_used_heap |= uses_heap;
        self.device().has_printed |= prints;
        Ok(Work::Launch { kernel: settings.kernel, command, may_start_early: settings.may_start_early })
    }

    /// Fails the current call, and notes the launch that it was refused.
    fn refuse_launch(
        &mut self,
        settings: LaunchSettings,
        error: CudaError,
        reason: Option<String>,
    ) -> CudaResult<Work> {
        let LaunchSettings { kernel, grid, block, dynamic_shared: shared, .. } = settings;
        let kernel = registry().kernels.get(&kernel).map(|kernel| kernel.name.clone()).unwrap_or_default();
        self.fail(FailedOperation::Launch { kernel, grid, block, shared, reason }, error)
    }

    fn grid_barrier(&mut self) -> CudaResult<u64> {
        let address = self.device().grid_barrier.map_or_else(|| self.allocate(8, MemoryKind::Device), Ok)?;
        Ok(*self.device().grid_barrier.insert(address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use warpstep_agent_protocol::KernelInfo;

    #[test]
    fn each_limit_has_its_own_error() {
        let info = KernelInfo {
            index: 0,
            parameters: vec![(0, 8)],
            static_shared: 0,
            local: 0,
            constant: 0,
            max_threads: 256,
            cluster: None,
            arch: 90,
            required_block: None,
            registers: 32,
            blocks_are_clusters: false,
            uses_heap: false,
            prints: false,
        };
        let mut kernel = LoadedKernel { max_dynamic_shared: 100, ..LoadedKernel::new(0, info) };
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
            assert_eq!(settings.check(&kernel, true).map_err(|(error, _)| error), expected);
        }
        assert_eq!(good.check(&kernel, false).unwrap_err().0, CudaError::InvalidValue);
        (kernel.info.max_threads, kernel.info.registers) = (1024, 128);
        let large = LaunchSettings { block: [513, 1, 1], ..good };
        assert_eq!(large.check(&kernel, true).unwrap_err().0, CudaError::LaunchOutOfResources);
    }
}
