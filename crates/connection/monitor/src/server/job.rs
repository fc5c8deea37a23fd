//! Runs a job under its supervisor, and forwards its streams to and from the client.

use super::ServerLink;
use super::registry::Registration;
use super::sandbox::Sandbox;
use super::supervisor::{SupervisorTask, descendants, warpstep_command};
use crate::protocol::{
    BLOCK_BYTES, ClientMessage, INPUT_CREDIT, InputMode, JobSpec, JobStream, OutputLayout, ServerMessage,
};
use crate::{POLL_INTERVAL, is_readable, paths};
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
use warpstep_gpu_interface::ProgramExit;

/// This is more than a pipe holds. So everything that was written before a stop is sent before it, yet a program that
/// keeps writing cannot hold the stop back.
const MAX_BLOCKS_PER_READ: usize = 32;

/// Makes a pipe, or a terminal of this size, for a job's output. Returns the monitor's end and the job's.
fn output_channel(terminal: Option<(u16, u16)>) -> io::Result<(File, OwnedFd)> {
    let Some((ws_row, ws_col)) = terminal else {
        return io::pipe().map(|(reader, writer)| (OwnedFd::from(reader).into(), writer.into()));
    };
    let (reader, writer) = warpstep_system::streams::raw_terminal()?;
    termios::tcsetwinsize(&writer, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 })?;
    Ok((reader.into(), writer))
}

/// Whether one of the job's threads is blocked in a `read` of the pipe with this inode.
fn is_blocked_reading(supervisor: Pid, pipe: u64) -> bool {
    let reads = |thread: fs::DirEntry| {
        let call = fs::read_to_string(thread.path().join("syscall")).ok()?;
        let descriptor = call.strip_prefix(&format!("{} 0x", libc::SYS_read))?.split(' ').next()?;
        Some(thread.path().join(format!("fd/{}", u32::from_str_radix(descriptor, 16).ok()?)).metadata().ok()?.ino())
    };
    let threads =
        |pid: Pid| fs::read_dir(format!("/proc/{}/task", pid.as_raw_nonzero())).into_iter().flatten().flatten();
    descendants(supervisor).into_iter().flat_map(threads).any(|thread| reads(thread) == Some(pipe))
}

/// The monitor's handle on a supervisor. Dropping it ends the job, and waits until all its processes are gone.
struct Supervisor {
    child: Child,
    listener: UnixListener,
    sockets: Vec<UnixStream>,
}

