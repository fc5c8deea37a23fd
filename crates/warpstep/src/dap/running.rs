//! Moves the program, and tells the editor where it has stopped.

use super::reader::{Running, lock};
use super::wire::pruned;
use super::{Adapter, GPU_THREAD, Sequel, get_or};
use crate::prompt::Prompt;
use crate::render;
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::sync::atomic::Ordering::SeqCst;
use warpstep_engine::data::{Exit, Kind, Motion, Reason, Stop};

/// The name and the description of an exception.
fn exception(reason: &Reason) -> Option<(String, String)> {
    let (name, text) = match reason {
        Reason::Present(reason) => return exception(reason),
        Reason::Fault(report) => (report.title.clone(), render::fault(report)),
        Reason::Finding(finding) => (finding.kind.clone(), crate::check::text::finding(finding, None)),
        Reason::CallFailed { call, error } => (error.clone(), format!("{call} failed with {error}")),
        Reason::Signal(signal) => ("signal".into(), format!("The host received signal {signal}")),
        _ => return None,
    };
    Some((name, anstream::adapter::strip_str(&text).to_string()))
}

impl Adapter {
    pub fn resume(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        let thread = get_or(arguments, "threadId", GPU_THREAD)?;
        let by_instruction = arguments["granularity"] == "instruction";
        ensure!(self.stop.is_some() && self.sequel.is_none(), "The program is not stopped.");
        let motion = match (command, by_instruction) {
            ("continue" | "reverseContinue", _) => Motion::Continue,
            ("stepOut", _) => Motion::Finish,
            ("next", true) => Motion::NextInstruction,
            (_, true) => Motion::StepInstruction,
            ("stepIn", _) => Motion::Step,
            _ => Motion::Next,
        };
        let is_back = ["stepBack", "reverseContinue"].contains(&command);
        if is_back && self.session()?.kind() != Kind::Virtual {
            bail!("No GPU runs backwards; set \"target\" to \"virtual\".");
        }
        // When the thread in focus has exited, the GPU has no frame to select.
        let has_frame = thread != GPU_THREAD || self.session()?.focus().is_ok();
        if has_frame && !matches!(motion, Motion::Continue) {
            // Looking at variables has selected other frames.
            let stop = self.stop.as_ref().filter(|stop| stop.host_thread.unwrap_or(0) + GPU_THREAD == thread);
            let index = stop.and_then(|stop| stop.frame.as_ref()).map_or(0, |frame| frame.index);
            self.select(thread, index)?;
        }
        self.is_shown_as_stopped = false;
        self.sequel = Some(Sequel::Move(if is_back { Motion::Reverse(motion.into()) } else { motion }));
        Ok(if command == "continue" { json!({ "allThreadsContinued": true }) } else { Value::Null })
    }

    /// Tells the reader and the editor that the program runs. False if other requests must be served first.
    fn begin_running(&mut self, running: Running) -> bool {
        let threads = self.threads().unwrap_or_else(|_| json!({ "threads": [] }));
        let mut status = lock(&self.status);
        self.backlog.extend(self.requests.try_iter());
        if !self.backlog.is_empty() {
            return false;
        }
        status.threads = threads;
        status.running = Some(running);
        self.signals.nudge.store(false, SeqCst);
        self.signals.interrupt.store(std::mem::take(&mut status.wants_pause), SeqCst);
        drop(status);
        self.references.expire();
        if std::mem::take(&mut self.is_shown_as_stopped) {
            self.wire.event("continued", json!({ "threadId": GPU_THREAD, "allThreadsContinued": true }));
        }
        true
    }

    /// Does what follows a response. False if other requests must be served first.
    pub fn carry_on(&mut self) -> bool {
        let running = match &self.sequel {
            Some(Sequel::Start | Sequel::Move(Motion::Continue)) => Some(Running::Freely),
            Some(Sequel::Command(line)) if super::console::runs_freely(line) => Some(Running::Freely),
            Some(Sequel::Move(_) | Sequel::Command(_)) => Some(Running::ToGoal),
            _ => None,
        };
        if running.is_some_and(|running| !self.begin_running(running)) {
            return false;
        }
        let Some(sequel) = self.sequel.take() else { return true };
        match sequel {
            Sequel::Start => self.run(|own| Ok(Some(own.session()?.start(None)?))),
            Sequel::Move(motion @ Motion::Reverse(_)) => {
                self.run(|own| own.with_progress("Going back", true, |own| Ok(Some(own.session()?.proceed(motion)?))))
            }
            Sequel::Move(motion) => self.run(|own| Ok(Some(own.session()?.proceed(motion)?))),
            Sequel::Command(line) => self.run(|own| own.run_command(&line)),
            Sequel::Report(stop) => self.stopped(*stop),
            Sequel::Configure => self.wire.event("initialized", json!({})),
            Sequel::Refresh => self.announce("goto", json!({ "preserveFocusHint": false })),
            Sequel::Invalidate => self.wire.event("invalidated", json!({ "areas": ["variables"] })),
            Sequel::End(exit) => self.ended(exit),
        }
        true
    }

