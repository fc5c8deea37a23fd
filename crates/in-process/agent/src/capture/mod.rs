//! Captures launches on a real GPU. CUPTI tells of the driver's calls. Under a debugger it falls silent, so there the
//! driver's functions are wrapped instead.

mod calls;
mod driver;
mod launch;
mod state;

pub use calls::Function;

use crate::wrap::Arguments;
use crate::{activity, cupti, foreign, give_up, runtime};
use calls::Call;
use launch::{Capture, Subject};
use std::cell::Cell;
use std::ffi::c_void;
use std::io;
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use warpstep_agent_protocol::capture::{CAPTURE_VARIABLE, NO_TEXTURES};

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
static SUBSCRIBED: OnceLock<Vec<Option<Function>>> = OnceLock::new();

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

fn before(function: Function, arguments: &Arguments, correlation: u32) -> io::Result<()> {
    let mut capture = lock();
    capture.state.will_call(function.call, arguments);
    if let Some(launch) = function.launch(arguments)
        && let Some(number) = capture.sparing_graphs(|capture| capture.pick(launch, correlation))?
    {
        let _pause = activity::capturing(correlation);
        let subject = capture.sparing_graphs(|capture| capture.begin(launch, number))?;
        LAUNCHING.set(subject.map(|subject| (std::mem::ManuallyDrop::new(capture), subject)));
    }
    Ok(())
}

fn after(call: Call, arguments: &Arguments, code: u32, correlation: u32) -> io::Result<()> {
    match call {
        _ if call.is_launch() => {
            let Some((capture, subject)) = LAUNCHING.take() else { return Ok(()) };
            let _pause = activity::capturing(correlation);
            return std::mem::ManuallyDrop::into_inner(capture).sparing_graphs(|capture| capture.end(subject, code));
        }
        Call::BeginGraph | Call::EndGraph => lock().state.has_called_on_graph(call, code),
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
    let Some(&Some(function)) = SUBSCRIBED.get().and_then(|calls| calls.get(id as usize)) else { return };
    let call = function.call;
    let arguments = call.arguments_at(data.parameters);
    unless_nested(call, || match data.is_exit {
        0 => before(function, &arguments, data.correlation),
        _ => after(call, &arguments, foreign::read(data.result), data.correlation),
    });
}

pub fn subscribe(library: *mut c_void) {
    let name_of = cupti::symbol(library, c"cuptiGetCallbackName");
    let call = |id: u32| {
        let mut name = 0u64;
        let is_named = cupti::call(name_of?, [DRIVER_API, id.into(), &raw mut name as u64]) == 0 && name != 0;
        Function::named(&is_named.then(|| foreign::text(name))?)
    };
    let calls = SUBSCRIBED.get_or_init(|| (0..CALLBACK_IDS).map(call).collect());
    let mut subscriber = 0u64;
    cupti::require(library, c"cuptiSubscribe", [&raw mut subscriber as u64, on_callback as *const () as u64, 0]);
    for (id, _) in (0..).zip(calls).filter(|(_, call)| call.is_some()) {
        cupti::require(library, c"cuptiEnableCallback", [1, subscriber, DRIVER_API, id]);
    }
}

/// For a wrapper of the driver's function.
pub fn around(function: Function, arguments: &Arguments, original: &dyn Fn() -> u32) -> u32 {
    unless_nested(function.call, || before(function, arguments, 0));
    let code = original();
    unless_nested(function.call, || after(function.call, arguments, code, 0));
    code
}
