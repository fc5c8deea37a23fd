//! CUDA graphs. They exist only in the agent: launching one submits its nodes' work, as `graph_launch.rs` describes.
//! An executable graph is a copy of its source graph, and its nodes keep their handles.

use super::CudaState;
use super::work::{Work, is_on_host};
use crate::process::CudaResult;
use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::mem::discriminant;
use std::sync::Arc;
use warpstep_agent_protocol::{CudaError, StreamId};

/// The nodes of a graph by handle, and so from oldest to newest.
#[derive(Clone, Default)]
pub struct Graph(BTreeMap<u64, GraphNode>);

#[derive(Clone)]
pub struct GraphNode {
    pub dependencies: Vec<u64>,
    pub work: Work,
    pub is_disabled: bool,
    /// In a clone, the node that this one was copied from.
    original: u64,
    /// The structure in which the program described the work, where the work does not tell all of that.
    pub description: Option<Description>,
    /// For a child graph, the handle through which the program may change it. That graph replaces the work's.
    pub child: Option<u64>,
}

pub type Description = Arc<dyn Any + Send + Sync>;

impl GraphNode {
    fn new(dependencies: Vec<u64>, work: Work) -> GraphNode {
        GraphNode { dependencies, work, is_disabled: false, original: 0, description: None, child: None }
    }
}

impl Graph {
    pub fn nodes(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }

    fn add_node(&mut self, handle: u64, dependencies: Vec<u64>, work: Work) -> CudaResult {
        let distinct: BTreeSet<_> = dependencies.iter().collect();
        if distinct.len() < dependencies.len() || !dependencies.iter().all(|node| self.0.contains_key(node)) {
            return Err(CudaError::InvalidValue);
        }
        self.0.insert(handle, GraphNode::new(dependencies, work));
        Ok(())
    }

    pub fn add_edge(&mut self, from: u64, to: u64) -> CudaResult {
        let has_source = self.0.contains_key(&from) && from != to;
        let target = self.0.get_mut(&to).filter(|node| has_source && !node.dependencies.contains(&from));
        target.ok_or(CudaError::InvalidValue)?.dependencies.push(from);
        Ok(())
    }

    pub fn remove_edge(&mut self, from: u64, to: u64) -> CudaResult {
        let dependencies = &mut self.node_mut(to)?.dependencies;
        dependencies.remove(dependencies.iter().position(|&node| node == from).ok_or(CudaError::InvalidValue)?);
        Ok(())
    }

    pub fn remove_node(&mut self, node: u64) {
        self.0.remove(&node);
        self.0.values_mut().for_each(|other| other.dependencies.retain(|&earlier| earlier != node));
    }

    pub fn clone_of(&self, original: u64) -> CudaResult<u64> {
        let clone = self.0.iter().find(|(_, node)| node.original == original && original != 0);
        clone.map(|(&handle, _)| handle).ok_or(CudaError::InvalidValue)
    }

    /// Replaces a node's work with other work of the same kind.
    pub fn set_work(&mut self, node: u64, mut work: Work) -> CudaResult {
        let node = self.0.get_mut(&node).filter(|node| discriminant(&node.work) == discriminant(&work));
        let old = &mut node.ok_or(CudaError::InvalidValue)?.work;
        // A kernel node's attributes are not among its parameters.
        if let (
            Work::Launch { command: old, may_start_early: was_early, .. },
            Work::Launch { command, may_start_early, .. },
        ) = (&*old, &mut work)
        {
            command.cluster = command.cluster.or(old.cluster);
            command.workspace = old.workspace;
            *may_start_early = *was_early;
        }
        *old = work;
        Ok(())
    }

    pub fn node(&self, node: u64) -> CudaResult<&GraphNode> {
        self.0.get(&node).ok_or(CudaError::InvalidValue)
    }

    pub fn node_mut(&mut self, node: u64) -> CudaResult<&mut GraphNode> {
        self.0.get_mut(&node).ok_or(CudaError::InvalidValue)
    }

    pub fn edges(&self) -> impl Iterator<Item = (u64, u64)> {
        self.0.iter().flat_map(|(&to, node)| node.dependencies.iter().map(move |&from| (from, to)))
    }

    /// The addresses that its nodes allocate.
    pub fn allocations(&self) -> impl Iterator<Item = u64> {
        self.0.values().filter_map(|node| if let Work::Allocate(address, _) = node.work { Some(address) } else { None })
    }

    pub fn has_memory_nodes(&self) -> bool {
        self.0.values().any(|node| matches!(node.work, Work::Allocate(..) | Work::Free(_)))
    }

    /// Returns the nodes on which no other depends.
    pub fn leaves(&self) -> impl Iterator<Item = u64> {
        let inner: BTreeSet<_> = self.0.values().flat_map(|node| &node.dependencies).collect();
        self.nodes().filter(move |node| !inner.contains(node))
    }

