//! The commands `warpstep check` and `warpstep report`.

mod debug_command;
mod merge;
mod output;
mod run;
mod sarif;
mod summary;
pub mod text;
mod verdict;

pub use merge::merge;
pub use sarif::repository_root;

use crate::arguments::{Check, Checks, Target};
use crate::render;
use anyhow::{Context, Result, anyhow, ensure};
use debug_command::{debug_command, users_command};
use run::{RunOutcome, progress_bar, run};
use std::cell::RefCell;
use std::rc::Rc;
use summary::{CheckSummary, ReportedFinding, VERSION};
use verdict::{Verdict, gaps};
use warpstep_check::{Options, Report, Stops};
use warpstep_gpu_interface::{Exit, Finding};

/// Makes an empty report with the options of the command line. This reads the suppression files.
pub fn report_for(checks: &Checks, stops: Stops) -> Result<Rc<RefCell<Report>>> {
    let mut options = Options {
        finds_nans: checks.nan,
        finds_leaks: checks.leaks,
        kernels: checks.kernel.clone(),
        stops,
        ..Options::default()
    };
    for path in &checks.suppressions {
        let lines =
            warpstep_symbols::source::read_lines(path).with_context(|| format!("cannot read {}", path.display()))?;
        options.suppressions.add(&lines).map_err(|(line, problem)| anyhow!("{}:{line}: {problem}", path.display()))?;
    }
    options.measures_shadow = std::env::var_os("WARPSTEP_MEASURE").is_some();
    Ok(Rc::new(Report::new(options).into()))
}

fn summarise(options: &Check, report: &Report, outcome: &RunOutcome) -> CheckSummary {
    let reported = |finding: &Finding| ReportedFinding {
        debug: debug_command(finding, &options.checks, &options.launch),
        finding: finding.clone(),
        reports: Vec::new(),
    };
    let mut summary = CheckSummary {
        version: VERSION,
        command: users_command(&options.launch),
        exit_code: if let RunOutcome::Exited { exit: Exit::Code(code), .. } = *outcome { Some(code) } else { None },
        launches: report.launches,
        findings: report.findings.iter().map(reported).collect(),
        suppressed: report.suppressed,
        unchecked: gaps(report, outcome),
        verdict: Verdict::default(),
    };
    summary.decide_verdict();
    summary
}

pub fn check(options: &Check) -> Result<u8> {
    ensure!(options.launch.target != Target::Gpu, "`check` runs on the virtual GPU; leave out --target gpu");
    let output = options.report.open(&options.launch, &options.checks.suppressions)?;
    let report = report_for(&options.checks, Stops::None)?;
    let format = options.report.format();
    let save_so_far = || match output.as_ref().filter(|output| !output.is_stream()) {
        Some(output) => summarise(options, &report.borrow(), &RunOutcome::Interrupted).write(format, output),
        None => Ok(()),
    };
    let bar = progress_bar(&mut report.borrow_mut())?;
    let outcome = run(options, &report, save_so_far);
    bar.finish_and_clear();
    let report = report.borrow();
    if report.options.measures_shadow {
        render::complain(format_args!("shadow bytes: {}", report.shadow_bytes));
    }
    summarise(options, &report, &outcome?).deliver(format, output)
}
