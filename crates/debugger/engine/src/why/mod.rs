//! Answers `why`: which lines, threads and launches produced a value, and from which other values.
//!
//! The virtual GPU traces a value back one instruction at a time. This module folds those instructions into
//! source lines.

mod names;
mod non_finite;

use crate::code::DeviceCode;
use crate::error::{Result, to_error};
use non_finite::NonFinite;
use std::collections::VecDeque;
use warpstep_gpu_interface::{
    AllocationKind, Extent, FrameMemory, Gpu, History, Owner, PastValue, Pc, RegionKind, Space, ValueHolder,
    ValueOrigin,
};
use warpstep_protocol::{CodeSite, Derivation, SourceLine};
use warpstep_symbols::{CodePlace, FixedFunction, Object, ShaderStage, ValueFormat, ValueReader, format_value};

/// The tree is cut at this many values, so that it stays readable.
const MAX_VALUES: usize = 24;
const MAX_DEPTH: usize = 12;
/// At most this many instructions are folded into one line.
const MAX_FOLDED: usize = 200;

/// One value in the answer. Nodes refer to each other by their indexes.
struct TreeNode {
    shown: Derivation,
    /// The launch and the instruction that produced the value.
    producer: Option<(u64, Pc)>,
    /// That instruction's line, which is not shown for the fixed-function work around a shader.
    line: Option<SourceLine>,
    parent: Option<usize>,
}

/// A value that is still to be explained.
struct PendingValue {
    past_value: PastValue,
    name: String,
    /// This is set if the search has been made already.
    origin: Option<ValueOrigin>,
    parent: Option<usize>,
}

fn is_device_allocation(region: &RegionKind) -> bool {
    matches!(region, RegionKind::Allocation { kind: AllocationKind::Device | AllocationKind::OtherDevice(_), .. })
}

fn value_text(past_value: &PastValue) -> String {
    format_value(Ok(Object::of_shape(past_value.shape, past_value.bits)), ValueFormat::default(), ValueReader::Nothing)
        .unwrap_or_default()
}

/// Lists the descendants of a node depth first, so that each value is followed by those that it came from.
fn flatten(nodes: &[TreeNode], parent: Option<usize>) -> Vec<Derivation> {
    let children = nodes.iter().enumerate().filter(|(_, node)| node.parent == parent);
    children.flat_map(|(index, node)| [node.shown.clone()].into_iter().chain(flatten(nodes, Some(index)))).collect()
}

/// Searches the history of the virtual GPU, which it moves to other moments as it goes.
pub struct ValueTracer<'a> {
    pub gpu: &'a mut dyn Gpu,
    pub code: &'a DeviceCode,
}

