//! The views of CuTe's integers, layouts and tensors.
//!
//! Their structure and their static integers are in the type's name, and the object holds only the dynamic integers, in
//! the same order. nvcc writes a typedef's name for some template arguments, but a base class has its mangled name.

use super::layout::{IntTuple, Integer, Layout, Swizzle, Tensor};
use super::{Attempt, Instance, NoView, View, familiar};
use crate::template_name::{TemplateName, integer_argument};
use crate::types::{NumberType, Type};
use crate::value::{Object, ValueReader};

/// Pairs the parts of a name with the values that an object holds.
struct Decoder<'a> {
    leaves: std::vec::IntoIter<Object>,
    reader: ValueReader<'a>,
}

/// The full names of the items of a class that derives from a tuple, which in turn derives from `ESO<bool, bool, items>`.
fn items_of_base(ty: &Type) -> Option<Vec<&str>> {
    let base = ty.record()?.members().iter().find(|member| member.is_base)?.ty.record()?;
    let name = TemplateName::of(base.identity.qualified_name.as_deref()?);
    Some(name.arguments.into_iter().skip(if name.stem == "ESO" { 2 } else { 0 }).collect())
}

fn own_name(instance: Instance<'_>) -> TemplateName<'_> {
    let name = TemplateName::of(instance.name());
    TemplateName { arguments: items_of_base(&instance.object.ty).unwrap_or(name.arguments), ..name }
}

fn swizzle(name: &str) -> Attempt<Swizzle> {
    let name = TemplateName::of(name);
    match (name.stem, &name.arguments.iter().map(|text| integer_argument(text)).collect::<Vec<_>>()[..]) {
        ("Swizzle", &[Some(bits @ 0..32), Some(base @ 0..32), Some(shift @ -32..32)]) => {
            Ok(Swizzle { bits: bits as u32, base: base as u32, shift: shift as i32 })
        }
        _ => Err(NoView::Unfamiliar),
    }
}

impl<'a> Decoder<'a> {
    /// Decodes a whole object. It is unfamiliar if it holds more than its name explains.
    fn run(instance: Instance<'a>, decode: impl FnOnce(&mut Self) -> Attempt) -> Attempt {
        let mut decoder = Decoder { leaves: instance.leaves()?.into_iter(), reader: instance.reader };
        let view = decode(&mut decoder)?;
        familiar(decoder.leaves.next().is_none().then_some(view))
    }

    fn dynamic(&mut self) -> Attempt<i64> {
        let leaf = familiar(
            self.leaves
                .next()
                .filter(|leaf| matches!(leaf.ty.unqualified(), Type::Number(number) if !number.is_float())),
        )?;
        Ok(self.reader.integer(&leaf)? as i64)
    }

    fn int_tuple(&mut self, name: &TemplateName<'_>) -> Attempt<IntTuple> {
        let fixed = |text: &str| familiar(integer_argument(text)).map(|value| value as i64);
        let is_integer = |stem: &str| NumberType::named(stem).is_some() || stem.ends_with("long int");
        Ok(match (name.stem, &name.arguments[..]) {
            ("C" | "Int", [value]) => IntTuple::Integer(Integer { value: fixed(value)?, is_static: true }),
            ("tuple" | "Shape" | "Stride" | "Step" | "Coord", items) => IntTuple::Tuple(
                items.iter().map(|item| self.int_tuple(&TemplateName::of(item))).collect::<Attempt<_>>()?,
            ),
            ("Underscore", []) => IntTuple::Underscore,
            ("MixedBits", [known, _]) => IntTuple::Integer(Integer::dynamic(self.dynamic()? | fixed(known)?)),
            (stem, []) if let Some(digits) = stem.strip_prefix('_') => {
                IntTuple::Integer(Integer { value: fixed(digits)?, is_static: true })
            }
            (stem, []) if is_integer(stem) => IntTuple::Integer(Integer::dynamic(self.dynamic()?)),
            _ => return Err(NoView::Unfamiliar),
        })
    }

    fn layout(&mut self, name: &TemplateName<'_>) -> Attempt<Layout> {
        match (name.stem, &name.arguments[..]) {
            ("Layout", [shape, stride]) => Ok(Layout {
                shape: self.int_tuple(&TemplateName::of(shape))?,
                stride: self.int_tuple(&TemplateName::of(stride))?,
                swizzle: None,
            }),
            ("ComposedLayout", [outer, offset, inner]) => {
                let IntTuple::Integer(offset) = self.int_tuple(&TemplateName::of(offset))? else {
                    return Err(NoView::Unfamiliar);
                };
                let inner =
                    familiar(Some(self.layout(&TemplateName::of(inner))?).filter(|inner| inner.swizzle.is_none()))?;
                Ok(Layout { swizzle: Some((swizzle(outer)?, offset)), ..inner })
            }
            _ => Err(NoView::Unfamiliar),
        }
    }

    /// Returns the first element of an engine, and the swizzle of its addresses.
    fn engine(&mut self, name: &TemplateName<'_>) -> Attempt<(Object, Option<Swizzle>)> {
        let inner = |text: &&'_ str| TemplateName::of(text).stem.to_string();
        let is_pointer = |text: &&str| text.ends_with('*');
        match (name.stem, &name.arguments[..]) {
            ("swizzle_ptr", [function, iterator]) => {
                Ok((self.engine(&TemplateName::of(iterator))?.0, Some(swizzle(function)?)))
            }
            ("ViewEngine" | "ConstViewEngine" | "gmem_ptr" | "smem_ptr" | "rmem_ptr", [iterator])
                if is_pointer(iterator) =>
            {
                let pointer = familiar(self.leaves.next())?;
                let Type::Pointer(element) = pointer.ty.unqualified() else { return Err(NoView::Unfamiliar) };
                Ok((Object::at(Type::clone(element), self.reader.bits(&pointer)?), None))
            }
            ("ViewEngine" | "ConstViewEngine", [iterator]) => self.engine(&TemplateName::of(iterator)),
            ("ArrayEngine", [element, length]) => {
                let array = familiar(self.leaves.next())?;
                match array.ty.unqualified() {
                    // An array of elements of fewer than 8 bits is shorter, and has another type.
                    Type::Array(own, count)
                        if Some(i128::from(*count)) == integer_argument(length)
                            && (*count > 1 || own.to_string().contains(&inner(element))) =>
                    {
                        Ok((Object { ty: Type::clone(own), ..array.clone() }, None))
                    }
                    _ => Err(NoView::Unfamiliar),
                }
            }
            _ => Err(NoView::Unfamiliar),
        }
    }
}

pub fn int_tuple(instance: Instance<'_>) -> Attempt {
    let name = TemplateName::of(instance.name());
    // Only a tuple has its items in its base.
    let name = if name.stem == "tuple" { own_name(instance) } else { name };
    Decoder::run(instance, |decoder| decoder.int_tuple(&name).map(View::IntTuple))
}

pub fn layout(instance: Instance<'_>) -> Attempt {
    Decoder::run(instance, |decoder| decoder.layout(&own_name(instance)).map(View::Layout))
}

pub fn tensor(instance: Instance<'_>) -> Attempt {
    let representation = instance.member("rep_")?;
    let [layout, engine] = familiar(items_of_base(&representation.ty))?[..] else { return Err(NoView::Unfamiliar) };
    Decoder::run(instance, |decoder| {
        let layout = decoder.layout(&TemplateName::of(layout))?;
        let (first, address_swizzle) = decoder.engine(&TemplateName::of(engine))?;
        Ok(View::Tensor(Tensor { first, layout, address_swizzle, is_cute: true }))
    })
}
