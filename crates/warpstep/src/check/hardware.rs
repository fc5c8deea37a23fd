//! `check --target gpu` runs the program on a real GPU, and checks snapshots of its launches on the CPU meanwhile.
//!
//! The checker uses one core. So each snapshot is a recording of its own, which another `warpstep check` is given.

use super::debug_command::users_command;
use super::merge::Merger;
use super::summary::{CheckSummary, ReportedFinding};
use super::verdict::NONE_PICKED;
use crate::arguments::{CheckArgs, CheckerArgs, ReportFormat};
use crate::program::recording;
use crate::toolkit::{self, BuildMode};
use crate::{record, render, target};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use warpstep_check::FindingKind;
use warpstep_gpu_interface::ProgramExit;
use warpstep_launcher::{signals, spawn_bound};
use warpstep_recording::{Capture, Handoff, KeepPolicy, Recorder, RecorderOptions, Snapshot};

/// What the workers have learnt so far.
#[derive(Default)]
struct Outcomes {
    reports: Vec<(Snapshot, CheckSummary)>,
    libraries: BTreeSet<String>,
    gaps: BTreeSet<String>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn check_snapshot(path: &Path, checks: &CheckerArgs) -> Result<CheckSummary> {
    ensure!(!signals::must_exit(), "the check was interrupted");
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["check", "--target", "virtual", "--format", "json"]).args(checks.nan.then_some("--nan"));
    command.args(checks.blocks.map(|blocks| format!("--blocks={blocks}")));
    for file in &checks.suppressions {
        command.arg("--suppressions").arg(file);
    }
    command.arg(path).env_remove("WARPSTEP_REMOTE").stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = spawn_bound(&mut command)?.wait_with_output()?;
    let errors = String::from_utf8_lossy(&output.stderr);
    serde_json::from_slice(&output.stdout).ok().with_context(|| {
        errors.lines().next_back().map_or_else(|| format!("its check ended with {}", output.status), String::from)
    })
}

fn work(captures: &Mutex<Receiver<Capture>>, checks: &CheckerArgs, outcomes: &Mutex<Outcomes>) {
    let next = || lock(captures).recv();
    while let Ok(capture) = next() {
        match capture {
            Capture::Library(name) => _ = lock(outcomes).libraries.insert(name),
            Capture::Omission(why) => _ = lock(outcomes).gaps.insert(why),
            Capture::Snapshot(snapshot) => {
                let report = check_snapshot(&snapshot.path, checks);
                if !report.as_ref().is_ok_and(|report| !report.findings.is_empty()) {
                    let _ = std::fs::remove_file(&snapshot.path);
                }
                match report {
                    Ok(report) => lock(outcomes).reports.push((snapshot, report)),
                    Err(error) => _ = lock(outcomes).gaps.insert(format!("{}: {error:#}", snapshot.kernel)),
                }
            }
        }
    }
}

/// Merges the reports in the order of the launches. Only a snapshot that a finding's command names stays on disk.
fn merge(mut reports: Vec<(Snapshot, CheckSummary)>, exit: ProgramExit) -> CheckSummary {
    reports.sort_by_key(|(snapshot, _)| (snapshot.process, snapshot.launch));
    let mut merger = Merger::new();
    for (Snapshot { path, kernel, launch, callers, .. }, mut report) in reports {
        // The GPU would have faulted at a wild pointer. If it did not, the memory exists, and only the snapshot lacks it.
        let is_missing = |found: &ReportedFinding| found.finding.kind == FindingKind::WildPointer.name();
        if exit == ProgramExit::Code(0) && report.findings.iter().any(is_missing) {
            report.findings.clear();
            report.unchecked.push("it uses memory that its snapshot lacks".into());
        }
        for found in &mut report.findings {
            let finding = &mut found.finding;
            finding.sides.iter_mut().for_each(|side| side.launch = side.launch.and(Some(launch)));
            finding.details.extend((!callers.is_empty()).then(|| format!("launched by {}", callers.join(", from "))));
        }
        if !merger.add(&kernel, report) {
            let _ = std::fs::remove_file(path);
        }
    }
    merger.merged
}

pub fn check(options: &CheckArgs) -> Result<CheckSummary> {
    let CheckArgs { checks, program, .. } = options;
    ensure!(!checks.leaks, "--leaks needs the whole program on the virtual GPU; leave out --target gpu");
    let executable = crate::program::executable(program, BuildMode::Debug)?;
    ensure!(
        recording::opened(&executable).is_none(),
        "a recording is checked on the virtual GPU; leave out --target gpu"
    );
    target::wants_gpu(program)?;
    let mut command = target::plain_command(&executable, program);
    command.env(warpstep_agent_protocol::CHECK_VARIABLE, "1");
    if options.report.output.is_none() && options.report.format() != ReportFormat::Text {
        command.stdout(std::io::stderr());
    }

    let parent = toolkit::cache()?.join("snapshots");
    let directory = std::fs::create_dir_all(&parent)
        .and_then(|()| tempfile::tempdir_in(&parent))
        .with_context(|| format!("cannot write to {}", parent.display()))?;
    let workers = program.threads.map_or(std::thread::available_parallelism().map_or(1, usize::from), usize::from);
    // The program waits when the workers fall behind, so that snapshots cannot fill the disk.
    let (sender, captures) = sync_channel(workers);
    let plan = RecorderOptions {
        kernels: checks.kernel.clone(),
        launches: checks.launch.clone(),
        keep: KeepPolicy::Inputs,
        handoff: Some(Handoff { directory: directory.path().into(), sender }),
        ..RecorderOptions::default()
    };
    let recorder = Recorder::new(tempfile::tempfile()?, recording::new_header(&program.command, true), plan, |_| {})?;
    let (captures, outcomes) = (Mutex::new(captures), Mutex::default());
    let (exit, unmatched) = std::thread::scope(|scope| {
        (0..workers).for_each(|_| _ = scope.spawn(|| work(&captures, checks, &outcomes)));
        // The workers end when the recorder is dropped.
        let recorder = recorder;
        let exit = record::run_on_hardware(command, &executable, Some(&recorder))?;
        anyhow::Ok((exit, recorder.finish(None)?.unmatched))
    })?;

    let Outcomes { reports, libraries, gaps } = std::mem::take(&mut *lock(&outcomes));
    let mut summary = merge(reports, exit);
    if !summary.findings.is_empty() {
        let _ = directory.keep();
    }
    summary.command = users_command(program);
    summary
        .unchecked
        .extend(gaps.into_iter().chain(unmatched.iter().map(|pattern| record::unmatched_pattern(pattern))));
    summary.exit_code = match exit {
        ProgramExit::Code(code) => Some(code),
        ProgramExit::Signal(signal) => {
            summary.unchecked.push(format!("the program was killed by {}", render::signal(signal)));
            None
        }
        ProgramExit::Unknown => None,
    };
    if summary.launches == 0 && summary.unchecked.is_empty() && summary.exit_code == Some(0) {
        let why = if checks.launch.is_empty() { "the program launched no kernel of its own" } else { NONE_PICKED };
        summary.unchecked.push(why.into());
    }
    let others =
        if checks.launch.is_empty() { "all but the first launch of each kernel and shape" } else { "other launches" };
    summary
        .left_out
        .push(format!("{others}; what snapshots lack: copies, the order of streams, unwritten global memory"));
    summary
        .left_out
        .extend((!libraries.is_empty()).then(|| format!("the kernels of {}", Vec::from_iter(libraries).join(", "))));
    summary.decide_verdict();
    Ok(summary)
}
