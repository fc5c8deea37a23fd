//! Describes a shader's types as the C++ types that expressions work on. They get GLSL's names.

use super::vectors;
use crate::types::{Member, NumberKind, NumberType, RecordIdentity, RecordType, Type};
use std::sync::Arc;
use warpstep_ir::Type as Scalar;
use warpstep_spirv::{DataType, SequenceKind, Shader, Shape};

/// A type with more members than this, at all levels together, is cut short.
const MAX_MEMBERS: u32 = 1 << 16;

/// How much further a description may go.
struct Budget {
    members: u32,
    is_in_target: bool,
}

/// Returns a number's type, and the prefix of its vectors and matrices.
fn number(scalar: Scalar) -> (NumberType, &'static str) {
    use NumberKind::*;
    let (name, kind, prefix) = match scalar {
        Scalar::Bool => return (NumberType::new("bool", Bool, 4), "b"),
        Scalar::U8 => ("uint8_t", Unsigned, "u8"),
        Scalar::S8 => ("int8_t", Signed, "i8"),
        Scalar::U16 => ("uint16_t", Unsigned, "u16"),
        Scalar::S16 => ("int16_t", Signed, "i16"),
        Scalar::U32 => ("uint", Unsigned, "u"),
        Scalar::S32 => ("int", Signed, "i"),
        Scalar::U64 => ("uint64_t", Unsigned, "u64"),
        Scalar::S64 => ("int64_t", Signed, "i64"),
        Scalar::F16 | Scalar::Bf16 => ("float16_t", Float, "f16"),
        Scalar::F32 => ("float", Float, ""),
        Scalar::F64 => ("double", Float, "d"),
    };
    (NumberType::new(name, kind, scalar.size() as u8), prefix)
}

/// Describes one number, or a vector of words.
pub fn numbers(scalar: Scalar, count: u32) -> Type {
    let (component, prefix) = number(scalar);
    match u64::from(count) {
        1 => Type::Number(component),
        count => vectors::vector_type(format!("{prefix}vec{count}"), Type::Number(component), count, 4, 4 * count),
    }
}

pub fn record(
    keyword: &'static str,
    name: String,
    size: u64,
    members: impl Iterator<Item = (String, Type, u64)>,
) -> Type {
    let member = |(name, ty, offset)| Member { name, is_base: false, ty, offset, bits: None, virtual_tables: None };
    let members = members.map(member).collect::<Vec<_>>().into();
    Type::Record(Arc::new(RecordType { keyword, name, size, members, identity: RecordIdentity::default() }))
}

pub fn describe(shader: &Shader, ty: &DataType) -> Type {
    sized(shader, ty, ty.size, &mut Budget { members: MAX_MEMBERS, is_in_target: false })
}

/// An array's elements lie `size` apart, which for a vector or a structure may be another size than its own.
fn sized(shader: &Shader, ty: &DataType, size: u64, budget: &mut Budget) -> Type {
    let prefix = ty.scalar().map_or("", |scalar| number(scalar).1);
    let own = match &ty.shape {
        Shape::Void => Type::Void,
        Shape::Scalar(scalar) => Type::Number(number(*scalar).0),
        // A structure may point to its own kind, so only the outermost address gets a target.
        Shape::Address { .. } => match shader.pointee(ty).filter(|_| !budget.is_in_target) {
            Some((target, _)) => {
                budget.is_in_target = true;
                let described = sized(shader, target, target.size, budget);
                budget.is_in_target = false;
                described.pointer()
            }
            None => Type::Void.pointer(),
        },
        Shape::Pointer(..) | Shape::Handle(_) | Shape::Opaque(_) => return Type::opaque("opaque"),
        Shape::Struct(members) if let Some(left) = budget.members.checked_sub(members.len() as u32) => {
            budget.members = left;
            let member = |(member, index): (&warpstep_spirv::Member, u32)| {
                let name = shader.debug.member_names.get(&(ty.id, index)).filter(|name| !name.is_empty());
                let described = sized(shader, &member.ty, member.ty.size, budget);
                (name.cloned().unwrap_or_else(|| format!("_{index}")), described, member.offset)
            };
            let name = shader.debug.names.get(&ty.id).cloned().unwrap_or_default();
            return record("struct", name, size, members.iter().zip(0..).map(member));
        }
        Shape::Struct(_) => return Type::opaque("too large"),
        &Shape::Sequence { kind: SequenceKind::Vector, ref element, length, stride } => {
            let component = sized(shader, element, element.size, budget);
            return vectors::vector_type(format!("{prefix}vec{length}"), component, length, stride, size);
        }
        &Shape::Sequence { kind, ref element, length, stride } => {
            let array = Type::Array(sized(shader, element, stride, budget).into(), length);
            match kind {
                SequenceKind::Matrix => {
                    Type::Alias(Arc::new((format!("{prefix}mat{length}x{}", element.scalars), array)))
                }
                _ => array,
            }
        }
    };
    if own.size() == size || size == ty.size {
        return own;
    }
    record("struct", format!("padded {own}"), size, [("value".into(), own, 0)].into_iter())
}
