//! One process of the user's program, and the machine that serves it.

use super::frame::FrameLog;
use super::host_access::HostAccesses;
use super::queues::{ApiCall, StreamQueues};
use super::schedule::Turns;
use super::sharing::SharedMemory;
use super::waits::HostWaits;
use super::{ProcessEvent, ProcessListener};
use crate::machine::CommandError;
use crate::timeline::{ActionError, LoggedAction, Timeline};
use std::collections::VecDeque;
use std::io::ErrorKind;
use warpstep_agent_protocol::vulkan::FrameEvent;
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, ApiCallSite, DeviceCommand, DeviceSetup, HostEvent, Reply, ServedOperation, wire,
};
use warpstep_gpu_interface::{GpuEvent, History, HostAction};
use warpstep_system::sockets::{LocalSocket, receive_now};

/// Beyond this many waiting requests, the program blocks until we catch up.
const MAX_QUEUED: usize = 4096;

pub struct ClientProcess {
    /// A process that is replayed from a recording has no socket.
    pub socket: Option<LocalSocket>,
    pub listener: Option<Box<dyn ProcessListener>>,
    /// Whether the listener has yet to be told how the last launch ended.
    pub is_launch_end_pending: bool,
    pub timeline: Timeline,
    /// Whether the program may have written to pinned or managed memory since its writes were last taken in.
    pub may_have_written: bool,
    pub has_hung_up: bool,
    /// Whether the virtual GPU could not run one of its kernels, through no fault of the program's logic.
    pub had_unsupported_kernel: bool,
    /// The reasons why some of its work did not run.
    pub gaps: Vec<String>,
    /// The architecture of its devices, such as 90. Until the agent reports one, it is what the user asked for.
    pub arch: Option<u32>,
    /// The handle and device of each context.
    pub contexts: Vec<(u64, u32)>,
    pub pid: i32,
    /// A recording has no process.
    pub process: Option<warpstep_gpu_interface::GpuProcess>,
    devices: u32,
    /// The bytes of a request that has not arrived whole.
    received: Vec<u8>,
    pub requests: VecDeque<AgentRequest>,
    pub queues: StreamQueues,
    pub waits: HostWaits,
    pub host_accesses: HostAccesses,
    pub turns: Turns,
    pub shared: SharedMemory,
    pub frame: FrameLog,
    /// Whether the debugger needs all of a Vulkan program's work, and not only that which has a breakpoint.
    pub picks_all_work: bool,
    /// The places in host code from which CUDA has been called.
    calls: Vec<ApiCallSite>,
    /// The call that the host has made last, and the one that observers take the current work for.
    pub latest_call: ApiCall,
    call: ApiCall,
    /// The index in `calls` of the call that made each launch.
    launch_calls: Vec<u32>,
    /// In a replay, the served operation whose results the next writes are.
    replayed_operation: Option<HostAction>,
}

impl ClientProcess {
    pub fn new(socket: Option<LocalSocket>, pid: i32, devices: u32, timeline: Timeline) -> ClientProcess {
        ClientProcess {
            process: socket.as_ref().map(|_| warpstep_gpu_interface::GpuProcess::of(pid as u32)),
            socket,
            listener: None,
            is_launch_end_pending: false,
            timeline,
            may_have_written: false,
            has_hung_up: false,
            had_unsupported_kernel: false,
            gaps: Vec::new(),
            arch: None,
            contexts: Vec::new(),
            pid,
            devices,
            received: Vec::new(),
            requests: VecDeque::new(),
            queues: StreamQueues::default(),
            waits: HostWaits::default(),
            host_accesses: HostAccesses::default(),
            turns: Turns::default(),
            shared: SharedMemory::default(),
            frame: FrameLog::default(),
            picks_all_work: false,
            calls: Vec::new(),
            latest_call: ApiCall::default(),
            call: ApiCall::default(),
            launch_calls: Vec::new(),
            replayed_operation: None,
        }
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.requests.len() >= MAX_QUEUED
    }

    /// Whether the socket holds bytes that [`ClientProcess::receive`] has yet to take in.
    pub fn has_unread_bytes(&self) -> bool {
        self.socket.as_ref().is_some_and(|socket| matches!(rustix::io::ioctl_fionread(socket), Ok(1..)))
    }

    pub fn push(&mut self, request: AgentRequest) {
        self.requests.push_back(request);
    }

