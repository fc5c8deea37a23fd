//! A strip is a run of instructions that either happens whole or not at all. It has three parts:
//!
//! 1. Scalar code computes what all lanes share, and makes every test. A test that fails leaves for the interpreter at
//!    the strip's first instruction, with nothing changed. So a fault is always the interpreter's to find.
//! 2. One loop takes the lanes through all vector operations, a chunk at a time. Intermediate values stay in the
//!    processor's registers.
//! 3. The scalars, predicates and counters are stored.

use super::Emitter;
use super::lanes::Lanes;
use super::memory::Accesses;
use super::stack::StackUse;
use crate::calls::Node;
use crate::forms::Width;
use crate::rows::absolute;
use crate::state::State;
use crate::{LANES, Shape};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Block, BlockArg, Inst, InstBuilder, TrapCode, Type, Value};
use rustc_hash::FxHashMap;
use std::mem::offset_of;
use warpstep_ir::{FrameSize, Reg, Src};

/// The instruction depends on something that the strip has yet to store.
pub struct NeedsNewStrip;

/// The value of a register within a strip.
#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Constant(u64),
    /// The value of lane 0, and how much more each lane has than the one before.
    Scalar {
        base: Value,
        stride: i64,
    },
    /// A predicate, with a bit for each lane. The bits of lanes outside the group mean nothing.
    Mask(Value),
    /// A value that exists only within the loop.
    Vector(Lanes),
}

#[derive(Clone, Copy)]
struct Known {
    operand: Operand,
    /// If the strip has written the register, this is the loop's last instruction at that time.
    written_after: Option<Inst>,
}

pub struct Strip {
    pub first: Node,
    /// The instructions so far, and the calls among them.
    pub count: u32,
    pub calls: u32,
    /// The functions that are nested deeper than this have been entered within the strip.
    pub lowest_depth: usize,
    /// The first block of the scalar code, and the blocks before and in the loop.
    pub start: Block,
    pub preheader: Block,
    pub body: Block,
    /// The loop's counter: the chunk's byte offset in a narrow row.
    pub offset: Value,
    /// Whether the loop stores anything.
    pub has_effect: bool,
    pub has_shuffle: bool,
    /// The lanes exit right after it, with no stop in between.
    pub is_last: bool,
    registers: FxHashMap<(u32, Reg), Known>,
    /// The lanes that have been assigned, by the kind and index of a row. `None` stands for the whole group.
    pub assigned: FxHashMap<(usize, usize), Option<Value>>,
    /// The chunk's place in the narrow, wide and stack rows, and the group's lanes in it.
    pub chunk: Chunk,
    pub accesses: Accesses,
    pub stack: StackUse,
}

#[derive(Clone, Copy)]
pub struct Chunk {
    pub narrow: Value,
    pub wide: Value,
    pub stack: Value,
    /// The chunk's place among the rows of the state.
    pub state: Value,
    pub active: Option<Lanes>,
}

pub fn scalar_type(width: Width) -> Type {
    if width == Width::Wide { I64 } else { I32 }
}

impl Strip {
    pub fn has_written(&self, context: u32, register: Reg) -> bool {
        self.registers.get(&(context, register)).is_some_and(|known| known.written_after.is_some())
    }

    /// Forgets the registers of a function that has returned.
    pub fn forget_frame(&mut self, context: u32, start: FrameSize) {
        let rows = start.rows();
        self.registers.retain(|&(own, _), _| own != context);
        self.assigned.retain(|&(kind, row), _| row < rows[kind]);
    }
}

impl Emitter<'_, '_> {
    pub fn begin_strip(&mut self, first: Node) -> Strip {
        let [start, preheader, body] = [(); 3].map(|()| self.new_block());
        self.cursor.ins().jump(start, &[]);
        self.cursor.goto_bottom(start);
        let offset = self.cursor.func.dfg.append_block_param(body, I64);
        let fields = [offset_of!(State, narrow), offset_of!(State, wide), offset_of!(State, stack)];
        let [narrow, wide, stack] = self.within(preheader, |this| fields.map(|field| this.field(I64, field)));
        let mut chunk = self.within(body, |this| {
            let doubled = this.times(offset, 2);
            let places = [(narrow, offset), (wide, doubled), (stack, offset), (this.state, offset)];
            let [narrow, wide, stack, state] = places.map(|(rows, offset)| this.cursor.ins().iadd(rows, offset));
            Chunk { narrow, wide, stack, state, active: None }
        });
        if self.is_partial {
            let lanes = self.within(preheader, Self::group_lanes);
            chunk.active = Some(self.spread_mask([preheader, body], chunk, lanes));
        }
        Strip {
            first,
            count: 0,
            calls: 0,
            lowest_depth: self.context(first.context).callers.len(),
            start,
            preheader,
            body,
            offset,
            has_effect: false,
            has_shuffle: false,
            is_last: false,
            registers: FxHashMap::default(),
            assigned: FxHashMap::default(),
            chunk,
            accesses: Accesses::default(),
            stack: StackUse::default(),
        }
    }

