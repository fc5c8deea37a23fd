//! Writes the records of a profile's timeline: NVTX ranges on either GPU, API calls on the virtual one, and CUPTI's
//! activity records on a real one. All processes of the program append to one file.

mod nvtx_ranges;

use crate::process::{c_library, lock};
use std::cell::Cell;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, Once};
use warpstep_agent_protocol::activity::{
    ACTIVITY_VARIABLE, ActivityBatch, ActivityLabel, ActivityRecord, ActivityTrack, now,
};
use warpstep_agent_protocol::wire;

static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::var_os(ACTIVITY_VARIABLE).map(PathBuf::from));
/// The process that has a thread to flush [`BUFFER`]. Any other, such as its child after a fork, writes at once.
static BUFFERING_PROCESS: AtomicU32 = AtomicU32::new(0);
static BUFFER: Mutex<Option<ActivityBatch>> = Mutex::new(None);

thread_local! {
    /// The correlation id for the next span that this thread ends.
    static CORRELATION: Cell<u32> = const { Cell::new(0) };
}

pub fn is_enabled() -> bool {
    PATH.is_some()
}

/// Appends a batch with one write, so that the batches of several processes do not mix.
pub fn write_batch(mut batch: ActivityBatch) {
    let Some(path) = &*PATH else { return };
    batch.process = std::process::id();
    let file = std::fs::OpenOptions::new().append(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(&wire::frame(&batch)?)) {
        static WARNED: Once = Once::new();
        WARNED
            .call_once(|| eprintln!("warpstep: the timeline is incomplete: cannot write {}: {error}", path.display()));
    }
}

/// Lets `fill` add records to the timeline, if there is one.
pub fn add_with(fill: impl FnOnce(&mut ActivityBatch)) {
    if is_buffering() {
        fill(lock(&BUFFER).get_or_insert_default());
    } else if is_enabled() {
        let mut batch = ActivityBatch::default();
        fill(&mut batch);
        write_batch(batch);
    }
}

pub fn add(record: ActivityRecord) {
    add_with(|batch| batch.records.push(record));
}

/// While this process is buffering, records reach the file only at [`flush`].
pub fn set_buffering(is_buffering: bool) {
    BUFFERING_PROCESS.store(if is_buffering { std::process::id() } else { 0 }, Relaxed);
}

pub fn is_buffering() -> bool {
    BUFFERING_PROCESS.load(Relaxed) == std::process::id()
}

pub fn flush() {
    let buffered = lock(&BUFFER).take();
    buffered.into_iter().for_each(write_batch);
}

fn this_thread() -> ActivityTrack {
    ActivityTrack::Thread(c_library::thread_id())
}

/// A span on this thread's row of the timeline, which ends when this is dropped.
pub struct SpanGuard {
    label: ActivityLabel,
    start: u64,
}

impl Drop for SpanGuard {
    fn drop(&mut self) {
        let times = [self.start, now()];
        add_with(|batch| batch.add(self.label.clone(), this_thread(), times, CORRELATION.take()));
    }
}

/// Times a call to the virtual GPU, if there is a timeline.
pub fn time_call(name: impl FnOnce() -> &'static str) -> Option<SpanGuard> {
    is_enabled().then(|| SpanGuard { label: ActivityLabel::Call(name().into()), start: now() })
}

/// Gives the current call the next correlation id. Call this for each `HostEvent::Called`: the profiler counts those in
/// the same way, which ties a call to its work on the virtual GPU.
pub fn correlate_call() {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    CORRELATION.set(COUNT.fetch_add(1, Relaxed).wrapping_add(1));
}

/// Times warpstep's own work within the driver call that has this CUPTI correlation id.
pub fn time_capture(correlation: u32) -> SpanGuard {
    CORRELATION.set(correlation);
    SpanGuard { label: ActivityLabel::Capture, start: now() }
}
