//! The abstract Unix sockets on which warpstep waits for the agent.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

/// Listens on a new abstract socket, and returns it with its name.
pub fn listen() -> io::Result<(UnixListener, String)> {
    let name = format!("warpstep-{}-{:?}", std::process::id(), std::time::UNIX_EPOCH.elapsed().unwrap_or_default());
    Ok((UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?, name))
}

/// Accepts a connection, with the id of its process. Anyone can reach an abstract socket, so other users are refused.
pub fn accept(listener: &UnixListener) -> Option<(UnixStream, i32)> {
    let (socket, _) = listener.accept().ok()?;
    let peer = rustix::net::sockopt::socket_peercred(&socket).ok()?;
    (peer.uid == rustix::process::geteuid()).then_some((socket, peer.pid.as_raw_nonzero().get()))
}
