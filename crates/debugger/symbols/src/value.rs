//! Objects: a type and a place, from which a value can be read.

use crate::error::{Error, Result, invalid};
use crate::location::{Home, Location};
use crate::number_value::{Scalar, mask};
use crate::types::{BitField, Kind, Member, Number, Type};
use crate::variable::Variable;
use std::sync::Arc;
use warpstep_gpu_interface::{Activation, Inspect, Shape, Unavailable};

#[derive(Debug, Clone)]
pub struct Object {
    pub ty: Type,
    pub(crate) place: Place,
}

#[derive(Debug, Clone)]
pub(crate) enum Place {
    Memory(u64),
    BitField(u64, BitField),
    Register(Arc<str>),
    /// A value that is stored nowhere.
    Bits(u128),
}

/// What an object opens into.
pub enum Parts {
    Elements(u64),
    /// What a pointer points to.
    Target,
    Members(Vec<String>),
}

/// A change that an assignment asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Write {
    Memory(u64, Vec<u8>),
    Register(Arc<str>, u64),
}

/// The program as it is seen from a stop in host code.
pub trait HostStop {
    fn read(&self, address: u64, bytes: &mut [u8]) -> std::result::Result<(), Unavailable>;
    /// A variable of the host's frame, or a global one of the device. `None` if there is none of that name.
    fn variable(&self, name: &str) -> Option<Result<Object>>;
}

/// Where values come from.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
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
        Object { ty, place: Place::Bits(bits.into()) }
    }

    pub fn at(ty: Type, address: u64) -> Object {
        Object { ty, place: Place::Memory(address) }
    }

    pub(crate) fn number(number: Number, value: Scalar) -> Object {
        Object::bits(Type::Number(number), value.encode(number))
    }

    pub fn of_shape(shape: Shape, bits: u64) -> Object {
        let kind = match shape {
            Shape::Bool => Kind::Bool,
            Shape::Signed(_) => Kind::Signed,
            Shape::Unsigned(_) => Kind::Unsigned,
            Shape::Float(_) => Kind::Float,
            Shape::BrainFloat => Kind::BrainFloat,
        };
        let number = Number::of(kind, shape.size() as u8).unwrap_or(Number::UNSIGNED_LONG);
        Object::bits(Type::Number(number), if shape == Shape::Bool { bits & 1 } else { bits })
    }

    /// The first element in which two states of an array of numbers differ, as it is in each.
    pub fn first_difference(&self, states: [&[u8]; 2]) -> Option<(usize, [Object; 2])> {
        let Type::Array(element, _) = self.ty.bare() else { return None };
        let size = usize::from(element.number()?.size);
        let index = states[0].iter().zip(states[1]).position(|(old, new)| old != new)? / size;
        let bits =
            |state: &[u8]| state[index * size..][..size].iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte));
        Some((index, states.map(|state| Object::bits(Type::clone(element), bits(state)))))
    }

    pub fn size(&self) -> u64 {
        self.ty.size()
    }

    pub fn parts(&self) -> Parts {
        fn names(ty: &Type) -> Vec<String> {
            let Type::Record(record) = ty.bare() else { return Vec::new() };
            let own = |member: &Member| {
                if member.is_base || member.name.is_empty() { names(&member.ty) } else { vec![member.name.clone()] }
            };
            record.members().iter().flat_map(own).filter(|name| !name.starts_with("__vptr")).collect()
        }
        match self.ty.bare() {
            &Type::Array(_, length) => Parts::Elements(length),
            Type::Pointer(target) if target.size() > 0 && !matches!(target.bare(), Type::Void | Type::Function) => {
                Parts::Target
            }
            ty => Parts::Members(names(ty)),
        }
    }

    pub fn register(&self) -> Option<&str> {
        if let Place::Register(name) = &self.place { Some(name) } else { None }
    }

    pub fn address(&self) -> Option<u64> {
        if let Place::Memory(address) = self.place { Some(address) } else { None }
    }
}

