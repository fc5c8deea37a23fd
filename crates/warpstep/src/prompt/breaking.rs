//! Commands on breakpoints.

use super::{Prompt, syntax};
use crate::render::{self, say};
use anyhow::{Context, Result};
use warpstep_engine::data::{Breakpoint, BreakpointChange, BreakpointRequest, Location};

pub fn kind(request: &BreakpointRequest) -> &'static str {
    match request {
        BreakpointRequest { location: Location::Value { reads: false, .. }, .. } => "Watchpoint",
        BreakpointRequest { location: Location::Value { writes: false, .. }, .. } => "Read watchpoint",
        BreakpointRequest { location: Location::Value { .. }, .. } => "Access watchpoint",
        BreakpointRequest { log: Some(_), .. } => "Dprintf",
        BreakpointRequest { is_temporary: true, .. } => "Temporary breakpoint",
        _ => "Breakpoint",
    }
}

fn split_condition(text: &str) -> (String, Option<String>) {
    let spaced = format!(" {text} ");
    let split = spaced.match_indices(" if").map(|(at, _)| at).find(|&at| spaced[at + 3..].starts_with([' ', '(']));
    split.map_or((text.into(), None), |at| (spaced[..at].trim().into(), Some(spaced[at + 3..].trim().into())))
}

impl Prompt {
    pub fn add_breakpoint(&mut self, text: &str, is_temporary: bool) -> Result<()> {
        let (location, condition) = split_condition(text);
        self.add(BreakpointRequest { condition, is_temporary, ..BreakpointRequest::at(self.location(&location)?) })
    }

    pub fn add_watchpoint(&mut self, text: &str, reads: bool, writes: bool) -> Result<()> {
        // A watchpoint on memory always keeps its address, as gdb's does with this option.
        let (expression, condition) =
            split_condition(text.strip_prefix("-l ").or(text.strip_prefix("-location ")).unwrap_or(text));
        let location = Location::Value { expression, reads, writes };
        let Breakpoint { number, request, .. } =
            self.session.add_breakpoint(BreakpointRequest { condition, ..BreakpointRequest::at(location) })?;
        say(format_args!("{} {number}: {}", kind(&request), request.location));
        Ok(())
    }

    pub fn add_log_point(&mut self, text: &str) -> Result<()> {
        let comma = text.match_indices(',').map(|(at, _)| at).find(|&at| text[at + 1..].trim_start().starts_with('"'));
        let (location, rest) = text.split_at(comma.context("Write dprintf LOCATION,\"FORMAT\",VALUES.")?);
        let log = Some(syntax::format_and_values(&rest[1..])?);
        self.add(BreakpointRequest { log, ..BreakpointRequest::at(self.location(location)?) })
    }

    fn add(&mut self, request: BreakpointRequest) -> Result<()> {
        let Breakpoint { number, request, sites, host_sites, why_pending, .. } =
            self.session.add_breakpoint(request)?;
        let sites = [sites, host_sites].concat();
        let place = match &sites[..] {
            [] => format!("({}) pending. {why_pending}", request.location),
            [only] => format!("in {only}."),
            [first, ..] => format!("in {first} ({} locations).", sites.len()),
        };
        say(format_args!("{} {number} {place}", kind(&request)));
        Ok(())
    }

    fn breakpoint_numbers(&self, list: &str) -> Result<Vec<u32>> {
        let list = list.strip_prefix("breakpoints").unwrap_or(list).trim();
        syntax::numbers(list, self.session.breakpoints().iter().map(|breakpoint| breakpoint.number), "breakpoint")
    }

    fn change_all(&mut self, list: &str, change: &BreakpointChange) -> Result<()> {
        Ok(self
            .breakpoint_numbers(list)?
            .into_iter()
            .try_for_each(|number| self.session.change_breakpoint(number, change.clone()))?)
    }

    pub fn delete(&mut self, list: &str) -> Result<()> {
        self.change_all(list, &BreakpointChange::Delete)
    }

    pub fn enable(&mut self, list: &str, is_enabled: bool) -> Result<()> {
        self.change_all(list, &BreakpointChange::Enable(is_enabled))
    }

    pub fn set_condition(&mut self, text: &str) -> Result<()> {
        let (number, condition) = syntax::first_word(text);
        let change = BreakpointChange::Condition((!condition.is_empty()).then(|| condition.into()));
        self.session.change_breakpoint(syntax::number(number)?, change)?;
        if condition.is_empty() {
            say(format_args!("Breakpoint {number} now unconditional."));
        }
        Ok(())
    }

    pub fn ignore(&mut self, text: &str) -> Result<()> {
        let (number, count) = syntax::first_word(text);
        self.session.change_breakpoint(syntax::number(number)?, BreakpointChange::Ignore(syntax::number(count)?))?;
        say(format_args!("Will ignore next {count} crossings of breakpoint {number}."));
        Ok(())
    }

    pub fn record_actions(&mut self, number: &str) -> Result<()> {
        let number = self.breakpoint_numbers(number)?.pop().context("There is no breakpoint.")?;
        self.actions.remove(&number);
        self.recording = Some(number);
        Ok(())
    }

    pub fn list_breakpoints(&self, list: &str) -> Result<()> {
        let numbers = self.breakpoint_numbers(list)?;
        let mut breakpoints = self.session.breakpoints();
        breakpoints.retain(|breakpoint| numbers.contains(&breakpoint.number));
        if breakpoints.is_empty() {
            say("No breakpoints.");
            return Ok(());
        }
        let mut rows = vec![["Num", "Type", "Enb", "Hits", "What"].map(String::from).to_vec()];
        for Breakpoint { number, request, is_enabled, hits, ignored_hits, sites, host_sites, why_pending } in
            breakpoints
        {
            let mut lines: Vec<String> = sites.iter().map(|site| format!("in {site}")).collect();
            lines.extend(host_sites.iter().map(|site| format!("in {site}, on the host")));
            match request.location {
                Location::Value { .. } => lines.push(request.location.to_string()),
                _ if lines.is_empty() => lines.extend([format!("{} (pending)", request.location), why_pending]),
                _ => {}
            }
            lines.extend(request.condition.as_ref().map(|condition| format!("only if {condition}")));
            lines.extend((ignored_hits > 0).then(|| format!("ignore next {ignored_hits} hits")));
            lines.extend(request.log.as_ref().map(|(format, values)| format!("printf {format:?}, {values}")));
            lines.extend(self.actions.get(&number).into_iter().flatten().map(|action| format!("  {action}")));
            let mut columns = [
                number.to_string(),
                kind(&request).to_lowercase(),
                if is_enabled { "y" } else { "n" }.into(),
                hits.to_string(),
            ];
            rows.extend(lines.into_iter().map(|line| std::mem::take(&mut columns).into_iter().chain([line]).collect()));
        }
        say(render::table(&rows));
        Ok(())
    }
}
