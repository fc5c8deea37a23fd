//! A session on another machine that survives the loss of its connection.
//!
//! While there is no connection, a standby session on this machine holds the breakpoints and the settings. It never
//! starts the program: `start` connects again, and restores them in the new session.

use crate::socket::connection;
use std::cell::RefCell;
use std::io;
use tracing::debug;
use warpstep_protocol::{
    Breakpoint, Client, Debugger, Error, GpuKind, InterruptFlags, Reply, Request, RequestEffect, RequestHandler,
    Result, SavedSetup, SessionEvent, SessionServer, Stop, dispatch,
};
use warpstep_system::sockets::LocalSocket;

/// What a [`ReconnectingSession`] needs in order to reach the target machine, and to do without it.
pub trait Connector {
    /// Sends the program's files to the target, and begins a session there.
    fn connect(&mut self) -> Result<Client>;
    /// Whether a file has changed since it was sent.
    fn is_stale(&self) -> bool;
    /// Whether the next run is to be checked for bugs.
    fn is_checked(&self) -> bool;
    /// Makes a session of that kind on this machine, which will never be started.
    fn standby(&self, kind: GpuKind) -> Box<dyn Debugger>;
    /// Shows an event to the user.
    fn notify(&self, event: SessionEvent);
}

pub struct ReconnectingSession(RefCell<ConnectionState>);

struct ConnectionState {
    connector: Box<dyn Connector>,
    client: Option<Client>,
    standby: Box<dyn Debugger>,
    setup: SavedSetup,
    /// The breakpoints that the standby session refused. The next session on the target may accept them.
    refused_by_standby: Vec<Breakpoint>,
    /// The program's arguments in the last run that was given any.
    arguments: Option<Vec<String>>,
}

impl ReconnectingSession {
    /// Connects for the first time. A program that exists already comes with its first stop.
    pub fn open(mut connector: Box<dyn Connector>) -> Result<(ReconnectingSession, Option<Stop>)> {
        let client = connector.connect()?;
        let first_stop = client.wait_until_open()?;
        let state = ConnectionState {
            standby: connector.standby(client.kind()),
            connector,
            client: Some(client),
            setup: SavedSetup::default(),
            refused_by_standby: Vec::new(),
            arguments: None,
        };
        Ok((ReconnectingSession(state.into()), first_stop))
    }
}

impl RequestHandler for ReconnectingSession {
    fn handle(&self, request: Request) -> Result<Reply> {
        let mut state = self.0.borrow_mut();
        if state.client.as_ref().is_some_and(Client::is_closed) {
            state.disconnect();
        }
        match request {
            Request::Start { arguments } => state.start(arguments),
            Request::Source { file } => state.source(file),
            _ => state.forward(request),
        }
    }
}

impl ConnectionState {
    /// Ends the session on the target, and moves the user's setup to a new standby session.
    fn disconnect(&mut self) {
        debug!("switching to the standby session");
        self.client = None;
        self.standby = self.connector.standby(self.standby.kind());
        let refused = self.setup.restore(&mut *self.standby);
        self.refused_by_standby = refused.into_iter().map(|(breakpoint, _)| breakpoint).collect();
    }

    /// Passes a request to the target's session or else to the standby, and keeps the saved setup up to date.
    fn forward(&mut self, request: Request) -> Result<Reply> {
        let Some(client) = &self.client else {
            let reply = dispatch(&mut *self.standby, &request);
            let breakpoints = [self.standby.breakpoints(), self.refused_by_standby.clone()].concat();
            self.setup.update(self.standby.settings(), breakpoints);
            return Ok(reply);
        };
        let Some(reply) = client.exchange(request.clone()) else {
            self.disconnect();
            return match request.effect() {
                RequestEffect::Runs => Err(Error("The program is lost with its target.".into())),
                _ => self.forward(request),
            };
        };
        // These two are prefetched after every change, so saving them costs no round trip.
        if request.effect().changes_session()
            && let Some(Reply::Settings(settings)) = client.cached(&Request::Settings {})
            && let Some(Reply::Breakpoints(breakpoints)) = client.cached(&Request::Breakpoints {})
        {
            self.setup.update(settings, breakpoints);
        }
        reply
    }

    fn start(&mut self, arguments: Option<Vec<String>>) -> Result<Reply> {
        if matches!(self.standby.kind(), GpuKind::Attached | GpuKind::CoreDump) {
            return Err(Error::not_started_here());
        }
        let is_checked = self.connector.is_checked();
        // This request also finds out whether the target is still there.
        if let Some(client) = &self.client
            && (self.connector.is_stale() || client.handle(Request::PrepareRun { is_checked, setup: None }).is_err())
        {
            self.disconnect();
        }
        if self.client.is_none() {
            self.reconnect(is_checked)?;
        }
        self.arguments = arguments.or(self.arguments.take());
        self.forward(Request::Start { arguments: self.arguments.clone() })
    }

    fn reconnect(&mut self, is_checked: bool) -> Result {
        debug!("connecting to the target again");
        let client = self.connector.connect()?;
        client.wait_until_open()?;
        let setup = Some(self.setup.clone());
        if let Reply::PrepareRun(refused) = client.handle(Request::PrepareRun { is_checked, setup })? {
            for (breakpoint, why) in refused {
                self.connector
                    .notify(SessionEvent::Notice(format!("breakpoint {} is deleted: {why}", breakpoint.number)));
            }
        }
        self.client = Some(client);
        Ok(())
    }

    /// Sources are on this machine, except for those of a program that was only ever on the target.
    fn source(&mut self, file: String) -> Result<Reply> {
        // This makes the standby read the program, so that it can tell whether a source is newer.
        let _ = self.standby.current_line();
        match self.standby.source(&file) {
            Ok(found) => Ok(Reply::Source(Ok(found))),
            Err(_) => self.forward(Request::Source { file }),
        }
    }
}

/// Serves a [`ReconnectingSession`] until it goes away, or tells it why no session could be `opened`. `flags` are the
/// session's, and `set_checked` is told before each run whether to check it.
pub fn serve_reconnecting(
    mut socket: LocalSocket,
    opened: Result<(Box<dyn Debugger>, Option<Stop>)>,
    flags: InterruptFlags,
    set_checked: &dyn Fn(bool),
) -> io::Result<()> {
    let (mut session, first_stop) = match opened {
        Ok(opened) => opened,
        Err(error) => return SessionServer::refuse(&mut socket, error),
    };
    let mut server = SessionServer::new(connection(socket)?, flags);
    let mut is_connected = server.open(&mut *session, first_stop, true);
    while is_connected && let Some(request) = server.next_request() {
        if let Request::PrepareRun { is_checked, .. } = request {
            set_checked(is_checked);
        }
        let reply = dispatch(&mut *session, &request);
        is_connected = server.reply(&mut *session, Ok(reply));
    }
    Ok(())
}
