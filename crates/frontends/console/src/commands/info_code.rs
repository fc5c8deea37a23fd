//! The topics of `info` that describe the program's code: `frame`, `functions`, `line`, `scope` and `source`.

use super::stack;
use crate::console::CommandContext;
use anyhow::{Context, Result};
use warpstep_protocol::{AssemblyLanguage, LocationSpec, NamedValue, StackFrame};

/// This is where a function's name is shown whole.
pub fn frame(cx: &mut CommandContext, _: &str) -> Result<()> {
    let StackFrame { index, site, is_inlined, .. } = cx.session.frame()?;
    let line = site.line.map(|line| format!(", {}:{}", line.file, line.number)).unwrap_or_default();
    cx.say(format_args!("Frame {index} at {}{line}\n in {}", site.pc, site.function));
    if let Some(caller) = cx.session.backtrace(index + 1..index + 2)?.first() {
        cx.say(format_args!(" {} {}", if is_inlined { "inlined into" } else { "called by" }, caller.site));
    }
    // Code that was built without -G has no variables.
    stack::show_variables(cx, true, " ").or(Ok(()))
}

pub fn functions(cx: &mut CommandContext, pattern: &str) -> Result<()> {
    let functions = cx.session.functions(pattern)?;
    if functions.is_empty() {
        cx.say("No device function matches.");
    }
    functions.iter().for_each(|site| cx.say(site));
    Ok(())
}

pub fn line(cx: &mut CommandContext, text: &str) -> Result<()> {
    let location = cx.location(text)?;
    let line = if location == LocationSpec::Here {
        cx.session.current_line()?
    } else {
        cx.session.find_line(location.clone())?
    };
    let function = cx.session.disassemble(location, AssemblyLanguage::Native)?;
    let own: Vec<_> = function.iter().filter(|instruction| instruction.line.as_ref() == Some(&line)).collect();
    let name = format!("Line {} of \"{}\"", line.number, line.file_name());
    match own.first().zip(own.last()) {
        Some((first, last)) => cx.say(format_args!("{name} starts at {} and ends at {}.", first.pc, last.pc.plus(1))),
        None => cx.say(format_args!("{name} has no code.")),
    }
    Ok(())
}

pub fn scope(cx: &mut CommandContext, text: &str) -> Result<()> {
    let variables = cx.session.scope(cx.location(text)?)?;
    if variables.is_empty() {
        cx.say("No variables are known there.");
    }
    variables.iter().for_each(|NamedValue { name, value }| cx.say(format_args!("{name}: {value}")));
    Ok(())
}

pub fn source(cx: &mut CommandContext, _: &str) -> Result<()> {
    let file = cx.session.current_line()?.file;
    cx.say(format_args!("Current source file is {file}"));
    let path = cx.console.sources.locate(&file);
    let count = cx.console.sources.file(cx.session, &file).map_err(Clone::clone).context("It cannot be read")?.len();
    cx.say(format_args!("Located in {path}\nContains {count} lines."));
    Ok(())
}
