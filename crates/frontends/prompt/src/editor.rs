//! Reads lines from standard input. At a terminal it offers line editing, history and completion.

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::history::DefaultHistory;
use rustyline::{CompletionType, Config, Context, Editor, Helper, Highlighter, Hinter, Validator};
use std::io::IsTerminal;
use std::path::PathBuf;
use warpstep_console::Completer;
use warpstep_protocol::Debugger;

const HISTORY_LINES: usize = 1000;
const BYTE_ORDER_MARK: char = '\u{feff}';

#[derive(Helper, Highlighter, Hinter, Validator)]
struct CompletionHelper(Completer);

impl rustyline::completion::Completer for CompletionHelper {
    type Candidate = String;

    fn complete(&self, line: &str, cursor: usize, _: &Context<'_>) -> rustyline::Result<(usize, Vec<String>)> {
        Ok(self.0.complete(&line[..cursor]))
    }
}

pub struct LineEditor {
    editor: Editor<CompletionHelper, DefaultHistory>,
    is_terminal: bool,
    /// Failures to use this file are ignored, since a session works without a history.
    history_file: Option<PathBuf>,
}

impl LineEditor {
    pub fn new() -> Result<LineEditor> {
        let config = Config::builder().completion_type(CompletionType::List).auto_add_history(true);
        let mut editor = Editor::with_config(config.max_history_size(HISTORY_LINES)?.build())?;
        let is_terminal = std::io::stdin().is_terminal();
        let history_file = dirs::state_dir().filter(|_| is_terminal).map(|state| state.join("warpstep/history"));
        if let Some(path) = &history_file {
            let _ = path.parent().map(std::fs::create_dir_all);
            let _ = editor.load_history(path);
        }
        Ok(LineEditor { editor, is_terminal, history_file })
    }

    pub fn is_terminal(&self) -> bool {
        self.is_terminal
    }

    /// Returns `None` at the end of the input. The session provides the names to complete.
    pub fn read_line(&mut self, prompt: &str, session: &dyn Debugger) -> Result<Option<String>> {
        loop {
            if self.is_terminal {
                self.editor.set_helper(Some(CompletionHelper(Completer::new(session))));
            }
            // The caller echoes the prompt of a script. With TERM=dumb, the editor would write it a second time.
            match self.editor.readline(if self.is_terminal { prompt } else { "" }) {
                Ok(line) => {
                    let _ = self.history_file.as_ref().map(|path| self.editor.append_history(path));
                    return Ok(Some(line.trim_start_matches(BYTE_ORDER_MARK).into()));
                }
                // Ctrl-C drops the line that is being typed.
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
