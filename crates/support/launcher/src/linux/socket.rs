//! The abstract Unix sockets on which warpstep waits for the agent.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

/// Listens on a new abstract socket, and returns it with its name.
pub fn listen() -> io::Result<(UnixListener, String)> {
    let name = format!("warpstep-{}-{:?}", std::process::id(), std::time::UNIX_EPOCH.elapsed().unwrap_or_default());
    Ok((listen_as(&name)?, name))
}

pub fn listen_as(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Returns the id of the process at the other end, if it is this user's. Anyone can reach an abstract socket, or take
/// its name.
fn own_peer(socket: &UnixStream) -> Option<i32> {
    let peer = rustix::net::sockopt::socket_peercred(socket).ok()?;
    (peer.uid == rustix::process::geteuid()).then_some(peer.pid.as_raw_nonzero().get())
}

/// Accepts a connection of this user's, with the id of its process.
pub fn accept(listener: &UnixListener) -> Option<(UnixStream, i32)> {
    let (socket, _) = listener.accept().ok()?;
    own_peer(&socket).map(|pid| (socket, pid))
}

/// Fails with `PermissionDenied` if another user listens there.
pub fn connect(name: &str) -> io::Result<UnixStream> {
    let socket = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)?;
    own_peer(&socket).and(Some(socket)).ok_or(io::ErrorKind::PermissionDenied.into())
}
