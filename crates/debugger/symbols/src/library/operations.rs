//! The operators, methods and free functions that apply to each kind of [`View`].

use super::layout::{IntTuple, Integer, Layout, Tensor};
use super::{View, view};
use crate::error::{Result, invalid};
use crate::template_name::{TemplateName, integer_argument};
use crate::types::{NumberType, Type};
use crate::value::{Object, ValueReader};

fn count(value: u64) -> Object {
    Object::bits(Type::Number(NumberType::UNSIGNED_LONG), value)
}

fn boolean(value: bool) -> Object {
    Object::bits(Type::Number(NumberType::BOOL), value)
}

impl IntTuple {
    pub fn into_object(self) -> Object {
        match self {
            IntTuple::Integer(integer) if !integer.is_static => integer.to_object(),
            IntTuple::Integer(_) => View::IntTuple(self).into_object("C"),
            _ => View::IntTuple(self).into_object("tuple"),
        }
    }

    /// Returns the value of a type without members, such as `Int<2>` or `Step<_1, X>`, which need not be in the program.
    pub fn of_static_type(name: &str) -> Option<IntTuple> {
        let name = TemplateName::of(name);
        let fixed = |text| Some(IntTuple::Integer(Integer { value: integer_argument(text)? as i64, is_static: true }));
        match (name.stem, &name.arguments[..]) {
            ("Int" | "C", [value]) => fixed(value),
            ("Shape" | "Stride" | "Step" | "Coord", items) => {
                items.iter().map(|item| IntTuple::of_static_type(item)).collect::<Option<_>>().map(IntTuple::Tuple)
            }
            ("X" | "Underscore", []) => Some(IntTuple::Underscore),
            (stem, []) => fixed(stem.strip_prefix('_')?),
            _ => None,
        }
    }

    fn of(object: &Object, reader: ValueReader<'_>) -> Result<IntTuple> {
        match view(object, reader)? {
            Some(View::IntTuple(tuple)) => Ok(tuple),
            _ => Ok(IntTuple::Integer(Integer::dynamic(reader.integer(object)? as i64))),
        }
    }

    fn of_list(objects: &[Object], reader: ValueReader<'_>) -> Result<IntTuple> {
        objects.iter().map(|object| IntTuple::of(object, reader)).collect::<Result<_>>().map(IntTuple::Tuple)
    }

    fn coordinate(objects: &[Object], reader: ValueReader<'_>) -> Result<IntTuple> {
        if let [only] = objects { IntTuple::of(only, reader) } else { IntTuple::of_list(objects, reader) }
    }
}

fn item(items: &[Object], index: u64) -> Result<Object> {
    items.get(index as usize).cloned().map_or_else(|| invalid(format!("the tuple has only {} items", items.len())), Ok)
}

/// Applies `[]`. Returns `None` if the object has no view that can be indexed.
pub fn index(object: &Object, position: &Object, reader: ValueReader<'_>) -> Result<Option<Object>> {
    Ok(Some(match view(object, reader)? {
        Some(View::Elements(array, _)) => element(&array, reader.integer(position)?, reader)?,
        Some(View::Tuple(items)) => item(
            &items,
            if position.is_detached() || !matches!(reader, ValueReader::TypesOnly) {
                reader.integer(position)?
            } else {
                0
            },
        )?,
        Some(View::Tensor(tensor)) if tensor.is_cute => tensor.at(&IntTuple::of(position, reader)?, reader)?,
        Some(View::Tensor(tensor)) => tensor.row(reader.integer(position)? as i64, reader)?,
        _ => return Ok(None),
    }))
}

fn element(array: &Object, index: u64, reader: ValueReader<'_>) -> Result<Object> {
    let Type::Array(element, _) = array.ty.unqualified() else { return invalid("it is not an array") };
    reader.part(array, index.wrapping_mul(element.size()), element)
}

