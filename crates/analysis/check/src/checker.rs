//! The state that the checks keep for one process of the program, and how it changes as launches begin and end.

use crate::access_record::MAX_ACTOR;
use crate::allocations::Allocations;
use crate::checks::{HostMemoryUse, UnorderedLaunches};
use crate::code::KernelCode;
use crate::findings::pixels::LaunchPixels;
use crate::launch::{LaunchState, Lineage};
use crate::order::streams::{ActiveOperation, LaunchInfo, Placement, StreamOperation, Streams};
use crate::order::sync_words::SyncWords;
use crate::report::{CheckReport, DraftFinding, StopAtFindings};
use crate::sample::BlockSample;
use crate::screen::{KernelScreening, LaunchScreen};
use crate::shadow::global::GlobalShadow;
use crate::shadow::overflow::{OverflowBudget, OverflowTable};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use warpstep_agent_protocol::capture::LaunchPicker;
use warpstep_agent_protocol::protection::RegisteredEnd;
use warpstep_agent_protocol::{ApiCallSite, CudaError, FailedOperation};
use warpstep_gdb_client::HostSymbolizer;
use warpstep_gpu_interface::{GpuEvent, Lane, WARP_SIZE};
use warpstep_interpreter::{Cpu, LaunchedKernel, Memory};
use warpstep_symbols::DebugInfo;

/// While no launches run alongside each other, flags are forgotten after this many.
const FLAG_LIFETIME: u32 = 8;

/// The observer that checks one process.
pub struct Checker {
    pub(crate) pixels: LaunchPixels,
    pub(crate) unordered: UnorderedLaunches,
    picker: LaunchPicker,
    pub(crate) report: Rc<RefCell<CheckReport>>,
    pub(crate) cpu: Cpu,
    /// The findings that a debugger has yet to stop at.
    pub(crate) stop_events: VecDeque<GpuEvent>,
    pub(crate) modules: Vec<Box<dyn DebugInfo>>,
    /// The keys are the addresses of the lowered kernels, which the values keep alive.
    kernels: FxHashMap<usize, (Rc<KernelCode>, OverflowBudget)>,
    pub(crate) screenings: FxHashMap<usize, KernelScreening>,
    pub(crate) launch: Option<LaunchState>,
    pub(crate) screen: Option<LaunchScreen>,
    /// The launches that have stood aside for other streams, each with its place in its stream and its children.
    pub(crate) suspended: Vec<(LaunchState, ActiveOperation, Vec<Lineage>)>,
    /// The flags that earlier launches have set in global memory, and for how many launches they have been kept.
    flags: Option<Box<SyncWords>>,
    flags_age: u32,
    /// The stream-ordered allocations that the host may not have waited for, by their actor.
    pub(crate) stream_allocations: BTreeMap<u64, std::ops::Range<u64>>,
    pub(crate) host_memory: HostMemoryUse,
    /// The launches that kernels have made and that have yet to run. The last runs next.
    pub(crate) pending_children: Vec<Lineage>,
    /// The number for the next thread or copy.
    next_actor: u64,
    pub(crate) streams: Streams,
    pub(crate) global: GlobalShadow,
    pub(crate) global_overflow: OverflowTable,
    pub(crate) copies_budget: OverflowBudget,
    pub(crate) allocations: Allocations,
    pub(crate) host: HostCalls,
    /// The test that the process is running.
    pub(crate) test: Option<Rc<str>>,
    /// Whether a kernel has left work undone. Results that it should have written are then no finding of their own.
    pub(crate) has_unfinished_kernel: bool,
    /// After a fault every free fails too, so nothing counts as a leak.
    pub(crate) has_faulted: bool,
}

/// The places at which the host calls CUDA. A call site's number is its index in `sites`.
#[derive(Default)]
pub struct HostCalls {
    pub code: HostSymbolizer,
    pub sites: Vec<ApiCallSite>,
    /// The call that the host is in.
    pub current: Option<u32>,
    /// Whether that call has put work in a stream.
    pub is_stream_ordered: bool,
    /// Whether the next launch may start before the last kernel of its stream has ended.
    pub may_start_early: bool,
    /// The host's end of the next upload or download, if that is registered memory.
    pub registered_end: Option<RegisteredEnd>,
    /// A cache of whether the code after each call site ignores the result, if that can be told.
    pub drops_result: FxHashMap<u32, Option<bool>>,
    /// The sites that may ignore it, and that have failed since the program last asked for the last error.
    pub ignored_failures: BTreeMap<u32, IgnoredFailure>,
}

