//! Reads and assigns values. An [`Object`] is a type and a place, as in C++, and a [`ValueReader`] reads it in one thread.

use crate::error::{Error, Result, invalid};
use crate::library::{self, View};
use crate::location::{Storage, VariableLocation};
use crate::number_value::{NumberValue, mask};
use crate::types::{BitField, MAX_NESTING, Member, NumberKind, NumberType, Type};
use crate::variable::SourceVariable;
use std::sync::Arc;
use warpstep_gpu_interface::{Activation, Inspect, PastValueType, Space, Unavailable};

/// A kernel's parameters take less room than this.
const MAX_PARAMETER_BYTES: u64 = 32 << 10;

#[derive(Debug, Clone)]
pub struct Object {
    pub ty: Type,
    pub(crate) place: ValuePlace,
}

#[derive(Debug, Clone)]
pub(crate) enum ValuePlace {
    Memory(u64),
    BitField(u64, BitField),
    Register(Arc<str>),
    /// A value that is stored nowhere, such as the result of arithmetic.
    Bits(u128),
    /// The same for a value of any size, such as a structure that a call has returned.
    Bytes(Arc<[u8]>),
    /// A value that has no bytes, such as a slice of a tensor.
    View(Arc<View>),
}

/// The children that an object has when a user expands it.
pub enum ObjectChildren {
    Elements(u64),
    /// A pointer has one child, which is what it points to.
    Target,
    Members(Vec<String>),
}

/// A change that an assignment asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum AssignmentWrite {
    Memory(u64, Vec<u8>),
    Register(Arc<str>, u64),
}

/// The program as it is seen from a stop in host code.
pub trait HostStop {
    fn read(&self, address: u64, bytes: &mut [u8]) -> std::result::Result<(), Unavailable>;
    /// Finds a variable of the host's frame, or a global variable of the device. Returns `None` if there is none of
    /// that name.
    fn variable(&self, name: &str) -> Option<Result<Object>>;
}

/// Where values come from.
#[derive(Clone, Copy)]
pub enum ValueReader<'a> {
    Thread(&'a dyn Inspect, Activation),
    /// The host is stopped, so only global memory can be read.
    Host(&'a dyn HostStop),
    /// No thread is stopped, so only constants have values.
    Nothing,
    /// Only types matter: every read succeeds, with a value that means nothing.
    TypesOnly,
}

impl Object {
    pub(crate) fn bits(ty: Type, bits: impl Into<u128>) -> Object {
        Object { ty, place: ValuePlace::Bits(bits.into()) }
    }

    pub fn at(ty: Type, address: u64) -> Object {
        Object { ty, place: ValuePlace::Memory(address) }
    }

    pub(crate) fn number(number: NumberType, value: NumberValue) -> Object {
        Object::bits(Type::Number(number), value.encode(number))
    }

    pub fn of_shape(shape: PastValueType, bits: u64) -> Object {
        let kind = match shape {
            PastValueType::Bool => NumberKind::Bool,
            PastValueType::Signed(_) => NumberKind::Signed,
            PastValueType::Unsigned(_) => NumberKind::Unsigned,
            PastValueType::Float(_) => NumberKind::Float,
            PastValueType::BrainFloat => NumberKind::BrainFloat,
        };
        let number = NumberType::of(kind, shape.size() as u8).unwrap_or(NumberType::UNSIGNED_LONG);
        Object::bits(Type::Number(number), if shape == PastValueType::Bool { bits & 1 } else { bits })
    }

    /// Compares two states of an array of numbers. Returns the index of the first element that differs, and its two
    /// values.
    pub fn first_difference(&self, states: [&[u8]; 2]) -> Option<(usize, [Object; 2])> {
        let Type::Array(element, _) = self.ty.unqualified() else { return None };
        let size = usize::from(element.number()?.size);
        let index = states[0].iter().zip(states[1]).position(|(old, new)| old != new)? / size;
        let bits =
            |state: &[u8]| state[index * size..][..size].iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte));
        Some((index, states.map(|state| Object::bits(Type::clone(element), bits(state)))))
    }

    pub fn size(&self) -> u64 {
        self.ty.size()
    }

    /// Whether the value stays as it is when the thread moves on.
    pub(crate) fn is_detached(&self) -> bool {
        matches!(self.place, ValuePlace::Bits(_) | ValuePlace::Bytes(_))
    }

    pub fn children(&self, reader: ValueReader<'_>) -> ObjectChildren {
        library::view(self, reader)
            .ok()
            .flatten()
            .and_then(|view| view.children())
            .unwrap_or_else(|| self.raw_children())
    }

    fn raw_children(&self) -> ObjectChildren {
        fn names(ty: &Type, depth: usize) -> Vec<String> {
            // Damaged debug information can make a record its own base.
            let (Type::Record(record), ..MAX_NESTING) = (ty.unqualified(), depth) else { return Vec::new() };
            let own = |member: &Member| {
                if member.is_base || member.name.is_empty() {
                    names(&member.ty, depth + 1)
                } else {
                    vec![member.name.clone()]
                }
            };
            record.members().iter().flat_map(own).filter(|name| !name.starts_with("__vptr")).collect()
        }
        match self.ty.unqualified() {
            &Type::Array(_, length) => ObjectChildren::Elements(length),
            Type::Pointer(target)
                if target.size() > 0 && !matches!(target.unqualified(), Type::Void | Type::Function) =>
            {
                ObjectChildren::Target
            }
            ty => ObjectChildren::Members(names(ty, 0)),
        }
    }

    pub fn register(&self) -> Option<&str> {
        if let ValuePlace::Register(name) = &self.place { Some(name) } else { None }
    }

    pub fn address(&self) -> Option<u64> {
        if let ValuePlace::Memory(address) = self.place { Some(address) } else { None }
    }
}

