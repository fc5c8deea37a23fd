//! The ways in which a session ends.

use super::{Adapter, Sequel};
use anyhow::Result;
use serde_json::{Value, json};
use signal_hook::consts::SIGKILL;
use warpstep_engine::data::{Exit, Kind, Motion, Reason};

pub const DISCONNECTING_ENDS_IT: &str =
    "Disconnecting ends this program: it has faulted, and the driver would hide the fault if it ran on.";

impl Adapter {
    /// Asks the program to end, and lets it run so that its handler can. An editor's second Stop is `disconnect`.
    pub fn terminate(&mut self) -> Result<Value> {
        let session = self.session()?;
        let sequel = if !session.is_running() || session.kind() == Kind::CoreDump {
            Sequel::End(Exit::Unknown)
        } else if session.terminate()? {
            self.is_terminating = true;
            Sequel::Move(Motion::Continue)
        } else {
            session.kill()?;
            Sequel::End(Exit::Signal(SIGKILL))
        };
        self.sequel = Some(sequel);
        Ok(Value::Null)
    }

    /// Whether the program was attached to on a real GPU, and stands at a fault.
    pub fn cannot_detach(&mut self) -> bool {
        self.stop.as_ref().is_some_and(|stop| matches!(stop.reason, Reason::Fault(_)))
            && self.session().is_ok_and(|session| session.kind() == Kind::Attached)
    }

    pub fn disconnect(&mut self, kills: bool) -> Result<Value> {
        if !self.session().is_ok_and(|session| session.is_running()) {
            return Ok(Value::Null);
        }
        if kills || !self.setup.is_attached || self.session()?.kind() == Kind::CoreDump {
            self.session()?.kill()?;
        } else if self.cannot_detach() {
            self.tell("important", DISCONNECTING_ENDS_IT);
            self.session()?.kill()?;
            self.ended(Exit::Signal(SIGKILL));
        } else {
            self.session()?.detach()?;
        }
        Ok(Value::Null)
    }

    /// An exit code that is not known is left unsaid, since 0 would claim success.
    pub fn ended(&mut self, exit: Exit) {
        self.stop = None;
        self.is_shown_as_stopped = false;
        self.setup.terminal = None;
        self.references.expire();
        match exit {
            Exit::Code(code) => self.wire.event("exited", json!({ "exitCode": code })),
            Exit::Signal(signal) => self.wire.event("exited", json!({ "exitCode": 128 + signal })),
            Exit::Unknown => {}
        }
        self.wire.event("terminated", json!({}));
    }
}
