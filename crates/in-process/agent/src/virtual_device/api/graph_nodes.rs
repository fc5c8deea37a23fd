//! Adding nodes to graphs, and changing their parameters.
#![allow(unsafe_code)]

use super::copy::{self, DriverMemcpy3D, LinearEnd, Memcpy3DParms};
use super::launch;
use crate::cuda::launch::KernelArguments;
use crate::interpose::current_call;
use crate::interpose::runtime_symbols::is_runtime_name;
use crate::process::{CudaResult, InOut, Out, UserPtr};
use crate::virtual_device::state::copy::CopyDirection;
use crate::virtual_device::state::graph::{Description, GraphNode};
use crate::virtual_device::state::host_functions::HostCall;
use crate::virtual_device::state::launch::LaunchSettings;
use crate::virtual_device::state::work::Work;
use crate::virtual_device::state::{CudaState, with_device};
use std::sync::Arc;
use warpstep_agent_protocol::{CudaError, Rows};

// SAFETY: in each row that adds a node, the program passes `count` dependencies in `after`.
entry_points! {
    cudaGraphAddNode_cuda12 | cuGraphAddNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, node: InOut<AnyParams>) =>
        unsafe { add(out, graph, after, count, &node) },
    cudaGraphAddNode | cudaGraphAddNode_v2 | cuGraphAddNode_v2(
        out: Out<u64>, graph: u64, after: Nodes, _edge_data: u64, count: u64, node: InOut<AnyParams>,
    ) => unsafe { add(out, graph, after, count, &node) },
    cudaGraphAddKernelNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, node: UserPtr<KernelParams>) =>
        unsafe { add(out, graph, after, count, &node) },
    cudaGraphAddMemsetNode | cuGraphAddMemsetNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, node: UserPtr<MemsetParams>) =>
        unsafe { add(out, graph, after, count, &node) },
    cudaGraphAddMemcpyNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, node: UserPtr<Memcpy3DParms>) =>
        unsafe { add(out, graph, after, count, &node) },
    // SAFETY: the two ends stay valid for as long as the graph is launched.
    cudaGraphAddMemcpyNode1D(
        out: Out<u64>, graph: u64, after: Nodes, count: u64, to: u64, from: u64, size: u64, kind: CopyDirection,
    ) => unsafe { add(out, graph, after, count, &copy::linear(to, from, size, kind)) },
    cudaGraphAddHostNode | cuGraphAddHostNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, node: UserPtr<HostParams>) =>
        unsafe { add(out, graph, after, count, &node) },
    cudaGraphAddChildGraphNode | cuGraphAddChildGraphNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, child: u64) =>
        unsafe { add(out, graph, after, count, &ChildGraph(child)) },
    cudaGraphAddMemAllocNode | cuGraphAddMemAllocNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, node: InOut<AllocParams>) =>
        unsafe { add(out, graph, after, count, &node) },
    cudaGraphAddMemFreeNode | cuGraphAddMemFreeNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, address: u64) =>
        unsafe { add(out, graph, after, count, &Work::Free(address)) },
    cudaGraphAddEventRecordNode | cuGraphAddEventRecordNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, event: u64) =>
        unsafe { add(out, graph, after, count, &Work::RecordEvent(event)) },
    cudaGraphAddEventWaitNode | cuGraphAddEventWaitNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, event: u64) =>
        unsafe { add(out, graph, after, count, &Work::WaitEvent(event)) },
    cuGraphAddKernelNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, node: UserPtr<KernelParams>) =>
        unsafe { add(out, graph, after, count, &DriverKernel(node)) },
    cuGraphAddMemcpyNode(out: Out<u64>, graph: u64, after: Nodes, count: u64, node: UserPtr<DriverMemcpy3D>) =>
        unsafe { add(out, graph, after, count, &node) },
    cudaGraphAddEmptyNode | cuGraphAddEmptyNode(out: Out<u64>, graph: u64, after: Nodes, count: u64) =>
        unsafe { add(out, graph, after, count, &Work::Empty) },

    cudaGraphKernelNodeSetParams(node: u64, new: UserPtr<KernelParams>) => set_params(None, node, &new),
    cudaGraphMemsetNodeSetParams | cuGraphMemsetNodeSetParams(node: u64, new: UserPtr<MemsetParams>) => set_params(None, node, &new),
    cudaGraphMemcpyNodeSetParams(node: u64, new: UserPtr<Memcpy3DParms>) => set_params(None, node, &new),
    cudaGraphHostNodeSetParams | cuGraphHostNodeSetParams(node: u64, new: UserPtr<HostParams>) => set_params(None, node, &new),
    cudaGraphExecKernelNodeSetParams(graph: u64, node: u64, new: UserPtr<KernelParams>) =>
        set_params(Some(graph), node, &new),
    cudaGraphExecMemsetNodeSetParams | cuGraphExecMemsetNodeSetParams(graph: u64, node: u64, new: UserPtr<MemsetParams>) =>
        set_params(Some(graph), node, &new),
    cudaGraphExecMemcpyNodeSetParams(graph: u64, node: u64, new: UserPtr<Memcpy3DParms>) =>
        set_params(Some(graph), node, &new),
    cudaGraphExecHostNodeSetParams | cuGraphExecHostNodeSetParams(graph: u64, node: u64, new: UserPtr<HostParams>) =>
        set_params(Some(graph), node, &new),

    cuGraphKernelNodeSetParams(node: u64, new: UserPtr<KernelParams>) => set_params(None, node, &DriverKernel(new)),
    cuGraphExecKernelNodeSetParams(graph: u64, node: u64, new: UserPtr<KernelParams>) => set_params(Some(graph), node, &DriverKernel(new)),
    cuGraphMemcpyNodeSetParams(node: u64, new: UserPtr<DriverMemcpy3D>) => set_params(None, node, &new),
    cuGraphExecMemcpyNodeSetParams(graph: u64, node: u64, new: UserPtr<DriverMemcpy3D>) => set_params(Some(graph), node, &new),
    cudaGraphNodeSetParams | cuGraphNodeSetParams(node: u64, new: InOut<AnyParams>) => set_params(None, node, &new),
    cudaGraphExecNodeSetParams | cuGraphExecNodeSetParams(graph: u64, node: u64, new: InOut<AnyParams>) => set_params(Some(graph), node, &new),
    cudaGraphExecChildGraphNodeSetParams | cuGraphExecChildGraphNodeSetParams(graph: u64, node: u64, child: u64) =>
        set_params(Some(graph), node, &ChildGraph(child)),
    cudaGraphEventRecordNodeSetEvent | cuGraphEventRecordNodeSetEvent(node: u64, event: u64) => set_params(None, node, &Work::RecordEvent(event)),
    cudaGraphEventWaitNodeSetEvent | cuGraphEventWaitNodeSetEvent(node: u64, event: u64) => set_params(None, node, &Work::WaitEvent(event)),
    cudaGraphExecEventRecordNodeSetEvent | cuGraphExecEventRecordNodeSetEvent(graph: u64, node: u64, event: u64) =>
        set_params(Some(graph), node, &Work::RecordEvent(event)),
    cudaGraphExecEventWaitNodeSetEvent | cuGraphExecEventWaitNodeSetEvent(graph: u64, node: u64, event: u64) =>
        set_params(Some(graph), node, &Work::WaitEvent(event)),

    // SAFETY: in these rows too, the ends of a copy stay valid for as long as the graph is launched.
    cudaGraphMemcpyNodeSetParams1D(node: u64, to: u64, from: u64, size: u64, kind: CopyDirection) =>
        set_params(None, node, &unsafe { copy::linear(to, from, size, kind) }),
    cudaGraphExecMemcpyNodeSetParams1D(graph: u64, node: u64, to: u64, from: u64, size: u64, kind: CopyDirection) =>
        set_params(Some(graph), node, &unsafe { copy::linear(to, from, size, kind) }),
    cudaGraphAddMemcpyNodeToSymbol(
        out: Out<u64>, graph: u64, after: Nodes, count: u64, shadow: u64, from: u64, size: u64, offset: u64, kind: CopyDirection,
    ) => unsafe { add(out, graph, after, count, &SymbolCopy(LinearEnd::source(Rows::single(from, size), kind), shadow, offset)) },
    cudaGraphAddMemcpyNodeFromSymbol(
        out: Out<u64>, graph: u64, after: Nodes, count: u64, to: u64, shadow: u64, size: u64, offset: u64, kind: CopyDirection,
    ) => unsafe { add(out, graph, after, count, &SymbolCopy(LinearEnd::target(Rows::single(to, size), kind), shadow, offset)) },
    cudaGraphMemcpyNodeSetParamsToSymbol(node: u64, shadow: u64, from: u64, size: u64, offset: u64, kind: CopyDirection) =>
        set_params(None, node, &SymbolCopy(unsafe { LinearEnd::source(Rows::single(from, size), kind) }, shadow, offset)),
    cudaGraphMemcpyNodeSetParamsFromSymbol(node: u64, to: u64, shadow: u64, size: u64, offset: u64, kind: CopyDirection) =>
        set_params(None, node, &SymbolCopy(unsafe { LinearEnd::target(Rows::single(to, size), kind) }, shadow, offset)),
    cudaGraphExecMemcpyNodeSetParamsToSymbol(graph: u64, node: u64, shadow: u64, from: u64, size: u64, offset: u64, kind: CopyDirection) =>
        set_params(Some(graph), node, &SymbolCopy(unsafe { LinearEnd::source(Rows::single(from, size), kind) }, shadow, offset)),
    cudaGraphExecMemcpyNodeSetParamsFromSymbol(graph: u64, node: u64, to: u64, shadow: u64, size: u64, offset: u64, kind: CopyDirection) =>
        set_params(Some(graph), node, &SymbolCopy(unsafe { LinearEnd::target(Rows::single(to, size), kind) }, shadow, offset)),

    cudaGraphNodeSetEnabled | cuGraphNodeSetEnabled(graph: u64, node: u64, is_enabled: u32) =>
        with_device(|state| switchable(state, graph, node).map(|node| node.is_disabled = is_enabled == 0)),
    cudaGraphNodeGetEnabled | cuGraphNodeGetEnabled(graph: u64, node: u64, out: Out<u32>) =>
        with_device(|state| out.write((!switchable(state, graph, node)?.is_disabled).into())),
    cuGraphConditionalHandleCreate(out: Out<u64>, graph: u64, _context: u64, value: u32, has_default: u32) =>
        with_device(|state| out.write(state.create_conditional_handle(graph, (has_default != 0).then_some(value))?)),

    cudaGraphConditionalHandleCreate(out: Out<u64>, graph: u64, value: u32, has_default: u32) =>
        with_device(|state| out.write(state.create_conditional_handle(graph, (has_default != 0).then_some(value))?)),
}

