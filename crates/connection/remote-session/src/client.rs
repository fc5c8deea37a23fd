//! The front end's side of the connection.

use crate::debugger::{Ask, Call, decode};
use crate::foresight::{Foreseen, Memory};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::cell::RefCell;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use warpstep_agent_protocol::wire;
use warpstep_engine::data::Message;
use warpstep_engine::{Error, Result, Signals};

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Interrupt {
    pub is_nudge: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// With `habits`, the answer is to bring those that are likely to be wanted next.
    Call {
        call: Call,
        habits: Option<Vec<Call>>,
        interrupt: Option<Interrupt>,
    },
    Interrupt(Interrupt),
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Returned { value: Result<ByteBuf>, foreseen: Option<Foreseen>, took_interrupt: bool },
    Message(Message),
}

/// What the user is doing, for whatever carries the connection.
pub enum Wait {
    Begun,
    Interrupted,
    Over,
}

pub struct Remote {
    socket: UnixStream,
    signals: Signals,
    tell: fn(Message),
    /// Dropped after the socket, whose closing ends the session.
    carrier: Option<Box<dyn Fn(Wait)>>,
    pub(crate) memory: RefCell<Memory>,
}

fn gone() -> Error {
    Error("The program is no longer attached.".into())
}

impl Remote {
    /// With a `carrier` the session is far away, so answers are fetched before they are wanted.
    pub fn new(socket: UnixStream, signals: Signals, tell: fn(Message), carrier: Option<Box<dyn Fn(Wait)>>) -> Remote {
        Remote { socket, signals, tell, carrier, memory: RefCell::default() }
    }

    /// What the other end says before it is asked.
    pub fn opening<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.answer(None).ok_or_else(gone)??)
    }

    fn has_news(&self, patience: &Timespec) -> bool {
        poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(patience)) == Ok(1)
    }

    pub(crate) fn is_gone(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::RDHUP)];
        poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    fn note(&self, wait: Wait) {
        if let Some(carrier) = &self.carrier {
            carrier(wait);
        }
    }

    fn take_interrupt(&self) -> Option<Interrupt> {
        self.signals.interrupt.swap(false, SeqCst).then(|| Interrupt { is_nudge: self.signals.nudge.load(SeqCst) })
    }

    /// `None` if the other end is gone.
    pub(crate) fn exchange(&self, call: Call, changes: bool) -> Option<Result<ByteBuf>> {
        let mut memory = self.memory.borrow_mut();
        if let Some(answer) = memory.recall(&call).filter(|_| !self.is_gone()) {
            return Some(Ok(answer));
        }
        let habits = (changes && self.carrier.is_some()).then(|| memory.habits(&call));
        drop(memory);
        let interrupt = self.take_interrupt();
        wire::write(&self.socket, &Request::Call { call, habits, interrupt }).ok()?;
        self.answer(interrupt)
    }

    fn answer(&self, sent: Option<Interrupt>) -> Option<Result<ByteBuf>> {
        self.note(Wait::Begun);
        let answer = self.await_answer(sent);
        self.note(Wait::Over);
        answer
    }

    fn await_answer(&self, mut sent: Option<Interrupt>) -> Option<Result<ByteBuf>> {
        loop {
            match self.has_news(&TICK).then(|| wire::read(&self.socket)).transpose().ok()? {
                Some(Answer::Returned { value, foreseen, took_interrupt }) => {
                    foreseen.into_iter().for_each(|foreseen| self.memory.borrow_mut().replace(foreseen));
                    // One that came too late for this call is for the next, as it would be in one process.
                    self.signals.interrupt.fetch_or(sent.is_some() && !took_interrupt, SeqCst);
                    return Some(value);
                }
                Some(Answer::Message(message)) => (self.tell)(message),
                None => {}
            }
            if let Some(interrupt) = self.take_interrupt() {
                sent = Some(interrupt);
                self.note(Wait::Interrupted);
                wire::write(&self.socket, &Request::Interrupt(interrupt)).ok()?;
            }
        }
    }
}

impl Ask for Remote {
    fn ask(&self, call: Call, changes: bool) -> Result<ByteBuf> {
        self.exchange(call, changes).ok_or_else(gone)?
    }
}
