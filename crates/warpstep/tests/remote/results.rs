//! Tests that what a remote program writes comes back, or stays in a folder that a message names.

use crate::proxy::FaultyProxy;
use crate::support::{WARPSTEP, program, root};
use crate::test_monitor::{TestMonitor, wait_until};
use crate::user::{Interactive, TestUser, flow_program, kept_folder, run_expecting};
use rustix::process::Signal;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::atomic::Ordering::SeqCst;

/// Every path's name, type, mode, link and contents.
fn listing(folder: impl AsRef<Path>) -> String {
    let list = "find . -mindepth 1 -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort";
    run_expecting(Command::new("sh").args(["-c", list]).current_dir(folder).env("LC_ALL", "C"), 0, "")
}

#[test]
fn the_directory_is_left_as_a_local_run_leaves_it() {
    let monitor = TestMonitor::new(&[]);
    let line = r#"
        mkdir -p 'new/a b' empty; echo 1 >'new/a b/ü'; : >nothing; echo 2 >"$(printf 'latin\351')"; echo 3 >.hidden
        (umask 077; echo 4 >private); echo 5 >tool; chmod +x tool data/script; echo 6 >result; echo 7 >>data/log
        mv data/moved data/renamed; rm -r data/old data/alias; ln -sfn new latest; ln -s ../result new/up; exit 3"#;
    let [local, remote] = [TestUser::with_ticket(""), TestUser::with_ticket(&monitor.ticket)];
    for user in [&local, &remote] {
        for name in ["data/log", "data/moved", "data/old/file", "data/real/file", "data/script", "result", "other"] {
            user.write(name, name);
        }
        fs::set_permissions(user.path("result"), PermissionsExt::from_mode(0o640)).unwrap();
        symlink("real", user.path("data/alias")).unwrap();
        symlink("data", user.path("latest")).unwrap();
    }
    run_expecting(Command::new("sh").args(["-c", line]).current_dir(&local.folder), 3, "");
    let printed = run_expecting(
        &mut remote.shell(&["--sync", "data"], line),
        3,
        "replaced result, which the program did not see",
    );
    assert_eq!(listing(&remote.folder), listing(&local.folder));
    let backups = printed.trim().rsplit_once("contents are in ").unwrap().1;
    assert_eq!(fs::read_to_string(format!("{backups}/result")).unwrap(), "result");
    assert!(!monitor.admin(&["status"]).contains("Kept"));

    fs::File::create(remote.path("long.log")).unwrap().set_len(2_000_000_000).unwrap();
    run_expecting(&mut remote.shell(&[], "echo more >>long.log"), 0, "the target's is long.log.remote");
    assert_eq!(remote.path("long.log").metadata().unwrap().len(), 2_000_000_000);
}

#[test]
fn a_file_that_changed_here_meanwhile_is_kept_too() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    for name in ["data/sent", "data/removed", "unsent", "asked", "unsent.remote"] {
        user.write(name, "old");
    }
    let names = ["data/sent", "unsent", "asked", "new"];
    let line = format!("echo there | tee {} same; rm data/removed; cat", names.join(" "));
    let mut run = Interactive::spawn(&mut user.shell(&["--sync", "data", "--fetch", "asked"], &line));
    run.wait_for("there");
    names.iter().chain(&["data/removed"]).for_each(|name| user.write(name, "now"));
    user.write("same", "there\n");
    assert!(run.finish().success());
    for (name, other) in names.iter().zip(["data/sent.remote", "unsent.remote2", "asked.remote", "new.remote"]) {
        assert_eq!((user.read(name), user.read(other)), ("now".into(), "there\n".into()));
        assert!(run.text().contains(&format!("{name} has changed here meanwhile, so the target's is {other}")));
    }
    assert_eq!((user.read("data/removed"), user.read("unsent.remote")), ("now".into(), "old".into()));
    assert!(!user.path("same.remote").exists());
}

#[test]
fn what_does_not_come_back_stays_in_a_named_folder() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    user.write("data", "x".repeat(2000));
    let line = "mv data large; cp large asked; echo 1 >small; mkdir .git; echo 2 >.git/config; ln -s /usr door";
    let printed = run_expecting(
        &mut user.shell(&["--sync", "data", "--fetch", "asked", "--fetch-limit", "1kB"], line),
        0,
        "not fetched: large (2.00 kB) is past the --fetch-limit of 1.00 kB",
    );
    let exists = |name| user.path(name).symlink_metadata().is_ok();
    assert_eq!(
        ["data", "asked", "small", "large", ".git", "door"].map(exists),
        [true, true, true, false, false, false]
    );
    let kept = kept_folder(&printed);
    assert!(monitor.admin(&["status"]).contains(&kept));
    let is_kept = |name| Path::new(&kept).join(name).exists();
    assert_eq!(["large", ".git/config", "door", "small", "asked"].map(is_kept), [true, true, true, false, false]);

    let bob = TestUser::with_ticket(&monitor.admin(&["invite", "bob"]));
    run_expecting(&mut bob.shell(&["--recover", &kept], "true"), 2, "yours are: none");
    user.write("large", "newer");
    run_expecting(&mut user.shell(&["--recover", &kept, "--sync", "large", "--fetch", "."], "rm door"), 0, "");
    assert_eq!((user.read("large"), user.read("large.remote")), ("newer".into(), user.read("data")));
    assert!(exists(".git/config") && !Path::new(&kept).exists());

    fs::create_dir(user.path("blocked")).unwrap();
    let printed = run_expecting(&mut user.shell(&[], "echo 3 >blocked"), 2, "it is a directory");
    assert_eq!(fs::read_to_string(kept_folder(&printed) + "/blocked").unwrap(), "3\n");
}

