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
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use warpstep_agent_protocol::SyncReply;
use warpstep_gpu_interface::WarpId;

const BURST: Duration = Duration::from_millis(50);

/// What the workers of one burst have in common.
struct Burst<'a> {
    kernel: &'a LaunchedKernel,
    memory: &'a Memory,
    next_cluster: AtomicU64,
    order: ClusterOrder,
    end: Instant,
}

impl Burst<'_> {
    /// Runs one worker's share of the slots until the burst is over. It ends early if the blocks only wait.
    fn work(&self, slots: &mut [BlockState], worker: &mut Worker) -> (SyncReply, Result<(), (WarpId, TurnEnd)>) {
        let kernel = self.kernel;
        let mut outcome = SyncReply::default();
        let mut progressed = false;
        let context = &mut LaunchContext {
            memory: self.memory,
            outcome: &mut outcome,
            observers: [None, None],
            deadline: u64::MAX,
            soft_deadline: u64::MAX,
            other_writers: OtherWriters::ANY,
        };
        let env = &mut Env { kernel, context, worker };
        let count = kernel.clusters().count();
        let result = loop {
            // A worker takes one cluster at a time, so that the last ones are shared out evenly and each stays in the
            // cache. It takes another if its blocks poll, since they may be waiting for that one.
            let mut may_start =
                std::mem::take(&mut env.worker.activity).any_polled || !slots.iter().any(BlockState::is_live);
            let take =
                || self.next_cluster.try_update(Relaxed, Relaxed, |next| (next < count).then_some(next + 1)).ok();
            refill(slots, kernel, || std::mem::take(&mut may_start).then(take).flatten().map(|n| self.order.nth(n)));
            let result = (0..slots.len()).try_for_each(|slot| run_block(slots, slot, env, &mut Vec::new(), true));
            let activity = env.worker.activity;
            progressed |= activity.progressed;
            let is_waiting = !activity.progressed && (activity.any_polled || !slots.iter().any(BlockState::is_live));
            if result.is_err() || is_waiting || Instant::now() > self.end || slots.iter().any(BlockState::is_deadlocked)
            {
                break result;
            }
        };
        worker.activity.progressed = progressed;
        (outcome, result)
    }
}

impl Grid {
    pub(super) fn burst(&mut self, context: &mut LaunchContext<'_>) -> Result<(), (WarpId, TurnEnd)> {
        let kernel = &self.kernel;
        let clock = self.worker.clock;
        let share = (self.slots.len() / kernel.cluster_size()).div_ceil(kernel.threads) * kernel.cluster_size();
        let shares = self.slots.chunks_mut(share);
        self.parallel_workers.resize_with(shares.len(), || Worker::new(kernel, 0));
        self.parallel_workers
            .iter_mut()
            .for_each(|worker| (worker.clock, worker.recent_allocations) = (clock, Default::default()));
        let burst = Burst {
            kernel,
            memory: context.memory,
            next_cluster: self.next_cluster.into(),
            order: self.order,
            end: Instant::now() + BURST,
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            let burst = &burst;
            let mut jobs = shares.zip(&mut self.parallel_workers);
            let own = jobs.next();
            let threads: Vec<_> = jobs.map(|(slots, worker)| scope.spawn(move || burst.work(slots, worker))).collect();
            let others = threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            own.map(|(slots, worker)| burst.work(slots, worker)).into_iter().chain(others).collect()
        });
        self.next_cluster = burst.next_cluster.into_inner();
        self.worker.recent_allocations = Default::default();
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
