//! Stands in for the program: feeds a recording to the virtual GPU, and compares what each launch does with what it did.

mod compare;
mod verdict;

use crate::file::{Error, Launch, Piece, Record, Recording, Records, Result, Role, corrupt};
use compare::changed_runs;
use std::collections::VecDeque;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use verdict::Tally;
use warpstep_agent_protocol::{self as commands, Command, Ending, HostEvent, PoolEvent, Request, Rows};
use warpstep_ptx::Symbol;
use warpstep_virtual_gpu::{Cue, Machine, Script};

/// The exit status if the recording could not be replayed.
const BROKEN: i32 = 2;

pub struct Replay {
    recording: Arc<Recording>,
    /// Whether to tell how the results compare.
    judges: bool,
    /// For what kernels print.
    output: Box<dyn Write>,
    /// Of the process that is running, or that is next.
    records: Records,
    cues: VecDeque<Cue>,
    results: Vec<(u64, Piece)>,
    running: Option<Launch>,
    tally: Tally,
    exit: Option<i32>,
    /// The size of this computer's memory.
    room: u64,
}

fn restore(address: u64, bytes: Vec<u8>) -> Cue {
    command(Command::Restore { to: Rows::single(address, bytes.len() as u64), bytes: bytes.into() })
}

fn command(command: Command) -> Cue {
    Cue::Request(Request::Do(command))
}

