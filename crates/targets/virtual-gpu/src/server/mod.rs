//! Serves a running program. Each of its processes has a machine of its own; their kernels take turns, whole.

mod client;
mod ending;
mod recording;
mod target;

pub use recording::{Cue, Script, Seen, Tap};

use crate::machine::{Machine, Manner};
use crate::timeline::{Action, Timeline};
use client::Client;
use ending::GRACE;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::VecDeque;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use warpstep_interpreter::Observer;
use warpstep_interpreter::{Grid, Stop};

use warpstep_gpu_interface::{Cause, Event, Exit, Pc, Probe};
use warpstep_launcher::Program;

const CODE_BASE: u64 = 0x2200_0000_0000;
/// Each process's code has addresses of its own, this far apart.
const PROCESS_SPAN: u64 = 1 << 48;
/// How often a long kernel looks at what the program is doing.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// How long kernels may keep the user from a stop in host code.
const CATCH_UP: Duration = Duration::from_secs(2);

pub struct Options {
    pub devices: u32,
    pub manner: Manner,
    /// Makes an observer for each process.
    pub observe: Option<Box<dyn FnMut() -> Box<dyn Observer>>>,
    /// Set this to stop the GPU.
    pub interrupt: Arc<AtomicBool>,
}

type GapListener = Box<dyn FnMut(&str)>;

pub struct VirtualGpu {
    /// One of these two gives the commands.
    program: Option<Program>,
    script: Option<Box<dyn Script>>,
    /// Makes a tap for each process.
    pub tap: Option<Box<dyn FnMut() -> Box<dyn Tap>>>,
    /// Hears each reason why some of what the program asked for did not run.
    pub on_gap: Option<GapListener>,
    /// The architecture that the user wants the devices to have, such as 90.
    pub arch: Option<u32>,
    options: Options,
    /// The one being served is the first.
    clients: Vec<Client>,
    accepted: u64,
    breakpoints: Vec<Pc>,
    fault: Option<Cause>,
    exit: Option<(Exit, Instant)>,
    last_check: Instant,
    /// How long kernels have run for a process that is gone.
    overtime: Duration,
    was_let_down: bool,
    probe: Probe,
    history_limit: u64,
    wants_failed_calls: bool,
    /// Set while the host stands still.
    catching_up_since: Option<Instant>,
    /// See [`crate::Limits`].
    host_is_idle: bool,
    /// When a kernel that polls the host's memory may next be given a fresh look at it.
    next_look: Instant,
    /// Events that came together with another.
    queued: VecDeque<Event>,
}

impl VirtualGpu {
    /// The program is killed when the calling thread ends.
    pub fn start(command: std::process::Command, libraries: &[&[u8]], options: Options) -> std::io::Result<VirtualGpu> {
        warpstep_agent_protocol::arena::check_limits()?;
        Ok(VirtualGpu::new(Some(Program::start(command, libraries, options.manner.is_debugged)?), None, options))
    }

    pub fn replay(script: Box<dyn Script>, options: Options) -> VirtualGpu {
        VirtualGpu::new(None, Some(script), options)
    }

    fn new(program: Option<Program>, script: Option<Box<dyn Script>>, options: Options) -> VirtualGpu {
        VirtualGpu {
            program,
            script,
            tap: None,
            on_gap: None,
            arch: None,
            options,
            clients: Vec::new(),
            accepted: 0,
            breakpoints: Vec::new(),
            fault: None,
            exit: None,
            last_check: Instant::now(),
            overtime: Duration::ZERO,
            was_let_down: false,
            probe: Probe::default(),
            history_limit: 0,
            wants_failed_calls: false,
            catching_up_since: None,
            host_is_idle: false,
            next_look: Instant::now(),
            queued: VecDeque::new(),
        }
    }

    /// What the devices of the process that is being served report.
    pub fn capability(&self) -> (u32, u32) {
        let arch = self.clients.first().and_then(|client| client.arch).or(self.arch);
        let arch = arch.unwrap_or(crate::readers::DEFAULT_ARCH);
        (arch / 10, arch % 10)
    }

    fn run(&mut self) -> Event {
        if let (Some(cause), Some(client)) = (self.fault.take(), self.clients.first_mut()) {
            client.was_let_down |= matches!(cause, Cause::Unsupported(_));
            let _ = client.timeline.act(Action::Fail(cause));
        }
        self.last_check = Instant::now();
        loop {
            self.clients.first_mut().into_iter().for_each(Client::note_launch_end);
            if let Some(event) = self.news() {
                return event;
            }
            let is_late = self.catching_up_since.is_some_and(|since| since.elapsed() > CATCH_UP);
            if self.options.interrupt.swap(false, Ordering::Relaxed) || is_late {
                return Event::Interrupted;
            }
            if let Some(Client { timeline, .. }) = self.clients.first_mut() {
                timeline.limit_history(self.history_limit);
                timeline.set_probe(&self.probe);
                if timeline.machine.breakpoints() != self.breakpoints {
                    let _ = timeline.act(Action::Breakpoints(self.breakpoints.clone()));
                }
            }
            let event = match self.clients.first_mut() {
                Some(client) if client.timeline.machine.grid.is_some() => self.run_kernel(),
                Some(client) if client.has_requests() => client.serve(),
                Some(client) if client.has_hung_up => self.drop_client(),
                _ if self.script.is_some() => self.play(),
                _ if self.catching_up_since.is_some() => (!self.find_work()).then_some(Event::Interrupted),
                _ => self.wait(),
            };
            self.queued
                .extend(event.filter(|event| self.wants_failed_calls || !matches!(event, Event::CallFailed { .. })));
        }
    }

