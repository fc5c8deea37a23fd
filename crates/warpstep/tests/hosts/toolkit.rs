//! Tests what `--install-toolkit` fetches and how, and the manuals.

use crate::succeed;
use crate::support::{TOOLKIT, WARPSTEP, assert_in_order, root};
use crate::user::{TestUser, run_expecting};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// A machine with an empty cache, whose `nvidia-smi` prints this driver.
fn new_machine(driver: &str) -> TestUser {
    let machine = TestUser::with_ticket("");
    machine.write("bin/nvidia-smi", format!("#!/bin/sh\necho '{driver}, 8.0'\n"));
    std::fs::set_permissions(machine.path("bin/nvidia-smi"), PermissionsExt::from_mode(0o755)).unwrap();
    machine
}

fn warpstep(machine: &TestUser, words: &[&str]) -> Command {
    let mut command = Command::new(&*WARPSTEP);
    let path = format!("{}:{}", machine.path("bin").display(), std::env::var("PATH").unwrap());
    command.args(words).env("PATH", path).env("XDG_CACHE_HOME", machine.path("cache"));
    command
}

/// Only where warpstep has had to fetch the tests' own nvcc is there none for it to find.
fn has_no_nvcc() -> bool {
    let is_fetched = TOOLKIT.nvcc.ends_with("warpstep/cuda-13.0/bin/nvcc");
    if !is_fetched {
        crate::support::skip("this machine has an nvcc of its own");
    }
    is_fetched
}

#[test]
fn an_older_driver_gets_cuda_12_with_cupti() {
    if !has_no_nvcc() {
        return;
    }
    let machine = new_machine("550.54.15");
    let report = succeed(&mut warpstep(&machine, &["doctor", "--install-toolkit"]));
    assert_in_order(&report, &["release 12.9", "cuda-12.9/bin/nvdisasm", "cupti-12.9/lib/libcupti.so.12"]);
    let mut run = warpstep(&machine, &["run", "--target", "virtual"]);
    run_expecting(run.arg(root().join("examples/needle.cu")).arg("8"), 0, "3 -9");
}

#[test]
fn pips_index_and_proxy_are_followed_and_a_changed_wheel_is_refused() {
    if !has_no_nvcc() {
        return;
    }
    let machine = new_machine("580.65.06");
    let install = |settings: &str| {
        machine.write("pip.conf", format!("[global]\nretries = 0\n{settings}\n"));
        let mut command = warpstep(&machine, &["doctor", "--install-toolkit"]);
        for (name, _) in
            std::env::vars().filter(|(name, _)| name.starts_with("PIP_") || name.to_lowercase().ends_with("_proxy"))
        {
            command.env_remove(name);
        }
        let output = run_expecting(command.env("PIP_CONFIG_FILE", machine.path("pip.conf")), 2, "pip could not fetch");
        assert!(!machine.path("cache/warpstep/cuda-13.0").exists());
        output
    };
    let packages = std::fs::read_to_string(root().join("crates/warpstep/src/linux/packages.txt")).unwrap();
    for name in packages.lines().filter(|line| line.starts_with("cuda-13.0")).filter_map(|line| line.rsplit('/').next())
    {
        let folder = format!("index/{}", name.split('-').next().unwrap().replace('_', "-"));
        machine.write(&format!("{folder}/{name}"), "changed");
        machine.write(&format!("{folder}/index.html"), format!("<!DOCTYPE html><a href='{name}'>{name}</a>"));
    }
    let output =
        install(&format!("index-url = file://{}", machine.path("index").display().to_string().replace(' ', "%20")));
    assert!(output.contains("DO NOT MATCH THE HASHES"), "{output}");

    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = proxy.local_addr().unwrap();
    let asked = std::thread::spawn(move || BufReader::new(proxy.accept().unwrap().0).lines().next().unwrap().unwrap());
    install(&format!("proxy = http://{address}\nindex-url = https://index.invalid/simple"));
    assert!(asked.join().unwrap().starts_with("CONNECT index.invalid:443"));
}

#[test]
fn completions_and_man_pages_have_the_options() {
    let machine = TestUser::with_ticket("");
    machine.write("completions", succeed(&mut warpstep(&machine, &["completions", "bash"])));
    let complete = |words: &str| {
        let script = format!(
            "source \"$0\"; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             _warpstep warpstep ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        succeed(Command::new("bash").args(["-c", &script]).arg(machine.path("completions")))
    };
    assert_eq!([complete("warpstep d"), complete("warpstep check --supp")], ["debug dap doctor\n", "--suppressions\n"]);
    succeed(warpstep(&machine, &["man"]).arg(machine.path("man1")));
    assert_in_order(&machine.read("man1/warpstep-check.1"), &[".TH warpstep-check 1", r"\-\-suppressions"]);
    assert!(machine.path("man1/warpstep.1").exists() && !machine.path("man1/warpstep-driver-helper.1").exists());
}
