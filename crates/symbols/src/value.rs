//! Objects: a type and a place, from which a value can be read.

use crate::dwarf::{Home, Location, Variable};
use crate::types::{BitField, Kind, Member, Number, Type};
use crate::{Error, Result, invalid};
use std::sync::Arc;
use warpstep_gpu::{Activation, Inspect, Shape, Unavailable};

/// How deeply records may nest within a value.
pub(crate) const MAX_NESTING: usize = 64;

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

/// A number, whatever its width.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Scalar {
    Integer(i128),
    Float(f64),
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

/// Where values come from.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    Thread(&'a dyn Inspect, Activation),
    /// No thread is stopped, so only constants have values.
    Nothing,
    /// Only types matter: every read succeeds, with a value that means nothing.
    TypesOnly,
}

impl Object {
    pub(crate) fn bits(ty: Type, bits: u64) -> Object {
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
            |state: &[u8]| state[index * size..][..size].iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte));
        Some((index, states.map(|state| Object::bits(Type::clone(element), bits(state)))))
    }

    /// `None` unless it is a number or a pointer.
    pub fn shape(&self) -> Option<Shape> {
        self.ty.number().map(|Number { kind, size, .. }| match kind {
            Kind::Signed => Shape::Signed(size),
            Kind::Unsigned | Kind::Bool => Shape::Unsigned(size),
            Kind::Float => Shape::Float(size),
            Kind::BrainFloat => Shape::BrainFloat,
        })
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

impl Scalar {
    pub fn decode(number: Number, bits: u64) -> Scalar {
        let spare = 64 - u32::from(number.size) * 8;
        match (number.kind, number.size) {
            (Kind::Signed, _) => Scalar::Integer(((bits << spare) as i64 >> spare).into()),
            (Kind::Unsigned | Kind::Bool, _) => Scalar::Integer((bits << spare >> spare).into()),
            (Kind::BrainFloat, _) => Scalar::Float(half::bf16::from_bits(bits as u16).to_f64()),
            (Kind::Float, 2) => Scalar::Float(half::f16::from_bits(bits as u16).to_f64()),
            (Kind::Float, 4) => Scalar::Float(f32::from_bits(bits as u32).into()),
            (Kind::Float, _) => Scalar::Float(f64::from_bits(bits)),
        }
    }

    /// Converts as a C++ cast does.
    pub fn encode(self, number: Number) -> u64 {
        match (number.kind, number.size, self) {
            (Kind::Bool, ..) => self.is_true().into(),
            (Kind::Signed | Kind::Unsigned, ..) => self.integer() as u64 & u64::MAX >> (64 - number.size * 8),
            (Kind::BrainFloat, ..) => half::bf16::from_f64(self.float()).to_bits().into(),
            (Kind::Float, 2, _) => half::f16::from_f64(self.float()).to_bits().into(),
            (Kind::Float, 4, Scalar::Integer(integer)) => (integer as f32).to_bits().into(),
            (Kind::Float, 4, _) => (self.float() as f32).to_bits().into(),
            (Kind::Float, ..) => self.float().to_bits(),
        }
    }

    pub fn integer(self) -> i128 {
        match self {
            Scalar::Integer(integer) => integer,
            Scalar::Float(float) => float as i128,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Scalar::Integer(integer) => {
                integer as i64 as f64 + if integer > i64::MAX.into() { 2f64.powi(64) } else { 0.0 }
            }
            Scalar::Float(float) => float,
        }
    }

    pub fn is_true(self) -> bool {
        self != Scalar::Integer(0) && self != Scalar::Float(0.0)
    }
}

impl<'a> Reader<'a> {
    /// `None` when only types matter.
    pub(crate) fn thread(self) -> Result<Option<(&'a dyn Inspect, Activation)>> {
        match self {
            Reader::Thread(gpu, frame) => Ok(Some((gpu, frame))),
            Reader::TypesOnly => Ok(None),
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

    fn at_home(self, home: &Home, ty: Type, gpu: &dyn Inspect, frame: Activation) -> Result<Object> {
        let place = match home {
            Home::Register(name) => Place::Register(name.clone()),
            Home::Symbol(name, offset) => Place::Memory(gpu.address_of(frame, name)?.wrapping_add(*offset)),
            &Home::At(space, address) => Place::Memory(gpu.to_generic(frame.lane, space, address)),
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

    fn memory(self, address: u64, size: u64) -> Result<u64> {
        let mut bytes = [0; 8];
        match self.thread()? {
            Some((gpu, frame)) => gpu.read(frame.lane, address, &mut bytes[..size.min(8) as usize])?,
            None => bytes[0] = 1,
        }
        Ok(u64::from_le_bytes(bytes))
    }

    /// The stored bits of an object of at most 8 bytes.
    pub fn bits(self, object: &Object) -> Result<u64> {
        let size = object.ty.size().clamp(1, 8);
        let bits = match &object.place {
            Place::Bits(bits) => *bits as u64,
            Place::Memory(address) => self.memory(*address, size)?,
            Place::Register(name) => self.thread()?.map_or(Ok(1), |(gpu, frame)| gpu.register(frame, name))?,
            &Place::BitField(address, BitField { shift, width }) => {
                let top = self.memory(address, size)?.unbounded_shr(shift) << (64 - width);
                let is_signed = object.ty.number().is_some_and(|number| number.kind == Kind::Signed);
                if is_signed { (top as i64 >> (64 - width)) as u64 } else { top >> (64 - width) }
            }
        };
        Ok(bits & u64::MAX >> (64 - size * 8))
    }

    pub(crate) fn scalar(self, object: &Object) -> Result<Scalar> {
        match (object.ty.number(), object.ty.bare(), object.address()) {
            (Some(number), ..) => Ok(Scalar::decode(number, self.bits(object)?)),
            (_, Type::Array(..), Some(address)) => Ok(Scalar::Integer(address.into())),
            (_, Type::Void, _) => invalid("its type is unknown: build with -G, or cast its address"),
            _ => invalid(format!("a value of type `{}` is not a number", object.ty)),
        }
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
        let mut object = self.part(record, member.offset, &member.ty)?;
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
        Some(Object::bits(object.ty.clone(), self.bits(object).ok()?))
    }

    pub(crate) fn assignment(self, target: &Object, value: Scalar) -> Result<Write> {
        let Some(number) = target.ty.number() else {
            return invalid(format!("cannot assign to a whole `{}`; set its parts", target.ty));
        };
        let bytes = |bits: u64| bits.to_le_bytes()[..number.size.into()].to_vec();
        let bits = value.encode(number);
        match &target.place {
            Place::Memory(address) => Ok(Write::Memory(*address, bytes(bits))),
            // The register may be wider than the type.
            Place::Register(name) if number.kind == Kind::Signed => {
                Ok(Write::Register(name.clone(), Scalar::decode(number, bits).integer() as u64))
            }
            Place::Register(name) => Ok(Write::Register(name.clone(), bits)),
            &Place::BitField(address, BitField { shift, width }) => {
                let field = (u64::MAX >> (64 - width)).unbounded_shl(shift);
                Ok(Write::Memory(
                    address,
                    bytes(self.memory(address, number.size.into())? & !field | bits.unbounded_shl(shift) & field),
                ))
            }
            Place::Bits(_) => invalid("the left side is not stored anywhere, so it cannot be assigned"),
        }
    }
}
