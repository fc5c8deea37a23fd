//! The monitor: takes orders, over its standard streams or from the holders of tickets.

mod confinement;
mod folders;
mod guardian;
mod job;
mod people;
mod registry;
mod results;
mod session;
mod store;

pub use confinement::Sharing;
pub use guardian::{guard, join};
pub use people::{Rights, State};
pub use registry::{Record, Stage, all_kept_folders, records};

use crate::link::Connection;
use crate::protocol::{HANDSHAKE, Hello, MAX_HELLO, Reply, ToHost, ToTarget, VERSION, Welcome, write_frame};
use crate::{TICK, lock, tls};
use anyhow::{Context, Result, ensure};
use confinement::Isolation;
use session::Session;
use std::collections::HashMap;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

type Link = crate::link::Link<ToHost, ToTarget>;

/// Followed by the version and `>`. No line ends, so that a command which holds back output is found out at once.
pub(crate) const GREETING: &str = "<warpstep monitor ";
pub(crate) const UNHEARD: &str = "<warpstep unheard>";
pub const PORT: u16 = 7463;
pub(crate) const MAX_SESSIONS: usize = 32;
/// Of those that have yet to show a token.
pub(crate) const MAX_STRANGERS: usize = 64;

#[derive(Clone, Copy)]
pub struct Limits {
    /// How long a session outlives its host's last word.
    pub keep: Duration,
    /// In bytes, for the folders of all sessions, and as much again for the cache.
    pub disk: u64,
}

fn check_version(hello: &Hello) -> Result<()> {
    ensure!(hello.version == VERSION, "it is warpstep {VERSION}; use the same version at both ends");
    Ok(())
}

/// A home may be shared by many machines, each with its own GPUs.
pub fn stdio_directory(cache: PathBuf) -> PathBuf {
    cache.join("monitor").join(crate::machine_name())
}

/// Serves one session. Whoever can start this process has its rights already, so there is no token.
pub fn serve_stdio(state: &State, limits: Limits) -> Result<()> {
    let input = std::io::stdin().as_fd().try_clone_to_owned()?;
    let output = std::io::stdout().as_fd().try_clone_to_owned()?;
    let mut connection = Connection { input: input.into(), output: output.into() };
    connection.output.write_all(format!("{GREETING}{VERSION}>").as_bytes())?;
    let hello = connection.read_by(Instant::now() + HANDSHAKE, MAX_HELLO).inspect_err(|_| {
        let _ = writeln!(connection.output, "{UNHEARD}");
    });
    let hello: Hello = hello.context("no warpstep spoke to this monitor, which is for --via")?;
    let welcome = check_version(&hello).map(|()| Welcome { key: String::new(), keep: limits.keep });
    write_frame(&connection.output, &welcome.map_err(|error| error.to_string()))?;
    let link = Link::new();
    let person = std::env::var("USER").ok().filter(|name| people::check_name(name).is_ok());
    let session = Session {
        link: link.clone(),
        state,
        limits,
        person: person.unwrap_or("user".into()),
        token: None,
        isolation: &Isolation::Trusted,
        recovered_bytes: 0.into(),
    };
    std::thread::scope(|scope| {
        scope.spawn(|| session.serve());
        link.carry(connection, true);
        link.close("the host has left");
    });
    Ok(())
}

pub struct Monitor {
    listener: TcpListener,
    config: Arc<rustls::ServerConfig>,
    state: State,
    limits: Limits,
    isolation: Isolation,
    /// By the hash of their key, each with its person.
    sessions: Mutex<HashMap<blake3::Hash, (String, Link)>>,
    /// Oldest first.
    strangers: Mutex<Vec<Arc<TcpStream>>>,
    _lock: std::fs::File,
}

impl Monitor {
    pub fn bind(address: &str, state: State, limits: Limits, sharing: &Sharing) -> Result<(Monitor, SocketAddr)> {
        let lock = state.claim()?;
        let (certificate, key) = state.identity()?;
        let isolation = Isolation::choose(sharing, &state.0)?;
        state.set_obstacle(isolation.obstacle())?;
        let listener = TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        let config = tls::server_config(certificate, key)?;
        let address = listener.local_addr()?;
        state.set_address(address)?;
        registry::records(&state.0)?;
        let (sessions, strangers) = Default::default();
        let monitor = Monitor { listener, config, state, limits, isolation, sessions, strangers, _lock: lock };
        monitor.check_holders()?;
        Ok((monitor, address))
    }

