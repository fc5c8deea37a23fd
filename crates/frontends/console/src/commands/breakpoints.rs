//! Commands that add, change and list breakpoints, watchpoints and log points.

use super::{Completion, ConsoleCommand};
use crate::console::CommandContext;
use crate::{render, syntax};
use anyhow::{Context, Result};
use warpstep_protocol::{Breakpoint, BreakpointChange, BreakpointRequest, LocationSpec};

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["break", "b", "br"],
        "[LOCATION] [if CONDITION]",
        "Stop at LINE, FILE:LINE, FUNCTION or *ADDRESS.",
        |cx, text| add_breakpoint(cx, text, false),
    )
    .complete(Completion::Location),
    ConsoleCommand::new(&["tbreak"], "[LOCATION] [if CONDITION]", "Stop there once.", add_temporary)
        .complete(Completion::Location),
    ConsoleCommand::new(&["watch", "wa"], "EXPRESSION [if CONDITION]", "Stop when a value changes.", |cx, text| {
        add_watchpoint(cx, text, false, true)
    }),
    ConsoleCommand::new(&["rwatch"], "EXPRESSION [if CONDITION]", "Stop when it is read.", |cx, text| {
        add_watchpoint(cx, text, true, false)
    }),
    ConsoleCommand::new(&["awatch"], "EXPRESSION [if CONDITION]", "Stop when it is read or written.", |cx, text| {
        add_watchpoint(cx, text, true, true)
    }),
    ConsoleCommand::new(
        &["dprintf"],
        "LOCATION,\"FORMAT\",VALUES",
        "Print there, for every thread, without stopping.",
        add_log_point,
    )
    .complete(Completion::Location),
    ConsoleCommand::new(&["condition"], "N [CONDITION]", "Set or remove a breakpoint's condition.", set_condition),
    ConsoleCommand::new(&["ignore"], "N COUNT", "Pass a breakpoint's next COUNT stops.", ignore),
    ConsoleCommand::new(
        &["commands"],
        "[N]",
        "Read commands, up to `end`, to run at each stop there. `silent` may come first.",
        read_commands,
    ),
    ConsoleCommand::new(&["enable"], "[N...]", "Turn breakpoints on.", |cx, list| {
        change_all(cx, list, BreakpointChange::Enable(true))
    }),
    ConsoleCommand::new(&["disable", "dis"], "[N...]", "Turn breakpoints off.", |cx, list| {
        change_all(cx, list, BreakpointChange::Enable(false))
    }),
    ConsoleCommand::new(&["delete", "d"], "[N...]", "Remove breakpoints.", |cx, list| {
        change_all(cx, list, BreakpointChange::Delete)
    }),
];

fn add_breakpoint(cx: &mut CommandContext, text: &str, is_temporary: bool) -> Result<()> {
    let (location, condition) = syntax::split_condition(text);
    add(cx, BreakpointRequest { condition, is_temporary, ..BreakpointRequest::at(cx.location(&location)?) })
}

pub fn add_temporary(cx: &mut CommandContext, text: &str) -> Result<()> {
    add_breakpoint(cx, text, true)
}

fn add_watchpoint(cx: &mut CommandContext, text: &str, reads: bool, writes: bool) -> Result<()> {
    // A watchpoint on memory always keeps its address, as gdb's does with this option.
    let text = text.strip_prefix("-l ").or(text.strip_prefix("-location ")).unwrap_or(text);
    let (expression, condition) = syntax::split_condition(text);
    let location = LocationSpec::Value { expression, reads, writes };
    let Breakpoint { number, request, .. } =
        cx.session.add_breakpoint(BreakpointRequest { condition, ..BreakpointRequest::at(location) })?;
    cx.say(format_args!("{} {number}: {}", render::breakpoint_kind(&request), request.location));
    Ok(())
}

fn add_log_point(cx: &mut CommandContext, text: &str) -> Result<()> {
    // A location can hold commas too, as in `sum<float, 4>`.
    let comma = text.match_indices(',').map(|(at, _)| at).find(|&at| text[at + 1..].trim_start().starts_with('"'));
    let (location, rest) = text.split_at(comma.context("Write dprintf LOCATION,\"FORMAT\",VALUES.")?);
    let log = Some(syntax::format_and_values(&rest[1..])?);
    add(cx, BreakpointRequest { log, ..BreakpointRequest::at(cx.location(location)?) })
}

