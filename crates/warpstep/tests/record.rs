//! Recording, where a transcript cannot show it: the bugs, a recorder that is stopped, and a stand-in for CUPTI.

mod support;

use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use support::{TOOLKIT, WARPSTEP, program, root, text, warpstep};

fn scratch() -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("a recording");
    (directory, file)
}

fn info(file: &Path) -> String {
    text(&Command::new(&*WARPSTEP).arg("info").arg(file).output().unwrap())
}

#[track_caller]
fn assert_says(output: Output, code: i32, parts: &[&str]) {
    let said = text(&output);
    assert!(
        output.status.code() == Some(code) && parts.iter().all(|part| said.contains(part)),
        "{}: {said}",
        output.status
    );
}

#[test]
fn a_recording_has_the_findings_of_its_program() {
    let kinds = |subject: &Path| {
        let output = warpstep("check").args(["--format", "json"]).arg(subject).output().unwrap();
        let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let findings = report["findings"].as_array().unwrap().iter();
        findings.map(|finding| (finding["kind"].clone(), finding["title"].clone())).collect::<Vec<_>>()
    };
    for name in ["big_block", "blur_halo", "matvec_tile", "ramp_tail", "step_counter", "stream_readback"] {
        let (program, (_directory, file)) = (program(&format!("tests/programs/bugs/{name}.cu"), "-G"), scratch());
        warpstep("record").arg("-o").arg(&file).arg(&program).output().unwrap();
        let expected = kinds(&program);
        assert!(!expected.is_empty() && kinds(&file) == expected, "{name}: {:?}, not {expected:?}", kinds(&file));
    }
}

#[test]
fn a_recorder_that_is_stopped_leaves_its_launches() {
    let (program, (_directory, file)) = (program("tests/programs/recorded.cu", "-g -G"), scratch());
    for (signal, expected) in [("-KILL", "cut short; it is whole for 8 launches"), ("-TERM", "was killed")] {
        let _ = std::fs::remove_file(&file);
        let mut record = warpstep("record");
        record.arg("-o").arg(&file).args(["sh", "-c", "$0; read line"]).arg(&program);
        let mut child = record.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while !info(&file).contains("report") {
            assert!(child.try_wait().unwrap().is_none());
        }
        assert!(Command::new("kill").args([signal, &child.id().to_string()]).status().unwrap().success());
        let _input = child.stdin.take();
        child.wait().unwrap();
        assert!(info(&file).contains(expected), "{}", info(&file));
        assert_says(warpstep("run").arg(&file).output().unwrap(), 0, &["replayed 8 launches: the results equal"]);
    }
}

#[test]
fn the_agent_reads_cuptis_callbacks_as_its_header_lays_them_out() {
    let headers = TOOLKIT.nvcc.canonicalize().unwrap().ancestors().nth(2).unwrap().join("include");
    if !headers.join("cupti.h").exists() {
        return eprintln!("skipped, as {} has no cupti.h", headers.display());
    }
    let (directory, file) = scratch();
    let (library, program) = (directory.path().join("libcuda.so.1"), directory.path().join("program"));
    let compile = |output: &Path, flags: &[&std::ffi::OsStr]| {
        let mut compiler = Command::new("g++");
        compiler
            .arg(root().join("tests/programs/fake_cupti.cpp"))
            .arg("-I")
            .arg(&headers)
            .args(flags)
            .arg("-o")
            .arg(output);
        assert_says(compiler.output().unwrap(), 0, &[]);
    };
    compile(&library, &["-DLIBRARY", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-ldl"].map(AsRef::as_ref));
    compile(&program, &[library.as_ref(), "-s".as_ref()]);
    let record = |cupti: &Path, options: &[&str]| {
        let mut command = Command::new(&*WARPSTEP);
        command.args(["record", "--target", "gpu", "-o"]).arg(&file).args(options).arg(&program);
        command.env("WARPSTEP_REPLAY_API", "").env("LD_LIBRARY_PATH", directory.path()).env("WARPSTEP_CUPTI", cupti);
        command.output().unwrap()
    };
    let replay = || warpstep("run").arg(&file).output().unwrap();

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
    assert_says(record(&library, &["--kernel", "other"]), 7, &["none was picked"]);
    assert_says(record(&program.with_extension("absent"), &[]), 2, &["cannot load NVIDIA's libcupti"]);
}
