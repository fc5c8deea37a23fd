//! Walks an expression's tree for one thread.

use super::{Builtin, Node, operators};
use crate::types::{Number, Type};
use crate::value::{MAX_NESTING, Object, Place, Reader, Scalar};
use crate::{Result, invalid};
use warpstep_gpu::{Dim3, Space, Unavailable};

pub fn truth(value: bool) -> Object {
    Object::bits(Type::Number(Number::BOOL), value.into())
}

impl Node {
    pub fn evaluate(&self, reader: Reader<'_>) -> Result<Object> {
        match self {
            Node::Value(object) => Ok(object.clone()),
            Node::Variable(variable, is_declared) => reader.variable(variable, *is_declared),
            Node::Builtin(builtin, ty) => Ok(Object { ty: ty.clone(), place: Place::Bits(builtin.read(reader)?) }),
            Node::Axis(builtin, axis) => {
                Ok(Object::bits(Type::Number(Number::UNSIGNED), (builtin.read(reader)? >> (axis * 32)) as u64))
            }
            Node::Unary(operator, operand) => operators::unary(operator, operand.operand(reader)?, reader),
            Node::Binary(operator @ ("&&" | "||"), operands) => {
                let first = operands[0].scalar(reader)?.is_true();
                let is_decided = first == (*operator == "||") && !matches!(reader, Reader::TypesOnly);
                Ok(truth(if is_decided { first } else { operands[1].scalar(reader)?.is_true() }))
            }
            Node::Binary(operator, operands) => {
                let (left, right) = (operands[0].operand(reader)?, operands[1].operand(reader)?);
                if operators::assigned_operation(operator).is_some() {
                    Ok(left)
                } else {
                    operators::binary(operator, &left, &right, reader)
                }
            }
            Node::Conditional(parts) => {
                let chosen = parts[if parts[0].scalar(reader)?.is_true() { 1 } else { 2 }].operand(reader)?;
                match (parts[1].operand(Reader::TypesOnly)?.ty.bare(), parts[2].operand(Reader::TypesOnly)?.ty.bare()) {
                    (&Type::Number(a), &Type::Number(b)) if a != b => {
                        Ok(Object::number(operators::common(a, b), reader.scalar(&chosen)?))
                    }
                    _ => Ok(chosen),
                }
            }
            Node::Member(record, name) => {
                let mut record = record.operand(reader)?;
                // As in gdb, `.` and `->` are one.
                if let Type::Pointer(_) = record.ty.bare() {
                    record = operators::unary("*", record, reader)?;
                }
                let member = find(&record, &|member| member.name == *name, reader, 0)?;
                member.map_or_else(|| invalid(format!("`{}` has no member named {name}", record.ty)), Ok)
            }
            Node::Cast(ty, space, operand) => cast(ty, *space, operand.operand(reader)?, reader),
            Node::SizeOf(operand) => {
                let ty = operand.operand(Reader::TypesOnly)?.ty;
                if matches!(ty.bare(), Type::Void | Type::Array(_, 0)) {
                    return invalid("its size is not known");
                }
                Ok(Object::bits(Type::Number(Number::UNSIGNED_LONG), ty.size()))
            }
            Node::Call(name, arguments) => {
                let arguments: Vec<_> =
                    arguments.iter().map(|argument| argument.operand(reader)).collect::<Result<_>>()?;
                operators::call(name, &arguments, reader)
            }
        }
    }

    /// The value, seen through a reference.
    pub fn operand(&self, reader: Reader<'_>) -> Result<Object> {
        let object = self.evaluate(reader)?;
        match object.ty.bare() {
            Type::Reference(target) => Ok(Object::at((**target).clone(), reader.bits(&object)?)),
            _ => Ok(object),
        }
    }

    fn is_same_in_block(&self) -> bool {
        match self {
            Node::Value(object) => matches!(object.place, Place::Bits(_)),
            Node::Axis(builtin, _) => *builtin != Builtin::ThreadIndex,
            Node::Binary(operator, operands) => *operator != "[" && operands.iter().all(Node::is_same_in_block),
            _ => false,
        }
    }

    pub fn rules_out_block(&self, reader: Reader<'_>) -> bool {
        match self {
            Node::Binary("&&", operands) if !self.is_same_in_block() => operands[0].rules_out_block(reader),
            _ => self.is_same_in_block() && self.scalar(reader).is_ok_and(|value| !value.is_true()),
        }
    }

