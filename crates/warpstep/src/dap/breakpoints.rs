//! The editor sets breakpoints a group at a time. Those that it gives again keep their ids and their counts.

use super::memory::address;
use super::wire::pruned;
use super::{Adapter, get, get_or};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use warpstep_engine::data::{Breakpoint, BreakpointChange, BreakpointRequest, Kind, Location, Pc, Settings};

/// One of the editor's breakpoints.
struct Entry {
    /// The editor's name for it, which outlasts a restart.
    id: u32,
    /// What the editor asked for.
    wanted: Value,
    /// Its number in the session, or why the session refused it.
    number: Result<u32, String>,
    /// What the editor has been told of it.
    told: Value,
}

#[derive(Default)]
pub struct Breakpoints {
    /// By the request that sets them, and their file.
    groups: BTreeMap<(String, String), Vec<Entry>>,
    last_id: u32,
    /// The hit conditions, by the breakpoints' numbers.
    hit_conditions: BTreeMap<u32, HitCondition>,
    /// The number of the breakpoint in `main`.
    pub entry: Option<u32>,
    filters: Vec<String>,
    pub passes_faults: bool,
}

#[derive(Clone, Copy)]
struct HitCondition {
    /// How many hits come before the first stop.
    passed: u64,
    stops_once: bool,
}

impl Breakpoints {
    pub fn id_of(&self, number: u32) -> Option<u32> {
        self.groups.values().flatten().find(|entry| entry.number == Ok(number)).map(|entry| entry.id)
    }

    /// Whether the one hit at which it stops is over.
    pub fn passes(&self, hit: &Breakpoint) -> bool {
        self.hit_conditions.get(&hit.number).is_some_and(|only| only.stops_once && hit.hits - 1 != only.passed)
    }
}

pub fn is_bound(breakpoint: &Breakpoint) -> bool {
    !breakpoint.sites.is_empty()
        || !breakpoint.host_sites.is_empty()
        || matches!(breakpoint.request.location, Location::Value { .. })
}

/// A message with `{expression}` in it, as a format and its values.
fn log_format(message: &str) -> Result<(String, String)> {
    let mut format = String::new();
    let mut values = Vec::new();
    let mut rest = message;
    while let Some((before, after)) = rest.split_once('{') {
        let (expression, after) = after.split_once('}').context("A { in the message is not closed.")?;
        format += &(before.replace('%', "%%") + "%V");
        values.push(expression);
        rest = after;
    }
    Ok((format + &rest.replace('%', "%%") + "\n", values.join(",")))
}

fn hit_condition(text: &str) -> Result<HitCondition> {
    let digits = text.trim_start_matches(['>', '=', ' ']);
    let count: u64 =
        digits.trim().parse().with_context(|| format!("A hit count is N, >= N, > N or == N, not \"{text}\""))?;
    let operator = text[..text.len() - digits.len()].trim();
    let passed = if operator == ">" { count } else { count.saturating_sub(1) };
    Ok(HitCondition { passed, stops_once: operator.starts_with('=') })
}

impl Adapter {
    fn session_breakpoints(&mut self) -> BTreeMap<u32, Breakpoint> {
        let all = self.session().map(|session| session.breakpoints()).unwrap_or_default();
        all.into_iter().map(|breakpoint| (breakpoint.number, breakpoint)).collect()
    }

    /// `None` if the console has deleted it.
    fn describe(&self, entry: &Entry, all: &BTreeMap<u32, Breakpoint>) -> Option<Value> {
        let breakpoint = match &entry.number {
            Ok(number) => all.get(number)?,
            Err(why) => return Some(json!({ "id": entry.id, "verified": false, "reason": "failed", "message": why })),
        };
        if !is_bound(breakpoint) {
            let why = &breakpoint.why_pending;
            return Some(json!({ "id": entry.id, "verified": false, "reason": "pending", "message": why }));
        }
        let line = breakpoint.sites.iter().chain(&breakpoint.host_sites).next().and_then(|site| site.line.as_ref());
        Some(pruned(json!({
            "id": entry.id,
            "verified": true,
            "line": line.map(|line| self.client.line_to(line.number)),
            "source": line.map(|line| self.client.source(&line.file)),
        })))
    }

    fn place(&mut self, (command, file): &(String, String), wanted: &Value) -> Result<u32, String> {
        self.add(command, file, wanted).map_err(|error| format!("{error:#}"))
    }

    fn add(&mut self, command: &str, file: &str, wanted: &Value) -> Result<u32> {
        ensure!(!self.setup.is_plain_run, "The program runs without debugging.");
        let location = match command {
            "setBreakpoints" => {
                Location::Line { file: Some(file.into()), number: self.client.line_from(get(wanted, "line")?) }
            }
            "setFunctionBreakpoints" => Location::Function(get(wanted, "name")?),
            "setInstructionBreakpoints" => Location::Address(Pc(address(wanted, "instructionReference")?)),
            _ => {
                let access = get_or(wanted, "accessType", String::from("write"))?;
                Location::Value {
                    expression: get(wanted, "dataId")?,
                    reads: access != "write",
                    writes: access != "read",
                }
            }
        };
        let text =
            |key| Ok::<_, anyhow::Error>(get::<Option<String>>(wanted, key)?.filter(|text| !text.trim().is_empty()));
        let log = text("logMessage")?.as_deref().map(log_format).transpose()?;
        let hits = text("hitCondition")?.as_deref().map(hit_condition).transpose()?;
        ensure!(
            log.is_none() || hits.is_none_or(|hits| !hits.stops_once),
            "A log message cannot have the hit count == N; use a condition, or >= N."
        );
        let session = self.session()?;
        let number = session
            .add_breakpoint(BreakpointRequest {
                condition: text("condition")?,
                log,
                ..BreakpointRequest::at(location)
            })?
            .number;
        if let Some(hits) = hits {
            session.change_breakpoint(number, BreakpointChange::Ignore(hits.passed))?;
            self.breakpoints.hit_conditions.insert(number, hits);
        }
        Ok(number)
    }

