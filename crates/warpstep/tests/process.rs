//! Tests what a transcript cannot show: signals, terminals, and files with unusual names and encodings.

mod support;

use rustix::process::{Pid, Signal, kill_process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use support::{TOOLKIT, debug, program, root, text, warpstep};

/// Returns once the kernel is running, with the program's process id.
fn start_endless(mut command: Command) -> (Child, BufReader<ChildStdout>, Pid) {
    let mut child = command.stdout(Stdio::piped()).process_group(0).spawn().unwrap();
    let mut output = BufReader::new(child.stdout.take().unwrap());
    let mut line = String::new();
    output.read_line(&mut line).unwrap();
    (child, output, Pid::from_raw(line.trim().strip_prefix("pid ").unwrap().parse().unwrap()).unwrap())
}

fn run_endless() -> Command {
    let mut command = warpstep("run");
    command.arg(program("tests/programs/endless.cu", "-G"));
    command
}

#[test]
fn ctrl_c_stops_a_kernel_that_never_ends() {
    let commands = ["run", "print *counter > 0", "next"];
    let (mut child, output, _) = start_endless(debug(&program("tests/programs/endless.cu", "-G"), &commands));
    // A terminal sends it to the program too.
    rustix::process::kill_process_group(Pid::from_child(&child), Signal::INT).unwrap();
    let lines: Vec<_> = output.lines().map(Result::unwrap).take_while(|line| line != "$1 = true").collect();
    assert!(lines.iter().any(|line| line.starts_with("Interrupted, endless (")), "{lines:?}");
    // The loop is one line, so `next` never ends either. An interrupt between two commands is dropped.
    while child.try_wait().unwrap().is_none() {
        kill_process(Pid::from_child(&child), Signal::INT).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    assert!(child.wait().unwrap().success());
}

#[test]
fn killing_the_program_ends_warpstep() {
    let (mut child, _output, program) = start_endless(run_endless());
    kill_process(program, Signal::KILL).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(128 + 9));
}

#[test]
fn killing_warpstep_ends_the_program() {
    let (mut child, mut output, _) = start_endless(run_endless());
    child.kill().unwrap();
    child.wait().unwrap();
    // The pipe closes only once the program has gone too.
    assert_eq!(output.read_to_end(&mut Vec::new()).unwrap(), 0);
}

#[test]
fn the_prompt_has_completion_history_and_colour() {
    let mut terminal = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
    grantpt(&terminal).and_then(|()| unlockpt(&terminal)).unwrap();
    let name = ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap();
    let open_terminal = || File::options().read(true).write(true).open(&name).unwrap();
    let state = tempfile::tempdir().unwrap();
    let mut command = warpstep("debug");
    command
        .arg(program("examples/needle.cu", "-G"))
        .arg("1")
        .env("TERM", "xterm")
        .env("XDG_STATE_HOME", state.path())
        .env_remove("NO_COLOR");
    let mut child = command.stdin(open_terminal()).stdout(open_terminal()).stderr(open_terminal()).spawn().unwrap();
    drop(command);

    let mut type_and_wait = |keys: &str, wanted: &str| {
        terminal.write_all(keys.as_bytes()).unwrap();
        let mut seen = Vec::new();
        while !String::from_utf8_lossy(&seen).split_once(wanted).is_some_and(|(_, after)| after.contains("(warpstep) "))
        {
            let mut buffer = [0; 4096];
            let count = terminal.read(&mut buffer).unwrap();
            seen.extend(&buffer[..count]);
        }
    };
    type_and_wait("", "");
    type_and_wait("tbr\t sca\t\r", "Temporary breakpoint 1 in scale");
    type_and_wait("run\r", "\x1b[33mscale");
    type_and_wait("next\r", "if (i >= n)");
    type_and_wait("\r", "float x");
    type_and_wait("\x1b[A\r", "float y");
    terminal.write_all(b"quit 3\r").unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(3));
    assert!(fs::read_to_string(state.path().join("warpstep/history")).unwrap().contains("tbreak scale"));
}

fn with_cache(mut command: Command, cache: &std::path::Path) -> String {
    text(&command.env("CUDACXX", &TOOLKIT.nvcc).env("XDG_CACHE_HOME", cache).output().unwrap())
}

#[test]
fn windows_files_in_odd_paths_work() {
    let directory = tempfile::Builder::new().prefix("mes données 核 ").tempdir().unwrap();
    let save = |name: &str, contents: &str| {
        fs::write(directory.path().join(name), format!("\u{feff}{}", contents.replace('\n', "\r\n"))).unwrap();
        directory.path().join(name)
    };
    let source = save("aiguille é.cu", &fs::read_to_string(root().join("examples/needle.cu")).unwrap());
    let script = save("à faire.gdb", "break aiguille é.cu:12 if y < 0\n\n  # a comment\nrun 2\nprint y\nlist 1,1\n");
    let mut command = warpstep("debug");
    command.args(["--batch", "-x"]).arg(script).arg(source);
    let output = with_cache(command, directory.path());
    assert!(output.contains("at aiguille é.cu:12\n12\t    out[i] = y;\n$1 = -9\n1\t// One odd"), "{output}");
}

#[test]
fn a_truncated_fat_binary_is_named() {
    let directory = tempfile::tempdir().unwrap();
    let whole = program("examples/needle.cu", "-G");
    let mut bytes = fs::read(&whole).unwrap();
    let header = [0x50, 0xED, 0x55, 0xBA, 1, 0, 16, 0];
    let starts: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&header)).collect();
    // Each now claims four more gigabytes than it has.
    starts.into_iter().for_each(|at| bytes[at + 12] = 1);
    let damaged = directory.path().join("damaged");
    fs::write(&damaged, bytes).and_then(|()| fs::set_permissions(&damaged, whole.metadata()?.permissions())).unwrap();
    let output = warpstep("run").arg(damaged).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "warpstep: the fat binary is truncated; rebuild the program\n");
    assert!(!output.status.success());
}

#[test]
fn kernels_in_a_library_that_is_opened_twice_run() {
    let library = program("examples/needle.cu", "-G -shared -Xcompiler -fPIC");
    let opener = program("tests/programs/opener.cpp", "-ldl");
    assert_eq!(text(&warpstep("run").arg(opener).arg(library).output().unwrap()), "3 -9\n3 -9\n");
}

#[test]
fn our_driver_has_every_function_that_nvidias_header_declares() {
    // A library such as cuFFT looks them all up, and fails in silence if one is missing.
    let header = TOOLKIT.nvcc.ancestors().nth(2).unwrap().join("include/cuda.h");
    let mut names = std::collections::BTreeSet::new();
    for macro_name in ["PLAIN", "CUDA_API_PER_THREAD_DEFAULT_STREAM", "__CUDA_API_VERSION_INTERNAL"] {
        let declarations = text(&Command::new("gcc").args(["-E", "-D", macro_name]).arg(&header).output().unwrap());
        let pattern = regex_lite::Regex::new(r"CUresult +(cu\w+)").unwrap();
        names.extend(pattern.captures_iter(&declarations).map(|found| found[1].to_owned()));
    }
    assert!(names.len() > 500, "{} declares only {names:?}", header.display());
    let script =
        "import ctypes, sys; d = ctypes.CDLL('libcuda.so.1'); print([n for n in sys.argv[1:] if not hasattr(d, n)])";
    assert_eq!(text(&warpstep("run").args(["python3", "-c", script]).args(names).output().unwrap()), "[]\n");
}
