//! The real [`Port`]: the helper process, and the program that it debugs.

use crate::callers::{Callers, Stack};
use crate::helper::{Answer, Driver, Order};
use crate::looks::Looks;
use crate::port::{Call, Port, Reply, Request, Response};
use crate::system::kill;
use crate::{Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process_group};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use warpstep_agent_protocol::{Announcement, HARDWARE_VARIABLE, Hold, Replacement, wire};
use warpstep_gpu_interface::Exit;
use warpstep_launcher::{Program, is_alive};

/// How often a wait looks for Ctrl-C and for the program's exit.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const IDLE: Duration = Duration::from_millis(500);
/// A helper that takes longer than this over anything but a step is stuck.
const PATIENCE: Duration = Duration::from_secs(40);

/// A helper process that has opened the Debugger API.
pub struct Helper {
    child: Child,
    socket: UnixStream,
    pub driver: Driver,
    has_events: bool,
    is_stuck: bool,
}

fn lost() -> Error {
    Error("the driver's debugger has crashed or hangs; use `kill`, and run again".into())
}

impl Helper {
    /// `command` must end up in [`crate::serve_as_helper`].
    pub fn open(mut command: Command) -> Result<Helper> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(PATIENCE))?;
        // In a group of its own, it outlives a signal to warpstep's.
        let mut child = command.stdin(OwnedFd::from(theirs)).process_group(0).spawn()?;
        drop(command);
        match wire::read(&socket) {
            Ok(Answer::Opened(Ok(driver))) => Ok(Helper { child, socket, driver, has_events: false, is_stuck: false }),
            answer => {
                let _ = (kill_process_group(Pid::from_child(&child), Signal::KILL), child.wait());
                Err(if let Ok(Answer::Opened(Err(error))) = answer { error } else { lost() })
            }
        }
    }

    /// Tells whether the program's state will be reported before an event says that it is ready.
    pub fn start(&mut self, pid: Option<u32>) -> Result<bool> {
        let Answer::Started(result) = self.ask(&Order::Start(pid))? else { return Err(lost()) };
        result
    }

    fn tell(&self, order: &Order) -> Result {
        wire::write(&self.socket, order).map_err(|_| lost())
    }

    /// `None` for news of events.
    fn receive(&mut self) -> Result<Option<Answer>> {
        let answer = wire::read(&self.socket).inspect_err(|_| self.is_stuck = true).map_err(|_| lost())?;
        self.has_events |= matches!(answer, Answer::Wake);
        Ok(Some(answer).filter(|answer| !matches!(answer, Answer::Wake)))
    }

    fn ask(&mut self, order: &Order) -> Result<Answer> {
        if self.is_stuck {
            return Err(lost());
        }
        self.tell(order)?;
        loop {
            match self.receive()? {
                None | Some(Answer::Stepped(_)) => {}
                Some(answer) => return Ok(answer),
            }
        }
    }

    fn carry_out(&mut self, order: &Order) -> Result {
        let Answer::Done(result) = self.ask(order)? else { return Err(lost()) };
        result
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let began = Instant::now();
        while !self.is_stuck && began.elapsed() < PATIENCE && matches!(self.child.try_wait(), Ok(None)) {
            std::thread::sleep(Duration::from_millis(1));
        }
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = (kill_process_group(Pid::from_child(&self.child), Signal::KILL), self.child.wait());
        }
    }
}

pub struct Process {
    /// Unless we attached to it. With the file in which its agent finds the [`Announcement`], and answers.
    program: Option<(Program, Callers)>,
    helper: Helper,
    pid: u32,
    interrupt: Arc<AtomicBool>,
    /// A thread of the program waits until this is closed.
    held: Option<UnixStream>,
    looks: Looks,
    /// When a wait began that a look has interrupted.
    waiting_since: Option<Instant>,
    output: Option<File>,
    /// It was attached to before it used the GPU, so no event will say that it is ready.
    is_ready: bool,
}