    pub fn notify_listener(&mut self, seen: ProcessEvent<'_>) {
        self.listener.iter_mut().for_each(|listener| listener.notify(seen, &self.timeline.machine));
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
        while !self.has_hung_up && !self.is_full() {
            self.received.reserve(64 << 10);
            match receive_now(socket, &mut self.received) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return,
                Ok(0) | Err(_) => self.has_hung_up = true,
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

    /// The letter by which Linux gives the state of each of the process's threads.
    pub fn thread_states(&self) -> impl Iterator<Item = Option<char>> {
        std::fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().map(|thread| {
            let status = std::fs::read(thread.ok()?.path().join("stat")).ok()?;
            String::from_utf8_lossy(&status).rsplit_once(") ")?.1.chars().next()
        })
    }

    pub fn is_asleep(&self) -> bool {
        self.thread_states().all(|state| !matches!(state, Some('R' | 'D')))
    }

    /// Serves the next request, and returns the event that it has for the debugger, if any.
    pub fn serve(&mut self) -> Option<GpuEvent> {
        let request = self.requests.pop_front()?;
        if !matches!(request, AgentRequest::Host(HostEvent::Called(_)) | AgentRequest::Submit(..)) {
            self.enter_call(self.latest_call);
        }
        let result = match request {
            AgentRequest::Do(DeviceCommand::Write { address, bytes })
                if let Some(by) = self.replayed_operation.clone() =>
            {
                self.timeline.perform(LoggedAction::Written(by, address, bytes.into_vec())).map(|()| None)
            }
            AgentRequest::Do(command) => self.run_command(command),
            AgentRequest::Host(event) => self.handle_host_event(&event),
            AgentRequest::Submit(stream, work) => {
                self.submit(stream, work);
                Ok(None)
            }
            AgentRequest::Transferred => {
                self.end_transfer();
                Ok(None)
            }
            AgentRequest::HostFunctionReturned => {
                self.end_host_function();
                Ok(None)
            }
            AgentRequest::DestroyEvent(event) => {
                self.destroy_event(event);
                Ok(None)
            }
            AgentRequest::Notice(text) => Ok(Some(GpuEvent::Notice(text))),
            AgentRequest::CannotRun(text) => {
                self.had_unsupported_kernel = true;
                Ok(Some(self.add_gap(text)))
            }
            AgentRequest::Unsupported(text) => Ok(Some(self.add_gap(text))),
            AgentRequest::Arch(arch) => Ok(self.arch.replace(arch).and(None)),
            AgentRequest::Contexts(contexts) => {
                self.contexts = contexts;
                Ok(None)
            }
            AgentRequest::Ask(ticket, question) => {
                self.answer(ticket, question);
                Ok(None)
            }
        };
        self.event_of(result)
    }

    /// The event for the debugger after an action, which tells of it if the machine has rejected that.
    pub fn event_of(&mut self, result: Result<Option<GpuEvent>, ActionError>) -> Option<GpuEvent> {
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

    pub fn run_command(&mut self, command: DeviceCommand) -> Result<Option<GpuEvent>, ActionError> {
        let loading = if let DeviceCommand::LoadModule { module, .. } = command { Some(module) } else { None };
        let is_launch = matches!(command, DeviceCommand::Launch(_));
        match command {
            DeviceCommand::Allocate { .. } | DeviceCommand::Instantiate { .. } => self.may_have_written = true,
            DeviceCommand::Free { address } => self.unshare(address),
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
        self.is_launch_end_pending |= is_launch && self.timeline.machine.is_running();
        Ok(match loading.and_then(|module| self.timeline.machine.module_description(module)) {
            Some((module, base)) => Some(GpuEvent::ModuleLoaded { module, base }),
            None if is_launch => self.note_launch(),
            None => None,
        })
    }

    /// Call this when a launch may have begun. A child launch counts as made by the host's last call.
    pub fn note_launch(&mut self) -> Option<GpuEvent> {
        let machine = &self.timeline.machine;
        if machine.options.is_debugged {
            self.launch_calls.resize(machine.launches() as usize, self.call.site);
        }
        let entry = machine.grid.as_ref()?.kernel.launch.entry;
        self.frame.note_launch(entry);
        Some(GpuEvent::LaunchBegan(entry))
    }

    pub fn handle_host_event(&mut self, event: &HostEvent) -> Result<Option<GpuEvent>, ActionError> {
        match *event {
            HostEvent::NewCall(ref call) => self.calls.push(call.clone()),
            HostEvent::Called(site) => {
                self.latest_call = ApiCall { site, ordinal: self.latest_call.ordinal + 1 };
                self.call = self.latest_call;
            }
            HostEvent::Upload(rows) => self.timeline.begin_transfer(HostAction::Upload, vec![rows])?,
            HostEvent::Download(rows) => self
                .timeline
                .machine
                .in_arena(rows)
                .and_then(|_| self.timeline.begin_transfer(HostAction::Copy, Vec::new()))?,
            HostEvent::Operation(ref operation) => self.begin_operation(operation)?,
            HostEvent::Enqueue(_) => self.replayed_operation = None,
            HostEvent::Frame(ref event) if self.timeline.machine.options.is_debugged => {
                self.frame.add(event, self.timeline.now())
            }
            _ => {}
        }
        self.report(event);
        if let &HostEvent::Frame(FrameEvent::End(frame)) = event {
            return Ok(Some(GpuEvent::FrameEnded(frame)));
        }
        let (&HostEvent::Failed { status, .. }, Some(call)) = (event, self.calls.get(self.call.site as usize)) else {
            return Ok(None);
        };
        Ok(Some(GpuEvent::CallFailed { call: call.name.clone(), error: format!("cudaError{status:?}") }))
    }

    fn begin_operation(&mut self, operation: &ServedOperation) -> Result<(), ActionError> {
        for operand in &operation.operands {
            self.timeline.machine.in_arena(operand.extent().ok_or(CommandError::Invalid)?)?;
        }
        let label = self.calls.get(self.call.site as usize).map(ApiCallSite::label);
        let by = HostAction::Operation(label.unwrap_or_default().into());
        if self.timeline.machine.options.is_debugged {
            self.timeline.perform(LoggedAction::Read(by.clone(), operation.pieces(false).collect()))?;
        }
        match self.socket {
            Some(_) => self.timeline.begin_transfer(by, operation.pieces(true).collect())?,
            None => self.replayed_operation = Some(by),
        }
        Ok(())
    }

    pub fn report(&mut self, event: &HostEvent) {
        self.notify_listener(ProcessEvent::Host(event));
        self.timeline.machine.notify(|observer, memory| observer.host_event(event, memory));
    }

    /// Tells observers which call the next work comes from, if they take it for another's.
    pub fn enter_call(&mut self, call: ApiCall) {
        if std::mem::replace(&mut self.call, call) != call {
            self.report(&HostEvent::Continues { site: call.site, ordinal: call.ordinal });
        }
    }

    pub fn launched_from(&self, launch: u64) -> Option<&ApiCallSite> {
        self.calls.get(*self.launch_calls.get(launch as usize)? as usize)
    }

    /// A failure means that the process is gone, which the next `receive` finds.
    pub fn reply(&self, ticket: u64, value: &impl serde::Serialize) {
        if let (Some(socket), Ok(value)) = (&self.socket, wire::frame(value)) {
            let _ = wire::write(socket, &Reply { ticket, value: value.into() });
        }
    }

    fn answer(&mut self, ticket: u64, question: AgentQuery) {
        let machine = &mut self.timeline.machine;
        match question {
            AgentQuery::Hello => {
                let options = machine.options;
                let setup = DeviceSetup {
                    devices: self.devices,
                    arch: self.arch,
                    arena_path: machine.arena().memory().path().unwrap_or_default(),
                    wants_host_events: options.is_debugged || machine.observer.is_some() || self.listener.is_some(),
                    protects_pages: options.is_checked,
                };
                self.reply(ticket, &setup)
            }
            AgentQuery::Kernel { module, device, name } => {
                let kernel = machine.describe_kernel(module, device, &name);
                self.reply(ticket, &kernel)
            }
            AgentQuery::Variable { module, device, name } => {
                self.reply(ticket, &self.timeline.machine.describe_variable(module, device, &name))
            }
            AgentQuery::Module { module, device } => {
                self.reply(ticket, &self.timeline.machine.newest_arch(module, device))
            }
            AgentQuery::Share { address, descriptor, is_source } => {
                let is_shared = self.share(address, descriptor, is_source).is_ok();
                self.reply(ticket, &is_shared)
            }
            AgentQuery::PickedModules => {
                let picks_all = self.picks_all_work || machine.observer.is_some() || self.listener.is_some();
                let modules: Vec<_> = machine.breakpoints().iter().map(|&pc| machine.module_at(pc)).collect();
                self.reply(ticket, &(!picks_all).then_some(modules))
            }
            AgentQuery::Ready => self.reply(ticket, &()),
            AgentQuery::Wait(target) => self.begin_wait(ticket, target),
            AgentQuery::Query(target) => self.answer_query(ticket, target),
            AgentQuery::Transfer(transfer) => self.queue_transfer(ticket, transfer),
            AgentQuery::Operation(stream, operation) => self.queue_operation(ticket, stream, operation),
            AgentQuery::TestErrors => {
                let errors = machine.observer.as_mut().map(|observer| observer.take_test_errors());
                self.reply(ticket, &errors.unwrap_or_default())
            }
            AgentQuery::NextHostFunction => self.waits.function_caller = Some(ticket),
            AgentQuery::Elapsed(start, end) => self.reply(ticket, &self.queues.milliseconds_between([start, end])),
            AgentQuery::PagesToProtect => self.ask_for_pages(ticket),
            AgentQuery::HostAccess(access) => self.ask_about_access(ticket, access),
        }
    }

    /// Runs the launch for a short while. `None` means that there is more to do.
    pub fn advance(&mut self) -> Option<warpstep_interpreter::LaunchStop> {
        self.shared.note_work();
        let mut host_values = Vec::new();
        let stop = self.timeline.advance(self.other_writers(), |value| host_values.push(value.clone()));
        host_values.iter().for_each(|value| self.notify_listener(ProcessEvent::HostWrite(value.address, &value.bytes)));
        self.end_turn_if_due();
        stop
    }
}

impl Drop for ClientProcess {
    fn drop(&mut self) {
        if self.listener.is_some() {
            self.cut_launches_short();
        }
    }
}
