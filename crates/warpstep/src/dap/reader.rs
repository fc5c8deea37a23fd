//! The thread that reads requests. It answers those that cannot wait while the program runs, and queues the rest.

use super::wire::{self, Refusal, Request, Wire};
use anyhow::anyhow;
use serde_json::Value;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use warpstep_engine::Signals;

#[derive(Clone, Copy, PartialEq)]
pub enum Running {
    /// It can be halted for a request, and continued unnoticed.
    Freely,
    /// As in a step, which a halt would cut short.
    ToGoal,
}

/// What the reader needs to know of the session.
#[derive(Default)]
pub struct Status {
    pub running: Option<Running>,
    /// The request that is being served.
    pub serving: Option<u64>,
    /// The id of the progress under way, if it can be cancelled.
    pub cancellable_progress: Option<String>,
    /// The answer to `threads` while the program runs.
    pub threads: Value,
    pub cancelled: Vec<u64>,
    pub wants_pause: bool,
}

pub fn lock(status: &Mutex<Status>) -> MutexGuard<'_, Status> {
    status.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Reader {
    pub wire: Arc<Wire>,
    pub status: Arc<Mutex<Status>>,
    pub signals: Signals,
    pub queue: Sender<Request>,
}

impl Reader {
    /// The end of the input counts as `disconnect`.
    pub fn read(&self, mut input: impl std::io::BufRead) {
        while let Some(message) = wire::receive(&mut input) {
            match message {
                Ok(request) => self.take(request),
                Err(problem) => self.wire.respond(&Request::default(), Err(anyhow!(problem))),
            }
        }
        let _status = lock(&self.status);
        let disconnect = Request { kind: "request".into(), command: "disconnect".into(), ..Request::default() };
        let _ = self.queue.send(Request { is_implied: true, ..disconnect });
        self.signals.nudge.store(true, SeqCst);
        self.signals.interrupt.store(true, SeqCst);
    }

    fn take(&self, request: Request) {
        let mut status = lock(&self.status);
        let is_setting = request.command.starts_with("set") && request.command.ends_with("Breakpoints");
        match (request.command.as_str(), status.running) {
            ("cancel", _) => {
                self.cancel(&request.arguments, &mut status);
                self.wire.respond(&request, Ok(Value::Null));
            }
            ("threads", Some(_)) => self.wire.respond(&request, Ok(status.threads.clone())),
            ("pause", Some(_)) => {
                self.wire.respond(&request, Ok(Value::Null));
                status.wants_pause = true;
                self.signals.nudge.store(false, SeqCst);
                self.signals.interrupt.store(true, SeqCst);
            }
            (command, Some(running)) if is_setting || ["disconnect", "terminate", "restart"].contains(&command) => {
                let is_free = running == Running::Freely;
                self.signals.nudge.store(is_free && !status.wants_pause, SeqCst);
                self.signals.interrupt.fetch_or(is_free || !is_setting, SeqCst);
                let _ = self.queue.send(request);
            }
            (_, Some(_)) if request.kind == "request" => self.wire.respond(&request, Err(anyhow!(Refusal::NotStopped))),
            _ => _ = self.queue.send(request),
        }
    }

    /// Editors also cancel what has just finished, and that must not stop the program.
    fn cancel(&self, arguments: &Value, status: &mut Status) {
        let request = arguments["requestId"].as_u64();
        let names_progress = status.cancellable_progress.as_ref().is_some_and(|id| arguments["progressId"] == *id);
        let names_request = request.is_some() && request == status.serving;
        let of_progress = status.serving.filter(|_| names_progress);
        status.cancelled.extend(request.into_iter().chain(of_progress));
        self.signals.interrupt.fetch_or(names_progress || names_request, SeqCst);
    }
}
