//! The transport to a real driver. It talks to the helper process, and watches the program that is being debugged.

use crate::driver::fault_checks::FaultCheckBudget;
use crate::driver::helper::{DriverInfo, HelperRequest, HelperResponse};
use crate::driver::helper_client::{HelperProcess, helper_lost};
use crate::driver::host_stack::HostStackSampler;
use crate::driver::system::kill;
use crate::transport::HostStack;
use crate::transport::{ApiCall, ApiReply, DriverRequest, DriverResponse, DriverTransport};
use crate::{Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use warpstep_agent_protocol::{DebuggerSetup, FatbinReplacement, HARDWARE_VARIABLE, PauseReason, wire};
use warpstep_gpu_interface::ProgramExit;
use warpstep_launcher::{UserProgram, is_alive};

/// How often a wait checks for Ctrl-C and for the program's exit.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const IDLE_AFTER: Duration = Duration::from_millis(500);
/// How long we wait for a killed program to exit.
const KILL_TIMEOUT: Duration = Duration::from_secs(40);

pub struct ProcessTransport {
    /// The program, unless we attached to it. The sampler holds the file in which the agent finds the [`DebuggerSetup`].
    program: Option<(UserProgram, HostStackSampler)>,
    helper: HelperProcess,
    pid: u32,
    interrupt: Arc<AtomicBool>,
    /// A thread of the program waits until this socket is closed.
    held_thread: Option<UnixStream>,
    fault_checks: FaultCheckBudget,
    /// When the wait began that a fault check has interrupted.
    waiting_since: Option<Instant>,
    output: Option<File>,
    /// We attached before the program used the GPU, so no event will say that the attach is complete.
    is_ready: bool,
}

impl ProcessTransport {
    pub fn launch(
        helper: HelperProcess,
        mut command: Command,
        agent_library: &[u8],
        replacements: Vec<FatbinReplacement>,
        captures_output: bool,
        interrupt: Arc<AtomicBool>,
    ) -> Result<ProcessTransport> {
        let mut output = None;
        if captures_output {
            let capture = tempfile::NamedTempFile::new()?;
            command.stdout(capture.as_file().try_clone()?).stderr(capture.as_file().try_clone()?);
            output = Some(capture.reopen()?);
        }
        let start = |setup: String| {
            command.env(HARDWARE_VARIABLE, setup);
            UserProgram::start(command, &[agent_library], true)
        };
        Ok(ProcessTransport { output, ..ProcessTransport::begin(helper, replacements, interrupt, start)? })
    }

    /// `start` lets the program run, given the path of its [`DebuggerSetup`].
    pub fn begin(
        mut helper: HelperProcess,
        replacements: Vec<FatbinReplacement>,
        interrupt: Arc<AtomicBool>,
        start: impl FnOnce(String) -> std::io::Result<UserProgram>,
    ) -> Result<ProcessTransport> {
        let DriverInfo { version: [.., revision], capabilities, client } = helper.driver;
        let announcement = DebuggerSetup { parent: std::process::id(), client, revision, capabilities, replacements };
        let mut file = tempfile::tempfile()?;
        file.write_all(&postcard::to_stdvec(&announcement).map_err(std::io::Error::other)?)?;
        // The program waits for its debugger. Starting it before the helper's API is half a second faster.
        let program = start(format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()))?;
        helper.start(None)?;
        Ok(ProcessTransport {
            pid: program.id(),
            program: Some((program, HostStackSampler::new(file)?)),
            helper,
            interrupt,
            held_thread: None,
            fault_checks: FaultCheckBudget::new(Instant::now()),
            waiting_since: None,
            output: None,
            is_ready: false,
        })
    }

    pub fn attach(
        pid: u32,
        open: fn() -> Result<HelperProcess>,
        interrupt: Arc<AtomicBool>,
    ) -> Result<ProcessTransport> {
        if !is_alive(pid as i32) {
            return Err(Error(format!("there is no process {pid}")));
        }
        let mut helper =
            open().map_err(|error| Error(format!("process {pid} is not under `warpstep run`, and {error}")))?;
        let has_state = helper.start(Some(pid))?;
        let fault_checks = FaultCheckBudget::new(Instant::now());
        Ok(ProcessTransport {
            program: None,
            helper,
            pid,
            interrupt,
            held_thread: None,
            fault_checks,
            waiting_since: None,
            output: None,
            is_ready: !has_state,
        })
    }

    fn exit(&mut self) -> Option<ProgramExit> {
        match &mut self.program {
            Some((program, _)) => program.exit(),
            None => (!is_alive(self.pid as i32)).then_some(ProgramExit::Unknown),
        }
    }

    /// Waits briefly for a message from the helper or a thread of the program. Returns whether the helper sent one.
    fn poll_once(&self, includes_program: bool) -> bool {
        let mut watched = vec![PollFd::new(&self.helper.socket, PollFlags::IN)];
        watched.extend(
            self.program
                .iter()
                .filter(|_| includes_program)
                .map(|(program, _)| PollFd::new(&program.listener, PollFlags::IN)),
        );
        poll(&mut watched, Some(&POLL_INTERVAL)).is_ok() && !watched[0].revents().is_empty()
    }

    fn wait(&mut self) -> Result<DriverResponse> {
        let began = self.waiting_since.take().unwrap_or_else(Instant::now);
        loop {
            if std::mem::take(&mut self.is_ready) {
                return Ok(DriverResponse::Attached);
            }
            // gdb also interrupts us when the program has exited, and halting its GPU would then fail.
            let is_interrupted = self.interrupt.swap(false, Ordering::Relaxed);
            if let Some(exit) = self.exit() {
                let has_missed_fault_check = std::mem::take(&mut self.fault_checks.is_due);
                return Ok(if has_missed_fault_check {
                    DriverResponse::MissedFaultCheck
                } else {
                    DriverResponse::Exited(exit)
                });
            }
            if is_interrupted {
                return Ok(DriverResponse::Interrupted);
            }
            if std::mem::take(&mut self.helper.has_events) {
                return Ok(DriverResponse::Done);
            }
            if self.fault_checks.is_due && self.fault_checks.can_afford(Instant::now()) {
                return Ok(self.begin_fault_check(None, began));
            }
            if began.elapsed() > IDLE_AFTER {
                // A program that we attached to has no agent to report its waits.
                self.fault_checks.is_due |= self.program.is_none();
                return Ok(DriverResponse::Idle);
            }
            if self.poll_once(true) {
                self.helper.receive()?;
            } else if let Some((socket, _)) = self.program.as_ref().and_then(|(program, _)| program.accept())
                && let Ok(reason) = wire::read(&socket)
            {
                match reason {
                    PauseReason::FailedCall { call, error } => {
                        self.held_thread = Some(socket);
                        return Ok(DriverResponse::CallFailed { call, error });
                    }
                    PauseReason::Waited if !self.fault_checks.can_afford(Instant::now()) => {
                        self.fault_checks.is_due = true
                    }
                    PauseReason::Waited | PauseReason::Ending => return Ok(self.begin_fault_check(Some(socket), began)),
                }
            }
        }
    }

    fn begin_fault_check(&mut self, held_thread: Option<UnixStream>, waiting_since: Instant) -> DriverResponse {
        self.waiting_since = Some(waiting_since);
        self.held_thread = held_thread;
        self.fault_checks.begin(Instant::now());
        DriverResponse::FaultCheckDue
    }

    fn step(&mut self, call: ApiCall) -> Result<DriverResponse> {
        self.helper.send(&HelperRequest::Step(call))?;
        loop {
            if self.poll_once(false) {
                if let Some(HelperResponse::Stepped(reply)) = self.helper.receive()? {
                    return Ok(DriverResponse::Reply(reply));
                }
            } else if let Some(exit) = self.exit() {
                self.helper.is_stuck = true;
                return Ok(DriverResponse::Exited(exit));
            } else if self.interrupt.swap(false, Ordering::Relaxed) {
                self.helper.request_done(&HelperRequest::InterruptStep).inspect_err(|_| self.helper.is_stuck = true)?;
                return Ok(DriverResponse::Interrupted);
            }
        }
    }

    fn host_memory(&self) -> std::io::Result<File> {
        File::options().read(true).write(true).open(format!("/proc/{}/mem", self.pid))
    }

    fn serve(&mut self, request: DriverRequest) -> Result<DriverResponse> {
        let reply = |result: std::io::Result<()>, bytes: Vec<u8>| {
            Ok(DriverResponse::Reply(ApiReply { status: result.is_err().into(), outputs: vec![bytes.into()] }))
        };
        match request {
            DriverRequest::Call(_) => return Err(Error("calls cannot be mixed with other requests".into())),
            DriverRequest::Step(call) => return self.step(call),
            DriverRequest::Wait => return self.wait(),
            DriverRequest::ReadHost(address, size) => {
                let mut bytes = vec![0; size as usize];
                return reply(self.host_memory().and_then(|memory| memory.read_exact_at(&mut bytes, address)), bytes);
            }
            DriverRequest::WriteHost(address, bytes) => {
                return reply(self.host_memory().and_then(|memory| memory.write_all_at(&bytes, address)), Vec::new());
            }
            DriverRequest::ReleaseThread => {
                self.held_thread = None;
                self.fault_checks.end(Instant::now());
            }
            DriverRequest::CompleteAttach => self.helper.request_done(&HelperRequest::CompleteAttach)?,
            DriverRequest::KillOnDetach => self.helper.send(&HelperRequest::KillOnDetach)?,
            DriverRequest::Kill if self.exit().is_none() => {
                kill(self.pid);
                let began = Instant::now();
                while self.exit().is_none() && began.elapsed() < KILL_TIMEOUT {
                    std::thread::sleep(Duration::from_millis(1));
                }
            }
            DriverRequest::Kill => {}
        }
        Ok(DriverResponse::Done)
    }
}

impl DriverTransport for ProcessTransport {
    fn process_id(&self) -> Option<u32> {
        Some(self.pid)
    }

    fn host_stack(&mut self, thread: u32) -> Option<HostStack> {
        self.program.as_mut()?.1.sample(self.pid, thread)
    }

    fn exchange(&mut self, requests: Vec<DriverRequest>) -> Result<Vec<DriverResponse>> {
        if !requests.iter().all(|request| matches!(request, DriverRequest::Call(_))) {
            return requests.into_iter().map(|request| self.serve(request)).collect();
        }
        let calls = requests
            .into_iter()
            .filter_map(|request| if let DriverRequest::Call(call) = request { Some(call) } else { None });
        let HelperResponse::Replies(replies) = self.helper.request(&HelperRequest::Calls(calls.collect()))? else {
            return Err(helper_lost());
        };
        Ok(replies.into_iter().map(DriverResponse::Reply).collect())
    }

    fn take_output(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = self.output.as_mut().map(|file| file.read_to_end(&mut bytes));
        bytes
    }
}
