//! Describes what the streams hold, for `info cuda streams`.

use super::client::ClientProcess;
use super::queues::{ApiCall, QueueItem, QueuedWork};
use crate::machine::Machine;
use warpstep_agent_protocol::{AgentQuery, AgentRequest, DeviceCommand, StreamWork};
use warpstep_gpu_interface::{QueuedOperation, StreamOperation};

fn describe(machine: &Machine, item: &QueueItem) -> StreamOperation {
    let work = match &item.work {
        QueuedWork::Transfer(..) => return StreamOperation::Copy,
        QueuedWork::Operation(..) => return StreamOperation::Served,
        QueuedWork::Plain(work) => work,
    };
    match work {
        StreamWork::Command(DeviceCommand::Launch(launch)) | StreamWork::EarlyLaunch(launch) => {
            let module = machine.module_description(launch.module);
            let name = module.and_then(|(module, _)| Some(module.functions.get(launch.kernel as usize)?.name.clone()));
            StreamOperation::Kernel(name.unwrap_or_default())
        }
        StreamWork::Command(DeviceCommand::Allocate { .. }) => StreamOperation::Allocate,
        StreamWork::Command(DeviceCommand::Free { .. }) => StreamOperation::Free,
        StreamWork::Command(DeviceCommand::Fill { .. } | DeviceCommand::Repeat { .. }) => StreamOperation::Fill,
        StreamWork::Command(_) => StreamOperation::Copy,
        StreamWork::RecordEvent(_) => StreamOperation::RecordEvent,
        StreamWork::WaitEvent(_) => StreamOperation::WaitForEvent,
        StreamWork::WaitValue(_) => StreamOperation::WaitForValue,
        StreamWork::HostFunction(_) => StreamOperation::HostFunction,
    }
}

impl ClientProcess {
    /// All work that has been submitted and has not ended, by stream.
    pub fn list_queues(&mut self) -> Vec<QueuedOperation> {
        self.receive();
        // Taking the requests in would change the schedule, so they go into a copy of the queues.
        let mut queues = self.queues.clone();
        for request in &self.requests {
            match *request {
                AgentRequest::Submit(stream, ref work) => {
                    queues.submit(stream, QueuedWork::Plain(work.clone()), ApiCall::default())
                }
                AgentRequest::Ask(ticket, AgentQuery::Transfer(transfer)) => {
                    queues.submit(transfer.stream, QueuedWork::Transfer(ticket, transfer), ApiCall::default())
                }
                AgentRequest::Ask(ticket, AgentQuery::Operation(stream, ref operation)) => {
                    queues.submit(stream, QueuedWork::Operation(ticket, operation.clone()), ApiCall::default())
                }
                _ => {}
            }
        }
        let items = queues.iter().flat_map(|(stream, queue)| queue.iter().map(move |item| (stream, item)));
        let list = items.map(|(stream, item)| {
            let pending = item.after.iter().filter(|&&position| !queues.has_ended(position));
            QueuedOperation {
                device: stream.device,
                stream: stream.handle,
                operation: describe(&self.timeline.machine, item),
                has_started: item.has_started,
                waits_for: pending.map(|position| position.stream.handle).collect(),
            }
        });
        list.collect()
    }
}
