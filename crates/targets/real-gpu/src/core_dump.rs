//! Reads a GPU core dump. It is an ELF file of tables, each of which names the entry of another table that it belongs
//! to.

use crate::gpu::{DeviceException, RealGpu, StateSource, WarpState};
use crate::layout::{
    self, DumpedBlock, DumpedCall, DumpedContext, DumpedDevice, DumpedGrid, DumpedLane, DumpedSm, DumpedWarp,
};
use crate::{Error, Result};
use bytemuck::Pod;
use object::LittleEndian as LE;
use object::elf::FileHeader64;
use object::read::elf::{FileHeader, SectionHeader};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use warpstep_cubin::{Cubin, MachineRegister, RegisterBank};
use warpstep_gpu_interface::*;
use warpstep_system::files::FileExt;

const CUDA_MACHINE: u16 = 190;
/// The section types below are offsets from this one.
const FIRST_SECTION_TYPE: u32 = 0x8000_0000;
const MANAGED: u32 = 1;
const GLOBAL: u32 = 2;
const LOCAL: u32 = 3;
const SHARED: u32 = 4;
const REGISTERS: u32 = 5;
const RELOCATED_IMAGE: u32 = 7;
const CALLS: u32 = 8;
const DEVICES: u32 = 9;
const CONTEXTS: u32 = 10;
const SMS: u32 = 11;
const GRIDS: u32 = 12;
const BLOCKS: u32 = 13;
const WARPS: u32 = 14;
const LANES: u32 = 15;
const MODULES: u32 = 16;
const PREDICATES: u32 = 17;
const PARAMETERS: u32 = 18;
const UNIFORM_REGISTERS: u32 = 19;
const UNIFORM_PREDICATES: u32 = 20;
const WINDOW_SIZE: u64 = 1 << 24;

/// An entry of a table: the index of the table's section, and the entry's position in it.
type TableEntry = (u32, u32);

#[derive(Clone, Copy)]
struct Section {
    index: u32,
    address: u64,
    offset: u64,
    size: u64,
    entry_size: u64,
}

/// The entries that own a lane's registers and memory.
#[derive(Clone, Copy)]
struct LaneEntries {
    grid: TableEntry,
    block: TableEntry,
    warp: TableEntry,
    lane: TableEntry,
    is_in_driver: bool,
}

/// The dump's tables. Memory is read from the file on demand, because it may be as large as the GPU's.
struct CoreDump {
    file: File,
    /// The sections by type and owning entry.
    sections: FxHashMap<(u32, TableEntry), Section>,
    global: Vec<Section>,
    lanes: FxHashMap<Lane, LaneEntries>,
    /// For each grid, the address of its parameters, and its context.
    grids: FxHashMap<TableEntry, (u64, DumpedContext)>,
    launches: FxHashMap<u64, TableEntry>,
    events: VecDeque<GpuEvent>,
}

impl CoreDump {
    fn bytes(&self, section: &Section, offset: u64, size: u64) -> Option<Vec<u8>> {
        offset.checked_add(size).filter(|&end| end <= section.size)?;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, section.offset + offset).ok().map(|()| bytes)
    }

    fn table<T: Pod>(&self, kind: u32, owner: TableEntry) -> Vec<(TableEntry, T)> {
        let Some(section) = self.sections.get(&(kind, owner)).filter(|section| section.entry_size >= 4) else {
            return Vec::new();
        };
        let bytes = self.bytes(section, 0, section.size).unwrap_or_default();
        (0..)
            .zip(bytes.chunks_exact(section.entry_size as usize))
            .map(|(position, entry)| ((section.index, position), layout::read(entry)))
            .collect()
    }
}

impl StateSource for CoreDump {
    fn register(&self, lane: Lane, _: Mask, MachineRegister(bank, number): MachineRegister) -> Option<u32> {
        let entries = self.lanes.get(&lane)?;
        let section = self.sections.get(&match bank {
            RegisterBank::General => (REGISTERS, entries.lane),
            RegisterBank::Predicate => (PREDICATES, entries.lane),
            RegisterBank::Uniform => (UNIFORM_REGISTERS, entries.warp),
            RegisterBank::UniformPredicate => (UNIFORM_PREDICATES, entries.warp),
        })?;
        self.bytes(section, u64::from(number) * 4, 4).map(|bytes| layout::read(&bytes))
    }

    fn is_in_driver(&self, lane: Lane) -> bool {
        self.lanes.get(&lane).is_none_or(|entries| entries.is_in_driver)
    }

    fn return_addresses(&self, lane: Lane) -> Vec<u64> {
        let mut calls =
            self.lanes.get(&lane).map(|entries| self.table::<DumpedCall>(CALLS, entries.lane)).unwrap_or_default();
        calls.sort_by_key(|(_, call)| call.level);
        calls.into_iter().map(|(_, call)| call.return_address).collect()
    }

