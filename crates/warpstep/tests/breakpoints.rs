//! Tests breakpoints where the program's files matter: libraries, rebuilds, moved sources and unusual names.

mod support;

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use support::{SCRATCH, TOOLKIT, assert_in_order, debug, line, program, root, text};

const LIBRARY: &str = "tests/programs/library.cu";
const BOTH: &str = "tests/programs/both.cu";

fn debug_output(program: &Path, commands: &[&str]) -> String {
    text(&debug(program, commands).output().unwrap())
}

fn library() -> PathBuf {
    program(LIBRARY, "-g -G -shared -Xcompiler -fPIC -DLIBRARY")
}

/// Debugs the program that is linked to the library, and the one that opens it.
fn with_library(commands: &[&str]) -> [String; 2] {
    let linked = program(LIBRARY, &format!("-g -Xlinker --no-as-needed,{}", library().display()));
    [linked, program(LIBRARY, "-g -DOPEN")]
        .map(|program| text(&debug(&program, commands).arg(library()).output().unwrap()))
}

#[test]
fn host_code_in_libraries_stops_in_every_run() {
    let launch = line(LIBRARY, "launch");
    let at_launch = format!("break library.cu:{launch} if count == 4");
    let commands = ["break run_part", &at_launch, "run", "continue", "info breakpoints", "run", "continue"];
    let first = "Breakpoint 1, run_part (count=4)";
    let second = format!("Breakpoint 2, run_part (count=4) at library.cu:{launch}\n");
    for output in with_library(&commands) {
        assert_in_order(&output, &[first, &second, &format!("library.cu:{launch}, on the host"), first, &second]);
        assert!(!output.contains("-g"), "{output}");
    }
}

#[test]
fn device_code_in_libraries_stops_only_on_the_device() {
    let inlined = format!("break library.cu:{}", line(LIBRARY, "inlined"));
    let in_kernel = format!("break library.cu:{}", line(LIBRARY, "kernel"));
    let commands = ["break fill", &in_kernel, &inlined, "run", "continue", "info breakpoints", "continue"];
    for output in with_library(&commands) {
        assert_in_order(
            &output,
            &["Breakpoint 1, 2, fill", "Breakpoint 3, doubled", "done\n[Program exited normally]"],
        );
        assert_eq!(output.matches("Breakpoint 1,").count(), 1, "{output}");
        assert!(!output.contains("on the host") && !output.contains("run_part"), "{output}");
    }
}

#[test]
fn a_kernels_stop_can_set_a_breakpoint_in_its_library() {
    let done = line(LIBRARY, "done");
    for output in with_library(&["tbreak fill", "run", &format!("break {done}"), "continue"]) {
        assert_in_order(
            &output,
            &["Breakpoint 2 in run_part", &format!("Breakpoint 2, run_part (count=4) at library.cu:{done}")],
        );
    }
}

#[test]
fn a_librarys_device_variable_never_shows_its_placeholder() {
    let done = format!("break library.cu:{}", line(LIBRARY, "done"));
    for output in with_library(&["break run_part", &done, "run", "print launches", "continue", "print launches"]) {
        assert_in_order(
            &output,
            &["$1 = 41\n", "launches is a variable of the device, and the program has not loaded"],
        );
    }
}

#[test]
fn a_pending_breakpoint_gives_the_true_reason() {
    let in_kernel = format!("both.cu:{}", line(BOTH, "shade"));
    let on_host = format!("both.cu:{}", line(BOTH, "wait"));
    let cases = [
        ("-g -G", "both.cu:999", "both.cu has only 38 lines.\n"),
        ("-g -G", "other.cu:5", "No code loaded so far has lines of other.cu; a library or module may bring them.\n"),
        ("-g -G", &format!("src/{in_kernel}"), "tests/programs/both.cu, which is another path."),
        ("-G", &on_host, "Host code has lines only with -g.\n"),
        (
            "-g",
            &in_kernel,
            "The line is in device code. Device code has lines only with -G or -lineinfo. clang needs -g --cuda-include-ptx=all.\n",
        ),
    ];
    for (flags, location, reason) in cases {
        let output = debug_output(&program(BOTH, flags), &[&format!("break {location}"), "info breakpoints"]);
        assert_in_order(&output, &["pending. ", reason, "(pending)", reason]);
    }
}

