//! Beginning a session, and beginning it again.

use super::breakpoints::is_bound;
use super::configuration::{self, EntryStop};
use super::{Adapter, Sequel, get, get_or};
use crate::arguments::{Checks, Launch};
use crate::prompt::Prompt;
use crate::toolkit::Build;
use crate::{monitor, target};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use warpstep_check::Stops;
use warpstep_engine::data::{Breakpoint, BreakpointChange, BreakpointRequest, Exit, Location, Settings, Stop};
use warpstep_remote_session::Debugger;

const TERMINAL_PATIENCE: Duration = Duration::from_secs(20);
/// Names its terminal in a file, and keeps out of the program's way until that file is gone.
const TERMINAL_HOLDER: &str = r#"tty >"$0"; trap '' INT; while [ -e "$0" ]; do sleep 0.3; done"#;

#[derive(Default)]
pub struct Setup {
    /// Where the editor started us. A relative "cwd" or "program" begins there.
    home: PathBuf,
    inputs: Inputs,
    entry_stop: EntryStop,
    pub stops_at_failed_calls: bool,
    pub is_plain_run: bool,
    has_started: bool,
    pub is_attached: bool,
    /// Of a program that was there already.
    first_stop: Option<Stop>,
    /// The highest number that "initCommands" gave a breakpoint.
    last_initial_breakpoint: u32,
    pub terminal: Option<Terminal>,
}

/// All that a launch was made from. While it stays the same, a restart keeps the session, and with it the console's
/// settings and a remote machine's allocation.
#[derive(Default, PartialEq)]
struct Inputs {
    configuration: Value,
    environment: Vec<(String, Option<String>)>,
    executable: PathBuf,
    modified: Option<SystemTime>,
}

/// The editor's terminal, which stays the program's for as long as this lives.
pub struct Terminal {
    kind: String,
    device: PathBuf,
    _marker: tempfile::NamedTempFile,
}

pub fn capabilities() -> Value {
    let supported = "ConfigurationDoneRequest FunctionBreakpoints ConditionalBreakpoints HitConditionalBreakpoints LogPoints \
        DataBreakpoints InstructionBreakpoints ExceptionInfoRequest StepBack SteppingGranularity SetVariable \
        EvaluateForHovers CompletionsRequest ReadMemoryRequest WriteMemoryRequest DisassembleRequest CancelRequest \
        TerminateRequest RestartRequest DelayedStackTraceLoading";
    let mut all: Value = supported.split_whitespace().map(|name| (format!("supports{name}"), true)).collect();
    all["exceptionBreakpointFilters"] = json!([
        { "filter": "faults", "label": "GPU faults", "default": true },
        { "filter": "api", "label": "Failed CUDA calls" },
        { "filter": "findings", "label": "Check findings", "description": "On the virtual GPU, from the next start" },
    ]);
    all
}

impl Adapter {
    pub fn launch(&mut self, configuration: &Value, attaches: bool) -> Result<Value> {
        ensure!(self.prompt.is_none(), "A session has begun already.");
        if self.setup.home.as_os_str().is_empty() {
            self.setup.home = std::env::current_dir().unwrap_or_else(|_| "/".into());
        }
        if attaches {
            self.attach(configuration)?;
        } else {
            let (launch, inputs) = self.prepare(configuration)?;
            self.open_session(launch, inputs)?;
        }
        self.setup.is_attached = attaches;
        self.sequel = Some(Sequel::Configure);
        Ok(Value::Null)
    }

    fn attach(&mut self, configuration: &Value) -> Result<()> {
        let pid = match configuration["processId"].as_str() {
            Some(text) => Some(text.parse().context("\"processId\" is no number")?),
            None => get(configuration, "processId")?,
        };
        let place = configuration::place(configuration)?;
        let signals = self.signals.clone();
        let (session, stop) = match (pid, get(configuration, "core")?) {
            (Some(pid @ 1..=0x7FFF_FFFF), _) if place.is_elsewhere() => monitor::attach(&place, pid, signals)?,
            (Some(pid @ 1..=0x7FFF_FFFF), _) => target::attach(pid, signals)?,
            (_, Some(path)) => target::started(target::core_dump(path, signals))?,
            _ => bail!("Give \"processId\", or \"core\"."),
        };
        self.adopt(session, configuration)?;
        self.setup.first_stop = Some(stop);
        Ok(())
    }

