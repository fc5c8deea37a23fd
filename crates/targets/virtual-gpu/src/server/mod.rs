//! Serves a running program. Each of its processes has a machine of its own, and only one kernel runs at a time.

mod client;
mod frame;
mod host_access;
mod listing;
mod lookahead;
mod queues;
mod recording;
mod schedule;
mod sharing;
mod shutdown;
mod target;
mod waits;

pub use recording::{ProcessEvent, ProcessListener, ReplaySource, ReplayStep};

use crate::machine::{ExecutionOptions, Machine};
use crate::timeline::{LoggedAction, Timeline};
use client::ClientProcess;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use schedule::Step;
use shutdown::GRACE_PERIOD;
use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use warpstep_interpreter::Observer;
use warpstep_interpreter::{Grid, LaunchStop};
use warpstep_system::sockets::LocalSocket;

use warpstep_gpu_interface::{EventInterest, FaultCause, GpuEvent, Pc, Probe, ProgramExit};
use warpstep_launcher::UserProgram;

/// The address of the first process's code.
const CODE_BASE: u64 = 0x2200_0000_0000;
/// Each process's code has addresses of its own, this far apart.
const PROCESS_SPAN: u64 = 1 << 48;
/// How often the server checks on the program while a long kernel runs.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// How long kernels may delay a stop in host code.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(2);

pub struct VirtualGpuOptions {
    pub devices: u32,
    pub execution: ExecutionOptions,
    /// This makes an observer for each process.
    pub observe: Option<Box<dyn FnMut() -> Box<dyn Observer>>>,
    /// Set this to stop the GPU.
    pub interrupt: Arc<AtomicBool>,
}

type GapListener = Box<dyn FnMut(&str)>;

/// The virtual GPU with a program on it, as a debugger's target.
pub struct VirtualGpu {
    /// The commands come either from a live program or from a recording.
    program: Option<UserProgram>,
    replay_source: Option<Box<dyn ReplaySource>>,
    /// This makes a listener for each process.
    pub make_listener: Option<Box<dyn FnMut() -> Box<dyn ProcessListener>>>,
    /// This is called with each reason why some of the program's work did not run.
    pub on_gap: Option<GapListener>,
    /// The architecture that the user wants the devices to have, such as 90.
    pub arch: Option<u32>,
    options: VirtualGpuOptions,
    /// The process that is being served comes first.
    clients: Vec<ClientProcess>,
    /// How many processes have connected.
    accepted: u64,
    /// How often a process has published a change to shared memory.
    publications: Rc<Cell<u64>>,
    breakpoints: Vec<Pc>,
    /// The fault that was last reported. Its launch fails when the debugger resumes.
    fault: Option<FaultCause>,
    exit: Option<(ProgramExit, Instant)>,
    last_check: Instant,
    /// How long kernels have run for a process that is gone.
    overtime: Duration,
    had_unsupported_kernel: bool,
    probe: Probe,
    history_limit: u64,
    interest: EventInterest,
    /// This is set while the host is stopped, and the work that it has submitted is being finished.
    catching_up_since: Option<Instant>,
    /// The earliest time at which a kernel that polls host memory may get the host's writes again.
    next_host_scan: Instant,
    /// The events that have yet to be reported.
    queued: VecDeque<GpuEvent>,
}

impl VirtualGpu {
    /// Starts a program with these libraries preloaded. It is killed when the calling thread ends.
    pub fn start(
        command: std::process::Command,
        libraries: &[&[u8]],
        options: VirtualGpuOptions,
    ) -> std::io::Result<VirtualGpu> {
        warpstep_agent_protocol::arena::check_limits()?;
        Ok(VirtualGpu::serve(UserProgram::start(command, libraries, options.execution.is_debugged)?, options))
    }

    pub fn serve(program: UserProgram, options: VirtualGpuOptions) -> VirtualGpu {
        VirtualGpu::new(Some(program), None, options)
    }

    /// Serves a recording in place of a program.
    pub fn replay(replay_source: Box<dyn ReplaySource>, options: VirtualGpuOptions) -> VirtualGpu {
        VirtualGpu::new(None, Some(replay_source), options)
    }

    fn new(
        program: Option<UserProgram>,
        replay_source: Option<Box<dyn ReplaySource>>,
        options: VirtualGpuOptions,
    ) -> VirtualGpu {
        VirtualGpu {
            program,
            replay_source,
            make_listener: None,
            on_gap: None,
            arch: None,
            options,
            clients: Vec::new(),
            accepted: 0,
            publications: Rc::default(),
            breakpoints: Vec::new(),
            fault: None,
            exit: None,
            last_check: Instant::now(),
            overtime: Duration::ZERO,
            had_unsupported_kernel: false,
            probe: Probe::default(),
            history_limit: 0,
            interest: EventInterest::default(),
            catching_up_since: None,
            next_host_scan: Instant::now(),
            queued: VecDeque::new(),
        }
    }