#[test]
fn files_outlive_a_cut_link_and_a_killed_monitor() {
    let mut monitor = TestMonitor::new(&["--keep", "1"]);
    let (proxy, ticket) = FaultyProxy::in_front_of(&monitor);
    let own_warpstep = format!("env PATH={}:/usr/bin:/bin", WARPSTEP.parent().unwrap().display());
    for (round, user) in
        [TestUser::with_ticket(&ticket), TestUser::with_ticket(&ticket), TestUser::new("--via", &own_warpstep)]
            .iter()
            .enumerate()
    {
        user.write("data", "sent");
        let mut run = Interactive::spawn(&mut user.shell(&["--sync", "data"], "echo 1 >result; echo began $PPID; cat"));
        let job = run.wait_for("began ");
        match round {
            0 => {
                proxy.is_cut.store(true, SeqCst);
                monitor.wait_for_no_sessions();
                proxy.is_cut.store(false, SeqCst);
            }
            1 => monitor.restart(),
            // This kills the monitor, as a scheduler does at a time limit.
            _ => rustix::process::kill_process(parent(&parent(&job).to_string()), Signal::KILL).unwrap(),
        }
        run.wait_for("stays on the target");
        assert_eq!(run.finish().code(), Some(2));
        let kept = kept_folder(&run.text());
        assert_eq!(fs::read_to_string(format!("{kept}/result")).unwrap(), "1\n");
        wait_until("the link is back", || {
            user.shell(&["--recover", &kept], "test ! -e data").output().unwrap().status.success()
        });
        assert_eq!(user.read("result"), "1\n");
    }
}

fn parent(pid: &str) -> rustix::process::Pid {
    let status = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    rustix::process::Pid::from_raw(status.split(' ').nth(3).unwrap().parse().unwrap()).unwrap()
}

#[test]
fn an_output_never_replaces_an_input() {
    let monitor = TestMonitor::new(&[]);
    let user = TestUser::with_ticket(&monitor.ticket);
    fs::copy(flow_program(), user.path("app")).unwrap();
    for name in ["k.cu", "known", "data", "argument"] {
        user.write(name, "");
    }
    let before = listing(&user.folder);
    for action in ["check", "record", "profile"] {
        for name in ["app", "k.cu", "data", "argument"] {
            let options = ["--sync", "data", "-o", name, "./app", "argument"];
            run_expecting(&mut user.command(action, &options), 2, "choose another name");
        }
    }
    run_expecting(
        &mut user.command("check", &["--suppressions", "known", "-o", "known", "./app"]),
        2,
        "it is the input",
    );
    assert_eq!(listing(&user.folder), before);

    let faulty = program("tests/programs/bugs/ramp_tail.cu", "-G");
    run_expecting(user.command("check", &["--format=json", "-o", "/dev/stdout"]).arg(faulty), 1, "\"findings\"");
}

#[test]
fn state_and_tickets_of_the_first_release_still_open() {
    let stored = root().join("crates/warpstep/tests/remote/stored-by-0.1.0");
    let mut monitor = TestMonitor::stopped();
    run_expecting(Command::new("cp").arg("-r").arg(stored.join("state")).arg(&monitor.state), 0, "");
    monitor.restart();
    let [ann, bob] = ["ann", "bob"].map(|name| {
        let ticket = fs::read_to_string(stored.join(name).with_extension("ticket")).unwrap();
        TestUser::with_ticket(&ticket.replace("127.0.0.1:17463", &monitor.address))
    });
    assert!(monitor.admin(&["status"]).contains("Tickets: ann, bob"));
    run_expecting(&mut bob.shell(&[], "echo in"), 0, "in");

    let chunk = monitor.state.join("cache/ann").read_dir().unwrap().next().unwrap().unwrap().path();
    let inode = || std::os::unix::fs::MetadataExt::ino(&chunk.metadata().unwrap());
    let before = inode();
    ann.write("data", "cached by version 1\n");
    run_expecting(&mut ann.shell(&["--sync", "data"], "cat data"), 0, "cached by version 1");
    assert_eq!(inode(), before);
    run_expecting(&mut ann.shell(&["--recover", "8e4269e1bc33"], "true"), 0, "");
    assert_eq!(ann.read("result"), "written before the monitor died\n");
}