    /// Reads a configuration, moves to its working directory, and builds its program if that is a `.cu` file.
    fn prepare(&mut self, configuration: &Value) -> Result<(Launch, Inputs)> {
        let launch = configuration::launch(configuration, &self.setup.home)?;
        let program = Path::new(&launch.command[0]);
        let executable = match crate::program::is_source(program) {
            true => self.with_progress("Building", false, |_| crate::program::executable(&launch, Build::Debug))?,
            false => program.to_owned(),
        };
        let mut configuration = configuration.clone();
        // Such keys are the editor's own bookkeeping.
        configuration.as_object_mut().into_iter().for_each(|keys| keys.retain(|key, _| !key.starts_with("__")));
        let modified = executable.metadata().and_then(|file| file.modified()).ok();
        let environment = launch.environment.clone();
        Ok((launch, Inputs { configuration, environment, executable, modified }))
    }

    fn open_session(&mut self, mut launch: Launch, inputs: Inputs) -> Result<()> {
        let configuration = &inputs.configuration;
        launch.terminal = self.open_terminal(&get_or(configuration, "console", String::new())?)?;
        let checks = Checks { nan: get_or(configuration, "nan", false)?, ..Checks::default() };
        let report = crate::check::report_for(&checks, Stops::All)?;
        report.borrow_mut().is_on = false;
        self.report = Some(report.clone());
        let signals = self.signals.clone();
        let session = match launch.place.is_elsewhere() {
            true => {
                self.with_progress("Connecting", false, |_| monitor::for_debugging(&launch, Some(report), signals))?
            }
            false => Box::new(target::for_debugging(&launch, Some(report), signals)?),
        };
        self.adopt(session, configuration)?;
        self.setup.inputs = inputs;
        Ok(())
    }

    /// Applies the settings and the first commands that launching and attaching have in common.
    fn adopt(&mut self, mut session: Box<dyn Debugger>, configuration: &Value) -> Result<()> {
        let is_plain_run = get_or(configuration, "noDebug", false)?;
        let stops_at_failed_calls = configuration["onAPIError"] == "stop" && !is_plain_run;
        let breaks_on_launch = get_or(configuration, "breakOnLaunch", false)? && !is_plain_run;
        let entry_stop = if is_plain_run { EntryStop::Never } else { configuration::entry_stop(configuration)? };
        session.change_settings(Settings { breaks_on_launch, stops_at_failed_calls, ..session.settings() })?;
        let mut prompt = Prompt::new(session, self.signals.interrupt.clone());
        for command in get_or(configuration, "initCommands", Vec::<String>::new())? {
            prompt.execute_with_actions(&command).with_context(|| format!("\"{command}\" in initCommands"))?;
        }
        self.setup.last_initial_breakpoint = prompt.session.breakpoints().last().map_or(0, |last| last.number);
        self.setup.entry_stop = entry_stop;
        self.setup.stops_at_failed_calls = stops_at_failed_calls;
        self.setup.is_plain_run = is_plain_run;
        self.prompt = Some(prompt);
        Ok(())
    }

    fn open_terminal(&mut self, console: &str) -> Result<Option<PathBuf>> {
        let kind = console.strip_suffix("Terminal");
        self.setup.terminal.take_if(|terminal| Some(terminal.kind.as_str()) != kind);
        let (Some(kind), None) = (kind, &self.setup.terminal) else {
            return Ok(self.setup.terminal.as_ref().map(|terminal| terminal.device.clone()));
        };
        ensure!(
            self.client.supports_run_in_terminal_request,
            "This editor has no terminal to offer; leave out \"console\"."
        );
        let marker = tempfile::NamedTempFile::new()?;
        let began = Instant::now();
        let arguments = json!({
            "kind": kind,
            "title": "warpstep",
            "cwd": self.client.path_to(&std::env::current_dir()?),
            "args": ["sh", "-c", TERMINAL_HOLDER, marker.path()],
        });
        self.wire.send(json!({ "type": "request", "command": "runInTerminal", "arguments": arguments }));
        loop {
            if let Some(name) = std::fs::read_to_string(&marker)?.strip_suffix('\n') {
                ensure!(name.starts_with('/'), "What the editor opened is no terminal.");
                self.setup.terminal = Some(Terminal { kind: kind.into(), device: name.into(), _marker: marker });
                return Ok(Some(name.into()));
            }
            self.backlog.extend(self.requests.recv_timeout(Duration::from_millis(20)));
            let is_refused = self.backlog.iter().any(|request| request.kind == "response" && !request.success);
            ensure!(!is_refused && began.elapsed() < TERMINAL_PATIENCE, "The editor did not open a terminal.");
        }
    }

