//! A machine with a history that can be replayed.
//!
//! Everything that is done to the machine is logged as a [`LoggedAction`]. That includes a debugger's steps and
//! breakpoints, since they change the schedule. Going back means restoring a checkpoint and doing the logged actions
//! again.

mod checkpoints;
mod origin;
mod probe_observer;
mod replay;
mod trace;

use crate::machine::{AdvanceOptions, CommandError, Machine};
use checkpoints::Checkpoints;
use probe_observer::ProbeObserver;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use warpstep_agent_protocol::{DeviceCommand, Rows};
use warpstep_gpu_interface::{
    Activation, FaultCause, HostAction, Lane, Moment, Pc, Probe, ProbeHit, StepGoal, Unavailable,
};
use warpstep_interpreter::{Grid, HostValue, LaunchStop, OtherWriters};

/// How many instructions a debugged launch runs before it halts, so that a checkpoint can be taken.
const INSTRUCTIONS_PER_SLICE: u64 = 100_000;
/// The cost of replaying a command, in instructions. Costs decide how far apart checkpoints are.
const COMMAND_COST: u64 = 100;
/// Moving this many bytes costs as much as one instruction.
const BYTES_PER_COST: u64 = 32;

pub enum LoggedAction {
    Command(DeviceCommand),
    /// The program has written to pinned or managed memory.
    HostWrite(u64, Vec<u8>),
    /// A transfer or a served operation has written these bytes, or read these rows.
    Written(HostAction, u64, Vec<u8>),
    Read(HostAction, Vec<Rows>),
    /// The launch ran until the clock was `ended`.
    Advance {
        other_writers: OtherWriters,
        host_values: Vec<HostValue>,
        ended: u64,
        is_halted: bool,
    },
    /// The running launch stands aside, or the one that has done so for longest goes on.
    Suspend,
    Resume,
    Breakpoints(Vec<Pc>),
    /// A step begins. Without goals, it is a step of one instruction.
    BeginStep(Lane, Option<Vec<Pc>>),
    EndStep,
    Fail(FaultCause),
    Write(Lane, u64, Vec<u8>),
    SetRegister(Activation, String, u64),
}

struct LogEntry {
    action: LoggedAction,
    /// The cost of all actions up to and including this one.
    cost: u64,
}