/// The first failure of a call site, and how often it has failed.
pub struct IgnoredFailure {
    pub status: CudaError,
    pub attempt: Option<FailedOperation>,
    pub count: u64,
}

impl HostCalls {
    /// The name of the API function that a site calls.
    pub fn name(&self, site: Option<u32>) -> &str {
        site.map_or("a call", |site| &self.sites[site as usize].name)
    }
}

impl Checker {
    pub fn new(report: Rc<RefCell<CheckReport>>) -> Checker {
        report.borrow_mut().processes += 1;
        let picker = LaunchPicker::new(report.borrow().options.launches.clone());
        Checker {
            pixels: LaunchPixels::default(),
            unordered: UnorderedLaunches::default(),
            picker,
            report,
            cpu: Cpu::detect(),
            stop_events: VecDeque::new(),
            modules: Vec::new(),
            kernels: FxHashMap::default(),
            screenings: FxHashMap::default(),
            launch: None,
            screen: None,
            suspended: Vec::new(),
            flags: None,
            flags_age: 0,
            stream_allocations: BTreeMap::new(),
            host_memory: HostMemoryUse::default(),
            pending_children: Vec::new(),
            next_actor: 1,
            streams: Streams::default(),
            global: GlobalShadow::default(),
            global_overflow: OverflowTable::default(),
            copies_budget: OverflowBudget::default(),
            allocations: Allocations::default(),
            host: HostCalls::default(),
            test: None,
            has_unfinished_kernel: false,
            has_faulted: false,
        }
    }

    /// Numbers the threads of a launch, or a copy if there is no launch, and adds it to the current stream.
    pub(crate) fn begin_operation(&mut self, launch: Option<Rc<LaunchInfo>>, placement: Placement) -> StreamOperation {
        // The actors of one block must differ only in their low bits.
        let first_actor = self.next_actor.next_multiple_of(launch.as_ref().map_or(1, |launch| 1 << launch.thread_bits));
        let mut operation =
            StreamOperation { first_actor, call: self.host.current, launch, ..StreamOperation::default() };
        self.next_actor = first_actor.saturating_add(operation.actor_count()).min(1 << 62);
        self.streams.begin(&mut operation, self.next_actor, placement);
        // An operation that follows all earlier work cannot race with any record in the table.
        if self.streams.active.ordered_below == first_actor || self.global_overflow.is_half_full() {
            self.global_overflow = OverflowTable::default();
        }
        if self.next_actor > MAX_ACTOR {
            self.report.borrow_mut().add_gap("races are not looked for after the first 68 billion threads");
        }
        operation
    }

    pub(crate) fn begin_launch(&mut self, kernel: &LaunchedKernel) {
        let new_entry = || (Rc::new(KernelCode::new(kernel.program.clone())), OverflowBudget::default());
        let (code, budget) = self.kernels.entry(kernel_key(kernel)).or_insert_with(new_entry).clone();
        let name = self.modules.iter().find_map(|symbols| symbols.function_at(kernel.launch.entry));
        let name = name.unwrap_or_default().to_string();
        let thread_bits = kernel.launch.block.count().max(WARP_SIZE as u64).next_power_of_two().ilog2();
        let is_checked = self.report.borrow_mut().begin_launch(&name, &mut self.picker);
        tracing::debug!(kernel = name, launch = kernel.launch.number, is_checked, "launch begins");
        // A fault is reported from outside the checker.
        self.report.borrow_mut().test.clone_from(&self.test);
        let finds_nans = self.report.borrow().options.finds_nans;
        let mut lineage = self.pending_children.pop().unwrap_or_default();
        // Only Triton makes kernels from Python that require one size of block.
        let function = &kernel.module_instance.module.functions[kernel.program.routines[0].function];
        let is_python = |symbols: &dyn DebugInfo| symbols.files().into_iter().any(|line| line.file.ends_with(".py"));
        let own_module = || self.modules.iter().find(|symbols| symbols.function_at(kernel.launch.entry).is_some());
        let is_tritons = function.required_block.is_some() && own_module().is_some_and(|symbols| is_python(&**symbols));
        let info = Rc::new(LaunchInfo { kernel: kernel.clone(), name, code, thread_bits, is_tritons });
        let may_start_early = std::mem::take(&mut self.host.may_start_early);
        let placement = Placement { ancestors: lineage.ancestors.clone(), may_start_early, may_set_flag: false };
        let operation = self.begin_operation(Some(info.clone()), placement);
        self.unordered.add_launch(&operation, &self.pixels);
        self.streams.known_threads().into_iter().for_each(|known| lineage.clock.join(known));
        let mut launch = LaunchState::new(operation, info, lineage, budget, is_checked, finds_nans);
        let sample = |wanted| BlockSample::new(wanted, kernel.launch.grid.count(), kernel.cluster_size() as u64);
        launch.sample = self.report.borrow().options.blocks.and_then(sample);
        launch.unready_allocations = self.unready_allocations();
        self.flags_age += 1;
        let may_read_flags = self.streams.has_concurrent() || self.flags_age < FLAG_LIFETIME;
        match self.flags.take().filter(|_| may_read_flags && launch.lineage.sync_words.is_none()) {
            Some(flags) => launch.global_sync_words = Some(flags),
            None => self.flags_age = 0,
        }
        self.launch = Some(launch);
        // The driver initialises the grid's barrier.
        if kernel.workspace != 0 {
            self.global.set_written(kernel.workspace..kernel.workspace + 8, true);
        }
    }

