//! Selects the host's calls that launched the kernel in focus, which a backtrace shows below the kernel's own frames.
//!
//! They were noted at the launch. One that is still on a thread's stack is selected there, so that it has variables.

use crate::console::CommandContext;
use crate::render;
use anyhow::Result;
use warpstep_protocol::{FindingFrame, SourceLine, StackFrame};

/// A host's stack is searched this deep.
const MAX_DEPTH: usize = 256;

/// The selected frame, while that is one of the launch's.
#[derive(Clone)]
pub struct LaunchSelection {
    pub index: usize,
    /// How many frames the GPU's thread has.
    pub first_index: usize,
    pub calls: Vec<FindingFrame>,
}

/// Finds the frame of `calls[0]`, whose callers must still be at the lines that they were at.
fn find_call<'a>(calls: &[FindingFrame], stack: &'a [StackFrame]) -> Option<&'a StackFrame> {
    let line_of = |frame: &StackFrame| frame.site.line.as_ref().map(|line| line.number);
    let is_same =
        |call: &FindingFrame, frame: &StackFrame| call.function.split('(').next() == Some(&frame.site.function);
    let has_callers = |index: usize| {
        let mut outer = stack[index + 1..].iter();
        let mut callers = calls[1..].iter().filter(|call| call.line.is_some());
        callers.all(|call| outer.any(|frame| is_same(call, frame) && line_of(frame) == call.line))
    };
    (0..stack.len())
        .rev()
        .find(|&index| is_same(&calls[0], &stack[index]) && has_callers(index))
        .map(|index| &stack[index])
}

/// Selects the call on the host's stack and returns its frame, if it is still there.
fn select_on_host(cx: &mut CommandContext, calls: &[FindingFrame]) -> Result<Option<StackFrame>> {
    for thread in cx.session.host_threads(true).unwrap_or_default() {
        cx.session.select_thread(Some(thread.number))?;
        if let Some(frame) = find_call(calls, &cx.session.backtrace(0..MAX_DEPTH)?) {
            return Ok(Some(cx.session.select_frame(frame.index)?));
        }
    }
    cx.session.select_thread(None)?;
    Ok(None)
}

pub fn select(cx: &mut CommandContext, selection: LaunchSelection) -> Result<()> {
    let calls = &selection.calls[selection.index - selection.first_index..];
    let live = select_on_host(cx, calls)?;
    cx.say(format_args!("{}{} [host, at the launch]", render::frame_number(selection.index), calls[0]));
    let line = calls[0].file.clone().zip(calls[0].line).map(|(file, number)| SourceLine { file, number });
    if let Some(line) = &line {
        let text = cx.console.sources.numbered_line(cx.session, line);
        cx.say(text);
    }
    match live {
        Some(frame) if frame.site.line.as_ref().map(|line| line.number) == calls[0].line => {}
        Some(frame) => cx.say(format_args!("[Its variables are those of now, in {}]", frame.site)),
        None => {
            let frame = cx.session.select_frame(selection.first_index - 1)?;
            cx.say(format_args!("[Only its place is known; expressions apply to frame {}]", frame.index));
        }
    }
    cx.console.next_listed_line = line;
    cx.console.launch_selection = Some(selection);
    Ok(())
}
