//! Graphs. An executable graph is a copy of its source, whose nodes keep their handles.

use super::capture::{Capture, Frontier};
use super::conditional::ConditionalNode;
use super::copy::VolumeCopy;
use super::launch::Request;
use super::work::{self, Work};
use super::{Out, put};
use crate::foreign;
use crate::runtime::{Result, Runtime, call_on_device};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use warpstep_agent_protocol::{Rows, Status};

#[derive(Default)]
pub struct Graphs {
    all: BTreeMap<u64, Graph>,
    /// By graph.
    pub captures: BTreeMap<u64, Capture>,
    /// By stream or event.
    pub frontiers: BTreeMap<u64, Frontier>,
    /// The addresses of allocation nodes, which stay theirs when freed.
    pub reserved: BTreeSet<u64>,
    /// By graph: what comes first in each launch.
    pub preambles: BTreeMap<u64, Vec<Work>>,
}

#[derive(Clone, Default)]
pub struct Graph(BTreeMap<u64, Node>);

#[derive(Clone)]
struct Node {
    after: Vec<u64>,
    work: Work,
}

impl Graph {
    pub fn leaves(&self) -> impl Iterator<Item = u64> {
        let inner: BTreeSet<_> = self.0.values().flat_map(|node| &node.after).collect();
        self.0.keys().copied().filter(move |node| !inner.contains(node))
    }

    /// Each node after those that it depends on, and else the oldest first. Nodes in a cycle are left out.
    fn order(&self) -> Vec<u64> {
        let edges: BTreeSet<_> =
            self.0.iter().flat_map(|(&to, node)| node.after.iter().map(move |&from| (from, to))).collect();
        let mut waiting: BTreeMap<u64, usize> = BTreeMap::new();
        edges.iter().for_each(|&(_, to)| *waiting.entry(to).or_default() += 1);
        let mut ready: BTreeSet<_> = self.0.keys().copied().filter(|node| !waiting.contains_key(node)).collect();
        let next = || {
            let node = ready.pop_first()?;
            for &(_, to) in edges.range((node, 0)..(node + 1, 0)) {
                let count = waiting.entry(to).or_default();
                *count -= 1;
                ready.extend((*count == 0).then_some(to));
            }
            Some(node)
        };
        std::iter::from_fn(next).collect()
    }

    pub fn into_order(mut self) -> impl Iterator<Item = Work> {
        self.order().into_iter().filter_map(move |node| Some(self.0.remove(&node)?.work))
    }

    /// The kind of each node, and the positions of those that it depends on.
    fn shape(&self) -> Vec<(std::mem::Discriminant<Work>, Vec<Option<usize>>)> {
        let handles: Vec<_> = self.0.keys().collect();
        let position = |node: &u64| handles.binary_search(&node).ok();
        self.0.values().map(|node| (discriminant(&node.work), node.after.iter().map(position).collect())).collect()
    }
}

impl Runtime {
    pub fn graph(&mut self, graph: u64) -> Result<&mut Graph> {
        self.graphs.all.get_mut(&graph).ok_or(Status::InvalidValue)
    }

    /// A copy that can run, and that later changes do not reach.
    fn executable(&mut self, handle: u64) -> Result<Graph> {
        let Graph(mut nodes) = self.graph(handle)?.clone();
        for node in nodes.values_mut() {
            if let Work::Conditional(own) = &mut node.work
                && own.bodies.is_empty()
            {
                own.bodies = own.sources.iter().map(|&body| self.executable(body)).collect::<Result<_>>()?;
            }
        }
        // The lowest handles run first.
        let preamble = self.graphs.preambles.get(&handle).into_iter().flatten().cloned();
        nodes.extend((0..).zip(preamble.map(|work| Node { after: Vec::new(), work })));
        Ok(Graph(nodes))
    }

    pub fn add_graph(&mut self, graph: Graph) -> u64 {
        let handle = self.new_handle();
        self.graphs.all.insert(handle, graph);
        handle
    }

    pub fn add_node(&mut self, graph: u64, after: Vec<u64>, work: Work) -> Result<u64> {
        let handle = self.new_handle();
        let Graph(nodes) = self.graph(graph)?;
        if !after.iter().all(|node| nodes.contains_key(node)) {
            return Err(Status::InvalidValue);
        }
        nodes.insert(handle, Node { after, work });
        Ok(handle)
    }
}

pub fn handles(array: u64, count: u64) -> impl Iterator<Item = u64> {
    (0..count).map(move |index| foreign::read(array + 8 * index))
}

/// The parameters of one kind of node.
pub trait Parameters {
    fn work(self, runtime: &mut Runtime) -> Result<Work>;
}

/// `cudaKernelNodeParams`.
#[repr(C)]
pub struct KernelNode {
    stub: u64,
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    arguments: u64,
    extra: u64,
}

