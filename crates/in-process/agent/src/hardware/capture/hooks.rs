//! What capturing does before and after each driver call that it follows.

use super::calls::{CallKind, DriverCall};
use super::launch::{Capturer, LaunchInProgress};
use crate::interpose::wrap::CallOriginal;
use crate::process::{connection, give_up, lock};
use crate::timeline;
use std::cell::Cell;
use std::io;
use std::mem::ManuallyDrop;
use std::sync::{LazyLock, Mutex, MutexGuard};
use warpstep_agent_protocol::capture::{CAPTURE_VARIABLE, NO_TEXTURES};

type CapturerGuard = MutexGuard<'static, Capturer>;

thread_local! {
    /// The agent's own calls to the driver reach the hooks too, and must be ignored.
    static IS_IN_HOOK: Cell<bool> = const { Cell::new(false) };
    /// The lock is held across a picked launch, so that other threads launch and free nothing meanwhile.
    static LAUNCHING: Cell<Option<(ManuallyDrop<CapturerGuard>, LaunchInProgress)>> = const { Cell::new(None) };
}

/// Whether this thread's current call to the driver is the agent's, and not the program's.
pub fn is_calling_driver() -> bool {
    IS_IN_HOOK.get()
}

fn or_give_up<T>(result: io::Result<T>) -> T {
    result.unwrap_or_else(|_| give_up("the recorder has gone away, so the program ends here"))
}

fn capturer() -> CapturerGuard {
    static CAPTURER: LazyLock<Mutex<Capturer>> =
        LazyLock::new(|| or_give_up(connection::connect_to(CAPTURE_VARIABLE).and_then(Capturer::new)).into());
    lock(&CAPTURER)
}

/// Runs a hook, unless this call to the driver comes from within a hook or a picked launch.
fn unless_nested(kind: CallKind, hook: impl FnOnce() -> io::Result<()>) {
    let launching = LAUNCHING.take();
    let is_within_launch = launching.is_some() && !kind.is_launch();
    LAUNCHING.set(launching);
    if !is_within_launch && !IS_IN_HOOK.replace(true) {
        or_give_up(hook());
        IS_IN_HOOK.set(false);
    }
}

/// `correlation` is CUPTI's id for the call, or 0.
pub fn before(call: &DriverCall, correlation: u32) {
    unless_nested(call.kind(), || {
        let mut capturer = capturer();
        capturer.resources.apply(call.change_before());
        if call.kind() == CallKind::DestroyContext {
            capturer.note_context_destroyed();
        }
        let Some(launch) = call.launch() else { return Ok(()) };
        let in_progress = capturer.with_relaxed_capture_mode(|capturer| {
            let number = capturer.pick(launch, correlation)?;
            let _span = number.map(|_| timeline::time_capture(correlation));
            let in_progress = number.map(|number| capturer.begin(launch, number)).transpose()?.flatten();
            capturer.keep_form_of_graph(launch);
            io::Result::Ok(in_progress)
        })?;
        LAUNCHING.set(in_progress.map(|in_progress| (ManuallyDrop::new(capturer), in_progress)));
        Ok(())
    });
}

/// `code` is what the driver returned.
pub fn after(call: &DriverCall, code: u32, correlation: u32) {
    unless_nested(call.kind(), || {
        tracing::debug!("{} returned {code}", call.name());
        match call.kind() {
            kind if kind.is_launch() => {
                let Some((capturer, launch)) = LAUNCHING.take() else { return Ok(()) };
                let _span = timeline::time_capture(correlation);
                ManuallyDrop::into_inner(capturer).with_relaxed_capture_mode(|capturer| capturer.end(launch, code))?;
            }
            CallKind::BeginStreamCapture => capturer().resources.after_begin_stream_capture(code),
            CallKind::EndStreamCapture => capturer().resources.after_end_stream_capture(code),
            CallKind::UpdateGraph if code != 0 => capturer().report_failed_update()?,
            _ if code != 0 => {}
            CallKind::LaunchGraph => capturer().report_graph_launch()?,
            CallKind::OpenShared => call.returned_address().into_iter().for_each(|at| capturer().add_shared(at)),
            CallKind::CreateTexture => capturer().notify(NO_TEXTURES)?,
            _ => capturer().resources.apply(call.change_after_success()),
        }
        Ok(())
    });
}

pub fn is_allocated(address: u64) -> bool {
    !is_calling_driver() && capturer().resources.is_allocated(address)
}

/// Tells the user of something that is not captured.
pub fn notify(text: &str) {
    or_give_up(capturer().notify(text));
}

/// Runs both hooks around a wrapped function.
pub fn around(call: &DriverCall, original: CallOriginal<'_>) -> u32 {
    before(call, 0);
    let code = original();
    after(call, code, 0);
    code
}
