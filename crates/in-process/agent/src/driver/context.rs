//! Contexts. A device has one, which is also the runtime's; making another gives the same.

use crate::api::{Out, device, put};
use crate::foreign;
use crate::runtime::{CURRENT_DEVICE, HAS_CONTEXT, call, report};
use std::cell::RefCell;
use warpstep_agent_protocol::Status;

const FIRST: u64 = 0x2400_0000_0000;

thread_local! {
    /// The contexts under the current one.
    static BELOW: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

pub fn handle(device: u32) -> u64 {
    FIRST + u64::from(device)
}

pub fn device_of(handle: u64) -> i32 {
    i32::try_from(handle.wrapping_sub(FIRST)).unwrap_or(-1)
}

pub fn current() -> u64 {
    if HAS_CONTEXT.get() { handle(CURRENT_DEVICE.get()) } else { 0 }
}

pub fn require(body: impl FnOnce() -> i32) -> i32 {
    if HAS_CONTEXT.get() { body() } else { Status::InvalidContext as i32 }
}

pub fn of_device(out: Out<u64>, device: i32) -> i32 {
    call(|runtime| put(out, handle(runtime.check_device(device)?)))
}

pub fn set(handle: u64) -> i32 {
    if handle == 0 {
        HAS_CONTEXT.set(false);
    }
    if handle == 0 || device::select(device_of(handle)) == 0 { 0 } else { Status::InvalidContext as i32 }
}

pub fn push(handle: u64) -> i32 {
    let before = current();
    let code = set(handle);
    BELOW.with_borrow_mut(|below| below.extend((code == 0).then_some(before)));
    code
}

pub fn pop(out: Out<u64>) -> i32 {
    require(|| {
        // CUDA lets it be null.
        let _ = put(out, current());
        set(BELOW.with_borrow_mut(Vec::pop).unwrap_or(0))
    })
}

pub fn create(out: Out<u64>, device: i32) -> i32 {
    match of_device(out, device) {
        0 => push(handle(device as u32)),
        code => code,
    }
}

pub fn destroy(handle: u64) -> i32 {
    if current() == handle { pop(None) } else { 0 }
}

pub fn reset(device: i32) -> i32 {
    match push(handle(device as u32)) {
        0 => device::reset().max(pop(None)),
        _ => Status::InvalidDevice as i32,
    }
}

pub fn device_text(out: u64, room: i32, device: i32, text: &str) -> i32 {
    let Some(room) = usize::try_from(room - 1).ok().filter(|_| out != 0) else {
        return report(Err(Status::InvalidValue));
    };
    let name = [&text.as_bytes()[..room.min(text.len())], &[0]].concat();
    call(|runtime| runtime.check_device(device).map(|_| foreign::copy(out, name.as_ptr() as u64, name.len() as u64)))
}
