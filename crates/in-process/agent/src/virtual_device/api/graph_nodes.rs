//! Adding nodes to graphs, and changing their parameters.
#![allow(unsafe_code)]

use super::copy::{self, DriverMemcpy3D, Memcpy3DParms};
use super::launch;
use crate::cuda::launch::KernelArguments;
use crate::process::{CudaResult, InOut, Out, UserPtr};
use crate::virtual_device::state::copy::CopyDirection;
use crate::virtual_device::state::host_functions::HostCall;
use crate::virtual_device::state::launch::LaunchSettings;
use crate::virtual_device::state::work::Work;
use crate::virtual_device::state::{CudaState, with_device};
use warpstep_agent_protocol::{CudaError, Rows};

// SAFETY: in each row that adds a node, the program passes `count` dependencies in `after`.
entry_points! {
    cudaGraphAddNode_cuda12(out: Out<u64>, graph: u64, after: Nodes, count: u64, node: InOut<AnyParams>) =>
        unsafe { add(out, graph, after, count, &node) },
    cudaGraphAddNode | cudaGraphAddNode_v2(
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
    cudaGraphNodeGetType | cuGraphNodeGetType(node: u64, out: Out<u32>) =>
        with_device(|state| out.write(kind_of(&state.graphs.source_of(node)?.node(node)?.work))),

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
        // SAFETY: the function's contract.
        out.write(state.add_node(graph, unsafe { dependencies.read_array(count) }?, work)?)
    })
}

/// Changes a node in an executable graph, or else in its source graph.
fn set_params(executable: Option<u64>, node: u64, params: &dyn NodeParams) -> CudaResult {
    with_device(|state| {
        let work = params.work(state)?;
        let graph = match executable {
            Some(executable) => state.graphs.get_mut(executable),
            None => state.graphs.source_of(node),
        };
        graph?.set_work(node, work)
    })
}

/// The parameters of one kind of node. Rust code never builds the structures below, so they come from the program.
trait NodeParams {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work>;
}

impl NodeParams for Work {
    fn work(&self, _: &mut CudaState) -> CudaResult<Work> {
        Ok(self.clone())
    }
}

struct ChildGraph(u64);

impl NodeParams for ChildGraph {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        state.graphs.executable_copy(self.0).map(Work::Graph)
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
            launch::prepare(state, LaunchSettings::new(kernel, grid, block, shared.into()), arguments)
        }
    }
}

impl NodeParams for UserPtr<DriverMemcpy3D> {
    fn work(&self, state: &mut CudaState) -> CudaResult<Work> {
        self.read()?.work(state)
    }
}

/// `cudaMemsetParams`.
#[repr(C)]
#[derive(Clone, Copy)]
struct MemsetParams {
    address: u64,
    pitch: u64,
    value: u32,
    element_size: u32,
    width: u64,
    count: u64,
}

impl NodeParams for UserPtr<MemsetParams> {
    fn work(&self, _: &mut CudaState) -> CudaResult<Work> {
        let MemsetParams { address, pitch, value, element_size, width, count } = self.read()?;
        let pattern = value.to_le_bytes().get(..element_size as usize).ok_or(CudaError::InvalidValue)?.to_vec();
        let width = width.saturating_mul(element_size.into());
        Ok(Work::Fill(vec![Rows { address, width, pitch: if count > 1 { pitch } else { width }, count }], pattern))
    }
}

impl NodeParams for UserPtr<Memcpy3DParms> {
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
struct AllocParams {
    pool_and_access: [u64; 13],
    size: u64,
    address: u64,
}

impl NodeParams for InOut<AllocParams> {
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
const CONDITIONAL: u32 = 13;

fn kind_of(work: &Work) -> u32 {
    match work {
        Work::Launch { .. } => KERNEL,
        Work::Copy(..) => MEMCPY,
        Work::Fill(..) => MEMSET,
        Work::CallHost(_) => HOST,
        Work::Graph(_) => GRAPH,
        Work::Empty => EMPTY,
        Work::WaitEvent(_) => WAIT_EVENT,
        Work::RecordEvent(_) => EVENT_RECORD,
        Work::Allocate(..) => MEM_ALLOC,
        Work::Free(_) => MEM_FREE,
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
        // SAFETY: the kind tells which member of the union is set.
        unsafe {
            match self.read()?.kind {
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
