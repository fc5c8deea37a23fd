//! Commands that go through long stretches of memory: `dump` saves one, and `find` searches one.

use super::ConsoleCommand;
use crate::console::CommandContext;
use crate::syntax;
use anyhow::{Context, Result, bail, ensure};
use std::io::Write;
use std::ops::{ControlFlow, Range};
use warpstep_protocol::{MemoryExtent, NumberEncoding};
use warpstep_user_files::OutputFile;

pub const COMMANDS: &[ConsoleCommand] = &[
    ConsoleCommand::new(
        &["dump"],
        "[binary] memory FILE START END or value FILE EXPRESSION",
        "Save memory or a value. In a FILE that ends in .npy, an array is saved for NumPy.",
        dump,
    ),
    ConsoleCommand::new(
        &["find"],
        "[/NU] START, END or +LENGTH, VALUES",
        "Search memory for the first N places that hold the values, each of size U.",
        find,
    ),
];

/// This is as much as one read returns. It is a multiple of each number's size.
const CHUNK_BYTES: u64 = 1 << 20;
/// NumPy wants the data to begin at a multiple of this.
const NPY_ALIGNMENT: usize = 64;

/// Gives `visit` each piece of the memory, with its address. It fails at the first byte that cannot be read.
fn read(
    cx: &CommandContext,
    range: Range<u64>,
    mut visit: impl FnMut(u64, &[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    for start in range.clone().step_by(CHUNK_BYTES as usize) {
        let size = (range.end - start).min(CHUNK_BYTES) as usize;
        let bytes = cx.session.read_memory(start, size)?;
        if visit(start, &bytes)?.is_break() {
            break;
        }
        ensure!(bytes.len() == size, "cannot access memory at address {:#x}", start + bytes.len() as u64);
    }
    Ok(())
}

/// Makes the header of version 1.0 of NumPy's format. NumPy has no bfloat16, so that is saved as float32.
fn npy_header(extent: &MemoryExtent) -> Result<Vec<u8>> {
    let (kind, size) = match extent.element_type {
        Some(NumberEncoding::Bool) => ('b', 1),
        Some(NumberEncoding::Signed) => ('i', extent.element_size),
        Some(NumberEncoding::Unsigned) => ('u', extent.element_size),
        Some(NumberEncoding::Float) => ('f', extent.element_size),
        Some(NumberEncoding::BrainFloat) => ('f', 4),
        None => {
            bail!("A .npy file holds numbers of a type that NumPy has. For a pointer, give a length, as in p[0]@100.")
        }
    };
    let shape: String = extent.shape.iter().map(|length| format!("{length}, ")).collect();
    let fields = format!("{{'descr': '<{kind}{size}', 'fortran_order': False, 'shape': ({shape}), }}");
    let magic = b"\x93NUMPY\x01\x00";
    let before = magic.len() + size_of::<u16>();
    let length = (before + fields.len() + 1).next_multiple_of(NPY_ALIGNMENT) - before;
    Ok([&magic[..], &u16::try_from(length)?.to_le_bytes(), format!("{fields:0$}\n", length - 1).as_bytes()].concat())
}

fn dump(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (kind, rest) = syntax::first_word(text.strip_prefix("binary").unwrap_or(text));
    let kind = syntax::choose(kind, &["memory", "value"], "kind of dump")?;
    let words = syntax::words(rest);
    let extent = match (kind, &words[..]) {
        ("memory", [_, start, end]) => {
            let (address, end) = (cx.session.address(start)?, cx.session.address(end)?);
            let length = end.checked_sub(address).context("The end lies before the start.")?;
            MemoryExtent { address, shape: vec![length], element_size: 1, element_type: Some(NumberEncoding::Unsigned) }
        }
        ("value", [path, _, ..]) => cx.session.extent(rest[path.len()..].trim())?,
        _ => bail!("Write dump memory FILE START END, or dump value FILE EXPRESSION."),
    };
    let output = OutputFile::new(syntax::path(words[0]))?;
    let is_npy = output.path().extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    let header = if is_npy { npy_header(&extent)? } else { Vec::new() };
    let widens = is_npy && extent.element_type == Some(NumberEncoding::BrainFloat);
    let size = extent.shape.iter().fold(extent.element_size, |size, &length| size.saturating_mul(length));
    let staged = output.begin()?;
    let write = |bytes: &[u8]| staged.file().write_all(bytes).map_err(|error| output.explain(error));
    write(&header)?;
    read(cx, extent.address..extent.address.saturating_add(size), |_, bytes| {
        match widens {
            true => write(&bytes.chunks_exact(2).flat_map(|half| [0, 0, half[0], half[1]]).collect::<Vec<u8>>())?,
            false => write(bytes)?,
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(staged.commit()?)
}

/// As in gdb, a string comes with the zero that ends it, and a number has the size of its type unless one is given.
fn bytes_of(cx: &CommandContext, value: &str, size: Option<usize>) -> Result<Vec<u8>> {
    if let Some(string) = value.strip_prefix('"') {
        return Ok((syntax::unescape(string, Some('"')).0 + "\0").into_bytes());
    }
    let evaluate = |text: String, letter| cx.session.evaluate(&text, letter);
    match (cx.session.type_of(value, true)?.trim_start_matches("const "), size) {
        ("float", None | Some(4)) | ("double", Some(4)) => {
            Ok(syntax::number::<f32>(&evaluate(value.into(), None)?)?.to_le_bytes().into())
        }
        ("double", None | Some(8)) => Ok(syntax::number::<f64>(&evaluate(value.into(), None)?)?.to_le_bytes().into()),
        (name, _) if ["float", "double", "half"].iter().any(|word| name.contains(word)) && !name.contains('*') => {
            bail!("Search for this {name} by its bits, as in `find /h START, END, 0x3c00`.")
        }
        _ => {
            let size = size.map_or_else(|| syntax::number(&evaluate(format!("sizeof({value})"), Some('u'))?), Ok)?;
            let bits: u64 = syntax::number(&evaluate(format!("(unsigned long)({value})"), Some('u'))?)?;
            Ok(bits.to_le_bytes().into_iter().take(size).collect())
        }
    }
}

fn find(cx: &mut CommandContext, text: &str) -> Result<()> {
    let (first_format, text) = syntax::slash_format(text);
    let (second_format, text) = syntax::slash_format(text);
    let format = [first_format, second_format].concat();
    let size = format.chars().find_map(|letter| "bhwg".find(letter)).map(|power| 1 << power);
    let wanted = syntax::number_or(format.trim_matches(['b', 'h', 'w', 'g']), u64::MAX)?;
    let [start, end, ref values @ ..] = syntax::split_outside(text, |character| character == ',')[..] else {
        bail!("Write find START, END, VALUES or find START, +LENGTH, VALUES.")
    };
    let start = cx.session.address(start)?;
    let end = match end.strip_prefix('+') {
        Some(length) => start.saturating_add(cx.session.address(length)?),
        None => cx.session.address(end)?.saturating_add(1),
    };
    let pattern = values.iter().map(|value| bytes_of(cx, value, size)).collect::<Result<Vec<_>>>()?.concat();
    ensure!(!pattern.is_empty(), "Give the values to search for.");
    let (mut window, mut count) = (Vec::new(), 0);
    read(cx, start..end, |address, bytes| {
        // A match may begin in the piece before, and matches may overlap.
        window.drain(..window.len().saturating_sub(pattern.len() - 1));
        let base = address - window.len() as u64;
        window.extend(bytes);
        let mut from = 0;
        while let Some(at) = memchr::memmem::find(&window[from..], &pattern).filter(|_| count < wanted) {
            cx.say(format_args!("{:#x}", base + (from + at) as u64));
            (from, count) = (from + at + 1, count + 1);
        }
        Ok(if count < wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    match count {
        0 => cx.say("Pattern not found."),
        1 => cx.say("1 pattern found."),
        _ => cx.say(format_args!("{count} patterns found.")),
    }
    Ok(())
}
