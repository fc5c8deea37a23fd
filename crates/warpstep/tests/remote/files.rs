//! Tests what reaches the remote machine and comes back: programs, libraries, files, streams, variables and signals.

use crate::proxy::FaultyProxy;
use crate::support::{WARPSTEP, program, root, skip, text, warpstep};
use crate::test_monitor::{KillOnDrop, TestMonitor};
use crate::user::{Interactive, TestUser, flow_program, random_bytes, run_expecting};
use rustix::process::Signal;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::atomic::Ordering::SeqCst;

#[test]
fn arguments_variables_streams_and_the_exit_code_are_as_here() {
    let monitor = TestMonitor::new(&[]);
    let input = random_bytes(1, 3_000_000);
    let user = TestUser::with_ticket(&monitor.ticket);
    user.write("input", &input);
    let mut command =
        user.shell(&["--env", "MINE"], r#"cat; printf '[%s]' "$0" "$1" "$MINE" "$SLURM_JOB_ID" >&2; exit 7"#);
    command.args(["a 'b' $c", "--via"]).env("MINE", "x=\ny").env("SLURM_JOB_ID", "the host's");
    let output = command.stdin(File::open(user.path("input")).unwrap()).output().unwrap();
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(7), &b"[a 'b' $c][--via][x=\ny][]"[..]));
    assert!(output.stdout == input);

    // A program that reads nothing leaves its input to the next.
    user.write("input", "kept");
    for line in [r#"{ "$@"; cat; } <input"#, r#"cat input | { "$@"; cat; }"#] {
        let mut shell = Command::new("sh");
        let idle = user.shell(&[], "sleep 0.2");
        shell.args(["-c", line, "-"]).arg(idle.get_program()).args(idle.get_args()).current_dir(user.folder.path());
        run_expecting(&mut shell, 0, "kept");
    }

    let mut endless =
        KillOnDrop(user.shell(&[], "exec yes").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    endless.0.stdout = None;
    assert_eq!(endless.0.wait().unwrap().code(), Some(128 + 13));
}

#[test]
fn ctrl_c_ends_a_run_and_stops_a_debugged_kernel() {
    let monitor = TestMonitor::new(&[]);
    let endless = program("tests/programs/endless.cu", "-G");
    let user = TestUser::with_ticket(&monitor.ticket);
    let mut run = Interactive::spawn(user.command("run", &[]).arg(&endless));
    run.wait_for("pid ");
    run.signal(Signal::INT);
    assert_eq!(run.finish().signal(), Some(2));

    let mut session = user.debug(&endless);
    session.ask("run", "pid ");
    session.signal(Signal::INT);
    session.wait_for("Interrupted, endless (");
    assert_eq!(session.ask("print *counter > 0", "$1 = "), "true");
    assert!(session.finish().success());
    monitor.wait_for_no_sessions();
}

#[test]
fn input_goes_to_the_program_only_when_it_reads() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    let line = "echo busy in $PWD; until [ -e go ]; do sleep 0.1; done";
    let mut session = Interactive::spawn(&mut user.command("debug", &["sh", "-c", line]));
    let folder = session.ask("run", "busy in ");
    session.type_line("run -c 'echo asks; read word; echo got $word'");
    fs::write(format!("{folder}/go"), "").unwrap();
    session.wait_for("asks");
    assert_eq!(session.ask("this", "got "), "this");
}

#[test]
fn only_what_changed_is_sent_and_results_come_back() {
    let monitor = TestMonitor::new(&[]);
    let mut data = random_bytes(2, 12_000_000);
    let (proxy, ticket) = FaultyProxy::in_front_of(&monitor);
    let user = TestUser::with_ticket(&ticket);
    user.write("in put/kept", "old");
    let bytes_sent_for = |data: &[u8]| {
        user.write("in put/dāta", data);
        let line = r#"mkdir -p out/empty; cp "in put/dāta" out/copy; echo new >"in put/made""#;
        run_expecting(&mut user.shell(&["--sync", "in put", "--fetch", "out", "--fetch", "./in put/"], line), 0, "");
        assert!(fs::read(user.path("out/copy")).unwrap() == data && user.path("out/empty").is_dir());
        proxy.sent.swap(0, SeqCst)
    };
    assert!(bytes_sent_for(&data) > 12_000_000);
    let kept = || user.path("in put/kept").metadata().unwrap().modified().unwrap();
    let before = kept();
    assert!(bytes_sent_for(&data) < 100_000);
    data.insert(5_000_000, 1);
    assert!(bytes_sent_for(&data) < 3_000_000);
    assert_eq!((kept(), fs::read_to_string(user.path("in put/made")).unwrap()), (before, "new\n".into()));

    for chunk in fs::read_dir(monitor.state.join("cache/ann")).unwrap().take(3) {
        fs::write(chunk.unwrap().path(), "damaged").unwrap();
    }
    bytes_sent_for(&data);
    run_expecting(&mut user.shell(&["--fetch", "absent"], "true"), 2, "cannot fetch: there is no absent");
}