    /// Orders each node after its dependencies, and otherwise the oldest first. Nodes in a cycle are left out.
    fn topological_order(&self) -> Vec<u64> {
        let edges: BTreeSet<_> = self.edges().collect();
        let mut waiting: BTreeMap<u64, usize> = BTreeMap::new();
        edges.iter().for_each(|&(_, to)| *waiting.entry(to).or_default() += 1);
        let mut ready: BTreeSet<_> = self.nodes().filter(|node| !waiting.contains_key(node)).collect();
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

    pub fn has_cycle(&self) -> bool {
        self.topological_order().len() < self.0.len()
    }

    pub fn into_ordered_nodes(mut self) -> impl Iterator<Item = (u64, GraphNode)> {
        self.topological_order().into_iter().filter_map(move |node| self.0.remove_entry(&node))
    }

    /// Returns the positions of each node's dependencies.
    fn topology(&self) -> Vec<Vec<Option<usize>>> {
        let handles: Vec<_> = self.nodes().collect();
        let position = |node: &u64| handles.binary_search(node).ok();
        self.0.values().map(|node| node.dependencies.iter().map(position).collect()).collect()
    }

    /// Why this graph cannot take over the work of another, with the node of that one which is to blame, or 0.
    pub fn update_refusal(&self, new: &Graph) -> Option<(UpdateRefusal, u64)> {
        if self.topology() != new.topology() {
            return Some((UpdateRefusal::Topology, 0));
        }
        let sides = |work: &Work| match work {
            Work::Copy(parts, _) => parts.first().map(|part| [part.to, part.from].map(|end| is_on_host(end.rows()))),
            _ => None,
        };
        self.0.values().zip(&new.0).find_map(|(old, (&handle, new))| {
            match discriminant(&old.work) == discriminant(&new.work) {
                false => Some((UpdateRefusal::NodeType, handle)),
                true => (sides(&old.work) != sides(&new.work)).then_some((UpdateRefusal::Parameters, handle)),
            }
        })
    }

    /// Takes over the work of a graph with the same topology. The nodes keep their handles.
    pub fn update_from(&mut self, other: Graph) {
        self.0.values_mut().zip(other.0.into_values()).for_each(|(old, new)| old.work = new.work);
    }

    /// Gives each node a new handle, for `cudaGraphClone`. CUDA clones neither conditional nor memory nodes.
    pub fn with_new_handles(self, mut new_handle: impl FnMut() -> u64) -> CudaResult<Graph> {
        if self.has_memory_nodes() || self.0.values().any(|node| matches!(node.work, Work::Conditional(_))) {
            return Err(CudaError::NotSupported);
        }
        let handles: BTreeMap<_, _> = self.nodes().map(|node| (node, new_handle())).collect();
        let renumber = |(original, node): (u64, GraphNode)| {
            let dependencies = node.dependencies.iter().map(|node| handles[node]).collect();
            (handles[&original], GraphNode { dependencies, original, ..node })
        };
        Ok(Graph(self.0.into_iter().map(renumber).collect()))
    }
}

/// All source graphs and executable graphs, by handle.
#[derive(Default)]
pub struct Graphs {
    graphs: BTreeMap<u64, Graph>,
    /// The work that runs first in each launch of a graph, without being one of its nodes.
    pub(super) preambles: BTreeMap<u64, Vec<Work>>,
    pub executables: BTreeMap<u64, Executable>,
    /// For each stream, those in which the branches of its last graphs ran.
    pub spare_streams: BTreeMap<StreamId, Vec<StreamId>>,
}

/// What an executable graph has besides its nodes.
#[derive(Clone, Copy)]
pub struct Executable {
    pub source: u64,
    pub flags: u64,
    /// The stream of its last launch, which the next one waits for.
    pub last_stream: Option<StreamId>,
}

/// What has changed too much for an update, as a `cudaGraphExecUpdateResult`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum UpdateRefusal {
    Topology = 2,
    NodeType = 3,
    Parameters = 5,
}

impl Graphs {
    pub fn is_empty(&self) -> bool {
        self.graphs.is_empty()
    }

    pub fn get_mut(&mut self, graph: u64) -> CudaResult<&mut Graph> {
        self.graphs.get_mut(&graph).ok_or(CudaError::InvalidValue)
    }

    pub fn remove(&mut self, graph: u64) -> CudaResult {
        self.preambles.remove(&graph);
        self.executables.remove(&graph);
        self.graphs.remove(&graph).map(drop).ok_or(CudaError::InvalidValue)
    }

    /// Returns the graph to which a node was added.
    pub fn source_of(&mut self, node: u64) -> CudaResult<&mut Graph> {
        let mut sources = self.graphs.iter_mut().filter(|(handle, _)| !self.executables.contains_key(handle));
        sources.find_map(|(_, graph)| graph.0.contains_key(&node).then_some(graph)).ok_or(CudaError::InvalidValue)
    }

