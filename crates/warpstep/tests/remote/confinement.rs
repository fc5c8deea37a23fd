//! Tests that one user of a monitor cannot reach another user's sessions, or the monitor itself.

use crate::support::{WARPSTEP, root, skip};
use crate::test_monitor::TestMonitor;
use crate::user::{Interactive, TestUser, flow_program, kept_folder, run_expecting};
use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::process::Command;

/// The numbers of the system calls that a test makes fail.
const UNSHARE: &str = if cfg!(target_arch = "x86_64") { "272" } else { "97" };
const LANDLOCK_CREATE_RULESET: &str = "444";
/// In this user namespace, a monitor behaves as an ordinary account's would, whoever runs the tests.
const AS_ORDINARY_USER: [&str; 3] = ["unshare", "--map-user=61000", "--map-group=61000"];

/// Runs warpstep through `wrapper`, as on a kernel that lacks the system call `call`.
fn warpstep_without(call: Option<&str>, wrapper: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper);
    if let Some(call) = call {
        command.arg("python3").arg(root().join("tests/programs/without.py")).arg(call);
    }
    command.arg(&*WARPSTEP);
    command
}

fn confined_monitor(mut command: Command, options: &[&str]) -> Option<TestMonitor> {
    if !Command::new(AS_ORDINARY_USER[0])
        .args(&AS_ORDINARY_USER[1..])
        .args(["--mount", "true"])
        .status()
        .unwrap()
        .success()
    {
        skip("this account gets no user namespaces");
        return None;
    }
    command.env("OPERATORS_TOKEN", "hidden");
    let monitor = TestMonitor::started_with(command, options);
    if monitor.log().contains("Linux 6.12") {
        skip("sessions cannot be confined without Landlock");
        return None;
    }
    assert!(monitor.log().contains("sessions are confined"), "{}", monitor.log());
    Some(monitor)
}

/// From a session of bob's, tries each way to reach ann's session or the monitor. Returns the probes that succeed, and
/// those that fail.
fn probe_as_bob(monitor: &TestMonitor) -> [Vec<String>; 2] {
    let ann = TestUser::with_ticket(&monitor.ticket);
    let bob = TestUser::with_ticket(&monitor.admin(&["invite", "bob"]));
    let unique = monitor.folder.path().file_name().unwrap().display().to_string();
    ann.write("data", "ann's");
    let line = format!(
        r#"for f in "${{TMPDIR:-/tmp}}" /dev/shm; do echo 1 >"$f/{unique}.ann"; done; echo began $$ $PWD; cat
        rm -f "${{TMPDIR:-/tmp}}/{unique}.ann" /dev/shm/{unique}.ann"#
    );
    let mut session = Interactive::spawn(&mut ann.shell(&["--sync", "data", "--env", "MINE=ann's"], &line));
    let began = session.wait_for("began ");
    let (pid, work) = began.split_once(' ').unwrap();
    let _socket = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&unique).unwrap()).unwrap();
    fs::write(monitor.folder.path().join("ann.ticket"), &monitor.ticket).unwrap();

    let state = monitor.state.display();
    let mut probes = vec![
        format!("cat {work}/data"),
        format!("ls {work}/data {work}"),
        format!("cat {work}/../../../key.der"),
        "cat ../../../key.der".into(),
        format!("touch {work}/new"),
        format!("ln {work}/data copy"),
        format!("cat {state}/cache/ann/*"),
        format!("cat {state}/people/ann"),
        format!("cat {state}/../ann.ticket"),
        format!("cp /dev/null {state}/people/.new"),
        format!("cat /tmp/{unique}.ann || cat \"$TMPDIR/{unique}.ann\""),
        format!("cat /dev/shm/{unique}.ann"),
        format!("cat /proc/{pid}/cwd/data"),
        format!("cat /proc/{pid}/root{work}/data"),
        format!("python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"\\0{unique}\")'"),
        "printenv OPERATORS_TOKEN".into(),
    ];
    for pid in [pid, &monitor.id().to_string()] {
        probes.extend([format!("cat /proc/{pid}/environ"), format!("true </proc/{pid}/mem"), format!("kill -0 {pid}")]);
    }
    let try_each = r#"for way; do sh -c "$way" >/dev/null 2>&1 && echo open || echo closed; done"#;
    let printed = run_expecting(bob.shell(&[], try_each).arg("-").args(&probes), 0, "");
    let mut answers = printed.lines();
    let (open, closed) = probes.into_iter().partition(|_| answers.next().expect("an answer") == "open");
    assert!(session.finish().success());
    [open, closed]
}

