//! The editor's Debug Console, in which the user types expressions and the same commands as at the prompt.

use super::{Adapter, Debuggee, FollowUp};
use crate::messages::events::OutputCategory;
use crate::messages::requests::CompletionsArguments;
use crate::messages::responses::{CompletionItem, ResponseBody, ValueDetails};
use anyhow::Result;
use warpstep_console::{Completer, Resumption, render};
use warpstep_protocol::{Stop, StopReason, ThreadCoordinates};

impl Debuggee {
    /// Runs a text command, and returns its result and its output. A command that fails may have output too.
    pub(super) fn execute(&mut self, command: &str) -> (Result<()>, String) {
        let mut output = Vec::new();
        let result = self.console.execute(&mut *self.session, command, &mut output);
        (result, render::without_colour(&String::from_utf8_lossy(&output)))
    }

    /// The number of the selected process, with its focus.
    fn thread_in_focus(&self) -> Option<(u32, Option<ThreadCoordinates>)> {
        let selected = self.session.inferiors().ok()?.into_iter().find(|info| info.is_selected)?;
        Some((selected.number, selected.focus.map(|focus| focus.thread)))
    }
}

fn text_response(text: &str) -> ResponseBody {
    ResponseBody::Evaluate { result: text.trim_end().into(), details: ValueDetails::default() }
}

impl Adapter {
    /// Serves a line that the user has typed. The frame `frame_id` is selected already.
    pub fn evaluate_console_line(&mut self, line: &str, frame_id: Option<usize>) -> Result<ResponseBody> {
        let result = self.evaluate_or_execute(line, frame_id);
        // Any line may have assigned to a variable, even one that then failed.
        if self.is_stopped() && self.client.supports_invalidated_event {
            self.follow_up = Some(FollowUp::InvalidateVariables);
        }
        result
    }

    fn evaluate_or_execute(&mut self, line: &str, frame_id: Option<usize>) -> Result<ResponseBody> {
        if let Some(command) = line.strip_prefix('`').or(line.strip_prefix("-exec ")) {
            return self.execute_command(command.trim());
        }
        // A variable named `i` or `x` is more likely meant than the command of that name. But `p -1` is a command.
        if !line.starts_with("p ")
            && self.debuggee()?.console.open_block().is_none()
            && let Ok(value) = self.session()?.inspect(line)
        {
            return Ok(self.describe_result(frame_id, value));
        }
        match self.debuggee()?.console.is_command(line) {
            true => self.execute_command(line),
            false => self.execute_command(&format!("print {line}")),
        }
    }

    fn execute_command(&mut self, command: &str) -> Result<ResponseBody> {
        if let Some(resumption) = self.debuggee()?.console.resumption(command) {
            self.ensure_stopped()?;
            // The response goes first, so that the editor can pause whatever follows.
            self.follow_up = Some(match resumption {
                Resumption::Motion(motion) => FollowUp::Resume(motion),
                Resumption::Start | Resumption::Command => FollowUp::RunCommand(command.into()),
            });
            return Ok(text_response(""));
        }
        let debuggee = self.debuggee()?;
        let focus_before = debuggee.thread_in_focus();
        let (result, output) = debuggee.execute(command);
        if debuggee.thread_in_focus() != focus_before {
            self.move_stop_to_focus();
        }
        self.report_breakpoint_changes();
        result.map(|()| text_response(&output))
    }

    /// Runs a command that may resume the program, and returns the last stop that it came to.
    pub fn run_resuming_command(&mut self, command: &str) -> Result<Option<Stop>> {
        let debuggee = self.debuggee()?;
        // A stop may be left from "initCommands".
        debuggee.console.take_last_stop();
        let (result, output) = debuggee.execute(command);
        // A script may have killed the program after its last stop.
        let is_current =
            |stop: &Stop| matches!(stop.reason, StopReason::Exited { .. }) || debuggee.session.is_running();
        let stop = debuggee.console.take_last_stop().filter(is_current);
        self.connection.forward_output();
        self.connection.send_lines(OutputCategory::Console, &output);
        if let Err(error) = result {
            self.connection.send_lines(OutputCategory::Stderr, &format!("{error:#}"));
        }
        // The command's output has the notes about the stop, so they must not be shown again.
        Ok(stop.map(|stop| Stop {
            new_focus: None,
            process: None,
            also_stopped: Vec::new(),
            narrows_breakpoints: false,
            watchpoint_hits: Vec::new(),
            ..stop
        }))
    }

    pub fn completions(&mut self, arguments: CompletionsArguments) -> Result<ResponseBody> {
        let typed = arguments.text_before_cursor(&self.client);
        self.select_frame(arguments.frame_id)?;
        let completer = Completer::new(self.session()?);
        let (start, mut words) = completer.complete(&typed);
        if start == 0 {
            // The first word may also begin an expression.
            words.extend(completer.complete(&format!("print {typed}")).1);
        }
        let length = typed[start..].encode_utf16().count();
        Ok(ResponseBody::Completions {
            targets: words.into_iter().map(|label| CompletionItem { label, length }).collect(),
        })
    }
}