impl<'a> ValueReader<'a> {
    /// Returns the thread to read from, or `None` when only types matter.
    pub(crate) fn thread(self) -> Result<Option<(&'a dyn Inspect, Activation)>> {
        match self {
            ValueReader::Thread(gpu, frame) => Ok(Some((gpu, frame))),
            ValueReader::TypesOnly => Ok(None),
            ValueReader::Host(_) => invalid("that needs a GPU thread, and a thread of the host is selected"),
            ValueReader::Nothing => {
                invalid("no GPU thread is stopped; set a breakpoint in a kernel and use `run` or `continue`")
            }
        }
    }

    pub(crate) fn variable(self, variable: &SourceVariable, is_declared: bool) -> Result<Object> {
        let ty = variable.ty.clone();
        let Some((gpu, frame)) = self.thread()? else { return Ok(Object::at(ty, 0)) };
        let storage = match &*variable.location {
            VariableLocation::Fixed(storage) => Some(storage),
            VariableLocation::Moving(moves, initial) => {
                let passed =
                    moves.iter().filter_map(|(waypoint, storage)| Some((gpu.last_passed(frame, *waypoint)?, storage)));
                passed.max_by_key(|&(time, _)| time).map(|(_, storage)| storage).or(initial.as_ref())
            }
        };
        self.read_storage(storage.filter(|_| is_declared).ok_or(Unavailable::Unassigned)?, ty, gpu, frame)
    }

    pub(crate) fn read_storage(
        self,
        storage: &Storage,
        ty: Type,
        gpu: &dyn Inspect,
        frame: Activation,
    ) -> Result<Object> {
        let place = match storage {
            Storage::Register(name) => ValuePlace::Register(name.clone()),
            Storage::Symbol(name, offset) => ValuePlace::Memory(gpu.address_of(frame, name)?.wrapping_add(*offset)),
            &Storage::At(space, address) => ValuePlace::Memory(gpu.to_generic(frame.lane, space, address)),
            Storage::Indirect(space, name, offset) => {
                let address = gpu.register(frame, name)?;
                // clang names no space for a kernel's parameter. No global address is as low as its offset.
                let is_parameter = *space == Space::Global
                    && address < MAX_PARAMETER_BYTES
                    && gpu.call_stack(frame.lane).len() == frame.depth + 1;
                ValuePlace::Memory(
                    gpu.to_generic(frame.lane, if is_parameter { Space::Parameter } else { *space }, address)
                        .wrapping_add(*offset),
                )
            }
            Storage::Pointed(pointer, offset) => {
                let address: u64 = self.bits(&self.read_storage(pointer, Type::Void.pointer(), gpu, frame)?)?;
                ValuePlace::Memory(address.wrapping_add(*offset))
            }
            Storage::Constant(_) if ty.number().is_some_and(|number| number.size > 8) => {
                return Err(Error::Unknowable("optimized out: the compiler recorded only a part of it".into()));
            }
            Storage::Constant(bits) => ValuePlace::Bits((*bits).into()),
            Storage::AnyOf(storages) => {
                let values =
                    storages.iter().map(|storage| self.bits(&self.read_storage(storage, ty.clone(), gpu, frame)?));
                match &values.collect::<Result<Vec<_>>>()?[..] {
                    [first, rest @ ..] if ty.size() <= 8 && rest.iter().all(|other| other == first) => {
                        ValuePlace::Bits((*first).into())
                    }
                    _ => {
                        return Err(Error::Unknowable(
                            "optimized out: its place depends on the way that led here".into(),
                        ));
                    }
                }
            }
            Storage::Unknown(reason) => return Err(Error::Unknowable(reason.clone())),
        };
        Ok(Object { ty, place })
    }

