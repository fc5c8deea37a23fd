//! The `set` and `show` commands.

use super::{Completion, ConsoleCommand};
use crate::console::CommandContext;
use crate::syntax;
use anyhow::{Context, Result, bail};
use warpstep_protocol::Settings;

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["set"],
        "SETTING",
        "`var TARGET = VALUE`, `args ARGS`, `history_limit SIZE`, `cuda break_on_launch none|application`, \
         `cuda breakpoint_scope focus|all`, `cuda api_failures ignore|stop`, `cuda device_conditions on|off`, \
         or `cuda capture on|off`.",
        set,
    )
    .complete(Completion::Keywords(keywords)),
    ConsoleCommand::new(&["show"], "cuda or history_limit", "Show the settings.", show),
];

/// A setting of `set cuda`. Each has two values.
struct Switch {
    field: fn(&mut Settings) -> &mut bool,
    /// The words for `false`, which is the default, and for `true`.
    values: [&'static str; 2],
    /// A value of cuda-gdb's, and the one of ours that it stands for.
    synonym: Option<(&'static str, &'static str)>,
}

const SWITCHES: &[(&str, Switch)] = &[
    (
        "break_on_launch",
        Switch {
            field: |settings| &mut settings.breaks_on_launch,
            values: ["none", "application"],
            synonym: Some(("all", "application")),
        },
    ),
    (
        "breakpoint_scope",
        Switch { field: |settings| &mut settings.breaks_for_all_warps, values: ["focus", "all"], synonym: None },
    ),
    (
        "api_failures",
        Switch {
            field: |settings| &mut settings.stops_at_failed_calls,
            values: ["ignore", "stop"],
            synonym: Some(("hide", "ignore")),
        },
    ),
    (
        "device_conditions",
        Switch { field: |settings| &mut settings.keeps_code_unchanged, values: ["on", "off"], synonym: None },
    ),
    ("capture", Switch { field: |settings| &mut settings.captures, values: ["off", "on"], synonym: None }),
];

/// Scripts for gdb often begin with these settings, which ask for what warpstep does anyway.
const IGNORED_GDB_SETTINGS: &[&str] =
    &["pagination off", "confirm off", "breakpoint pending on", "height 0", "width 0", "print pretty off"];

fn keywords(position: usize, arguments: &str) -> Option<Vec<&'static str>> {
    match position {
        1 => Some(vec!["args", "cuda", "var"]),
        2 if arguments.starts_with("cu") => Some(syntax::names(SWITCHES)),
        _ => None,
    }
}

fn set(cx: &mut CommandContext, text: &str) -> Result<()> {
    match syntax::first_word(text) {
        ("var" | "variable", assignment) => cx.session.execute(assignment)?,
        ("args", arguments) => cx.console.program_arguments = Some(syntax::program_arguments(arguments)?),
        ("history_limit", size) => {
            let size = parse_size::Config::new().with_binary().parse_size(size);
            let history_limit = size.context("Write a size, such as 512M or 2G.")?;
            cx.session.change_settings(Settings { history_limit, ..cx.session.settings() })?;
        }
        _ if text.contains('=') => cx.session.execute(text)?,
        _ if IGNORED_GDB_SETTINGS.contains(&text) => {}
        ("cuda" | "cu", rest) => cx.session.change_settings(with_switch(cx.session.settings(), rest)?)?,
        _ => bail!("There is no setting \"{text}\". Try \"help set\"."),
    }
    Ok(())
}

/// Applies the `NAME VALUE` of `set cuda NAME VALUE`.
pub fn with_switch(mut settings: Settings, text: &str) -> Result<Settings> {
    let (name, value) = syntax::first_word(text);
    let (_, switch) = syntax::choose_entry(name, SWITCHES, "cuda setting")?;
    let value = switch.synonym.filter(|&(theirs, _)| theirs == value).map_or(value, |(_, ours)| ours);
    *(switch.field)(&mut settings) = syntax::choose(value, &switch.values, "value")? == switch.values[1];
    Ok(settings)
}

fn show(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (group, name) = syntax::first_word(text);
    if syntax::choose(group, &["cuda", "history_limit"], "group of settings")? == "history_limit" {
        cx.say(format_args!("history_limit: {} bytes", cx.session.settings().history_limit));
        return Ok(());
    }
    let switches = match name {
        "" => SWITCHES,
        _ => std::slice::from_ref(syntax::choose_entry(name, SWITCHES, "cuda setting")?),
    };
    let mut settings = cx.session.settings();
    for (name, switch) in switches {
        cx.say(format_args!("{name}: {}", switch.values[usize::from(*(switch.field)(&mut settings))]));
    }
    Ok(())
}
