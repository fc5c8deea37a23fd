//! The `info` command and its topics.

use super::{Completion, ConsoleCommand, Handler, breakpoints, focus, inferiors, info_code, info_cuda, skip, stack};
use crate::console::CommandContext;
use crate::{coordinates, render, syntax};
use anyhow::Result;

pub const COMMANDS: &[ConsoleCommand] = &[ConsoleCommand::new(
    &["info", "i"],
    "TOPIC",
    "Show `locals`, `args`, `registers`, `breakpoints`, `display`, `skip`, `inferiors`, `threads`, `frame`, `source`, \
     `line [LOCATION]`, `scope [LOCATION]`, `functions [PATTERN]`, or `cuda` and one of \
         `devices`, `contexts`, `sms`, `streams`, `kernels`, `clusters`, `blocks`, `threads`, `warps`, `lanes`, \
         `barriers`, `managed`, `launch trace`, `launch children`.",
    info,
)
.complete(Completion::Keywords(keywords))];

const TOPICS: &[(&str, Handler)] = &[
    ("args", |cx, _| stack::show_variables(cx, true, "")),
    ("breakpoints", breakpoints::list),
    ("cuda", info_cuda::show),
    ("display", displays),
    ("frame", info_code::frame),
    ("functions", info_code::functions),
    ("inferiors", inferiors::list),
    ("line", info_code::line),
    ("locals", |cx, _| stack::show_variables(cx, false, "")),
    ("registers", registers),
    ("scope", info_code::scope),
    ("skip", skip::list),
    ("source", info_code::source),
    ("threads", |cx, _| focus::list_threads(cx)),
];

fn keywords(position: usize, _: &str) -> Option<Vec<&'static str>> {
    Some(match position {
        1 => syntax::names(TOPICS),
        2 => syntax::names(info_cuda::LISTINGS),
        _ => syntax::names(coordinates::OF_FOCUS),
    })
}

fn info(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (topic, arguments) = syntax::first_word(text);
    // These short forms would be ambiguous, and are in every user's fingers.
    let topic = [("l", "locals"), ("f", "frame")]
        .into_iter()
        .find(|(short, _)| *short == topic)
        .map_or(topic, |(_, whole)| whole);
    let (_, handler) = syntax::choose_entry(topic, TOPICS, "info topic")?;
    handler(cx, arguments)
}

fn displays(cx: &mut CommandContext, _: &str) -> Result<()> {
    for (number, display) in &cx.console.displays {
        cx.say(format_args!("{number}: {}", display.expression));
    }
    Ok(())
}

/// Shows the named registers, or all, in hexadecimal and in their natural format.
fn registers(cx: &mut CommandContext, wanted: &str) -> Result<()> {
    let mut names: Vec<String> = wanted.split_whitespace().map(String::from).collect();
    if names.is_empty() {
        names.push("pc".into());
        names.extend(cx.session.register_names()?);
    }
    let mut rows = Vec::new();
    for name in names {
        let expression = format!("${}", name.trim_start_matches(['%', '$']));
        rows.push(vec![name, cx.session.evaluate(&expression, Some('x'))?, cx.session.evaluate(&expression, None)?]);
    }
    cx.say(render::table(&rows));
    Ok(())
}
