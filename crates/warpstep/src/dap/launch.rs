//! Beginning and ending a session. The keys of Nsight's launch.json are taken where they have a meaning here.

use super::{Adapter, Sequel, get, get_or};
use crate::arguments::{Checks, Launch};
use crate::monitor::{self, Place};
use crate::prompt::Prompt;
use crate::target;
use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use warpstep_check::Stops;
use warpstep_commands::limits::MAX_DEVICES;
use warpstep_engine::data::{BreakpointRequest, Kind, Location, Settings, Stop};

const TERMINAL_PATIENCE: Duration = Duration::from_secs(20);
/// Names its terminal in a file, and keeps out of the program's way until that file is gone.
const TERMINAL_HOLDER: &str = r#"tty >"$0"; trap '' INT; while [ -e "$0" ]; do sleep 0.3; done"#;

#[derive(Default)]
pub struct Setup {
    stops_at_entry: bool,
    pub stops_at_failed_calls: bool,
    pub is_plain_run: bool,
    has_started: bool,
    is_attached: bool,
    /// Of a program that was there already.
    first_stop: Option<Stop>,
    terminal: Option<tempfile::NamedTempFile>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    value: Option<String>,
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

fn environment(arguments: &Value) -> Result<Vec<(String, Option<String>)>> {
    let mut all = Vec::new();
    if let Some(path) = get::<Option<PathBuf>>(arguments, "envFile")? {
        let lines = crate::typed::read_lines(&path)?;
        for line in lines.iter().map(|line| line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            all.push(match (line.strip_prefix("unset "), line.trim_start_matches("export ").split_once('=')) {
                (Some(name), _) => (name.trim().into(), None),
                (_, Some((name, value))) => (name.trim().into(), Some(value.trim().trim_matches(['"', '\'']).into())),
                _ => bail!("{}: \"{line}\" is neither NAME=VALUE nor unset NAME", path.display()),
            });
        }
    }
    all.extend(get_or(arguments, "environment", Vec::new())?.into_iter().map(|Named { name, value }| (name, value)));
    all.extend(get_or(arguments, "env", BTreeMap::new())?);
    Ok(all)
}

fn place(arguments: &Value) -> Result<Place> {
    Place::deserialize(arguments)
        .context("\"via\" and \"remote\" are strings, and \"sync\" and \"fetch\" lists of paths")
}

/// Also moves to the working directory, which is the program's own unless one is given.
fn command_line(arguments: &Value) -> Result<Launch> {
    let (mut program, given): (PathBuf, _) = (get(arguments, "program")?, get_or(arguments, "cwd", PathBuf::new())?);
    let enter = |directory: &Path| {
        std::env::set_current_dir(directory).with_context(|| format!("cannot use {} as \"cwd\"", directory.display()))
    };
    if !given.as_os_str().is_empty() {
        enter(&given)?;
    } else if program.is_file() {
        program = std::path::absolute(program)?;
        program.parent().map(enter).transpose()?;
    }
    let words = match arguments["args"].as_str() {
        Some(line) => shlex::split(line).context("A quote in \"args\" is not closed.")?,
        None => get_or(arguments, "args", Vec::new())?,
    };
    let devices = get_or(arguments, "devices", 1)?;
    ensure!((1..=MAX_DEVICES).contains(&devices), "\"devices\" must be from 1 to {MAX_DEVICES}.");
    Ok(Launch {
        // Nsight's remote sessions have an object here.
        target: if arguments["target"].is_object() {
            bail!("\"target\" is auto, gpu or virtual; for another machine, give \"via\" or \"remote\".")
        } else {
            get_or(arguments, "target", Default::default())?
        },
        devices,
        seed: get(arguments, "seed")?,
        install_toolkit: get_or(arguments, "installToolkit", false)?,
        command: [program.into()].into_iter().chain(words.into_iter().map(Into::into)).collect(),
        environment: environment(arguments)?,
        place: place(arguments)?,
        ..Launch::default()
    })
}

impl Adapter {
    pub fn launch(&mut self, arguments: &Value, attaches: bool) -> Result<Value> {
        ensure!(self.prompt.is_none(), "A session has begun already.");
        let signals = self.signals.clone();
        let (mut session, first_stop) = if attaches {
            let pid = arguments["processId"]
                .as_str()
                .map_or_else(|| get(arguments, "processId"), |text| Ok(Some(text.parse()?)))?;
            let place = place(arguments)?;
            let (session, stop) = match (pid, get(arguments, "core")?) {
                (Some(pid @ 1..=0x7FFF_FFFF), _) if place.is_elsewhere() => monitor::attach(&place, pid, signals)?,
                (Some(pid @ 1..=0x7FFF_FFFF), _) => target::attach(pid, signals)?,
                (_, Some(path)) => target::started(target::core_dump(path, signals))?,
                _ => bail!("Give \"processId\", or \"core\"."),
            };
            (session, Some(stop))
        } else {
            let mut launch = command_line(arguments)?;
            launch.terminal = self.open_terminal(&get_or(arguments, "console", String::new())?)?;
            let report = crate::check::report_for(
                &Checks { nan: get_or(arguments, "nan", false)?, ..Checks::default() },
                Stops::All,
            )?;
            report.borrow_mut().is_on = false;
            self.report = Some(report.clone());
            let open = |_: &mut Adapter| match launch.place.is_elsewhere() {
                true => monitor::for_debugging(&launch, Some(report), signals),
                false => Ok(Box::new(target::for_debugging(&launch, Some(report), signals)?) as _),
            };
            (self.with_progress("Building", false, open)?, None)
        };
        let is_plain_run = get_or(arguments, "noDebug", false)?;
        let stops_at_failed_calls = arguments["onAPIError"] == "stop" && !is_plain_run;
        let breaks_on_launch = get_or(arguments, "breakOnLaunch", false)? && !is_plain_run;
        session.change_settings(Settings { breaks_on_launch, stops_at_failed_calls, ..session.settings() })?;
        let mut prompt = Prompt::new(session, self.signals.interrupt.clone());
        for command in get_or(arguments, "initCommands", Vec::<String>::new())? {
            prompt.execute_with_actions(&command).with_context(|| format!("\"{command}\" in initCommands"))?;
        }
        let (stops_at_entry, terminal) =
            (get_or(arguments, "stopAtEntry", false)? && !is_plain_run, self.setup.terminal.take());
        self.setup = Setup {
            stops_at_entry,
            stops_at_failed_calls,
            is_plain_run,
            has_started: false,
            is_attached: attaches,
            first_stop,
            terminal,
        };
        (self.prompt, self.sequel) = (Some(prompt), Some(Sequel::Configure));
        Ok(Value::Null)
    }

