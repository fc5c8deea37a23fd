//! Serves `launch`, `attach`, `configurationDone` and `restart`, which open a session and start its program.

use super::breakpoints::is_resolved;
use super::{Adapter, Debuggee, FollowUp};
use crate::configuration::{
    AttachConfiguration, AttachTarget, LaunchConfiguration, ProgramConfiguration, StartupOptions, StopAtEntry,
};
use crate::messages::events::OutputCategory;
use anyhow::{Context, Result, ensure};
use std::path::PathBuf;
use std::time::SystemTime;
use warpstep_console::Console;
use warpstep_protocol::{
    Breakpoint, BreakpointChange, BreakpointRequest, Debugger, Error, LocationSpec, ProgramExit, Settings, Stop,
};

#[derive(Default)]
pub struct LaunchState {
    /// The directory in which the editor started the adapter. A relative "cwd" or "program" begins there.
    initial_directory: Option<PathBuf>,
    /// It is `None` if the session was attached.
    launched: Option<PreparedLaunch>,
    pub startup: StartupOptions,
    is_configuration_done: bool,
    /// The first stop of an attached process or a core dump, until the editor is ready for it.
    first_stop: Option<Stop>,
    /// The highest number that "initCommands" gave a breakpoint.
    last_initial_breakpoint: u32,
    /// The number of the breakpoint in `main` that "stopAtEntry" asks for.
    pub entry_breakpoint: Option<u32>,
}

impl LaunchState {
    /// Whether the session is for a program that the adapter starts, and not for an attached process or a core dump.
    pub fn owns_program(&self) -> bool {
        self.launched.is_some()
    }
}

/// Everything that a launched session is made from. While it stays the same, a restart keeps the session, and with it
/// the console's settings and the allocation of a remote machine.
#[derive(PartialEq)]
struct PreparedLaunch {
    /// The configuration as the editor gave it.
    given: LaunchConfiguration,
    /// The same program, with its "envFile" read.
    program: ProgramConfiguration,
    is_remote: bool,
    executable: PathBuf,
    modified: Option<SystemTime>,
}

impl Adapter {
    pub fn launch(&mut self, configuration: LaunchConfiguration) -> Result<()> {
        self.ensure_no_session()?;
        let prepared = self.prepare(configuration)?;
        self.open_session(prepared)?;
        self.follow_up = Some(FollowUp::SendInitialized);
        Ok(())
    }

    pub fn attach(&mut self, AttachConfiguration { target, startup }: AttachConfiguration) -> Result<()> {
        self.ensure_no_session()?;
        let (session, stop) = match target {
            AttachTarget::Process { pid, remote } => self.backend.attach(pid, &remote)?,
            AttachTarget::CoreDump(path) => self.backend.open_core_dump(&path)?,
        };
        self.set_up_session(session, startup)?;
        self.launch.launched = None;
        self.launch.first_stop = Some(stop);
        self.follow_up = Some(FollowUp::SendInitialized);
        Ok(())
    }

    fn ensure_no_session(&self) -> Result<()> {
        ensure!(self.debuggee.is_none(), "A session has begun already.");
        Ok(())
    }

    /// Moves to a configuration's working directory, and builds its program if that is a `.cu` file.
    fn prepare(&mut self, given: LaunchConfiguration) -> Result<PreparedLaunch> {
        let base = self.launch.initial_directory.get_or_insert_with(|| std::env::current_dir().unwrap_or("/".into()));
        let program = given.program.resolve(base, self.services.read_script)?;
        let plan = self.backend.plan_launch(&program)?;
        let executable = match plan.needs_build {
            true => self.with_progress("Building", false, |adapter| adapter.backend.build(&program))?,
            false => program.path.clone(),
        };
        let modified = executable.metadata().and_then(|file| file.modified()).ok();
        Ok(PreparedLaunch { given, program, is_remote: plan.is_remote, executable, modified })
    }

    fn open_session(&mut self, prepared: PreparedLaunch) -> Result<()> {
        let terminal = self.open_terminal(prepared.given.terminal)?;
        let open = |adapter: &mut Adapter| adapter.backend.launch(&prepared.program, terminal);
        let session = if prepared.is_remote { self.with_progress("Connecting", false, open) } else { open(self) }?;
        self.set_up_session(session, prepared.given.startup.clone())?;
        self.launch.launched = Some(prepared);
        Ok(())
    }

