//! Reports what the host code does, and from where, if a debugger or a checker wants to know.

use super::CudaState;
use crate::interpose::current_call;
use crate::process::{CudaResult, c_library, loaded_files, lock};
use crate::{python, timeline};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex};
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, ApiCallSite, CudaError, FailedOperation, HostEvent, ReturnAddress, python_stack,
};

/// A call's name, its native stack and its Python stack.
type CallSiteKey = (String, Vec<u64>, Vec<u8>);
/// The number of each call site that has been reported.
pub type CallSites = BTreeMap<CallSiteKey, u32>;

thread_local! {
    /// While this is set, the thread's calls are reported under this name, which says more than their own.
    pub static CALL_LABEL: Cell<Option<&'static str>> = const { Cell::new(None) };
}

/// The test that the process is running. A child of pytest begins in its parent's.
pub static CURRENT_TEST: LazyLock<Mutex<Option<String>>> = LazyLock::new(|| {
    let phase = std::env::var("PYTEST_CURRENT_TEST").ok();
    phase.and_then(|phase| Some(phase.rsplit_once(" (")?.0.to_string())).into()
});

pub(super) fn call_name() -> &'static str {
    CALL_LABEL.get().unwrap_or_else(|| current_call::name().source_name())
}

pub fn describe_call_site(stack: &[u64]) -> ApiCallSite {
    let files = loaded_files();
    let outside_agent = stack.iter().filter_map(|&address| {
        let file = files.iter().find(|file| file.contains(address) && !file.is_agent())?;
        Some((file.full_path().to_string_lossy().into(), address - file.bias))
    });
    let frames = python::with_stack(|python| python_stack::splice(outside_agent, python));
    let stack = frames.into_iter().map(|(file, address)| ReturnAddress { file, address }).collect();
    ApiCallSite { name: call_name().into(), stack, drops_result: false }
}

impl CudaState {
    pub fn wants_host_events(&self) -> bool {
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
        if !self.wants_host_events() || !current_call::mark_reported() {
            return;
        }
        timeline::correlate_call();
        let test = lock(&CURRENT_TEST);
        if *test != self.reported_test {
            self.reported_test.clone_from(&test);
            self.transport.send(AgentRequest::Host(HostEvent::Test(test.clone())));
        }
        drop(test);
        // A labelled call comes straight from the Python package, so its native frames would all be dropped.
        let native = if CALL_LABEL.get().is_some() { Vec::new() } else { c_library::backtrace() };
        let key = (call_name().to_string(), native, python::with_stack(<[u8]>::to_vec));
        self.report_call(key, |(_, stack, _)| describe_call_site(stack));
    }

    /// Makes the current call count as one that the program made earlier, whose work is done only now.
    pub fn report_earlier_call(&mut self, site: &ApiCallSite) {
        if self.wants_host_events() && current_call::mark_reported() {
            let key = (site.name.clone(), Vec::new(), postcard::to_stdvec(&site.stack).unwrap_or_default());
            self.report_call(key, |_| site.clone());
        }
    }

    /// Reports a call by the number of its site, which is described only when it is first seen.
    fn report_call(&mut self, key: CallSiteKey, describe: impl FnOnce(&CallSiteKey) -> ApiCallSite) {
        let Some(sites) = &mut self.call_sites else { return };
        let next = sites.len() as u32;
        let number = *sites.entry(key).or_insert_with_key(|key| {
            self.transport.send(AgentRequest::Host(HostEvent::NewCall(describe(key))));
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