    fn open_terminal(&mut self, console: &str) -> Result<Option<PathBuf>> {
        let Some(kind) = console.strip_suffix("Terminal") else { return Ok(None) };
        ensure!(
            self.client_has("supportsRunInTerminalRequest"),
            "This editor has no terminal to offer; leave out \"console\"."
        );
        let (file, began) = (tempfile::NamedTempFile::new()?, Instant::now());
        let arguments = json!({ "kind": kind, "title": "warpstep", "cwd": std::env::current_dir()?, "args": ["sh", "-c", TERMINAL_HOLDER, file.path()] });
        self.wire.send(json!({ "type": "request", "command": "runInTerminal", "arguments": arguments }));
        loop {
            if let Some(name) = std::fs::read_to_string(&file)?.strip_suffix('\n') {
                ensure!(name.starts_with('/'), "What the editor opened is no terminal.");
                self.setup.terminal = Some(file);
                return Ok(Some(name.into()));
            }
            self.backlog.extend(self.requests.recv_timeout(Duration::from_millis(20)));
            let is_refused = self.backlog.iter().any(|request| request.kind == "response" && !request.success);
            ensure!(!is_refused && began.elapsed() < TERMINAL_PATIENCE, "The editor did not open a terminal.");
        }
    }

    pub fn start(&mut self, is_restart: bool) -> Result<Value> {
        self.prompt()?;
        ensure!(!(is_restart && self.setup.is_attached), "{}", warpstep_engine::Session::NOT_OURS);
        ensure!(
            std::mem::replace(&mut self.setup.has_started, true) == is_restart,
            "`configurationDone` comes once, and before any `restart`."
        );
        if self.setup.stops_at_entry {
            let (location, session) = (Location::Function("main".into()), self.session()?);
            let entry = session.add_breakpoint(BreakpointRequest {
                location,
                condition: None,
                is_temporary: true,
                log: None,
            })?;
            self.breakpoints.entry = Some(entry.number);
        }
        self.sequel = Some(self.setup.first_stop.take().map_or(Sequel::Start, |stop| Sequel::Report(stop.into())));
        Ok(Value::Null)
    }

    pub fn end(&mut self, kills: bool) -> Result<Value> {
        let is_attached = self.setup.is_attached;
        if let Ok(session) = self.session()
            && session.is_running()
        {
            if is_attached && !kills && session.kind() != Kind::CoreDump { session.detach() } else { session.kill() }?;
        }
        (self.setup.terminal, self.sequel) = (None, Some(Sequel::End));
        Ok(Value::Null)
    }
}
