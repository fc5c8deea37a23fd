//! Runs compiled code, and serves its calls.
//!
//! Invariants:
//! - Compiled code touches only the [`State`], the rows below [`NativeKernel::size`], the buffers of the [`Runtime`], and
//!   addresses that it has tested against a [`Window`].
//! - While it runs, Rust code reaches the state and the buffers only through the pointers that the code has too.
//! - A [`Code`] is freed only with its kernel, which a runtime keeps alive.
#![allow(unsafe_code)]

use crate::calls::Node;
use crate::kernel::{Exit, NativeKernel};
use crate::state::{AccessSite, CHUNK, Gather, Service, State, Window, WindowRequest};
use crate::{CallContext, LANES, LaneRow, Liveness, WarpRows};
use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{FuncId, Module};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use warpstep_ir::{Reg, Space};

/// A native function returns the number of an exit, or this bit and the number of an entry to another function.
pub(crate) const GO_TO_ENTRY: u32 = 1 << 31;

static TOTAL_BYTES: AtomicUsize = AtomicUsize::new(0);

type NativeFunction = unsafe extern "C" fn(*mut State, u32) -> u32;

/// What has come of an instruction that the host was asked to run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The code must leave at this instruction.
    LeaveBefore,
    LeaveAfter,
}

/// The interpreter, as compiled code sees it.
///
/// # Safety
/// During [`Runtime::run`], the rows and the indexes of threads must stay where they are. The memory of each window must
/// be valid for reads, and for writes if it was asked for to write, until [`Runtime::forget_windows`]. The block's own
/// windows need only last for the run.
pub unsafe trait Host {
    fn rows(&mut self) -> WarpRows<'_>;
    fn thread_indexes(&self) -> &[LaneRow<u32>; 3];
    /// The block's shared memory and the kernel's arguments.
    fn own_windows(&mut self) -> [Window; 2];
    /// A window that has all the bytes, if compiled code may use them.
    fn window(&mut self, request: WindowRequest) -> Option<Window>;
    /// Runs any instruction that does not change the warp's groups, and counts it on the clock.
    fn execute(&mut self, context: &CallContext, at: u32, state: &mut State) -> Outcome;
    /// Runs a pure operation in the lanes of the mask.
    fn compute(&mut self, context: &CallContext, at: u32, mask: u32);
    /// Computes a pure operation for one lane.
    fn evaluate(&self, at: u32, operands: [u64; 4]) -> u64;
    /// Runs `code` with the widest vectors that the processor has.
    fn vectorised<R>(&mut self, code: impl FnOnce(&mut Self) -> R) -> R;
}

/// Executable memory, with the functions in it.
pub(crate) struct Code {
    module: Mutex<Option<JITModule>>,
    numbers: Vec<FuncId>,
    functions: Vec<NativeFunction>,
    bytes: usize,
}

/// What one CPU thread needs to run one compiled kernel.
pub struct Runtime {
    pub kernel: Arc<NativeKernel>,
    pub state: Box<State>,
    scalars: Vec<u64>,
    written: Vec<u8>,
    windows: Vec<Window>,
}

/// What the services find through [`State::caller`].
struct Caller<'a, H> {
    kernel: &'a NativeKernel,
    host: &'a mut H,
}

impl Code {
    pub fn new(isa: OwnedTargetIsa) -> Code {
        let module = JITModule::new(JITBuilder::with_isa(isa, cranelift_module::default_libcall_names()));
        Code { module: Mutex::new(Some(module)), numbers: Vec::new(), functions: Vec::new(), bytes: 0 }
    }

    pub fn total_bytes() -> usize {
        TOTAL_BYTES.load(Relaxed)
    }

    fn module(&mut self) -> &mut JITModule {
        self.module.get_mut().ok().and_then(Option::as_mut).expect("the module lasts until the code is dropped")
    }

    /// Adds a function, which must have the signature of a [`NativeFunction`].
    pub fn add(&mut self, function: Function) -> Result<(), String> {
        let module = self.module();
        let number = module.declare_anonymous_function(&function.signature).map_err(|error| error.to_string())?;
        let mut context = cranelift_codegen::Context::for_function(function);
        module.define_function(number, &mut context).map_err(|error| format!("{error:?}"))?;
        let bytes = context.compiled_code().map_or(0, |code| code.code_buffer().len());
        self.numbers.push(number);
        self.bytes += bytes;
        TOTAL_BYTES.fetch_add(bytes, Relaxed);
        Ok(())
    }

    pub fn finish(&mut self) -> Result<(), String> {
        self.module().finalize_definitions().map_err(|error| error.to_string())?;
        for number in std::mem::take(&mut self.numbers) {
            let start = self.module().get_finalized_function(number);
            // SAFETY: the function has this signature, and is now executable.
            self.functions.push(unsafe { std::mem::transmute::<*const u8, NativeFunction>(start) });
        }
        Ok(())
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        TOTAL_BYTES.fetch_sub(self.bytes, Relaxed);
        if let Some(module) = self.module.get_mut().ok().and_then(Option::take) {
            // SAFETY: nothing runs the code, since that needs a borrow of it.
            unsafe { module.free_memory() }
        }
    }
}

