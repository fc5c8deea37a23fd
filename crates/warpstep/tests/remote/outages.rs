//! Tests that sessions survive broken connections, and leave nothing behind when a monitor dies.

use crate::proxy::FaultyProxy;
use crate::support::{debug, text};
use crate::test_monitor::{TestMonitor, wait_until};
use crate::user::{Interactive, TestUser, flow_program, is_alive, random, random_bytes, run_expecting};
use rustix::process::Signal;
use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

/// A shell line that leaves a daemon behind, and prints the daemon's process id and its own.
const START_DAEMON: &str = "setsid sleep 1000 </dev/null >/dev/null 2>&1 & echo pids $! $$;";
/// No connection is cut within this many bytes, so that the first handshake succeeds.
const HANDSHAKE_BYTES: u64 = 4000;

fn wait_for_exit(pids: &str) {
    wait_until("the session's processes are gone", || !pids.split(' ').any(is_alive));
}

/// `count` random byte offsets below `total`, in descending order.
fn cut_points(mut seed: u64, count: usize, total: u64) -> Vec<u64> {
    let mut cut_points: Vec<_> =
        (0..count).map(|_| HANDSHAKE_BYTES + random(&mut seed) % (total - HANDSHAKE_BYTES)).collect();
    cut_points.sort_by_key(|&point| std::cmp::Reverse(point));
    cut_points
}

#[test]
fn cuts_at_seeded_points_lose_nothing_of_a_run() {
    let monitor = TestMonitor::new(&[]);
    for seed in 0..3 {
        let (proxy, ticket) = FaultyProxy::in_front_of(&monitor);
        let data = random_bytes(seed, 2_000_000);
        let user = TestUser::with_ticket(&ticket);
        user.write("data", &data);
        *proxy.cuts.lock().unwrap() = cut_points(seed, 12, 4 * data.len() as u64);
        let mut command = user.shell(&["--sync", "data", "--fetch", "copy"], "cat; cp data copy; exit 3");
        let output = command.stdin(File::open(user.path("data")).unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(3), "seed {seed}: {}", String::from_utf8_lossy(&output.stderr));
        assert!(output.stdout == data && fs::read(user.path("copy")).unwrap() == data, "seed {seed}");
        assert!(proxy.cuts.lock().unwrap().is_empty() && proxy.connections.load(SeqCst) > 6, "seed {seed}");
    }
    monitor.wait_for_no_sessions();
}