impl<'a> Reader<'a> {
    /// `None` when only types matter.
    pub(crate) fn thread(self) -> Result<Option<(&'a dyn Inspect, Activation)>> {
        match self {
            Reader::Thread(gpu, frame) => Ok(Some((gpu, frame))),
            Reader::TypesOnly => Ok(None),
            Reader::Host(_) => invalid("that needs a GPU thread, and a thread of the host is selected"),
            Reader::Nothing => {
                invalid("no GPU thread is stopped; set a breakpoint in a kernel and use `run` or `continue`")
            }
        }
    }

    pub(crate) fn variable(self, variable: &Variable, is_declared: bool) -> Result<Object> {
        let ty = variable.ty.clone();
        let Some((gpu, frame)) = self.thread()? else { return Ok(Object::at(ty, 0)) };
        let home = match &*variable.location {
            Location::Fixed(home) => Some(home),
            Location::Moving(moves, at_first) => {
                let passed =
                    moves.iter().filter_map(|(waypoint, home)| Some((gpu.last_passed(frame, *waypoint)?, home)));
                passed.max_by_key(|&(time, _)| time).map(|(_, home)| home).or(at_first.as_ref())
            }
        };
        self.at_home(home.filter(|_| is_declared).ok_or(Unavailable::Unassigned)?, ty, gpu, frame)
    }

    pub(crate) fn at_home(self, home: &Home, ty: Type, gpu: &dyn Inspect, frame: Activation) -> Result<Object> {
        let place = match home {
            Home::Register(name) => Place::Register(name.clone()),
            Home::Symbol(name, offset) => Place::Memory(gpu.address_of(frame, name)?.wrapping_add(*offset)),
            &Home::At(space, address) => Place::Memory(gpu.to_generic(frame.lane, space, address)),
            Home::Constant(_) if ty.number().is_some_and(|number| number.size > 8) => {
                return Err(Error::Unknowable("optimized out: the compiler recorded only a part of it".into()));
            }
            Home::Constant(bits) => Place::Bits((*bits).into()),
            Home::AnyOf(homes) => {
                let values = homes.iter().map(|home| self.bits(&self.at_home(home, ty.clone(), gpu, frame)?));
                match &values.collect::<Result<Vec<_>>>()?[..] {
                    [first, rest @ ..] if ty.size() <= 8 && rest.iter().all(|other| other == first) => {
                        Place::Bits((*first).into())
                    }
                    _ => {
                        return Err(Error::Unknowable(
                            "optimized out: its place depends on the way that led here".into(),
                        ));
                    }
                }
            }
            Home::Unknown(reason) => return Err(Error::Unknowable(reason.clone())),
        };
        Ok(Object { ty, place })
    }

    fn memory(self, address: u64, size: u64) -> Result<u128> {
        let mut bytes = [0; 16];
        let wanted = &mut bytes[..size.min(16) as usize];
        if let Reader::Host(host) = self {
            host.read(address, wanted)?;
        } else if let Some((gpu, frame)) = self.thread()? {
            gpu.read(frame.lane, address, wanted)?;
        } else {
            wanted[0] = 1;
        }
        Ok(u128::from_le_bytes(bytes))
    }

    /// The first 8 bytes of an object, or fewer if it is smaller.
    pub fn bits(self, object: &Object) -> Result<u64> {
        Ok(self.stored(object, object.ty.size().clamp(1, 8))? as u64)
    }

    /// All the bits of a number.
    pub(crate) fn wide_bits(self, object: &Object) -> Result<u128> {
        self.stored(object, object.ty.size().clamp(1, 16))
    }

    fn stored(self, object: &Object, size: u64) -> Result<u128> {
        let bits = match &object.place {
            Place::Bits(bits) => *bits,
            Place::Memory(address) => self.memory(*address, size)?,
            Place::Register(name) if size > 8 => {
                return Err(Error::Unknowable(format!("optimized out: {name} holds only a part of it")));
            }
            Place::Register(name) => self.thread()?.map_or(Ok(1), |(gpu, frame)| gpu.register(frame, name))?.into(),
            &Place::BitField(address, BitField { shift, width }) => {
                let top = self.memory(address, object.ty.size().max(1))?.unbounded_shr(shift) << (128 - width);
                let is_signed = object.ty.number().is_some_and(|number| number.kind == Kind::Signed);
                if is_signed { (top as i128 >> (128 - width)) as u128 } else { top >> (128 - width) }
            }
        };
        Ok(bits & mask(size))
    }

