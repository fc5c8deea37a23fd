//! Evaluates an expression's tree for one thread.

use super::{Builtin, Node, maths, operators};
use crate::error::{Result, invalid};
use crate::library;
use crate::number_value::NumberValue;
use crate::shader::vectors;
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
                let first = operands[0].is_true(reader)?;
                let is_decided = first == (*operator == "||") && !matches!(reader, ValueReader::TypesOnly);
                Ok(boolean(if is_decided { first } else { operands[1].is_true(reader)? }))
            }
            Node::Binary(operator, operands) => {
                let left = operands[0].operand(reader)?;
                let right = operands[1].operand(reader)?;
                if operators::assigned_operation(operator).is_some() {
                    Ok(left)
                } else {
                    operators::binary(operator, left, right, reader)
                }
            }
            Node::Conditional(parts) => {
                let chosen = parts[if parts[0].is_true(reader)? { 1 } else { 2 }].operand(reader)?;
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
                let record = record.operand(reader)?;
                let missing = || invalid(format!("`{}` has no member named {name}", record.ty.innermost()));
                if let Some(found) = member_or_property(&record, name, reader)? {
                    return Ok(found);
                }
                // As in gdb, `.` and `->` mean the same.
                match operators::unary("*", record.clone(), ValueReader::TypesOnly) {
                    Ok(_) => member_or_property(&operators::unary("*", record.clone(), reader)?, name, reader)?
                        .map_or_else(missing, Ok),
                    Err(_) => missing(),
                }
            }
            Node::Cast(ty, space, operand) => cast(ty, *space, operand.operand(reader)?, reader),
            Node::SizeOf(operand) => {
                let ty = operand.operand(ValueReader::TypesOnly)?.ty;
                if matches!(ty.unqualified(), Type::Void) {
                    return invalid("its size is not known");
                }
                size_of(&ty)
            }
            Node::Call(name, arguments) => maths::call(name, &operands(arguments, reader)?, reader),
            Node::Library(name, modes, arguments) => {
                let result = library::apply(name, modes, &operands(arguments, reader)?, reader)?;
                result.map_or_else(|| invalid(format!("{name} does not apply to that value")), Ok)
            }
            Node::Invoke(invocation) => invocation.evaluate(reader),
            Node::Aggregate(ty, values) => aggregate(ty, &operands(values, reader)?, reader),
            Node::Convenience(variables, name) => {
                variables.get(name).map_or_else(|| invalid(format!("there is no ${name}")), Ok)
            }
            // Only the debugger's own variables change.
            Node::Increment(operator, is_prefix, operand) => {
                let old = operand.operand(reader)?;
                let one = Object::bits(Type::Number(NumberType::INT), 1u32);
                let new = cast(
                    &old.ty,
                    Space::Generic,
                    operators::binary(&operator[1..], old.clone(), one, reader)?,
                    reader,
                )?;
                if let (Node::Convenience(variables, name), false) =
                    (&**operand, matches!(reader, ValueReader::TypesOnly))
                {
                    variables.set(name, new.clone());
                }
                Ok(if *is_prefix { new } else { old })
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
            Node::Axis(builtin, _) => !matches!(builtin, Builtin::ThreadIndex | Builtin::GlobalIndex),
            Node::Binary(operator, operands) => *operator != "[" && operands.iter().all(Node::is_same_in_block),
            _ => false,
        }
    }

    pub fn rules_out_block(&self, reader: ValueReader<'_>) -> bool {
        match self {
            Node::Binary("&&", operands) if !self.is_same_in_block() => operands[0].rules_out_block(reader),
            _ => self.is_same_in_block() && self.is_true(reader) == Ok(false),
        }
    }

    pub fn is_true(&self, reader: ValueReader<'_>) -> Result<bool> {
        operators::is_true(&self.operand(reader)?, reader)
    }

    /// The type of the node's value, after following a reference.
    pub fn ty(&self) -> Result<Type> {
        Ok(self.operand(ValueReader::TypesOnly)?.ty)
    }

    pub fn scalar(&self, reader: ValueReader<'_>) -> Result<NumberValue> {
        reader.scalar(&self.operand(reader)?)
    }
}

pub fn operands(nodes: &[Node], reader: ValueReader<'_>) -> Result<Vec<Object>> {
    nodes.iter().map(|node| node.operand(reader)).collect()
}

