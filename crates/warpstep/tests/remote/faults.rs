//! Links that are cut and monitors that die.

use crate::link::Wire;
use crate::standing::{Standing, until};
use crate::support::{debug, text};
use crate::user::{Dialogue, User, expect, flow, is_alive, noise, random};
use rustix::process::Signal;
use std::fs::{self, File};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

/// Leaves a daemon behind, and prints its id and its own.
const LINGER: &str = "setsid sleep 1000 </dev/null >/dev/null 2>&1 & echo pids $! $$;";
/// Lets the first handshake through.
const HANDSHAKE: u64 = 4000;

fn await_death(pids: &str) {
    until("the session's processes are gone", || !pids.split(' ').any(is_alive));
}

/// `count` points, the last first, below `total`.
fn points(mut seed: u64, count: usize, total: u64) -> Vec<u64> {
    let mut points: Vec<_> = (0..count).map(|_| HANDSHAKE + random(&mut seed) % (total - HANDSHAKE)).collect();
    points.sort_by_key(|&point| std::cmp::Reverse(point));
    points
}

#[test]
fn cuts_at_seeded_points_lose_nothing_of_a_run() {
    let monitor = Standing::new(&[]);
    for seed in 0..3 {
        let (wire, ticket) = Wire::to(&monitor);
        let data = noise(seed, 2_000_000);
        let user = User::at(&ticket);
        user.write("data", &data);
        *wire.cuts.lock().unwrap() = points(seed, 12, 4 * data.len() as u64);
        let mut command = user.shell(&["--sync", "data", "--fetch", "copy"], "cat; cp data copy; exit 3");
        let output = command.stdin(File::open(user.path("data")).unwrap()).output().unwrap();
        assert_eq!(output.status.code(), Some(3), "seed {seed}: {}", String::from_utf8_lossy(&output.stderr));
        assert!(output.stdout == data && fs::read(user.path("copy")).unwrap() == data, "seed {seed}");
        assert!(wire.cuts.lock().unwrap().is_empty() && wire.connections.load(SeqCst) > 6, "seed {seed}");
    }
    monitor.await_no_sessions();
}

#[test]
fn cuts_at_seeded_points_lose_nothing_of_a_session() {
    let monitor = Standing::new(&[]);
    let mut commands = vec!["tbreak walk", "run", "display total"];
    commands.extend(["next", "info locals", "print t = t + 1", "print t = t - 1"].repeat(12));
    commands.push("continue");
    let expected = text(&debug(&flow(), &commands).output().unwrap());
    let session = |cuts: Vec<u64>| {
        let (wire, ticket) = Wire::to(&monitor);
        *wire.cuts.lock().unwrap() = cuts;
        let user = User::at(&ticket);
        let options = commands.iter().flat_map(|command| ["-ex", command]);
        let output = user.command("debug", &["--batch"]).args(options).arg(flow()).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&output.stdout), expected, "{}", text(&output));
        (wire.total.load(SeqCst), wire.connections.load(SeqCst))
    };
    session(Vec::new());
    let (total, _) = session(Vec::new());
    for seed in 0..4 {
        assert!(session(points(seed, 6, total)).1 > 2, "seed {seed}");
    }
}

#[test]
fn a_silent_link_is_reported_and_the_stop_is_kept() {
    let monitor = Standing::new(&[]);
    let (wire, ticket) = Wire::to(&monitor);
    let user = User::at(&ticket);
    let mut session = user.debug(&flow());
    session.tell("tbreak flow.cu:23\nrun\nset var total = 1234");
    session.ask("print total", "$1 = 1234");
    wire.is_frozen.store(true, SeqCst);
    session.ask("print total + 1", "lost the connection");
    until("the monitor misses its host", || monitor.ask(&["status"]).contains("host away"));
    wire.is_frozen.store(false, SeqCst);
    assert_eq!(session.hear("$2 = "), "1235");
    until("the link is back", || session.text().contains("answers again"));

    wire.is_cut.store(true, SeqCst);
    session.ask("next", "lost the connection");
    // Ctrl-C gives the target up.
    until("the session is given up", || (session.signal(Signal::INT), session.text().contains("`run` starts again")).1);
    assert!(session.end().success());
}

