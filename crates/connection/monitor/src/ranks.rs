//! The links by which ranks on other machines join a debugging session.
//!
//! They are made as those to a monitor are: by TLS, with a ticket. The key and the token last only as long as the session.

use crate::link::LinkTransport;
use crate::protocol::HANDSHAKE_TIMEOUT;
use crate::{Ticket, machine_name, random_secret, tls};
use anyhow::{Context, Result, ensure};
use rustix::net::sockopt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// At most this many connections have yet to show their token. Others wait in the system's queue.
const MAX_STRANGERS: usize = 64;
const MAX_GREETING_BYTES: usize = 4096;
/// A machine that is silent for this long has died.
const SILENCE_LIMIT: Duration = Duration::from_secs(20);
/// Many ranks come at once, so one may wait this long for its turn.
const QUEUE_TIME: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct Greeting<T> {
    token: String,
    version: String,
    machine: String,
    about: T,
}

/// The options that the session gives its ranks, or why it refuses one.
type Welcome = Result<Vec<String>, String>;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn notice_silence(socket: &TcpStream) -> rustix::io::Result<()> {
    sockopt::set_socket_keepalive(socket, true)?;
    sockopt::set_tcp_keepidle(socket, SILENCE_LIMIT / 4)?;
    sockopt::set_tcp_keepintvl(socket, SILENCE_LIMIT / 4)?;
    sockopt::set_tcp_user_timeout(socket, SILENCE_LIMIT.as_millis() as u32)
}

fn plain_socket(link: LinkTransport) -> UnixStream {
    OwnedFd::from(link.output).into()
}

/// Listens for ranks, and returns their ticket. `admit` is called with the link of each, its machine, and what it has
/// said about itself.
pub fn listen<T: DeserializeOwned + 'static>(
    address: &str,
    options: Vec<String>,
    admit: impl Fn(UnixStream, String, T) + Send + Sync + 'static,
) -> Result<Ticket> {
    let listener = TcpListener::bind(address).with_context(|| format!("cannot listen for ranks on {address}"))?;
    let local = listener.local_addr()?;
    let identity = rcgen::generate_simple_self_signed([tls::CERTIFICATE_NAME.to_string()])?;
    let config = tls::server_config(identity.cert.der().to_vec(), identity.signing_key.serialize_der())?;
    let ticket = Ticket {
        user: "rank".into(),
        address: if local.ip().is_unspecified() {
            format!("{}:{}", machine_name(), local.port())
        } else {
            local.to_string()
        },
        certificate_hash: blake3::hash(identity.cert.der()),
        token: random_secret()?,
    };
    // Hashes are compared in constant time.
    let token_hash = blake3::hash(ticket.token.as_bytes());
    let greet = Arc::new(move |socket: TcpStream| -> Result<()> {
        notice_silence(&socket)?;
        let link = tls::accept(socket, config.clone())?;
        let greeting: Greeting<T> = link.read_before(Instant::now() + HANDSHAKE_TIMEOUT, MAX_GREETING_BYTES)?;
        ensure!(blake3::hash(greeting.token.as_bytes()) == token_hash, "the token is wrong");
        let welcome: Welcome = match greeting.version == VERSION {
            true => Ok(options.clone()),
            false => Err(format!("the session has warpstep {VERSION}, and this is {}", greeting.version)),
        };
        crate::protocol::write_frame(&link.output, &welcome)?;
        welcome.iter().next().context("another version")?;
        admit(plain_socket(link), greeting.machine, greeting.about);
        Ok(())
    });
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            while Arc::strong_count(&greet) > MAX_STRANGERS {
                std::thread::sleep(crate::POLL_INTERVAL);
            }
            let greet = greet.clone();
            let _ = std::thread::Builder::new()
                .spawn(move || greet(socket).inspect_err(|error| tracing::debug!(%error, "a rank was refused")));
        }
    });
    Ok(ticket)
}

/// Makes the link of one process, and returns it with the session's options.
pub fn connect(ticket: &Ticket, about: impl Serialize) -> Result<(UnixStream, Vec<String>)> {
    let join = || -> Result<_> {
        let link = tls::connect_with(&ticket.address, ticket.certificate_hash, |socket| Ok(notice_silence(socket)?))?;
        let greeting =
            Greeting { token: ticket.token.clone(), version: VERSION.into(), machine: machine_name(), about };
        crate::protocol::write_frame(&link.output, &greeting)?;
        let welcome = link.read_before::<Welcome>(Instant::now() + QUEUE_TIME, MAX_GREETING_BYTES);
        let options = welcome.context("it refuses the ticket")?.map_err(anyhow::Error::msg)?;
        Ok((plain_socket(link), options))
    };
    join().with_context(|| format!("cannot join the session at {}", ticket.address))
}
