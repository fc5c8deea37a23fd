//! Tests recording where a transcript cannot: findings in replays, recorders that are killed, and a stand-in for CUPTI.

mod measuring;
mod support;

use measuring::{SIGNALS, assert_says, compile, headers_with, interrupt};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use support::{WARPSTEP, program, root, text, warpstep};

const EARLIER_CONTENTS: &str = "an earlier recording";

/// A directory whose one file holds [`EARLIER_CONTENTS`].
fn directory_with_earlier_file() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("a recording");
    fs::write(&file, EARLIER_CONTENTS).unwrap();
    (directory, file)
}

fn info(file: &Path) -> String {
    text(&Command::new(&*WARPSTEP).arg("info").arg(file).output().unwrap())
}

fn recorded_program() -> PathBuf {
    program("tests/programs/recorded.cu", "-g -G")
}

fn record_to(file: &Path) -> Command {
    let mut command = warpstep("record");
    command.arg("-o").arg(file);
    command
}

fn replay(file: &Path) -> Output {
    warpstep("run").arg(file).output().unwrap()
}

/// Starts recording a program that ends only when its input does. Returns once its launches are in the file that
/// warpstep names, with that file.
fn start_recording(file: &Path) -> (Child, PathBuf) {
    let mut command = record_to(file);
    command.args(["sh", "-c", "$0; read line; true"]).arg(recorded_program());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    let partial =
        PathBuf::from(line.strip_prefix("warpstep: recording to ").unwrap().rsplit_once(", which").unwrap().0);
    while !info(&partial).contains("report") {
        assert!(child.try_wait().unwrap().is_none());
    }
    (child, partial)
}

#[track_caller]
fn assert_untouched(file: &Path) {
    assert_eq!(fs::read_to_string(file).unwrap(), EARLIER_CONTENTS);
    assert_eq!(file.parent().unwrap().read_dir().unwrap().count(), 1);
}

#[test]
fn a_recording_has_the_findings_of_its_program() {
    let kinds = |input: &Path| {
        let output = warpstep("check").args(["--format", "json"]).arg(input).output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let findings = report["findings"].as_array().unwrap().iter();
        findings.map(|finding| (finding["kind"].clone(), finding["title"].clone())).collect::<Vec<_>>()
    };
    for name in ["big_block", "blur_halo", "matvec_tile", "ramp_tail", "step_counter", "stream_readback"] {
        let program = program(&format!("tests/programs/bugs/{name}.cu"), "-G");
        let (_directory, file) = directory_with_earlier_file();
        warpstep("record").arg("-o").arg(&file).arg(&program).output().unwrap();
        let expected = kinds(&program);
        assert!(!expected.is_empty() && kinds(&file) == expected, "{name}: {:?}, not {expected:?}", kinds(&file));
    }
}

#[test]
fn a_recorder_that_is_killed_leaves_its_launches_and_the_earlier_file() {
    let (_directory, file) = directory_with_earlier_file();
    let (mut child, partial) = start_recording(&file);
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(info(&partial).contains("cut short; it is whole for 8 launches"), "{}", info(&partial));
    assert_says(replay(&partial), 0, &["replayed 8 launches: the results equal"]);
    assert_eq!(fs::read_to_string(file).unwrap(), EARLIER_CONTENTS);
}

