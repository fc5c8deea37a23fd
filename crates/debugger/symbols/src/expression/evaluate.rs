//! Evaluates an expression's tree for one thread.

use super::{Builtin, Node, operators};
use crate::error::{Result, invalid};
use crate::number_value::NumberValue;
use crate::types::{MAX_NESTING, Member, NumberType, Type};
use crate::value::{Object, ValuePlace, ValueReader};
use warpstep_gpu_interface::{Dim3, Space, Unavailable};

pub fn boolean(value: bool) -> Object {
    Object::bits(Type::Number(NumberType::BOOL), value)
}

impl Node {
    pub fn evaluate(&self, reader: ValueReader<'_>) -> Result<Object> {
        match self {
            Node::Value(object) => Ok(object.clone()),
            Node::Variable(variable, is_declared) => reader.variable(variable, *is_declared),
            Node::Builtin(builtin, ty) => Ok(Object { ty: ty.clone(), place: ValuePlace::Bits(builtin.read(reader)?) }),
            Node::Axis(builtin, axis) => {
                Ok(Object::bits(Type::Number(NumberType::UNSIGNED), (builtin.read(reader)? >> (axis * 32)) as u64))
            }
            Node::Unary(operator, operand) => operators::unary(operator, operand.operand(reader)?, reader),
            Node::Binary(operator @ ("&&" | "||"), operands) => {
                let first = operands[0].scalar(reader)?.is_true();
                let is_decided = first == (*operator == "||") && !matches!(reader, ValueReader::TypesOnly);
                Ok(boolean(if is_decided { first } else { operands[1].scalar(reader)?.is_true() }))
            }
            Node::Binary(operator, operands) => {
                let left = operands[0].operand(reader)?;
                let right = operands[1].operand(reader)?;
                if operators::assigned_operation(operator).is_some() {
                    Ok(left)
                } else {
                    operators::binary(operator, &left, &right, reader)
                }
            }
            Node::Conditional(parts) => {
                let chosen = parts[if parts[0].scalar(reader)?.is_true() { 1 } else { 2 }].operand(reader)?;
                match (
                    parts[1].operand(ValueReader::TypesOnly)?.ty.unqualified(),
                    parts[2].operand(ValueReader::TypesOnly)?.ty.unqualified(),
                ) {
                    (&Type::Number(a), &Type::Number(b)) if a != b => {
                        Ok(Object::number(operators::common_type(a, b), reader.scalar(&chosen)?))
                    }
                    _ => Ok(chosen),
                }
            }
            Node::Member(record, name) => {
                let mut record = record.operand(reader)?;
                // As in gdb, `.` and `->` mean the same.
                if let Type::Pointer(_) = record.ty.unqualified() {
                    record = operators::unary("*", record, reader)?;
                }
                match find_member(&record.ty, &|member| member.name == *name, 0)? {
                    Some(path) => follow(&record, &path, reader),
                    None => invalid(format!("`{}` has no member named {name}", record.ty)),
                }
            }
            Node::Cast(ty, space, operand) => cast(ty, *space, operand.operand(reader)?, reader),
            Node::SizeOf(operand) => {
                let ty = operand.operand(ValueReader::TypesOnly)?.ty;
                if matches!(ty.unqualified(), Type::Void | Type::Array(_, 0)) {
                    return invalid("its size is not known");
                }
                Ok(Object::bits(Type::Number(NumberType::UNSIGNED_LONG), ty.size()))
            }
            Node::Call(name, arguments) => {
                let arguments: Vec<_> =
                    arguments.iter().map(|argument| argument.operand(reader)).collect::<Result<_>>()?;
                operators::call(name, &arguments, reader)
            }
        }
    }

    /// Evaluates the node, and follows the result if it is a reference.
    pub fn operand(&self, reader: ValueReader<'_>) -> Result<Object> {
        let object = self.evaluate(reader)?;
        match object.ty.unqualified() {
            Type::Reference(target) => Ok(Object::at((**target).clone(), reader.bits(&object)?)),
            _ => Ok(object),
        }
    }

    fn is_same_in_block(&self) -> bool {
        match self {
            Node::Value(object) => matches!(object.place, ValuePlace::Bits(_)),
            Node::Axis(builtin, _) => *builtin != Builtin::ThreadIndex,
            Node::Binary(operator, operands) => *operator != "[" && operands.iter().all(Node::is_same_in_block),
            _ => false,
        }
    }

