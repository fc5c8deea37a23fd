//! A shader's vectors. They are records whose components can also be indexed, and picked by a swizzle such as `rgb`.

use super::types::record;
use crate::error::{Result, invalid};
use crate::types::{Member, Type};
use crate::value::{Object, ValuePlace, ValueReader};

const KEYWORD: &str = "vector";

pub fn vector_type(name: String, component: Type, length: u64, stride: u64, size: u64) -> Type {
    let members = "xyzw".chars().zip(0..length).map(|(name, index)| (name.into(), component.clone(), index * stride));
    record(KEYWORD, name, size, members)
}

/// Returns the components, if the type is a vector.
pub fn components(ty: &Type) -> Option<&[Member]> {
    match ty.unqualified() {
        Type::Record(record) if record.keyword == KEYWORD => Some(record.members()),
        _ => None,
    }
}

pub fn component(vector: &Object, index: u64, reader: ValueReader<'_>) -> Result<Object> {
    match components(&vector.ty).and_then(|all| all.get(index as usize)) {
        Some(member) => reader.part(vector, member.offset, &member.ty),
        None => invalid(format!("a {} has no component {}", vector.ty, index as i64)),
    }
}

/// Returns `None` unless the object is a vector and the name a swizzle.
pub fn swizzle(vector: &Object, name: &str, reader: ValueReader<'_>) -> Result<Option<Object>> {
    let in_set = |set: &str| name.chars().map(|letter| set.find(letter)).collect::<Option<Vec<_>>>();
    let picks = ["xyzw", "rgba", "stpq"].into_iter().find_map(in_set);
    let Some(picks) = picks.filter(|picks| picks.len() <= 4 && components(&vector.ty).is_some()) else {
        return Ok(None);
    };
    let parts = picks.iter().map(|&pick| component(vector, pick as u64, reader)).collect::<Result<Vec<_>>>()?;
    let [first, _, ..] = &parts[..] else { return Ok(parts.into_iter().next()) };
    let (size, length) = (first.size(), parts.len() as u64);
    let mut bytes = Vec::new();
    for part in &parts {
        bytes.extend(&reader.bits(part)?.to_le_bytes()[..size as usize]);
    }
    let name = format!("{}{length}", vector.ty.to_string().trim_end_matches(char::is_numeric));
    let ty = vector_type(name, first.ty.clone(), length, size, size * length);
    Ok(Some(Object { ty, place: ValuePlace::Bytes(bytes.into()) }))
}
