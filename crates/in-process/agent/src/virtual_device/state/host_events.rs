//! Reports what the host code does, and from where, if a debugger or a checker wants to know.

use super::CudaState;
use crate::interpose::current_call;
use crate::process::{CudaResult, c_library, loaded_files};
use crate::timeline;
use std::collections::BTreeMap;
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, ApiCallSite, CudaError, FailedOperation, HostEvent, ReturnAddress,
};

/// The number of each call site that has been reported, by the API function's name and the stack.
pub type CallSites = BTreeMap<(&'static str, Vec<u64>), u32>;

pub fn describe_call_site(stack: &[u64]) -> ApiCallSite {
    let files = loaded_files();
    let outside_agent = stack.iter().filter_map(|&address| {
        let file = files.iter().find(|file| file.contains(address) && !file.is_agent())?;
        Some(ReturnAddress { file: file.full_path().to_string_lossy().into(), address: address - file.bias })
    });
    ApiCallSite { name: current_call::name().source_name().into(), stack: outside_agent.collect(), drops_result: false }
}

impl CudaState {
    fn wants_host_events(&self) -> bool {
        self.call_sites.is_some()
    }

    pub fn report(&mut self, event: impl FnOnce(&CudaState) -> HostEvent) {
        if self.wants_host_events() {
            self.report_call_site();
            self.transport.send(AgentRequest::Host(event(self)));
        }
    }

    /// Reports where the current API call comes from, once for each call.
    pub(super) fn report_call_site(&mut self) {
        let Some(sites) = self.call_sites.as_mut().filter(|_| current_call::mark_reported()) else { return };
        timeline::correlate_call();
        let next = sites.len() as u32;
        let number = *sites.entry((current_call::name().0, c_library::backtrace())).or_insert_with_key(|(_, stack)| {
            self.transport.send(AgentRequest::Host(HostEvent::NewCall(describe_call_site(stack))));
            next
        });
        self.transport.send(AgentRequest::Host(HostEvent::Called(number)));
    }

    /// Fails the current call, and notes what it was trying to do so that the user can be told.
    pub fn fail<T>(&mut self, operation: FailedOperation, error: CudaError) -> CudaResult<T> {
        self.failed_operation = Some(operation);
        Err(error)
    }

    /// Reports the error of the call that is ending, if it has one, and waits in case a debugger stops at it.
    pub(super) fn report_failure(&mut self, error: Option<CudaError>) {
        let attempt = self.failed_operation.take();
        let Some(status) = error.filter(|&error| error != CudaError::NotReady) else { return };
        // warpstep knows of a kernel's failure already.
        if self.wants_host_events() && self.device().failure != Some(status) {
            self.report(|_| HostEvent::Failed { status, attempt });
            self.transport.query::<()>(AgentQuery::Ready);
        }
    }
}
