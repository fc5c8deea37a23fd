//! Stream capture: work goes into a graph instead of being done.

use super::graph::{Graph, handles};
use super::work::Work;
use super::{Out, put};
use crate::runtime::{Result, Runtime, call_on_device, report};
use std::cell::Cell;
use warpstep_agent_protocol::Status;

const LEGACY_STREAM: u64 = 1;
const PER_THREAD_STREAM: u64 = 2;

/// Where a stream, or an event recorded in it, stands in a capture.
#[derive(Clone)]
pub struct Frontier {
    graph: u64,
    nodes: Vec<u64>,
}

pub struct Capture {
    origin: u64,
    is_invalid: bool,
    /// Nodes up to this handle were in the graph before.
    began_at: u64,
}

thread_local! {
    static MODE: Cell<i32> = const { Cell::new(0) };
}

/// Of the default streams only a thread's own can be captured.
fn key(stream: u64) -> u64 {
    if stream <= PER_THREAD_STREAM { MODE.with(|own| std::ptr::from_ref(own) as u64) } else { stream }
}

impl Runtime {
    pub fn is_captured(&self, stream: u64) -> bool {
        self.graphs.frontiers.contains_key(&key(stream))
    }

    pub fn capture(&mut self, stream: u64, work: Work) -> Result {
        let Frontier { graph, nodes } = self.graphs.frontiers[&key(stream)].clone();
        if self.graphs.captures[&graph].is_invalid {
            return Err(Status::StreamCaptureInvalidated);
        }
        let nodes = vec![self.add_node(graph, nodes, work)?];
        self.graphs.frontiers.insert(key(stream), Frontier { graph, nodes });
        Ok(())
    }

    /// For calls that would wait for the stream, which spoils its capture.
    pub fn forbid_capture(&mut self, stream: u64) -> Result {
        let Some(frontier) = self.graphs.frontiers.get(&key(stream)) else { return Ok(()) };
        self.graphs.captures.entry(frontier.graph).and_modify(|capture| capture.is_invalid = true);
        Err(Status::StreamCaptureUnsupported)
    }

    /// Tells whether the record was captured.
    pub fn capture_event(&mut self, event: u64, stream: u64) -> bool {
        let frontiers = &mut self.graphs.frontiers;
        frontiers.remove(&event);
        frontiers.extend(frontiers.get(&key(stream)).cloned().map(|frontier| (event, frontier)));
        frontiers.contains_key(&event)
    }

    /// A stream that waits for a captured event joins the capture.
    pub fn capture_wait(&mut self, stream: u64, event: u64) -> Result {
        let Some(Frontier { graph, nodes }) = self.graphs.frontiers.get(&event).cloned() else { return Ok(()) };
        let own = self.graphs.frontiers.entry(key(stream)).or_insert(Frontier { graph, nodes: Vec::new() });
        if own.graph != graph {
            return Err(Status::StreamCaptureMerge);
        }
        own.nodes.extend(nodes);
        own.nodes.sort_unstable();
        own.nodes.dedup();
        Ok(())
    }
}

pub extern "C" fn begin<const IS_PER_THREAD: bool>(stream: u64) -> i32 {
    begin_in::<IS_PER_THREAD>(stream, None, Vec::new())
}

pub extern "C" fn begin_in_graph(stream: u64, graph: u64, after: u64, _data: u64, count: u64) -> i32 {
    begin_in::<false>(stream, Some(graph), handles(after, count).collect())
}

fn begin_in<const IS_PER_THREAD: bool>(stream: u64, graph: Option<u64>, nodes: Vec<u64>) -> i32 {
    call_on_device(|runtime| {
        runtime.check_stream(stream)?;
        if stream == LEGACY_STREAM || (stream == 0 && !IS_PER_THREAD) {
            return Err(Status::StreamCaptureUnsupported);
        }
        if runtime.is_captured(stream) {
            return Err(Status::IllegalState);
        }
        let graph = graph.unwrap_or_else(|| runtime.add_graph(Graph::default()));
        runtime.graph(graph)?;
        if runtime.graphs.captures.contains_key(&graph) {
            return Err(Status::IllegalState);
        }
        let capture = Capture { origin: key(stream), is_invalid: false, began_at: runtime.last_handle };
        runtime.graphs.captures.insert(graph, capture);
        runtime.graphs.frontiers.insert(key(stream), Frontier { graph, nodes });
        Ok(())
    })
}