    /// Returns a copy that can run, and that later changes to the graph or to its conditional bodies do not affect.
    pub fn executable_copy(&self, graph: u64) -> CudaResult<Graph> {
        let Graph(mut nodes) = self.graphs.get(&graph).ok_or(CudaError::InvalidValue)?.clone();
        for node in nodes.values_mut() {
            if let Some(child) = node.child.take() {
                node.work = Work::Graph(self.executable_copy(child)?);
            }
            if let Work::Conditional(conditional) = &mut node.work
                && conditional.bodies.is_empty()
            {
                let bodies = conditional.body_handles.iter().map(|&body| self.executable_copy(body));
                conditional.bodies = bodies.collect::<CudaResult<_>>()?;
            }
        }
        // The preamble's nodes get the lowest handles, and every root follows them.
        let preamble = self.preambles.get(&graph).map_or(&[][..], Vec::as_slice);
        let roots = nodes.values_mut().filter(|node| node.dependencies.is_empty());
        roots.for_each(|root| root.dependencies.extend(0..preamble.len() as u64));
        nodes.extend((0..).zip(preamble.iter().map(|work| GraphNode::new(Vec::new(), work.clone()))));
        Ok(Graph(nodes))
    }
}

impl CudaState {
    pub fn clone_graph(&mut self, source: u64) -> CudaResult<u64> {
        let clone = self.graphs.executable_copy(source)?.with_new_handles(|| self.new_handle())?;
        let clone = self.add_graph(clone);
        self.user_objects.inherit(clone, source).map(|()| clone)
    }

    /// Returns a handle for the graph inside a child node.
    pub fn child_graph(&mut self, node: u64) -> CudaResult<u64> {
        let GraphNode { work: Work::Graph(inner), child, .. } = self.graphs.source_of(node)?.node(node)?.clone() else {
            return Err(CudaError::InvalidValue);
        };
        let child = match child {
            Some(child) => child,
            None => inner.with_new_handles(|| self.new_handle()).map(|inner| self.add_graph(inner))?,
        };
        Ok(*self.graphs.source_of(node)?.node_mut(node)?.child.insert(child))
    }

    pub fn add_graph(&mut self, graph: Graph) -> u64 {
        let handle = self.new_handle();
        self.graphs.graphs.insert(handle, graph);
        handle
    }

    pub fn add_node(&mut self, graph: u64, dependencies: Vec<u64>, work: Work) -> CudaResult<u64> {
        let handle = self.new_handle();
        self.graphs.get_mut(graph)?.add_node(handle, dependencies, work)?;
        Ok(handle)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a graph whose nodes are numbered from `first`, and each record the event of their own number.
    fn graph(first: u64, count: u64, edges: &[(u64, u64)]) -> Graph {
        let mut graph = Graph::default();
        (first..first + count).for_each(|node| graph.add_node(node, Vec::new(), Work::RecordEvent(node)).unwrap());
        edges.iter().for_each(|&(from, to)| graph.add_edge(from, to).unwrap());
        graph
    }

    fn events(graph: Graph) -> Vec<u64> {
        graph
            .into_ordered_nodes()
            .map(|(_, node)| if let Work::RecordEvent(event) = node.work { event } else { 0 })
            .collect()
    }

    #[test]
    fn nodes_run_after_their_dependencies_and_otherwise_oldest_first() {
        let graph = graph(1, 5, &[(4, 1), (3, 1), (1, 2)]);
        assert_eq!(graph.leaves().collect::<Vec<_>>(), [2, 5]);
        assert!(!graph.has_cycle());
        assert_eq!(events(graph), [3, 4, 1, 2, 5]);
    }

    #[test]
    fn cycles_are_found() {
        assert!(graph(1, 3, &[(1, 2), (2, 3), (3, 2)]).has_cycle());
        assert!(graph(1, 1, &[]).add_edge(1, 1).is_err());
    }

    #[test]
    fn edits_need_known_nodes_new_edges_and_the_same_kind_of_work() {
        let mut graph = graph(1, 2, &[(1, 2)]);
        assert!(graph.add_edge(1, 2).is_err() && graph.add_edge(9, 2).is_err() && graph.add_edge(1, 9).is_err());
        assert!(graph.add_node(3, vec![9], Work::Empty).is_err());
        assert!(graph.set_work(1, Work::Empty).is_err());
        graph.set_work(1, Work::RecordEvent(7)).unwrap();
        assert_eq!(events(graph), [7, 2]);
    }

    #[test]
    fn an_update_matches_nodes_by_position() {
        let mut old = graph(1, 2, &[(2, 1)]);
        let new = graph(11, 2, &[(12, 11)]);
        assert_eq!(old.update_refusal(&new), None);
        assert_eq!(old.update_refusal(&graph(11, 2, &[(11, 12)])), Some((UpdateRefusal::Topology, 0)));
        old.update_from(new);
        assert_eq!(old.nodes().collect::<Vec<_>>(), [1, 2]);
        assert_eq!(events(old), [12, 11]);
    }

    #[test]
    fn a_clone_has_new_handles_and_the_same_order() {
        let mut handles = 20..;
        let clone = graph(1, 2, &[(2, 1)]).with_new_handles(|| handles.next().unwrap()).unwrap();
        assert_eq!(clone.nodes().collect::<Vec<_>>(), [20, 21]);
        assert_eq!(events(clone), [2, 1]);
    }
}
