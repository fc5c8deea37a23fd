//! A session that outlasts the machine that it runs on. While there is none, a session here that never starts holds
//! the breakpoints and settings, and `start` carries them to a new one.

use crate::Remote;
use crate::client::Answer;
use crate::debugger::{Ask, Call, Debugger, decode, dispatch, encode};
use crate::server::Server;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::cell::RefCell;
use std::io;
use std::os::unix::net::UnixStream;
use warpstep_agent_protocol::wire;
use warpstep_engine::data::{Breakpoint, BreakpointChange, BreakpointRequest, Kind, Location, Message, Settings, Stop};
use warpstep_engine::{Error, Result, Session, Signals};

/// Comes before each start, with whether that run is checked, and in a new session with what the last one had.
const PREPARE: &str = "prepare";
const LOST: &str = "The program is lost with its target.";

/// The way to the other machine.
pub trait Reach {
    /// Sends the files, and begins a session there.
    fn connect(&mut self) -> Result<Remote>;
    /// Whether a file has changed since it was sent.
    fn is_stale(&self) -> bool;
    fn is_checked(&self) -> bool;
    /// A session on this machine, for a GPU of that kind.
    fn standby(&self, kind: Kind) -> Session;
    fn tell(&self, message: Message);
}

#[derive(Default, Serialize, Deserialize)]
struct Kept {
    settings: Settings,
    breakpoints: Vec<Breakpoint>,
    last_number: u32,
}

impl Kept {
    /// For a session that has none yet. They keep their numbers. Returns those that it cannot have, and why.
    fn restore(&self, session: &mut dyn Debugger) -> Vec<(Breakpoint, Error)> {
        let _ = session.change_settings(self.settings);
        let mut refused = Vec::new();
        let any = session.current_line().ok();
        for number in 1..=self.last_number {
            if let Some(old) = self.breakpoints.iter().find(|old| old.number == number) {
                match session.add_breakpoint(old.request.clone()) {
                    Ok(_) => {
                        let changes =
                            [BreakpointChange::Enable(old.is_enabled), BreakpointChange::Ignore(old.ignored_hits)];
                        changes.into_iter().for_each(|change| drop(session.change_breakpoint(number, change)));
                        continue;
                    }
                    Err(error) => refused.push((old.clone(), error)),
                }
            }
            // Only a breakpoint uses up a number.
            let location = any.clone().map_or(Location::Function("main".into()), |line| Location::Line {
                file: Some(line.file),
                number: line.number,
            });
            let _ = session.add_breakpoint(BreakpointRequest { is_temporary: true, ..BreakpointRequest::at(location) });
            let _ = session.change_breakpoint(number, BreakpointChange::Delete);
        }
        refused
    }

    fn note(&mut self, settings: Settings, breakpoints: Vec<Breakpoint>) {
        self.last_number = breakpoints.iter().map(|one| one.number).fold(self.last_number, u32::max);
        (self.settings, self.breakpoints) = (settings, breakpoints);
    }
}

struct State {
    reach: Box<dyn Reach>,
    remote: Option<Remote>,
    standby: Session,
    kept: Kept,
    /// Those that the standby could not take.
    unplaced: Vec<Breakpoint>,
    /// Of the last run that was given any.
    arguments: Option<Vec<String>>,
}

pub struct Lasting(RefCell<State>);

impl Lasting {
    /// A program that is there already comes with its first stop.
    pub fn open(mut reach: Box<dyn Reach>) -> Result<(Lasting, Option<Stop>)> {
        let remote = reach.connect()?;
        let stop = remote.opening()?;
        let standby = reach.standby(remote.kind());
        let (kept, unplaced, arguments) = Default::default();
        Ok((Lasting(State { reach, remote: Some(remote), standby, kept, unplaced, arguments }.into()), stop))
    }
}

impl State {
    fn let_go(&mut self) {
        self.remote = None;
        self.standby = self.reach.standby(self.standby.kind());
        self.unplaced = self.kept.restore(&mut self.standby).into_iter().map(|(refused, _)| refused).collect();
    }

