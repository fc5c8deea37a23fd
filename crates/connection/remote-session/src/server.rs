//! The session's side of the connection.

use crate::client::{Answer, Interrupt, Request};
use crate::debugger::{Call, Debugger};
use crate::foresight::Seer;
use serde_bytes::ByteBuf;
use std::io;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use warpstep_agent_protocol::wire;
use warpstep_engine::data::Message;
use warpstep_engine::{Result, Signals};

/// Sends a session's messages to the front end at the other end.
pub fn teller(socket: &UnixStream) -> io::Result<Box<dyn FnMut(Message)>> {
    let socket = socket.try_clone()?;
    Ok(Box::new(move |message| drop(wire::write(&socket, &Answer::Message(message)))))
}

pub struct Server {
    socket: UnixStream,
    calls: mpsc::Receiver<(Call, Option<Vec<Call>>)>,
    reader: Option<JoinHandle<()>>,
    signals: Signals,
    /// Since the call began.
    was_interrupted: Arc<AtomicBool>,
    seer: Seer,
    /// Set if the next answer is to bring others.
    pub habits: Option<Vec<Call>>,
}

impl Server {
    pub fn new(socket: UnixStream, signals: Signals) -> io::Result<Server> {
        let (sender, calls) = mpsc::channel();
        let was_interrupted = Arc::new(AtomicBool::new(false));
        let requests = socket.try_clone()?;
        let flags = signals.clone();
        let noted = was_interrupted.clone();
        let set = move |interrupt: Option<Interrupt>| {
            flags.nudge.store(interrupt.is_some_and(|interrupt| interrupt.is_nudge), SeqCst);
            flags.interrupt.store(interrupt.is_some(), SeqCst);
            noted.store(interrupt.is_some(), SeqCst);
        };
        let reader = std::thread::spawn(move || {
            loop {
                match wire::read(&requests) {
                    Ok(Request::Call { call, habits, interrupt }) => {
                        set(interrupt);
                        let _ = sender.send((call, habits));
                    }
                    Ok(Request::Interrupt(interrupt)) => set(Some(interrupt)),
                    // The session may be running for a debugger that is gone.
                    Err(_) => return set(Some(Interrupt { is_nudge: false })),
                }
            }
        });
        Ok(Server {
            socket,
            calls,
            reader: Some(reader),
            signals,
            was_interrupted,
            seer: Seer::default(),
            habits: None,
        })
    }

    /// `None` once the front end is gone.
    pub fn next(&mut self) -> Option<Call> {
        let call;
        (call, self.habits) = self.calls.recv().ok()?;
        Some(call)
    }

    /// Tells whether the front end is still there.
    pub fn reply(&mut self, session: &mut dyn Debugger, value: Result<ByteBuf>) -> bool {
        let took_interrupt = self.was_interrupted.load(SeqCst) && !self.signals.interrupt.load(SeqCst);
        let foreseen = self.habits.take().map(|habits| self.seer.foresee(session, habits));
        wire::write(&self.socket, &Answer::Returned { value, foreseen, took_interrupt }).is_ok()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.socket.shutdown(Shutdown::Both), self.reader.take().map(JoinHandle::join));
    }
}