#[test]
fn of_two_recorders_at_once_the_last_leaves_a_whole_file_with_the_old_mode() {
    let (_directory, file) = directory_with_earlier_file();
    fs::set_permissions(&file, PermissionsExt::from_mode(0o640)).unwrap();
    let (slow, _) = start_recording(&file);
    assert_says(
        record_to(&file).args(["--launch", "0"]).arg(recorded_program()).output().unwrap(),
        0,
        &["recorded 1 launch"],
    );
    assert_says(replay(&file), 0, &["replayed 1 launch"]);
    let disclosure = "the command line, 1 whole source file, and the contents of GPU memory";
    assert_says(slow.wait_with_output().unwrap(), 0, &["recorded 8 launches", disclosure]);
    assert_says(replay(&file), 0, &["replayed 8 launches"]);
    assert!(info(&file).contains(disclosure));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_recording_that_cannot_be_written_fails_and_spares_the_earlier_file() {
    let (_directory, file) = directory_with_earlier_file();
    let (child, _) = start_recording(&file);
    // From now on the file cannot grow, as on a full disk.
    let limit = rustix::process::Rlimit { current: Some(1), maximum: Some(1) };
    let pid = rustix::process::Pid::from_child(&child);
    rustix::process::prlimit(Some(pid), rustix::process::Resource::Fsize, limit).unwrap();
    assert_says(child.wait_with_output().unwrap(), 2, &["cannot write", "a recording"]);
    assert_untouched(&file);
    assert_says(record_to("/dev/full".as_ref()).arg(recorded_program()).output().unwrap(), 2, &["No space left"]);
}

#[test]
fn a_replay_whose_output_is_lost_fails() {
    let mut command = warpstep("run");
    command.arg(root().join("tests/recordings/1/log.wrec")).stdout(fs::File::create("/dev/full").unwrap());
    assert_says(command.output().unwrap(), 2, &["cannot be written: No space left"]);
}

#[test]
fn a_recording_replaces_no_program_or_source() {
    let (directory, data) = directory_with_earlier_file();
    let built = directory.path().join("program");
    let source = directory.path().join("recorded.cu");
    fs::copy(recorded_program(), &built).unwrap();
    fs::copy(root().join("tests/programs/recorded.cu"), &source).unwrap();
    for (output, command) in
        [(&built, vec![&built]), (&source, vec![&source]), (&source, vec![&built]), (&data, vec![&built, &data])]
    {
        let before = fs::read(output).unwrap();
        assert_says(record_to(output).args(command).output().unwrap(), 2, &["cannot write"]);
        assert!(fs::read(output).unwrap() == before, "{}", output.display());
    }
}

#[test]
fn a_signal_goes_to_the_program_and_the_recording_is_written() {
    for signal in SIGNALS {
        let (_directory, file) = directory_with_earlier_file();
        assert_says(interrupt(&record_to(&file), &recorded_program(), signal), 0, &["recorded 16 launches"]);
        assert!(info(&file).contains("exited with code 0"), "{signal:?}: {}", info(&file));
    }
}

#[test]
fn a_recording_that_lacks_what_was_asked_for_fails() {
    let (_directory, file) = directory_with_earlier_file();
    let record = |options: &[&str]| record_to(&file).args(options).arg(recorded_program()).output().unwrap();
    let unmatched = "--kernel 'absent' matches no kernel";
    assert_says(record(&["--kernel", "absent"]), 2, &[unmatched, "is not written"]);
    assert_says(record(&["--kernel", "absent", "--on-fault"]), 2, &[unmatched, "is not written"]);
    assert_says(record(&["--launch", "8"]), 2, &["no launch was picked"]);
    assert_untouched(&file);
    assert_says(record(&["--kernel", "absent", "--kernel", "report"]), 2, &[unmatched, "recorded 1 launch"]);
    assert_says(record(&["--kernel", "report", "--on-fault"]), 0, &["none faulted"]);

    // The program succeeds whatever its kernel does.
    let faults = program("tests/programs/faults.cu", "-G");
    for options in [&[][..], &["--launch", "0"]] {
        assert_says(record_to(&file).args(options).arg(&faults).arg("unknown").output().unwrap(), 2, &["cannot run"]);
    }
}

#[test]
fn the_agent_reads_cuptis_callbacks_as_its_header_lays_them_out() {
    let Some(headers) = headers_with("cupti.h") else { return };
    let (directory, file) = directory_with_earlier_file();
    let library = directory.path().join("libcuda.so.1");
    let program = directory.path().join("program");
    compile(
        "fake_cupti.cpp",
        &headers,
        &["-DLIBRARY", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-ldl"],
        &library,
    );
    compile("fake_cupti.cpp", &headers, &[library.as_os_str(), "-s".as_ref()], &program);
    let command = |cupti: &Path| {
        let mut command = Command::new(&*WARPSTEP);
        command.args(["record", "--target", "gpu", "-o"]).arg(&file);
        command.env("WARPSTEP_REPLAY_API", "").env("LD_LIBRARY_PATH", directory.path()).env("WARPSTEP_CUPTI", cupti);
        command
    };
    let record = |cupti: &Path, options: &[&str]| command(cupti).args(options).arg(&program).output().unwrap();
    let replay = || replay(&file);

    assert_says(record(&library, &[]), 7, &["recorded 5 launches"]);
    // The launch after the one that differs starts from the recorded results, so it is equal.
    let difference = [
        "launch 2, of add, differs in 1 32-bit word",
        "byte 20 of the 128-byte device allocation: recorded 0x40c00002 (6.000001), replayed 0x40c00000 (6.0)",
        "and 2 ulp",
        "launch 4, of add, failed with cudaErrorIllegalAddress, as it did when it was recorded",
        "the results of 1 differ from those recorded on the stand-in",
    ];
    assert_says(replay(), 1, &difference);
    assert_says(record(&library, &["--launch", "1,3", "--kernel", "^add$"]), 7, &["recorded 2 launches"]);
    assert_says(replay(), 0, &["replayed 2 launches: the results equal"]);
    assert_says(record(&library, &["--on-fault"]), 7, &["recorded 1 launch "]);
    assert_says(replay(), 0, &["launch 0 (the program's 4), of add, failed with cudaErrorIllegalAddress, as it did"]);
    assert_says(record(&library, &["--kernel", "other"]), 7, &["no launch was picked"]);
    assert_says(record(&program.with_extension("absent"), &[]), 2, &["cannot load NVIDIA's libcupti"]);

    let record_with = |what| command(&library).arg(&program).arg(what).output().unwrap();
    assert_says(record_with("graph"), 0, &["recorded 2 launches", "only their own streams"]);
    assert_says(replay(), 0, &["replayed 2 launches: the results equal"]);
    assert_says(record_with("contexts"), 0, &["recorded 1 launch"]);
    assert_says(replay(), 0, &["replayed 1 launch: the results equal"]);
    for signal in SIGNALS {
        assert_says(interrupt(&command(&library), &program, signal), 0, &["recorded 10 launches"]);
    }
}
