//! One chunk of lanes in the processor's vectors: reading it from rows, writing it back, and changing its width.

use super::strip::{Chunk, Operand, Strip, scalar_type};
use super::{Emitter, MEMORY};
use crate::LANES;
use crate::forms::Width;
use crate::state::State;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, I8X16, I32X4, I64X2};
use cranelift_codegen::ir::{Block, ConstantData, Endianness, InstBuilder, MemFlagsData, Type, Value};
use std::mem::offset_of;
use warpstep_ir::Reg;

pub const NARROW_ROW: usize = 4 * LANES;

/// A chunk of a register. A wide one takes two vectors, and the others have the same vector twice. A predicate has all
/// bits of a lane set or clear.
#[derive(Clone, Copy, PartialEq)]
pub struct Lanes {
    pub parts: [Value; 2],
    pub width: Width,
    /// These are results in single precision, whose NaNs have yet to be replaced by the GPU's only one. Arithmetic does not
    /// mind that.
    pub is_raw: bool,
}

impl Lanes {
    pub fn narrow(value: Value) -> Lanes {
        Lanes { parts: [value; 2], width: Width::Narrow, is_raw: false }
    }

    pub fn wide(parts: [Value; 2]) -> Lanes {
        Lanes { parts, width: Width::Wide, is_raw: false }
    }

    pub fn predicate(value: Value) -> Lanes {
        Lanes { width: Width::Predicate, ..Lanes::narrow(value) }
    }
}

pub fn vector_type(width: Width) -> Type {
    if width == Width::Wide { I64X2 } else { I32X4 }
}

impl Emitter<'_, '_> {
    pub fn cast(&mut self, value: Value, ty: Type) -> Value {
        let flags = MemFlagsData::new().with_endianness(Endianness::Little);
        if self.type_of(value) == ty { value } else { self.cursor.ins().bitcast(ty, flags, value) }
    }

    pub fn vector_of(&mut self, ty: Type, lane: impl Fn(u64) -> u64) -> Value {
        let size = ty.lane_type().bytes() as usize;
        let bytes: Vec<u8> =
            (0..ty.lane_count()).flat_map(|index| lane(index.into()).to_le_bytes().into_iter().take(size)).collect();
        let constant = self.cursor.func.dfg.constants.insert(ConstantData::from(bytes));
        self.cursor.ins().vconst(ty, constant)
    }

    /// A vector with these bits in each lane.
    pub fn repeated(&mut self, ty: Type, bits: u64) -> Value {
        self.vector_of(ty, |_| bits)
    }

    /// Picks four of the eight words of two vectors.
    pub fn pick(&mut self, [a, b]: [Value; 2], words: [u8; 4], ty: Type) -> Value {
        let bytes: Vec<u8> = words.into_iter().flat_map(|word| 4 * word..4 * word + 4).collect();
        let mask = self.cursor.func.dfg.immediates.push(ConstantData::from(bytes));
        let [a, b] = [a, b].map(|value| self.cast(value, I8X16));
        let picked = self.cursor.ins().shuffle(a, b, mask);
        self.cast(picked, ty)
    }

    /// The lanes' exact bits, as integers.
    pub fn bits(&mut self, lanes: Lanes) -> Lanes {
        let mut first = lanes.parts[0];
        if lanes.is_raw {
            let value = self.cast(first, F32X4);
            let is_nan = self.cursor.ins().fcmp(FloatCC::Unordered, value, value);
            let nan = self.repeated(I32X4, 0x7FFF_FFFF);
            let value = self.cast(value, I32X4);
            first = self.cursor.ins().bitselect(is_nan, nan, value);
        }
        let first = self.cast(first, vector_type(lanes.width));
        let second = if lanes.width == Width::Wide { self.cast(lanes.parts[1], I64X2) } else { first };
        Lanes { parts: [first, second], is_raw: false, ..lanes }
    }

    /// Makes lanes of some width from a function that gives each of their vectors.
    pub fn each_part(&mut self, width: Width, mut part: impl FnMut(&mut Self, usize) -> Value) -> Lanes {
        let first = part(self, 0);
        let second = if width == Width::Wide { part(self, 1) } else { first };
        Lanes { parts: [first, second], width, is_raw: false }
    }

    /// Applies a function to the exact bits.
    pub fn map(&mut self, lanes: Lanes, mut function: impl FnMut(&mut Self, Value) -> Value) -> Lanes {
        let lanes = self.bits(lanes);
        self.each_part(lanes.width, |this, part| function(this, lanes.parts[part]))
    }

    pub fn widen(&mut self, lanes: Lanes, is_signed: bool) -> Lanes {
        let value = self.bits(lanes).parts[0];
        Lanes::wide(match is_signed {
            true => [self.cursor.ins().swiden_low(value), self.cursor.ins().swiden_high(value)],
            false => [self.cursor.ins().uwiden_low(value), self.cursor.ins().uwiden_high(value)],
        })
    }

    /// The low or the high word of each wide lane.
    pub fn word_of(&mut self, lanes: Lanes, word: u8) -> Lanes {
        Lanes::narrow(self.pick(lanes.parts, [0, 2, 4, 6].map(|low| low + word), I32X4))
    }

    pub fn join_words(&mut self, low: Lanes, high: Lanes) -> Lanes {
        let words = [low, high].map(|lanes| self.bits(lanes).parts[0]);
        Lanes::wide([[0, 4, 1, 5], [2, 6, 3, 7]].map(|order| self.pick(words, order, I64X2)))
    }

