//! Commands for help and leaving, and the one that passes a command to gdb.

use super::{Completion, ConsoleCommand, TOPICS, find, names};
use crate::console::CommandContext;
use crate::{render, syntax};
use anyhow::Result;

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["gdb"],
        "COMMAND",
        "Have gdb look at the host, as in `gdb x/4x p` or `gdb info registers`.",
        gdb,
    ),
    ConsoleCommand::new(&["help", "h"], "[COMMAND]", "Describe the commands.", help)
        .complete(Completion::Keywords(|position, _| (position == 1).then(names))),
    ConsoleCommand::new(&["quit", "q", "exit"], "[STATUS]", "End the program and leave.", quit),
];

fn gdb(cx: &mut CommandContext, command: &str) -> Result<()> {
    let output = cx.session.ask_gdb(command)?;
    cx.say(output.trim_end());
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