/// An array of the handles of nodes.
type Nodes = UserPtr<u64>;

/// # Safety
/// `dependencies` must have `count` elements.
unsafe fn add(out: Out<u64>, graph: u64, dependencies: Nodes, count: u64, params: &dyn NodeParams) -> CudaResult {
    with_device(|state| {
        let work = params.work(state)?;
        out.non_null().and(check_work(state, &work))?;
        // SAFETY: the function's contract.
        let node = state.add_node(graph, unsafe { dependencies.read_array(count) }?, work)?;
        state.graphs.get_mut(graph)?.node_mut(node)?.description = params.description();
        params.child().map_or(Ok(()), |child| state.user_objects.inherit(graph, child))?;
        out.write(node)
    })
}

/// Unlike a stream, a graph takes no copy or allocation that is empty, and frees only what a graph has allocated.
fn check_work(state: &mut CudaState, work: &Work) -> CudaResult {
    super::memory::require(match work {
        Work::Copy(parts, _) => parts.first().is_some_and(|part| part.to.rows().span() != Some(0)),
        Work::Allocate(_, allocation) => allocation.size > 0,
        Work::Free(address) => state.memory.is_owned_by_graph(*address),
        _ => true,
    })?;
    state.check_node(work)
}

/// Only these kinds of node can be disabled, and only in an executable graph.
fn switchable(state: &mut CudaState, graph: u64, node: u64) -> CudaResult<&mut GraphNode> {
    state.graphs.executables.get(&graph).ok_or(CudaError::InvalidValue)?;
    let node = state.graphs.get_mut(graph)?.node_mut(node)?;
    matches!(node.work, Work::Launch { .. } | Work::Copy(..) | Work::Fill(..))
        .then_some(node)
        .ok_or(CudaError::InvalidValue)
}

