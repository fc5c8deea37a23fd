//! Runs the aarch64 build under a qemu that also starts ARM children.

use crate::support::{TOOLKIT, assert_in_order, markers, root, text};
use crate::user::run_expecting;
use crate::{batch, given, succeed};
use serde_json::Value;
use std::path::PathBuf;
use std::process::Command;

struct ArmMachine {
    warpstep: PathBuf,
    qemu: PathBuf,
    /// The folder with NVIDIA's runtime for aarch64.
    runtime: PathBuf,
    folder: tempfile::TempDir,
}

impl ArmMachine {
    fn new() -> Option<ArmMachine> {
        Some(ArmMachine {
            warpstep: given("WARPSTEP_TEST_ARM")?,
            qemu: given("WARPSTEP_TEST_QEMU")?,
            runtime: given("WARPSTEP_TEST_ARM_RUNTIME")?,
            folder: tempfile::tempdir().unwrap(),
        })
    }

    fn build(&self, source: &str, flags: &str) {
        let mut nvcc = Command::new(&TOOLKIT.nvcc);
        nvcc.args(["-ccbin", "aarch64-linux-gnu-g++", "-o", "program", "-L"])
            .arg(&self.runtime)
            .arg(root().join(source));
        succeed(nvcc.args(flags.split(' ')).current_dir(&self.folder));
    }

    fn warpstep(&self, action: &str, options: &[&str]) -> Command {
        let mut command = Command::new(&self.qemu);
        command.arg(&self.warpstep).arg(action).args(options).arg("./program").current_dir(&self.folder);
        // gdb cannot run under qemu, so it is kept off the PATH.
        command
            .env("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu")
            .env("PATH", "")
            .env("XDG_CACHE_HOME", self.folder.path());
        command.env("LD_LIBRARY_PATH", &self.runtime).env("QEMU_EXECVE", &self.qemu);
        command
    }

    fn findings(&self, argument: &str) -> Vec<Value> {
        let output = self.warpstep("check", &["--format=json"]).arg(argument).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", text(&output)));
        let all = report["findings"].as_array().unwrap().clone();
        assert!(!all.is_empty() || output.status.success(), "{argument}: {}", text(&output));
        all
    }
}

#[test]
fn the_needle_is_found_however_the_runtime_is_linked() {
    let Some(arm) = ArmMachine::new() else { return };
    let commands = batch(&[
        "break needle.cu:12 if y < 0",
        "run",
        "print i",
        "reverse-next",
        "print y",
        "delete",
        "continue",
        "continue",
    ]);
    for flags in ["-G", "-G -Xlinker -s", "-G -cudart none -l:libcudart.so.13"] {
        arm.build("examples/needle.cu", flags);
        let output = succeed(arm.warpstep("debug", &commands).arg("256"));
        assert_in_order(&output, &["$1 = 65287", "$2 = <not yet assigned>", "3 -9"]);
    }
    run_expecting(arm.warpstep("run", &[]).env("WARPSTEP_COMPILE", "eagerly"), 0, "3 -9");
}

#[test]
fn a_race_is_found() {
    let Some(arm) = ArmMachine::new() else { return };
    arm.build("tests/programs/bugs/matvec_tile.cu", "-lineinfo");
    run_expecting(&mut arm.warpstep("check", &[]), 1, "error 1 [race]");
}

#[test]
fn the_hosts_own_accesses_are_judged() {
    let Some(arm) = ArmMachine::new() else { return };
    let source = "tests/programs/host_accesses.cu";
    arm.build(source, "-O1 -lineinfo -g");
    let marked = markers(source);
    for name in ["upload", "upload_registered", "download", "kernel", "producer", "flag", "neighbour"] {
        assert_eq!(arm.findings(&format!("ok_{name}")), [Value::Null; 0], "{name}");
        let found = arm.findings(&format!("bug_{name}"));
        let is_marked =
            |finding: &Value| marked.iter().any(|(line, _)| finding["sides"][0]["stack"][0]["line"] == *line);
        let is_right = |finding: &Value| finding["kind"] == "host-race" && (is_marked(finding) || name == "neighbour");
        assert!(!found.is_empty() && found.iter().all(is_right), "{name}: {found:?}");
    }
}

#[test]
fn an_ignored_result_is_told_from_an_argument_of_the_next_call() {
    let Some(arm) = ArmMachine::new() else { return };
    for flags in ["-O2 -Xlinker -s", "-O0 -cudart none -l:libcudart.so.13"] {
        arm.build("tests/hosts/ignored_result.cu", flags);
        for name in ["launch", "runtime", "own", "c", "cpp"] {
            run_expecting(arm.warpstep("check", &[]).arg(format!("bug_{name}")), 1, "[ignored-error]");
        }
        for name in ["own", "runtime", "later"] {
            run_expecting(arm.warpstep("check", &[]).arg(format!("ok_{name}")), 0, "no errors");
        }
    }
    arm.build("tests/hosts/ignored_result.cu", "-O2");
    run_expecting(arm.warpstep("check", &[]).arg("unknown"), 2, "does not show whether the program looks");
    succeed(arm.warpstep("record", &["--output", "unknown.wrec"]).arg("unknown"));
    std::fs::rename(arm.folder.path().join("unknown.wrec"), arm.folder.path().join("program")).unwrap();
    run_expecting(&mut arm.warpstep("check", &[]), 2, "does not show whether the program looks");
}

/// The signs are a GPU's, as in `tests/hardware/api_edges.txt`. The processor's own NaN has the other one.
#[test]
fn a_new_nan_has_the_gpus_sign() {
    let Some(arm) = ArmMachine::new() else { return };
    arm.build("tests/hosts/new_nan.cu", "-O2");
    for mode in ["never", "eagerly"] {
        run_expecting(arm.warpstep("run", &[]).env("WARPSTEP_COMPILE", mode), 0, "fff8 fff8 fff8 fff8 fff8 7ff8 fff8");
    }
    arm.build("tests/programs/matrix_nan.cu", "-arch=sm_90");
    run_expecting(&mut arm.warpstep("run", &[]), 0, "fff8000000000000 7fffffff 7fff7fff 7fffffff");
}

/// No qemu that can map the virtual GPU's memory has large pages, so this machine pretends to.
#[test]
fn a_race_is_found_beside_harmless_accesses_in_a_page_of_64_kib() {
    let sources = ["shared_page.cu", "large_pages.cpp"].map(|name| root().join("tests/hosts").join(name));
    let program = TOOLKIT.build(&sources, "-g -Xlinker -zmax-page-size=65536 -Xlinker --export-dynamic");
    run_expecting(crate::support::warpstep("check").arg(&program), 0, "no errors in 1 launch");
    let line = markers("tests/hosts/shared_page.cu")[0].0;
    run_expecting(
        crate::support::warpstep("check").arg(&program).arg("early"),
        1,
        &format!("shared_page.cu:{line} in main"),
    );
}
