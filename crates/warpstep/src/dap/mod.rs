//! `warpstep dap`: the Debug Adapter Protocol. One thread works the session; another reads requests, and answers those
//! that cannot wait while the program runs.

mod breakpoints;
mod code;
mod gpu;
mod launch;
mod running;
mod values;
mod wire;

use crate::prompt::Prompt;
use crate::target;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use warpstep_engine::Signals;
use warpstep_engine::data::{Motion, Stop};
use warpstep_remote::Debugger;
use wire::{Request, Wire};

/// The whole GPU is one thread, and the host's follow it.
const GPU_THREAD: u32 = 1;

/// What the reader needs to know.
#[derive(Default)]
struct Status {
    /// Whether the program runs, and if so whether freely.
    running: Option<bool>,
    /// The request that is being served.
    serving: Option<u64>,
    threads: Value,
    cancelled: Vec<u64>,
    wants_pause: bool,
}

/// What comes after a request's response.
enum Sequel {
    Configure,
    Start,
    Move(Motion),
    Report(Box<Stop>),
    /// The focus or a value has changed, with the program where it was.
    Refresh,
    End,
}

struct Adapter {
    wire: Arc<Wire>,
    status: Arc<Mutex<Status>>,
    requests: Receiver<Request>,
    /// Those that came while something else was awaited.
    backlog: VecDeque<Request>,
    signals: Signals,
    /// The arguments of `initialize`.
    client: Option<Value>,
    prompt: Option<Prompt>,
    setup: launch::Setup,
    report: Option<Rc<RefCell<warpstep_check::Report>>>,
    breakpoints: breakpoints::Breakpoints,
    /// These die when the program moves.
    references: values::References,
    stop: Option<Stop>,
    announced_threads: Vec<u32>,
    sequel: Option<Sequel>,
}

fn lock(status: &Mutex<Status>) -> MutexGuard<'_, Status> {
    status.lock().unwrap_or_else(PoisonError::into_inner)
}

fn get<T: DeserializeOwned>(arguments: &Value, key: &str) -> Result<T> {
    T::deserialize(&arguments[key]).with_context(|| format!("\"{key}\" is missing or wrong"))
}

fn get_or<T: DeserializeOwned>(arguments: &Value, key: &str, default: T) -> Result<T> {
    Ok(get::<Option<T>>(arguments, key)?.unwrap_or(default))
}

fn read_requests(
    mut input: impl std::io::BufRead,
    wire: &Wire,
    status: &Mutex<Status>,
    signals: &Signals,
    queue: &Sender<Request>,
) {
    while let Some(message) = wire::receive(&mut input) {
        let Ok(request) = message.inspect_err(|problem| wire.respond(&Request::default(), Err(anyhow!("{problem}"))))
        else {
            continue;
        };
        let mut status = lock(status);
        let is_setting = request.command.starts_with("set") && request.command.ends_with("Breakpoints");
        match (request.command.as_str(), status.running) {
            ("cancel", _) => {
                let wanted = request.arguments["requestId"].as_u64();
                status.cancelled.extend(wanted);
                // Editors also cancel requests whose answers are on their way, and that must not stop the program.
                let is_at_work = wanted.is_none() || wanted == status.serving;
                signals.interrupt.fetch_or(is_at_work, SeqCst);
                wire.respond(&request, Ok(Value::Null));
                continue;
            }
            ("threads", Some(_)) => wire.respond(&request, Ok(status.threads.clone())),
            ("pause", Some(_)) => {
                wire.respond(&request, Ok(Value::Null));
                status.wants_pause = true;
                signals.nudge.store(false, SeqCst);
                signals.interrupt.store(true, SeqCst);
            }
            (command, Some(is_free)) if is_setting || ["disconnect", "terminate", "restart"].contains(&command) => {
                signals.nudge.store(is_free && !status.wants_pause, SeqCst);
                signals.interrupt.fetch_or(is_free || !is_setting, SeqCst);
                let _ = queue.send(request);
            }
            (_, Some(_)) if request.kind == "request" => {
                wire.respond(&request, Err(anyhow!("The program is running.")))
            }
            _ => _ = queue.send(request),
        }
    }
    let _status = lock(status);
    let _ = queue.send(Request { kind: "request".into(), command: "disconnect".into(), ..Request::default() });
    signals.nudge.store(true, SeqCst);
    signals.interrupt.store(true, SeqCst);
}

