//! The GPU as a function of its commands: give a fresh machine with one thread the same log, and it reaches the same
//! state.

use crate::exec::{Grid, Kernel, Stop, World};
use crate::instance::Instance;
use crate::ir::{Program, mark};
use crate::lower::{Tracked, lower};
use crate::memory::Memory;
use crate::observer::Observer;
use std::collections::BTreeMap;
use std::sync::Arc;
use warpstep_commands::arena::{self, Arena};
use warpstep_commands::{self as commands, Command, Log, Outcome, Rows, Status, limits};
use warpstep_gpu::{Cause, Dim3, Launch, Pc};
use warpstep_ptx::{self as ptx, Module, Symbol};

/// Each module's code has addresses of its own, this far apart.
const MODULE_SPAN: u64 = 1 << 34;

/// A command that cannot be carried out.
#[derive(Debug, thiserror::Error)]
pub enum Rejected {
    #[error(transparent)]
    Module(#[from] ptx::Error),
    #[error("the module's variables do not fit in the virtual GPU's memory")]
    OutOfMemory,
    #[error("the program sent an invalid command; it may have overwritten the CUDA runtime's memory")]
    Invalid,
}

pub struct Machine {
    pub(crate) memory: Memory,
    pub(crate) grid: Option<Grid>,
    /// What the program has yet to learn.
    pub(crate) outcome: Outcome,
    pub(crate) tracked: Tracked,
    pub(crate) is_debugged: bool,
    pub(crate) host_is_idle: bool,
    /// How many threads run blocks. With more than one, the order of blocks varies from run to run.
    pub threads: usize,
    pub observer: Option<Box<dyn Observer>>,
    /// Set this to keep the log.
    pub log: Option<Log>,
    code_base: Pc,
    modules: BTreeMap<u32, Result<Loaded, Status>>,
    devices: Vec<Device>,
    breakpoints: Vec<Pc>,
    launches: u64,
    clock: u64,
}

struct Loaded {
    module: Arc<Module>,
    managed: Vec<u64>,
}

struct Device {
    instances: BTreeMap<u32, Arc<Instance>>,
    /// By module and kernel.
    programs: BTreeMap<(u32, usize), Arc<Program>>,
    stack_limit: u64,
    heap_limit: u64,
    peers: u32,
    has_failed: bool,
}

impl Default for Device {
    fn default() -> Device {
        Device {
            instances: BTreeMap::new(),
            programs: BTreeMap::new(),
            stack_limit: limits::DEFAULT_STACK,
            heap_limit: limits::DEFAULT_HEAP,
            peers: 0,
            has_failed: false,
        }
    }
}

fn in_arena(rows: Rows) -> Result<Rows, Rejected> {
    rows.span().filter(|&span| arena::contains(rows.address, span)).map(|_| rows).ok_or(Rejected::Invalid)
}

fn with_driver_functions(mut module: Module) -> Result<Module, ptx::Error> {
    if module.find("cudaCGSynchronize").is_some() {
        module.add(include_str!("grid_sync.ptx").into())?;
    }
    Ok(module)
}

impl Machine {
    /// Function pointers hold addresses from `code_base` on.
    pub fn new(devices: u32, code_base: Pc) -> std::io::Result<Machine> {
        Ok(Machine {
            memory: Memory::new(Arena::create()?),
            grid: None,
            outcome: Outcome::default(),
            tracked: Tracked::default(),
            is_debugged: false,
            host_is_idle: false,
            threads: 1,
            observer: None,
            log: None,
            code_base,
            modules: BTreeMap::new(),
            devices: (0..devices.min(limits::MAX_DEVICES)).map(|_| Device::default()).collect(),
            breakpoints: Vec::new(),
            launches: 0,
            clock: 0,
        })
    }

    pub fn arena(&self) -> &Arena {
        &self.memory.arena
    }

    fn device(&mut self, device: u32) -> Result<&mut Device, Rejected> {
        self.devices.get_mut(device as usize).ok_or(Rejected::Invalid)
    }

    /// A module that loaded, and the address of its code.
    pub(crate) fn module(&self, module: u32) -> Option<(Arc<Module>, Pc)> {
        let loaded = self.modules.get(&module)?.as_ref().ok()?;
        Some((loaded.module.clone(), Pc(self.code_base.0 + u64::from(module) * MODULE_SPAN)))
    }

