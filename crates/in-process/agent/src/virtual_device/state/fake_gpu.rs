//! A stand-in for warpstep, for unit tests of the state. It has two devices, executes nothing, and never fails.

use super::CudaState;
use crate::virtual_device::transport::Transport;
use std::os::unix::net::UnixStream;
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{Command, Outcome, Question, Request, Welcome, wire};

fn serve(socket: UnixStream) -> Vec<Command> {
    let setup = Welcome { devices: 2, arch: None, arena_path: String::new(), wants_host_events: false };
    let mut commands = Vec::new();
    while let Ok(request) = wire::read(&socket) {
        match request {
            Request::Do(command) => commands.push(command),
            Request::Ask(Question::Hello) => wire::write(&socket, &setup).unwrap(),
            Request::Ask(Question::Synchronize) => wire::write(&socket, &Outcome::default()).unwrap(),
            Request::Ask(Question::Ready) => wire::write(&socket, &()).unwrap(),
            Request::Ask(query) => panic!("the fake GPU cannot answer {query:?}"),
            _ => {}
        }
    }
    commands
}

/// Runs a test on a new state, and returns the commands that it sent.
pub fn commands_of(test: impl FnOnce(&mut CudaState)) -> Vec<Command> {
    let (agent_end, gpu_end) = UnixStream::pair().unwrap();
    let gpu = std::thread::spawn(|| serve(gpu_end));
    let (transport, setup) = Transport::open(agent_end).unwrap();
    test(&mut CudaState::new(transport, &setup, Arena::create().unwrap(), true));
    gpu.join().unwrap()
}
