//! Runs the transcripts in `tests/cases` and in the tutorial. `tests/README.md` describes their format.

mod support;
#[path = "remote/test_monitor.rs"]
mod test_monitor;

use libtest_mimic::{Arguments, Failed, Trial};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use support::{BUNDLE, OWN_ARCH, SCRATCH, TOOLKIT, Toolkit, WARPSTEP, root, text};
use test_monitor::TestMonitor;

const PROMPT: &str = "(warpstep) ";

/// The variable that names the directory of the `python3` for a case. PyTorch has an environment of its own, since it
/// needs other versions of NVIDIA's wheels than numba-cuda and CuPy do.
fn python_variable(place: &str) -> &'static str {
    if place == "pytorch" { "WARPSTEP_TEST_PYTORCH" } else { "WARPSTEP_TEST_PYTHON" }
}

#[derive(Clone)]
enum CaseGpu {
    Virtual,
    /// The virtual GPU, with every kernel compiled at once. Otherwise those of the cases are too short for that.
    Compiling,
    /// A real GPU. If its Debugger API traffic is recorded or replayed, this has the variable that says so, and the
    /// start of the files' names.
    Real(Option<(&'static str, PathBuf)>),
}

fn main() {
    let second_toolkit =
        std::env::var_os("WARPSTEP_TEST_NVCC").map(|nvcc| &*Box::leak(Box::new(Toolkit::at(nvcc.into()))));
    let mut trials = vec![Trial::test("tutorial", tutorial)];
    if second_toolkit.is_none() {
        trials.push(unavailable_trial("a second toolkit", "WARPSTEP_TEST_NVCC names none"));
    }
    let mut paths: Vec<_> =
        fs::read_dir(root().join("tests/cases")).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    for path in paths {
        let case = fs::read_to_string(&path).unwrap();
        let (header, transcript) = case.split_at(case.find("\n$ ").unwrap() + 1);
        let stem = path.file_stem().unwrap().to_str().unwrap();
        for toolkit in [&*TOOLKIT].into_iter().chain(second_toolkit) {
            let flag_sets =
                [header_values(header, "with: "), header_values(header, &format!("with {}: ", &toolkit.release[..2]))]
                    .concat();
            let builds = flag_sets
                .iter()
                .flat_map(|flags| header_values(header, "build: ").into_iter().map(move |files| (*flags, files)));
            for ((flags, files), number) in
                builds.chain(header_values(header, "build: ").is_empty().then_some(("", ""))).zip(1..)
            {
                for place in header_values(header, "on: ").first().unwrap_or(&"virtual").split(' ') {
                    // A real GPU has one architecture, and its traffic was recorded with one toolkit.
                    if place != "virtual" && (flags.contains("sm_") || toolkit.nvcc != TOOLKIT.nvcc) {
                        continue;
                    }
                    let name = format!("{place} {stem} {files} {flags} (nvcc {})", toolkit.release);
                    let sources: Vec<PathBuf> = files.split_whitespace().map(|file| root().join(file)).collect();
                    let gpu = match (place, BUNDLE.is_some()) {
                        ("virtual" | "python" | "pytorch", _) => CaseGpu::Virtual,
                        ("gpu", true) => CaseGpu::Real(Some((
                            "WARPSTEP_RECORD_API",
                            SCRATCH.join(format!("transcripts/{stem}-{number}")),
                        ))),
                        ("gpu", false) => CaseGpu::Real(Some((
                            "WARPSTEP_REPLAY_API",
                            root().join(format!("tests/hardware/transcripts/{stem}-{number}")),
                        ))),
                        _ => CaseGpu::Real(None),
                    };
                    let is_native = place != "virtual" && BUNDLE.is_some() && !flags.contains("-arch");
                    let flags = format!("{flags} {}", if is_native { &OWN_ARCH } else { "" });
                    let transcript = with_line_numbers(transcript, &sources);
                    let uses_debugger = transcript.contains("$ warpstep debug");
                    let is_remote_too = uses_debugger
                        && number == 1
                        && toolkit.nvcc == TOOLKIT.nvcc
                        && ["virtual", "gpu"].contains(&place)
                        && BUNDLE.is_none();
                    let python = python_variable(place);
                    let run_on = move |gpu: &CaseGpu, monitor: Option<TestMonitor>| {
                        let program = if sources.is_empty() { PathBuf::new() } else { toolkit.build(&sources, &flags) };
                        run_transcript(&transcript, &program, gpu, python, monitor.as_ref())
                    };
                    if place == "virtual" && toolkit.nvcc == TOOLKIT.nvcc && BUNDLE.is_none() {
                        let run_on = run_on.clone();
                        trials.push(Trial::test(format!("compiled {name}"), move || run_on(&CaseGpu::Compiling, None)));
                    }
                    let run = move |monitor| run_on(&gpu, monitor);
                    if is_remote_too {
                        let run = run.clone();
                        trials.push(Trial::test(format!("monitor {name}"), move || run(Some(TestMonitor::new(&[])))));
                    }
                    trials.push(match place {
                        "live" if BUNDLE.is_none() => {
                            Trial::test(name + ", which needs a GPU", move || run(None)).with_ignored_flag(true)
                        }
                        "python" | "pytorch" if std::env::var_os(python).is_none() => {
                            unavailable_trial(&name, format!("{python} names no Python").leak())
                        }
                        _ => Trial::test(name, move || run(None)),
                    });
                }
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}

/// A case whose tools are missing is counted as ignored, and fails in CI.
fn unavailable_trial(name: &str, reason: &'static str) -> Trial {
    Trial::test(format!("{name}, as {reason}"), move || Err(reason.into())).with_ignored_flag(!support::is_ci())
}

/// The rest of each line of a case's header that begins with `key`.
fn header_values<'a>(header: &'a str, key: &str) -> Vec<&'a str> {
    header.lines().filter_map(|line| line.strip_prefix(key)).collect()
}

fn tutorial() -> Result<(), Failed> {
    let page = fs::read_to_string(root().join("docs/tutorial.md"))?;
    let blocks = page.split("```console\n").skip(1).filter_map(|block| block.split("```").next());
    run_transcript(&blocks.collect::<String>(), Path::new(""), &CaseGpu::Virtual, python_variable("virtual"), None)
}

/// Replaces each `{name}` by the number of the line that is marked `// @name`.
fn with_line_numbers(transcript: &str, sources: &[PathBuf]) -> String {
    let mut transcript = transcript.to_string();
    for source in sources {
        for (line, number) in fs::read_to_string(source).unwrap().lines().zip(1..) {
            if let Some((_, name)) = line.rsplit_once("// @") {
                transcript = transcript.replace(&format!("{{{name}}}"), &format!("{number}"));
            }
        }
    }
    transcript
}

/// Runs each `$ ` line of a transcript in a shell, types its `(warpstep) ` lines, and compares the output.
fn run_transcript(
    transcript: &str,
    program: &Path,
    gpu: &CaseGpu,
    python_variable: &str,
    monitor: Option<&TestMonitor>,
) -> Result<(), Failed> {
    let lines: Vec<_> = transcript.lines().filter(|line| !line.is_empty() && !line.starts_with("# ")).collect();
    let (target, other_target_option) = if let CaseGpu::Virtual | CaseGpu::Compiling = gpu {
        ("virtual", "--target gpu")
    } else {
        ("gpu", "--target virtual")
    };
    let parts = lines.chunk_by(|_, next| !next.starts_with("$ "));
    for (part, number) in parts.filter(|part| !part[0].contains(other_target_option)).zip(1..) {
        // A remote job uses the monitor's PATH, so such a command would not test anything.
        if monitor.is_some() && part[0].starts_with("$ PATH=") {
            continue;
        }
        let mut script = String::new();
        let mut expected = String::new();
        for line in &part[1..] {
            match (line.strip_prefix(PROMPT), line.strip_prefix("> "), line.strip_prefix("< ")) {
                (_, Some(typed), _) => script += &format!("{typed}\n"),
                (_, _, Some(file)) => expected += &fs::read_to_string(root().join(file))?,
                (typed, ..) => {
                    script.extend(typed.map(|typed| format!("echo {}\\n\n{typed}\n", line.replace('\\', "\\\\"))));
                    expected += &format!("{line}\n");
                }
            }
        }
        let command = format!("exec 2>&1; printf %s \"$SCRIPT\" | {} || echo \"[exit $?]\"", &part[0][2..]);
        let python = std::env::var(python_variable).map_or(String::new(), |directory| directory + ":");
        let path = format!("{}:{python}{}", WARPSTEP.parent().unwrap().display(), std::env::var("PATH")?);
        let mut shell = Command::new("timeout");
        shell
            .args(["--kill-after=5", if BUNDLE.is_some() { "40" } else { "120" }, "sh", "-c", &command])
            .current_dir(root())
            .env("PATH", path)
            .env("SCRIPT", script)
            .env("GPU", target)
            .env("PYTHONWARNINGS", "ignore")
            .env("PROGRAM", program)
            .envs(monitor.map(|monitor| ("WARPSTEP_REMOTE", &monitor.ticket)));
        if let CaseGpu::Compiling = gpu {
            shell.env("WARPSTEP_COMPILE", "eagerly");
        }
        if let CaseGpu::Real(Some((variable, stem))) = gpu {
            shell.env(variable, format!("{}-{number}.api", stem.display()));
        }
        let actual = text(&shell.env("CUDACXX", &TOOLKIT.nvcc).env("XDG_CACHE_HOME", &*SCRATCH).output()?);
        let [expected, actual] =
            [&expected, &actual].map(|text| text.lines().filter(|line| !line.is_empty()).collect::<Vec<_>>());
        if let Err((wanted, got)) = compare(&expected, &actual) {
            let context = &actual[actual.len().saturating_sub(got + 4)..];
            let wanted = expected.get(expected.len() - wanted).unwrap_or(&"the end");
            return Err(format!(
                "{}\nexpected: {wanted}\nnear:\n{}",
                part[0],
                context[..context.len().min(20)].join("\n")
            )
            .into());
        }
    }
    Ok(())
}

/// Matches the lines, where `...` stands for any lines before the next prompt. The error has the numbers of expected
/// and of actual lines that were left at the furthest point reached.
fn compare(mut expected: &[&str], mut actual: &[&str]) -> Result<(), (usize, usize)> {
    loop {
        match (expected, actual) {
            ([], []) => return Ok(()),
            (["...", rest @ ..], _) => {
                let limit = actual.iter().position(|line| line.starts_with(PROMPT)).unwrap_or(actual.len());
                return (0..=limit).map(|skipped| compare(rest, &actual[skipped..])).min().unwrap();
            }
            ([pattern, rest @ ..], [line, more @ ..]) if matches(pattern, line) => (expected, actual) = (rest, more),
            _ => return Err((expected.len(), actual.len())),
        }
    }
}

/// Matches one line. All runs of white space are equal, and `...` stands for any text.
fn matches(pattern: &str, line: &str) -> bool {
    let [pattern, line] = [pattern, line].map(|text| text.split_whitespace().collect::<Vec<_>>().join(" "));
    let parts: Vec<_> = pattern.split("...").collect();
    let [first, middle @ .., last] = &parts[..] else { return pattern == line };
    let inside = line.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inside.and_then(|inside| middle.iter().try_fold(inside, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}
