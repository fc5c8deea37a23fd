//! Writes the snapshots of one process, on either GPU.
//!
//! The writer tracks what a replay's memory will hold at each point of the file. Before a launch it writes only the
//! chunks that differ from that, and after the launch only those that the launch changed.

use super::output::RecordingOutput;
use super::reachable::{LoadedModule, MemoryRegion, MemorySource, RegionKind, SelectedLaunch};
use super::{KeepPolicy, Recorder, lock};
use crate::file::{CHUNK_BYTES, Chunk, MemoryRole, Record, RecordedLaunch};
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use warpstep_agent_protocol::{Allocation, DeviceCommand, LaunchEnding, MemoryKind, Rows, arena};

pub struct SnapshotWriter {
    pub process: u32,
    all_memory: bool,
    /// A module's number is its index.
    modules: Vec<Arc<LoadedModule>>,
    /// The regions that a replay has at this point of the file, by address.
    replayed: BTreeMap<u64, ReplayedRegion>,
    allocations: Arc<BTreeMap<u64, Allocation>>,
    /// The stack and heap limits that were last written.
    limits: Option<(u64, u64)>,
    has_workspace: bool,
}

struct ReplayedRegion {
    size: u64,
    allocation: Option<Allocation>,
    /// The region's contents. A chunk is `None` if a launch may have changed it.
    chunks: Vec<Option<Chunk>>,
}

/// A launch's inputs, kept in memory because a fault leaves nothing to read.
pub struct BufferedLaunch {
    pub selected: SelectedLaunch,
    memory: MemoryCopy,
}

/// The bytes of each read from a GPU, by its address.
#[derive(Default)]
struct MemoryCopy(BTreeMap<u64, Vec<u8>>);

/// Reads from a GPU, and keeps a copy of everything that it reads.
struct CopyingSource<'a> {
    source: &'a mut dyn MemorySource,
    copy: &'a mut MemoryCopy,
}

/// A launch between [`SnapshotWriter::begin`] and [`SnapshotWriter::end`].
pub enum PendingSnapshot {
    /// The inputs are in the file already. They came from these regions.
    Written(SelectedLaunch, Vec<MemoryRegion>),
    /// The inputs are written only if the launch does not finish.
    Buffered(BufferedLaunch),
}

impl MemorySource for MemoryCopy {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool> {
        Ok(self
            .0
            .get(&address)
            .filter(|copy| copy.len() == bytes.len())
            .map(|copy| bytes.copy_from_slice(copy))
            .is_some())
    }
}

impl MemorySource for CopyingSource<'_> {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool> {
        let is_read = self.source.read(address, bytes)?;
        self.copy.0.extend(is_read.then(|| (address, bytes.to_vec())));
        Ok(is_read)
    }
}

impl SnapshotWriter {
    pub fn new(process: u32, all_memory: bool) -> SnapshotWriter {
        SnapshotWriter {
            process,
            all_memory,
            modules: Vec::new(),
            replayed: BTreeMap::new(),
            allocations: Arc::default(),
            limits: None,
            has_workspace: false,
        }
    }

    /// Captures a launch's inputs before it runs. Returns `None` if [`SnapshotWriter::end`] need not be called.
    pub fn begin(
        &mut self,
        recorder: &Recorder,
        selected: SelectedLaunch,
        device: &mut dyn MemorySource,
    ) -> io::Result<Option<PendingSnapshot>> {
        let keep = recorder.plan.keep;
        if let KeepPolicy::All | KeepPolicy::Inputs = keep {
            let regions = self.write_inputs(&recorder.output, &selected, device)?;
            return Ok(Some(PendingSnapshot::Written(selected, regions)));
        }
        *lock(&recorder.latest) = Err("the launch is being captured".into());
        let mut memory = MemoryCopy::default();
        selected.read_reachable(
            self.all_memory,
            &mut CopyingSource { source: device, copy: &mut memory },
            |_, _, _| {},
        )?;
        let buffered = BufferedLaunch { selected, memory };
        if keep == KeepPolicy::Faults {
            return Ok(Some(PendingSnapshot::Buffered(buffered)));
        }
        *lock(&recorder.latest) = Ok(buffered);
        Ok(None)
    }

