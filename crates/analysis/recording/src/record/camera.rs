//! Writes snapshots of one process: before each launch what a replay does not have yet, and after it what changed.

use super::reach::{Code, Device, Owner, Part, Subject};
use super::sink::Sink;
use super::{Keep, Recorder, lock};
use crate::file::{Launch, PIECE, Piece, Record, Role};
use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use warpstep_agent_protocol::{Allocation, Command, Ending, MemoryKind, Rows, arena};

pub struct Camera {
    process: u32,
    all_memory: bool,
    /// A module's number is its index.
    modules: Vec<Arc<Code>>,
    /// What a replay has at this point, by address.
    known: BTreeMap<u64, Known>,
    allocations: Arc<BTreeMap<u64, Allocation>>,
    limits: Option<(u64, u64)>,
    has_workspace: bool,
}

struct Known {
    size: u64,
    allocation: Option<Allocation>,
    /// `None` where a launch may have changed it.
    pieces: Vec<Option<Piece>>,
}

/// A launch's inputs, kept in memory because a fault leaves nothing to read.
pub struct Held {
    pub subject: Subject,
    reads: Reads,
}

/// By address.
#[derive(Default)]
struct Reads(BTreeMap<u64, Vec<u8>>);

/// A launch between [`Camera::begin`] and [`Camera::end`].
pub enum Shot {
    Written(Subject, Vec<Part>),
    Held(Held),
}

impl Device for Reads {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool> {
        Ok(self.0.get(&address).filter(|own| own.len() == bytes.len()).map(|own| bytes.copy_from_slice(own)).is_some())
    }
}

impl Device for (&mut dyn Device, &mut Reads) {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool> {
        let is_read = self.0.read(address, bytes)?;
        self.1.0.extend(is_read.then(|| (address, bytes.to_vec())));
        Ok(is_read)
    }
}

impl Camera {
    pub fn new(process: u32, all_memory: bool) -> Camera {
        let (modules, known, allocations) = Default::default();
        Camera { process, all_memory, modules, known, allocations, limits: None, has_workspace: false }
    }

    /// `None` if there is no need to hear of the launch's end.
    pub fn begin(
        &mut self,
        recorder: &Recorder,
        subject: Subject,
        device: &mut dyn Device,
    ) -> io::Result<Option<Shot>> {
        let keep = recorder.plan.keep;
        if let Keep::All | Keep::Inputs = keep {
            let parts = self.write_inputs(&recorder.sink, &subject, device)?;
            return Ok(Some(Shot::Written(subject, parts)));
        }
        *lock(&recorder.latest) = Err("the launch is being captured".into());
        let mut reads = Reads::default();
        subject.explore(self.all_memory, &mut (device, &mut reads), |_, _, _| {})?;
        let held = Held { subject, reads };
        if keep == Keep::Faults {
            return Ok(Some(Shot::Held(held)));
        }
        *lock(&recorder.latest) = Ok(held);
        Ok(None)
    }

    pub fn end(&mut self, recorder: &Recorder, shot: Shot, ending: Ending, device: &mut dyn Device) -> io::Result<()> {
        match shot {
            Shot::Held(_) if ending == Ending::Finished => Ok(()),
            Shot::Held(mut held) => self.write_held(&recorder.sink, &mut held, ending),
            Shot::Written(subject, parts) => {
                let has_results = ending == Ending::Finished && recorder.plan.keep == Keep::All;
                let result = if has_results { self.write_results(&recorder.sink, &parts, device) } else { Ok(()) };
                let ending = if result.is_ok() { ending } else { Ending::Unfinished };
                self.write_launch(&recorder.sink, &subject, &parts, ending, has_results && result.is_ok());
                result
            }
        }
    }

    pub fn write_held(&mut self, sink: &Mutex<Sink>, held: &mut Held, ending: Ending) -> io::Result<()> {
        let parts = self.write_inputs(sink, &held.subject, &mut held.reads)?;
        self.write_launch(sink, &held.subject, &parts, ending, false);
        Ok(())
    }

    fn command(&self, sink: &mut Sink, command: Command) {
        sink.writer.record(self.process, &Record::Command(command));
    }

    /// Frees what lay there before, such as the variables of a module that has been unloaded.
    fn make_room(&mut self, sink: &mut Sink, part: &Part) {
        let below = self.known.range(..part.address + part.size).rev();
        let gone: Vec<_> = below.take_while(|(at, old)| *at + old.size > part.address).map(|(&at, _)| at).collect();
        for address in gone {
            self.known.remove(&address);
            self.command(sink, Command::Free { address });
        }
        let allocation = if let Owner::Allocation(allocation) = part.owner { Some(allocation) } else { None };
        self.known.insert(part.address, Known { size: part.size, allocation, pieces: Vec::new() });
        let address = part.address;
        allocation.into_iter().for_each(|allocation| self.command(sink, Command::Allocate { address, allocation }));
    }