    fn ask(&mut self, call: Call, changes: bool) -> Result<ByteBuf> {
        let Some(remote) = &self.remote else {
            let answer = dispatch(&mut self.standby, &call);
            self.kept.note(self.standby.settings(), [self.standby.breakpoints(), self.unplaced.clone()].concat());
            return answer;
        };
        let Some(answer) = remote.exchange(call.clone(), changes) else {
            self.let_go();
            return if ["start", "proceed", "rewind"].contains(&call.0.as_str()) {
                Err(Error(LOST.into()))
            } else {
                self.ask(call, changes)
            };
        };
        let known = |name| remote.memory.borrow().answers.get(&Call::new(name, &())).cloned();
        if changes && let Some((settings, breakpoints)) = known("settings").zip(known("breakpoints")) {
            self.kept.note(decode(&settings)?, decode(&breakpoints)?);
        }
        answer
    }

    fn start(&mut self, arguments: Option<Vec<String>>) -> Result<ByteBuf> {
        if matches!(self.standby.kind(), Kind::Attached | Kind::CoreDump) {
            return Err(Error(Session::NOT_OURS.into()));
        }
        let is_checked = self.reach.is_checked();
        let prepare = |remote: &Remote, kept: Option<&Kept>| remote.ask(Call::new(PREPARE, &(is_checked, kept)), true);
        // Asking also finds out whether the target is still there.
        if self.remote.as_ref().is_some_and(|remote| self.reach.is_stale() || prepare(remote, None).is_err()) {
            self.let_go();
        }
        if self.remote.is_none() {
            let remote = self.reach.connect()?;
            remote.opening::<Option<Stop>>()?;
            for (old, why) in decode::<Vec<(Breakpoint, Error)>>(&prepare(&remote, Some(&self.kept))?)? {
                self.reach.tell(Message::Notice(format!("breakpoint {} is deleted: {why}", old.number)));
            }
            self.remote = Some(remote);
        }
        self.arguments = arguments.or(self.arguments.take());
        self.ask(Call::new("start", &self.arguments), true)
    }

    /// Sources are on this machine, but for those of the target's own programs.
    fn source(&mut self, call: Call) -> Result<ByteBuf> {
        // This has the standby read the program, so that it can tell a source that is newer.
        let _ = self.standby.current_line();
        match self.standby.source(&decode::<String>(&call.1)?) {
            Ok(found) => Ok(encode(&Ok::<_, Error>(found))),
            Err(_) => self.ask(call, false),
        }
    }
}

impl Ask for Lasting {
    fn ask(&self, call: Call, changes: bool) -> Result<ByteBuf> {
        let mut state = self.0.borrow_mut();
        if state.remote.as_ref().is_some_and(Remote::is_gone) {
            state.let_go();
        }
        match call.0.as_str() {
            "start" => state.start(decode(&call.1)?),
            "source" => state.source(call),
            _ => state.ask(call, changes),
        }
    }
}

/// The other end of a [`Lasting`], until that goes away. `set_checked` hears whether the next run is checked.
pub fn serve_lasting(
    socket: UnixStream,
    opened: Result<(Box<dyn Debugger>, Option<Stop>)>,
    signals: Signals,
    set_checked: impl Fn(bool),
) -> io::Result<()> {
    let (mut session, stop) = match opened {
        Ok(opened) => opened,
        Err(error) => {
            return wire::write(
                &socket,
                &Answer::Returned { value: Err(error), foreseen: None, took_interrupt: false },
            );
        }
    };
    let mut server = Server::new(socket, signals)?;
    server.habits = Some(Vec::new());
    let mut is_heard = server.reply(&mut *session, Ok(encode(&stop)));
    while is_heard && let Some(call) = server.next() {
        let answer = match call.0.as_str() {
            PREPARE => decode(&call.1).map(|(is_checked, kept): (bool, Option<Kept>)| {
                set_checked(is_checked);
                encode(&kept.map(|kept| kept.restore(&mut *session)).unwrap_or_default())
            }),
            _ => dispatch(&mut *session, &call),
        };
        is_heard = server.reply(&mut *session, answer);
    }
    Ok(())
}
