//! The monitor that `--via` starts: it serves one session on its standard input and output, and exits.

use super::sandbox::Isolation;
use super::session::ServerSession;
use super::{MonitorLimits, ServerLink, StateDirectory, check_version, state};
use crate::link::LinkTransport;
use crate::protocol::{
    ClientHello, GREETING, HANDSHAKE_TIMEOUT, MAX_HELLO_BYTES, NO_HELLO_MARKER, SessionGrant, VERSION, write_frame,
};
use anyhow::{Context, Result};
use std::io::Write;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::Instant;

/// The state directory for `--stdio`. Each machine has its own, since many machines with different GPUs may share a
/// home.
pub fn stdio_directory(cache: PathBuf) -> PathBuf {
    cache.join("monitor").join(crate::machine_name())
}

/// Serves one session. No token is needed, since whoever can start this process already has the account's rights.
pub fn serve_stdio(state: &StateDirectory, limits: MonitorLimits) -> Result<()> {
    let input = std::io::stdin().as_fd().try_clone_to_owned()?;
    let output = std::io::stdout().as_fd().try_clone_to_owned()?;
    let mut connection = LinkTransport { input: input.into(), output: output.into() };
    connection.output.write_all(format!("{GREETING}{VERSION}>").as_bytes())?;
    let hello = connection.read_before(Instant::now() + HANDSHAKE_TIMEOUT, MAX_HELLO_BYTES).inspect_err(|_| {
        let _ = writeln!(connection.output, "{NO_HELLO_MARKER}");
    });
    let hello: ClientHello = hello.context("no warpstep spoke to this monitor, which is for --via")?;
    let grant = check_version(&hello).map(|()| SessionGrant { key: String::new(), keep: limits.keep });
    write_frame(&connection.output, &grant.map_err(|error| error.to_string()))?;
    let link = ServerLink::new();
    let user = std::env::var("USER").ok().filter(|name| state::check_name(name).is_ok());
    let session = ServerSession {
        link: link.clone(),
        state,
        limits,
        user: user.unwrap_or("user".into()),
        token: None,
        isolation: &Isolation::Trusted,
        recovered_bytes: 0.into(),
    };
    std::thread::scope(|scope| {
        scope.spawn(|| session.serve());
        link.run_over(connection, true);
        link.close("the host has left");
    });
    Ok(())
}
