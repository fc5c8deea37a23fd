//! Pure functions from the session's data to text. The text has ANSI colours, which its writer may strip.

use anstyle::{AnsiColor, Style};
use warpstep_protocol::{
    BreakpointRequest, DisassembledInstruction, FaultReport, Focus, LocationSpec, NamedValue, ProgramExit, StackFrame,
    Stop, StopReason, WatchpointHit, brief_name,
};

pub const FUNCTION: Style = AnsiColor::Yellow.on_default();
pub const FILE: Style = AnsiColor::Green.on_default();
pub const NAME: Style = AnsiColor::Cyan.on_default();
pub const ERROR: Style = AnsiColor::Red.on_default().bold();

pub fn without_colour(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// A signal's name, such as `SIGSEGV`.
pub fn signal(number: i32) -> String {
    warpstep_system::signals::name(number).unwrap_or_else(|| format!("signal {number}"))
}

pub fn fault(report: &FaultReport) -> String {
    let mut text = format!("{ERROR}{}{ERROR:#}", report.title);
    if let Some((kernel, thread)) = &report.faulting_thread {
        text += &format!(" in kernel {FUNCTION}{}{FUNCTION:#}, {thread}", brief_name(kernel));
    }
    text.extend(report.details.iter().map(|detail| format!("\n  {detail}")));
    text
}

/// Lays rows out in columns that are as wide as their widest cell. The first row decides how many there are.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max().unwrap_or(0)
    };
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let line =
        |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$} ")).collect::<String>();
    rows.iter().map(|row| line(row).trim_end().to_string()).collect::<Vec<_>>().join("\n")
}

/// The lines about a stop that an editor's own windows do not show: a new focus, the values of watchpoints, and the
/// end of the history. Each ends with a newline.
pub fn stop_notes(stop: &Stop) -> String {
    let mut notes: Vec<String> = Vec::new();
    // Each step would repeat it.
    let process = stop.process.filter(|_| !matches!(stop.reason, StopReason::Step | StopReason::Returned(_)));
    notes.extend(process.map(|process| format!("[In {process}]")));
    if !stop.also_stopped.is_empty() {
        let others = match stop.also_stopped.iter().map(|process| process.rank).collect() {
            Some(ranks) => numbered("rank", "ranks", ranks),
            None => numbered("process", "processes", stop.also_stopped.iter().map(|process| process.pid).collect()),
        };
        notes.push(format!("[Also stopped there: {others}]"));
    }
    notes.extend(stop.new_focus.iter().map(focus_switch));
    notes.extend(stop.watchpoint_hits.iter().map(watchpoint_hit));
    if stop.narrows_breakpoints {
        let note = "[Until the next launch, plain breakpoints stop only this thread; \
                    `set cuda breakpoint_scope all` stops every warp]";
        notes.push(note.into());
    }
    if let StopReason::NoHistory(why) = &stop.reason {
        notes.push(format!("No more reverse-execution history: {why}."));
    }
    notes.into_iter().map(|note| note + "\n").collect()
}

/// Lists numbers after their noun, as in `ranks 0-2, 5`.
pub(crate) fn numbered(singular: &str, plural: &str, mut numbers: Vec<u32>) -> String {
    numbers.sort_unstable();
    numbers.dedup();
    let show = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs: Vec<String> = numbers.chunk_by(|a, b| a + 1 == *b).map(show).collect();
    format!("{} {}", if numbers.len() == 1 { singular } else { plural }, runs.join(", "))
}

fn watchpoint_hit(hit: &WatchpointHit) -> String {
    let request = &hit.watchpoint.request;
    let element = hit.element.map(|index| format!(", element {index}")).unwrap_or_default();
    let accessed_by = if hit.accessed_by.is_empty() { String::new() } else { format!(", by {}", hit.accessed_by) };
    let values = match &hit.old {
        Some(old) => format!("Old value = {old}\nNew value = {}", hit.new),
        None => format!("Value = {}", hit.new),
    };
    format!(
        "{} {}: {}{element}{accessed_by}\n{values}",
        breakpoint_kind(request),
        hit.watchpoint.number,
        request.location
    )
}

pub(crate) fn breakpoint_kind(request: &BreakpointRequest) -> &'static str {
    match request.location {
        LocationSpec::Value { reads: false, .. } => "Watchpoint",
        LocationSpec::Value { writes: false, .. } => "Read watchpoint",
        LocationSpec::Value { .. } => "Access watchpoint",
        _ if request.log.is_some() => "Dprintf",
        _ if request.is_temporary => "Temporary breakpoint",
        _ => "Breakpoint",
    }
}

pub(crate) fn exit(exit: ProgramExit) -> String {
    match exit {
        ProgramExit::Code(0) => "[Program exited normally]".into(),
        ProgramExit::Code(code) => format!("[Program exited with code {code}]"),
        ProgramExit::Signal(number) => format!("[Program killed by {}]", signal(number)),
        ProgramExit::Unknown => "[Program exited]".into(),
    }
}

pub(crate) fn focus(Focus { launch, thread, lane, invocation }: &Focus) -> String {
    if let Some(invocation) = invocation {
        return format!("{invocation}, in launch {}, {thread}", launch.number);
    }
    let place = format!("device {}, sm {}, warp {}, lane {}", launch.device, lane.warp.sm, lane.warp.slot, lane.index);
    format!("kernel {}, grid {}, {thread}, {place}", launch.number, launch.grid_id)
}

pub(crate) fn focus_switch(new_focus: &Focus) -> String {
    format!("[Switching focus to {}{}]", if new_focus.invocation.is_some() { "" } else { "CUDA " }, focus(new_focus))
}

pub(crate) fn arguments(arguments: &[NamedValue]) -> String {
    let argument = |NamedValue { name, value }: &NamedValue| format!("{NAME}{name}{NAME:#}={value}");
    arguments.iter().map(argument).collect::<Vec<_>>().join(", ")
}

pub(crate) fn frame(frame: &StackFrame) -> String {
    let call = format!("{FUNCTION}{}{FUNCTION:#} ({})", brief_name(&frame.site.function), arguments(&frame.arguments));
    let inlined = if frame.is_inlined { " [inlined]" } else { "" };
    match &frame.site.line {
        Some(line) => format!("{call} at {FILE}{}{FILE:#}:{}{inlined}", line.file_name(), line.number),
        None => format!("{} in {call}{inlined}", frame.site.pc),
    }
}

/// What precedes a frame in a backtrace.
pub(crate) fn frame_number(index: usize) -> String {
    format!("#{index:<2} ")
}

pub(crate) fn numbered_line(number: u32, text: &str) -> String {
    format!("{number}\t{text}")
}

/// If the instruction has both languages, the PTX stands above the machine code that it became.
pub(crate) fn instruction(
    DisassembledInstruction { pc, ptx, sass, is_current, .. }: &DisassembledInstruction,
) -> String {
    let marker = if *is_current { "=>" } else { "  " };
    match (ptx, sass) {
        (Some(ptx), Some(sass)) => format!("   {NAME}{ptx}{NAME:#}\n{marker} {pc}:  {sass}"),
        _ => format!("{marker} {pc}:  {}", sass.as_ref().or(ptx.as_ref()).map_or("", String::as_str)),
    }
}

/// The first cell of a table's row, which marks the row that is selected or has the focus.
pub(crate) fn selection_mark(is_selected: bool) -> String {
    if is_selected { "*" } else { "" }.into()
}
