//! The virtual GPU's state, and the commands that change it. It is deterministic: a new machine that runs blocks on one
//! CPU thread reaches the same state from the same commands.

mod instance;
mod launch;
mod log;
mod screening;
mod snapshot;
#[cfg(test)]
mod tests;

pub use launch::AdvanceOptions;
pub use snapshot::MachineSnapshot;

use crate::readers::{self, PtxModule, ReadError};
use launch::ChildLaunch;
use std::collections::BTreeMap;
use std::sync::Arc;
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{CudaError, DeviceCommand, LaunchEnding, Rows, SyncReply, limits};
use warpstep_gpu_interface::Pc;
use warpstep_interpreter::ExecutionPlan;
use warpstep_interpreter::Grid;
use warpstep_interpreter::Memory;
use warpstep_interpreter::Observer;
use warpstep_ir::{Module, ModuleInstance, Symbol, TrackedWaypoints};

/// Each module's code has addresses of its own, this far apart.
const MODULE_SPAN: u64 = 1 << 34;

/// A command that cannot be carried out.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    #[error(transparent)]
    Module(#[from] ReadError),
    #[error("the module's variables do not fit in the virtual GPU's memory")]
    OutOfMemory,
    #[error("the program sent an invalid command; it may have overwritten the CUDA runtime's memory")]
    Invalid,
}

/// How a machine runs kernels.
#[derive(Debug, Clone, Copy, Default)]
pub struct ExecutionOptions {
    /// How many CPU threads run blocks. With more than one, the order of blocks varies from run to run.
    pub threads: usize,
    /// Whether a debugger is there from the start, so that assignments are tracked and a history can be kept.
    pub is_debugged: bool,
    /// Whether a checker is there. Shared variables then lie apart, and lanes skip accesses that would fault.
    pub is_checked: bool,
    /// A seed shuffles the schedule.
    pub seed: Option<u64>,
    pub compilation: warpstep_interpreter::Compilation,
}

/// All the virtual devices of one process.
pub struct Machine {
    pub memory: Memory,
    /// The launch that is running.
    pub(crate) grid: Option<Grid>,
    /// The launches that wait for another stream or for the host, oldest first.
    suspended: Vec<SuspendedLaunch>,
    /// The kernel output and errors that the program gets when it next synchronises.
    pub outcome: SyncReply,
    /// How the last launch ended.
    pub ending: LaunchEnding,
    pub(crate) waypoints: TrackedWaypoints,
    pub(crate) options: ExecutionOptions,
    /// The observer is not notified during replay.
    pub observer: Option<Box<dyn Observer>>,
    /// While the observer screens the running launch, this is the clock at which that began.
    screened_since: Option<u64>,
    /// How many operations of the launches that have ended ran as compiled code.
    compiled_operations: u64,
    code_base: Pc,
    /// The instructions that a probe has marked.
    probed: Vec<Pc>,
    control: ControlState,
}

struct SuspendedLaunch<G = Grid> {
    grid: G,
    /// See [`ControlState::child_launches`].
    children: Vec<ChildLaunch>,
}

/// The part of a machine's state that is neither memory nor threads. A checkpoint holds a copy.
#[derive(Clone, Default)]
struct ControlState {
    /// A module that could not be read has the error that using it gives.
    modules: BTreeMap<u32, Result<ModuleState, CudaError>>,
    devices: Vec<DeviceState>,
    breakpoints: Vec<Pc>,
    /// The launches that kernels have made and that have yet to run, with the next one last.
    child_launches: Vec<ChildLaunch>,
    /// How many launches have begun.
    launches: u64,
    /// The clock at the end of the last launch.
    clock: u64,
}

#[derive(Clone)]
struct ModuleState {
    module: Arc<Module>,
    registers: Arc<readers::RegisterCounts>,
    /// The addresses of its variables on the first device that loaded it. Other devices share the managed ones.
    managed: Vec<u64>,
}

#[derive(Clone)]
struct DeviceState {
    instances: BTreeMap<u32, Arc<ModuleInstance>>,
    /// The kernels that have been lowered, by module and function index.
    plans: BTreeMap<(u32, usize), Arc<ExecutionPlan>>,
    stack_limit: u64,
    heap_limit: u64,
    /// This has a bit for each device whose memory this one may access.
    peers: u32,
    has_failed: bool,
}

impl Default for DeviceState {
    fn default() -> DeviceState {
        DeviceState {
            instances: BTreeMap::new(),
            plans: BTreeMap::new(),
            stack_limit: limits::DEFAULT_STACK,
            heap_limit: limits::DEFAULT_HEAP,
            peers: 0,
            has_failed: false,
        }
    }
}

