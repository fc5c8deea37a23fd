//! Capturing a stream's work into a graph.
#![allow(unsafe_code)]

use crate::process::{CudaResult, InOut, Out, UserPtr};
use crate::virtual_device::state::capture::{CapturePosition, GLOBAL_MODE, RELAXED_MODE};
use crate::virtual_device::state::thread::CAPTURE_MODE;
use crate::virtual_device::state::{CudaState, with_device};
use warpstep_agent_protocol::CudaError;

entry_points! {
    cudaStreamBeginCapture | cuStreamBeginCapture(stream: u64, mode: i32) => with_device(|state| begin(state, stream, mode, None)),
    cudaStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph(
        stream: u64, graph: u64, nodes: UserPtr<u64>, _edge_data: u64, count: u64, mode: i32,
    ) =>
        with_device(|state| {
            // SAFETY: here and below, the program passes `count` nodes.
            let dependencies = unsafe { nodes.read_array(count) }?;
            let target = state.graphs.get_mut(graph)?;
            dependencies.iter().try_for_each(|&node| target.node(node).map(drop))?;
            begin(state, stream, mode, Some(CapturePosition { graph, dependencies }))
        }),
    cudaStreamEndCapture | cuStreamEndCapture(stream: u64, out: Out<u64>) => with_device(|state| {
        // The graph is null after a failure.
        out.write_optional(0);
        let handle = state.stream_id(stream)?.handle;
        out.write_optional(state.end_capture(handle)?);
        Ok(())
    }),

    cudaStreamIsCapturing | cuStreamIsCapturing(stream: u64, status: Out<i32>) => get_info(stream, status, NO_DETAILS),
    cudaStreamGetCaptureInfo_cuda12 | cuStreamGetCaptureInfo(stream: u64, status: Out<i32>, id: Out<u64>) =>
        get_info(stream, status, CaptureDetails { id, ..NO_DETAILS }),
    cudaStreamGetCaptureInfo_v2 | cuStreamGetCaptureInfo_v2(
        stream: u64, status: Out<i32>, id: Out<u64>, graph: Out<u64>, nodes: Out<u64>, count: Out<u64>,
    ) => get_info(stream, status, CaptureDetails { id, graph, nodes, count, ..NO_DETAILS }),
    cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_v3 | cuStreamGetCaptureInfo_v3(
        stream: u64, status: Out<i32>, id: Out<u64>, graph: Out<u64>, nodes: Out<u64>, edge_data: Out<u64>,
        count: Out<u64>,
    ) => get_info(stream, status, CaptureDetails { id, graph, nodes, edge_data, count }),

    cudaStreamUpdateCaptureDependencies_cuda12 | cuStreamUpdateCaptureDependencies(stream: u64, nodes: UserPtr<u64>, count: u64, flags: u32) =>
        update_dependencies(stream, unsafe { nodes.read_array(count) }, flags),
    cudaStreamUpdateCaptureDependencies | cudaStreamUpdateCaptureDependencies_v2 | cuStreamUpdateCaptureDependencies_v2(
        stream: u64, nodes: UserPtr<u64>, _edge_data: u64, count: u64, flags: u32,
    ) => update_dependencies(stream, unsafe { nodes.read_array(count) }, flags),
    cudaThreadExchangeStreamCaptureMode | cuThreadExchangeStreamCaptureMode(mode: InOut<i32>) =>
        mode.write(CAPTURE_MODE.replace(check_mode(mode.read()?)?)),
}

fn check_mode(mode: i32) -> CudaResult<i32> {
    Some(mode).filter(|mode| (GLOBAL_MODE..=RELAXED_MODE).contains(mode)).ok_or(CudaError::InvalidValue)
}

/// Where to put what `cudaStreamGetCaptureInfo` returns besides the status. Each pointer may be null.
#[derive(Clone, Copy)]
struct CaptureDetails {
    id: Out<u64>,
    graph: Out<u64>,
    nodes: Out<u64>,
    edge_data: Out<u64>,
    count: Out<u64>,
}

const NO_DETAILS: CaptureDetails =
    CaptureDetails { id: Out::NULL, graph: Out::NULL, nodes: Out::NULL, edge_data: Out::NULL, count: Out::NULL };

fn begin(state: &mut CudaState, stream: u64, mode: i32, into: Option<CapturePosition>) -> CudaResult {
    let stream = state.stream_id(stream)?;
    if stream.handle == 0 {
        return Err(CudaError::StreamCaptureUnsupported);
    }
    state.begin_capture(stream, check_mode(mode)?, into)
}

fn get_info(stream: u64, status: Out<i32>, details: CaptureDetails) -> CudaResult {
    /// `cudaStreamCaptureStatus`.
    const NONE: i32 = 0;
    const ACTIVE: i32 = 1;
    const INVALIDATED: i32 = 2;
    with_device(|state| {
        let stream = state.stream_id(stream)?.handle;
        let Some(position) = state.captures.position(stream) else { return status.write(NONE) };
        // The graph's handle serves as the capture's id, and no edge has data.
        details.id.write_optional(position.graph);
        details.graph.write_optional(position.graph);
        details.nodes.write_optional(position.dependencies.as_ptr() as u64);
        details.edge_data.write_optional(0);
        details.count.write_optional(position.dependencies.len() as u64);
        status.write(if state.captures.is_invalidated(stream) { INVALIDATED } else { ACTIVE })
    })
}

fn update_dependencies(stream: u64, nodes: CudaResult<Vec<u64>>, flags: u32) -> CudaResult {
    with_device(|state| {
        let handle = state.stream_id(stream)?.handle;
        state.captures.update_dependencies(handle, nodes?, flags != 0)
    })
}