fn physical_memory() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/meminfo").ok()?;
    Some(text.split_once("MemTotal:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

/// Whether they lie in one allocation, and apart.
fn is_allocated(rows: Rows, machine: &Machine) -> bool {
    let holder = machine.memory.find(rows.address, !0);
    rows.span().zip(holder).is_some_and(|(span, (start, size))| span <= start + size - rows.address)
        && (rows.count <= 1 || rows.width.max(1) <= rows.pitch)
}

impl Replay {
    pub fn new(recording: Arc<Recording>, judges: bool, output: Box<dyn Write>) -> Replay {
        let (records, cues, results, tally) = Default::default();
        let room = physical_memory().unwrap_or(u64::MAX);
        Replay { recording, judges, output, records, cues, results, running: None, tally, exit: None, room }
    }

    fn verify(&self, rows: Rows, new_bytes: u64, machine: &Machine) -> Result {
        if !is_allocated(rows, machine) {
            return Err(corrupt(format!("it uses memory at {:#x} that it has not allocated", rows.address)));
        }
        let needed = machine.arena().file().metadata()?.blocks() * 512 + new_bytes;
        match needed <= self.room {
            true => Ok(()),
            false => {
                Err(std::io::Error::other(format!("it needs over {} MiB, more than this computer has", needed >> 20))
                    .into())
            }
        }
    }

    fn pass_command(&mut self, given: Command, machine: &Machine) -> Result {
        let (to, from) = given.reach();
        match given {
            Command::LoadModule { .. } | Command::Write { .. } | Command::Launch(_) | Command::Restore { .. } => {
                return Err(corrupt("it has a command that belongs in a record of its own"));
            }
            _ if to.is_some_and(|to| to.width == 0 || to.count == 0) => return Ok(()),
            _ => {}
        }
        let is_free = matches!(given, Command::Fill { value: 0, to } if to.count == 1);
        for rows in to.into_iter().chain(from) {
            self.verify(rows, if is_free { 0 } else { rows.width.saturating_mul(rows.count).min(1 << 60) }, machine)?;
        }
        self.cues.push_back(command(given));
        Ok(())
    }

    fn pass_event(&mut self, mut event: HostEvent, machine: &Machine) -> Result {
        match &mut event {
            HostEvent::Upload(_) => return Err(corrupt("it has an upload without data")),
            HostEvent::NewCall(call) => call.stack.clear(),
            &mut HostEvent::Download(rows) if !is_allocated(rows, machine) => return Ok(()),
            &mut HostEvent::Pool(PoolEvent::Begin { pool: address, size } | PoolEvent::Region { address, size })
                if size > 0 && !is_allocated(Rows::single(address, size), machine) =>
            {
                return Ok(());
            }
            _ => {}
        }
        let is_transfer = matches!(event, HostEvent::Download(_));
        self.cues.push_back(Cue::Request(Request::Host(event)));
        self.cues.extend(is_transfer.then_some(Cue::Request(Request::Transferred)));
        Ok(())
    }

    fn pass_memory(&mut self, role: Role, address: u64, data: Piece, machine: &Machine) -> Result {
        let to = Rows::single(address, data.size());
        if role == Role::Result && machine.arena().holds(address, to.width) {
            self.results.push((address, data));
            return Ok(());
        }
        self.verify(to, to.width, machine)?;
        if let (Role::Input, Piece::Zeros(_)) = (role, &data) {
            self.cues.push_back(command(Command::Restore { to, bytes: Default::default() }));
            return Ok(());
        }
        let bytes = self.recording.bytes(&data)?;
        match role {
            Role::Uploaded => self.cues.push_back(command(Command::Write { address, bytes: bytes.into() })),
            Role::StoredByHost => self.cues.push_back(Cue::HostWrite(address, bytes)),
            Role::Input => self.cues.push_back(restore(address, bytes)),
            // What stays as it is keeps its history, for `why`.
            Role::Update | Role::Result => {
                let mut now = vec![0; bytes.len()];
                machine.memory.read(address, &mut now);
                self.cues.extend(
                    changed_runs(&now, &bytes).map(|run| restore(address + run.start as u64, bytes[run].into())),
                );
            }
        }
        Ok(())
    }

    fn launch(&mut self, launch: Launch, machine: &mut Machine) -> Result {
        let Launch { module, device, shape, workspace, .. } = launch;
        let Some(Symbol::Function(kernel)) = machine.module(module).and_then(|(code, _)| code.find(&launch.kernel))
        else {
            return Err(corrupt(format!("it launches {}, which it does not hold", launch.kernel)));
        };
        self.cues.push_back(command(Command::Launch(commands::Launch {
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
        (machine.ending, self.running) = (Ending::Unfinished, Some(launch));
        Ok(())
    }

    fn advance(&mut self, machine: Option<&mut Machine>) -> Result {
        let recording = self.recording.clone();
        let Some(machine) = machine else {
            match recording.processes.get(self.records.process) {
                Some(process) => self.cues.push_back(Cue::Begin {
                    adopted: recording.header.is_snapshots.then(|| process.adopted.clone()),
                    tracks_changes: recording.header.has_results && (self.judges || recording.header.is_snapshots),
                }),
                None => self.conclude(),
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
            return self.judge(&launch, machine);
        }
        match self.records.next(&recording)? {
            None => {
                self.records = Records::of(self.records.process + 1);
                self.results.clear();
                self.tally.has_strayed = false;
                self.cues.push_back(Cue::End);
            }
            Some(Record::Module { module, images }) => {
                let fatbins = images.iter().map(|image| Ok(recording.joined(image)?.into())).collect::<Result<_>>()?;
                self.cues.push_back(command(Command::LoadModule { module, fatbins }));
            }
            Some(Record::Command(command)) => self.pass_command(command, machine)?,
            Some(Record::Host(event)) => self.pass_event(event, machine)?,
            Some(Record::Memory { role, address, data }) => self.pass_memory(role, address, data, machine)?,
            Some(Record::Constant { module, name, data }) => {
                let variable =
                    machine.describe_variable(module, 0, &name).map_err(|_| corrupt("a constant is missing"))?;
                self.pass_memory(Role::Update, variable.address, data, machine)?
            }
            Some(Record::Launch(launch)) => self.launch(launch, machine)?,
            Some(Record::Gap(text)) => self.cues.push_back(Cue::Request(Request::CannotRun(text))),
            Some(Record::Gpu(_) | Record::Source { .. } | Record::Note(_) | Record::Exit(_)) => {}
        }
        Ok(())
    }
}

impl Script for Replay {
    fn next(&mut self, mut machine: Option<&mut Machine>) -> Cue {
        loop {
            if let Some(cue) = self.cues.pop_front() {
                return cue;
            }
            if let Some(code) = self.exit {
                return if machine.is_some() { Cue::End } else { Cue::Exit(code) };
            }
            if let Err::<_, Error>(error) = self.advance(machine.as_deref_mut()) {
                self.abandon(error.to_string());
            }
        }
    }

    fn abandon(&mut self, problem: String) {
        (self.cues, self.exit) =
            ([Cue::Abandon(format!("cannot replay the recording: {problem}"))].into(), Some(BROKEN));
    }
}
