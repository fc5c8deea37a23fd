//! Where a recorder listens to a program, and where a recording stands in for one.

use super::VirtualGpu;
use crate::machine::Machine;
use crate::timeline::Action;
use std::ops::Range;
use warpstep_agent_protocol::{Command, Ending, HostEvent, Request, Rows};
use warpstep_gpu_interface::{Event, Exit};

#[derive(Clone, Copy)]
pub enum Seen<'a> {
    /// It has been carried out or rejected. A launch has only begun, unless its device has failed.
    Done(&'a Command),
    Ended(Ending),
    Host(&'a HostEvent),
    /// The program has copied to the arena.
    Uploaded(Rows),
    /// The program has stored to pinned or managed memory.
    HostWrite(u64, &'a [u8]),
    CannotRun(&'a str),
}

/// Hears all that one process does to its machine.
pub trait Tap {
    /// Whether it needs [`Seen::HostWrite`] and [`crate::Memory::take_changes`], which cost time.
    fn follows_all(&self) -> bool;
    fn see(&mut self, seen: Seen<'_>, machine: &Machine);
}

pub enum Cue {
    /// A process begins, with memory at these addresses if it was recorded a launch at a time.
    Begin {
        adopted: Option<Vec<Range<u64>>>,
        tracks_changes: bool,
    },
    Request(Request),
    HostWrite(u64, Vec<u8>),
    /// The process ends.
    End,
    Exit(i32),
    /// Something to tell the user, after which the script goes on.
    Notice(String),
    /// The same, to say why it will not get to its end.
    Abandon(String),
}

pub trait Script {
    /// Is given the machine of the process that has begun, while no kernel runs.
    fn next(&mut self, machine: Option<&mut Machine>) -> Cue;
    /// The machine could not be made.
    fn abandon(&mut self, problem: String);
}

impl VirtualGpu {
    pub(super) fn play(&mut self) -> Option<Event> {
        let cue = self.script.as_mut()?.next(self.clients.first_mut().map(|client| &mut client.timeline.machine));
        match cue {
            Cue::Begin { adopted, tracks_changes } => {
                let problem = self.begin_process(adopted, tracks_changes).err()?;
                self.script.as_mut()?.abandon(problem.to_string());
            }
            Cue::Request(request) => self.clients.first_mut()?.push(request),
            Cue::HostWrite(address, bytes) => {
                _ = self.clients.first_mut()?.timeline.act(Action::HostWrite(address, bytes))
            }
            Cue::End => self.clients.first_mut()?.has_hung_up = true,
            Cue::Exit(code) => return Some(Event::Exited(Exit::Code(code))),
            Cue::Abandon(text) => return Some(self.cannot_run(text)),
            Cue::Notice(text) => return Some(Event::Notice(text)),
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
