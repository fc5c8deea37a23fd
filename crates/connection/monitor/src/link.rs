//! Messages that arrive once and in order, over one connection after another.
//!
//! Each is numbered, and kept until the other end has taken it. A new connection begins with all that are kept, and
//! the receiver drops those that it has. The same count holds back a sender that is too fast.

use crate::protocol::{MAX_FRAME, read_frame, write_frame};
use crate::{TICK, is_readable, lock};
use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How many bytes may wait to be taken.
const WINDOW: usize = 8 << 20;
/// What a message counts for besides its bytes.
const OVERHEAD: usize = 64;
const HEARTBEAT: Duration = Duration::from_secs(1);
pub const SILENCE: Duration = Duration::from_secs(5);
/// How long the end that closes waits for the other to hear of it.
const FAREWELL: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
enum Frame {
    Message(u64, ByteBuf),
    /// How many have been taken. Also the heartbeat.
    Taken(u64),
    Close(String),
}

pub struct Connection {
    pub input: File,
    pub output: File,
}

impl Connection {
    pub fn over(socket: UnixStream) -> io::Result<Connection> {
        Ok(Connection { input: OwnedFd::from(socket.try_clone()?).into(), output: OwnedFd::from(socket).into() })
    }

    /// For the handshake, which must be over by the deadline however slowly its bytes come.
    pub fn read_by<T: DeserializeOwned>(&self, deadline: Instant, limit: usize) -> Result<T> {
        read_frame(Watched(&self.input, |_| Instant::now() < deadline), limit)
    }
}

/// Reads for as long as the function agrees. That is told whether bytes have come.
struct Watched<'a, F>(&'a File, F);

impl<F: FnMut(bool) -> bool> Read for Watched<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let has_bytes = is_readable(self.0, TICK);
            if !self.1(has_bytes) {
                return Err(io::ErrorKind::TimedOut.into());
            } else if has_bytes {
                return self.0.read(buffer);
            }
        }
    }
}

#[derive(Default)]
struct Queue {
    messages: VecDeque<ByteBuf>,
    /// The number of the first.
    first: u64,
    bytes: usize,
}

impl Queue {
    fn push(&mut self, message: ByteBuf) {
        self.bytes += message.len() + OVERHEAD;
        self.messages.push_back(message);
    }

    fn pop(&mut self) -> Option<ByteBuf> {
        let message = self.messages.pop_front()?;
        (self.bytes, self.first) = (self.bytes - message.len() - OVERHEAD, self.first + 1);
        Some(message)
    }

    fn end(&self) -> u64 {
        self.first + self.messages.len() as u64
    }
}

#[derive(Default)]
struct State {
    sent: Queue,
    received: Queue,
    /// Counts connections. The threads of an earlier one end.
    epoch: u64,
    is_silent: bool,
    /// Why, and since when.
    closed: Option<(String, Instant)>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    fn wait_while(&self, condition: impl FnMut(&mut State) -> bool) -> MutexGuard<'_, State> {
        self.changed.wait_while(lock(&self.state), condition).unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self, output: &File, epoch: u64) -> io::Result<()> {
        let mut next = 0;
        let mut told = None;
        loop {
            let is_idle = |state: &mut State| {
                let is_done = told == Some(state.received.first) && next.max(state.sent.first) == state.sent.end();
                is_done && state.epoch == epoch && state.closed.is_none()
            };
            let waited = self.changed.wait_timeout_while(lock(&self.state), HEARTBEAT, is_idle);
            let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            next = next.max(state.sent.first);
            let frame = match (&state.closed, state.sent.messages.get((next - state.sent.first) as usize)) {
                _ if state.epoch != epoch => return Ok(()),
                (Some((why, _)), _) => Frame::Close(why.clone()),
                (_, Some(message)) if told == Some(state.received.first) => {
                    next += 1;
                    Frame::Message(next - 1, message.clone())
                }
                _ => Frame::Taken(*told.insert(state.received.first)),
            };
            drop(state);
            write_frame(output, &frame)?;
            if let Frame::Close(_) = frame {
                return Ok(());
            }
        }
    }

    /// Returns why the other end has closed.
    fn read(&self, input: &File, epoch: u64, outlasts_silence: bool) -> Result<String> {
        // Counted, since the clock also runs while this process is suspended.
        let mut quiet = Duration::ZERO;
        let mut input = Watched(input, |has_bytes| {
            quiet = if has_bytes { Duration::ZERO } else { quiet + TICK };
            let mut state = lock(&self.state);
            if state.epoch != epoch || state.closed.as_ref().is_some_and(|(_, since)| since.elapsed() > FAREWELL) {
                return false;
            }
            state.is_silent = quiet >= SILENCE;
            outlasts_silence || !state.is_silent
        });
        loop {
            match read_frame(&mut input, MAX_FRAME + OVERHEAD)? {
                Frame::Close(why) => return Ok(why),
                Frame::Taken(count) => {
                    self.change(|state| while state.sent.first < count && state.sent.pop().is_some() {})
                }
                Frame::Message(number, message) => self.change(|State { received, closed, .. }| {
                    ensure!(number <= received.end(), "a message is missing");
                    if number == received.end() && closed.is_none() {
                        ensure!(received.bytes < WINDOW, "messages come faster than they may");
                        received.push(message);
                    }
                    Ok(())
                })?,
            }
        }
    }
}

