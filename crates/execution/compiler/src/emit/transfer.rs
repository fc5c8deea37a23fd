//! Moves a chunk of lanes between the processor's vectors and addresses that have been tested.

use super::lanes::{Lanes, vector_type};
use super::strip::{Operand, Strip, scalar_type};
use super::{Emitter, MEMORY};
use crate::calls::Node;
use crate::forms::Width;
use crate::state::{CHUNK, State};
use cranelift_codegen::ir::types::{I32, I32X4, I64};
use cranelift_codegen::ir::{self, InstBuilder, Value};
use std::mem::offset_of;
use warpstep_ir::{Op, Src, Type};

/// Where each lane of a chunk loads or stores, as a pointer and an offset.
#[derive(Clone, Copy)]
pub struct Places {
    lanes: [(Value, i32); CHUNK],
    stride: Option<i32>,
}

impl Places {
    pub fn strided(first: Value, stride: i32) -> Places {
        Places { lanes: std::array::from_fn(|lane| (first, lane as i32 * stride)), stride: Some(stride) }
    }

    pub fn scattered(pointers: [Value; CHUNK]) -> Places {
        Places { lanes: pointers.map(|pointer| (pointer, 0)), stride: None }
    }

    pub fn plus(self, bytes: i32) -> Places {
        Places { lanes: self.lanes.map(|(pointer, offset)| (pointer, offset + bytes)), ..self }
    }
}

impl Emitter<'_, '_> {
    /// Emits the loop's part of a load, a store or an atomic addition. `mask` has the lanes that its guard lets through.
    pub fn transfer(&mut self, strip: &mut Strip, node: Node, places: Places, mask: Option<Value>) {
        let guard = mask.map(Operand::Mask);
        match &self.variables.instr(node).op {
            Op::Load(load) => {
                let elements = self.within(strip.body, |this| this.load_elements(places, load.ty, load.values.len()));
                for (to, mut lanes) in load.values.iter().zip(elements).filter_map(|(to, lanes)| Some(((*to)?, lanes)))
                {
                    if lanes.width != Width::of(to) {
                        lanes = self.within(strip.body, |this| this.widen(lanes, load.ty.is_signed()));
                    }
                    self.assign(strip, node, to, Operand::Vector(lanes), guard);
                }
            }
            Op::Store(store) => {
                let values: Vec<_> =
                    store.values.iter().map(|&value| self.stored_lanes(strip, node, value, store.ty)).collect();
                let places = self.places_for_writing(strip, places, mask);
                self.within(strip.body, |this| this.store_elements(places, store.ty, &values));
            }
            Op::Atomic(atomic) if let Src::Constant(term) = atomic.operands[0] => {
                let places = self.places_for_writing(strip, places, mask);
                let old = self.within(strip.body, |this| {
                    let old = places.lanes.map(|(pointer, offset)| {
                        let old = this.cursor.ins().load(I32, MEMORY, pointer, offset);
                        let new = this.plus(old, (term as i32).into());
                        this.cursor.ins().store(MEMORY, new, pointer, offset);
                        old
                    });
                    this.collect(&old)
                });
                atomic
                    .to
                    .into_iter()
                    .for_each(|to| self.assign(strip, node, to, Operand::Vector(Lanes::narrow(old)), guard));
            }
            _ => unreachable!("the host makes the other accesses"),
        }
    }

    /// The bits that a store of this type takes from an operand.
    pub fn stored_lanes(&mut self, strip: &mut Strip, node: Node, value: Src, ty: Type) -> Lanes {
        let width = if ty.size() == 8 { Width::Wide } else { Width::Narrow };
        let operand = self.operand(strip, node.context, value);
        let lanes = self.spread(strip, operand, width);
        self.within(strip.body, |this| if lanes.width == width { this.bits(lanes) } else { this.word_of(lanes, 0) })
    }

    /// Sends the idle lanes to a place of no importance, which is cheaper than branching around their stores.
    fn places_for_writing(&mut self, strip: &mut Strip, places: Places, mask: Option<Value>) -> Places {
        strip.has_effect = true;
        let Some(mask) = mask.or_else(|| self.is_partial.then(|| self.group_lanes())) else { return places };
        self.within(strip.body, |this| {
            let first_lane = this.cursor.ins().ushr_imm_u(strip.offset, 2);
            let bits = this.cursor.ins().ushr(mask, first_lane);
            let sink = this.plus(this.state, offset_of!(State, sink) as i64);
            Places::scattered(std::array::from_fn(|lane| {
                let (pointer, offset) = places.lanes[lane];
                let own = this.plus(pointer, offset.into());
                let is_active = this.cursor.ins().band_imm_u(bits, 1 << lane);
                this.cursor.ins().select(is_active, own, sink)
            }))
        })
    }

