//! A machine with a past.
//!
//! Everything that is done to the machine is an [`Action`], a debugger's steps and breakpoints too, since they change
//! the schedule. Going back is restoring a checkpoint and doing the logged actions again.

mod checkpoints;
mod origin;
mod replay;
mod trace;
mod watcher;

use crate::machine::{Limits, Machine, Rejected};
use checkpoints::Checkpoints;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use warpstep_agent_protocol::{Command, Rows};
use warpstep_gpu_interface::{Activation, Cause, Goal, HostAction, Lane, Moment, Pc, Probe, Sighting, Unavailable};
use warpstep_interpreter::Stop;
use watcher::Watcher;

/// How many instructions a debugged launch runs before it looks up.
const SLICE: u64 = 100_000;
/// What a command costs to do again, in instructions, and how many of its bytes cost one more.
const COMMAND_COST: u64 = 100;
const BYTES_PER_COST: u64 = 32;

pub enum Action {
    Command(Command),
    /// The program has written to pinned or managed memory.
    HostWrite(u64, Vec<u8>),
    Advance {
        host_is_idle: bool,
        ended: u64,
        is_halted: bool,
    },
    Breakpoints(Vec<Pc>),
    /// Without goals, by one instruction.
    BeginStep(Lane, Option<Vec<Pc>>),
    EndStep,
    Fail(Cause),
    Write(Lane, u64, Vec<u8>),
    SetRegister(Activation, String, u64),
}

