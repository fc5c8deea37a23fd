//! The maths library and CUDA's simple intrinsics, for a program that has no code of its own for them.

use super::evaluate::boolean;
use super::operators::{self, common_type};
use crate::error::{Result, invalid};
use crate::library;
use crate::number_value::NumberValue;
use crate::types::{NumberType, Type};
use crate::value::{Object, ValueReader};

/// A name, a number of arguments, and the function in double precision.
type RealFunction = (&'static str, usize, fn([f64; 3]) -> f64);

/// Each also has a form for `float`, whose name ends in `f`.
const REAL_FUNCTIONS: &[RealFunction] = &[
    ("fabs", 1, |[x, ..]| x.abs()),
    ("sqrt", 1, |[x, ..]| x.sqrt()),
    ("rsqrt", 1, |[x, ..]| x.sqrt().recip()),
    ("cbrt", 1, |[x, ..]| x.cbrt()),
    ("floor", 1, |[x, ..]| x.floor()),
    ("ceil", 1, |[x, ..]| x.ceil()),
    ("trunc", 1, |[x, ..]| x.trunc()),
    ("round", 1, |[x, ..]| x.round()),
    ("rint", 1, |[x, ..]| x.round_ties_even()),
    ("nearbyint", 1, |[x, ..]| x.round_ties_even()),
    ("exp", 1, |[x, ..]| x.exp()),
    ("exp2", 1, |[x, ..]| x.exp2()),
    ("exp10", 1, |[x, ..]| 10f64.powf(x)),
    ("expm1", 1, |[x, ..]| x.exp_m1()),
    ("log", 1, |[x, ..]| x.ln()),
    ("log2", 1, |[x, ..]| x.log2()),
    ("log10", 1, |[x, ..]| x.log10()),
    ("log1p", 1, |[x, ..]| x.ln_1p()),
    ("sin", 1, |[x, ..]| x.sin()),
    ("cos", 1, |[x, ..]| x.cos()),
    ("tan", 1, |[x, ..]| x.tan()),
    ("asin", 1, |[x, ..]| x.asin()),
    ("acos", 1, |[x, ..]| x.acos()),
    ("atan", 1, |[x, ..]| x.atan()),
    ("sinh", 1, |[x, ..]| x.sinh()),
    ("cosh", 1, |[x, ..]| x.cosh()),
    ("tanh", 1, |[x, ..]| x.tanh()),
    ("asinh", 1, |[x, ..]| x.asinh()),
    ("acosh", 1, |[x, ..]| x.acosh()),
    ("atanh", 1, |[x, ..]| x.atanh()),
    ("erf", 1, |[x, ..]| libm::erf(x)),
    ("erfc", 1, |[x, ..]| libm::erfc(x)),
    ("tgamma", 1, |[x, ..]| libm::tgamma(x)),
    ("lgamma", 1, |[x, ..]| libm::lgamma(x)),
    ("pow", 2, |[x, y, _]| x.powf(y)),
    ("atan2", 2, |[x, y, _]| x.atan2(y)),
    ("hypot", 2, |[x, y, _]| x.hypot(y)),
    ("fmod", 2, |[x, y, _]| x % y),
    ("fmin", 2, |[x, y, _]| x.min(y)),
    ("fmax", 2, |[x, y, _]| x.max(y)),
    ("copysign", 2, |[x, y, _]| x.copysign(y)),
    ("fma", 3, |[x, y, z]| x.mul_add(y, z)),
];

/// The conversions, each with its argument's type, its result's type, and whether it keeps the bits.
const CONVERSIONS: &[(&str, NumberType, NumberType, bool)] = &[
    ("__half2float", NumberType::HALF, NumberType::FLOAT, false),
    ("__float2half", NumberType::FLOAT, NumberType::HALF, false),
    ("__float2half_rn", NumberType::FLOAT, NumberType::HALF, false),
    ("__bfloat162float", NumberType::BFLOAT16, NumberType::FLOAT, false),
    ("__float2bfloat16", NumberType::FLOAT, NumberType::BFLOAT16, false),
    ("__float2bfloat16_rn", NumberType::FLOAT, NumberType::BFLOAT16, false),
    ("__float_as_int", NumberType::FLOAT, NumberType::INT, true),
    ("__float_as_uint", NumberType::FLOAT, NumberType::UNSIGNED, true),
    ("__int_as_float", NumberType::INT, NumberType::FLOAT, true),
    ("__uint_as_float", NumberType::UNSIGNED, NumberType::FLOAT, true),
    ("__double_as_longlong", NumberType::DOUBLE, NumberType::LONG, true),
    ("__longlong_as_double", NumberType::LONG, NumberType::DOUBLE, true),
];

/// Returns the function that a name stands for with these arguments, and the type in which it computes.
fn real_function(name: &str, arguments: &[Object]) -> Option<(&'static RealFunction, NumberType)> {
    let find = |stem: &str| REAL_FUNCTIONS.iter().find(|function| function.0 == stem && function.1 == arguments.len());
    // As in C++, the plain name has an overload for floats.
    let are_floats = arguments.iter().all(|argument| argument.ty.number() == Some(NumberType::FLOAT));
    match find(name) {
        Some(function) => Some((function, if are_floats { NumberType::FLOAT } else { NumberType::DOUBLE })),
        None => Some((find(name.trim_start_matches("__").strip_suffix('f')?)?, NumberType::FLOAT)),
    }
}

/// The symbol that has the GPU's own code for a call, and the type of its arguments and its result.
pub fn symbol(name: &str, arguments: &[Object]) -> Option<(String, NumberType)> {
    let (&(stem, ..), number) = real_function(name, arguments).filter(|_| !name.starts_with("fabs"))?;
    Some((if name == stem && number == NumberType::FLOAT { format!("{stem}f") } else { name.into() }, number))
}

pub fn call(name: &str, arguments: &[Object], reader: ValueReader<'_>) -> Result<Object> {
    let arguments =
        arguments.iter().map(|argument| library::decay(argument.clone(), reader)).collect::<Result<Vec<_>>>()?;
    let as_type =
        |object: &Object, number| reader.converted(object, number).map(|bits| NumberValue::decode(number, bits));
    let integer = |value: u32| Ok(Object::bits(Type::Number(NumberType::INT), value));
    let word = |object: &Object| reader.converted(object, NumberType::UNSIGNED).map(|bits| bits as u32);
    match (name, &arguments[..]) {
        ("isnan", [x]) => Ok(boolean(reader.float(x)?.is_nan())),
        ("isinf", [x]) => Ok(boolean(reader.float(x)?.is_infinite())),
        ("isfinite", [x]) => Ok(boolean(reader.float(x)?.is_finite())),
        ("signbit", [x]) => Ok(boolean(reader.float(x)?.is_sign_negative())),
        ("abs" | "labs" | "llabs", [x]) => {
            operators::unary(if reader.float(x)?.is_sign_negative() { "-" } else { "+" }, x.clone(), reader)
        }
        ("min" | "max", [x, y]) if let Some((first, second)) = x.ty.number().zip(y.ty.number()) => {
            let number = common_type(first, second);
            let (x, y): (NumberValue, NumberValue) = (as_type(x, number)?, as_type(y, number)?);
            let takes_second = x.float().is_nan() || if name == "min" { y < x } else { y > x };
            Ok(Object::number(number, if takes_second { y } else { x }))
        }
        ("__popc", [x]) => integer(word(x)?.count_ones()),
        ("__popcll", [x]) => integer(reader.integer(x)?.count_ones()),
        ("__clz", [x]) => integer(word(x)?.leading_zeros()),
        ("__ffs", [x]) => integer((word(x)?.trailing_zeros() + 1) % 33),
        ("__ldg" | "__ldcs" | "__ldca" | "__ldcg" | "__ldcv" | "__ldlu", [pointer]) => {
            operators::unary("*", pointer.clone(), reader)
        }
        (_, [x])
            if let Some(&(_, from, to, keeps_bits)) = CONVERSIONS.iter().find(|conversion| conversion.0 == name) =>
        {
            let bits = reader.converted(x, from)?;
            Ok(if keeps_bits {
                Object::bits(Type::Number(to), bits)
            } else {
                Object::number(to, NumberValue::decode(from, bits))
            })
        }
        _ if let Some((&(stem, _, function), number)) = real_function(name, &arguments) => {
            let mut values = [0.0; 3];
            for (value, argument) in values.iter_mut().zip(&arguments) {
                *value = as_type(argument, number).map(NumberValue::float)?;
            }
            // Rounding to double precision first could change the last bit.
            let [x, y, z] = values.map(|value| value as f32);
            let result =
                if stem == "fma" && number == NumberType::FLOAT { x.mul_add(y, z).into() } else { function(values) };
            Ok(Object::number(number, NumberValue::Float(result)))
        }
        _ => invalid(format!("{name} is not a function of the maths library")),
    }
}
