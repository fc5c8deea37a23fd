//! Sends messages to the editor, from any thread. It also forwards what warpstep, nvcc and the program print.

use crate::messages::events::{DapEvent, OutputCategory};
use crate::messages::responses::{DapResponse, ResponseBody};
use crate::messages::{Outgoing, RequestHeader, ReverseRequest, framing};
use anyhow::Result;
use std::io::{Read, Write};
use std::sync::{Mutex, PoisonError};

/// One output event has at most this many of the captured bytes.
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// The reading ends of this process's standard output and standard error. Reading them must not block.
pub struct CapturedOutput {
    pub stdout: Box<dyn Read + Send>,
    pub stderr: Box<dyn Read + Send>,
    /// Captured text that begins with this is a routine notice. It goes to the console, since editors show standard
    /// error in red.
    pub notice_prefix: String,
}

pub struct EditorConnection {
    writer: Mutex<MessageWriter>,
    streams: Mutex<[CapturedStream; 2]>,
    notice_prefix: String,
}

struct MessageWriter {
    output: Box<dyn Write + Send>,
    last_seq: u64,
}

struct CapturedStream {
    input: Box<dyn Read + Send>,
    category: OutputCategory,
    /// Between reads, this holds the first bytes of a character whose rest has not arrived.
    unsent: Vec<u8>,
}

impl CapturedStream {
    /// Returns the whole characters that have arrived.
    fn read_text(&mut self) -> String {
        // Reading ends with `WouldBlock`, which keeps the bytes read so far.
        let _ = self.input.by_ref().take(MAX_OUTPUT_BYTES).read_to_end(&mut self.unsent);
        let truncated = str::from_utf8(&self.unsent).err().filter(|error| error.error_len().is_none());
        let length = truncated.map_or(self.unsent.len(), |error| error.valid_up_to());
        String::from_utf8_lossy(self.unsent.drain(..length).as_slice()).into()
    }
}

impl EditorConnection {
    pub fn new(output: Box<dyn Write + Send>, captured: CapturedOutput) -> EditorConnection {
        let stream = |input, category| CapturedStream { input, category, unsent: Vec::new() };
        let stdout = stream(captured.stdout, OutputCategory::Stdout);
        let stderr = stream(captured.stderr, OutputCategory::Stderr);
        EditorConnection {
            writer: Mutex::new(MessageWriter { output, last_seq: 0 }),
            streams: Mutex::new([stdout, stderr]),
            notice_prefix: captured.notice_prefix,
        }
    }

    /// Sends what has been printed so far, as output events.
    pub fn forward_output(&self) {
        for stream in &mut *self.streams.lock().unwrap_or_else(PoisonError::into_inner) {
            let text = stream.read_text();
            let is_notice = text.starts_with(&self.notice_prefix);
            self.send_output(if is_notice { OutputCategory::Console } else { stream.category }, text);
        }
    }

    pub(crate) fn send_output(&self, category: OutputCategory, output: String) {
        if !output.is_empty() {
            self.send_event(DapEvent::Output { category, output });
        }
    }

    /// Shows text in the Debug Console, ending it with one line break.
    pub(crate) fn send_lines(&self, category: OutputCategory, text: &str) {
        if !text.is_empty() {
            self.send_output(category, format!("{}\n", text.trim_end()));
        }
    }

    pub(crate) fn send_event(&self, event: DapEvent) {
        // The log goes to standard error, so logging an output event would cause another, without end.
        if !matches!(event, DapEvent::Output { .. }) {
            tracing::debug!(event = event.name(), "DAP event");
        }
        self.send(&Outgoing::Event(event));
    }

    pub(crate) fn send_response(&self, request: RequestHeader, result: Result<ResponseBody>) {
        tracing::debug!(seq = request.seq, command = request.command, success = result.is_ok(), "DAP response");
        self.send(&Outgoing::Response(DapResponse::new(request, result)));
    }

    pub(crate) fn send_request(&self, request: ReverseRequest) {
        match request {
            ReverseRequest::RunInTerminal { .. } => tracing::debug!(command = "runInTerminal", "DAP reverse request"),
        }
        self.send(&Outgoing::Request(request));
    }

    fn send(&self, message: &Outgoing) {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        writer.last_seq += 1;
        let framed = framing::with_header(&message.to_json(writer.last_seq));
        // If the editor has gone, the end of its input ends the session.
        let _ = writer.output.write_all(framed.as_bytes());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_character_that_arrives_in_two_reads_is_sent_whole() {
        let mut stream =
            CapturedStream { input: Box::new(&b"caf\xc3"[..]), category: OutputCategory::Stdout, unsent: Vec::new() };
        assert_eq!(stream.read_text(), "caf");
        stream.input = Box::new(&b"\xa9 \xff"[..]);
        assert_eq!(stream.read_text(), "é \u{fffd}");
        assert_eq!(stream.read_text(), "");
    }
}
