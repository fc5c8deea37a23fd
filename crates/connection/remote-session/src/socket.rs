//! A Unix socket as the protocol's connection.

use std::io::{self, Write};
use std::net::Shutdown;
use warpstep_protocol::{Connection, SessionEvent};
use warpstep_system::sockets::LocalSocket;

/// Shuts the socket down when it is dropped. Closing it would not do, since the reading thread has a descriptor too.
struct ShutdownOnDrop(LocalSocket);

impl Write for ShutdownOnDrop {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Drop for ShutdownOnDrop {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

pub fn connection(socket: LocalSocket) -> io::Result<Connection> {
    Ok(Connection { reader: Box::new(socket.try_clone()?), writer: Box::new(ShutdownOnDrop(socket)) })
}

/// Returns a handler for a session's events that sends them to the front end at the socket's other end.
pub fn event_sender(socket: &LocalSocket) -> io::Result<Box<dyn FnMut(SessionEvent) + Send>> {
    Ok(warpstep_protocol::event_sender(Box::new(socket.try_clone()?)))
}
