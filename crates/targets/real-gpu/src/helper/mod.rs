//! The process that calls the Debugger API for warpstep.
//!
//! It is separate so that a call that never returns cannot hang the prompt, so that each `run` gets a fresh library,
//! and so that someone is left to detach from a program if warpstep is killed.

mod attach;
mod cores;
mod inject;
mod library;
mod start;

pub use start::Driver;

use crate::api::{Slot, call, out};
use crate::layout::WarpState;
use crate::port::{Argument, Call, Reply};
use crate::{Error, Result};
use attach::Attachment;
use cores::Cores;
use library::Table;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use warpstep_agent_protocol::wire;

const RESCUE_TIME: Duration = Duration::from_secs(5);

/// The helper first answers `Opened`. Closing the socket ends it.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// With the process to attach to, unless it was started for us. Answered by `Started`.
    Start(Option<u32>),
    Calls(Vec<Call>),
    Step(Call),
    /// Makes the step end. Answered by `Done`, after `Stepped` if it did.
    Rescue,
    CompleteAttach,
    Condemn,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Opened(Result<Driver>),
    /// With whether an event will tell when the program is ready.
    Started(Result<bool>),
    Replies(Vec<Reply>),
    Stepped(Reply),
    Done(Result),
    /// Unasked: the API has events.
    Wake,
}

static ANSWERS: OnceLock<Mutex<UnixStream>> = OnceLock::new();

/// If warpstep is gone, the next read finds out.
fn answer(answer: Answer) {
    let _ = ANSWERS.get().map(|socket| wire::write(&socket.lock().unwrap_or_else(PoisonError::into_inner), &answer));
}

extern "C" fn wake(_: *mut std::ffi::c_void) {
    answer(Answer::Wake);
}

struct Server {
    table: Table,
    driver: Driver,
    cores: Cores,
    attachment: Option<Attachment>,
    /// By device and address.
    breakpoints: BTreeSet<(u64, u64)>,
    step: Option<(Call, JoinHandle<()>)>,
}

/// Serves the socket that is standard input.
pub fn serve_as_helper() -> Result {
    let orders = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let _ = ANSWERS.set(Mutex::new(orders.try_clone()?));

    let opened = start::open();
    answer(Answer::Opened(opened.clone().map(|(_, driver)| driver)));
    let Ok((table, driver)) = opened else { return Ok(()) };
    let mut server =
        Server { table, driver, attachment: None, breakpoints: BTreeSet::new(), step: None, cores: Cores::default() };
    while let Ok(order) = wire::read(&orders) {
        server.obey(order);
    }
    server.leave()
}

impl Server {
    fn obey(&mut self, order: Order) {
        match order {
            Order::Start(pid) => answer(Answer::Started(self.start(pid))),
            Order::Calls(calls) => {
                match calls.first().map(|call| call.slot) {
                    Some(Slot::readRegister) if calls.len() > 1 => self.cores.narrow(),
                    Some(Slot::resumeDevice) => self.cores.widen(),
                    _ => {}
                }
                answer(Answer::Replies(calls.iter().map(|call| self.call(call)).collect()))
            }
            Order::Step(call) => {
                let table = self.table;
                let own = call.clone();
                self.step = Some((call, std::thread::spawn(move || answer(Answer::Stepped(table.call(&own))))));
            }
            Order::Rescue => answer(Answer::Done(self.rescue())),
            Order::CompleteAttach => answer(Answer::Done(self.attachment.iter().try_for_each(Attachment::complete))),
            Order::Condemn => self.attachment.iter_mut().for_each(|attachment| attachment.is_condemned = true),
        }
    }

    fn start(&mut self, pid: Option<u32>) -> Result<bool> {
        self.attachment = pid.map(|pid| Attachment::begin(pid, self.driver)).transpose()?;
        match self.table.on_event(wake).status {
            0 => Ok(()),
            status => Err(start::refusal(status)),
        }?;
        match self.table.call(&call!(initialize())).status {
            0 => self.attachment.as_ref().map_or(Ok(false), Attachment::must_run),
            status => Err(start::refusal(status)),
        }
    }

    fn call(&mut self, call: &Call) -> Reply {
        if let [Argument::Value(device), Argument::Value(address)] = call.arguments[..] {
            match call.slot {
                Slot::setBreakpoint => drop(self.breakpoints.insert((device, address))),
                Slot::unsetBreakpoint => drop(self.breakpoints.remove(&(device, address))),
                _ => {}
            }
        }
        self.table.call(call)
    }

    /// A step returns only when a warp traps. So this halts the device, and sets a trap where the warps are.
    fn rescue(&mut self) -> Result {
        let Some((step, thread)) = self.step.take().filter(|(_, thread)| !thread.is_finished()) else { return Ok(()) };
        let [Argument::Value(device), Argument::Value(sm), Argument::Value(warps), ..] = step.arguments[..] else {
            return Ok(());
        };
        let warps = if step.slot == Slot::singleStepWarp { u64::MAX } else { warps };
        self.table.call(&call!(suspendDevice(device)));
        let mut traps = BTreeSet::new();
        for slot in (0..u64::BITS).filter(|slot| warps >> slot & 1 == 1) {
            let reply = self.table.call(&call!(readWarpState120(device, sm, slot, out::<WarpState>())));
            let WarpState { active, lanes, .. } = reply.get(0);
            traps.extend(lanes.get(active.trailing_zeros() as usize).map(|lane| (device, lane.pc)));
        }
        let traps = &traps - &self.breakpoints;
        traps.iter().for_each(|&(device, address)| drop(self.table.call(&call!(setBreakpoint(device, address)))));
        self.table.call(&call!(resumeDevice(device)));
        let start = Instant::now();
        while !thread.is_finished() && start.elapsed() < RESCUE_TIME {
            std::thread::sleep(Duration::from_millis(5));
        }
        traps.iter().for_each(|&(device, address)| drop(self.table.call(&call!(unsetBreakpoint(device, address)))));
        if thread.is_finished() { Ok(()) } else { Err(Error("the driver cannot interrupt this step".into())) }
    }

    fn leave(mut self) -> Result {
        if let Some(attachment) = self.attachment.take() {
            let rescued = self.rescue();
            attachment.end(self.table, &self.breakpoints).and(rescued)?;
        }
        if self.step.is_none_or(|(_, thread)| thread.is_finished()) {
            self.table.call(&call!(finalize()));
        }
        Ok(())
    }
}
