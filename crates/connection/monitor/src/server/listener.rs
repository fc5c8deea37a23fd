//! The monitor that `--listen` starts: it accepts TLS connections, checks their tickets, and starts or resumes a session
//! for each.

use super::sandbox::Isolation;
use super::session::ServerSession;
use super::{MonitorLimits, SandboxOptions, ServerLink, StateDirectory, check_version, registry, state};
use crate::protocol::{ClientHello, HANDSHAKE_TIMEOUT, HelloReply, MAX_HELLO_BYTES, SessionGrant, write_frame};
use crate::{POLL_INTERVAL, lock, tls};
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub const DEFAULT_PORT: u16 = 7463;
pub(crate) const MAX_SESSIONS: usize = 32;
/// The most connections that have not yet shown a valid token.
pub(crate) const MAX_UNAUTHENTICATED: usize = 64;

pub struct Monitor {
    listener: TcpListener,
    config: Arc<rustls::ServerConfig>,
    state: StateDirectory,
    limits: MonitorLimits,
    isolation: Isolation,
    /// Each session's user and link, by the hash of its key.
    sessions: Mutex<HashMap<blake3::Hash, (String, ServerLink)>>,
    /// The connections that have not yet shown a valid token, oldest first.
    unauthenticated: Mutex<Vec<Arc<TcpStream>>>,
    _lock: std::fs::File,
}

impl Monitor {
    pub fn bind(
        address: &str,
        state: StateDirectory,
        limits: MonitorLimits,
        options: &SandboxOptions,
    ) -> Result<(Monitor, SocketAddr)> {
        let lock = state.lock_for_monitor()?;
        let (certificate, key) = state.identity()?;
        let isolation = Isolation::choose(options, &state.0)?;
        state.set_unconfined_reason(isolation.unconfined_reason())?;
        let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let config = tls::server_config(certificate, key)?;
        let address = listener.local_addr()?;
        state.set_address(address)?;
        // Reading the records also cleans up the sessions that a dead monitor left.
        registry::records(&state.0)?;
        let monitor = Monitor {
            listener,
            config,
            state,
            limits,
            isolation,
            sessions: Mutex::default(),
            unauthenticated: Mutex::default(),
            _lock: lock,
        };
        monitor.check_user_count()?;
        Ok((monitor, address))
    }

    /// Tells the operator how well sessions are isolated from each other.
    pub fn describe_isolation(&self) -> String {
        self.isolation.to_string()
    }

    fn check_user_count(&self) -> Result<()> {
        match self.isolation.unconfined_reason() {
            Some(why) if self.state.users().len() > 1 => anyhow::bail!(state::only_one_user_message(why)),
            _ => Ok(()),
        }
    }

    pub fn serve(&self, log: fn(String)) -> ! {
        std::thread::scope(|scope| {
            loop {
                let Ok((socket, peer)) = self.listener.accept() else {
                    std::thread::sleep(POLL_INTERVAL);
                    continue;
                };
                let socket = Arc::new(socket);
                let mut unauthenticated = lock(&self.unauthenticated);
                // The oldest is closed, so that idle connections cannot keep out users who have a ticket.
                if unauthenticated.len() == MAX_UNAUTHENTICATED {
                    let _ = unauthenticated.remove(0).shutdown(std::net::Shutdown::Both);
                }
                unauthenticated.push(socket.clone());
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    if let Err(error) = self.serve_connection(socket, |text| log(format!("{peer}: {text}"))) {
                        log(format!("{peer}: refused: {error:#}"));
                    }
                });
            }
        })
    }

    fn serve_connection(&self, socket: Arc<TcpStream>, log: impl Fn(String) + Sync) -> Result<()> {
        let connection =
            socket.try_clone().map_err(Into::into).and_then(|socket| tls::accept(socket, self.config.clone()));
        let greeted = connection.map(|connection| {
            (connection.read_before(Instant::now() + HANDSHAKE_TIMEOUT, MAX_HELLO_BYTES), connection)
        });
        lock(&self.unauthenticated).retain(|other| !Arc::ptr_eq(other, &socket));
        drop(socket);
        let (hello, connection) = greeted?;
        let admitted = hello.and_then(|hello| Ok((self.admit(&hello)?, hello)));
        let reply: HelloReply = match &admitted {
            Ok(((key, _), _)) => Ok(SessionGrant { key: key.clone(), keep: self.limits.keep }),
            Err(error) => Err(error.to_string()),
        };
        let _ = write_frame(&connection.output, &reply);
        let ((key, link), ClientHello { user, token, resumes, .. }) = admitted?;
        std::thread::scope(|scope| {
            if resumes.is_none() {
                scope.spawn(|| {
                    log(format!("{user} begins a session"));
                    let session = ServerSession {
                        link: link.clone(),
                        state: &self.state,
                        limits: self.limits,
                        user: user.clone(),
                        token: Some(token),
                        isolation: &self.isolation,
                        recovered_bytes: 0.into(),
                    };
                    session.serve();
                    lock(&self.sessions).remove(&blake3::hash(key.as_bytes()));
                    log(format!(
                        "{user}'s session is over: {}",
                        link.close_reason().unwrap_or_default().escape_debug()
                    ));
                });
            }
            link.run_over(connection, false);
        });
        Ok(())
    }

    /// Checks the client's token, and starts or resumes a session. Returns its key and link.
    fn admit(&self, hello: &ClientHello) -> Result<(String, ServerLink)> {
        check_version(hello)?;
        ensure!(self.state.rights(&hello.user, &hello.token).is_some(), "the ticket is wrong or revoked");
        self.check_user_count()?;
        let mut sessions = lock(&self.sessions);
        if let Some(key) = &hello.resumes {
            let found = sessions.get(&blake3::hash(key.as_bytes())).filter(|(user, _)| *user == hello.user);
            return Ok((key.clone(), found.context("the monitor was restarted, or waited no longer")?.1.clone()));
        }
        ensure!(sessions.len() < MAX_SESSIONS, "it has {MAX_SESSIONS} sessions already");
        let key = crate::random_secret()?;
        let link = ServerLink::new();
        sessions.insert(blake3::hash(key.as_bytes()), (hello.user.clone(), link.clone()));
        Ok((key, link))
    }
}
