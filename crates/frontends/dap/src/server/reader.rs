//! The thread that reads the editor's requests. It answers those that cannot wait while the program runs, interrupts
//! the program for those that need the session, and queues the rest for the main thread.

use crate::connection::EditorConnection;
use crate::messages::requests::{CancelArguments, DapRequest};
use crate::messages::responses::{DapThread, ResponseBody, StandardError};
use crate::messages::{Incoming, ReceivedRequest, RequestHeader, framing};
use std::io::BufRead;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use warpstep_protocol::InterruptFlags;

/// How the program is running.
#[derive(Clone, Copy, PartialEq)]
pub enum RunMode {
    /// It runs to the next breakpoint, so it can be interrupted for a request and continued without the user noticing.
    Continuing,
    /// It runs to a goal, such as the end of a step, which an interruption would lose.
    ToGoal,
}

/// What the reader and the main thread tell each other.
#[derive(Default)]
pub struct ServerStatus {
    /// It is `None` while the program is not running.
    pub run_mode: Option<RunMode>,
    /// The sequence number of the request that the main thread is serving.
    pub current_request: Option<u64>,
    /// The id of the progress indicator that the editor shows, if the user can cancel it.
    pub cancellable_progress: Option<String>,
    /// The response to `threads` while the program runs.
    pub threads: Vec<DapThread>,
    pub cancelled_requests: Vec<u64>,
    pub wants_pause: bool,
}

#[derive(Clone, Default)]
pub struct SharedStatus(Arc<Mutex<ServerStatus>>);

impl SharedStatus {
    pub fn lock(&self) -> MutexGuard<'_, ServerStatus> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct RequestReader {
    pub connection: Arc<EditorConnection>,
    pub status: SharedStatus,
    pub signals: InterruptFlags,
    pub queue: Sender<Incoming>,
}

impl RequestReader {
    pub fn read_all(&self, input: &mut dyn BufRead) {
        while let Some(body) = framing::read_body(input) {
            match body.and_then(|body| Incoming::parse(&body)) {
                Ok(Incoming::Request(request)) => self.route(request),
                Ok(other) => drop(self.queue.send(other)),
                Err(error) => self.connection.send_response(RequestHeader::default(), Err(error)),
            }
        }
        // The lock keeps the main thread from resuming the program and clearing these flags before it sees the queue.
        let _status = self.status.lock();
        let _ = self.queue.send(Incoming::EndOfInput);
        self.signals.transparent.store(true, SeqCst);
        self.signals.interrupt.store(true, SeqCst);
    }

    fn route(&self, request: ReceivedRequest) {
        tracing::debug!(seq = request.header.seq, command = request.header.command, "DAP request");
        let mut status = self.status.lock();
        let respond = |header, result| self.connection.send_response(header, result);
        let enqueue = |request| drop(self.queue.send(Incoming::Request(request)));
        match (&request.content, status.run_mode) {
            (Ok(DapRequest::Cancel(arguments)), _) => {
                self.cancel(arguments, &mut status);
                respond(request.header, Ok(ResponseBody::Empty));
            }
            (_, None) => enqueue(request),
            (Ok(DapRequest::Threads), _) => {
                respond(request.header, Ok(ResponseBody::Threads { threads: status.threads.clone() }));
            }
            (Ok(DapRequest::Pause), _) => {
                respond(request.header, Ok(ResponseBody::Empty));
                status.wants_pause = true;
                self.signals.transparent.store(false, SeqCst);
                self.signals.interrupt.store(true, SeqCst);
            }
            // New breakpoints wait for the end of a step.
            (Ok(DapRequest::SetBreakpoints(_) | DapRequest::SetExceptionBreakpoints(_)), Some(RunMode::ToGoal)) => {
                enqueue(request);
            }
            (
                Ok(
                    DapRequest::SetBreakpoints(_)
                    | DapRequest::SetExceptionBreakpoints(_)
                    | DapRequest::Disconnect(_)
                    | DapRequest::Terminate
                    | DapRequest::Restart(_),
                ),
                Some(mode),
            ) => {
                self.signals.transparent.store(mode == RunMode::Continuing && !status.wants_pause, SeqCst);
                self.signals.interrupt.store(true, SeqCst);
                enqueue(request);
            }
            (Ok(_), _) => respond(request.header, Err(StandardError::NotStopped.into())),
            (Err(_), _) => respond(request.header, request.content.map(|_| ResponseBody::Empty)),
        }
    }

