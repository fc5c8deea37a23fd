//! Lowers variables, pointers, loads and stores.

use crate::emit::{ZERO, with_sign};
use crate::function::{Lowering, Scalars, Value};
use crate::shared_variables;
use std::sync::Arc;
use warpstep_agent_protocol::vulkan::DESCRIPTOR_BYTES;
use warpstep_ir::Operation::*;
use warpstep_ir::Src::Constant;
use warpstep_ir::Type::{self, *};
use warpstep_ir::{Address, Base, MemoryAccess, MemoryOrder, Op, Slot, Space, Src, Strength, outcome};
use warpstep_spirv::{DataType, GlobalPlace, Id, Instruction, Opcode, Result, Shape, malformed, unsupported};

/// This is the first bit of a load's or a store's memory operands.
const VOLATILE: u32 = 1;

#[derive(Clone)]
pub struct Pointer {
    pub target: Arc<DataType>,
    pub place: Place,
}

#[derive(Clone)]
pub enum Place {
    Memory(Address),
    /// A part of the variable that has this slot in the frame, at this offset within it.
    Variable(Slot, u64),
    /// A whole buffer, by the address of its descriptor among the arguments.
    Buffer(Address),
    /// An array of descriptors, by the address of the first and their number.
    Descriptors(Address, u32),
    /// A built-in variable, by its value.
    Registers(Scalars),
}

pub fn in_frame(offset: u64) -> Address {
    Address { space: Space::Local, base: Base::Frame, offset }
}

/// The value of an image or a sampler is its descriptor itself.
fn descriptor(ty: &DataType, address: Address) -> Place {
    if matches!(ty.shape, Shape::Struct(_)) { Place::Buffer(address) } else { Place::Memory(address) }
}

impl Lowering<'_, '_> {
    pub fn pointer(&mut self, id: Id) -> Result<Pointer> {
        match self.value(id)? {
            Value::Pointer(pointer) => Ok(pointer),
            Value::Scalars(scalars) => match (self.shader.pointee(self.shader.type_of(id)?), &scalars[..]) {
                (Some((target, _)), &[address]) => {
                    Ok(Pointer { target: target.clone(), place: Place::Memory(Address::at(Space::Global, address)) })
                }
                _ => malformed(format!("%{id} is not a pointer")),
            },
        }
    }

    pub fn global(&mut self, id: Id) -> Result<Pointer> {
        let Some(global) = self.shader.globals.iter().find(|global| global.id == id) else {
            return self.shader.type_of(id)?.layout().and(unsupported(format!("a value %{id} that is not known here")));
        };
        let at = |space, offset| Address::at(space, Constant(offset));
        let place = match &global.place {
            &GlobalPlace::Private(offset) => Place::Memory(at(Space::Local, offset)),
            GlobalPlace::Shared => {
                let index = shared_variables(self.shader).take_while(|other| other.id != id).count();
                Place::Memory(at(Space::Shared, self.program.shared_address(index)))
            }
            GlobalPlace::PushConstants => Place::Memory(at(Space::Parameter, 0)),
            &GlobalPlace::Descriptor(offset, None) => descriptor(&global.ty, at(Space::Parameter, offset)),
            &GlobalPlace::Descriptor(offset, Some(count)) => Place::Descriptors(at(Space::Parameter, offset), count),
            &GlobalPlace::BuiltIn(which) => Place::Registers(self.builtin(which)?),
            GlobalPlace::Unsupported(what) => return unsupported(what),
        };
        Ok(Pointer { target: global.ty.clone(), place })
    }

    /// Gives private and shared variables their first values.
    pub fn initialise_globals(&mut self) -> Result {
        for global in &self.shader.globals {
            let Some(initializer) = global.initializer else { continue };
            let (pointer, values) = (self.global(global.id)?, self.scalars(initializer)?);
            if global.place != GlobalPlace::Shared {
                self.store(&pointer, &values, MemoryOrder::default())?;
                continue;
            }
            let index = self.local_index();
            let is_first = self.apply(Compare(outcome::EQUAL), U32, &[index, ZERO]);
            self.when(is_first, |this| this.store(&pointer, &values, MemoryOrder::default()))?;
            self.shared_barrier();
        }
        Ok(())
    }

