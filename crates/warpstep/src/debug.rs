//! `warpstep debug`: opens a session, and gives it to the prompt or, in a monitor's job, serves it to the client.

use crate::arguments::{CheckerArgs, DebugArgs, ProgramArgs, TargetChoice};
use crate::monitor::SessionChannel;
use crate::{check, monitor, render, target, typed};
use anyhow::{Result, ensure};
use std::cell::RefCell;
use std::rc::Rc;
use warpstep_check::{CheckReport, StopAtFindings};
use warpstep_console::{Console, Services};
use warpstep_prompt::Prompt;
use warpstep_protocol::{Debugger, Error, InterruptFlags, SessionEvent, Stop};
use warpstep_remote_session::{event_sender, serve_reconnecting};
use warpstep_system::signals;

pub const CONSOLE_SERVICES: Services = Services {
    describe_finding: |finding| check::text::finding(finding, None),
    read_script: typed::read_lines,
    warn: |warning| render::notice(warning),
};

/// Runs the prompt, and returns the exit status.
pub fn debug(options: &DebugArgs) -> Result<u8> {
    let flags = target::debugger_interrupt_flags()?;
    let (session, first_stop) = if options.program.remote.is_requested() {
        monitor::debug_remotely(&options.program, flags.clone())?
    } else {
        open(options, check_report(options)?, None, flags.clone())?
    };
    signals::set_flag_on(signals::SIGINT, flags.interrupt.clone())?;
    let mut prompt = Prompt {
        session,
        console: Console::new(CONSOLE_SERVICES),
        interrupt: flags.interrupt,
        out: Box::new(render::StandardOutput),
        show_error: |error| render::say_error(error),
    };
    if let Some(stop) = first_stop {
        prompt.show_stop(&stop);
    }
    if !options.nx {
        prompt.run_init_files();
    }
    if options.batch { Ok(prompt.run_batch(&options.commands)) } else { prompt.run_interactively(&options.commands) }
}

/// Serves the session to a prompt or an editor on another machine, until that goes away.
pub fn serve(options: &DebugArgs, SessionChannel { socket, has_terminal }: SessionChannel) -> Result<u8> {
    let flags = target::debugger_interrupt_flags()?;
    let on_event = has_terminal.then(|| event_sender(&socket)).transpose()?;
    let mut report = None;
    let opened = check_report(options).and_then(|made| {
        report = made;
        open(options, report.clone(), on_event, flags.clone())
    });
    let set_checked = |is_checked| {
        if let Some(report) = report.as_ref().filter(|_| options.may_check) {
            report.borrow_mut().is_enabled = is_checked;
        }
    };
    serve_reconnecting(socket, opened.map_err(|error| Error(format!("{error:#}"))), flags, &set_checked)?;
    Ok(0)
}

/// The report that collects the findings, if the program may be checked.
fn check_report(options: &DebugArgs) -> Result<Option<Rc<RefCell<CheckReport>>>> {
    let CheckerArgs { nan, leaks, kernel, launch, blocks, suppressions } = &options.checks;
    let is_checked = options.check || options.may_check;
    let has_picks = !kernel.is_empty() || !launch.is_empty() || blocks.is_some();
    let has_check_options = *nan || *leaks || has_picks || !suppressions.is_empty();
    ensure!(
        is_checked || !has_check_options,
        "--nan, --leaks, --kernel, --launch, --blocks and --suppressions need --check"
    );
    let stops = options.finding.map_or(StopAtFindings::All, StopAtFindings::Number);
    is_checked.then(|| check::report_for(&options.checks, stops)).transpose()
}

/// Opens a session on this machine. A program that exists already comes with its first stop. `on_event` takes the
/// place of the terminal for the events of a program that the session starts.
fn open(
    options: &DebugArgs,
    report: Option<Rc<RefCell<CheckReport>>>,
    on_event: Option<Box<dyn FnMut(SessionEvent) + Send>>,
    flags: InterruptFlags,
) -> Result<(Box<dyn Debugger>, Option<Stop>)> {
    let (session, stop) = match (options.attach, &options.core) {
        (Some(pid), _) => target::attach(pid, flags)?,
        (_, Some(path)) => target::started(target::core_dump(path.clone(), flags))?,
        _ => {
            let mut program = ProgramArgs { listen: options.listen.clone(), ..options.program.clone() };
            if options.check {
                ensure!(program.target != TargetChoice::Gpu, "--check runs on the virtual GPU; leave out --target gpu");
                program.target = TargetChoice::Virtual;
            }
            let on_event = on_event.unwrap_or_else(|| Box::new(target::show_event));
            return Ok((target::for_debugging(&program, report, on_event, flags)?, None));
        }
    };
    Ok((session, Some(stop)))
}
