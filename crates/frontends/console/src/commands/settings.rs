//! The `set` and `show` commands.

use super::{Completion, ConsoleCommand, running};
use crate::console::CommandContext;
use crate::syntax;
use anyhow::{Context, Result, bail, ensure};
use std::fs::File;
use warpstep_protocol::Settings;

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["set"],
        "SETTING",
        "`var TARGET = VALUE`, `args ARGS`, `history_limit SIZE`, `cuda break_on_launch none|application`, \
         `cuda breakpoint_scope focus|all`, `cuda api_failures ignore|stop`, `cuda device_conditions on|off`, \
         `cuda capture on|off`, `vulkan break_on_frame on|off`, \
         `environment NAME=VALUE`, `substitute-path FROM TO`, `print elements N|unlimited`, \
         `print pretty on|off`, `logging file FILE`, or `logging on|off`.",
        set,
    )
    .complete(Completion::Keywords(keywords)),
    ConsoleCommand::new(
        &["unset"],
        "environment NAME or substitute-path",
        "Remove a variable from the program's environment, or all substitutions.",
        unset,
    ),
    ConsoleCommand::new(
        &["show"],
        "GROUP",
        "Show `cuda`, `history_limit`, `print`, `environment` or `convenience`.",
        show,
    ),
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
    &["pagination off", "confirm off", "breakpoint pending on", "height 0", "width 0"];

fn keywords(position: usize, arguments: &str) -> Option<Vec<&'static str>> {
    match position {
        1 => Some(vec!["args", "cuda", "environment", "logging", "print", "substitute-path", "var", "vulkan"]),
        2 if arguments.starts_with("cu") => Some(syntax::names(SWITCHES)),
        _ => None,
    }
}

fn set(cx: &mut CommandContext, text: &str) -> Result<()> {
    match syntax::first_word(text) {
        ("var" | "variable", assignment) => cx.session.execute(assignment)?,
        ("args", arguments) => running::set_arguments(cx, arguments)?,
        ("environment" | "env", rest) if !rest.starts_with('=') => {
            let (name, value) = rest.split_once(['=', ' ']).unwrap_or((rest, ""));
            let is_spaced = rest[name.len()..].starts_with(' ');
            let value = value.trim_start();
            let value = value.strip_prefix('=').filter(|_| is_spaced).unwrap_or(value).trim_start();
            change_environment(cx, name, Some(value.into()))?;
        }
        ("substitute-path", rest) => {
            let [from, to] = syntax::words(rest)[..] else { bail!("Write set substitute-path FROM TO.") };
            cx.console.sources.substitute(syntax::unquote(from).into(), syntax::path(to));
        }
        ("print", rest) if !rest.contains('=') => {
            cx.session.change_settings(with_print_setting(cx.session.settings(), rest)?)?
        }
        ("logging", rest) if !rest.starts_with('=') => set_logging(cx, rest)?,
        ("history_limit", size) => {
            let size = parse_size::Config::new().with_binary().parse_size(size);
            let history_limit = size.context("Write a size, such as 512M or 2G.")?;
            cx.session.change_settings(Settings { history_limit, ..cx.session.settings() })?;
        }
        _ if text.contains('=') || text.contains("++") || text.contains("--") => cx.session.execute(text)?,
        _ if IGNORED_GDB_SETTINGS.contains(&text) => {}
        ("cuda" | "cu", rest) => cx.session.change_settings(with_switch(cx.session.settings(), rest)?)?,
        ("vulkan", rest) => {
            let (name, value) = syntax::first_word(rest);
            syntax::choose(name, &["break_on_frame"], "setting")?;
            let breaks_on_frames = is_on(value)?;
            cx.session.change_settings(Settings { breaks_on_frames, ..cx.session.settings() })?
        }
        _ => bail!("There is no setting \"{text}\". Try \"help set\"."),
    }
    Ok(())
}

fn unset(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (group, name) = syntax::first_word(text);
    if syntax::choose(group, &["environment", "substitute-path"], "setting")? == "environment" {
        return change_environment(cx, name, None);
    }
    cx.console.sources.forget_substitutions();
    Ok(())
}

fn change_environment(cx: &mut CommandContext, name: &str, value: Option<String>) -> Result<()> {
    ensure!(!name.is_empty(), "Give the name of an environment variable.");
    let mut settings = cx.session.settings();
    settings.environment.insert(name.into(), value);
    Ok(cx.session.change_settings(settings)?)
}

/// As in gdb, no value means on.
fn is_on(value: &str) -> Result<bool> {
    Ok(value.is_empty() || ["on", "1"].contains(&syntax::choose(value, &["on", "off", "1", "0"], "value")?))
}

fn with_print_setting(mut settings: Settings, text: &str) -> Result<Settings> {
    let (name, value) = syntax::first_word(text);
    match (syntax::choose(name, &["elements", "pretty"], "print setting")?, value) {
        ("pretty", _) => settings.is_pretty = is_on(value)?,
        (_, "0" | "unlimited") => settings.max_elements = usize::MAX,
        _ => settings.max_elements = syntax::number(value)?,
    }
    Ok(settings)
}

fn set_logging(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (name, value) = syntax::first_word(text);
    let is_enabled = match syntax::choose(name, &["enabled", "file", "off", "on"], "logging setting")? {
        "file" => {
            ensure!(!value.is_empty(), "Give the log's name.");
            cx.console.log_path = syntax::path(value);
            cx.console.log.is_some()
        }
        "enabled" => is_on(value)?,
        name => name == "on",
    };
    let path = &cx.console.log_path;
    let open = || {
        File::options().create(true).append(true).open(path).with_context(|| format!("cannot open {}", path.display()))
    };
    cx.console.log = is_enabled.then(open).transpose()?;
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
    let settings = cx.session.settings();
    match syntax::choose(group, &["convenience", "cuda", "environment", "history_limit", "print"], "group of settings")?
    {
        "history_limit" => cx.say(format_args!("history_limit: {} bytes", settings.history_limit)),
        "print" => {
            let elements = if settings.max_elements == usize::MAX {
                "unlimited".into()
            } else {
                settings.max_elements.to_string()
            };
            cx.say(format_args!("elements: {elements}\npretty: {}", if settings.is_pretty { "on" } else { "off" }));
        }
        "environment" if settings.environment.is_empty() => cx.say("The program's environment is unchanged."),
        "environment" => settings.environment.iter().for_each(|(name, value)| match value {
            Some(value) => cx.say(format_args!("{name}={value}")),
            None => cx.say(format_args!("{name} is removed")),
        }),
        "convenience" => cx
            .session
            .convenience_variables()?
            .iter()
            .for_each(|own| cx.say(format_args!("${} = {}", own.name, own.value))),
        _ => return show_switches(cx, name),
    }
    Ok(())
}

fn show_switches(cx: &mut CommandContext, name: &str) -> Result<()> {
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
