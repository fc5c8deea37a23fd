//! Commands for a program of several processes.

use super::ConsoleCommand;
use crate::console::CommandContext;
use crate::{render, syntax};
use anyhow::{Context, Result};
use warpstep_protocol::{Error, InferiorInfo};

pub const COMMANDS: &[ConsoleCommand] = &[ConsoleCommand::new(
    &["inferior"],
    "[N or rank R]",
    "Go to a process, by its number in `info inferiors` or by its rank.",
    select,
)];

fn describe(info: &InferiorInfo) -> String {
    let machine = info.machine.as_ref().map(|machine| format!(", on {machine}")).unwrap_or_default();
    info.process.map_or("no process".into(), |process| format!("{process}{machine}"))
}

fn select(cx: &mut CommandContext, text: &str) -> Result<()> {
    let all = cx.session.inferiors()?;
    let number = match syntax::first_word(text) {
        ("", _) => all.iter().find(|info| info.is_selected).context("No process is selected.")?.number,
        ("rank", rank) => {
            let rank = syntax::number(rank)?;
            let found = all.iter().find(|info| info.rank() == Some(rank));
            found.with_context(|| format!("No process has rank {rank}; `info inferiors` lists them."))?.number
        }
        _ => syntax::number(text)?,
    };
    cx.session.select_inferior(number, true)?;
    let verb = if text.is_empty() { "Current inferior is" } else { "Switching to inferior" };
    for info in cx.session.inferiors()?.iter().filter(|info| info.is_selected) {
        cx.console.is_in_past = info.is_past;
        cx.say(format_args!("[{verb} {number} [{}] ({})]", describe(info), info.executable));
    }
    if let Ok(frame) = cx.session.frame() {
        cx.show_selected_frame(&frame, &render::frame_number(frame.index));
    }
    Ok(())
}

/// `info inferiors`.
pub fn list(cx: &mut CommandContext, _: &str) -> Result<()> {
    let mut rows = vec![["", "Num", "Description", "Executable", "Where"].map(String::from).to_vec()];
    for info in cx.session.inferiors()? {
        let site = info.site.as_ref().or(info.host_threads.first().map(|thread| &thread.site));
        let place = site.map(ToString::to_string).unwrap_or_default();
        let mark = render::selection_mark(info.is_selected);
        rows.push(vec![mark, info.number.to_string(), describe(&info), info.executable, place]);
    }
    cx.say(render::table(&rows));
    Ok(())
}

/// `print -ranks`, which shows each value once, with the ranks that have it.
pub fn print_across(cx: &mut CommandContext, expression: &str, letter: Option<char>) -> Result<()> {
    let mut values = cx.session.evaluate_in_ranks(expression, letter)?;
    if let [(_, Err(error)), ..] = &values[..]
        && values.iter().all(|(_, value)| value.is_err())
    {
        return Err(error.clone().into());
    }
    values.sort_by_key(|(info, _)| (info.rank(), info.number));
    let line_of = |info: &InferiorInfo| info.site.as_ref().and_then(|site| site.line.clone());
    let own_line = values.iter().find(|(info, _)| info.is_selected).and_then(|(info, _)| line_of(info));
    let mut groups: Vec<(String, Vec<InferiorInfo>)> = Vec::new();
    for (info, value) in values {
        let elsewhere = line_of(&info).filter(|line| value.is_ok() && Some(line) != own_line.as_ref());
        let text = value.unwrap_or_else(|Error(why)| format!("<{why}>"))
            + &elsewhere.map(|line| format!(" (at {line})")).unwrap_or_default();
        match groups.iter_mut().find(|(other, _)| *other == text) {
            Some((_, members)) => members.push(info),
            None => groups.push((text, vec![info])),
        }
    }
    for (text, members) in groups {
        let mark = if members.iter().any(|info| info.is_selected) { '*' } else { ' ' };
        let names = match members.iter().map(InferiorInfo::rank).collect() {
            Some(ranks) => render::numbered("rank", "ranks", ranks),
            None => render::numbered("inferior", "inferiors", members.iter().map(|info| info.number).collect()),
        };
        cx.say(format_args!("{mark} {names}: {text}"));
    }
    Ok(())
}