    pub fn end(
        &mut self,
        recorder: &Recorder,
        pending: PendingSnapshot,
        ending: LaunchEnding,
        device: &mut dyn MemorySource,
    ) -> io::Result<()> {
        match pending {
            PendingSnapshot::Buffered(_) if ending == LaunchEnding::Finished => Ok(()),
            PendingSnapshot::Buffered(mut buffered) => self.write_buffered(&recorder.output, &mut buffered, ending),
            PendingSnapshot::Written(selected, regions) => {
                let has_results = ending == LaunchEnding::Finished && recorder.plan.keep == KeepPolicy::All;
                let result = if has_results { self.write_results(&recorder.output, &regions, device) } else { Ok(()) };
                let ending = if result.is_ok() { ending } else { LaunchEnding::Unfinished };
                self.write_launch(&recorder.output, &selected, &regions, ending, has_results && result.is_ok());
                result
            }
        }
    }

    pub fn write_buffered(
        &mut self,
        output: &Mutex<RecordingOutput>,
        buffered: &mut BufferedLaunch,
        ending: LaunchEnding,
    ) -> io::Result<()> {
        let regions = self.write_inputs(output, &buffered.selected, &mut buffered.memory)?;
        self.write_launch(output, &buffered.selected, &regions, ending, false);
        Ok(())
    }

    /// Writes a launch that is about to run, without waiting for its end.
    pub fn write_unfinished(
        &mut self,
        output: &Mutex<RecordingOutput>,
        selected: &SelectedLaunch,
        device: &mut dyn MemorySource,
    ) -> io::Result<()> {
        let regions = self.write_inputs(output, selected, device)?;
        self.write_launch(output, selected, &regions, LaunchEnding::Unfinished, false);
        Ok(())
    }

    fn write_command(&self, output: &mut RecordingOutput, command: DeviceCommand) {
        output.writer.record(self.process, Record::Command(command));
    }

    /// Gives a region its place in the replay. This first frees what overlaps it, such as the variables of a module
    /// that has been unloaded.
    fn allocate_region(&mut self, output: &mut RecordingOutput, region: &MemoryRegion) {
        let below = self.replayed.range(..region.address + region.size).rev();
        let overlapping: Vec<_> =
            below.take_while(|(at, old)| *at + old.size > region.address).map(|(&at, _)| at).collect();
        for address in overlapping {
            self.replayed.remove(&address);
            self.write_command(output, DeviceCommand::Free { address });
        }
        let allocation = if let RegionKind::Allocation(allocation) = region.kind { Some(allocation) } else { None };
        self.replayed.insert(region.address, ReplayedRegion { size: region.size, allocation, chunks: Vec::new() });
        let address = region.address;
        allocation
            .into_iter()
            .for_each(|allocation| self.write_command(output, DeviceCommand::Allocate { address, allocation }));
    }

    /// Writes the module unless it is in the file already, and returns its number.
    fn write_module(&mut self, output: &mut RecordingOutput, code: &Arc<LoadedModule>) -> u32 {
        if let Some(index) = self.modules.iter().position(|written| Arc::ptr_eq(written, code)) {
            return index as u32;
        }
        let module = self.modules.len() as u32;
        let mut variables = Vec::new();
        self.modules.push(code.clone());
        output.module(self.process, module, &code.images, super::output::files_with_code(&code.module));
        for (region, _) in &code.variables {
            self.allocate_region(output, region);
            if let RegionKind::Variable(name) = &region.kind {
                variables.push((name.clone(), Rows::single(region.address, region.size)));
            }
        }
        self.write_command(output, DeviceCommand::Place { module, variables });
        module
    }

    /// Writes the frees, limits and grid barrier that the launch needs, where they have changed.
    fn write_device_state(&mut self, output: &mut RecordingOutput, selected: &SelectedLaunch) {
        if !Arc::ptr_eq(&self.allocations, &selected.allocations) {
            self.allocations = selected.allocations.clone();
            let is_freed = |at: &u64, old: &mut ReplayedRegion| {
                old.allocation.is_some_and(|old| selected.allocations.get(at) != Some(&old))
            };
            let freed: Vec<_> = self.replayed.extract_if(.., is_freed).collect();
            freed.into_iter().for_each(|(address, _)| self.write_command(output, DeviceCommand::Free { address }));
        }
        let limits = Some((selected.stack_limit, selected.heap_limit));
        if std::mem::replace(&mut self.limits, limits) != limits {
            self.write_command(output, DeviceCommand::SetStackLimit { device: 0, bytes: selected.stack_limit });
            self.write_command(output, DeviceCommand::SetHeapLimit { device: 0, bytes: selected.heap_limit });
        }
        if selected.shape.is_cooperative {
            let address = arena::WORKSPACE;
            let allocation = Allocation { size: 8, kind: MemoryKind::Device, device: 0 };
            if !std::mem::replace(&mut self.has_workspace, true) {
                self.write_command(output, DeviceCommand::Allocate { address, allocation });
            }
            self.write_command(output, DeviceCommand::Fill { to: Rows::single(address, allocation.size), value: 0 });
        }
    }

