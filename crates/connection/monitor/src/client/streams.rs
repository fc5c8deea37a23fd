//! Connects the remote program's standard streams to the client's.

use super::ClientLink;
use super::route::UserActivity;
use crate::POLL_INTERVAL;
use crate::protocol::{BLOCK_BYTES, ClientMessage, INPUT_CREDIT, InputMode, JobStream, OutputLayout};
use anyhow::Result;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use warpstep_system::files::FileStatus;
use warpstep_system::sockets::LocalSocket;
use warpstep_system::streams::{self, has_input};

pub struct StandardStreams {
    input: File,
    outputs: [File; 2],
}

/// Starts a thread that sends everything from the socket, and then closes the stream.
pub fn forward(mut socket: LocalSocket, stream: JobStream, link: &ClientLink) {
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
    streams::peek_pipe(input, block).or_else(|_| {
        let position =
            input.stream_position().ok().filter(|_| !input.is_terminal()).ok_or(io::ErrorKind::NotSeekable)?;
        let count = input.read(block)?;
        input.seek(SeekFrom::Start(position)).map(|_| count)
    })
}

impl StandardStreams {
    /// Uses this process's standard streams, unless a terminal is named.
    pub fn open(terminal: Option<&Path>) -> io::Result<StandardStreams> {
        let [input, outputs @ ..] = match terminal.map(streams::open_terminal).transpose()? {
            Some(terminal) => [terminal.try_clone()?, terminal.try_clone()?, terminal],
            None => streams::standard()?,
        };
        Ok(StandardStreams { input, outputs })
    }

    pub(super) fn output_layout(&self) -> OutputLayout {
        let terminals = self.outputs.each_ref().map(streams::terminal_size);
        // On Windows, only files have identities.
        let identity = |file| FileStatus::of_open(file).ok().map(|it| it.identity()).filter(|&(_, inode)| inode != 0);
        let are_same_file = match self.outputs.each_ref().map(identity) {
            [None, None] => terminals.iter().all(Option::is_some),
            [output, errors] => output == errors,
        };
        OutputLayout { terminals, are_same_file }
    }

    /// Writes the program's output. If its reader has gone, the program's end is closed too, so that it gets `SIGPIPE`.
    pub(super) fn write(&self, stream: JobStream, bytes: &[u8], link: &ClientLink) {
        let file = &self.outputs[usize::from(stream == JobStream::Errors)];
        if streams::write_all(file, bytes).is_err() {
            let _ = link.send(ClientMessage::Bytes(stream, Default::default()));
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
                !streams::is_in_background(input)
                    && (input_mode == InputMode::Eager || activity.is_waiting.load(SeqCst))
            };
            let mut block = vec![0; BLOCK_BYTES];
            let mut is_first = input_mode == InputMode::Eager;
            while link.close_reason().is_none() {
                if !may_read(&input) {
                    std::thread::sleep(POLL_INTERVAL);
                    continue;
                } else if !has_input(&input, POLL_INTERVAL) || !may_read(&input) {
                    continue;
                } else if input_mode == InputMode::OnDemand {
                    link.send(ClientMessage::HasInput)?;
                }
                if !answers.recv()?
                    || (input_mode == InputMode::OnDemand && !(may_read(&input) && has_input(&input, POLL_INTERVAL)))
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
