//! Watches the virtual GPU: chooses what to count, and notes the GPU's side of the timeline.

use crate::code::{self, Code};
use crate::counter::Counter;
use crate::words::list;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use warpstep_agent_protocol::activity::{Batch, End, Label, Place, Shape, digest, now};
use warpstep_agent_protocol::{Command, HostEvent, MemoryKind, Rows, Stream, arena, limits};
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Dim3, Pc};
use warpstep_ptx::{Module, fatbin};
use warpstep_symbols::{Symbols, plain_name};
use warpstep_virtual_gpu::ir::Program;
use warpstep_virtual_gpu::{
    AccessEvent, Attention, Coverage, Cpu, HalfWarp, Kernel, Memory, Observer, Registers, Site,
};

/// Warp instructions after which a kernel's counting stops: where the other blocks can be skipped, and where they must
/// run anyway, so that counting on costs only a few times as much.
const BUDGET_WHEN_SKIPPING: u64 = 10_000_000;
const BUDGET: u64 = 200_000_000;

const ELF_EXECUTABLE: u16 = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Sampling {
    /// Until the budget is spent.
    Automatic,
    Blocks(u64),
    Exact,
}

pub struct Plan {
    /// Asked once for each launch, in order, with the kernel's mangled name.
    pub picks: Box<dyn FnMut(&str) -> bool>,
    pub sampling: Sampling,
    /// Whether no launch needs the results of another.
    pub may_skip: bool,
    /// Of the real GPU that ran the launches.
    pub arch: Option<u32>,
}

/// All launches of one kernel. Several modules may hold it, and other kernels may have its name.
pub(crate) struct Entry {
    pub name: String,
    pub shape: Shape,
    /// That of the machine code that gave the registers.
    pub arch: Option<u32>,
    pub counted_launches: u64,
    pub counted_threads: u64,
    /// Lent to the profiler during a launch.
    pub counter: Option<Box<Counter>>,
}

/// What the profilers of all processes have found.
pub struct Ledger {
    plan: Plan,
    pub(crate) entries: Vec<Entry>,
    /// The index of each entry, by its mangled name and the fingerprint of its code.
    by_code: FxHashMap<(String, u64), usize>,
    /// The same, by its mangled name and the digest of each module that holds it.
    pub(crate) by_module: FxHashMap<(String, u64), usize>,
    pub(crate) notes: BTreeSet<String>,
    /// The kernels whose PTX that GPU cannot have run.
    pub(crate) too_new: BTreeSet<String>,
    /// One for each process that has ended.
    pub(crate) work: Vec<Batch>,
}

struct Loaded {
    module: Arc<Module>,
    symbols: Symbols,
    cubin: Option<Cubin>,
    digest: u64,
}

/// What is known of a lowered kernel, which this keeps alive.
struct Known {
    _program: Arc<Program>,
    entry: usize,
    can_be_sampled: bool,
    registers: Option<u32>,
}

struct Running {
    entry: usize,
    shape: Shape,
    start: u64,
}

/// Watches one process.
pub struct Profiler {
    ledger: Rc<RefCell<Ledger>>,
    cpu: Cpu,
    modules: Vec<Loaded>,
    /// The machine code and digest of the module that is being loaded.
    loading: (Option<Cubin>, u64),
    known: FxHashMap<usize, Known>,
    running: Option<Running>,
    counter: Option<Box<Counter>>,
    coverage: Coverage,
    work: Batch,
    managed: Vec<std::ops::Range<u64>>,
    stream: Stream,
    /// Numbered as they come, after the default stream.
    streams: FxHashMap<u64, u32>,
    /// How many calls the agent has told of.
    link: u32,
}

impl Ledger {
    pub fn new(plan: Plan) -> Ledger {
        let (entries, by_code, by_module, notes, too_new, work) = Default::default();
        Ledger { plan, entries, by_code, by_module, notes, too_new, work }
    }
}

fn machine_code(image: &[u8]) -> Option<Cubin> {
    let arch = limits::CAPABILITY.0 * 10 + limits::CAPABILITY.1;
    let cubin =
        if image.starts_with(b"\x7fELF") { image.to_vec() } else { fatbin::nearest_cubin(image, arch).ok()?? };
    // Before linking, the registers of a kernel's callees are missing.
    let is_linked = cubin.get(16..18) == Some(&ELF_EXECUTABLE.to_le_bytes());
    is_linked.then(|| Cubin::loaded(cubin).ok())?
}

