//! Reserves the real standard input and output for the editor's messages. Whatever warpstep, nvcc or the program then
//! prints is captured, and sent to the editor as output events.

use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::fd::AsFd;
use std::sync::Arc;
use warpstep_dap::{CapturedOutput, EditorConnection};

/// Returns the editor's input, and the connection that writes to the editor.
pub fn take_over() -> Result<(Box<dyn BufRead + Send>, Arc<EditorConnection>)> {
    let from_editor = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let to_editor = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);

    // A C program writes each line at once to a terminal, but would buffer its output to a pipe.
    let (stdout_reader, stdout_writer) = warpstep_launcher::raw_terminal()?;
    let (stderr_reader, stderr_writer) = std::io::pipe()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    rustix::stdio::dup2_stdout(stdout_writer)?;
    rustix::stdio::dup2_stderr(stderr_writer)?;
    let watched = [stdout_reader.try_clone()?, stderr_reader.as_fd().try_clone_to_owned()?];
    watched.iter().try_for_each(|stream| rustix::io::ioctl_fionbio(stream, true))?;

    let captured = CapturedOutput {
        stdout: Box::new(File::from(stdout_reader)),
        stderr: Box::new(stderr_reader),
        // The notice comes as plain bytes, since a warpstep on another machine may have printed it.
        notice_prefix: format!("warpstep: {}", crate::target::GPU_CHOICE_NOTICE),
    };
    let connection = Arc::new(EditorConnection::new(Box::new(to_editor), captured));
    let forwarder = connection.clone();
    std::thread::spawn(move || {
        loop {
            let _ = poll(&mut watched.each_ref().map(|stream| PollFd::new(stream, PollFlags::IN)), None);
            forwarder.forward_output();
        }
    });
    Ok((Box::new(BufReader::new(from_editor)), connection))
}
