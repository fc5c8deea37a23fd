//! Keeps the editor's breakpoints in step with the session's.
//!
//! The editor replaces a whole group of breakpoints at a time. Those that it sends again keep their ids and hit counts.

use super::Adapter;
use crate::messages::breakpoints::{
    BreakpointGroup, DataAccess, RequestedBreakpoint, RequestedLocation, SetBreakpointsArguments,
};
use crate::messages::events::{BreakpointEventReason, DapEvent};
use crate::messages::requests::VariableName;
use crate::messages::responses::{DapBreakpoint, ResponseBody, UnverifiedReason};
use anyhow::Result;
use std::collections::BTreeMap;
use warpstep_protocol::{Breakpoint, BreakpointChange, BreakpointRequest, GpuKind, LocationSpec, Pc};

struct EditorBreakpoint {
    /// The editor's id for the breakpoint, which outlasts a restart.
    id: u32,
    requested: Result<RequestedBreakpoint, String>,
    /// The breakpoint's number in the session, or why it could not be set.
    number: Result<u32, String>,
    /// What the editor was last told about the breakpoint.
    reported: DapBreakpoint,
}

#[derive(Default)]
pub struct EditorBreakpoints {
    groups: BTreeMap<BreakpointGroup, Vec<EditorBreakpoint>>,
    last_id: u32,
}

impl EditorBreakpoints {
    /// Returns the editor's id for the session's breakpoint `number`, unless that was not set by the editor.
    pub fn id_of(&self, number: u32) -> Option<u32> {
        self.groups.values().flatten().find(|entry| entry.number == Ok(number)).map(|entry| entry.id)
    }
}

/// Whether the breakpoint has a place in the program, and so is not pending.
pub fn is_resolved(breakpoint: &Breakpoint) -> bool {
    !breakpoint.sites.is_empty()
        || !breakpoint.host_sites.is_empty()
        || matches!(breakpoint.request.location, LocationSpec::Value { .. })
}

impl Adapter {
    pub fn set_breakpoints(&mut self, arguments: SetBreakpointsArguments) -> Result<ResponseBody> {
        let group = match arguments.group {
            BreakpointGroup::Lines(path) => BreakpointGroup::Lines(self.client.path_from_editor(&path)?),
            other => other,
        };
        self.debuggee()?;
        let before = self.session_breakpoints();
        let mut old = self.breakpoints.groups.remove(&group).unwrap_or_default();
        old.retain(|entry| entry.number.as_ref().is_ok_and(|number| before.contains_key(number)));
        let mut new = Vec::new();
        for requested in arguments.breakpoints {
            let kept = old.iter().position(|entry| entry.requested == requested).map(|index| old.remove(index));
            new.push(kept.unwrap_or_else(|| {
                self.breakpoints.last_id += 1;
                let id = self.breakpoints.last_id;
                let number = self.add_to_session(&group, &requested);
                EditorBreakpoint { id, requested, number, reported: DapBreakpoint::default() }
            }));
        }
        for number in old.into_iter().flat_map(|entry| entry.number) {
            let _ = self.session()?.change_breakpoint(number, BreakpointChange::Delete);
        }
        let after = self.session_breakpoints();
        for entry in &mut new {
            let deleted = DapBreakpoint { id: Some(entry.id), ..DapBreakpoint::default() };
            entry.reported = self.describe_breakpoint(entry, &after).unwrap_or(deleted);
        }
        let breakpoints = new.iter().map(|entry| entry.reported.clone()).collect();
        self.breakpoints.groups.insert(group, new);
        Ok(ResponseBody::Breakpoints { breakpoints })
    }

    /// Tells the editor which of its breakpoints have been resolved, refused or deleted since it was last told.
    pub fn report_breakpoint_changes(&mut self) {
        let in_session = self.session_breakpoints();
        let mut groups = std::mem::take(&mut self.breakpoints.groups);
        let send = |reason, breakpoint: &DapBreakpoint| {
            self.connection.send_event(DapEvent::Breakpoint { reason, breakpoint: breakpoint.clone() });
        };
        for group in groups.values_mut() {
            group.retain_mut(|entry| {
                let Some(current) = self.describe_breakpoint(entry, &in_session) else {
                    send(BreakpointEventReason::Removed, &entry.reported);
                    return false;
                };
                if current != entry.reported {
                    send(BreakpointEventReason::Changed, &current);
                    entry.reported = current;
                }
                true
            });
        }
        self.breakpoints.groups = groups;
    }

