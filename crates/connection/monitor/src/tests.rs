//! Each end against a peer that speaks the protocol wrongly, as no warpstep does.

use crate::Ticket;
use crate::host::Destination;
use crate::host::results::Results;
use crate::link::{Connection, Link};
use crate::protocol::*;
use crate::target::{Limits, MAX_SESSIONS, MAX_STRANGERS, Monitor, Rights, Sharing, State};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const PATIENCE: Duration = Duration::from_secs(60);

fn monitor() -> (TempDir, Ticket) {
    let folder = tempfile::tempdir().unwrap();
    let state = || State::open(folder.path().into()).unwrap();
    let limits = Limits { keep: PATIENCE, disk: 1 << 30 };
    let sharing = Sharing { is_trusted: true, ..Sharing::default() };
    let (monitor, address) = Monitor::bind("127.0.0.1:0", state(), limits, &sharing).unwrap();
    std::thread::spawn(move || monitor.serve(drop));
    let ticket = state().invite("ann", address.to_string(), Rights::default()).unwrap();
    (folder, ticket)
}

fn hello(ticket: &Ticket) -> Hello {
    Hello { version: VERSION.into(), person: ticket.person.clone(), token: ticket.token.clone(), resumes: None }
}

/// Returns why it is refused, or nothing.
fn say(ticket: &Ticket, write: impl FnOnce(&std::fs::File) -> std::io::Result<()>) -> (Connection, String) {
    let connection = crate::tls::connect(&ticket.address, ticket.pin).unwrap();
    write(&connection.output).unwrap();
    let reply: Reply = connection.read_by(Instant::now() + PATIENCE, MAX_HELLO).unwrap();
    (connection, reply.err().unwrap_or_default())
}

fn admitted(ticket: &Ticket) -> Connection {
    let (connection, refusal) = say(ticket, |to| write_frame(to, &hello(ticket)));
    assert_eq!(refusal, "");
    connection
}

fn carried<Out: serde::Serialize + 'static, In: serde::de::DeserializeOwned + 'static>(
    connection: Connection,
) -> Link<Out, In> {
    let link = Link::new();
    let own = link.clone();
    std::thread::spawn(move || own.carry(connection, true));
    link
}

fn why_closed(link: &Link<ToTarget, ToHost>) -> String {
    assert!(link.is_closed_within(PATIENCE));
    link.why_closed().unwrap()
}

fn file(path: &str) -> Entry {
    Entry { path: path.into(), is_directory: false, is_executable: false }
}

fn order(wanted: Wanted) -> Order {
    Order {
        request: Default::default(),
        title: String::new(),
        environment: Vec::new(),
        gpu: Gpu::Virtual,
        is_exclusive: false,
        is_debugged: false,
        input: Input::Eager,
        wanted,
        recovers: None,
        attaches_to: None,
    }
}

#[test]
fn nothing_happens_before_a_valid_token() {
    let (folder, ticket) = monitor();
    let refusal = |hello: Hello| say(&ticket, |to| write_frame(to, &hello)).1;
    assert!(refusal(Hello { token: String::new(), ..hello(&ticket) }).contains("wrong or revoked"));
    assert!(
        refusal(Hello { person: String::new(), token: String::new(), ..hello(&ticket) }).contains("wrong or revoked")
    );
    assert!(refusal(Hello { person: "../people/ann".into(), ..hello(&ticket) }).contains("wrong or revoked"));
    assert!(refusal(Hello { version: "0.0.1".into(), ..hello(&ticket) }).contains("use the same version"));
    assert!(refusal(Hello { resumes: Some("guess".into()), ..hello(&ticket) }).contains("restarted"));
    assert!(say(&ticket, |to| write_frame(to, &ToTarget::HasInput)).1.contains("malformed"));
    assert!(say(&ticket, |mut to| to.write_all(&u32::MAX.to_le_bytes())).1.contains("over the limit of 1024"));

    let mut clear = TcpStream::connect(&ticket.address).unwrap();
    write_frame(&clear, &hello(&ticket)).unwrap();
    assert!(read_frame::<Reply>(&mut clear, MAX_HELLO).is_err());
    assert!(folder.path().join("sessions").read_dir().unwrap().next().is_none());
}