    pub(crate) fn scalar(self, object: &Object) -> Result<Scalar> {
        match (object.ty.number(), object.ty.bare(), object.address()) {
            (Some(number), ..) => Ok(Scalar::decode(number, self.wide_bits(object)?)),
            (_, Type::Array(..), Some(address)) => Ok(Scalar::Integer(address.into())),
            (_, Type::Void, _) => invalid("its type is unknown: build with -G, or cast its address"),
            _ => invalid(format!("a value of type `{}` is not a number", object.ty)),
        }
    }

    /// The bits that a cast to `number` gives.
    pub(crate) fn converted(self, object: &Object, number: Number) -> Result<u128> {
        Ok(self.scalar(object)?.convert(object.ty.number().unwrap_or(Number::UNSIGNED_LONG), number))
    }

    pub fn integer(self, object: &Object) -> Result<u64> {
        Ok(self.scalar(object)?.integer() as u64)
    }

    pub fn float(self, object: &Object) -> Result<f64> {
        Ok(self.scalar(object)?.float())
    }

    /// The bytes up to a NUL, at most `limit`.
    pub fn string(self, address: u64, limit: usize) -> Result<Vec<u8>> {
        let bytes = (0..limit as u64).map(|offset| self.memory(address.wrapping_add(offset), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| *byte != Ok(0)).collect()
    }

    /// What lies `offset` bytes into an object.
    pub(crate) fn part(self, whole: &Object, offset: u64, ty: &Type) -> Result<Object> {
        let place = match &whole.place {
            Place::Memory(address) => Place::Memory(address.wrapping_add(offset)),
            _ if offset >= whole.ty.size().min(16) => return invalid("the index is outside this value"),
            Place::Bits(bits) => Place::Bits(bits >> (offset * 8)),
            _ => Place::Bits(u128::from(self.bits(whole)?) >> (offset * 8)),
        };
        Ok(Object { ty: ty.clone(), place })
    }

    pub(crate) fn member(self, record: &Object, member: &Member) -> Result<Object> {
        let mut object = match &member.virtual_tables {
            Some(tables) if !matches!(self, Reader::TypesOnly) => self.virtual_base(record, &member.ty, tables)?,
            _ => self.part(record, member.offset, &member.ty)?,
        };
        match (member.bits, object.address()) {
            (Some(bits), Some(address)) => object.place = Place::BitField(address, bits),
            (Some(_), None) => return Err(Error::Unknowable("a bit field in a register".into())),
            _ => {}
        }
        Ok(object)
    }

    /// A scalar's value now, kept for later.
    pub fn snapshot(self, object: &Object) -> Option<Object> {
        object.ty.number()?;
        Some(Object::bits(object.ty.clone(), self.wide_bits(object).ok()?))
    }

    pub(crate) fn assignment(self, target: &Object, value: &Object) -> Result<Write> {
        let Some(number) = target.ty.number() else {
            return invalid(format!("cannot assign to a whole `{}`; set its parts", target.ty));
        };
        let bytes = |bits: u128| bits.to_le_bytes()[..number.size.into()].to_vec();
        let bits = self.converted(value, number)?;
        match &target.place {
            Place::Memory(address) => Ok(Write::Memory(*address, bytes(bits))),
            // The register may be wider than the type.
            Place::Register(name) if number.kind == Kind::Signed => {
                Ok(Write::Register(name.clone(), Scalar::decode(number, bits).integer() as u64))
            }
            Place::Register(name) => Ok(Write::Register(name.clone(), bits as u64)),
            &Place::BitField(address, BitField { shift, width }) => {
                let field = (u128::MAX >> (128 - width)).unbounded_shl(shift);
                Ok(Write::Memory(
                    address,
                    bytes(self.memory(address, number.size.into())? & !field | bits.unbounded_shl(shift) & field),
                ))
            }
            Place::Bits(_) => invalid("the left side is not stored anywhere, so it cannot be assigned"),
        }
    }
}
