//! Executes a line: its command, then the commands of any breakpoints that it hits.

use super::{ProgramControl, find};
use crate::console::{CommandContext, Console};
use crate::syntax;
use anyhow::Result;
use std::io::Write;
use warpstep_protocol::Debugger;

impl Console {
    /// Executes one line that the user has typed, and writes its output, with ANSI colours, to `out`.
    pub fn execute(&mut self, session: &mut dyn Debugger, line: &str, out: &mut dyn Write) -> Result<()> {
        execute(&mut CommandContext::new(self, session, out), line)
    }
}

/// Breakpoints' commands run in a loop rather than by recursion, since those that continue may be hit without end.
pub fn execute(cx: &mut CommandContext, line: &str) -> Result<()> {
    execute_one(cx, line)?;
    while let Some(commands) = cx.console.pending_commands.take() {
        for command in commands {
            // As in gdb, a command that resumes the program ends the list.
            if execute_one(cx, &command)? {
                break;
            }
        }
    }
    Ok(())
}

/// Returns whether the line's command resumed or ended the program.
fn execute_one(cx: &mut CommandContext, line: &str) -> Result<bool> {
    let line = line.trim();
    if line.is_empty() || line.starts_with('#') || cx.console.exit_code.is_some() {
        return Ok(false);
    }
    if let Some(number) = cx.console.reading_commands_for {
        match line {
            "end" => cx.console.reading_commands_for = None,
            _ => cx.console.breakpoint_commands.entry(number).or_default().push(line.into()),
        }
        return Ok(false);
    }
    let (word, arguments) = syntax::first_word(line);
    let command = find(word)?;
    // The arguments stay out of the log, since they may hold the program's secrets.
    tracing::debug!(command = command.name(), "executing a command");
    (command.handler)(cx, arguments)?;
    Ok(matches!(command.control, ProgramControl::Resumes | ProgramControl::Continues | ProgramControl::Starts))
}