    fn memory(self, address: u64, size: u64) -> Result<u128> {
        let mut bytes = [0; 16];
        let wanted = &mut bytes[..size.min(16) as usize];
        if let ValueReader::Host(host) = self {
            host.read(address, wanted)?;
        } else if let Some((gpu, frame)) = self.thread()? {
            gpu.read(frame.lane, address, wanted)?;
        } else {
            wanted[0] = 1;
        }
        Ok(u128::from_le_bytes(bytes))
    }

    /// Reads the first 8 bytes of an object, or fewer if it is smaller.
    pub fn bits(self, object: &Object) -> Result<u64> {
        Ok(self.read_bits(object, object.ty.size().clamp(1, 8))? as u64)
    }

    /// Reads all the bits of a number, which may have up to 128.
    pub(crate) fn all_bits(self, object: &Object) -> Result<u128> {
        self.read_bits(object, object.ty.size().clamp(1, 16))
    }

    fn read_bits(self, object: &Object, size: u64) -> Result<u128> {
        let bits = match &object.place {
            ValuePlace::Bits(bits) => *bits,
            ValuePlace::Bytes(bytes) => bytes.iter().take(16).rfold(0, |bits, &byte| bits << 8 | u128::from(byte)),
            ValuePlace::View(_) => return invalid(format!("this `{}` is stored nowhere", object.ty)),
            ValuePlace::Memory(address) => self.memory(*address, size)?,
            ValuePlace::Register(name) if size > 8 => {
                return Err(Error::Unknowable(format!("optimized out: {name} holds only a part of it")));
            }
            ValuePlace::Register(name) => {
                self.thread()?.map_or(Ok(1), |(gpu, frame)| gpu.register(frame, name))?.into()
            }
            &ValuePlace::BitField(address, BitField { shift, width }) => {
                let top = self.memory(address, object.ty.size().max(1))?.unbounded_shr(shift) << (128 - width);
                let is_signed = object.ty.number().is_some_and(|number| number.kind == NumberKind::Signed);
                if is_signed { (top as i128 >> (128 - width)) as u128 } else { top >> (128 - width) }
            }
        };
        Ok(bits & mask(size))
    }

    pub(crate) fn scalar(self, object: &Object) -> Result<NumberValue> {
        match (object.ty.number(), object.ty.unqualified(), object.address()) {
            (Some(number), ..) => Ok(NumberValue::decode(number, self.all_bits(object)?)),
            (_, Type::Array(..), Some(address)) => Ok(NumberValue::Integer(address.into())),
            (_, Type::Record(_), _) if let Some(value) = library::value_of(object, self)? => self.scalar(&value),
            (_, Type::Void, _) => invalid("it is void, or its type is unknown: build with -G, or cast its address"),
            _ => invalid(format!("a value of type `{}` is not a number", object.ty)),
        }
    }

    /// Reads a whole object. Padding and members that nothing has assigned have the bytes that the thread would find.
    pub(crate) fn bytes(self, object: &Object) -> Result<Vec<u8>> {
        const MAX_BYTES: u64 = 1 << 20;
        let size = object.ty.size();
        if size > MAX_BYTES {
            return invalid(format!("a `{}` is too large to be copied", object.ty));
        }
        let mut bytes = vec![0; size as usize];
        match (&object.place, self) {
            (ValuePlace::Bytes(own), _) => return Ok(own.iter().copied().chain(bytes).take(size as usize).collect()),
            (&ValuePlace::Memory(address), ValueReader::Thread(gpu, frame)) if object.ty.number().is_none() => gpu
                .read(frame.lane, address, &mut bytes)
                .or_else(|error| if error == Unavailable::Unassigned { Ok(()) } else { Err(error) })?,
            (&ValuePlace::Memory(address), ValueReader::Host(host)) => host.read(address, &mut bytes)?,
            _ => bytes.iter_mut().zip(self.all_bits(object)?.to_le_bytes()).for_each(|(byte, own)| *byte = own),
        }
        Ok(bytes)
    }

    /// Returns the bits that a cast to `number` gives.
    pub(crate) fn converted(self, object: &Object, number: NumberType) -> Result<u128> {
        let object = &library::decay(object.clone(), self)?;
        Ok(self.scalar(object)?.convert(object.ty.number().unwrap_or(NumberType::UNSIGNED_LONG), number))
    }

