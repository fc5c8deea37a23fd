//! The GPU as a function of its commands: give a fresh machine with one thread the same log, and it reaches the same
//! state.

mod instance;
mod launch;
mod state;

pub use launch::Limits;
pub use state::State;

use crate::readers::{self, PtxModule, ReadError};
use std::collections::BTreeMap;
use std::sync::Arc;
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{Command, Ending, Launch, Outcome, Rows, Status, limits};
use warpstep_gpu_interface::Pc;
use warpstep_interpreter::Grid;
use warpstep_interpreter::Memory;
use warpstep_interpreter::Observer;
use warpstep_interpreter::Plan;
use warpstep_ir::{Module, ModuleInstance, Symbol, TrackedWaypoints};

/// Each module's code has addresses of its own, this far apart.
const MODULE_SPAN: u64 = 1 << 34;

/// A command that cannot be carried out.
#[derive(Debug, thiserror::Error)]
pub enum Rejected {
    #[error(transparent)]
    Module(#[from] ReadError),
    #[error("the module's variables do not fit in the virtual GPU's memory")]
    OutOfMemory,
    #[error("the program sent an invalid command; it may have overwritten the CUDA runtime's memory")]
    Invalid,
}

/// How a machine runs kernels.
#[derive(Debug, Clone, Copy, Default)]
pub struct Manner {
    /// How many threads run blocks. With more than one, the order of blocks varies from run to run.
    pub threads: usize,
    pub is_debugged: bool,
    /// Shared variables lie apart, and lanes pass over accesses that would fault.
    pub is_checked: bool,
    pub seed: Option<u64>,
}

pub struct Machine {
    pub memory: Memory,
    pub(crate) grid: Option<Grid>,
    /// What the program has yet to learn.
    pub outcome: Outcome,
    /// Of the last launch.
    pub ending: Ending,
    pub(crate) tracked: TrackedWaypoints,
    pub(crate) manner: Manner,
    /// It hears nothing of the past.
    pub observer: Option<Box<dyn Observer>>,
    code_base: Pc,
    /// Marked for an observer.
    probed: Vec<Pc>,
    ledger: Ledger,
}

/// The part of the state that is neither memory nor threads.
#[derive(Clone, Default)]
struct Ledger {
    modules: BTreeMap<u32, Result<Loaded, Status>>,
    devices: Vec<Device>,
    breakpoints: Vec<Pc>,
    /// What kernels have launched and is yet to run, the next one last.
    nested: Vec<Arc<Launch>>,
    launches: u64,
    clock: u64,
}

#[derive(Clone)]
struct Loaded {
    module: Arc<Module>,
    managed: Vec<u64>,
}

#[derive(Clone)]
struct Device {
    instances: BTreeMap<u32, Arc<ModuleInstance>>,
    /// By module and kernel.
    plans: BTreeMap<(u32, usize), Arc<Plan>>,
    stack_limit: u64,
    heap_limit: u64,
    peers: u32,
    has_failed: bool,
}

impl Default for Device {
    fn default() -> Device {
        Device {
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
    pub fn new(devices: u32, code_base: Pc, manner: Manner) -> std::io::Result<Machine> {
        Ok(Machine {
            memory: Memory::new(Arena::create()?),
            grid: None,
            outcome: Outcome::default(),
            ending: Ending::default(),
            tracked: TrackedWaypoints::default(),
            manner,
            observer: None,
            code_base,
            probed: Vec::new(),
            ledger: Ledger {
                devices: vec![Device::default(); devices.min(limits::MAX_DEVICES) as usize],
                ..Ledger::default()
            },
        })
    }

    pub(crate) fn tell(&mut self, event: impl FnOnce(&mut dyn Observer, &Memory)) {
        if let Some(observer) = self.observer.as_deref_mut().filter(|_| !self.memory.is_past) {
            event(observer, &self.memory);
        }
    }

    pub fn arena(&self) -> &Arena {
        &self.memory.arena
    }

    pub(crate) fn in_arena(&self, rows: Rows) -> Result<Rows, Rejected> {
        rows.span().filter(|&span| self.arena().holds(rows.address, span)).map(|_| rows).ok_or(Rejected::Invalid)
    }

    fn instantiate(&mut self, module: u32, device: u32, placed: &[(String, Rows)]) -> Result<(), Rejected> {
        self.device(device)?;
        if let (Some((code, base)), Some(Ok(loaded))) =
            (self.module_description(module), self.ledger.modules.get_mut(&module))
        {
            let placed = placed.iter().map(|(name, rows)| (&**name, *rows)).collect();
            let instance = instance::instantiate(code, base, device, &mut loaded.managed, &placed, &self.memory);
            self.device(device)?.instances.insert(module, Arc::new(instance.ok_or(Rejected::OutOfMemory)?));
        }
        Ok(())
    }

    fn device(&mut self, device: u32) -> Result<&mut Device, Rejected> {
        self.ledger.devices.get_mut(device as usize).ok_or(Rejected::Invalid)
    }

    /// A module that loaded, and the address of its code.
    pub fn module_description(&self, module: u32) -> Option<(Arc<Module>, Pc)> {
        let loaded = self.ledger.modules.get(&module)?.as_ref().ok()?;
        Some((loaded.module.clone(), Pc(self.code_base.0 + u64::from(module) * MODULE_SPAN)))
    }

    /// The same, as the PTX that it was read from.
    // rename: ptx_module
    pub fn module(&self, module: u32) -> Option<(Arc<PtxModule>, Pc)> {
        let (description, base) = self.module_description(module)?;
        Some((description.source()?, base))
    }

    /// Carries out a command. A launch only begins: [`Machine::advance`] must end it before the next command.
    pub fn apply(&mut self, command: &Command) -> Result<(), Rejected> {
        let (written, read) = command.reach();
        written.into_iter().chain(read).try_for_each(|rows| self.in_arena(rows).map(drop))?;
        self.tell(|observer, memory| observer.command(command, memory));
        let memory = &self.memory;
        match *command {
            Command::LoadModule { module, ref fatbins } => {
                let result = readers::read(fatbins);
                let status = result.as_ref().err().map(readers::status_of);
                self.ledger.modules.extend(status.map(|status| (module, Err(status))));
                self.ledger.modules.insert(module, Ok(Loaded { module: Arc::new(result?), managed: Vec::new() }));
                if let Some((module, base)) = self.module_description(module) {
                    self.tell(|observer, _| observer.module_loaded(&module.source().unwrap(), base));
                    self.tell(|observer, _| observer.module_added(&module, base));
                }
            }
            Command::Instantiate { module, device } => self.instantiate(module, device, &[])?,
            Command::Place { module, ref variables } => self.instantiate(module, 0, variables)?,
            Command::Allocate { address, allocation } => {
                self.device(allocation.device)?;
                self.memory.add(self.in_arena(Rows::single(address, allocation.size))?.address, allocation);
            }
            Command::Free { address } => self.memory.free(address),
            Command::Write { address, ref bytes } => memory.adopt(address, bytes),
            Command::Copy { to, from } => {
                let pairs = to.starts().zip(from.starts());
                pairs.for_each(|(target, source)| memory.copy(target, source, to.width.min(from.width)));
            }
            // Zeroing by giving pages back keeps a large, sparsely used array cheap.
            Command::Fill { to, value: 0 } if to.width >= 64 << 20 => {
                to.starts().for_each(|row| memory.discard(row, to.width))
            }
            Command::Restore { to, ref bytes } if bytes.is_empty() => memory.discard(to.address, to.width),
            Command::Restore { to, ref bytes } => {
                memory.write(to.address, &bytes[..bytes.len().min(to.width as usize)])
            }
            Command::Recover => self.device(0)?.has_failed = false,
            Command::Fill { to, value } => to.starts().for_each(|row| memory.fill(row, to.width, value)),
            Command::Repeat { to, ref pattern } => {
                let chunk = pattern.repeat(1024);
                for row in to.starts() {
                    for at in (0..to.width).step_by(chunk.len().max(1)) {
                        memory.write(row + at, &chunk[..chunk.len().min((to.width - at) as usize)]);
                    }
                }
            }
            Command::Launch(ref launch) => self.launch(launch)?,
            Command::SetTexture { handle, ref texture } => {
                if texture.as_ref().is_some_and(|texture| !texture.is_valid()) {
                    return Err(Rejected::Invalid);
                }
                memory.set_texture(handle, texture.clone());
            }
            Command::SetStackLimit { device, bytes } => self.device(device)?.stack_limit = bytes,
            Command::SetHeapLimit { device, bytes } => self.device(device)?.heap_limit = bytes,
            Command::SetPeerAccess { device, peer, enabled } => {
                self.device(peer)?;
                let peers = &mut self.device(device)?.peers;
                *peers = *peers & !(1 << peer) | u32::from(enabled) << peer;
            }
            Command::Reset { device } => {
                *self.device(device)? = Device::default();
                self.memory.reset(device);
            }
        }
        Ok(())
    }

    pub(crate) fn instance(&self, module: u32, device: u32) -> Result<Arc<ModuleInstance>, Status> {
        if let Some(&Err(status)) = self.ledger.modules.get(&module) {
            return Err(status);
        }
        self.ledger
            .devices
            .get(device as usize)
            .and_then(|device| device.instances.get(&module))
            .cloned()
            .ok_or(Status::MemoryAllocation)
    }

    /// The newest architecture that a kernel of the module was built for, or 0 if it has no kernels.
    pub(crate) fn newest_arch(&self, module: u32, device: u32) -> Result<u32, Status> {
        let module = &self.instance(module, device)?.module;
        let kernels = module.functions.iter().filter(|function| function.is_kernel);
        Ok(kernels.map(|kernel| module.units[kernel.unit].arch).max().unwrap_or(0))
    }

    /// Where each device that has the module around `pc` keeps one of its variables.
    pub(crate) fn variable_addresses(&self, pc: Pc, name: &str) -> impl Iterator<Item = u64> {
        let instances = self.ledger.devices.iter().flat_map(|device| device.instances.values());
        let own = instances.filter(move |instance| pc.0.wrapping_sub(instance.base.0) < MODULE_SPAN);
        own.filter_map(move |instance| Some(instance.address(instance.module.find(name)?)))
    }

    pub fn describe_variable(&self, module: u32, device: u32, name: &str) -> Result<Rows, Status> {
        let instance = self.instance(module, device)?;
        let Some(Symbol::Variable(index)) = instance.module.find(name) else { return Err(Status::InvalidSymbol) };
        Ok(Rows::single(instance.addresses[index], instance.module.variables[index].size))
    }
}