    pub fn variable(&mut self, instruction: &Instruction) -> Result<Pointer> {
        let Shape::Pointer(_, target) = &self.result_type(instruction)?.shape else {
            return malformed("a variable is no pointer");
        };
        let slot = self.slot(target.size)?;
        let routine = &mut self.builder.routine;
        routine.locals.push(slot);
        routine.local_bytes += slot.size;
        routine.frame_variables.insert(format!("%{}", instruction.result), slot);
        let pointer = Pointer { target: target.clone(), place: Place::Variable(slot, 0) };
        if let [initializer] = *instruction.rest(1) {
            let values = self.scalars(initializer)?;
            self.store(&pointer, &values, MemoryOrder::default())?;
        }
        Ok(pointer)
    }

    pub fn address(&mut self, place: &Place) -> Result<Address> {
        match *place {
            Place::Memory(address) => Ok(address),
            Place::Variable(slot, offset) => Ok(in_frame(u64::from(slot.offset) + offset)),
            Place::Buffer(descriptor) => {
                Ok(Address::at(Space::Global, self.load_scalar(U64, descriptor, MemoryOrder::default())))
            }
            _ => unsupported("the address of a built-in variable or of an array of descriptors"),
        }
    }

    /// Returns an address whose base is a register or nothing, and so can be computed with.
    pub fn plain_address(&mut self, place: &Place) -> Result<Address> {
        let &Place::Variable(slot, offset) = place else { return self.address(place) };
        // The checker knows a variable's bounds by this addition.
        let start = self.apply(Add, U64, &[Src::Reg(self.frame), Constant(slot.offset.into())]);
        Ok(Address::at(Space::Local, start).plus(offset))
    }

    pub fn address_value(&mut self, place: &Place) -> Result<Src> {
        let address = self.plain_address(place)?;
        let offset = Constant(address.offset);
        Ok(address.register().map_or(offset, |base| self.apply(Add, U64, &[Src::Reg(base), offset])))
    }

    /// Lowers `OpPtrAccessChain`, whose first index counts whole targets.
    pub fn element_chain(&mut self, instruction: &Instruction) -> Result<Pointer> {
        let [base, element] = instruction.words()?;
        let Some((_, stride)) = self.shader.pointee(self.shader.type_of(base)?) else {
            return unsupported("a pointer that is chosen as it runs");
        };
        let Pointer { target, place } = self.pointer(base)?;
        let (address, index) = (self.plain_address(&place)?, self.scalar(element)?);
        let index = self.convert(with_sign(self.shader.type_of(element)?.scalar()?, true), S64, index);
        let first = Pointer { target, place: Place::Memory(self.indexed(address, index, stride)) };
        instruction.rest(2).iter().try_fold(first, |pointer, &index| self.part_of(pointer, index))
    }

    pub fn indexed(&mut self, address: Address, index: Src, stride: u64) -> Address {
        if let Constant(index) = index {
            return address.plus(index.wrapping_mul(stride));
        }
        let offset = self.apply(Multiply, S64, &[index, Constant(stride)]);
        let sum = address.register().map_or(offset, |base| self.apply(Add, U64, &[Src::Reg(base), offset]));
        Address::at(address.space, sum).plus(address.offset)
    }

    pub fn access_chain(&mut self, instruction: &Instruction) -> Result<Pointer> {
        let [base] = instruction.words()?;
        let base = self.pointer(base)?;
        instruction.rest(1).iter().try_fold(base, |pointer, &index| self.part_of(pointer, index))
    }

    fn part_of(&mut self, Pointer { target, place }: Pointer, id: Id) -> Result<Pointer> {
        let (value, ty) = (self.scalar(id)?, self.shader.type_of(id)?.scalar()?);
        let Shape::Sequence { element, length, stride, .. } = &target.shape else {
            let (member, offset, _) = target.part(self.shader.scalar_constant(id)?)?;
            let place = match place {
                Place::Variable(slot, start) => Place::Variable(slot, start + offset),
                _ => Place::Memory(self.address(&place)?.plus(offset)),
            };
            return Ok(Pointer { target: member.clone(), place });
        };
        // An index has a sign, whatever its type says.
        let index = self.convert(with_sign(ty, true), S64, value);
        let place = match (place, index) {
            (Place::Registers(components), _) => Place::Registers(vec![self.component(U32, &components, ty, value)]),
            (Place::Descriptors(first, count), _) => {
                // An index out of range is led past the end of the arguments, where it faults.
                let is_inside = self.apply(Compare(outcome::LESS), U64, &[index, Constant(count.into())]);
                let past = Constant(self.shader.settings.argument_bytes() / DESCRIPTOR_BYTES);
                let index = self.select(U64, is_inside, index, past);
                descriptor(element, self.indexed(first, index, DESCRIPTOR_BYTES))
            }
            (Place::Variable(slot, start), Constant(index)) if index < *length => {
                Place::Variable(slot, start + index * stride)
            }
            (place, _) => {
                let address = self.plain_address(&place)?;
                Place::Memory(self.indexed(address, index, *stride))
            }
        };
        Ok(Pointer { target: element.clone(), place })
    }

