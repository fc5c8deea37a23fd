//! The socket to the virtual GPU. The program cannot continue without it, so a failure here ends the program.

use crate::process::give_up;
use serde::de::DeserializeOwned;
use std::io;
use std::os::unix::net::UnixStream;
use warpstep_agent_protocol::{AgentQuery, AgentRequest, DeviceCommand, DeviceSetup, HostEvent, LaunchCommand, wire};

pub struct Transport(UnixStream);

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
        AgentRequest::Do(DeviceCommand::LoadModule { module, fatbins }) => {
            let bytes: usize = fatbins.iter().map(|fatbin| fatbin.len()).sum();
            format!("LoadModule {module}, {bytes} bytes")
        }
        AgentRequest::Do(DeviceCommand::Launch(LaunchCommand {
            module,
            device,
            kernel,
            grid,
            block,
            dynamic_shared,
            ..
        })) => format!(
            "Launch kernel {kernel} of module {module} on device {device}, <<<{grid:?}, {block:?}, {dynamic_shared}>>>"
        ),
        AgentRequest::Do(DeviceCommand::Allocate { address, allocation }) => {
            format!("Allocate {address:#x}, {allocation:?}")
        }
        AgentRequest::Do(DeviceCommand::Free { address }) => format!("Free {address:#x}"),
        AgentRequest::Do(DeviceCommand::Copy { to, from }) => format!("Copy from {from} to {to}"),
        AgentRequest::Do(DeviceCommand::Fill { to, .. } | DeviceCommand::Repeat { to, .. }) => format!("Fill {to}"),
        AgentRequest::Do(command) => format!("{command:?}"),
        AgentRequest::Host(HostEvent::NewCall(call)) => format!("a new call site of {}", call.name),
        other => format!("{other:?}"),
    }
}

impl Transport {
    /// Greets warpstep on a new connection, and returns its reply too.
    pub fn open(socket: UnixStream) -> io::Result<(Transport, DeviceSetup)> {
        wire::write(&socket, &AgentRequest::Ask(AgentQuery::Hello))?;
        let setup = wire::read(&socket)?;
        tracing::debug!("connected to the virtual GPU: {setup:?}");
        Ok((Transport(socket), setup))
    }

    /// Returns without waiting for the request to be served.
    pub fn send(&self, request: AgentRequest) {
        tracing::debug!("sending {}", describe(&request));
        wire::write(&self.0, &request).unwrap_or_else(|error| connection_lost(error));
    }

    /// `T` must be the type of reply that the query documents.
    pub fn query<T: DeserializeOwned>(&self, query: AgentQuery) -> T {
        self.send(AgentRequest::Ask(query));
        wire::read(&self.0).unwrap_or_else(|error| connection_lost(error))
    }
}
