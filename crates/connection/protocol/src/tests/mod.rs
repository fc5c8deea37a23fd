//! Tests of the protocol, against a small fake session.

mod connection;
mod framing;
mod prefetch;
mod restore;

use crate::*;
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// A session in which the variable `steps` counts the motions, and any other expression is its own value. `continue`
/// runs until it is interrupted.
#[derive(Default)]
struct FakeSession {
    flags: InterruptFlags,
    is_on_host: bool,
    steps: Cell<u32>,
    settings: RefCell<Settings>,
    breakpoints: RefCell<Vec<Breakpoint>>,
    last_number: Cell<u32>,
    requests: RefCell<Vec<Request>>,
}

fn site() -> CodeSite {
    CodeSite { pc: Pc(16), function: "saxpy".into(), line: None }
}

fn stop(reason: StopReason) -> Stop {
    Stop {
        reason,
        new_focus: None,
        inferior: 1,
        process: None,
        also_stopped: Vec::new(),
        narrows_breakpoints: false,
        frame: None,
        is_in_new_function: false,
        is_past: false,
        host_thread: None,
        watchpoint_hits: Vec::new(),
    }
}

fn evaluate(text: &str) -> Request {
    Request::Evaluate { text: text.into(), letter: None }
}

impl FakeSession {
    fn run_until_interrupted(&self) -> StopReason {
        while !self.flags.interrupt.swap(false, SeqCst) {
            std::thread::sleep(Duration::from_millis(1));
        }
        if self.flags.transparent.load(SeqCst) { StopReason::TransparentInterrupt } else { StopReason::Interrupted }
    }

    fn add(&self, request: BreakpointRequest) -> Result<Breakpoint> {
        if request.location == LocationSpec::Here {
            return Err(Error("No frame is selected.".into()));
        }
        self.last_number.update(|number| number + 1);
        let breakpoint = Breakpoint {
            number: self.last_number.get(),
            request,
            is_enabled: true,
            hits: 0,
            ignored_hits: 0,
            sites: vec![site()],
            host_sites: Vec::new(),
            why_pending: String::new(),
        };
        self.breakpoints.borrow_mut().push(breakpoint.clone());
        Ok(breakpoint)
    }

    fn change(&self, number: u32, change: BreakpointChange) {
        let mut breakpoints = self.breakpoints.borrow_mut();
        let index = breakpoints.iter().position(|breakpoint| breakpoint.number == number).unwrap();
        match change {
            BreakpointChange::Delete => drop(breakpoints.remove(index)),
            BreakpointChange::Enable(is_enabled) => breakpoints[index].is_enabled = is_enabled,
            BreakpointChange::Condition(condition) => breakpoints[index].request.condition = condition,
            BreakpointChange::Ignore(hits) => breakpoints[index].ignored_hits = hits,
        }
    }
}

impl RequestHandler for FakeSession {
    fn handle(&self, request: Request) -> Result<Reply> {
        self.requests.borrow_mut().push(request.clone());
        Ok(match request {
            Request::Proceed { motion } => {
                self.steps.update(|steps| steps + 1);
                let reason = if motion == Motion::Continue { self.run_until_interrupted() } else { StopReason::Step };
                Reply::Proceed(Ok(stop(reason)))
            }
            Request::Evaluate { text, .. } if text == "steps" => Reply::Evaluate(Ok(self.steps.get().to_string())),
            Request::Evaluate { text, .. } => Reply::Evaluate(Ok(text)),
            Request::HostThreads { .. } => {
                let thread = HostThread { number: 1, name: "main".into(), site: site(), is_selected: self.is_on_host };
                Reply::HostThreads(Ok(vec![thread]))
            }
            Request::IsRunning {} => Reply::IsRunning(true),
            Request::Settings {} => Reply::Settings(self.settings.borrow().clone()),
            Request::ChangeSettings { settings } => {
                self.settings.replace(settings);
                Reply::ChangeSettings(Ok(()))
            }
            Request::Breakpoints {} => Reply::Breakpoints(self.breakpoints.borrow().clone()),
            Request::AddBreakpoint { request } => Reply::AddBreakpoint(self.add(request)),
            Request::ChangeBreakpoint { number, change } => {
                self.change(number, change);
                Reply::ChangeBreakpoint(Ok(()))
            }
            _ => return Err(Error("The fake has no such request.".into())),
        })
    }
}
