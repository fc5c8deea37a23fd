//! Runs the program to its end on the virtual GPU, under the checker.

use crate::arguments::{Check, Format};
use crate::render;
use crate::target::{self, Purpose};
use crate::toolkit::Build;
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use std::cell::RefCell;
use std::rc::Rc;
use warpstep_check::{CheckProgress, Report};
use warpstep_launcher::signals;
use warpstep_protocol::{Exit, FaultReport, Motion, Reason};

/// The bar is hidden for the first second, and always if standard error is not a terminal.
pub fn progress_bar(report: &mut Report) -> Result<ProgressBar> {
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
    Exited { exit: Exit, ran_all_kernels: bool },
    Interrupted,
}

/// `save` is called when a signal asks the program to end, since a kill may follow before it has.
pub fn run(options: &Check, report: &Rc<RefCell<Report>>, save: impl Fn() -> Result<()>) -> Result<RunOutcome> {
    let executable = crate::program::executable(&options.launch, Build::Debug)?;
    let flags = warpstep_protocol::Signals::default();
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
            Reason::Exited { exit, ran_all_kernels } => return Ok(RunOutcome::Exited { exit, ran_all_kernels }),
            Reason::Interrupted if !signals::has_given_up() => {
                save().unwrap_or_else(|error| render::complain(format_args!("{error:#}")))
            }
            _ => return Ok(RunOutcome::Interrupted),
        }
        stop = session.proceed(Motion::Continue)?;
    }
}