/// Edits the program between runs of one session, so that the line of a host statement becomes that of a kernel's.
fn edit_between_runs(program: &Path, save_and_build: impl Fn(&str)) {
    let original = fs::read_to_string(root().join(BOTH)).unwrap();
    let host_line = line(BOTH, "launch");
    save_and_build(&original);
    let mut command = support::warpstep("debug");
    command.arg(program).env("CUDACXX", &TOOLKIT.nvcc).env("XDG_CACHE_HOME", &*SCRATCH);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let mut ask = |commands: &str| {
        writeln!(input, "{commands}\necho answered\\n").unwrap();
        lines.by_ref().take_while(|line| !line.ends_with("answered")).collect::<Vec<_>>().join("\n")
    };
    let location = format!("app.cu:{host_line}\n");
    let on_host = ["Breakpoint 1, main (argc=1, argv=", &location, "paint<<<"];
    assert_in_order(&ask(&format!("break {location}run")), &on_host);
    save_and_build(&("\n".repeat(host_line - line(BOTH, "paint")) + &original));
    assert_in_order(&ask("run"), &["Breakpoint 1, paint (pixels=0x", &location, "pixels[index] ="]);
    assert!(!ask("info breakpoints").contains("on the host"));
    save_and_build(&original);
    assert_in_order(&ask("run"), &on_host);
    drop(input);
    assert!(child.wait().unwrap().success());
}

fn source_in(folder: &str) -> PathBuf {
    fs::create_dir_all(SCRATCH.join(folder)).unwrap();
    SCRATCH.join(folder).join("app.cu")
}

#[test]
fn a_rebuilt_program_gets_its_breakpoints_anew() {
    let source = source_in("rebuilt");
    let executable = source.with_extension("");
    edit_between_runs(&executable, |text| {
        fs::write(&source, text).unwrap();
        let _ = fs::remove_file(&executable);
        fs::copy(TOOLKIT.build(std::slice::from_ref(&source), "-g -G"), &executable).unwrap();
    });
}

#[test]
fn an_edited_source_is_built_again_for_the_next_run() {
    let source = source_in("edited");
    edit_between_runs(&source, |text| fs::write(&source, text).unwrap());
}

#[test]
fn a_latin_1_folder_and_lone_carriage_returns_change_nothing() {
    let folder = SCRATCH.join(OsStr::from_bytes(b"caf\xe9's"));
    fs::create_dir_all(&folder).unwrap();
    let source = folder.join("mac.cu");
    fs::write(&source, fs::read_to_string(root().join(BOTH)).unwrap().replace('\n', "\r")).unwrap();
    let mut nvcc = Command::new(&TOOLKIT.nvcc);
    nvcc.current_dir(&folder).args(["-g", "-G", "mac.cu", "-o", "mac", "-L"]).arg(TOOLKIT.libraries());
    assert!(nvcc.output().unwrap().status.success());
    let [launch, paint, print] = ["launch", "paint", "print"].map(|name| line(BOTH, name));
    let breaks = [format!("break mac.cu:{launch}"), format!("break {paint}"), format!("break {print}")];
    let output = debug_output(
        &folder.join("mac"),
        &[&breaks[0], "run", &breaks[1], &breaks[2], "continue", "backtrace", "continue"],
    );
    let expected = [
        format!("{launch}\t    paint<<<"),
        format!("{paint}\t    pixels[index] ="),
        format!("main at mac.cu:{launch} [host"),
        format!("{print}\t    printf("),
    ];
    assert_in_order(&output, &expected.each_ref().map(String::as_str));
}
