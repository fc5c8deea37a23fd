//! A GPU core dump: an ELF file of tables, each of which names the table and the entry that it belongs to.

use crate::hardware::{Exception, Hardware, Source, WarpState};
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
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use warpstep_cubin::{Bank, Cubin, Register};
use warpstep_gpu_interface::*;

const CUDA: u16 = 190;
/// Section types count from here.
const FIRST_TYPE: u32 = 0x8000_0000;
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

/// An entry of a table: the table's section, and the entry's position.
type Owner = (u32, u32);

#[derive(Clone, Copy)]
struct Section {
    index: u32,
    address: u64,
    offset: u64,
    size: u64,
    entry_size: u64,
}

#[derive(Clone, Copy)]
struct LaneOwners {
    grid: Owner,
    block: Owner,
    warp: Owner,
    lane: Owner,
    is_in_driver: bool,
}

/// Memory stays in the file, which may be as large as the GPU's.
struct Dump {
    file: File,
    /// By type and owner.
    sections: FxHashMap<(u32, Owner), Section>,
    global: Vec<Section>,
    lanes: FxHashMap<Lane, LaneOwners>,
    /// By grid: where its parameters begin, and its context.
    grids: FxHashMap<Owner, (u64, DumpedContext)>,
    launches: FxHashMap<u64, Owner>,
    events: VecDeque<Event>,
}

impl Dump {
    fn bytes(&self, section: &Section, offset: u64, size: u64) -> Option<Vec<u8>> {
        offset.checked_add(size).filter(|&end| end <= section.size)?;
        let mut bytes = vec![0; size as usize];
        self.file.read_exact_at(&mut bytes, section.offset + offset).ok().map(|()| bytes)
    }

