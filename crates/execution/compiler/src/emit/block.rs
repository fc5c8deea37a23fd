//! Emits one block: the tests at its start, its instructions, and the jump or exit at its end.

use super::Emitter;
use super::strip::{NeedsNewStrip, Operand, Strip};
use crate::calls::Node;
use crate::flow::Step;
use crate::kernel::{Entry, ExitKind};
use crate::runtime::{GO_TO_ENTRY, Outcome};
use crate::state::{Service, State};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I32, I64};
use cranelift_codegen::ir::{Block, InstBuilder, Value};
use std::mem::offset_of;
use warpstep_ir::{Op, Reg, Space};

impl Emitter<'_, '_> {
    pub fn block(&mut self, entry: &Entry) {
        let nodes = &self.tables.blocks[entry.block].nodes;
        self.cursor.goto_bottom(self.starts[entry.number as usize]);
        if self.options.is_traced || self.options.is_observed() {
            self.check_stops(entry, nodes.len());
        }
        let mut strip = self.begin_strip(entry.node);
        let mut next = entry.node;
        for &node in nodes {
            if self.variables.instr(node).is_branch_target {
                self.require_no_meeting(&strip, node, false);
            }
            let step = self.variables.flow.step(node);
            next = match step {
                Step::To(next) | Step::Call(next) | Step::Return(next) => next,
                Step::Branch(target) => return self.branch(strip, node, target),
                Step::Leave => return self.hand_over(strip, node),
            };
            if self.is_for_host(node) {
                self.ask_host(strip, node);
                strip = self.begin_strip(next);
                continue;
            }
            while let Err(NeedsNewStrip) = self.instruction(&mut strip, node, step) {
                assert!(strip.count > 0, "an instruction does not fit an empty strip");
                self.end_strip(strip, node, false);
                strip = self.begin_strip(node);
            }
            strip.count += 1;
        }
        self.end_strip(strip, next, false);
        let target = self.target(next);
        self.cursor.ins().jump(target, &[]);
    }

    /// Leaves the block to the interpreter if it has a breakpoint, or if the deadline comes within it.
    fn check_stops(&mut self, entry: &Entry, length: usize) {
        let leave = self.resume_at(entry.node, None);
        let flag = self.constant(I64, self.tables.stops[entry.block].as_ptr().expose_provenance() as u64);
        let has_stop = self.load(I8, flag, 0);
        let is_clear = self.cursor.ins().icmp_imm_u(IntCC::Equal, has_stop, 0);
        self.require(is_clear, leave);
        let clock = self.field(I64, offset_of!(State, clock));
        let end = self.plus(clock, length as i64);
        let deadline = self.field(I64, offset_of!(State, deadline));
        let has_time = self.cursor.ins().icmp(IntCC::UnsignedLessThanOrEqual, end, deadline);
        self.require(has_time, leave);
    }

    fn is_for_host(&self, node: Node) -> bool {
        match &self.variables.instr(node).op {
            Op::Nop | Op::Waypoint(_) | Op::Jump(_) | Op::Call(_) | Op::Return => false,
            Op::Compute(compute) => !self.can_compute(node, compute),
            &Op::ReadSpecial(to, special) => self.variables.special(node, to, special).is_none(),
            Op::Collective(_) => self.fixed_shuffle(node).is_none(),
            _ => self.variables.space(node).is_none(),
        }
    }

    fn instruction(&mut self, strip: &mut Strip, node: Node, step: Step) -> Result<(), NeedsNewStrip> {
        let instr = self.variables.instr(node);
        match (&instr.op, step) {
            (Op::Call(call), Step::Call(callee)) => self.enter_function(strip, node, call, callee.context),
            (_, Step::Return(caller)) => {
                self.leave_function(strip, node, caller);
                Ok(())
            }
            (Op::Nop | Op::Jump(_), _) => Ok(()),
            (Op::Compute(compute), _) => self.compute(strip, node, compute),
            (&Op::ReadSpecial(to, special), _) => self.read_special(strip, node, to, special),
            _ if let Some(shuffle) = self.fixed_shuffle(node) => self.shuffle(strip, node, &shuffle),
            (&Op::Waypoint(register), _) => {
                let clock = self.field(I64, offset_of!(State, clock));
                let base = self.plus(clock, i64::from(strip.count) + 1);
                self.assign(strip, node, Reg::Wide(register), Operand::Scalar { base, stride: 0 }, None);
                Ok(())
            }
            _ => match self.variables.space(node).expect("the host makes the other accesses") {
                Space::Local => self.access_stack(strip, node),
                space => self.access_memory(strip, node, space),
            },
        }
    }

