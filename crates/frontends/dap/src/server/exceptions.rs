//! What the protocol calls exceptions: GPU faults, failed CUDA calls, a check's findings, and the host's signals.

use super::Adapter;
use crate::messages::breakpoints::ExceptionFilter;
use crate::messages::responses::{DapBreakpoint, ExceptionBreakMode, ResponseBody};
use anyhow::{Context, Result};
use warpstep_console::render;
use warpstep_protocol::{GpuKind, Settings, StopReason};

#[derive(Default)]
pub struct ExceptionFilters {
    /// The filters that the user has ticked. It is `None` if the editor has never set them.
    chosen: Option<Vec<ExceptionFilter>>,
    pub ignores_faults: bool,
}

pub struct Exception {
    pub name: String,
    description: String,
}

impl Adapter {
    pub fn set_exception_filters(&mut self, filters: Vec<ExceptionFilter>) -> Result<ResponseBody> {
        let is_on = |filter| filters.contains(&filter) && !self.launch.startup.no_debug;
        let stops_at_failed_calls = is_on(ExceptionFilter::FailedCalls) || self.launch.startup.stops_at_failed_calls;
        let stops_at_findings = is_on(ExceptionFilter::Findings);
        let ignores_faults = !is_on(ExceptionFilter::Faults);
        let had_frames = self.exception_filters.chosen.as_ref().is_some_and(|it| it.contains(&ExceptionFilter::Frames));
        self.exception_filters = ExceptionFilters { chosen: Some(filters.clone()), ignores_faults };

        let session = self.session()?;
        // A filter that is off leaves alone what a command has set.
        if filters.contains(&ExceptionFilter::Frames) != had_frames {
            session.change_settings(Settings { breaks_on_frames: !had_frames, ..session.settings() })?;
        }
        let failed_calls_error =
            session.change_settings(Settings { stops_at_failed_calls, ..session.settings() }).err();
        let can_check = session.kind() == GpuKind::Virtual && self.launch.owns_program();
        if can_check {
            self.backend.stop_at_findings(stops_at_findings);
        }
        let describe = |filter| {
            let message = match filter {
                ExceptionFilter::Faults | ExceptionFilter::Frames => None,
                ExceptionFilter::FailedCalls => failed_calls_error.as_ref().map(ToString::to_string),
                ExceptionFilter::Findings if can_check => None,
                ExceptionFilter::Findings => {
                    Some("Only a program that is launched on the virtual GPU is checked.".into())
                }
                ExceptionFilter::Unknown => Some("There is no such filter.".into()),
            };
            DapBreakpoint { verified: message.is_none(), message, ..DapBreakpoint::default() }
        };
        Ok(ResponseBody::Breakpoints { breakpoints: filters.into_iter().map(describe).collect() })
    }

    /// Applies the user's filters to a new session. If the editor has set none, the defaults stay.
    pub fn restore_exception_filters(&mut self) -> Result<()> {
        self.exception_filters.chosen.take().map_or(Ok(()), |filters| self.set_exception_filters(filters).map(drop))
    }

    /// Returns the exception that a stop is for, if it is for one.
    pub fn exception(&self, reason: &StopReason) -> Option<Exception> {
        let (name, description) = match reason {
            StopReason::Present(reason) => return self.exception(reason),
            StopReason::Fault(report) => (report.title.clone(), render::fault(report)),
            StopReason::Finding(finding) => (finding.kind.to_string(), (self.services.describe_finding)(finding)),
            StopReason::CallFailed { call, error } => (error.clone(), format!("{call} failed with {error}")),
            StopReason::Signal(signal) => ("signal".into(), format!("The host received signal {signal}")),
            _ => return None,
        };
        Some(Exception { name, description: render::without_colour(&description) })
    }

    pub fn exception_info(&self) -> Result<ResponseBody> {
        let exception = self.stop.as_ref().and_then(|stop| self.exception(&stop.reason));
        let Exception { name, description } = exception.context("The program has not stopped at an exception.")?;
        Ok(ResponseBody::ExceptionInfo { exception_id: name, description, break_mode: ExceptionBreakMode::Always })
    }
}