pub extern "C" fn end(stream: u64, out: Out<u64>) -> i32 {
    call_on_device(|runtime| {
        let out = out.map(|out| out.write(0));
        let graphs = &mut runtime.graphs;
        let Frontier { graph, nodes } = graphs.frontiers.get(&key(stream)).cloned().ok_or(Status::IllegalState)?;
        let Capture { origin, began_at, .. } = graphs.captures[&graph];
        if origin != key(stream) {
            return Err(Status::StreamCaptureUnmatched);
        }
        graphs.frontiers.retain(|_, frontier| frontier.graph != graph);
        if graphs.captures.remove(&graph).is_some_and(|capture| capture.is_invalid) {
            return Err(Status::StreamCaptureInvalidated);
        }
        if !runtime.graph(graph)?.leaves().all(|leaf| leaf <= began_at || nodes.contains(&leaf)) {
            return Err(Status::StreamCaptureUnjoined);
        }
        out.into_iter().for_each(|out| *out = graph);
        Ok(())
    })
}

pub extern "C" fn status(stream: u64, out: Out<i32>) -> i32 {
    call_on_device(|runtime| {
        runtime.check_stream(stream)?;
        let capture =
            runtime.graphs.frontiers.get(&key(stream)).map(|frontier| &runtime.graphs.captures[&frontier.graph]);
        put(out, capture.map_or(0, |capture| 1 + i32::from(capture.is_invalid)))
    })
}

/// The graph's handle serves as the capture's number. All but the status may be null, and no edge has data.
pub extern "C" fn details(
    stream: u64,
    out: Out<i32>,
    number: Out<u64>,
    graph: Out<u64>,
    nodes: Out<u64>,
    data: Out<u64>,
    count: Out<u64>,
) -> i32 {
    call_on_device(|runtime| {
        if let Some(own) = runtime.graphs.frontiers.get(&key(stream)) {
            let _ = (put(number, own.graph), put(graph, own.graph), put(nodes, own.nodes.as_ptr() as u64));
            let _ = (put(data, 0), put(count, own.nodes.len() as u64));
        }
        Ok(())
    });
    status(stream, out)
}

pub extern "C" fn details_v2(
    stream: u64,
    out: Out<i32>,
    number: Out<u64>,
    graph: Out<u64>,
    nodes: Out<u64>,
    count: Out<u64>,
) -> i32 {
    details(stream, out, number, graph, nodes, None, count)
}

pub extern "C" fn details_v1(stream: u64, out: Out<i32>, number: Out<u64>) -> i32 {
    details(stream, out, number, None, None, None, None)
}

pub extern "C" fn redirect(stream: u64, after: u64, _data: u64, count: u64, replaces: u32) -> i32 {
    call_on_device(|runtime| {
        let new: Vec<_> = handles(after, count).collect();
        let own = runtime.graphs.frontiers.get_mut(&key(stream)).ok_or(Status::IllegalState)?;
        own.nodes.retain(|node| replaces == 0 && !new.contains(node));
        own.nodes.extend(new);
        Ok(())
    })
}

pub extern "C" fn redirect_v1(stream: u64, after: u64, count: u64, replaces: u32) -> i32 {
    redirect(stream, after, 0, count, replaces)
}

/// The mode only decides which unsafe calls a capture refuses, and we refuse none.
pub extern "C" fn exchange_mode(mode: Option<&mut i32>) -> i32 {
    report(mode.map(|mode| *mode = MODE.replace(*mode)).ok_or(Status::InvalidValue))
}
