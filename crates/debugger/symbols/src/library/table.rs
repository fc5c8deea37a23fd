//! The types that have a [`View`]. To add a type, add an entry.

use super::{Attempt, Instance, View, cute, familiar, groups, standard};
use crate::format::format_number;
use crate::number_value::NumberValue;
use crate::template_name::TemplateName;
use crate::types::{NumberKind, NumberType, Type};
use crate::value::Object;
use warpstep_ir::SmallFloat;

enum Contents {
    /// The type holds just the bits of one number.
    Number(NumberType),
    /// It holds several, each of this many bits.
    Packed(NumberType, u64),
    Other(fn(Instance<'_>) -> Attempt),
}
use Contents::{Number, Other, Packed};

const fn small(name: &'static str, format: SmallFloat) -> NumberType {
    NumberType::new(name, NumberKind::Small(format), 1)
}

const E4M3: NumberType = small("__nv_fp8_e4m3", SmallFloat::E4m3);
const E5M2: NumberType = small("__nv_fp8_e5m2", SmallFloat::E5m2);
const E8M0: NumberType = small("__nv_fp8_e8m0", SmallFloat::Ue8m0);
const E2M3: NumberType = small("__nv_fp6_e2m3", SmallFloat::E2m3);
const E3M2: NumberType = small("__nv_fp6_e3m2", SmallFloat::E3m2);
const E2M1: NumberType = small("__nv_fp4_e2m1", SmallFloat::E2m1);

/// Each entry has a part of the path of the type's header, its names, and its contents. nvcc's debug information has no
/// namespaces, so the header is what tells a library's `array` from the user's.
const TYPES: &[(&str, &[&str], Contents)] = &[
    ("", &["__nv_fp8_e4m3", "float_e4m3_t", "Float8_e4m3fn"], Number(E4M3)),
    ("", &["__nv_fp8_e5m2", "float_e5m2_t", "Float8_e5m2"], Number(E5M2)),
    ("", &["__nv_fp8_e8m0", "float_ue8m0_t", "Float8_e8m0fnu"], Number(E8M0)),
    ("", &["__nv_fp6_e2m3", "float_e2m3_t"], Number(E2M3)),
    ("", &["__nv_fp6_e3m2", "float_e3m2_t"], Number(E3M2)),
    ("", &["__nv_fp4_e2m1", "float_e2m1_t"], Number(E2M1)),
    ("", &["__nv_fp8x2_e4m3", "__nv_fp8x4_e4m3"], Packed(E4M3, 8)),
    ("", &["__nv_fp8x2_e5m2", "__nv_fp8x4_e5m2"], Packed(E5M2, 8)),
    ("", &["__nv_fp8x2_e8m0", "__nv_fp8x4_e8m0"], Packed(E8M0, 8)),
    ("", &["__nv_fp6x2_e2m3", "__nv_fp6x4_e2m3"], Packed(E2M3, 8)),
    ("", &["__nv_fp6x2_e3m2", "__nv_fp6x4_e3m2"], Packed(E3M2, 8)),
    ("", &["__nv_fp4x2_e2m1", "__nv_fp4x4_e2m1"], Packed(E2M1, 4)),
    ("cutlass/", &["half_t"], Number(NumberType::HALF)),
    ("cutlass/", &["bfloat16_t"], Number(NumberType::BFLOAT16)),
    ("cutlass/", &["tfloat32_t"], Other(standard::tensor_float)),
    ("cutlass/", &["Array"], Other(standard::packed_array)),
    ("cutlass/", &["complex"], Other(standard::complex)),
    ("util/Half.h", &["Half"], Number(NumberType::HALF)),
    ("util/BFloat16.h", &["BFloat16"], Number(NumberType::BFLOAT16)),
    ("TensorAccessor.h", &["GenericPackedTensorAccessor", "TensorAccessor"], Other(standard::accessor)),
    ("cuda/std/", &["array"], Other(standard::array)),
    ("cuda/std/", &["span"], Other(standard::span)),
    ("cuda/std/", &["mdspan"], Other(standard::mdspan)),
    ("cuda/std/", &["tuple"], Other(standard::tuple)),
    ("cuda/std/", &["pair"], Other(standard::pair)),
    ("cuda/std/", &["optional"], Other(standard::optional)),
    ("cuda/std/", &["complex"], Other(standard::complex)),
    ("cuda/", &["atomic"], Other(standard::atomic)),
    ("cuda/", &["atomic_ref"], Other(standard::reference)),
    ("c++/", &["array"], Other(standard::array)),
    ("thrust/", &["complex"], Other(standard::complex)),
    ("thrust/", &["device_ptr", "pointer", "normal_iterator"], Other(standard::wrapped_pointer)),
    ("thrust/", &["device_reference"], Other(standard::reference)),
    ("cooperative_groups", &["thread_block"], Other(groups::block)),
    ("cooperative_groups", &["thread_block_tile"], Other(groups::tile)),
    ("cooperative_groups", &["coalesced_group"], Other(groups::coalesced)),
    ("cooperative_groups", &["grid_group"], Other(groups::grid)),
    ("cute/", &["array", "array_aligned"], Other(standard::array)),
    ("cute/", &["C", "tuple", "Underscore", "MixedBits"], Other(cute::int_tuple)),
    ("cute/", &["Layout", "ComposedLayout"], Other(cute::layout)),
    ("cute/", &["Tensor"], Other(cute::tensor)),
    ("cute/", &["gmem_ptr", "smem_ptr", "rmem_ptr"], Other(standard::wrapped_pointer)),
];

fn contents_of(ty: &Type) -> Option<&'static Contents> {
    let record = ty.record()?;
    let file = record.identity.file.as_deref()?;
    let stem = TemplateName::of(&record.name).stem;
    TYPES
        .iter()
        .find(|(header, names, _)| names.contains(&stem) && file.contains(header))
        .map(|(.., contents)| contents)
}

/// The kind of number whose bits a class holds, if that is all there is to it.
pub fn wrapped_number(ty: &Type) -> Option<NumberType> {
    match contents_of(ty)? {
        &Number(number) if u64::from(number.size) == ty.size() => Some(number),
        _ => None,
    }
}

fn named_numbers() -> impl Iterator<Item = (&'static str, NumberType)> {
    let numbers = TYPES
        .iter()
        .filter_map(|(_, names, contents)| if let Number(number) = contents { Some((names, *number)) } else { None });
    numbers.flat_map(|(names, number)| names.iter().map(move |&name| (name, number)))
}

pub(super) fn number_named(stem: &str) -> Option<NumberType> {
    named_numbers().find(|&(name, _)| name == stem).map(|(_, number)| number)
}

/// Lists the small floats for the host's debugger. A type of one byte comes with its 256 values, and one of two bytes
/// with the name of its format.
pub fn small_floats() -> impl Iterator<Item = (&'static str, &'static str, Vec<String>)> {
    let built_in = [NumberType::HALF, NumberType::BFLOAT16].map(|number| (number.name, number));
    named_numbers().chain(built_in).map(|(name, number)| {
        let text = |bits| format_number(NumberValue::decode(number, bits), number);
        (name, number.name, (0..256).filter(|_| number.size == 1).map(text).collect())
    })
}

pub(super) fn describe(instance: Instance<'_>) -> Attempt {
    let Instance { object, reader } = instance;
    match *familiar(contents_of(&object.ty))? {
        Number(_) => {
            Ok(View::Value(Object { ty: Type::Number(familiar(wrapped_number(&object.ty))?), ..object.clone() }))
        }
        Packed(number, width) => {
            let bits = reader.bits(object)?;
            let item = |index: u64| Object::bits(Type::Number(number), bits >> (index * width) & ((1 << width) - 1));
            Ok(View::Tuple((0..object.size().min(8) * 8 / width).map(item).collect()))
        }
        Other(describe) => describe(instance),
    }
}
