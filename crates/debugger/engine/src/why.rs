//! Where a value came from. The GPU follows it an instruction at a time; here those are folded into source lines.

use crate::data::{CodeSite, Derivation};
use crate::{Error, Result, Session, refuse};
use std::collections::VecDeque;
use warpstep_gpu_interface::{Datum, Extent, Holder, Origin, Owner, Pc, Shape, Space, Unavailable};
use warpstep_symbols::{CodePlace, Format, Object, Reader, show};

/// The tree stays short.
const MAX_VALUES: usize = 24;
const MAX_DEPTH: usize = 12;
/// How many instructions of one line are looked through.
const MAX_FOLDED: usize = 200;

struct Node {
    shown: Derivation,
    /// The launch and the instruction that made it.
    maker: Option<(u64, Pc)>,
    parent: Option<usize>,
}

/// A value that is still to be explained.
struct Question {
    datum: Datum,
    name: String,
    origin: Option<Origin>,
    parent: Option<usize>,
}

fn value_text(datum: &Datum) -> String {
    show(Ok(Object::of_shape(datum.shape, datum.bits)), Format::default(), Reader::Nothing).unwrap_or_default()
}

fn trouble(shape: Shape, bits: u64) -> Option<&'static str> {
    let value = Reader::Nothing.float(&Object::of_shape(shape, bits)).ok()?;
    value.is_nan().then_some("NaN").or(value.is_infinite().then_some("infinity"))
}

/// Each node is followed by those that it came from.
fn flatten(nodes: &[Node], parent: Option<usize>) -> Vec<Derivation> {
    let children = nodes.iter().enumerate().filter(|(_, node)| node.parent == parent);
    children.flat_map(|(index, node)| [node.shown.clone()].into_iter().chain(flatten(nodes, Some(index)))).collect()
}

impl Session {
    pub fn why(&mut self, text: &str) -> Result<Vec<Derivation>> {
        self.past()?;
        let frame = self.selected()?.activation;
        let viewer = self.live_focus()?.id();
        let reader = self.context().1;
        let found = self.parse(text)?.operand(reader).and_then(|object| Ok((reader.bits(&object)?, object)));
        let alone = |value: String, origin: &str| {
            Ok(vec![Derivation { depth: 0, name: text.into(), value, origin: origin.into(), line: None }])
        };
        let (bits, object) = match found {
            Err(warpstep_symbols::Error::Unavailable(Unavailable::Unassigned)) => {
                return alone("<not yet assigned>".into(), "nothing has written it");
            }
            found => found?,
        };
        let Some(shape) = object.ty.shape() else {
            return refuse(format!("`{text}` does not fit a register; ask about one of its parts."));
        };
        let value = show(Ok(object.clone()), Format::default(), reader)?;
        let past = self.past()?;
        let holder =
            object.address().map(|address| past.memory(address)).or_else(|| past.register(frame, object.register()?));
        let holder = holder.ok_or_else(|| {
            Error(format!("`{text}` is not stored anywhere, so nothing wrote it; ask about a variable."))
        })?;
        let datum = Datum { holder, viewer, before: past.now(), bits, shape };
        let mut tree = self.travel(|session| {
            let start = datum.before;
            let mut nodes = Vec::new();
            let root = Question { datum, name: text.into(), origin: None, parent: None };
            let questions = match trouble(shape, bits) {
                Some(_) => session.follow_trouble(root, &mut nodes)?,
                None => vec![root],
            };
            session.grow(questions.into(), &mut nodes)?;
            session.past()?.seek(start)?;
            Ok(flatten(&nodes, None))
        })?;
        tree[0].value = value;
        Ok(tree)
    }

    fn site_of(&mut self, origin: &Origin) -> Result<Option<CodeSite>> {
        let &Origin::Instruction { by, pc, before, .. } = origin else { return Ok(None) };
        if let Some(site) = self.code.own_site(pc) {
            return Ok(Some(site));
        }
        self.past()?.seek(before)?;
        Ok(self.code.user_site(&self.gpu()?.call_stack(by.lane)))
    }

