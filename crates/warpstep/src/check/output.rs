//! Writes the result of a check in the format and to the place that the user has asked for.

use super::summary::CheckSummary;
use super::{sarif, text};
use crate::arguments::{ProgramArgs, ReportArgs, ReportFormat};
use crate::output::{self, has_extension};
use crate::render;
use anyhow::Result;
use std::path::PathBuf;
use warpstep_user_files::OutputFile;

impl ReportArgs {
    /// Without `--format`, the ending of the output's name decides.
    pub(super) fn format(&self) -> ReportFormat {
        self.format.unwrap_or(match &self.output {
            Some(path) if has_extension(path, "json") => ReportFormat::Json,
            Some(path) if has_extension(path, "sarif") => ReportFormat::Sarif,
            _ => ReportFormat::Text,
        })
    }

    /// Opens the output file, if there is one. It must be neither a file of the launch nor one of `inputs`.
    pub(super) fn open(&self, launch: &ProgramArgs, inputs: &[PathBuf]) -> Result<Option<OutputFile>> {
        let Some(pattern) = &self.output else { return Ok(None) };
        let output = output::open(pattern, launch)?;
        output.refuse_inputs(inputs)?;
        output::refuse_recording(&output)?;
        Ok(Some(output))
    }
}

impl CheckSummary {
    fn render(&self, format: ReportFormat) -> Result<String> {
        Ok(match format {
            ReportFormat::Text => text::whole_report(self),
            ReportFormat::Json => serde_json::to_string_pretty(self)? + "\n",
            ReportFormat::Sarif => serde_json::to_string_pretty(&sarif::log(self))? + "\n",
        })
    }

    pub fn write(&self, format: ReportFormat, output: &OutputFile) -> Result<()> {
        Ok(output.write(anstream::adapter::strip_str(&self.render(format)?).to_string())?)
    }

    /// Writes the report, and returns the exit status.
    pub fn deliver(&self, format: ReportFormat, output: Option<OutputFile>) -> Result<u8> {
        match (&output, format) {
            (None, ReportFormat::Text) => render::say_error(text::whole_report(self).trim_end()),
            (None, _) => render::write(self.render(format)?),
            // If the file cannot be written, the findings go to standard error.
            (Some(output), _) => {
                self.write(format, output).inspect_err(|_| render::say_error(text::whole_report(self).trim_end()))?
            }
        }
        if output.is_some() || format != ReportFormat::Text {
            render::say_error(text::closing_lines(self));
        }
        Ok(self.verdict.status())
    }
}