    /// How far sessions are kept apart, for the operator.
    pub fn describe_isolation(&self) -> String {
        self.isolation.to_string()
    }

    fn check_holders(&self) -> Result<()> {
        match self.isolation.obstacle() {
            Some(why) if self.state.people().len() > 1 => anyhow::bail!(people::only_one_holder(why)),
            _ => Ok(()),
        }
    }

    pub fn serve(&self, log: fn(String)) -> ! {
        std::thread::scope(|scope| {
            loop {
                let Ok((socket, peer)) = self.listener.accept() else {
                    std::thread::sleep(TICK);
                    continue;
                };
                let socket = Arc::new(socket);
                let mut strangers = lock(&self.strangers);
                // The oldest gives way, so that idle connections cannot keep out those who have a ticket.
                if strangers.len() == MAX_STRANGERS {
                    let _ = strangers.remove(0).shutdown(std::net::Shutdown::Both);
                }
                strangers.push(socket.clone());
                let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                    if let Err(error) = self.receive(socket, |text| log(format!("{peer}: {text}"))) {
                        log(format!("{peer}: refused: {error:#}"));
                    }
                });
            }
        })
    }

    fn receive(&self, socket: Arc<TcpStream>, log: impl Fn(String) + Sync) -> Result<()> {
        let connection =
            socket.try_clone().map_err(Into::into).and_then(|socket| tls::accept(socket, self.config.clone()));
        let greeted =
            connection.map(|connection| (connection.read_by(Instant::now() + HANDSHAKE, MAX_HELLO), connection));
        lock(&self.strangers).retain(|other| !Arc::ptr_eq(other, &socket));
        drop(socket);
        let (hello, connection) = greeted?;
        let admitted = hello.and_then(|hello| Ok((self.admit(&hello)?, hello)));
        let reply: Reply = match &admitted {
            Ok(((key, _), _)) => Ok(Welcome { key: key.clone(), keep: self.limits.keep }),
            Err(error) => Err(error.to_string()),
        };
        let _ = write_frame(&connection.output, &reply);
        let ((key, link), Hello { person, token, resumes, .. }) = admitted?;
        std::thread::scope(|scope| {
            if resumes.is_none() {
                scope.spawn(|| {
                    log(format!("{person} begins a session"));
                    let session = Session {
                        link: link.clone(),
                        state: &self.state,
                        limits: self.limits,
                        person: person.clone(),
                        token: Some(token),
                        isolation: &self.isolation,
                        recovered_bytes: 0.into(),
                    };
                    session.serve();
                    lock(&self.sessions).remove(&blake3::hash(key.as_bytes()));
                    log(format!(
                        "{person}'s session is over: {}",
                        link.why_closed().unwrap_or_default().escape_debug()
                    ));
                });
            }
            link.carry(connection, false);
        });
        Ok(())
    }

    /// Returns the session's key and link.
    fn admit(&self, hello: &Hello) -> Result<(String, Link)> {
        check_version(hello)?;
        ensure!(self.state.rights(&hello.person, &hello.token).is_some(), "the ticket is wrong or revoked");
        self.check_holders()?;
        let mut sessions = lock(&self.sessions);
        if let Some(key) = &hello.resumes {
            let found = sessions.get(&blake3::hash(key.as_bytes())).filter(|(person, _)| *person == hello.person);
            return Ok((key.clone(), found.context("the monitor was restarted, or waited no longer")?.1.clone()));
        }
        ensure!(sessions.len() < MAX_SESSIONS, "it has {MAX_SESSIONS} sessions already");
        let key = crate::secret()?;
        let link = Link::new();
        sessions.insert(blake3::hash(key.as_bytes()), (hello.person.clone(), link.clone()));
        Ok((key, link))
    }
}
