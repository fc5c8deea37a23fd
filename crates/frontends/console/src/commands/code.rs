//! Commands that show the program's types, source lines and instructions.

use super::{Completion, ConsoleCommand, Repetition};
use crate::console::CommandContext;
use crate::{render, syntax};
use anyhow::{Result, ensure};
use warpstep_protocol::{AssemblyLanguage, LocationSpec, Pc, SourceLine};

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(&["ptype"], "EXPRESSION or TYPE", "Show a type with its members.", |cx, text| {
        show_type(cx, text, true)
    }),
    ConsoleCommand::new(&["whatis"], "EXPRESSION or TYPE", "Show a type's name.", |cx, text| {
        show_type(cx, text, false)
    }),
    ConsoleCommand::new(&["list", "l"], "[LOCATION or FIRST,LAST]", "Show source lines.", list)
        .repeat(Repetition::NameOnly)
        .complete(Completion::Location),
    ConsoleCommand::new(
        &["disassemble"],
        "[-sass or -ptx or -both] [LOCATION]",
        "Show a function's instructions beside its source.",
        disassemble,
    )
    .complete(Completion::Location),
    ConsoleCommand::new(
        &["directory", "dir"],
        "[DIRECTORY]",
        "Look there for source files that have moved. Alone, forget such directories.",
        directory,
    ),
];

const LINES_LISTED: u32 = 10;
const LANGUAGES: &[(&str, AssemblyLanguage)] =
    &[("-sass", AssemblyLanguage::Sass), ("-ptx", AssemblyLanguage::Ptx), ("-both", AssemblyLanguage::Both)];

fn directory(cx: &mut CommandContext, text: &str) -> Result<()> {
    let directory = (!text.is_empty()).then(|| syntax::path(text));
    ensure!(directory.as_ref().is_none_or(|path| path.is_dir()), "{text} is not a directory.");
    cx.console.sources.search(directory);
    Ok(())
}

fn show_type(cx: &mut CommandContext, text: &str, with_members: bool) -> Result<()> {
    cx.say(format_args!("type = {}", cx.session.type_of(text, with_members)?));
    Ok(())
}

fn list(cx: &mut CommandContext, text: &str) -> Result<()> {
    let centre_on = |line: SourceLine| SourceLine { number: line.number.saturating_sub(LINES_LISTED / 2), ..line };
    let range = text.rsplit_once(',').filter(|(_, last)| last.trim().chars().all(|digit| digit.is_ascii_digit()));
    let first = match (range, &cx.console.next_listed_line) {
        (Some((first, _)), _) => cx.session.find_line(cx.location(first)?)?,
        (None, Some(next)) if text.is_empty() => next.clone(),
        _ if text.is_empty() => centre_on(cx.session.current_line()?),
        _ => centre_on(cx.session.find_line(cx.location(text)?)?),
    };
    let start = first.number.max(1);
    let last = syntax::number_or(range.map_or("", |(_, last)| last.trim()), start.saturating_add(LINES_LISTED - 1))?;
    let lines = cx.console.sources.file(cx.session, &first.file).map_err(Clone::clone)?;
    let length = lines.len();
    ensure!(
        start as usize <= length,
        "Line number {start} out of range; \"{}\" has {length} lines.",
        first.file_name()
    );
    let wanted = lines.iter().zip(1..=last).skip(start as usize - 1);
    let text: String = wanted.map(|(line, number)| render::numbered_line(number, line) + "\n").collect();
    cx.write(&text);
    cx.console.next_listed_line = Some(SourceLine { number: last.saturating_add(1), ..first });
    Ok(())
}

fn disassemble(cx: &mut CommandContext, text: &str) -> Result<()> {
    // gdb's `/s` and `/m` ask for source lines, which are always shown.
    let (_, text) = syntax::slash_format(text);
    let (language, text) = match syntax::first_word(text) {
        (option, rest) if option.starts_with('-') => (syntax::choose_entry(option, LANGUAGES, "option")?.1, rest),
        _ => (AssemblyLanguage::Native, text),
    };
    let is_address = text.starts_with('$') || text.starts_with("0x");
    let location = if is_address { LocationSpec::Address(Pc(cx.session.address(text)?)) } else { cx.location(text)? };
    let mut shown_line = None;
    for instruction in cx.session.disassemble(location, language)? {
        if let Some(line) = instruction.line.as_ref().filter(|&line| shown_line.as_ref() != Some(line)) {
            if shown_line.replace(line.clone()).is_none_or(|before| before.file != line.file) {
                cx.say(format_args!("{}:", line.file_name()));
            }
            let source = cx.console.sources.numbered_line(cx.session, line);
            cx.say(source);
        }
        for label in &instruction.labels {
            cx.say(format_args!("   {label}:"));
        }
        cx.say(render::instruction(&instruction));
    }
    Ok(())
}