pub(crate) fn threads(shape: &Shape) -> u64 {
    Dim3(shape.grid).count().saturating_mul(Dim3(shape.block).count())
}

fn shape(kernel: &Kernel, loaded: &Loaded, registers: Option<u32>) -> Shape {
    let static_shared = kernel.program.static_shared_end - limits::SHARED_RESERVED;
    Shape {
        mangled_name: code::entry(kernel).name.clone(),
        grid: kernel.launch.grid.0,
        block: kernel.launch.block.0,
        shared_bytes: static_shared as u32 + kernel.dynamic_shared,
        registers,
        module: Some(loaded.digest),
    }
}

impl Profiler {
    pub fn new(ledger: Rc<RefCell<Ledger>>) -> Profiler {
        let (modules, loading, known, running, counter, work, managed, stream, streams, link) = Default::default();
        let cpu = Cpu::detect();
        let coverage = Coverage::Nothing;
        Profiler {
            ledger,
            cpu,
            modules,
            loading,
            known,
            running,
            counter,
            coverage,
            work,
            managed,
            stream,
            streams,
            link,
        }
    }

    fn add_work(&mut self, label: Label, times: [u64; 2]) {
        let next = self.streams.len() as u32 + 1;
        let stream = if self.stream.handle == 0 { 0 } else { *self.streams.entry(self.stream.handle).or_insert(next) };
        self.work.add(label, Place::Stream { device: self.stream.device, stream }, times, self.link);
    }

    fn end_of(&self, rows: Rows) -> End {
        match rows.address {
            address if self.managed.iter().any(|range| range.contains(&address)) => End::Managed,
            address if arena::HOST_VISIBLE.contains(&address) => End::Pinned,
            _ => End::Device,
        }
    }

    /// The virtual GPU does not time these.
    fn add_copy(&mut self, from: End, to: End, rows: Rows) {
        self.add_work(Label::Copy { from, to, bytes: rows.width * rows.count }, [now(); 2]);
    }

    fn introduce(&mut self, kernel: &Kernel, module: usize) {
        let Ledger { entries, by_code, by_module, .. } = &mut *self.ledger.borrow_mut();
        self.known.entry(Arc::as_ptr(&kernel.program) as usize).or_insert_with(|| {
            let name = &code::entry(kernel).name;
            let loaded = &self.modules[module];
            let cubin = loaded.cubin.as_ref();
            let registers = cubin.and_then(|cubin| cubin.registers_of(name));
            let entry = *by_code.entry((name.clone(), code::fingerprint(kernel))).or_insert_with(|| {
                let shape = shape(kernel, loaded, registers);
                let arch = registers.and(cubin).map(|cubin| cubin.arch);
                entries.push(Entry {
                    name: plain_name(name),
                    shape,
                    arch,
                    counted_threads: 0,
                    counted_launches: 0,
                    counter: None,
                });
                entries.len() - 1
            });
            by_module.insert((name.clone(), loaded.digest), entry);
            Known { _program: kernel.program.clone(), entry, can_be_sampled: kernel.can_be_sampled(), registers }
        });
    }
}

impl Observer for Profiler {
    fn host(&mut self, event: &HostEvent, _: &Memory) {
        match *event {
            HostEvent::Called(_) => self.link = self.link.wrapping_add(1),
            HostEvent::Enqueue(stream) => self.stream = stream,
            HostEvent::Upload(to) => self.add_copy(End::Pageable, self.end_of(to), to),
            HostEvent::Download(from) => self.add_copy(self.end_of(from), End::Pageable, from),
            _ => {}
        }
    }

    fn command(&mut self, command: &Command, _: &Memory) {
        match *command {
            Command::LoadModule { ref fatbins, .. } => {
                self.loading = (fatbins.iter().find_map(|image| machine_code(image)), digest(fatbins))
            }
            Command::Allocate { address, allocation } if allocation.kind == MemoryKind::Managed => {
                self.managed.push(address..address + allocation.size)
            }
            Command::Free { address } => self.managed.retain(|range| range.start != address),
            // Without a call, it is a recording that sets memory up.
            Command::Copy { to, from } if self.link > 0 => self.add_copy(self.end_of(from), self.end_of(to), to),
            Command::Fill { to, .. } | Command::Repeat { to, .. } if self.link > 0 => {
                self.add_work(Label::Fill { bytes: to.width * to.count }, [now(); 2])
            }
            _ => {}
        }
    }

