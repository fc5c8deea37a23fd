//! Presents the sessions of a program's processes as one [`Debugger`](warpstep_protocol::Debugger).
//!
//! Each process has a session of its own, with its own GPU, history and gdb. The first process's is the *root*, and runs
//! on the caller's thread. The others are *members*, which run on other threads or machines and are reached by
//! connections. A request goes to the selected process. What the user sets up there is copied to the others before they
//! run. All processes are stopped whenever a request returns.
//!
//! Internal to warpstep: no interface here is stable.

mod members;
mod requests;
mod running;
mod stops;

pub use members::{EventSink, GroupEntrance};

use members::Members;
use std::cell::RefCell;
use std::sync::Arc;
use warpstep_protocol::{Debugger, FIRST_INFERIOR, InterruptFlags, Reply, Request, RequestHandler, Result, Stop};

pub struct ProcessGroup(RefCell<Group>);

struct Group {
    root: Box<dyn Debugger>,
    members: Arc<Members>,
    selected: u32,
    /// The version of the shared state that the root has.
    root_version: u64,
    /// A stop of the root that the user has not seen. Its exit waits here until the members have ended too.
    root_stop: Option<Stop>,
    /// The stop at which the user's interrupt has left the root.
    root_interrupt: Option<Stop>,
    /// Whether the selected process shows its past.
    is_past: bool,
}

impl GroupEntrance {
    /// `flags` are those of the root's session.
    pub fn new(flags: InterruptFlags, events: EventSink) -> GroupEntrance {
        GroupEntrance(Arc::new(Members::new(flags, events)))
    }
}

impl ProcessGroup {
    pub fn new(root: Box<dyn Debugger>, entrance: &GroupEntrance) -> ProcessGroup {
        let members = entrance.0.clone();
        let group = Group {
            root,
            members,
            selected: FIRST_INFERIOR,
            root_version: 0,
            root_stop: None,
            root_interrupt: None,
            is_past: false,
        };
        ProcessGroup(group.into())
    }
}

impl RequestHandler for ProcessGroup {
    fn handle(&self, request: Request) -> Result<Reply> {
        self.0.borrow_mut().serve(request)
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.members.numbers().is_empty() {
            let _ = self.kill();
        }
    }
}