fn address_of<T>(items: &mut [T]) -> usize {
    items.as_mut_ptr().expose_provenance()
}

impl Runtime {
    pub fn new(kernel: Arc<NativeKernel>) -> Runtime {
        Runtime {
            state: Box::default(),
            scalars: vec![0; kernel.scalars.len()],
            written: vec![0; kernel.scalars.len()],
            windows: vec![Window::default(); kernel.sites.len()],
            kernel,
        }
    }

    /// Makes the code ask again for the windows in one space, or with `Generic` for all.
    pub fn forget_windows(&mut self, space: Space) {
        let sites = self.windows.iter_mut().zip(&self.kernel.sites);
        sites
            .filter(|(_, site)| [site.space, Space::Generic].contains(&space))
            .for_each(|(window, _)| *window = Window::default());
    }

    /// Runs a group from the entry of this number, and returns the number of its exit. The result is `None`, with nothing
    /// done, if the group's registers lack the shapes that the code expects. They are not tested with `has_shapes`.
    #[inline(always)]
    pub fn run<H: Host>(&mut self, entry: usize, has_shapes: bool, liveness: &Liveness, host: &mut H) -> Option<usize> {
        let kernel = &*self.kernel;
        let mut entry = &kernel.entries[entry];
        let state = &mut *self.state;
        let lanes = state.lanes;
        assert!(entry.is_partial == (lanes != u32::MAX) && lanes != 0);
        let slots_on_stack =
            |node: Node| kernel.calls.stack(node).map(|node| kernel.slots_by_context[node.context as usize].clone());
        if kernel.options.keeps_dead_registers {
            slots_on_stack(entry.node).for_each(|slots| self.written[slots].fill(0));
        }
        let live = entry.live.get_or_init(|| kernel.live_scalars(liveness, entry.node));
        if !has_shapes && !live.is_empty() {
            host.vectorised(
                #[inline(always)]
                |host| {
                    let rows = host.rows();
                    for scalar in live {
                        rows.has_shape(scalar.row, scalar.shape, lanes).then_some(())?;
                    }
                    Some(())
                },
            )?;
        }
        let rows = host.rows();
        assert!(rows.holds(kernel.size));
        let first = lanes.trailing_zeros() as usize;
        for scalar in live {
            self.scalars[scalar.slot] =
                rows.lane(scalar.row, first).wrapping_sub((scalar.stride() * first as i64) as u64);
            self.written[scalar.slot] = 0;
        }

        state.first_chunk = (first / CHUNK * 16) as u64;
        state.end_chunk = (lanes.ilog2() as usize / CHUNK * 16 + 16) as u64;
        state.predicates = address_of(rows.predicates);
        state.narrow = address_of(rows.narrow);
        state.wide = address_of(rows.wide);
        state.stack = address_of(rows.stack);
        let [a, b, c, d] = rows.assigned;
        state.assigned = [address_of(a), address_of(b), address_of(c), address_of(d)];
        state.scalars = address_of(&mut self.scalars);
        state.written = address_of(&mut self.written);
        state.windows = address_of(&mut self.windows);
        state.thread_rows = host.thread_indexes().as_ptr().expose_provenance();
        [state.shared, state.arguments] = host.own_windows();
        state.services = services::<H>();
        let mut caller = Caller { kernel, host: &mut *host };
        state.caller = (&raw mut caller).expose_provenance();
        let number = loop {
            // SAFETY: the state has just been filled in as the module's invariants ask.
            let result = unsafe { kernel.code.functions[entry.function](state, entry.number) };
            match result.checked_sub(GO_TO_ENTRY) {
                Some(number) => entry = &kernel.entries[number as usize],
                None => break result as usize,
            }
        };

        let exit = &kernel.exits[number];
        if !exit.ends_threads {
            let kept = exit.kept.get_or_init(|| match kernel.options.keeps_dead_registers {
                true => slots_on_stack(exit.node).flat_map(|slots| &kernel.scalars[slots]).copied().collect(),
                false => kernel.live_scalars(liveness, exit.node),
            });
            if let Some(first) = kept.iter().position(|scalar| self.written[scalar.slot] != 0) {
                host.vectorised(
                    #[inline(always)]
                    |host| {
                        let mut rows = host.rows();
                        for scalar in &kept[first..] {
                            if self.written[scalar.slot] != 0 {
                                rows.spread(scalar.row, self.scalars[scalar.slot], scalar.stride(), lanes);
                            }
                        }
                    },
                );
            }
        }
        Some(number)
    }

    /// The exit that [`Runtime::run`] has given the number of.
    #[inline(always)]
    pub fn exit(&self, number: usize) -> &Exit {
        &self.kernel.exits[number]
    }
}