    pub fn scalar(&self, reader: Reader<'_>) -> Result<Scalar> {
        reader.scalar(&self.operand(reader)?)
    }
}

impl Builtin {
    fn read(self, reader: Reader<'_>) -> Result<u128> {
        let Some((gpu, frame)) = reader.thread()? else { return Ok(0) };
        let packed = |Dim3([x, y, z])| u128::from(x) | u128::from(y) << 32 | u128::from(z) << 64;
        let value = match self {
            Builtin::ThreadIndex => gpu.coordinates(frame.lane).map(|thread| packed(thread.thread)),
            Builtin::BlockIndex => gpu.coordinates(frame.lane).map(|thread| packed(thread.block)),
            Builtin::BlockExtent => gpu.launch(frame.lane.warp).map(|launch| packed(launch.block)),
            Builtin::GridExtent => gpu.launch(frame.lane.warp).map(|launch| packed(launch.grid)),
            Builtin::Lane => Some(frame.lane.index.into()),
            Builtin::Warp => Some(frame.lane.warp.slot.into()),
            Builtin::Sm => Some(frame.lane.warp.sm.into()),
            Builtin::Pc => gpu.call_stack(frame.lane).get(frame.depth).map(|pc| pc.0.into()),
        };
        Ok(value.ok_or(Unavailable::Exited)?)
    }
}

/// The first member that passes the test: a record's own, then those of its bases and anonymous unions.
fn find(
    record: &Object,
    test: &dyn Fn(&crate::types::Member) -> bool,
    reader: Reader<'_>,
    depth: usize,
) -> Result<Option<Object>> {
    let Type::Record(definition) = record.ty.bare() else { return Ok(None) };
    if let Some(member) = definition.members().iter().find(|member| test(member)) {
        return reader.member(record, member).map(Some);
    }
    let mut found = None;
    for member in definition.members().iter().filter(|member| member.name.is_empty() && depth < MAX_NESTING) {
        if let Some(inner) = find(&reader.member(record, member)?, test, reader, depth + 1)?
            && found.replace(inner).is_some()
        {
            return invalid(format!("more than one base of `{}` has that member; cast to the one you mean", record.ty));
        }
    }
    Ok(found)
}

/// Where the base class `base` lies within `derived`.
fn base_offset(derived: &Type, base: &Type) -> Option<u64> {
    let name = base.bare().to_string();
    let is_it = |member: &crate::types::Member| member.is_base && member.ty.bare().to_string() == name;
    find(&Object::at(derived.clone(), 0), &is_it, Reader::TypesOnly, 0).ok()??.address()
}

fn cast(ty: &Type, space: Space, object: Object, reader: Reader<'_>) -> Result<Object> {
    match (ty.bare(), ty.number(), object.address()) {
        (Type::Pointer(target), ..) => {
            let mut address = reader.integer(&object)?;
            if let (Type::Pointer(source), 1..) = (object.ty.bare(), address) {
                let (up, down) = (base_offset(source, target), base_offset(target, source));
                address = address.wrapping_add(up.unwrap_or(0)).wrapping_sub(down.unwrap_or(0));
            }
            if space != Space::Generic
                && let Some((gpu, frame)) = reader.thread()?
            {
                address = gpu.to_generic(frame.lane, space, address);
            }
            Ok(Object::bits(ty.clone(), address))
        }
        (Type::Reference(target), _, Some(address)) => {
            Ok(Object::at((**target).clone(), address.wrapping_add(base_offset(&object.ty, target).unwrap_or(0))))
        }
        (Type::Reference(target), ..) if target.size() <= object.ty.size() => {
            Ok(Object { ty: (**target).clone(), ..object })
        }
        (Type::Number(_) | Type::Enum(_), Some(number), _) => {
            Ok(Object::bits(ty.clone(), reader.scalar(&object)?.encode(number)))
        }
        _ if let Some(offset) = base_offset(&object.ty, ty) => reader.part(&object, offset, ty),
        (Type::Array(..), ..) if matches!(object.ty.bare(), Type::Array(..)) || object.address().is_some() => {
            Ok(Object { ty: ty.clone(), ..object })
        }
        _ => invalid(format!("cannot cast `{}` to `{ty}`", object.ty)),
    }
}
