//! What C++ operators do to numbers and pointers.

use super::evaluate::boolean;
use crate::error::{Result, invalid};
use crate::library;
use crate::number_value::NumberValue;
use crate::shader::vectors;
use crate::types::{NumberKind, NumberType, Type};
use crate::value::{Object, ValueReader};

/// For an assignment operator, returns the operation before its `=`.
pub fn assigned_operation(operator: &str) -> Option<&str> {
    operator.strip_suffix('=').filter(|operation| !matches!(*operation, "=" | "!" | "<" | ">"))
}

fn promoted(number: NumberType) -> NumberType {
    match number.kind {
        NumberKind::Small(_) => NumberType::FLOAT,
        _ if number.size < 4 && !number.is_float() => NumberType::INT,
        _ => number,
    }
}

/// Applies C++'s usual arithmetic conversions.
pub fn common_type(a: NumberType, b: NumberType) -> NumberType {
    if a == b && a.is_float() {
        return a;
    }
    let rank = |number: &NumberType| (number.is_float(), number.size, number.kind == NumberKind::Unsigned);
    std::cmp::max_by_key(promoted(a), promoted(b), rank)
}

fn pointee(object: &Object) -> Option<&Type> {
    match object.ty.unqualified() {
        Type::Pointer(target) | Type::Array(target, _) => Some(target),
        _ => None,
    }
}

fn number_of(object: &Object) -> NumberType {
    object.ty.number().unwrap_or(NumberType::UNSIGNED_LONG)
}

/// An optional is true if it has a value.
pub fn is_true(object: &Object, reader: ValueReader<'_>) -> Result<bool> {
    let has_value = object.ty.record().map(|_| library::apply("has_value", &[], std::slice::from_ref(object), reader));
    Ok(reader.scalar(has_value.transpose()?.flatten().as_ref().unwrap_or(object))?.is_true())
}

pub fn unary(operator: &str, object: Object, reader: ValueReader<'_>) -> Result<Object> {
    let object = if operator == "&" { object } else { library::decay(object, reader)? };
    match (operator, pointee(&object)) {
        ("*", None) if let Some(value) = library::apply("value", &[], std::slice::from_ref(&object), reader)? => {
            Ok(value)
        }
        ("&", _) => match object.address() {
            Some(address) => Ok(Object::bits(object.ty.pointer(), address)),
            None => invalid("it is not in memory, so it has no address"),
        },
        ("*", Some(target)) if matches!(target.unqualified(), Type::Void) => {
            invalid("cannot follow a pointer to void; cast it first")
        }
        ("*", Some(target)) => Ok(Object::at(target.clone(), reader.integer(&object)?)),
        ("*", None) => invalid(format!("a value of type `{}` is not a pointer", object.ty)),
        _ => {
            if operator == "!" {
                return Ok(boolean(!is_true(&object, reader)?));
            }
            let result = match (operator, reader.scalar(&object)?) {
                ("-", NumberValue::Float(value)) => NumberValue::Float(-value),
                ("-", value) => NumberValue::Integer(value.integer().wrapping_neg()),
                ("~", NumberValue::Float(_)) => return invalid("`~` needs an integer"),
                ("~", value) => NumberValue::Integer(!value.integer()),
                (_, value) => value,
            };
            Ok(Object::number(promoted(number_of(&object)), result))
        }
    }
}

pub fn binary(operator: &str, left: Object, right: Object, reader: ValueReader<'_>) -> Result<Object> {
    if operator == "["
        && let Some(element) = library::index(&left, &right, reader)?
    {
        return Ok(element);
    }
    let left = if operator == "@" { left } else { library::decay(left, reader)? };
    on_scalars(operator, &left, &library::decay(right, reader)?, reader)
}

fn on_scalars(operator: &str, left: &Object, right: &Object, reader: ValueReader<'_>) -> Result<Object> {
    let stride = |target: &Type, index: &Object| reader.integer(index).map(|index| index.wrapping_mul(target.size()));
    match (operator, pointee(left), pointee(right)) {
        ("[", Some(element), _) if matches!(left.ty.unqualified(), Type::Array(..)) => {
            reader.part(left, stride(element, right)?, element)
        }
        ("[", Some(_), _) => unary("*", on_scalars("+", left, right, reader)?, reader),
        ("[", None, _) if vectors::components(&left.ty).is_some() => {
            vectors::component(left, reader.integer(right)?, reader)
        }
        ("[", None, _) => {
            invalid(format!("a value of type `{}` cannot be indexed, or its operator[] is inlined everywhere", left.ty))
        }
        ("@", ..) => match (left.address(), reader.scalar(right)?) {
            (None, _) => invalid("only values in memory can be extended with `@`"),
            (Some(address), NumberValue::Integer(count)) if count > 0 || matches!(reader, ValueReader::TypesOnly) => {
                Ok(Object::at(Type::Array(left.ty.clone().into(), count as u64), address))
            }
            _ => invalid("the count after `@` must be a positive integer"),
        },
        ("+", None, Some(_)) => on_scalars("+", right, left, reader),
        ("+" | "-", Some(target), None) => {
            let address = reader.integer(left)?;
            let offset = stride(target, right)?;
            Ok(Object::bits(
                target.pointer(),
                if operator == "+" { address.wrapping_add(offset) } else { address.wrapping_sub(offset) },
            ))
        }
        ("-", Some(target), Some(_)) => {
            let bytes = reader.integer(left)?.wrapping_sub(reader.integer(right)?) as i64;
            Ok(Object::number(
                NumberType::LONG,
                NumberValue::Integer(i128::from(bytes) / i128::from(target.size().max(1))),
            ))
        }
        _ => arithmetic(operator, left, right, reader),
    }
}