    /// The compute capability that the devices of the current process report.
    pub fn capability(&self) -> (u32, u32) {
        let arch = self.clients.first().and_then(|client| client.arch).or(self.arch);
        let arch = arch.unwrap_or(crate::readers::DEFAULT_ARCH);
        (arch / 10, arch % 10)
    }

    /// Serves the program until there is an event for the debugger.
    fn run(&mut self) -> GpuEvent {
        let event = self.run_to_event();
        self.clients.iter_mut().for_each(ClientProcess::end_shared_turn);
        event
    }

    fn run_to_event(&mut self) -> GpuEvent {
        if let (Some(cause), Some(client)) = (self.fault.take(), self.clients.first_mut()) {
            client.had_unsupported_kernel |= matches!(cause, FaultCause::Unsupported(_));
            let _ = client.timeline.perform(LoggedAction::Fail(cause));
        }
        self.last_check = Instant::now();
        loop {
            self.clients.first_mut().into_iter().for_each(ClientProcess::note_launch_end);
            if let Some(event) = self.take_event() {
                return event;
            }
            let is_late = self.catching_up_since.is_some_and(|since| since.elapsed() > CATCH_UP_LIMIT);
            if self.options.interrupt.swap(false, Ordering::Relaxed) || is_late {
                return GpuEvent::Interrupted;
            }
            if let Some(ClientProcess { timeline, picks_all_work, .. }) = self.clients.first_mut() {
                *picks_all_work = self.interest.launches || self.interest.frames || !self.probe.ranges.is_empty();
                timeline.limit_history(self.history_limit);
                timeline.set_probe(&self.probe);
                if timeline.machine.breakpoints() != self.breakpoints {
                    let _ = timeline.perform(LoggedAction::Breakpoints(self.breakpoints.clone()));
                }
            }
            let is_catching_up = self.catching_up_since.is_some();
            let step = self.clients.first_mut().map_or(Step::Idle, |client| {
                client.turns.releases_held |= is_catching_up;
                if !client.take_shared_turn() {
                    return Step::Done(None);
                }
                client.adopt_changes();
                client.step()
            });
            let event = match step {
                Step::RunKernel => self.run_kernel(),
                Step::Done(event) => event,
                // A kernel may be waiting for another process.
                Step::NextTurn if self.clients[0].shared.is_used() && self.stepped().is_none() => self.wait(),
                Step::NextTurn => None,
                _ if self.clients.first().is_some_and(|client| client.has_hung_up) => self.drop_client(),
                _ if self.replay_source.is_some() => self.replay_next_step(),
                _ if self.catching_up_since.is_some() => (!self.find_work()).then_some(GpuEvent::Interrupted),
                _ => self.wait(),
            };
            self.queued.extend(event.filter(|event| match event {
                GpuEvent::CallFailed { .. } => self.interest.failed_calls,
                GpuEvent::FrameEnded(_) => self.interest.frames,
                _ => true,
            }));
        }
    }

    /// Takes the next event. What probes and observers have seen comes before the event that followed it.
    fn take_event(&mut self) -> Option<GpuEvent> {
        let observed = self.clients.first_mut().and_then(|ClientProcess { timeline, .. }| {
            timeline
                .take_probe_hit()
                .map(GpuEvent::ProbeHit)
                .or_else(|| timeline.machine.observer.as_mut()?.take_event())
        });
        let event = observed.or_else(|| self.queued.pop_front())?;
        if let GpuEvent::Fault(fault) = &event {
            self.fault = Some(fault.cause.clone());
        }
        Some(event)
    }

    /// Runs the current launch for a short while.
    fn run_kernel(&mut self) -> Option<GpuEvent> {
        let elapsed = self.last_check.elapsed();
        if elapsed > CHECK_INTERVAL {
            self.last_check = Instant::now();
            self.check_for_exit();
            self.disconnect_leftovers();
            let client = &mut self.clients[0];
            client.receive();
            client.answer_early_query();
            if client.has_hung_up {
                self.overtime += elapsed;
            }
            if self.overtime > GRACE_PERIOD
                || (client.has_hung_up && matches!(self.exit, Some((ProgramExit::Signal(_), _))))
            {
                self.drop_client();
                let reason = "the program ended while a kernel was still running";
                self.add_gap(reason);
                return Some(GpuEvent::Notice(reason.into()));
            }
        }
        let client = &mut self.clients[0];
        let polls = client.timeline.machine.grid.as_ref().is_some_and(Grid::waits_for_host);
        // A deadlock must not be proved on a stale mirror.
        if polls && (Instant::now() > self.next_host_scan || !client.other_writers().host) {
            let began = Instant::now();
            client.take_in_host_writes();
            self.next_host_scan = began + 10 * began.elapsed();
        }
        match client.advance()? {
            LaunchStop::Halted => None,
            LaunchStop::Finished => client.note_launch(),
            LaunchStop::Breakpoints(hits) => Some(GpuEvent::Breakpoints(hits)),
            LaunchStop::Stepped => Some(GpuEvent::Stepped),
            LaunchStop::ThreadExited => Some(GpuEvent::ThreadExited),
            LaunchStop::Fault(fault) => Some(GpuEvent::Fault(fault)),
        }
    }

