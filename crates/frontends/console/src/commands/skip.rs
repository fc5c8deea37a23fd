//! The `skip` command, which keeps `step` out of code that is of no interest.

use super::{Completion, ConsoleCommand};
use crate::console::CommandContext;
use crate::syntax;
use anyhow::Result;
use warpstep_protocol::Skip;

pub const COMMANDS: &[ConsoleCommand] = &[ConsoleCommand::new(
    &["skip"],
    "[FUNCTION] or file [PATH] or delete [N...]",
    "Keep `step` out of a device function, a file or a directory; by default, the current one.",
    skip,
)
.complete(Completion::Location)];

fn describe(skip: &Skip) -> String {
    match skip {
        Skip::Function(name) => format!("function {}", warpstep_protocol::brief_name(name)),
        Skip::Path(path) => format!("file {path}"),
    }
}

fn skip(cx: &mut CommandContext, text: &str) -> Result<()> {
    let mut settings = cx.session.settings();
    let skip = match text.split_once(' ').map_or((text, ""), |(word, rest)| (word, syntax::unquote(rest.trim()))) {
        ("delete", list) => {
            let numbers = syntax::numbers(list, settings.skipped.keys().copied(), "skip")?;
            settings.skipped.retain(|number, _| !numbers.contains(number));
            return Ok(cx.session.change_settings(settings)?);
        }
        ("file" | "-file" | "-fi", "") => Skip::Path(cx.session.current_line()?.file),
        ("file" | "-file" | "-fi", path) => Skip::Path(path.into()),
        ("" | "function" | "-function" | "-fu", "") => Skip::Function(cx.session.frame()?.site.function),
        ("function" | "-function" | "-fu", name) => Skip::Function(name.into()),
        (option, _) if option.starts_with('-') => {
            anyhow::bail!("`skip` has no {option}. `skip file` takes a directory too.")
        }
        _ => Skip::Function(text.into()),
    };
    let number = settings.skipped.keys().last().map_or(1, |last| last + 1);
    cx.say(format_args!("Skip {number}: {}.", describe(&skip)));
    settings.skipped.insert(number, skip);
    Ok(cx.session.change_settings(settings)?)
}

/// `info skip`.
pub fn list(cx: &mut CommandContext, _: &str) -> Result<()> {
    let skipped = cx.session.settings().skipped;
    if skipped.is_empty() {
        cx.say("Only the toolkit's headers are skipped.");
    }
    skipped.iter().for_each(|(number, skip)| cx.say(format_args!("{number}: {}", describe(skip))));
    Ok(())
}
