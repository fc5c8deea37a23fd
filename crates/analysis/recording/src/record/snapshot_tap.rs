//! Writes snapshots of the selected launches of one process on the virtual GPU.

use super::Recorder;
use super::log_tap::{kernel_name, launch_shape};
use super::reachable::{LoadedModule, MemorySource, SelectedLaunch};
use super::snapshot_writer::{PendingSnapshot, SnapshotWriter};
use crate::file::Record;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use warpstep_agent_protocol::capture::{LaunchPicker, NO_TEXTURES};
use warpstep_agent_protocol::{Allocation, DeviceCommand, LaunchCommand, limits};
use warpstep_virtual_gpu::{Machine, ProcessEvent, ProcessListener};

pub struct SnapshotTap {
    recorder: Arc<Recorder>,
    process: u32,
    snapshot_writer: SnapshotWriter,
    picker: LaunchPicker,
    /// Whether each kernel's name matches the patterns, by module and kernel index.
    kernel_matches: HashMap<(u32, u32), bool>,
    images: HashMap<u32, Arc<Vec<Vec<u8>>>>,
    /// The modules that have been described, by module and device.
    instances: HashMap<(u32, u32), Arc<LoadedModule>>,
    allocations: Arc<BTreeMap<u64, Allocation>>,
    /// The limits that the program has set, by device.
    stack_limits: HashMap<u32, u64>,
    heap_limits: HashMap<u32, u64>,
    pending: Option<PendingSnapshot>,
    suspended: std::collections::VecDeque<Option<PendingSnapshot>>,
}

impl MemorySource for &Machine {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool> {
        bytes.fill(0);
        for region in self.arena().touched(address..address + bytes.len() as u64) {
            self.arena()
                .read(region.start, &mut bytes[(region.start - address) as usize..(region.end - address) as usize]);
        }
        Ok(true)
    }
}

impl SnapshotTap {
    pub fn new(recorder: Arc<Recorder>) -> SnapshotTap {
        let process = recorder.new_process();
        SnapshotTap {
            process,
            snapshot_writer: SnapshotWriter::new(process, recorder.plan.all_memory),
            picker: LaunchPicker::new(recorder.plan.launches.clone()),
            recorder,
            kernel_matches: HashMap::new(),
            images: HashMap::new(),
            instances: HashMap::new(),
            allocations: Arc::default(),
            stack_limits: HashMap::new(),
            heap_limits: HashMap::new(),
            pending: None,
            suspended: Default::default(),
        }
    }

    fn loaded_module(&mut self, module: u32, device: u32, machine: &Machine) -> Option<Arc<LoadedModule>> {
        if !self.instances.contains_key(&(module, device)) {
            let locate = |name: String| Some(machine.describe_variable(module, device, &name).ok()?.address);
            let images = self.images.get(&module)?.clone();
            let parsed = machine.ptx_module(module)?.0;
            let code = LoadedModule::new(images, parsed, |names| Ok(names.into_iter().map(locate).collect())).ok()?;
            self.instances.insert((module, device), code.into());
        }
        self.instances.get(&(module, device)).cloned()
    }

    fn begin(&mut self, launch: &LaunchCommand, mut machine: &Machine) -> Option<PendingSnapshot> {
        let kernel = kernel_name(launch, machine)?;
        let recorder = &self.recorder;
        if machine.ptx_module(launch.module).is_none() {
            recorder.note(self.snapshot_writer.process, "shaders are recorded only whole, or by --frame".into());
            return None;
        }
        let is_match =
            self.kernel_matches.entry((launch.module, launch.kernel)).or_insert_with(|| recorder.matches(&kernel));
        let number = self.picker.pick(*is_match)?;
        recorder.mark_selected();
        *is_match = !recorder.plan.first_of_each_kernel;
        let selected = SelectedLaunch {
            number,
            kernel,
            code: self.loaded_module(launch.module, launch.device, machine)?,
            shape: launch_shape(launch),
            arguments: launch.arguments.to_vec(),
            stack_limit: self.stack_limits.get(&launch.device).copied().unwrap_or(limits::DEFAULT_STACK),
            heap_limit: self.heap_limits.get(&launch.device).copied().unwrap_or(limits::DEFAULT_HEAP),
            allocations: self.allocations.clone(),
        };
        self.snapshot_writer.begin(&self.recorder, selected, &mut machine).ok()?
    }
}

impl ProcessListener for SnapshotTap {
    fn needs_memory_changes(&self) -> bool {
        false
    }

    fn notify(&mut self, seen: ProcessEvent<'_>, mut machine: &Machine) {
        match seen {
            ProcessEvent::Command(DeviceCommand::LoadModule { module, fatbins }) => {
                self.images.insert(*module, Arc::new(fatbins.iter().map(|image| image.to_vec()).collect()));
            }
            ProcessEvent::Command(&DeviceCommand::Allocate { address, allocation }) => {
                Arc::make_mut(&mut self.allocations).insert(address, Allocation { device: 0, ..allocation });
            }
            ProcessEvent::Command(DeviceCommand::Free { address }) => {
                _ = Arc::make_mut(&mut self.allocations).remove(address)
            }
            ProcessEvent::Command(&DeviceCommand::SetStackLimit { device, bytes }) => {
                _ = self.stack_limits.insert(device, bytes)
            }
            ProcessEvent::Command(&DeviceCommand::SetHeapLimit { device, bytes }) => {
                _ = self.heap_limits.insert(device, bytes)
            }
            ProcessEvent::Command(DeviceCommand::Reset { device }) => {
                self.instances.retain(|(_, instance_device), _| instance_device != device);
                self.stack_limits.remove(device);
                self.heap_limits.remove(device);
            }
            ProcessEvent::Command(DeviceCommand::SetTexture { .. }) => {
                self.recorder.note(self.process, NO_TEXTURES.into())
            }
            ProcessEvent::Command(DeviceCommand::Launch(launch)) if machine.is_running() => {
                self.pending = self.begin(launch, machine)
            }
            ProcessEvent::LaunchSuspended => self.suspended.push_back(self.pending.take()),
            ProcessEvent::LaunchResumed => self.pending = self.suspended.pop_front().flatten(),
            // The user has been told already. A replay of snapshots does not need what did not run.
            ProcessEvent::CannotRun(text) => {
                self.recorder.output().writer.record(self.process, Record::Note(text.into()))
            }
            // Reading the virtual GPU's memory cannot fail.
            ProcessEvent::LaunchEnded(ending) if let Some(pending) = self.pending.take() => {
                _ = self.snapshot_writer.end(&self.recorder, pending, ending, &mut machine)
            }
            _ => {}
        }
    }
}
