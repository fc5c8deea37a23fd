//! Calls and returns within a strip, and the record of which rows of a frame have been assigned.

use super::Emitter;
use super::stack::STACK_KIND;
use super::strip::{NeedsNewStrip, Operand, Strip};
use crate::calls::{CallContext, Node};
use crate::state::State;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I32X4, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use std::mem::offset_of;
use std::ops::Range;
use warpstep_ir::{Call, Compute, Op, Operation, Reg, Slot, Src};

impl<'a> Emitter<'a, '_> {
    /// Leaves for the interpreter if another group of the warp may stand at the node or before it. With `is_alone`, it
    /// does so if any other is in the same call.
    pub fn require_no_meeting(&mut self, strip: &Strip, node: Node, is_alone: bool) {
        let depth = self.context(node.context).callers.len();
        if self.is_partial && depth <= strip.lowest_depth {
            let rank = if is_alone { u32::MAX - 1 } else { self.variables.flow.source.ranks[node.at as usize] };
            let meeting = self.field(I32, offset_of!(State, meeting_ranks) + 4 * depth);
            let is_behind = self.cursor.ins().icmp_imm_u(IntCC::UnsignedGreaterThan, meeting, i64::from(rank));
            let leave = self.resume_at(strip.first, None);
            self.require(is_behind, leave);
        }
    }

    fn pass(
        &mut self,
        strip: &mut Strip,
        (targets, to): (&[Slot], &CallContext),
        (sources, from): (&[Slot], &CallContext),
    ) {
        for (target, source) in targets.iter().zip(sources) {
            let size = target.size.min(source.size);
            self.copy_on_stack(
                strip,
                to.frame.start.stack + target.offset,
                from.frame.start.stack + source.offset,
                size,
            );
        }
    }

    pub fn enter_function(
        &mut self,
        strip: &mut Strip,
        node: Node,
        call: &Call,
        context: u32,
    ) -> Result<(), NeedsNewStrip> {
        if self.options.tracks_stack() && !strip.stack.other_addresses.is_empty() {
            return Err(NeedsNewStrip);
        }
        self.require_no_meeting(strip, node, false);
        let callee = self.context(context);
        let source = self.variables.flow.source;
        let routine = &source.program.routines[callee.frame.routine as usize];
        strip.calls += 1;
        strip.forget_frame(context, callee.frame.start);
        self.pass(strip, (&routine.parameters, callee), (&call.arguments, self.context(node.context)));
        for &register in source.liveness.unset_registers(callee.frame.routine) {
            self.set_register(strip, context, register, Operand::Constant(0));
        }
        Ok(())
    }

    pub fn leave_function(&mut self, strip: &mut Strip, node: Node, next: Node) {
        self.require_no_meeting(strip, node, true);
        self.require_no_meeting(strip, next, false);
        let [callee, caller] = [node, next].map(|node| self.context(node.context));
        let program = self.variables.flow.source.program;
        if let Op::Call(call) = &program.code[callee.frame.call as usize].op {
            self.pass(
                strip,
                (&call.results, caller),
                (&program.routines[callee.frame.routine as usize].results, callee),
            );
        }
        strip.forget_frame(node.context, callee.frame.start);
        strip.lowest_depth = strip.lowest_depth.min(caller.callers.len());
    }

    /// The functions that the strip has entered and that are still running at its end.
    fn new_frames(&self, strip: &Strip, next: Node) -> Vec<u32> {
        let contexts = self.variables.flow.profile.calls.stack(next).map(|node| node.context);
        contexts.take_while(|&context| self.context(context).callers.len() > strip.lowest_depth).collect()
    }

    fn assigned_rows(&mut self, kind: usize) -> Value {
        self.field(I64, offset_of!(State, assigned) + 8 * kind)
    }

    /// The lanes in which a register has been assigned. `None` stands for the whole group.
    fn assigned_lanes(&mut self, strip: &Strip, context: u32, register: Reg) -> Option<Value> {
        let context = self.context(context);
        let (kind, row) = context.frame.start.row(register);
        match strip.assigned.get(&(kind, row)) {
            Some(&lanes) => lanes,
            None if context.callers.len() > strip.lowest_depth => Some(self.constant(I32, 0)),
            None => {
                let rows = self.assigned_rows(kind);
                Some(self.load(I32, rows, 4 * row))
            }
        }
    }

    /// Notes for a debugger that a node has written a register, in the lanes that its guard lets through.
    pub fn note_assigned(&mut self, strip: &mut Strip, node: Node, to: Reg, guard: Option<Value>) {
        if !self.options.is_traced {
            return;
        }
        let mut lanes = None;
        // A copy of a register that has no value has none either.
        if let Op::Compute(compute) = &self.variables.instr(node).op
            && let Compute { function, from: [Src::Reg(from), ..], .. } = **compute
            && function.operation == Operation::Move
        {
            lanes = self.assigned_lanes(strip, node.context, from);
        }
        if let Some(mask) = guard {
            let [new, old] = [lanes, self.assigned_lanes(strip, node.context, to)]
                .map(|lanes| lanes.unwrap_or_else(|| self.group_lanes()));
            lanes = Some(self.cursor.ins().bitselect(mask, new, old));
        }
        strip.assigned.insert(self.context(node.context).frame.start.row(to), lanes);
    }

    /// Sets up the frames that the strip has pushed: no other group is in them, and nothing there has been assigned.
    pub fn begin_frames(&mut self, strip: &Strip, next: Node) {
        for number in self.new_frames(strip, next) {
            let context = self.context(number);
            if self.is_partial {
                let nobody = self.constant(I32, u32::MAX.into());
                self.store(nobody, self.state, offset_of!(State, meeting_ranks) + 4 * context.callers.len());
            }
            if self.options.keeps_dead_registers {
                let written = self.field(I64, offset_of!(State, written));
                self.clear_bytes(written, self.variables.slots_by_context[number as usize].clone());
            }
            let [start, end] = [context.frame.start, context.frame.end].map(|size| size.rows());
            for kind in (0..4)
                .filter(|&kind| self.options.is_traced || (kind == STACK_KIND && self.options.tracks_stack()))
                .collect::<Vec<_>>()
            {
                self.clear_assigned(kind, start[kind]..end[kind]);
            }
        }
    }

    fn clear_bytes(&mut self, base: Value, mut bytes: Range<usize>) {
        while !bytes.is_empty() {
            let ty = [I64, I32].into_iter().find(|ty| ty.bytes() as usize <= bytes.len()).unwrap_or(I8);
            let zero = self.constant(ty, 0);
            self.store(zero, base, bytes.start);
            bytes.start += ty.bytes() as usize;
        }
    }

    fn clear_assigned(&mut self, kind: usize, mut rows: Range<usize>) {
        let base = self.assigned_rows(kind);
        let lanes = self.group_lanes();
        let others = self.cursor.ins().bnot(lanes);
        let four_others = self.cursor.ins().splat(I32X4, others);
        while !rows.is_empty() {
            let (others, count) = if rows.len() >= 4 { (four_others, 4) } else { (others, 1) };
            match self.is_partial {
                true => self.update(self.type_of(others), base, 4 * rows.start, |this, old| {
                    this.cursor.ins().band(old, others)
                }),
                false => self.store(others, base, 4 * rows.start),
            }
            rows.start += count;
        }
    }

    pub fn store_assigned(&mut self, strip: &Strip) {
        if !self.options.tracks_stack() || strip.is_last {
            return;
        }
        let bases = [0, 1, 2, 3].map(|kind| self.assigned_rows(kind));
        let group = self.group_lanes();
        for (&(kind, row), lanes) in &strip.assigned {
            self.store_mask(lanes.unwrap_or(group), bases[kind], row);
        }
        for &address in &strip.stack.other_addresses {
            let place = self.cursor.ins().iadd(bases[STACK_KIND], address);
            self.store_mask(group, place, 0);
        }
    }
}
