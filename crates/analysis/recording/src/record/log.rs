//! Records all that a process does to the virtual GPU.

use super::Recorder;
use crate::file::{Launch, PIECE, Record, Role};
use std::sync::Arc;
use warpstep_agent_protocol::capture::Shape;
use warpstep_agent_protocol::{self as commands, Call, Command, Ending, HostEvent};
use warpstep_virtual_gpu::{Machine, PAGE, Seen, Tap};

pub struct Log {
    recorder: Arc<Recorder>,
    process: u32,
    launches: u64,
    running: Option<Launch>,
}

pub fn kernel_name(launch: &commands::Launch, machine: &Machine) -> Option<String> {
    Some(machine.module(launch.module)?.0.functions.get(launch.kernel as usize)?.name.clone())
}

pub fn shape_of(launch: &commands::Launch) -> Shape {
    let commands::Launch { grid, block, cluster, dynamic_shared, workspace, .. } = *launch;
    Shape { grid, block, cluster, dynamic_shared, is_cooperative: workspace != 0 }
}

impl Log {
    pub fn new(recorder: Arc<Recorder>) -> Log {
        Log { process: recorder.new_process(), recorder, launches: 0, running: None }
    }

    fn write_results(&self, machine: &Machine) {
        let mut sink = self.recorder.sink();
        let mut page = [0; PAGE as usize];
        let mut start = 0;
        let mut run = Vec::new();
        for (address, old) in machine.memory.take_changes() {
            machine.memory.read(address, &mut page);
            if page == *old.as_deref().unwrap_or(&[0; PAGE as usize]) {
                continue;
            }
            if address != start + run.len() as u64 || run.len() == PIECE {
                sink.memory(self.process, Role::Result, start, &std::mem::take(&mut run));
                start = address;
            }
            run.extend(page);
        }
        sink.memory(self.process, Role::Result, start, &run);
    }
}

impl Tap for Log {
    fn follows_all(&self) -> bool {
        true
    }

    fn see(&mut self, seen: Seen<'_>, machine: &Machine) {
        let recorder = &self.recorder;
        let process = self.process;
        let record = match seen {
            Seen::Done(Command::LoadModule { module, fatbins }) => {
                let code = machine.module(*module).map(|(code, _)| code);
                return recorder.sink().module(process, *module, fatbins, code.as_deref());
            }
            Seen::Done(Command::Write { address, bytes }) => {
                return recorder.sink().memory(process, Role::Uploaded, *address, bytes);
            }
            Seen::Done(Command::Launch(launch)) => {
                self.running = kernel_name(launch, machine).filter(|_| machine.is_running()).map(|kernel| Launch {
                    number: self.launches,
                    kernel,
                    module: launch.module,
                    device: launch.device,
                    shape: shape_of(launch),
                    workspace: launch.workspace,
                    arguments: launch.arguments.clone(),
                    ending: Ending::Unfinished,
                    captured: Vec::new(),
                });
                return;
            }
            Seen::Ended(ending) => {
                let Some(launch) = self.running.take() else { return };
                match ending {
                    Ending::Finished => self.write_results(machine),
                    _ => drop(machine.memory.take_changes()),
                }
                self.launches += 1;
                return recorder.sink().launch(process, Launch { ending, ..launch });
            }
            Seen::Uploaded(rows) => {
                let mut sink = recorder.sink();
                let mut bytes = Vec::new();
                for row in rows.starts() {
                    for at in (0..rows.width).step_by(PIECE) {
                        bytes.resize(PIECE.min((rows.width - at) as usize), 0);
                        machine.arena().read(row + at, &mut bytes);
                        sink.memory(process, Role::Uploaded, row + at, &bytes);
                    }
                }
                return;
            }
            Seen::HostWrite(address, bytes) => {
                return recorder.sink().memory(process, Role::StoredByHost, address, bytes);
            }
            Seen::Host(HostEvent::Upload(_)) => return,
            // A stack is addresses in files that a replay does not have.
            Seen::Host(HostEvent::NewCall(call)) => Record::Host(HostEvent::NewCall(Call {
                name: call.name.clone(),
                stack: Vec::new(),
                drops_result: warpstep_check::drops_result(call),
            })),
            Seen::Host(event) => Record::Host(event.clone()),
            Seen::Done(command) => Record::Command(command.clone()),
            Seen::CannotRun(text) => Record::Gap(text.into()),
        };
        recorder.sink().writer.record(process, &record);
    }
}
