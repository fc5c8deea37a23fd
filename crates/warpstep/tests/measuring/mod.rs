//! Helpers that the tests of `record` and `profile` share: building stand-ins for NVIDIA's libraries, and sending signals.

use crate::support::{TOOLKIT, root, skip, text};
use rustix::process::{Pid, Signal, kill_process};
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

pub const SIGNALS: [Signal; 4] = [Signal::TERM, Signal::HUP, Signal::INT, Signal::USR1];

/// Checks the exit code, and that the output contains each part.
#[track_caller]
pub fn assert_says(output: Output, code: i32, parts: &[&str]) {
    let printed = text(&output);
    assert!(
        output.status.code() == Some(code) && parts.iter().all(|part| printed.contains(part)),
        "{}: {printed}",
        output.status
    );
}

fn toolkit_headers() -> PathBuf {
    TOOLKIT.libraries().with_file_name("include")
}

/// The directory of NVIDIA's Python packages or of the toolkit that has this header. Without one, the test is skipped.
pub fn headers_with(header: &str) -> Option<PathBuf> {
    let in_wheels = std::env::var_os("WARPSTEP_TEST_PYTHON").map(|directory| {
        let mut python = Command::new(Path::new(&directory).join("python3"));
        let output = python.args(["-c", "import nvidia; print(*nvidia.__path__)"]).output().unwrap();
        Path::new(text(&output).trim()).join("cu13/include")
    });
    let found = in_wheels.into_iter().chain([toolkit_headers()]).find(|path| path.join(header).exists());
    if found.is_none() {
        skip(format_args!("neither the toolkit nor WARPSTEP_TEST_PYTHON has {header}"));
    }
    found
}

/// Compiles a file of `tests/programs` with g++, against these headers and the toolkit's.
pub fn compile(source: &str, headers: &Path, flags: &[impl AsRef<OsStr>], output: &Path) {
    let mut compiler = Command::new("g++");
    compiler.arg(root().join("tests/programs").join(source)).arg("-I").arg(headers).arg("-I").arg(toolkit_headers());
    assert_says(compiler.args(flags).arg("-o").arg(output).output().unwrap(), 0, &[]);
}

/// Makes warpstep run a script, and sends the signal to warpstep alone. The script runs `program` once before the
/// signal and once more in its handler, and then exits with 0.
pub fn interrupt(warpstep: &Command, program: &Path, signal: Signal) -> Output {
    let script = r#"trap 'sleep 0.3; "$0" >&2; exit 0' TERM HUP INT USR1
        "$0" >&2; echo ready; for tick in $(seq 600); do sleep 0.1; done; exit 9"#;
    // A shell cannot handle a signal that the tests were started with ignored.
    let mut command = Command::new("env");
    command.arg("--default-signal").arg(warpstep.get_program()).args(warpstep.get_args());
    command.envs(warpstep.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.args(["sh", "-c", script]).arg(program);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    kill_process(Pid::from_child(&child), signal).unwrap();
    child.wait_with_output().unwrap()
}