    /// `motion` gives no stop if the program has not moved.
    fn run(&mut self, motion: impl FnOnce(&mut Adapter) -> Result<Option<Stop>>) {
        let result = motion(self);
        let mut status = lock(&self.status);
        status.running = None;
        status.wants_pause &= matches!(result, Ok(Some(Stop { reason: Reason::Nudged, .. })));
        drop(status);
        self.wire.forward_output();
        match result {
            Ok(Some(stop)) => return self.stopped(stop),
            Ok(None) => {}
            Err(error) => self.tell("important", &format!("{error:#}")),
        }
        let is_alive = self.session().is_ok_and(|session| session.is_running());
        self.sequel = Some(if is_alive { Sequel::Refresh } else { Sequel::End(Exit::Unknown) });
    }

    /// The protocol's word for a stop, or `None` if the program is to go on.
    fn stop_reason(&self, stop: &Stop) -> Option<&'static str> {
        match &stop.reason {
            Reason::Nudged => None,
            Reason::Interrupted => Some("pause"),
            _ if self.is_terminating => None,
            Reason::Breakpoints(hits) if !stop.is_past && hits.iter().all(|hit| self.breakpoints.passes(hit)) => None,
            Reason::Fault(_) if self.breakpoints.passes_faults => None,
            reason if exception(reason).is_some() => Some("exception"),
            Reason::Breakpoints(hits) if hits.iter().all(|hit| Some(hit.number) == self.breakpoints.entry) => {
                Some("entry")
            }
            Reason::Breakpoints(_) => Some("breakpoint"),
            Reason::Watchpoint => Some("data breakpoint"),
            _ => Some("step"),
        }
    }

    fn stopped(&mut self, stop: Stop) {
        if let Reason::Exited { exit, .. } = stop.reason {
            self.sequel = Some(Sequel::End(exit));
            return;
        }
        let Some(reason) = self.stop_reason(&stop) else {
            if let Reason::Fault(report) = &stop.reason {
                render::complain(render::fault(report));
            }
            self.sequel = Some(Sequel::Move(Motion::Continue));
            return;
        };
        self.is_terminating = false;
        if let Reason::Finding(finding) = &stop.reason {
            self.wire.event("warpstep/finding", json!(finding));
        }
        self.tell("console", &render::capture(|| Prompt::show_news(&stop)).1);
        let hits = if let Reason::Breakpoints(hits) = &stop.reason { &hits[..] } else { &[] };
        let hits = hits.iter().chain(stop.changes.iter().map(|change| &change.watchpoint));
        let ids: Vec<u32> = hits.filter_map(|hit| self.breakpoints.id_of(hit.number)).collect();
        let text = exception(&stop.reason).map(|(name, _)| name);
        let description = match stop.reason {
            Reason::ThreadExited => Some("The thread in focus has exited"),
            _ => stop.is_past.then_some("Paused in the past"),
        };
        self.stop = Some(stop);
        if self.cannot_detach() {
            self.tell("console", super::ending::DISCONNECTING_ENDS_IT);
        }
        self.announce(reason, json!({ "hitBreakpointIds": ids, "text": text, "description": description }));
    }

    fn announce(&mut self, reason: &str, mut body: Value) {
        self.references.expire();
        self.update_breakpoints();
        let _ = self.threads();
        body["threadId"] = json!(self.stop.as_ref().and_then(|stop| stop.host_thread).unwrap_or(0) + GPU_THREAD);
        body["reason"] = reason.into();
        body["allThreadsStopped"] = true.into();
        self.is_shown_as_stopped = true;
        self.wire.event("stopped", pruned(body));
    }

    pub fn exception_info(&mut self) -> Result<Value> {
        let (name, text) = self
            .stop
            .as_ref()
            .and_then(|stop| exception(&stop.reason))
            .context("The program has not stopped at an exception.")?;
        Ok(json!({ "exceptionId": name, "description": text, "breakMode": "always" }))
    }

    /// Also announces those that are new, without which some editors do not step them.
    pub fn threads(&mut self) -> Result<Value> {
        let session = self.session()?;
        let gpu = session.focus().map_or("GPU".into(), |focus| format!("GPU: {}", focus.thread));
        let hosts = session
            .host_threads(false)?
            .into_iter()
            .map(|thread| (GPU_THREAD + thread.number, format!("Host {}: {}", thread.number, thread.name)));
        let all: Vec<(u32, String)> = [(GPU_THREAD, gpu)].into_iter().chain(hosts).collect();
        let before = std::mem::replace(&mut self.announced_threads, all.iter().map(|&(id, _)| id).collect());
        for (reason, these, those) in
            [("started", &self.announced_threads, &before), ("exited", &before, &self.announced_threads)]
        {
            these
                .iter()
                .filter(|id| !those.contains(id))
                .for_each(|id| self.wire.event("thread", json!({ "reason": reason, "threadId": id })));
        }
        Ok(json!({ "threads": all.iter().map(|(id, name)| json!({ "id": id, "name": name })).collect::<Vec<_>>() }))
    }
}