/// Why an action could not be done.
#[derive(Debug, thiserror::Error)]
pub enum ActionError {
    #[error(transparent)]
    Command(#[from] CommandError),
    #[error(transparent)]
    Change(#[from] Unavailable),
}

pub struct Timeline {
    pub machine: Machine,
    /// Set this to cut a replay short.
    interrupt: Arc<AtomicBool>,
    /// The latest actions, as far back as the oldest checkpoint.
    log: VecDeque<LogEntry>,
    logged_bytes: u64,
    /// How many actions there have been.
    end: usize,
    /// How many of them the machine has done. In the present, this equals `end`.
    cursor: usize,
    /// Whether the machine is partway through the next action.
    is_inside_action: bool,
    /// The cost of the actions that the machine has done.
    cost: u64,
    checkpoints: Checkpoints,
    probe_observer: ProbeObserver,
    /// This is set while the program copies to or from the arena by itself. It has the rows that it writes.
    transfer: Option<(HostAction, Vec<Rows>)>,
    /// The last trace that was made, since the next question often concerns the same thread.
    trace: Option<trace::ThreadTrace>,
}

impl LoggedAction {
    fn bytes(&self) -> u64 {
        let data = match self {
            LoggedAction::Command(DeviceCommand::Write { bytes, .. } | DeviceCommand::Restore { bytes, .. }) => {
                bytes.len()
            }
            LoggedAction::Command(DeviceCommand::LoadModule { fatbins, .. }) => {
                fatbins.iter().map(|image| image.len()).sum()
            }
            LoggedAction::Command(DeviceCommand::Launch(launch)) => launch.arguments.len(),
            LoggedAction::HostWrite(_, bytes) | LoggedAction::Written(_, _, bytes) => bytes.len(),
            LoggedAction::Read(_, pieces) => size_of_val(&pieces[..]),
            LoggedAction::Advance { host_values, .. } => size_of_val(&host_values[..]),
            LoggedAction::Breakpoints(pcs) | LoggedAction::BeginStep(_, Some(pcs)) => size_of_val(&pcs[..]),
            _ => 0,
        };
        (size_of::<LogEntry>() + data) as u64
    }

    fn moved_bytes(&self) -> u64 {
        let LoggedAction::Command(command) = self else { return 0 };
        command.written_and_read().0.map_or(0, |rows| rows.width.saturating_mul(rows.count))
    }

    /// Applies the action. For [`LoggedAction::Advance`] it does nothing, since the timeline runs launches itself.
    fn apply(&self, machine: &mut Machine) -> Result<(), ActionError> {
        let grid = machine.grid.as_mut().ok_or(Unavailable::Exited);
        match self {
            LoggedAction::Command(command) => machine.apply(command)?,
            LoggedAction::HostWrite(address, bytes) | LoggedAction::Written(_, address, bytes) => {
                machine.memory.accept_host_write(*address, bytes);
                machine.note_outside_change();
            }
            LoggedAction::Suspend => machine.suspend(),
            LoggedAction::Resume => machine.resume(),
            LoggedAction::Advance { .. } | LoggedAction::Read(..) => {}
            LoggedAction::Breakpoints(pcs) => machine.set_breakpoints(pcs),
            LoggedAction::BeginStep(lane, goals) => {
                grid?.begin_step(*lane, goals.as_deref().map_or(StepGoal::Instruction, StepGoal::AnyOf))
            }
            LoggedAction::EndStep => machine.grids_mut().for_each(Grid::end_step),
            LoggedAction::Fail(cause) => machine.fail(cause),
            LoggedAction::Write(lane, address, bytes) => grid?.write(&machine.memory, *lane, *address, bytes)?,
            LoggedAction::SetRegister(frame, name, value) => grid?.set_register(*frame, name, *value)?,
        }
        Ok(())
    }
}

impl Timeline {
    pub fn new(machine: Machine, interrupt: Arc<AtomicBool>) -> Timeline {
        Timeline {
            machine,
            interrupt,
            log: VecDeque::new(),
            logged_bytes: 0,
            end: 0,
            cursor: 0,
            is_inside_action: false,
            cost: 0,
            checkpoints: Checkpoints::default(),
            probe_observer: ProbeObserver::default(),
            transfer: None,
            trace: None,
        }
    }

    /// Each action has two numbers: an even one for the moment before it, and an odd one for moments within it.
    fn moment(&self) -> Moment {
        Moment { clock: self.machine.clock(), action: 2 * self.cursor + usize::from(self.is_inside_action) }
    }

    pub fn is_transferring(&self) -> bool {
        self.transfer.is_some()
    }

    /// Performs an action in the present, and logs it.
    pub fn perform(&mut self, action: LoggedAction) -> Result<(), ActionError> {
        self.checkpoint_if_due();
        self.probe_observer.note_action(&action, self.moment(), &self.machine.memory);
        let result = action.apply(&mut self.machine);
        let cost = COMMAND_COST + action.bytes().max(action.moved_bytes()) / BYTES_PER_COST;
        self.log_action(action, cost);
        result
    }

    /// Runs the launch for a short while. `None` means that there is more to do. `on_host_value` gets what the kernel has
    /// found changed by the host.
    pub fn advance(
        &mut self,
        other_writers: OtherWriters,
        on_host_value: impl FnMut(&HostValue),
    ) -> Option<LaunchStop> {
        self.checkpoint_if_due();
        self.machine.memory.exchange_host_values(&[]);
        let began = self.machine.clock();
        let soft_deadline = if self.machine.options.is_debugged { began + INSTRUCTIONS_PER_SLICE } else { u64::MAX };
        let probe = self.probe_observer.observer_during(2 * self.cursor + 1);
        let stop =
            self.machine.advance(AdvanceOptions { soft_deadline, other_writers, probe, ..AdvanceOptions::default() });
        let ended = self.machine.clock();
        let is_halted = matches!(stop, Some(LaunchStop::Halted));
        let host_values = self.machine.memory.exchange_host_values(&[]);
        host_values.iter().for_each(on_host_value);
        // A launch that fails its screening starts again, with the clock of its start.
        let cost = ended.saturating_sub(began);
        self.log_action(LoggedAction::Advance { other_writers, host_values, ended, is_halted }, cost);
        stop
    }

    fn log_action(&mut self, action: LoggedAction, cost: u64) {
        self.end += 1;
        self.cursor += 1;
        self.cost += cost;
        if self.has_history() {
            self.logged_bytes += action.bytes();
            self.log.push_back(LogEntry { action, cost: self.cost });
        }
    }

    pub fn set_probe(&mut self, probe: &Probe) {
        self.machine.set_probed(&probe.pcs);
        self.probe_observer.set_probe(probe);
    }

    pub fn take_probe_hit(&mut self) -> Option<ProbeHit> {
        self.probe_observer.take(self.machine.clock())
    }

    /// Prepares for writes that the program makes to the arena by itself, in a copy or a served operation.
    pub fn begin_transfer(&mut self, by: HostAction, written: Vec<Rows>) -> Result<(), CommandError> {
        self.checkpoint_if_due();
        written.iter().try_for_each(|&rows| self.machine.in_arena(rows).map(drop))?;
        if !self.checkpoints.has_room_for(written.iter().map(|rows| rows.width * rows.count).sum()) {
            self.drop_history();
        }
        for rows in written.iter().filter(|_| self.has_history()) {
            rows.starts().for_each(|row| self.machine.memory.save_before_change(row, rows.width));
        }
        self.transfer = Some((by, written));
        Ok(())
    }

    /// Logs those writes, so that they can be replayed, and returns their rows.
    pub fn end_transfer(&mut self) -> Vec<Rows> {
        let Some((by, written)) = self.transfer.take() else { return Vec::new() };
        for &rows in &written {
            self.probe_observer.note_host_write(rows, by.clone(), self.moment());
            let is_mirrored = self.machine.memory.is_mirrored(rows.address);
            for address in rows.starts().take(if self.has_history() || is_mirrored { usize::MAX } else { 0 }) {
                let mut bytes = vec![0; rows.width as usize];
                self.machine.arena().read(address, &mut bytes);
                if is_mirrored {
                    self.machine.memory.accept_host_write(address, &bytes);
                }
                self.log_action(LoggedAction::Written(by.clone(), address, bytes), rows.width / BYTES_PER_COST);
            }
        }
        written
    }
}
