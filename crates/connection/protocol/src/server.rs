//! The session's side of a connection to a front end in another process.

use crate::data::{SessionEvent, Stop};
use crate::debugger::{Debugger, Reply, Request};
use crate::message::{Connection, FrontEndMessage, Interrupt, SessionMessage};
use crate::prefetch::Prefetcher;
use crate::{Error, InterruptFlags, Result, framing};
use std::io::{self, BufReader, Write};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;
use tracing::debug;

/// How long prefetching may delay a reply.
const PREFETCH_BUDGET: Duration = Duration::from_millis(40);

/// Returns a handler for a session's events that sends them to the client. `writer` is a second handle on the server's
/// connection, so the handler must not be called while a reply is sent.
pub fn event_sender(mut writer: Box<dyn Write + Send>) -> Box<dyn FnMut(SessionEvent) + Send> {
    Box::new(move |event| drop(framing::write(&mut writer, &SessionMessage::Event(event))))
}

/// Receives a [`crate::Client`]'s requests and sends their replies. A thread reads the connection, so that an interrupt
/// arrives while the session is busy.
pub struct SessionServer {
    writer: Box<dyn Write>,
    /// Each request comes with what is to be prefetched after it.
    requests: mpsc::Receiver<(Request, Option<Vec<Request>>)>,
    reader: Option<JoinHandle<()>>,
    flags: InterruptFlags,
    /// Whether the client has sent an interrupt with the current request, or since.
    was_interrupted: Arc<AtomicBool>,
    prefetcher: Prefetcher,
    /// What the client wants prefetched with the next reply.
    prefetch: Option<Vec<Request>>,
}

impl SessionServer {
    /// `flags` are the session's. The server sets them when the client interrupts or goes away.
    pub fn new(connection: Connection, flags: InterruptFlags) -> SessionServer {
        let (sender, requests) = mpsc::channel();
        let was_interrupted = Arc::new(AtomicBool::new(false));
        let set_interrupt = {
            let flags = flags.clone();
            let was_interrupted = was_interrupted.clone();
            move |interrupt: Option<Interrupt>| {
                flags.transparent.store(interrupt.is_some_and(|interrupt| interrupt.is_transparent), SeqCst);
                flags.interrupt.store(interrupt.is_some(), SeqCst);
                was_interrupted.store(interrupt.is_some(), SeqCst);
            }
        };
        let mut reader = BufReader::new(connection.reader);
        let reader = std::thread::spawn(move || {
            loop {
                match framing::read(&mut reader) {
                    Ok(FrontEndMessage::Request { request, prefetch, interrupt }) => {
                        debug!(request = request.name(), "received a request");
                        set_interrupt(interrupt);
                        let _ = sender.send((request, prefetch));
                    }
                    Ok(FrontEndMessage::Interrupt(interrupt)) => {
                        debug!(?interrupt, "received an interrupt");
                        set_interrupt(Some(interrupt));
                    }
                    Err(error) => {
                        debug!(%error, "the connection to the front end has ended");
                        // The program may be running for a front end that is gone.
                        return set_interrupt(Some(Interrupt { is_transparent: false }));
                    }
                }
            }
        });
        SessionServer {
            writer: connection.writer,
            requests,
            reader: Some(reader),
            flags,
            was_interrupted,
            prefetcher: Prefetcher::new(PREFETCH_BUDGET),
            prefetch: None,
        }
    }

    /// Tells a client that no session could be opened for it.
    pub fn refuse(writer: &mut dyn Write, error: Error) -> io::Result<()> {
        framing::write(
            writer,
            &SessionMessage::Reply { reply: Err(error).into(), prefetched: None, took_interrupt: false },
        )
    }

    /// Sends the first message, and returns whether the client is still there. `prefetches` must be set only for a
    /// client that prefetches too, since no other would ever drop those replies.
    pub fn open(&mut self, session: &mut dyn Debugger, first_stop: Option<Stop>, prefetches: bool) -> bool {
        self.prefetch = prefetches.then(Vec::new);
        self.reply(session, Ok(Reply::Opened(first_stop)))
    }

    /// Waits for a request. Returns `None` once the client is gone.
    pub fn next_request(&mut self) -> Option<Request> {
        let (request, prefetch) = self.requests.recv().ok()?;
        self.prefetch = prefetch;
        Some(request)
    }

    /// Replies to the last request, and returns whether the client is still there.
    pub fn reply(&mut self, session: &mut dyn Debugger, reply: Result<Reply>) -> bool {
        let took_interrupt = self.was_interrupted.load(SeqCst) && !self.flags.interrupt.load(SeqCst);
        let prefetched = self.prefetch.take().map(|wanted| self.prefetcher.prefetch(session, wanted));
        debug!(prefetched = prefetched.as_ref().map_or(0, Vec::len), "sending a reply");
        let message = SessionMessage::Reply { reply: reply.into(), prefetched, took_interrupt };
        framing::write(&mut self.writer, &message).is_ok()
    }
}

impl Drop for SessionServer {
    /// Closes the connection and waits for the reading thread, so that it cannot set the session's flags later.
    fn drop(&mut self) {
        self.writer = Box::new(io::sink());
        let _ = self.reader.take().map(JoinHandle::join);
    }
}