/// Changes a node in an executable graph, or else in its source graph.
fn set_params(executable: Option<u64>, node: u64, params: &dyn NodeParams) -> CudaResult {
    with_device(|state| {
        let work = params.work(state)?;
        check_work(state, &work)?;
        let graph = match executable {
            Some(executable) => state.graphs.get_mut(executable)?,
            None => state.graphs.source_of(node)?,
        };
        graph.set_work(node, work)?;
        let node = graph.node_mut(node)?;
        node.description = params.description();
        node.child = None;
        Ok(())
    })
}

/// The parameters of one kind of node. Rust code never builds the structures below, so they come from the program.
trait NodeParams {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work>;

    /// What a query of the node's parameters is to return, if that cannot be told from the work.
    fn description(&self) -> Option<Description> {
        None
    }

    fn child(&self) -> Option<u64> {
        None
    }
}

/// A copy to or from the variable with this host shadow, at this offset.
struct SymbolCopy(LinearEnd, u64, u64);

impl NodeParams for SymbolCopy {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        self.0.with_variable(state, self.1, self.2)
    }
}

impl NodeParams for Work {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        if let Work::RecordEvent(event) | Work::WaitEvent(event) = *self {
            state.event(event).map_err(|_| CudaError::InvalidValue)?;
        }
        Ok(self.clone())
    }
}

