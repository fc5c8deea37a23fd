//! What the interpreter has seen a kernel do: which instructions run, the shapes of the values, and where addresses
//! point. Compiled code tests whatever it takes from here, so a profile affects only speed.

use crate::calls::{CallTree, Node};
use crate::kernel::Exit;
use crate::liveness::registers;
use crate::rows::{WarpRows, absolute};
use crate::state::{CHUNK, Pattern};
use crate::{LANES, Shape, Source};
use rustc_hash::FxHashMap;
use warpstep_ir::{Address, FunctionFrame, Op, Reg, Space, window_of};

/// A guess is given up once it has failed this often, and has caused an eighth of what is interpreted.
const MAX_FAILURES: u32 = 16;

#[derive(Default)]
pub struct Profile {
    pub(crate) calls: CallTree,
    facts: Vec<NodeFacts>,
    shapes: Vec<Option<Shape>>,
    /// The variables that are live at a node and have not been seen to vary, each with its row.
    watched: FxHashMap<Node, Vec<(usize, Reg)>>,
    /// These count the instructions that have run in a whole warp, and those that have run in a part of one.
    sizes: [usize; 2],
    pieces: u32,
    /// This counts the changes.
    version: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct NodeFacts {
    /// Whether a whole warp has run it, and whether a part of one has.
    pub has_run: [bool; 2],
    /// Where an access has gone. It is `Generic` if that has varied.
    pub space: Option<Space>,
    pub pattern: Option<Pattern>,
    failures: u32,
    /// Its guesses fail too often.
    pub is_distrusted: bool,
}

/// Instructions that a group of lanes runs one after the other, with no jump between them.
pub struct Piece {
    first: Node,
    lanes: u32,
}

impl Profile {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// How many instructions there are to compile.
    pub fn size(&self) -> usize {
        self.sizes[0] + self.sizes[1]
    }

    pub(crate) fn facts(&self, node: Node) -> NodeFacts {
        self.facts[self.calls.index(node)]
    }

    pub(crate) fn shape(&self, variable: usize) -> Option<Shape> {
        self.shapes[variable]
    }

    /// Call this before a group runs a piece. The result is `None` in a function that cannot be compiled.
    pub fn begin(
        &mut self,
        source: Source<'_>,
        (callers, frame): (&[FunctionFrame], &FunctionFrame),
        at: u32,
        lanes: u32,
        rows: &WarpRows<'_>,
    ) -> Option<Piece> {
        let first = Node { context: self.calls.add(source, callers, frame)?, at };
        self.facts.resize(self.calls.nodes, NodeFacts::default());
        self.shapes.resize(self.calls.variables, None);
        self.pieces += 1;
        // Groups that have joined may have brought different values.
        let mut watched = self.watched.remove(&first).unwrap_or_else(|| self.live_variables(source, first));
        watched.retain(|&(variable, row)| self.observe(variable, row, lanes, rows) != Some(Shape::Varying));
        self.watched.insert(first, watched);
        Some(Piece { first, lanes })
    }

    /// Call this once the group has run `count` instructions.
    pub fn end(&mut self, source: Source<'_>, Piece { first, lanes }: Piece, count: u32, rows: &WarpRows<'_>) {
        let start = self.calls.context(first.context).frame.start;
        let variant = usize::from(lanes != u32::MAX);
        for at in first.at..first.at + count {
            let instr = &source.program.code[at as usize];
            let index = self.calls.index(Node { at, ..first });
            let mut facts = self.facts[index];
            self.sizes[variant] += usize::from(!std::mem::replace(&mut facts.has_run[variant], true));
            let mask = instr.guard.map_or(lanes, |guard| {
                let truths = rows.predicates[(start.predicates + guard.predicate) as usize];
                lanes & if guard.is_negated { !truths } else { truths }
            });
            if let Some(address) = instr.op.address().filter(|_| mask != 0) {
                let base = address.register().map(|register| absolute(start, register));
                facts.observe_access(&instr.op, address, mask, |lane| base.map_or(0, |base| rows.lane(base, lane)));
            }
            instr.op.each_write(|register| {
                self.observe(self.calls.variable(first.context, register), absolute(start, register), lanes, rows);
            });
            self.version += u64::from(std::mem::replace(&mut self.facts[index], facts) != facts);
        }
    }

    /// Notes that compiled code has left by this exit.
    pub fn note_exit(&mut self, exit: &Exit) {
        let Some(culprit) = exit.culprit else { return };
        let facts = &mut self.facts[self.calls.index(culprit)];
        facts.failures += 1;
        if facts.failures >= MAX_FAILURES.max(self.pieces / 8) && !facts.is_distrusted {
            facts.is_distrusted = true;
            self.version += 1;
        }
    }

    /// Starts to count failures afresh, for code that has just been compiled.
    pub fn forget_failures(&mut self) {
        self.pieces = 0;
        self.facts.iter_mut().for_each(|facts| facts.failures = 0);
    }

    fn live_variables(&self, source: Source<'_>, node: Node) -> Vec<(usize, Reg)> {
        let in_frame = |node: Node| {
            let context = self.calls.context(node.context);
            registers(context.size)
                .filter(move |&register| source.liveness.is_live(context.frame.routine, node.at, register))
                .map(move |register| {
                    (self.calls.variable(node.context, register), absolute(context.frame.start, register))
                })
        };
        self.calls.stack(node).flat_map(in_frame).collect()
    }

    fn observe(&mut self, variable: usize, row: Reg, lanes: u32, rows: &WarpRows<'_>) -> Option<Shape> {
        let known = &mut self.shapes[variable];
        if *known != Some(Shape::Varying)
            && let Some(shape) = rows.shape(row, lanes)
        {
            let met = known.map_or(shape, |known| known.meet(shape));
            self.version += u64::from(known.replace(met) != Some(met));
        }
        *known
    }
}

impl NodeFacts {
    fn observe_access(&mut self, op: &Op, address: Address, mask: u32, base: impl Fn(usize) -> u64) {
        let space = match address.space {
            Space::Generic => window_of(base(mask.trailing_zeros() as usize).wrapping_add(address.offset)),
            Space::Constant => Space::Global,
            space => space,
        };
        self.space = Some(if self.space.is_none_or(|known| known == space) { space } else { Space::Generic });
        if mask == u32::MAX && self.pattern != Some(Pattern::Scattered) {
            let steps_by = |step: u32| {
                (0..LANES).all(|lane| {
                    base(lane).wrapping_sub(base(lane / CHUNK * CHUNK)) == u64::from(step) * (lane % CHUNK) as u64
                })
            };
            let pattern = match () {
                () if steps_by(0) => Pattern::Same,
                () if steps_by(op.access_size()) => Pattern::Adjacent,
                () => Pattern::Scattered,
            };
            self.pattern =
                Some(if self.pattern.is_none_or(|known| known == pattern) { pattern } else { Pattern::Scattered });
        }
    }
}
