//! One process of the user's program, and the machine that serves it.

use super::{Seen, Tap};
use crate::timeline::{Action, Refused, Timeline};
use rustix::net::{RecvFlags, recv};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Instant;
use warpstep_agent_protocol::{Call, Command, HostEvent, Question, Request, Welcome, wire};
use warpstep_gpu_interface::Event;

/// Beyond this many waiting requests, the program blocks until we catch up.
const MAX_QUEUED: usize = 4096;

pub struct Client {
    /// A process of a recording has none.
    pub socket: Option<UnixStream>,
    pub tap: Option<Box<dyn Tap>>,
    /// The tap has yet to hear how a launch ended.
    is_launching: bool,
    pub timeline: Timeline,
    /// The program may have written to pinned or managed memory since we last looked.
    may_have_written: bool,
    pub has_hung_up: bool,
    /// Some of its kernels could not be run, through no fault of the program's logic.
    pub was_let_down: bool,
    /// Why some of what it asked for did not run.
    pub gaps: Vec<String>,
    /// Of its devices, such as 90. At first it is what the user wants.
    pub arch: Option<u32>,
    pub pid: i32,
    devices: u32,
    received: Vec<u8>,
    requests: VecDeque<Request>,
    events: BTreeMap<u64, Instant>,
    calls: Vec<Call>,
    /// Among those: the one that the host is in, and the one that made each launch.
    call: u32,
    launch_calls: Vec<u32>,
}