    /// Applies a configuration's settings and "initCommands" to a new session, and makes it the adapter's.
    fn set_up_session(&mut self, mut session: Box<dyn Debugger>, startup: StartupOptions) -> Result<()> {
        let StartupOptions { breaks_on_launch, stops_at_failed_calls, .. } = startup;
        session.change_settings(Settings { breaks_on_launch, stops_at_failed_calls, ..session.settings() })?;
        let mut debuggee = Debuggee { session, console: Console::new(self.services) };
        let mut output = Vec::new();
        let result = debuggee.console.run_init_files(&mut *debuggee.session, ".".as_ref(), &mut output);
        output.extend(result.err().map(|error| format!("{error:#}\n")).unwrap_or_default().bytes());
        if !output.is_empty() {
            self.connection.send_output(
                OutputCategory::Stdout,
                warpstep_console::render::without_colour(&String::from_utf8_lossy(&output)),
            );
        }
        for command in &startup.init_commands {
            let (result, output) = debuggee.execute(command);
            self.connection.forward_output();
            self.connection.send_output(OutputCategory::Stdout, output);
            result.with_context(|| format!("\"{command}\" in initCommands"))?;
        }
        self.launch.last_initial_breakpoint = debuggee.session.breakpoints().last().map_or(0, |last| last.number);
        self.launch.startup = startup;
        self.debuggee = Some(debuggee);
        Ok(())
    }

    pub fn finish_configuration(&mut self) -> Result<()> {
        self.debuggee()?;
        ensure!(!self.launch.is_configuration_done, "`configurationDone` comes only once.");
        self.launch.is_configuration_done = true;
        self.schedule_start()
    }

    /// Sets the breakpoint in `main` if one is wanted, and has the program start after the response.
    fn schedule_start(&mut self) -> Result<()> {
        if let Some(number) = self.launch.entry_breakpoint.take() {
            // The breakpoint is temporary, so it is gone already if the last run reached it.
            let _ = self.session()?.change_breakpoint(number, BreakpointChange::Delete);
        }
        let can_stop = |known: &Breakpoint| known.is_enabled && known.request.log.is_none() && is_resolved(known);
        let stops_at_entry = match self.launch.startup.stop_at_entry {
            StopAtEntry::Never => false,
            StopAtEntry::Always => true,
            StopAtEntry::WithoutBreakpoints => !self.session()?.breakpoints().iter().any(can_stop),
        };
        if stops_at_entry {
            let request = BreakpointRequest {
                is_temporary: true,
                ..BreakpointRequest::at(LocationSpec::Function("main".into()))
            };
            self.launch.entry_breakpoint = Some(self.session()?.add_breakpoint(request)?.number);
        }
        self.follow_up = Some(match self.launch.first_stop.take() {
            Some(stop) => FollowUp::ReportStop(stop.into()),
            None => FollowUp::StartProgram,
        });
        Ok(())
    }

    /// If the `latest` configuration is wrong, or the program does not build, the old run goes on.
    pub fn restart(&mut self, latest: Option<Result<Box<LaunchConfiguration>>>) -> Result<()> {
        self.debuggee()?;
        let previous = self.launch.launched.as_ref().ok_or_else(Error::not_started_here)?;
        ensure!(self.launch.is_configuration_done, "`configurationDone` comes before any `restart`.");
        let configuration = latest.transpose()?.map_or_else(|| previous.given.clone(), |latest| *latest);
        let old_directory = std::env::current_dir();
        let prepared = self.prepare(configuration).inspect_err(|_| {
            let _ = old_directory.and_then(std::env::set_current_dir);
        })?;
        self.stop = None;
        self.is_terminating = false;
        // The program's exit closes its terminal, and only a new session can be given another.
        let has_lost_terminal = prepared.given.terminal.is_some() && self.terminal.is_none();
        if has_lost_terminal || self.launch.launched.as_ref() != Some(&prepared) {
            self.replace_session(prepared)
                .inspect_err(|_| self.follow_up = Some(FollowUp::ReportExit(ProgramExit::Unknown)))?;
        }
        self.schedule_start()
    }

    /// Opens a new session, and gives it the breakpoints that were set in the editor and in the Debug Console.
    fn replace_session(&mut self, prepared: PreparedLaunch) -> Result<()> {
        let mut from_console = self.session()?.breakpoints();
        from_console.retain(|old| {
            old.number > self.launch.last_initial_breakpoint
                && Some(old.number) != self.launch.entry_breakpoint
                && self.breakpoints.id_of(old.number).is_none()
        });
        // The old program must be gone before the new one can have the GPU.
        let _ = self.session()?.kill();
        self.debuggee = None;
        self.launch.entry_breakpoint = None;
        self.open_session(prepared)?;
        self.restore_breakpoints();
        self.restore_exception_filters()?;
        for old in from_console {
            match self.session()?.add_breakpoint(old.request) {
                Ok(new) => self.session()?.change_breakpoint(new.number, BreakpointChange::Enable(old.is_enabled))?,
                Err(error) => {
                    let notice = format!("Breakpoint {} is deleted: {error}", old.number);
                    self.connection.send_lines(OutputCategory::Console, &notice);
                }
            }
        }
        Ok(())
    }
}
