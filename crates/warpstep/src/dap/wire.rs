//! Messages to and from the editor. The adapter keeps the real standard streams to itself; whatever it, nvcc or the
//! program then writes to theirs becomes output events.

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use serde::Deserialize;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};

const MAX_MESSAGE: u64 = 16 << 20;
const MAX_HEADER: u64 = 1 << 10;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Request {
    pub seq: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub command: String,
    pub arguments: Value,
    /// Of the answer to a request of ours.
    pub success: bool,
    /// The editor did not send it, so it gets no response.
    #[serde(skip)]
    pub is_implied: bool,
}

/// The errors that the protocol has a word for.
#[derive(Debug)]
pub enum Refusal {
    Cancelled,
    NotStopped,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(match self {
            Refusal::Cancelled => "The request was cancelled.",
            Refusal::NotStopped => "The program is running.",
        })
    }
}

pub struct Wire {
    /// With the number of the last message.
    output: Mutex<(File, u64)>,
    /// Each with its category, and the start of a character whose end has not come.
    streams: Mutex<[(File, &'static str, Vec<u8>); 2]>,
}

/// `None` at the end of the input; the error is for a message that is no request.
pub fn receive(input: &mut impl BufRead) -> Option<Result<Request, String>> {
    let mut length = None;
    loop {
        let mut line = Vec::new();
        input.take(MAX_HEADER).read_until(b'\n', &mut line).ok().filter(|&size| size > 0)?;
        // Whatever came before a header is skipped, so that one bad message does not spoil the next.
        match String::from_utf8_lossy(&line).to_lowercase().rsplit_once("content-length:") {
            Some((_, digits)) => length = Some(digits.trim().parse::<u64>().ok()),
            None if line.trim_ascii().is_empty() && length.is_some() => break,
            None => {}
        }
    }
    let Some(length) = length.flatten().filter(|&length| length <= MAX_MESSAGE) else {
        return Some(Err(format!("Content-Length must be a number, of at most {MAX_MESSAGE}.")));
    };
    let mut body = vec![0; length as usize];
    input.read_exact(&mut body).ok()?;
    Some(serde_json::from_slice(&body).map_err(|error| format!("The message is no request: {error}.")))
}

impl Wire {
    pub fn open() -> Result<(Arc<Wire>, impl BufRead + Send)> {
        let input = std::io::stdin().as_fd().try_clone_to_owned()?;
        let output = std::io::stdout().as_fd().try_clone_to_owned()?;
        let (out, their_out) = warpstep_launcher::raw_terminal()?;
        let (errors, their_errors) = std::io::pipe()?;
        rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
        rustix::stdio::dup2_stdout(their_out)?;
        rustix::stdio::dup2_stderr(their_errors)?;
        let watched = [out.try_clone()?, errors.as_fd().try_clone_to_owned()?];
        watched.iter().try_for_each(|stream| rustix::io::ioctl_fionbio(stream, true))?;
        let streams = [(out.into(), "stdout", Vec::new()), (OwnedFd::from(errors).into(), "stderr", Vec::new())];
        let wire = Arc::new(Wire { output: Mutex::new((output.into(), 0)), streams: Mutex::new(streams) });
        let forwarder = wire.clone();
        std::thread::spawn(move || {
            loop {
                let _ = poll(&mut watched.each_ref().map(|stream| PollFd::new(stream, PollFlags::IN)), None);
                forwarder.forward_output();
            }
        });
        Ok((wire, BufReader::new(File::from(input))))
    }

    /// Sends what has been written so far.
    pub fn forward_output(&self) {
        for (stream, category, bytes) in &mut *self.streams.lock().unwrap_or_else(PoisonError::into_inner) {
            let _ = stream.take(1 << 20).read_to_end(bytes);
            let is_cut = str::from_utf8(bytes).err().filter(|error| error.error_len().is_none());
            let whole: Vec<u8> = bytes.drain(..is_cut.map_or(bytes.len(), |error| error.valid_up_to())).collect();
            if !whole.is_empty() {
                // Editors show standard error in red.
                let category = if whole.starts_with(b"warpstep: using") { "console" } else { category };
                self.event("output", json!({ "category": category, "output": String::from_utf8_lossy(&whole) }));
            }
        }
    }

    /// An editor that has gone is noticed by the end of its input.
    pub fn send(&self, mut message: Value) {
        let (file, seq) = &mut *self.output.lock().unwrap_or_else(PoisonError::into_inner);
        *seq += 1;
        message["seq"] = json!(seq);
        let body = message.to_string();
        let _ = file.write_all(format!("Content-Length: {}\r\n\r\n{body}", body.len()).as_bytes());
    }

    pub fn event(&self, name: &str, body: Value) {
        self.send(json!({ "type": "event", "event": name, "body": body }));
    }

    pub fn respond(&self, request: &Request, result: Result<Value>) {
        let mut response = json!({ "type": "response", "request_seq": request.seq, "command": request.command, "success": result.is_ok() });
        match result {
            Ok(Value::Null) => {}
            Ok(body) => response["body"] = body,
            Err(error) => {
                // Editors decide on `message`, and show `format`.
                let text = format!("{error:#}");
                let (id, message) = match error.downcast_ref() {
                    None => (1, text.as_str()),
                    Some(Refusal::Cancelled) => (2, "cancelled"),
                    Some(Refusal::NotStopped) => (3, "notStopped"),
                };
                response["message"] = message.into();
                response["body"] = json!({ "error": { "id": id, "format": text } });
            }
        }
        self.send(response);
    }
}

/// Leaves out the keys that have no value, as the protocol has no `null`.
pub fn pruned(mut value: Value) -> Value {
    value.as_object_mut().into_iter().for_each(|object| object.retain(|_, value| !value.is_null()));
    value
}
