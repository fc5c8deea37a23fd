//! Connects the remote program's standard streams to the client's.

use super::ClientLink;
use super::route::UserActivity;
use crate::protocol::{BLOCK_BYTES, ClientMessage, INPUT_CREDIT, InputMode, JobStream, OutputLayout};
use crate::{POLL_INTERVAL, is_readable};
use anyhow::Result;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

pub struct StandardStreams {
    input: File,
    outputs: [File; 2],
}

/// Starts a thread that sends everything from the socket, and then closes the stream.
pub fn forward(mut socket: UnixStream, stream: JobStream, link: &ClientLink) {
    let link = link.clone();
    let mut block = vec![0; BLOCK_BYTES];
    std::thread::spawn(move || {
        loop {
            let count = socket.read(&mut block).unwrap_or(0);
            if link.send(ClientMessage::Bytes(stream, block[..count].to_vec().into())).is_err() || count == 0 {
                return;
            }
        }
    });
}

/// Reads without consuming. The first block stays in a file or pipe until the program reads it, so a program that reads
/// nothing takes nothing from a shell's loop.
fn peek(input: &mut File, block: &mut [u8]) -> io::Result<usize> {
    match input.stream_position() {
        Ok(position) => input.read_at(block, position),
        Err(_) => crate::system::peek(input, block),
    }
}

impl StandardStreams {
    /// Uses this process's standard streams, unless a terminal is named.
    pub fn open(terminal: Option<&Path>) -> io::Result<StandardStreams> {
        let open = |inherited: &dyn AsFd| match terminal {
            Some(path) => {
                Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?.into())
            }
            None => inherited.as_fd().try_clone_to_owned().map(File::from),
        };
        Ok(StandardStreams { input: open(&io::stdin())?, outputs: [open(&io::stdout())?, open(&io::stderr())?] })
    }

    pub(super) fn output_layout(&self) -> io::Result<OutputLayout> {
        let size = |file| rustix::termios::tcgetwinsize(file).ok().map(|size| (size.ws_row, size.ws_col));
        let [output, errors] =
            self.outputs.each_ref().map(|file| file.metadata().map(|metadata| (metadata.dev(), metadata.ino())));
        Ok(OutputLayout { terminals: self.outputs.each_ref().map(size), are_same_file: output? == errors? })
    }

    /// Writes the program's output. If its reader has gone, the program's end is closed too, so that it gets `SIGPIPE`.
    pub(super) fn write(&self, stream: JobStream, mut bytes: &[u8], link: &ClientLink) {
        let file = &self.outputs[usize::from(stream == JobStream::Errors)];
        while !bytes.is_empty() {
            match rustix::io::write(file, bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {
                    _ = poll(&mut [PollFd::new(file, PollFlags::OUT)], None)
                }
                Err(_) => return drop(link.send(ClientMessage::Bytes(stream, Default::default()))),
            }
        }
    }

    /// Starts a thread that sends standard input. Returns the channel for the server's answers, where each `true`
    /// allows one block.
    pub(super) fn forward_input(
        &self,
        input_mode: InputMode,
        link: &ClientLink,
        activity: &Arc<UserActivity>,
    ) -> Result<mpsc::SyncSender<bool>> {
        let mut input = self.input.try_clone()?;
        let link = link.clone();
        let activity = activity.clone();
        let (credit, answers) = mpsc::sync_channel(INPUT_CREDIT);
        std::thread::spawn(move || {
            // In the background, reading the terminal would stop this process.
            let may_read = |input: &File| {
                rustix::termios::tcgetpgrp(input).ok().is_none_or(|group| group == rustix::process::getpgrp())
                    && (input_mode == InputMode::Eager || activity.is_waiting.load(SeqCst))
            };
            let mut block = vec![0; BLOCK_BYTES];
            let mut is_first = input_mode == InputMode::Eager;
            while link.close_reason().is_none() {
                if !may_read(&input) {
                    std::thread::sleep(POLL_INTERVAL);
                    continue;
                } else if !is_readable(&input, POLL_INTERVAL) || !may_read(&input) {
                    continue;
                } else if input_mode == InputMode::OnDemand {
                    link.send(ClientMessage::HasInput)?;
                }
                if !answers.recv()?
                    || (input_mode == InputMode::OnDemand && !(may_read(&input) && is_readable(&input, POLL_INTERVAL)))
                {
                    std::thread::sleep(2 * POLL_INTERVAL);
                    continue;
                }
                let peeked = std::mem::take(&mut is_first).then(|| peek(&mut input, &mut block)).and_then(Result::ok);
                let count = peeked.unwrap_or_else(|| input.read(&mut block).unwrap_or(0));
                link.send(ClientMessage::Bytes(JobStream::Input, block[..count].to_vec().into()))?;
                if count == 0 {
                    break;
                } else if peeked.is_some() && answers.recv()? {
                    input.read_exact(&mut block[..count])?;
                }
            }
            anyhow::Ok(())
        });
        Ok(credit)
    }
}
