//! Runs the program once to make its profile. On a real GPU this gives times, and captures launches that the virtual
//! GPU counts afterwards.

use crate::arguments::{LaunchSelection, ProfileArgs, ProgramArgs};
use crate::program::recording;
use crate::record;
use crate::render;
use crate::target::{self, VirtualGpuUse};
use crate::toolkit::BuildMode;
use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use warpstep_agent_protocol::activity::ACTIVITY_VARIABLE;
use warpstep_agent_protocol::capture::LaunchPicker;
use warpstep_engine::StartOptions;
use warpstep_gpu_interface::ProgramExit;
use warpstep_profile::data::ProfiledGpu;
use warpstep_profile::{Activity, CountStore, CountingPlan, Profile, Profiler, Sampling};
use warpstep_protocol::InterruptFlags;
use warpstep_protocol::{Motion, StopReason};
use warpstep_symbols::{demangle, source};
use warpstep_virtual_gpu::Observer;

/// The result of running a program or a recording on the virtual GPU.
struct CountingRun {
    store: Rc<RefCell<CountStore>>,
    /// This is `None` if the run was interrupted.
    exit: Option<ProgramExit>,
    /// Why some kernels have no counts.
    failures: Vec<String>,
    /// What the recording says that it lacks.
    omissions: Vec<String>,
}

fn plan(options: &ProfileArgs, selection: LaunchSelection, may_skip: bool) -> CountingPlan {
    let counts = !options.timeline_only;
    let plan = selection.recorder_options();
    let mut picker = LaunchPicker::new(selection.launch);
    let should_count = move |name: &str| counts && picker.pick(plan.matches(name)).is_some();
    let sampling =
        if options.exact { Sampling::Exact } else { options.sample.map_or(Sampling::Automatic, Sampling::Blocks) };
    CountingPlan { should_count: Box::new(should_count), sampling, may_skip, arch: None, folded: options.fold.clone() }
}

fn count(program: PathBuf, launch: &ProgramArgs, plan: CountingPlan, needs_stdout: bool) -> Result<CountingRun> {
    let store = Rc::new(RefCell::new(CountStore::new(plan)));
    let signals = InterruptFlags::default();
    warpstep_launcher::signals::forward(&signals.interrupt)?;
    let omissions = recording::opened(&program).map(|opened| opened.notes.clone()).unwrap_or_default();
    let shared = store.clone();
    let observe = Some(Rc::new(move || Box::new(Profiler::new(shared.clone())) as Box<dyn Observer>) as _);
    let mut session = target::on_virtual_gpu(
        program,
        launch,
        VirtualGpuUse { observe, needs_stdout, ..VirtualGpuUse::default() },
        signals,
    );
    let mut stop = session.start(None)?;
    let mut failures = Vec::new();
    let exit = loop {
        match stop.reason {
            StopReason::Fault(report) => {
                let text = anstream::adapter::strip_str(&render::fault(&report)).to_string();
                failures.push(format!("the virtual GPU stopped a launch: {}", text.replace("\n  ", "; ")));
            }
            StopReason::Exited { exit, ran_all_kernels } => {
                if !ran_all_kernels && failures.is_empty() {
                    failures.push("the virtual GPU could not run all of the program".into());
                }
                break Some(exit);
            }
            _ => break None,
        }
        stop = session.proceed(Motion::Continue)?;
    };
    Ok(CountingRun { store, exit, failures, omissions })
}

/// Returns how the program ended, and whether `capture` has its launches. If those could not be written, this adds to
/// `problems`.
fn on_real_gpu(
    options: &ProfileArgs,
    executable: &Path,
    launch: &ProgramArgs,
    capture: &Path,
    problems: &mut Vec<String>,
) -> Result<(ProgramExit, bool)> {
    let mut command = target::command_builder(executable, launch)(&mut StartOptions::default())?;
    if options.needs_stdout() {
        command.stdout(std::io::stderr());
    }
    if options.timeline_only {
        return Ok((record::run_on_hardware(command, executable, None)?, false));
    }
    let first_of_each_kernel = options.selection.launch.is_empty();
    let selection = LaunchSelection { first_of_each_kernel, inputs_only: true, ..options.selection.clone() };
    let (exit, written) = record::capture_on_hardware(command, executable, &selection, capture)?;
    if let Err(error) = &written {
        problems.push(format!(
            "nothing is counted: cannot write {}: {error}; TMPDIR names another place",
            capture.display()
        ));
    }
    Ok((exit, written.is_ok()))
}

