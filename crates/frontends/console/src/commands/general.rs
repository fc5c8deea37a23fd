//! Commands for scripts, help and leaving, and the one that passes a command to gdb.

use super::execute::execute;
use super::{Completion, ConsoleCommand, ProgramControl, TOPICS, find, names};
use crate::console::CommandContext;
use crate::{render, syntax};
use anyhow::{Context, Result, ensure};

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["gdb"],
        "COMMAND",
        "Have gdb look at the host, as in `gdb x/4x p` or `gdb info registers`.",
        gdb,
    ),
    ConsoleCommand::new(&["source"], "FILE", "Run the commands in a file.", source).control(ProgramControl::RunsScript),
    ConsoleCommand::new(&["echo"], "TEXT", "Show text; \\n ends a line.", echo),
    ConsoleCommand::new(&["help", "h"], "[COMMAND]", "Describe the commands.", help)
        .complete(Completion::Keywords(|position, _| (position == 1).then(names))),
    ConsoleCommand::new(&["quit", "q", "exit"], "[STATUS]", "End the program and leave.", quit),
];

/// How deeply scripts may `source` each other.
const MAX_SCRIPT_DEPTH: usize = 16;

fn gdb(cx: &mut CommandContext, command: &str) -> Result<()> {
    let output = cx.session.ask_gdb(command)?;
    cx.say(output.trim_end());
    Ok(())
}

/// The first error ends the script.
fn source(cx: &mut CommandContext, path: &str) -> Result<()> {
    let path = syntax::unquote(path);
    let lines = (cx.console.services.read_script)(path.as_ref())?;
    ensure!(cx.console.script_depth < MAX_SCRIPT_DEPTH, "scripts source each other more than {MAX_SCRIPT_DEPTH} deep");
    cx.console.script_depth += 1;
    let mut numbered = lines.iter().zip(1..);
    let result = numbered.try_for_each(|(line, number)| execute(cx, line).with_context(|| format!("{path}:{number}")));
    cx.console.script_depth -= 1;
    ensure!(cx.console.reading_commands_for.take().is_none(), "{path}: `commands` has no `end`.");
    result
}

fn echo(cx: &mut CommandContext, text: &str) -> Result<()> {
    cx.write(&syntax::unescape(text, None).0);
    Ok(())
}

fn help(cx: &mut CommandContext, name: &str) -> Result<()> {
    if name.is_empty() {
        for (topic, lists) in TOPICS {
            let row = |command: &ConsoleCommand| vec![format!("  {:14}", command.name()), command.summary.into()];
            let rows: Vec<_> = lists.iter().copied().flatten().map(row).collect();
            cx.say(format_args!("{topic}:\n{}", render::table(&rows)));
        }
        cx.say("`help COMMAND` gives its arguments. Any unique beginning of a name will do.");
        return Ok(());
    }
    let command = find(syntax::first_word(name).0)?;
    cx.say(format_args!("{}\n{}", command.synopsis(), command.summary));
    if command.names.len() > 1 {
        cx.say(format_args!("Also: {}.", command.aliases()));
    }
    Ok(())
}

fn quit(cx: &mut CommandContext, status: &str) -> Result<()> {
    cx.console.exit_code = Some(syntax::number_or(status, 0)?);
    Ok(())
}
