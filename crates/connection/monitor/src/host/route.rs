//! Reaches the target, and keeps in touch with it.

use super::Link;
use super::via::Via;
use crate::link::Connection;
use crate::protocol::{HANDSHAKE, Hello, MAX_HELLO, Reply, VERSION, Welcome, write_frame};
use crate::{TICK, Ticket, tls};
use anyhow::{Context, Result, anyhow};
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

/// A command cannot reconnect, so its silence is borne for less long.
const COMMAND_SILENCE: Duration = Duration::from_secs(25);
/// A port that stays closed for this long has lost its monitor.
const REFUSAL: Duration = Duration::from_secs(4);
/// A cut that heals sooner is not worth a message.
const BLINK: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(250);
/// How often a first connection that is cut is tried.
const ATTEMPTS: usize = 4;

#[derive(Clone)]
pub enum Route {
    Via(String),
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

/// What the user is doing.
#[derive(Default)]
pub struct Presence {
    pub is_waiting: AtomicBool,
    pub is_leaving: AtomicBool,
}

fn greet(connection: &Connection, ticket: Option<&Ticket>, resumes: Option<&String>) -> Result<Reply> {
    let (person, token) = ticket.map(|ticket| (ticket.person.clone(), ticket.token.clone())).unwrap_or_default();
    write_frame(&connection.output, &Hello { version: VERSION.into(), person, token, resumes: resumes.cloned() })?;
    connection.read_by(Instant::now() + 2 * HANDSHAKE, MAX_HELLO)
}

fn dial(ticket: &Ticket, resumes: Option<&String>) -> Result<(Connection, Reply)> {
    let connection = tls::connect(&ticket.address, ticket.pin)?;
    let reply = greet(&connection, Some(ticket), resumes).context("the connection was cut")?;
    Ok((connection, reply))
}

fn is_refusal(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

/// Carries a link until it is dropped.
pub struct Carrier {
    link: Link,
    /// Disconnected when the connection is over.
    ended: Receiver<()>,
    _command: Option<Via>,
}

impl Carrier {
    pub fn open(route: &Route, link: &Link, presence: &Arc<Presence>, complain: fn(String)) -> Result<Carrier> {
        let reach = || match route {
            Route::Via(command) => {
                let (via, connection) = Via::open(command, link, complain)?;
                let reply = greet(&connection, None, None).context(super::via::HINT)?;
                Ok((Some(via), (connection, reply)))
            }
            Route::Ticket(ticket) => {
                let mut result = dial(ticket, None);
                for _ in 1..ATTEMPTS {
                    if result.as_ref().is_err_and(tls::is_cut) && !link.is_closed_within(RETRY) {
                        result = dial(ticket, None);
                    }
                }
                result.map(|reached| (None, reached))
            }
        };
        let (command, (connection, reply)) = reach().with_context(|| format!("cannot reach {route}"))?;
        let Welcome { key, keep } = reply.map_err(|why| anyhow!("{route} refuses: {why}"))?;
        let is_refused = Arc::new(AtomicBool::new(false));
        let (running, ended) = mpsc::channel();
        let watch = Watch {
            link: link.clone(),
            route: route.clone(),
            presence: presence.clone(),
            is_refused: is_refused.clone(),
        };
        std::thread::spawn(move || watch.run(keep, complain));
        let route = route.clone();
        let own = link.clone();
        std::thread::spawn(move || {
            let _running: mpsc::Sender<()> = running;
            own.carry(connection, matches!(route, Route::Via(_)));
            let Route::Ticket(ticket) = route else { return own.close("the command has ended") };
            let mut pause = Duration::ZERO;
            while !own.is_closed_within(pause) {
                let reached = dial(&ticket, Some(&key));
                is_refused.store(reached.as_ref().is_err_and(is_refusal), SeqCst);
                pause = if reached.is_ok() { Duration::ZERO } else { RETRY };
                match reached {
                    Ok((connection, Ok(_))) => own.carry(connection, false),
                    Ok((_, Err(why))) => own.close(why),
                    Err(_) => {}
                }
            }
        });
        Ok(Carrier { link: link.clone(), ended, _command: command })
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        self.link.close("the host has left");
        while !self.link.is_silent() && self.ended.recv_timeout(TICK) == Err(mpsc::RecvTimeoutError::Timeout) {}
    }
}

/// Tells the user of a silence, and decides when it has been too long.
struct Watch {
    link: Link,
    route: Route,
    presence: Arc<Presence>,
    is_refused: Arc<AtomicBool>,
}

impl Watch {
    fn run(&self, keep: Duration, complain: fn(String)) {
        let Watch { link, route, presence, is_refused } = self;
        let limit = if let Route::Via(_) = route { COMMAND_SILENCE } else { keep };
        let mut silence = Duration::ZERO;
        let mut has_told = false;
        while !link.is_closed_within(TICK) {
            silence = if link.is_silent() { silence + TICK } else { Duration::ZERO };
            if silence.is_zero() && std::mem::take(&mut has_told) {
                complain(format!("{route} answers again"));
            } else if silence >= BLINK && !std::mem::replace(&mut has_told, true) {
                let seconds = limit.as_secs();
                complain(format!("lost the connection to {route}; trying for up to {seconds} s, or until Ctrl-C"));
            }
            if silence > limit || (silence > REFUSAL && presence.is_leaving.load(SeqCst)) {
                link.close("the target does not answer");
            } else if silence > REFUSAL && is_refused.load(SeqCst) && presence.is_waiting.load(SeqCst) {
                link.close("its monitor is gone");
            }
        }
    }
}