impl Process {
    pub fn launch(
        mut helper: Helper,
        mut command: Command,
        agent_library: &[u8],
        replacements: Vec<Replacement>,
        catches_output: bool,
        interrupt: Arc<AtomicBool>,
    ) -> Result<Process> {
        let Driver { version: [.., revision], capabilities, client } = helper.driver;
        let announcement = Announcement { parent: std::process::id(), client, revision, capabilities, replacements };
        let mut file = tempfile::tempfile()?;
        file.write_all(&postcard::to_stdvec(&announcement).map_err(std::io::Error::other)?)?;
        command.env(HARDWARE_VARIABLE, format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
        let mut output = None;
        if catches_output {
            let caught = tempfile::NamedTempFile::new()?;
            command.stdout(caught.as_file().try_clone()?).stderr(caught.as_file().try_clone()?);
            output = Some(caught.reopen()?);
        }
        // The program waits for its debugger, and this order is half a second faster than the other.
        let program = Program::start(command, &[agent_library], true)?;
        helper.start(None)?;
        Ok(Process {
            pid: program.id(),
            program: Some((program, Callers::new(file)?)),
            helper,
            interrupt,
            held: None,
            looks: Looks::new(Instant::now()),
            waiting_since: None,
            output,
            is_ready: false,
        })
    }

    pub fn attach(pid: u32, open: fn() -> Result<Helper>, interrupt: Arc<AtomicBool>) -> Result<Process> {
        if !is_alive(pid as i32) {
            return Err(Error(format!("there is no process {pid}")));
        }
        let mut helper =
            open().map_err(|error| Error(format!("process {pid} is not under `warpstep run`, and {error}")))?;
        let has_state = helper.start(Some(pid))?;
        let looks = Looks::new(Instant::now());
        Ok(Process {
            program: None,
            helper,
            pid,
            interrupt,
            held: None,
            looks,
            waiting_since: None,
            output: None,
            is_ready: !has_state,
        })
    }

    fn exit(&mut self) -> Option<Exit> {
        match &mut self.program {
            Some((program, _)) => program.exit(),
            None => (!is_alive(self.pid as i32)).then_some(Exit::Unknown),
        }
    }

    /// Waits a moment for the helper, or for a thread of the program. Tells whether the helper has spoken.
    fn pause(&self, hears_calls: bool) -> bool {
        let mut watched = vec![PollFd::new(&self.helper.socket, PollFlags::IN)];
        watched.extend(
            self.program
                .iter()
                .filter(|_| hears_calls)
                .map(|(program, _)| PollFd::new(&program.listener, PollFlags::IN)),
        );
        poll(&mut watched, Some(&TICK)).is_ok() && !watched[0].revents().is_empty()
    }

    fn wait(&mut self) -> Result<Response> {
        let began = self.waiting_since.take().unwrap_or_else(Instant::now);
        loop {
            if std::mem::take(&mut self.is_ready) {
                return Ok(Response::Attached);
            }
            // gdb also interrupts us when the program has exited, and halting its GPU would then fail.
            let is_interrupted = self.interrupt.swap(false, Ordering::Relaxed);
            if let Some(exit) = self.exit() {
                let has_missed_look = std::mem::take(&mut self.looks.is_due);
                return Ok(if has_missed_look { Response::MissedLook } else { Response::Exited(exit) });
            }
            if is_interrupted {
                return Ok(Response::Interrupted);
            }
            if std::mem::take(&mut self.helper.has_events) {
                return Ok(Response::Done);
            }
            if self.looks.is_due && self.looks.can_afford(Instant::now()) {
                return Ok(self.begin_look(None, began));
            }
            if began.elapsed() > IDLE {
                // A program that we attached to has no agent to tell of its waits.
                self.looks.is_due |= self.program.is_none();
                return Ok(Response::Idle);
            }
            if self.pause(true) {
                self.helper.receive()?;
            } else if let Some((socket, _)) = self.program.as_ref().and_then(|(program, _)| program.accept())
                && let Ok(why) = wire::read(&socket)
            {
                match why {
                    Hold::FailedCall { call, error } => {
                        self.held = Some(socket);
                        return Ok(Response::CallFailed { call, error });
                    }
                    Hold::Waited if !self.looks.can_afford(Instant::now()) => self.looks.is_due = true,
                    Hold::Waited | Hold::Ending => return Ok(self.begin_look(Some(socket), began)),
                }
            }
        }
    }

    fn begin_look(&mut self, held: Option<UnixStream>, waiting_since: Instant) -> Response {
        self.waiting_since = Some(waiting_since);
        self.held = held;
        self.looks.begin(Instant::now());
        Response::LookForFault
    }

    fn step(&mut self, call: Call) -> Result<Response> {
        self.helper.tell(&Order::Step(call))?;
        loop {
            if self.pause(false) {
                if let Some(Answer::Stepped(reply)) = self.helper.receive()? {
                    return Ok(Response::Reply(reply));
                }
            } else if let Some(exit) = self.exit() {
                self.helper.is_stuck = true;
                return Ok(Response::Exited(exit));
            } else if self.interrupt.swap(false, Ordering::Relaxed) {
                self.helper.carry_out(&Order::Rescue).inspect_err(|_| self.helper.is_stuck = true)?;
                return Ok(Response::Interrupted);
            }
        }
    }

    fn host_memory(&self) -> std::io::Result<File> {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", self.pid))
    }

    fn serve(&mut self, request: Request) -> Result<Response> {
        let reply = |result: std::io::Result<()>, bytes: Vec<u8>| {
            Ok(Response::Reply(Reply { status: result.is_err().into(), outputs: vec![bytes.into()] }))
        };
        match request {
            Request::Call(_) => return Err(Error("calls cannot be mixed with other requests".into())),
            Request::Step(call) => return self.step(call),
            Request::Wait => return self.wait(),
            Request::ReadHost(address, size) => {
                let mut bytes = vec![0; size as usize];
                return reply(self.host_memory().and_then(|memory| memory.read_exact_at(&mut bytes, address)), bytes);
            }
            Request::WriteHost(address, bytes) => {
                return reply(self.host_memory().and_then(|memory| memory.write_all_at(&bytes, address)), Vec::new());
            }
            Request::Release => {
                self.held = None;
                self.looks.end(Instant::now());
            }
            Request::CompleteAttach => self.helper.carry_out(&Order::CompleteAttach)?,
            Request::Condemn => self.helper.tell(&Order::Condemn)?,
            Request::Kill if self.exit().is_none() => {
                kill(self.pid);
                let began = Instant::now();
                while self.exit().is_none() && began.elapsed() < PATIENCE {
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
            Request::Kill => {}
        }
        Ok(Response::Done)
    }
}

impl Port for Process {
    fn process_id(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn callers(&mut self, thread: u32) -> Option<Stack> {
        self.program.as_mut()?.1.ask(self.pid, thread)
    }

    fn exchange(&mut self, requests: Vec<Request>) -> Result<Vec<Response>> {
        if !requests.iter().all(|request| matches!(request, Request::Call(_))) {
            return requests.into_iter().map(|request| self.serve(request)).collect();
        }
        let calls = requests
            .into_iter()
            .filter_map(|request| if let Request::Call(call) = request { Some(call) } else { None });
        let Answer::Replies(replies) = self.helper.ask(&Order::Calls(calls.collect()))? else { return Err(lost()) };
        Ok(replies.into_iter().map(Response::Reply).collect())
    }

    fn take_output(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = self.output.as_mut().map(|file| file.read_to_end(&mut bytes));
        bytes
    }
}