    fn node(
        &mut self,
        Question { datum, name, parent, .. }: &Question,
        origin: &Origin,
        nodes: &[Node],
    ) -> Result<Node> {
        let site = self.site_of(origin)?;
        let mut maker = None;
        let mut name = name.clone();
        let words = match (origin, &datum.holder) {
            (Origin::Instruction { pc, inputs, is_copy: true, .. }, Holder::Register { .. })
                if matches!(inputs[0].holder, Holder::Memory { space: Space::Parameter, .. }) =>
            {
                name = self.parameter_name(*pc).filter(|_| parent.is_some()).unwrap_or(name);
                "an argument of the launch".into()
            }
            (Origin::Instruction { by, pc, .. }, holder) => {
                let verb = if let Holder::Register { .. } = holder { "set" } else { "written" };
                maker = Some((by.launch, *pc));
                format!(
                    "{verb} by launch {}, {}, in {}",
                    by.launch,
                    by.thread,
                    site.as_ref().map_or("??".into(), CodeSite::to_string)
                )
            }
            (Origin::Host { what, launches_before, .. }, _) => {
                format!("written by {what}, before launch {launches_before}")
            }
            (Origin::Given, Holder::Memory { .. }) => "an argument of the launch".into(),
            (Origin::Given, _) => String::new(),
            (
                Origin::Nothing,
                Holder::Memory {
                    offset_in: Some((_, Extent { owner: Owner::Variable(_), .. })),
                    space: Space::Global | Space::Constant,
                    ..
                },
            ) => "nothing has written it; this is its initial value".into(),
            (
                Origin::Nothing,
                Holder::Memory { offset_in: Some((_, Extent { owner: Owner::Described(what), .. })), .. },
            ) if !what.contains("device") => "nothing has changed it since it was allocated".into(),
            (Origin::Nothing, _) => "nothing has written it".into(),
            (Origin::Forgotten, _) => "older than the history; `set history_limit` keeps more".into(),
        };
        let depth = parent.map_or(0, |parent| nodes[parent].shown.depth + 1);
        let line = site.and_then(|site| site.line).filter(|_| maker.is_some());
        Ok(Node {
            shown: Derivation { depth, name, value: value_text(datum), origin: words, line },
            maker,
            parent: *parent,
        })
    }

    /// Where branches meet, the compiler moves a variable from one register to another. That is no assignment.
    fn past_moves(&mut self, mut origin: Origin, name: &str) -> Result<Origin> {
        let mut beyond = None;
        while let Origin::Instruction { pc, inputs, is_copy: true, .. } = beyond.as_ref().unwrap_or(&origin)
            && let [input @ Datum { holder: Holder::Register { .. }, .. }] = &inputs[..]
        {
            match self.variable_name(input, *pc) {
                Some(own) if own == name => (origin, beyond) = (self.past()?.origin(input)?, None),
                None if beyond.is_none() => beyond = Some(self.past()?.origin(input)?),
                _ => break,
            }
        }
        Ok(origin)
    }

    fn opcode(&self, pc: Pc) -> String {
        let text = self.code.symbols(pc).and_then(|symbols| symbols.ptx_text(pc)).unwrap_or_default();
        text.split_whitespace().find(|word| !word.starts_with('@')).unwrap_or("??").into()
    }

    /// The name of the kernel's parameter that an instruction loads.
    fn parameter_name(&self, pc: Pc) -> Option<String> {
        let index = self.code.symbols(pc)?.ptx_text(pc)?.rsplit_once("_param_")?.1.strip_suffix(']')?.parse().ok()?;
        self.code.scope(CodePlace { pc, inner_frames: self.code.frames(pc).len() - 1 }).parameter_name(index)
    }

    /// Explains values breadth first, while there is room.
    fn grow(&mut self, mut questions: VecDeque<Question>, nodes: &mut Vec<Node>) -> Result {
        let room = nodes.len() + MAX_VALUES;
        while let Some(mut question) = questions.pop_front() {
            let origin =
                question.origin.take().map_or_else(|| self.past()?.origin(&question.datum).map_err(Error::from), Ok)?;
            let origin = self.past_moves(origin, &question.name)?;
            let mut node = self.node(&question, &origin, nodes)?;
            let mut ancestors = std::iter::successors(node.parent, |&index| nodes[index].parent);
            let is_repeat = node.maker.is_some() && ancestors.any(|index| nodes[index].maker == node.maker);
            let parent = Some(nodes.len());
            match origin {
                Origin::Host { source: Some(source), .. } if nodes.len() + questions.len() < room => {
                    let (name, datum) = self.describe_datum(*source, None)?;
                    questions.push_back(Question { name, datum, origin: None, parent });
                }
                Origin::Instruction { .. } if is_repeat => node.shown.origin += ", in an earlier round",
                Origin::Instruction { .. } if node.maker.is_some() => {
                    let (sources, is_whole) = self.sources(origin, &node)?;
                    let fits =
                        node.shown.depth < MAX_DEPTH && nodes.len() + questions.len() + sources.len().min(4) < room;
                    let shown = if fits { room - nodes.len() - questions.len() } else { 0 };
                    if !is_whole || sources.len() > shown {
                        node.shown.origin += ", from more than is shown";
                    }
                    questions.extend(sources.into_iter().take(shown).map(|source| Question { parent, ..source }));
                }
                _ => {}
            }
            nodes.push(node);
        }
        Ok(())
    }

