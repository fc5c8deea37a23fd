//! One process of the user's program, and the machine that serves it.

use super::{ProcessEvent, ProcessListener};
use crate::timeline::{ActionError, LoggedAction, Timeline};
use rustix::net::{RecvFlags, recv};
use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Instant;
use warpstep_agent_protocol::{AgentQuery, AgentRequest, ApiCallSite, DeviceCommand, DeviceSetup, HostEvent, wire};
use warpstep_gpu_interface::GpuEvent;

/// Beyond this many waiting requests, the program blocks until we catch up.
const MAX_QUEUED: usize = 4096;

pub struct ClientProcess {
    /// A process that is replayed from a recording has no socket.
    pub socket: Option<UnixStream>,
    pub listener: Option<Box<dyn ProcessListener>>,
    /// Whether the listener has yet to be told how the last launch ended.
    is_launch_end_pending: bool,
    pub timeline: Timeline,
    /// Whether the program may have written to pinned or managed memory since its writes were last taken in.
    may_have_written: bool,
    pub has_hung_up: bool,
    /// Whether the virtual GPU could not run one of its kernels, through no fault of the program's logic.
    pub had_unsupported_kernel: bool,
    /// The reasons why some of its work did not run.
    pub gaps: Vec<String>,
    /// The architecture of its devices, such as 90. Until the agent reports one, it is what the user asked for.
    pub arch: Option<u32>,
    pub pid: i32,
    devices: u32,
    /// The bytes of a request that has not arrived whole.
    received: Vec<u8>,
    requests: VecDeque<AgentRequest>,
    /// When each CUDA event was recorded.
    events: BTreeMap<u64, Instant>,
    /// The places in host code from which CUDA has been called.
    calls: Vec<ApiCallSite>,
    /// The index in `calls` of the call that the host is in.
    call: u32,
    /// The index in `calls` of the call that made each launch.
    launch_calls: Vec<u32>,
}

