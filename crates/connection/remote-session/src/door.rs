//! How a debugger reaches a program under `warpstep run`: an abstract socket that is named after that process.

use crate::Remote;
use crate::debugger::{dispatch, encode};
use crate::server::{Server, teller};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use warpstep_agent_protocol::wire;
use warpstep_engine::data::{Message, Stop};
use warpstep_engine::{Error, Result, Session, Signals};

/// Messages differ between versions.
const GREETING: &str = concat!("warpstep ", env!("CARGO_PKG_VERSION"));

fn address(pid: u32) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("warpstep-run-{pid}"))
}

/// Anyone can reach an abstract socket, or take its name.
fn is_own_user(socket: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(socket).is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}

fn parent(pid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    String::from_utf8_lossy(&status).rsplit_once(") ")?.1.split(' ').nth(1)?.parse().ok()
}

impl Remote {
    /// Halts the `warpstep run` that is this process or one of its ancestors. `None` if there is none.
    pub fn attach(pid: u32, interrupt: Arc<AtomicBool>, tell: fn(Message)) -> Option<Result<(Remote, Stop)>> {
        let mut lineage = std::iter::successors(Some(pid), |&pid| parent(pid));
        let socket = lineage.find_map(|pid| UnixStream::connect_addr(&address(pid).ok()?).ok())?;
        let problem = |what: &str| Some(Err(Error(format!("cannot attach to process {pid}: it {what}"))));
        if !is_own_user(&socket) {
            return problem("belongs to another user");
        }
        match wire::read::<String>(&socket) {
            Ok(greeting) if greeting == GREETING => {}
            Ok(greeting) => return problem(&format!("runs under {greeting}; attach with that version")),
            Err(_) => return problem("has a debugger already, or has ended"),
        }
        let remote = Remote::new(socket, Signals { interrupt, ..Signals::default() }, tell, None);
        Some(remote.opening().map(|stop| (remote, stop)))
    }
}

/// Where debuggers come in, one at a time.
pub struct Door {
    visitors: mpsc::Receiver<UnixStream>,
    is_busy: Arc<AtomicBool>,
    interrupt: Arc<AtomicBool>,
}

impl Door {
    /// A debugger that arrives sets `interrupt`.
    pub fn open(interrupt: Arc<AtomicBool>) -> io::Result<Door> {
        let listener = UnixListener::bind_addr(&address(std::process::id())?)?;
        let (sender, visitors) = mpsc::channel();
        let is_busy = Arc::new(AtomicBool::new(false));
        let door = Door { visitors, is_busy: is_busy.clone(), interrupt: interrupt.clone() };
        std::thread::spawn(move || {
            for socket in listener
                .incoming()
                .flatten()
                .filter(|socket| is_own_user(socket) && !is_busy.swap(true, Ordering::SeqCst))
            {
                let _ = sender.send(socket);
                interrupt.store(true, Ordering::SeqCst);
            }
        });
        Ok(door)
    }

    /// Serves the debugger that has arrived, if one has, until it detaches or goes away.
    pub fn serve(&self, session: &mut Session, stop: &Stop) -> io::Result<()> {
        let Ok(socket) = self.visitors.try_recv() else { return Ok(()) };
        let _ = wire::write(&socket, &GREETING);
        let tell = session.admit_debugger(teller(&socket)?);
        let mut server = Server::new(socket, Signals { interrupt: self.interrupt.clone(), ..Signals::default() })?;
        let first = Stop { new_focus: session.focus().ok(), frame: session.frame().ok(), ..stop.clone() };
        let mut is_heard = server.reply(session, Ok(encode(&first)));
        while is_heard && let Some(call) = server.next() {
            let answer = match call.0.as_str() {
                "start" => Err(Error(Session::NOT_OURS.into())),
                "detach" => Ok(encode(&Ok::<_, Error>(()))),
                _ => dispatch(session, &call),
            };
            is_heard = server.reply(session, answer) && call.0 != "detach" && session.is_running();
        }
        drop(server);
        session.forget_debugger(tell);
        self.is_busy.store(false, Ordering::SeqCst);
        Ok(())
    }
}