    pub fn finish_configuration(&mut self) -> Result<Value> {
        self.prompt()?;
        ensure!(!std::mem::replace(&mut self.setup.has_started, true), "`configurationDone` comes only once.");
        self.start()
    }

    fn start(&mut self) -> Result<Value> {
        if let Some(number) = self.breakpoints.entry.take() {
            // It is gone already if the last run got there.
            let _ = self.session()?.change_breakpoint(number, BreakpointChange::Delete);
        }
        let can_stop = |known: &Breakpoint| known.is_enabled && known.request.log.is_none() && is_bound(known);
        let stops_at_entry = match self.setup.entry_stop {
            EntryStop::Never => false,
            EntryStop::Always => true,
            EntryStop::WithoutBreakpoints => !self.session()?.breakpoints().iter().any(can_stop),
        };
        if stops_at_entry {
            let location = Location::Function("main".into());
            let request = BreakpointRequest { is_temporary: true, ..BreakpointRequest::at(location) };
            self.breakpoints.entry = Some(self.session()?.add_breakpoint(request)?.number);
        }
        self.sequel = Some(self.setup.first_stop.take().map_or(Sequel::Start, |stop| Sequel::Report(stop.into())));
        Ok(Value::Null)
    }

    /// `given` is the latest configuration, which an editor may leave out. If it is wrong, or the program does not
    /// build, the old run goes on.
    pub fn restart(&mut self, given: &Value) -> Result<Value> {
        self.prompt()?;
        ensure!(!self.setup.is_attached, "{}", warpstep_engine::Session::NOT_OURS);
        ensure!(self.setup.has_started, "`configurationDone` comes before any `restart`.");
        let configuration = if given.is_null() { self.setup.inputs.configuration.clone() } else { given.clone() };
        let old_directory = std::env::current_dir();
        let (launch, inputs) = self.prepare(&configuration).inspect_err(|_| {
            let _ = old_directory.and_then(std::env::set_current_dir);
        })?;
        self.stop = None;
        self.is_terminating = false;
        // The program's exit closes its terminal, and only a new session can be given another.
        let has_lost_terminal = self.setup.terminal.is_none()
            && configuration["console"].as_str().is_some_and(|console| console.ends_with("Terminal"));
        if inputs == self.setup.inputs && !has_lost_terminal {
            self.reset_hit_conditions()?;
        } else {
            self.replace_session(launch, inputs).inspect_err(|_| self.sequel = Some(Sequel::End(Exit::Unknown)))?;
        }
        self.start()
    }

    fn replace_session(&mut self, launch: Launch, inputs: Inputs) -> Result<()> {
        let mut from_console = self.session()?.breakpoints();
        from_console.retain(|old| {
            old.number > self.setup.last_initial_breakpoint
                && Some(old.number) != self.breakpoints.entry
                && self.breakpoints.id_of(old.number).is_none()
        });
        // The old program must be gone before the new one can have the GPU.
        let _ = self.session()?.kill();
        self.prompt = None;
        self.open_session(launch, inputs)?;
        self.restore_breakpoints()?;
        for old in from_console {
            match self.session()?.add_breakpoint(old.request) {
                Ok(new) => self.session()?.change_breakpoint(new.number, BreakpointChange::Enable(old.is_enabled))?,
                Err(why) => self.tell("console", &format!("Breakpoint {} is deleted: {why}", old.number)),
            }
        }
        Ok(())
    }
}