    /// Carries out a command. A launch only begins: [`Machine::advance`] must end it before the next command.
    pub fn apply(&mut self, command: Command) -> Result<(), Rejected> {
        if let Some(log) = &mut self.log {
            log.push(command.clone());
        }
        let arena = &self.memory.arena;
        match command {
            Command::LoadModule { module, fatbins } => {
                let result = Module::from_fatbins(&fatbins).and_then(with_driver_functions);
                let status = result.as_ref().err().map(|error| match error {
                    ptx::Error::NoPtx { .. } => Status::NoKernelImageForDevice,
                    ptx::Error::Damaged(_) => Status::InvalidKernelImage,
                    _ => Status::InvalidPtx,
                });
                self.modules.extend(status.map(|status| (module, Err(status))));
                self.modules.insert(module, Ok(Loaded { module: Arc::new(result?), managed: Vec::new() }));
            }
            Command::Instantiate { module, device } => {
                self.device(device)?;
                if let (Some((code, base)), Some(Ok(loaded))) = (self.module(module), self.modules.get_mut(&module)) {
                    let instance = Instance::new(code, base, device, &mut loaded.managed, &self.memory);
                    self.device(device)?.instances.insert(module, Arc::new(instance.ok_or(Rejected::OutOfMemory)?));
                }
            }
            Command::Allocate { address, allocation } => {
                self.device(allocation.device)?;
                self.memory.add(in_arena(Rows::single(address, allocation.size))?.address, allocation);
            }
            Command::Free { address } => self.memory.free(address),
            Command::Write { address, bytes } => {
                arena.write(in_arena(Rows::single(address, bytes.len() as u64))?.address, &bytes)
            }
            Command::Copy { to, from } => {
                let pairs = in_arena(to)?.starts().zip(in_arena(from)?.starts());
                pairs.for_each(|(target, source)| arena.copy(target, source, to.width.min(from.width)));
            }
            // Zeroing by giving pages back keeps a large, sparsely used array cheap.
            Command::Fill { to, value: 0 } if to.width >= 64 << 20 => {
                in_arena(to)?.starts().for_each(|row| arena.discard(row, to.width))
            }
            Command::Fill { to, value } => in_arena(to)?.starts().for_each(|row| arena.fill(row, to.width, value)),
            Command::Repeat { to, pattern } => {
                let chunk = pattern.repeat(1024);
                for row in in_arena(to)?.starts() {
                    for at in (0..to.width).step_by(chunk.len().max(1)) {
                        arena.write(row + at, &chunk[..chunk.len().min((to.width - at) as usize)]);
                    }
                }
            }
            Command::Launch(launch) => self.launch(launch)?,
            Command::SetTexture { handle, texture } => {
                if texture.as_ref().is_some_and(|texture| !texture.is_valid()) {
                    return Err(Rejected::Invalid);
                }
                self.memory.set_texture(handle, texture);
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

    /// Logs what the program has copied into memory itself.
    pub(crate) fn note_upload(&mut self, rows: Rows) -> Result<(), Rejected> {
        let Some(log) = &mut self.log else { return Ok(()) };
        for address in in_arena(rows)?.starts() {
            let mut bytes = vec![0; rows.width as usize];
            self.memory.arena.read(address, &mut bytes);
            log.push(Command::Write { address, bytes: bytes.into() });
        }
        Ok(())
    }

    pub(crate) fn instance(&self, module: u32, device: u32) -> Result<Arc<Instance>, Status> {
        if let Some(&Err(status)) = self.modules.get(&module) {
            return Err(status);
        }
        self.devices
            .get(device as usize)
            .and_then(|device| device.instances.get(&module))
            .cloned()
            .ok_or(Status::MemoryAllocation)
    }

    fn program(&mut self, instance: &Instance, module: u32, device: u32, kernel: usize) -> Arc<Program> {
        let build = || {
            let program = lower(instance, kernel, &self.tracked);
            program.mark(&self.breakpoints, mark::BREAKPOINT, true);
            Arc::new(program)
        };
        self.devices[device as usize].programs.entry((module, kernel)).or_insert_with(build).clone()
    }

    pub(crate) fn describe_kernel(&mut self, module: u32, device: u32, name: &str) -> Result<commands::Kernel, Status> {
        let instance = self.instance(module, device)?;
        let Some(Symbol::Function(index)) = instance.module.find(name) else {
            return Err(Status::InvalidDeviceFunction);
        };
        let (function, program) = (&instance.module.functions[index], self.program(&instance, module, device, index));
        let places = function.parameter_layout().0.into_iter().zip(&function.parameters);
        Ok(commands::Kernel {
            index: index as u32,
            parameters: places.map(|(offset, parameter)| (offset as u32, parameter.size as u32)).collect(),
            static_shared: program.static_shared_end - limits::SHARED_RESERVED,
            constant: (instance.module.variables.iter().filter(|variable| variable.space == ptx::Space::Const))
                .map(|variable| variable.size)
                .sum(),
            local: program.routines[0].local_bytes.into(),
            max_threads: function.max_threads.unwrap_or(u64::MAX).min(limits::THREADS_PER_BLOCK.into()) as u32,
            cluster: function.cluster,
            arch: instance.module.units[function.unit].arch,
        })
    }

    pub(crate) fn describe_variable(&self, module: u32, device: u32, name: &str) -> Result<Rows, Status> {
        let instance = self.instance(module, device)?;
        let Some(Symbol::Variable(index)) = instance.module.find(name) else { return Err(Status::InvalidSymbol) };
        Ok(Rows::single(instance.addresses[index], instance.module.variables[index].size))
    }

    fn launch(&mut self, request: commands::Launch) -> Result<(), Rejected> {
        let commands::Launch { module, device, kernel, dynamic_shared, workspace, .. } = request;
        let (grid, block, kernel) = (Dim3(request.grid), Dim3(request.block), kernel as usize);
        let instance = self.instance(module, device).map_err(|_| Rejected::Invalid)?;
        let is_kernel = instance.module.functions.get(kernel).is_some_and(|function| function.is_kernel);
        if !is_kernel || grid.count() == 0 || !(1..=limits::THREADS_PER_BLOCK.into()).contains(&block.count()) {
            return Err(Rejected::Invalid);
        }
        if request.cluster.is_some_and(|cluster| !limits::is_cluster_of(cluster, request.grid)) {
            return Err(Rejected::Invalid);
        }
        let program = self.program(&instance, module, device, kernel);
        if program.dynamic_shared_start + u64::from(dynamic_shared) > 2 * limits::SHARED_PER_SM {
            return Err(Rejected::Invalid);
        }
        let launch = Launch {
            number: self.launches,
            grid_id: self.launches + 1,
            device,
            entry: instance.entry(kernel),
            grid,
            block,
        };
        let &mut Device { stack_limit, heap_limit, peers, has_failed, .. } = self.device(device)?;
        if has_failed {
            return Ok(());
        }
        if let Some(observer) = &mut self.observer {
            observer.launch_began(&launch);
        }
        let (arguments, devices) = (request.arguments.into_vec(), peers | 1 << device);
        let kernel = Kernel {
            program,
            instance,
            launch,
            arguments,
            dynamic_shared,
            cluster: request.cluster.map(Dim3),
            workspace,
            threads: self.threads,
            devices,
            stack_limit,
            heap_limit,
            is_debugged: self.is_debugged,
            is_traced: self.is_debugged || !self.breakpoints.is_empty(),
        };
        self.grid = Some(Grid::new(kernel, self.clock));
        self.launches += 1;
        Ok(())
    }

    /// Runs the launch for a short while. `None` means that there is more to do.
    pub fn advance(&mut self) -> Option<Stop> {
        let Some(grid) = &mut self.grid else { return Some(Stop::Finished) };
        let stop = grid.advance(&mut World {
            memory: &self.memory,
            outcome: &mut self.outcome,
            observer: self.observer.as_deref_mut(),

            host_is_idle: self.host_is_idle,
        });
        if let Some(Stop::Finished) = stop {
            self.end_launch();
        }
        stop
    }

    pub(crate) fn end_launch(&mut self) {
        let Some(mut grid) = self.grid.take() else { return };
        grid.end_step();
        self.clock = grid.clock();
        if let Some(observer) = &mut self.observer {
            observer.launch_ended();
        }
    }

    /// Ends the launch after a fault. The device then drops launches, as CUDA does.
    pub fn fail(&mut self, cause: &Cause) {
        let status = match cause {
            Cause::IllegalAddress(_) | Cause::StackOverflow { .. } | Cause::BadTexture(_) => Status::IllegalAddress,
            Cause::Misaligned(_) => Status::MisalignedAddress,
            Cause::WrongSpace(_) => Status::InvalidAddressSpace,
            Cause::BadTarget(_) => Status::InvalidPc,
            Cause::Assert { .. } => Status::Assert,
            Cause::Trap | Cause::BadFree(_) | Cause::Exception { .. } => Status::LaunchFailure,
            Cause::Deadlock(_) => Status::LaunchTimeout,
            Cause::Unsupported(_) => Status::NotSupported,
        };
        if let Some(device) = self.grid.as_ref().map(|grid| grid.kernel.launch.device) {
            self.devices[device as usize].has_failed = true;
            self.outcome.failures.push((device, status));
        }
        self.end_launch();
    }

    pub(crate) fn set_breakpoints(&mut self, pcs: &[Pc]) {
        for program in self.devices.iter().flat_map(|device| device.programs.values()) {
            program.mark(&self.breakpoints, mark::BREAKPOINT, false);
            program.mark(pcs, mark::BREAKPOINT, true);
        }
        self.breakpoints = pcs.to_vec();
        self.grid.iter_mut().for_each(|grid| grid.kernel.is_traced = grid.kernel.is_debugged || !pcs.is_empty());
    }
}
