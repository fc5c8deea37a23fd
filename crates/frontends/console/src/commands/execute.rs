//! Executes lines: commands, the blocks of `if`, `while`, `define` and `commands`, and the commands of breakpoints.

use super::{ProgramControl, Resumption, breakpoints, find, is_command, resumption, scripts};
use crate::console::{CommandContext, Console};
use crate::syntax;
use anyhow::{Result, bail};
use std::io::Write;
use warpstep_protocol::{Debugger, StopReason};

/// What follows a line.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Flow {
    Next,
    /// The line has resumed the program, which ends a breakpoint's commands, as in gdb.
    Resumed,
    Break,
    Continue,
}

impl Console {
    /// Executes one line that the user has typed, and writes its output, with ANSI colours, to `out`.
    pub fn execute(&mut self, session: &mut dyn Debugger, line: &str, out: &mut dyn Write) -> Result<()> {
        let result = execute(&mut CommandContext::new(self, session, out), line);
        result.inspect_err(|error| self.write_to_log(&format!("{error:#}\n")))
    }

    /// Whether a line is meant as a command, and not as an expression. A mere beginning of a name does not count.
    pub fn is_command(&self, line: &str) -> bool {
        self.runs_own_lines(line) || is_command(line)
    }

    /// Returns `None` if the line cannot resume or end the program.
    pub fn resumption(&self, line: &str) -> Option<Resumption> {
        if self.runs_own_lines(line) { Some(Resumption::Command) } else { resumption(line) }
    }

    fn runs_own_lines(&self, line: &str) -> bool {
        self.open_block().is_some() || self.definitions.contains_key(syntax::first_word(line).0)
    }
}

/// Returns the name of the block that a line opens, and the line's arguments.
fn opened_block(line: &str) -> Option<(&'static str, &str)> {
    let (word, arguments) = syntax::first_word(line);
    let name = find(word).ok()?.name();
    ["if", "while", "define", "commands"].contains(&name).then_some((name, arguments))
}

/// Finds the first line that is `word`, outside the blocks that the lines open themselves.
fn position_of(word: &str, lines: &[String]) -> Option<usize> {
    let mut depth = 0usize;
    lines.iter().position(|line| {
        let is_found = depth == 0 && line == word;
        depth = (depth + usize::from(opened_block(line).is_some())).saturating_sub(usize::from(line == "end"));
        is_found
    })
}

/// Executes a line, or keeps it until its block is complete.
pub fn execute(cx: &mut CommandContext, line: &str) -> Result<()> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') || cx.console.exit_code.is_some() {
        return Ok(());
    }
    if cx.console.open_block.is_empty() {
        // A mistake in a block's first line is reported before the user types the rest.
        match opened_block(line) {
            Some(("commands", number)) => drop(breakpoints::one_number(cx, number)?),
            Some(("define", name)) => scripts::check_name(name)?,
            _ => {}
        }
    }
    let lines = &mut cx.console.open_block;
    lines.push(line.into());
    if opened_block(&lines[0]).is_some() && (line != "end" || position_of("end", &lines[1..]).is_none()) {
        return Ok(());
    }
    let lines = std::mem::take(lines);
    run_body(cx, &lines)
}

/// Runs whole lines and blocks that are in no loop.
fn run_body(cx: &mut CommandContext, lines: &[String]) -> Result<()> {
    match run(cx, lines, false)? {
        Flow::Break | Flow::Continue => bail!("`loop_break` and `loop_continue` belong inside `while`."),
        _ => Ok(()),
    }
}

fn run(cx: &mut CommandContext, mut lines: &[String], is_for_breakpoint: bool) -> Result<Flow> {
    while let Some((line, rest)) = lines.split_first().filter(|_| cx.console.exit_code.is_none()) {
        lines = rest;
        let flow = match opened_block(line) {
            Some((name, arguments)) => {
                let Some(end) = position_of("end", rest) else { bail!("`{name}` has no `end`.") };
                lines = &rest[end + 1..];
                scripts::nested(cx, |cx| run_block(cx, name, arguments, &rest[..end], is_for_breakpoint))?
            }
            None => run_line(cx, line, is_for_breakpoint)?,
        };
        match flow {
            Flow::Next => {}
            Flow::Resumed if !is_for_breakpoint => run_breakpoint_commands(cx)?,
            _ => return Ok(flow),
        }
    }
    Ok(Flow::Next)
}

/// These run in a loop rather than by recursion, since those that continue may be hit without end.
fn run_breakpoint_commands(cx: &mut CommandContext) -> Result<()> {
    while let Some(commands) = cx.console.pending_commands.take() {
        run(cx, &commands, true)?;
    }
    Ok(())
}

fn run_block(
    cx: &mut CommandContext,
    name: &str,
    arguments: &str,
    body: &[String],
    is_for_breakpoint: bool,
) -> Result<Flow> {
    match name {
        "define" => drop(cx.console.definitions.insert(arguments.into(), body.to_vec())),
        "commands" => {
            let number = breakpoints::one_number(cx, arguments)?;
            cx.console.breakpoint_commands.insert(number, body.to_vec());
        }
        "if" => {
            let (then, otherwise) =
                position_of("else", body).map_or((body, &[][..]), |at| (&body[..at], &body[at + 1..]));
            let chosen = if cx.session.test(arguments)? { then } else { otherwise };
            return run(cx, chosen, is_for_breakpoint);
        }
        _ => {
            while cx.console.exit_code.is_none() && cx.session.test(arguments)? {
                let earlier_stop = cx.console.last_stop.take();
                let flow = run(cx, body, is_for_breakpoint);
                let was_interrupted =
                    cx.console.last_stop.as_ref().is_some_and(|stop| matches!(stop.reason, StopReason::Interrupted));
                cx.console.last_stop = cx.console.last_stop.take().or(earlier_stop);
                match flow? {
                    _ if was_interrupted => bail!("Interrupted."),
                    Flow::Resumed => return Ok(Flow::Resumed),
                    Flow::Break => break,
                    Flow::Next | Flow::Continue => {}
                }
            }
        }
    }
    Ok(Flow::Next)
}

fn run_line(cx: &mut CommandContext, line: &str, is_for_breakpoint: bool) -> Result<Flow> {
    let (word, arguments) =
        line.strip_prefix('!').map_or_else(|| syntax::first_word(line), |command| ("shell", command));
    if let Some(body) = cx.console.definitions.get(word) {
        let body = scripts::with_arguments(body, arguments);
        return scripts::nested(cx, |cx| run(cx, &body, is_for_breakpoint));
    }
    match word {
        "loop_break" => return Ok(Flow::Break),
        "loop_continue" => return Ok(Flow::Continue),
        "end" | "else" => bail!("`{word}` belongs to no block here."),
        _ => {}
    }
    let command = find(word)?;
    // The arguments stay out of the log, since they may hold the program's secrets.
    tracing::debug!(command = command.name(), "executing a command");
    (command.handler)(cx, arguments)?;
    let resumes =
        matches!(command.control, ProgramControl::Resumes | ProgramControl::Continues | ProgramControl::Starts);
    Ok(if resumes { Flow::Resumed } else { Flow::Next })
}