impl Machine {
    /// Function pointers hold addresses from `code_base` on.
    pub fn new(devices: u32, code_base: Pc, options: ExecutionOptions) -> std::io::Result<Machine> {
        Ok(Machine {
            memory: Memory::new(Arena::create()?),
            grid: None,
            suspended: Vec::new(),
            outcome: SyncReply::default(),
            ending: LaunchEnding::default(),
            waypoints: TrackedWaypoints::default(),
            options,
            observer: None,
            screened_since: None,
            compiled_operations: 0,
            code_base,
            probed: Vec::new(),
            control: ControlState {
                devices: vec![DeviceState::default(); devices.min(limits::MAX_DEVICES) as usize],
                ..ControlState::default()
            },
        })
    }

    /// Sends an event to the observer, unless history is being replayed.
    pub(crate) fn notify(&mut self, event: impl FnOnce(&mut dyn Observer, &Memory)) {
        if let Some(observer) = self.observer.as_deref_mut().filter(|_| !self.memory.is_replaying) {
            event(observer, &self.memory);
        }
    }

    pub fn arena(&self) -> &Arena {
        &self.memory.arena
    }

    /// Checks that all the rows lie in global memory.
    pub(crate) fn in_arena(&self, rows: Rows) -> Result<Rows, CommandError> {
        rows.span().filter(|&span| self.arena().holds(rows.address, span)).map(|_| rows).ok_or(CommandError::Invalid)
    }

    fn instantiate(&mut self, module: u32, device: u32, placed: &[(String, Rows)]) -> Result<(), CommandError> {
        self.device(device)?;
        if let (Some((code, base)), Some(Ok(loaded))) =
            (self.module_description(module), self.control.modules.get_mut(&module))
        {
            let placed = placed.iter().map(|(name, rows)| (&**name, *rows)).collect();
            let instance = instance::instantiate(code, base, device, &mut loaded.managed, &placed, &self.memory);
            self.device(device)?.instances.insert(module, Arc::new(instance.ok_or(CommandError::OutOfMemory)?));
        }
        Ok(())
    }

    fn device(&mut self, device: u32) -> Result<&mut DeviceState, CommandError> {
        self.control.devices.get_mut(device as usize).ok_or(CommandError::Invalid)
    }

    /// The description of a module that was loaded without error, and the address of its code.
    pub fn module_description(&self, module: u32) -> Option<(Arc<Module>, Pc)> {
        let loaded = self.control.modules.get(&module)?.as_ref().ok()?;
        Some((loaded.module.clone(), Pc(self.code_base.0 + u64::from(module) * MODULE_SPAN)))
    }

    /// The number of the module whose code has this address.
    pub fn module_at(&self, pc: Pc) -> u32 {
        (pc.0.wrapping_sub(self.code_base.0) / MODULE_SPAN) as u32
    }

    fn registers_of(&self, module: u32, kernel: &str) -> u32 {
        let loaded = self.control.modules.get(&module).and_then(|loaded| loaded.as_ref().ok());
        loaded.and_then(|loaded| loaded.registers.of(kernel)).unwrap_or(0)
    }

    /// The PTX that such a module was read from, and the address of its code.
    pub fn ptx_module(&self, module: u32) -> Option<(Arc<PtxModule>, Pc)> {
        let (description, base) = self.module_description(module)?;
        Some((description.source()?, base))
    }