impl Parameters for &KernelNode {
    fn work(self, runtime: &mut Runtime) -> Result<Work> {
        let &KernelNode { stub, grid, block, shared, arguments, extra } = self;
        runtime.prepare(Request { stub, grid, block, shared: shared.into(), arguments, extra, ..Request::default() })
    }
}

/// `cudaMemsetParams`.
#[repr(C)]
pub struct FillNode {
    address: u64,
    pitch: u64,
    value: u32,
    size: u32,
    width: u64,
    count: u64,
}

impl Parameters for &FillNode {
    fn work(self, _: &mut Runtime) -> Result<Work> {
        let pattern = self.value.to_le_bytes().get(..self.size as usize).ok_or(Status::InvalidValue)?.to_vec();
        let width = self.width.saturating_mul(self.size.into());
        let pitch = if self.count > 1 { self.pitch } else { width };
        Ok(Work::Fill(vec![Rows { address: self.address, width, pitch, count: self.count }], pattern))
    }
}

/// `cudaHostNodeParams`.
#[repr(C)]
pub struct HostNode(Option<extern "C" fn(u64)>, u64);

impl Parameters for &HostNode {
    fn work(self, _: &mut Runtime) -> Result<Work> {
        Ok(Work::Host(self.0.ok_or(Status::InvalidValue)?, self.1))
    }
}

impl Parameters for &VolumeCopy {
    fn work(self, runtime: &mut Runtime) -> Result<Work> {
        runtime.volume_copy(self)
    }
}

/// `cudaMemAllocNodeParams`.
#[repr(C)]
pub struct AllocationNode {
    pool_and_access: [u64; 13],
    size: u64,
    address: u64,
}

impl Parameters for &mut AllocationNode {
    fn work(self, runtime: &mut Runtime) -> Result<Work> {
        let work;
        (self.address, work) = runtime.allocation_node(self.size)?;
        Ok(work)
    }
}

impl<P: Parameters> Parameters for Option<P> {
    fn work(self, runtime: &mut Runtime) -> Result<Work> {
        self.ok_or(Status::InvalidValue)?.work(runtime)
    }
}

impl Parameters for Work {
    fn work(self, _: &mut Runtime) -> Result<Work> {
        Ok(self)
    }
}

#[repr(transparent)]
pub struct ChildNode(u64);

impl Parameters for ChildNode {
    fn work(self, runtime: &mut Runtime) -> Result<Work> {
        Ok(Work::Child(runtime.executable(self.0)?))
    }
}

pub extern "C" fn add<P: Parameters>(out: Out<u64>, graph: u64, after: u64, count: u64, parameters: P) -> i32 {
    call_on_device(|runtime| {
        let work = parameters.work(runtime)?;
        put(out, runtime.add_node(graph, handles(after, count).collect(), work)?)
    })
}

/// `cudaGraphNodeParams` has the kind of node, and 16 bytes in its parameters. With `HAS_DATA`, see [`connect`].
pub extern "C" fn add_any<const HAS_DATA: bool>(
    out: Out<u64>,
    graph: u64,
    after: u64,
    rest0: u64,
    rest1: u64,
    rest2: u64,
) -> i32 {
    let (count, node) = if HAS_DATA { (rest1, rest2) } else { (rest0, rest1) };
    call_on_device(|runtime| {
        let own = Some(node).filter(|&node| node != 0).ok_or(Status::InvalidValue)? + 16;
        let work = match foreign::read::<u32>(node) {
            0 => foreign::change(own, |node: &mut KernelNode| (&*node).work(runtime))?,
            1 => foreign::change(own + 16, |node: &mut VolumeCopy| (&*node).work(runtime))?,
            2 => foreign::change(own, |node: &mut FillNode| (&*node).work(runtime))?,
            3 => foreign::change(own, |node: &mut HostNode| (&*node).work(runtime))?,
            4 => ChildNode(foreign::read(own)).work(runtime)?,
            5 | 6 => Work::Nothing,
            7 => Work::RecordEvent(foreign::read(own)),
            10 => foreign::change(own, |node: &mut AllocationNode| node.work(runtime))?,
            11 => Work::Free(foreign::read(own)),
            13 => foreign::change(own, |node: &mut ConditionalNode| node.work(runtime))?,
            kind => return Err(runtime.unsupported(&format!("graph nodes of kind {kind}"))),
        };
        put(out, runtime.add_node(graph, handles(after, count).collect(), work)?)
    })
}

pub extern "C" fn add_empty(out: Out<u64>, graph: u64, after: u64, count: u64) -> i32 {
    add(out, graph, after, count, Work::Nothing)
}

pub extern "C" fn add_free(out: Out<u64>, graph: u64, after: u64, count: u64, address: u64) -> i32 {
    add(out, graph, after, count, Work::Free(address))
}

pub extern "C" fn add_record(out: Out<u64>, graph: u64, after: u64, count: u64, event: u64) -> i32 {
    add(out, graph, after, count, Work::RecordEvent(event))
}