pub struct Link<Out, In>(Arc<Shared>, PhantomData<fn(Out) -> In>);

impl<Out, In> Clone for Link<Out, In> {
    fn clone(&self) -> Self {
        Link(self.0.clone(), PhantomData)
    }
}

impl<Out: Serialize, In: DeserializeOwned> Link<Out, In> {
    pub fn new() -> Self {
        Link(Arc::default(), PhantomData)
    }

    /// Uses this connection, until it fails, another takes its place or the link is closed.
    pub fn carry(&self, Connection { input, output }: Connection, outlasts_silence: bool) {
        let epoch = self.0.change(|state| {
            state.epoch += 1;
            state.epoch
        });
        let shared = self.0.clone();
        std::thread::spawn(move || shared.write(&output, epoch));
        match self.0.read(&input, epoch, outlasts_silence) {
            Ok(why) => self.close(why),
            Err(error) if error.is::<io::Error>() => {}
            Err(error) => {
                self.close(error);
                let since = Instant::now();
                let _ = io::copy(&mut Watched(&input, |_| since.elapsed() < FAREWELL), &mut io::sink());
            }
        }
        self.0.change(|state| {
            if state.epoch == epoch {
                (state.epoch, state.is_silent) = (epoch + 1, true);
            }
        });
        // This frees a writer that waits. A pipe has no such need: its process ends.
        let _ = rustix::net::shutdown(&input, rustix::net::Shutdown::Both);
    }

    /// Fails, as `receive` does, with the reason for which the link was closed.
    pub fn send(&self, message: Out) -> Result<()> {
        let bytes = postcard::to_stdvec(&message)?;
        ensure!(bytes.len() <= MAX_FRAME, "a message of {} bytes is over the limit of {MAX_FRAME}", bytes.len());
        let mut state = self.0.wait_while(|state| state.sent.bytes >= WINDOW && state.closed.is_none());
        if let Some((why, _)) = &state.closed {
            bail!("{why}");
        }
        state.sent.push(bytes.into());
        self.0.changed.notify_all();
        Ok(())
    }

    pub fn receive(&self) -> Result<In> {
        let mut state = self.0.wait_while(|state| state.received.messages.is_empty() && state.closed.is_none());
        let message =
            state.received.pop().ok_or_else(|| anyhow!("{}", state.closed.as_ref().map_or("", |(why, _)| why)))?;
        drop(state);
        self.0.changed.notify_all();
        postcard::from_bytes(&message).map_err(|_| anyhow!("a message is malformed"))
    }

    /// Both ends get the first reason given. What is on its way is dropped.
    pub fn close(&self, why: impl std::fmt::Display) {
        self.0.change(|state| _ = state.closed.get_or_insert_with(|| (format!("{why:#}"), Instant::now())));
    }

    /// Waits that long at most for it to be so.
    pub fn is_closed_within(&self, patience: Duration) -> bool {
        let waited = self.0.changed.wait_timeout_while(lock(&self.0.state), patience, |state| state.closed.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.closed.is_some()
    }

    pub fn why_closed(&self) -> Option<String> {
        lock(&self.0.state).closed.as_ref().map(|(why, _)| why.clone())
    }

    /// Whether there is no connection, or nothing has come over it of late.
    pub fn is_silent(&self) -> bool {
        lock(&self.0.state).is_silent
    }
}