pub fn serve() -> Result<u8> {
    let ((wire, input), (queue, requests), signals) = (Wire::open()?, channel(), target::debugger_signals()?);
    let (status, backlog, setup, breakpoints, references, announced_threads) = Default::default();
    let mut adapter = Adapter {
        wire,
        status,
        requests,
        backlog,
        signals,
        client: None,
        prompt: None,
        setup,
        report: None,
        breakpoints,
        references,
        stop: None,
        announced_threads,
        sequel: None,
    };
    let (wire, status, signals) = (adapter.wire.clone(), adapter.status.clone(), adapter.signals.clone());
    std::thread::spawn(move || read_requests(input, &wire, &status, &signals, &queue));
    while let Some(request) = adapter.backlog.pop_front().or_else(|| adapter.requests.recv().ok()) {
        adapter.answer(&request);
        if request.command == "disconnect" {
            break;
        }
        // Requests that came before the program was set going are served first.
        while adapter.sequel.is_some() && adapter.carry_on() {}
    }
    Ok(0)
}

impl Adapter {
    fn prompt(&mut self) -> Result<&mut Prompt> {
        self.prompt.as_mut().context("Nothing is being debugged; `launch` or `attach` comes first.")
    }

    fn session(&mut self) -> Result<&mut dyn Debugger> {
        Ok(&mut *self.prompt()?.session)
    }

    fn client_has(&self, capability: &str) -> bool {
        self.client.as_ref().is_some_and(|client| client[capability] == true)
    }

    /// What the client adds to line numbers that begin at 1.
    fn line_offset(&self) -> u32 {
        self.client.as_ref().is_some_and(|client| client["linesStartAt1"] == false).into()
    }

    fn with_progress<T>(&mut self, title: &str, cancellable: bool, work: impl FnOnce(&mut Adapter) -> T) -> T {
        let tell = |adapter: &Adapter, event, body| {
            adapter.client_has("supportsProgressReporting").then(|| adapter.wire.event(event, body))
        };
        tell(self, "progressStart", json!({ "progressId": "work", "title": title, "cancellable": cancellable }));
        let result = work(self);
        tell(self, "progressEnd", json!({ "progressId": "work" }));
        result
    }

    fn answer(&mut self, request: &Request) {
        let mut status = lock(&self.status);
        let is_cancelled = status.cancelled.contains(&request.seq);
        status.cancelled.retain(|&seq| seq > request.seq);
        status.serving = Some(request.seq);
        self.signals.interrupt.store(false, SeqCst);
        drop(status);
        if request.kind != "response" {
            let result = if is_cancelled { Err(anyhow!("cancelled")) } else { self.dispatch(request) };
            self.wire.forward_output();
            self.wire.respond(request, result);
        }
        lock(&self.status).serving = None;
    }

    fn dispatch(&mut self, Request { kind, command, arguments, .. }: &Request) -> Result<Value> {
        ensure!(kind == "request", "The message's type is not \"request\".");
        ensure!(
            self.client.is_some() != (command == "initialize") || command == "disconnect",
            "`initialize` comes first, and once."
        );
        match command.as_str() {
            "initialize" => {
                self.client = Some(arguments.clone());
                Ok(launch::capabilities())
            }
            "launch" | "attach" => self.launch(arguments, command == "attach"),
            "configurationDone" | "restart" => self.start(command == "restart"),
            "terminate" | "disconnect" => self.end(command == "terminate" || arguments["terminateDebuggee"] == true),
            "setBreakpoints" | "setFunctionBreakpoints" | "setInstructionBreakpoints" | "setDataBreakpoints" => {
                self.set_breakpoints(command, arguments)
            }
            "dataBreakpointInfo" => self.data_breakpoint_info(arguments),
            "setExceptionBreakpoints" => self.set_exception_filters(arguments),
            "exceptionInfo" => self.exception_info(),
            "continue" | "next" | "stepIn" | "stepOut" | "stepBack" | "reverseContinue" => {
                self.resume(command, arguments)
            }
            "pause" => {
                self.session()?;
                lock(&self.status).wants_pause = self.sequel.is_some();
                Ok(Value::Null)
            }
            "threads" => self.threads(),
            "stackTrace" => self.stack_trace(arguments),
            "scopes" => self.scopes(arguments),
            "variables" => self.variables(arguments),
            "setVariable" => self.set_variable(arguments),
            "evaluate" => self.evaluate(arguments),
            "completions" => self.completions(arguments),
            "readMemory" => self.read_memory(arguments),
            "writeMemory" => self.write_memory(arguments),
            "disassemble" => self.disassemble(arguments),
            own if let Some(name) = own.strip_prefix("warpstep/") => self.about_gpu(name, arguments),
            other => bail!("warpstep has no request \"{other}\"."),
        }
    }
}