    /// Notes a chunk's current bytes. If the replay has other bytes there, returns the chunk, and whether the replay
    /// has had any contents for it.
    fn update_chunk(
        &mut self,
        output: &mut RecordingOutput,
        region: &MemoryRegion,
        index: usize,
        bytes: &[u8],
    ) -> Option<(Chunk, bool)> {
        let chunks = &mut self.replayed.get_mut(&region.address)?.chunks;
        let chunk = output.writer.store_chunk(bytes);
        let was_known = index < chunks.len();
        chunks.resize(chunks.len().max(index + 1), None);
        (chunks[index].replace(chunk.clone()).as_ref() != Some(&chunk)).then_some((chunk, was_known))
    }

    fn write_inputs(
        &mut self,
        output: &Mutex<RecordingOutput>,
        selected: &SelectedLaunch,
        device: &mut dyn MemorySource,
    ) -> io::Result<Vec<MemoryRegion>> {
        self.write_device_state(&mut lock(output), selected);
        let module = self.write_module(&mut lock(output), &selected.code);
        selected.read_reachable(self.all_memory, device, |region, index, bytes| {
            let output = &mut *lock(output);
            let is_allocation = matches!(region.kind, RegionKind::Allocation(_));
            let is_same_region =
                |old: &ReplayedRegion| old.size == region.size && old.allocation.is_some() == is_allocation;
            if !self.replayed.get(&region.address).is_some_and(is_same_region) {
                self.allocate_region(output, region);
            }
            let Some((data, was_known)) = self.update_chunk(output, region, index, bytes) else { return };
            let address = region.address + (index * CHUNK_BYTES) as u64;
            let record = match &region.kind {
                RegionKind::Constant(name) => Record::Constant { module, name: name.clone(), data },
                RegionKind::Allocation(_) if !was_known => Record::Memory { role: MemoryRole::Input, address, data },
                _ => Record::Memory { role: MemoryRole::Update, address, data },
            };
            output.writer.record(self.process, record);
        })
    }

    fn write_results(
        &mut self,
        output: &Mutex<RecordingOutput>,
        regions: &[MemoryRegion],
        device: &mut dyn MemorySource,
    ) -> io::Result<()> {
        for region in regions.iter().filter(|region| !matches!(region.kind, RegionKind::Constant(_))) {
            region.read(device, |index, bytes| {
                let output = &mut *lock(output);
                let address = region.address + (index * CHUNK_BYTES) as u64;
                if let Some((data, _)) = self.update_chunk(output, region, index, bytes) {
                    output.writer.record(self.process, Record::Memory { role: MemoryRole::Result, address, data });
                }
            })?;
        }
        Ok(())
    }

    fn write_launch(
        &mut self,
        output: &Mutex<RecordingOutput>,
        selected: &SelectedLaunch,
        regions: &[MemoryRegion],
        ending: LaunchEnding,
        has_results: bool,
    ) {
        let writable = regions.iter().filter(|region| !matches!(region.kind, RegionKind::Constant(_)));
        for region in writable.clone().filter(|_| !has_results) {
            self.replayed.entry(region.address).and_modify(|replayed| replayed.chunks.fill(None));
        }
        let output = &mut *lock(output);
        let launch = RecordedLaunch {
            number: selected.number,
            kernel: selected.kernel.clone(),
            module: self.write_module(output, &selected.code),
            device: 0,
            shape: selected.shape,
            workspace: if selected.shape.is_cooperative { arena::WORKSPACE } else { 0 },
            arguments: selected.arguments.clone().into(),
            ending,
            captured: writable.map(|region| region.address..region.address + region.size).collect(),
        };
        output.launch(self.process, launch);
    }
}
