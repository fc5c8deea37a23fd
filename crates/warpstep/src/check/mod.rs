//! `warpstep check`.

mod merge;
mod sarif;
pub mod text;

pub use merge::merge;

use crate::arguments::{Check, Checks, Delivery, Format, Launch, Target};
use crate::monitor::job::{users_directory, users_name};
use crate::output::Output;
use crate::render;
use crate::target::{self, Purpose};
use crate::toolkit::Build;
use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

use warpstep_check::{Options, Progress, Report, Stops};
use warpstep_engine::data::{Exit, FaultReport, Finding, Level, Motion, Reason, Side};

const VERSION: u32 = 1;

/// The JSON report. Keys are only ever added.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub version: u32,
    pub command: Vec<String>,
    /// `None` if the program was killed or interrupted.
    pub exit_code: Option<i32>,
    pub launches: u64,
    pub findings: Vec<Reproducible>,
    pub suppressed: u64,
    /// Why the check is not complete.
    pub unchecked: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Reproducible {
    #[serde(flatten)]
    pub finding: Finding,
    /// A shell command that stops there.
    pub debug: String,
    /// After merging, the files that had it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reports: Vec<String>,
}

/// The sides that did it. Any others only explain.
fn parties(finding: &Finding) -> &[Side] {
    &finding.sides[..finding.sides.len().min(if finding.kind.contains("race") { 2 } else { 1 })]
}

impl Delivery {
    fn format(&self) -> Format {
        let by_name = match self.output.as_deref().and_then(Path::extension).and_then(|ending| ending.to_str()) {
            Some("json") => Format::Json,
            Some("sarif") => Format::Sarif,
            _ => Format::Text,
        };
        self.format.unwrap_or(by_name)
    }

    fn open(&self) -> Result<Option<Output>> {
        self.output.as_ref().map(Output::new).transpose()
    }
}

fn users_command(launch: &Launch) -> Vec<String> {
    let program = launch.command.first().map(|program| users_name(program.as_ref()).as_os_str());
    program
        .into_iter()
        .chain(launch.command.iter().skip(1).map(AsRef::as_ref))
        .map(|word| word.to_string_lossy().into())
        .collect()
}

/// From the current directory, if it lies within.
fn relative(file: &str) -> &Path {
    users_directory().and_then(|here| Path::new(file).strip_prefix(here).ok()).unwrap_or(Path::new(file))
}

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
    options.measures = std::env::var_os("WARPSTEP_MEASURE").is_some();
    Ok(Rc::new(Report::new(options).into()))
}

fn debug_command(finding: &Finding, checks: &Checks, launch: &Launch) -> String {
    let mut words: Vec<String> = ["warpstep", "debug", "--check", "--finding"].map(String::from).into();
    words.push(finding.number.to_string());
    words.extend(
        [(checks.nan, "--nan"), (checks.leaks, "--leaks")].into_iter().filter(|flag| flag.0).map(|flag| flag.1.into()),
    );
    let options = (checks.kernel.iter().map(|pattern| ("--kernel", pattern.to_string())))
        .chain(checks.suppressions.iter().map(|path| ("--suppressions", users_name(path).display().to_string())))
        .chain(launch.seed.map(|seed| ("--seed", seed.to_string())))
        .chain((launch.devices > 1).then(|| ("--devices", launch.devices.to_string())))
        .chain(launch.place.options())
        .chain([("-ex", "run".into())]);
    words.extend(options.flat_map(|(name, value)| [name.into(), value]));
    words.extend(users_command(launch));
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// Hidden unless standard error is a terminal, and for the first second.
fn progress_bar(report: &mut Report) -> Result<ProgressBar> {
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} blocks {wide_msg}")?);
    let shown = bar.clone();
    report.progress = Some(Box::new(move |Progress { kernel, launch, blocks_begun, blocks, findings }| {
        if !shown.is_hidden() && shown.elapsed().as_secs() > 0 {
            shown.update(|state| (state.set_len(blocks), state.set_pos(blocks_begun)).0);
            shown.set_message(format!("{findings} found, launch {launch}, {kernel}"));
        }
    }));
    Ok(bar)
}