    pub(crate) fn suspend_launch(&mut self) {
        let Some(mut launch) = self.launch.take() else { return };
        self.flags = launch.global_sync_words.take();
        let active = self.streams.active.clone();
        self.suspended.push((launch, active, std::mem::take(&mut self.pending_children)));
    }

    pub(crate) fn resume_launch(&mut self, number: u64) {
        let Some(index) = self.suspended.iter().position(|(launch, ..)| launch.info.kernel.launch.number == number)
        else {
            return;
        };
        let (mut launch, active, children) = self.suspended.remove(index);
        launch.global_sync_words = self.flags.take();
        self.streams.resume(active);
        self.pending_children = children;
        self.launch = Some(launch);
    }

    /// Returns the state of the launch that has ended.
    pub(crate) fn end_launch(&mut self, is_complete: bool) -> Option<LaunchState> {
        self.has_unfinished_kernel |= !is_complete;
        self.has_faulted |= !is_complete;
        self.screen = None;
        let mut launch = self.launch.take()?;
        let info = launch.info.clone();
        self.streams.learn(std::mem::take(&mut launch.learnt));
        self.host_memory.add_launch(&launch.operation, std::mem::take(&mut launch.host_pages));
        if launch.child_clocks.is_empty() {
            self.flags = launch.global_sync_words.take();
        }
        self.kernels.insert(kernel_key(&info.kernel), (launch.code.clone(), launch.budget));
        let report = &mut self.report.borrow_mut();
        if launch.has_run_out_of_time() {
            report.add_gap("races are not looked for in a block after it has synchronised two million times");
        }
        if launch.budget.may_have_missed_race {
            report.add_gap(&format!(
                "{} overwrites data that more threads have read than can be remembered, so a race may be missed; \
                 check it with less data",
                info.name
            ));
        }
        Some(launch)
    }

    /// Adds a finding to the report, and returns its index unless it is left out. A debugger stops in `lane`.
    pub(crate) fn add_finding(&mut self, draft: DraftFinding, lane: Option<Lane>) -> Option<usize> {
        let report = &mut self.report.borrow_mut();
        report.test.clone_from(&self.test);
        let (index, is_new) = report.add(draft);
        let finding = &report.findings[index?];
        if is_new {
            tracing::debug!(number = finding.number, kind = finding.kind, "new finding");
            if [StopAtFindings::All, StopAtFindings::Number(finding.number)].contains(&report.options.stops) {
                self.stop_events.push_back(GpuEvent::Finding(finding.clone().into(), lane));
            }
        }
        index
    }

    /// Clears the shadow of an allocation that is about to be freed, since its addresses may be used again.
    pub(crate) fn forget_allocation(&mut self, address: u64, memory: &Memory) {
        let Some(bytes) = memory.vacated_by(address) else { return };
        self.global_overflow.forget(bytes.start / 4..bytes.end.div_ceil(4));
        self.global.free(bytes);
    }

    pub(crate) fn measure_shadow(&self) {
        let report = &mut self.report.borrow_mut();
        if report.options.measures_shadow {
            report.shadow_bytes = report.shadow_bytes.max(self.global.size_in_bytes());
        }
    }
}

pub(crate) fn kernel_key(kernel: &LaunchedKernel) -> usize {
    Arc::as_ptr(&kernel.program) as usize
}