    /// Extends the bits of a type that is smaller than a word, by sign if it has one.
    pub fn extend(&mut self, lanes: Lanes, ty: warpstep_ir::Type) -> Lanes {
        self.map(lanes, |this, value| match 32i64 - i64::from(ty.bits()) {
            ..=0 => value,
            spare if ty.is_signed() => {
                let raised = this.cursor.ins().ishl_imm_u(value, spare);
                this.cursor.ins().sshr_imm_u(raised, spare)
            }
            spare => {
                let mask = this.repeated(I32X4, u64::from(u32::MAX >> spare));
                this.cursor.ins().band(value, mask)
            }
        })
    }

    pub fn select(&mut self, mask: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes {
        let is_raw = chosen.is_raw && otherwise.is_raw;
        let [chosen, otherwise] =
            [chosen, otherwise].map(|lanes| self.bits(Lanes { is_raw: lanes.is_raw && !is_raw, ..lanes }));
        let mask = if chosen.width == Width::Wide { self.join_words(mask, mask) } else { mask };
        let pick = |this: &mut Self, part: usize| {
            this.cursor.ins().bitselect(mask.parts[part], chosen.parts[part], otherwise.parts[part])
        };
        Lanes { is_raw, ..self.each_part(chosen.width, pick) }
    }

    /// An operand's value in the loop's chunk.
    pub fn spread(&mut self, strip: &Strip, operand: Operand, width: Width) -> Lanes {
        let ty = vector_type(width);
        let (base, stride) = match operand {
            Operand::Vector(lanes) => return lanes,
            Operand::Mask(mask) => return self.spread_mask([strip.preheader, strip.body], strip.chunk, mask),
            Operand::Constant(bits) => {
                let bits = if width == Width::Predicate { (bits & 1).wrapping_neg() } else { bits };
                return Lanes {
                    parts: [self.within(strip.body, |this| this.repeated(ty, bits)); 2],
                    width,
                    is_raw: false,
                };
            }
            Operand::Scalar { base, stride } => (self.resized(base, scalar_type(width)), stride),
        };
        let same = self.within(strip.preheader, |this| this.cursor.ins().splat(ty, base));
        self.within(strip.body, |this| match (stride, width) {
            (0, _) => Lanes { parts: [same; 2], width, is_raw: false },
            (_, Width::Wide) => {
                let first_lane = this.cursor.ins().ushr_imm_u(strip.offset, 2);
                let step = this.times(first_lane, stride);
                let first = this.cursor.ins().iadd(base, step);
                let first = this.cursor.ins().splat(ty, first);
                this.each_part(width, |this, part| {
                    let steps = this.vector_of(ty, |lane| (2 * part as u64 + lane).wrapping_mul(stride as u64));
                    this.cursor.ins().iadd(first, steps)
                })
            }
            _ => {
                let mut steps = this.load(ty, strip.chunk.state, offset_of!(State, lane_numbers));
                if stride != 1 {
                    let stride = this.repeated(ty, stride as u64);
                    steps = this.cursor.ins().imul(steps, stride);
                }
                Lanes::narrow(this.cursor.ins().iadd(same, steps))
            }
        })
    }

    pub fn spread_mask(&mut self, [preheader, body]: [Block; 2], chunk: Chunk, mask: Value) -> Lanes {
        let all = self.within(preheader, |this| this.cursor.ins().splat(I32X4, mask));
        self.within(body, |this| {
            let bits = this.load(I32X4, chunk.state, offset_of!(State, lane_bits));
            let own = this.cursor.ins().band(all, bits);
            Lanes::predicate(this.cursor.ins().icmp(IntCC::Equal, own, bits))
        })
    }

    fn place_of(chunk: Chunk, row: Reg) -> (Value, usize) {
        match row {
            Reg::Wide(row) => (chunk.wide, row as usize * 2 * NARROW_ROW),
            Reg::Narrow(row) => (chunk.narrow, row as usize * NARROW_ROW),
            Reg::Predicate(_) => unreachable!("a predicate is stored as a mask"),
        }
    }

    pub fn read_row(&mut self, chunk: Chunk, row: Reg) -> Lanes {
        let (base, offset) = Self::place_of(chunk, row);
        self.read_lanes(base, offset, Width::of(row))
    }

    pub fn write_row(&mut self, chunk: Chunk, row: Reg, lanes: Lanes) {
        let (base, offset) = Self::place_of(chunk, row);
        self.write_lanes(chunk, base, offset, lanes);
    }

    pub fn read_lanes(&mut self, base: Value, offset: usize, width: Width) -> Lanes {
        self.each_part(width, |this, part| this.load(vector_type(width), base, offset + 16 * part))
    }

    /// Writes the group's lanes of a row of the warp.
    pub fn write_lanes(&mut self, chunk: Chunk, base: Value, offset: usize, mut lanes: Lanes) {
        lanes = self.bits(lanes);
        if let Some(active) = chunk.active {
            let old = self.read_lanes(base, offset, lanes.width);
            lanes = self.select(active, lanes, old);
        }
        self.each_part(lanes.width, |this, part| {
            this.cursor.ins().store(MEMORY, lanes.parts[part], base, (offset + 16 * part) as i32);
            base
        });
    }
}
