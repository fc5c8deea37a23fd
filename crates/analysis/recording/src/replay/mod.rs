//! Replays a recording: takes the program's place, and feeds the recorded commands and memory to the virtual GPU.
//!
//! The file is not trusted, so each access to memory is checked against the allocations before it is passed on.

mod compare;
mod verdict;

use crate::file::{
    Chunk, MemoryRole, Record, RecordCursor, RecordedLaunch, Recording, RecordingError, Result, corrupt,
};
use compare::changed_runs;
use std::collections::VecDeque;
use std::io::Write;
use std::sync::Arc;
use verdict::ReplayCounts;
use warpstep_agent_protocol::{
    self as commands, AgentRequest, DeviceCommand, HostEvent, LaunchEnding, PoolEvent, Rows,
};
use warpstep_ir::Symbol;
use warpstep_virtual_gpu::{Machine, ReplaySource, ReplayStep};

/// The exit status if the recording could not be replayed.
const CANNOT_REPLAY_STATUS: i32 = 2;

pub struct RecordingReplay {
    recording: Arc<Recording>,
    /// Whether to tell the user how the results compare with the recorded ones.
    reports_results: bool,
    /// Receives what kernels print.
    output: Box<dyn Write>,
    /// The next record of the process that is running, or that starts next.
    records: RecordCursor,
    /// What the virtual GPU is to do next. One record can make several of these.
    cues: VecDeque<ReplayStep>,
    /// What the next launch is expected to leave in memory, by address.
    results: Vec<(u64, Chunk)>,
    running: Option<RecordedLaunch>,
    counts: ReplayCounts,
    exit: Option<i32>,
    physical_memory_bytes: u64,
}

fn restore(address: u64, bytes: Vec<u8>) -> ReplayStep {
    command(DeviceCommand::Restore { to: Rows::single(address, bytes.len() as u64), bytes: bytes.into() })
}

fn command(command: DeviceCommand) -> ReplayStep {
    ReplayStep::Request(AgentRequest::Do(command))
}

/// Whether the rows lie within one allocation, and do not overlap each other.
fn is_allocated(rows: Rows, machine: &Machine) -> bool {
    let allocation = machine.memory.find(rows.address, !0);
    rows.span().zip(allocation).is_some_and(|(span, (start, size))| span <= start + size - rows.address)
        && (rows.count <= 1 || rows.width.max(1) <= rows.pitch)
}

impl RecordingReplay {
    pub fn new(recording: Arc<Recording>, reports_results: bool, output: Box<dyn Write>) -> RecordingReplay {
        let physical_memory_bytes = warpstep_system::memory::physical_bytes().unwrap_or(u64::MAX);
        RecordingReplay {
            recording,
            reports_results,
            output,
            records: RecordCursor::at_start_of(0),
            cues: VecDeque::new(),
            results: Vec::new(),
            running: None,
            counts: ReplayCounts::default(),
            exit: None,
            physical_memory_bytes,
        }
    }

    /// Fails unless the rows are allocated, and this computer has room for `new_bytes` more.
    fn check_access(&self, rows: Rows, new_bytes: u64, machine: &Machine) -> Result {
        if !is_allocated(rows, machine) {
            return Err(corrupt(format!("it uses memory at {:#x} that it has not allocated", rows.address)));
        }
        let needed = machine.arena().memory().used_bytes().unwrap_or(0) + new_bytes;
        match needed <= self.physical_memory_bytes {
            true => Ok(()),
            false => {
                Err(std::io::Error::other(format!("it needs over {} MiB, more than this computer has", needed >> 20))
                    .into())
            }
        }
    }

    fn queue_command(&mut self, recorded: DeviceCommand, machine: &Machine) -> Result {
        let (to, from) = recorded.written_and_read();
        match recorded {
            DeviceCommand::LoadModule { .. }
            | DeviceCommand::Write { .. }
            | DeviceCommand::Launch(_)
            | DeviceCommand::Restore { .. } => {
                return Err(corrupt("it has a command that belongs in a record of its own"));
            }
            _ if to.is_some_and(|to| to.width == 0 || to.count == 0) => return Ok(()),
            _ => {}
        }
        let needs_no_memory = matches!(recorded, DeviceCommand::Fill { value: 0, to } if to.count == 1);
        for rows in to.into_iter().chain(from) {
            self.check_access(
                rows,
                if needs_no_memory { 0 } else { rows.width.saturating_mul(rows.count).min(1 << 60) },
                machine,
            )?;
        }
        self.cues.push_back(command(recorded));
        Ok(())
    }

    fn queue_event(&mut self, mut event: HostEvent, machine: &Machine) -> Result {
        match &mut event {
            HostEvent::Upload(_) => return Err(corrupt("it has an upload without data")),
            HostEvent::NewCall(call) => call.keep_python_frames(),
            HostEvent::Operation(operation) => {
                operation.operands.retain(|operand| operand.extent().is_some_and(|rows| is_allocated(rows, machine)))
            }
            &mut (HostEvent::Download(rows) | HostEvent::Shared(rows) | HostEvent::SawValue(rows))
                if !is_allocated(rows, machine) =>
            {
                return Ok(());
            }
            &mut HostEvent::Pool(PoolEvent::Begin { pool: address, size } | PoolEvent::Region { address, size })
                if size > 0 && !is_allocated(Rows::single(address, size), machine) =>
            {
                return Ok(());
            }
            _ => {}
        }
        let is_transfer = matches!(event, HostEvent::Download(_));
        self.cues.push_back(ReplayStep::Request(AgentRequest::Host(event)));
        self.cues.extend(is_transfer.then_some(ReplayStep::Request(AgentRequest::Transferred)));
        Ok(())
    }