    pub fn rules_out_block(&self, reader: ValueReader<'_>) -> bool {
        match self {
            Node::Binary("&&", operands) if !self.is_same_in_block() => operands[0].rules_out_block(reader),
            _ => self.is_same_in_block() && self.scalar(reader).is_ok_and(|value| !value.is_true()),
        }
    }

    pub fn scalar(&self, reader: ValueReader<'_>) -> Result<NumberValue> {
        reader.scalar(&self.operand(reader)?)
    }
}

impl Builtin {
    fn read(self, reader: ValueReader<'_>) -> Result<u128> {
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

/// Returns the path to the first member that passes the test. It tries a record's own members, and then those of its
/// bases and anonymous unions.
fn find_member<'a>(record: &'a Type, test: &dyn Fn(&Member) -> bool, depth: usize) -> Result<Option<Vec<&'a Member>>> {
    let Type::Record(definition) = record.unqualified() else { return Ok(None) };
    if let Some(member) = definition.members().iter().find(|member| test(member)) {
        return Ok(Some(vec![member]));
    }
    let mut found = None;
    for member in definition.members().iter().filter(|member| member.name.is_empty() && depth < MAX_NESTING) {
        if let Some(inner) = find_member(&member.ty, test, depth + 1)?
            && found.replace([vec![member], inner].concat()).is_some()
        {
            return invalid(format!("more than one base of `{record}` has that member; cast to the one you mean"));
        }
    }
    Ok(found)
}

fn follow(record: &Object, path: &[&Member], reader: ValueReader<'_>) -> Result<Object> {
    path.iter().try_fold(record.clone(), |object, member| reader.member(&object, member))
}

/// Returns the path from a class to one of its bases.
fn find_base<'a>(derived: &'a Type, base: &Type) -> Result<Option<Vec<&'a Member>>> {
    find_member(derived, &|member| member.is_base && member.ty.is_same_class(base), 0)
}

/// Converts the address of a `source` to that of the `target` which is its base or its derived class.
fn adjust_address(address: u64, source: &Type, target: &Type, reader: ValueReader<'_>) -> Result<u64> {
    if let Some(path) = find_base(source, target)? {
        return Ok(follow(&Object::at(source.clone(), address), &path, reader)?.address().unwrap_or(address));
    }
    let path = find_base(target, source)?.unwrap_or_default();
    if path.iter().any(|member| member.virtual_tables.is_some()) {
        return invalid(format!("`{source}` is a virtual base of `{target}`, so it cannot be cast to that"));
    }
    Ok(path.iter().fold(address, |address, member| address.wrapping_sub(member.offset)))
}

fn cast(ty: &Type, space: Space, object: Object, reader: ValueReader<'_>) -> Result<Object> {
    match (ty.unqualified(), ty.number(), object.address()) {
        (Type::Pointer(target), ..) => {
            let mut address = reader.integer(&object)?;
            if let (Type::Pointer(source), 1..) = (object.ty.unqualified(), address) {
                address = adjust_address(address, source, target, reader)?;
            }
            let is_generic_already = matches!(
                (space, reader),
                (Space::Generic, _) | (Space::Global | Space::Constant, ValueReader::Host(_))
            );
            if !is_generic_already && let Some((gpu, frame)) = reader.thread()? {
                address = gpu.to_generic(frame.lane, space, address);
            }
            Ok(Object::bits(ty.clone(), address))
        }
        (Type::Reference(target), _, Some(address)) => {
            Ok(Object::at((**target).clone(), adjust_address(address, &object.ty, target, reader)?))
        }
        (Type::Reference(target), ..) if target.size() <= object.ty.size() => {
            Ok(Object { ty: (**target).clone(), ..object })
        }
        (Type::Number(_) | Type::Enum(_), Some(number), _) => {
            Ok(Object::bits(ty.clone(), reader.converted(&object, number)?))
        }
        _ if let Some(path) = find_base(&object.ty, ty)? => {
            Ok(Object { ty: ty.clone(), ..follow(&object, &path, reader)? })
        }
        (Type::Array(..), ..) if matches!(object.ty.unqualified(), Type::Array(..)) || object.address().is_some() => {
            Ok(Object { ty: ty.clone(), ..object })
        }
        _ => invalid(format!("cannot cast `{}` to `{ty}`", object.ty)),
    }
}
