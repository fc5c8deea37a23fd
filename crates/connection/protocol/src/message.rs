//! The connection between a client and a server, and the messages that each sends on it.
//!
//! The client sends one request at a time, and may follow it with interrupts. The server sends any number of events,
//! then the reply.

use crate::Result;
use crate::data::SessionEvent;
use crate::debugger::{Reply, Request};
use serde::{Deserialize, Serialize};
use std::io::{Read, Write};

/// The two directions of a byte stream. They are separate because each end reads in a thread of its own.
pub struct Connection {
    pub reader: Box<dyn Read + Send>,
    /// Dropping this must close the connection, so that a read at either end returns.
    pub writer: Box<dyn Write + Send>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Interrupt {
    /// Whether the stop must change nothing, not even the focus.
    pub is_transparent: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FrontEndMessage {
    Request {
        request: Request,
        /// If this is set, the reply brings prefetched replies: those that every front end needs, and these.
        prefetch: Option<Vec<Request>>,
        /// An interrupt that was pending when the request was made.
        interrupt: Option<Interrupt>,
    },
    Interrupt(Interrupt),
}

/// Requests with their replies. A reply is left out if it is the same as in the last such list.
pub type Prefetched = Vec<(Request, Option<Reply>)>;

#[derive(Debug, Serialize, Deserialize)]
pub enum SessionMessage {
    Reply {
        reply: Box<Result<Reply>>,
        prefetched: Option<Prefetched>,
        /// Whether the session acted on an interrupt during this request.
        took_interrupt: bool,
    },
    Event(SessionEvent),
}
