//! A stand-in for warpstep, for unit tests of the state. It has two devices, executes nothing, and never fails.

use super::{CudaState, LockedState};
use crate::virtual_device::transport::Transport;
use std::os::unix::net::UnixStream;
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, DeviceCommand, DeviceSetup, Reply, StreamWork, SyncReply, wire,
};

fn serve(socket: UnixStream) -> Vec<DeviceCommand> {
    let setup = DeviceSetup {
        devices: 2,
        arch: None,
        arena_path: String::new(),
        wants_host_events: false,
        protects_pages: false,
    };
    let mut commands = Vec::new();
    while let Ok(request) = wire::read(&socket) {
        match request {
            AgentRequest::Do(command) | AgentRequest::Submit(_, StreamWork::Command(command)) => commands.push(command),
            AgentRequest::Ask(ticket, query) => {
                let value = match query {
                    AgentQuery::Hello => wire::frame(&setup),
                    AgentQuery::Wait(_) => wire::frame(&SyncReply::default()),
                    AgentQuery::Transfer(_) => wire::frame(&Some(SyncReply::default())),
                    AgentQuery::Ready => wire::frame(&()),
                    query => panic!("the fake GPU cannot answer {query:?}"),
                };
                wire::write(&socket, &Reply { ticket, value: value.unwrap().into() }).unwrap();
            }
            _ => {}
        }
    }
    commands
}

/// Runs a test on a new state, and returns the commands that it sent.
pub fn commands_of(test: impl FnOnce(&mut LockedState<'_>)) -> Vec<DeviceCommand> {
    let (agent_end, gpu_end) = UnixStream::pair().unwrap();
    let gpu = std::thread::spawn(|| serve(gpu_end));
    let (transport, setup) = Transport::open(agent_end).unwrap();
    test(&mut LockedState::new(&CudaState::new(transport, &setup, Arena::create().unwrap(), true).into()));
    gpu.join().unwrap()
}
