//! The observer of the virtual GPU that profiles a process. It chooses the launches and blocks to count, and adds the
//! GPU's work to the timeline.

use crate::code::{self, AnnotatedCode, SourceCode};
use crate::counter::KernelCounter;
use crate::format::name_list;
use crate::store::{CountStore, KernelCounts, Sampling, thread_count};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use warpstep_agent_protocol::activity::{
    ActivityBatch, ActivityLabel, ActivityTrack, CopyMemoryKind, KernelActivity, module_digest, now,
};
use warpstep_agent_protocol::{DeviceCommand, HostEvent, MemoryKind, Rows, StreamId, arena, limits};
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Dim3, Pc};
use warpstep_interpreter::{
    AccessEvent, Coverage, Cpu, LaunchedKernel, Memory, Observer, ObserverInterest, Registers, WarpSite,
};
use warpstep_ir::{FunctionInfo, Module, Program};
use warpstep_ptx::fatbin;
use warpstep_symbols::{DebugInfo, demangle};

/// Automatic sampling stops counting a kernel after this many warp instructions, if the other blocks can be skipped.
const BUDGET_WHEN_SKIPPING: u64 = 10_000_000;
/// The limit is higher if the other blocks must run anyway, since counting them costs only a few times as much.
const BUDGET: u64 = 200_000_000;

struct LoadedModule {
    module: Arc<Module>,
    source: SourceCode,
    debug_info: Box<dyn DebugInfo>,
    cubin: Option<Cubin>,
    digest: u64,
}

/// A kernel as one device has lowered it.
struct LoweredKernel {
    /// This is kept alive, because its address is the key of the entry.
    _program: Arc<Program>,
    /// An index into [`CountStore::entries`].
    entry: usize,
    can_be_sampled: bool,
    registers: Option<u32>,
}

struct RunningLaunch {
    entry: usize,
    shape: KernelActivity,
    start: u64,
}

/// The observer that profiles one process.
pub struct Profiler {
    store: Rc<RefCell<CountStore>>,
    cpu: Cpu,
    modules: Vec<LoadedModule>,
    /// The machine code and digest of the module that is being loaded.
    loading: (Option<Cubin>, u64),
    lowered: FxHashMap<usize, LoweredKernel>,
    running: Option<RunningLaunch>,
    /// The counter of the running launch, if that is counted.
    counter: Option<Box<KernelCounter>>,
    coverage: Coverage,
    work: ActivityBatch,
    /// The addresses of the live managed allocations.
    managed: Vec<std::ops::Range<u64>>,
    stream: StreamId,
    /// The number of each stream, by its handle. The default stream is 0, and the others are numbered as they appear.
    streams: FxHashMap<u64, u32>,
    /// The number of the host's current call, which links the call to its work on the timeline.
    link: u32,
    calls: u32,
    /// The name of each call site with its Python line, and the site of the current call.
    sites: Vec<String>,
    site: usize,
    suspended: VecDeque<(Option<RunningLaunch>, Option<Box<KernelCounter>>)>,
}

/// Finds the machine code in a module's image, which is needed for each kernel's number of registers.
fn machine_code(image: &[u8]) -> Option<Cubin> {
    let arch = limits::CAPABILITY.0 * 10 + limits::CAPABILITY.1;
    let cubin =
        if image.starts_with(b"\x7fELF") { image.to_vec() } else { fatbin::nearest_cubin(image, arch).ok()?? };
    Cubin::from_linked_image(cubin)
}

fn entry_function(kernel: &LaunchedKernel) -> &FunctionInfo {
    &kernel.module_instance.module.functions[kernel.program.routines[0].function]
}

/// Nearly every shader is called `main`, so its file or its stage is added.
fn name_of(kernel: &LaunchedKernel, loaded: &LoadedModule) -> String {
    let name = &entry_function(kernel).name;
    let Some(stage) = loaded.debug_info.shader_stage() else { return name.clone() };
    let file = loaded.debug_info.files().first().and_then(|line| line.file.rsplit('/').next().map(String::from));
    format!("{}:{name}", file.unwrap_or_else(|| format!("{stage:?}").to_lowercase()))
}

fn shape_of(kernel: &LaunchedKernel, loaded: &LoadedModule, registers: Option<u32>) -> KernelActivity {
    let static_shared = kernel.program.static_shared_end - limits::SHARED_RESERVED;
    KernelActivity {
        mangled_name: name_of(kernel, loaded),
        grid: kernel.launch.grid.0,
        block: kernel.launch.block.0,
        shared_bytes: static_shared as u32 + kernel.dynamic_shared,
        registers,
        module: Some(loaded.digest),
    }
}

