//! Creating, inspecting, instantiating, updating and launching whole graphs.
#![allow(unsafe_code)]

use super::memory::require;
use crate::process::{CudaResult, InOut, Out, UserPtr};
use crate::virtual_device::state::graph::{Executable, Graph};
use crate::virtual_device::state::{with_device, with_state};
use warpstep_agent_protocol::{AgentRequest, CudaError};

entry_points! {
    cudaGraphCreate | cuGraphCreate(out: Out<u64>, flags: u32) =>
        with_state(|state| require(flags == 0).and_then(|()| out.write(state.add_graph(Graph::default())))),
    cudaGraphClone | cuGraphClone(out: Out<u64>, graph: u64) => with_device(|state| out.non_null()?.write(state.clone_graph(graph)?)),
    cudaGraphDestroy | cuGraphDestroy(graph: u64) => destroy(graph, false),
    cudaGraphExecDestroy | cuGraphExecDestroy(graph: u64) => destroy(graph, true),
    cudaGraphInstantiate | cudaGraphInstantiateWithFlags | cuGraphInstantiateWithFlags(out: Out<u64>, graph: u64, flags: u64) =>
        instantiate(out, graph, flags),
    cuGraphInstantiate(out: Out<u64>, graph: u64) => instantiate(out, graph, 0),
    // The parameters are the flags, a stream to upload in, the node to blame, and a result of 0 for success.
    cudaGraphInstantiateWithParams | cuGraphInstantiateWithParams(out: Out<u64>, graph: u64, parameters: InOut<[u64; 4]>) => {
        let [flags, stream, ..] = parameters.read()?;
        let result = instantiate(out, graph, flags);
        parameters.write([flags, stream, 0, result.is_err().into()]).and(result)
    },
    cudaGraphExecGetFlags | cuGraphExecGetFlags(graph: u64, out: Out<u64>) =>
        with_device(|state| out.write(state.graphs.executables.get(&graph).ok_or(CudaError::InvalidValue)?.flags)),
    cudaGraphExecUpdate | cuGraphExecUpdate_v2(executable: u64, graph: u64, result: Out<[u64; 3]>) => update(executable, graph, result),
    cudaGraphLaunch | cuGraphLaunch(graph: u64, stream: u64) => with_device(|state| state.launch_graph(graph, stream)),
    // This only tunes performance.
    cudaGraphUpload | cuGraphUpload(graph: u64) => with_device(|state| require(state.graphs.executables.contains_key(&graph))),

    // SAFETY: here and below, the program gives the length of its arrays in `count`.
    cudaGraphGetNodes | cuGraphGetNodes(graph: u64, out: Out<u64>, count: InOut<u64>) =>
        unsafe { list(graph, [out], count, |graph| graph.nodes().map(|node| [node]).collect()) },
    cudaGraphGetRootNodes | cuGraphGetRootNodes(graph: u64, out: Out<u64>, count: InOut<u64>) => unsafe {
        list(graph, [out], count, |graph| {
            let is_root = |&node: &u64| graph.node(node).is_ok_and(|node| node.dependencies.is_empty());
            graph.nodes().filter(is_root).map(|node| [node]).collect()
        })
    },
    cudaGraphGetEdges_cuda12 | cuGraphGetEdges(graph: u64, from: Out<u64>, to: Out<u64>, count: InOut<u64>) =>
        unsafe { list(graph, [from, to], count, |graph| graph.edges().map(Into::into).collect()) },
    cudaGraphGetEdges | cudaGraphGetEdges_v2 | cuGraphGetEdges_v2(
        graph: u64, from: Out<u64>, to: Out<u64>, edge_data: Out<u64>, count: InOut<u64>,
    ) => unsafe { list(graph, [from, to, edge_data], count, |graph| graph.edges().map(|(from, to)| [from, to, 0]).collect()) },
    cudaGraphAddDependencies_cuda12 | cuGraphAddDependencies(graph: u64, from: UserPtr<u64>, to: UserPtr<u64>, count: u64) =>
        unsafe { change_edges(graph, from.read_array(count), to.read_array(count), Graph::add_edge) },
    cudaGraphAddDependencies | cudaGraphAddDependencies_v2 | cuGraphAddDependencies_v2(
        graph: u64, from: UserPtr<u64>, to: UserPtr<u64>, _edge_data: u64, count: u64,
    ) => unsafe { change_edges(graph, from.read_array(count), to.read_array(count), Graph::add_edge) },
    cudaGraphRemoveDependencies_cuda12 | cuGraphRemoveDependencies(graph: u64, from: UserPtr<u64>, to: UserPtr<u64>, count: u64) =>
        unsafe { change_edges(graph, from.read_array(count), to.read_array(count), Graph::remove_edge) },
    cudaGraphRemoveDependencies | cudaGraphRemoveDependencies_v2 | cuGraphRemoveDependencies_v2(
        graph: u64, from: UserPtr<u64>, to: UserPtr<u64>, _edge_data: u64, count: u64,
    ) => unsafe { change_edges(graph, from.read_array(count), to.read_array(count), Graph::remove_edge) },
    cudaGraphDestroyNode | cuGraphDestroyNode(node: u64) => with_device(|state| {
        let graph = state.graphs.source_of(node)?;
        if graph.has_memory_nodes() {
            return Err(CudaError::NotSupported);
        }
        graph.remove_node(node);
        Ok(())
    }),

    cudaGraphNodeGetDependencies_cuda12 | cuGraphNodeGetDependencies(node: u64, out: Out<u64>, count: InOut<u64>) =>
        unsafe { list_neighbours(node, [out, Out::NULL], count, Side::Before) },
    cudaGraphNodeGetDependencies | cudaGraphNodeGetDependencies_v2 | cuGraphNodeGetDependencies_v2(
        node: u64, out: Out<u64>, edge_data: Out<u64>, count: InOut<u64>,
    ) => unsafe { list_neighbours(node, [out, edge_data], count, Side::Before) },
    cudaGraphNodeGetDependentNodes_cuda12 | cuGraphNodeGetDependentNodes(node: u64, out: Out<u64>, count: InOut<u64>) =>
        unsafe { list_neighbours(node, [out, Out::NULL], count, Side::After) },
    cudaGraphNodeGetDependentNodes | cudaGraphNodeGetDependentNodes_v2 | cuGraphNodeGetDependentNodes_v2(
        node: u64, out: Out<u64>, edge_data: Out<u64>, count: InOut<u64>,
    ) => unsafe { list_neighbours(node, [out, edge_data], count, Side::After) },
}