    pub fn load_scalar(&mut self, ty: Type, address: Address, order: MemoryOrder) -> Src {
        let stored = stored_type(ty);
        let to = self.builder.register(stored.bits());
        self.push(Op::Load(Box::new(MemoryAccess { address, ty: stored, values: vec![Some(to)], order })));
        let differs = Compare(outcome::LESS | outcome::GREATER);
        if ty == Bool { self.apply(differs, U32, &[Src::Reg(to), ZERO]) } else { Src::Reg(to) }
    }

    pub fn store_scalar(&mut self, ty: Type, address: Address, value: Src, order: MemoryOrder) {
        let value =
            if ty == Bool && value.register().is_some() { self.select(U32, value, Constant(1), ZERO) } else { value };
        self.push(Op::Store(Box::new(MemoryAccess { address, ty: stored_type(ty), values: vec![value], order })));
    }

    pub fn load(&mut self, pointer: &Pointer, order: MemoryOrder) -> Result<Scalars> {
        if let Place::Registers(components) = &pointer.place {
            return Ok(components.clone());
        }
        let (layout, address) = (pointer.target.layout()?, self.address(&pointer.place)?);
        Ok(layout.into_iter().map(|(ty, offset)| self.load_scalar(ty, address.plus(offset), order)).collect())
    }

    pub fn store(&mut self, pointer: &Pointer, values: &[Src], order: MemoryOrder) -> Result {
        let (layout, address) = (pointer.target.layout()?, self.address(&pointer.place)?);
        if layout.len() != values.len() {
            return malformed("a value does not fit the place where it is stored");
        }
        self.unless_helper(address.space, |this| {
            for ((ty, offset), &value) in layout.into_iter().zip(values) {
                this.store_scalar(ty, address.plus(offset), value, order);
            }
        });
        Ok(())
    }

    pub fn memory(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Option<Scalars>> {
        let order = |operand: usize| {
            let is_volatile = instruction.operands.get(operand).is_some_and(|flags| flags & VOLATILE != 0);
            MemoryOrder {
                strength: if is_volatile { Strength::Volatile } else { Strength::Weak },
                ..Default::default()
            }
        };
        Ok(Some(match opcode {
            Opcode::Load => {
                let pointer = self.pointer(instruction.words::<1>()?[0])?;
                self.load(&pointer, order(1))?
            }
            Opcode::Store | Opcode::CopyMemory => {
                let [to, from] = instruction.words()?;
                let values = match self.value(from)? {
                    Value::Pointer(source) if opcode == Opcode::CopyMemory => self.load(&source, order(2))?,
                    _ => self.scalars(from)?,
                };
                let pointer = self.pointer(to)?;
                self.store(&pointer, &values, order(2)).map(|()| Vec::new())?
            }
            Opcode::ArrayLength => vec![self.array_length(instruction.words()?)?],
            _ => return Ok(None),
        }))
    }

    fn array_length(&mut self, [block, member]: [u32; 2]) -> Result<Src> {
        let Pointer { target, place } = self.pointer(block)?;
        let (array, offset, _) = target.part(member.into())?;
        let (Place::Buffer(descriptor), &Shape::Sequence { stride, .. }) = (place, &array.shape) else {
            return unsupported("the length of an array in a buffer that was passed to a function");
        };
        let size = self.load_scalar(U64, descriptor.plus(8), MemoryOrder::default());
        let end = self.apply(Max, U64, &[size, Constant(offset)]);
        let bytes = self.apply(Subtract, U64, &[end, Constant(offset)]);
        let length = self.apply(Divide, U64, &[bytes, Constant(stride)]);
        Ok(self.convert(U64, U32, length))
    }
}

fn stored_type(ty: Type) -> Type {
    match ty {
        Bool => U32,
        F16 => U16,
        _ => ty,
    }
}