impl Profiler {
    pub fn new(store: Rc<RefCell<CountStore>>) -> Profiler {
        Profiler {
            store,
            cpu: Cpu::detect(),
            modules: Vec::new(),
            loading: (None, 0),
            lowered: FxHashMap::default(),
            running: None,
            counter: None,
            coverage: Coverage::Nothing,
            work: ActivityBatch::default(),
            managed: Vec::new(),
            stream: StreamId::default(),
            streams: FxHashMap::default(),
            link: 0,
            calls: 0,
            sites: Vec::new(),
            site: 0,
            suspended: VecDeque::new(),
        }
    }

    fn add_to_timeline(&mut self, label: ActivityLabel, times: [u64; 2]) {
        // Within a call of Vulkan, all copies and fills are the layer's own.
        if !matches!(label, ActivityLabel::Kernel(_))
            && self.sites.get(self.site).is_some_and(|name| name.starts_with("vk"))
        {
            return;
        }
        let next = self.streams.len() as u32 + 1;
        let stream = if self.stream.handle == 0 { 0 } else { *self.streams.entry(self.stream.handle).or_insert(next) };
        self.work.add(label, ActivityTrack::Stream { device: self.stream.device, stream }, times, self.link);
    }

    fn memory_kind_of(&self, rows: Rows) -> CopyMemoryKind {
        match rows.address {
            address if self.managed.iter().any(|range| range.contains(&address)) => CopyMemoryKind::Managed,
            address if arena::HOST_VISIBLE.contains(&address) => CopyMemoryKind::Pinned,
            _ => CopyMemoryKind::Device,
        }
    }

    /// The virtual GPU does not time copies, so they have no duration.
    fn add_copy(&mut self, from: CopyMemoryKind, to: CopyMemoryKind, rows: Rows) {
        self.add_to_timeline(ActivityLabel::Copy { from, to, bytes: rows.width * rows.count }, [now(); 2]);
    }

    fn register_kernel(&mut self, kernel: &LaunchedKernel, module: usize) {
        let CountStore { entries, by_code, by_module, .. } = &mut *self.store.borrow_mut();
        self.lowered.entry(Arc::as_ptr(&kernel.program) as usize).or_insert_with(|| {
            let loaded = &self.modules[module];
            let name = &name_of(kernel, loaded);
            let cubin = loaded.cubin.as_ref();
            let registers = cubin.and_then(|cubin| cubin.registers_of(name));
            let entry = *by_code
                .entry((name.clone(), code::fingerprint(&kernel.program, &loaded.source)))
                .or_insert_with(|| {
                    let shape = shape_of(kernel, loaded, registers);
                    let arch = registers.and(cubin).map(|cubin| cubin.arch);
                    entries.push(KernelCounts {
                        name: demangle(name),
                        shape,
                        arch,
                        counted_threads: 0,
                        counted_launches: 0,
                        counter: None,
                    });
                    entries.len() - 1
                });
            by_module.insert((name.clone(), loaded.digest), entry);
            LoweredKernel {
                _program: kernel.program.clone(),
                entry,
                can_be_sampled: kernel.can_be_sampled(),
                registers,
            }
        });
    }
}

impl Observer for Profiler {
    fn host_event(&mut self, event: &HostEvent, _: &Memory) {
        match *event {
            HostEvent::NewCall(ref call) => self.sites.push(call.label()),
            HostEvent::Operation(ref operation) if !operation.is_continuation => {
                let name = self.sites.get(self.site).cloned().unwrap_or_default();
                self.add_to_timeline(ActivityLabel::Operation(name), [now(); 2])
            }
            HostEvent::Called(site) => {
                self.site = site as usize;
                self.calls = self.calls.wrapping_add(1);
                self.link = self.calls;
            }
            HostEvent::Continues { site, ordinal } => {
                self.site = site as usize;
                self.link = ordinal as _;
            }
            HostEvent::Enqueue(stream) => self.stream = stream,
            HostEvent::Upload(to) => self.add_copy(CopyMemoryKind::Pageable, self.memory_kind_of(to), to),
            HostEvent::Download(from) => self.add_copy(self.memory_kind_of(from), CopyMemoryKind::Pageable, from),
            _ => {}
        }
    }

    fn command(&mut self, command: &DeviceCommand, _: &Memory) {
        match *command {
            DeviceCommand::LoadModule { ref fatbins, .. } => {
                self.loading = (fatbins.iter().find_map(|image| machine_code(image)), module_digest(fatbins))
            }
            DeviceCommand::Allocate { address, allocation } if allocation.kind == MemoryKind::Managed => {
                self.managed.push(address..address + allocation.size)
            }
            DeviceCommand::Free { address } => self.managed.retain(|range| range.start != address),
            // A copy before the first call comes from a recording that is setting up memory.
            DeviceCommand::Copy { to, from } if self.link > 0 => {
                self.add_copy(self.memory_kind_of(from), self.memory_kind_of(to), to)
            }
            DeviceCommand::Fill { to, .. } | DeviceCommand::Repeat { to, .. } if self.link > 0 => {
                self.add_to_timeline(ActivityLabel::Fill { bytes: to.width * to.count }, [now(); 2])
            }
            _ => {}
        }
    }