#[test]
fn users_are_kept_apart() {
    for (call, wrapper) in [(None, &[][..]), (None, &AS_ORDINARY_USER), (Some(UNSHARE), &AS_ORDINARY_USER)] {
        let Some(monitor) = confined_monitor(warpstep_without(call, wrapper), &[]) else { return };
        assert_eq!(monitor.log().contains("no user namespaces"), call.is_some());
        assert_eq!(probe_as_bob(&monitor)[0], [""; 0], "{call:?}, {wrapper:?}");
        let commands = ["--batch", "-ex", "break walk", "-ex", "run"];
        run_expecting(
            TestUser::with_ticket(&monitor.ticket).command("debug", &commands).arg(flow_program()),
            0,
            "Breakpoint 1, walk",
        );
    }
}

/// This also shows that each probe of the test above would succeed without confinement.
#[test]
fn trusted_users_are_not_confined() {
    let mut command = Command::new(&*WARPSTEP);
    command.env("OPERATORS_TOKEN", "shared");
    let [_, mut closed] = probe_as_bob(&TestMonitor::started_with(command, &["--trusted"]));
    // Yama forbids this by itself on many systems.
    closed.retain(|probe| !probe.ends_with("/mem"));
    assert_eq!(closed, [""; 0]);
}

#[test]
fn tools_work_in_a_confined_session() {
    let shared = tempfile::tempdir().unwrap();
    let [input, output] = ["in", "out"].map(|name| shared.path().join(name).display().to_string());
    [&input, &output].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    fs::write(format!("{input}/data"), "shared").unwrap();
    let options = ["--allow-read", &input, "--allow-write", &output];
    let Some(monitor) = confined_monitor(warpstep_without(None, &AS_ORDINARY_USER), &options) else { return };
    let user = TestUser::with_ticket(&monitor.ticket);
    user.write("k.cu", "__global__ void k() {}\n");
    let line = format!(
        r#"set -e; ls / >/dev/null; cp {input}/data {output}; touch {input}/new 2>/dev/null && exit 9
        chmod 600 {input}/data 2>/dev/null && exit 8
        echo 1 | tee /tmp/own "$TMPDIR/scratch" "$HOME/own"; "$CUDACXX" -ptx k.cu
        python3 -c 'import multiprocessing, os; multiprocessing.Lock(); os.openpty()'"#
    );
    let kept =
        kept_folder(&run_expecting(&mut user.shell(&["--sync", "k.cu"], &line), 0, "what the program left in /tmp"));
    assert_eq!(run_expecting(Command::new("ls").args(["-A", &kept]), 0, ""), "own\n");
    assert!(user.read("k.ptx").contains(".entry") && shared.path().join("out/data").exists());
    run_expecting(&mut user.shell(&[], r#"test -e "$HOME/own" && test ! -e /tmp/own"#), 0, "");
    let commands = ["--batch", "-ex", "break main", "-ex", "run", "-ex", "backtrace"];
    let debuggable = crate::support::program("tests/programs/host.cu", "-g -G");
    run_expecting(user.command("debug", &commands).arg(debuggable), 0, "Breakpoint 1, main");
}

#[test]
fn the_right_to_attach_does_not_cover_other_users() {
    let Some(monitor) = confined_monitor(warpstep_without(None, &[]), &[]) else { return };
    let ann = TestUser::with_ticket(&monitor.ticket);
    let mut session = Interactive::spawn(&mut ann.shell(&[], "echo began $$; cat"));
    let bob = TestUser::with_ticket(&monitor.admin(&["invite", "bob", "--attach"]));
    run_expecting(
        &mut bob.command("debug", &["--attach", &session.wait_for("began ")]),
        2,
        "belongs to a session of ann",
    );
    run_expecting(&mut bob.command("debug", &["--attach", &monitor.id().to_string()]), 2, "is the monitor");
    run_expecting(bob.shell(&[], r#"cat "$0""#).arg(monitor.state.join("people/ann")), 1, "");
}

#[test]
fn a_second_user_is_refused_where_sessions_cannot_be_confined() {
    let old_kernel = || warpstep_without(Some(LANDLOCK_CREATE_RULESET), &[]);
    let mut monitor = TestMonitor::started_with(old_kernel(), &[]);
    let ann = TestUser::with_ticket(&monitor.admin(&["invite", "ann"]));
    run_expecting(&mut ann.shell(&[], "echo in"), 0, "in");
    let mut invite = Command::new(&*WARPSTEP);
    run_expecting(invite.args(["monitor", "invite", "bob", "--state"]).arg(&monitor.state), 2, "with --trusted");

    monitor.kill();
    monitor.start_with(old_kernel(), &["--trusted"]);
    run_expecting(&mut TestUser::with_ticket(&monitor.admin(&["invite", "bob"])).shell(&[], "echo in"), 0, "in");
    monitor.kill();
    run_expecting(old_kernel().args(["monitor", "--listen", "0", "--state"]).arg(&monitor.state), 2, "only one person");
}
