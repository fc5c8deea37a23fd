//! Gives each variable one shape for the whole kernel. A variable is a register within one chain of calls.
//!
//! A variable that is not [`Shape::Varying`] is one scalar while compiled code runs. The shapes only hold among lanes that
//! stay together, so they are tested whenever a group enters that code.

use crate::calls::Node;
use crate::flow::Flow;
use crate::liveness::registers;
use crate::rows::absolute;
use crate::shape::Rule;
use crate::{Observation, Shape};
use std::ops::Range;
use warpstep_ir::{Address, Base, Compute, Instr, LaneFunction, Op, Operation, Reg, Space, SpecialRegister, Src, Type};

/// A variable that is held as one scalar.
#[derive(Clone, Copy)]
pub struct ScalarVariable {
    /// Its index among the scalars.
    pub slot: usize,
    pub register: Reg,
    /// The same register, numbered among all rows of the thread.
    pub row: Reg,
    pub shape: Shape,
}

pub struct Variables<'a> {
    pub flow: Flow<'a>,
    /// This is `None` only during the analysis, for a variable that nothing is known of yet.
    shapes: Vec<Option<Shape>>,
    /// Each variable's index among the scalars.
    slots: Vec<u32>,
    pub scalars: Vec<ScalarVariable>,
    /// The scalars of each context.
    pub slots_by_context: Vec<Range<usize>>,
}

impl ScalarVariable {
    #[inline(always)]
    pub fn stride(&self) -> i64 {
        self.shape.stride().unwrap_or(0)
    }
}

impl<'a> Variables<'a> {
    pub fn new(flow: Flow<'a>) -> Variables<'a> {
        let calls = &flow.profile.calls;
        let mut variables = Variables {
            flow,
            shapes: vec![None; calls.variables],
            slots: vec![0; calls.variables],
            scalars: Vec::new(),
            slots_by_context: Vec::new(),
        };
        let nodes: Vec<Node> = flow.nodes().collect();
        let all =
            || calls.contexts.iter().zip(0..).flat_map(|(own, context)| registers(own.size).map(move |r| (context, r)));
        for (own, context) in calls.contexts.iter().zip(0..) {
            for &register in flow.source.liveness.unset_registers(own.frame.routine) {
                variables.lower(context, register, Shape::Constant(0));
            }
        }
        // A shape is guessed for what is written by code that has not been seen, and for whatever depends on it in a loop.
        let mut is_written = vec![false; calls.variables];
        for &node in &nodes {
            variables.instr(node).op.each_write(|to| is_written[calls.variable(node.context, to)] = true);
        }
        for guesses_all in [false, true] {
            for (context, register) in all() {
                let variable = calls.variable(context, register);
                let is_predicate = matches!(register, Reg::Predicate(_));
                if variables.shapes[variable].is_none() && (guesses_all || is_predicate || !is_written[variable]) {
                    let stride = flow.profile.shape(variable).and_then(Shape::stride);
                    variables.lower(context, register, stride.map_or(Shape::Varying, Shape::Affine));
                }
            }
            while nodes.iter().fold(false, |has_changed, &node| variables.visit(node) | has_changed) {}
        }

        for (own, context) in calls.contexts.iter().zip(0..) {
            let first = variables.scalars.len();
            for register in registers(own.size).filter(|register| !matches!(register, Reg::Predicate(_))) {
                let shape = variables.shape(context, Src::Reg(register));
                if shape != Shape::Varying {
                    variables.slots[calls.variable(context, register)] = variables.scalars.len() as u32;
                    variables.scalars.push(ScalarVariable {
                        slot: variables.scalars.len(),
                        register,
                        row: absolute(own.frame.start, register),
                        shape,
                    });
                }
            }
            variables.slots_by_context.push(first..variables.scalars.len());
        }
        variables
    }

    pub fn instr(&self, node: Node) -> &'a Instr {
        &self.flow.source.program.code[node.at as usize]
    }

    /// A predicate is always a mask. Its shape is only a guess of whether all lanes agree.
    pub fn shape(&self, context: u32, source: Src) -> Shape {
        match source {
            Src::Constant(bits) => Shape::Constant(bits),
            Src::Reg(register) => {
                self.shapes[self.flow.profile.calls.variable(context, register)].unwrap_or(Shape::Varying)
            }
        }
    }

