//! Connects this process to warpstep, and ends the process when that is no longer possible.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::LazyLock;
use warpstep_agent_protocol::{PROBLEMS_VARIABLE, SOCKET_VARIABLE};

static SOCKET: LazyLock<Option<OsString>> = LazyLock::new(|| std::env::var_os(SOCKET_VARIABLE));
static PROBLEMS: LazyLock<Option<OsString>> = LazyLock::new(|| std::env::var_os(PROBLEMS_VARIABLE));

/// Call this as the agent is loaded, since a program may clear its environment.
pub fn read_environment() {
    LazyLock::force(&SOCKET);
    LazyLock::force(&PROBLEMS);
}

pub fn connect() -> io::Result<UnixStream> {
    let name = crate::startup::joining::join().map(OsString::from).or_else(|| SOCKET.clone());
    let name = name.ok_or_else(|| io::Error::other(format!("{SOCKET_VARIABLE} is not set")))?;
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(name.as_bytes())?)
}

/// Connects to the abstract socket that another environment variable names.
pub fn connect_to(variable: &str) -> io::Result<UnixStream> {
    let name = std::env::var(variable).map_err(|error| io::Error::other(format!("{variable}: {error}")))?;
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Ends the process when it cannot go on under warpstep. Its parent may ignore the status, and the socket may be what
/// failed, so the reason also goes to a file that warpstep reads at the end.
pub fn give_up(message: &str) -> ! {
    let _ = writeln!(io::stderr(), "warpstep: {message}");
    if let Some(mut file) = PROBLEMS.as_ref().and_then(|path| std::fs::File::options().append(true).open(path).ok()) {
        let _ = file.write_all(format!("{message}\n").as_bytes());
    }
    super::c_library::exit_now(2)
}
