//! Commands that start, move and end the program.

use super::{Completion, ConsoleCommand, Handler, ProgramControl, Repetition, breakpoints};
use crate::console::CommandContext;
use crate::{run_line, syntax};
use anyhow::Result;
use warpstep_protocol::{Motion, Settings, StopReason};

/// A command that moves the program, and that an empty line repeats.
const fn motion(
    names: &'static [&str],
    usage: &'static str,
    summary: &'static str,
    handler: Handler,
) -> ConsoleCommand {
    ConsoleCommand::new(names, usage, summary, handler).control(ProgramControl::Resumes).repeat(Repetition::WholeLine)
}

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(&["run", "r"], "[ARGS] [< IN] [> OUT]", "Start the program afresh.", run)
        .control(ProgramControl::Starts),
    ConsoleCommand::new(&["start"], "[ARGS]", "Start it, and stop in `main`.", start).control(ProgramControl::Resumes),
    motion(&["continue", "c", "cont"], "[N]", "Run to the next stop, or to the Nth.", |cx, count| {
        proceed(cx, Motion::Continue, count)
    })
    .control(ProgramControl::Continues),
    motion(&["next", "n"], "[N]", "Go to the next line, over calls.", |cx, count| proceed(cx, Motion::Next, count)),
    motion(
        &["step", "s"],
        "[N]",
        "Go to the next line, into calls, inlined ones too, and into a kernel from its launch.",
        |cx, count| proceed(cx, Motion::Step, count),
    ),
    motion(&["stepi", "si"], "[N]", "Run one instruction: PTX on the virtual GPU, SASS on a real one.", |cx, count| {
        proceed(cx, Motion::StepInstruction, count)
    }),
    motion(&["nexti", "ni"], "[N]", "Run one instruction, over calls.", |cx, count| {
        proceed(cx, Motion::NextInstruction, count)
    }),
    motion(&["finish", "fin"], "", "Run until the selected frame returns, and show its result.", |cx, _| {
        proceed(cx, Motion::Finish, "")
    }),
    ConsoleCommand::new(
        &["until", "u", "advance"],
        "[LOCATION]",
        "Run to a later line, leaving a loop; or to LOCATION or the frame's return.",
        until,
    )
    .control(ProgramControl::Resumes)
    .complete(Completion::Location),
    motion(
        &["reverse-continue", "rc"],
        "[N]",
        "Run backwards to the last stop, in this launch or an earlier one.",
        |cx, count| reverse(cx, Motion::Continue, count),
    ),
    motion(&["reverse-next", "rn"], "[N]", "Go back a line, over calls.", |cx, count| reverse(cx, Motion::Next, count)),
    motion(&["reverse-step", "rs"], "[N]", "Go back a line, into calls.", |cx, count| reverse(cx, Motion::Step, count)),
    motion(&["reverse-stepi", "rsi"], "[N]", "Go back one instruction.", |cx, count| {
        reverse(cx, Motion::StepInstruction, count)
    }),
    motion(&["reverse-nexti", "rni"], "[N]", "Go back one instruction, over calls.", |cx, count| {
        reverse(cx, Motion::NextInstruction, count)
    }),
    ConsoleCommand::new(&["reverse-finish"], "", "Go back to the call of the selected frame.", |cx, _| {
        reverse(cx, Motion::Finish, "")
    })
    .control(ProgramControl::Resumes),
    ConsoleCommand::new(
        &["rewind"],
        "",
        "Carry a real GPU's launch to the virtual one, which runs backwards. Needs `set cuda capture on`.",
        rewind,
    )
    .control(ProgramControl::Resumes),
    ConsoleCommand::new(&["kill", "k"], "", "End the program.", kill).control(ProgramControl::Resumes),
    ConsoleCommand::new(&["detach"], "", "Let a program that was reached with `--attach` run on alone.", detach)
        .control(ProgramControl::Resumes),
];

pub fn set_arguments(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (arguments, redirections) = run_line::parse(text)?;
    cx.session.change_settings(Settings { redirections, ..cx.session.settings() })?;
    cx.console.program_arguments = Some(arguments);
    Ok(())
}

fn run(cx: &mut CommandContext, arguments: &str) -> Result<()> {
    if !arguments.is_empty() {
        set_arguments(cx, arguments)?;
    }
    // The sources may have been edited, and the program rebuilt.
    cx.console.sources.clear();
    let stop = cx.session.start(cx.console.program_arguments.clone())?;
    cx.show_stop(&stop, false);
    Ok(())
}

fn start(cx: &mut CommandContext, arguments: &str) -> Result<()> {
    breakpoints::add_temporary(cx, "main")?;
    run(cx, arguments)
}

/// Makes a motion `count` times, or until something else stops the program.
fn proceed(cx: &mut CommandContext, motion: Motion, count: &str) -> Result<()> {
    let forward = if let Motion::Reverse(forward) = &motion { forward } else { &motion };
    let by_instruction = matches!(forward, Motion::StepInstruction | Motion::NextInstruction);
    let is_continue = *forward == Motion::Continue;
    for remaining in (0..syntax::number_or(count, 1u64)?).rev() {
        let stop = cx.session.proceed(motion.clone())?;
        let is_expected = match stop.reason {
            StopReason::Step => true,
            StopReason::Breakpoints(_) | StopReason::Watchpoint => is_continue,
            _ => false,
        };
        // The stops that `continue N` passes are not shown, unless the focus moves.
        let is_passed = is_continue && is_expected && remaining > 0 && stop.new_focus.is_none();
        if !is_passed {
            cx.show_stop(&stop, by_instruction);
        }
        if !is_expected {
            break;
        }
    }
    Ok(())
}

fn reverse(cx: &mut CommandContext, motion: Motion, count: &str) -> Result<()> {
    proceed(cx, Motion::Reverse(motion.into()), count)
}

fn until(cx: &mut CommandContext, text: &str) -> Result<()> {
    let location = (!text.is_empty()).then(|| cx.location(text)).transpose()?;
    proceed(cx, Motion::Until(location), "")
}

fn rewind(cx: &mut CommandContext, _: &str) -> Result<()> {
    let stop = cx.session.rewind()?;
    cx.show_stop(&stop, false);
    Ok(())
}

fn kill(cx: &mut CommandContext, _: &str) -> Result<()> {
    cx.session.kill()?;
    cx.say("[Program killed]");
    Ok(())
}

fn detach(cx: &mut CommandContext, _: &str) -> Result<()> {
    cx.session.detach()?;
    cx.say("[Detached; the program runs on]");
    Ok(())
}
