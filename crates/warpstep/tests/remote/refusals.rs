//! Tests what a monitor refuses: bad tickets, paths outside the folder, and too much disk use.
//!
//! These use the real client. The monitor crate's own tests cover clients that break the protocol.

use crate::support::WARPSTEP;
use crate::test_monitor::TestMonitor;
use crate::user::{Interactive, TestUser, kept_folder, random_bytes, run_expecting};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

#[test]
fn only_a_valid_ticket_gets_in() {
    let monitor = TestMonitor::new(&[]);
    let other = TestMonitor::new(&[]);
    let (rest, token) = monitor.ticket.rsplit_once('/').unwrap();
    let try_with =
        |ticket: &str, code, part| run_expecting(&mut TestUser::with_ticket(ticket).shell(&[], "echo in"), code, part);
    monitor.admin(&["invite", "bob"]);
    try_with(&format!("{rest}/{}", "0".repeat(64)), 2, "wrong or revoked");
    try_with(&monitor.ticket.replace("ann@", "bob@"), 2, "wrong or revoked");
    try_with(&format!("{rest}/"), 2, "the ticket is not");
    assert!(!try_with(&monitor.ticket.replace("warpstep:", "http:"), 2, "the ticket is not").contains(token));
    try_with(&other.ticket.replace(&other.address, &monitor.address), 2, "certificate is not the one");
    assert!(!monitor.state.join("cache").exists() && !monitor.log().contains("begins a session"));

    let user = TestUser::with_ticket("ticket.txt");
    user.write("ticket.txt", format!("\u{feff}{}\r\n\r\n", monitor.ticket));
    let mut run = Interactive::spawn(&mut user.shell(&[], "env; echo in; cat"));
    run.wait_for("\nin");
    run_expecting(Command::new("grep").args(["-r", token]).arg(monitor.folder.path()), 1, "");
    assert_eq!(monitor.state.metadata().unwrap().permissions().mode() & 0o077, 0);
    monitor.admin(&["revoke", "ann"]);
    run.wait_for("the ticket has been revoked");
    assert_eq!(run.finish().code(), Some(2));
    try_with(&monitor.ticket, 2, "wrong or revoked");
    run_expecting(
        Command::new(&*WARPSTEP).args(["monitor", "invite", "../x", "--state"]).arg(&monitor.state),
        2,
        "a name is",
    );
}

#[test]
fn a_port_alone_is_on_loopback() {
    let state = tempfile::tempdir().unwrap();
    let listen =
        || Interactive::spawn(Command::new(&*WARPSTEP).args(["monitor", "--listen", "0", "--state"]).arg(state.path()));
    let mut monitor = listen();
    monitor.wait_for("listening on 127.0.0.1:");
    listen().wait_for("another monitor is using");
}

#[test]
fn paths_stay_in_their_folder() {
    let monitor = TestMonitor::new(&[]);
    let outside = tempfile::tempdir().unwrap();
    let user = TestUser::with_ticket(&monitor.ticket);
    let secret = outside.path().join("secret");
    fs::write(&secret, "secret").unwrap();
    user.write("data/real", "real");
    symlink("real", user.path("data/alias")).unwrap();
    run_expecting(&mut user.shell(&["--sync", "data"], "cat data/alias"), 0, "real");

    symlink(outside.path(), user.path("data/door")).unwrap();
    for option in ["--sync", "--fetch"] {
        for path in ["../secret", "data/../../secret", "data/door/secret"] {
            run_expecting(&mut user.shell(&[option, path], "true"), 2, "leaves the folder");
        }
    }
    run_expecting(&mut user.shell(&["--sync", "data"], "true"), 2, "data/door leaves the folder, by a link");
    run_expecting(&mut user.shell(&["--fetch", secret.to_str().unwrap()], "true"), 2, "leaves the folder");

    let link_there = format!("mkdir out; ln -s {} out/link", secret.display());
    run_expecting(&mut user.shell(&["--fetch", "out"], &link_there), 2, "out/link leaves the folder, by a link");
    assert!(!user.path("out/link").exists());
    let through_link_here = "mkdir -p data/door; echo new >data/door/secret";
    run_expecting(&mut user.shell(&["--fetch", "data"], through_link_here), 2, "leaves the folder, by a link");
    assert_eq!(fs::read_to_string(secret).unwrap(), "secret");
}

#[test]
fn disk_use_is_limited() {
    let monitor = TestMonitor::new(&["--disk", "3MB"]);
    let user = TestUser::with_ticket(&monitor.ticket);
    for (seed, size, code) in [(0, 4_000_000, 2), (1, 2_000_000, 0), (2, 2_000_000, 0), (3, 2_000_000, 0)] {
        user.write("data", random_bytes(seed, size));
        run_expecting(
            &mut user.shell(&["--sync", "data"], "true"),
            code,
            if code == 0 { "" } else { "limit of 3.00 MB" },
        );
    }
    let cache = fs::read_dir(monitor.state.join("cache/ann")).unwrap();
    assert!(cache.map(|chunk| chunk.unwrap().metadata().unwrap().len()).sum::<u64>() <= 3_000_000);
    let fill = || user.shell(&[], "head -c 4000000 /dev/urandom >large; sleep 60");
    let kept = kept_folder(&run_expecting(&mut fill(), 2, "limit of 3.00 MB"));
    run_expecting(&mut fill(), 2, "stays on the target");
    run_expecting(&mut fill(), 2, "the folders that your earlier sessions left pass");
    run_expecting(&mut user.shell(&["--recover", &kept], "sleep 1.5"), 0, "");
    assert_eq!(user.path("large").metadata().unwrap().len(), 4_000_000);
    run_expecting(&mut user.shell(&[], "true"), 0, "");
    monitor.wait_for_no_sessions();
}