impl ClientProcess {
    pub fn new(socket: Option<UnixStream>, pid: i32, devices: u32, timeline: Timeline) -> ClientProcess {
        ClientProcess {
            socket,
            listener: None,
            is_launch_end_pending: false,
            timeline,
            may_have_written: false,
            has_hung_up: false,
            had_unsupported_kernel: false,
            gaps: Vec::new(),
            arch: None,
            pid,
            devices,
            received: Vec::new(),
            requests: VecDeque::new(),
            events: BTreeMap::new(),
            calls: Vec::new(),
            call: 0,
            launch_calls: Vec::new(),
        }
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn push(&mut self, request: AgentRequest) {
        self.requests.push_back(request);
    }

    fn notify_listener(&mut self, seen: ProcessEvent<'_>) {
        self.listener.iter_mut().for_each(|listener| listener.notify(seen, &self.timeline.machine));
    }

    /// Tells the listener if a launch has ended. Call this before anything follows a launch.
    pub fn note_launch_end(&mut self) {
        if self.timeline.machine.grid.is_none() && std::mem::take(&mut self.is_launch_end_pending) {
            self.notify_listener(ProcessEvent::LaunchEnded(self.timeline.machine.ending));
        }
    }

    /// Takes in what the program has written to pinned and managed memory.
    pub fn take_in_host_writes(&mut self) {
        for (address, bytes) in self.timeline.machine.memory.host_writes() {
            self.notify_listener(ProcessEvent::HostWrite(address, &bytes));
            let _ = self.timeline.perform(LoggedAction::HostWrite(address, bytes));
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

    /// Whether the process's only thread waits for our answer.
    pub fn is_idle(&self) -> bool {
        let threads = || std::fs::read_dir(format!("/proc/{}/task", self.pid)).map_or(0, Iterator::count);
        self.socket.is_none() || (matches!(self.requests.back(), Some(AgentRequest::Ask(_))) && threads() == 1)
    }

    /// Serves the next request, and returns the event that it has for the debugger, if any.
    pub fn serve(&mut self) -> Option<GpuEvent> {
        let result = match self.requests.pop_front()? {
            AgentRequest::Do(command) => self.run_command(command),
            AgentRequest::Host(event) => self.handle_host_event(&event),
            AgentRequest::Transferred => {
                self.timeline.upload().into_iter().for_each(|rows| self.notify_listener(ProcessEvent::Uploaded(rows)));
                self.timeline.end_transfer();
                Ok(None)
            }
            AgentRequest::RecordEvent(event) => Ok(self.events.insert(event, Instant::now()).and(None)),
            AgentRequest::DestroyEvent(event) => Ok(self.events.remove(&event).and(None)),
            AgentRequest::Notice(text) => Ok(Some(GpuEvent::Notice(text))),
            AgentRequest::CannotRun(text) => {
                self.had_unsupported_kernel = true;
                Ok(Some(self.add_gap(text)))
            }
            AgentRequest::Unsupported(text) => Ok(Some(self.add_gap(text))),
            AgentRequest::Arch(arch) => Ok(self.arch.replace(arch).and(None)),
            // A failed reply means that the process is gone, which the next `receive` finds.
            AgentRequest::Ask(question) => Ok(self.answer(question).ok().and(None)),
        };
        result.unwrap_or_else(|rejected: ActionError| {
            self.had_unsupported_kernel = true;
            Some(GpuEvent::Notice(self.gaps.push_mut(rejected.to_string()).clone()))
        })
    }

    fn add_gap(&mut self, text: String) -> GpuEvent {
        self.notify_listener(ProcessEvent::CannotRun(&text));
        self.gaps.push(text.clone());
        GpuEvent::Notice(text)
    }

    fn run_command(&mut self, command: DeviceCommand) -> Result<Option<GpuEvent>, ActionError> {
        let loading = if let DeviceCommand::LoadModule { module, .. } = command { Some(module) } else { None };
        match command {
            DeviceCommand::Allocate { .. } | DeviceCommand::Instantiate { .. } => self.may_have_written = true,
            // One scan for host writes covers all the requests that had been sent by then.
            DeviceCommand::Launch(_) | DeviceCommand::Copy { .. } if std::mem::take(&mut self.may_have_written) => {
                self.take_in_host_writes()
            }
            _ => {}
        }
        let for_listener = self.listener.as_ref().map(|_| command.clone());
        let result = self.timeline.perform(LoggedAction::Command(command));
        for_listener.iter().for_each(|command| self.notify_listener(ProcessEvent::Command(command)));
        result?;
        self.is_launch_end_pending = self.timeline.machine.is_running();
        Ok(match loading.and_then(|module| self.timeline.machine.module_description(module)) {
            Some((module, base)) => Some(GpuEvent::ModuleLoaded { module, base }),
            None => self.note_launch(),
        })
    }

    /// Call this when a launch may have begun. A child launch counts as made by the host's last call.
    pub fn note_launch(&mut self) -> Option<GpuEvent> {
        let machine = &self.timeline.machine;
        if machine.options.is_debugged {
            self.launch_calls.resize(machine.launches() as usize, self.call);
        }
        machine.grid.as_ref().map(|grid| GpuEvent::LaunchBegan(grid.kernel.launch.entry))
    }

    fn handle_host_event(&mut self, event: &HostEvent) -> Result<Option<GpuEvent>, ActionError> {
        match *event {
            HostEvent::NewCall(ref call) => self.calls.push(call.clone()),
            HostEvent::Called(call) => self.call = call,
            HostEvent::Upload(rows) => self.timeline.begin_transfer(Some(rows))?,
            HostEvent::Download(rows) => {
                self.timeline.machine.in_arena(rows).and_then(|_| self.timeline.begin_transfer(None))?
            }
            _ => {}
        }
        self.notify_listener(ProcessEvent::Host(event));
        self.timeline.machine.notify(|observer, memory| observer.host_event(event, memory));
        let (&HostEvent::Failed { status, .. }, Some(call)) = (event, self.calls.get(self.call as usize)) else {
            return Ok(None);
        };
        Ok(Some(GpuEvent::CallFailed { call: call.name.clone(), error: format!("cudaError{status:?}") }))
    }

    pub fn launched_from(&self, launch: u64) -> Option<&ApiCallSite> {
        self.calls.get(*self.launch_calls.get(launch as usize)? as usize)
    }

    fn answer(&mut self, question: AgentQuery) -> io::Result<()> {
        let (Some(socket), machine) = (&self.socket, &mut self.timeline.machine) else { return Ok(()) };
        match question {
            AgentQuery::Hello => {
                let wants_host_events =
                    machine.options.is_debugged || machine.observer.is_some() || self.listener.is_some();
                wire::write(
                    socket,
                    &DeviceSetup {
                        devices: self.devices,
                        arch: self.arch,
                        arena_path: machine.arena().path(),
                        wants_host_events,
                    },
                )?
            }
            AgentQuery::Kernel { module, device, name } => {
                wire::write(socket, &machine.describe_kernel(module, device, &name))?
            }
            AgentQuery::Variable { module, device, name } => {
                wire::write(socket, &machine.describe_variable(module, device, &name))?
            }
            AgentQuery::Module { module, device } => wire::write(socket, &machine.newest_arch(module, device))?,
            AgentQuery::Ready => wire::write(socket, &())?,
            AgentQuery::Synchronize => wire::write(socket, &std::mem::take(&mut machine.outcome))?,
            AgentQuery::Elapsed(start, end) => {
                let milliseconds = |(start, end): (&Instant, &Instant)| {
                    (end.duration_since(*start).as_secs_f32() - start.duration_since(*end).as_secs_f32()) * 1e3
                };
                wire::write(socket, &self.events.get(&start).zip(self.events.get(&end)).map(milliseconds))?;
            }
        }
        Ok(())
    }
}

impl Drop for ClientProcess {
    fn drop(&mut self) {
        if self.listener.is_some() {
            self.timeline.machine.end_launch(false);
            self.note_launch_end();
        }
    }
}