impl ValueTracer<'_> {
    /// Returns the tree of values that led to a past value, and leaves the GPU at that value's moment.
    pub fn explain(&mut self, name: &str, past_value: PastValue) -> Result<Vec<Derivation>> {
        let start = past_value.before;
        let mut nodes = Vec::new();
        let is_finite = NonFinite::of(past_value.shape, past_value.bits).is_none();
        let root = PendingValue { past_value, name: name.into(), origin: None, parent: None };
        let pending = if is_finite { vec![root] } else { self.follow_non_finite(root, &mut nodes)? };
        self.expand(pending.into(), &mut nodes)?;
        self.history()?.seek(start)?;
        Ok(flatten(&nodes, None))
    }

    fn history(&mut self) -> Result<&mut dyn History> {
        self.gpu.history().map_err(to_error)
    }

    /// Returns the place in the user's code that an instruction belongs to, or was called from.
    fn site_of(&mut self, origin: &ValueOrigin) -> Result<Option<CodeSite>> {
        let &ValueOrigin::Instruction { by, pc, before, .. } = origin else { return Ok(None) };
        if let Some(site) = self.code.user_site_at(pc) {
            return Ok(Some(site));
        }
        self.history()?.seek(before)?;
        Ok(self.code.user_site_in(&self.gpu.call_stack(by.lane)))
    }

    fn fixed_function(&self, pc: Pc) -> Option<(ShaderStage, FixedFunction)> {
        let symbols = self.code.symbols(pc)?;
        symbols.shader_stage().zip(symbols.fixed_function(pc))
    }

    fn make_node(
        &mut self,
        PendingValue { past_value, name, parent, .. }: &PendingValue,
        origin: &ValueOrigin,
        nodes: &[TreeNode],
    ) -> Result<TreeNode> {
        let site = self.site_of(origin)?;
        let mut producer = None;
        let mut name = name.clone();
        let description = match (origin, &past_value.holder) {
            (ValueOrigin::Instruction { pc, inputs, is_copy: true, .. }, ValueHolder::Register { .. })
                if matches!(inputs[0].holder, ValueHolder::Memory { space: Space::Parameter, .. }) =>
            {
                name = self.parameter_name(*pc).filter(|_| parent.is_some()).unwrap_or(name);
                "an argument of the launch".into()
            }
            (ValueOrigin::Instruction { by, pc, before, .. }, holder) => {
                let verb = if let ValueHolder::Register { .. } = holder { "set" } else { "written" };
                producer = Some((by.launch, *pc));
                let place = match self.fixed_function(*pc) {
                    Some((ShaderStage::Vertex, FixedFunction::Inputs)) => "as an input of its shader".into(),
                    Some((ShaderStage::Vertex, FixedFunction::Outputs)) => "as an output of its shader".into(),
                    Some((_, FixedFunction::Inputs)) => "from the vertices of its primitive".into(),
                    Some((_, FixedFunction::Outputs)) => "after its tests and blending".into(),
                    None => format!("in {}", site.as_ref().map_or("??".into(), CodeSite::to_string)),
                };
                format!("{verb} by launch {}, {}, {place}", by.launch, self.thread_name(*by, *pc, *before)?)
            }
            (ValueOrigin::Host { what, launches_before, .. }, _) => {
                format!("written by {what}, before launch {launches_before}")
            }
            (ValueOrigin::Given, ValueHolder::Memory { .. }) => "an argument of the launch".into(),
            (ValueOrigin::Given, _) => String::new(),
            (
                ValueOrigin::Nothing,
                ValueHolder::Memory {
                    offset_in: Some((_, Extent { owner: Owner::Variable(_), .. })),
                    space: Space::Global | Space::Constant,
                    ..
                },
            ) => "nothing has written it; this is its initial value".into(),
            (
                ValueOrigin::Nothing,
                ValueHolder::Memory { offset_in: Some((_, Extent { owner: Owner::Unnamed(region), .. })), .. },
            ) if !is_device_allocation(region) => "nothing has changed it since it was allocated".into(),
            (ValueOrigin::Nothing, _) => "nothing has written it".into(),
            (ValueOrigin::Forgotten, _) => "older than the history; `set history_limit` keeps more".into(),
        };
        let depth = parent.map_or(0, |parent| nodes[parent].shown.depth + 1);
        let line = site.and_then(|site| site.line).filter(|_| producer.is_some());
        let shown_line = line.clone().filter(|_| producer.is_some_and(|(_, pc)| self.fixed_function(pc).is_none()));
        Ok(TreeNode {
            shown: Derivation { depth, name, value: value_text(past_value), origin: description, line: shown_line },
            line,
            producer,
            parent: *parent,
        })
    }

    /// Where branches meet, the compiler moves a variable from one register to another. This looks past such moves,
    /// since they are not assignments.
    fn skip_moves(&mut self, mut origin: ValueOrigin, name: &str) -> Result<ValueOrigin> {
        // A move may go through one temporary. This is that temporary's origin, until its source proves to be `name`.
        let mut beyond = None;
        while let ValueOrigin::Instruction { pc, inputs, is_copy: true, .. } = beyond.as_ref().unwrap_or(&origin)
            && let [input @ PastValue { holder: ValueHolder::Register { .. }, .. }] = &inputs[..]
        {
            match self.variable_name(input, *pc) {
                Some(source) if source == name => {
                    origin = self.history()?.origin(input)?;
                    beyond = None;
                }
                None if beyond.is_none() => beyond = Some(self.history()?.origin(input)?),
                _ => break,
            }
        }
        Ok(origin)
    }

    /// Returns the name of the kernel parameter that an instruction loads.
    fn parameter_name(&self, pc: Pc) -> Option<String> {
        let index = self.code.symbols(pc)?.loaded_parameter(pc)?;
        self.code.scope(CodePlace { pc, inner_frames: self.code.frames(pc).len() - 1 }).parameter_name(index)
    }

    /// Explains values breadth first, while there is room.
    fn expand(&mut self, mut pending: VecDeque<PendingValue>, nodes: &mut Vec<TreeNode>) -> Result {
        let capacity = nodes.len() + MAX_VALUES;
        while let Some(mut current) = pending.pop_front() {
            let origin = match current.origin.take() {
                Some(origin) => origin,
                None => self.history()?.origin(&current.past_value)?,
            };
            let origin = self.skip_moves(origin, &current.name)?;
            let mut node = self.make_node(&current, &origin, nodes)?;
            let mut ancestors = std::iter::successors(node.parent, |&index| nodes[index].parent);
            let is_repeat = node.producer.is_some() && ancestors.any(|index| nodes[index].producer == node.producer);
            let parent = Some(nodes.len());
            match origin {
                ValueOrigin::Host { source: Some(source), .. } if nodes.len() + pending.len() < capacity => {
                    let (name, past_value) = self.describe_datum(*source, None)?;
                    pending.push_back(PendingValue { name, past_value, origin: None, parent });
                }
                ValueOrigin::Instruction { .. } if is_repeat => node.shown.origin += ", in an earlier round",
                ValueOrigin::Instruction { .. } if node.producer.is_some() => {
                    let (sources, is_complete) = self.sources(origin, &node)?;
                    // A value is expanded only if all of its sources fit, or at least four of them.
                    let fits =
                        node.shown.depth < MAX_DEPTH && nodes.len() + pending.len() + sources.len().min(4) < capacity;
                    let shown = if fits { capacity - nodes.len() - pending.len() } else { 0 };
                    if !is_complete || sources.len() > shown {
                        node.shown.origin += ", from more than is shown";
                    }
                    pending.extend(sources.into_iter().take(shown).map(|source| PendingValue { parent, ..source }));
                }
                _ => {}
            }
            nodes.push(node);
        }
        Ok(())
    }

    /// Returns the variables, memory and results of other lines that went into a line, and whether those are all.
    fn sources(&mut self, origin: ValueOrigin, node: &TreeNode) -> Result<(Vec<PendingValue>, bool)> {
        let mut sources = Vec::<PendingValue>::new();
        let mut is_complete = true;
        let mut seen = Vec::new();
        let ValueOrigin::Instruction { by: own_thread, pc: own_pc, .. } = origin else { return Ok((sources, true)) };
        let fixed_function = self.fixed_function(own_pc);
        if fixed_function == Some((ShaderStage::Vertex, FixedFunction::Inputs)) {
            return Ok((sources, true));
        }
        let is_in_shader = self.code.symbols(own_pc).is_some_and(|symbols| symbols.shader_stage().is_some());
        let mut to_fold = VecDeque::from([origin]);
        while let Some(ValueOrigin::Instruction { pc, before, inputs, is_opaque, .. }) = to_fold.pop_front() {
            is_complete &= !is_opaque && seen.len() < MAX_FOLDED;
            seen.push((pc, before));
            for past_value in inputs.into_iter().filter(|_| seen.len() <= MAX_FOLDED) {
                let name = self.variable_name(&past_value, pc);
                let mut origin = None;
                match past_value.holder {
                    ValueHolder::Given(ref value) if !value.has_name() || fixed_function.is_some() => continue,
                    ValueHolder::Memory { .. }
                        if let Some(FrameMemory::Plumbing) = self.frame_memory(&past_value)? =>
                    {
                        continue;
                    }
                    ValueHolder::Register { .. } | ValueHolder::Memory { space: Space::Local, .. }
                        if name.is_none() =>
                    {
                        origin = Some(self.history()?.origin(&past_value)?);
                    }
                    _ => {}
                }
                if let Some(ValueOrigin::Instruction { by, pc, before, .. }) = origin {
                    let is_own_line = |site: CodeSite| site.line == node.line && by == own_thread;
                    if seen.contains(&(pc, before)) && self.code.user_site_at(pc).is_none() {
                        continue;
                    }
                    // The same instruction some time earlier is an earlier round of a loop, which gets its own node.
                    // One instruction of a shader may be many operations, which pass their results in registers.
                    let is_loop = seen.iter().any(|&(at, when)| at == pc && when.clock > before.clock + 16)
                        && !(is_in_shader && matches!(past_value.holder, ValueHolder::Register { .. }));
                    let crosses_call = matches!(past_value.holder, ValueHolder::Memory { .. })
                        && self.code.symbols(pc).is_some_and(|symbols| symbols.passes_value_across_call(pc));
                    // Code from the toolkit's headers counts as part of the line that uses it.
                    let site = self.code.user_site_at(pc);
                    let is_in_line = site.map_or(node.line.is_some(), |site| is_own_line(site) && !is_loop);
                    let is_in_line = match fixed_function {
                        Some(_) => pc == own_pc,
                        None => is_in_line && self.fixed_function(pc).is_none(),
                    };
                    if crosses_call || is_in_line {
                        to_fold.extend(origin);
                        continue;
                    }
                }
                let (name, past_value) = self.describe_datum(past_value, Some(pc))?;
                let is_same = |other: &PendingValue| {
                    other.name == name
                        && other.past_value.viewer == past_value.viewer
                        && other.past_value.bits == past_value.bits
                };
                if !sources.iter().any(is_same) {
                    sources.push(PendingValue { past_value, name, origin, parent: None });
                }
            }
        }
        Ok((sources, is_complete))
    }
}
