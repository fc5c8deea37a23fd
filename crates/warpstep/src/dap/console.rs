//! The debug console, which takes expressions and the prompt's commands.

use super::{Adapter, Sequel, get, get_or};
use crate::prompt::Prompt;
use crate::render;
use anyhow::{Result, ensure};
use serde_json::{Value, json};
use warpstep_engine::data::{Motion, Stop};

/// Whether a command, once the program runs, has no goal that a halt would lose.
pub fn runs_freely(line: &str) -> bool {
    matches!(line.split_whitespace().next(), Some("run" | "r"))
}

fn text_result(text: &str) -> Value {
    json!({ "result": text.trim_end(), "variablesReference": 0 })
}

impl Adapter {
    /// `frame` is selected already.
    pub fn obey_console(&mut self, text: &str, frame: Option<usize>) -> Result<Value> {
        let result = self.interpret(text, frame);
        // Any line may have assigned, even one that then failed.
        if self.sequel.is_none() && self.stop.is_some() && self.client.supports_invalidated_event {
            self.sequel = Some(Sequel::Invalidate);
        }
        result
    }

    fn interpret(&mut self, text: &str, frame: Option<usize>) -> Result<Value> {
        if let Some(command) = text.strip_prefix('`').or(text.strip_prefix("-exec ")) {
            return self.obey(command.trim());
        }
        // A variable named `i` or `x` is more likely meant than the command, but `p -1` is no subtraction.
        if !text.starts_with("p ")
            && let Ok(value) = self.session()?.inspect(text)
        {
            return Ok(self.describe_result(frame, value));
        }
        if Prompt::is_command(text) { self.obey(text) } else { self.obey(&format!("print {text}")) }
    }

    fn obey(&mut self, command: &str) -> Result<Value> {
        if Prompt::may_resume(command) {
            ensure!(self.stop.is_some() && self.sequel.is_none(), "The program is not stopped.");
            // The answer goes first, so that the editor can pause whatever follows.
            self.sequel = Some(match command {
                "continue" | "cont" | "c" => Sequel::Move(Motion::Continue),
                _ => Sequel::Command(command.into()),
            });
            return Ok(text_result(""));
        }
        let place = |prompt: &Prompt| prompt.session.focus().ok().map(|focus| focus.thread);
        let prompt = self.prompt()?;
        let before = place(prompt);
        let (result, text) = render::capture(|| prompt.execute_with_actions(command));
        if place(prompt) != before {
            self.follow_focus()?;
        }
        self.update_breakpoints();
        result.map(|()| text_result(&text))
    }

    /// Runs a command that may set the program going, and returns the last stop that it came to.
    pub fn run_command(&mut self, command: &str) -> Result<Option<Stop>> {
        let prompt = self.prompt()?;
        prompt.last_stop = None;
        let (result, text) = render::capture(|| prompt.execute_with_actions(command));
        // A script may have killed the program after its last stop.
        let has_ended = |stop: &Stop| matches!(stop.reason, warpstep_engine::data::Reason::Exited { .. });
        let stop = prompt.last_stop.take().filter(|stop| has_ended(stop) || prompt.session.is_running());
        self.wire.forward_output();
        self.tell("console", &text);
        if let Err(error) = result {
            self.tell("stderr", &format!("{error:#}"));
        }
        // The command has told the stop's news already.
        Ok(stop.map(|stop| Stop { new_focus: None, narrows_breakpoints: false, changes: Vec::new(), ..stop }))
    }

    /// Makes the GPU's new focus the place of the stop.
    pub fn follow_focus(&mut self) -> Result<()> {
        let frame = self.session()?.frame().ok();
        if let Some(stop) = &mut self.stop {
            stop.frame = frame;
            stop.host_thread = None;
            self.sequel.get_or_insert(Sequel::Refresh);
        }
        Ok(())
    }

    /// The protocol counts columns and lengths in UTF-16 code units.
    pub fn completions(&mut self, arguments: &Value) -> Result<Value> {
        let text: String = get(arguments, "text")?;
        let line_number = self.client.line_from(get_or(arguments, "line", self.client.line_to(1))?);
        let line = text.lines().nth(line_number.saturating_sub(1) as usize).unwrap_or_default();
        let column = get::<usize>(arguments, "column")?.saturating_sub(self.client.first_column());
        let typed = String::from_utf16_lossy(&line.encode_utf16().take(column).collect::<Vec<_>>());
        self.select_frame(get(arguments, "frameId")?)?;
        let (start, mut words) = self.prompt()?.complete(&typed);
        words.extend(self.prompt()?.complete(&format!("print {typed}")).1.into_iter().filter(|_| start == 0));
        let target = |word: &String| json!({ "label": word, "length": typed[start..].encode_utf16().count() });
        Ok(json!({ "targets": words.iter().map(target).collect::<Vec<_>>() }))
    }
}
