//! The server's main loop, which serves the editor's requests one at a time.
//!
//! The thread that calls [`serve`] owns the session, and is blocked while the program runs. So a second thread reads
//! the requests, and answers those that cannot wait.

mod breakpoints;
mod code;
mod console;
mod exceptions;
mod execution;
mod frames;
mod gpu_views;
mod launch;
mod memory;
mod reader;
mod references;
mod shutdown;
mod stack;
mod stops;
mod terminal;
mod variables;

use crate::backend::Backend;
use crate::connection::EditorConnection;
use crate::messages::client::ClientCapabilities;
use crate::messages::events::DapEvent;
use crate::messages::requests::DapRequest;
use crate::messages::responses::{AdapterCapabilities, ResponseBody, StandardError};
use crate::messages::{Incoming, ReceivedRequest};
use anyhow::{Context, Result, bail, ensure};
use reader::{RequestReader, SharedStatus};
use std::collections::VecDeque;
use std::io::BufRead;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, channel};
use warpstep_console::{Console, Services};
use warpstep_protocol::{Debugger, InterruptFlags, Motion, ProgramExit, Stop};

/// Work that must wait until the response to its request has been sent.
enum FollowUp {
    /// Tells the editor that it may set its breakpoints.
    SendInitialized,
    StartProgram,
    Resume(Motion),
    /// Runs a command from the Debug Console that may resume the program.
    RunCommand(String),
    ReportStop(Box<Stop>),
    /// Has the editor fetch everything again, because the focus may have moved although the program has not.
    RefreshStop,
    /// Has the editor fetch values again, because some may have been assigned.
    InvalidateVariables,
    ReportExit(ProgramExit),
}

/// A session, with the console that runs text commands on it.
struct Debuggee {
    session: Box<dyn Debugger>,
    console: Console,
}

/// The state of the server. Each of the modules above adds the methods that serve its requests.
struct Adapter {
    backend: Box<dyn Backend>,
    services: Services,
    connection: Arc<EditorConnection>,
    status: SharedStatus,
    signals: InterruptFlags,
    incoming: Receiver<Incoming>,
    /// Messages that were taken from `incoming` ahead of their turn.
    backlog: VecDeque<Incoming>,
    follow_up: Option<FollowUp>,

    is_initialized: bool,
    client: ClientCapabilities,
    debuggee: Option<Debuggee>,
    launch: launch::LaunchState,
    terminal: Option<terminal::EditorTerminal>,
    breakpoints: breakpoints::EditorBreakpoints,
    exception_filters: exceptions::ExceptionFilters,
    references: references::References,

    /// The last stop that was reported to the editor, until the program ends.
    stop: Option<Stop>,
    /// The editor has been told of a stop, and has not asked to resume.
    is_shown_as_stopped: bool,
    /// The program has been asked to end, so only a pause stops it.
    is_terminating: bool,
    announced_threads: Vec<u32>,
    last_progress_id: u64,
}

/// Serves an editor until it disconnects or its `input` ends. The sessions of `backend` must poll `signals`.
pub fn serve(
    mut input: Box<dyn BufRead + Send>,
    connection: Arc<EditorConnection>,
    backend: Box<dyn Backend>,
    services: Services,
    signals: InterruptFlags,
) {
    let (queue, incoming) = channel();
    let status = SharedStatus::default();
    let reader =
        RequestReader { connection: connection.clone(), status: status.clone(), signals: signals.clone(), queue };
    std::thread::spawn(move || reader.read_all(&mut input));
    let mut adapter = Adapter {
        backend,
        services,
        connection,
        status,
        signals,
        incoming,
        backlog: VecDeque::new(),
        follow_up: None,
        is_initialized: false,
        client: Default::default(),
        debuggee: None,
        launch: Default::default(),
        terminal: None,
        breakpoints: Default::default(),
        exception_filters: Default::default(),
        references: Default::default(),
        stop: None,
        is_shown_as_stopped: false,
        is_terminating: false,
        announced_threads: Vec::new(),
        last_progress_id: 0,
    };
    adapter.serve_requests();
}

impl Adapter {
    fn serve_requests(&mut self) {
        loop {
            match self.backlog.pop_front().or_else(|| self.incoming.recv().ok()) {
                Some(Incoming::Request(request)) => {
                    let is_last = matches!(request.content, Ok(DapRequest::Disconnect(_)));
                    self.respond_to(request);
                    if is_last {
                        return;
                    }
                }
                Some(Incoming::Response { .. }) => {}
                // The end of the input counts as `disconnect`, but nobody is left to respond to.
                Some(Incoming::EndOfInput) | None => {
                    self.signals.interrupt.store(false, SeqCst);
                    let _ = self.disconnect(false);
                    return self.connection.forward_output();
                }
            }
            self.run_follow_ups();
        }
    }

    fn respond_to(&mut self, ReceivedRequest { header, content }: ReceivedRequest) {
        let mut status = self.status.lock();
        let is_cancelled = status.cancelled_requests.contains(&header.seq);
        status.current_request = Some(header.seq);
        self.signals.interrupt.store(false, SeqCst);
        drop(status);

        let mut result = match is_cancelled {
            true => Err(StandardError::Cancelled.into()),
            false => content.and_then(|request| self.dispatch(request)),
        };

        let mut status = self.status.lock();
        if result.is_err() && status.cancelled_requests.contains(&header.seq) {
            result = Err(StandardError::Cancelled.into());
        }
        status.cancelled_requests.retain(|&seq| seq > header.seq);
        status.current_request = None;
        drop(status);
        self.connection.forward_output();
        self.connection.send_response(header, result);
    }

