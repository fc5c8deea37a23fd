//! Tests `--via` with real OpenSSH and real Slurm, each in a network namespace of its own.

use crate::support::{WARPSTEP, program, root, skip};
use crate::test_monitor::wait_until;
use crate::user::{Interactive, TestUser, flow_program, is_alive, random_bytes, run_expecting};
use rustix::process::Signal;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

/// The servers of `tests/programs/cluster.sh`, until this is dropped.
struct Cluster {
    servers: Interactive,
    folder: tempfile::TempDir,
}

impl Cluster {
    fn start(kind: &str, server: &str) -> Option<Cluster> {
        let is_possible = Command::new("unshare").args(["--net", "test", "-x", server]).status().unwrap().success();
        if !is_possible {
            skip(format!("{kind} needs {server} and root"));
            return None;
        }
        let folder = tempfile::tempdir().unwrap();
        let mut command = Command::new("unshare");
        command.args(["--net", "--uts", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh"]);
        let mut servers =
            Interactive::spawn(command.arg(root().join("tests/programs/cluster.sh")).arg(kind).arg(folder.path()));
        servers.wait_for("the cluster is up");
        Some(Cluster { servers, folder })
    }

    /// The start of a command line that runs in the servers' namespaces.
    fn command_prefix(&self) -> String {
        let id = self.servers.id();
        let folder = self.folder.path().display();
        format!(
            "nsenter --target {id} --net --uts env PATH=/usr/bin:/bin SLURM_CONF={folder}/slurm.conf XDG_CACHE_HOME={folder}"
        )
    }
}

fn debug_and_run(user: &TestUser) -> String {
    let mut session = user.debug(&flow_program());
    session.ask("break flow.cu:23\nrun", "Breakpoint 1, walk");
    assert_eq!(session.ask("next\nprint total", "$1 = "), "10");
    assert_eq!(session.ask("delete\ncontinue", "191776 "), "96080");
    assert!(session.finish().success());

    let data = random_bytes(5, 1_000_000);
    user.write("data", &data);
    let mut command = user.shell(&["--sync", "data", "--fetch", "copy"], "cat - data >copy; cat data; exit 9");
    let output = command.stdin(File::open(user.path("data")).unwrap()).output().unwrap();
    assert_eq!(output.status.code(), Some(9), "{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.stdout == data && fs::read(user.path("copy")).unwrap() == data.repeat(2));
    assert!(!String::from_utf8_lossy(&output.stderr).contains("copying"));

    // Ctrl-C goes to the program, and leaves the `--via` command running.
    let mut endless = user.debug(&program("tests/programs/endless.cu", "-G"));
    endless.ask("run", "pid ");
    endless.signal(Signal::INT);
    endless.wait_for("Interrupted, endless");
    endless.ask("print 6 * 7", "= 42");
    assert!(endless.finish().success());
    session.text()
}

#[test]
fn ssh_gets_warpstep_copied_past_a_banner() {
    let Some(cluster) = Cluster::start("ssh", "/usr/sbin/sshd") else { return };
    let via = format!("{} ssh -F {}/ssh_config", cluster.command_prefix(), cluster.folder.path().display());
    let first = debug_and_run(&TestUser::new("--via", &format!("{via} gpu1")));
    assert!(first.contains("copying warpstep") && !first.contains("not found"), "{first}");
    run_expecting(&mut TestUser::new("--via", &format!("{via} -p 23 gpu1")).shell(&[], "true"), 2, "status 255");
}

#[test]
fn slurm_runs_a_session_and_checks_four_ranks() {
    let Some(cluster) = Cluster::start("slurm", "/usr/sbin/slurmd") else { return };
    let command_prefix = cluster.command_prefix();
    let bin = WARPSTEP.parent().unwrap().display();
    let srun = format!("{command_prefix} PATH={bin}:/usr/bin:/bin srun");
    debug_and_run(&TestUser::new("--via", &format!("{srun} -u")));
    let user = TestUser::new("--via", &srun);
    run_expecting(&mut user.shell(&[], "true"), 2, "srun needs -u");

    let faulty = program("tests/programs/bugs/ramp_tail.cu", "-G");
    let shell = |line: &str, code, part| {
        run_expecting(Command::new("sh").args(["-c", line]).arg(&faulty).current_dir(user.folder.path()), code, part)
    };
    shell(&format!("{srun} -n 4 warpstep check --output 'report.%q{{SLURM_PROCID}}.json' \"$0\""), 1, "1 error");
    let merged = shell(&format!("{bin}/warpstep report report.*.json"), 1, "1 error in 4 launches");
    assert!(merged.contains("in 4 reports: report.0.json, report.1.json, report.2.json, report.3.json"), "{merged}");
}

#[test]
fn ranks_on_two_slurm_nodes_join_one_session() {
    let Some(cluster) = Cluster::start("nodes", "/usr/sbin/slurmd") else { return };
    let folder = cluster.folder.path().display();
    let namespaces = format!("/proc/{}/ns", cluster.servers.id());
    let mut command = Command::new("nsenter");
    let kinds = [("net", "net"), ("uts", "uts"), ("mount", "mnt"), ("pid", "pid_for_children")];
    command.args(kinds.map(|(option, file)| format!("--{option}={namespaces}/{file}")));
    command.env("SLURM_CONF", format!("{folder}/slurm.conf")).arg(&*WARPSTEP).args(["debug", "--target", "virtual"]);
    command.args(["srun", "-N", "2"]).arg(&*WARPSTEP).arg("join").arg(program("tests/programs/ranks.cu", "-g -G"));
    let mut session = Interactive::spawn(&mut command);

    assert!(session.ask("break work if $rank == 1\nrun", "[In process ").ends_with(", rank 1]"));
    assert_eq!(session.ask("print rank", "$1 = "), "1");
    assert!(session.ask("info inferiors", "rank 1, on ").starts_with("node2 "));
    session.ask("kill\ndelete\nbreak scale\nrun", "Breakpoint 2, scale");
    // The second rank may have been too late for the first stop.
    if !session.text().contains("[Also stopped there: rank") {
        session.ask("continue", "Breakpoint 2, scale");
    }
    assert_eq!(session.ask("inferior rank 1\nnext\nnext\nprint half", "$2 = "), "1");
    assert!(session.ask("print -ranks factor", "* rank 1: ").starts_with('3'));
    session.ask("continue", "[Program exited normally]");
    assert!(["rank 0 has 63", "rank 1 has 94"].iter().all(|line| session.text().contains(line)), "{}", session.text());
    assert!(session.finish().success());
}

#[test]
fn another_version_is_passed_over_and_a_dead_command_is_started_again() {
    let mut user = TestUser::new("--via", "");
    user.write("old/warpstep", "#!/bin/sh\nprintf '<warpstep monitor 0.0.1 protocol 0>'; cat >/dev/null\n");
    fs::set_permissions(user.path("old/warpstep"), PermissionsExt::from_mode(0o755)).unwrap();
    user.remote_option[1] =
        r#"sh -c 'echo $$ >pid; exec "$@"' - env PATH="$PWD/old:/usr/bin:/bin" XDG_CACHE_HOME="$PWD""#.into();
    let mut session = user.debug(&flow_program());
    session.wait_for("copying warpstep");
    session.ask("break walk\nrun", "Breakpoint 1, walk");
    let pid = fs::read_to_string(user.path("pid")).unwrap();
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::KILL)
        .unwrap();
    session.wait_for("`run` starts again");
    session.ask("run", "Breakpoint 1, walk");

    let pid = fs::read_to_string(user.path("pid")).unwrap();
    session.signal(Signal::KILL);
    wait_until("the monitor follows its host", || !is_alive(pid.trim()));
    run_expecting(
        &mut TestUser::new("--via", "false").shell(&[], "true"),
        2,
        "ended with status 1 before a monitor spoke",
    );
}
