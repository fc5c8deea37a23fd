//! `warpstep debug`: reads commands, hands them to the session, and shows what comes back.

mod breaking;
mod commands;
mod cuda;
mod editor;
mod host;
mod looking;
mod moving;
mod syntax;

use crate::arguments::{Checks, Debug, Target};
use crate::render::{self, Sources};
use crate::target;
use anyhow::{Context, Result, bail, ensure};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use warpstep_check::{Report, Stops};
use warpstep_engine::Signals;

use warpstep_engine::data::{Message, SourceLine, Stop, Units};
use warpstep_remote_session::Debugger;

/// How deeply scripts may `source` each other.
const MAX_SCRIPT_DEPTH: usize = 16;

pub struct Prompt {
    pub session: Box<dyn Debugger>,
    sources: Sources,
    interrupt: Arc<AtomicBool>,
    /// Set by `set args`, for the next `run`.
    arguments: Option<Vec<String>>,
    /// What `commands` gave each breakpoint.
    actions: BTreeMap<u32, Vec<String>>,
    /// The breakpoint whose commands are being read, up to `end`.
    recording: Option<u32>,
    /// The commands of the breakpoints just hit.
    due_actions: Option<Vec<String>>,
    displays: BTreeMap<u32, (Option<char>, String)>,
    last_display: u32,
    /// Where a bare `list` or `x` goes on.
    next_listed: Option<SourceLine>,
    next_examined: (Option<u64>, Units),
    script_depth: usize,
    is_past: bool,
    /// For an editor whose console has moved the program.
    pub last_stop: Option<Stop>,
    /// Set by `quit`.
    exit_code: Option<u8>,
}

/// Where the findings go, if the session is checked.
pub fn checking(options: &Debug) -> Result<Option<Rc<RefCell<Report>>>> {
    let Checks { nan, leaks, kernel, suppressions } = &options.checks;
    let is_checked = options.check || options.may_check;
    ensure!(
        is_checked || !(*nan || *leaks || kernel.len() + suppressions.len() > 0),
        "--nan, --leaks, --kernel and --suppressions need --check"
    );
    let stops = options.finding.map_or(Stops::All, Stops::Number);
    is_checked.then(|| crate::check::report_for(&options.checks, stops)).transpose()
}

/// On this machine. A program that is there already comes with its first stop.
pub fn open(
    options: &Debug,
    report: Option<Rc<RefCell<Report>>>,
    tell: Option<Box<dyn FnMut(Message)>>,
    signals: Signals,
) -> Result<(Box<dyn Debugger>, Option<Stop>)> {
    let (session, stop) = match (options.attach, &options.core) {
        (Some(pid), _) => target::attach(pid, signals)?,
        (_, Some(path)) => target::started(target::core_dump(path.clone(), signals))?,
        _ => {
            let mut launch = options.launch.clone();
            if options.check {
                ensure!(launch.target != Target::Gpu, "--check runs on the virtual GPU; leave out --target gpu");
                launch.target = Target::Virtual;
            }
            let mut session = target::for_debugging(&launch, report, signals)?;
            drop(tell.map(|tell| session.admit_debugger(tell)));
            return Ok((Box::new(session), None));
        }
    };
    Ok((session, Some(stop)))
}

pub fn debug(options: &Debug) -> Result<u8> {
    let signals = target::debugger_signals()?;
    let (session, first_stop) = if options.launch.place.is_elsewhere() {
        crate::monitor::debug(&options.launch, signals.clone())?
    } else {
        open(options, checking(options)?, None, signals.clone())?
    };
    let mut prompt = Prompt::new(session, signals.interrupt.clone());
    signal_hook::flag::register(signal_hook::consts::SIGINT, signals.interrupt)?;
    first_stop.iter().for_each(|stop| prompt.show_stop(stop, false));
    let mut has_failed = false;
    for command in &options.commands {
        has_failed |= !prompt.obey(command);
    }
    if options.batch && prompt.recording.is_some() {
        render::say_error("`commands` has no `end`.");
        has_failed = true;
    }
    if !options.batch {
        editor::converse(&mut prompt)?;
    }
    Ok(prompt.exit_code.unwrap_or((has_failed && options.batch).into()))
}

