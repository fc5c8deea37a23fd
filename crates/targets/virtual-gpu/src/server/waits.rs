//! The host's side of streams: its waits and queries, the copies and operations that it makes itself, and host functions.

use super::ProcessEvent;
use super::client::ClientProcess;
use super::queues::{ApiCall, QueuePosition, QueuedWork};
use crate::timeline::ActionError;
use rustc_hash::FxHashMap;
use std::time::{Duration, Instant};
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, HostEvent, ServedOperation, StreamId, StreamWork, SyncReply, Transfer, WaitTarget,
};

/// The first query this soon after a submission is told "not ready", as it would be on hardware. So a program that does
/// not look at the answer is never ordered by luck.
const FRESH: Duration = Duration::from_millis(100);

struct HostWait {
    ticket: u64,
    target: WaitTarget,
    positions: Vec<QueuePosition>,
    call: ApiCall,
}

#[derive(Default)]
pub struct HostWaits {
    waits: Vec<HostWait>,
    /// How many threads wait for the turn of a transfer.
    queued_transfers: usize,
    /// How many of those are the agent's own, so that the program does not wait.
    put_off_transfers: usize,
    /// The stream in which the agent is copying.
    pub transfer: Option<StreamId>,
    /// The ticket of the thread that is ready to call a host function.
    pub function_caller: Option<u64>,
    /// The stream whose host function is running.
    function_stream: Option<StreamId>,
    /// When each stream and event got work that the host has not waited for or asked about.
    fresh: FxHashMap<WaitTarget, Instant>,
    last_failed_query: Option<Instant>,
}

impl HostWaits {
    pub fn is_waiting(&self) -> bool {
        !self.waits.is_empty() || self.queued_transfers > self.put_off_transfers
    }

    pub fn is_polling(&self) -> bool {
        self.last_failed_query.is_some_and(|time| time.elapsed() < Duration::from_secs(1))
    }

    pub fn runs_function(&self) -> bool {
        self.function_stream.is_some()
    }

    pub fn waiting_threads(&self) -> usize {
        self.waits.len() + self.queued_transfers + usize::from(self.function_caller.is_some())
    }
}

impl ClientProcess {
    pub fn submit(&mut self, stream: StreamId, work: StreamWork) {
        let now = Instant::now();
        self.waits.fresh.insert(WaitTarget::Stream(stream), now);
        if let StreamWork::RecordEvent(event) = work {
            self.waits.fresh.insert(WaitTarget::Event(event), now);
        }
        self.queues.submit(stream, QueuedWork::Plain(work), self.latest_call);
    }

    pub fn destroy_event(&mut self, event: u64) {
        self.waits.fresh.remove(&WaitTarget::Event(event));
        self.queues.destroy_event(event);
    }

    fn take_outcome(&mut self) -> SyncReply {
        std::mem::take(&mut self.timeline.machine.outcome)
    }

    fn as_observers_know_it(&self, target: WaitTarget) -> WaitTarget {
        if let WaitTarget::Event(event) = target { WaitTarget::Event(self.queues.name_of(event)) } else { target }
    }

    fn note_wait(&mut self, target: WaitTarget) {
        self.waits.fresh = FxHashMap::default();
        self.report(&HostEvent::Awaited(target));
    }

    pub fn begin_wait(&mut self, ticket: u64, target: WaitTarget) {
        let positions = self.queues.positions_of(target);
        let target = self.as_observers_know_it(target);
        self.waits.waits.push(HostWait { ticket, target, positions, call: self.latest_call });
    }

    pub fn end_waits(&mut self) {
        while let Some(index) = self.waits.waits.iter().position(|wait| self.queues.have_ended(&wait.positions)) {
            let wait = self.waits.waits.remove(index);
            self.enter_call(wait.call);
            self.note_wait(wait.target);
            let outcome = self.take_outcome();
            self.reply(wait.ticket, &outcome);
        }
    }

    /// Only an answer of "ready" orders anything.
    pub fn answer_query(&mut self, ticket: u64, target: WaitTarget) {
        let is_fresh = self.waits.fresh.remove(&target).is_some_and(|since| since.elapsed() < FRESH);
        let is_ready = !is_fresh && self.queues.have_ended(&self.queues.positions_of(target));
        match is_ready {
            true => self.note_wait(self.as_observers_know_it(target)),
            false => self.waits.last_failed_query = Some(Instant::now()),
        }
        let outcome = is_ready.then(|| self.take_outcome());
        self.reply(ticket, &outcome);
    }

