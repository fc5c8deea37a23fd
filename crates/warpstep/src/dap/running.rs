//! Moves the program, and tells the editor where it has stopped.

use super::wire::pruned;
use super::{Adapter, GPU_THREAD, Sequel, get_or, lock};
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
        let (thread, by_instruction) =
            (get_or(arguments, "threadId", GPU_THREAD)?, arguments["granularity"] == "instruction");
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
        if !matches!(motion, Motion::Continue) {
            // Looking at variables has selected other frames.
            let stop = self.stop.as_ref().filter(|stop| stop.host_thread.unwrap_or(0) + GPU_THREAD == thread);
            let index = stop.and_then(|stop| stop.frame.as_ref()).map_or(0, |frame| frame.index);
            self.select(thread, index)?;
        }
        self.sequel = Some(Sequel::Move(if is_back { Motion::Reverse(motion.into()) } else { motion }));
        Ok(if command == "continue" { json!({ "allThreadsContinued": true }) } else { Value::Null })
    }

    /// Does what follows a response. False if other requests must be served first.
    pub fn carry_on(&mut self) -> bool {
        if let Some(Sequel::Start | Sequel::Move(_)) = self.sequel {
            let threads = self.threads().unwrap_or_default();
            let mut status = lock(&self.status);
            self.backlog.extend(self.requests.try_iter());
            if !self.backlog.is_empty() {
                return false;
            }
            (status.threads, status.running) =
                (threads, Some(matches!(self.sequel, Some(Sequel::Start | Sequel::Move(Motion::Continue)))));
            self.signals.nudge.store(false, SeqCst);
            self.signals.interrupt.store(std::mem::take(&mut status.wants_pause), SeqCst);
        }
        let result = match self.sequel.take() {
            Some(Sequel::Start) => self.session().and_then(|session| Ok(session.start(None)?)),
            Some(Sequel::Move(motion @ Motion::Reverse(_))) => {
                self.with_progress("Going back", true, |own| Ok(own.session()?.proceed(motion)?))
            }
            Some(Sequel::Move(motion)) => self.session().and_then(|session| Ok(session.proceed(motion)?)),
            Some(Sequel::Report(stop)) => Ok(*stop),
            other => {
                match other {
                    Some(Sequel::Configure) => self.wire.event("initialized", json!({})),
                    Some(Sequel::Refresh) => self.announce("goto", json!({ "preserveFocusHint": false })),
                    _ => self.wire.event("terminated", json!({})),
                }
                return true;
            }
        };
        let mut status = lock(&self.status);
        status.running = None;
        status.wants_pause &= result.as_ref().is_ok_and(|stop| matches!(stop.reason, Reason::Nudged));
        drop(status);
        self.wire.forward_output();
        match result {
            Ok(stop) => self.stopped(stop),
            Err(error) => {
                self.wire.event("output", json!({ "category": "important", "output": format!("{error:#}\n") }));
                let is_alive = self.session().is_ok_and(|session| session.is_running());
                self.sequel = Some(if is_alive { Sequel::Refresh } else { Sequel::End });
            }
        }
        true
    }

    fn stopped(&mut self, stop: Stop) {
        let hits = if let Reason::Breakpoints(hits) = &stop.reason { &hits[..] } else { &[] };
        let is_passed = |hit: &warpstep_engine::data::Breakpoint| {
            self.breakpoints.single_hits.get(&hit.number).is_some_and(|&only| only != hit.hits)
        };
        let numbers: Vec<u32> =
            hits.iter().chain(stop.changes.iter().map(|change| &change.watchpoint)).map(|hit| hit.number).collect();
        let reason = match &stop.reason {
            Reason::Nudged => None,
            Reason::Breakpoints(hits) if hits.iter().all(is_passed) && !stop.is_past => None,
            Reason::Fault(report) if self.breakpoints.passes_faults => {
                render::complain(render::fault(report));
                None
            }
            &Reason::Exited { exit, .. } => {
                let code = match exit {
                    Exit::Code(code) => code,
                    Exit::Signal(signal) => 128 + signal,
                    Exit::Unknown => 0,
                };
                self.wire.event("exited", json!({ "exitCode": code }));
                (self.stop, self.sequel) = (None, Some(Sequel::End));
                return;
            }
            // There is nothing left to step, so the program goes on, as it does after `main`.
            Reason::ThreadExited => None,
            reason if exception(reason).is_some() => Some("exception"),
            Reason::Breakpoints(_) if numbers.first() == self.breakpoints.entry.as_ref() => Some("entry"),
            Reason::Breakpoints(_) => Some("breakpoint"),
            Reason::Watchpoint => Some("data breakpoint"),
            Reason::Interrupted => Some("pause"),
            _ => Some("step"),
        };
        let Some(reason) = reason else {
            self.sequel = Some(Sequel::Move(Motion::Continue));
            return;
        };
        if let Reason::Finding(finding) = &stop.reason {
            self.wire.event("warpstep/finding", json!(finding));
        }
        let ((), notes) = render::capture(|| Prompt::show_news(&stop));
        if !notes.is_empty() {
            self.wire.event("output", json!({ "category": "console", "output": notes }));
        }
        let text = exception(&stop.reason).map(|(name, _)| name);
        let description = stop.is_past.then_some("Paused in the past");
        self.stop = Some(stop);
        self.announce(reason, json!({ "hitBreakpointIds": numbers, "text": text, "description": description }));
    }

    fn announce(&mut self, reason: &str, mut body: Value) {
        self.references = Default::default();
        self.update_breakpoints();
        let _ = self.threads();
        body["threadId"] = json!(self.stop.as_ref().and_then(|stop| stop.host_thread).unwrap_or(0) + GPU_THREAD);
        (body["reason"], body["allThreadsStopped"]) = (reason.into(), true.into());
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
