//! The command `warpstep profile`. It measures a program or reads a saved profile, compares that with a baseline, and
//! writes it.

mod measure;
mod text;

use crate::arguments::{ProfileArgs, ProfileFormat};
use crate::output::{self, has_extension};
use crate::render;
use anyhow::{Context, Result, anyhow, ensure};
use std::path::Path;
use warpstep_profile::Profile;
use warpstep_profile::baseline::{self, Tolerance};

const MAX_JSON_BYTES: u64 = 4 << 30;

fn read(path: &Path) -> Result<Profile> {
    let read = || {
        let mut text = Vec::new();
        std::io::Read::read_to_end(&mut std::io::Read::take(std::fs::File::open(path)?, MAX_JSON_BYTES), &mut text)?;
        Profile::from_json(&text).map_err(|problem| anyhow!(problem))
    };
    read().with_context(|| format!("cannot read the profile {}", path.display()))
}

impl ProfileArgs {
    fn format(&self) -> ProfileFormat {
        self.format.unwrap_or(match &self.output {
            Some(path) if has_extension(path, "json") => ProfileFormat::Json,
            Some(path) if has_extension(path, "html") => ProfileFormat::Html,
            _ => ProfileFormat::Text,
        })
    }

    /// Whether the profile needs standard output to itself, so that the program's output must go elsewhere.
    fn needs_stdout(&self) -> bool {
        self.output.is_none() && self.format() != ProfileFormat::Text
    }
}

pub fn profile(options: &ProfileArgs) -> Result<u8> {
    let output = options.output.as_ref().map(|pattern| output::open(pattern, &options.program)).transpose()?;
    if let Some(output) = &output {
        output.refuse_inputs(&options.baseline)?;
        output::refuse_recording(output)?;
    }
    let old = options.baseline.as_deref().map(read).transpose()?;
    let given = Path::new(&options.program.command[0]);
    ensure!(
        options.fold.is_empty() || !has_extension(given, "json"),
        "--fold applies while counting; give it the program or a recording"
    );
    let profile = if has_extension(given, "json") { read(given)? } else { measure::measure(options)? };

    let tolerance = Tolerance { counts: options.threshold, time: options.time_threshold };
    let comparison = old.as_ref().map(|old| baseline::compare(old, &profile, tolerance));
    let changes = comparison.as_ref().map(text::comparison).unwrap_or_default();
    let body = match options.format() {
        ProfileFormat::Text => text::summary(&profile) + &changes,
        ProfileFormat::Json => serde_json::to_string(&profile)? + "\n",
        ProfileFormat::Html => profile.to_html()?,
        ProfileFormat::Perfetto => profile.to_perfetto(),
    };
    output.iter().try_for_each(|output| output.refuse_inputs(profile.sources.keys()))?;
    match (&output, options.format()) {
        (None, _) => render::write(body),
        (Some(output), ProfileFormat::Text) => output.write(anstream::adapter::strip_str(&body).to_string())?,
        (Some(output), _) => output.write(&body)?,
    }
    if output.is_some() || options.needs_stdout() {
        render::say_error(text::closing_line(&profile) + changes.trim_end());
    }

    profile
        .problems
        .iter()
        .for_each(|problem| render::notice(format_args!("the profile is incomplete: {}", text::sanitise(problem))));
    if let Some(comparison) = comparison {
        if comparison.changes.iter().any(|change| change.is_regression) {
            return Ok(1);
        }
        ensure!(
            comparison.judged > 0,
            "nothing was compared: no kernel has counts in both profiles, nor times to judge by --time-threshold"
        );
    }
    Ok(if profile.problems.is_empty() { 0 } else { crate::exit_status::FAILURE })
}