#[test]
fn a_rebuilt_program_is_sent_at_the_next_run() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    fs::copy(flow_program(), user.path("app")).unwrap();
    let mut session = user.debug("app".as_ref());
    session.ask("break walk", "Breakpoint 1");
    session.ask("break add", "Breakpoint 2");
    session.ask("run", "Breakpoint 1, walk");
    fs::copy(program("tests/programs/host.cu", "-G"), user.path("app")).unwrap();
    session.ask("run devices", "Breakpoint 2, add");
}

/// The monitor sees neither the user's folder nor the sources.
#[test]
fn libraries_are_sent_and_sources_stay_local() {
    let mut user = TestUser::with_ticket("");
    let mut hidden = Command::new("unshare");
    hidden.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        r#"mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && shift && exec "$@""#,
    ]);
    hidden.arg(user.folder.path()).arg(root().join("tests/programs")).arg(&*WARPSTEP);
    if !Command::new("unshare").args(["--map-root-user", "--mount", "true"]).status().unwrap().success() {
        return skip("hiding files from a monitor needs a mount namespace");
    }
    let monitor = TestMonitor::started_with(hidden, &[]);
    user.remote_option[1] = monitor.ticket.clone();

    user.write("lib/part.c", "int part(void) { return 42; }");
    user.write("main.c", "int part(void); int main(void) { return part(); }");
    let build =
        r#"cc -shared -fPIC lib/part.c -o lib/libpart.so && cc main.c -Llib -lpart -Wl,-rpath,"$PWD/lib" -o app"#;
    run_expecting(Command::new("sh").args(["-c", build]).current_dir(user.folder.path()), 0, "");
    run_expecting(&mut user.command("run", &["./app"]), 42, "");

    // Without -G, the names of a kernel's parameters are read from its source.
    let optimised = program("tests/programs/flow.cu", "-O2 -lineinfo");
    let commands = ["--batch", "-ex", "break walk", "-ex", "run", "-ex", "list"];
    let local = text(&warpstep("debug").args(commands).arg(&optimised).output().unwrap());
    assert!(local.contains("rounds=3") && local.contains("threadIdx.x"), "{local}");
    assert_eq!(run_expecting(user.command("debug", &commands).arg(&optimised), 0, ""), local);

    user.write("known", "race other.cu\n");
    let faulty = program("tests/programs/bugs/ramp_tail.cu", "-G");
    let options = ["--suppressions", "known", "--output", "report 100%%.txt"];
    run_expecting(user.command("check", &options).arg(&faulty), 1, "1 error");
    let report = fs::read_to_string(user.path("report 100%.txt")).unwrap();
    let again = format!("--suppressions known --remote TICKET -ex run {}", faulty.display());
    assert!(report.contains("// FAULT") && report.contains(&again), "{report}");
}

#[test]
fn a_program_on_the_target_can_be_attached_to() {
    let monitor = TestMonitor::new(&[]);
    let mut hung = warpstep("run");
    let mut running = Interactive::spawn(hung.arg(program("tests/programs/hung.cu", "-G")));
    running.wait_for("hung");
    let attach = ["--attach", &running.id().to_string()];
    let bob = TestUser::with_ticket(&monitor.admin(&["invite", "bob"]));
    run_expecting(&mut bob.command("debug", &attach), 2, "`warpstep monitor invite bob --attach`");
    let user = TestUser::with_ticket(&monitor.ticket);
    let mut session = Interactive::spawn(&mut user.command("debug", &attach));
    assert_eq!(session.ask("print scale", "$1 = "), "3");
    session.ask("run", "did not start the program");
    session.type_line("set var go = 1");
    session.ask("detach", "Detached");
    assert_eq!(running.wait_for("cudaSuccess "), "12096");
    assert!(running.finish().success());
    run_expecting(&mut user.command("debug", &["--attach", "2147483647"]), 2, "2147483647");
}

#[test]
fn a_recording_is_fetched_and_sent_again() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    fs::create_dir(user.path("out")).unwrap();
    run_expecting(
        user.command("record", &["--launch", "1", "--output", "out/run"]).arg(flow_program()),
        0,
        "191776 96080",
    );
    let commands = ["--batch", "-ex", "break walk", "-ex", "run", "out/run"];
    let local = run_expecting(warpstep("debug").args(commands).current_dir(user.folder.path()), 0, "rounds=1");
    assert_eq!(run_expecting(&mut user.command("debug", &commands), 0, ""), local);
}