#[test]
fn cuts_at_seeded_points_lose_nothing_of_a_session() {
    let monitor = TestMonitor::new(&[]);
    let mut commands = vec!["tbreak walk", "run", "display total"];
    commands.extend(["next", "info locals", "print t = t + 1", "print t = t - 1"].repeat(12));
    commands.push("continue");
    let expected = text(&debug(&flow_program(), &commands).output().unwrap());
    let session = |cuts: Vec<u64>| {
        let (proxy, ticket) = FaultyProxy::in_front_of(&monitor);
        *proxy.cuts.lock().unwrap() = cuts;
        let user = TestUser::with_ticket(&ticket);
        let options = commands.iter().flat_map(|command| ["-ex", command]);
        let output = user.command("debug", &["--batch"]).args(options).arg(flow_program()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{}", text(&output));
        (proxy.total.load(SeqCst), proxy.connections.load(SeqCst))
    };
    session(Vec::new());
    let (total, _) = session(Vec::new());
    for seed in 0..4 {
        assert!(session(cut_points(seed, 6, total)).1 > 2, "seed {seed}");
    }
}

#[test]
fn a_silent_link_is_reported_and_the_stop_is_kept() {
    let monitor = TestMonitor::new(&[]);
    let (proxy, ticket) = FaultyProxy::in_front_of(&monitor);
    let user = TestUser::with_ticket(&ticket);
    let mut session = user.debug(&flow_program());
    session.type_line("tbreak flow.cu:23\nrun\nset var total = 1234");
    session.ask("print total", "$1 = 1234");
    proxy.is_frozen.store(true, SeqCst);
    session.ask("print total + 1", "lost the connection");
    wait_until("the monitor misses its host", || monitor.admin(&["status"]).contains("host away"));
    proxy.is_frozen.store(false, SeqCst);
    assert_eq!(session.wait_for("$2 = "), "1235");
    wait_until("the link is back", || session.text().contains("answers again"));

    proxy.is_cut.store(true, SeqCst);
    session.ask("next", "lost the connection");
    // Ctrl-C gives up on the monitor.
    wait_until("the session is given up", || {
        (session.signal(Signal::INT), session.text().contains("`run` starts again")).1
    });
    assert!(session.finish().success());
}

#[test]
fn breakpoints_and_displays_outlive_the_monitor() {
    let mut monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    let mut session = user.debug(&flow_program());
    session.type_line("break halve\nbreak flow.cu:25 if i == 1\nbreak walk\nbreak square\ndelete 1 4\nrun\ndisable 3");
    session.ask("display rounds", "1: rounds = 3");
    monitor.kill();
    session.wait_for("lost the connection");
    session.ask("next", "its monitor is gone");
    session.ask("break flow.cu:32", "Breakpoint 5 in walk");
    session.ask("run", "cannot reach");
    monitor.restart();
    session.ask("run", "Breakpoint 2, walk");
    session.wait_for("1: rounds = 3");
    assert_eq!(session.ask("print i", "$1 = "), "1");

    // This time the monitor is back before the user notices.
    monitor.restart();
    session.ask("run", "Breakpoint 2, walk");
    session.ask("delete 2\ncontinue", "Breakpoint 5, walk");
    assert!(session.finish().success());
    monitor.wait_for_no_sessions();
}

fn files_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_monitor_that_is_killed_at_seeded_points_leaves_no_half_file() {
    let mut monitor = TestMonitor::new(&[]);
    let mut losses = [0; 2];
    for round in 0..6 {
        let mut seed = round;
        let (proxy, ticket) = FaultyProxy::in_front_of(&monitor);
        let data = random_bytes(seed, 12_000_000);
        let user = TestUser::with_ticket(&ticket);
        user.write("data", &data);
        user.write("copy", "old");
        // Even rounds freeze during the upload, and odd rounds during the download.
        proxy.freeze_at.store(round % 2 * 12_100_000 + HANDSHAKE_BYTES + random(&mut seed) % 8_000_000, SeqCst);
        let command = || user.shell(&["--sync", "data", "--fetch", "copy"], "cp data copy");
        let mut run = Interactive::spawn(&mut command());
        wait_until("the transfer is under way", || proxy.has_reached_freeze());
        monitor.kill();
        proxy.freeze_at.store(u64::MAX, SeqCst);
        monitor.restart();
        // The rest may have been in the network already.
        let code = run.finish().code();
        let copy = fs::read(user.path("copy")).unwrap();
        let is_lost = code == Some(2) && run.text().contains("the monitor was restarted");
        assert!(is_lost || (code == Some(0) && copy == data));
        losses[round as usize % 2] += u32::from(is_lost && copy == b"old");
        assert!(files_in(user.folder.path()) == ["copy", "data"] && (copy == b"old" || copy == data));
        monitor.wait_for_no_sessions();
        run_expecting(&mut command(), 0, "");
        assert!(fs::read(user.path("copy")).unwrap() == data);
    }
    assert!(losses.iter().all(|&count| count > 0), "{losses:?}");
}

#[test]
fn no_process_outlives_its_session() {
    let mut monitor = TestMonitor::new(&[]);
    let impatient = TestMonitor::new(&["--keep", "1"]);
    let start = |ticket: &str, rest: &str| {
        let user = TestUser::with_ticket(ticket);
        let mut run = Interactive::spawn(&mut user.shell(&[], &format!("{START_DAEMON} {rest}")));
        (run.wait_for("pids "), run, user)
    };
    let (pids, mut run, _user) = start(&monitor.ticket, "");
    assert!(run.finish().success() && !pids.split(' ').any(is_alive));

    let (pids, run, _user) = start(&impatient.ticket, "sleep 1000");
    run.signal(Signal::KILL);
    wait_for_exit(&pids);
    impatient.wait_for_no_sessions();

    let user = TestUser::with_ticket(&monitor.ticket);
    let mut session =
        Interactive::spawn(&mut user.command("debug", &["sh", "-c", &format!("{START_DAEMON} sleep 1000")]));
    let pids = session.ask("run", "pids ");
    session.signal(Signal::HUP);
    wait_for_exit(&pids);

    let (pids, _run, _user) = start(&monitor.ticket, "sleep 1000");
    monitor.kill();
    wait_for_exit(&pids);
}