    fn module_loaded(&mut self, module: &Arc<Module>, base: Pc) {
        let symbols = Symbols::of_ptx(module.clone(), base);
        let (cubin, digest) = std::mem::take(&mut self.loading);
        self.modules.push(Loaded { module: module.clone(), symbols, cubin, digest });
    }

    fn launch_began(&mut self, kernel: &Kernel) {
        let is_own = |loaded: &Loaded| Arc::ptr_eq(&loaded.module, &kernel.instance.module);
        let Some(module) = self.modules.iter().rposition(is_own) else { return };
        self.introduce(kernel, module);
        let known = &self.known[&(Arc::as_ptr(&kernel.program) as usize)];
        let loaded = &self.modules[module];
        let Ledger { plan, entries, notes, too_new, .. } = &mut *self.ledger.borrow_mut();
        let entry = &mut entries[known.entry];
        let shape = shape(kernel, loaded, known.registers);

        let budget = if plan.may_skip { BUDGET_WHEN_SKIPPING } else { BUDGET };
        let spent = entry.counter.as_ref().map_or(0, |counter| counter.instructions);
        let mut is_counted =
            (plan.picks)(&shape.mangled_name) && (plan.sampling != Sampling::Automatic || spent < budget);
        if is_counted && plan.arch.is_some_and(|arch| loaded.module.units[code::entry(kernel).unit].arch > arch) {
            too_new.insert(entry.name.clone());
            is_counted = false;
        }
        if is_counted && !known.can_be_sampled && matches!(plan.sampling, Sampling::Blocks(_)) {
            let name = list([&*entry.name]);
            notes.insert(format!("All blocks of {name} were counted, since they may depend on each other."));
        }
        if is_counted && entry.counted_launches == 0 {
            entry.shape = shape.clone();
        }
        let new = || Box::new(Counter::new(Code::new(&kernel.program, &loaded.module, &loaded.symbols)));
        self.counter = is_counted.then(|| entry.counter.take().unwrap_or_else(new));
        let sample = |blocks, instructions| Coverage::Sample { blocks, instructions, skips_rest: plan.may_skip };
        self.coverage = match plan.sampling {
            _ if !is_counted && plan.may_skip => sample(0, 0),
            _ if !is_counted => Coverage::Nothing,
            _ if !known.can_be_sampled => Coverage::Whole,
            Sampling::Automatic => sample(u64::MAX, budget),
            Sampling::Blocks(blocks) => sample(blocks, u64::MAX),
            Sampling::Exact => Coverage::Whole,
        };
        self.stream.device = kernel.launch.device;
        self.running = Some(Running { entry: known.entry, shape, start: now() });
    }

    fn coverage(&self) -> Coverage {
        self.coverage
    }

    fn launch_ended(&mut self, is_whole: bool) {
        let Some(Running { entry, shape, start }) = self.running.take() else { return };
        let blocks = Dim3(shape.grid).count();
        let threads = threads(&shape);
        self.add_work(Label::Kernel(shape), [start, now()]);
        if let Some(mut counter) = self.counter.take() {
            counter.end_launch(blocks, is_whole);
            let entry = &mut self.ledger.borrow_mut().entries[entry];
            if is_whole {
                entry.counted_launches += 1;
                entry.counted_threads = entry.counted_threads.saturating_add(threads);
            }
            entry.counter = Some(counter);
        }
    }

    fn attention(&self, _: &Site<'_>) -> Attention {
        Attention { operations: self.counter.is_some(), accesses: self.counter.is_some(), ..Attention::default() }
    }

    fn operation(&mut self, site: &Site<'_>, registers: &Registers<'_>) {
        if let Some(counter) = &mut self.counter {
            self.cpu.run(
                #[inline(always)]
                || counter.operation(site, registers),
            );
        }
    }

    fn access(&mut self, site: &Site<'_>, access: &AccessEvent<'_>) {
        self.counter.iter_mut().for_each(|counter| counter.access(site, access));
    }

    fn passes_shared_read(&mut self, site: &Site<'_>, halves: [HalfWarp; 2]) -> bool {
        self.counter.as_mut().is_some_and(|counter| counter.shared_read(site, halves))
    }
}

impl Drop for Profiler {
    fn drop(&mut self) {
        self.launch_ended(false);
        self.ledger.borrow_mut().work.push(std::mem::take(&mut self.work));
    }
}