/// Runs the program to its end, and returns how that came.
fn run(options: &Check, report: &Rc<RefCell<Report>>) -> Result<Option<i32>> {
    let (executable, signals) =
        (crate::program::executable(&options.launch, Build::Debug)?, warpstep_engine::Signals::default());
    signal_hook::flag::register(signal_hook::consts::SIGINT, signals.interrupt.clone())?;
    let needs_stdout = options.report.output.is_none() && options.report.format() != Format::Text;
    let purpose = Purpose { report: Some(report.clone()), needs_stdout, ..Purpose::default() };
    let mut session = target::on_virtual_gpu(executable, &options.launch, purpose, signals);
    let mut stop = session.start(None)?;
    loop {
        let mut report = report.borrow_mut();
        match stop.reason {
            Reason::Fault(FaultReport { title, cause, culprit, details, sides }) => {
                report.add_fault(&cause, title, culprit.map(|(kernel, _)| kernel), sides, details);
            }
            Reason::Exited { exit: Exit::Code(code), ran_all_kernels } => {
                let gap = match () {
                    () if report.processes == 0 => Some("the program never used CUDA"),
                    () if !ran_all_kernels && report.gaps.is_empty() => {
                        Some("the virtual GPU could not run all of the program")
                    }
                    () => None,
                };
                report.gaps.extend(gap.map(String::from));
                return Ok(Some(code));
            }
            Reason::Exited { exit: Exit::Signal(signal), .. } => {
                report.gaps.push(format!("the program was killed by {}", render::signal(signal)));
                return Ok(None);
            }
            _ => {
                report.gaps.push("the check was interrupted".into());
                return Ok(None);
            }
        }
        drop(report);
        stop = session.proceed(Motion::Continue)?;
    }
}

pub fn check(options: &Check) -> Result<u8> {
    ensure!(options.launch.target != Target::Gpu, "`check` runs on the virtual GPU; leave out --target gpu");
    let (output, report) = (options.report.open()?, report_for(&options.checks, Stops::None)?);
    let bar = progress_bar(&mut report.borrow_mut())?;
    let exit_code = run(options, &report);
    bar.finish_and_clear();
    let mut report = report.borrow_mut();
    if report.options.measures {
        render::complain(format_args!("shadow bytes: {}", report.shadow_bytes));
    }
    let dropped = (report.dropped > 0).then(|| format!("{} more findings are not listed", report.dropped));
    let reproducible = |finding: Finding| Reproducible {
        debug: debug_command(&finding, &options.checks, &options.launch),
        finding,
        reports: Vec::new(),
    };
    let summary = Summary {
        version: VERSION,
        command: users_command(&options.launch),
        exit_code: exit_code?,
        launches: report.launches,
        findings: report.findings.drain(..).map(reproducible).collect(),
        suppressed: report.suppressed,
        unchecked: report.gaps.drain(..).chain(dropped).collect(),
    };
    summary.deliver(options.report.format(), output)
}

impl Summary {
    fn errors(&self) -> usize {
        self.findings.iter().filter(|found| found.finding.level == Level::Error).count()
    }

    /// Returns the exit status.
    pub fn deliver(&self, format: Format, output: Option<Output>) -> Result<u8> {
        let body = match format {
            Format::Text => text::all(self),
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
            Format::Sarif => serde_json::to_string_pretty(&sarif::log(self))? + "\n",
        };
        match (&output, format) {
            (None, Format::Text) => render::say_error(body.trim_end()),
            (None, _) => render::write(body),
            (Some(output), _) => output.write(anstream::adapter::strip_str(&body).to_string())?,
        }
        if output.is_some() || format != Format::Text {
            render::say_error(text::ending(self));
        }
        Ok(if self.errors() > 0 {
            1
        } else if self.unchecked.is_empty() {
            0
        } else {
            crate::FAILURE
        })
    }
}