    /// Has the interpreter run one instruction, on the rows of its operands.
    fn ask_host(&mut self, mut strip: Strip, node: Node) {
        let instr = self.variables.instr(node);
        if let Op::Compute(compute) = &instr.op {
            self.end_strip(strip, node, true);
            strip = self.begin_strip(node);
            let mask = self.active_lanes(&mut strip, node);
            let [context, at] = [node.context, node.at].map(|number| self.constant(I64, number.into()));
            self.call(Service::Compute, &[context, at, mask]);
            self.note_assigned(&mut strip, node, compute.to, instr.guard.map(|_| mask));
            strip.count = 1;
            return self.end_strip(strip, node.next(), false);
        }
        self.end_strip(strip, node, true);
        let [context, at] = [node.context, node.at].map(|number| self.constant(I64, number.into()));
        let outcome = self.call(Service::Execute, &[context, at]);
        let leave = self.cold_block(|this| {
            let has_run = this.cursor.ins().icmp_imm_u(IntCC::Equal, outcome, Outcome::LeaveAfter as i64);
            let [after, before] = [node.next(), node].map(|node| this.resume_at(node, None));
            this.cursor.ins().brif(has_run, after, &[], before, &[]);
        });
        let is_done = self.cursor.ins().icmp_imm_u(IntCC::Equal, outcome, Outcome::Done as i64);
        self.require(is_done, leave);
    }

    /// The Cranelift block that goes on at a node.
    fn target(&mut self, node: Node) -> Block {
        let index = self.variables.flow.profile.calls.index(node);
        match self.tables.entry_numbers[index][usize::from(self.is_partial)].checked_sub(1) {
            None => self.resume_at(node, None),
            Some(number) => match &self.tables.entries[number as usize] {
                entry if entry.function == self.function => self.starts[entry.number as usize],
                _ => self.cold_block(|this| this.return_number(GO_TO_ENTRY | number)),
            },
        }
    }

    /// Ends the strip, and passes over the node if its guard lets no lane through. Returns the lanes that it does.
    fn skip_unless_active(&mut self, strip: Strip, node: Node) -> Option<Value> {
        self.end_strip(strip, node, false);
        self.variables.instr(node).guard?;
        let mut strip = self.begin_strip(node);
        let mask = self.active_lanes(&mut strip, node);
        self.end_strip(strip, node, false);
        let skip = self.new_block();
        self.within(skip, |this| {
            this.count_on_clock(1);
            let next = this.target(node.next());
            this.cursor.ins().jump(next, &[]);
        });
        self.require(mask, skip);
        Some(mask)
    }

    fn branch(&mut self, strip: Strip, node: Node, target: Node) {
        if let Some(mask) = self.skip_unless_active(strip, node) {
            let lanes = self.group_lanes();
            let stays_together = self.cursor.ins().icmp(IntCC::Equal, mask, lanes);
            let divide = self.cold_block(|this| this.leave(node, ExitKind::Control, None));
            self.require(stays_together, divide);
        }
        if self.variables.flow.closes_loop(node.at, target.at) {
            let leave = self.resume_at(node, None);
            let has_polled = self.field(I8, offset_of!(State, has_polled));
            let is_working = self.cursor.ins().icmp_imm_u(IntCC::Equal, has_polled, 0);
            self.require(is_working, leave);
            let rest = self.fuel_after(1, leave);
            self.store(rest, self.state, offset_of!(State, fuel));
        }
        self.count_on_clock(1);
        let target = self.target(target);
        self.cursor.ins().jump(target, &[]);
    }

    /// The fuel that is left after spending some. The interpreter spends the last of it.
    pub fn fuel_after(&mut self, cost: u32, leave: Block) -> Value {
        let fuel = self.field(I32, offset_of!(State, fuel));
        let rest = self.plus(fuel, -i64::from(cost));
        let has_fuel = self.cursor.ins().icmp_imm_s(IntCC::SignedGreaterThan, rest, 0);
        self.require(has_fuel, leave);
        rest
    }

    fn hand_over(&mut self, mut strip: Strip, node: Node) {
        strip.is_last = self.variables.flow.ends_threads(node);
        self.skip_unless_active(strip, node);
        let is_quiet = match &self.variables.instr(node).op {
            Op::Return | Op::Exit | Op::Call(_) => true,
            Op::Barrier(barrier) => barrier.reduction.is_none() && !self.options.is_observed(),
            _ => false,
        };
        self.leave(node, if is_quiet { ExitKind::Control } else { ExitKind::Resume }, None);
    }
}
