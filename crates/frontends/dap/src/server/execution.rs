//! Runs the program. A request to resume gets its response first, and the program runs afterwards as a follow-up.

use super::reader::RunMode;
use super::stack::{GPU_THREAD, is_gpu_thread, stopped_thread};
use super::{Adapter, FollowUp};
use crate::messages::events::{DapEvent, InvalidatedArea, OutputCategory};
use crate::messages::requests::{ResumeArguments, ResumeKind, SteppingGranularity};
use crate::messages::responses::ResponseBody;
use anyhow::{Result, bail, ensure};
use std::sync::atomic::Ordering::SeqCst;
use warpstep_console::Resumption;
use warpstep_protocol::{GpuKind, Motion, ProgramExit, Stop, StopReason};

fn motion_for(kind: ResumeKind, granularity: Option<SteppingGranularity>) -> Motion {
    let by_instruction = granularity == Some(SteppingGranularity::Instruction);
    let motion = match (kind, by_instruction) {
        (ResumeKind::Continue | ResumeKind::ReverseContinue, _) => Motion::Continue,
        (ResumeKind::StepOut, _) => Motion::Finish,
        (ResumeKind::Next, true) => Motion::NextInstruction,
        (ResumeKind::StepIn | ResumeKind::StepBack, true) => Motion::StepInstruction,
        (ResumeKind::StepIn, false) => Motion::Step,
        (ResumeKind::Next | ResumeKind::StepBack, false) => Motion::Next,
    };
    match kind {
        ResumeKind::StepBack | ResumeKind::ReverseContinue => Motion::Reverse(motion.into()),
        _ => motion,
    }
}

impl FollowUp {
    /// How the program runs during this follow-up, if it does.
    fn run_mode(&self) -> Option<RunMode> {
        match self {
            FollowUp::StartProgram | FollowUp::Resume(Motion::Continue) => Some(RunMode::Continuing),
            FollowUp::RunCommand(line) if matches!(warpstep_console::resumption(line), Some(Resumption::Start)) => {
                Some(RunMode::Continuing)
            }
            FollowUp::Resume(_) | FollowUp::RunCommand(_) => Some(RunMode::ToGoal),
            _ => None,
        }
    }
}

impl Adapter {
    /// Whether the program is stopped, and is not about to be resumed.
    pub fn is_stopped(&self) -> bool {
        self.stop.is_some() && self.follow_up.is_none()
    }

    pub fn ensure_stopped(&self) -> Result<()> {
        ensure!(self.is_stopped(), "The program is not stopped.");
        Ok(())
    }

    pub fn resume(&mut self, kind: ResumeKind, arguments: ResumeArguments) -> Result<ResponseBody> {
        self.ensure_stopped()?;
        let thread = arguments.thread_id.unwrap_or(GPU_THREAD);
        self.select_process_of(thread)?;
        let motion = motion_for(kind, arguments.granularity);
        if matches!(motion, Motion::Reverse(_)) && self.session()?.kind() != GpuKind::Virtual {
            bail!("No GPU runs backwards; set \"target\" to \"virtual\".");
        }
        // When the thread in focus has exited, the GPU has no frame to select.
        let has_frame = !is_gpu_thread(thread) || self.session()?.focus().is_ok();
        if has_frame && !matches!(kind, ResumeKind::Continue | ResumeKind::ReverseContinue) {
            // A step starts from the frame of the stop, and requests for variables may have selected another.
            let stop = self.stop.as_ref().filter(|stop| stopped_thread(stop) == thread);
            let index = stop.and_then(|stop| stop.frame.as_ref()).map_or(0, |frame| frame.index);
            self.select_thread_frame(thread, index)?;
        }
        self.is_shown_as_stopped = false;
        self.follow_up = Some(FollowUp::Resume(motion));
        Ok(match kind {
            ResumeKind::Continue => ResponseBody::Continue { all_threads_continued: true },
            _ => ResponseBody::Empty,
        })
    }

    /// Serves a `pause` that came while the program was not running. It counts if the program is about to be resumed.
    pub fn pause(&mut self) -> Result<()> {
        self.debuggee()?;
        self.status.lock().wants_pause = self.follow_up.is_some();
        Ok(())
    }

