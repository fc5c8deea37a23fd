//! Text for the terminal. Colour is dropped where the output is not one, or `NO_COLOR` is set.

use anstyle::{AnsiColor, Style};
use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;
use warpstep_engine::data::{FaultReport, Focus, Frame, SourceLine, Variable};
use warpstep_remote_session::Debugger;

#[allow(unused_imports)]
pub use crate::exit_status::FAILURE;

pub const FUNCTION: Style = AnsiColor::Yellow.on_default();
pub const FILE: Style = AnsiColor::Green.on_default();
pub const NAME: Style = AnsiColor::Cyan.on_default();
pub const ALARM: Style = AnsiColor::Red.on_default().bold();

thread_local! {
    static CAPTURED: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Also returns what it would have written, without colour.
pub fn capture<T>(action: impl FnOnce() -> T) -> (T, String) {
    CAPTURED.set(Some(String::new()));
    let result = action();
    (result, anstream::adapter::strip_str(&CAPTURED.take().unwrap_or_default()).to_string())
}

/// The first write to standard output or standard error that failed.
static FAILED_WRITE: OnceLock<String> = OnceLock::new();

/// A reader that has gone away, as with `| head`, is no reason to fail.
fn note_failure(stream: &str, result: io::Result<()>) {
    if let Some(error) = result.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        FAILED_WRITE.get_or_init(|| format!("cannot write {stream}: {error}"));
    }
}

pub fn failed_write() -> Option<&'static str> {
    FAILED_WRITE.get().map(String::as_str)
}

pub fn write(text: impl Display) {
    if CAPTURED.with_borrow_mut(|captured| captured.as_mut().map(|captured| *captured += &text.to_string())).is_none() {
        let mut out = anstream::stdout().lock();
        note_failure("standard output", write!(out, "{text}").and_then(|()| out.flush()));
    }
}

pub fn say(text: impl Display) {
    write(format_args!("{text}\n"));
}

pub fn say_error(text: impl Display) {
    note_failure("standard error", anstream::stderr().write_all(format!("{text}\n").as_bytes()));
}

/// For messages that may appear among the program's own.
pub fn complain(text: impl Display) {
    say_error(format_args!("warpstep: {text}"));
}

pub fn signal(number: i32) -> String {
    signal_hook::low_level::signal_name(number).map_or_else(|| format!("signal {number}"), String::from)
}

pub fn fault(report: &FaultReport) -> String {
    let FaultReport { title, culprit, details, .. } = report;
    let details: String = details.iter().map(|detail| format!("\n  {detail}")).collect();
    let culprit =
        culprit.as_ref().map(|(kernel, thread)| format!(" in kernel {FUNCTION}{kernel}{FUNCTION:#}, {thread}"));
    format!("{ALARM}{title}{ALARM:#}{}{details}", culprit.unwrap_or_default())
}

pub fn focus(Focus { launch, thread, lane }: &Focus) -> String {
    let place = format!("device {}, sm {}, warp {}, lane {}", launch.device, lane.warp.sm, lane.warp.slot, lane.index);
    format!("kernel {}, grid {}, {thread}, {place}", launch.number, launch.grid_id)
}

pub fn arguments(arguments: &[Variable]) -> String {
    arguments
        .iter()
        .map(|Variable { name, value }| format!("{NAME}{name}{NAME:#}={value}"))
        .collect::<Vec<_>>()
        .join(", ")
}

pub fn frame(frame: &Frame) -> String {
    let call = format!("{FUNCTION}{}{FUNCTION:#} ({})", frame.site.function, arguments(&frame.arguments));
    let inlined = if frame.is_inlined { " [inlined]" } else { "" };
    match &frame.site.line {
        Some(line) => format!("{call} at {FILE}{}{FILE:#}:{}{inlined}", line.file_name(), line.number),
        None => format!("{} in {call}{inlined}", frame.site.pc),
    }
}

/// Columns as wide as their widest cell. The first row is the heading.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$} ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_string()).collect::<Vec<_>>().join("\n")
}

/// Source files, each read once.
#[derive(Default)]
pub struct Sources(HashMap<String, Result<Vec<String>, String>>);

impl Sources {
    pub fn file(&mut self, session: &dyn Debugger, file: &str) -> Result<&[String], &str> {
        let read = || {
            let (lines, is_newer) = session.source(file).map_err(|error| error.0)?;
            if is_newer {
                complain(format_args!("{file} is newer than the program, so its lines may not match"));
            }
            Ok(lines)
        };
        self.0.entry(file.into()).or_insert_with(read).as_deref().map_err(String::as_str)
    }

    pub fn line(&mut self, session: &dyn Debugger, line: &SourceLine) -> String {
        let text = self.file(session, &line.file).map(|lines| lines.get((line.number as usize).wrapping_sub(1)));
        format!(
            "{}\t{}",
            line.number,
            text.map_or_else(|error| error, |text| text.map_or("(past the end of the file)", String::as_str))
        )
    }
}
