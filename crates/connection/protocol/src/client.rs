//! The front end's side of a connection to a session in another process.

use crate::data::{SessionEvent, Stop};
use crate::debugger::{Reply, Request, RequestHandler};
use crate::message::{Connection, FrontEndMessage, Interrupt, SessionMessage};
use crate::prefetch::ReplyCache;
use crate::{Error, InterruptFlags, Result, framing};
use std::cell::RefCell;
use std::io::{BufReader, ErrorKind, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::Duration;
use tracing::debug;

/// How often a waiting client looks for an interrupt to pass on.
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// The bound slows down a session that prints faster than the front end can show it.
const MAX_QUEUED_MESSAGES: usize = 256;

/// Whether the user is waiting for a reply. Only then does a remote program get input, or is a dead link given up.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitState {
    Begun,
    Interrupted,
    Over,
}

/// A [`crate::Debugger`] that sends each call to a [`crate::SessionServer`].
pub struct Client {
    writer: RefCell<Box<dyn Write>>,
    messages: Receiver<Result<SessionMessage>>,
    is_closed: Arc<AtomicBool>,
    flags: InterruptFlags,
    on_event: fn(SessionEvent),
    /// This may own the link, so it is dropped after the writer, whose closing ends the session.
    on_wait: Option<Box<dyn Fn(WaitState)>>,
    prefetches: bool,
    cache: RefCell<ReplyCache>,
}

impl Client {
    /// Setting the interrupt of `flags` interrupts the session, as it would in one process.
    pub fn new(connection: Connection, flags: InterruptFlags, on_event: fn(SessionEvent)) -> Client {
        let (sender, messages) = sync_channel(MAX_QUEUED_MESSAGES);
        let is_closed = Arc::new(AtomicBool::new(false));
        let has_ended = is_closed.clone();
        let mut reader = BufReader::new(connection.reader);
        std::thread::spawn(move || {
            let error = loop {
                match framing::read(&mut reader).map(|message| sender.send(Ok(message))) {
                    Ok(Ok(())) => {}
                    Ok(Err(_)) => return,
                    Err(error) => break error,
                }
            };
            debug!(%error, "the connection to the session has ended");
            has_ended.store(true, SeqCst);
            if error.kind() == ErrorKind::InvalidData {
                let _ = sender.send(Err(Error::other_build()));
            }
        });
        let writer = RefCell::new(connection.writer);
        let cache = RefCell::default();
        Client { writer, messages, is_closed, flags, on_event, on_wait: None, prefetches: false, cache }
    }

    /// Turns prefetching on, for a session on another machine. `on_wait` is told when the user waits for it.
    pub fn over_slow_link(self, on_wait: Box<dyn Fn(WaitState)>) -> Client {
        Client { on_wait: Some(on_wait), prefetches: true, ..self }
    }

    /// Waits for the server's first message. A program that exists already comes with its first stop.
    pub fn wait_until_open(&self) -> Result<Option<Stop>> {
        match self.receive_reply(None).ok_or_else(Error::disconnected)?? {
            Reply::Opened(stop) => Ok(stop),
            _ => Err(Error::other_build()),
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// The reply to a request, if it has been prefetched since the session last changed.
    pub fn cached(&self, request: &Request) -> Option<Reply> {
        self.cache.borrow().get(request)
    }

    /// Makes a request. Returns `None` if the connection is lost.
    pub fn exchange(&self, request: Request) -> Option<Result<Reply>> {
        self.cache.borrow_mut().remember(&request);
        if let Some(reply) = self.cached(&request).filter(|_| !self.is_closed()) {
            debug!(request = request.name(), "using a prefetched reply");
            return Some(Ok(reply));
        }
        let prefetch = (self.prefetches && request.effect().changes_session())
            .then(|| self.cache.borrow_mut().requests_to_prefetch(&request));
        let interrupt = self.take_interrupt();
        debug!(request = request.name(), "sending a request");
        self.send(&FrontEndMessage::Request { request, prefetch, interrupt })?;
        self.receive_reply(interrupt)
    }

    fn send(&self, message: &FrontEndMessage) -> Option<()> {
        framing::write(&mut **self.writer.borrow_mut(), message).ok()
    }

    fn report(&self, state: WaitState) {
        if let Some(on_wait) = &self.on_wait {
            on_wait(state);
        }
    }

    fn take_interrupt(&self) -> Option<Interrupt> {
        self.flags
            .interrupt
            .swap(false, SeqCst)
            .then(|| Interrupt { is_transparent: self.flags.transparent.load(SeqCst) })
    }

    /// `interrupt` is the one that went with the request.
    fn receive_reply(&self, interrupt: Option<Interrupt>) -> Option<Result<Reply>> {
        self.report(WaitState::Begun);
        let reply = self.relay_until_reply(interrupt.is_some());
        self.report(WaitState::Over);
        reply
    }

    /// Passes events to the front end and interrupts to the session, until the reply comes.
    fn relay_until_reply(&self, mut has_interrupted: bool) -> Option<Result<Reply>> {
        loop {
            match self.messages.recv_timeout(POLL_INTERVAL) {
                Ok(Ok(SessionMessage::Reply { reply, prefetched, took_interrupt })) => {
                    debug!(prefetched = prefetched.as_ref().map_or(0, Vec::len), "received a reply");
                    if let Some(prefetched) = prefetched {
                        self.cache.borrow_mut().replace(prefetched);
                    }
                    // An interrupt that came too late for this request is kept for the next, as in one process.
                    self.flags.interrupt.fetch_or(has_interrupted && !took_interrupt, SeqCst);
                    return Some(*reply);
                }
                Ok(Ok(SessionMessage::Event(event))) => {
                    debug!("received an event");
                    (self.on_event)(event);
                }
                Ok(Err(error)) => return Some(Err(error)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return None,
            }
            if let Some(interrupt) = self.take_interrupt() {
                debug!(?interrupt, "sending an interrupt");
                has_interrupted = true;
                self.report(WaitState::Interrupted);
                self.send(&FrontEndMessage::Interrupt(interrupt))?;
            }
        }
    }
}

impl RequestHandler for Client {
    fn handle(&self, request: Request) -> Result<Reply> {
        self.exchange(request).ok_or_else(Error::disconnected)?
    }
}
