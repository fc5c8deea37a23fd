//! The terminal front end of `warpstep debug`. It feeds the console with the commands of the command line, and then
//! with the lines that the user types.
//!
//! Internal to warpstep: no interface here is stable.

mod editor;

use anyhow::Result;
use editor::LineEditor;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use warpstep_console::{Console, repetition};
use warpstep_protocol::{Debugger, Stop};

pub struct Prompt {
    pub session: Box<dyn Debugger>,
    pub console: Console,
    /// The session's interrupt flag, which Ctrl-C sets.
    pub interrupt: Arc<AtomicBool>,
    /// Where the output of commands goes.
    pub out: Box<dyn Write>,
    /// Shows why a command has failed.
    pub show_error: fn(&str),
}

impl Prompt {
    pub fn show_stop(&mut self, stop: &Stop) {
        self.console.show_stop(&mut *self.session, stop, &mut self.out);
    }

    pub fn run_init_files(&mut self) {
        if let Err(error) = self.console.run_init_files(&mut *self.session, ".".as_ref(), &mut self.out) {
            (self.show_error)(&format!("{error:#}"));
        }
    }

    /// Executes all the commands, even after one has failed, and returns the exit status: that of `quit`, or else 1 if
    /// any failed.
    pub fn run_batch(&mut self, commands: &[String]) -> u8 {
        let mut has_failed = false;
        for command in commands {
            has_failed |= !self.execute(command);
        }
        if let Some(command) = self.console.open_block() {
            (self.show_error)(&format!("`{command}` has no `end`."));
            has_failed = true;
        }
        self.console.exit_code().unwrap_or(has_failed.into())
    }

    /// Executes the commands, then the lines of standard input up to `quit` or its end. Returns the exit status.
    pub fn run_interactively(&mut self, commands: &[String]) -> Result<u8> {
        for command in commands {
            self.execute(command);
        }
        let mut editor = LineEditor::new()?;
        // What an empty line at a terminal stands for.
        let mut repeated = String::new();
        while self.console.exit_code().is_none() {
            let is_reading_commands = self.console.open_block().is_some();
            let prompt = if is_reading_commands { "> " } else { "(warpstep) " };
            let Some(mut line) = editor.read_line(prompt, &*self.session)? else { break };
            if line.trim().is_empty() && editor.is_terminal() {
                line = repeated;
            }
            repeated = repetition(&line).filter(|_| !is_reading_commands).unwrap_or_default().into();
            self.execute(&line);
        }
        Ok(self.console.exit_code().unwrap_or(0))
    }

    /// Returns whether the command succeeded.
    fn execute(&mut self, line: &str) -> bool {
        // A Ctrl-C from before this command is not meant for it.
        self.interrupt.store(false, Ordering::Relaxed);
        let result = self.console.execute(&mut *self.session, line, &mut self.out);
        result.inspect_err(|error| (self.show_error)(&format!("{error:#}"))).is_ok()
    }
}