pub extern "C" fn add_linear_copy(
    out: Out<u64>,
    graph: u64,
    after: u64,
    count: u64,
    to: u64,
    from: u64,
    size: u64,
    kind: i32,
) -> i32 {
    add(out, graph, after, count, Work::Copy(vec![[to, from].map(|address| Rows::single(address, size))], kind))
}

pub extern "C" fn change<P: Parameters>(graph: u64, node: u64, parameters: P) -> i32 {
    call_on_device(|runtime| {
        let work = parameters.work(runtime)?;
        let node =
            runtime.graph(graph)?.0.get_mut(&node).filter(|node| discriminant(&node.work) == discriminant(&work));
        node.ok_or(Status::InvalidValue)?.work = work;
        Ok(())
    })
}

/// The source of a node is older than its executable copies.
pub extern "C" fn change_in_source<P: Parameters>(node: u64, parameters: P) -> i32 {
    let mut source = 0;
    call_on_device(|runtime| {
        source = runtime.graphs.all.iter().find(|(_, graph)| graph.0.contains_key(&node)).map_or(0, |found| *found.0);
        Ok(())
    });
    change(source, node, parameters)
}

/// From CUDA 13 on, data about the edges comes before the count.
pub extern "C" fn connect<const HAS_DATA: bool>(graph: u64, from: u64, to: u64, fourth: u64, fifth: u64) -> i32 {
    let count = if HAS_DATA { fifth } else { fourth };
    call_on_device(|runtime| {
        let Graph(nodes) = runtime.graph(graph)?;
        for (from, to) in handles(from, count).zip(handles(to, count)) {
            let is_known = nodes.contains_key(&from);
            nodes
                .get_mut(&to)
                .filter(|node| is_known && !node.after.contains(&from))
                .ok_or(Status::InvalidValue)?
                .after
                .push(from);
        }
        Ok(())
    })
}

pub extern "C" fn create(out: Out<u64>) -> i32 {
    call_on_device(|runtime| put(out, runtime.add_graph(Graph::default())))
}

pub extern "C" fn destroy(graph: u64) -> i32 {
    call_on_device(|runtime| {
        runtime.graphs.preambles.remove(&graph);
        runtime.graphs.all.remove(&graph).map(drop).ok_or(Status::InvalidValue)
    })
}

pub extern "C" fn clone(out: Out<u64>, graph: u64) -> i32 {
    call_on_device(|runtime| {
        let Graph(nodes) = runtime.graph(graph)?.clone();
        if nodes.values().any(|node| matches!(node.work, Work::Conditional(_))) {
            return Err(Status::NotSupported);
        }
        let renamed: BTreeMap<_, _> = nodes.keys().map(|&node| (node, runtime.new_handle())).collect();
        let rename = |(handle, Node { after, work })| {
            (renamed[&handle], Node { after: after.iter().map(|node| renamed[node]).collect(), work })
        };
        put(out, runtime.add_graph(Graph(nodes.into_iter().map(rename).collect())))
    })
}

pub extern "C" fn instantiate(out: Out<u64>, graph: u64) -> i32 {
    call_on_device(|runtime| {
        let graph = runtime.executable(graph)?;
        if graph.order().len() < graph.0.len() {
            return Err(Status::InvalidValue);
        }
        put(out, runtime.add_graph(graph))
    })
}

/// `result` begins a `cudaGraphExecUpdateResultInfo`.
pub extern "C" fn update(executable: u64, graph: u64, result: Out<[u64; 3]>) -> i32 {
    const TOPOLOGY_CHANGED: u64 = 2;
    call_on_device(|runtime| {
        let new = runtime.executable(graph)?;
        let old = runtime.graph(executable)?;
        let is_alike = new.shape() == old.shape();
        put(result, [if is_alike { 0 } else { TOPOLOGY_CHANGED }, 0, 0])?;
        is_alike.then_some(()).ok_or(Status::GraphExecUpdateFailure)?;
        old.0.values_mut().zip(new.0.into_values()).for_each(|(old, new)| old.work = new.work);
        Ok(())
    })
}

pub extern "C" fn nodes(graph: u64, array: u64, count: Option<&mut u64>) -> i32 {
    call_on_device(|runtime| {
        let Graph(nodes) = runtime.graph(graph)?;
        let count = count.ok_or(Status::InvalidValue)?;
        if array != 0 {
            let padded = nodes.keys().copied().chain(std::iter::repeat(0));
            (0..*count).zip(padded).for_each(|(index, node)| foreign::write(array + 8 * index, node));
        }
        *count = if array == 0 { nodes.len() as u64 } else { (nodes.len() as u64).min(*count) };
        Ok(())
    })
}

pub extern "C" fn launch(graph: u64, stream: u64) -> i32 {
    let mut whole = Work::Nothing;
    match call_on_device(|runtime| ChildNode(graph).work(runtime).map(|work| whole = work)) {
        0 => work::submit(stream, whole),
        code => code,
    }
}
