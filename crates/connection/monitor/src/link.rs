//! A link delivers messages once and in order, even if its connection breaks and is replaced.
//!
//! Each message is numbered, and its sender keeps it until the other end acknowledges it. A new connection begins by
//! sending all kept messages again, and the receiver drops those that it already has. A message is acknowledged only
//! when the receiver's code has taken it, which also holds back a sender that is too fast.

use crate::protocol::{MAX_FRAME_BYTES, read_frame, write_frame};
use crate::{POLL_INTERVAL, is_readable, lock};
use anyhow::{Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use warpstep_system::sockets::{Channel, LocalSocket, channel};

/// How many bytes may be unacknowledged.
const WINDOW_BYTES: usize = 8 << 20;
/// What a message counts for in the window, besides its own bytes.
const MESSAGE_OVERHEAD_BYTES: usize = 64;
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A connection on which nothing arrives for this long counts as silent.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long the end that closes the link waits for the other to learn of it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
enum LinkFrame {
    Message(u64, ByteBuf),
    /// How many messages the receiver has taken. This is also the heartbeat.
    Acknowledge(u64),
    Close(String),
}

/// The two byte streams of one connection: a socket, or a command's pipes.
pub struct LinkTransport {
    pub input: Channel,
    pub output: Channel,
}

impl LinkTransport {
    pub fn over(socket: LocalSocket) -> io::Result<LinkTransport> {
        Ok(LinkTransport { input: channel(socket.try_clone()?), output: channel(socket) })
    }

    /// Reads a frame of the handshake, which must end by the deadline however slowly its bytes arrive.
    pub fn read_before<T: DeserializeOwned>(&self, deadline: Instant, limit: usize) -> Result<T> {
        read_frame(PollingReader(&self.input, |_| Instant::now() < deadline), limit)
    }
}

/// A reader that times out once its function returns false. The function is called after each poll, and is told whether
/// bytes have arrived.
struct PollingReader<'a, F>(&'a Channel, F);

impl<F: FnMut(bool) -> bool> Read for PollingReader<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let has_bytes = is_readable(self.0, POLL_INTERVAL);
            if !self.1(has_bytes) {
                return Err(io::ErrorKind::TimedOut.into());
            } else if has_bytes {
                return self.0.read(buffer);
            }
        }
    }
}

#[derive(Default)]
struct MessageQueue {
    messages: VecDeque<ByteBuf>,
    /// The number of the first message.
    first: u64,
    bytes: usize,
}

impl MessageQueue {
    fn push(&mut self, message: ByteBuf) {
        self.bytes += message.len() + MESSAGE_OVERHEAD_BYTES;
        self.messages.push_back(message);
    }

    fn pop(&mut self) -> Option<ByteBuf> {
        let message = self.messages.pop_front()?;
        self.bytes -= message.len() + MESSAGE_OVERHEAD_BYTES;
        self.first += 1;
        Some(message)
    }

    fn end(&self) -> u64 {
        self.first + self.messages.len() as u64
    }
}

#[derive(Default)]
struct LinkState {
    sent: MessageQueue,
    received: MessageQueue,
    /// Changes with each connection, which makes the threads of the previous one end.
    epoch: u64,
    is_silent: bool,
    /// Why the link was closed, and when.
    closed: Option<(String, Instant)>,
}

#[derive(Default)]
struct SharedLinkState {
    state: Mutex<LinkState>,
    changed: Condvar,
}

impl SharedLinkState {
    fn change<T>(&self, change: impl FnOnce(&mut LinkState) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    fn wait_while(&self, condition: impl FnMut(&mut LinkState) -> bool) -> MutexGuard<'_, LinkState> {
        self.changed.wait_while(lock(&self.state), condition).unwrap_or_else(PoisonError::into_inner)
    }

    fn write_frames(&self, output: &Channel, epoch: u64) -> io::Result<()> {
        let mut next = 0;
        let mut acknowledged = None;
        loop {
            let is_idle = |state: &mut LinkState| {
                let is_done =
                    acknowledged == Some(state.received.first) && next.max(state.sent.first) == state.sent.end();
                is_done && state.epoch == epoch && state.closed.is_none()
            };
            let waited = self.changed.wait_timeout_while(lock(&self.state), HEARTBEAT_INTERVAL, is_idle);
            let (state, _) = waited.unwrap_or_else(PoisonError::into_inner);
            next = next.max(state.sent.first);
            let frame = match (&state.closed, state.sent.messages.get((next - state.sent.first) as usize)) {
                _ if state.epoch != epoch => return Ok(()),
                (Some((reason, _)), _) => LinkFrame::Close(reason.clone()),
                (_, Some(message)) if acknowledged == Some(state.received.first) => {
                    next += 1;
                    LinkFrame::Message(next - 1, message.clone())
                }
                _ => LinkFrame::Acknowledge(*acknowledged.insert(state.received.first)),
            };
            drop(state);
            write_frame(output, &frame)?;
            if let LinkFrame::Close(_) = frame {
                return Ok(());
            }
        }
    }