pub fn size_of(ty: &Type) -> Result<Object> {
    match ty.size() {
        0 => invalid("its size is not known"),
        size => Ok(Object::bits(Type::Number(NumberType::UNSIGNED_LONG), size)),
    }
}

/// Builds a structure from the values of its first members. The others are zero.
fn aggregate(ty: &Type, values: &[Object], reader: ValueReader<'_>) -> Result<Object> {
    let members = ty.record().map_or(&[][..], |record| record.members());
    if values.len() > members.len() || ty.size() > 1 << 20 {
        return invalid(format!("`{ty}` cannot be built from these values"));
    }
    let mut bytes = vec![0; ty.size() as usize];
    for (member, value) in members.iter().zip(values) {
        let own = reader.bytes(&cast(&member.ty, Space::Generic, value.clone(), reader)?)?;
        match bytes
            .get_mut(member.offset as usize..)
            .and_then(|rest| rest.get_mut(..own.len()))
            .filter(|_| member.bits.is_none())
        {
            Some(place) => place.copy_from_slice(&own),
            None => return invalid(format!("`{ty}` cannot be built from these values")),
        }
    }
    Ok(Object { ty: ty.clone(), place: ValuePlace::Bytes(bytes.into()) })
}

/// Finds a member of an object, or of one of its bases.
pub fn named_member(record: &Object, name: &str, reader: ValueReader<'_>) -> Result<Option<Object>> {
    find_member(&record.ty, &|member| member.name == name, 0)?.map(|path| follow(record, &path, reader)).transpose()
}

/// The parts that a library's type is shown with can be named as its members are.
fn member_or_property(record: &Object, name: &str, reader: ValueReader<'_>) -> Result<Option<Object>> {
    match named_member(record, name, reader)? {
        None if vectors::components(&record.ty).is_some() => vectors::swizzle(record, name, reader),
        None if record.ty.record().is_some() => library::apply(name, &[], std::slice::from_ref(record), reader),
        found => Ok(found),
    }
}

impl Builtin {
    fn read(self, reader: ValueReader<'_>) -> Result<u128> {
        let Some((gpu, frame)) = reader.thread()? else { return Ok(0) };
        let packed = |Dim3([x, y, z])| u128::from(x) | u128::from(y) << 32 | u128::from(z) << 64;
        let place = || gpu.coordinates(frame.lane).zip(gpu.launch(frame.lane.warp));
        let value = match self {
            Builtin::ThreadIndex => gpu.coordinates(frame.lane).map(|thread| packed(thread.thread)),
            Builtin::BlockIndex => gpu.coordinates(frame.lane).map(|thread| packed(thread.block)),
            Builtin::BlockExtent => gpu.launch(frame.lane.warp).map(|launch| packed(launch.block)),
            Builtin::GridExtent => gpu.launch(frame.lane.warp).map(|launch| packed(launch.grid)),
            Builtin::GlobalIndex => place().map(|(own, launch)| {
                let start = |axis: usize| own.block.0[axis].wrapping_mul(launch.block.0[axis]);
                packed(Dim3([0, 1, 2].map(|axis| start(axis).wrapping_add(own.thread.0[axis]))))
            }),
            Builtin::LocalNumber => place().and_then(|(own, launch)| launch.block.position(own.thread)).map(u128::from),
            Builtin::Lane => Some(frame.lane.index.into()),
            Builtin::Warp => Some(frame.lane.warp.slot.into()),
            Builtin::Sm => Some(frame.lane.warp.sm.into()),
            Builtin::Rank => match gpu.process().and_then(|process| process.rank) {
                Some(rank) => Some(rank.into()),
                None => {
                    return invalid("$rank is known only in a process that mpirun, srun or torchrun started");
                }
            },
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
pub fn find_base<'a>(derived: &'a Type, base: &Type) -> Result<Option<Vec<&'a Member>>> {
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

pub fn cast(ty: &Type, space: Space, object: Object, reader: ValueReader<'_>) -> Result<Object> {
    match (ty.unqualified(), ty.number().or_else(|| library::wrapped_number(ty)), object.address()) {
        (Type::Record(_), ..) if ty.is_same(&object.ty) => Ok(object),
        (Type::Number(NumberType::BOOL), ..) => Ok(Object::bits(ty.clone(), operators::is_true(&object, reader)?)),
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
        (Type::Number(_) | Type::Enum(_) | Type::Record(_), Some(number), _) => {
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
