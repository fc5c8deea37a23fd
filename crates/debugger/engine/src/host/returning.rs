//! Brings the host back to the user's own code, from wherever it waits for a kernel.

use crate::data::{CodeSite, Launch, SourcePlace};
use crate::{Error, Result, Session, refuse};
use warpstep_gdb_client::Halt;
use warpstep_symbols::source::is_toolkit_header;

impl Session {
    /// The index of the innermost frame that the user has written.
    fn user_frame(&self, stack: &[CodeSite]) -> Option<usize> {
        // The stub that launches a kernel has the kernel's name and lines, and calls one of these.
        let stub = stack.iter().rposition(|site| site.function.contains("__device_stub_")).map(|callee| callee + 1);
        let is_users = |site: &CodeSite| {
            site.line.as_ref().is_some_and(|line| {
                let is_library = is_toolkit_header(&line.file) || warpstep_gdb_client::is_runtime_header(&line.file);
                !is_library && self.source(&line.file).is_ok()
            })
        };
        (stub.map_or(0, |stub| stub + 1)..stack.len()).find(|&index| is_users(&stack[index]))
    }

    /// Sets the host going until the call in which it waits has returned; the stop comes as any other does. False if
    /// there is no host code to show.
    pub(crate) fn return_to_host(&mut self, launch: &Launch) -> bool {
        let callers = self.stack_of(launch).unwrap_or_default();
        let has_lines = self.code.has_host_lines() || callers.iter().any(|caller| caller.line.is_some());
        self.host.leaves_kernel = has_lines && self.is_debugging && self.finish_waiting_call(&callers).is_ok();
        self.host.leaves_kernel
    }

    fn finish_waiting_call(&mut self, callers: &[SourcePlace]) -> Result {
        let threads = self.host_threads(true)?;
        if self.host.has_pending() {
            return Ok(());
        }
        let mut candidates = Vec::new();
        for thread in threads {
            let stack = self.innermost_sites(thread.number)?;
            let is_caller = |site: &&CodeSite| callers.iter().any(|caller| caller.function == site.function);
            let likeness = stack.iter().filter(|site| site.line.is_some()).filter(is_caller).count();
            candidates.extend(self.user_frame(&stack).map(|frame| (thread.number, frame, likeness)));
        }
        // The thread that made the launch is most likely still in the same functions.
        let Some(&(thread, frame, _)) = candidates.iter().rev().max_by_key(|(.., likeness)| likeness) else {
            return refuse("No host thread is in code with source lines.");
        };
        let gdb = self.gdb()?;
        match frame.checked_sub(1) {
            Some(callee) => {
                gdb.resume(&format!("-exec-finish --thread {thread} --frame {callee}"), true).map_err(Error)?
            }
            None => gdb.pending = Some(Halt::after_step(thread)),
        }
        Ok(())
    }
}