const ALL_INSTANTIATE_FLAGS: u64 = 15;

fn destroy(graph: u64, is_executable: bool) -> CudaResult {
    with_device(|state| {
        require(state.graphs.executables.contains_key(&graph) == is_executable)?;
        state.release_objects_of(graph)?;
        state.transport.send(AgentRequest::DestroyEvent(graph));
        state.graphs.remove(graph)?;
        state.free_kept_memory()
    })
}

fn instantiate(out: Out<u64>, source: u64, flags: u64) -> CudaResult {
    with_device(|state| {
        require(flags <= ALL_INSTANTIATE_FLAGS)?;
        let graph = state.graphs.executable_copy(source)?;
        require(!graph.has_cycle() && !state.graphs.executables.contains_key(&source))?;
        // Two instances would share the addresses of its allocations.
        if graph.has_memory_nodes() && state.graphs.executables.values().any(|other| other.source == source) {
            return Err(CudaError::NotSupported);
        }
        let handle = state.add_graph(graph);
        state.graphs.executables.insert(handle, Executable { source, flags, last_stream: None });
        state.user_objects.inherit(handle, source)?;
        out.write(handle)
    })
}

enum Side {
    Before,
    After,
}

/// # Safety
/// As for [`write_table`].
unsafe fn list_neighbours(node: u64, columns: [Out<u64>; 2], count: InOut<u64>, side: Side) -> CudaResult {
    with_device(|state| {
        let neighbour = |(from, to)| match side {
            Side::Before => (to == node).then_some([from, 0]),
            Side::After => (from == node).then_some([to, 0]),
        };
        // SAFETY: the function's contract.
        unsafe { write_table(columns, count, state.graphs.source_of(node)?.edges().filter_map(neighbour).collect()) }
    })
}

/// # Safety
/// As for [`write_table`].
unsafe fn list<const N: usize>(
    graph: u64,
    columns: [Out<u64>; N],
    count: InOut<u64>,
    rows: impl FnOnce(&Graph) -> Vec<[u64; N]>,
) -> CudaResult {
    // SAFETY: the function's contract.
    with_device(|state| unsafe { write_table(columns, count, rows(state.graphs.get_mut(graph)?)) })
}

/// Writes a table by columns, padded with zeros. Without a first column, it only counts the rows.
///
/// # Safety
/// Each column that is not null must have the room that `count` gives.
unsafe fn write_table<const N: usize>(
    columns: [Out<u64>; N],
    count: InOut<u64>,
    mut rows: Vec<[u64; N]>,
) -> CudaResult {
    let total = rows.len() as u64;
    if columns[0].is_null() {
        return count.write(total);
    }
    let room = count.read()?;
    require(room > 0)?;
    rows.resize(room as usize, [0; N]);
    for (index, column) in columns.into_iter().enumerate().filter(|(_, column)| !column.is_null()) {
        // SAFETY: the function's contract.
        unsafe { column.write_array(&rows.iter().map(|row| row[index]).collect::<Vec<_>>()) }?;
    }
    count.write(total.min(room))
}

fn change_edges(
    graph: u64,
    from: CudaResult<Vec<u64>>,
    to: CudaResult<Vec<u64>>,
    change: fn(&mut Graph, u64, u64) -> CudaResult,
) -> CudaResult {
    with_device(|state| {
        let graph = state.graphs.get_mut(graph)?;
        from?.into_iter().zip(to?).try_for_each(|(from, to)| change(graph, from, to))
    })
}

/// `result` is a `cudaGraphExecUpdateResultInfo`: a code, the node to blame, and one that is left null.
fn update(executable: u64, graph: u64, result: Out<[u64; 3]>) -> CudaResult {
    with_device(|state| {
        let new = state.graphs.executable_copy(graph)?;
        let old = state.graphs.get_mut(executable)?;
        if let Some((refusal, node)) = old.update_refusal(&new) {
            result.write([refusal as u64, node, 0])?;
            return Err(CudaError::GraphExecUpdateFailure);
        }
        result.write([0; 3])?;
        old.update_from(new);
        state.release_objects_of(executable)?;
        state.user_objects.inherit(executable, graph)
    })
}