    /// Carries out a command. A launch only begins: it must end or be suspended before the next one.
    pub fn apply(&mut self, command: &DeviceCommand) -> Result<(), CommandError> {
        log::command(command, self.memory.is_replaying);
        let (written, read) = command.written_and_read();
        written.into_iter().chain(read).try_for_each(|rows| self.in_arena(rows).map(drop))?;
        self.notify(|observer, memory| observer.command(command, memory));
        self.note_outside_change();
        let memory = &self.memory;
        match *command {
            DeviceCommand::LoadModule { module, ref fatbins } => {
                let result = readers::read(fatbins);
                let status = result.as_ref().err().map(readers::status_of);
                self.control.modules.extend(status.map(|status| (module, Err(status))));
                let description = Arc::new(result?);
                let registers = Arc::new(readers::RegisterCounts::new(fatbins, &description));
                self.control
                    .modules
                    .insert(module, Ok(ModuleState { module: description, registers, managed: Vec::new() }));
                if let Some((module, base)) = self.module_description(module) {
                    self.notify(|observer, _| observer.module_loaded(&module, base));
                }
            }
            DeviceCommand::Instantiate { module, device } => self.instantiate(module, device, &[])?,
            DeviceCommand::Place { module, ref variables } => self.instantiate(module, 0, variables)?,
            DeviceCommand::Allocate { address, allocation } => {
                self.device(allocation.device)?;
                self.memory.add(self.in_arena(Rows::single(address, allocation.size))?.address, allocation);
            }
            DeviceCommand::Free { address } => self.memory.free(address),
            DeviceCommand::Write { address, ref bytes } => memory.accept_host_write(address, bytes),
            DeviceCommand::Copy { to, from } => {
                let pairs = to.starts().zip(from.starts());
                pairs.for_each(|(target, source)| memory.copy(target, source, to.width.min(from.width)));
            }
            // Zeroing by giving pages back keeps a large, sparsely used array cheap.
            DeviceCommand::Fill { to, value: 0 } if to.width >= 64 << 20 => {
                to.starts().for_each(|row| memory.discard(row, to.width))
            }
            DeviceCommand::Restore { to, ref bytes } if bytes.is_empty() => memory.discard(to.address, to.width),
            DeviceCommand::Restore { to, ref bytes } => {
                memory.write(to.address, &bytes[..bytes.len().min(to.width as usize)])
            }
            DeviceCommand::Alias { host, address } => memory.add_alias(host, address),
            DeviceCommand::Recover => self.device(0)?.has_failed = false,
            DeviceCommand::Fill { to, value } => to.starts().for_each(|row| memory.fill(row, to.width, value)),
            DeviceCommand::Repeat { to, ref pattern } => {
                let chunk = pattern.repeat(1024);
                for row in to.starts() {
                    for at in (0..to.width).step_by(chunk.len().max(1)) {
                        memory.write(row + at, &chunk[..chunk.len().min((to.width - at) as usize)]);
                    }
                }
            }
            DeviceCommand::Launch(ref launch) => self.launch(launch, Arc::default())?,
            DeviceCommand::SetTexture { handle, ref texture } => {
                if texture.as_ref().is_some_and(|texture| !texture.is_valid()) {
                    return Err(CommandError::Invalid);
                }
                memory.set_texture(handle, texture.clone());
            }
            DeviceCommand::SetStackLimit { device, bytes } => self.device(device)?.stack_limit = bytes,
            DeviceCommand::SetHeapLimit { device, bytes } => self.device(device)?.heap_limit = bytes,
            DeviceCommand::SetPeerAccess { device, peer, enabled } => {
                self.device(peer)?;
                let peers = &mut self.device(device)?.peers;
                *peers = *peers & !(1 << peer) | u32::from(enabled) << peer;
            }
            DeviceCommand::Reset { device } => {
                *self.device(device)? = DeviceState::default();
                self.memory.reset(device);
            }
        }
        Ok(())
    }

    pub(crate) fn instance(&self, module: u32, device: u32) -> Result<Arc<ModuleInstance>, CudaError> {
        if let Some(&Err(status)) = self.control.modules.get(&module) {
            return Err(status);
        }
        self.control
            .devices
            .get(device as usize)
            .and_then(|device| device.instances.get(&module))
            .cloned()
            .ok_or(CudaError::MemoryAllocation)
    }

    /// The newest architecture that a kernel of the module was built for, or 0 if it has no kernels.
    pub(crate) fn newest_arch(&self, module: u32, device: u32) -> Result<u32, CudaError> {
        let module = &self.instance(module, device)?.module;
        let kernels = module.functions.iter().filter(|function| function.is_kernel);
        Ok(kernels.map(|kernel| module.units[kernel.unit].arch).max().unwrap_or(0))
    }

    /// Where each device that has the module around `pc` keeps one of its variables.
    pub(crate) fn variable_addresses(&self, pc: Pc, name: &str) -> impl Iterator<Item = u64> {
        let instances = self.control.devices.iter().flat_map(|device| device.instances.values());
        let own = instances.filter(move |instance| pc.0.wrapping_sub(instance.base.0) < MODULE_SPAN);
        own.filter_map(move |instance| Some(instance.address(instance.module.find(name)?)))
    }

    /// The address and size of a module's variable on a device.
    pub fn describe_variable(&self, module: u32, device: u32, name: &str) -> Result<Rows, CudaError> {
        let instance = self.instance(module, device)?;
        let Some(Symbol::Variable(index)) = instance.module.find(name) else { return Err(CudaError::InvalidSymbol) };
        Ok(Rows::single(instance.addresses[index], instance.module.variables[index].size))
    }
}