    fn dispatch(&mut self, request: DapRequest) -> Result<ResponseBody> {
        let is_in_order = match request {
            DapRequest::Initialize(_) => !self.is_initialized,
            DapRequest::Disconnect(_) => true,
            _ => self.is_initialized,
        };
        ensure!(is_in_order, "`initialize` comes first, and once.");
        let without_body = |result: Result<()>| result.map(|()| ResponseBody::Empty);
        match request {
            DapRequest::Initialize(client) => {
                self.client = client;
                self.is_initialized = true;
                Ok(ResponseBody::Initialize(AdapterCapabilities::of_warpstep()))
            }
            DapRequest::Launch(configuration) => without_body(self.launch(*configuration)),
            DapRequest::Attach(configuration) => without_body(self.attach(*configuration)),
            DapRequest::ConfigurationDone => without_body(self.finish_configuration()),
            DapRequest::Restart(configuration) => without_body(self.restart(configuration)),
            DapRequest::Terminate => without_body(self.terminate()),
            DapRequest::Disconnect(arguments) => {
                without_body(self.disconnect(arguments.terminate_debuggee == Some(true)))
            }
            DapRequest::Cancel(_) => unreachable!("the reader answers every `cancel`"),

            DapRequest::SetBreakpoints(arguments) => self.set_breakpoints(arguments),
            DapRequest::SetExceptionBreakpoints(arguments) => {
                self.set_exception_filters(arguments.filters.unwrap_or_default())
            }
            DapRequest::DataBreakpointInfo(variable) => self.data_breakpoint_info(variable),

            DapRequest::Resume(kind, arguments) => self.resume(kind, arguments),
            DapRequest::Pause => without_body(self.pause()),
            DapRequest::Threads => Ok(ResponseBody::Threads { threads: self.refresh_threads()? }),
            DapRequest::ExceptionInfo => self.exception_info(),

            DapRequest::StackTrace(arguments) => self.stack_trace(arguments),
            DapRequest::Source(path) => self.source_text(&path),
            DapRequest::Disassemble(arguments) => self.disassemble(arguments),
            DapRequest::Scopes(arguments) => self.scopes(arguments.frame_id),
            DapRequest::Variables(arguments) => self.variables(arguments),
            DapRequest::SetVariable(variable, arguments) => self.set_variable(variable, &arguments.value),
            DapRequest::Evaluate(arguments) => self.evaluate(arguments),
            DapRequest::Completions(arguments) => self.completions(arguments),
            DapRequest::ReadMemory(arguments) => self.read_memory(arguments),
            DapRequest::WriteMemory(arguments) => self.write_memory(arguments),

            DapRequest::Gpu => Ok(ResponseBody::Gpu(gpu_views::overview(self.session()?))),
            DapRequest::Warps(arguments) => gpu_views::warps(self.session()?, arguments.block),
            DapRequest::Lanes(arguments) => self.lanes(arguments),
            DapRequest::Elements(arguments) => self.array_page(arguments),
            DapRequest::Frame => Ok(ResponseBody::Frame(self.session()?.frame_listing()?)),
            DapRequest::Image(choice) => self.image(choice),
            DapRequest::Pixel(arguments) => self.pixel_history(arguments),
            DapRequest::Fragment(choice) => self.enter_fragment(choice),
            DapRequest::Why(arguments) => self.why(arguments),
            DapRequest::Focus(arguments) => without_body(self.move_focus(arguments)),

            DapRequest::Unsupported(command) => bail!("warpstep has no request \"{command}\"."),
        }
    }

    fn debuggee(&mut self) -> Result<&mut Debuggee> {
        self.debuggee.as_mut().context("Nothing is being debugged; `launch` or `attach` comes first.")
    }

    fn session(&mut self) -> Result<&mut dyn Debugger> {
        Ok(&mut *self.debuggee()?.session)
    }

    /// Whether there is a program, even a stopped one.
    fn has_program(&mut self) -> bool {
        self.session().is_ok_and(|session| session.is_running())
    }

    /// Has the editor show a progress indicator while `work` runs.
    fn with_progress<T>(&mut self, title: &'static str, cancellable: bool, work: impl FnOnce(&mut Adapter) -> T) -> T {
        if !self.client.supports_progress_reporting {
            return work(self);
        }
        self.last_progress_id += 1;
        let progress_id = self.last_progress_id.to_string();
        let mut status = self.status.lock();
        status.cancellable_progress = cancellable.then(|| progress_id.clone());
        let request_id = status.current_request;
        drop(status);
        let start = DapEvent::ProgressStart { progress_id: progress_id.clone(), request_id, title, cancellable };
        self.connection.send_event(start);
        let result = work(self);
        self.status.lock().cancellable_progress = None;
        self.connection.send_event(DapEvent::ProgressEnd { progress_id });
        result
    }
}