struct Entry {
    action: Action,
    /// Of all actions up to and with this one.
    cost: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum Refused {
    #[error(transparent)]
    Command(#[from] Rejected),
    #[error(transparent)]
    Change(#[from] Unavailable),
}

pub struct Timeline {
    pub machine: Machine,
    /// Set this to cut a replay short.
    interrupt: Arc<AtomicBool>,
    /// The latest actions, as far back as the oldest checkpoint.
    log: VecDeque<Entry>,
    logged_bytes: u64,
    /// How many actions there have been, and how many of them the machine has behind it.
    end: usize,
    cursor: usize,
    /// Whether it has begun the next one.
    is_inside: bool,
    /// Of the actions behind it.
    cost: u64,
    checkpoints: Checkpoints,
    watcher: Watcher,
    /// The program is copying by itself, to these rows if to the arena.
    transfer: Option<Option<Rows>>,
    trace: Option<trace::Trace>,
}

impl Action {
    fn bytes(&self) -> u64 {
        let data = match self {
            Action::Command(Command::Write { bytes, .. } | Command::Restore { bytes, .. }) => bytes.len(),
            Action::Command(Command::LoadModule { fatbins, .. }) => fatbins.iter().map(|image| image.len()).sum(),
            Action::Command(Command::Launch(launch)) => launch.arguments.len(),
            Action::HostWrite(_, bytes) => bytes.len(),
            Action::Breakpoints(pcs) | Action::BeginStep(_, Some(pcs)) => size_of_val(&pcs[..]),
            _ => 0,
        };
        (size_of::<Entry>() + data) as u64
    }

    fn moved_bytes(&self) -> u64 {
        let Action::Command(command) = self else { return 0 };
        command.reach().0.map_or(0, |rows| rows.width.saturating_mul(rows.count))
    }

    /// For any but [`Action::Advance`].
    fn carry_out(&self, machine: &mut Machine) -> Result<(), Refused> {
        let grid = machine.grid.as_mut().ok_or(Unavailable::Exited);
        match self {
            Action::Command(command) => machine.apply(command)?,
            Action::HostWrite(address, bytes) => machine.memory.adopt(*address, bytes),
            Action::Advance { .. } => {}
            Action::Breakpoints(pcs) => machine.set_breakpoints(pcs),
            Action::BeginStep(lane, goals) => {
                grid?.begin_step(*lane, goals.as_deref().map_or(Goal::Instruction, Goal::AnyOf))
            }
            Action::EndStep => grid?.end_step(),
            Action::Fail(cause) => machine.fail(cause),
            Action::Write(lane, address, bytes) => grid?.write(&machine.memory, *lane, *address, bytes)?,
            Action::SetRegister(frame, name, value) => grid?.set_register(*frame, name, *value)?,
        }
        Ok(())
    }
}

impl Timeline {
    pub fn new(machine: Machine, interrupt: Arc<AtomicBool>) -> Timeline {
        let (log, checkpoints, watcher) = Default::default();
        Timeline {
            machine,
            interrupt,
            log,
            logged_bytes: 0,
            end: 0,
            cursor: 0,
            is_inside: false,
            cost: 0,
            checkpoints,
            watcher,
            transfer: None,
            trace: None,
        }
    }

    fn moment(&self) -> Moment {
        Moment { clock: self.machine.clock(), action: 2 * self.cursor + usize::from(self.is_inside) }
    }

    pub fn is_transferring(&self) -> bool {
        self.transfer.is_some()
    }

    pub fn act(&mut self, action: Action) -> Result<(), Refused> {
        self.keep_up();
        self.watcher.see_action(&action, self.moment(), &self.machine.memory);
        let result = action.carry_out(&mut self.machine);
        let cost = COMMAND_COST + action.bytes().max(action.moved_bytes()) / BYTES_PER_COST;
        self.record(action, cost);
        result
    }

    /// Runs the launch for a short while. `None` means that there is more to do.
    pub fn advance(&mut self, host_is_idle: bool) -> Option<Stop> {
        self.keep_up();
        let began = self.machine.clock();
        let soft_deadline = if self.machine.manner.is_debugged { began + SLICE } else { u64::MAX };
        let probe = self.watcher.during(2 * self.cursor + 1);
        let stop = self.machine.advance(Limits { soft_deadline, host_is_idle, probe, ..Limits::default() });
        let ended = self.machine.clock();
        let is_halted = matches!(stop, Some(Stop::Halted));
        self.record(Action::Advance { host_is_idle, ended, is_halted }, ended - began);
        stop
    }

    fn record(&mut self, action: Action, cost: u64) {
        (self.end, self.cursor, self.cost) = (self.end + 1, self.cursor + 1, self.cost + cost);
        if self.has_history() {
            self.logged_bytes += action.bytes();
            self.log.push_back(Entry { action, cost: self.cost });
        }
    }

    pub fn set_probe(&mut self, probe: &Probe) {
        self.machine.set_probed(&probe.pcs);
        self.watcher.aim(probe);
    }

    pub fn take_sighting(&mut self) -> Option<Sighting> {
        self.watcher.take(self.machine.clock())
    }

    /// `upload` is where the program will write.
    pub fn begin_transfer(&mut self, upload: Option<Rows>) -> Result<(), Rejected> {
        self.keep_up();
        if let Some(rows) = upload.map(|rows| self.machine.in_arena(rows)).transpose()? {
            if !self.checkpoints.has_room_for(rows.width * rows.count) {
                self.forget();
            }
            rows.starts().for_each(|row| self.machine.memory.will_change(row, rows.width));
        }
        self.transfer = Some(upload);
        Ok(())
    }

    pub fn end_transfer(&mut self) {
        if let Some(Some(rows)) = self.transfer {
            self.watcher.see_host_write(rows, HostAction::Upload, self.moment());
            for address in rows.starts().take(if self.has_history() { usize::MAX } else { 0 }) {
                let mut bytes = vec![0; rows.width as usize];
                self.machine.arena().read(address, &mut bytes);
                if self.machine.memory.is_mirrored(address) {
                    self.machine.memory.adopt(address, &bytes);
                }
                self.record(
                    Action::Command(Command::Write { address, bytes: bytes.into() }),
                    rows.width / BYTES_PER_COST,
                );
            }
        }
        self.transfer = None;
    }

    /// Where the program is copying to.
    pub fn upload(&self) -> Option<Rows> {
        self.transfer.flatten()
    }
}