    fn read(&self, lane: Lane, space: Space, address: u64, size: usize) -> Option<Vec<u8>> {
        let entries = self.lanes.get(&lane)?;
        let &(parameters, context) = self.grids.get(&entries.grid)?;
        let within = |window: u64| address.checked_sub(window).filter(|&offset| window != 0 && offset < WINDOW_SIZE);
        let at =
            |section: &Section, address: u64| self.bytes(section, address.checked_sub(section.address)?, size as u64);
        match space {
            Space::Parameter => self.bytes(
                self.sections.get(&(PARAMETERS, entries.grid))?,
                address.checked_sub(parameters)?,
                size as u64,
            ),
            Space::Shared => at(self.sections.get(&(SHARED, entries.block))?, address),
            Space::Local => at(self.sections.get(&(LOCAL, entries.lane))?, address),
            _ if let Some(offset) = within(context.shared_window) => self.read(lane, Space::Shared, offset, size),
            _ if let Some(offset) = within(context.local_window) => self.read(lane, Space::Local, offset, size),
            _ => self.global.iter().find_map(|section| at(section, address)),
        }
    }

    fn window(&self, launch: &ActiveLaunch, space: Space) -> Option<u64> {
        let (_, context) = self.grids.get(self.launches.get(&launch.number)?)?;
        Some(if space == Space::Shared { context.shared_window } else { context.local_window })
            .filter(|base| (1..1 << 62).contains(base))
    }

    fn uniform_registers(&self, _: u32) -> u32 {
        self.sections
            .iter()
            .find(|((kind, _), _)| *kind == UNIFORM_REGISTERS)
            .map_or(0, |(_, section)| section.size.min(1024) as u32 / 4)
    }
}

pub fn open_core_dump(path: &Path) -> Result<Box<dyn Gpu>> {
    let problem = |why: &dyn std::fmt::Display| Error(format!("{}: {why}", path.display()));
    let file = File::open(path).map_err(|error| problem(&error))?;
    let length = file.metadata()?.len();
    let contents = object::ReadCache::new(&file);
    let header = FileHeader64::<LE>::parse(&contents)
        .ok()
        .filter(|header| header.e_machine(LE).0 == CUDA_MACHINE && header.e_type(LE) == object::elf::ET_CORE);
    let header = header.ok_or_else(|| problem(&"this is not a GPU core dump; CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 writes one. If it is compressed, unpack it"))?;
    let damaged = || problem(&"the core dump is cut short or damaged; the program may have been killed while it wrote");
    let table = header.sections(LE, &contents).map_err(|_| damaged())?;

    let mut sections = FxHashMap::default();
    let mut global = Vec::new();
    for (index, header) in table.enumerate() {
        let Some(kind) = header.sh_type(LE).0.checked_sub(FIRST_SECTION_TYPE) else { continue };
        let address = header.sh_addr(LE);
        let offset = header.sh_offset(LE);
        let size = header.sh_size(LE);
        let entry_size = header.sh_entsize(LE);
        offset.checked_add(size).filter(|&end| end <= length).ok_or_else(damaged)?;
        let section = Section { index: index.0 as u32, address, offset, size, entry_size };
        match kind {
            MANAGED | GLOBAL => global.push(section),
            _ => drop(sections.insert((kind, (header.sh_link(LE), header.sh_info(LE))), section)),
        }
    }
    let strings = table
        .section_by_name(LE, b".strtab")
        .and_then(|(_, section)| section.data(LE, &contents).ok())
        .unwrap_or_default()
        .to_vec();
    let dump = CoreDump {
        file: file.try_clone()?,
        sections,
        global,
        lanes: FxHashMap::default(),
        grids: FxHashMap::default(),
        launches: FxHashMap::default(),
        events: VecDeque::new(),
    };
    let mut gpu = RealGpu::new(dump, Vec::new());
    let mut exceptions = Vec::new();
    for (owner, device) in gpu.source.table::<DumpedDevice>(DEVICES, (0, 0)) {
        let name = strings
            .get(device.name as usize..)
            .and_then(|rest| rest.split(|&byte| byte == 0).next())
            .unwrap_or_default();
        let DumpedDevice { sms, warps_per_sm, major, minor, .. } = device;
        gpu.devices.push(DeviceInfo {
            name: String::from_utf8_lossy(name).into(),
            capability: (major, minor),
            sms,
            warps_per_sm,
        });
        gpu.read_code(owner);
        gpu.read_threads(owner, &mut exceptions);
    }
    if gpu.cubins.is_empty() {
        return Err(problem(&"the core dump holds no device code"));
    }
    let first = exceptions
        .into_iter()
        .min_by_key(|exception: &DeviceException| exception.lanes.and_then(|(warp, _)| gpu.sort_key(warp)).ok_or(()));
    let fault = first.map(DeviceException::into_fault).or_else(|| gpu.find_trap(|_| false));
    gpu.source.events.push_back(fault.map_or(GpuEvent::Interrupted, |fault| GpuEvent::Fault(fault.into())));
    Ok(Box::new(gpu))
}