    pub fn integer(self, object: &Object) -> Result<u64> {
        Ok(self.scalar(object)?.integer() as u64)
    }

    pub fn float(self, object: &Object) -> Result<f64> {
        Ok(self.scalar(object)?.float())
    }

    /// Reads the bytes before a NUL, but no more than `limit`.
    pub fn string(self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let bytes = (0..limit as u64).map(|offset| self.memory(address.wrapping_add(offset), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| *byte != Ok(0)).collect()
    }

    /// Returns the part of an object that begins at `offset` bytes into it.
    pub(crate) fn part(self, whole: &Object, offset: u64, ty: &Type) -> Result<Object> {
        let place = match &whole.place {
            ValuePlace::Memory(address) => ValuePlace::Memory(address.wrapping_add(offset)),
            ValuePlace::Bytes(bytes) if offset.saturating_add(ty.size()) <= bytes.len() as u64 => {
                ValuePlace::Bytes(bytes[offset as usize..][..ty.size() as usize].into())
            }
            // The index is not known yet.
            _ if matches!(self, ValueReader::TypesOnly) => ValuePlace::Bits(1),
            ValuePlace::Bytes(_) => return invalid("the index is outside this value"),
            _ if offset >= whole.ty.size().min(16) => return invalid("the index is outside this value"),
            ValuePlace::Bits(bits) => ValuePlace::Bits(bits >> (offset * 8)),
            _ => ValuePlace::Bits(u128::from(self.bits(whole)?) >> (offset * 8)),
        };
        Ok(Object { ty: ty.clone(), place })
    }

    pub(crate) fn member(self, record: &Object, member: &Member) -> Result<Object> {
        let mut object = match &member.virtual_tables {
            Some(tables) if !matches!(self, ValueReader::TypesOnly) => self.virtual_base(record, &member.ty, tables)?,
            _ => self.part(record, member.offset, &member.ty)?,
        };
        match (member.bits, object.address()) {
            (Some(bits), Some(address)) => object.place = ValuePlace::BitField(address, bits),
            (Some(_), None) => return Err(Error::Unknowable("a bit field in a register".into())),
            _ => {}
        }
        Ok(object)
    }

    /// Copies a scalar's current value, so that it can be used after the thread has moved on.
    pub fn snapshot(self, object: &Object) -> Option<Object> {
        let object = &library::decay(object.clone(), self).ok()?;
        if object.ty.number().is_none() {
            return object.is_detached().then(|| object.clone());
        }
        Some(Object::bits(object.ty.clone(), self.all_bits(object).ok()?))
    }

    pub(crate) fn assignment(self, target: &Object, value: &Object) -> Result<AssignmentWrite> {
        let target = &library::decay(target.clone(), self)?;
        let Some(number) = target.ty.number() else {
            return invalid(format!("cannot assign to a whole `{}`; set its parts", target.ty));
        };
        let bytes = |bits: u128| bits.to_le_bytes()[..number.size.into()].to_vec();
        let bits = self.converted(value, number)?;
        match &target.place {
            ValuePlace::Memory(address) => Ok(AssignmentWrite::Memory(*address, bytes(bits))),
            // The register may be wider than the type.
            ValuePlace::Register(name) if number.kind == NumberKind::Signed => {
                Ok(AssignmentWrite::Register(name.clone(), NumberValue::decode(number, bits).integer() as u64))
            }
            ValuePlace::Register(name) => Ok(AssignmentWrite::Register(name.clone(), bits as u64)),
            &ValuePlace::BitField(address, BitField { shift, width }) => {
                let field = (u128::MAX >> (128 - width)).unbounded_shl(shift);
                Ok(AssignmentWrite::Memory(
                    address,
                    bytes(self.memory(address, number.size.into())? & !field | bits.unbounded_shl(shift) & field),
                ))
            }
            ValuePlace::Bits(_) | ValuePlace::Bytes(_) | ValuePlace::View(_) => {
                invalid("the left side is not stored anywhere, so it cannot be assigned")
            }
        }
    }
}

#[cfg(test)]
#[test]
fn a_record_that_is_its_own_base_has_no_members() {
    use crate::types::RecordType;
    let record = Arc::new(RecordType {
        keyword: "struct",
        name: "A".into(),
        size: 1,
        members: Default::default(),
        identity: Default::default(),
    });
    let ty = Type::Record(record.clone());
    let base =
        Member { name: String::new(), is_base: true, ty: ty.clone(), offset: 0, bits: None, virtual_tables: None };
    record.members.set(vec![base]).unwrap();
    assert!(matches!(Object::at(ty, 0).raw_children(), ObjectChildren::Members(names) if names.is_empty()));
}
