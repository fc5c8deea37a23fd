//! The views of containers and wrappers: those of `cuda::std`, and their likes in Thrust, CUTLASS and PyTorch.

use super::layout::{IntTuple, Layout, Tensor};
use super::{Attempt, Instance, NoView, View, familiar};
use crate::template_name::{TemplateName, integer_argument};
use crate::types::{NumberKind, NumberType, Type};
use crate::value::{Object, ValueReader};
use warpstep_ir::SmallFloat;

/// The value of `dynamic_extent`.
const DYNAMIC: i128 = u64::MAX as i128;

fn target_of(pointer: &Object, reader: ValueReader<'_>) -> Attempt<Object> {
    let Type::Pointer(target) = pointer.ty.unqualified() else { return Err(NoView::Unfamiliar) };
    Ok(Object::at(Type::clone(target), reader.bits(pointer)?))
}

fn elements(array: Object) -> Attempt {
    let &Type::Array(_, length) = array.ty.unqualified() else { return Err(NoView::Unfamiliar) };
    Ok(View::Elements(array, length))
}

pub fn array(instance: Instance<'_>) -> Attempt {
    elements(instance.any_member(&["__elems_", "_M_elems"])?)
}

fn is_narrower_than_byte(number: NumberType) -> bool {
    matches!(number.kind, NumberKind::Bool | NumberKind::Small(SmallFloat::E2m1 | SmallFloat::E2m3 | SmallFloat::E3m2))
}

/// CUTLASS's `Array<T, N>` packs elements of fewer than 32 bits into words.
pub fn packed_array(instance: Instance<'_>) -> Attempt {
    let storage = instance.member("storage")?;
    let name = TemplateName::of(instance.name());
    let [element, length, ..] = name.arguments[..] else { return Err(NoView::Unfamiliar) };
    let length = familiar(integer_argument(length))? as u64;
    let stem = TemplateName::of(element).stem;
    match super::table::number_named(stem).or(NumberType::named(stem)) {
        Some(number) if !is_narrower_than_byte(number) => {
            elements(Object { ty: Type::Number(number).array(length), ..storage })
        }
        _ if matches!(storage.ty.unqualified(), Type::Array(own, _) if own.record().is_some()) => elements(storage),
        _ => Err(NoView::Unfamiliar),
    }
}

pub fn span(instance: Instance<'_>) -> Attempt {
    let first = target_of(&instance.member("__data_")?, instance.reader)?;
    let extent = TemplateName::of(instance.name()).arguments.last().and_then(|extent| integer_argument(extent));
    let length = match instance.integer("__size_") {
        Err(NoView::Unfamiliar) => familiar(extent.filter(|&extent| extent != DYNAMIC))? as u64,
        stored => stored?,
    };
    Ok(View::Elements(Object { ty: first.ty.array(length), ..first }, length))
}

/// Reads the integers of some leaves, with an array's in its place.
fn integers(leaves: &[Object], reader: ValueReader<'_>) -> Attempt<Vec<i64>> {
    let mut integers = Vec::new();
    for leaf in leaves {
        match leaf.ty.unqualified() {
            Type::Array(element, length @ ..=64) => {
                for index in 0..*length {
                    integers.push(reader.integer(&reader.part(leaf, index * element.size(), element)?)? as i64);
                }
            }
            _ => integers.push(reader.integer(leaf)? as i64),
        }
    }
    Ok(integers)
}

fn strided(first: Object, extents: &[i64], strides: &[i64]) -> View {
    let layout = Layout { shape: IntTuple::flat(extents), stride: IntTuple::flat(strides), swizzle: None };
    View::Tensor(Tensor { first, layout, address_swizzle: None, is_cute: false })
}

