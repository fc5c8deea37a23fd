//! Has the editor open a terminal, for a program that reads input.
//!
//! The program must be the debugger's child, so the editor does not start it. The editor starts a shell that only
//! reports the terminal's device and then waits, and the program is given that device.

use super::Adapter;
use crate::configuration::TerminalKind;
use crate::messages::{Incoming, ReverseRequest};
use anyhow::{Result, ensure};
use std::path::PathBuf;
use std::time::{Duration, Instant};
use tempfile::NamedTempFile;

const OPEN_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Writes the terminal's device to the file `$0`, and keeps the terminal open until that file is gone.
const WAITING_SCRIPT: &str = r#"tty >"$0"; trap '' INT; while [ -e "$0" ]; do sleep 0.3; done"#;

/// A terminal of the editor's. Dropping this ends the shell in it.
pub struct EditorTerminal {
    kind: TerminalKind,
    device: PathBuf,
    _marker: NamedTempFile,
}

impl Adapter {
    /// Returns the device of a terminal of the wanted kind. One that is open already is used again.
    pub fn open_terminal(&mut self, wanted: Option<TerminalKind>) -> Result<Option<PathBuf>> {
        self.terminal.take_if(|terminal| Some(terminal.kind) != wanted);
        if let (Some(kind), None) = (wanted, &self.terminal) {
            self.terminal = Some(self.request_terminal(kind)?);
        }
        Ok(self.terminal.as_ref().map(|terminal| terminal.device.clone()))
    }

    fn request_terminal(&mut self, kind: TerminalKind) -> Result<EditorTerminal> {
        ensure!(
            warpstep_system::streams::HAS_TERMINAL_DEVICES,
            "On Windows the program cannot have the editor's terminal; leave out \"console\", or use `warpstep debug`."
        );
        ensure!(
            self.client.supports_run_in_terminal_request,
            "This editor has no terminal to offer; leave out \"console\"."
        );
        let marker = NamedTempFile::new()?;
        let deadline = Instant::now() + OPEN_TIMEOUT;
        self.connection.send_request(ReverseRequest::RunInTerminal {
            kind,
            title: "warpstep",
            cwd: self.client.path_to_editor(&std::env::current_dir()?),
            args: ["sh", "-c", WAITING_SCRIPT, &marker.path().to_string_lossy()].map(String::from).into(),
        });
        loop {
            if let Some(device) = std::fs::read_to_string(&marker)?.strip_suffix('\n') {
                ensure!(device.starts_with('/'), "What the editor opened is no terminal.");
                return Ok(EditorTerminal { kind, device: device.into(), _marker: marker });
            }
            self.backlog.extend(self.incoming.recv_timeout(POLL_INTERVAL));
            let is_refused =
                self.backlog.iter().any(|message| matches!(message, Incoming::Response { success: false }));
            ensure!(!is_refused && Instant::now() < deadline, "The editor did not open a terminal.");
        }
    }
}
