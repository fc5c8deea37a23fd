//! Tests each end against a peer that breaks the protocol, as a real warpstep never does.

use crate::SentText;
use crate::Ticket;
use crate::client::DownloadDestination;
use crate::client::download::Downloader;
use crate::link::{LinkTransport, ReliableLink};
use crate::protocol::*;
use crate::server::listener::{MAX_SESSIONS, MAX_UNAUTHENTICATED};
use crate::server::{Monitor, MonitorLimits, SandboxOptions, StateDirectory, TicketRights};
use std::fmt::Display;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const TIMEOUT: Duration = Duration::from_secs(60);

fn start_monitor() -> (TempDir, Ticket) {
    let folder = tempfile::tempdir().unwrap();
    let state = || StateDirectory::open(folder.path().into()).unwrap();
    let limits = MonitorLimits { keep: TIMEOUT, disk: 1 << 30 };
    let options = SandboxOptions { is_trusted: true, ..SandboxOptions::default() };
    let (monitor, address) = Monitor::bind("127.0.0.1:0", state(), limits, &options).unwrap();
    std::thread::spawn(move || monitor.serve(drop));
    let ticket = state().invite("ann", address.to_string(), TicketRights::default()).unwrap();
    (folder, ticket)
}

fn hello(ticket: &Ticket) -> ClientHello {
    ClientHello { version: VERSION.into(), user: ticket.user.clone(), token: ticket.token.clone(), resumes: None }
}

/// Connects and writes a first frame. Also returns why the monitor refuses it, or an empty string.
fn send_first_frame(
    ticket: &Ticket,
    write: impl FnOnce(&std::fs::File) -> std::io::Result<()>,
) -> (LinkTransport, String) {
    let connection = crate::tls::connect(&ticket.address, ticket.certificate_hash).unwrap();
    write(&connection.output).unwrap();
    let reply: HelloReply = connection.read_before(Instant::now() + TIMEOUT, MAX_HELLO_BYTES).unwrap();
    (connection, reply.err().unwrap_or_default())
}

fn admitted(ticket: &Ticket) -> LinkTransport {
    let (connection, refusal) = send_first_frame(ticket, |to| write_frame(to, &hello(ticket)));
    assert_eq!(refusal, "");
    connection
}

fn link_over<Out: serde::Serialize + Display + 'static, In: serde::de::DeserializeOwned + Display + 'static>(
    connection: LinkTransport,
) -> ReliableLink<Out, In> {
    let link = ReliableLink::new();
    let thread_link = link.clone();
    std::thread::spawn(move || thread_link.run_over(connection, true));
    link
}

fn close_reason(link: &ReliableLink<ClientMessage, ServerMessage>) -> String {
    assert!(link.is_closed_within(TIMEOUT));
    link.close_reason().unwrap()
}

fn file(path: &str) -> FileEntry {
    FileEntry { path: path.into(), is_directory: false, is_executable: false }
}

fn spec(wanted: WantedFiles) -> JobSpec {
    JobSpec {
        request: Default::default(),
        title: String::new(),
        environment: Vec::new(),
        gpu: GpuRequest::Virtual,
        is_exclusive: false,
        is_debugged: false,
        input: InputMode::Eager,
        wanted,
        recovers: None,
        attaches_to: None,
    }
}

#[test]
fn nothing_happens_before_a_valid_token() {
    let (folder, ticket) = start_monitor();
    let refusal = |hello: ClientHello| send_first_frame(&ticket, |to| write_frame(to, &hello)).1;
    assert!(refusal(ClientHello { token: String::new(), ..hello(&ticket) }).contains("wrong or revoked"));
    assert!(
        refusal(ClientHello { user: String::new(), token: String::new(), ..hello(&ticket) })
            .contains("wrong or revoked")
    );
    assert!(refusal(ClientHello { user: "../people/ann".into(), ..hello(&ticket) }).contains("wrong or revoked"));
    assert!(refusal(ClientHello { version: "0.0.1".into(), ..hello(&ticket) }).contains("use the same version"));
    assert!(refusal(ClientHello { resumes: Some("guess".into()), ..hello(&ticket) }).contains("restarted"));
    assert!(send_first_frame(&ticket, |to| write_frame(to, &ClientMessage::HasInput)).1.contains("malformed"));
    assert!(
        send_first_frame(&ticket, |mut to| to.write_all(&u32::MAX.to_le_bytes())).1.contains("over the limit of 1024")
    );

    let mut unencrypted = TcpStream::connect(&ticket.address).unwrap();
    write_frame(&unencrypted, &hello(&ticket)).unwrap();
    assert!(read_frame::<HelloReply>(&mut unencrypted, MAX_HELLO_BYTES).is_err());
    assert!(folder.path().join("sessions").read_dir().unwrap().next().is_none());
}

