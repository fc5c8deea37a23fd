//! Reserves the real standard input and output for the editor's messages. Whatever warpstep, nvcc or the program then
//! prints is captured, and sent to the editor as output events.

use anyhow::Result;
use std::io::{BufRead, BufReader};
use std::sync::Arc;
use warpstep_dap::{CapturedOutput, EditorConnection};
use warpstep_system::streams;

/// Returns the editor's input, and the connection that writes to the editor.
pub fn take_over() -> Result<(Box<dyn BufRead + Send>, Arc<EditorConnection>)> {
    let [from_editor, to_editor, _] = streams::standard()?;
    let ([stdout, stderr], wait_for_output) = streams::capture()?;
    let captured = CapturedOutput {
        stdout: Box::new(stdout),
        stderr: Box::new(stderr),
        // The notice comes as plain bytes, since a warpstep on another machine may have printed it.
        notice_prefix: format!("warpstep: {}", crate::target::GPU_CHOICE_NOTICE),
    };
    let connection = Arc::new(EditorConnection::new(Box::new(to_editor), captured));
    let forwarder = connection.clone();
    std::thread::spawn(move || {
        loop {
            wait_for_output();
            forwarder.forward_output();
        }
    });
    Ok((Box::new(BufReader::new(from_editor)), connection))
}