    /// The variables, memory and results of other lines that went into a line, and whether those are all.
    fn sources(&mut self, origin: Origin, node: &Node) -> Result<(Vec<Question>, bool)> {
        let mut sources = Vec::<Question>::new();
        let mut is_whole = true;
        let mut seen = Vec::new();
        let Origin::Instruction { by: own, .. } = origin else { return Ok((sources, true)) };
        let mut open = VecDeque::from([origin]);
        while let Some(Origin::Instruction { pc, before, inputs, is_opaque, .. }) = open.pop_front() {
            is_whole &= !is_opaque && seen.len() < MAX_FOLDED;
            seen.push((pc, before));
            for datum in inputs.into_iter().filter(|_| seen.len() <= MAX_FOLDED) {
                let name = self.variable_name(&datum, pc);
                let mut origin = None;
                match datum.holder {
                    Holder::Given(ref what) if what.starts_with("a ") || what.starts_with("an ") => continue,
                    Holder::Register { .. } | Holder::Memory { space: Space::Local, .. } if name.is_none() => {
                        origin = Some(self.past()?.origin(&datum)?);
                    }
                    _ => {}
                }
                if let Some(Origin::Instruction { by, pc, before, .. }) = origin {
                    let is_own_line = |site: CodeSite| site.line == node.shown.line && by == own;
                    if seen.contains(&(pc, before)) && self.code.own_site(pc).is_none() {
                        continue;
                    }
                    let is_loop = seen.iter().any(|&(at, when)| at == pc && when.clock > before.clock + 16);
                    let is_passed = matches!(datum.holder, Holder::Memory { .. })
                        && ["call", "ret", "st.param"].iter().any(|start| self.opcode(pc).starts_with(start));
                    if is_passed
                        || self
                            .code
                            .own_site(pc)
                            .map_or(node.shown.line.is_some(), |site| is_own_line(site) && !is_loop)
                    {
                        open.extend(origin);
                        continue;
                    }
                }
                let (name, datum) = self.describe_datum(datum, Some(pc))?;
                if !sources.iter().any(|other| {
                    (&other.name, other.datum.viewer, other.datum.bits) == (&name, datum.viewer, datum.bits)
                }) {
                    sources.push(Question { datum, name, origin, parent: None });
                }
            }
        }
        Ok((sources, is_whole))
    }

    /// Follows a NaN or infinity, however far, to the operation that first made one. Returns that one's operands.
    fn follow_trouble(&mut self, mut question: Question, nodes: &mut Vec<Node>) -> Result<Vec<Question>> {
        let mut shape = question.datum.shape;
        let mut bits = question.datum.bits;
        let mut is_named = true;
        let kind = trouble(shape, bits);
        let mut lines = Vec::new();
        loop {
            let origin = self.past()?.origin(&question.datum)?;
            let (pc, inputs, is_copy, is_opaque) = match &origin {
                Origin::Instruction { pc, inputs, is_copy, is_opaque, .. } => {
                    (Some(*pc), &inputs[..], *is_copy, *is_opaque)
                }
                Origin::Host { source: Some(source), .. } => (None, std::slice::from_ref(&**source), true, false),
                _ => (None, &[][..], false, true),
            };
            // A double may travel as two words, or as an integer.
            let is_same = |input: &&Datum| trouble(input.shape, input.bits) == kind;
            let is_part =
                |input: &&Datum| input.bits == bits || (shape.size() == 8 && input.bits as u32 == (bits >> 32) as u32);
            let stored = || inputs.iter().filter(|input| !matches!(input.holder, Holder::Given(_)));
            let next = stored().find(|input| is_copy || is_same(input)).or_else(|| stored().find(is_part)).cloned();
            let line = (
                question.datum.viewer.launch,
                pc.and_then(|pc| self.code.own_site(pc)).map(|site| (site.function, site.line)),
            );
            let is_new =
                if pc.is_some() { line.1.is_some() && !lines.iter().any(|(_, own)| *own == line.1) } else { true };
            if nodes.is_empty() || next.is_none() || (is_new && nodes.len() < MAX_VALUES) {
                let shown = Datum { shape, bits, ..question.datum.clone() };
                let node = self.node(
                    &Question { datum: shown, name: question.name.clone(), origin: None, ..question },
                    &origin,
                    nodes,
                )?;
                let is_same_line = !is_named
                    && nodes.last().is_some_and(|last| {
                        last.shown.line == node.shown.line && lines.last().is_some_and(|last| last.0 == line.0)
                    });
                if !is_same_line {
                    lines.push(line);
                    nodes.push(node);
                }
                (question.parent, is_named) = (Some(nodes.len() - 1), false);
            }
            let Some(mut next) = next else {
                let (Some(pc), Some(kind), false) = (pc, kind, is_opaque) else { return Ok(Vec::new()) };
                let last = nodes.len() - 1;
                nodes[last].shown.origin += &format!("; the first {kind}, made by {}", self.opcode(pc));
                let ask = |same: &[Datum]| {
                    let (name, datum) = self.describe_datum(same[0].clone(), Some(pc))?;
                    Ok(Question { name, datum, origin: None, parent: Some(last) })
                };
                return inputs.chunk_by(|a, b| a == b).map(ask).collect();
            };
            if trouble(next.shape, next.bits) == kind {
                (shape, bits) = (next.shape, next.bits);
            } else if next.shape.size() == shape.size() {
                next.shape = shape;
            }
            let name = pc.and_then(|pc| self.variable_name(&next, pc));
            let has_name = name.is_some() || matches!(next.holder, Holder::Memory { offset_in: Some(_), .. });
            if has_name || !is_named {
                question.name = self.describe_datum(next.clone(), pc)?.0;
            }
            (question.datum, is_named) = (next, is_named || has_name);
        }
    }
}