/// It stores its pointer, its dynamic extents and any strides, in that order. The rest is in its name.
pub fn mdspan(instance: Instance<'_>) -> Attempt {
    let name = TemplateName::of(instance.name());
    let [_, extents, policy, accessor] = name.arguments[..] else { return Err(NoView::Unfamiliar) };
    let declared = TemplateName::of(extents);
    let leaves = instance.leaves()?;
    let is_plain = declared.stem == "extents" && TemplateName::of(accessor).stem == "default_accessor";
    let (pointer, rest) = familiar(leaves.split_first().filter(|_| is_plain))?;
    let mut stored = integers(rest, instance.reader)?.into_iter();
    let extent = |text: &&str| {
        integer_argument(text).and_then(|extent| if extent == DYNAMIC { stored.next() } else { Some(extent as i64) })
    };
    let extents: Vec<i64> = familiar(declared.arguments.iter().skip(1).map(extent).collect())?;
    let product = |extents: &[i64]| extents.iter().fold(1i64, |product, &extent| product.wrapping_mul(extent));
    let strides: Vec<i64> = match (TemplateName::of(policy).stem, stored.len()) {
        ("layout_right", 0) => (1..=extents.len()).map(|axis| product(&extents[axis..])).collect(),
        ("layout_left", 0) => (0..extents.len()).map(|axis| product(&extents[..axis])).collect(),
        ("layout_stride", count) if count == extents.len() => stored.collect(),
        _ => return Err(NoView::Unfamiliar),
    };
    Ok(strided(target_of(pointer, instance.reader)?, &extents, &strides))
}

/// A packed accessor holds its sizes and strides, and a plain one points to them.
pub fn accessor(instance: Instance<'_>) -> Attempt {
    let rank = TemplateName::of(instance.name()).arguments.into_iter().find_map(integer_argument);
    let read = |name| {
        let mut array = instance.member(name)?;
        if let Ok(first) = target_of(&array, instance.reader) {
            array = Object { ty: first.ty.array(familiar(rank)? as u64), ..first };
        }
        integers(&[array], instance.reader)
    };
    Ok(strided(target_of(&instance.member("data_")?, instance.reader)?, &read("sizes_")?, &read("strides_")?))
}

pub fn tuple(instance: Instance<'_>) -> Attempt {
    let Instance { reader, .. } = instance;
    let leaves = instance.member("__base_")?;
    let leaf = |member| Instance { object: &reader.member(&leaves, member)?, reader }.member("__value_");
    let items: Vec<Object> = familiar(leaves.ty.record())?.members().iter().map(leaf).collect::<Attempt<_>>()?;
    // An item of an empty class has no member.
    familiar((items.len() == TemplateName::of(instance.name()).arguments.len()).then_some(View::Tuple(items)))
}

pub fn pair(instance: Instance<'_>) -> Attempt {
    Ok(View::Properties(vec![("first", instance.member("first")?), ("second", instance.member("second")?)]))
}

pub fn optional(instance: Instance<'_>) -> Attempt {
    let value = instance.any_member(&["__storage_.__val_", "__val_"])?;
    Ok(View::Optional((instance.integer("__engaged_")? != 0).then_some(value)))
}

pub fn complex(instance: Instance<'_>) -> Attempt {
    let real = instance.any_member(&["__re_", "__repr_.x", "data.x", "_real"])?;
    Ok(View::Complex([real, instance.any_member(&["__im_", "__repr_.y", "data.y", "_imag"])?]))
}

pub fn atomic(instance: Instance<'_>) -> Attempt {
    let stored = instance.any_member(&["__a.__a_value", "__a_.__a_value"])?;
    if stored.ty.record().is_none() {
        return Ok(View::Value(stored));
    }
    // A value of fewer than 4 bytes is kept at the start of a word.
    let declared = TemplateName::of(instance.name()).arguments.first().and_then(|name| NumberType::named(name));
    Ok(View::Value(Object { ty: Type::Number(familiar(declared)?), ..stored }))
}

/// A class that stands for the value to which its one pointer leads.
pub fn reference(instance: Instance<'_>) -> Attempt {
    let leaves = instance.leaves()?;
    let [pointer] = &leaves[..] else { return Err(NoView::Unfamiliar) };
    Ok(View::Value(target_of(pointer, instance.reader)?))
}

/// A wrapper around a pointer, or around another such wrapper.
pub fn wrapped_pointer(instance: Instance<'_>) -> Attempt {
    match &instance.leaves()?[..] {
        [pointer] if pointer.ty.pointed_array().is_some() => Ok(View::Value(pointer.clone())),
        _ => Err(NoView::Unfamiliar),
    }
}

/// The low 13 bits of a `tfloat32_t` do not count.
pub fn tensor_float(instance: Instance<'_>) -> Attempt {
    Ok(View::Value(Object::bits(Type::Number(NumberType::FLOAT), instance.integer("storage")? & !0x1FFF)))
}
