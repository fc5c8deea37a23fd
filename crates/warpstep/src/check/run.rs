//! Runs the program to its end on the virtual GPU, under the checker.

use crate::arguments::{CheckArgs, ReportFormat};
use crate::render;
use crate::target::{self, VirtualGpuUse};
use crate::toolkit::BuildMode;
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use std::cell::RefCell;
use std::rc::Rc;
use warpstep_check::{CheckProgress, CheckReport};
use warpstep_launcher::signals;
use warpstep_protocol::{FaultReport, Motion, ProgramExit, StopReason};

/// The bar is hidden for the first second, and always if standard error is not a terminal.
pub fn progress_bar(report: &mut CheckReport) -> Result<ProgressBar> {
    let bar = ProgressBar::new(0).with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} blocks {wide_msg}")?);
    let shown = bar.clone();
    report.on_progress = Some(Box::new(move |CheckProgress { kernel, launch, blocks_started, blocks, findings }| {
        if !shown.is_hidden() && shown.elapsed().as_secs() > 0 {
            shown.update(|state| (state.set_len(blocks), state.set_pos(blocks_started)).0);
            shown.set_message(format!("{findings} found, launch {launch}, {kernel}"));
        }
    }));
    Ok(bar)
}

/// How the program's run ended.
pub enum RunOutcome {
    Exited { exit: ProgramExit, ran_all_kernels: bool },
    Interrupted,
}

/// `save` is called when a signal asks the program to end, since a kill may follow before it has.
pub fn run(
    options: &CheckArgs,
    report: &Rc<RefCell<CheckReport>>,
    save: impl Fn() -> Result<()>,
) -> Result<RunOutcome> {
    let executable = crate::program::executable(&options.program, BuildMode::Debug)?;
    let flags = warpstep_protocol::InterruptFlags::default();
    signals::forward(&flags.interrupt)?;
    signals::always_interrupt();
    let needs_stdout = options.report.output.is_none() && options.report.format() != ReportFormat::Text;
    let purpose = VirtualGpuUse { report: Some(report.clone()), needs_stdout, ..VirtualGpuUse::default() };
    let mut session = target::on_virtual_gpu(executable, &options.program, purpose, flags);
    let mut stop = session.start(None)?;
    loop {
        match stop.reason {
            StopReason::Fault(FaultReport { title, cause, faulting_thread, details, sides }) => {
                report.borrow_mut().add_fault(&cause, title, faulting_thread.map(|(kernel, _)| kernel), sides, details);
            }
            StopReason::Exited { exit, ran_all_kernels } => return Ok(RunOutcome::Exited { exit, ran_all_kernels }),
            StopReason::Interrupted if !signals::must_exit() => {
                save().unwrap_or_else(|error| render::notice(format_args!("{error:#}")))
            }
            _ => return Ok(RunOutcome::Interrupted),
        }
        stop = session.proceed(Motion::Continue)?;
    }
}
