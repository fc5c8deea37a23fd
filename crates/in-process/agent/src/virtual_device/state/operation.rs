//! Gives served operations their turns in their streams. The calling thread computes each itself.

use super::thread::HAS_TURN;
use super::{CudaState, LockedState};
use crate::interpose::current_call;
use crate::process::CudaResult;
use std::sync::Arc;
use warpstep_agent_protocol::arena::Arena;
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, CudaError, FailedOperation, ServedOperation, StreamId, WaitTarget,
};

/// An error says what is wrong with the data.
type Compute = dyn Fn(&Arena) -> Result<(), String> + Send + Sync;

/// A served operation with all that is needed to compute it, which a graph may do again and again.
#[derive(Clone)]
pub struct Computation {
    pub name: &'static str,
    pub operation: ServedOperation,
    pub compute: Arc<Compute>,
}

impl CudaState {
    pub fn end_operation(&mut self) {
        if HAS_TURN.take() {
            self.transport.send(AgentRequest::Transferred);
        }
    }

    /// Fails the current call. A library's status is often ignored, so the user is told too.
    pub fn refuse_argument(&mut self, problem: String) -> CudaResult {
        self.tell_of_failure(&problem);
        self.fail(FailedOperation::Argument(problem), CudaError::InvalidValue)
    }

    fn tell_of_failure(&mut self, problem: &str) {
        self.show_once(AgentRequest::Notice, format!("{} fails: {problem}", super::host_events::call_name()));
    }

    fn check_operands(&mut self, operation: &ServedOperation) -> CudaResult {
        for operand in &operation.operands {
            let Some(extent) = operand.extent() else {
                return self.fail(FailedOperation::Access(operand.rows), CudaError::InvalidValue);
            };
            self.check_rows(extent, true)
                .inspect_err(|_| self.tell_of_failure("an array is not within one allocation of the device"))?;
        }
        Ok(())
    }
}

impl LockedState<'_> {
    /// Returns once the operation may use its memory. [`CudaState::end_operation`] must follow.
    pub fn begin_operation(&mut self, stream: StreamId, operation: ServedOperation) -> CudaResult {
        self.check_operands(&operation)?;
        if self.wants_host_events() || self.sharing.is_used() {
            let reply = self.ask(AgentQuery::Operation(stream, operation), |reply| reply);
            HAS_TURN.set(true);
            return self.accept(reply).inspect_err(|_| self.end_operation());
        }
        // Nobody needs to know of it, so it only has to follow the work of its stream, if there is any.
        let is_tied = |other: &StreamId| {
            other.device == stream.device
                && other.is_blocking
                && stream.is_blocking
                && other.handle.min(stream.handle) == 0
        };
        let is_busy = self.busy_streams.extract_if(.., |other| *other == stream || is_tied(other)).count() > 0;
        let is_of_graph = !stream.is_blocking && !self.streams.contains_key(&stream.handle);
        if is_busy || is_of_graph { self.wait_for(WaitTarget::Stream(stream)) } else { Ok(()) }
    }

    pub(super) fn compute(&mut self, stream: StreamId, computation: Computation) -> CudaResult {
        let call = current_call::name();
        // In a graph, the operation keeps the name of the call that was captured.
        if call.source_name() != computation.name {
            current_call::enter(current_call::CallName::intern(computation.name));
        }
        let arena = self.arena.clone();
        let result = self.begin_operation(stream, computation.operation);
        let result = result.map(|()| self.unlocked(|| (computation.compute)(&arena)));
        self.end_operation();
        let result = result.and_then(|computed| computed.or_else(|problem| self.refuse_argument(problem)));
        if result.is_ok() {
            current_call::enter(call);
        }
        result
    }
}