    /// Loads one value, and extends it to an integer type.
    pub fn load_element(&mut self, ty: Type, to: ir::Type, pointer: Value, offset: i32) -> Value {
        let builder = self.cursor.ins();
        match (ty.size(), ty.is_signed()) {
            (1, true) => builder.sload8(to, MEMORY, pointer, offset),
            (1, false) => builder.uload8(to, MEMORY, pointer, offset),
            (2, true) => builder.sload16(to, MEMORY, pointer, offset),
            (2, false) => builder.uload16(to, MEMORY, pointer, offset),
            (4, true) if to == I64 => builder.sload32(MEMORY, pointer, offset),
            (4, false) if to == I64 => builder.uload32(MEMORY, pointer, offset),
            _ => builder.load(to, MEMORY, pointer, offset),
        }
    }

    /// Makes a vector of scalars.
    fn collect(&mut self, scalars: &[Value]) -> Value {
        let ty = vector_type(if scalars.len() == CHUNK { Width::Narrow } else { Width::Wide });
        let first = self.cursor.ins().scalar_to_vector(ty, scalars[0]);
        scalars
            .iter()
            .zip(0..)
            .skip(1)
            .fold(first, |vector, (&scalar, lane)| self.cursor.ins().insertlane(vector, scalar, lane))
    }

    fn transpose(&mut self, [a, b, c, d]: [Value; 4]) -> [Value; 4] {
        let [low, high] =
            [[0, 4, 1, 5], [2, 6, 3, 7]].map(|order| [[a, b], [c, d]].map(|pair| self.pick(pair, order, I32X4)));
        [(low, 0), (low, 2), (high, 0), (high, 2)]
            .map(|(pair, first)| self.pick(pair, [0, 1, 4, 5].map(|word| word + first), I32X4))
    }

    fn load_elements(&mut self, places: Places, ty: Type, count: usize) -> Vec<Lanes> {
        let size = ty.size() as i32;
        if (size, count) == (4, 4) && places.stride != Some(0) {
            let by_lane = places.lanes.map(|(pointer, offset)| self.cursor.ins().load(I32X4, MEMORY, pointer, offset));
            return self.transpose(by_lane).map(Lanes::narrow).into();
        }
        let width = if size == 8 { Width::Wide } else { Width::Narrow };
        let per_part = if size == 8 { CHUNK / 2 } else { CHUNK };
        let element = |index: i32| {
            let places = places.plus(index * size);
            self.each_part(width, |this, part| {
                let lanes = &places.lanes[part * per_part..][..per_part];
                let (pointer, offset) = lanes[0];
                match (places.stride, size) {
                    (Some(0), _) => {
                        let value = this.load_element(ty, scalar_type(width), pointer, offset);
                        this.cursor.ins().splat(vector_type(width), value)
                    }
                    (Some(2), 2) if ty.is_signed() => this.cursor.ins().sload16x4(MEMORY, pointer, offset),
                    (Some(2), 2) => this.cursor.ins().uload16x4(MEMORY, pointer, offset),
                    (Some(4), 4) | (Some(8), 8) => this.cursor.ins().load(vector_type(width), MEMORY, pointer, offset),
                    _ => {
                        let first = this.load_element(ty, scalar_type(width), pointer, offset);
                        let mut vector = this.cursor.ins().scalar_to_vector(vector_type(width), first);
                        // Each load comes just before its insertion, so that the two become one instruction.
                        for (&(pointer, offset), lane) in lanes.iter().zip(0..).skip(1) {
                            let value = this.load_element(ty, scalar_type(width), pointer, offset);
                            vector = this.cursor.ins().insertlane(vector, value, lane);
                        }
                        vector
                    }
                }
            })
        };
        (0..count as i32).map(element).collect()
    }

    fn store_elements(&mut self, places: Places, ty: Type, values: &[Lanes]) {
        let size = ty.size() as i32;
        if let (4, &[a, b, c, d]) = (size, values) {
            let by_lane = self.transpose([a, b, c, d].map(|lanes| lanes.parts[0]));
            for (value, (pointer, offset)) in by_lane.into_iter().zip(places.lanes) {
                self.cursor.ins().store(MEMORY, value, pointer, offset);
            }
            return;
        }
        let per_part = if size == 8 { CHUNK / 2 } else { CHUNK };
        for (lanes, index) in values.iter().zip(0..) {
            let places = places.plus(index * size);
            let is_adjacent = size >= 4 && places.stride == Some(size);
            for lane in (0..CHUNK).step_by(if is_adjacent { per_part } else { 1 }) {
                let (pointer, offset) = places.lanes[lane];
                let part = lanes.parts[lane / per_part];
                let value =
                    if is_adjacent { part } else { self.cursor.ins().extractlane(part, (lane % per_part) as u8) };
                match size {
                    1 => self.cursor.ins().istore8(MEMORY, value, pointer, offset),
                    2 => self.cursor.ins().istore16(MEMORY, value, pointer, offset),
                    _ => self.cursor.ins().store(MEMORY, value, pointer, offset),
                };
            }
        }
    }
}
