//! Maps coordinates to elements, as CuTe's layouts do. The layouts of `mdspan` and of accessors are flat ones.

use crate::error::{Result, invalid};
use crate::number_value::NumberValue;
use crate::types::NumberType;
use crate::value::{Object, ValueReader};
use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Integer {
    pub value: i64,
    /// Whether the value is a part of the type. CuTe prints such a one after an underscore.
    pub is_static: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum IntTuple {
    Integer(Integer),
    /// In a coordinate, `_` keeps a whole mode.
    Underscore,
    Tuple(Vec<IntTuple>),
}

/// CuTe's `Swizzle<BITS, BASE, SHIFT>`, which flips some bits of an offset by others.
#[derive(Debug, Clone, Copy)]
pub struct Swizzle {
    pub bits: u32,
    pub base: u32,
    pub shift: i32,
}

#[derive(Debug, Clone)]
pub struct Layout {
    pub shape: IntTuple,
    pub stride: IntTuple,
    /// The swizzle that is applied last, and the offset that is added before it.
    pub swizzle: Option<(Swizzle, Integer)>,
}

#[derive(Debug, Clone)]
pub struct Tensor {
    /// The element at offset 0.
    pub first: Object,
    pub layout: Layout,
    /// A swizzle of each element's address.
    pub address_swizzle: Option<Swizzle>,
    /// In CuTe, one index counts through all elements. Elsewhere it picks a row.
    pub is_cute: bool,
}

impl Integer {
    pub fn dynamic(value: i64) -> Integer {
        Integer { value, is_static: false }
    }

    pub fn to_object(self) -> Object {
        let number = if i32::try_from(self.value).is_ok() { NumberType::INT } else { NumberType::LONG };
        Object::number(number, NumberValue::Integer(self.value.into()))
    }
}

impl Swizzle {
    fn apply(self, offset: i64) -> i64 {
        let source = offset & (1i64.unbounded_shl(self.bits) - 1).unbounded_shl(self.base + self.shift.max(0) as u32);
        let distance = self.shift.unsigned_abs();
        offset ^ if self.shift >= 0 { source.unbounded_shr(distance) } else { source.unbounded_shl(distance) }
    }
}

impl IntTuple {
    pub fn flat(values: &[i64]) -> IntTuple {
        IntTuple::Tuple(values.iter().map(|&value| IntTuple::Integer(Integer::dynamic(value))).collect())
    }

    /// An integer counts as its own only mode.
    pub fn modes(&self) -> &[IntTuple] {
        if let IntTuple::Tuple(modes) = self { modes } else { std::slice::from_ref(self) }
    }

    pub fn mode(&self, index: u64) -> Result<&IntTuple> {
        self.modes().get(index as usize).map_or_else(|| invalid(format!("{self} has no mode {index}")), Ok)
    }

    /// The product of all its integers.
    pub fn size(&self) -> Integer {
        let one = Integer { value: 1, is_static: true };
        match self {
            IntTuple::Integer(integer) => *integer,
            IntTuple::Underscore => one,
            IntTuple::Tuple(modes) => modes.iter().map(IntTuple::size).fold(one, |all, own| Integer {
                value: all.value.wrapping_mul(own.value),
                is_static: all.is_static && own.is_static,
            }),
        }
    }
}

/// Returns the offset of a coordinate, and adds the modes at its underscores to `kept`.
fn offset_of(coordinate: &IntTuple, shape: &IntTuple, stride: &IntTuple, kept: &mut [Vec<IntTuple>; 2]) -> Result<i64> {
    let mut offset = 0i64;
    match (coordinate, shape, stride) {
        (IntTuple::Underscore, ..) => {
            kept[0].push(shape.clone());
            kept[1].push(stride.clone());
        }
        (IntTuple::Integer(index), IntTuple::Integer(_), IntTuple::Integer(step)) => {
            offset = index.value.wrapping_mul(step.value)
        }
        // One index into several modes counts through the first of them fastest.
        (IntTuple::Integer(index), IntTuple::Tuple(shapes), IntTuple::Tuple(strides)) => {
            let mut rest = index.value;
            for (mode, (shape, stride)) in shapes.iter().zip(strides).enumerate() {
                let size = shape.size().value.max(1);
                let own = if mode + 1 == shapes.len() { rest } else { rest % size };
                rest /= size;
                offset =
                    offset.wrapping_add(offset_of(&IntTuple::Integer(Integer::dynamic(own)), shape, stride, kept)?);
            }
        }
        (IntTuple::Tuple(indexes), IntTuple::Tuple(shapes), IntTuple::Tuple(strides))
            if indexes.len() == shapes.len() =>
        {
            for ((index, shape), stride) in indexes.iter().zip(shapes).zip(strides) {
                offset = offset.wrapping_add(offset_of(index, shape, stride, kept)?);
            }
        }
        _ => return invalid(format!("the coordinate {coordinate} does not fit the shape {shape}")),
    }
    Ok(offset)
}

impl Layout {
    pub fn mode(&self, index: u64) -> Result<Layout> {
        Ok(Layout { shape: self.shape.mode(index)?.clone(), stride: self.stride.mode(index)?.clone(), ..*self })
    }

    /// Returns a coordinate's offset, and the layout of the modes that it keeps, if there are any.
    pub fn slice(&self, coordinate: &IntTuple) -> Result<(i64, Option<Layout>)> {
        let mut kept = [Vec::new(), Vec::new()];
        let offset = offset_of(coordinate, &self.shape, &self.stride, &mut kept)?;
        let moved = self.swizzle.map(|(swizzle, start)| (swizzle, Integer::dynamic(start.value.wrapping_add(offset))));
        if kept[0].is_empty() {
            return Ok((moved.map_or(offset, |(swizzle, offset)| swizzle.apply(offset.value)), None));
        }
        let [shape, stride] = kept.map(IntTuple::Tuple);
        Ok((if moved.is_some() { 0 } else { offset }, Some(Layout { shape, stride, swizzle: moved })))
    }
}

impl Tensor {
    /// How many values a single index can take.
    pub fn index_count(&self) -> u64 {
        let shape = &self.layout.shape;
        let counted = if self.is_cute { shape } else { shape.modes().first().unwrap_or(shape) };
        counted.size().value.max(0) as u64
    }

    /// Returns the element at a coordinate, or the slice if the coordinate has underscores.
    pub fn at(&self, coordinate: &IntTuple, reader: ValueReader<'_>) -> Result<Object> {
        let (offset, kept) = self.layout.slice(coordinate)?;
        let Some(start) = self.first.address().or(matches!(reader, ValueReader::TypesOnly).then_some(0)) else {
            return invalid("the tensor's elements are not in memory");
        };
        let mut address = start.wrapping_add((offset as u64).wrapping_mul(self.first.size()));
        if let (Some(swizzle), None) = (self.address_swizzle, &kept) {
            address = swizzle.apply(address as i64) as u64;
        }
        let first = Object::at(self.first.ty.clone(), address);
        Ok(match kept {
            Some(layout) => super::View::Tensor(Tensor { first, layout, ..*self }).into_object("Tensor"),
            None => first,
        })
    }

    /// Fixes the first mode, and keeps the others.
    pub fn row(&self, index: i64, reader: ValueReader<'_>) -> Result<Object> {
        let own = IntTuple::Integer(Integer::dynamic(index));
        let IntTuple::Tuple(modes) = &self.layout.shape else { return self.at(&own, reader) };
        self.at(
            &IntTuple::Tuple([own].into_iter().chain(modes.iter().skip(1).map(|_| IntTuple::Underscore)).collect()),
            reader,
        )
    }
}

impl fmt::Display for Integer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{}", if self.is_static { "_" } else { "" }, self.value)
    }
}

impl fmt::Display for IntTuple {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            IntTuple::Integer(integer) => integer.fmt(formatter),
            IntTuple::Underscore => formatter.write_str("_"),
            IntTuple::Tuple(modes) => {
                write!(formatter, "({})", modes.iter().map(IntTuple::to_string).collect::<Vec<_>>().join(","))
            }
        }
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((Swizzle { bits, base, shift }, offset)) = self.swizzle {
            write!(formatter, "Sw<{bits},{base},{shift}> o {offset} o ")?;
        }
        write!(formatter, "{}:{}", self.shape, self.stride)
    }
}
