//! Creating, instantiating, updating and launching whole graphs.
#![allow(unsafe_code)]

use crate::process::{CudaResult, InOut, Out, UserPtr};
use crate::virtual_device::state::graph::Graph;
use crate::virtual_device::state::with_device;
use crate::virtual_device::state::work::{Work, submit_any};
use warpstep_agent_protocol::CudaError;

entry_points! {
    cudaGraphCreate(out: Out<u64>) => with_device(|state| out.write(state.add_graph(Graph::default()))),
    cudaGraphClone(out: Out<u64>, graph: u64) => with_device(|state| {
        let clone = state.graphs.get_mut(graph)?.clone().with_new_handles(|| state.new_handle())?;
        out.write(state.add_graph(clone))
    }),
    cudaGraphDestroy | cudaGraphExecDestroy | cuGraphDestroy | cuGraphExecDestroy(graph: u64) =>
        with_device(|state| state.graphs.remove(graph)),
    cudaGraphInstantiate | cudaGraphInstantiateWithFlags | cuGraphInstantiate | cuGraphInstantiateWithFlags(
        out: Out<u64>, graph: u64,
    ) => with_device(|state| {
        let executable = state.graphs.executable_copy(graph)?;
        if executable.has_cycle() { Err(CudaError::InvalidValue) } else { out.write(state.add_graph(executable)) }
    }),
    cudaGraphExecUpdate(executable: u64, graph: u64, result: Out<[u64; 3]>) => update(executable, graph, result),
    cudaGraphLaunch | cuGraphLaunch(graph: u64, stream: u64) =>
        submit_any(stream, Work::Graph(with_device(|state| state.graphs.executable_copy(graph))?)),
    // This only tunes performance.
    cudaGraphUpload() => with_device(|_| Ok(())),

    cudaGraphGetNodes(graph: u64, out: Out<u64>, count: InOut<u64>) => with_device(|state| {
        let mut nodes: Vec<_> = state.graphs.get_mut(graph)?.nodes().collect();
        let total = nodes.len() as u64;
        if out.is_null() {
            return count.write(total);
        }
        let room = count.read()?;
        nodes.resize(room as usize, 0);
        // SAFETY: the program gives the length of its array in `count`.
        unsafe { out.write_array(&nodes) }?;
        count.write(total.min(room))
    }),
    // SAFETY: the program passes `count` nodes in each array.
    cudaGraphAddDependencies_cuda12(graph: u64, from: UserPtr<u64>, to: UserPtr<u64>, count: u64) =>
        unsafe { add_edges(graph, from.read_array(count), to.read_array(count)) },
    cudaGraphAddDependencies | cudaGraphAddDependencies_v2(
        graph: u64, from: UserPtr<u64>, to: UserPtr<u64>, _edge_data: u64, count: u64,
    ) => unsafe { add_edges(graph, from.read_array(count), to.read_array(count)) },
}

fn add_edges(graph: u64, from: CudaResult<Vec<u64>>, to: CudaResult<Vec<u64>>) -> CudaResult {
    with_device(|state| {
        let graph = state.graphs.get_mut(graph)?;
        from?.into_iter().zip(to?).try_for_each(|(from, to)| graph.add_edge(from, to))
    })
}

/// `result` is a `cudaGraphExecUpdateResultInfo`: a code, and two nodes that are left null.
fn update(executable: u64, graph: u64, result: Out<[u64; 3]>) -> CudaResult {
    const TOPOLOGY_CHANGED: u64 = 2;
    with_device(|state| {
        let new = state.graphs.executable_copy(graph)?;
        let old = state.graphs.get_mut(executable)?;
        if !old.has_same_topology(&new) {
            result.write([TOPOLOGY_CHANGED, 0, 0])?;
            return Err(CudaError::GraphExecUpdateFailure);
        }
        result.write([0; 3])?;
        old.update_from(new);
        Ok(())
    })
}