#[test]
fn connections_and_sessions_are_limited() {
    let (_folder, ticket) = start_monitor();
    let mut idle: Vec<_> = (0..MAX_UNAUTHENTICATED + 8).map(|_| TcpStream::connect(&ticket.address).unwrap()).collect();
    let _sessions: Vec<ReliableLink<ClientMessage, ServerMessage>> =
        (0..MAX_SESSIONS).map(|_| link_over(admitted(&ticket))).collect();
    assert!(send_first_frame(&ticket, |to| write_frame(to, &hello(&ticket))).1.contains("32 sessions"));
    for socket in &mut idle {
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        assert_eq!(socket.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn a_monitor_refuses_large_frames_and_escaping_paths() {
    let (folder, ticket) = start_monitor();
    let mut connection = admitted(&ticket);
    connection.output.write_all(&(2 * MAX_FRAME_BYTES as u32).to_le_bytes()).unwrap();
    assert!(close_reason(&link_over(connection)).contains("over the limit"));

    let refusal = |messages: Vec<ClientMessage>| {
        let link = link_over(admitted(&ticket));
        messages.into_iter().for_each(|message| drop(link.send(message)));
        close_reason(&link)
    };
    let outside = folder.path().join("outside").display().to_string();
    for path in ["../../../outside", "a/../../../../outside", &outside] {
        assert!(refusal(vec![ClientMessage::Entry(file(path))]).contains("leaves the folder"));
    }
    let spec = |fetches: &[&str], outputs: &[&str]| {
        let [fetches, outputs] = [fetches, outputs].map(|names| names.iter().map(|&name| name.into()).collect());
        let spec = spec(WantedFiles { fetches, outputs, limit: 0 });
        ClientMessage::Start(spec.into(), OutputLayout { terminals: [None; 2], are_same_file: true })
    };
    assert!(refusal(vec![spec(&["../../../key.der"], &[])]).contains("leaves the folder"));
    assert!(refusal(vec![spec(&[], &["../../../outside/x"])]).contains("leaves the folder"));
    for (contents, why) in [(vec![0; 5], "not what its hash says"), (vec![0; MAX_CHUNK_BYTES + 1], "too large")] {
        let chunks = ClientMessage::Chunks(vec![FileChunk::of(b"small")]);
        let contents = CompressedChunk::new(&contents).unwrap();
        assert!(
            refusal(vec![ClientMessage::Entry(file("a")), chunks, spec(&[], &[]), ClientMessage::Contents(contents)])
                .contains(why)
        );
    }
    assert!(!folder.path().join("outside").exists());
}

#[test]
fn a_server_changes_nothing_outside_the_users_directory() {
    let (client_socket, server_socket) = UnixStream::pair().unwrap();
    let client = link_over(LinkTransport::over(client_socket).unwrap());
    let server = link_over::<ServerMessage, ClientMessage>(LinkTransport::over(server_socket).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let root = top.join("root");
    std::fs::create_dir_all(root.join(".git")).unwrap();
    std::os::unix::fs::symlink("..", root.join("door")).unwrap();
    std::os::unix::fs::symlink("../x", root.join("dangling")).unwrap();
    for name in ["secret", "root/unsent"] {
        std::fs::write(top.join(name), "old").unwrap();
    }
    let destination = DownloadDestination { root: root.clone(), ..DownloadDestination::default() };
    let mut downloader = Downloader::begin(destination, &spec(WantedFiles::default()), &[], drop);
    let mut accepts = |path: &str, change: FileChange| {
        if let FileChange::File { .. } = change {
            server.send(ServerMessage::Contents(CompressedChunk::new(b"x").unwrap())).unwrap();
        }
        downloader.receive(path.as_ref(), change, &client).unwrap();
        downloader.take_declined().is_empty()
    };
    for path in ["unsent", "../secret", "door/secret"] {
        accepts(path, FileChange::Removal);
    }
    assert!(
        accepts("here", FileChange::Symlink(SentText(".".into())))
            && accepts("hooks", FileChange::Symlink(SentText(".git".into())))
    );
    for (path, contents) in [("a", ".."), ("a", "/"), ("a", "here/.."), ("here/a", ".."), ("door/a", "secret")] {
        assert!(!accepts(path, FileChange::Symlink(SentText(contents.into()))), "{path} to {contents}");
    }
    let file = || FileChange::File { size: 1, mode: 0o4755 };
    let outside = top.join("x").display().to_string();
    for path in ["../x", "out/../../x", &outside, "door/secret", "dangling", ".git/x", "hooks/x"] {
        assert!(!accepts(path, file()) && !accepts(path, FileChange::Folder), "{path}");
    }
    assert!(accepts("out/fine", file()));
    assert_eq!(root.join("out/fine").metadata().unwrap().permissions().mode() & 0o7100, 0o100);

    let all = walkdir::WalkDir::new(&top).sort_by_file_name().into_iter().flatten();
    let files: Vec<_> = all.filter(|entry| entry.file_type().is_file()).map(walkdir::DirEntry::into_path).collect();
    assert_eq!(files, [root.join("out/fine"), root.join("unsent"), top.join("secret")]);
    assert_eq!(std::fs::read(top.join("secret")).unwrap(), b"old");
}

#[test]
fn the_log_shows_no_variables_arguments_or_contents() {
    let spec = JobSpec {
        request: b"hunter2".to_vec().into(),
        title: "run app".into(),
        environment: vec![(SentText("PASSWORD".into()), SentText("hunter2".into()))],
        ..spec(WantedFiles::default())
    };
    let start = ClientMessage::Start(spec.into(), OutputLayout { terminals: [None; 2], are_same_file: true });
    assert_eq!(start.to_string(), r#"Start "run app" with 1 variables"#);
    assert_eq!(ClientMessage::Bytes(JobStream::Input, b"hunter2".to_vec().into()).to_string(), "Bytes of Input (7)");
    assert_eq!(ServerMessage::Bytes(JobStream::Output, b"hunter2".to_vec().into()).to_string(), "Bytes of Output (7)");
}
