//! Runs a job under its guardian, and passes on its streams.

use super::Link;
use super::confinement::Sandbox;
use super::guardian::{Assignment, descendants, own_command};
use super::registry::Seat;
use crate::protocol::{BLOCK, INPUT_CREDIT, Input, Order, Outlets, Stream, ToHost, ToTarget};
use crate::{TICK, is_readable, tree};
use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use rustix::termios::{self, Winsize};
use serde_bytes::ByteBuf;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::Child;
use std::sync::mpsc;
use warpstep_agent_protocol::wire;
use warpstep_gpu_interface::Exit;

/// More than a pipe holds. So all that was written before a stop goes before it, yet a program that writes on cannot
/// hold the stop back.
const BLOCKS_AT_ONCE: usize = 32;

/// Our end, and the job's.
fn outlet(terminal: Option<(u16, u16)>) -> io::Result<(File, OwnedFd)> {
    let Some((ws_row, ws_col)) = terminal else {
        return io::pipe().map(|(ours, theirs)| (OwnedFd::from(ours).into(), theirs.into()));
    };
    let (ours, theirs) = warpstep_launcher::raw_terminal()?;
    termios::tcsetwinsize(&theirs, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
    Ok((ours.into(), theirs))
}

/// Whether one of the job's threads waits in a `read` of that pipe.
fn is_read(guardian: Pid, pipe: u64) -> bool {
    let reads = |thread: fs::DirEntry| {
        let call = fs::read_to_string(thread.path().join("syscall")).ok()?;
        let descriptor = call.strip_prefix(&format!("{} 0x", libc::SYS_read))?.split(' ').next()?;
        Some(thread.path().join(format!("fd/{}", u32::from_str_radix(descriptor, 16).ok()?)).metadata().ok()?.ino())
    };
    let threads =
        |pid: Pid| fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero())).into_iter().flatten().flatten();
    descendants(guardian).into_iter().flat_map(threads).any(|thread| reads(thread) == Some(pipe))
}

/// When this is dropped, the job and all its processes are gone.
struct Guardian {
    child: Child,
    listener: UnixListener,
    sockets: Vec<UnixStream>,
}

impl Guardian {
    /// Anyone can reach an abstract socket, so other users are turned away.
    fn accept(&mut self) -> Result<UnixStream> {
        loop {
            if !is_readable(&self.listener, TICK) {
                ensure!(self.child.try_wait()?.is_none(), "the job could not be started");
            } else if let (socket, _) = self.listener.accept()?
                && rustix::net::sockopt::socket_peercred(&socket)?.uid == rustix::process::geteuid()
            {
                self.sockets.push(socket.try_clone()?);
                return Ok(socket);
            }
        }
    }
}

impl Drop for Guardian {
    fn drop(&mut self) {
        self.sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        let _ = (rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both), self.child.wait());
    }
}

/// What the thread that hears the host writes to.
struct Inlets {
    guardian: (Pid, UnixStream),
    session: UnixStream,
    sources: UnixStream,
    input: (u64, mpsc::SyncSender<ByteBuf>),
    closed: mpsc::Sender<Stream>,
    declined: mpsc::SyncSender<Vec<u32>>,
}

impl Inlets {
    fn serve(&self, link: &Link) -> Result<()> {
        loop {
            match link.receive()? {
                ToTarget::Bytes(Stream::Session, bytes) if bytes.is_empty() => {
                    _ = self.session.shutdown(Shutdown::Write)
                }
                ToTarget::Bytes(Stream::Session, bytes) => _ = (&self.session).write_all(&bytes),
                ToTarget::Bytes(Stream::Sources, bytes) if bytes.is_empty() => {
                    _ = self.sources.shutdown(Shutdown::Write)
                }
                ToTarget::Bytes(Stream::Sources, bytes) => _ = (&self.sources).write_all(&bytes),
                ToTarget::Bytes(Stream::Input, bytes) => {
                    let is_full = matches!(self.input.1.try_send(bytes), Err(mpsc::TrySendError::Full(_)));
                    ensure!(!is_full, "input comes faster than it may");
                }
                ToTarget::Bytes(stream, _) => _ = self.closed.send(stream),
                ToTarget::HasInput => link.send(ToHost::WantsInput(is_read(self.guardian.0, self.input.0)))?,
                ToTarget::Signal(signal) => _ = wire::write(&self.guardian.1, &signal),
                ToTarget::End => _ = [&self.session, &self.guardian.1].map(|socket| socket.shutdown(Shutdown::Write)),
                ToTarget::Declined(numbers) => _ = self.declined.try_send(numbers),
                _ => bail!("the host is out of step"),
            }
        }
    }
}

/// The variables that the job gets beside the monitor's own. A later one holds over an earlier.
fn environment(order: &Order, work: &std::path::Path) -> Vec<(OsString, OsString)> {
    const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
    let mut environment = order.environment.clone();
    environment.push(("PWD".into(), work.into()));
    if work.join(tree::LIBRARIES).exists() {
        let given = environment.iter().rfind(|(name, _)| name == SEARCH_PATH).map(|(_, value)| value.clone());
        let mut path = OsString::from(work.join(tree::LIBRARIES));
        if let Some(rest) = given.or_else(|| std::env::var_os(SEARCH_PATH)) {
            path.extend([":".into(), rest]);
        }
        environment.push((SEARCH_PATH.into(), path));
    }
    environment
}

