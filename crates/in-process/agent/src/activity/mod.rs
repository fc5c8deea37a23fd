//! Notes what happens when, for a profile's timeline: NVTX ranges on either GPU, CUPTI's records on a real one, and
//! calls on the virtual one.

mod ranges;
mod records;
mod system;
mod tracing;

pub use system::at_exit;
pub use tracing::start;

use std::cell::Cell;
use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};
use warpstep_agent_protocol::activity::{ACTIVITY_VARIABLE, Batch, Label, Place, Record, now};
use warpstep_agent_protocol::wire;

static PATH: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::var_os(ACTIVITY_VARIABLE).map(PathBuf::from));
/// The process that has a thread to write [`PENDING`] out. Any other, such as its child after a fork, writes at once.
static BUFFERING_PROCESS: AtomicU32 = AtomicU32::new(0);
static PENDING: Mutex<Option<Batch>> = Mutex::new(None);

thread_local! {
    static LINK: Cell<u32> = const { Cell::new(0) };
}

/// One write, so that the batches of several processes do not mix.
fn append(mut batch: Batch) {
    let Some(path) = &*PATH else { return };
    batch.process = std::process::id();
    let file = std::fs::OpenOptions::new().append(true).open(path);
    if let Err(error) = file.and_then(|mut file| file.write_all(&wire::frame(&batch)?)) {
        static TOLD: std::sync::Once = std::sync::Once::new();
        TOLD.call_once(|| eprintln!("warpstep: the timeline is incomplete: cannot write {}: {error}", path.display()));
    }
}

fn note(fill: impl FnOnce(&mut Batch)) {
    if BUFFERING_PROCESS.load(Relaxed) == std::process::id() {
        fill(PENDING.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default());
    } else if is_wanted() {
        let mut batch = Batch::default();
        fill(&mut batch);
        append(batch);
    }
}

/// Whether there is a timeline.
pub fn is_wanted() -> bool {
    PATH.is_some()
}

pub fn add(record: Record) {
    note(|batch| batch.records.push(record));
}

fn write_pending() {
    let pending = PENDING.lock().unwrap_or_else(PoisonError::into_inner).take();
    pending.into_iter().for_each(append);
}

fn this_thread() -> Place {
    Place::Thread(system::thread_id())
}

/// A span of this thread, which ends when this is dropped.
pub struct Timed {
    label: Label,
    start: u64,
}

impl Drop for Timed {
    fn drop(&mut self) {
        let times = [self.start, now()];
        note(|batch| batch.add(self.label.clone(), this_thread(), times, LINK.take()));
    }
}

/// Times a call to the virtual GPU. `None` unless there is a timeline.
pub fn calling() -> Option<Timed> {
    is_wanted().then(|| Timed { label: Label::Call(crate::calls::name()), start: now() })
}

/// The current call has sent a `HostEvent::Called`. The profiler counts those too, which links calls to their work.
pub fn told_of_call() {
    static TOLD: AtomicU32 = AtomicU32::new(0);
    LINK.set(TOLD.fetch_add(1, Relaxed).wrapping_add(1));
}

/// Marks warpstep's own work within the call that has this correlation id of CUPTI's.
pub fn capturing(correlation: u32) -> Timed {
    LINK.set(correlation);
    Timed { label: Label::Capture, start: now() }
}
