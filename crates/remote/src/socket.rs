//! Both ends of the connection, over an abstract socket that is named after the process of `warpstep run`.

use crate::debugger::dispatch;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use warpstep_commands::wire;
use warpstep_engine::data::{Message, Stop};
use warpstep_engine::{Error, Result, Session};

const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
/// Messages differ between versions.
const GREETING: &str = concat!("warpstep ", env!("CARGO_PKG_VERSION"));

#[derive(Serialize, Deserialize)]
enum Request {
    Call(String, ByteBuf),
    Interrupt,
}

#[derive(Serialize, Deserialize)]
enum Answer {
    Returned(ByteBuf),
    Message(Message),
}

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

pub struct Remote {
    socket: UnixStream,
    interrupt: Arc<AtomicBool>,
    tell: fn(Message),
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
        let remote = Remote { socket, interrupt, tell };
        Some(remote.answer().map(|stop| (remote, stop)))
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, name: &str, arguments: &impl Serialize) -> Result<T> {
        let arguments = postcard::to_stdvec(arguments).map_err(|_| gone())?;
        wire::write(&self.socket, &Request::Call(name.into(), arguments.into())).map_err(|_| gone())?;
        self.answer()
    }

    fn answer<T: DeserializeOwned>(&self) -> Result<T> {
        loop {
            if poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&TICK)) == Ok(1) {
                match wire::read(&self.socket).map_err(|_| gone())? {
                    Answer::Returned(bytes) => return postcard::from_bytes(&bytes).map_err(|_| gone()),
                    Answer::Message(message) => (self.tell)(message),
                }
            }
            if self.interrupt.swap(false, Ordering::Relaxed) {
                wire::write(&self.socket, &Request::Interrupt).map_err(|_| gone())?;
            }
        }
    }
}

fn gone() -> Error {
    Error("The program is no longer attached.".into())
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
        let ((sender, visitors), is_busy) = (mpsc::channel(), Arc::new(AtomicBool::new(false)));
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
        let (messages, requests, interrupt) = (socket.try_clone()?, socket.try_clone()?, self.interrupt.clone());
        let (sender, calls) = mpsc::channel();
        let reader = std::thread::spawn(move || {
            loop {
                match wire::read(&requests) {
                    Ok(Request::Call(name, arguments)) => {
                        interrupt.store(false, Ordering::SeqCst);
                        let _ = sender.send((name, arguments));
                    }
                    Ok(Request::Interrupt) => interrupt.store(true, Ordering::SeqCst),
                    // The session may be running for a debugger that is gone.
                    Err(_) => return interrupt.store(true, Ordering::SeqCst),
                }
            }
        });
        let tell =
            session.admit_debugger(Box::new(move |message| drop(wire::write(&messages, &Answer::Message(message)))));
        let reply = |answer: postcard::Result<Vec<u8>>| {
            wire::write(&socket, &Answer::Returned(answer.map_err(io::Error::other)?.into()))
        };
        let first = Stop { new_focus: session.focus().ok(), frame: session.frame().ok(), ..stop.clone() };
        let mut is_heard = wire::write(&socket, &GREETING).and_then(|()| reply(postcard::to_stdvec(&first))).is_ok();
        while is_heard && let Ok((name, arguments)) = calls.recv() {
            is_heard = match name.as_str() {
                "start" => reply(postcard::to_stdvec(&Err::<Stop, _>(Error(Session::NOT_OURS.into())))).is_ok(),
                "detach" => {
                    let _ = reply(postcard::to_stdvec(&Ok::<_, Error>(())));
                    false
                }
                _ => reply(dispatch(session, &name, &arguments)).is_ok() && session.is_running(),
            };
        }
        let _ = (socket.shutdown(std::net::Shutdown::Both), reader.join());
        session.forget_debugger(tell);
        self.is_busy.store(false, Ordering::SeqCst);
        Ok(())
    }
}
