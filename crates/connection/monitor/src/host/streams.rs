//! The program's input and output, on the host.

use super::Link;
use super::route::Presence;
use crate::protocol::{BLOCK, INPUT_CREDIT, Input, Outlets, Stream, ToTarget};
use crate::{TICK, is_readable};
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

pub struct Streams {
    input: File,
    outputs: [File; 2],
}

/// Sends all that comes from the socket, and then its end.
pub fn forward(mut socket: UnixStream, stream: Stream, link: &Link) {
    let link = link.clone();
    let mut block = vec![0; BLOCK];
    std::thread::spawn(move || {
        loop {
            let count = socket.read(&mut block).unwrap_or(0);
            if link.send(ToTarget::Bytes(stream, block[..count].to_vec().into())).is_err() || count == 0 {
                return;
            }
        }
    });
}

/// The first block stays in a file or pipe until the program reads it, so one that reads nothing takes nothing.
fn peek(input: &mut File, block: &mut [u8]) -> io::Result<usize> {
    match input.stream_position() {
        Ok(position) => input.read_at(block, position),
        Err(_) => crate::system::peek(input, block),
    }
}

impl Streams {
    /// This process's own, unless a terminal is named.
    pub fn open(terminal: Option<&Path>) -> io::Result<Streams> {
        let open = |own: &dyn AsFd| match terminal {
            Some(path) => {
                Ok(rustix::fs::open(path, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?.into())
            }
            None => own.as_fd().try_clone_to_owned().map(File::from),
        };
        Ok(Streams { input: open(&io::stdin())?, outputs: [open(&io::stdout())?, open(&io::stderr())?] })
    }

    pub(super) fn outlets(&self) -> io::Result<Outlets> {
        let size = |file| rustix::termios::tcgetwinsize(file).ok().map(|size| (size.ws_row, size.ws_col));
        let [output, errors] =
            self.outputs.each_ref().map(|file| file.metadata().map(|found| (found.dev(), found.ino())));
        Ok(Outlets { terminals: self.outputs.each_ref().map(size), are_one: output? == errors? })
    }

    /// If nobody reads on, the program's own end is closed, so that it gets `SIGPIPE`.
    pub(super) fn write(&self, stream: Stream, mut bytes: &[u8], link: &Link) {
        let file = &self.outputs[usize::from(stream == Stream::Errors)];
        while !bytes.is_empty() {
            match rustix::io::write(file, bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => {
                    _ = poll(&mut [PollFd::new(file, PollFlags::OUT)], None)
                }
                Err(_) => return drop(link.send(ToTarget::Bytes(stream, Default::default()))),
            }
        }
    }

    /// Returns where the target's answers go: each `true` is good for one block.
    pub(super) fn forward_input(
        &self,
        manner: Input,
        link: &Link,
        presence: &Arc<Presence>,
    ) -> Result<mpsc::SyncSender<bool>> {
        let mut input = self.input.try_clone()?;
        let link = link.clone();
        let presence = presence.clone();
        let (credit, answers) = mpsc::sync_channel(INPUT_CREDIT);
        std::thread::spawn(move || {
            // In the background, reading our terminal would stop us.
            let is_ours = |input: &File| {
                rustix::termios::tcgetpgrp(input).ok().is_none_or(|group| group == rustix::process::getpgrp())
                    && (manner == Input::Eager || presence.is_waiting.load(SeqCst))
            };
            let mut block = vec![0; BLOCK];
            let mut is_first = manner == Input::Eager;
            while link.why_closed().is_none() {
                if !is_ours(&input) {
                    std::thread::sleep(TICK);
                    continue;
                } else if !is_readable(&input, TICK) || !is_ours(&input) {
                    continue;
                } else if manner == Input::OnDemand {
                    link.send(ToTarget::HasInput)?;
                }
                if !answers.recv()? || (manner == Input::OnDemand && !(is_ours(&input) && is_readable(&input, TICK))) {
                    std::thread::sleep(2 * TICK);
                    continue;
                }
                let peeked = std::mem::take(&mut is_first).then(|| peek(&mut input, &mut block)).and_then(Result::ok);
                let count = peeked.unwrap_or_else(|| input.read(&mut block).unwrap_or(0));
                link.send(ToTarget::Bytes(Stream::Input, block[..count].to_vec().into()))?;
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