struct ChildGraph(u64);

impl NodeParams for ChildGraph {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        state.graphs.executable_copy(self.0).map(Work::Graph)
    }

    fn child(&self) -> Option<u64> {
        Some(self.0)
    }
}

/// `cudaKernelNodeParams`.
#[repr(C)]
#[derive(Clone, Copy)]
struct KernelParams {
    kernel: u64,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    arguments: KernelArguments,
}

impl NodeParams for UserPtr<KernelParams> {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        let KernelParams { kernel, grid, block, shared, arguments } = self.read()?;
        // SAFETY: the kernel and its arguments come from one structure.
        unsafe { launch::prepare(state, LaunchSettings::new(kernel, grid, block, shared.into()), arguments) }
    }
}

/// A `CUDA_KERNEL_NODE_PARAMS`. It begins like the runtime's, and without a function it goes on with a library's kernel.
struct DriverKernel(UserPtr<KernelParams>);

impl NodeParams for DriverKernel {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        let KernelParams { kernel, grid, block, shared, arguments } = self.0.read()?;
        // SAFETY: as the type says. The kernel and its arguments come from one structure.
        unsafe {
            let kernel = if kernel == 0 { self.0.field(size_of::<KernelParams>() as u64).read()? } else { kernel };
            super::memory::require(kernel != 0)?;

            launch::prepare(state, LaunchSettings::new(kernel, grid, block, shared.into()), arguments)
        }
    }
}

impl NodeParams for UserPtr<DriverMemcpy3D> {
    fn description(&self) -> Option<Description> {
        Some(Arc::new(self.read().ok()?))
    }

    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        self.read()?.work(state)
    }
}

/// `cudaMemsetParams`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct MemsetParams {
    pub address: u64,
    pub pitch: u64,
    pub value: u32,
    pub element_size: u32,
    pub width: u64,
    pub count: u64,
}

impl NodeParams for UserPtr<MemsetParams> {
    fn work(&self, _: &mut CudaState) -> CudaResult<Work> {
        let MemsetParams { address, pitch, value, element_size, width, count } = self.read()?;
        super::memory::require([1, 2, 4].contains(&element_size))?;
        let pattern = value.to_le_bytes()[..element_size as usize].to_vec();
        let width = width.saturating_mul(element_size.into());
        Ok(Work::Fill(vec![Rows { address, width, pitch: if count > 1 { pitch } else { width }, count }], pattern))
    }
}

impl NodeParams for UserPtr<Memcpy3DParms> {
    fn description(&self) -> Option<Description> {
        Some(Arc::new(self.read().ok()?))
    }

    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        self.read()?.work(state)
    }
}

/// `cudaHostNodeParams`.
#[repr(C)]
#[derive(Clone, Copy)]
struct HostParams {
    function: Option<extern "C" fn(u64)>,
    data: u64,
}

impl NodeParams for UserPtr<HostParams> {
    fn work(&self, _: &mut CudaState) -> CudaResult<Work> {
        let HostParams { function, data } = self.read()?;
        Ok(Work::CallHost(HostCall::Function(function.ok_or(CudaError::InvalidValue)?, data)))
    }
}

