//! Converts DWARF types to ours. It undoes what nvcc's translation from C++ to C did to classes and scoped enums.

use super::class_names::{self, BASE_COPY_PREFIX};
use super::tree::{DwarfEntry, EntryTree, EntryValue, MAX_DEPTH};
use crate::names::demangle;
use crate::types::*;
use gimli::Reader;
use gimli::constants::*;
use rustc_hash::FxHashMap;
use std::sync::{Arc, OnceLock};

pub struct TypeReader<'a> {
    tree: &'a EntryTree<'a>,
    files: FxHashMap<u32, Arc<str>>,
    /// The types that have been read, by the offset of their entry.
    known: FxHashMap<usize, Type>,
    /// Records whose members are still to be read.
    unfinished: Vec<(&'a DwarfEntry<'a>, Arc<RecordType>)>,
    depth: usize,
    class_names: FxHashMap<usize, String>,
    pub virtual_tables: VirtualTables,
}

fn name_of(entry: &DwarfEntry<'_>) -> String {
    let name = entry.text(DW_AT_name).unwrap_or_default();
    class_names::after_prefix(&name, BASE_COPY_PREFIX).unwrap_or_else(|| demangle(&name))
}

impl<'a> TypeReader<'a> {
    pub fn new(tree: &'a EntryTree<'a>, files: FxHashMap<u32, Arc<str>>) -> Self {
        TypeReader {
            tree,
            files,
            known: FxHashMap::default(),
            unfinished: Vec::new(),
            depth: 0,
            class_names: class_names::read(tree),
            virtual_tables: Arc::default(),
        }
    }

    /// Returns the type that the entry defines, with its name, if users can name it.
    pub fn named(&mut self, entry: &'a DwarfEntry<'a>) -> Option<(String, Type)> {
        let tags =
            [DW_TAG_typedef, DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type, DW_TAG_enumeration_type];
        let is_base_copy = entry.text(DW_AT_name).is_some_and(|name| name.starts_with(BASE_COPY_PREFIX));
        (tags.contains(&entry.tag) && !is_base_copy).then(|| (name_of(entry), self.read(entry)))
    }

    pub fn type_of(&mut self, entry: &DwarfEntry<'_>) -> Type {
        self.tree.follow(entry, DW_AT_type).map_or(Type::Void, |target| self.read(target))
    }

    fn read(&mut self, entry: &'a DwarfEntry<'a>) -> Type {
        if let Some(known) = self.known.get(&entry.offset) {
            return known.clone();
        }
        self.depth += 1;
        let ty = if self.depth > MAX_DEPTH { Type::Void } else { self.convert(entry) };
        self.depth -= 1;
        self.known.insert(entry.offset, ty.clone());
        ty
    }

