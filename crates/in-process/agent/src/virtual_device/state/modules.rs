//! Loads modules on the virtual GPU when they are first used, and looks up their kernels and variables.

use super::CudaState;
use super::registry::{self, ModuleSymbol, registry};
use super::thread::CURRENT_DEVICE;
use crate::process::CudaResult;
use warpstep_agent_protocol::{AgentQuery, CudaError, DeviceCommand, KernelInfo, Rows, limits};

#[derive(Clone)]
pub struct LoadedKernel {
    pub module: u32,
    pub info: KernelInfo,
    pub max_dynamic_shared: u64,
    pub preferred_carveout: i32,
    pub allows_large_clusters: bool,
}

pub fn kernel_symbol(handle: u64) -> CudaResult<ModuleSymbol> {
    let is_null_stub = handle == 0 && super::driver_call().is_none();
    let error = if is_null_stub { CudaError::InvalidDeviceFunction } else { CudaError::InvalidResourceHandle };
    registry().kernels.get(&handle).cloned().ok_or(error)
}

impl LoadedKernel {
    pub fn new(module: u32, info: KernelInfo) -> LoadedKernel {
        let max_dynamic_shared = limits::SHARED_PER_BLOCK.saturating_sub(info.static_shared);
        LoadedKernel { module, info, max_dynamic_shared, preferred_carveout: -1, allows_large_clusters: false }
    }

    /// The most threads that a block may have, by the kernel's launch bounds and by its registers.
    pub fn max_threads(&self) -> u32 {
        self.info.max_threads.min(limits::threads_for_registers(self.info.registers))
    }

    pub fn blocks_per_sm(&self, threads: u32, dynamic_shared: u64) -> u32 {
        let by_registers = limits::threads_for_registers(self.info.registers) / threads.max(1).next_multiple_of(32);
        limits::blocks_per_sm(threads, self.info.static_shared.saturating_add(dynamic_shared)).min(by_registers)
    }
}

impl CudaState {
    /// Loads the module on the current device if need be, and returns that device's number.
    fn instantiate(&mut self, module: u32) -> u32 {
        if self.loaded_modules.insert(module) {
            let fatbins = self.select_code(registry::take_images(module)).into_iter().map(Into::into).collect();
            self.command(DeviceCommand::LoadModule { module, fatbins });
        }
        let device = CURRENT_DEVICE.get();
        if self.device().instantiated_modules.insert(module) {
            self.command(DeviceCommand::Instantiate { module, device });
        }
        device
    }

    /// Loads a module at once, as the driver API does. `on_error` runs if the virtual GPU cannot read it.
    pub fn load_module(&mut self, module: u32, on_error: impl FnOnce(&mut CudaState)) -> CudaResult {
        let device = self.instantiate(module);
        let arch = self.transport.query::<CudaResult<u32>>(AgentQuery::Module { module, device });
        let arch = arch.inspect_err(|_| on_error(self))?;
        self.accept_arch(arch)
    }

    pub fn find_kernel(&mut self, ModuleSymbol { module, name }: ModuleSymbol) -> CudaResult<KernelInfo> {
        let device = self.instantiate(module);
        self.transport.query(AgentQuery::Kernel { module, device, name })
    }

    /// Returns the kernel with this handle on the current device.
    pub fn kernel(&mut self, handle: u64) -> CudaResult<&mut LoadedKernel> {
        if !self.device().kernels.contains_key(&handle) {
            let symbol = kernel_symbol(handle)?;
            let info = self.find_kernel(symbol.clone());
            if let Err(CudaError::InvalidDeviceFunction) = info {
                self.cannot_run(format!("the program holds no PTX for the kernel {}", symbol.name));
            }
            let info = info?;
            self.accept_arch(info.arch)?;
            self.device().kernels.insert(handle, LoadedKernel::new(symbol.module, info));
        }
        self.device().kernels.get_mut(&handle).ok_or(CudaError::InvalidDeviceFunction)
    }

    /// Returns where a variable is on the current device.
    pub fn find_variable(&mut self, ModuleSymbol { module, name }: ModuleSymbol) -> CudaResult<Rows> {
        let device = self.instantiate(module);
        let variable = self.transport.query::<CudaResult<Rows>>(AgentQuery::Variable { module, device, name })?;
        self.memory.require_mapped(variable.address);
        self.device().variables.insert(variable.address, variable.width);
        Ok(variable)
    }

    /// Like [`CudaState::find_variable`], by the address of the variable's host shadow.
    pub fn variable(&mut self, shadow: u64) -> CudaResult<Rows> {
        let symbol = registry().variables.get(&shadow).ok_or(CudaError::InvalidSymbol)?.clone();
        self.find_variable(symbol)
    }
}
