//! Pins the helper's threads to one CPU core while it reads many registers.
//!
//! Each API call is a round trip to a thread of the library, which takes half as long within one core. Halting and
//! resuming are slower there, so the affinity is restored before the GPU resumes.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Holds the original set of cores while the threads are pinned.
#[derive(Default)]
pub struct CpuAffinity(Option<CpuSet>);

/// Affinity only affects speed, so failures are ignored.
fn move_threads(cores: &CpuSet) {
    for thread in std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten() {
        let id = thread.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?));
        let _ = sched_setaffinity(id, cores);
    }
}

impl CpuAffinity {
    pub fn pin_to_one_core(&mut self) {
        if self.0.is_none() {
            self.0 = sched_getaffinity(None).ok();
            let mut current_core = CpuSet::new();
            current_core.set(sched_getcpu());
            move_threads(&current_core);
        }
    }

    pub fn restore(&mut self) {
        self.0.take().iter().for_each(move_threads);
    }
}
