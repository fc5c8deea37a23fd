//! Reading back the parameters of a graph's nodes.

use super::copy::{DriverMemcpy3D, Memcpy3DParms};
use super::graph_nodes::{AllocParams, MemsetParams, kind_of};
use crate::process::{CudaResult, InOut, Out, UserString};
use crate::virtual_device::state::graph::GraphNode;
use crate::virtual_device::state::host_functions::HostCall;
use crate::virtual_device::state::registry::registry;
use crate::virtual_device::state::with_device;
use crate::virtual_device::state::work::Work;
use std::fmt::Write;
use std::sync::Arc;
use warpstep_agent_protocol::CudaError;

entry_points! {
    cudaGraphNodeGetType | cuGraphNodeGetType(node: u64, out: Out<u32>) => query(node, out, |node| Some(kind_of(&node.work))),
    cudaGraphNodeFindInClone | cuGraphNodeFindInClone(out: Out<u64>, node: u64, clone: u64) =>
        with_device(|state| out.write(state.graphs.get_mut(clone)?.clone_of(node)?)),
    cudaGraphChildGraphNodeGetGraph | cuGraphChildGraphNodeGetGraph(node: u64, out: Out<u64>) =>
        with_device(|state| out.non_null()?.write(state.child_graph(node)?)),
    cudaGraphEventRecordNodeGetEvent | cuGraphEventRecordNodeGetEvent(node: u64, out: Out<u64>) =>
        query(node, out, |node| if let Work::RecordEvent(event) = node.work { Some(event) } else { None }),
    cudaGraphEventWaitNodeGetEvent | cuGraphEventWaitNodeGetEvent(node: u64, out: Out<u64>) =>
        query(node, out, |node| if let Work::WaitEvent(event) = node.work { Some(event) } else { None }),
    cudaGraphMemFreeNodeGetParams | cuGraphMemFreeNodeGetParams(node: u64, out: Out<u64>) =>
        query(node, out, |node| if let Work::Free(address) = node.work { Some(address) } else { None }),
    cudaGraphHostNodeGetParams | cuGraphHostNodeGetParams(node: u64, out: Out<[u64; 2]>) => query(node, out, |node| match node.work {
        Work::CallHost(HostCall::Function(function, data)) => Some([function as *const () as u64, data]),
        _ => None,
    }),
    cudaGraphMemAllocNodeGetParams | cuGraphMemAllocNodeGetParams(node: u64, out: Out<AllocParams>) => query(node, out, allocation),
    cudaGraphMemsetNodeGetParams | cuGraphMemsetNodeGetParams(node: u64, out: Out<MemsetParams>) => query(node, out, memset),
    cudaGraphMemcpyNodeGetParams(node: u64, out: Out<Memcpy3DParms>) =>
        query(node, out, |node| described(node).or_else(|| Memcpy3DParms::of(&node.work))),
    cuGraphMemcpyNodeGetParams(node: u64, out: Out<DriverMemcpy3D>) =>
        query(node, out, |node| described(node).or_else(|| Memcpy3DParms::of(&node.work).map(DriverMemcpy3D::of))),
    cudaGraphKernelNodeGetParams | cuGraphKernelNodeGetParams(node: u64, out: Out<KernelNodeParams>) => out.write(kernel(node)?),
    // This version ends in a library's kernel and a context.
    cuGraphKernelNodeGetParams_v2(node: u64, out: Out<LibraryKernelNodeParams>) =>
        out.write(LibraryKernelNodeParams { plain: kernel(node)?, kernel_and_context: [0; 2] }),

    cudaGraphKernelNodeSetAttribute | cuGraphKernelNodeSetAttribute(node: u64, attribute: u32, value: InOut<[u32; 3]>) => with_device(|state| {
        let Work::Launch { command, .. } = &mut state.graphs.source_of(node)?.node_mut(node)?.work else {
            return Err(CudaError::InvalidValue);
        };
        match attribute {
            CLUSTER => value.read().map(|cluster| command.cluster = Some(cluster)),
            _ if HINTS.contains(&attribute) => value.non_null().map(drop),
            _ => Err(state.unsupported(&format!("attribute {attribute} of a kernel node"))),
        }
    }),
    cudaGraphDebugDotPrint | cuGraphDebugDotPrint(graph: u64, path: UserString) => print_dot(graph, path),
}

/// `cudaLaunchAttributeID`: the extent of clusters, and those that only tune performance.
const CLUSTER: u32 = 4;
const HINTS: [u32; 6] = [1, 5, 8, 9, 10, 14];

