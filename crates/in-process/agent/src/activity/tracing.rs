//! Has CUPTI's Activity API time a real GPU's work. That needs no privilege.
//!
//! Invariants: each function is called with the type that `cupti_activity.h` or `cupti_callbacks.h` gives it. A buffer
//! is CUPTI's from `provide` until `consume`.
#![allow(unsafe_code)]

use super::{BUFFERING_PROCESS, PATH, append, note, records, system, write_pending};
use crate::cupti::{self, call, require};
use crate::{foreign, give_up};
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;
use warpstep_agent_protocol::activity::{Batch, Record, now};

const BUFFER_BYTES: usize = 4 << 20;
/// A program that crashes loses about this much of its timeline.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
const SYSTEM_THREAD_IDS: u64 = 1;
const FORCED: u64 = 1;
const KERNEL_GET_NAME: u64 = 719;
const DRIVER_DOMAIN: u64 = 1;
const RUNTIME_DOMAIN: u64 = 2;

/// True once the process is ending, when CUPTI must be left alone.
static HAS_ENDED: Mutex<bool> = Mutex::new(false);

/// The handle that `dlopen` gave.
static LIBRARY: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());

fn function(name: &CStr) -> u64 {
    let found = cupti::symbol(LIBRARY.load(Relaxed), name);
    found.unwrap_or_else(|| give_up(&format!("libcupti has no {name:?}; use that of CUDA 12 or later")))
}

extern "C" fn timestamp() -> u64 {
    now()
}

extern "C" fn provide(buffer: &mut *mut c_void, size: &mut usize, most_records: &mut usize) {
    // SAFETY: any size may be asked for, and CUPTI takes null as a refusal.
    (*buffer, *size, *most_records) = (unsafe { libc::malloc(BUFFER_BYTES) }, BUFFER_BYTES, 0);
}

/// CUPTI adds the version that brought a function, and its kind of default stream, as in `cudaMemcpy_ptds_v7000`.
fn plain_name(name: &str) -> &str {
    name.split_once('_').map_or(name, |(plain, _)| plain)
}

extern "C" fn consume(context: u64, stream: u32, buffer: *mut c_void, _size: usize, filled: u64) {
    let next = function(c"cuptiActivityGetNextRecord");
    let name = function(c"cuptiGetCallbackName");
    let name_of = |kind, number: u32| {
        let mut text = 0u64;
        let domain = if kind == records::DRIVER_CALL { DRIVER_DOMAIN } else { RUNTIME_DOMAIN };
        match call(name, [domain, number.into(), &raw mut text as u64]) {
            0 if text != 0 => plain_name(&foreign::text(text)).into(),
            _ => format!("CUDA call {number}"),
        }
    };
    let mut batch = Batch::default();
    let mut record = 0u64;
    let mut dropped = 0usize;
    while filled > 0 && call(next, [buffer as u64, filled, &raw mut record as u64]) == 0 {
        records::add(record, &mut batch, name_of);
    }
    // SAFETY: the module's invariant.
    unsafe { libc::free(buffer) };
    call(function(c"cuptiActivityGetNumDroppedRecords"), [context, stream.into(), &raw mut dropped as u64]);
    batch.records.extend((dropped > 0).then(|| Record::Problem(format!("CUPTI dropped {dropped} records"))));
    append(batch);
}

fn flush_regularly() {
    system::block_signals();
    loop {
        std::thread::sleep(FLUSH_INTERVAL);
        let has_ended = HAS_ENDED.lock().unwrap_or_else(PoisonError::into_inner);
        if *has_ended {
            return;
        }
        call(function(c"cuptiActivityFlushAll"), [0]);
        write_pending();
    }
}

extern "C" fn finish() {
    if BUFFERING_PROCESS.load(Relaxed) != std::process::id() {
        return;
    }
    *HAS_ENDED.lock().unwrap_or_else(PoisonError::into_inner) = true;
    let status = call(function(c"cuptiActivityFlushAll"), [FORCED]);
    BUFFERING_PROCESS.store(0, Relaxed);
    write_pending();
    let problem = (status != 0).then(|| Record::Problem(format!("CUPTI kept its last records, with error {status}")));
    note(|batch| batch.records.extend(problem.into_iter().chain([Record::Flushed])));
}

/// Call once, as the driver starts. Does nothing unless there is a timeline.
pub fn start(cupti: *mut c_void) {
    if PATH.is_none() {
        return;
    }
    LIBRARY.store(cupti, Relaxed);
    require(cupti, c"cuptiActivityRegisterTimestampCallback", [timestamp as *const () as u64]);
    require(cupti, c"cuptiSetThreadIdType", [SYSTEM_THREAD_IDS]);
    require(cupti, c"cuptiActivityRegisterCallbacks", [provide as *const () as u64, consume as *const () as u64]);
    records::KINDS.into_iter().for_each(|kind| require(cupti, c"cuptiActivityEnable", [kind.into()]));
    // The runtime makes this call in each launch. An older CUPTI cannot leave it out.
    if let Some(enable) = cupti::symbol(cupti, c"cuptiActivityEnableDriverApi") {
        call(enable, [KERNEL_GET_NAME, 0]);
    }
    note(|batch| batch.records.push(Record::Buffering));
    BUFFERING_PROCESS.store(std::process::id(), Relaxed);
    system::at_exit(finish);
    let _ = std::thread::Builder::new().name("warpstep".into()).spawn(flush_regularly);
}
