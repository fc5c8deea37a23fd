//! A stand-in for warpstep, for unit tests of the state. It has two devices, executes nothing, and never fails.

use super::CudaState;
use crate::virtual_device::transport::Transport;
use std::os::unix::net::UnixStream;
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{AgentQuery, AgentRequest, DeviceCommand, DeviceSetup, SyncReply, wire};

fn serve(socket: UnixStream) -> Vec<DeviceCommand> {
    let setup = DeviceSetup { devices: 2, arch: None, arena_path: String::new(), wants_host_events: false };
    let mut commands = Vec::new();
    while let Ok(request) = wire::read(&socket) {
        match request {
            AgentRequest::Do(command) => commands.push(command),
            AgentRequest::Ask(AgentQuery::Hello) => wire::write(&socket, &setup).unwrap(),
            AgentRequest::Ask(AgentQuery::Synchronize) => wire::write(&socket, &SyncReply::default()).unwrap(),
            AgentRequest::Ask(AgentQuery::Ready) => wire::write(&socket, &()).unwrap(),
            AgentRequest::Ask(query) => panic!("the fake GPU cannot answer {query:?}"),
            _ => {}
        }
    }
    commands
}

/// Runs a test on a new state, and returns the commands that it sent.
pub fn commands_of(test: impl FnOnce(&mut CudaState)) -> Vec<DeviceCommand> {
    let (agent_end, gpu_end) = UnixStream::pair().unwrap();
    let gpu = std::thread::spawn(|| serve(gpu_end));
    let (transport, setup) = Transport::open(agent_end).unwrap();
    test(&mut CudaState::new(transport, &setup, Arena::create().unwrap(), true));
    gpu.join().unwrap()
}
