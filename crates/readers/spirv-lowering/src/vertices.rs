//! Lowers what comes before and after a vertex shader: fetching its attributes, and handing on its outputs.

use crate::emit::{ZERO, float, with_sign};
use crate::function::Lowering;
use std::mem::offset_of;
use warpstep_agent_protocol::vulkan::{DrawArguments, PUSH_CONSTANT_BYTES, TEXEL_BYTES, THREADS, VertexPosition};
use warpstep_ir::Operation::*;
use warpstep_ir::Src::Constant;
use warpstep_ir::Type::{self, *};
use warpstep_ir::outcome::{EQUAL, GREATER};
use warpstep_ir::{Address, MemoryOrder, Op, Space, SpecialRegister, Src};
use warpstep_spirv::{BuiltIn, InterfaceSlot, SlotKind};

/// The type in which a number passes between stages, which always has 32 bits.
pub fn word_type(ty: Type) -> Type {
    if ty.is_float() { F32 } else { with_sign(U32, ty.is_signed()) }
}

pub fn private(address: u64) -> Address {
    Address::at(Space::Local, Constant(address))
}

impl<'a> Lowering<'a, '_> {
    pub fn read(&mut self, ty: Type, address: Address, offset: usize) -> Src {
        self.load_scalar(ty, address.plus(offset as u64), MemoryOrder::default())
    }

    pub fn write(&mut self, ty: Type, address: Address, offset: usize, value: Src) {
        self.store_scalar(ty, address.plus(offset as u64), value, MemoryOrder::default())
    }

    /// Reads at an offset in the [`DrawArguments`].
    pub fn draw_argument(&mut self, ty: Type, offset: usize) -> Src {
        self.read(ty, Address::at(Space::Parameter, Constant(PUSH_CONSTANT_BYTES)), offset)
    }

    /// Returns an element of the array whose address is at an offset in the [`DrawArguments`].
    pub fn draw_element(&mut self, array: usize, index: Src, size: usize) -> Address {
        let start = Address::at(Space::Global, self.draw_argument(U64, array));
        let index = self.convert(U32, S64, index);
        self.indexed(start, index, size as u64)
    }

    pub fn thread_number(&mut self) -> Src {
        let [block, thread] = [SpecialRegister::Block(0), SpecialRegister::Thread(0)].map(|it| self.special(it));
        self.apply(MultiplyAdd, U32, &[block, Constant(THREADS.into()), thread])
    }

    /// Ends the threads that only fill up the last block, and returns the number of each other one.
    pub fn leave_if_spare(&mut self) -> Src {
        let (thread, count) = (self.thread_number(), self.draw_argument(U32, offset_of!(DrawArguments, threads)));
        let is_spare = self.compare(GREATER | EQUAL, U32, thread, count);
        self.push_if(is_spare, Op::Exit);
        thread
    }

    pub fn slots(&self, are_outputs: bool) -> impl Iterator<Item = InterfaceSlot> + use<'a> {
        self.shader.interface.iter().copied().filter(move |slot| slot.is_output == are_outputs)
    }

    pub fn set_slot(&mut self, slot: InterfaceSlot, word: Src) {
        let value = if slot.ty == Bool { word } else { self.convert(word_type(slot.ty), slot.ty, word) };
        self.write(slot.ty, private(slot.address), 0, value);
    }

    pub fn slot_word(&mut self, slot: InterfaceSlot) -> Src {
        let value = self.read(slot.ty, private(slot.address), 0);
        self.convert(slot.ty, word_type(slot.ty), value)
    }

    /// Returns where one vertex has the four words of a location.
    pub fn varying(&mut self, location: usize, vertex: Src) -> Address {
        let count = self.draw_argument(U32, offset_of!(DrawArguments, vertices));
        let index = self.apply(MultiplyAdd, U32, &[count, Constant(location as u64), vertex]);
        self.draw_element(offset_of!(DrawArguments, varyings), index, TEXEL_BYTES as usize)
    }

    pub fn begin_vertex(&mut self) {
        let thread = self.leave_if_spare();
        let [per_instance, base_vertex, base_instance, earlier, draw] = [
            offset_of!(DrawArguments, vertices_per_instance),
            offset_of!(DrawArguments, base_vertex),
            offset_of!(DrawArguments, base_instance),
            offset_of!(DrawArguments, earlier_instances),
            offset_of!(DrawArguments, draw_index),
        ]
        .map(|offset| self.draw_argument(U32, offset));
        let [instance, number] = [Divide, Remainder].map(|it| self.apply(it, U32, &[thread, per_instance]));
        let instance = self.apply(Add, U32, &[instance, earlier]);
        let index = self.draw_element(offset_of!(DrawArguments, indices), number, 4);
        let vertex = self.read(U32, index, 0);
        for slot in self.slots(false) {
            let value = match slot.kind {
                SlotKind::BuiltIn(BuiltIn::VertexIndex, _) => vertex,
                SlotKind::BuiltIn(BuiltIn::InstanceIndex, _) => self.apply(Add, U32, &[base_instance, instance]),
                SlotKind::BuiltIn(BuiltIn::BaseVertex, _) => base_vertex,
                SlotKind::BuiltIn(BuiltIn::BaseInstance, _) => base_instance,
                SlotKind::BuiltIn(BuiltIn::DrawIndex, _) => draw,
                SlotKind::BuiltIn(..) => ZERO,
                SlotKind::Located { location, component, .. } => {
                    let divisor = self.draw_argument(U32, offset_of!(DrawArguments, divisors) + 4 * location);
                    let is_shared = self.compare(GREATER, U32, divisor, ZERO);
                    let divisor = self.apply(Max, U32, &[divisor, Constant(1)]);
                    let steps = self.apply(Divide, U32, &[instance, divisor]);
                    let of_instance = self.apply(Add, U32, &[base_instance, steps]);
                    let element = self.select(U32, is_shared, of_instance, vertex);
                    let array = offset_of!(DrawArguments, attributes) + 8 * location;
                    let texel = self.draw_element(array, element, TEXEL_BYTES as usize);
                    self.read(word_type(slot.ty), texel, 4 * component)
                }
            };
            self.set_slot(slot, value);
        }
        // GLSL declares these whether or not the shader sets them.
        for slot in self.slots(true) {
            match slot.kind {
                SlotKind::BuiltIn(BuiltIn::PointSize, _) => self.set_slot(slot, float(F32, 1.0)),
                SlotKind::BuiltIn(BuiltIn::ClipDistance | BuiltIn::CullDistance, _) => self.set_slot(slot, ZERO),
                _ => {}
            }
        }
    }

    pub fn end_vertex(&mut self) {
        let thread = self.thread_number();
        let position = self.draw_element(offset_of!(DrawArguments, positions), thread, size_of::<VertexPosition>());
        for slot in self.slots(true) {
            let (address, offset) = match slot.kind {
                SlotKind::Located { location, component, .. } => (self.varying(location, thread), 4 * component),
                SlotKind::BuiltIn(which, index) => {
                    let start = match which {
                        BuiltIn::Position => offset_of!(VertexPosition, clip),
                        BuiltIn::PointSize => offset_of!(VertexPosition, point_size),
                        BuiltIn::ClipDistance => offset_of!(VertexPosition, clip_distances),
                        _ => offset_of!(VertexPosition, cull_distances),
                    };
                    (position, start + 4 * index)
                }
            };
            let word = self.slot_word(slot);
            self.write(word_type(slot.ty), address, offset, word);
        }
    }
}