    fn module_loaded(&mut self, module: &Arc<Module>, base: Pc) {
        let (cubin, digest) = std::mem::take(&mut self.loading);
        let Some(source) = SourceCode::of(module) else { return };
        let debug_info = warpstep_symbols::of_module(module, base);
        self.modules.push(LoadedModule { module: module.clone(), source, debug_info, cubin, digest });
    }

    fn launch_began(&mut self, kernel: &LaunchedKernel) {
        let holds_kernel = |loaded: &LoadedModule| Arc::ptr_eq(&loaded.module, &kernel.module_instance.module);
        let Some(module) = self.modules.iter().rposition(holds_kernel) else { return };
        self.register_kernel(kernel, module);
        let lowered = &self.lowered[&(Arc::as_ptr(&kernel.program) as usize)];
        let loaded = &self.modules[module];
        let CountStore { plan, entries, notes, too_new, .. } = &mut *self.store.borrow_mut();
        let entry = &mut entries[lowered.entry];
        let shape = shape_of(kernel, loaded, lowered.registers);

        let budget = if plan.may_skip { BUDGET_WHEN_SKIPPING } else { BUDGET };
        let spent = entry.counter.as_ref().map_or(0, |counter| counter.instructions);
        let mut is_counted =
            (plan.should_count)(&shape.mangled_name) && (plan.sampling != Sampling::Automatic || spent < budget);
        if is_counted && plan.arch.is_some_and(|arch| loaded.module.units[entry_function(kernel).unit].arch > arch) {
            too_new.insert(entry.name.clone());
            is_counted = false;
        }
        if is_counted && !lowered.can_be_sampled && matches!(plan.sampling, Sampling::Blocks(_)) {
            let name = name_list([&*entry.name]);
            notes.insert(format!("All blocks of {name} were counted, since they may depend on each other."));
        }
        if is_counted && entry.counted_launches == 0 {
            entry.shape = shape.clone();
        }
        let new_counter = || {
            Box::new(KernelCounter::new(AnnotatedCode::new(
                &kernel.program,
                &loaded.source,
                &*loaded.debug_info,
                &plan.folded,
            )))
        };
        self.counter = is_counted.then(|| entry.counter.take().unwrap_or_else(new_counter));
        let sample = |blocks, instructions| Coverage::Sample { blocks, instructions, skips_rest: plan.may_skip };
        self.coverage = match plan.sampling {
            _ if !is_counted && plan.may_skip => sample(0, 0),
            _ if !is_counted => Coverage::Nothing,
            _ if !lowered.can_be_sampled => Coverage::Whole,
            Sampling::Automatic => sample(u64::MAX, budget),
            Sampling::Blocks(blocks) => sample(blocks, u64::MAX),
            Sampling::Exact => Coverage::Whole,
        };
        self.stream.device = kernel.launch.device;
        self.running = Some(RunningLaunch { entry: lowered.entry, shape, start: now() });
    }

    fn coverage(&self) -> Coverage {
        self.coverage
    }

    fn launch_suspended(&mut self) {
        self.suspended.push_back((self.running.take(), self.counter.take()));
    }

    fn launch_resumed(&mut self, _: &LaunchedKernel) {
        (self.running, self.counter) = self.suspended.pop_front().unwrap_or_default();
    }

    fn launch_ended(&mut self, is_complete: bool) {
        let Some(RunningLaunch { entry, shape, start }) = self.running.take() else { return };
        let blocks = Dim3(shape.grid).count();
        let threads = thread_count(&shape);
        self.add_to_timeline(ActivityLabel::Kernel(shape), [start, now()]);
        if let Some(mut counter) = self.counter.take() {
            counter.end_launch(blocks, is_complete);
            let entry = &mut self.store.borrow_mut().entries[entry];
            if is_complete {
                entry.counted_launches += 1;
                entry.counted_threads = entry.counted_threads.saturating_add(threads);
            }
            entry.counter = Some(counter);
        }
    }

    fn interest(&self, _: &WarpSite<'_>) -> ObserverInterest {
        ObserverInterest {
            operations: self.counter.is_some(),
            accesses: self.counter.is_some(),
            ..ObserverInterest::default()
        }
    }

    fn operation(&mut self, site: &WarpSite<'_>, registers: &Registers<'_>) {
        if let Some(counter) = &mut self.counter {
            self.cpu.run(
                #[inline(always)]
                || counter.count_operation(site, registers),
            );
        }
    }

    fn access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        self.counter.iter_mut().for_each(|counter| counter.count_access(site, access));
    }

    fn wants_async_accesses(&self) -> bool {
        self.counter.is_some()
    }

    fn async_access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        self.access(site, access);
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.launch_ended(false);
        self.store.borrow_mut().work.push(std::mem::take(&mut self.work));
    }
}