impl Client {
    pub fn new(socket: Option<UnixStream>, pid: i32, devices: u32, timeline: Timeline) -> Client {
        let (received, requests, events, calls, call, launch_calls) = Default::default();
        Client {
            socket,
            tap: None,
            is_launching: false,
            timeline,
            may_have_written: false,
            has_hung_up: false,
            was_let_down: false,
            gaps: Vec::new(),
            arch: None,
            pid,
            devices,
            received,
            requests,
            events,
            calls,
            call,
            launch_calls,
        }
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn push(&mut self, request: Request) {
        self.requests.push_back(request);
    }

    fn tell_tap(&mut self, seen: Seen<'_>) {
        self.tap.iter_mut().for_each(|tap| tap.see(seen, &self.timeline.machine));
    }

    /// Call before anything follows a launch.
    pub fn note_launch_end(&mut self) {
        if self.timeline.machine.grid.is_none() && std::mem::take(&mut self.is_launching) {
            self.tell_tap(Seen::Ended(self.timeline.machine.ending));
        }
    }

    pub fn adopt_host_writes(&mut self) {
        for (address, bytes) in self.timeline.machine.memory.host_writes() {
            self.tell_tap(Seen::HostWrite(address, &bytes));
            let _ = self.timeline.act(Action::HostWrite(address, bytes));
        }
    }

    /// Takes in what has arrived, without waiting.
    pub fn receive(&mut self) {
        let Some(socket) = &self.socket else { return };
        while !self.has_hung_up && self.requests.len() < MAX_QUEUED {
            self.received.reserve(64 << 10);
            match recv(socket, rustix::buffer::spare_capacity(&mut self.received), RecvFlags::DONTWAIT) {
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => return,
                Ok((0, _)) | Err(_) => self.has_hung_up = true,
                Ok(_) => {}
            }
            let mut rest = &self.received[..];
            while wire::is_complete(rest) && !self.has_hung_up {
                match wire::read(&mut rest) {
                    Ok(request) => {
                        self.requests.push_back(request);
                        self.may_have_written = true;
                    }
                    Err(_) => self.has_hung_up = true,
                }
            }
            self.received.drain(..self.received.len() - rest.len());
        }
    }

    /// True if the process's only thread waits for our answer.
    pub fn is_idle(&self) -> bool {
        let threads = || std::fs::read_dir(format!("/proc/{}/task", self.pid)).map_or(0, Iterator::count);
        self.socket.is_none() || (matches!(self.requests.back(), Some(Request::Ask(_))) && threads() == 1)
    }

    /// Serves the next request, and returns what a debugger should hear of it.
    pub fn serve(&mut self) -> Option<Event> {
        let result = match self.requests.pop_front()? {
            Request::Do(command) => self.obey(command),
            Request::Host(event) => self.hear(&event),
            Request::Transferred => {
                self.timeline.upload().into_iter().for_each(|rows| self.tell_tap(Seen::Uploaded(rows)));
                self.timeline.end_transfer();
                Ok(None)
            }
            Request::RecordEvent(event) => Ok(self.events.insert(event, Instant::now()).and(None)),
            Request::DestroyEvent(event) => Ok(self.events.remove(&event).and(None)),
            Request::Notice(text) => Ok(Some(Event::Notice(text))),
            Request::CannotRun(text) => {
                self.was_let_down = true;
                Ok(Some(self.add_gap(text)))
            }
            Request::Unsupported(text) => Ok(Some(self.add_gap(text))),
            Request::Arch(arch) => Ok(self.arch.replace(arch).and(None)),
            // A failed reply means that the process is gone, which the next `receive` finds.
            Request::Ask(question) => Ok(self.answer(question).ok().and(None)),
        };
        result.unwrap_or_else(|rejected: Refused| {
            self.was_let_down = true;
            Some(Event::Notice(self.gaps.push_mut(rejected.to_string()).clone()))
        })
    }

    fn add_gap(&mut self, text: String) -> Event {
        self.tell_tap(Seen::CannotRun(&text));
        self.gaps.push(text.clone());
        Event::Notice(text)
    }

    fn obey(&mut self, command: Command) -> Result<Option<Event>, Refused> {
        let loading = if let Command::LoadModule { module, .. } = command { Some(module) } else { None };
        match command {
            Command::Allocate { .. } | Command::Instantiate { .. } => self.may_have_written = true,
            // One look covers all the requests that had been sent by then.
            Command::Launch(_) | Command::Copy { .. } if std::mem::take(&mut self.may_have_written) => {
                self.adopt_host_writes()
            }
            _ => {}
        }
        let tapped = self.tap.as_ref().map(|_| command.clone());
        let result = self.timeline.act(Action::Command(command));
        tapped.iter().for_each(|command| self.tell_tap(Seen::Done(command)));
        result?;
        self.is_launching = self.timeline.machine.is_running();
        Ok(match loading.and_then(|module| self.timeline.machine.module_description(module)) {
            Some((module, base)) => {
                Some(Event::ModuleLoaded { module: warpstep_gpu_interface::EventModule(module), base })
            }
            None => self.note_launch(),
        })
    }

    /// Call when a launch may have begun. One that a kernel made counts as made by the host's last call.
    pub fn note_launch(&mut self) -> Option<Event> {
        let machine = &self.timeline.machine;
        if machine.manner.is_debugged {
            self.launch_calls.resize(machine.launches() as usize, self.call);
        }
        machine.grid.as_ref().map(|grid| Event::LaunchBegan(grid.kernel.launch.entry))
    }

    fn hear(&mut self, event: &HostEvent) -> Result<Option<Event>, Refused> {
        match *event {
            HostEvent::NewCall(ref call) => self.calls.push(call.clone()),
            HostEvent::Called(call) => self.call = call,
            HostEvent::Upload(rows) => self.timeline.begin_transfer(Some(rows))?,
            HostEvent::Download(rows) => {
                self.timeline.machine.in_arena(rows).and_then(|_| self.timeline.begin_transfer(None))?
            }
            _ => {}
        }
        self.tell_tap(Seen::Host(event));
        self.timeline.machine.tell(|observer, memory| observer.host(event, memory));
        let (&HostEvent::Failed { status, .. }, Some(call)) = (event, self.calls.get(self.call as usize)) else {
            return Ok(None);
        };
        Ok(Some(Event::CallFailed { call: call.name.clone(), error: format!("cudaError{status:?}") }))
    }

    pub fn launched_from(&self, launch: u64) -> Option<&Call> {
        self.calls.get(*self.launch_calls.get(launch as usize)? as usize)
    }

    fn answer(&mut self, question: Question) -> io::Result<()> {
        let (Some(socket), machine) = (&self.socket, &mut self.timeline.machine) else { return Ok(()) };
        match question {
            Question::Hello => {
                let wants_host_events = machine.manner.is_debugged || machine.observer.is_some() || self.tap.is_some();
                wire::write(
                    socket,
                    &Welcome {
                        devices: self.devices,
                        arch: self.arch,
                        arena_path: machine.arena().path(),
                        wants_host_events,
                    },
                )?
            }
            Question::Kernel { module, device, name } => {
                wire::write(socket, &machine.describe_kernel(module, device, &name))?
            }
            Question::Variable { module, device, name } => {
                wire::write(socket, &machine.describe_variable(module, device, &name))?
            }
            Question::Module { module, device } => wire::write(socket, &machine.newest_arch(module, device))?,
            Question::Ready => wire::write(socket, &())?,
            Question::Synchronize => wire::write(socket, &std::mem::take(&mut machine.outcome))?,
            Question::Elapsed(start, end) => {
                let milliseconds = |(start, end): (&Instant, &Instant)| {
                    (end.duration_since(*start).as_secs_f32() - start.duration_since(*end).as_secs_f32()) * 1e3
                };
                wire::write(socket, &self.events.get(&start).zip(self.events.get(&end)).map(milliseconds))?;
            }
        }
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.tap.is_some() {
            self.timeline.machine.end_launch(false);
            self.note_launch_end();
        }
    }
}
