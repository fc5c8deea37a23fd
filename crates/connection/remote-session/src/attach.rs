//! How a debugger attaches to a program under `warpstep run`: through an abstract socket that is named after the
//! process of `warpstep run`.

use crate::socket::{connection, event_sender};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use warpstep_protocol::{
    Client, Debugger, Error, InterruptFlags, Reply, Request, Result, SessionEvent, SessionServer, Stop,
};
use warpstep_protocol::{dispatch, framing};
use warpstep_system::sockets::LocalSocket;

/// The listener sends this first, since the messages that follow differ between versions.
const GREETING: &str = concat!("warpstep ", env!("CARGO_PKG_VERSION"));

fn address(pid: u32) -> String {
    format!("warpstep-run-{pid}")
}

fn parent(pid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&status).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

/// Attaches to the `warpstep run` that is the process `pid` or one of its ancestors, and stops its program. Returns
/// `None` if there is no such process.
pub fn attach(pid: u32, interrupt: Arc<AtomicBool>, on_event: fn(SessionEvent)) -> Result<Option<(Client, Stop)>> {
    let ancestors = std::iter::successors(Some(pid), |&pid| parent(pid));
    let refusal = |why: &str| Error(format!("cannot attach to process {pid}: {why}"));
    let is_there =
        |result: &io::Result<_>| result.as_ref().err().is_none_or(|it| it.kind() == io::ErrorKind::PermissionDenied);
    let Some(socket) = ancestors.map(|pid| warpstep_launcher::connect(&address(pid))).find(is_there) else {
        return Ok(None);
    };
    let mut socket = socket.map_err(|_| refusal("it belongs to another user"))?;
    match framing::read::<String>(&mut socket) {
        Ok(greeting) if greeting == GREETING => {}
        Ok(greeting) => return Err(refusal(&format!("it runs under {greeting}; attach with that version"))),
        Err(_) => return Err(refusal("it has a debugger already, or has ended")),
    }
    let connection = connection(socket).map_err(|error| refusal(&error.to_string()))?;
    let client = Client::new(connection, InterruptFlags { interrupt, ..InterruptFlags::default() }, on_event);
    let stop = client.wait_until_open()?.ok_or_else(|| refusal("it did not stop"))?;
    Ok(Some((client, stop)))
}

/// Accepts debuggers that attach to this process, one at a time.
pub struct AttachListener {
    arrivals: mpsc::Receiver<LocalSocket>,
    /// Whether a debugger is attached or waits to be accepted. Meanwhile, others are turned away.
    is_busy: Arc<AtomicBool>,
    interrupt: Arc<AtomicBool>,
}

impl AttachListener {
    /// `interrupt` is the session's flag. It is set when a debugger connects.
    pub fn open(interrupt: Arc<AtomicBool>) -> io::Result<AttachListener> {
        let socket = warpstep_launcher::listen_as(&address(std::process::id()))?;
        let (sender, arrivals) = mpsc::channel();
        let is_busy = Arc::new(AtomicBool::new(false));
        let listener = AttachListener { arrivals, is_busy: is_busy.clone(), interrupt: interrupt.clone() };
        std::thread::spawn(move || {
            for (debugger, _) in std::iter::repeat_with(|| warpstep_launcher::accept(&socket)).flatten() {
                if !is_busy.swap(true, SeqCst) {
                    let _ = sender.send(debugger);
                    interrupt.store(true, SeqCst);
                }
            }
        });
        Ok(listener)
    }

    /// The debugger that has connected, if one has. This does not wait.
    pub fn accept(&self) -> Option<AttachedDebugger<'_>> {
        let mut socket = self.arrivals.try_recv().ok()?;
        tracing::debug!("a debugger has attached");
        let _ = framing::write(&mut socket, &GREETING);
        Some(AttachedDebugger { socket, listener: self })
    }
}

/// The connection to an attached debugger. Once it is dropped, the next debugger may attach.
pub struct AttachedDebugger<'a> {
    socket: LocalSocket,
    listener: &'a AttachListener,
}

impl AttachedDebugger<'_> {
    /// A handler for the session's events that sends them to this debugger.
    pub fn event_sender(&self) -> io::Result<Box<dyn FnMut(SessionEvent) + Send>> {
        event_sender(&self.socket)
    }

    /// Serves the debugger until it detaches or goes away, or the program ends. `stop` is where the program is.
    pub fn serve(&self, session: &mut dyn Debugger, stop: &Stop) -> io::Result<()> {
        let flags = InterruptFlags { interrupt: self.listener.interrupt.clone(), ..InterruptFlags::default() };
        let mut server = SessionServer::new(connection(self.socket.try_clone()?)?, flags);
        let first_stop = Stop { new_focus: session.focus().ok(), frame: session.frame().ok(), ..stop.clone() };
        let mut is_attached = server.open(session, Some(first_stop), false);
        while is_attached && let Some(request) = server.next_request() {
            let reply = match request {
                Request::Start { .. } => Err(Error::not_started_here()),
                // The session stays with its program, which `warpstep run` then continues.
                Request::Detach {} => Ok(Reply::Detach(Ok(()))),
                _ => Ok(dispatch(session, &request)),
            };
            is_attached = server.reply(session, reply) && request != (Request::Detach {}) && session.is_running();
        }
        Ok(())
    }
}

impl Drop for AttachedDebugger<'_> {
    fn drop(&mut self) {
        self.listener.is_busy.store(false, SeqCst);
    }
}
