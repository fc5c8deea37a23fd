//! The helper process, which calls the Debugger API for warpstep.
//!
//! It is a separate process so that a call that never returns cannot hang the prompt, so that each `run` gets a fresh
//! library, and so that it can still detach from a program if warpstep is killed.

mod affinity;
mod attach;
mod inject;
mod library;
mod start;

pub use start::DriverInfo;

use crate::api::{ApiFunction, call, out};
use crate::layout::ApiWarpState;
use crate::transport::{ApiArgument, ApiCall, ApiReply};
use crate::{Error, Result};
use affinity::CpuAffinity;
use attach::Attachment;
use library::ApiTable;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use warpstep_agent_protocol::wire;

const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(5);

/// What warpstep asks of the helper. The helper first sends `Opened`, and ends when the socket is closed.
#[derive(Serialize, Deserialize)]
pub enum HelperRequest {
    /// Initialises the API, and attaches to this process unless we started the program. The response is `Started`.
    Start(Option<u32>),
    Calls(Vec<ApiCall>),
    Step(ApiCall),
    /// Interrupts the step. The response is `Done`, which follows `Stepped` if the step has ended.
    InterruptStep,
    CompleteAttach,
    KillOnDetach,
}

#[derive(Serialize, Deserialize)]
pub enum HelperResponse {
    Opened(Result<DriverInfo>),
    /// The value says whether an event will follow when the attach is complete.
    Started(Result<bool>),
    Replies(Vec<ApiReply>),
    Stepped(ApiReply),
    Done(Result),
    /// The API has events. The helper sends this without being asked.
    EventsPending,
}

static RESPONSE_SOCKET: OnceLock<Mutex<UnixStream>> = OnceLock::new();

/// A failed write is ignored: if warpstep is gone, the next read finds that out.
fn respond(response: HelperResponse) {
    let _ = RESPONSE_SOCKET
        .get()
        .map(|socket| wire::write(&socket.lock().unwrap_or_else(PoisonError::into_inner), &response));
}

extern "C" fn notify_of_events(_: *mut std::ffi::c_void) {
    respond(HelperResponse::EventsPending);
}

struct HelperServer {
    table: ApiTable,
    driver: DriverInfo,
    affinity: CpuAffinity,
    attachment: Option<Attachment>,
    /// The device and address of each breakpoint, so that they can be removed on detaching.
    breakpoints: BTreeSet<(u64, u64)>,
    step: Option<(ApiCall, JoinHandle<()>)>,
}

/// Serves requests from the socket that is this process's standard input.
pub fn serve_as_helper() -> Result {
    let requests = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let _ = RESPONSE_SOCKET.set(Mutex::new(requests.try_clone()?));

    let opened = start::open();
    respond(HelperResponse::Opened(opened.clone().map(|(_, driver)| driver)));
    let Ok((table, driver)) = opened else { return Ok(()) };
    let mut server = HelperServer {
        table,
        driver,
        attachment: None,
        breakpoints: BTreeSet::new(),
        step: None,
        affinity: CpuAffinity::default(),
    };
    while let Ok(request) = wire::read(&requests) {
        server.handle(request);
    }
    server.shut_down()
}

impl HelperServer {
    fn handle(&mut self, request: HelperRequest) {
        match request {
            HelperRequest::Start(pid) => respond(HelperResponse::Started(self.start(pid))),
            HelperRequest::Calls(calls) => {
                match calls.first().map(|call| call.slot) {
                    Some(ApiFunction::readRegister) if calls.len() > 1 => self.affinity.pin_to_one_core(),
                    Some(ApiFunction::resumeDevice) => self.affinity.restore(),
                    _ => {}
                }
                respond(HelperResponse::Replies(calls.iter().map(|call| self.call(call)).collect()))
            }
            HelperRequest::Step(call) => {
                let table = self.table;
                let step_call = call.clone();
                self.step =
                    Some((call, std::thread::spawn(move || respond(HelperResponse::Stepped(table.call(&step_call))))));
            }
            HelperRequest::InterruptStep => respond(HelperResponse::Done(self.interrupt_step())),
            HelperRequest::CompleteAttach => {
                respond(HelperResponse::Done(self.attachment.iter().try_for_each(Attachment::complete)))
            }
            HelperRequest::KillOnDetach => {
                self.attachment.iter_mut().for_each(|attachment| attachment.kills_on_detach = true)
            }
        }
    }

    fn start(&mut self, pid: Option<u32>) -> Result<bool> {
        self.attachment = pid.map(|pid| Attachment::begin(pid, self.driver)).transpose()?;
        match self.table.on_event(notify_of_events).status {
            0 => Ok(()),
            status => Err(start::refusal(status)),
        }?;
        match self.table.call(&call!(initialize())).status {
            0 => self.attachment.as_ref().map_or(Ok(false), Attachment::reports_state_first),
            status => Err(start::refusal(status)),
        }
    }

    fn call(&mut self, call: &ApiCall) -> ApiReply {
        if let [ApiArgument::Value(device), ApiArgument::Value(address)] = call.arguments[..] {
            match call.slot {
                ApiFunction::setBreakpoint => drop(self.breakpoints.insert((device, address))),
                ApiFunction::unsetBreakpoint => drop(self.breakpoints.remove(&(device, address))),
                _ => {}
            }
        }
        self.table.call(call)
    }

    /// A step returns only when a warp traps. So this halts the device, and sets breakpoints where the warps are.
    fn interrupt_step(&mut self) -> Result {
        let Some((step, thread)) = self.step.take().filter(|(_, thread)| !thread.is_finished()) else { return Ok(()) };
        let [ApiArgument::Value(device), ApiArgument::Value(sm), ApiArgument::Value(warps), ..] = step.arguments[..]
        else {
            return Ok(());
        };
        let warps = if step.slot == ApiFunction::singleStepWarp { u64::MAX } else { warps };
        self.table.call(&call!(suspendDevice(device)));
        let mut traps = BTreeSet::new();
        for slot in (0..u64::BITS).filter(|slot| warps >> slot & 1 == 1) {
            let reply = self.table.call(&call!(readWarpState120(device, sm, slot, out::<ApiWarpState>())));
            let ApiWarpState { active, lanes, .. } = reply.get(0);
            traps.extend(lanes.get(active.trailing_zeros() as usize).map(|lane| (device, lane.pc)));
        }
        let traps = &traps - &self.breakpoints;
        traps.iter().for_each(|&(device, address)| drop(self.table.call(&call!(setBreakpoint(device, address)))));
        self.table.call(&call!(resumeDevice(device)));
        let start = Instant::now();
        while !thread.is_finished() && start.elapsed() < INTERRUPT_TIMEOUT {
            std::thread::sleep(Duration::from_millis(5));
        }
        traps.iter().for_each(|&(device, address)| drop(self.table.call(&call!(unsetBreakpoint(device, address)))));
        if thread.is_finished() { Ok(()) } else { Err(Error("the driver cannot interrupt this step".into())) }
    }

    fn shut_down(mut self) -> Result {
        if let Some(attachment) = self.attachment.take() {
            let interrupted = self.interrupt_step();
            attachment.end(self.table, &self.breakpoints).and(interrupted)?;
        }
        if self.step.is_none_or(|(_, thread)| thread.is_finished()) {
            self.table.call(&call!(finalize()));
        }
        Ok(())
    }
}
