//! `warpstep profile`.

mod measure;
mod text;

use crate::arguments::Launch;
use crate::output::{self, has_ending};
use crate::record::Selection;
use crate::render;
use anyhow::{Context, Result, anyhow, ensure};
use std::path::{Path, PathBuf};
use warpstep_profile::Profile;
use warpstep_profile::baseline::{self, Tolerance};

const MAX_JSON_BYTES: u64 = 4 << 30;

#[derive(clap::Args)]
#[command(after_help = "PROGRAM may also be a recording, or a profile in JSON to write in another format or compare.")]
pub struct Options {
    /// [default: by the ending of --output, or else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write the profile here; %p is the process id, %q{VAR} a variable and %% a percent sign
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    selection: Selection,
    /// Count only this many blocks of each launch, and scale the counts [default: all, unless that takes long]
    #[arg(long, value_name = "BLOCKS", value_parser = clap::value_parser!(u64).range(1..))]
    sample: Option<u64>,
    /// Count every block, however long it takes
    #[arg(long, conflicts_with = "sample")]
    exact: bool,
    /// Count nothing, so that no launch is held up
    #[arg(long, conflicts_with_all = ["sample", "exact", "kernel", "launch"])]
    timeline_only: bool,
    /// Compare with this profile in JSON, and exit with 1 if a kernel has got worse
    #[arg(long, value_name = "OLD.json")]
    pub baseline: Option<PathBuf>,
    /// How much a count may grow over the baseline's
    #[arg(long, value_name = "PERCENT", default_value = "5", requires = "baseline", value_parser = percentage)]
    threshold: f64,
    /// How much a kernel's time may grow [default: times are shown, not judged]
    #[arg(long, value_name = "PERCENT", requires = "baseline", value_parser = percentage)]
    time_threshold: Option<f64>,
    #[command(flatten)]
    pub launch: Launch,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
    Perfetto,
}

fn percentage(text: &str) -> Result<f64> {
    let number = text.trim_end_matches('%').parse().ok().filter(|number: &f64| (0.0..f64::INFINITY).contains(number));
    number.context("expected a number that is 0 or more")
}

fn read(path: &Path) -> Result<Profile> {
    let read = || {
        let mut text = Vec::new();
        std::io::Read::read_to_end(&mut std::io::Read::take(std::fs::File::open(path)?, MAX_JSON_BYTES), &mut text)?;
        Profile::from_json(&text).map_err(|problem| anyhow!(problem))
    };
    read().with_context(|| format!("cannot read the profile {}", path.display()))
}

impl Options {
    fn format(&self) -> Format {
        self.format.unwrap_or(match &self.output {
            Some(path) if has_ending(path, "json") => Format::Json,
            Some(path) if has_ending(path, "html") => Format::Html,
            _ => Format::Text,
        })
    }

    /// Whether standard output is the profile's alone.
    fn needs_stdout(&self) -> bool {
        self.output.is_none() && self.format() != Format::Text
    }
}

pub fn profile(options: &Options) -> Result<u8> {
    let output = options.output.as_ref().map(|pattern| output::open(pattern, &options.launch)).transpose()?;
    if let Some(output) = &output {
        output.refuse_inputs(&options.baseline)?;
        output::refuse_recording(output)?;
    }
    let old = options.baseline.as_deref().map(read).transpose()?;
    let given = Path::new(&options.launch.command[0]);
    let profile = if has_ending(given, "json") { read(given)? } else { measure::measure(options)? };

    let tolerance = Tolerance { counts: options.threshold, time: options.time_threshold };
    let comparison = old.as_ref().map(|old| baseline::compare(old, &profile, tolerance));
    let changes = comparison.as_ref().map(text::comparison).unwrap_or_default();
    let body = match options.format() {
        Format::Text => text::summary(&profile) + &changes,
        Format::Json => serde_json::to_string(&profile)? + "\n",
        Format::Html => profile.to_html()?,
        Format::Perfetto => profile.to_perfetto(),
    };
    output.iter().try_for_each(|output| output.refuse_inputs(profile.sources.keys()))?;
    match (&output, options.format()) {
        (None, _) => render::write(body),
        (Some(output), Format::Text) => output.write(anstream::adapter::strip_str(&body).to_string())?,
        (Some(output), _) => output.write(&body)?,
    }
    if output.is_some() || options.needs_stdout() {
        render::say_error(text::ending(&profile) + changes.trim_end());
    }

    profile
        .problems
        .iter()
        .for_each(|problem| render::complain(format_args!("the profile is incomplete: {}", text::plain(problem))));
    if let Some(comparison) = comparison {
        if comparison.changes.iter().any(|change| change.is_regression) {
            return Ok(1);
        }
        ensure!(
            comparison.judged > 0,
            "nothing was compared: no kernel has counts in both profiles, nor times to judge by --time-threshold"
        );
    }
    Ok(if profile.problems.is_empty() { 0 } else { crate::FAILURE })
}