    pub fn set_breakpoints(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        let file = match command {
            "setBreakpoints" => self.client.path_from(get(&arguments["source"], "path")?)?,
            _ => String::new(),
        };
        // Older editors give only the lines.
        let lines = get_or(arguments, "lines", Vec::<u32>::new())?.into_iter().map(|line| json!({ "line": line }));
        let all_wanted: Vec<Value> = get_or(arguments, "breakpoints", lines.collect())?;
        self.prompt()?;
        let key = (command.to_string(), file);
        let before = self.session_breakpoints();
        let mut old = self.breakpoints.groups.remove(&key).unwrap_or_default();
        old.retain(|entry| entry.number.as_ref().is_ok_and(|number| before.contains_key(number)));
        let mut new = Vec::new();
        for wanted in all_wanted {
            let kept = old.iter().position(|entry| entry.wanted == wanted).map(|index| old.remove(index));
            new.push(kept.unwrap_or_else(|| {
                self.breakpoints.last_id += 1;
                Entry { id: self.breakpoints.last_id, number: self.place(&key, &wanted), wanted, told: Value::Null }
            }));
        }
        for number in old.into_iter().flat_map(|entry| entry.number) {
            let _ = self.session()?.change_breakpoint(number, BreakpointChange::Delete);
            self.breakpoints.hit_conditions.remove(&number);
        }
        let all = self.session_breakpoints();
        for entry in &mut new {
            entry.told = self.describe(entry, &all).unwrap_or_else(|| json!({ "id": entry.id, "verified": false }));
        }
        let answer = json!({ "breakpoints": new.iter().map(|entry| &entry.told).collect::<Vec<_>>() });
        self.breakpoints.groups.insert(key, new);
        Ok(answer)
    }

    /// Tells the editor of its breakpoints that have been bound, refused or deleted since it last heard.
    pub fn update_breakpoints(&mut self) {
        let all = self.session_breakpoints();
        let mut groups = std::mem::take(&mut self.breakpoints.groups);
        for group in groups.values_mut() {
            group.retain_mut(|entry| {
                let Some(now) = self.describe(entry, &all) else {
                    self.wire.event("breakpoint", json!({ "reason": "removed", "breakpoint": entry.told }));
                    return false;
                };
                if now != entry.told {
                    self.wire.event("breakpoint", json!({ "reason": "changed", "breakpoint": now }));
                    entry.told = now;
                }
                true
            });
        }
        self.breakpoints.groups = groups;
    }

    /// Gives a new session the editor's breakpoints and exception filters.
    pub fn restore_breakpoints(&mut self) -> Result<()> {
        self.breakpoints.hit_conditions.clear();
        self.breakpoints.entry = None;
        let mut groups = std::mem::take(&mut self.breakpoints.groups);
        for (key, group) in &mut groups {
            group.iter_mut().for_each(|entry| entry.number = self.place(key, &entry.wanted));
        }
        self.breakpoints.groups = groups;
        self.update_breakpoints();
        self.set_exception_filters(&json!({ "filters": self.breakpoints.filters })).map(drop)
    }

    /// Each run counts hits from its own start.
    pub fn reset_hit_conditions(&mut self) -> Result<()> {
        for (number, hits) in self.breakpoints.hit_conditions.clone() {
            // The console may have deleted it.
            let _ = self.session()?.change_breakpoint(number, BreakpointChange::Ignore(hits.passed));
        }
        Ok(())
    }

    pub fn data_breakpoint_info(&mut self, arguments: &Value) -> Result<Value> {
        let expression = self.expression_of(arguments)?;
        let is_on_host = self.session()?.host_threads(false)?.iter().any(|thread| thread.is_selected);
        if self.session()?.kind() != Kind::Virtual || is_on_host {
            return Ok(json!({ "dataId": null, "description": "Only the virtual GPU has data breakpoints." }));
        }
        self.session()?.inspect(&expression)?;
        Ok(json!({ "dataId": expression, "description": expression, "accessTypes": ["write", "read", "readWrite"] }))
    }

    pub fn set_exception_filters(&mut self, arguments: &Value) -> Result<Value> {
        let filters = get_or(arguments, "filters", Vec::<String>::new())?;
        let has = |name: &str| filters.iter().any(|filter| filter == name) && !self.setup.is_plain_run;
        let stops_at_failed_calls = has("api") || self.setup.stops_at_failed_calls;
        let checks = has("findings");
        self.breakpoints.passes_faults = !has("faults");
        self.breakpoints.filters = filters.clone();
        let session = self.session()?;
        let api = session
            .change_settings(Settings { stops_at_failed_calls, ..session.settings() })
            .err()
            .map(|error| error.0);
        let is_virtual = session.kind() == Kind::Virtual;
        let report = self.report.as_ref().filter(|_| is_virtual);
        if let Some(mut report) = report.map(|report| report.borrow_mut()) {
            (report.is_on, report.options.stops) =
                (checks, if checks { warpstep_check::Stops::All } else { warpstep_check::Stops::None });
        }
        let answer = |filter: &String| {
            let problem = match filter.as_str() {
                "api" => api.as_deref(),
                "findings" => {
                    report.is_none().then_some("Only a program that is launched on the virtual GPU is checked.")
                }
                other => (other != "faults").then_some("There is no such filter."),
            };
            pruned(json!({ "verified": problem.is_none(), "message": problem }))
        };
        Ok(json!({ "breakpoints": filters.iter().map(answer).collect::<Vec<_>>() }))
    }
}