    fn module(&mut self, sink: &mut Sink, code: &Arc<Code>) -> u32 {
        if let Some(index) = self.modules.iter().position(|own| Arc::ptr_eq(own, code)) {
            return index as u32;
        }
        let module = self.modules.len() as u32;
        let mut variables = Vec::new();
        self.modules.push(code.clone());
        sink.module(self.process, module, &code.images, Some(&code.module));
        for (part, _) in &code.variables {
            self.make_room(sink, part);
            if let Owner::Variable(name) = &part.owner {
                variables.push((name.clone(), Rows::single(part.address, part.size)));
            }
        }
        self.command(sink, Command::Place { module, variables });
        module
    }

    fn write_state(&mut self, sink: &mut Sink, subject: &Subject) {
        if !Arc::ptr_eq(&self.allocations, &subject.allocations) {
            self.allocations = subject.allocations.clone();
            let is_freed =
                |at: &u64, old: &mut Known| old.allocation.is_some_and(|old| subject.allocations.get(at) != Some(&old));
            let freed: Vec<_> = self.known.extract_if(.., is_freed).collect();
            freed.into_iter().for_each(|(address, _)| self.command(sink, Command::Free { address }));
        }
        let limits = Some((subject.stack_limit, subject.heap_limit));
        if std::mem::replace(&mut self.limits, limits) != limits {
            self.command(sink, Command::SetStackLimit { device: 0, bytes: subject.stack_limit });
            self.command(sink, Command::SetHeapLimit { device: 0, bytes: subject.heap_limit });
        }
        if subject.shape.is_cooperative {
            let address = arena::WORKSPACE;
            let allocation = Allocation { size: 8, kind: MemoryKind::Device, device: 0 };
            if !std::mem::replace(&mut self.has_workspace, true) {
                self.command(sink, Command::Allocate { address, allocation });
            }
            self.command(sink, Command::Fill { to: Rows::single(address, allocation.size), value: 0 });
        }
    }

    /// Notes what a piece holds now. Unless that is known already, returns it and whether anything was known.
    fn refresh(&mut self, sink: &mut Sink, part: &Part, index: usize, bytes: &[u8]) -> Option<(Piece, bool)> {
        let pieces = &mut self.known.get_mut(&part.address)?.pieces;
        let piece = sink.writer.piece(bytes);
        let was_known = index < pieces.len();
        pieces.resize(pieces.len().max(index + 1), None);
        (pieces[index].replace(piece.clone()).as_ref() != Some(&piece)).then_some((piece, was_known))
    }

    fn write_inputs(
        &mut self,
        sink: &Mutex<Sink>,
        subject: &Subject,
        device: &mut dyn Device,
    ) -> io::Result<Vec<Part>> {
        self.write_state(&mut lock(sink), subject);
        let module = self.module(&mut lock(sink), &subject.code);
        subject.explore(self.all_memory, device, |part, index, bytes| {
            let sink = &mut *lock(sink);
            let is_allocation = matches!(part.owner, Owner::Allocation(_));
            let is_it = |own: &Known| own.size == part.size && own.allocation.is_some() == is_allocation;
            if !self.known.get(&part.address).is_some_and(is_it) {
                self.make_room(sink, part);
            }
            let Some((data, was_known)) = self.refresh(sink, part, index, bytes) else { return };
            let address = part.address + (index * PIECE) as u64;
            let record = match &part.owner {
                Owner::Constant(name) => Record::Constant { module, name: name.clone(), data },
                Owner::Allocation(_) if !was_known => Record::Memory { role: Role::Input, address, data },
                _ => Record::Memory { role: Role::Update, address, data },
            };
            sink.writer.record(self.process, &record);
        })
    }

    fn write_results(&mut self, sink: &Mutex<Sink>, parts: &[Part], device: &mut dyn Device) -> io::Result<()> {
        for part in parts.iter().filter(|part| !matches!(part.owner, Owner::Constant(_))) {
            part.read(device, |index, bytes| {
                let sink = &mut *lock(sink);
                let address = part.address + (index * PIECE) as u64;
                if let Some((data, _)) = self.refresh(sink, part, index, bytes) {
                    sink.writer.record(self.process, &Record::Memory { role: Role::Result, address, data });
                }
            })?;
        }
        Ok(())
    }

    fn write_launch(
        &mut self,
        sink: &Mutex<Sink>,
        subject: &Subject,
        parts: &[Part],
        ending: Ending,
        has_results: bool,
    ) {
        let writable = parts.iter().filter(|part| !matches!(part.owner, Owner::Constant(_)));
        for part in writable.clone().filter(|_| !has_results) {
            self.known.entry(part.address).and_modify(|known| known.pieces.fill(None));
        }
        let sink = &mut *lock(sink);
        let launch = Launch {
            number: subject.number,
            kernel: subject.kernel.clone(),
            module: self.module(sink, &subject.code),
            device: 0,
            shape: subject.shape,
            workspace: if subject.shape.is_cooperative { arena::WORKSPACE } else { 0 },
            arguments: subject.arguments.clone().into(),
            ending,
            captured: writable.map(|part| part.address..part.address + part.size).collect(),
        };
        sink.launch(self.process, launch);
    }
}
