//! Looks through the requests that a process has already sent, for its wait for the launch that has just begun.

use super::client::ClientProcess;
use std::time::{Duration, Instant};
use warpstep_agent_protocol::{AgentQuery, AgentRequest, DeviceCommand, HostEvent, StreamId, StreamWork, WaitTarget};

/// How long to wait for the host to show what it does next.
const PATIENCE: Duration = Duration::from_millis(2);

/// Whether a request waits for a stream, or with `None`, whether it leaves that open and starts nothing beside the stream.
fn waits_for(request: &AgentRequest, stream: StreamId) -> Option<bool> {
    use DeviceCommand::{Allocate, Instantiate, LoadModule};
    match request {
        AgentRequest::Ask(_, AgentQuery::Wait(target)) => Some(match *target {
            WaitTarget::Device(device) => device == stream.device,
            WaitTarget::Stream(own) => own == stream,
            WaitTarget::Event(_) => false,
        }),
        AgentRequest::Ask(_, AgentQuery::Transfer(transfer)) => {
            Some(transfer.stream == stream && transfer.to.is_none() && !transfer.is_asynchronous)
        }
        AgentRequest::Submit(own, StreamWork::Command(_) | StreamWork::RecordEvent(_)) if *own == stream => None,
        AgentRequest::Host(
            HostEvent::NewCall(_) | HostEvent::Called(_) | HostEvent::LookedAtError | HostEvent::Pool(_),
        )
        | AgentRequest::Do(Allocate { .. } | Instantiate { .. } | LoadModule { .. }) => None,
        _ => Some(false),
    }
}

impl ClientProcess {
    /// Whether the host is sure to wait for the work so far of a stream, before it starts any that need not follow that.
    pub fn is_awaited_next(&mut self, stream: StreamId) -> bool {
        if self.shared.is_used() || self.queues.iter().any(|(own, queue)| own != stream || queue.len() > 1) {
            return false;
        }
        let began = Instant::now();
        let mut seen = 0;
        let mut last_event = None;
        loop {
            for request in self.requests.range(seen..) {
                match *request {
                    AgentRequest::Submit(own, StreamWork::RecordEvent(event)) if own == stream => {
                        last_event = Some(event)
                    }
                    AgentRequest::Ask(_, AgentQuery::Wait(WaitTarget::Event(event))) => {
                        return last_event == Some(event);
                    }
                    _ if let Some(waits) = waits_for(request, stream) => return waits,
                    _ => {}
                }
            }
            seen = self.requests.len();
            let left = PATIENCE.checked_sub(began.elapsed()).filter(|_| !self.has_hung_up && !self.is_full());
            let (Some(socket), Some(left)) = (&self.socket, left) else { return false };
            warpstep_system::sockets::is_readable(socket, left);
            self.receive();
        }
    }
}