    fn table<T: Pod>(&self, kind: u32, owner: Owner) -> Vec<(Owner, T)> {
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

impl Source for Dump {
    fn register(&self, lane: Lane, _: Mask, Register(bank, number): Register) -> Option<u32> {
        let owners = self.lanes.get(&lane)?;
        let section = self.sections.get(&match bank {
            Bank::General => (REGISTERS, owners.lane),
            Bank::Predicate => (PREDICATES, owners.lane),
            Bank::Uniform => (UNIFORM_REGISTERS, owners.warp),
            Bank::UniformPredicate => (UNIFORM_PREDICATES, owners.warp),
        })?;
        self.bytes(section, u64::from(number) * 4, 4).map(|bytes| layout::read(&bytes))
    }

    fn is_in_driver(&self, lane: Lane) -> bool {
        self.lanes.get(&lane).is_none_or(|owners| owners.is_in_driver)
    }

    fn return_addresses(&self, lane: Lane) -> Vec<u64> {
        let mut calls =
            self.lanes.get(&lane).map(|owners| self.table::<DumpedCall>(CALLS, owners.lane)).unwrap_or_default();
        calls.sort_by_key(|(_, call)| call.level);
        calls.into_iter().map(|(_, call)| call.back).collect()
    }

    fn read(&self, lane: Lane, space: Space, address: u64, size: usize) -> Option<Vec<u8>> {
        let owners = self.lanes.get(&lane)?;
        let &(parameters, context) = self.grids.get(&owners.grid)?;
        let within = |window: u64| address.checked_sub(window).filter(|&offset| window != 0 && offset < WINDOW_SIZE);
        let at =
            |section: &Section, address: u64| self.bytes(section, address.checked_sub(section.address)?, size as u64);
        match space {
            Space::Parameter => self.bytes(
                self.sections.get(&(PARAMETERS, owners.grid))?,
                address.checked_sub(parameters)?,
                size as u64,
            ),
            Space::Shared => at(self.sections.get(&(SHARED, owners.block))?, address),
            Space::Local => at(self.sections.get(&(LOCAL, owners.lane))?, address),
            _ if let Some(offset) = within(context.shared_window) => self.read(lane, Space::Shared, offset, size),
            _ if let Some(offset) = within(context.local_window) => self.read(lane, Space::Local, offset, size),
            _ => self.global.iter().find_map(|section| at(section, address)),
        }
    }

    fn window(&self, launch: &Launch, space: Space) -> Option<u64> {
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
        .filter(|header| header.e_machine(LE).0 == CUDA && header.e_type(LE) == object::elf::ET_CORE);
    let header = header.ok_or_else(|| problem(&"this is not a GPU core dump; CUDA_ENABLE_COREDUMP_ON_EXCEPTION=1 writes one. If it is compressed, unpack it"))?;
    let damaged = || problem(&"the core dump is cut short or damaged; the program may have been killed while it wrote");
    let table = header.sections(LE, &contents).map_err(|_| damaged())?;

    let mut sections = FxHashMap::default();
    let mut global = Vec::new();
    for (index, header) in table.enumerate() {
        let Some(kind) = header.sh_type(LE).0.checked_sub(FIRST_TYPE) else { continue };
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
    let (lanes, grids, launches, events) = Default::default();
    let mut gpu =
        Hardware::new(Dump { file: file.try_clone()?, sections, global, lanes, grids, launches, events }, Vec::new());
    let mut exceptions = Vec::new();
    for (owner, device) in gpu.source.table::<DumpedDevice>(DEVICES, (0, 0)) {
        let name = strings
            .get(device.name as usize..)
            .and_then(|rest| rest.split(|&byte| byte == 0).next())
            .unwrap_or_default();
        let DumpedDevice { sms, warps_per_sm, major, minor, .. } = device;
        gpu.devices.push(Device {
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
        .min_by_key(|exception: &Exception| exception.lanes.and_then(|(warp, _)| gpu.rank(warp)).ok_or(()));
    let fault = first.map(Exception::into_fault).or_else(|| gpu.trap(|_| false));
    gpu.source.events.push_back(fault.map_or(Event::Interrupted, |fault| Event::Fault(fault.into())));
    Ok(Box::new(gpu))
}

impl Hardware<Dump> {
    fn read_code(&mut self, device: Owner) {
        let dump = &mut self.source;
        let contexts = dump.table::<DumpedContext>(CONTEXTS, device);
        for (module, _) in
            contexts.iter().flat_map(|&(context, _)| dump.table::<u64>(MODULES, context)).collect::<Vec<_>>()
        {
            let image =
                dump.sections.get(&(RELOCATED_IMAGE, module)).and_then(|section| dump.bytes(section, 0, section.size));
            match image.filter(|image| !image.is_empty()).map(Cubin::loaded) {
                Some(Ok(cubin)) => {
                    let (_, cubin) = self.cubins.push_mut((device.1, Arc::new(cubin)));
                    dump.events.push_back(Event::CubinChanged { old: None, new: Some(cubin.clone() as MachineCode) });
                }
                Some(Err(error)) => dump.events.push_back(Event::Notice(format!("a module cannot be read: {error}"))),
                None => {}
            }
        }
        for (owner, grid) in dump.table::<DumpedGrid>(GRIDS, device) {
            let Some(&(_, context)) = contexts.iter().find(|(_, context)| context.id == grid.context) else { continue };
            let number = self.launches.len() as u64;
            let block = Dim3(grid.block);
            if block.count() <= 1024 {
                self.launches.push(Launch {
                    number,
                    grid_id: grid.id,
                    device: device.1,
                    entry: Pc(grid.entry),
                    grid: Dim3(grid.grid),
                    block,
                });
                dump.launches.insert(number, owner);
                dump.grids.insert(owner, (grid.parameters, context));
            }
        }
    }

    fn read_threads(&mut self, device: Owner, exceptions: &mut Vec<Exception>) {
        let dump = &mut self.source;
        for (owner, sm) in dump.table::<DumpedSm>(SMS, device) {
            let instruction = (sm.has_error_pc != 0).then_some(Pc(sm.error_pc));
            exceptions.extend((sm.exception != 0).then_some(Exception {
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
                    let mut blamed = 0;
                    let mut code = 0;
                    for (lane, DumpedLane { pc, index, thread, exception, driver_depth, .. }) in dump.table(LANES, warp)
                    {
                        let Some(slot) = state.pcs.get_mut(index as usize) else { continue };
                        (*slot, state.thread, state.valid) = (pc, Dim3(thread), state.valid | entry.valid & 1 << index);
                        (blamed, code) = (blamed | Mask::from(exception != 0) << index, code.max(exception));
                        dump.lanes.insert(
                            Lane { warp: id, index },
                            LaneOwners {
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
                    exceptions.extend((blamed != 0).then_some(Exception {
                        code,
                        lanes: Some((id, blamed)),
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

impl Gpu for Hardware<Dump> {
    fn set_breakpoints(&mut self, _: &[Pc]) {}

    /// Tells of the modules, and then of why the dump was written.
    fn resume(&mut self) -> Event {
        self.source.events.pop_front().unwrap_or(Event::Interrupted)
    }

    fn step(&mut self, _: Lane, _: Goal<'_>) -> Event {
        Event::Interrupted
    }

    fn set_register(&mut self, _: Activation, _: &str, _: u64) -> std::result::Result<(), Unavailable> {
        read_only()
    }

    fn write(&mut self, _: Lane, _: u64, _: &[u8]) -> std::result::Result<(), Unavailable> {
        read_only()
    }
}
