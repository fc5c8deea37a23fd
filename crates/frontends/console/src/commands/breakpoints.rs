//! Commands that add, change and list breakpoints, watchpoints and log points.

use super::{Completion, ConsoleCommand, scripts};
use crate::console::CommandContext;
use crate::{render, syntax};
use anyhow::{Context, Result, bail, ensure};
use warpstep_protocol::{Breakpoint, BreakpointChange, BreakpointRequest, LocationSpec, SourceLine};
use warpstep_user_files::OutputFile;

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
    ConsoleCommand::new(
        &["rbreak"],
        "PATTERN",
        "Stop in each device function whose name matches a regular expression.",
        add_matching,
    ),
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
        scripts::opens_block,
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
    ConsoleCommand::new(
        &["clear"],
        "[LOCATION]",
        "Remove the breakpoints at a location, or at the current line.",
        clear,
    )
    .complete(Completion::Location),
    ConsoleCommand::new(&["save"], "breakpoints FILE", "Write the breakpoints as a script for `source`.", save),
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
    let list = &with_newest(cx, list.strip_prefix("breakpoints").unwrap_or(list).trim())?;
    syntax::numbers(list, cx.session.breakpoints().iter().map(|breakpoint| breakpoint.number), "breakpoint")
}

fn change_all(cx: &mut CommandContext, list: &str, change: BreakpointChange) -> Result<()> {
    for number in numbers(cx, list)? {
        cx.session.change_breakpoint(number, change.clone())?;
    }
    Ok(())
}

/// Replaces gdb's `$bpnum` at the start of the text by the newest breakpoint's number.
fn with_newest(cx: &CommandContext, text: &str) -> Result<String> {
    text.strip_prefix("$bpnum").map_or_else(|| Ok(text.into()), |rest| Ok(format!("{}{rest}", one_number(cx, "")?)))
}

fn set_condition(cx: &mut CommandContext, text: &str) -> Result<()> {
    let text = with_newest(cx, text)?;
    let (number, condition) = syntax::first_word(&text);
    let change = BreakpointChange::Condition((!condition.is_empty()).then(|| condition.into()));
    cx.session.change_breakpoint(syntax::number(number)?, change)?;
    if condition.is_empty() {
        cx.say(format_args!("Breakpoint {number} now unconditional."));
    }
    Ok(())
}

fn ignore(cx: &mut CommandContext, text: &str) -> Result<()> {
    let text = with_newest(cx, text)?;
    let (number, count) = syntax::first_word(&text);
    cx.session.change_breakpoint(syntax::number(number)?, BreakpointChange::Ignore(syntax::number(count)?))?;
    cx.say(format_args!("Will ignore next {count} crossings of breakpoint {number}."));
    Ok(())
}

/// Without a number, it is the newest breakpoint's.
pub fn one_number(cx: &CommandContext, number: &str) -> Result<u32> {
    numbers(cx, number)?.pop().context("There is no breakpoint.")
}

fn add_matching(cx: &mut CommandContext, pattern: &str) -> Result<()> {
    let functions = cx.session.functions(pattern)?;
    ensure!(!functions.is_empty(), "No device function matches {pattern}.");
    functions.into_iter().try_for_each(|site| add(cx, BreakpointRequest::at(LocationSpec::Function(site.function))))
}

fn clear(cx: &mut CommandContext, text: &str) -> Result<()> {
    let location = cx.location(text)?;
    let line = match &location {
        LocationSpec::Here => Some(cx.session.current_line()?),
        LocationSpec::Line { file: None, number } => Some(SourceLine { number: *number, ..cx.session.current_line()? }),
        LocationSpec::Line { .. } => cx.session.find_line(location.clone()).ok(),
        _ => None,
    };
    let is_there = |breakpoint: &Breakpoint| {
        let mut sites = breakpoint.sites.iter().chain(&breakpoint.host_sites);
        breakpoint.request.location == location
            || sites.any(|site| (line.is_some() && site.line == line) || site.function == text)
    };
    let found: Vec<_> = cx.session.breakpoints().into_iter().filter(is_there).collect();
    ensure!(!found.is_empty(), "There is no breakpoint at {}.", if text.is_empty() { "this line" } else { text });
    for Breakpoint { number, .. } in found {
        cx.session.change_breakpoint(number, BreakpointChange::Delete)?;
        cx.say(format_args!("Deleted breakpoint {number}."));
    }
    Ok(())
}

fn save(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (what, path) = syntax::first_word(text);
    if what.is_empty() || !"breakpoints".starts_with(what) || path.is_empty() {
        bail!("Write save breakpoints FILE.");
    }
    let mut script = Vec::new();
    for Breakpoint { number, request, is_enabled, ignored_hits, .. } in cx.session.breakpoints() {
        let location = &request.location;
        script.push(match (location, &request.log) {
            (LocationSpec::Value { reads: false, .. }, _) => format!("watch {location}"),
            (LocationSpec::Value { writes: false, .. }, _) => format!("rwatch {location}"),
            (LocationSpec::Value { .. }, _) => format!("awatch {location}"),
            (_, Some((format, values))) if values.is_empty() => format!("dprintf {location},{format:?}"),
            (_, Some((format, values))) => format!("dprintf {location},{format:?},{values}"),
            _ => format!("{}break {location}", if request.is_temporary { "t" } else { "" }),
        });
        script.extend(request.condition.map(|condition| format!("  condition $bpnum {condition}")));
        script.extend((ignored_hits > 0).then(|| format!("  ignore $bpnum {ignored_hits}")));
        script.extend((!is_enabled).then(|| "  disable $bpnum".into()));
        if let Some(commands) = cx.console.breakpoint_commands.get(&number) {
            script.push("  commands".into());
            script.extend(commands.iter().map(|command| format!("    {command}")));
            script.push("  end".into());
        }
    }
    ensure!(!script.is_empty(), "There is no breakpoint to save.");
    Ok(OutputFile::new(syntax::path(path))?.write(script.join("\n") + "\n")?)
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