#[inline(always)]
fn services<H: Host>() -> [usize; Service::COUNT] {
    macro_rules! service {
        (|$state:pat_param, $kernel:pat_param, $host:pat_param, $arguments:pat_param| $body:expr) => {{
            unsafe extern "C" fn serve<H: Host>(state: *mut State, a: u64, b: u64, c: u64, d: u64, e: u64) -> u64 {
                // SAFETY: compiled code passes the state that `run` gave it, and waits for this call.
                let state = unsafe { &mut *state };
                // SAFETY: `run` keeps a caller of this type there, and does not use it meanwhile.
                let caller = unsafe { &mut *std::ptr::with_exposed_provenance_mut::<Caller<'_, H>>(state.caller) };
                let ($state, $kernel, $host, $arguments) = (state, caller.kernel, &mut *caller.host, [a, b, c, d, e]);
                $body
            }
            (serve::<H> as *const ()).expose_provenance()
        }};
    }
    // These are in the order of `Service`.
    [
        service!(|state, kernel, host, [context, at, ..]| {
            host.execute(kernel.calls.context(context as u32), at as u32, state) as u64
        }),
        service!(|_, kernel, host, [context, at, mask, ..]| {
            host.compute(kernel.calls.context(context as u32), at as u32, mask as u32);
            0
        }),
        service!(|_, _, host, [at, a, b, c, d]| host.evaluate(at as u32, [a, b, c, d])),
        service!(|state, kernel, host, [site, address, length, ..]| {
            window_for(state, kernel, host, site as usize, address, length).is_some().into()
        }),
        service!(|state, kernel, host, [site, mask, ..]| window_for_lanes(
            state,
            kernel,
            host,
            site as usize,
            mask as u32
        )
        .is_some()
        .into()),
        service!(|state, _, host, [row, is_wide, stride, ..]| host.vectorised(
            #[inline(always)]
            |host| stack_has_stride(&host.rows().stack[row as usize..], is_wide != 0, stride as i64, state.lanes)
                .into()
        )),
    ]
}

/// The window that a site has at present.
#[inline(always)]
fn window_of<'a>(state: &'a mut State, kernel: &NativeKernel, site: usize) -> &'a mut Window {
    match kernel.sites[site] {
        // SAFETY: there is a window for each site, and the state is borrowed for as long.
        AccessSite { has_window: true, .. } => unsafe {
            &mut *std::ptr::with_exposed_provenance_mut::<Window>(state.windows).add(site)
        },
        AccessSite { space: Space::Shared, .. } => &mut state.shared,
        _ => &mut state.arguments,
    }
}

/// Gives a site a window that has these bytes.
#[cold]
fn window_for<H: Host>(
    state: &mut State,
    kernel: &NativeKernel,
    host: &mut H,
    site: usize,
    address: u64,
    length: u64,
) -> Option<Window> {
    let AccessSite { space, writes, is_constant, at, has_window: true, .. } = kernel.sites[site] else { return None };
    let window = host.window(WindowRequest { space, address, length, writes, is_constant, at })?;
    (window.holds(address, length) && window.length < 1 << 31).then(|| *window_of(state, kernel, site) = window)?;
    Some(window)
}

/// Gives a site a window that has the addresses of the lanes of the mask. It fails if the present one has them already.
#[cold]
fn window_for_lanes<H: Host>(
    state: &mut State,
    kernel: &NativeKernel,
    host: &mut H,
    site: usize,
    mask: u32,
) -> Option<Window> {
    let (low, length) = bytes_of(&host.rows(), kernel.sites[site].gather?, mask)?;
    (!window_of(state, kernel, site).holds(low, length)).then_some(())?;
    window_for(state, kernel, host, site, low, length)
}

/// The lowest address that the lanes use, and how many bytes there are up to the end of the highest.
#[cold]
fn bytes_of(rows: &WarpRows<'_>, gather: Gather, mask: u32) -> Option<(u64, u64)> {
    let wrapping = if let Reg::Wide(_) = gather.row { u64::MAX } else { u32::MAX.into() };
    let address =
        |lane| (rows.lane(gather.row, lane).wrapping_add(gather.offset) & wrapping).wrapping_add(gather.space_start);
    let addresses = || (0..LANES).filter(|lane| mask >> lane & 1 == 1).map(address);
    let low = addresses().min()?;
    Some((low, (addresses().max()? - low).checked_add(gather.span.into())?))
}

#[inline(always)]
fn stack_has_stride(rows: &[LaneRow<u32>], is_wide: bool, stride: i64, mask: u32) -> bool {
    if !is_wide {
        return rows[0].base(stride, mask).is_some();
    }
    let mut both = LaneRow([0; LANES]);
    for lane in 0..LANES {
        both.0[lane] = u64::from(rows[1].0[lane]) << 32 | u64::from(rows[0].0[lane]);
    }
    both.base(stride, mask).is_some()
}