fn arithmetic(operator: &str, left: &Object, right: &Object, reader: ValueReader<'_>) -> Result<Object> {
    let arithmetic = Arithmetic::new(operator, number_of(left), number_of(right));
    let x = arithmetic.left(reader.scalar(left)?);
    let y = arithmetic.right(reader.scalar(right)?);
    match arithmetic.apply(x, y)? {
        None if !matches!(reader, ValueReader::TypesOnly) => invalid("Division by zero"),
        result => Ok(Object::number(arithmetic.result, result.unwrap_or(NumberValue::Integer(0)))),
    }
}

/// A binary operator on numbers of two given types.
pub struct Arithmetic<'a> {
    operator: &'a str,
    types: [NumberType; 2],
    /// The type that the operands are converted to.
    common: NumberType,
    /// For a comparison, whether it holds when the left side is less, equal, greater or unordered.
    outcomes: Option<[bool; 4]>,
    pub result: NumberType,
}

impl Arithmetic<'_> {
    pub fn new(operator: &str, left: NumberType, right: NumberType) -> Arithmetic<'_> {
        let common = if matches!(operator, "<<" | ">>") { promoted(left) } else { common_type(left, right) };
        let outcomes = match operator {
            "==" => Some([false, true, false, false]),
            "!=" => Some([true, false, true, true]),
            "<" => Some([true, false, false, false]),
            ">" => Some([false, false, true, false]),
            "<=" => Some([true, true, false, false]),
            ">=" => Some([false, true, true, false]),
            _ => None,
        };
        Arithmetic {
            operator,
            types: [left, right],
            common,
            outcomes,
            result: outcomes.map_or(common, |_| NumberType::BOOL),
        }
    }

    fn converted(&self, side: usize, value: NumberValue) -> NumberValue {
        if self.types[side] == self.common {
            value
        } else {
            NumberValue::decode(self.common, value.encode(self.common))
        }
    }

    pub fn left(&self, value: NumberValue) -> NumberValue {
        self.converted(0, value)
    }

    pub fn right(&self, value: NumberValue) -> NumberValue {
        if matches!(self.operator, "<<" | ">>") { value } else { self.converted(1, value) }
    }

    /// Takes operands that have been converted. The result has yet to be cut to its type, and is `None` for a division by zero.
    pub fn apply(&self, x: NumberValue, y: NumberValue) -> Result<Option<NumberValue>> {
        use NumberValue::{Float, Integer, LargeUnsigned};
        if let Some(outcomes) = self.outcomes {
            return Ok(Some(Integer(outcomes[x.partial_cmp(&y).map_or(3, |order| (order as i8 + 1) as usize)].into())));
        }
        Ok(Some(match (self.operator, x, y) {
            (_, Integer(_) | LargeUnsigned(_), Integer(_) | LargeUnsigned(_)) => {
                let is_unsigned = self.common.kind == NumberKind::Unsigned;
                return Ok(integer_operation(self.operator, x.integer(), y.integer(), is_unsigned).map(Integer));
            }
            ("+", ..) => Float(x.float() + y.float()),
            ("-", ..) => Float(x.float() - y.float()),
            ("*", ..) => Float(x.float() * y.float()),
            ("/", ..) => Float(x.float() / y.float()),
            (operator, ..) => return invalid(format!("`{operator}` needs integers")),
        }))
    }
}

/// Computes in 128 bits, of which the caller keeps as many as the type has. Returns `None` for a division by zero.
fn integer_operation(operator: &str, x: i128, y: i128, is_unsigned: bool) -> Option<i128> {
    let count = y.clamp(0, 128) as u32;
    Some(match operator {
        "+" => x.wrapping_add(y),
        "-" => x.wrapping_sub(y),
        "*" => x.wrapping_mul(y),
        "&" => x & y,
        "|" => x | y,
        "^" => x ^ y,
        "<<" => x.unbounded_shl(count),
        ">>" if is_unsigned => (x as u128).unbounded_shr(count) as i128,
        ">>" => x.unbounded_shr(count),
        _ if y == 0 => return None,
        "/" if is_unsigned => (x as u128 / y as u128) as i128,
        "/" => x.wrapping_div(y),
        _ if is_unsigned => (x as u128 % y as u128) as i128,
        _ => x.wrapping_rem(y),
    })
}
