//! `warpstep dap`: the Debug Adapter Protocol. One thread works the session; another reads requests, and answers those
//! that cannot wait while the program runs.

mod breakpoints;
mod client;
mod code;
mod configuration;
mod console;
mod ending;
mod env_file;
mod gpu;
mod launch;
mod memory;
mod reader;
mod references;
mod report;
mod running;
mod values;
mod wire;

pub use report::{Report, report};

use crate::prompt::Prompt;
use crate::target;
use anyhow::{Context, Result, anyhow, bail, ensure};
use client::Client;
use reader::{Status, lock};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use warpstep_engine::Signals;
use warpstep_engine::data::{Exit, Motion, Stop};
use warpstep_remote_session::Debugger;
use wire::{Refusal, Request, Wire, pruned};

/// The whole GPU is one thread, and the host's follow it.
const GPU_THREAD: u32 = 1;

/// What comes after a request's response.
enum Sequel {
    Configure,
    Start,
    Move(Motion),
    /// A command from the console that may set the program going.
    Command(String),
    Report(Box<Stop>),
    /// The focus has changed, with the program where it was.
    Refresh,
    /// Values may have changed, with the program and the focus where they were.
    Invalidate,
    End(Exit),
}

struct Adapter {
    wire: Arc<Wire>,
    status: Arc<Mutex<Status>>,
    requests: Receiver<Request>,
    /// Those that came while something else was awaited.
    backlog: VecDeque<Request>,
    signals: Signals,
    is_initialised: bool,
    client: Client,
    prompt: Option<Prompt>,
    setup: launch::Setup,
    report: Option<Rc<RefCell<warpstep_check::Report>>>,
    breakpoints: breakpoints::Breakpoints,
    references: references::References,
    stop: Option<Stop>,
    /// The editor has heard of a stop, and has not asked to go on.
    is_shown_as_stopped: bool,
    /// The program has been asked to end, so only a pause stops it.
    is_terminating: bool,
    announced_threads: Vec<u32>,
    progress_count: u64,
    sequel: Option<Sequel>,
}

fn get<T: DeserializeOwned>(arguments: &Value, key: &str) -> Result<T> {
    T::deserialize(&arguments[key]).with_context(|| format!("\"{key}\" is missing or wrong"))
}

fn get_or<T: DeserializeOwned>(arguments: &Value, key: &str, default: T) -> Result<T> {
    Ok(get::<Option<T>>(arguments, key)?.unwrap_or(default))
}

pub fn serve() -> Result<u8> {
    let (wire, input) = Wire::open()?;
    let (queue, requests) = channel();
    let signals = target::debugger_signals()?;
    let status = Arc::new(Mutex::new(Status::default()));
    let reader = reader::Reader { wire: wire.clone(), status: status.clone(), signals: signals.clone(), queue };
    let mut adapter = Adapter {
        wire,
        status,
        requests,
        backlog: VecDeque::new(),
        signals,
        is_initialised: false,
        client: Client::default(),
        prompt: None,
        setup: Default::default(),
        report: None,
        breakpoints: Default::default(),
        references: Default::default(),
        stop: None,
        is_shown_as_stopped: false,
        is_terminating: false,
        announced_threads: Vec::new(),
        progress_count: 0,
        sequel: None,
    };
    std::thread::spawn(move || reader.read(input));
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

    /// Writes a line or more in the editor's console.
    fn tell(&self, category: &str, text: &str) {
        if !text.is_empty() {
            self.wire.event("output", json!({ "category": category, "output": format!("{}\n", text.trim_end()) }));
        }
    }

    fn with_progress<T>(&mut self, title: &str, cancellable: bool, work: impl FnOnce(&mut Adapter) -> T) -> T {
        if !self.client.supports_progress_reporting {
            return work(self);
        }
        self.progress_count += 1;
        let id = self.progress_count.to_string();
        let mut status = lock(&self.status);
        status.cancellable_progress = cancellable.then(|| id.clone());
        let body = json!({ "progressId": id, "requestId": status.serving, "title": title, "cancellable": cancellable });
        drop(status);
        self.wire.event("progressStart", pruned(body));
        let result = work(self);
        lock(&self.status).cancellable_progress = None;
        self.wire.event("progressEnd", json!({ "progressId": id }));
        result
    }

    fn answer(&mut self, request: &Request) {
        if request.kind == "response" {
            return;
        }
        let mut status = lock(&self.status);
        let is_cancelled = status.cancelled.contains(&request.seq);
        status.serving = Some(request.seq);
        self.signals.interrupt.store(false, SeqCst);
        drop(status);

        let mut result = if is_cancelled { Err(anyhow!(Refusal::Cancelled)) } else { self.dispatch(request) };
        let mut status = lock(&self.status);
        if result.is_err() && status.cancelled.contains(&request.seq) {
            result = Err(anyhow!(Refusal::Cancelled));
        }
        status.cancelled.retain(|&seq| seq > request.seq);
        status.serving = None;
        drop(status);
        self.wire.forward_output();
        if !request.is_implied {
            self.wire.respond(request, result);
        }
    }

    fn dispatch(&mut self, Request { kind, command, arguments, .. }: &Request) -> Result<Value> {
        ensure!(kind == "request", "The message's type is not \"request\".");
        ensure!(
            self.is_initialised != (command == "initialize") || command == "disconnect",
            "`initialize` comes first, and once."
        );
        match command.as_str() {
            "initialize" => {
                self.client = Client::new(arguments)?;
                self.is_initialised = true;
                Ok(launch::capabilities())
            }
            "launch" | "attach" => self.launch(arguments, command == "attach"),
            "configurationDone" => self.finish_configuration(),
            "restart" => self.restart(&arguments["arguments"]),
            "terminate" => self.terminate(),
            "disconnect" => self.disconnect(arguments["terminateDebuggee"] == true),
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
            "source" => self.source_text(arguments),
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
