//! Shows where the program has stopped: the reason, the frame, its line and the `display` expressions.

use crate::console::{AutoDisplay, CommandContext, Console};
use crate::render;
use anyhow::Result;
use std::io::Write;
use warpstep_protocol::{AssemblyLanguage, Debugger, LocationSpec, Pc, PrintedValue, StackFrame, Stop, StopReason};

/// Among a breakpoint's commands, this one keeps its stops from being shown.
const SILENT: &str = "silent";

impl Console {
    /// Shows a stop that no command has led to, such as the first one after attaching.
    pub fn show_stop(&mut self, session: &mut dyn Debugger, stop: &Stop, out: &mut dyn Write) {
        CommandContext::new(self, session, out).show_stop(stop, false);
    }

    /// Queues the commands of the breakpoints that a stop has hit, and returns whether the stop is silent.
    fn queue_breakpoint_commands(&mut self, stop: &Stop) -> bool {
        let breakpoints = if let StopReason::Breakpoints(hit) = &stop.reason { &hit[..] } else { &[] };
        let hit = breakpoints.iter().chain(stop.watchpoint_hits.iter().map(|hit| &hit.watchpoint));
        let mut commands: Vec<String> =
            hit.filter_map(|breakpoint| self.breakpoint_commands.get(&breakpoint.number)).flatten().cloned().collect();
        let is_silent = commands.extract_if(.., |command| command == SILENT).count() > 0;
        self.pending_commands = Some(commands);
        is_silent
    }
}

impl CommandContext<'_> {
    /// `by_instruction` adds the current instruction, as after `stepi`.
    pub fn show_stop(&mut self, stop: &Stop, by_instruction: bool) {
        self.console.next_listed_line = None;
        self.console.launch_selection = None;
        self.console.last_stop = Some(stop.clone());
        let was_in_past = std::mem::replace(&mut self.console.is_in_past, stop.is_past);
        if self.console.queue_breakpoint_commands(stop) {
            return;
        }
        let reason = if let StopReason::Present(reason) = &stop.reason { reason } else { &stop.reason };
        if was_in_past && !stop.is_past && !matches!(reason, StopReason::Exited { .. }) {
            self.say("[Back in the present]");
        }
        self.write(&render::stop_notes(stop));
        if let Some(explanation) = self.explanation(reason, stop.frame.is_some()) {
            self.say(explanation);
        }
        let Some(frame) = &stop.frame else { return };
        let heading = frame_heading(reason).or_else(|| stop.is_in_new_function.then(String::new));
        self.show_frame(frame, heading.as_deref());
        if by_instruction && frame.site.line.is_some() {
            self.show_current_instruction();
        }
        if let StopReason::Returned(Some(PrintedValue { number, value })) = &stop.reason {
            self.say(format_args!("Value returned is ${number} = {value}"));
        }
        self.show_displays();
    }

    /// The lines that precede the frame, for the reasons that need any.
    fn explanation(&self, reason: &StopReason, has_frame: bool) -> Option<String> {
        Some(match reason {
            StopReason::Finding(finding) => (self.console.services.describe_finding)(finding),
            StopReason::Signal(signal) => format!("The host received signal {signal}."),
            StopReason::Fault(report) => format!("Fault: {}", render::fault(report)),
            StopReason::Interrupted if !has_frame => {
                "Interrupted. No kernel is running, and without gdb host code is not stopped.".into()
            }
            StopReason::CallFailed { call, error } => {
                format!("{call} failed with {error}. Its host thread waits; `continue` lets the call return.")
            }
            StopReason::FrameEnded(frame) => format!("Frame {frame} has ended. `draws` lists it."),
            StopReason::ThreadExited => "[The thread in focus has exited]".into(),
            StopReason::Exited { exit, .. } => render::exit(*exit),
            _ => return None,
        })
    }

    /// Shows a frame's line. With a heading, even an empty one, the function and its arguments come first.
    pub fn show_frame(&mut self, frame: &StackFrame, heading: Option<&str>) {
        if let Some(heading) = heading {
            self.say(format_args!("{heading}{}", render::frame(frame)));
        }
        match &frame.site.line {
            Some(line) => {
                let text = self.console.sources.numbered_line(self.session, line);
                self.say(text);
            }
            None => self.show_current_instruction(),
        }
    }

    /// Shows a frame that the user has just selected. `list` then starts from there.
    pub fn show_selected_frame(&mut self, frame: &StackFrame, heading: &str) {
        self.show_frame(frame, Some(heading));
        self.console.launch_selection = None;
        self.console.next_listed_line = None;
    }

    fn show_current_instruction(&self) {
        if let Ok(frame) = self.session.frame()
            && let Ok((line, _)) = self.instruction_lines(frame.site.pc.0, 1)
        {
            self.say(line);
        }
    }

    /// The text of `count` instructions from an address, and the address after them.
    pub fn instruction_lines(&self, address: u64, count: usize) -> Result<(String, u64)> {
        let function = self.session.disassemble(LocationSpec::Address(Pc(address)), AssemblyLanguage::Native)?;
        let wanted = function.iter().skip_while(|instruction| instruction.pc.0 < address).take(count);
        let lines: Vec<String> = wanted.map(render::instruction).collect();
        Ok((lines.join("\n"), Pc(address).plus(lines.len() as u32).0))
    }

    /// As in gdb, an expression that cannot be evaluated at this place is left out.
    pub fn show_displays(&self) {
        for (&number, display) in &self.console.displays {
            if let Ok(line) = self.display_line(number, display) {
                self.say(line);
            }
        }
    }

    pub fn display_line(&self, number: u32, AutoDisplay { letter, expression }: &AutoDisplay) -> Result<String> {
        if *letter == Some('i') {
            let (instruction, _) = self.instruction_lines(self.session.address(expression)?, 1)?;
            return Ok(format!("{number}: x/i {expression}\n{instruction}"));
        }
        let format = letter.map(|letter| format!("/{letter} ")).unwrap_or_default();
        Ok(format!("{number}: {format}{expression} = {}", self.session.evaluate(expression, *letter)?))
    }
}

/// What precedes the function's name at a stop. For `None`, the function is named only if it has changed.
fn frame_heading(reason: &StopReason) -> Option<String> {
    match reason {
        StopReason::Breakpoints(hit) => {
            let are_temporary = hit.iter().all(|breakpoint| breakpoint.request.is_temporary);
            let kind = if are_temporary { "Temporary breakpoint" } else { "Breakpoint" };
            let numbers: Vec<String> = hit.iter().map(|breakpoint| breakpoint.number.to_string()).collect();
            Some(format!("{kind} {}, ", numbers.join(", ")))
        }
        StopReason::ProgramBreakpoint => Some("Breakpoint in the program, ".into()),
        StopReason::Launch => Some("Kernel launch, ".into()),
        StopReason::Interrupted => Some("Interrupted, ".into()),
        StopReason::Watchpoint
        | StopReason::Finding(_)
        | StopReason::Signal(_)
        | StopReason::Fault(_)
        | StopReason::CallFailed { .. } => Some(String::new()),
        StopReason::Step
        | StopReason::Returned(_)
        | StopReason::Present(_)
        | StopReason::TransparentInterrupt
        | StopReason::NoHistory(_)
        | StopReason::FrameEnded(_)
        | StopReason::ThreadExited
        | StopReason::Exited { .. } => None,
    }
}
