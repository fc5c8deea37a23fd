//! `warpstep check`.

mod merge;
mod sarif;
pub mod text;
mod verdict;

pub use merge::merge;
pub use sarif::repository_root;

use crate::arguments::{Check, Checks, Delivery, Format, Launch, Target};
use crate::monitor::job::{users_directory, users_name};
use crate::output::{self, has_ending};
use crate::render;
use crate::target::{self, Purpose};
use crate::toolkit::Build;
use anyhow::{Context, Result, anyhow, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use verdict::Verdict;
use warpstep_check::{Options, Progress, Report, Stops};
use warpstep_engine::data::{Exit, FaultReport, Finding, Motion, Reason, Side};
use warpstep_launcher::signals;
use warpstep_user_files::Output;

const VERSION: u32 = 1;

/// The JSON report. Keys are only ever added.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub version: u32,
    #[serde(skip_deserializing)]
    pub verdict: Verdict,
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
        self.format.unwrap_or(match &self.output {
            Some(path) if has_ending(path, "json") => Format::Json,
            Some(path) if has_ending(path, "sarif") => Format::Sarif,
            _ => Format::Text,
        })
    }

    /// `inputs` are the files that the command reads besides those of its launch.
    fn open(&self, launch: &Launch, inputs: &[PathBuf]) -> Result<Option<Output>> {
        let Some(pattern) = &self.output else { return Ok(None) };
        let output = output::open(pattern, launch)?;
        output.refuse_inputs(inputs)?;
        output::refuse_recording(&output)?;
        Ok(Some(output))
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
        .chain(launch.arch.map(|arch| ("--arch", arch.to_string())))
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

/// How the program's run ended.
enum Ending {
    Exited { exit: Exit, ran_all_kernels: bool },
    Interrupted,
}

/// Runs the program to its end. `save` is called when a signal asks it to end, as a kill may follow.
fn run(options: &Check, report: &Rc<RefCell<Report>>, save: impl Fn() -> Result<()>) -> Result<Ending> {
    let executable = crate::program::executable(&options.launch, Build::Debug)?;
    let flags = warpstep_engine::Signals::default();
    signals::forward(&flags.interrupt)?;
    signals::always_interrupt();
    let needs_stdout = options.report.output.is_none() && options.report.format() != Format::Text;
    let purpose = Purpose { report: Some(report.clone()), needs_stdout, ..Purpose::default() };
    let mut session = target::on_virtual_gpu(executable, &options.launch, purpose, flags);
    let mut stop = session.start(None)?;
    loop {
        match stop.reason {
            Reason::Fault(FaultReport { title, cause, culprit, details, sides }) => {
                report.borrow_mut().add_fault(&cause, title, culprit.map(|(kernel, _)| kernel), sides, details);
            }
            Reason::Exited { exit, ran_all_kernels } => return Ok(Ending::Exited { exit, ran_all_kernels }),
            Reason::Interrupted if !signals::has_given_up() => {
                save().unwrap_or_else(|error| render::complain(format_args!("{error:#}")))
            }
            _ => return Ok(Ending::Interrupted),
        }
        stop = session.proceed(Motion::Continue)?;
    }
}

/// Every reason why the findings may not be all that there are.
fn gaps(report: &Report, ending: &Ending) -> Vec<String> {
    let mut gaps = report.gaps.clone();
    match *ending {
        Ending::Interrupted => gaps.push("the check was interrupted".into()),
        Ending::Exited { exit: Exit::Signal(signal), .. } => {
            gaps.push(format!("the program was killed by {}", render::signal(signal)))
        }
        // These only say less of what is known already.
        Ending::Exited { .. } if !gaps.is_empty() => {}
        Ending::Exited { .. } if report.processes == 0 => gaps.push("the program never used CUDA".into()),
        Ending::Exited { ran_all_kernels: false, .. } => {
            gaps.push("the virtual GPU could not run all of the program".into())
        }
        Ending::Exited { .. } => {}
    }
    let unmatched = report.unmatched_kernel_patterns().into_iter();
    gaps.extend(unmatched.map(|pattern| format!("--kernel '{pattern}' matches no kernel that was launched")));
    gaps.extend((report.dropped > 0).then(|| format!("{} more findings are not listed", report.dropped)));
    let mut seen = HashSet::new();
    gaps.retain(|gap| seen.insert(gap.clone()));
    gaps
}

fn summarise(options: &Check, report: &Report, ending: &Ending) -> Summary {
    let reproducible = |finding: &Finding| Reproducible {
        debug: debug_command(finding, &options.checks, &options.launch),
        finding: finding.clone(),
        reports: Vec::new(),
    };
    let mut summary = Summary {
        version: VERSION,
        command: users_command(&options.launch),
        exit_code: if let Ending::Exited { exit: Exit::Code(code), .. } = *ending { Some(code) } else { None },
        launches: report.launches,
        findings: report.findings.iter().map(reproducible).collect(),
        suppressed: report.suppressed,
        unchecked: gaps(report, ending),
        verdict: Verdict::default(),
    };
    summary.judge();
    summary
}

pub fn check(options: &Check) -> Result<u8> {
    ensure!(options.launch.target != Target::Gpu, "`check` runs on the virtual GPU; leave out --target gpu");
    let output = options.report.open(&options.launch, &options.checks.suppressions)?;
    let report = report_for(&options.checks, Stops::None)?;
    let format = options.report.format();
    let save_so_far = || match output.as_ref().filter(|output| !output.is_stream()) {
        Some(output) => summarise(options, &report.borrow(), &Ending::Interrupted).write(format, output),
        None => Ok(()),
    };
    let bar = progress_bar(&mut report.borrow_mut())?;
    let ending = run(options, &report, save_so_far);
    bar.finish_and_clear();
    let report = report.borrow();
    if report.options.measures {
        render::complain(format_args!("shadow bytes: {}", report.shadow_bytes));
    }
    summarise(options, &report, &ending?).deliver(format, output)
}

impl Summary {
    fn render(&self, format: Format) -> Result<String> {
        Ok(match format {
            Format::Text => text::all(self),
            Format::Json => serde_json::to_string_pretty(self)? + "\n",
            Format::Sarif => serde_json::to_string_pretty(&sarif::log(self))? + "\n",
        })
    }

    fn write(&self, format: Format, output: &Output) -> Result<()> {
        Ok(output.write(anstream::adapter::strip_str(&self.render(format)?).to_string())?)
    }

    /// Returns the exit status.
    fn deliver(&self, format: Format, output: Option<Output>) -> Result<u8> {
        match (&output, format) {
            (None, Format::Text) => render::say_error(text::all(self).trim_end()),
            (None, _) => render::write(self.render(format)?),
            // The findings must not be lost with the file.
            (Some(output), _) => {
                self.write(format, output).inspect_err(|_| render::say_error(text::all(self).trim_end()))?
            }
        }
        if output.is_some() || format != Format::Text {
            render::say_error(text::ending(self));
        }
        Ok(self.verdict.status())
    }
}