    /// The index among the scalars of a variable that is one.
    pub fn slot(&self, context: u32, register: Reg) -> Option<usize> {
        let is_scalar =
            !matches!(register, Reg::Predicate(_)) && self.shape(context, Src::Reg(register)) != Shape::Varying;
        is_scalar.then(|| self.slots[self.flow.profile.calls.variable(context, register)] as usize)
    }

    /// Whether the lanes of other groups have nothing in a register's row that they or a debugger will read.
    pub fn is_temporary(&self, register: Reg) -> bool {
        let Flow { source, options, .. } = self.flow;
        let is_alone = source.program.routines.len() == 1 && !options.keeps_dead_registers;
        is_alone && source.liveness.of(0).is_some_and(|liveness| liveness.is_temporary(register))
    }

    fn is_trusted(&self, node: Node) -> bool {
        !self.flow.profile.facts(node).is_distrusted
    }

    fn guess(&self, node: Node, register: Reg) -> Option<i64> {
        let seen = self.flow.profile.shape(self.flow.profile.calls.variable(node.context, register));
        seen.filter(|_| self.is_trusted(node))?.stride()
    }

    pub fn rule(&self, node: Node, compute: &Compute) -> Rule {
        let operands = compute.from.map(|source| match source {
            Src::Reg(Reg::Predicate(_)) if !self.is_trusted(node) => Shape::Varying,
            Src::Reg(Reg::Predicate(_)) => self.shape(node.context, source).meet(Shape::UNIFORM),
            _ => self.shape(node.context, source),
        });
        Rule::of(compute, operands, self.guess(node, compute.to), self.flow.source.evaluate)
    }

    pub fn address_shape(&self, context: u32, address: Address) -> Shape {
        match (address.base, address.register()) {
            (_, Some(register)) => self.shape(context, Src::Reg(register)),
            (Base::Frame, _) => Shape::Constant(self.flow.profile.calls.context(context).frame.start.stack.into()),
            _ => Shape::Constant(0),
        }
    }

    /// The memory in which compiled code makes an access itself. With `None`, the host makes it.
    pub fn space(&self, node: Node) -> Option<Space> {
        let Flow { profile, options, source } = self.flow;
        let instr = self.instr(node);
        let address = instr.op.address()?;
        let size = instr.op.access_size();
        let shape = self.address_shape(node.context, address);
        let space = profile.facts(node).space.filter(|_| self.is_trusted(node))?;
        let holds = |ty: Type, register: Reg| match register {
            Reg::Predicate(_) => false,
            Reg::Narrow(_) => ty.size() <= 4,
            Reg::Wide(_) => true,
        };
        let is_plain = !instr.op.memory_order().is_strong() && !instr.op.memory_order().may_be_widened;
        let (is_simple, element, writes) = match &instr.op {
            Op::Load(load) => (is_plain && load.values.iter().flatten().all(|&to| holds(load.ty, to)), load.ty, false),
            Op::Store(store) => {
                let fits = |value: &Src| !matches!(*value, Src::Reg(register) if !holds(store.ty, register));
                (is_plain && store.values.iter().all(fits), store.ty, true)
            }
            // No other CPU thread sees a block's shared memory, and adding a constant is sure to change it.
            Op::Atomic(atomic) => {
                let LaneFunction { operation, ty, .. } = atomic.function;
                let counts = operation == Operation::Add && matches!(ty, Type::U32 | Type::S32);
                let has_term = matches!(atomic.operands[0], Src::Constant(term) if term as u32 != 0);
                (
                    counts && has_term && space == Space::Shared && matches!(atomic.to, None | Some(Reg::Narrow(_))),
                    ty,
                    true,
                )
            }
            _ => return None,
        };
        let is_unobserved = match options.observation {
            Observation::None => true,
            Observation::Writes => !writes,
            Observation::All => false,
        };
        let is_served = match space {
            Space::Global => is_unobserved && !matches!(address.base, Base::Narrow(_)),
            // A debugger tracks which shared words have been written.
            Space::Shared => is_unobserved && !(writes && options.is_traced),
            Space::Parameter => !writes && !options.observes_arguments(),
            Space::Local => {
                let routine = &source.program.routines[profile.calls.context(node.context).frame.routine as usize];
                let is_watched =
                    options.observes_arguments() || (options.is_observed() && !routine.is_argument(address));
                !is_watched && shape.stride() == Some(0) && instr.guard.is_none() && (!writes || element.size() >= 4)
            }
            Space::Generic | Space::Constant => false,
        };
        let keeps_alignment =
            size.is_power_of_two() && shape.stride().is_none_or(|stride| stride % i64::from(size) == 0);
        let is_in_space = address.space != Space::Constant || !writes;
        (is_simple && is_served && keeps_alignment && is_in_space).then_some(space)
    }

