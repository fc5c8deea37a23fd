//! Checks what the host does. This file follows its calls, streams and allocations, and passes each event to its check.

mod copies;
mod errors;
mod leaks;
mod machine_code;
mod memory;

pub use machine_code::drops_result;
pub use memory::{HostMemoryUse, HostPages};

use crate::allocations::AllocationHistory;
use crate::checker::Checker;
use crate::order::streams::Placement;
use warpstep_agent_protocol::{DeviceCommand, HostEvent, Rows, arena};
use warpstep_interpreter::Memory;

impl Checker {
    pub(crate) fn check_host_event(&mut self, event: &HostEvent, memory: &Memory) {
        match *event {
            HostEvent::NewCall(ref call) => self.host.sites.push(call.clone()),
            HostEvent::Called(call) | HostEvent::Continues { site: call, .. } => {
                self.host.current = Some(call).filter(|&call| (call as usize) < self.host.sites.len());
                self.host.is_stream_ordered = false;
            }
            HostEvent::Enqueue(stream) => {
                self.streams.enqueue(stream);
                self.host.is_stream_ordered = true;
            }
            HostEvent::Record { event, stream } => self.streams.record_event(event, stream),
            HostEvent::Wait { stream, event } => self.streams.wait_for_event(stream, event),
            HostEvent::Awaited(awaited) => {
                self.streams.host_waited(awaited);
                self.host_memory.note_wait();
            }
            HostEvent::MayStartEarly => self.host.may_start_early = true,
            HostEvent::Shared(rows) => {
                self.global.set_written(rows.address..rows.address + rows.width, true);
                self.report.borrow_mut().add_gap(
                    "in memory that processes share, races between them and uninitialised reads are not looked for",
                );
            }
            HostEvent::Operation(ref operation) => self.check_served_operation(operation, memory),
            HostEvent::Test(ref name) => self.test = name.as_deref().map(Into::into),
            HostEvent::SawValue(rows) => self.follow_writers_of(rows.address),
            HostEvent::Upload(to) => self.check_transfer(Some(to), None, memory),
            HostEvent::Download(from) => self.check_transfer(None, Some(from), memory),
            HostEvent::Failed { status, ref attempt } => self.check_failed_call(status, attempt.as_ref(), memory),
            HostEvent::Frame(ref event) => {
                self.pixels.follow(event, memory);
                self.unordered.follow(event);
            }
            HostEvent::LookedAtError => self.note_errors_seen(),
            HostEvent::Pool(event) => {
                // A region that a pool hands out begins uninitialised, like any device allocation.
                if let Some(bytes) = self.allocations.change_pool(event)
                    && arena::DEVICE.contains(&bytes.start)
                    && !bytes.is_empty()
                {
                    self.global.set_written(bytes, false);
                }
            }
        }
    }

    pub(crate) fn check_command(&mut self, command: &DeviceCommand, memory: &Memory) {
        match *command {
            DeviceCommand::Allocate { address, allocation } => {
                let history = AllocationHistory { allocation, allocated_by: self.host.current, freed_by: None };
                self.allocations.live.insert(address, history);
                if self.host.is_stream_ordered && self.launch.is_none() {
                    let operation = self.begin_operation(None, Placement::default());
                    self.stream_allocations.insert(operation.first_actor, address..address + allocation.size);
                }
            }
            DeviceCommand::Free { address } => self.check_free(address, memory),
            _ if let (Some(to), from) = command.written_and_read() => self.check_copy(Some(to), from, memory),
            _ => {}
        }
    }

    fn check_free(&mut self, address: u64, memory: &Memory) {
        let Some(history) = self.allocations.free(address, self.host.current) else { return };
        self.measure_shadow();
        if self.host.is_stream_ordered && self.launch.is_none() {
            self.check_stream_ordered_free(Rows::single(address, history.allocation.size), memory);
        } else {
            self.check_free_by_reset(history);
        }
        self.forget_allocation(address, memory);
    }
}
