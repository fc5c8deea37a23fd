//! Commands that show the values of expressions.

use super::ConsoleCommand;
use crate::console::{AutoDisplay, CommandContext};
use crate::render::NAME;
use crate::syntax;
use anyhow::Result;
use warpstep_protocol::{Derivation, PrintedValue, ThreadRange};

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["print", "p"],
        "[-warp, -block or -ranks] [/F] EXPRESSION",
        "Show a value, for the focus, for each thread of its warp or block, or for each rank. F is one of x o t d u c a f z, or r for raw members.",
        print,
    ),
    ConsoleCommand::new(
        &["call"],
        "EXPRESSION",
        "The same as `print`. A call of a device function changes nothing.",
        print,
    ),
    ConsoleCommand::new(&["why"], "EXPRESSION", "Say what wrote a value, and from which other values.", why),
    ConsoleCommand::new(&["display"], "[/F] [EXPRESSION]", "Show a value at every stop.", display),
    ConsoleCommand::new(&["undisplay"], "[N...]", "Stop showing it.", undisplay),
    ConsoleCommand::new(&["printf"], "\"FORMAT\",VALUES", "Show values as C's printf does.", printf),
];

/// The format may come before an option, or after.
fn print(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (early_format, text) = syntax::slash_format(text);
    // An option needs an expression after it, since `print -warp` alone is the negated variable `warp`.
    let (option, text) = match text.split_once(' ') {
        Some((option @ ("-warp" | "-block" | "-ranks"), rest)) => (Some(option), rest.trim()),
        _ => (None, text),
    };
    let (late_format, text) = syntax::slash_format(text);
    let letter = syntax::format_letter(&[early_format, late_format].concat())?;
    let expression = text.strip_prefix("-- ").unwrap_or(text);
    match option {
        Some("-ranks") => return super::inferiors::print_across(cx, expression, letter),
        Some(option) => return print_across(cx, expression, letter, option == "-block"),
        None => {}
    }
    let PrintedValue { number, value } =
        cx.session.print(if expression.is_empty() { "$" } else { expression }, letter)?;
    cx.say(format_args!("${number} = {value}"));
    Ok(())
}

fn print_across(cx: &CommandContext, expression: &str, letter: Option<char>, whole_block: bool) -> Result<()> {
    for range in cx.session.evaluate_across(expression, letter, whole_block)? {
        let ThreadRange { first, last, count, has_focus, .. } = range;
        let threads = match count {
            1 => format!("thread {}", first.thread),
            _ => format!("threads {}-{}", first.thread, last.thread),
        };
        let elsewhere = range.common.elsewhere.map(|line| format!(" (at {line})")).unwrap_or_default();
        cx.say(format_args!("{} {threads}: {}{elsewhere}", if has_focus { '*' } else { ' ' }, range.common.value));
    }
    Ok(())
}

fn why(cx: &mut CommandContext, expression: &str) -> Result<()> {
    for Derivation { depth, name, value, origin, line } in cx.session.why(expression)? {
        let indent = "  ".repeat(depth);
        let colon = if origin.is_empty() { "" } else { ": " };
        cx.say(format_args!("{indent}{NAME}{name}{NAME:#} = {value}{colon}{origin}"));
        if let Some(line) = line {
            let source = cx.console.sources.text(cx.session, &line);
            cx.say(format_args!("{indent}| {}", source.trim()));
        }
    }
    Ok(())
}

fn display(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (format, expression) = syntax::slash_format(text);
    if expression.is_empty() {
        cx.show_displays();
        return Ok(());
    }
    let display = AutoDisplay { letter: syntax::format_letter(format)?, expression: expression.into() };
    cx.session.check_syntax(expression)?;
    let number = cx.console.last_display_number + 1;
    // Without a frame, the names cannot be looked up yet.
    if cx.session.frame().is_ok() {
        cx.say(cx.display_line(number, &display)?);
    }
    cx.console.last_display_number = number;
    cx.console.displays.insert(number, display);
    Ok(())
}

fn undisplay(cx: &mut CommandContext, list: &str) -> Result<()> {
    let numbers = syntax::numbers(list, cx.console.displays.keys().copied(), "display")?;
    cx.console.displays.retain(|number, _| !numbers.contains(number));
    Ok(())
}

fn printf(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (format, values) = syntax::format_and_values(text)?;
    cx.write(&cx.session.format(&format, &values)?);
    Ok(())
}