    /// What observers have seen comes before the event that followed it.
    fn news(&mut self) -> Option<Event> {
        let seen = self.clients.first_mut().and_then(|Client { timeline, .. }| {
            timeline.take_sighting().map(Event::Sighted).or_else(|| timeline.machine.observer.as_mut()?.take_event())
        });
        let event = seen.or_else(|| self.queued.pop_front())?;
        if let Event::Fault(fault) = &event {
            self.fault = Some(fault.cause.clone());
        }
        Some(event)
    }

    fn run_kernel(&mut self) -> Option<Event> {
        let elapsed = self.last_check.elapsed();
        if elapsed > CHECK_INTERVAL {
            self.last_check = Instant::now();
            self.look_for_exit();
            self.hang_up_on_leftovers();
            let client = &mut self.clients[0];
            client.receive();
            self.host_is_idle = client.is_idle();
            if client.has_hung_up {
                self.overtime += elapsed;
            }
            if self.overtime > GRACE || (client.has_hung_up && matches!(self.exit, Some((Exit::Signal(_), _)))) {
                self.drop_client();
                let reason = "the program ended while a kernel was still running";
                self.add_gap(reason);
                return Some(Event::Notice(reason.into()));
            }
        }
        let client = &mut self.clients[0];
        let (polls, only_polls) = client.timeline.machine.grid.as_ref().map_or((false, false), Grid::waits_for_host);
        if only_polls || (polls && Instant::now() > self.next_look) {
            let began = Instant::now();
            client.adopt_host_writes();
            self.next_look = began + 10 * began.elapsed();
        }
        let event = match client.timeline.advance(self.host_is_idle)? {
            Stop::Halted => return None,
            Stop::Finished => client.note_launch(),
            Stop::Breakpoints(hits) => Some(Event::Breakpoints(hits)),
            Stop::Stepped => Some(Event::Stepped),
            Stop::ThreadExited => Some(Event::ThreadExited),
            Stop::Fault(fault) => Some(Event::Fault(fault)),
        };
        self.host_is_idle = false;
        event
    }

    fn drop_client(&mut self) -> Option<Event> {
        let mut client = self.clients.remove(0);
        let machine = &mut client.timeline.machine;
        machine.end_launch(false);
        if let Some(observer) = &mut machine.observer {
            observer.ended();
            self.queued.extend(std::iter::from_fn(|| observer.take_event()));
        }
        self.overtime = Duration::ZERO;
        self.was_let_down |= client.was_let_down;
        client.gaps.iter().for_each(|reason| self.add_gap(reason));

        let lost = "the program ended without waiting for its kernels, so their printf output is lost; \
                    call cudaDeviceSynchronize first";
        (!machine.outcome.stdout.is_empty()).then(|| Event::Notice(lost.into()))
    }

    /// Waits a moment for something to serve, and brings the client that has it to the front.
    fn wait(&mut self) -> Option<Event> {
        if let Some(program) = &self.program {
            let sockets = self.clients.iter().flat_map(|client| &client.socket);
            let sockets = sockets.map(|socket| PollFd::new(socket, PollFlags::IN));
            let mut watched: Vec<_> = sockets.chain([PollFd::new(&program.listener, PollFlags::IN)]).collect();
            // The timeout is how we notice the exit, and Ctrl-C.
            let _ = poll(
                &mut watched,
                Some(&Timespec { tv_sec: 0, tv_nsec: if self.clients.is_empty() { 2_000_000 } else { 50_000_000 } }),
            );
            let is_calling = watched.pop().is_some_and(|listener| !listener.revents().is_empty());
            let is_quiet = watched.iter().all(|socket| socket.revents().is_empty());
            if is_calling {
                let error = self.accept().err()?;
                return Some(self.cannot_run(format!("cannot make the virtual GPU's memory: {error}")));
            }
            if is_quiet {
                self.look_for_exit();
            }
        }
        self.find_work();
        self.exit_event()
    }

    /// Brings a client that has something to serve to the front.
    fn find_work(&mut self) -> bool {
        self.clients.iter_mut().for_each(Client::receive);
        self.hang_up_on_leftovers();
        let ready = self.clients.iter().rposition(|client| client.has_requests() || client.has_hung_up);
        self.clients.rotate_left(ready.unwrap_or(0));
        ready.is_some()
    }

    fn accept(&mut self) -> std::io::Result<()> {
        let Some((socket, pid)) = self.program.as_ref().and_then(Program::accept) else { return Ok(()) };
        let tap = self.tap.as_mut().map(|make| make());
        let follows_all = tap.as_ref().is_some_and(|tap| tap.follows_all());
        let needs_mirror = self.options.manner.is_debugged || follows_all;
        let client = self.add_client(Some(socket), pid)?;
        if needs_mirror {
            client.timeline.machine.memory.keep_history()?;
        }
        if follows_all {
            client.timeline.machine.memory.track_changes();
        }
        client.tap = tap;
        Ok(())
    }

    fn add_client(&mut self, socket: Option<UnixStream>, pid: i32) -> std::io::Result<&mut Client> {
        let code_base = Pc(CODE_BASE + (self.accepted % 0x8000) * PROCESS_SPAN);
        let manner = self.options.manner;
        let mut machine = Machine::new(self.options.devices, code_base, manner)?;
        machine.observer = self.options.observe.as_mut().map(|observe| observe());
        let timeline = Timeline::new(machine, self.options.interrupt.clone());
        self.accepted += 1;
        let client = self.clients.push_mut(Client::new(socket, pid, self.options.devices, timeline));
        client.arch = self.arch;
        Ok(client)
    }
}