/// `cudaKernelNodeParams`, as a query returns it.
#[repr(C)]
struct KernelNodeParams {
    kernel: u64,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    arguments: u64,
    extra: u64,
}

#[repr(C)]
struct LibraryKernelNodeParams {
    plain: KernelNodeParams,
    kernel_and_context: [u64; 2],
}

/// A copy of a kernel node's arguments that the program has pointers into, and may change before it sets them again.
struct ExposedArguments {
    _words: Vec<u128>,
    pointers: Vec<u64>,
}

fn query<T>(node: u64, out: Out<T>, read: impl FnOnce(&GraphNode) -> Option<T>) -> CudaResult {
    with_device(|state| out.write(read(state.graphs.source_of(node)?.node(node)?).ok_or(CudaError::InvalidValue)?))
}

fn described<T: Copy + 'static>(node: &GraphNode) -> Option<T> {
    node.description.as_ref()?.downcast_ref().copied()
}

fn allocation(node: &GraphNode) -> Option<AllocParams> {
    let Work::Allocate(address, allocation) = node.work else { return None };
    // The pool's properties begin with "pinned", and then "on this device".
    let mut pool_and_access = [0; 13];
    pool_and_access[..2].copy_from_slice(&[1, u64::from(allocation.device) << 32 | 1]);
    described(node).or(Some(AllocParams { pool_and_access, size: allocation.size, address }))
}

fn memset(node: &GraphNode) -> Option<MemsetParams> {
    let Work::Fill(slices, pattern) = &node.work else { return None };
    let &[rows] = &slices[..] else { return None };
    Some(MemsetParams {
        address: rows.address,
        pitch: if rows.count > 1 { rows.pitch } else { 0 },
        value: pattern.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte)),
        element_size: pattern.len() as u32,
        width: rows.width / pattern.len() as u64,
        count: rows.count,
    })
}

fn kernel(handle: u64) -> CudaResult<KernelNodeParams> {
    with_device(|state| {
        let Work::Launch { kernel, command, .. } = state.graphs.source_of(handle)?.node(handle)?.work.clone() else {
            return Err(CudaError::InvalidValue);
        };
        let layout = state.kernel(kernel)?.info.parameters.clone();
        let node = state.graphs.source_of(handle)?.node_mut(handle)?;
        let exposed = node.description.get_or_insert_with(|| {
            let word = |bytes: &[u8]| bytes.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte));
            let mut words: Vec<_> = command.arguments.chunks(size_of::<u128>()).map(word).collect();
            let pointers = layout.iter().map(|&(offset, _)| words.as_mut_ptr() as u64 + u64::from(offset)).collect();
            Arc::new(ExposedArguments { _words: words, pointers })
        });
        let arguments = exposed.downcast_ref().map_or(0, |exposed: &ExposedArguments| exposed.pointers.as_ptr() as u64);
        let warpstep_agent_protocol::LaunchCommand { grid, block, dynamic_shared: shared, .. } = command;
        Ok(KernelNodeParams { kernel, grid, block, shared, arguments, extra: 0 })
    })
}

/// Writes the nodes and edges in Graphviz's language.
fn print_dot(graph: u64, path: UserString) -> CudaResult {
    const KINDS: [&str; 14] = [
        "KERNEL",
        "MEMCPY",
        "MEMSET",
        "HOST",
        "GRAPH",
        "EMPTY",
        "EVENT_WAIT",
        "EVENT_RECORD",
        "",
        "",
        "MEM_ALLOC",
        "MEM_FREE",
        "BATCH_MEM_OP",
        "CONDITIONAL",
    ];
    with_device(|state| {
        let graph = state.graphs.get_mut(graph)?;
        let mut text = String::from("digraph dot {\n");
        for node in graph.nodes() {
            let work = &graph.node(node)?.work;
            let name = match work {
                Work::Launch { kernel, .. } => registry().kernels.get(kernel).map(|symbol| symbol.name.clone()),
                _ => None,
            };
            let _ = writeln!(text, "n{node:x} [label={:?}];", name.as_deref().unwrap_or(KINDS[kind_of(work) as usize]));
        }
        graph.edges().for_each(|(from, to)| _ = writeln!(text, "n{from:x} -> n{to:x};"));
        std::fs::write(path.read()?, text + "}\n").map_err(|_| CudaError::OperatingSystem)
    })
}
