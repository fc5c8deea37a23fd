//! The socket to the virtual GPU. The program cannot continue without it, so a failure here ends the program.

use crate::process::{give_up, lock};
use serde::de::DeserializeOwned;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, PoisonError};
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, DeviceCommand, DeviceSetup, HostEvent, LaunchCommand, Reply, StreamWork, wire,
};

/// Any number of threads may wait for replies at once. One of them reads the socket, and hands the others theirs.
pub struct Transport {
    socket: UnixStream,
    /// This is held while a message is written.
    writing: Mutex<()>,
    replies: Mutex<Replies>,
    reply_arrived: Condvar,
}

#[derive(Default)]
struct Replies {
    last_ticket: u64,
    arrived: Vec<Reply>,
    has_reader: bool,
    /// How many threads wait for that reader.
    followers: u32,
}

fn connection_lost(error: io::Error) -> ! {
    match error.raw_os_error() {
        Some(libc::EBADF | libc::ENOTSOCK) => give_up(
            "the program closed the descriptor of its link to the virtual GPU, so it ends here; \
             close descriptors before the first CUDA call",
        ),
        _ => give_up("the link to the virtual GPU is lost, so the program ends here"),
    }
}

/// Describes a request for the log, without the program's code and data.
fn describe(request: &AgentRequest) -> String {
    match request {
        AgentRequest::Do(command) => describe_command(command),
        AgentRequest::Submit(stream, StreamWork::Command(command)) => {
            format!("{} in stream {:#x}", describe_command(command), stream.handle)
        }
        AgentRequest::Submit(stream, StreamWork::EarlyLaunch(launch)) => {
            format!("{} early in stream {:#x}", describe_launch(launch), stream.handle)
        }
        AgentRequest::Host(HostEvent::NewCall(call)) => format!("a new call site of {}", call.name),
        other => format!("{other:?}"),
    }
}

fn describe_launch(
    LaunchCommand { module, device, kernel, grid, block, dynamic_shared, .. }: &LaunchCommand,
) -> String {
    format!("Launch kernel {kernel} of module {module} on device {device}, <<<{grid:?}, {block:?}, {dynamic_shared}>>>")
}

fn describe_command(command: &DeviceCommand) -> String {
    match command {
        DeviceCommand::LoadModule { module, fatbins } => {
            let bytes: usize = fatbins.iter().map(|fatbin| fatbin.len()).sum();
            format!("LoadModule {module}, {bytes} bytes")
        }
        DeviceCommand::Launch(launch) => describe_launch(launch),
        DeviceCommand::Allocate { address, allocation } => format!("Allocate {address:#x}, {allocation:?}"),
        DeviceCommand::Free { address } => format!("Free {address:#x}"),
        DeviceCommand::Write { address, bytes } => format!("Write {} bytes to {address:#x}", bytes.len()),
        DeviceCommand::Copy { to, from } => format!("Copy from {from} to {to}"),
        DeviceCommand::Fill { to, .. } | DeviceCommand::Repeat { to, .. } => format!("Fill {to}"),
        command => format!("{command:?}"),
    }
}

impl Transport {
    /// Greets warpstep on a new connection, and returns its reply too.
    pub fn open(socket: UnixStream) -> io::Result<(Transport, DeviceSetup)> {
        wire::write(&socket, &AgentRequest::Ask(0, AgentQuery::Hello))?;
        let setup = wire::read(&wire::read::<Reply>(&socket)?.value[..])?;
        tracing::debug!("connected to the virtual GPU: {setup:?}");
        Ok((
            Transport { socket, writing: Mutex::default(), replies: Mutex::default(), reply_arrived: Condvar::new() },
            setup,
        ))
    }

    /// Returns without waiting for the request to be served.
    pub fn send(&self, request: AgentRequest) {
        tracing::debug!("sending {}", describe(&request));
        let _writing = lock(&self.writing);
        wire::write(&self.socket, &request).unwrap_or_else(|error| connection_lost(error));
    }

    /// Sends a query, and returns the ticket for its reply.
    pub fn ask(&self, query: AgentQuery) -> u64 {
        let ticket = {
            let replies = &mut lock(&self.replies);
            replies.last_ticket += 1;
            replies.last_ticket
        };
        self.send(AgentRequest::Ask(ticket, query));
        ticket
    }

    /// `T` must be the type of reply that the query documents.
    pub fn reply<T: DeserializeOwned>(&self, ticket: u64) -> T {
        let mut replies = lock(&self.replies);
        loop {
            if let Some(index) = replies.arrived.iter().position(|reply| reply.ticket == ticket) {
                let value = replies.arrived.swap_remove(index).value;
                return wire::read(&value[..]).unwrap_or_else(|error| connection_lost(error));
            }
            if std::mem::replace(&mut replies.has_reader, true) {
                replies.followers += 1;
                replies = self.reply_arrived.wait(replies).unwrap_or_else(PoisonError::into_inner);
                replies.followers -= 1;
                continue;
            }
            drop(replies);
            let reply = wire::read(&self.socket).unwrap_or_else(|error| connection_lost(error));
            replies = lock(&self.replies);
            replies.arrived.push(reply);
            replies.has_reader = false;
            if replies.followers > 0 {
                self.reply_arrived.notify_all();
            }
        }
    }

    pub fn query<T: DeserializeOwned>(&self, query: AgentQuery) -> T {
        self.reply(self.ask(query))
    }
}