    /// Leaves for the interpreter unless what has been guessed for a node is true.
    pub fn guess(&mut self, strip: &Strip, node: Node, condition: Value) {
        let leave = self.resume_at(strip.first, Some(node));
        self.require(condition, leave);
    }

    pub fn operand(&mut self, strip: &mut Strip, context: u32, source: Src) -> Operand {
        let register = match source {
            Src::Constant(bits) => return Operand::Constant(bits),
            Src::Reg(register) => register,
        };
        if let Some(known) = strip.registers.get(&(context, register)) {
            return known.operand;
        }
        let row = absolute(self.context(context).frame.start, register);
        let operand = match (row, self.variables.shape(context, source), self.variables.slot(context, register)) {
            (Reg::Predicate(row), ..) => {
                let predicates = self.field(I64, offset_of!(State, predicates));
                Operand::Mask(self.load(I32, predicates, row as usize * 4))
            }
            (_, Shape::Constant(bits), _) => Operand::Constant(bits),
            (_, Shape::Affine(stride), Some(slot)) => {
                let scalars = self.field(I64, offset_of!(State, scalars));
                Operand::Scalar { base: self.load(scalar_type(Width::of(row)), scalars, slot * 8), stride }
            }
            _ => Operand::Vector(self.within(strip.body, |this| this.read_row(strip.chunk, row))),
        };
        strip.registers.insert((context, register), Known { operand, written_after: None });
        operand
    }

    /// The lanes that a node's guard lets through, if it has one. They may be known only within the loop.
    pub fn guard(&mut self, strip: &mut Strip, node: Node) -> Option<Operand> {
        let guard = self.variables.instr(node).guard?;
        Some(match self.operand(strip, node.context, Src::Reg(Reg::Predicate(guard.predicate))) {
            Operand::Mask(mask) => {
                let mask = if guard.is_negated { self.cursor.ins().bnot(mask) } else { mask };
                Operand::Mask(self.in_group(mask))
            }
            Operand::Vector(truths) if guard.is_negated => Operand::Vector(
                self.within(strip.body, |this| this.map(truths, |this, part| this.cursor.ins().bnot(part))),
            ),
            truths => truths,
        })
    }

    /// The same as a mask, for the scalar code.
    pub fn guard_mask(&mut self, strip: &mut Strip, node: Node) -> Result<Option<Value>, NeedsNewStrip> {
        match self.guard(strip, node) {
            Some(Operand::Mask(mask)) => Ok(Some(mask)),
            Some(_) => Err(NeedsNewStrip),
            None => Ok(None),
        }
    }

    /// The lanes that run the first instruction of a strip.
    pub fn active_lanes(&mut self, strip: &mut Strip, node: Node) -> Value {
        self.guard_mask(strip, node).ok().flatten().unwrap_or_else(|| self.group_lanes())
    }

    /// Tests that all lanes of the group agree on a mask, and gives their truth.
    pub fn agreed_truth(&mut self, strip: &Strip, node: Node, mask: Value) -> Value {
        let mask = self.in_group(mask);
        let lanes = self.group_lanes();
        let is_true = self.cursor.ins().icmp(IntCC::Equal, mask, lanes);
        let is_false = self.cursor.ins().icmp_imm_u(IntCC::Equal, mask, 0);
        let agree = self.cursor.ins().bor(is_true, is_false);
        self.guess(strip, node, agree);
        is_true
    }

