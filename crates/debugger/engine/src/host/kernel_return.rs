//! After a step has left a kernel, runs the host from the call in which it waits back to the user's own code.

use super::{HostContext, HostDebugger};
use crate::code::read_source;
use crate::error::{Error, Result, refuse};
use warpstep_gdb_client::{GdbStop, is_runtime_header};
use warpstep_gpu_interface::{ActiveLaunch, FindingFrame};
use warpstep_protocol::CodeSite;
use warpstep_symbols::source::is_toolkit_header;

/// Returns the index of the innermost frame that the user has written.
pub(super) fn user_frame(stack: &[CodeSite]) -> Option<usize> {
    // The stub that launches a kernel has the kernel's name and lines, and calls a function with this prefix.
    let stub = stack.iter().rposition(|site| site.function.contains("__device_stub_")).map(|callee| callee + 1);
    let is_user_code = |site: &CodeSite| {
        site.line.as_ref().is_some_and(|line| {
            !is_toolkit_header(&line.file) && !is_runtime_header(&line.file) && read_source(&line.file).is_ok()
        })
    };
    (stub.map_or(0, |stub| stub + 1)..stack.len()).find(|&index| is_user_code(&stack[index]))
}

impl HostDebugger {
    /// Lets the host run until the call in which it waits for a launch has returned. That is reported like any other
    /// halt of the host. Returns false if there is no host code to show.
    pub fn begin_return_from(&mut self, context: HostContext<'_>, launch: &ActiveLaunch) -> bool {
        let callers = self.launch_stack(context, launch).unwrap_or_default();
        let has_lines = context.code.has_host_lines() || callers.iter().any(|caller| caller.line.is_some());
        self.is_leaving_kernel =
            has_lines && context.is_debugging && self.finish_waiting_call(context, &callers).is_ok();
        self.is_leaving_kernel
    }

    fn finish_waiting_call(&mut self, context: HostContext<'_>, callers: &[FindingFrame]) -> Result {
        self.attach_gdb(context)?;
        let threads = self.threads(None)?;
        if self.has_unreported_halt() {
            return Ok(());
        }
        let mut candidates = Vec::new();
        for thread in threads {
            let stack = self.innermost_sites(thread.number)?;
            let is_caller = |site: &&CodeSite| callers.iter().any(|caller| caller.function == site.function);
            let common_frames = stack.iter().filter(|site| site.line.is_some()).filter(is_caller).count();
            candidates.extend(user_frame(&stack).map(|frame| (thread.number, frame, common_frames)));
        }
        // The thread that made the launch is most likely still in the same functions.
        let Some(&(thread, frame, _)) = candidates.iter().rev().max_by_key(|(.., common_frames)| common_frames) else {
            return refuse("No host thread is in code with source lines.");
        };
        let gdb = self.start_gdb(context)?;
        match frame.checked_sub(1) {
            Some(callee) => {
                gdb.resume(&format!("-exec-finish --thread {thread} --frame {callee}"), true).map_err(Error)?
            }
            None => gdb.pending_stop = Some(GdbStop::after_step(thread)),
        }
        Ok(())
    }
}