    /// The shape that compiled code gives to a special register. With `None`, the host reads it.
    pub fn special(&self, node: Node, to: Reg, special: SpecialRegister) -> Option<Shape> {
        let frame = self.flow.profile.calls.context(node.context).frame;
        match (special, to) {
            (_, Reg::Predicate(_)) => None,
            (SpecialRegister::Frame(offset), _) => Some(Shape::Constant(frame.start.stack.wrapping_add(offset).into())),
            (_, Reg::Wide(_)) => None,
            (SpecialRegister::Thread(_), _) => Some(self.guess(node, to).map_or(Shape::Varying, Shape::Affine)),
            (SpecialRegister::Lane, _) => Some(Shape::Affine(1)),
            (SpecialRegister::Block(_) | SpecialRegister::BlockExtent(_) | SpecialRegister::GridExtent(_), _) => {
                Some(Shape::UNIFORM)
            }
            _ => None,
        }
    }

    /// The shape of what a node writes to a register, before its guard is considered.
    fn result(&self, node: Node, to: Reg) -> Shape {
        let instr = self.instr(node);
        match &instr.op {
            Op::Compute(compute) => self.rule(node, compute).shape(),
            &Op::ReadSpecial(_, special) => self.special(node, to, special).unwrap_or(Shape::Varying),
            Op::Waypoint(_) => Shape::UNIFORM,
            Op::Load(load) if instr.guard.is_none() => match self.space(node) {
                // Pointers and indexes keep their shape on their way through arguments and local variables.
                Some(Space::Local)
                    if !load.ty.is_float() && load.ty.size() == if let Reg::Wide(_) = to { 8 } else { 4 } =>
                {
                    self.guess(node, to).map_or(Shape::Varying, Shape::Affine)
                }
                Some(Space::Local) | None => Shape::Varying,
                Some(_) => self.address_shape(node.context, load.address).meet(Shape::UNIFORM),
            },
            _ => Shape::Varying,
        }
    }

    /// Lowers the shapes of a node's results to what it gives them, and tells whether that changed any.
    fn visit(&mut self, node: Node) -> bool {
        let instr = self.instr(node);
        let mut are_known = true;
        instr
            .each_read(|read| are_known &= self.shapes[self.flow.profile.calls.variable(node.context, read)].is_some());
        let is_divided = instr.guard.is_some_and(|guard| {
            // A scalar that the guard leaves alone would need its old value, which is loaded only if it is live.
            self.flow.options.keeps_dead_registers
                || !self.is_trusted(node)
                || self.shape(node.context, Src::Reg(Reg::Predicate(guard.predicate))) == Shape::Varying
        });
        let mut has_changed = false;
        instr.op.each_write(|to| {
            if are_known && !matches!(to, Reg::Predicate(_)) {
                has_changed |=
                    self.lower(node.context, to, if is_divided { Shape::Varying } else { self.result(node, to) });
            }
        });
        has_changed
    }

    fn lower(&mut self, context: u32, register: Reg, shape: Shape) -> bool {
        let variable = self.flow.profile.calls.variable(context, register);
        let known = [self.shapes[variable], self.flow.profile.shape(variable)];
        let met = known.into_iter().flatten().fold(shape, Shape::meet);
        self.shapes[variable].replace(met) != Some(met)
    }
}
