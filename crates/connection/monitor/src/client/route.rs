//! Connects to the server, reconnects when the connection breaks, and decides when to give up.

use super::ClientLink;
use super::via::ViaCommand;
use crate::link::LinkTransport;
use crate::protocol::{
    ClientHello, HANDSHAKE_TIMEOUT, HelloReply, MAX_HELLO_BYTES, SessionGrant, VERSION, write_frame,
};
use crate::{POLL_INTERVAL, Ticket, tls};
use anyhow::{Context, Result, anyhow};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

/// A `--via` command cannot reconnect, so the client waits less long for it than for a listening monitor.
const VIA_SILENCE_LIMIT: Duration = Duration::from_secs(25);
/// If connections are refused for this long, the monitor is taken to be gone.
const REFUSED_LIMIT: Duration = Duration::from_secs(4);
/// A shorter outage is not worth a message.
const MIN_REPORTED_OUTAGE: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// How often the first connection is tried, if it breaks during the handshake.
const CONNECT_ATTEMPTS: usize = 4;

/// How the server is reached.
#[derive(Clone)]
pub enum Route {
    /// Through a command such as `ssh gpu1`, which starts a monitor on its standard streams.
    Via(String),
    /// Over TLS, to a monitor that is listening.
    Ticket(Ticket),
}

impl std::fmt::Display for Route {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Route::Via(command) => write!(formatter, "`{command}`"),
            Route::Ticket(ticket) => formatter.write_str(&ticket.address),
        }
    }
}

/// What the user is doing, which decides how long a silent server is waited for.
#[derive(Default)]
pub struct UserActivity {
    pub is_waiting: AtomicBool,
    pub is_leaving: AtomicBool,
}

fn handshake(connection: &LinkTransport, ticket: Option<&Ticket>, resumes: Option<&String>) -> Result<HelloReply> {
    let (user, token) = ticket.map(|ticket| (ticket.user.clone(), ticket.token.clone())).unwrap_or_default();
    write_frame(&connection.output, &ClientHello { version: VERSION.into(), user, token, resumes: resumes.cloned() })?;
    connection.read_before(Instant::now() + 2 * HANDSHAKE_TIMEOUT, MAX_HELLO_BYTES)
}

fn connect(ticket: &Ticket, resumes: Option<&String>) -> Result<(LinkTransport, HelloReply)> {
    let connection = tls::connect(&ticket.address, ticket.certificate_hash)?;
    let reply = handshake(&connection, Some(ticket), resumes).context("the connection was cut")?;
    Ok((connection, reply))
}

fn is_connection_refused(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Keeps a link supplied with connections. Dropping it closes the link.
pub struct LinkDriver {
    link: ClientLink,
    /// This channel disconnects when the last connection has ended.
    ended: Receiver<()>,
    _command: Option<ViaCommand>,
}

impl LinkDriver {
    pub fn open(
        route: &Route,
        link: &ClientLink,
        activity: &Arc<UserActivity>,
        warn: fn(String),
    ) -> Result<LinkDriver> {
        let open_connection = || match route {
            Route::Via(command) => {
                let (via, connection) = ViaCommand::open(command, link, warn)?;
                let reply = handshake(&connection, None, None).context(super::via::VIA_HINT)?;
                Ok((Some(via), (connection, reply)))
            }
            Route::Ticket(ticket) => {
                let mut result = connect(ticket, None);
                for _ in 1..CONNECT_ATTEMPTS {
                    if result.as_ref().is_err_and(tls::was_disconnected) && !link.is_closed_within(RETRY_INTERVAL) {
                        result = connect(ticket, None);
                    }
                }
                result.map(|connected| (None, connected))
            }
        };
        let (command, (connection, reply)) = open_connection().with_context(|| format!("cannot reach {route}"))?;
        let SessionGrant { key, keep } = reply.map_err(|why| anyhow!("{route} refuses: {why}"))?;
        let is_refused = Arc::new(AtomicBool::new(false));
        let (running, ended) = mpsc::channel();
        let watcher = OutageWatcher {
            link: link.clone(),
            route: route.clone(),
            activity: activity.clone(),
            is_refused: is_refused.clone(),
        };
        std::thread::spawn(move || watcher.run(keep, warn));
        let route = route.clone();
        let thread_link = link.clone();
        std::thread::spawn(move || {
            let _running: mpsc::Sender<()> = running;
            thread_link.run_over(connection, matches!(route, Route::Via(_)));
            let Route::Ticket(ticket) = route else { return thread_link.close("the command has ended") };
            let mut pause = Duration::ZERO;
            while !thread_link.is_closed_within(pause) {
                let connected = connect(&ticket, Some(&key));
                is_refused.store(connected.as_ref().is_err_and(is_connection_refused), SeqCst);
                pause = if connected.is_ok() { Duration::ZERO } else { RETRY_INTERVAL };
                match connected {
                    Ok((connection, Ok(_))) => thread_link.run_over(connection, false),
                    Ok((_, Err(why))) => thread_link.close(why),
                    Err(_) => {}
                }
            }
        });
        Ok(LinkDriver { link: link.clone(), ended, _command: command })
    }
}

impl Drop for LinkDriver {
    fn drop(&mut self) {
        self.link.close("the host has left");
        while !self.link.is_silent() && self.ended.recv_timeout(POLL_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
        }
    }
}

/// Tells the user when the server falls silent, and closes the link if that lasts too long.
struct OutageWatcher {
    link: ClientLink,
    route: Route,
    activity: Arc<UserActivity>,
    is_refused: Arc<AtomicBool>,
}

impl OutageWatcher {
    fn run(&self, keep: Duration, warn: fn(String)) {
        let OutageWatcher { link, route, activity, is_refused } = self;
        let limit = if let Route::Via(_) = route { VIA_SILENCE_LIMIT } else { keep };
        let mut silence = Duration::ZERO;
        let mut has_warned = false;
        while !link.is_closed_within(POLL_INTERVAL) {
            silence = if link.is_silent() { silence + POLL_INTERVAL } else { Duration::ZERO };
            if silence.is_zero() && std::mem::take(&mut has_warned) {
                warn(format!("{route} answers again"));
            } else if silence >= MIN_REPORTED_OUTAGE && !std::mem::replace(&mut has_warned, true) {
                let seconds = limit.as_secs();
                warn(format!("lost the connection to {route}; trying for up to {seconds} s, or until Ctrl-C"));
            }
            if silence > limit || (silence > REFUSED_LIMIT && activity.is_leaving.load(SeqCst)) {
                link.close("the target does not answer");
            } else if silence > REFUSED_LIMIT && is_refused.load(SeqCst) && activity.is_waiting.load(SeqCst) {
                link.close("its monitor is gone");
            }
        }
    }
}
