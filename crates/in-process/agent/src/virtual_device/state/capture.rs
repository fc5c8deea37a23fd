//! Stream capture: while a stream is being captured, its work is added to a graph instead of being done.

use super::CudaState;
use super::graph::Graph;
use super::thread::{CAPTURE_MODE, default_stream_handle};
use super::work::Work;
use crate::process::CudaResult;
use std::collections::BTreeMap;
use warpstep_agent_protocol::{CudaError, StreamId};

/// Where a stream, or an event that was recorded in it, stands in a capture.
#[derive(Clone)]
pub struct CapturePosition {
    pub graph: u64,
    /// The nodes on which the next one will depend.
    pub dependencies: Vec<u64>,
}

struct GraphCapture {
    /// The stream that began the capture, and alone may end it.
    origin: StreamId,
    /// The thread that began it, by the handle of its default stream.
    thread: u64,
    mode: i32,
    /// Whether a stream takes part that the legacy stream would wait for.
    has_blocking_stream: bool,
    is_invalidated: bool,
    /// Nodes with handles up to this one were in the graph before the capture.
    last_older_handle: u64,
}

#[derive(Default)]
pub struct StreamCaptures {
    by_graph: BTreeMap<u64, GraphCapture>,
    /// The position of each stream and event that takes part in a capture.
    positions: BTreeMap<u64, CapturePosition>,
}

/// `cudaStreamCaptureMode`.
pub const GLOBAL_MODE: i32 = 0;
pub const RELAXED_MODE: i32 = 2;

impl StreamCaptures {
    pub fn position(&self, stream: u64) -> Option<&CapturePosition> {
        self.positions.get(&stream)
    }

    pub fn is_capturing(&self, stream: u64) -> bool {
        self.position(stream).is_some()
    }

    pub fn is_invalidated(&self, stream: u64) -> bool {
        self.position(stream).is_some_and(|position| self.by_graph[&position.graph].is_invalidated)
    }

    /// For calls that wait for a stream. They are an error during a capture, and invalidate it.
    pub fn forbid(&mut self, stream: u64) -> CudaResult {
        let Some(&CapturePosition { graph, .. }) = self.position(stream) else { return Ok(()) };
        self.by_graph.entry(graph).and_modify(|capture| capture.is_invalidated = true);
        Err(CudaError::StreamCaptureUnsupported)
    }

    /// Invalidates the captures that pass the test, and fails if there are any.
    fn invalidate(&mut self, error: CudaError, test: impl Fn(&GraphCapture) -> bool) -> CudaResult {
        let captures = self.by_graph.values_mut().filter(|capture| test(capture));
        if captures.map(|capture| capture.is_invalidated = true).count() > 0 { Err(error) } else { Ok(()) }
    }

    /// For work in a stream, which may be the legacy one. That would have to wait for work that is only being captured.
    pub fn forbid_legacy(&mut self, stream: StreamId) -> CudaResult {
        self.invalidate(CudaError::StreamCaptureImplicit, |capture| {
            stream == StreamId::legacy(capture.origin.device) && capture.has_blocking_stream
        })
    }

    /// For calls that wait for a whole device.
    pub fn forbid_on_device(&mut self, device: u32) -> CudaResult {
        self.invalidate(CudaError::StreamCaptureUnsupported, |capture| capture.origin.device == device)
    }

    /// For calls such as `cudaMalloc`, which a graph would not repeat. The modes of thread and capture may allow them.
    pub fn forbid_unsafe_call(&mut self) -> CudaResult {
        let own_mode = CAPTURE_MODE.get();
        self.invalidate(CudaError::StreamCaptureUnsupported, |capture| {
            match capture.thread == default_stream_handle() {
                true => own_mode != RELAXED_MODE && capture.mode != RELAXED_MODE,
                false => own_mode == GLOBAL_MODE && capture.mode == GLOBAL_MODE,
            }
        })
    }

    /// Gives the event its stream's position.
    pub fn record_event(&mut self, event: u64, stream: u64) {
        self.positions.extend(self.position(stream).cloned().map(|position| (event, position)));
    }

    pub fn forget_event(&mut self, event: u64) {
        self.positions.remove(&event);
    }

    /// A stream that waits for a captured event joins the capture.
    pub fn wait_for_event(&mut self, stream: StreamId, event: u64) -> CudaResult {
        let Some(CapturePosition { graph, dependencies }) = self.positions.get(&event).cloned() else { return Ok(()) };
        self.by_graph.entry(graph).and_modify(|capture| capture.has_blocking_stream |= stream.is_blocking);
        let position =
            self.positions.entry(stream.handle).or_insert(CapturePosition { graph, dependencies: Vec::new() });
        if position.graph != graph {
            return Err(CudaError::StreamCaptureMerge);
        }
        position.dependencies.extend(dependencies);
        position.dependencies.sort_unstable();
        position.dependencies.dedup();
        Ok(())
    }

    /// Adds to the dependencies of a stream's next node, or replaces them.
    pub fn update_dependencies(&mut self, stream: u64, nodes: Vec<u64>, replaces: bool) -> CudaResult {
        let position = self.positions.get_mut(&stream).ok_or(CudaError::IllegalState)?;
        position.dependencies.retain(|node| !replaces && !nodes.contains(node));
        position.dependencies.extend(nodes);
        Ok(())
    }
}