/// Returns when all of the job's processes are gone: how it ended, and where the host's [`ToTarget::Declined`] arrives.
pub fn run(
    link: &Link,
    order: &Order,
    outlets: Outlets,
    seat: &Seat,
    sandbox: Option<Sandbox>,
) -> Result<(Exit, mpsc::Receiver<Vec<u32>>)> {
    let work = seat.work();
    let name = format!("warpstep-job-{}", &crate::secret()?[..32]);
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    let (their_input, input) = io::pipe()?;
    let (output, their_output) = outlet(outlets.terminals[0])?;
    let mut outputs = vec![(Stream::Output, output)];
    let mut their_errors = their_output.try_clone()?;
    if !outlets.are_one {
        let errors;
        (errors, their_errors) = outlet(outlets.terminals[1])?;
        outputs.push((Stream::Errors, errors));
    }
    let child = (own_command("monitor-guardian", &name).current_dir(&work))
        .stdin(their_input)
        .stdout(their_output)
        .stderr(their_errors)
        .spawn();
    let mut guardian = Guardian { child: child.context("cannot start the job")?, listener, sockets: Vec::new() };

    seat.update(|own, _| own.guardian = Some(guardian.child.id() as i32))?;
    let lifeline = guardian.accept()?;
    let session = guardian.accept()?;
    let sources = guardian.accept()?;
    let assignment = Assignment { environment: environment(order, &work), is_debugged: order.is_debugged, sandbox };
    wire::write(&lifeline, &assignment)?;
    let started: Result<(), String> = wire::read(&lifeline).context("the job's guardian was killed")?;
    started.map_err(anyhow::Error::msg)?;
    wire::write(&sources, &order.request)?;
    link.send(ToHost::Started(work.display().to_string()))?;

    let input = File::from(OwnedFd::from(input));
    let (blocks, queue) = mpsc::sync_channel(INPUT_CREDIT);
    let (closed, closings) = mpsc::channel();
    let (declined, answers) = mpsc::sync_channel(1);
    let inlets = Inlets {
        guardian: (Pid::from_child(&guardian.child), lifeline.try_clone()?),
        session: session.try_clone()?,
        sources: sources.try_clone()?,
        input: (input.metadata()?.ino(), blocks),
        closed,
        declined,
    };
    let hearing = link.clone();
    let feeding = link.clone();
    std::thread::spawn(move || inlets.serve(&hearing).map_err(|error| hearing.close(error)));
    let manner = order.input;
    std::thread::spawn(move || feed(input, &queue, manner, &feeding));

    let mut sockets = [(Stream::Session, session), (Stream::Sources, sources)]
        .map(|(stream, socket)| (stream, OwnedFd::from(socket).into()))
        .into();
    loop {
        ensure!(link.why_closed().is_none(), "the host has left");
        let all: [&Vec<(Stream, File)>; 2] = [&outputs, &sockets];
        let mut watched: Vec<_> = all.into_iter().flatten().map(|(_, file)| PollFd::new(file, PollFlags::IN)).collect();
        watched.push(PollFd::new(&lifeline, PollFlags::IN));
        let _ = poll(&mut watched, Timespec::try_from(TICK).ok().as_ref());
        let has_ended = is_readable(&lifeline, Default::default());
        closings.try_iter().for_each(|closed| outputs.retain(|(stream, _)| *stream != closed));
        let later = gather(&mut sockets);
        let first = gather(&mut outputs);
        let mut is_quiet = later.is_empty();
        is_quiet &= first.is_empty();
        first.into_iter().chain(later).try_for_each(|message| link.send(message))?;
        if has_ended && is_quiet {
            return Ok((wire::read(&lifeline).context("the job's guardian was killed")?, answers));
        }
    }
}

/// Reads what is there now, and forgets the streams that have ended.
fn gather(streams: &mut Vec<(Stream, File)>) -> Vec<ToHost> {
    let mut messages = Vec::new();
    streams.retain_mut(|(stream, file)| {
        let mut bytes = Vec::new();
        let mut block = [0; BLOCK];
        let mut is_open = true;
        while is_open && bytes.len() < BLOCKS_AT_ONCE * BLOCK && is_readable(&*file, Default::default()) {
            let count = file.read(&mut block).unwrap_or(0);
            bytes.extend(&block[..count]);
            is_open = count > 0;
        }
        messages.extend(bytes.chunks(BLOCK).map(|bytes| ToHost::Bytes(*stream, bytes.to_vec().into())));
        is_open
    });
    messages
}

fn feed(mut input: File, queue: &mpsc::Receiver<ByteBuf>, manner: Input, link: &Link) -> Result<()> {
    let ask = || if manner == Input::Eager { link.send(ToHost::WantsInput(true)) } else { Ok(()) };
    ask()?;
    for (bytes, number) in queue.iter().take_while(|bytes| !bytes.is_empty()).zip(0..) {
        input.write_all(&bytes)?;
        // More is asked for only if the program turns out to read.
        while number == 0 && manner == Input::Eager && rustix::io::ioctl_fionread(&input)? == bytes.len() as u64 {
            ensure!(!link.is_closed_within(TICK / 2), "the host has left");
        }
        (0..if number == 0 { INPUT_CREDIT } else { 1 }).try_for_each(|_| ask())?;
    }
    Ok(())
}