    fn convert(&mut self, entry: &'a DwarfEntry<'a>) -> Type {
        let name = name_of(entry);
        let size = entry.number(DW_AT_byte_size).unwrap_or(0);
        match entry.tag {
            DW_TAG_base_type => base(entry, name, size),
            DW_TAG_pointer_type => Type::Pointer(self.type_of(entry).into()),
            DW_TAG_reference_type | DW_TAG_rvalue_reference_type => Type::Reference(self.type_of(entry).into()),
            DW_TAG_const_type => Type::Qualified("const", self.type_of(entry).into()),
            DW_TAG_volatile_type => Type::Qualified("volatile", self.type_of(entry).into()),
            DW_TAG_restrict_type => self.type_of(entry),
            DW_TAG_typedef => Type::Alias(Arc::new((name, self.type_of(entry)))),
            DW_TAG_subroutine_type => Type::Function,
            DW_TAG_array_type => {
                let length = |range: &DwarfEntry<'_>| {
                    range.number(DW_AT_count).or_else(|| range.number(DW_AT_upper_bound)?.checked_add(1))
                };
                let lengths: Vec<u64> =
                    self.tree.children(entry).take(32).map(|range| length(range).unwrap_or(0)).collect();
                lengths.into_iter().rfold(self.type_of(entry), |element, length| Type::Array(element.into(), length))
            }
            DW_TAG_enumeration_type => {
                let value = |child: &DwarfEntry<'_>| Some((name_of(child), child.number(DW_AT_const_value)? as i64));
                let values: Vec<_> = self.tree.children(entry).filter_map(value).collect();
                let kind =
                    if values.iter().any(|&(_, value)| value < 0) { NumberKind::Signed } else { NumberKind::Unsigned };
                let underlying =
                    self.type_of(entry).number().or(NumberType::of(kind, size as u8)).unwrap_or(NumberType::INT);
                Type::Enum(Arc::new(EnumType { name, underlying, values }))
            }
            _ if ["__half", "__nv_bfloat16"].contains(&name.as_str()) => {
                NumberType::named(&name).map_or(Type::Void, Type::Number)
            }
            DW_TAG_structure_type | DW_TAG_class_type | DW_TAG_union_type => {
                let keyword = if entry.tag == DW_TAG_union_type { "union" } else { "struct" };
                let identity = RecordIdentity {
                    qualified_name: self.class_names.get(&entry.offset).cloned(),
                    file: entry.number(DW_AT_decl_file).and_then(|file| self.files.get(&(file as u32)).cloned()),
                    line: entry.number(DW_AT_decl_line).unwrap_or(0),
                };
                let record = Arc::new(RecordType { keyword, name, size, members: OnceLock::new(), identity });
                self.unfinished.push((entry, record.clone()));
                Type::Record(record)
            }
            _ => Type::Void,
        }
    }

    /// Reads the members of all records. They are read last, because they may point back to their record.
    pub fn finish(mut self) {
        while let Some((entry, record)) = self.unfinished.pop() {
            let children =
                self.tree.children(entry).filter(|child| matches!(child.tag, DW_TAG_member | DW_TAG_inheritance));
            record.members.get_or_init(|| children.filter_map(|child| self.member(child)).collect());
        }
    }

    fn member(&mut self, entry: &DwarfEntry<'_>) -> Option<Member> {
        let name = entry.text(DW_AT_name).unwrap_or_default();
        let ty = self.type_of(entry);
        let offset = match entry.value(DW_AT_data_member_location) {
            Some(EntryValue::Bytes([operation, rest @ ..])) if *operation == DW_OP_plus_uconst.0 => {
                gimli::EndianSlice::new(rest, gimli::LittleEndian).read_uleb128().ok()?
            }
            Some(EntryValue::Number(offset)) => offset,
            None if entry.value(DW_AT_declaration).is_none() => 0,
            _ => return None,
        };
        let mut bits = None;
        if let Some(width) = entry.number(DW_AT_bit_size) {
            // DWARF 2 counts from the most significant bit of the storage unit.
            let unit = entry.number(DW_AT_byte_size).unwrap_or_else(|| ty.size()).min(16) * 8;
            let shift = unit.wrapping_sub(entry.number(DW_AT_bit_offset)?).wrapping_sub(width);
            bits = Some(
                (1..=128).contains(&width).then_some(BitField { shift: shift.min(128) as u32, width: width as u32 })?,
            );
        }
        let virtual_tables = name.starts_with("__v_").then(|| self.virtual_tables.clone());
        let is_base = entry.tag == DW_TAG_inheritance || name.starts_with("__b_") || virtual_tables.is_some();
        let is_padding = name.starts_with("__nv_no_debug_dummy");
        (!is_padding).then(|| Member {
            name: if is_base { String::new() } else { name },
            is_base,
            ty,
            offset,
            bits,
            virtual_tables,
        })
    }
}

/// Reads a base type. A number that we cannot compute with, such as a 128-bit float, becomes a record of its 64-bit
/// words.
fn base(entry: &DwarfEntry<'_>, name: String, size: u64) -> Type {
    let kind = match DwAte(entry.number(DW_AT_encoding).unwrap_or(0) as u8) {
        DW_ATE_boolean => NumberKind::Bool,
        DW_ATE_float => NumberKind::Float,
        DW_ATE_signed | DW_ATE_signed_char => NumberKind::Signed,
        _ => NumberKind::Unsigned,
    };
    let named = NumberType::named(&name).filter(|number| u64::from(number.size) == size);
    match named.or_else(|| NumberType::of(kind, size.try_into().ok()?)) {
        Some(number) => Type::Number(number),
        None if size == 0 => Type::Void,
        None => {
            let ty = Type::Array(Type::Number(NumberType::UNSIGNED_LONG).into(), size / 8);
            let words =
                Member { name: "words".into(), is_base: false, ty, offset: 0, bits: None, virtual_tables: None };
            Type::Record(Arc::new(RecordType {
                keyword: "struct",
                name,
                size,
                members: vec![words].into(),
                identity: RecordIdentity::default(),
            }))
        }
    }
}