    fn queue_memory(&mut self, role: MemoryRole, address: u64, data: Chunk, machine: &Machine) -> Result {
        let to = Rows::single(address, data.size());
        if role == MemoryRole::Result && machine.arena().holds(address, to.width) {
            self.results.push((address, data));
            return Ok(());
        }
        self.check_access(to, to.width, machine)?;
        if let (MemoryRole::Input, Chunk::Zeros(_)) = (role, &data) {
            self.cues.push_back(command(DeviceCommand::Restore { to, bytes: Default::default() }));
            return Ok(());
        }
        let bytes = self.recording.chunk_bytes(&data)?;
        match role {
            MemoryRole::Uploaded => self.cues.push_back(command(DeviceCommand::Write { address, bytes: bytes.into() })),
            MemoryRole::StoredByHost => self.cues.push_back(ReplayStep::HostWrite(address, bytes)),
            MemoryRole::Input => self.cues.push_back(restore(address, bytes)),
            // Only the bytes that differ are restored, so that the others keep their history for `why`.
            MemoryRole::Update | MemoryRole::Result => {
                let mut current = vec![0; bytes.len()];
                machine.memory.read(address, &mut current);
                self.cues.extend(
                    changed_runs(&current, &bytes).map(|run| restore(address + run.start as u64, bytes[run].into())),
                );
            }
        }
        Ok(())
    }

    fn queue_launch(&mut self, launch: RecordedLaunch, machine: &mut Machine) -> Result {
        let RecordedLaunch { module, device, shape, workspace, .. } = launch;
        let Some(Symbol::Function(kernel)) =
            machine.module_description(module).and_then(|(code, _)| code.find(&launch.kernel))
        else {
            return Err(corrupt(format!("it launches {}, which it does not hold", launch.kernel)));
        };
        self.cues.push_back(command(DeviceCommand::Launch(commands::LaunchCommand {
            module,
            device,
            kernel: kernel as u32,
            grid: shape.grid,
            block: shape.block,
            cluster: shape.cluster,
            workspace,
            dynamic_shared: shape.dynamic_shared,
            arguments: launch.arguments.clone(),
        })));
        machine.ending = LaunchEnding::Unfinished;
        self.running = Some(launch);
        Ok(())
    }

    /// Takes one step: begins a process if `machine` is `None`, finishes the running launch, or reads the next record.
    fn advance(&mut self, machine: Option<&mut Machine>) -> Result {
        let recording = self.recording.clone();
        let Some(machine) = machine else {
            match recording.processes.get(self.records.process) {
                Some(process) => self.cues.push_back(ReplayStep::Begin {
                    adopted: recording.header.is_snapshots.then(|| process.foreign_pages.clone()),
                    tracks_changes: recording.header.has_results
                        && (self.reports_results || recording.header.is_snapshots),
                }),
                None => self.summarise(),
            }
            return Ok(());
        };
        if let Some(launch) = self.running.take() {
            let outcome = std::mem::take(&mut machine.outcome);
            // A reader that has had enough, such as `head`, is no failure.
            if let Err(error) = self.output.write_all(&outcome.stdout).and_then(|()| self.output.flush())
                && error.kind() != std::io::ErrorKind::BrokenPipe
            {
                return Err(std::io::Error::other(format!("what a kernel printed cannot be written: {error}")).into());
            }
            let _ = std::io::stderr().write_all(&outcome.stderr);
            return self.compare_launch(&launch, machine);
        }
        match self.records.next(&recording)? {
            None => {
                self.records = RecordCursor::at_start_of(self.records.process + 1);
                self.results.clear();
                self.counts.has_diverged = false;
                self.cues.push_back(ReplayStep::End);
            }
            Some(Record::Module { module, images }) => {
                let fatbins =
                    images.iter().map(|image| Ok(recording.concatenate(image)?.into())).collect::<Result<_>>()?;
                self.cues.push_back(command(DeviceCommand::LoadModule { module, fatbins }));
            }
            Some(Record::Command(command)) => self.queue_command(command, machine)?,
            Some(Record::Host(event)) => self.queue_event(event, machine)?,
            Some(Record::Memory { role, address, data }) => self.queue_memory(role, address, data, machine)?,
            Some(Record::Constant { module, name, data }) => {
                let variable =
                    machine.describe_variable(module, 0, &name).map_err(|_| corrupt("a constant is missing"))?;
                self.queue_memory(MemoryRole::Update, variable.address, data, machine)?
            }
            Some(Record::Launch(launch)) => self.queue_launch(launch, machine)?,
            Some(Record::Gap(text)) => self.cues.push_back(ReplayStep::Request(AgentRequest::CannotRun(text))),
            Some(Record::Gpu(_) | Record::Source { .. } | Record::Note(_) | Record::Exit(_)) => {}
        }
        Ok(())
    }
}

impl ReplaySource for RecordingReplay {
    fn next(&mut self, mut machine: Option<&mut Machine>) -> ReplayStep {
        loop {
            if let Some(replay_step) = self.cues.pop_front() {
                return replay_step;
            }
            if let Some(code) = self.exit {
                return if machine.is_some() { ReplayStep::End } else { ReplayStep::Exit(code) };
            }
            if let Err::<_, RecordingError>(error) = self.advance(machine.as_deref_mut()) {
                self.abandon(error.to_string());
            }
        }
    }

    fn abandon(&mut self, problem: String) {
        self.cues = [ReplayStep::Abandon(format!("cannot replay the recording: {problem}"))].into();
        self.exit = Some(CANNOT_REPLAY_STATUS);
    }
}
