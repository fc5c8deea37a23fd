//! Accesses to local memory at one address for all lanes, which is one row of the stack.
//!
//! Every store is made, since a program may read what an earlier function has left there. A strip also remembers what it
//! has stored, so an argument reaches its function in the processor's registers, and keeps its shape.

use super::Emitter;
use super::lanes::{Lanes, NARROW_ROW};
use super::strip::{NeedsNewStrip, Operand, Strip, scalar_type};
use crate::Shape;
use crate::calls::Node;
use crate::forms::Width;
use crate::state::{Service, State};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use std::collections::BTreeMap;
use std::mem::offset_of;
use warpstep_ir::{Address, Op, Reg, Space, Src, Type, window};

pub const STACK_KIND: usize = 3;

#[derive(Default)]
pub struct StackUse {
    /// The values that the strip has stored, by their address.
    known: BTreeMap<u32, (Width, Operand)>,
    /// The rows that it has stored to, and for those that are not fixed, their addresses.
    fixed_rows: Vec<u32>,
    pub other_addresses: Vec<Value>,
}

/// A local address.
#[derive(Clone, Copy)]
pub enum StackPlace {
    Fixed(u32),
    Computed(Value),
}

fn size_of_width(width: Width) -> u32 {
    if width == Width::Wide { 8 } else { 4 }
}

impl Emitter<'_, '_> {
    pub fn access_stack(&mut self, strip: &mut Strip, node: Node) -> Result<(), NeedsNewStrip> {
        let op = &self.variables.instr(node).op;
        let place = self.stack_place(strip, node, op.address().expect("this is an access"), op.access_size());
        match op {
            Op::Load(load) => {
                let mut results = Vec::new();
                for (index, to) in (0..).zip(&load.values).filter_map(|(index, to)| Some((index, (*to)?))) {
                    let place = self.stack_plus(place, index * load.ty.size());
                    let value = match self.variables.shape(node.context, Src::Reg(to)).stride() {
                        Some(stride) => self.load_scalar(strip, node, place, Width::of(to), stride)?,
                        None => Operand::Vector(self.load_lanes(strip, place, load.ty, Width::of(to))),
                    };
                    results.push((to, value));
                }
                results.into_iter().for_each(|(to, value)| self.assign(strip, node, to, value, None));
            }
            Op::Store(store) => {
                let width = Width::of_type(store.ty);
                for (index, &value) in (0..).zip(&store.values) {
                    let operand = match self.operand(strip, node.context, value) {
                        Operand::Vector(_) => Operand::Vector(self.stored_lanes(strip, node, value, store.ty)),
                        scalar => scalar,
                    };
                    let place = self.stack_plus(place, index * store.ty.size());
                    self.store_on_stack(strip, place, width, operand);
                }
            }
            _ => unreachable!("the host makes the other accesses"),
        }
        Ok(())
    }

    fn stack_place(&mut self, strip: &mut Strip, node: Node, address: Address, size: u32) -> StackPlace {
        let end = self.context(node.context).frame.end.stack;
        let is_narrow = matches!(address.register(), Some(Reg::Narrow(_)));
        let to_local = window(Space::Local).wrapping_neg();
        let base = match (self.variables.address_shape(node.context, address), address.register()) {
            (Shape::Constant(bits), _) => {
                let own = bits.wrapping_add(address.offset) & if is_narrow { u32::MAX.into() } else { u64::MAX };
                let local = own.wrapping_add(window(address.space)).wrapping_add(to_local);
                if local.saturating_add(size.into()) <= end.into() && local.is_multiple_of(size.into()) {
                    return StackPlace::Fixed(local as u32);
                }
                Operand::Constant(bits)
            }
            (_, base) => self.operand(strip, node.context, base.map_or(Src::Constant(0), Src::Reg)),
        };
        let generic = self.generic_address(base, address, is_narrow, 0);
        let local = self.plus(generic, to_local as i64);
        // Rotating moves the bits of a misaligned address to the top.
        let index = self.cursor.ins().rotr_imm_u(local, i64::from(size.ilog2()));
        let is_valid = self.cursor.ins().icmp_imm_u(IntCC::UnsignedLessThan, index, i64::from(end / size));
        self.guess(strip, node, is_valid);
        StackPlace::Computed(local)
    }

    fn stack_plus(&mut self, place: StackPlace, bytes: u32) -> StackPlace {
        match place {
            StackPlace::Fixed(address) => StackPlace::Fixed(address + bytes),
            StackPlace::Computed(address) => StackPlace::Computed(self.plus(address, bytes.into())),
        }
    }

    /// The row of a place, as a base and an offset, given where row 0 is.
    fn stack_row(&mut self, rows: Value, place: StackPlace) -> (Value, usize) {
        match place {
            StackPlace::Fixed(address) => (rows, address as usize / 4 * NARROW_ROW),
            StackPlace::Computed(address) => {
                let word = self.cursor.ins().band_imm_s(address, -4);
                let offset = self.times(word, NARROW_ROW as i64 / 4);
                (self.cursor.ins().iadd(rows, offset), 0)
            }
        }
    }

    /// The value that the strip has stored at an address, or else the row there.
    pub fn read_stack(&mut self, strip: &Strip, place: StackPlace, width: Width) -> Operand {
        if let StackPlace::Fixed(address) = place
            && let Some(&(_, operand)) = strip.stack.known.get(&address).filter(|(own, _)| *own == width)
        {
            return operand;
        }
        Operand::Vector(self.within(strip.body, |this| {
            let (base, offset) = this.stack_row(strip.chunk.stack, place);
            let low = this.read_lanes(base, offset, Width::Narrow);
            if width != Width::Wide {
                return low;
            }
            let high = this.read_lanes(base, offset + NARROW_ROW, Width::Narrow);
            this.join_words(low, high)
        }))
    }