    /// Interrupts only if the work that is named is under way. Editors also cancel work that has just finished, and
    /// that must not stop the program.
    fn cancel(&self, CancelArguments { request_id, progress_id }: &CancelArguments, status: &mut ServerStatus) {
        let names_progress = progress_id.is_some() && *progress_id == status.cancellable_progress;
        let names_request = request_id.is_some() && *request_id == status.current_request;
        let request_of_progress = status.current_request.filter(|_| names_progress);
        status.cancelled_requests.extend(request_id.iter().copied().chain(request_of_progress));
        self.signals.interrupt.fetch_or(names_progress || names_request, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::connection::CapturedOutput;
    use serde_json::{Value, json};
    use std::io::{empty, sink};

    /// What the reader does with a request.
    #[derive(Debug, PartialEq)]
    enum Routing {
        Answered,
        Queued,
        AnsweredWithInterrupt,
        QueuedWithInterrupt,
        QueuedWithTransparentInterrupt,
    }

    fn route(status: ServerStatus, command: &str, arguments: Value) -> Routing {
        let captured =
            CapturedOutput { stdout: Box::new(empty()), stderr: Box::new(empty()), notice_prefix: "!".into() };
        let (queue, queued) = std::sync::mpsc::channel();
        let reader = RequestReader {
            connection: Arc::new(EditorConnection::new(Box::new(sink()), captured)),
            status: SharedStatus(Arc::new(Mutex::new(status))),
            signals: InterruptFlags::default(),
            queue,
        };
        let content = DapRequest::parse(command, &arguments);
        reader.route(ReceivedRequest { header: RequestHeader::default(), content });
        match (
            queued.try_recv().is_ok(),
            reader.signals.interrupt.load(SeqCst),
            reader.signals.transparent.load(SeqCst),
        ) {
            (false, false, _) => Routing::Answered,
            (true, false, _) => Routing::Queued,
            (false, true, _) => Routing::AnsweredWithInterrupt,
            (true, true, false) => Routing::QueuedWithInterrupt,
            (true, true, true) => Routing::QueuedWithTransparentInterrupt,
        }
    }

    #[test]
    fn a_running_program_is_interrupted_only_for_requests_that_need_the_session() {
        let cases = [
            (None, "threads", Routing::Queued),
            (Some(RunMode::Continuing), "threads", Routing::Answered),
            (Some(RunMode::Continuing), "next", Routing::Answered),
            (Some(RunMode::Continuing), "pause", Routing::AnsweredWithInterrupt),
            (Some(RunMode::Continuing), "setFunctionBreakpoints", Routing::QueuedWithTransparentInterrupt),
            (Some(RunMode::ToGoal), "setFunctionBreakpoints", Routing::Queued),
            (Some(RunMode::ToGoal), "terminate", Routing::QueuedWithInterrupt),
        ];
        for (run_mode, command, expected) in cases {
            assert_eq!(
                route(ServerStatus { run_mode, ..Default::default() }, command, Value::Null),
                expected,
                "{command}"
            );
        }
    }

    #[test]
    fn a_new_breakpoint_does_not_hide_a_pause() {
        let status = ServerStatus { run_mode: Some(RunMode::Continuing), wants_pause: true, ..Default::default() };
        assert_eq!(route(status, "setDataBreakpoints", Value::Null), Routing::QueuedWithInterrupt);
    }

    #[test]
    fn cancel_interrupts_only_work_that_is_under_way() {
        let cases = [
            (json!({}), Routing::Answered),
            (json!({ "requestId": 4, "progressId": "1" }), Routing::Answered),
            (json!({ "requestId": 5 }), Routing::AnsweredWithInterrupt),
            (json!({ "progressId": "2" }), Routing::AnsweredWithInterrupt),
        ];
        for (arguments, expected) in cases {
            let status =
                ServerStatus { current_request: Some(5), cancellable_progress: Some("2".into()), ..Default::default() };
            assert_eq!(route(status, "cancel", arguments.clone()), expected, "{arguments}");
        }
    }
}
