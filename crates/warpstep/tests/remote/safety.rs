//! What a monitor refuses, as its users meet it. The monitor crate's own tests speak the protocol wrongly.

use crate::standing::Standing;
use crate::support::WARPSTEP;
use crate::user::{Dialogue, User, expect, kept_folder, noise};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

#[test]
fn only_a_valid_ticket_gets_in() {
    let monitor = Standing::new(&[]);
    let other = Standing::new(&[]);
    let (rest, token) = monitor.ticket.rsplit_once('/').unwrap();
    let try_with = |ticket: &str, code, part| expect(&mut User::at(ticket).shell(&[], "echo in"), code, part);
    monitor.ask(&["invite", "bob"]);
    try_with(&format!("{rest}/{}", "0".repeat(64)), 2, "wrong or revoked");
    try_with(&monitor.ticket.replace("ann@", "bob@"), 2, "wrong or revoked");
    try_with(&format!("{rest}/"), 2, "the ticket is not");
    assert!(!try_with(&monitor.ticket.replace("warpstep:", "http:"), 2, "the ticket is not").contains(token));
    try_with(&other.ticket.replace(&other.address, &monitor.address), 2, "certificate is not the one");
    assert!(!monitor.state.join("cache").exists() && !monitor.log().contains("begins a session"));

    let user = User::at("ticket.txt");
    user.write("ticket.txt", format!("\u{feff}{}\r\n\r\n", monitor.ticket));
    let mut run = Dialogue::with(&mut user.shell(&[], "env; echo in; cat"));
    run.hear("\nin");
    expect(Command::new("grep").args(["-r", token]).arg(monitor.folder.path()), 1, "");
    assert_eq!(monitor.state.metadata().unwrap().permissions().mode() & 0o077, 0);
    monitor.ask(&["revoke", "ann"]);
    run.hear("the ticket has been revoked");
    assert_eq!(run.end().code(), Some(2));
    try_with(&monitor.ticket, 2, "wrong or revoked");
    expect(Command::new(&*WARPSTEP).args(["monitor", "invite", "../x", "--state"]).arg(&monitor.state), 2, "a name is");
}

#[test]
fn a_port_alone_is_on_loopback() {
    let state = tempfile::tempdir().unwrap();
    let listen =
        || Dialogue::with(Command::new(&*WARPSTEP).args(["monitor", "--listen", "0", "--state"]).arg(state.path()));
    let mut monitor = listen();
    monitor.hear("listening on 127.0.0.1:");
    listen().hear("another monitor is using");
}

#[test]
fn paths_stay_in_their_folder() {
    let monitor = Standing::new(&[]);
    let outside = tempfile::tempdir().unwrap();
    let user = User::at(&monitor.ticket);
    let secret = outside.path().join("secret");
    fs::write(&secret, "secret").unwrap();
    user.write("data/real", "real");
    symlink("real", user.path("data/alias")).unwrap();
    expect(&mut user.shell(&["--sync", "data"], "cat data/alias"), 0, "real");

    symlink(outside.path(), user.path("data/door")).unwrap();
    for option in ["--sync", "--fetch"] {
        for path in ["../secret", "data/../../secret", "data/door/secret"] {
            expect(&mut user.shell(&[option, path], "true"), 2, "leaves the folder");
        }
    }
    expect(&mut user.shell(&["--sync", "data"], "true"), 2, "data/door leaves the folder, by a link");
    expect(&mut user.shell(&["--fetch", secret.to_str().unwrap()], "true"), 2, "leaves the folder");

    let link_there = format!("mkdir out; ln -s {} out/link", secret.display());
    expect(&mut user.shell(&["--fetch", "out"], &link_there), 2, "out/link leaves the folder, by a link");
    assert!(!user.path("out/link").exists());
    let through_link_here = "mkdir -p data/door; echo new >data/door/secret";
    expect(&mut user.shell(&["--fetch", "data"], through_link_here), 2, "leaves the folder, by a link");
    assert_eq!(fs::read_to_string(secret).unwrap(), "secret");
}

#[test]
fn disk_use_is_limited() {
    let monitor = Standing::new(&["--disk", "3MB"]);
    let user = User::at(&monitor.ticket);
    for (seed, size, code) in [(0, 4_000_000, 2), (1, 2_000_000, 0), (2, 2_000_000, 0), (3, 2_000_000, 0)] {
        user.write("data", noise(seed, size));
        expect(&mut user.shell(&["--sync", "data"], "true"), code, if code == 0 { "" } else { "limit of 3.00 MB" });
    }
    let cache = fs::read_dir(monitor.state.join("cache/ann")).unwrap();
    assert!(cache.map(|piece| piece.unwrap().metadata().unwrap().len()).sum::<u64>() <= 3_000_000);
    let fill = || user.shell(&[], "head -c 4000000 /dev/urandom >large; sleep 60");
    let kept = kept_folder(&expect(&mut fill(), 2, "limit of 3.00 MB"));
    expect(&mut fill(), 2, "stays on the target");
    expect(&mut fill(), 2, "the folders that your earlier sessions left pass");
    expect(&mut user.shell(&["--recover", &kept], "sleep 1.5"), 0, "");
    assert_eq!(user.path("large").metadata().unwrap().len(), 4_000_000);
    expect(&mut user.shell(&[], "true"), 0, "");
    monitor.await_no_sessions();
}
