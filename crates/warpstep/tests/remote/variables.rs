//! Which variables and options reach the target.

use crate::standing::Standing;
use crate::support::{program, root};
use crate::user::{User, expect};

#[test]
fn only_settings_and_named_variables_travel() {
    let monitor = Standing::new(&[]);
    let user = User::at(&monitor.ticket);
    let mut command = user.shell(&["--env", "NAMED_TOKEN", "--env", "GIVEN=a=b", "--env=TZ=Asia/Tokyo"], "env");
    command.envs(["DATABASE", "HF_TOKEN", "CUDA_API_KEY", "LC_SMUGGLED"].map(|name| (name, "hidden")));
    command.envs(["CUDA_LAUNCH_BLOCKING", "NAMED_TOKEN", "TZ"].map(|name| (name, "1")));
    let there = expect(&mut command, 0, "");
    for line in ["CUDA_LAUNCH_BLOCKING=1", "NAMED_TOKEN=1", "GIVEN=a=b", "TZ=Asia/Tokyo"] {
        assert!(there.lines().any(|own| own == line), "{line} is not in {there}");
    }
    assert!(!there.contains("=hidden"), "{there}");
    expect(&mut user.shell(&["--env", "NO_SUCH_NAME"], "true"), 2, "NO_SUCH_NAME is not set here");
}

#[test]
fn a_report_is_named_here_and_repeats_no_secret() {
    let monitor = Standing::new(&[]);
    let user = User::at(&monitor.ticket);
    let options = ["-o", "report.%q{RANK}", "--env", "SIZE=3", "--env", "RANK", "--env", "HF_TOKEN=hidden"];
    let faulty = program("tests/programs/bugs/ramp_tail.cu", "-G");
    expect(user.command("check", &options).arg(&faulty).env("RANK", "7%"), 1, "1 error");
    let report = user.read("report.7%").replace('\'', "");
    assert!(
        report.contains("--env SIZE=3 --env RANK --env HF_TOKEN -ex run") && !report.contains("hidden"),
        "{report}"
    );
    expect(user.command("check", &options[..2]).arg(&faulty).env("RANK", "8"), 1, "1 error");
    assert!(user.path("report.8").exists());
}

#[test]
fn a_source_file_is_built_for_the_chosen_architecture() {
    let monitor = Standing::new(&[]);
    let user = User::at(&monitor.ticket);
    let source = r#"#include <cstdio>
        __global__ void say() {
        #ifdef __CUDA_ARCH__
            printf("built for %d\n", __CUDA_ARCH__);
        #endif
        }
        int main() {
            cudaDeviceProp device;
            cudaGetDeviceProperties(&device, 0);
            printf("device %d.%d\n", device.major, device.minor);
            say<<<1, 1>>>();
            return cudaDeviceSynchronize();
        }"#;
    user.write("K.CU", source);
    let commands = ["--arch", "sm_86", "--batch", "-ex", "break say", "-ex", "run", "-ex", "continue", "K.CU"];
    let said = expect(&mut user.command("debug", &commands), 0, "built for 860");
    assert!(said.contains("device 8.6") && said.contains("__CUDA_ARCH__);"), "{said}");
}

#[test]
fn sarif_paths_begin_at_the_users_repository() {
    let monitor = Standing::new(&[]);
    let user = User::at(&monitor.ticket);
    user.write(".git/HEAD", "");
    user.write("src/k.cu", std::fs::read(root().join("tests/programs/bugs/ramp_tail.cu")).unwrap());
    let mut check = user.command("check", &["--format=sarif", "k.cu"]);
    expect(check.current_dir(user.path("src")), 1, "\"src/k.cu\"");
}