pub fn serve(options: &Debug, socket: std::os::unix::net::UnixStream, has_terminal: bool) -> Result<u8> {
    let signals = target::debugger_signals()?;
    let mut report = None;
    let teller = has_terminal.then(|| warpstep_remote_session::teller(&socket)).transpose()?;
    let opened = checking(options).and_then(|checking| {
        report = checking;
        open(options, report.clone(), teller, signals.clone())
    });
    let set_checked =
        |is_on| report.iter().filter(|_| options.may_check).for_each(|report| report.borrow_mut().is_on = is_on);
    let opened = opened.map_err(|error| warpstep_engine::Error(format!("{error:#}")));
    warpstep_remote_session::serve_lasting(socket, opened, signals, set_checked)?;
    Ok(0)
}

impl Prompt {
    pub fn new(session: Box<dyn Debugger>, interrupt: Arc<AtomicBool>) -> Prompt {
        Prompt {
            session,
            sources: Sources::default(),
            interrupt,
            arguments: None,
            actions: BTreeMap::new(),
            recording: None,
            due_actions: None,
            displays: BTreeMap::new(),
            last_display: 0,
            next_listed: None,
            next_examined: (None, Units { count: 1, letter: 'x', size: 4, is_bfloat: false }),
            script_depth: 0,
            is_past: false,
            last_stop: None,
            exit_code: None,
        }
    }

    /// Whether the line begins with the whole name of a command, or one of its short ones.
    pub fn is_command(line: &str) -> bool {
        commands::COMMANDS.iter().any(|command| command.names.contains(&syntax::first_word(line).0))
    }

    /// Whether the line's command can set the program going, or end it.
    pub fn may_resume(line: &str) -> bool {
        commands::find(syntax::first_word(line).0)
            .is_ok_and(|command| command.topic == commands::RUNNING || command.names[0] == "source")
    }

    /// Runs a command that the user gave, and tells whether it succeeded.
    fn obey(&mut self, line: &str) -> bool {
        self.interrupt.store(false, Ordering::Relaxed);
        self.execute_with_actions(line).inspect_err(|error| render::say_error(format_args!("{error:#}"))).is_ok()
    }

    /// Breakpoints' commands run in a loop, since those that continue may be hit without end.
    pub fn execute_with_actions(&mut self, line: &str) -> Result<()> {
        self.execute(line)?;
        while let Some(actions) = self.due_actions.take() {
            for action in actions {
                // As in gdb, a command that resumes ends the list.
                if self.execute(&action)? {
                    break;
                }
            }
        }
        Ok(())
    }

    /// Tells whether the command resumed the program.
    fn execute(&mut self, line: &str) -> Result<bool> {
        let line = line.trim();
        if line.is_empty() || line.starts_with('#') || self.exit_code.is_some() {
            return Ok(false);
        }
        if let Some(number) = self.recording.take() {
            if line != "end" {
                self.actions.entry(number).or_default().push(line.into());
                self.recording = Some(number);
            }
            return Ok(false);
        }
        let (word, rest) = syntax::first_word(line);
        let command = commands::find(word)?;
        (command.run)(self, rest).map(|()| command.topic == commands::RUNNING)
    }

    fn source(&mut self, path: &str) -> Result<()> {
        let path = syntax::unquote(path);
        let lines = crate::typed::read_lines(path.as_ref())?;
        if self.script_depth == MAX_SCRIPT_DEPTH {
            bail!("scripts source each other more than {MAX_SCRIPT_DEPTH} deep");
        }
        self.script_depth += 1;
        let mut numbered = lines.iter().zip(1..);
        let result = numbered
            .try_for_each(|(line, number)| self.execute_with_actions(line).with_context(|| format!("{path}:{number}")));
        self.script_depth -= 1;
        if self.recording.take().is_some() {
            bail!("{path}: `commands` has no `end`.");
        }
        result
    }

    fn quit(&mut self, code: &str) -> Result<()> {
        self.exit_code = Some(syntax::number_or(code, 0)?);
        Ok(())
    }
}
