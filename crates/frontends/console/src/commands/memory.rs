//! The `x` command, which examines memory.

use super::{ConsoleCommand, Repetition};
use crate::console::CommandContext;
use crate::syntax;
use anyhow::{Context, Result, ensure};
use warpstep_protocol::MemoryFormat;

pub const COMMANDS: &[ConsoleCommand] = &[ConsoleCommand::new(
    &["x"],
    "[/NFU] [ADDRESS]",
    "Show N units of memory in format F (also s and i), each of size U: b h w g.",
    examine,
)
.repeat(Repetition::NameOnly)];

/// The letters for units of 1, 2, 4 and 8 bytes.
const SIZE_LETTERS: &str = "bhwg";
const BYTES_PER_ROW: u8 = 16;
const MAX_UNITS_PER_ROW: u8 = 8;

/// Parses the `NFU` of `x/NFU`. As in gdb, the format and the size default to those used last.
pub fn parse_format(text: &str, last: MemoryFormat) -> Result<MemoryFormat> {
    let letters = text.trim_start_matches(|character: char| character.is_ascii_digit());
    let count = syntax::number_or(&text[..text.len() - letters.len()], 1)?;
    let letter = letters.chars().rfind(|&letter| !SIZE_LETTERS.contains(letter)).unwrap_or(last.letter);
    let size = match (letters.chars().find_map(|letter| SIZE_LETTERS.find(letter)), letter) {
        (Some(power), _) => 1 << power,
        (None, 'c') => 1,
        (None, 'a') => 8,
        (None, 'f') => last.size.max(4),
        (None, _) => last.size,
    };
    Ok(MemoryFormat { count, letter, size, ..last })
}

fn examine(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (format, expression) = syntax::slash_format(text);
    let mut format = parse_format(format, cx.console.memory_format)?;
    if text.is_empty() {
        format.count = cx.console.memory_format.count;
    }
    let address = match expression {
        "" => cx.console.next_examined_address.context("Give an address.")?,
        _ => cx.session.address(expression)?,
    };
    if !expression.is_empty() && format.letter == 'f' && format.size == 2 {
        let pointee = cx.session.type_of(&format!("*({expression})"), true);
        format.is_bfloat = pointee.is_ok_and(|name| name.contains("bfloat16"));
    }
    let (end, is_complete) = if format.letter == 'i' {
        let (lines, end) = cx.instruction_lines(address, format.count as usize)?;
        cx.say(lines);
        (end, true)
    } else {
        let (values, end) = cx.session.examine(address, format)?;
        show_rows(cx, &values, format);
        (end, values.len() as u64 >= format.count)
    };
    cx.console.next_examined_address = Some(end);
    cx.console.memory_format = format;
    ensure!(is_complete, "cannot access memory at address {end:#x}");
    Ok(())
}

/// Each value comes with its address.
fn show_rows(cx: &CommandContext, values: &[(u64, String)], format: MemoryFormat) {
    let per_row = if format.letter == 's' { 1 } else { (BYTES_PER_ROW / format.size).min(MAX_UNITS_PER_ROW) };
    for row in values.chunks(per_row.into()) {
        let cells: Vec<&str> = row.iter().map(|(_, text)| text.as_str()).collect();
        cx.say(format_args!("{:#x}:\t{}", row[0].0, cells.join("\t")));
    }
}
