//! Tests which environment variables and options reach the remote machine.

use crate::support::{program, root};
use crate::test_monitor::TestMonitor;
use crate::user::{TestUser, flow_program, run_expecting};

#[test]
fn only_settings_and_named_variables_are_sent() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    let mut command = user.shell(&["--env", "NAMED_TOKEN", "--env", "GIVEN=a=b", "--env=TZ=Asia/Tokyo"], "env");
    command.envs(["DATABASE", "HF_TOKEN", "CUDA_API_KEY", "LC_SMUGGLED"].map(|name| (name, "hidden")));
    command.envs(["CUDA_LAUNCH_BLOCKING", "NAMED_TOKEN", "TZ"].map(|name| (name, "1")));
    let remote_variables = run_expecting(&mut command, 0, "");
    for line in ["CUDA_LAUNCH_BLOCKING=1", "NAMED_TOKEN=1", "GIVEN=a=b", "TZ=Asia/Tokyo"] {
        assert!(remote_variables.lines().any(|variable| variable == line), "{line} is not in {remote_variables}");
    }
    assert!(!remote_variables.contains("=hidden"), "{remote_variables}");
    run_expecting(&mut user.shell(&["--env", "NO_SUCH_NAME"], "true"), 2, "NO_SUCH_NAME is not set here");
}

#[test]
fn the_log_covers_the_client_and_the_job_and_shows_no_secret() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    let mut command = user.command("run", &["--env", "MINE=hunter2"]);
    command.arg(flow_program()).env("WARPSTEP_LOG", "debug");
    let log = run_expecting(&mut command, 0, "sending Start \"run flow\"");
    // Only the job starts the program, so this line is from the agent on the remote machine.
    assert!(log.contains("warpstep_agent"), "{log}");
    let token = monitor.ticket.rsplit_once('/').unwrap().1;
    assert!(!log.contains(token) && !log.contains("hunter2"), "{log}");
}

#[test]
fn a_report_is_named_here_and_repeats_no_secret() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    let options = ["-o", "report.%q{RANK}", "--env", "SIZE=3", "--env", "RANK", "--env", "HF_TOKEN=hidden"];
    let faulty = program("tests/programs/bugs/ramp_tail.cu", "-G");
    run_expecting(user.command("check", &options).arg(&faulty).env("RANK", "7%"), 1, "1 error");
    let report = user.read("report.7%").replace('\'', "");
    assert!(
        report.contains("--env SIZE=3 --env RANK --env HF_TOKEN -ex run") && !report.contains("hidden"),
        "{report}"
    );
    run_expecting(user.command("check", &options[..2]).arg(&faulty).env("RANK", "8"), 1, "1 error");
    assert!(user.path("report.8").exists());
}

#[test]
fn a_source_file_is_built_for_the_chosen_architecture() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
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
    let printed = run_expecting(&mut user.command("debug", &commands), 0, "built for 860");
    assert!(printed.contains("device 8.6") && printed.contains("__CUDA_ARCH__);"), "{printed}");
}

#[test]
fn sarif_paths_begin_at_the_users_repository() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    user.write(".git/HEAD", "");
    user.write("src/k.cu", std::fs::read(root().join("tests/programs/bugs/ramp_tail.cu")).unwrap());
    let mut check = user.command("check", &["--format=sarif", "k.cu"]);
    run_expecting(check.current_dir(user.path("src")), 1, "\"src/k.cu\"");
}
