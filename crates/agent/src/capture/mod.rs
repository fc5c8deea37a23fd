//! Captures launches on a real GPU. CUPTI tells of the driver's calls. Under a debugger it falls silent, so there the
//! driver's functions are wrapped instead.

mod calls;
mod launch;
mod state;

use crate::wrap::{self, Arguments};
use crate::{activity, cupti, foreign, give_up, runtime};
use calls::{CALLS, Call};
use launch::{Capture, Subject};
use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use warpstep_commands::capture::{CAPTURE_VARIABLE, NO_TEXTURES};

/// `CUPTI_CB_DOMAIN_DRIVER_API`, and more numbers than its functions have.
const DRIVER_API: u64 = 1;
const CALLBACK_IDS: u32 = 2048;

/// `CUpti_CallbackData`.
#[repr(C)]
struct CallbackData {
    is_exit: u32,
    name: u64,
    parameters: u64,
    result: u64,
    symbol: u64,
    context: u64,
    context_id: u32,
    correlation_data: u64,
    correlation: u32,
}

type Guard = MutexGuard<'static, Capture>;

thread_local! {
    /// Our own calls to the driver are reported too.
    static IS_BUSY: Cell<bool> = const { Cell::new(false) };
    /// The lock is held across a picked launch, so that other threads launch and free nothing meanwhile.
    static LAUNCHING: Cell<Option<(std::mem::ManuallyDrop<Guard>, Subject)>> = const { Cell::new(None) };
}

/// By CUPTI's number.
static SUBSCRIBED: OnceLock<Vec<Option<Call>>> = OnceLock::new();

pub fn is_wanted() -> bool {
    std::env::var_os(CAPTURE_VARIABLE).is_some()
}

/// Whether this thread's call to the driver is ours, not the program's.
pub fn is_busy() -> bool {
    IS_BUSY.get()
}

fn or_give_up<T>(result: io::Result<T>) -> T {
    result.unwrap_or_else(|_| give_up("the recorder has gone away, so the program ends here"))
}

fn lock() -> Guard {
    static CAPTURE: LazyLock<Mutex<Capture>> =
        LazyLock::new(|| or_give_up(runtime::dial_to(CAPTURE_VARIABLE).and_then(Capture::new)).into());
    CAPTURE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn before(call: Call, arguments: &Arguments, correlation: u32) -> io::Result<()> {
    let mut capture = lock();
    capture.state.will_call(call, arguments);
    if let Some(launch) = call.is_launch().then(|| call.launch(arguments)).flatten()
        && let Some(number) = capture.pick(launch.function)?
    {
        let _pause = activity::capturing(correlation);
        LAUNCHING.set(capture.begin(launch, number)?.map(|subject| (std::mem::ManuallyDrop::new(capture), subject)));
    }
    Ok(())
}

fn after(call: Call, arguments: &Arguments, code: u32, correlation: u32) -> io::Result<()> {
    match call {
        _ if call.is_launch() => {
            let Some((capture, subject)) = LAUNCHING.take() else { return Ok(()) };
            let _pause = activity::capturing(correlation);
            return std::mem::ManuallyDrop::into_inner(capture).end(subject, code);
        }
        // A capture that has been spoilt ends with an error.
        Call::EndGraph => {
            let state = &mut lock().state;
            state.graphs_begun = state.graphs_begun.saturating_sub(1);
        }
        _ if code != 0 => {}
        Call::LaunchGraph => return lock().note_graph(),
        Call::MakeTexture => return lock().notice(NO_TEXTURES),
        _ => lock().state.has_called(call, arguments),
    }
    Ok(())
}

/// Runs `work`, unless this call to the driver is part of such work, or of a picked launch.
fn unless_nested(call: Call, work: impl FnOnce() -> io::Result<()>) {
    let launching = LAUNCHING.take();
    let is_nested = launching.is_some() && !call.is_launch();
    LAUNCHING.set(launching);
    if !is_nested && !IS_BUSY.replace(true) {
        or_give_up(work());
        IS_BUSY.set(false);
    }
}

extern "C" fn on_callback(_: u64, _: u32, id: u32, data: &CallbackData) {
    let Some(&Some(call)) = SUBSCRIBED.get().and_then(|calls| calls.get(id as usize)) else { return };
    let arguments = call.arguments_at(data.parameters);
    unless_nested(call, || match data.is_exit {
        0 => before(call, &arguments, data.correlation),
        _ => after(call, &arguments, foreign::read(data.result), data.correlation),
    });
}

pub fn subscribe(library: *mut c_void) {
    let name_of = cupti::symbol(library, c"cuptiGetCallbackName");
    let call = |id: u32| {
        let mut name = 0u64;
        let is_named = cupti::call(name_of?, [DRIVER_API, id.into(), &raw mut name as u64]) == 0 && name != 0;
        Some(CALLS[calls::find(&is_named.then(|| foreign::text(name))?)?].1)
    };
    let (calls, mut subscriber) = (SUBSCRIBED.get_or_init(|| (0..CALLBACK_IDS).map(call).collect()), 0u64);
    cupti::require(library, c"cuptiSubscribe", [&raw mut subscriber as u64, on_callback as *const () as u64, 0]);
    for (id, _) in (0..).zip(calls).filter(|(_, call)| call.is_some()) {
        cupti::require(library, c"cuptiEnableCallback", [1, subscriber, DRIVER_API, id]);
    }
}

fn around_call(index: usize, arguments: &Arguments, original: &dyn Fn() -> u32) -> u32 {
    let call = CALLS[index].1;
    unless_nested(call, || before(call, arguments, 0));
    let code = original();
    unless_nested(call, || after(call, arguments, code, 0));
    code
}

/// The runtime gets the driver's functions from `cuGetProcAddress`, by names without versions.
fn around_lookup(_: usize, &[name, out, version, ..]: &Arguments, original: &dyn Fn() -> u32) -> u32 {
    const WIDE_ADDRESSES: u32 = 3020;
    let code = original();
    if code == 0 && foreign::read::<u64>(out) != 0 {
        let suffix = if version as u32 >= WIDE_ADDRESSES { "_v2" } else { "" };
        match wrapped(&(foreign::text(name) + suffix), foreign::read(out)) {
            Some(Ok(ours)) => foreign::write(out, ours),
            Some(Err(error)) => give_up(&format!("cannot capture launches: {error}")),
            None => {}
        }
    }
    code
}

fn wrapped(name: &str, original: u64) -> Option<io::Result<u64>> {
    match name {
        "cuGetProcAddress" | "cuGetProcAddress_v2" => Some(wrap::wrap(original, 0, around_lookup)),
        _ => Some(wrap::wrap(original, calls::find(name)?, around_call)),
    }
}

pub fn wrap_driver(file: &object::File<'_>, bias: u64) -> io::Result<()> {
    wrap::redirect_exports(file, bias, wrapped)
}