    /// Tells the host that a long kernel has not ended, if a query about that is next.
    pub fn answer_early_query(&mut self) {
        let is_call = |request: &AgentRequest| {
            matches!(request, AgentRequest::Host(HostEvent::NewCall(_) | HostEvent::Called(_)))
        };
        let Some(index) =
            self.requests.iter().position(|request| !is_call(request) && !matches!(request, AgentRequest::Submit(..)))
        else {
            return;
        };
        let AgentRequest::Ask(ticket, AgentQuery::Query(target)) = self.requests[index] else { return };
        let is_behind_kernel = |request: &AgentRequest| match *request {
            AgentRequest::Submit(stream, StreamWork::RecordEvent(event)) if target == WaitTarget::Event(event) => {
                Some(self.turns.running.is_some_and(|launch| launch.stream == stream))
            }
            _ => None,
        };
        let is_known_busy = self.requests.range(..index).rev().find_map(is_behind_kernel);
        if is_known_busy.unwrap_or_else(|| !self.queues.have_ended(&self.queues.positions_of(target))) {
            self.requests.remove(index);
            self.reply(ticket, &None::<SyncReply>);
        }
    }

    pub fn queue_transfer(&mut self, ticket: u64, transfer: Transfer) {
        if transfer.can_be_staged && !self.queues.positions_of(WaitTarget::Stream(transfer.stream)).is_empty() {
            return self.reply(ticket, &None::<SyncReply>);
        }
        self.waits.queued_transfers += 1;
        self.waits.put_off_transfers += usize::from(transfer.is_put_off());
        self.queues.submit(transfer.stream, QueuedWork::Transfer(ticket, transfer), self.latest_call);
    }

    /// CUDA may only stage an upload and return, so that is no wait of the host's.
    pub fn allow_transfer(&mut self, ticket: u64, transfer: Transfer) -> Result<(), ActionError> {
        let Transfer { stream, to, from, is_asynchronous, registered, .. } = transfer;
        self.waits.put_off_transfers -= usize::from(transfer.is_put_off());
        self.waits.queued_transfers -= 1;
        self.waits.transfer = Some(stream);
        let event = to.map(HostEvent::Upload).or(from.map(HostEvent::Download));
        if let Some(end) = registered.filter(|_| event.is_some()) {
            self.timeline.machine.notify(|observer, _| observer.registered_end(end));
        }
        let result = event.map_or(Ok(None), |event| self.handle_host_event(&event));
        if to.is_none() && !is_asynchronous {
            self.note_wait(WaitTarget::Stream(stream));
        }
        let outcome = self.take_outcome();
        self.reply(ticket, &Some(outcome));
        result.map(drop)
    }

    pub fn queue_operation(&mut self, ticket: u64, stream: StreamId, operation: ServedOperation) {
        self.waits.queued_transfers += 1;
        self.waits.fresh.insert(WaitTarget::Stream(stream), Instant::now());
        self.queues.submit(stream, QueuedWork::Operation(ticket, operation), self.latest_call);
    }

    /// A real GPU would do this work, so the host's wait for its turn orders nothing.
    pub fn allow_operation(
        &mut self,
        ticket: u64,
        stream: StreamId,
        operation: ServedOperation,
    ) -> Result<(), ActionError> {
        self.waits.queued_transfers -= 1;
        self.waits.transfer = Some(stream);
        let result = self.handle_host_event(&HostEvent::Operation(operation));
        let outcome = self.take_outcome();
        self.reply(ticket, &outcome);
        result.map(drop)
    }

    pub fn end_transfer(&mut self) {
        self.timeline.end_transfer().into_iter().for_each(|rows| self.notify_listener(ProcessEvent::Uploaded(rows)));
        self.waits.transfer.take().into_iter().for_each(|stream| self.queues.end(stream));
    }

    pub fn call_host_function(&mut self, stream: StreamId, function: u64) {
        self.waits.function_stream = Some(stream);
        let outcome = self.take_outcome();
        self.waits.function_caller.take().into_iter().for_each(|ticket| self.reply(ticket, &(function, &outcome)));
    }

    pub fn end_host_function(&mut self) {
        self.waits.function_stream.take().into_iter().for_each(|stream| self.queues.end(stream));
    }

    /// Lets the streams go on without what a process that is gone was to do in them.
    pub fn abandon_host_work(&mut self) {
        if self.waits.transfer.is_some() {
            self.end_transfer();
        }
        self.end_host_function();
    }
}
