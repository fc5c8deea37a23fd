//! The two interfaces for recordings: a [`ProcessListener`] records what a program does, and a [`ReplaySource`] takes
//! the program's place.

use super::VirtualGpu;
use crate::machine::Machine;
use crate::timeline::LoggedAction;
use std::ops::Range;
use warpstep_agent_protocol::{AgentRequest, DeviceCommand, HostEvent, LaunchEnding, Rows};
use warpstep_gpu_interface::{GpuEvent, ProgramExit};

/// Something that a process has done to its machine.
#[derive(Clone, Copy)]
pub enum ProcessEvent<'a> {
    /// A command has been carried out or rejected. A launch has only begun, unless its device has failed.
    Command(&'a DeviceCommand),
    /// A launch has ended.
    LaunchEnded(LaunchEnding),
    /// The running launch stands aside for other streams, or the one that has done so for longest goes on.
    LaunchSuspended,
    LaunchResumed,
    Host(&'a HostEvent),
    /// The program has copied to the arena.
    Uploaded(Rows),
    /// The program has stored to pinned or managed memory.
    HostWrite(u64, &'a [u8]),
    /// Some work did not run, for this reason.
    CannotRun(&'a str),
}

/// Receives everything that one process does to its machine.
pub trait ProcessListener {
    /// Whether it needs [`ProcessEvent::HostWrite`] and [`crate::Memory::take_changes`], which cost time.
    fn needs_memory_changes(&self) -> bool;
    fn notify(&mut self, seen: ProcessEvent<'_>, machine: &Machine);
}

/// What a recording does next in the program's place.
pub enum ReplayStep {
    /// A process begins. If it was recorded a launch at a time, `adopted` has the addresses of its memory.
    Begin {
        adopted: Option<Vec<Range<u64>>>,
        tracks_changes: bool,
    },
    Request(AgentRequest),
    HostWrite(u64, Vec<u8>),
    /// The process ends.
    End,
    Exit(i32),
    /// The user is told this, and the replay goes on.
    Notice(String),
    /// The user is told why the replay cannot reach its end.
    Abandon(String),
}

/// Gives the virtual GPU its commands when there is no live program.
pub trait ReplaySource {
    /// Returns the next step. It is called while no kernel runs, with the machine of the current process if one has
    /// begun.
    fn next(&mut self, machine: Option<&mut Machine>) -> ReplayStep;
    /// Reports that the machine for a process could not be made.
    fn abandon(&mut self, problem: String);
}

impl VirtualGpu {
    pub(super) fn replay_next_step(&mut self) -> Option<GpuEvent> {
        let step =
            self.replay_source.as_mut()?.next(self.clients.first_mut().map(|client| &mut client.timeline.machine));
        match step {
            ReplayStep::Begin { adopted, tracks_changes } => {
                let problem = self.begin_process(adopted, tracks_changes).err()?;
                self.replay_source.as_mut()?.abandon(problem.to_string());
            }
            ReplayStep::Request(request) => self.clients.first_mut()?.push(request),
            ReplayStep::HostWrite(address, bytes) => {
                _ = self.clients.first_mut()?.timeline.perform(LoggedAction::HostWrite(address, bytes))
            }
            ReplayStep::End => self.clients.first_mut()?.has_hung_up = true,
            ReplayStep::Exit(code) => return Some(GpuEvent::Exited(ProgramExit::Code(code))),
            ReplayStep::Abandon(text) => return Some(self.cannot_run(text)),
            ReplayStep::Notice(text) => return Some(GpuEvent::Notice(text)),
        }
        None
    }

    fn begin_process(&mut self, adopted: Option<Vec<Range<u64>>>, tracks_changes: bool) -> std::io::Result<()> {
        let memory = &mut self.add_client(None, 0)?.timeline.machine.memory;
        if tracks_changes {
            memory.track_changes();
        }
        match adopted.is_none_or(|ranges| memory.adopt_addresses(&ranges)) {
            true => Ok(()),
            false => Err(std::io::Error::other("the virtual GPU has no room for memory at its addresses")),
        }
    }
}
