//! Commands that show the call stack and select a frame of it.

use super::{ConsoleCommand, LaunchSelection, Repetition, launch_frames};
use crate::console::CommandContext;
use crate::render::{self, NAME};
use crate::syntax;
use anyhow::{Result, ensure};
use warpstep_protocol::NamedValue;

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["backtrace", "bt", "where"],
        "[full] [N]",
        "Show the calls that led here: all, the innermost N, or the outermost -N.",
        backtrace,
    ),
    ConsoleCommand::new(&["frame", "f"], "[N]", "Select a frame, or show the selected one.", frame),
    ConsoleCommand::new(&["up"], "[N]", "Select a caller.", |cx, count| move_selection(cx, count, 1))
        .repeat(Repetition::WholeLine),
    ConsoleCommand::new(&["down"], "[N]", "Select a callee.", |cx, count| move_selection(cx, count, -1))
        .repeat(Repetition::WholeLine),
];

/// What `backtrace full` puts before each local variable.
const LOCALS_INDENT: &str = "        ";

fn backtrace(cx: &mut CommandContext, text: &str) -> Result<()> {
    let count = cx.session.frame_count()?;
    let selected = cx.session.frame()?.index;
    let shows_locals = text.contains("full");
    let limit = syntax::number_or(text.replace("-full", "").replace("full", "").trim(), isize::MAX)?;
    let range =
        if limit < 0 { count.saturating_sub(limit.unsigned_abs())..count } else { 0..count.min(limit as usize) };
    for frame in cx.session.backtrace(range.clone())? {
        cx.say(render::frame_number(frame.index) + &render::frame(&frame));
        if shows_locals {
            cx.session.select_frame(frame.index)?;
            show_variables(cx, false, LOCALS_INDENT)
                .unwrap_or_else(|error| cx.say(format_args!("{LOCALS_INDENT}{error}")));
        }
    }
    if range.end < count {
        cx.say("(More stack frames follow...)");
    } else if limit > count as isize && cx.session.host_threads(false)?.iter().all(|thread| !thread.is_selected) {
        // A kernel's stack goes on with the host's calls that launched it.
        for (place, index) in cx.session.launch_stack()?.iter().zip(count..) {
            cx.say(format_args!("{}{place} [host, at the launch]", render::frame_number(index)));
        }
    }
    cx.session.select_frame(selected)?;
    Ok(())
}

/// Shows the selected frame's parameters, or else its local variables.
pub fn show_variables(cx: &CommandContext, parameters: bool, indent: &str) -> Result<()> {
    let variables = cx.session.variables(parameters)?;
    if variables.is_empty() {
        cx.say(format_args!("{indent}No {}.", if parameters { "arguments" } else { "locals" }));
    }
    for NamedValue { name, value } in variables {
        cx.say(format_args!("{indent}{NAME}{name}{NAME:#} = {value}"));
    }
    Ok(())
}

/// The selected frame of the stack that `backtrace` shows, with the launch's calls if that is a kernel's.
fn whole_stack(cx: &mut CommandContext) -> Result<LaunchSelection> {
    if let Some(selection) = cx.console.launch_selection.clone().filter(|_| cx.session.is_running()) {
        return Ok(selection);
    }
    let is_on_gpu = cx.session.host_threads(false)?.iter().all(|thread| !thread.is_selected);
    Ok(LaunchSelection {
        index: cx.session.frame()?.index,
        first_index: cx.session.frame_count()?,
        calls: if is_on_gpu { cx.session.launch_stack()? } else { Vec::new() },
    })
}

fn frame(cx: &mut CommandContext, index: &str) -> Result<()> {
    let stack = whole_stack(cx)?;
    select(cx, LaunchSelection { index: syntax::number_or(index, stack.index)?, ..stack })
}

/// `direction` is 1 towards the callers, and -1 towards the callees.
fn move_selection(cx: &mut CommandContext, count: &str, direction: isize) -> Result<()> {
    let stack = whole_stack(cx)?;
    let outermost = stack.first_index + stack.calls.len() - 1;
    let index =
        stack.index.saturating_add_signed(direction.saturating_mul(syntax::number_or(count, 1)?)).min(outermost);
    ensure!(
        index != stack.index,
        "The {} frame is selected already.",
        if direction > 0 { "outermost" } else { "innermost" }
    );
    select(cx, LaunchSelection { index, ..stack })
}

fn select(cx: &mut CommandContext, selection: LaunchSelection) -> Result<()> {
    let LaunchSelection { index, first_index, ref calls } = selection;
    let count = first_index + calls.len();
    ensure!(index < count || calls.is_empty(), "No frame at level {index}; the outermost is {}.", count - 1);
    if (first_index..count).contains(&index) {
        return launch_frames::select(cx, selection);
    }
    if cx.console.launch_selection.is_some() {
        cx.session.select_thread(None)?;
    }
    let frame = cx.session.select_frame(index)?;
    cx.show_selected_frame(&frame, &render::frame_number(index));
    Ok(())
}
