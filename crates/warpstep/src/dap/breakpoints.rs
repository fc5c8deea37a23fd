//! The editor sets breakpoints a group at a time. Those that it gives again keep their numbers and their counts.

use super::wire::pruned;
use super::{Adapter, get, get_or};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use warpstep_engine::data::{Breakpoint, BreakpointChange, BreakpointRequest, Kind, Location, Pc, Settings};

#[derive(Default)]
pub struct Breakpoints {
    /// By request and file: what the editor asked for, and its number.
    groups: BTreeMap<(String, String), Vec<(Value, u32)>>,
    /// What the editor has been told of each.
    told: BTreeMap<u32, Value>,
    /// Those that stop at one hit only, and that hit.
    pub single_hits: BTreeMap<u32, u64>,
    pub entry: Option<u32>,
    pub passes_faults: bool,
}

pub fn address(arguments: &Value, key: &str) -> Result<u64> {
    let text: String = get(arguments, key)?;
    let base =
        u64::from_str_radix(text.trim_start_matches("0x"), 16).with_context(|| format!("\"{text}\" is no address"))?;
    Ok(base.wrapping_add_signed(get_or(arguments, "offset", 0)?))
}

/// A message with `{expression}` in it, as a format and its values.
fn log_format(message: &str) -> Result<(String, String)> {
    let (mut format, mut values, mut rest) = (String::new(), Vec::new(), message);
    while let Some((before, after)) = rest.split_once('{') {
        let (expression, after) = after.split_once('}').context("A { in the message is not closed.")?;
        format += &(before.replace('%', "%%") + "%V");
        values.push(expression);
        rest = after;
    }
    Ok((format + &rest.replace('%', "%%") + "\n", values.join(",")))
}

/// How many hits to pass, and whether only the next one stops.
fn hit_condition(text: &str) -> Result<(u64, bool)> {
    let digits = text.trim_start_matches(['>', '=', ' ']);
    let count: u64 =
        digits.trim().parse().with_context(|| format!("A hit count is N, >= N, > N or == N, not \"{text}\""))?;
    let operator = text[..text.len() - digits.len()].trim();
    Ok((if operator == ">" { count } else { count.saturating_sub(1) }, operator.starts_with('=')))
}

impl Adapter {
    fn describe(&self, Breakpoint { number, request, sites, host_sites, .. }: &Breakpoint) -> Value {
        let site = sites.iter().chain(host_sites).next();
        let (line, is_verified) = (
            site.and_then(|site| site.line.as_ref()),
            site.is_some() || matches!(request.location, Location::Value { .. }),
        );
        pruned(json!({
            "id": number,
            "verified": is_verified,
            "message": (!is_verified).then_some("No code matches it yet. Lines need -G or -lineinfo, and on the host -g and gdb."),
            "line": line.map(|line| line.number - self.line_offset()),
            "source": line.map(|line| super::code::source(&line.file)),
        }))
    }

    fn add(&mut self, command: &str, file: &str, wanted: &Value) -> Result<u32> {
        ensure!(!self.setup.is_plain_run, "The program runs without debugging.");
        let location = match command {
            "setBreakpoints" => Location::Line {
                file: Some(file.into()),
                number: get::<u32>(wanted, "line")?.saturating_add(self.line_offset()),
            },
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
        let (log, hits) = (
            text("logMessage")?.as_deref().map(log_format).transpose()?,
            text("hitCondition")?.as_deref().map(hit_condition).transpose()?,
        );
        let session = self.session()?;
        let number = session
            .add_breakpoint(BreakpointRequest { location, condition: text("condition")?, is_temporary: false, log })?
            .number;
        if let Some((passed, is_single)) = hits {
            session.change_breakpoint(number, BreakpointChange::Ignore(passed))?;
            self.breakpoints.single_hits.extend(is_single.then_some((number, passed + 1)));
        }
        Ok(number)
    }

    pub fn set_breakpoints(&mut self, command: &str, arguments: &Value) -> Result<Value> {
        let file = if command == "setBreakpoints" { get(&arguments["source"], "path")? } else { String::new() };
        let (wanted, key) =
            (get_or(arguments, "breakpoints", Vec::<Value>::new())?, (command.to_string(), file.clone()));
        self.prompt()?;
        let (mut old, mut new, mut answers) =
            (self.breakpoints.groups.remove(&key).unwrap_or_default(), Vec::new(), Vec::new());
        for wanted in wanted {
            let kept = old.iter().position(|(known, _)| *known == wanted).map(|index| old.remove(index).1);
            let number = kept.map_or_else(|| self.add(command, &file, &wanted), Ok);
            new.extend(number.as_ref().ok().map(|&number| (wanted, number)));
            answers.push(number);
        }
        let session = self.session()?;
        // The console may have deleted one already.
        old.iter().for_each(|&(_, number)| _ = session.change_breakpoint(number, BreakpointChange::Delete));
        let all = session.breakpoints();
        self.breakpoints.told.retain(|number, _| all.iter().any(|known| known.number == *number));
        self.breakpoints.groups.insert(key, new);
        let answer = |number: Result<u32>| match number
            .and_then(|number| all.iter().find(|known| known.number == number).context("It has been deleted."))
        {
            Ok(breakpoint) => {
                let described = self.describe(breakpoint);
                self.breakpoints.told.insert(breakpoint.number, described.clone());
                described
            }
            Err(error) => json!({ "verified": false, "message": format!("{error:#}") }),
        };
        Ok(json!({ "breakpoints": answers.into_iter().map(answer).collect::<Vec<_>>() }))
    }

    /// Tells the editor of its breakpoints that have been bound or deleted since.
    pub fn update_breakpoints(&mut self) {
        let all = self.session().map(|session| session.breakpoints()).unwrap_or_default();
        for (number, before) in std::mem::take(&mut self.breakpoints.told) {
            let now = all.iter().find(|known| known.number == number).map(|breakpoint| self.describe(breakpoint));
            if now.as_ref() != Some(&before) {
                let reason = if now.is_some() { "changed" } else { "removed" };
                self.wire
                    .event("breakpoint", json!({ "reason": reason, "breakpoint": now.as_ref().unwrap_or(&before) }));
            }
            self.breakpoints.told.extend(now.map(|now| (number, now)));
        }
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
        let (stops_at_failed_calls, checks) = (has("api") || self.setup.stops_at_failed_calls, has("findings"));
        self.breakpoints.passes_faults = !has("faults");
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