    /// Runs follow-ups until none is left, or until one must wait for requests that have arrived meanwhile.
    pub fn run_follow_ups(&mut self) {
        while let Some(follow_up) = self.follow_up.take() {
            if follow_up.run_mode().is_some_and(|mode| !self.try_begin_running(mode)) {
                self.follow_up = Some(follow_up);
                return;
            }
            match follow_up {
                FollowUp::StartProgram => {
                    let result = self.session().and_then(|session| Ok(session.start(None)?));
                    self.end_running(result.map(Some));
                }
                FollowUp::Resume(motion) => {
                    let result = self.proceed(motion);
                    self.end_running(result.map(Some));
                }
                FollowUp::RunCommand(line) => {
                    let result = self.run_resuming_command(&line);
                    self.end_running(result);
                }
                FollowUp::SendInitialized => self.connection.send_event(DapEvent::Initialized {}),
                FollowUp::ReportStop(stop) => self.handle_stop(*stop),
                FollowUp::RefreshStop => self.refresh_stop(),
                FollowUp::InvalidateVariables => {
                    self.connection.send_event(DapEvent::Invalidated { areas: [InvalidatedArea::Variables] });
                }
                FollowUp::ReportExit(exit) => self.report_exit(exit),
            }
        }
    }

    fn proceed(&mut self, motion: Motion) -> Result<Stop> {
        let is_reverse = matches!(motion, Motion::Reverse(_));
        let proceed = |adapter: &mut Adapter| Ok(adapter.session()?.proceed(motion)?);
        if is_reverse { self.with_progress("Going back", true, proceed) } else { proceed(self) }
    }

    /// Tells the reader and the editor that the program runs. Returns false if requests must be served first.
    fn try_begin_running(&mut self, mode: RunMode) -> bool {
        let threads = self.refresh_threads().unwrap_or_default();
        let mut status = self.status.lock();
        self.backlog.extend(self.incoming.try_iter());
        if !self.backlog.is_empty() {
            return false;
        }
        status.threads = threads;
        status.run_mode = Some(mode);
        self.signals.transparent.store(false, SeqCst);
        self.signals.interrupt.store(std::mem::take(&mut status.wants_pause), SeqCst);
        drop(status);
        self.references.expire();
        if std::mem::take(&mut self.is_shown_as_stopped) {
            self.connection.send_event(DapEvent::Continued { thread_id: GPU_THREAD, all_threads_continued: true });
        }
        true
    }

    /// `result` has no stop if the program did not move.
    fn end_running(&mut self, result: Result<Option<Stop>>) {
        let mut status = self.status.lock();
        status.run_mode = None;
        // The user does not see a transparent interrupt, so a pause that came with one is still due.
        status.wants_pause &= matches!(result, Ok(Some(Stop { reason: StopReason::TransparentInterrupt, .. })));
        drop(status);
        self.connection.forward_output();
        match result {
            Ok(Some(stop)) => return self.handle_stop(stop),
            Ok(None) => {}
            Err(error) => self.connection.send_lines(OutputCategory::Important, &format!("{error:#}")),
        }
        self.follow_up =
            Some(if self.has_program() { FollowUp::RefreshStop } else { FollowUp::ReportExit(ProgramExit::Unknown) });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_and_its_granularity_choose_the_motion() {
        let reverse = |motion: Motion| Motion::Reverse(motion.into());
        let cases = [
            (ResumeKind::Continue, Motion::Continue, Motion::Continue),
            (ResumeKind::Next, Motion::Next, Motion::NextInstruction),
            (ResumeKind::StepIn, Motion::Step, Motion::StepInstruction),
            (ResumeKind::StepOut, Motion::Finish, Motion::Finish),
            (ResumeKind::StepBack, reverse(Motion::Next), reverse(Motion::StepInstruction)),
            (ResumeKind::ReverseContinue, reverse(Motion::Continue), reverse(Motion::Continue)),
        ];
        for (kind, by_line, by_instruction) in cases {
            assert_eq!(motion_for(kind, None), by_line);
            assert_eq!(motion_for(kind, Some(SteppingGranularity::Instruction)), by_instruction);
        }
    }
}