fn count_captured(options: &ProfileArgs, capture: Option<PathBuf>, arch: Option<u32>) -> Result<CountingRun> {
    let mut plan = CountingPlan { arch, ..plan(options, LaunchSelection::default(), true) };
    let Some(capture) = capture else {
        return Ok(CountingRun {
            store: Rc::new(CountStore::new(plan).into()),
            exit: Some(ProgramExit::Code(0)),
            failures: Vec::new(),
            omissions: Vec::new(),
        });
    };
    // The bar is hidden unless standard error is a terminal.
    let bar = ProgressBar::new(recording::open(&capture)?.launch_count)
        .with_style(ProgressStyle::with_template("counting launch {pos} of {len}: {wide_msg}")?);
    plan.should_count = Box::new(move |name| {
        bar.set_message(super::text::sanitise(&demangle(name)));
        bar.inc(1);
        true
    });
    // The replay is silent, since the real run has already shown what the kernels print.
    let replay = ProgramArgs {
        command: vec![capture.clone().into()],
        terminal: Some("/dev/null".into()),
        ..ProgramArgs::default()
    };
    count(capture, &replay, plan, true)
}

fn read_sources(profile: &mut Profile) {
    let files = profile.kernels.iter().flat_map(|kernel| &kernel.lines).map(|line| &line.place.file);
    for file in files.collect::<BTreeSet<_>>() {
        match source::read_lines(&source::locate(file)) {
            Ok(lines) => _ = profile.sources.insert(file.clone(), lines),
            Err(error) => profile.notes.push(format!("{file} cannot be shown: {error}.")),
        }
    }
}

pub fn measure(options: &ProfileArgs) -> Result<Profile> {
    let executable = crate::program::executable(&options.program, BuildMode::Optimised)?;
    let scratch =
        tempfile::Builder::new().prefix("warpstep-profile").tempdir().context("cannot make a temporary directory")?;
    let log = std::path::absolute(scratch.path().join("activity"))?;
    let file = std::fs::File::create_new(&log)?;
    let mut launch = options.program.clone();
    let variables = [
        (ACTIVITY_VARIABLE, &*log.to_string_lossy()),
        ("NVTX_INJECTION64_PATH", warpstep_launcher::AGENT_PATH_PLACEHOLDER),
    ];
    launch.environment.extend(variables.map(|(name, value)| (name.into(), Some(value.into()))));

    let mut problems = Vec::new();
    let read = || Activity::read(BufReader::new(&file));
    let (target, exit, activity, counted) = if target::wants_gpu(&launch)? {
        let capture = scratch.path().join("launches");
        let (exit, is_captured) = on_real_gpu(options, &executable, &launch, &capture, &mut problems)?;
        let activity = read();
        let counted = count_captured(options, is_captured.then_some(capture), activity.arch())?;
        (ProfiledGpu::Gpu, Some(exit), activity, counted)
    } else {
        let may_skip = recording::opened(&executable).is_some_and(|opened| opened.header.is_snapshots);
        let plan = plan(options, options.selection.clone(), may_skip);
        let counted = count(executable, &launch, plan, options.needs_stdout())?;
        (ProfiledGpu::Virtual, counted.exit, read(), counted)
    };

    let mut profile = Profile::new(target, activity, &mut counted.store.borrow_mut());
    profile.command = launch.command.iter().map(|word| word.to_string_lossy().into()).collect();
    profile.problems.extend(problems);
    read_sources(&mut profile);
    match exit {
        Some(ProgramExit::Code(code)) => {
            profile.exit_code = Some(code);
            profile.problems.extend((code != 0).then(|| format!("the program exited with {code}")));
        }
        Some(ProgramExit::Signal(signal)) => {
            profile.problems.push(format!("the program was killed by {}", render::signal(signal)))
        }
        Some(ProgramExit::Unknown) | None => {}
    }
    profile.problems.extend(counted.exit.is_none().then(|| "it was interrupted".into()));
    let uncounted = profile.kernels.iter().filter(|kernel| kernel.counted_launches == 0).count();
    let is_choosing = options.selection.has_filters();
    let unmatched =
        options.selection.recorder_options().unmatched(profile.kernels.iter().map(|kernel| &kernel.mangled_name));
    profile.problems.extend(unmatched.iter().map(|pattern| record::unmatched_pattern(pattern)));
    if profile.kernels.is_empty() {
        profile.problems.push("no launch of a kernel was seen".into());
    } else if is_choosing && uncounted == profile.kernels.len() {
        profile.problems.push("--kernel and --launch picked no launch that could be counted".into());
    } else if target == ProfiledGpu::Gpu && uncounted > 0 && !is_choosing && !options.timeline_only {
        let kernels = warpstep_profile::format::counted(uncounted as u64, "kernel has", "kernels have");
        profile.notes.push(format!("{kernels} no counts. Counting needs PTX, and a launch from outside a graph."));
    }
    profile.notes.extend(counted.omissions.iter().map(|omission| format!("While recording launches: {omission}.")));
    // On a real GPU the program has run to its end, so a failure of the virtual one is only a note.
    match target {
        ProfiledGpu::Gpu => {
            profile.notes.extend(counted.failures.iter().map(|failure| format!("While counting, {failure}")))
        }
        ProfiledGpu::Virtual => profile.problems.extend(counted.failures),
    }
    Ok(profile)
}
