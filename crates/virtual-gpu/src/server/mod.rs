//! Serves a running program. Each of its processes has a machine of its own; their kernels take turns, whole.

mod client;

mod target;

use crate::exec::Stop;
use crate::machine::Machine;
use client::Client;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use warpstep_commands::Log;
use warpstep_gpu::{Cause, Event, Exit, Pc};
use warpstep_program::Program;

const CODE_BASE: u64 = 0x2200_0000_0000;
/// Each process's code has addresses of its own, this far apart.
const PROCESS_SPAN: u64 = 1 << 48;
/// How often a long kernel looks at what the program is doing.
const CHECK_INTERVAL: Duration = Duration::from_millis(10);
/// A program may exit without waiting for its kernels. They get this long, so that their faults are still found.
const GRACE: Duration = Duration::from_secs(2);

pub struct Options {
    pub devices: u32,
    pub threads: usize,
    pub is_debugged: bool,
    pub keeps_log: bool,
    /// Set this to stop the GPU.
    pub interrupt: Arc<AtomicBool>,
}

pub struct VirtualGpu {
    program: Program,
    options: Options,
    /// The one being served is the first.
    clients: Vec<Client>,
    accepted: u64,
    breakpoints: Vec<Pc>,
    fault: Option<Cause>,
    exit: Option<Exit>,
    last_check: Instant,
    /// How long kernels have run for a process that is gone.
    overtime: Duration,
    was_let_down: bool,
    logs: Vec<Log>,
}

impl VirtualGpu {
    /// The program is killed when the calling thread ends.
    pub fn start(command: std::process::Command, libraries: &[&[u8]], options: Options) -> std::io::Result<VirtualGpu> {
        Ok(VirtualGpu {
            program: Program::start(command, libraries, options.is_debugged)?,
            options,
            clients: Vec::new(),
            accepted: 0,
            breakpoints: Vec::new(),
            fault: None,
            exit: None,
            last_check: Instant::now(),
            overtime: Duration::ZERO,
            was_let_down: false,
            logs: Vec::new(),
        })
    }

    /// The log of each process that has ended, if [`Options::keeps_log`].
    pub fn logs(&self) -> &[Log] {
        &self.logs
    }

    fn run(&mut self) -> Event {
        if let (Some(cause), Some(client)) = (self.fault.take(), self.clients.first_mut()) {
            client.was_let_down |= matches!(cause, Cause::Unsupported(_));
            client.machine.fail(&cause);
        }
        self.last_check = Instant::now();
        loop {
            if self.options.interrupt.swap(false, Ordering::Relaxed) {
                return Event::Interrupted;
            }
            let event = match self.clients.first_mut() {
                Some(client) if client.machine.grid.is_some() => self.run_kernel(),
                Some(client) if client.has_requests() => client.serve(),
                Some(client) if client.has_hung_up => self.drop_client(),
                _ => self.wait(),
            };
            if let Some(event) = event {
                return event;
            }
        }
    }

    fn run_kernel(&mut self) -> Option<Event> {
        let client = &mut self.clients[0];
        let elapsed = self.last_check.elapsed();
        if elapsed > CHECK_INTERVAL {
            self.last_check = Instant::now();
            self.exit = self.exit.or_else(|| self.program.exit());
            client.receive();
            client.machine.host_is_idle = client.is_idle();
            if client.has_hung_up || self.exit.is_some() {
                self.overtime += elapsed;
            }
            if self.overtime > GRACE || matches!(self.exit, Some(Exit::Signal(_))) {
                self.drop_client();
                return Some(Event::Notice("the program ended while a kernel was still running".into()));
            }
        }
        let stop = client.machine.advance()?;
        client.machine.host_is_idle = false;
        Some(match stop {
            Stop::Finished => return None,
            Stop::Breakpoints(hits) => Event::Breakpoints(hits),
            Stop::Stepped => Event::Stepped,
            Stop::ThreadExited => Event::ThreadExited,
            Stop::Fault(fault) => {
                self.fault = Some(fault.cause.clone());
                Event::Fault(fault)
            }
        })
    }

    fn drop_client(&mut self) -> Option<Event> {
        let mut client = self.clients.remove(0);
        client.machine.end_launch();
        self.overtime = Duration::ZERO;
        self.was_let_down |= client.was_let_down;
        self.logs.extend(client.machine.log.take());
        let lost = "the program ended without waiting for its kernels, so their printf output is lost; \
                    call cudaDeviceSynchronize first";
        (!client.machine.outcome.stdout.is_empty()).then(|| Event::Notice(lost.into()))
    }

    /// Waits a moment for something to serve, and brings the client that has it to the front.
    fn wait(&mut self) -> Option<Event> {
        if self.exit.is_none() {
            let sockets = self.clients.iter().map(|client| PollFd::new(&client.socket, PollFlags::IN));
            let mut watched: Vec<_> = sockets.chain([PollFd::new(&self.program.listener, PollFlags::IN)]).collect();
            // The timeout is how we notice the exit, and Ctrl-C.
            let _ = poll(
                &mut watched,
                Some(&Timespec { tv_sec: 0, tv_nsec: if self.clients.is_empty() { 2_000_000 } else { 50_000_000 } }),
            );
            let is_calling = watched.pop().is_some_and(|listener| !listener.revents().is_empty());
            let is_quiet = watched.iter().all(|socket| socket.revents().is_empty());
            if is_calling {
                return self
                    .accept()
                    .err()
                    .map(|error| Event::Notice(format!("cannot make the virtual GPU's memory: {error}")));
            }
            self.exit = is_quiet.then(|| self.program.exit()).flatten();
        }
        for client in &mut self.clients {
            client.receive();
            client.has_hung_up |= self.exit.is_some();
        }
        let ready = self.clients.iter().rposition(|client| client.has_requests() || client.has_hung_up);
        self.clients.rotate_left(ready.unwrap_or(0));
        self.exit.filter(|_| self.clients.is_empty()).map(Event::Exited)
    }

    fn accept(&mut self) -> std::io::Result<()> {
        let Some((socket, pid)) = self.program.accept() else { return Ok(()) };
        let mut machine = Machine::new(self.options.devices, Pc(CODE_BASE + (self.accepted % 0x8000) * PROCESS_SPAN))?;
        (machine.is_debugged, machine.threads) = (self.options.is_debugged, self.options.threads);
        machine.log = self.options.keeps_log.then(Log::new);
        machine.set_breakpoints(&self.breakpoints);
        self.clients.push(Client::new(socket, pid, self.options.devices, machine));
        self.accepted += 1;
        Ok(())
    }
}
