//! Records chosen launches of a process on the virtual GPU.

use super::Recorder;
use super::camera::{Camera, Shot};
use super::log::{kernel_name, shape_of};
use super::reach::{Code, Device, Subject};
use crate::file::Record;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;
use warpstep_agent_protocol::capture::{NO_TEXTURES, Picker};
use warpstep_agent_protocol::{Allocation, Command, Launch, limits};
use warpstep_virtual_gpu::{Machine, Seen, Tap};

pub struct Picks {
    recorder: Arc<Recorder>,
    process: u32,
    camera: Camera,
    picker: Picker,
    /// Whether each kernel matches, by module and index.
    verdicts: HashMap<(u32, u32), bool>,
    images: HashMap<u32, Arc<Vec<Vec<u8>>>>,
    /// By module and device.
    instances: HashMap<(u32, u32), Arc<Code>>,
    allocations: Arc<BTreeMap<u64, Allocation>>,
    /// Those that have been set, by device.
    stack_limits: HashMap<u32, u64>,
    heap_limits: HashMap<u32, u64>,
    shot: Option<Shot>,
}

impl Device for &Machine {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool> {
        bytes.fill(0);
        for part in self.arena().touched(address..address + bytes.len() as u64) {
            self.arena().read(part.start, &mut bytes[(part.start - address) as usize..(part.end - address) as usize]);
        }
        Ok(true)
    }
}

impl Picks {
    pub fn new(recorder: Arc<Recorder>) -> Picks {
        let (verdicts, images, instances, allocations, stack_limits, heap_limits) = Default::default();
        let process = recorder.new_process();
        let picker = Picker::new(recorder.plan.launches.clone());
        let camera = Camera::new(process, recorder.plan.all_memory);
        let shot = None;
        Picks {
            recorder,
            process,
            camera,
            picker,
            verdicts,
            images,
            instances,
            allocations,
            stack_limits,
            heap_limits,
            shot,
        }
    }

    fn code(&mut self, module: u32, device: u32, machine: &Machine) -> Option<Arc<Code>> {
        if !self.instances.contains_key(&(module, device)) {
            let locate = |name: String| Some(machine.describe_variable(module, device, &name).ok()?.address);
            let images = self.images.get(&module)?.clone();
            let parsed = machine.module(module)?.0;
            let code = Code::new(images, parsed, |names| Ok(names.into_iter().map(locate).collect())).ok()?;
            self.instances.insert((module, device), code.into());
        }
        self.instances.get(&(module, device)).cloned()
    }

    fn begin(&mut self, launch: &Launch, mut machine: &Machine) -> Option<Shot> {
        let kernel = kernel_name(launch, machine)?;
        let recorder = &self.recorder;
        let is_match = self.verdicts.entry((launch.module, launch.kernel)).or_insert_with(|| recorder.matches(&kernel));
        let number = self.picker.pick(*is_match)?;
        recorder.note_pick();
        *is_match = !recorder.plan.first_of_each_kernel;
        let subject = Subject {
            number,
            kernel,
            code: self.code(launch.module, launch.device, machine)?,
            shape: shape_of(launch),
            arguments: launch.arguments.to_vec(),
            stack_limit: self.stack_limits.get(&launch.device).copied().unwrap_or(limits::DEFAULT_STACK),
            heap_limit: self.heap_limits.get(&launch.device).copied().unwrap_or(limits::DEFAULT_HEAP),
            allocations: self.allocations.clone(),
        };
        self.camera.begin(&self.recorder, subject, &mut machine).ok()?
    }
}

impl Tap for Picks {
    fn follows_all(&self) -> bool {
        false
    }

    fn see(&mut self, seen: Seen<'_>, mut machine: &Machine) {
        match seen {
            Seen::Done(Command::LoadModule { module, fatbins }) => {
                self.images.insert(*module, Arc::new(fatbins.iter().map(|image| image.to_vec()).collect()));
            }
            Seen::Done(&Command::Allocate { address, allocation }) => {
                Arc::make_mut(&mut self.allocations).insert(address, Allocation { device: 0, ..allocation });
            }
            Seen::Done(Command::Free { address }) => _ = Arc::make_mut(&mut self.allocations).remove(address),
            Seen::Done(&Command::SetStackLimit { device, bytes }) => _ = self.stack_limits.insert(device, bytes),
            Seen::Done(&Command::SetHeapLimit { device, bytes }) => _ = self.heap_limits.insert(device, bytes),
            Seen::Done(Command::Reset { device }) => {
                self.instances.retain(|(_, own), _| own != device);
                let _ = (self.stack_limits.remove(device), self.heap_limits.remove(device));
            }
            Seen::Done(Command::SetTexture { .. }) => self.recorder.note(self.process, NO_TEXTURES.into()),
            Seen::Done(Command::Launch(launch)) if machine.is_running() => self.shot = self.begin(launch, machine),
            // The user has been told already. A replay of snapshots does not need what did not run.
            Seen::CannotRun(text) => self.recorder.sink().writer.record(self.process, &Record::Note(text.into())),
            // Reading a machine cannot fail.
            Seen::Ended(ending) if let Some(shot) = self.shot.take() => {
                _ = self.camera.end(&self.recorder, shot, ending, &mut machine)
            }
            _ => {}
        }
    }
}
