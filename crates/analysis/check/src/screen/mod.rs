//! Screens a launch on all CPU threads, at nearly the speed of a plain run.
//!
//! Most launches have no finding, and that is much cheaper to prove than a finding is to describe. So the screen knows
//! only block barriers, and keeps no record of who did what. At its first doubt, the launch is undone and runs again under
//! the full checks, in the fixed order. Every finding therefore comes from those, whatever the number of threads.
//!
//! Memory that is initialised and that nothing writes is *leased* to loads, which then cost nothing. Every other access is
//! tracked byte by byte: within its block as it happens, and against other blocks when its own ends.

mod global;
mod kernel;
mod lines;
mod observer;
mod shared;

pub use kernel::KernelScreening;

use crate::checker::{Checker, kernel_key};
use crate::checks::Storage;
use global::Chunks;
use observer::{ScreenObserver, ThreadState};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use warpstep_interpreter::{Memory, Observer, Screen, Screening};

/// Why the screen cannot pass a launch as it is.
enum Doubt {
    /// This allocation or pool region has been leased, and is written.
    GlobalLease(Range<u64>),
    /// The same for the shared variable with this index, between two barriers.
    SharedLease(usize),
    Other,
}

/// The screening of the running launch.
pub struct LaunchScreen {
    common: Common,
    threads: Vec<ThreadState>,
}

/// What all CPU threads share.
#[derive(Default)]
struct Common {
    /// The allocations that are never leased, by an address in each.
    tracked_addresses: Vec<u64>,
    /// The bytes of each shared variable, and whether it may be leased.
    shared_variables: Vec<(Range<u32>, bool)>,
    /// The logarithm of the size of the kernel's smallest store.
    unit_bits: u32,
    /// Whether every barrier orders global memory. In a shader, it need not.
    barriers_order_global: bool,
    chunks: Chunks,
    has_doubt: AtomicBool,
    blocks_ended: AtomicU64,
}

impl Checker {
    pub(crate) fn can_screen(&mut self) -> bool {
        let Some(launch) = &self.launch else { return false };
        let kernel = &launch.info.kernel;
        let is_plain = launch.is_checked && launch.sample.is_none() && launch.finds_races && !launch.finds_nans;
        let stands_alone = !self.streams.has_concurrent() && launch.unready_allocations.is_empty();
        is_plain
            && stands_alone
            && kernel.cluster_size() == 1
            && !kernel.is_traced
            && !self.unordered.is_active()
            && !launch.code.idioms.is_left_out_by_a_fence[Storage::Shared as usize]
            && launch.code.idioms.address_roundings.is_empty()
            && self
                .screenings
                .entry(kernel_key(kernel))
                .or_insert_with(|| KernelScreening::new(&kernel.plan))
                .is_possible
    }

    fn begin_screen(&mut self, mut tracked_addresses: Vec<u64>) {
        let Some(launch) = &self.launch else { return };
        let kernel = &launch.info.kernel;
        let known = &self.screenings[&kernel_key(kernel)];
        tracked_addresses.extend(known.tracked_addresses(&kernel.arguments));
        let variables = launch.shared_variables.iter().enumerate();
        let common = Common {
            tracked_addresses,
            shared_variables: variables
                .map(|(index, bytes)| (bytes.clone(), !known.tracked_variables.contains(&index)))
                .collect(),
            unit_bits: known.unit_bits,
            barriers_order_global: launch.code.idioms.is_left_out_by_a_fence == [false; _],
            ..Common::default()
        };
        let threads = if known.depends_on_order { 1 } else { kernel.launch.grid.count().min(kernel.threads as u64) };
        self.screen =
            Some(LaunchScreen { common, threads: (0..threads.max(1)).map(|_| ThreadState::default()).collect() });
    }
}

impl Screen for Checker {
    fn begin(&mut self) -> bool {
        let known = self.launch.as_ref().and_then(|launch| self.screenings.get_mut(&kernel_key(&launch.info.kernel)));
        if known.is_some_and(KernelScreening::takes_turn) {
            self.begin_screen(Vec::new());
        }
        self.screen.is_some()
    }

    fn with_observers(&mut self, run: &mut dyn FnMut(&mut [&mut (dyn Observer + Send)])) {
        let (Some(LaunchScreen { common, threads }), Some(launch)) = (&mut self.screen, &mut self.launch) else {
            return;
        };
        let observer = |state| ScreenObserver { common, shadow: &self.global, allocations: &self.allocations, state };
        let mut observers: Vec<_> = threads.iter_mut().map(observer).collect();
        run(&mut observers.iter_mut().map(|observer| observer as _).collect::<Vec<_>>());
        launch.blocks_started = common.blocks_ended.load(Relaxed);
    }

    fn end(&mut self, has_finished: bool, memory: &Memory) -> Screening {
        let (Some(LaunchScreen { mut common, threads }), Some(launch)) = (self.screen.take(), &mut self.launch) else {
            return Screening::Failed;
        };
        let kernel = &launch.info.kernel;
        let Some(known) = self.screenings.get_mut(&kernel_key(kernel)) else { return Screening::Failed };
        let doubts: Vec<Doubt> = threads.into_iter().filter_map(|thread| thread.doubt).collect();
        if has_finished && doubts.is_empty() {
            common.chunks.mark_written(&mut self.global);
            tracing::debug!(kernel = launch.info.name, "the launch has passed the screen");
            return Screening::Passed;
        }
        common.chunks.undo(memory);
        launch.blocks_started = 0;
        let mut may_pass = !doubts.is_empty() && common.tracked_addresses.len() < kernel::MAX_TRACKED;
        for doubt in doubts {
            match doubt {
                Doubt::GlobalLease(bytes) => {
                    known.track_arguments_in(&bytes, &kernel.arguments);
                    common.tracked_addresses.push(bytes.start);
                }
                Doubt::SharedLease(index) => known.tracked_variables.push(index),
                Doubt::Other => may_pass = false,
            }
        }
        tracing::debug!(kernel = launch.info.name, may_pass, "the screen has a doubt");
        if !may_pass {
            known.note_failure();
            return Screening::Failed;
        }
        self.begin_screen(common.tracked_addresses);
        Screening::Retry
    }
}