    /// Reads until the other end closes the link, and returns its reason.
    fn read_frames(&self, input: &Channel, epoch: u64, tolerates_silence: bool) -> Result<String> {
        // Polls are counted in place of reading a clock, which would also run while this process is suspended.
        let mut quiet = Duration::ZERO;
        let mut input = PollingReader(input, |has_bytes| {
            quiet = if has_bytes { Duration::ZERO } else { quiet + POLL_INTERVAL };
            let mut state = lock(&self.state);
            if state.epoch != epoch || state.closed.as_ref().is_some_and(|(_, since)| since.elapsed() > CLOSE_TIMEOUT) {
                return false;
            }
            state.is_silent = quiet >= SILENCE_TIMEOUT;
            tolerates_silence || !state.is_silent
        });
        loop {
            match read_frame(&mut input, MAX_FRAME_BYTES + MESSAGE_OVERHEAD_BYTES)? {
                LinkFrame::Close(reason) => return Ok(reason),
                LinkFrame::Acknowledge(count) => {
                    self.change(|state| while state.sent.first < count && state.sent.pop().is_some() {})
                }
                LinkFrame::Message(number, message) => self.change(|LinkState { received, closed, .. }| {
                    ensure!(number <= received.end(), "a message is missing");
                    if number == received.end() && closed.is_none() {
                        ensure!(received.bytes < WINDOW_BYTES, "messages come faster than they may");
                        received.push(message);
                    }
                    Ok(())
                })?,
            }
        }
    }
}

/// One end of a link, which sends `Out` and receives `In`. Clones share that end.
pub struct ReliableLink<Out, In>(Arc<SharedLinkState>, PhantomData<fn(Out) -> In>);

impl<Out, In> Clone for ReliableLink<Out, In> {
    fn clone(&self) -> Self {
        ReliableLink(self.0.clone(), PhantomData)
    }
}

impl<Out: Serialize + Display, In: DeserializeOwned + Display> ReliableLink<Out, In> {
    pub fn new() -> Self {
        ReliableLink(Arc::default(), PhantomData)
    }

    /// Runs the link over this connection. Returns when it fails, another replaces it, or the link is closed.
    pub fn run_over(&self, LinkTransport { input, output }: LinkTransport, tolerates_silence: bool) {
        let epoch = self.0.change(|state| {
            state.epoch += 1;
            state.epoch
        });
        tracing::debug!(epoch, "the link has a new connection");
        let shared = self.0.clone();
        std::thread::spawn(move || shared.write_frames(&output, epoch));
        match self.0.read_frames(&input, epoch, tolerates_silence) {
            Ok(reason) => self.close(reason),
            Err(error) if error.is::<io::Error>() => {}
            Err(error) => {
                self.close(error);
                let since = Instant::now();
                let _ = io::copy(&mut PollingReader(&input, |_| since.elapsed() < CLOSE_TIMEOUT), &mut io::sink());
            }
        }
        self.0.change(|state| {
            if state.epoch == epoch {
                state.epoch += 1;
                state.is_silent = true;
            }
        });
        // This wakes a writer that is blocked on the socket. A pipe needs no such help, since its process ends.
        let _ = rustix::net::shutdown(&input, rustix::net::Shutdown::Both);
    }

    /// Fails, as `receive` does, with the reason for which the link was closed.
    pub fn send(&self, message: Out) -> Result<()> {
        tracing::debug!("sending {message}");
        let bytes = postcard::to_stdvec(&message)?;
        ensure!(
            bytes.len() <= MAX_FRAME_BYTES,
            "a message of {} bytes is over the limit of {MAX_FRAME_BYTES}",
            bytes.len()
        );
        let mut state = self.0.wait_while(|state| state.sent.bytes >= WINDOW_BYTES && state.closed.is_none());
        if let Some((reason, _)) = &state.closed {
            bail!("{reason}");
        }
        state.sent.push(bytes.into());
        self.0.changed.notify_all();
        Ok(())
    }

    pub fn receive(&self) -> Result<In> {
        let mut state = self.0.wait_while(|state| state.received.messages.is_empty() && state.closed.is_none());
        let message = state
            .received
            .pop()
            .ok_or_else(|| anyhow!("{}", state.closed.as_ref().map_or("", |(reason, _)| reason)))?;
        drop(state);
        self.0.changed.notify_all();
        let message: In = postcard::from_bytes(&message).map_err(|_| anyhow!("a message is malformed"))?;
        tracing::debug!("received {message}");
        Ok(message)
    }

    /// Closes the link. Both ends get the first reason that was given, and messages in transit are dropped.
    pub fn close(&self, reason: impl Display) {
        self.0.change(|state| _ = state.closed.get_or_insert_with(|| (format!("{reason:#}"), Instant::now())));
    }

    /// Waits for at most `timeout`, and returns whether the link is closed.
    pub fn is_closed_within(&self, timeout: Duration) -> bool {
        let waited = self.0.changed.wait_timeout_while(lock(&self.0.state), timeout, |state| state.closed.is_none());
        waited.unwrap_or_else(PoisonError::into_inner).0.closed.is_some()
    }

    pub fn close_reason(&self) -> Option<String> {
        lock(&self.0.state).closed.as_ref().map(|(reason, _)| reason.clone())
    }

    /// Whether there is no connection, or nothing has arrived for [`SILENCE_TIMEOUT`].
    pub fn is_silent(&self) -> bool {
        lock(&self.0.state).is_silent
    }
}