impl CudaState {
    /// Captures into a new graph, or into an existing one after these of its nodes.
    pub fn begin_capture(&mut self, origin: StreamId, mode: i32, into: Option<CapturePosition>) -> CudaResult {
        let stream = origin.handle;
        if self.captures.is_capturing(stream) {
            return Err(CudaError::IllegalState);
        }
        let position = into
            .unwrap_or_else(|| CapturePosition { graph: self.add_graph(Graph::default()), dependencies: Vec::new() });
        self.graphs.get_mut(position.graph)?;
        if self.captures.by_graph.contains_key(&position.graph) {
            return Err(CudaError::IllegalState);
        }
        let capture = GraphCapture {
            origin,
            thread: default_stream_handle(),
            mode,
            has_blocking_stream: origin.is_blocking,
            is_invalidated: false,
            last_older_handle: self.last_handle,
        };
        self.captures.by_graph.insert(position.graph, capture);
        self.captures.positions.insert(stream, position);
        Ok(())
    }

    pub(super) fn capture(&mut self, stream: u64, work: Work) -> CudaResult {
        if self.captures.is_invalidated(stream) {
            return Err(CudaError::StreamCaptureInvalidated);
        }
        self.check_node(&work).inspect_err(|_| _ = self.captures.forbid(stream))?;
        let CapturePosition { graph, dependencies } = self.captures.positions[&stream].clone();
        let dependencies = vec![self.add_node(graph, dependencies, work)?];
        self.captures.positions.insert(stream, CapturePosition { graph, dependencies });
        Ok(())
    }

    /// Returns the captured graph.
    pub fn end_capture(&mut self, stream: u64) -> CudaResult<u64> {
        let CapturePosition { graph, dependencies } =
            self.captures.position(stream).cloned().ok_or(CudaError::IllegalState)?;
        let GraphCapture { origin, thread, mode, is_invalidated, last_older_handle, .. } =
            self.captures.by_graph[&graph];
        if origin.handle != stream {
            return Err(CudaError::StreamCaptureUnmatched);
        }
        self.captures.positions.retain(|_, position| position.graph != graph);
        self.captures.by_graph.remove(&graph);
        if mode != RELAXED_MODE && thread != default_stream_handle() {
            return Err(CudaError::StreamCaptureWrongThread);
        }
        if is_invalidated {
            return Err(CudaError::StreamCaptureInvalidated);
        }
        let is_joined = |leaf| leaf <= last_older_handle || dependencies.contains(&leaf);
        if self.graphs.get_mut(graph)?.leaves().all(is_joined) {
            Ok(graph)
        } else {
            Err(CudaError::StreamCaptureUnjoined)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::LockedState;
    use super::super::fake_gpu::commands_of;
    use super::*;

    const MAIN: u64 = 10;
    const SIDE: u64 = 11;
    const EVENT: u64 = 12;

    fn id(handle: u64) -> StreamId {
        StreamId { device: 0, handle, is_blocking: false }
    }

    /// Begins a capture in `MAIN`, and forks `SIDE` off it. Each gets a node after a common first one.
    fn fork(state: &mut LockedState<'_>) {
        state.streams.extend([(MAIN, Default::default()), (SIDE, Default::default())]);
        state.begin_capture(id(MAIN), GLOBAL_MODE, None).unwrap();
        state.submit(MAIN, Work::Free(1)).unwrap();
        state.captures.record_event(EVENT, MAIN);
        state.captures.wait_for_event(id(SIDE), EVENT).unwrap();
        state.submit(SIDE, Work::Free(2)).and(state.submit(MAIN, Work::Free(3))).unwrap();
    }

    #[test]
    fn a_fork_and_a_join_become_one_graph_and_run_nothing() {
        let commands = commands_of(|state| {
            fork(state);
            state.captures.record_event(EVENT, SIDE);
            state.captures.wait_for_event(id(MAIN), EVENT).unwrap();
            assert_eq!(state.end_capture(SIDE), Err(CudaError::StreamCaptureUnmatched));
            let graph = state.end_capture(MAIN).unwrap();
            let graph = state.graphs.get_mut(graph).unwrap();
            assert_eq!((graph.nodes().count(), graph.leaves().count()), (3, 2));
            assert!(!state.captures.is_capturing(SIDE) && !state.captures.is_capturing(EVENT));
        });
        assert_eq!(commands, []);
    }

    #[test]
    fn a_fork_without_a_join_is_an_error() {
        commands_of(|state| {
            fork(state);
            assert_eq!(state.end_capture(MAIN), Err(CudaError::StreamCaptureUnjoined));
            assert_eq!(state.end_capture(MAIN), Err(CudaError::IllegalState));
        });
    }

    #[test]
    fn waiting_for_any_stream_of_a_capture_invalidates_it() {
        commands_of(|state| {
            fork(state);
            assert_eq!(state.captures.forbid(SIDE), Err(CudaError::StreamCaptureUnsupported));
            assert_eq!(state.submit(MAIN, Work::Empty), Err(CudaError::StreamCaptureInvalidated));
            assert_eq!(state.end_capture(MAIN), Err(CudaError::StreamCaptureInvalidated));
            assert_eq!(state.captures.forbid(SIDE), Ok(()));
        });
    }

    #[test]
    fn two_captures_cannot_share_a_stream_or_merge() {
        commands_of(|state| {
            fork(state);
            assert_eq!(state.begin_capture(id(SIDE), GLOBAL_MODE, None), Err(CudaError::IllegalState));
            state.begin_capture(id(13), GLOBAL_MODE, None).unwrap();
            assert_eq!(state.captures.wait_for_event(id(13), EVENT), Err(CudaError::StreamCaptureMerge));
        });
    }
}
