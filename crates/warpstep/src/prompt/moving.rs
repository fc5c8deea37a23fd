//! Commands that run the program, and how a stop is shown.

use super::{Prompt, syntax};
use crate::render::{self, say};
use anyhow::{Context, Result, bail};
use warpstep_engine::data::{Change, Exit, Frame, Location, Motion, Printed, Reason, Stop};

fn show_change(Change { watchpoint, element, old, new, by }: &Change) {
    let element = element.map(|index| format!(", element {index}")).unwrap_or_default();
    let by = if by.is_empty() { String::new() } else { format!(", by {by}") };
    say(format_args!(
        "{} {}: {}{element}{by}",
        super::breaking::kind(&watchpoint.request),
        watchpoint.number,
        watchpoint.request.location
    ));
    say(old.as_ref().map_or_else(|| format!("Value = {new}"), |old| format!("Old value = {old}\nNew value = {new}")));
}

impl Prompt {
    pub fn location(&self, text: &str) -> Result<Location> {
        syntax::location(text, |expression| Ok(self.session.address(expression)?))
    }

    pub fn set_arguments(&mut self, text: &str) -> Result<()> {
        if text.split_whitespace().any(|word| word.starts_with(['<', '>', '|']) || word.starts_with("2>")) {
            bail!("Redirection is not supported here; redirect warpstep itself, or quote the character.");
        }
        self.arguments = Some(shlex::split(text).context("A quote in the arguments is not closed.")?);
        Ok(())
    }

    pub fn run(&mut self, arguments: &str) -> Result<()> {
        if !arguments.is_empty() {
            self.set_arguments(arguments)?;
        }
        // The sources may have been edited, and the program rebuilt.
        self.sources = render::Sources::default();
        let stop = self.session.start(self.arguments.clone())?;
        self.show_stop(&stop, false);
        Ok(())
    }

    pub fn rewind(&mut self, _: &str) -> Result<()> {
        let stop = self.session.rewind()?;
        self.show_stop(&stop, false);
        Ok(())
    }

    pub fn kill(&mut self, _: &str) -> Result<()> {
        self.session.kill()?;
        say("[Program killed]");
        Ok(())
    }

    pub fn detach(&mut self, _: &str) -> Result<()> {
        self.session.detach()?;
        say("[Detached; the program runs on]");
        Ok(())
    }

    pub fn finish(&mut self, _: &str) -> Result<()> {
        self.repeat(Motion::Finish, "")
    }

    pub fn until(&mut self, location: &str) -> Result<()> {
        self.repeat(Motion::Until((!location.is_empty()).then(|| self.location(location)).transpose()?), "")
    }

    pub fn reverse(&mut self, motion: Motion, count: &str) -> Result<()> {
        self.repeat(Motion::Reverse(motion.into()), count)
    }

    /// Repeats for as long as the motion ends as it should.
    pub fn repeat(&mut self, motion: Motion, count: &str) -> Result<()> {
        let kind = if let Motion::Reverse(kind) = &motion { kind } else { &motion };
        let by_instruction = matches!(kind, Motion::StepInstruction | Motion::NextInstruction);
        for remaining in (0..syntax::number_or(count, 1u64)?).rev() {
            let stop = self.session.proceed(motion.clone())?;
            let goes_on = matches!(
                (kind, &stop.reason),
                (_, Reason::Step) | (Motion::Continue, Reason::Breakpoints(_) | Reason::Watchpoint)
            );
            // The stops that `continue N` passes are not shown, unless the focus moves.
            if !(goes_on && remaining > 0 && matches!(kind, Motion::Continue) && stop.new_focus.is_none()) {
                self.show_stop(&stop, by_instruction);
            }
            if !goes_on {
                break;
            }
        }
        Ok(())
    }

    /// What an editor's own windows do not say of a stop.
    pub fn show_news(stop: &Stop) {
        stop.new_focus.iter().for_each(|focus| say(format_args!("[Switching focus to CUDA {}]", render::focus(focus))));
        stop.changes.iter().for_each(show_change);
        if stop.narrows_breakpoints {
            say(
                "[Until the next launch, plain breakpoints stop only this thread; `set cuda breakpoint_scope all` stops every warp]",
            );
        }
        if let Reason::NoHistory(why) = &stop.reason {
            say(format_args!("No more reverse-execution history: {why}."));
        }
    }