#[test]
fn connections_and_sessions_are_limited() {
    let (_folder, ticket) = monitor();
    let mut idle: Vec<_> = (0..MAX_STRANGERS + 8).map(|_| TcpStream::connect(&ticket.address).unwrap()).collect();
    let _sessions: Vec<Link<ToTarget, ToHost>> = (0..MAX_SESSIONS).map(|_| carried(admitted(&ticket))).collect();
    assert!(say(&ticket, |to| write_frame(to, &hello(&ticket))).1.contains("32 sessions"));
    for socket in &mut idle {
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_monitor_refuses_large_frames_and_escaping_paths() {
    let (folder, ticket) = monitor();
    let mut connection = admitted(&ticket);
    connection.output.write_all(&(2 * MAX_FRAME as u32).to_le_bytes()).unwrap();
    assert!(why_closed(&carried(connection)).contains("over the limit"));

    let refusal = |messages: Vec<ToTarget>| {
        let link = carried(admitted(&ticket));
        messages.into_iter().for_each(|message| drop(link.send(message)));
        why_closed(&link)
    };
    let outside = folder.path().join("outside").display().to_string();
    for path in ["../../../outside", "a/../../../../outside", &outside] {
        assert!(refusal(vec![ToTarget::Entry(file(path))]).contains("leaves the folder"));
    }
    let order = |fetches: &[&str], outputs: &[&str]| {
        let [fetches, outputs] = [fetches, outputs].map(|names| names.iter().map(|&name| name.into()).collect());
        let order = order(Wanted { fetches, outputs, limit: 0 });
        ToTarget::Order(order.into(), Outlets { terminals: [None; 2], are_one: true })
    };
    assert!(refusal(vec![order(&["../../../key.der"], &[])]).contains("leaves the folder"));
    assert!(refusal(vec![order(&[], &["../../../outside/x"])]).contains("leaves the folder"));
    for (contents, why) in [(vec![0; 5], "not what its hash says"), (vec![0; MAX_PIECE + 1], "too large")] {
        let pieces = ToTarget::Pieces(vec![Piece::of(b"small")]);
        let contents = Packed::new(&contents).unwrap();
        assert!(
            refusal(vec![ToTarget::Entry(file("a")), pieces, order(&[], &[]), ToTarget::Contents(contents)])
                .contains(why)
        );
    }
    assert!(!folder.path().join("outside").exists());
}

#[test]
fn a_target_changes_nothing_outside_the_users_directory() {
    let (near, far) = UnixStream::pair().unwrap();
    let host = carried(Connection::over(near).unwrap());
    let target = carried::<ToHost, ToTarget>(Connection::over(far).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let root = top.join("root");
    std::fs::create_dir_all(root.join(".git")).unwrap();
    std::os::unix::fs::symlink("..", root.join("door")).unwrap();
    std::os::unix::fs::symlink("../x", root.join("dangling")).unwrap();
    for name in ["secret", "root/unsent"] {
        std::fs::write(top.join(name), "old").unwrap();
    }
    let destination = Destination { root: root.clone(), ..Destination::default() };
    let mut results = Results::begin(destination, &order(Wanted::default()), &[], drop);
    let mut takes = |path: &str, change: Change| {
        if let Change::File { .. } = change {
            target.send(ToHost::Contents(Packed::new(b"x").unwrap())).unwrap();
        }
        results.receive(path.as_ref(), change, &host).unwrap();
        results.take_declined().is_empty()
    };
    for path in ["unsent", "../secret", "door/secret"] {
        takes(path, Change::Removal);
    }
    assert!(takes("here", Change::Link(".".into())) && takes("hooks", Change::Link(".git".into())));
    for (path, contents) in [("a", ".."), ("a", "/"), ("a", "here/.."), ("here/a", ".."), ("door/a", "secret")] {
        assert!(!takes(path, Change::Link(contents.into())), "{path} to {contents}");
    }
    let file = || Change::File { size: 1, mode: 0o4755 };
    let outside = top.join("x").display().to_string();
    for path in ["../x", "out/../../x", &outside, "door/secret", "dangling", ".git/x", "hooks/x"] {
        assert!(!takes(path, file()) && !takes(path, Change::Folder), "{path}");
    }
    assert!(takes("out/fine", file()));
    assert_eq!(root.join("out/fine").metadata().unwrap().permissions().mode() & 0o7100, 0o100);

    let all = walkdir::WalkDir::new(&top).sort_by_file_name().into_iter().flatten();
    let files: Vec<_> = all.filter(|found| found.file_type().is_file()).map(walkdir::DirEntry::into_path).collect();
    assert_eq!(files, [root.join("out/fine"), root.join("unsent"), top.join("secret")]);
    assert_eq!(std::fs::read(top.join("secret")).unwrap(), b"old");
}