/// Calls a method of the first argument, or a free function. `modes` are the integers between the angle brackets of
/// `size<2>(t)`. Returns `None` if there is no such operation.
pub fn apply(name: &str, modes: &[u64], arguments: &[Object], reader: ValueReader<'_>) -> Result<Option<Object>> {
    let [object, rest @ ..] = arguments else { return Ok(None) };
    let found = match (name, object.ty.unqualified()) {
        ("make_coord" | "make_shape" | "make_stride" | "make_step", _) => {
            return Ok(Some(IntTuple::of_list(arguments, reader)?.into_object()));
        }
        ("make_gmem_ptr" | "make_smem_ptr" | "make_rmem_ptr" | "raw_pointer_cast", Type::Pointer(_)) => {
            return Ok(Some(object.clone()));
        }
        ("make_tensor", Type::Pointer(element)) => {
            return make_tensor(Object::at(Type::clone(element), reader.bits(object)?), rest, reader);
        }
        ("make_layout", _) => {
            return Ok(make_layout(arguments, reader)?.map(|layout| View::Layout(layout).into_object("Layout")));
        }
        (_, &Type::Array(_, length)) => View::Elements(object.clone(), length),
        _ if let Some(found) = view(object, reader)? => found,
        _ => return Ok(None),
    };
    Ok(Some(match (found, name, modes, rest) {
        (View::Value(value), "load" | "get" | "base" | "raw_pointer_cast", [], _) => value,
        (View::Optional(value), "has_value", [], []) => boolean(value.is_some()),
        (View::Optional(value), "value", [], []) => value.map_or_else(|| invalid("the optional has no value"), Ok)?,
        (View::Optional(value), "value_or", [], [other]) => value.unwrap_or_else(|| other.clone()),
        (View::Elements(array, length), _, [], _) => return sequence_method(name, &array, length, rest, reader),
        (View::Elements(array, _), "get", &[index], []) => element(&array, index, reader)?,
        (View::Tuple(items), "get", &[index], []) => item(&items, index)?,
        (View::Tuple(items), "size", [], []) => count(items.len() as u64),
        (View::Complex([real, _]), "real", [], []) => real,
        (View::Complex([_, imaginary]), "imag", [], []) => imaginary,
        (View::Properties(all), "get", &[index], []) => {
            item(&all.into_iter().map(|(_, value)| value).collect::<Vec<_>>(), index)?
        }
        (View::Properties(all), _, [], []) => {
            let name = if name == "num_threads" { "size" } else { name };
            return Ok(all.into_iter().find(|&(own, _)| own == name).map(|(_, value)| value));
        }
        (View::IntTuple(tuple), _, _, []) => return tuple_function(name, modes, &tuple),
        (View::Layout(layout), "operator()", [], [_, ..]) => {
            match layout.slice(&IntTuple::coordinate(rest, reader)?)? {
                (_, Some(slice)) => View::Layout(slice).into_object("Layout"),
                (offset, None) => Integer::dynamic(offset).to_object(),
            }
        }
        (View::Layout(layout), _, _, []) => return layout_function(name, modes, &layout),
        (View::Tensor(tensor), "operator()", [], _) if tensor.is_cute => {
            tensor.at(&IntTuple::coordinate(rest, reader)?, reader)?
        }
        (View::Tensor(tensor), "operator()", [], _) => tensor.at(&IntTuple::of_list(rest, reader)?, reader)?,
        (View::Tensor(tensor), "data" | "data_handle", [], []) if let Some(address) = tensor.first.address() => {
            Object::bits(tensor.first.ty.pointer(), address)
        }
        (View::Tensor(tensor), "extent" | "size" | "stride", [], [axis]) if !tensor.is_cute => {
            let axis = if matches!(reader, ValueReader::TypesOnly) { 0 } else { reader.integer(axis)? };
            (if name == "stride" { tensor.layout.stride } else { tensor.layout.shape }).mode(axis)?.size().to_object()
        }
        (View::Tensor(tensor), "size", [], []) if !tensor.is_cute => count(tensor.layout.shape.size().value as u64),
        (View::Tensor(tensor), "rank", [], []) if !tensor.is_cute => count(tensor.layout.shape.modes().len() as u64),
        (View::Tensor(tensor), _, _, []) if tensor.is_cute => return layout_function(name, modes, &tensor.layout),
        _ => return Ok(None),
    }))
}

fn sequence_method(
    name: &str,
    array: &Object,
    length: u64,
    arguments: &[Object],
    reader: ValueReader<'_>,
) -> Result<Option<Object>> {
    let pointer_to = |index| {
        let found = element(array, index, reader)?;
        found
            .address()
            .map_or_else(|| invalid("it is not in memory"), |address| Ok(Object::bits(found.ty.pointer(), address)))
    };
    let checked = |index: u64| match index < length || matches!(reader, ValueReader::TypesOnly) {
        true => element(array, index, reader),
        false => invalid(format!("there are only {length} elements")),
    };
    Ok(Some(match (name, arguments) {
        ("size", []) => count(length),
        ("size_bytes", []) => count(array.size()),
        ("empty", []) => boolean(length == 0),
        ("data" | "begin", []) => pointer_to(0)?,
        ("end", []) => pointer_to(length)?,
        ("front", []) => checked(0)?,
        ("back", []) => checked(length.wrapping_sub(1))?,
        ("at", [index]) => checked(reader.integer(index)?)?,
        _ => return Ok(None),
    }))
}

fn make_layout(arguments: &[Object], reader: ValueReader<'_>) -> Result<Option<Layout>> {
    Ok(match arguments {
        [only] if let Some(View::Layout(layout)) = view(only, reader)? => Some(layout),
        [shape, stride] => {
            Some(Layout { shape: IntTuple::of(shape, reader)?, stride: IntTuple::of(stride, reader)?, swizzle: None })
        }
        _ => None,
    })
}

fn make_tensor(first: Object, arguments: &[Object], reader: ValueReader<'_>) -> Result<Option<Object>> {
    let tensor =
        |layout| View::Tensor(Tensor { first, layout, address_swizzle: None, is_cute: true }).into_object("Tensor");
    Ok(make_layout(arguments, reader)?.map(tensor))
}

fn tuple_function(name: &str, modes: &[u64], tuple: &IntTuple) -> Result<Option<Object>> {
    let inner = || modes.iter().try_fold(tuple, |tuple, &mode| tuple.mode(mode));
    let result = match name {
        "get" | "shape" => inner()?.clone(),
        "size" => IntTuple::Integer(inner()?.size()),
        "rank" => IntTuple::Integer(Integer { value: inner()?.modes().len() as i64, is_static: true }),
        "select" => IntTuple::Tuple(modes.iter().map(|&mode| tuple.mode(mode).cloned()).collect::<Result<_>>()?),
        "value" if let IntTuple::Integer(integer) = tuple => return Ok(Some(integer.to_object())),
        _ => return Ok(None),
    };
    Ok(Some(result.into_object()))
}

fn layout_function(name: &str, modes: &[u64], layout: &Layout) -> Result<Option<Object>> {
    match name {
        "layout" => Ok(Some(
            View::Layout(modes.iter().try_fold(layout.clone(), |layout, &mode| layout.mode(mode))?)
                .into_object("Layout"),
        )),
        "stride" if layout.swizzle.is_none() => tuple_function("get", modes, &layout.stride),
        "shape" | "size" | "rank" => tuple_function(name, modes, &layout.shape),
        _ => Ok(None),
    }
}