    pub fn show_stop(&mut self, stop: &Stop, by_instruction: bool) {
        self.next_listed = None;
        self.due_actions = None;
        let mut heading = stop.is_in_new_function.then(String::new);
        self.last_stop = Some(stop.clone());
        let was_past = std::mem::replace(&mut self.is_past, stop.is_past);
        let reason = if let Reason::Present(reason) = &stop.reason { reason } else { &stop.reason };
        let hit = if let Reason::Breakpoints(hit) = &stop.reason { &hit[..] } else { &[] };
        if !hit.is_empty() || !stop.changes.is_empty() {
            let hit = hit.iter().chain(stop.changes.iter().map(|change| &change.watchpoint));
            let mut actions: Vec<String> =
                hit.filter_map(|breakpoint| self.actions.get(&breakpoint.number)).flatten().cloned().collect();
            let is_silent = actions.extract_if(.., |action| action == "silent").count() > 0;
            self.due_actions = Some(actions);
            if is_silent {
                return;
            }
        }
        if was_past && !stop.is_past && !matches!(reason, Reason::Exited { .. }) {
            say("[Back in the present]");
        }
        Prompt::show_news(stop);
        match reason {
            Reason::Watchpoint => heading = Some(String::new()),

            Reason::Finding(finding) => {
                say(crate::check::text::finding(finding, None));
                heading = Some(String::new());
            }
            Reason::Breakpoints(hit) => {
                let kind = if hit.iter().all(|breakpoint| breakpoint.request.is_temporary) {
                    "Temporary breakpoint"
                } else {
                    "Breakpoint"
                };
                let numbers: Vec<_> = hit.iter().map(|breakpoint| breakpoint.number.to_string()).collect();
                heading = Some(format!("{kind} {}, ", numbers.join(", ")));
            }
            Reason::Signal(signal) => {
                say(format_args!("The host received signal {signal}."));
                heading = Some(String::new());
            }
            Reason::Launch => heading = Some("Kernel launch, ".into()),
            Reason::Fault(report) => {
                say(format_args!("Fault: {}", render::fault(report)));
                heading = Some(String::new());
            }
            Reason::Interrupted if stop.frame.is_none() => {
                say("Interrupted. No kernel is running, and without gdb host code is not stopped.")
            }
            Reason::Interrupted => heading = Some("Interrupted, ".into()),
            Reason::CallFailed { call, error } => {
                say(format_args!(
                    "{call} failed with {error}. Its host thread waits; `continue` lets the call return."
                ));
                heading = Some(String::new());
            }
            Reason::Exited { exit: Exit::Unknown, .. } => say("[Program exited]"),
            Reason::ThreadExited => say("[The thread in focus has exited]"),
            Reason::Exited { exit: Exit::Code(0), .. } => say("[Program exited normally]"),
            Reason::Exited { exit: Exit::Code(code), .. } => say(format_args!("[Program exited with code {code}]")),
            Reason::Exited { exit: Exit::Signal(signal), .. } => {
                say(format_args!("[Program killed by {}]", render::signal(*signal)))
            }
            Reason::Step | Reason::Returned(_) | Reason::Present(_) | Reason::Nudged | Reason::NoHistory(_) => {}
        }
        let Some(frame) = &stop.frame else { return };
        self.show_frame(frame, heading.as_deref());
        if by_instruction && frame.site.line.is_some() {
            self.show_current_instruction();
        }
        if let Reason::Returned(Some(Printed { number, value })) = &stop.reason {
            say(format_args!("Value returned is ${number} = {value}"));
        }
        self.show_displays();
    }

    /// With a heading, the frame is described before its line.
    pub fn show_frame(&mut self, frame: &Frame, heading: Option<&str>) {
        if let Some(heading) = heading {
            say(format_args!("{heading}{}", render::frame(frame)));
        }
        match &frame.site.line {
            Some(line) => say(self.sources.line(&*self.session, line)),
            None => self.show_current_instruction(),
        }
    }
}
