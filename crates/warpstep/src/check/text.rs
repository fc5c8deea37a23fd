//! Writes findings for the terminal, in the style of a compiler's errors.

use super::summary::CheckSummary;
use super::verdict::Verdict;
use crate::arguments::origin::users_directory;
use crate::render::{ERROR, FILE, FUNCTION, NAME};
use std::path::Path;
use warpstep_gpu_interface::{Finding, FindingFrame, FindingSide, Severity};
use warpstep_symbols::source;
use warpstep_symbols::words::counted;

const CALLERS_SHOWN: usize = 4;
const REPORTS_SHOWN: usize = 8;

/// The path from the current directory, if the file lies within it.
fn relative(file: &str) -> &Path {
    users_directory().and_then(|here| Path::new(file).strip_prefix(here).ok()).unwrap_or(Path::new(file))
}

/// Says what a side did, and which thread it is.
pub fn label(FindingSide { what, launch, thread, .. }: &FindingSide) -> String {
    match thread.zip(*launch) {
        Some((thread, launch)) => format!("{what}: {thread} of launch {launch}"),
        None => what.clone(),
    }
}

fn side(side: &FindingSide) -> String {
    let mut text = match side.stack.first() {
        Some(FindingFrame { function, file: Some(file), line: Some(line) }) => {
            let mut text = format!(
                "   --> {FILE}{}:{line}{FILE:#} in {FUNCTION}{function}{FUNCTION:#}\n",
                relative(file).display()
            );
            let lines = source::read_lines(&source::locate(file)).unwrap_or_default();
            text.extend(
                lines.get((*line as usize).wrapping_sub(1)).map(|source| format!("{line:5} | {}\n", source.trim())),
            );
            text
        }
        Some(FindingFrame { function, .. }) => {
            let flag = if side.thread.is_some() { "-lineinfo, or a shader with -g," } else { "-g" };
            format!("   --> {FUNCTION}{function}{FUNCTION:#} (build with {flag} for the line)\n")
        }
        None => String::new(),
    };
    text += &format!("      | {NAME}{}{NAME:#}\n", label(side));
    text.extend(side.stack.iter().skip(1).take(CALLERS_SHOWN).map(|caller| format!("      | called from {caller}\n")));
    text
}

/// `debug` is the command that stops at the finding. It is `None` in the debugger, where the finding is new and its
/// threads have not been counted yet.
pub fn finding(finding: &Finding, debug: Option<&str>) -> String {
    let Finding { number, kind, level, title, kernel, count, sides, details } = finding;
    let (level, style) = if *level == Severity::Error { ("error", ERROR) } else { ("note", NAME) };
    let kernel =
        kernel.as_ref().map(|kernel| format!(", in kernel {FUNCTION}{kernel}{FUNCTION:#}")).unwrap_or_default();
    let mut text = format!("{style}{level} {number} [{kind}]{style:#}: {title}{kernel}\n");
    text.extend(sides.iter().map(side));
    let noun = if sides.first().is_some_and(|side| side.thread.is_some()) { "thread" } else { "call" };
    let counted = debug.map(|debug| [format!("{} in all", counted(*count, noun)), format!("stop there: {debug}")]);
    text.extend(details.iter().chain(counted.iter().flatten()).map(|detail| format!("      = {detail}\n")));
    text.trim_end().into()
}

/// The last lines of a report, which give the gaps and the verdict.
pub fn closing_lines(summary: &CheckSummary) -> String {
    let errors = summary.errors() as u64;
    let notes = (summary.findings.len() - summary.errors()) as u64;
    let launches = format!("{} launch{}", summary.launches, if summary.launches == 1 { "" } else { "es" });
    let parts = [
        Some(match summary.verdict {
            Verdict::Passed => format!("no errors in {launches}"),
            Verdict::Errors => format!("{} in {launches}", counted(errors, "error")),
            Verdict::Incomplete => format!("not passed, though nothing was found in {launches}"),
        }),
        (notes > 0).then(|| counted(notes, "note")),
        (summary.suppressed > 0).then(|| format!("{} suppressed", summary.suppressed)),
        summary.failure().filter(|failure| !summary.unchecked.contains(failure)),
    ];
    let gaps: String =
        summary.unchecked.iter().map(|gap| format!("warpstep: the check is not complete: {gap}\n")).collect();
    let left_out: String = summary.left_out.iter().map(|part| format!("warpstep: not checked: {part}\n")).collect();
    format!("{left_out}{gaps}warpstep: {}", parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}

pub fn whole_report(summary: &CheckSummary) -> String {
    let merged_from = |reports: &[String]| {
        let shown = &reports[..reports.len().min(REPORTS_SHOWN)];
        let more = if reports.len() > REPORTS_SHOWN { ", ..." } else { "" };
        let line = format!("\n      = in {}: {}{more}", counted(reports.len() as u64, "report"), shown.join(", "));
        if reports.is_empty() { String::new() } else { line }
    };
    let findings = summary
        .findings
        .iter()
        .map(|found| finding(&found.finding, Some(&found.debug)) + &merged_from(&found.reports) + "\n\n");
    findings.chain([closing_lines(summary) + "\n"]).collect()
}
