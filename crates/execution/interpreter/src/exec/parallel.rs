//! Runs a launch's blocks on several CPU threads.
//!
//! The threads work in short bursts. Between two bursts no block is running, so the grid can be inspected or stopped as
//! it can with one thread.

use super::block::BlockState;
use super::cluster::{refill, run_block};
use super::sampling::ClusterOrder;
use super::warp::TurnEnd;
use super::{Env, Grid, LaunchContext, LaunchedKernel, OtherWriters, Worker};
use crate::memory::Memory;
use crate::observer::Observer;
use rayon_core::{ThreadPool, ThreadPoolBuilder};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use warpstep_agent_protocol::SyncReply;
use warpstep_gpu_interface::WarpId;

const BURST: Duration = Duration::from_millis(50);
/// A worker reads the time only after this many operations.
const TIMING_INTERVAL: u64 = 4096;
const MAX_BATCH: u64 = 32;

/// One worker's part of a burst, with what has come of it.
struct Job<'a> {
    slots: &'a mut [BlockState],
    worker: &'a mut Worker,
    observer: Option<&'a mut (dyn Observer + Send)>,
    outcome: SyncReply,
    result: Result<(), (WarpId, TurnEnd)>,
}

/// What the workers of one burst have in common.
struct Burst<'a> {
    kernel: &'a LaunchedKernel,
    memory: &'a Memory,
    next_cluster: AtomicU64,
    order: ClusterOrder,
    end: Instant,
}

/// The threads that help the calling one. They sleep between bursts.
fn pool(helpers: usize) -> Option<Arc<ThreadPool>> {
    static POOL: Mutex<Option<Arc<ThreadPool>>> = Mutex::new(None);
    let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
    if pool.as_ref().is_none_or(|pool| pool.current_num_threads() < helpers) {
        *pool = ThreadPoolBuilder::new().num_threads(helpers).build().ok().map(Arc::new);
    }
    pool.clone()
}

impl Burst<'_> {
    /// Reserves some clusters. Taking several at once spares the workers' caches, and fewer at the end keeps them even.
    /// Blocks that wait for the one before them must start in order, so they are taken one at a time.
    fn reserve(&self) -> Range<u64> {
        let count = self.kernel.clusters().count();
        let most = if self.kernel.plan.may_poll { 1 } else { MAX_BATCH };
        let end = |next: u64| next + ((count - next) / (4 * self.kernel.threads as u64)).clamp(1, most);
        let taken = self.next_cluster.try_update(Relaxed, Relaxed, |next| (next < count).then(|| end(next)));
        taken.map_or(0..0, |next| next..end(next))
    }

    /// Runs one worker's share of the slots until the burst is over. It ends early if the blocks only wait.
    fn work(&self, Job { slots, worker, observer, outcome, result }: &mut Job<'_>) {
        let kernel = self.kernel;
        let size = kernel.cluster_size();
        let mut progressed = false;
        let context = &mut LaunchContext {
            memory: self.memory,
            outcome,
            observers: [observer.as_deref_mut().map(|observer| observer as _), None],
            deadline: u64::MAX,
            soft_deadline: u64::MAX,
            other_writers: OtherWriters::ANY,
        };
        let env = &mut Env { kernel, context, worker };
        let live_end = |slots: &[BlockState]| {
            slots.iter().rposition(BlockState::is_live).map_or(0, |last| (last + 1).next_multiple_of(size))
        };
        let mut used = live_end(slots);
        let mut timed_at = env.worker.clock;
        *result = loop {
            // A worker runs one cluster at a time, which then stays in the cache. It starts another if its blocks poll,
            // since they may be waiting for that one.
            let mut may_start = std::mem::take(&mut env.worker.activity).any_polled || used == 0;
            used = (used + if may_start { size } else { 0 }).min(slots.len());
            let slots = &mut slots[..used];
            let reserved = &mut env.worker.reserved_clusters;
            refill(slots, kernel, || {
                std::mem::take(&mut may_start).then_some(())?;
                if reserved.is_empty() {
                    *reserved = self.reserve();
                }
                reserved.next().map(|number| self.order.nth(number))
            });

            let result = (0..used).try_for_each(|slot| run_block(slots, slot, env, &mut Vec::new(), true));
            used = live_end(slots);
            let activity = env.worker.activity;
            progressed |= activity.progressed;
            let is_waiting = !activity.progressed && (activity.any_polled || used == 0);
            let is_late = env.worker.clock - timed_at > TIMING_INTERVAL && {
                timed_at = env.worker.clock;
                Instant::now() > self.end
            };
            if result.is_err() || is_waiting || is_late || slots[..used].iter().any(BlockState::is_deadlocked) {
                break result;
            }
        };
        env.worker.activity.progressed = progressed;
    }
}

impl Grid {
    pub(super) fn burst(
        &mut self,
        context: &mut LaunchContext<'_>,
        observers: &mut [&mut (dyn Observer + Send)],
    ) -> Result<(), (WarpId, TurnEnd)> {
        let kernel = &self.kernel;
        let clusters = self.slots.len() / kernel.cluster_size();
        let threads = kernel.threads.min(clusters);
        if self.parallel_workers.len() < threads {
            self.parallel_workers.resize(threads, self.worker.helper());
        }
        let burst = Burst {
            kernel,
            memory: context.memory,
            next_cluster: self.next_cluster.into(),
            order: self.order,
            end: Instant::now() + BURST,
        };
        let mut rest = &mut self.slots[..];
        let mut observers = observers.iter_mut();
        let mut jobs = Vec::new();
        for (index, worker) in self.parallel_workers.iter_mut().enumerate() {
            worker.clock = self.worker.clock;
            worker.native.warm_at = self.worker.native.warm_at;
            worker.forget_allocations();
            let share = (clusters + index) / threads * kernel.cluster_size();
            let slots = rest.split_off_mut(..share).unwrap_or_default();
            let observer = observers.next().map(|observer| &mut **observer as _);
            jobs.push(Job { slots, worker, observer, outcome: SyncReply::default(), result: Ok(()) });
        }
        match (pool(kernel.threads - 1), &mut jobs[..]) {
            (Some(pool), [own, others @ ..]) => pool.in_place_scope(|scope| {
                others.iter_mut().for_each(|job| scope.spawn(|_| burst.work(job)));
                burst.work(own);
            }),
            (_, all) => all.iter_mut().for_each(|job| burst.work(job)),
        }
        let results: Vec<_> = jobs.into_iter().map(|job| (job.outcome, job.result)).collect();

        self.next_cluster = burst.next_cluster.into_inner();
        self.worker.forget_allocations();
        for worker in &self.parallel_workers {
            self.worker.clock = self.worker.clock.max(worker.clock);
            self.worker.activity.progressed |= worker.activity.progressed;
            self.worker.activity.any_polled |= worker.activity.any_polled;
            self.worker.activity.read_host_memory |= worker.activity.read_host_memory;
            self.worker.activity.read_global_memory |= worker.activity.read_global_memory;
        }
        for (outcome, result) in results {
            context.outcome.stdout.extend_from_slice(&outcome.stdout);
            context.outcome.stderr.extend_from_slice(&outcome.stderr);
            result?;
        }
        Ok(())
    }
}