    /// Sets the editor's breakpoints in a new session.
    pub fn restore_breakpoints(&mut self) {
        let mut groups = std::mem::take(&mut self.breakpoints.groups);
        for (group, entries) in &mut groups {
            entries.iter_mut().for_each(|entry| entry.number = self.add_to_session(group, &entry.requested));
        }
        self.breakpoints.groups = groups;
        self.report_breakpoint_changes();
    }

    pub fn data_breakpoint_info(&mut self, variable: VariableName) -> Result<ResponseBody> {
        let expression = self.select_variable(variable)?;
        let session = self.session()?;
        let is_on_host = session.host_threads(false)?.iter().any(|thread| thread.is_selected);
        if session.kind() != GpuKind::Virtual || is_on_host {
            let description = "Only the virtual GPU has data breakpoints.".into();
            return Ok(ResponseBody::DataBreakpointInfo { data_id: None, description, access_types: Vec::new() });
        }
        session.inspect(&expression)?;
        Ok(ResponseBody::DataBreakpointInfo {
            data_id: Some(expression.clone()),
            description: expression,
            access_types: vec![DataAccess::Write, DataAccess::Read, DataAccess::ReadWrite],
        })
    }

    /// Returns the session's breakpoints by number.
    fn session_breakpoints(&mut self) -> BTreeMap<u32, Breakpoint> {
        let all = self.session().map(|session| session.breakpoints()).unwrap_or_default();
        all.into_iter().map(|breakpoint| (breakpoint.number, breakpoint)).collect()
    }

    /// Returns the breakpoint's number in the session, or why it cannot be set.
    fn add_to_session(
        &mut self,
        group: &BreakpointGroup,
        requested: &Result<RequestedBreakpoint, String>,
    ) -> Result<u32, String> {
        if self.launch.startup.no_debug {
            return Err("The program runs without debugging.".into());
        }
        let RequestedBreakpoint { location, condition, hit_condition, log } = requested.clone()?;
        let location = match location {
            RequestedLocation::Line(line) => {
                let file = if let BreakpointGroup::Lines(file) = group { Some(file) } else { None };
                let file = file.zip(self.debuggee.as_ref()).map(|(file, it)| it.console.path_in_program(file));
                LocationSpec::Line { file, number: self.client.line_from_editor(line) }
            }
            RequestedLocation::Function(name) => LocationSpec::Function(name),
            RequestedLocation::Instruction(address) => LocationSpec::Address(Pc(address)),
            RequestedLocation::Data { expression, access } => LocationSpec::Value {
                expression,
                reads: access != DataAccess::Write,
                writes: access != DataAccess::Read,
            },
        };
        let request = BreakpointRequest { condition, hit_condition, log, ..BreakpointRequest::at(location) };
        let added = self.session().and_then(|session| Ok(session.add_breakpoint(request)?));
        added.map(|breakpoint| breakpoint.number).map_err(|error| error.to_string())
    }

    /// Returns `None` if the breakpoint has been deleted in the Debug Console.
    fn describe_breakpoint(
        &self,
        entry: &EditorBreakpoint,
        in_session: &BTreeMap<u32, Breakpoint>,
    ) -> Option<DapBreakpoint> {
        let id = Some(entry.id);
        let unverified = |reason, message: &str| {
            Some(DapBreakpoint { id, reason: Some(reason), message: Some(message.into()), ..DapBreakpoint::default() })
        };
        let breakpoint = match &entry.number {
            Ok(number) => in_session.get(number)?,
            Err(error) => return unverified(UnverifiedReason::Failed, error),
        };
        if !is_resolved(breakpoint) {
            return unverified(UnverifiedReason::Pending, &breakpoint.why_pending);
        }
        let line = breakpoint.sites.iter().chain(&breakpoint.host_sites).next().and_then(|site| site.line.as_ref());
        Some(DapBreakpoint {
            id,
            verified: true,
            line: line.map(|line| self.client.line_to_editor(line.number)),
            source: line.map(|line| self.describe_source(&line.file)),
            ..DapBreakpoint::default()
        })
    }
}