impl Supervisor {
    /// Anyone can reach an abstract socket, so other users are turned away.
    fn accept(&mut self) -> Result<UnixStream> {
        loop {
            if !is_readable(&self.listener, POLL_INTERVAL) {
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

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
        let _ = self.child.wait();
    }
}

/// Passes each message from the client to the part of the running job that it is for.
struct MessageRouter {
    supervisor_pid: Pid,
    /// The socket to the supervisor.
    control: UnixStream,
    session: UnixStream,
    sources: UnixStream,
    /// The inode of the pipe that is the job's standard input.
    input_inode: u64,
    input: mpsc::SyncSender<ByteBuf>,
    /// Gets each output stream that the client can no longer write.
    closed: mpsc::Sender<JobStream>,
    declined: mpsc::SyncSender<Vec<u32>>,
}

impl MessageRouter {
    fn serve(&self, link: &ServerLink) -> Result<()> {
        loop {
            match link.receive()? {
                ClientMessage::Bytes(JobStream::Session, bytes) if bytes.is_empty() => {
                    _ = self.session.shutdown(Shutdown::Write)
                }
                ClientMessage::Bytes(JobStream::Session, bytes) => _ = (&self.session).write_all(&bytes),
                ClientMessage::Bytes(JobStream::Sources, bytes) if bytes.is_empty() => {
                    _ = self.sources.shutdown(Shutdown::Write)
                }
                ClientMessage::Bytes(JobStream::Sources, bytes) => _ = (&self.sources).write_all(&bytes),
                ClientMessage::Bytes(JobStream::Input, bytes) => {
                    let is_full = matches!(self.input.try_send(bytes), Err(mpsc::TrySendError::Full(_)));
                    ensure!(!is_full, "input comes faster than it may");
                }
                ClientMessage::Bytes(stream, _) => _ = self.closed.send(stream),
                ClientMessage::HasInput => {
                    link.send(ServerMessage::WantsInput(is_blocked_reading(self.supervisor_pid, self.input_inode)))?
                }
                ClientMessage::Signal(signal) => _ = wire::write(&self.control, &signal),
                ClientMessage::End => _ = [&self.session, &self.control].map(|socket| socket.shutdown(Shutdown::Write)),
                ClientMessage::Declined(numbers) => _ = self.declined.try_send(numbers),
                _ => bail!("the host is out of step"),
            }
        }
    }
}

/// The variables that the job gets in addition to the monitor's own. If two have one name, the later one wins.
fn environment(spec: &JobSpec, work: &std::path::Path) -> Vec<(OsString, OsString)> {
    const SEARCH_PATH: &str = "LD_LIBRARY_PATH";
    let mut environment: Vec<(OsString, OsString)> =
        spec.environment.iter().map(|(name, value)| (name.0.clone(), value.0.clone())).collect();
    environment.push(("PWD".into(), work.into()));
    if work.join(paths::LIBRARY_FOLDER).exists() {
        let given = environment.iter().rfind(|(name, _)| name == SEARCH_PATH).map(|(_, value)| value.clone());
        let mut path = OsString::from(work.join(paths::LIBRARY_FOLDER));
        if let Some(rest) = given.or_else(|| std::env::var_os(SEARCH_PATH)) {
            path.extend([":".into(), rest]);
        }
        environment.push((SEARCH_PATH.into(), path));
    }
    environment
}

/// Returns once all of the job's processes are gone, with how it ended and the channel on which the client's
/// [`ClientMessage::Declined`] arrives.
pub fn run(
    link: &ServerLink,
    spec: &JobSpec,
    output_layout: OutputLayout,
    registration: &Registration,
    sandbox: Option<Sandbox>,
) -> Result<(ProgramExit, mpsc::Receiver<Vec<u32>>)> {
    let work = registration.work();
    let name = format!("warpstep-job-{}", &crate::random_secret()?[..32]);
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    let (job_input, input) = io::pipe()?;
    let (output, job_output) = output_channel(output_layout.terminals[0])?;
    let mut outputs = vec![(JobStream::Output, output)];
    let mut job_errors = job_output.try_clone()?;
    if !output_layout.are_same_file {
        let errors;
        (errors, job_errors) = output_channel(output_layout.terminals[1])?;
        outputs.push((JobStream::Errors, errors));
    }
    let child = (warpstep_command("monitor-guardian", &name).current_dir(&work))
        .stdin(job_input)
        .stdout(job_output)
        .stderr(job_errors)
        .spawn();
    let mut supervisor = Supervisor { child: child.context("cannot start the job")?, listener, sockets: Vec::new() };

    registration.update(|record, _| record.supervisor = Some(supervisor.child.id() as i32))?;
    let control = supervisor.accept()?;
    let session = supervisor.accept()?;
    let sources = supervisor.accept()?;
    let task = SupervisorTask { environment: environment(spec, &work), is_debugged: spec.is_debugged, sandbox };
    wire::write(&control, &task)?;
    let started: Result<(), String> = wire::read(&control).context("the job's guardian was killed")?;
    started.map_err(anyhow::Error::msg)?;
    wire::write(&sources, &spec.request)?;
    link.send(ServerMessage::Started(work.display().to_string()))?;

    let input = File::from(OwnedFd::from(input));
    let (blocks, queue) = mpsc::sync_channel(INPUT_CREDIT);
    let (closed, closed_streams) = mpsc::channel();
    let (declined, answers) = mpsc::sync_channel(1);
    let router = MessageRouter {
        supervisor_pid: Pid::from_child(&supervisor.child),
        control: control.try_clone()?,
        session: session.try_clone()?,
        sources: sources.try_clone()?,
        input_inode: input.metadata()?.ino(),
        input: blocks,
        closed,
        declined,
    };
    let router_link = link.clone();
    let input_link = link.clone();
    std::thread::spawn(move || router.serve(&router_link).map_err(|error| router_link.close(error)));
    let input_mode = spec.input;
    std::thread::spawn(move || write_input(input, &queue, input_mode, &input_link));

    let mut sockets = [(JobStream::Session, session), (JobStream::Sources, sources)]
        .map(|(stream, socket)| (stream, OwnedFd::from(socket).into()))
        .into();
    loop {
        ensure!(link.close_reason().is_none(), "the host has left");
        let all: [&Vec<(JobStream, File)>; 2] = [&outputs, &sockets];
        let mut watched: Vec<_> = all.into_iter().flatten().map(|(_, file)| PollFd::new(file, PollFlags::IN)).collect();
        watched.push(PollFd::new(&control, PollFlags::IN));
        let _ = poll(&mut watched, Timespec::try_from(POLL_INTERVAL).ok().as_ref());
        let has_ended = is_readable(&control, Default::default());
        closed_streams.try_iter().for_each(|closed| outputs.retain(|(stream, _)| *stream != closed));
        // The sockets are read first but sent last, so that all output from before a stop arrives before the stop.
        let socket_messages = read_available(&mut sockets);
        let output_messages = read_available(&mut outputs);
        let is_quiet = socket_messages.is_empty() && output_messages.is_empty();
        output_messages.into_iter().chain(socket_messages).try_for_each(|message| link.send(message))?;
        if has_ended && is_quiet {
            return Ok((wire::read(&control).context("the job's guardian was killed")?, answers));
        }
    }
}

/// Reads without blocking, and removes the streams that have ended.
fn read_available(streams: &mut Vec<(JobStream, File)>) -> Vec<ServerMessage> {
    let mut messages = Vec::new();
    streams.retain_mut(|(stream, file)| {
        let mut bytes = Vec::new();
        let mut block = [0; BLOCK_BYTES];
        let mut is_open = true;
        while is_open && bytes.len() < MAX_BLOCKS_PER_READ * BLOCK_BYTES && is_readable(&*file, Default::default()) {
            let count = file.read(&mut block).unwrap_or(0);
            bytes.extend(&block[..count]);
            is_open = count > 0;
        }
        messages.extend(bytes.chunks(BLOCK_BYTES).map(|bytes| ServerMessage::Bytes(*stream, bytes.to_vec().into())));
        is_open
    });
    messages
}

fn write_input(
    mut input: File,
    queue: &mpsc::Receiver<ByteBuf>,
    input_mode: InputMode,
    link: &ServerLink,
) -> Result<()> {
    let request_block =
        || if input_mode == InputMode::Eager { link.send(ServerMessage::WantsInput(true)) } else { Ok(()) };
    request_block()?;
    for (bytes, number) in queue.iter().take_while(|bytes| !bytes.is_empty()).zip(0..) {
        input.write_all(&bytes)?;
        // More input is requested only once the program has read some of the first block.
        while number == 0 && input_mode == InputMode::Eager && rustix::io::ioctl_fionread(&input)? == bytes.len() as u64
        {
            ensure!(!link.is_closed_within(POLL_INTERVAL / 2), "the host has left");
        }
        (0..if number == 0 { INPUT_CREDIT } else { 1 }).try_for_each(|_| request_block())?;
    }
    Ok(())
}