#[test]
fn breakpoints_and_displays_outlive_the_monitor() {
    let mut monitor = Standing::new(&[]);
    let user = User::at(&monitor.ticket);
    let mut session = user.debug(&flow());
    session.tell("break halve\nbreak flow.cu:25 if i == 1\nbreak walk\nbreak square\ndelete 1 4\nrun\ndisable 3");
    session.ask("display rounds", "1: rounds = 3");
    monitor.kill();
    session.hear("lost the connection");
    session.ask("next", "its monitor is gone");
    session.ask("break flow.cu:32", "Breakpoint 5 in walk");
    session.ask("run", "cannot reach");
    monitor.restart();
    session.ask("run", "Breakpoint 2, walk");
    session.hear("1: rounds = 3");
    assert_eq!(session.ask("print i", "$1 = "), "1");

    // This time it is back before the user notices.
    monitor.restart();
    session.ask("run", "Breakpoint 2, walk");
    session.ask("delete 2\ncontinue", "Breakpoint 5, walk");
    assert!(session.end().success());
    monitor.await_no_sessions();
}

fn files_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|found| found.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_monitor_that_is_killed_at_seeded_points_leaves_no_half_file() {
    let mut monitor = Standing::new(&[]);
    let mut losses = [0; 2];
    for round in 0..6 {
        let mut seed = round;
        let (wire, ticket) = Wire::to(&monitor);
        let data = noise(seed, 12_000_000);
        let user = User::at(&ticket);
        user.write("data", &data);
        user.write("copy", "old");
        // On the way there, or on the way back.
        wire.allowance.store(round % 2 * 12_100_000 + HANDSHAKE + random(&mut seed) % 8_000_000, SeqCst);
        let command = || user.shell(&["--sync", "data", "--fetch", "copy"], "cp data copy");
        let mut run = Dialogue::with(&mut command());
        until("the transfer is under way", || wire.is_spent());
        monitor.kill();
        wire.allowance.store(u64::MAX, SeqCst);
        monitor.restart();
        // The rest may have been in the network already.
        let code = run.end().code();
        let copy = fs::read(user.path("copy")).unwrap();
        let is_lost = code == Some(2) && run.text().contains("the monitor was restarted");
        assert!(is_lost || (code == Some(0) && copy == data));
        losses[round as usize % 2] += u32::from(is_lost && copy == b"old");
        assert!(files_in(user.folder.path()) == ["copy", "data"] && (copy == b"old" || copy == data));
        monitor.await_no_sessions();
        expect(&mut command(), 0, "");
        assert!(fs::read(user.path("copy")).unwrap() == data);
    }
    assert!(losses.iter().all(|&count| count > 0), "{losses:?}");
}

#[test]
fn no_process_outlives_its_session() {
    let mut monitor = Standing::new(&[]);
    let impatient = Standing::new(&["--keep", "1"]);
    let start = |ticket: &str, rest: &str| {
        let user = User::at(ticket);
        let mut run = Dialogue::with(&mut user.shell(&[], &format!("{LINGER} {rest}")));
        (run.hear("pids "), run, user)
    };
    let (pids, mut run, _user) = start(&monitor.ticket, "");
    assert!(run.end().success() && !pids.split(' ').any(is_alive));

    let (pids, run, _user) = start(&impatient.ticket, "sleep 1000");
    run.signal(Signal::KILL);
    await_death(&pids);
    impatient.await_no_sessions();

    let user = User::at(&monitor.ticket);
    let mut session = Dialogue::with(&mut user.command("debug", &["sh", "-c", &format!("{LINGER} sleep 1000")]));
    let pids = session.ask("run", "pids ");
    session.signal(Signal::HUP);
    await_death(&pids);

    let (pids, _run, _user) = start(&monitor.ticket, "sleep 1000");
    monitor.kill();
    await_death(&pids);
}