    /// Writes a node's result, in the lanes that its guard lets through. A guard that is a vector needs a result that is
    /// not held as a scalar, and code that is not traced.
    pub fn assign(&mut self, strip: &mut Strip, node: Node, to: Reg, value: Operand, guard: Option<Operand>) {
        let width = Width::of(to);
        let value = guard.map_or(value, |guard| {
            let old = self.operand(strip, node.context, Src::Reg(to));
            match (guard, value, old, self.variables.shape(node.context, Src::Reg(to))) {
                (Operand::Mask(mask), Operand::Mask(new), Operand::Mask(old), _) => {
                    Operand::Mask(self.cursor.ins().bitselect(mask, new, old))
                }
                (_, _, Operand::Constant(_), _) => old,
                (Operand::Mask(mask), .., Shape::Affine(stride)) if width != Width::Predicate => {
                    let is_taken = self.agreed_truth(strip, node, mask);
                    let [new, old] = [value, old].map(|operand| self.base_of(operand, scalar_type(width)));
                    Operand::Scalar { base: self.cursor.ins().select(is_taken, new, old), stride }
                }
                _ => {
                    let mask = self.spread(strip, guard, Width::Predicate);
                    let [new, old] = [value, old].map(|operand| self.spread(strip, operand, width));
                    Operand::Vector(self.within(strip.body, |this| this.select(mask, new, old)))
                }
            }
        });
        self.note_assigned(
            strip,
            node,
            to,
            guard.and_then(|guard| if let Operand::Mask(mask) = guard { Some(mask) } else { None }),
        );
        self.set_register(strip, node.context, to, value);
    }

    pub fn set_register(&mut self, strip: &mut Strip, context: u32, register: Reg, value: Operand) {
        let width = Width::of(register);
        let operand = match (width, self.variables.shape(context, Src::Reg(register)), value) {
            (Width::Predicate, _, Operand::Constant(bits)) => {
                Operand::Mask(self.constant(I32, (bits & 1).wrapping_neg()))
            }
            (Width::Predicate, ..) => value,
            (_, Shape::Constant(bits), _) => Operand::Constant(bits),
            (_, Shape::Affine(stride), _) => Operand::Scalar { base: self.base_of(value, scalar_type(width)), stride },
            (_, Shape::Varying, _) => Operand::Vector(self.spread(strip, value, width)),
        };
        let written_after = self.cursor.func.layout.last_inst(strip.body);
        strip.registers.insert((context, register), Known { operand, written_after });
    }

    /// The value of lane 0, of an operand that is not a vector.
    pub fn base_of(&mut self, operand: Operand, ty: Type) -> Value {
        match operand {
            Operand::Constant(bits) => self.constant(ty, bits),
            Operand::Scalar { base, .. } => self.resized(base, ty),
            Operand::Mask(_) | Operand::Vector(_) => unreachable!("the shapes say that this is a scalar"),
        }
    }

    /// Ends a strip, after which the code goes on at `next`. With `is_for_host`, that instruction's operands get their rows.
    pub fn end_strip(&mut self, mut strip: Strip, next: Node, is_for_host: bool) {
        let mut for_host = Vec::new();
        if is_for_host {
            self.variables.instr(next).each_read(|register| for_host.push(register));
        }
        for register in for_host.into_iter().filter(|&register| self.variables.slot(next.context, register).is_some()) {
            let operand = self.operand(&mut strip, next.context, Src::Reg(register));
            let lanes = self.spread(&strip, operand, Width::of(register));
            let row = absolute(self.context(next.context).frame.start, register);
            self.within(strip.body, |this| this.write_row(strip.chunk, row, lanes));
            strip.has_effect = true;
        }
        let fuel = (strip.calls > 0).then(|| {
            let leave = self.resume_at(strip.first, None);
            self.fuel_after(strip.calls, leave)
        });
        let pointers = self.check_accesses(&mut strip);

        let mut scalars = Vec::new();
        let mut predicates = Vec::new();
        for (context, register, operand, position) in self.results(&strip, next) {
            match (absolute(self.context(context).frame.start, register), operand) {
                (Reg::Predicate(row), Operand::Vector(truths)) => predicates.push((row, truths)),
                (row, Operand::Vector(lanes)) => {
                    let back = self.cursor.position();
                    self.cursor.goto_after_inst(position);
                    let active = strip.chunk.active.filter(|_| !self.variables.is_temporary(register));
                    self.write_row(Chunk { active, ..strip.chunk }, row, lanes);
                    self.cursor.set_position(back);
                    strip.has_effect = true;
                }
                (row, _) => scalars.push((self.variables.slot(context, register), row, operand)),
            }
        }
        let masks = self.close_loop(&strip, &pointers, &predicates);
        scalars.extend(
            predicates.iter().zip(masks).map(|(&(row, _), mask)| (None, Reg::Predicate(row), Operand::Mask(mask))),
        );

        self.begin_frames(&strip, next);
        self.store_scalars(&scalars);
        self.store_assigned(&strip);
        self.store_activity(&strip);
        fuel.into_iter().for_each(|fuel| self.store(fuel, self.state, offset_of!(State, fuel)));
        self.count_on_clock(strip.count);
    }

