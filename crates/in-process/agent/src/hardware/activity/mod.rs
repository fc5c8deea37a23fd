//! Times a real GPU's work with CUPTI's Activity API, which needs no privilege, and puts it on the timeline.
//!
//! Invariants: each function is called with the signature that `cupti_activity.h` gives it. A buffer belongs to CUPTI
//! from [`provide_buffer`] until [`consume_buffer`].
#![allow(unsafe_code)]

mod records;

use super::cupti::Cupti;
use crate::process::{CFunction, UserPtr, c_library, give_up, lock};
use crate::timeline;
use std::ffi::{CStr, c_void};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use warpstep_agent_protocol::activity::{ActivityBatch, ActivityRecord, now};

const BUFFER_BYTES: usize = 4 << 20;
/// A program that crashes loses about this much of its timeline.
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// `CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM`.
const SYSTEM_THREAD_IDS: u64 = 1;
/// `CUPTI_ACTIVITY_FLAG_FLUSH_FORCED`.
const FLUSH_FORCED: u64 = 1;
/// CUPTI's id for `cuKernelGetName`.
const KERNEL_GET_NAME: u64 = 719;

/// Once the process is exiting, the flushing thread must not call CUPTI.
static IS_EXITING: Mutex<bool> = Mutex::new(false);
static CUPTI: OnceLock<Cupti> = OnceLock::new();

fn missing(name: &CStr) -> ! {
    give_up(&format!("libcupti has no {name:?}; use that of CUDA 12 or later"))
}

fn function(name: &CStr) -> CFunction {
    CUPTI.wait().function(name).unwrap_or_else(|| missing(name))
}

fn flush_cupti(flags: u64) -> u32 {
    // SAFETY: it takes only the flags.
    unsafe { function(c"cuptiActivityFlushAll").call([flags]) }
}

extern "C" fn timestamp() -> u64 {
    now()
}

extern "C" fn provide_buffer(buffer: &mut *mut c_void, size: &mut usize, max_records: &mut usize) {
    // SAFETY: any size may be asked for, and CUPTI takes null as a refusal.
    *buffer = unsafe { libc::malloc(BUFFER_BYTES) };
    *size = BUFFER_BYTES;
    *max_records = 0;
}

/// Removes what CUPTI adds to a name: the kind of default stream and a version, as in `cudaMemcpy_ptds_v7000`.
fn without_suffixes(name: &str) -> &str {
    name.split_once('_').map_or(name, |(plain, _)| plain)
}

/// # Safety
/// The buffer must come from [`provide_buffer`], and hold `filled` bytes of CUPTI's records.
unsafe extern "C" fn consume_buffer(context: u64, stream: u32, buffer: *mut c_void, _size: usize, filled: u64) {
    let next_record = function(c"cuptiActivityGetNextRecord");
    let names = CUPTI.wait().function_names().unwrap_or_else(|| missing(c"cuptiGetCallbackName"));
    let name_of = |domain, id| match names(domain, id) {
        Some(name) => without_suffixes(&name).into(),
        None => format!("CUDA call {id}"),
    };
    let mut batch = ActivityBatch::default();
    let mut record = UserPtr::NULL;
    let mut dropped = 0usize;
    // SAFETY: the module's invariants. No record is used after the buffer is freed.
    unsafe {
        while filled > 0 && next_record.call([buffer as u64, filled, &raw mut record as u64]) == 0 {
            let _ = records::add(record, &mut batch, name_of);
        }
        libc::free(buffer);
        function(c"cuptiActivityGetNumDroppedRecords").call([context, stream.into(), &raw mut dropped as u64]);
    }
    batch.records.extend((dropped > 0).then(|| ActivityRecord::Problem(format!("CUPTI dropped {dropped} records"))));
    timeline::write_batch(batch);
}

fn flush_regularly() {
    c_library::block_signals();
    loop {
        std::thread::sleep(FLUSH_INTERVAL);
        let is_exiting = lock(&IS_EXITING);
        if *is_exiting {
            return;
        }
        flush_cupti(0);
        timeline::flush();
    }
}

extern "C" fn flush_at_exit() {
    // A forked child inherits this handler, but must not use CUPTI.
    if !timeline::is_buffering() {
        return;
    }
    *lock(&IS_EXITING) = true;
    let code = flush_cupti(FLUSH_FORCED);
    timeline::set_buffering(false);
    timeline::flush();
    let problem =
        (code != 0).then(|| ActivityRecord::Problem(format!("CUPTI kept its last records, with error {code}")));
    timeline::add_with(|batch| batch.records.extend(problem.into_iter().chain([ActivityRecord::Flushed])));
}

/// Call this once, as the driver starts.
pub fn start(cupti: Cupti) {
    CUPTI.get_or_init(|| cupti);
    let buffer_callbacks = [provide_buffer as *const () as u64, consume_buffer as *const () as u64];
    // SAFETY: the module's invariants.
    unsafe {
        cupti.require(c"cuptiActivityRegisterTimestampCallback", [timestamp as *const () as u64]);
        cupti.require(c"cuptiSetThreadIdType", [SYSTEM_THREAD_IDS]);
        cupti.require(c"cuptiActivityRegisterCallbacks", buffer_callbacks);
        for kind in records::KINDS {
            cupti.require(c"cuptiActivityEnable", [kind.into()]);
        }
        // The runtime makes this call in each launch, which clutters the timeline. An older CUPTI cannot leave it out.
        if let Some(enable) = cupti.function(c"cuptiActivityEnableDriverApi") {
            enable.call([KERNEL_GET_NAME, 0]);
        }
    }
    tracing::debug!("timing the GPU's work with CUPTI");
    timeline::add(ActivityRecord::Buffering);
    timeline::set_buffering(true);
    c_library::at_exit(flush_at_exit);
    let _ = std::thread::Builder::new().name("warpstep".into()).spawn(flush_regularly);
}