fn add(cx: &mut CommandContext, request: BreakpointRequest) -> Result<()> {
    let Breakpoint { number, request, sites, host_sites, why_pending, .. } = cx.session.add_breakpoint(request)?;
    let sites = [sites, host_sites].concat();
    let place = match &sites[..] {
        [] => format!("({}) pending. {why_pending}", request.location),
        [only] => format!("in {only}."),
        [first, ..] => format!("in {first} ({} locations).", sites.len()),
    };
    cx.say(format_args!("{} {number} {place}", render::breakpoint_kind(&request)));
    Ok(())
}

/// The numbers of the breakpoints that a list names, or of all if it is empty.
fn numbers(cx: &CommandContext, list: &str) -> Result<Vec<u32>> {
    let list = list.strip_prefix("breakpoints").unwrap_or(list).trim();
    syntax::numbers(list, cx.session.breakpoints().iter().map(|breakpoint| breakpoint.number), "breakpoint")
}

fn change_all(cx: &mut CommandContext, list: &str, change: BreakpointChange) -> Result<()> {
    for number in numbers(cx, list)? {
        cx.session.change_breakpoint(number, change.clone())?;
    }
    Ok(())
}

fn set_condition(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (number, condition) = syntax::first_word(text);
    let change = BreakpointChange::Condition((!condition.is_empty()).then(|| condition.into()));
    cx.session.change_breakpoint(syntax::number(number)?, change)?;
    if condition.is_empty() {
        cx.say(format_args!("Breakpoint {number} now unconditional."));
    }
    Ok(())
}

fn ignore(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (number, count) = syntax::first_word(text);
    cx.session.change_breakpoint(syntax::number(number)?, BreakpointChange::Ignore(syntax::number(count)?))?;
    cx.say(format_args!("Will ignore next {count} crossings of breakpoint {number}."));
    Ok(())
}

/// Without a number, the commands are for the newest breakpoint.
fn read_commands(cx: &mut CommandContext, number: &str) -> Result<()> {
    let number = numbers(cx, number)?.pop().context("There is no breakpoint.")?;
    cx.console.breakpoint_commands.remove(&number);
    cx.console.reading_commands_for = Some(number);
    Ok(())
}

/// `info breakpoints`.
pub fn list(cx: &mut CommandContext, list: &str) -> Result<()> {
    let numbers = numbers(cx, list)?;
    let mut breakpoints = cx.session.breakpoints();
    breakpoints.retain(|breakpoint| numbers.contains(&breakpoint.number));
    if breakpoints.is_empty() {
        cx.say("No breakpoints.");
        return Ok(());
    }
    let mut rows = vec![["Num", "Type", "Enb", "Hits", "What"].map(String::from).to_vec()];
    for breakpoint in &breakpoints {
        let mut lines = description(breakpoint);
        let commands = cx.console.breakpoint_commands.get(&breakpoint.number);
        lines.extend(commands.into_iter().flatten().map(|command| format!("  {command}")));
        let mut cells = [
            breakpoint.number.to_string(),
            render::breakpoint_kind(&breakpoint.request).to_lowercase(),
            if breakpoint.is_enabled { "y" } else { "n" }.into(),
            breakpoint.hits.to_string(),
        ];
        // Only a breakpoint's first row has anything in these cells.
        rows.extend(lines.into_iter().map(|line| std::mem::take(&mut cells).into_iter().chain([line]).collect()));
    }
    cx.say(render::table(&rows));
    Ok(())
}

/// The lines of a breakpoint's `What` column.
fn description(Breakpoint { request, ignored_hits, sites, host_sites, why_pending, .. }: &Breakpoint) -> Vec<String> {
    let mut lines: Vec<String> = sites.iter().map(|site| format!("in {site}")).collect();
    lines.extend(host_sites.iter().map(|site| format!("in {site}, on the host")));
    match request.location {
        LocationSpec::Value { .. } => lines.push(request.location.to_string()),
        _ if lines.is_empty() => lines.extend([format!("{} (pending)", request.location), why_pending.clone()]),
        _ => {}
    }
    lines.extend(request.condition.as_ref().map(|condition| format!("only if {condition}")));
    lines.extend((*ignored_hits > 0).then(|| format!("ignore next {ignored_hits} hits")));
    lines.extend(request.log.as_ref().map(|(format, values)| format!("printf {format:?}, {values}")));
    lines
}