    /// The registers that the strip has written and that must last beyond it.
    fn results(&self, strip: &Strip, next: Node) -> Vec<(u32, Reg, Operand, Inst)> {
        let flow = self.variables.flow;
        let keeps_all = self.options.keeps_dead_registers && !strip.is_last;
        let is_needed = |context: u32, register: Reg| {
            let place = flow.profile.calls.stack(next).find(|node| node.context == context);
            place.is_some_and(|node| {
                keeps_all || flow.source.liveness.is_live(self.context(context).frame.routine, node.at, register)
            })
        };
        let written = strip
            .registers
            .iter()
            .filter_map(|(&(context, register), known)| Some((context, register, known.operand, known.written_after?)));
        written.filter(|&(context, register, ..)| is_needed(context, register)).collect()
    }

    /// Runs the loop, if it has a purpose, and returns the masks that it makes of some predicates.
    fn close_loop(&mut self, strip: &Strip, pointers: &[Value], predicates: &[(u32, Lanes)]) -> Vec<Value> {
        if !strip.has_effect && predicates.is_empty() {
            for unused in [strip.preheader, strip.body] {
                self.within(unused, |this| this.cursor.ins().trap(TrapCode::unwrap_user(1)));
            }
            return Vec::new();
        }
        let arguments = |values: &[Value]| values.iter().map(|&value| BlockArg::Value(value)).collect::<Vec<_>>();
        self.cursor.ins().jump(strip.preheader, &arguments(pointers));
        self.cursor.goto_bottom(strip.preheader);
        let [first, end] = self.chunk_range();
        let mut initial = vec![first];
        initial.resize(predicates.len() + 1, self.constant(I32, 0));
        self.cursor.ins().jump(strip.body, &arguments(&initial));

        self.cursor.goto_bottom(strip.body);
        let first_lane = self.cursor.ins().ushr_imm_u(strip.offset, 2);
        let mut carried = vec![self.plus(strip.offset, 16)];
        for &(_, truths) in predicates {
            let so_far = self.cursor.func.dfg.append_block_param(strip.body, I32);
            let bits = self.cursor.ins().vhigh_bits(I32, truths.parts[0]);
            let placed = self.cursor.ins().ishl(bits, first_lane);
            carried.push(self.cursor.ins().bor(so_far, placed));
        }
        let goes_on = self.cursor.ins().icmp(IntCC::NotEqual, carried[0], end);
        let after = self.new_block();
        self.cursor.ins().brif(goes_on, strip.body, &arguments(&carried), after, &[]);
        self.cursor.goto_bottom(after);
        carried.split_off(1)
    }

    /// The values of the loop's counter at which it begins and ends.
    pub fn chunk_range(&mut self) -> [Value; 2] {
        match self.is_partial {
            true => [offset_of!(State, first_chunk), offset_of!(State, end_chunk)].map(|field| self.field(I64, field)),
            false => [0, 4 * LANES as u64].map(|offset| self.constant(I64, offset)),
        }
    }

    fn store_scalars(&mut self, results: &[(Option<usize>, Reg, Operand)]) {
        let fields = [offset_of!(State, predicates), offset_of!(State, scalars), offset_of!(State, written)];
        let [predicates, scalars, written] = fields.map(|field| self.field(I64, field));
        for &(slot, row, operand) in results {
            if let (Reg::Predicate(row), Operand::Mask(mask)) = (row, operand) {
                self.store_mask(mask, predicates, row as usize);
            } else if let Some(slot) = slot {
                let base = self.base_of(operand, scalar_type(Width::of(row)));
                self.store(base, scalars, slot * 8);
                let yes = self.constant(I8, 1);
                self.store(yes, written, slot);
            }
        }
    }
}