impl RealGpu<CoreDump> {
    fn read_code(&mut self, device: TableEntry) {
        let dump = &mut self.source;
        let contexts = dump.table::<DumpedContext>(CONTEXTS, device);
        for (module, _) in
            contexts.iter().flat_map(|&(context, _)| dump.table::<u64>(MODULES, context)).collect::<Vec<_>>()
        {
            let image =
                dump.sections.get(&(RELOCATED_IMAGE, module)).and_then(|section| dump.bytes(section, 0, section.size));
            match image.filter(|image| !image.is_empty()).map(Cubin::from_loaded_image) {
                Some(Ok(cubin)) => {
                    let (_, cubin) = self.cubins.push_mut((device.1, Arc::new(cubin)));
                    dump.events
                        .push_back(GpuEvent::CubinChanged { old: None, new: Some(cubin.clone() as MachineCode) });
                }
                Some(Err(error)) => {
                    dump.events.push_back(GpuEvent::Notice(format!("a module cannot be read: {error}")))
                }
                None => {}
            }
        }
        for (owner, grid) in dump.table::<DumpedGrid>(GRIDS, device) {
            let Some(&(_, context)) = contexts.iter().find(|(_, context)| context.id == grid.context) else { continue };
            let number = self.launches.len() as u64;
            let block = Dim3(grid.block);
            if block.count() <= 1024 {
                self.launches.push(ActiveLaunch {
                    number,
                    grid_id: grid.id,
                    device: device.1,
                    entry: Pc(grid.entry),
                    grid: Dim3(grid.grid),
                    block,
                    cluster: None,
                });
                dump.launches.insert(number, owner);
                dump.grids.insert(owner, (grid.parameters, context));
            }
        }
    }

    fn read_threads(&mut self, device: TableEntry, exceptions: &mut Vec<DeviceException>) {
        let dump = &mut self.source;
        for (owner, sm) in dump.table::<DumpedSm>(SMS, device) {
            let instruction = (sm.has_error_pc != 0).then_some(Pc(sm.error_pc));
            exceptions.extend((sm.exception != 0).then_some(DeviceException {
                code: sm.exception,
                lanes: None,
                instruction,
            }));
            for (block, DumpedBlock { grid_id, index }) in dump.table(BLOCKS, owner) {
                let Some(launch) =
                    self.launches.iter().find(|launch| (launch.device, launch.grid_id) == (device.1, grid_id))
                else {
                    continue;
                };
                for (warp, entry) in dump.table::<DumpedWarp>(WARPS, block) {
                    let id = WarpId { device: device.1, sm: sm.id, slot: entry.id };
                    let mut state = WarpState {
                        grid_id,
                        block: Dim3(index),
                        is_broken: entry.is_broken != 0,
                        ..WarpState::default()
                    };
                    let mut faulted_lanes = 0;
                    let mut code = 0;
                    for (lane, DumpedLane { pc, index, thread, exception, driver_depth, .. }) in dump.table(LANES, warp)
                    {
                        let Some(slot) = state.pcs.get_mut(index as usize) else { continue };
                        *slot = pc;
                        state.thread = Dim3(thread);
                        state.valid |= entry.valid & 1 << index;
                        faulted_lanes |= Mask::from(exception != 0) << index;
                        code = code.max(exception);
                        dump.lanes.insert(
                            Lane { warp: id, index },
                            LaneEntries {
                                grid: dump.launches[&launch.number],
                                block,
                                warp,
                                lane,
                                is_in_driver: driver_depth > 0,
                            },
                        );
                    }
                    state.active = entry.active & state.valid;
                    let instruction = (entry.has_error_pc != 0).then_some(Pc(entry.error_pc));
                    exceptions.extend((faulted_lanes != 0).then_some(DeviceException {
                        code,
                        lanes: Some((id, faulted_lanes)),
                        instruction,
                    }));
                    self.warps.insert(id, state);
                }
            }
        }
    }
}

fn read_only<T>() -> std::result::Result<T, Unavailable> {
    Err(Unavailable::Because("a core dump cannot be changed".into()))
}

impl Gpu for RealGpu<CoreDump> {
    fn set_breakpoints(&mut self, _: &[Pc]) {}

    /// Reports the modules, and then why the dump was written.
    fn resume(&mut self) -> GpuEvent {
        self.source.events.pop_front().unwrap_or(GpuEvent::Interrupted)
    }

    fn step(&mut self, _: Lane, _: StepGoal<'_>) -> GpuEvent {
        GpuEvent::Interrupted
    }

    fn set_register(&mut self, _: Activation, _: &str, _: u64) -> std::result::Result<(), Unavailable> {
        read_only()
    }

    fn write(&mut self, _: Lane, _: u64, _: &[u8]) -> std::result::Result<(), Unavailable> {
        read_only()
    }
}
