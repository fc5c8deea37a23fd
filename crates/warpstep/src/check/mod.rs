//! The commands `warpstep check` and `warpstep report`.

mod debug_command;
mod hardware;
mod merge;
mod output;
mod run;
mod sarif;
mod summary;
pub mod text;
mod verdict;

pub use merge::merge;
pub use sarif::repository_root;

use crate::arguments::{CheckArgs, CheckerArgs, TargetChoice};
use crate::render;
use anyhow::{Context, Result, anyhow};
use debug_command::{debug_command, users_command};
use run::{RunOutcome, progress_bar, run};
use std::cell::RefCell;
use std::rc::Rc;
use summary::{CheckSummary, ReportedFinding, VERSION};
use verdict::{Verdict, gaps};
use warpstep_check::{CheckOptions, CheckReport, StopAtFindings};
use warpstep_gpu_interface::{Finding, ProgramExit};

/// Makes an empty report with the options of the command line. This reads the suppression files.
pub fn report_for(checks: &CheckerArgs, stops: StopAtFindings) -> Result<Rc<RefCell<CheckReport>>> {
    let mut options = CheckOptions {
        finds_nans: checks.nan,
        finds_leaks: checks.leaks,
        kernels: checks.kernel.clone(),
        launches: checks.launch.clone(),
        blocks: checks.blocks,
        stops,
        ..CheckOptions::default()
    };
    for path in &checks.suppressions {
        let lines =
            warpstep_symbols::source::read_lines(path).with_context(|| format!("cannot read {}", path.display()))?;
        options.suppressions.add(&lines).map_err(|(line, problem)| anyhow!("{}:{line}: {problem}", path.display()))?;
    }
    options.measures_shadow = std::env::var_os("WARPSTEP_MEASURE").is_some();
    Ok(Rc::new(CheckReport::new(options).into()))
}

fn outside_sample(checks: &CheckerArgs) -> Option<String> {
    checks.blocks.map(|blocks| format!("blocks other than {blocks} of each launch"))
}

fn summarise(options: &CheckArgs, report: &CheckReport, outcome: &RunOutcome) -> CheckSummary {
    let reported = |finding: &Finding| ReportedFinding {
        debug: debug_command(finding, &options.checks, &options.program),
        finding: finding.clone(),
        reports: Vec::new(),
    };
    let mut summary = CheckSummary {
        version: VERSION,
        command: users_command(&options.program),
        exit_code: if let RunOutcome::Exited { exit: ProgramExit::Code(code), .. } = *outcome {
            Some(code)
        } else {
            None
        },
        launches: report.launches,
        findings: report.findings.iter().map(reported).collect(),
        suppressed: report.suppressed,
        unchecked: gaps(report, outcome),
        left_out: report.left_out.iter().map(|&part| part.into()).chain(outside_sample(&options.checks)).collect(),
        verdict: Verdict::default(),
    };
    summary.decide_verdict();
    summary
}

pub fn check(options: &CheckArgs) -> Result<u8> {
    let output = options.report.open(&options.program, &options.checks.suppressions)?;
    let report = report_for(&options.checks, StopAtFindings::None)?;
    let format = options.report.format();
    if options.program.target == TargetChoice::Gpu {
        return hardware::check(options)?.deliver(format, output);
    }
    let save_so_far = || match output.as_ref().filter(|output| !output.is_stream()) {
        Some(output) => summarise(options, &report.borrow(), &RunOutcome::Interrupted).write(format, output),
        None => Ok(()),
    };
    let bar = progress_bar(&mut report.borrow_mut())?;
    let outcome = run(options, &report, save_so_far);
    bar.finish_and_clear();
    let report = report.borrow();
    if report.options.measures_shadow {
        render::notice(format_args!("shadow bytes: {}", report.shadow_bytes));
    }
    summarise(options, &report, &outcome?).deliver(format, output)
}