    /// Ends the current process's use of the GPU.
    fn drop_client(&mut self) -> Option<GpuEvent> {
        let mut client = self.clients.remove(0);
        client.cut_launches_short();
        while !client.take_shared_turn() {}
        client.publish_changes();
        let machine = &mut client.timeline.machine;
        if let Some(observer) = &mut machine.observer {
            observer.process_ended();
            self.queued.extend(std::iter::from_fn(|| observer.take_event()));
        }
        self.overtime = Duration::ZERO;
        self.had_unsupported_kernel |= client.had_unsupported_kernel;
        client.gaps.iter().for_each(|reason| self.add_gap(reason));

        let lost = "the program ended without waiting for its kernels, so their printf output is lost; \
                    call cudaDeviceSynchronize first";
        (!machine.outcome.stdout.is_empty()).then(|| GpuEvent::Notice(lost.into()))
    }

    /// Waits a moment for something to serve, and brings the client that has it to the front.
    fn wait(&mut self) -> Option<GpuEvent> {
        self.clients.iter_mut().for_each(ClientProcess::end_shared_turn);
        if let Some(program) = &self.program {
            let sockets = self.clients.iter().flat_map(|client| &client.socket);
            let sockets = sockets.map(|socket| PollFd::new(socket, PollFlags::IN));
            let mut watched: Vec<_> = sockets.chain([PollFd::new(&program.listener, PollFlags::IN)]).collect();
            // The timeout is how we notice the exit, and Ctrl-C.
            let is_urgent = |client: &ClientProcess| client.is_holding() || client.waits_for_value();
            let tv_nsec = match self.clients.is_empty() || self.clients.iter().any(is_urgent) {
                _ if self.clients.iter().any(ClientProcess::has_work) => 0,
                true => 2_000_000,
                false => 50_000_000,
            };
            let _ = poll(&mut watched, Some(&Timespec { tv_sec: 0, tv_nsec }));
            let has_connection = watched.pop().is_some_and(|listener| !listener.revents().is_empty());
            let is_quiet = watched.iter().all(|socket| socket.revents().is_empty());
            if has_connection {
                let error = self.accept().err()?;
                return Some(self.cannot_run(format!("cannot make the virtual GPU's memory: {error}")));
            }
            if is_quiet {
                self.check_for_exit();
                self.clients.iter_mut().for_each(ClientProcess::release_if_neglected);
            }
        }
        self.find_work();
        self.exit_event()
    }

    /// Brings a client that has something to serve to the front, and tells whether there was one.
    fn find_work(&mut self) -> bool {
        self.clients.iter_mut().for_each(ClientProcess::receive);
        self.disconnect_leftovers();
        if let [current, others @ ..] = &mut self.clients[..]
            && current.shared.is_ahead()
            && others.iter().any(|other| other.has_work() || other.waits_for_value())
        {
            // The program may be halfway through a copy to shared memory.
            if current.waits.transfer.is_some() {
                return current.has_work();
            }
            current.publish_changes();
        }
        let ready = self.clients.iter().rposition(ClientProcess::has_work);
        self.clients.rotate_left(ready.unwrap_or(0));
        ready.is_some()
    }

    fn accept(&mut self) -> std::io::Result<()> {
        let Some((socket, pid)) = self.program.as_ref().and_then(UserProgram::accept) else { return Ok(()) };
        let listener = self.make_listener.as_mut().map(|make| make());
        let needs_changes = listener.as_ref().is_some_and(|listener| listener.needs_memory_changes());
        let needs_mirror = self.options.execution.is_debugged || needs_changes;
        let client = self.add_client(Some(socket), pid)?;
        if needs_mirror {
            client.timeline.machine.memory.enable_mirror()?;
        }
        if needs_changes {
            client.timeline.machine.memory.track_changes();
        }
        client.listener = listener;
        Ok(())
    }

    fn add_client(&mut self, socket: Option<LocalSocket>, pid: i32) -> std::io::Result<&mut ClientProcess> {
        let code_base = Pc(CODE_BASE + (self.accepted % 0x8000) * PROCESS_SPAN);
        let mut machine = Machine::new(self.options.devices, code_base, self.options.execution)?;
        machine.observer = self.options.observe.as_mut().map(|observe| observe());
        let timeline = Timeline::new(machine, self.options.interrupt.clone());
        self.accepted += 1;
        let client = self.clients.push_mut(ClientProcess::new(socket, pid, self.options.devices, timeline));
        client.arch = self.arch;
        // Under the debugger, each process has a server of its own, unless it is checked.
        let has_own_server = self.options.execution.is_debugged && !self.options.execution.is_checked;
        client.shared.publications = (!has_own_server).then(|| self.publications.clone());
        Ok(client)
    }
}
