//! Each call is a round trip to a thread of the library. Within one core that takes half as long, but halting and
//! resuming are slower there.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// Holds the cores that we had, while all threads are kept to one.
#[derive(Default)]
pub struct Cores(Option<CpuSet>);

/// It is only a matter of speed, so failures do not count.
fn move_threads(cores: &CpuSet) {
    for thread in std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten() {
        let id = thread.file_name().to_str().and_then(|id| Pid::from_raw(id.parse().ok()?));
        let _ = sched_setaffinity(id, cores);
    }
}

impl Cores {
    pub fn narrow(&mut self) {
        if self.0.is_none() {
            self.0 = sched_getaffinity(None).ok();
            let mut own = CpuSet::new();
            own.set(sched_getcpu());
            move_threads(&own);
        }
    }

    pub fn widen(&mut self) {
        self.0.take().iter().for_each(move_threads);
    }
}
