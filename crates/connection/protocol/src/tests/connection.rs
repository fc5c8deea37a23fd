//! Tests of a client and a server that are joined by pipes.

use super::*;
use crate::message::SessionMessage;
use std::io::{Cursor, pipe, sink};
use std::sync::Mutex;
use std::thread::JoinHandle;

/// Serves a fake session in a thread, which returns the requests that reached the server.
fn connect(flags: &InterruptFlags, prefetches: bool) -> (Client, JoinHandle<Vec<Request>>) {
    let (server_reader, client_writer) = pipe().unwrap();
    let (client_reader, server_writer) = pipe().unwrap();
    let server = std::thread::spawn(move || {
        let mut session = FakeSession::default();
        let connection = Connection { reader: Box::new(server_reader), writer: Box::new(server_writer) };
        let mut server = SessionServer::new(connection, session.flags.clone());
        let mut received = Vec::new();
        server.open(&mut session, None, prefetches);
        while let Some(request) = server.next_request() {
            let reply = dispatch(&mut session, &request);
            server.reply(&mut session, Ok(reply));
            received.push(request);
        }
        received
    });
    let connection = Connection { reader: Box::new(client_reader), writer: Box::new(client_writer) };
    let client = Client::new(connection, flags.clone(), drop);
    assert!(client.wait_until_open().unwrap().is_none());
    (if prefetches { client.over_slow_link(Box::new(|_| {})) } else { client }, server)
}

/// A client whose server sends these bytes, and then goes away.
fn client_of(bytes: Vec<u8>, on_event: fn(SessionEvent)) -> Client {
    Client::new(
        Connection { reader: Box::new(Cursor::new(bytes)), writer: Box::new(sink()) },
        InterruptFlags::default(),
        on_event,
    )
}

fn reply_message(reply: Reply) -> SessionMessage {
    SessionMessage::Reply { reply: Ok(reply).into(), prefetched: None, took_interrupt: false }
}

#[test]
fn calls_reach_the_session_and_its_errors_come_back() {
    let (mut client, _) = connect(&InterruptFlags::default(), false);
    client.proceed(Motion::Next).unwrap();
    assert_eq!(client.evaluate("steps", None).unwrap(), "1");
    let refusal = client.add_breakpoint(BreakpointRequest::at(LocationSpec::Here)).unwrap_err();
    assert_eq!(refusal.0, "No frame is selected.");
}

#[test]
fn a_prefetched_reply_costs_no_request_and_is_never_stale() {
    let (mut client, server) = connect(&InterruptFlags::default(), true);
    let settings = Settings { captures: true, ..Settings::default() };
    assert_eq!(client.settings(), Settings::default());
    client.change_settings(settings.clone()).unwrap();
    assert_eq!(client.settings(), settings);
    drop(client);
    assert_eq!(server.join().unwrap(), [Request::ChangeSettings { settings }]);
}

#[test]
fn an_interrupt_stops_a_running_session() {
    let flags = InterruptFlags::default();
    let (client, _) = connect(&flags, false);
    let own_flags = flags.clone();
    let mut client = client.over_slow_link(Box::new(move |state| {
        own_flags.interrupt.fetch_or(state == WaitState::Begun, SeqCst);
    }));
    assert!(matches!(client.proceed(Motion::Continue).unwrap().reason, StopReason::Interrupted));
    assert!(!flags.interrupt.load(SeqCst));
}

#[test]
fn an_interrupt_that_a_request_does_not_take_is_kept_for_the_next() {
    let flags = InterruptFlags::default();
    let (mut client, _) = connect(&flags, false);
    flags.transparent.store(true, SeqCst);
    flags.interrupt.store(true, SeqCst);
    client.evaluate("steps", None).unwrap();
    assert!(flags.interrupt.load(SeqCst));
    assert!(matches!(client.proceed(Motion::Continue).unwrap().reason, StopReason::TransparentInterrupt));
    assert!(!flags.interrupt.load(SeqCst));
}

#[test]
fn a_client_that_goes_away_interrupts_the_session() {
    let flags = InterruptFlags::default();
    let mut server =
        SessionServer::new(Connection { reader: Box::new(std::io::empty()), writer: Box::new(sink()) }, flags.clone());
    assert_eq!(server.next_request(), None);
    assert!(flags.interrupt.load(SeqCst));
}

#[test]
fn events_are_delivered_before_the_reply() {
    static EVENTS: Mutex<Vec<SessionEvent>> = Mutex::new(Vec::new());
    let events = [SessionEvent::Output("i = 3\n".into()), SessionEvent::Notice("no lines".into())];
    let mut bytes = Vec::new();
    for message in events.clone().map(SessionMessage::Event).into_iter().chain([reply_message(Reply::Kill(Ok(())))]) {
        crate::framing::write(&mut bytes, &message).unwrap();
    }
    assert_eq!(client_of(bytes, |event| EVENTS.lock().unwrap().push(event)).kill(), Ok(()));
    assert_eq!(*EVENTS.lock().unwrap(), events);
}

#[test]
fn without_a_server_a_method_fails_or_returns_its_default() {
    let mut client = client_of(Vec::new(), drop);
    assert_eq!(client.kill(), Err(Error::disconnected()));
    assert!(!client.is_running());
    assert!(client.is_closed());
}

#[test]
fn a_refusal_to_open_reaches_the_client() {
    let mut bytes = Vec::new();
    SessionServer::refuse(&mut bytes, Error::not_started_here()).unwrap();
    assert_eq!(client_of(bytes, drop).wait_until_open().unwrap_err(), Error::not_started_here());
}

#[test]
fn a_reply_that_does_not_fit_is_blamed_on_another_build() {
    let mut wrong_reply = Vec::new();
    crate::framing::write(&mut wrong_reply, &reply_message(Reply::IsRunning(true))).unwrap();
    for bytes in [wrong_reply, b"\x01\0\0\0\x7f".to_vec()] {
        assert_eq!(client_of(bytes, drop).kill(), Err(Error::other_build()));
    }
}