/// `cudaMemAllocNodeParams`, in which the call returns the address.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct AllocParams {
    pub pool_and_access: [u64; 13],
    pub size: u64,
    pub address: u64,
}

impl NodeParams for InOut<AllocParams> {
    fn description(&self) -> Option<Description> {
        Some(Arc::new(self.read().ok()?))
    }

    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        let params = self.read()?;
        let (address, work) = state.reserve_for_graph(params.size)?;
        self.write(AllocParams { address, ..params })?;
        Ok(work)
    }
}

/// `cudaConditionalNodeParams`, in which the call returns the address of an array of the bodies' handles.
#[repr(C)]
#[derive(Clone, Copy)]
struct ConditionalParams {
    handle: u64,
    kind: u32,
    count: u32,
    bodies: u64,
}

impl NodeParams for InOut<ConditionalParams> {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        let params = self.read()?;
        let conditional = state.new_conditional(params.handle, params.kind, params.count)?;
        self.write(ConditionalParams { bodies: conditional.body_handles.as_ptr() as u64, ..params })?;
        Ok(Work::Conditional(conditional))
    }
}

/// `cudaGraphNodeType`.
const KERNEL: u32 = 0;
const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const HOST: u32 = 3;
const GRAPH: u32 = 4;
const EMPTY: u32 = 5;
const WAIT_EVENT: u32 = 6;
const EVENT_RECORD: u32 = 7;
const MEM_ALLOC: u32 = 10;
const MEM_FREE: u32 = 11;
const MEMORY_OPERATIONS: u32 = 12;
const CONDITIONAL: u32 = 13;

pub fn kind_of(work: &Work) -> u32 {
    match work {
        Work::Launch { .. } | Work::Compute(_) => KERNEL,
        Work::Copy(..) => MEMCPY,
        Work::Fill(..) => MEMSET,
        Work::CallHost(_) => HOST,
        Work::Graph(_) => GRAPH,
        Work::Empty => EMPTY,
        Work::WaitEvent(_) => WAIT_EVENT,
        Work::RecordEvent(_) => EVENT_RECORD,
        Work::Allocate(..) => MEM_ALLOC,
        Work::Free(_) => MEM_FREE,
        Work::MemoryOperations(_) => MEMORY_OPERATIONS,
        Work::Conditional(_) => CONDITIONAL,
    }
}

/// The start of a `cudaGraphNodeParams`. A union of each kind's parameters follows.
#[repr(C)]
#[derive(Clone, Copy)]
struct AnyParams {
    kind: u32,
    reserved: [u32; 3],
}

impl NodeParams for InOut<AnyParams> {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        const UNION: u64 = size_of::<AnyParams>() as u64;
        /// `cudaMemcpyNodeParams` has flags and reserved words before the copy.
        const COPY: u64 = UNION + 16;
        let is_driver = !is_runtime_name(current_call::name().0);
        // SAFETY: the kind tells which member of the union is set.
        unsafe {
            match self.read()?.kind {
                KERNEL if is_driver => DriverKernel(self.field(UNION).read_only()).work(state),
                MEMCPY if is_driver => self.field::<DriverMemcpy3D>(COPY).read_only().work(state),
                KERNEL => self.field::<KernelParams>(UNION).read_only().work(state),
                MEMCPY => self.field::<Memcpy3DParms>(COPY).read_only().work(state),
                MEMSET => self.field::<MemsetParams>(UNION).read_only().work(state),
                HOST => self.field::<HostParams>(UNION).read_only().work(state),
                GRAPH => ChildGraph(self.field(UNION).read()?).work(state),
                EMPTY => Ok(Work::Empty),
                WAIT_EVENT => self.field(UNION).read().map(Work::WaitEvent),
                EVENT_RECORD => self.field(UNION).read().map(Work::RecordEvent),
                MEM_ALLOC => self.field::<AllocParams>(UNION).work(state),
                MEM_FREE => self.field(UNION).read().map(Work::Free),
                CONDITIONAL => self.field::<ConditionalParams>(UNION).work(state),
                kind => Err(state.unsupported(&format!("graph nodes of kind {kind}"))),
            }
        }
    }
}