    fn load_lanes(&mut self, strip: &Strip, place: StackPlace, ty: Type, to: Width) -> Lanes {
        let width = if ty.size() == 8 { Width::Wide } else { Width::Narrow };
        let word = if let StackPlace::Fixed(address) = place { StackPlace::Fixed(address & !3) } else { place };
        let operand = self.read_stack(strip, word, width);
        let mut lanes = self.spread(strip, operand, width);
        self.within(strip.body, |this| {
            if ty.size() < 4 {
                // The amount of a shift counts modulo the width.
                let amount = match place {
                    StackPlace::Fixed(address) => this.constant(I64, u64::from(address % 4 * 8)),
                    StackPlace::Computed(address) => this.times(address, 8),
                };
                lanes = this.map(lanes, |this, value| this.cursor.ins().ushr(value, amount));
                lanes = this.extend(lanes, ty);
            }
            if to == width { lanes } else { this.widen(lanes, ty.is_signed()) }
        })
    }

    /// Loads a value that is guessed to have a stride.
    fn load_scalar(
        &mut self,
        strip: &Strip,
        node: Node,
        place: StackPlace,
        width: Width,
        stride: i64,
    ) -> Result<Operand, NeedsNewStrip> {
        let ty = scalar_type(width);
        let operand = self.read_stack(strip, place, width);
        let base = match operand {
            Operand::Constant(_) if stride == 0 => self.base_of(operand, ty),
            Operand::Scalar { stride: own, .. } if own == stride => self.base_of(operand, ty),
            _ if strip.stack.may_have_stored(place, width) => return Err(NeedsNewStrip),
            _ => self.scalar_of_row(strip, node, place, width, stride),
        };
        Ok(Operand::Scalar { base, stride })
    }

    fn scalar_of_row(&mut self, strip: &Strip, node: Node, place: StackPlace, width: Width, stride: i64) -> Value {
        let row = match place {
            StackPlace::Fixed(address) => self.constant(I64, (address / 4).into()),
            StackPlace::Computed(address) => self.cursor.ins().ushr_imm_u(address, 2),
        };
        let [is_wide, step] = [u64::from(width == Width::Wide), stride as u64].map(|bits| self.constant(I64, bits));
        let has_stride = self.call(Service::HasStride, &[row, is_wide, step]);
        self.guess(strip, node, has_stride);

        let lanes = self.group_lanes();
        let lane = self.cursor.ins().ctz(lanes);
        let lane = self.resized(lane, I64);
        let rows = self.field(I64, offset_of!(State, stack));
        let lane_offset = self.times(lane, 4);
        let rows = self.cursor.ins().iadd(rows, lane_offset);
        let (base, offset) = self.stack_row(rows, place);
        let low = self.load(I32, base, offset);
        let mut value = self.resized(low, I64);
        if width == Width::Wide {
            let high = self.load(I32, base, offset + NARROW_ROW);
            let high = self.resized(high, I64);
            let high = self.cursor.ins().ishl_imm_u(high, 32);
            value = self.cursor.ins().bor(value, high);
        }
        let steps = self.times(lane, stride);
        let first = self.cursor.ins().isub(value, steps);
        self.resized(first, scalar_type(width))
    }

    pub fn store_on_stack(&mut self, strip: &mut Strip, place: StackPlace, width: Width, operand: Operand) {
        let lanes = self.spread(strip, operand, width);
        self.within(strip.body, |this| {
            let (base, offset) = this.stack_row(strip.chunk.stack, place);
            for word in 0..size_of_width(width) as u8 / 4 {
                let own = if width == Width::Wide { this.word_of(lanes, word) } else { lanes };
                this.write_lanes(strip.chunk, base, offset + usize::from(word) * NARROW_ROW, own);
            }
        });
        strip.has_effect = true;
        let size = size_of_width(width);
        match place {
            StackPlace::Fixed(address) => {
                strip
                    .stack
                    .known
                    .retain(|&other, &mut (own, _)| other + size_of_width(own) <= address || address + size <= other);
                strip.stack.known.insert(address, (width, operand));
                for row in address / 4..(address + size) / 4 {
                    strip.stack.fixed_rows.push(row);
                    strip.assigned.extend(self.options.tracks_stack().then_some(((STACK_KIND, row as usize), None)));
                }
            }
            StackPlace::Computed(address) => {
                strip.stack.known.clear();
                for word in (0..size).step_by(4) {
                    strip.stack.other_addresses.push(self.plus(address, word.into()));
                }
            }
        }
    }

    /// Copies an argument or a result, a whole number of words.
    pub fn copy_on_stack(&mut self, strip: &mut Strip, to: u32, from: u32, size: u32) {
        let mut done = 0;
        while done < size {
            let known = strip.stack.known.get(&(from + done)).map(|&(width, _)| width);
            let width =
                known.filter(|&width| done + size_of_width(width) <= size.next_multiple_of(4)).unwrap_or(Width::Narrow);
            let operand = self.read_stack(strip, StackPlace::Fixed(from + done), width);
            self.store_on_stack(strip, StackPlace::Fixed(to + done), width, operand);
            done += size_of_width(width);
        }
    }
}

impl StackUse {
    fn may_have_stored(&self, place: StackPlace, width: Width) -> bool {
        let is_stored = |row: u32| match place {
            StackPlace::Fixed(address) => (address / 4..(address + size_of_width(width)) / 4).contains(&row),
            StackPlace::Computed(_) => true,
        };
        !self.other_addresses.is_empty() || self.fixed_rows.iter().copied().any(is_stored)
    }
}
