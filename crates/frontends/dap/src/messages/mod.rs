//! The messages of the Debug Adapter Protocol as Rust types. The names of fields are those of its specification.
//!
//! Nothing here knows of a session, starts a program or touches a file.

pub mod breakpoints;
pub mod client;
pub mod events;
pub mod framing;
pub mod gpu_views;
pub mod memory;
pub mod requests;
pub mod responses;

use crate::configuration::TerminalKind;
use anyhow::{Result, anyhow};
use events::DapEvent;
use requests::DapRequest;
use responses::DapResponse;
use serde::{Deserialize, Serialize};
use serde_json::Value;
/// What can come from the editor.
pub enum Incoming {
    Request(ReceivedRequest),
    /// The editor's answer to a [`ReverseRequest`].
    Response {
        success: bool,
    },
    /// The editor has closed its end of the connection.
    EndOfInput,
}

pub struct ReceivedRequest {
    pub header: RequestHeader,
    /// The request, or what is wrong with it.
    pub content: Result<DapRequest>,
}

/// The parts of a request that its response repeats.
#[derive(Default)]
pub struct RequestHeader {
    pub seq: u64,
    pub command: String,
}

/// A message to the editor, without its sequence number.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Outgoing {
    Response(DapResponse),
    Event(DapEvent),
    Request(ReverseRequest),
}

/// A request that the adapter makes of the editor.
#[derive(Serialize)]
#[serde(tag = "command", content = "arguments", rename_all = "camelCase")]
pub enum ReverseRequest {
    RunInTerminal { kind: TerminalKind, title: &'static str, cwd: String, args: Vec<String> },
}

impl Incoming {
    /// Fails only if the body is too malformed to say which request it is.
    pub fn parse(body: &[u8]) -> Result<Incoming> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Envelope {
            seq: u64,
            #[serde(rename = "type")]
            kind: String,
            command: String,
            arguments: Value,
            success: bool,
        }
        let Envelope { seq, kind, command, arguments, success } =
            serde_json::from_slice(body).map_err(|error| anyhow!("The message is no request: {error}."))?;
        let content = match kind.as_str() {
            "response" => return Ok(Incoming::Response { success }),
            "request" => DapRequest::parse(&command, &arguments),
            _ => Err(anyhow!("The message's type is not \"request\".")),
        };
        Ok(Incoming::Request(ReceivedRequest { header: RequestHeader { seq, command }, content }))
    }
}

impl Outgoing {
    pub fn to_json(&self, seq: u64) -> String {
        #[derive(Serialize)]
        struct WithSeq<'a> {
            seq: u64,
            #[serde(flatten)]
            message: &'a Outgoing,
        }
        serde_json::to_string(&WithSeq { seq, message: self }).expect("every message is plain data")
    }
}

#[cfg(test)]
mod tests;
