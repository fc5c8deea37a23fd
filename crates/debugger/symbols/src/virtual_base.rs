//! Finds a virtual base, whose offset depends on the class of the complete object.
//!
//! nvcc's DWARF gives the base's offset only for each class as a complete object, and does not say which slot of the
//! virtual table has the true offset. But the table's name tells the class of the complete object, and that class has
//! the offset.

use crate::error::{Error, Result};
use crate::types::{MAX_NESTING, Member, Type, VirtualTable, VirtualTables};
use crate::value::{Object, ValueReader};

/// Returns the offset of each subobject of `complete` that is of this class, including the complete object.
fn offsets_of(class: &Type, complete: &Type, depth: usize) -> Vec<u64> {
    let Type::Record(record) = complete.unqualified() else { return Vec::new() };
    if complete.is_same_class(class) {
        return vec![0];
    }
    let bases = record.members().iter().filter(|member| member.is_base && depth < MAX_NESTING);
    let within = |base: &Member| {
        let start = base.offset;
        offsets_of(class, &base.ty, depth + 1).into_iter().map(move |offset| start.wrapping_add(offset))
    };
    bases.flat_map(within).collect()
}

/// Returns the offset of a virtual base in a complete object. One that shares its table with another base is listed
/// inside that base.
fn virtual_offset(base: &Type, complete: &Type) -> Option<u64> {
    let Type::Record(record) = complete.unqualified() else { return None };
    let mut own = record.members().iter().filter(|member| member.virtual_tables.is_some());
    let listed = own.find(|member| member.ty.is_same_class(base)).map(|member| member.offset);
    listed.or_else(|| offsets_of(base, complete, 0).first().copied())
}

impl ValueReader<'_> {
    pub(crate) fn virtual_base(self, derived: &Object, base: &Type, tables: &VirtualTables) -> Result<Object> {
        let unknown =
            || Error::Unknowable("unknown: it is in a virtual base, and the object's class is not known".into());
        let (Some((gpu, frame)), Some(address)) = (self.thread()?, derived.address()) else { return Err(unknown()) };
        let word = |address: u64| self.bits(&Object::at(Type::Void.pointer(), address));
        let pointer = word(address)?;
        // The pointer points past the table's offsets, so it may point just past the end of the table.
        let holds_pointer = |table: &&VirtualTable| {
            let start =
                self.read_storage(&table.storage, Type::Void, gpu, frame).ok().and_then(|table| table.address());
            start.is_some_and(|start| (1..=table.size).contains(&pointer.wrapping_sub(start)))
        };
        let table = tables.get().into_iter().flatten().find(holds_pointer).ok_or_else(unknown)?;
        let complete = match offsets_of(&derived.ty, &table.class, 0)[..] {
            // The Itanium ABI keeps the offset to the top two words before the pointer.
            _ if !table.is_for_construction => address.wrapping_add(word(pointer.wrapping_sub(16))?),
            [offset] => address.wrapping_sub(offset),
            _ => return Err(unknown()),
        };
        let offset = virtual_offset(base, &table.class).ok_or_else(unknown)?;
        Ok(Object::at(base.clone(), complete.wrapping_add(offset)))
    }
}
