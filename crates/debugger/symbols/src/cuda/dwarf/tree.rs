//! Reads the entries of `.debug_info` into a tree that can be walked in any order.

use super::sections::DwarfSections;
use gimli::{AttributeValue, DebugAbbrev, DebugInfo, DebugStr, DwAt, DwTag, EndianSlice, LittleEndian, constants};

/// How deeply scopes and types may nest.
pub const MAX_DEPTH: usize = 256;

pub struct EntryTree<'a> {
    /// The entries, in the order of their offsets.
    pub entries: Vec<DwarfEntry<'a>>,
}

pub struct DwarfEntry<'a> {
    pub offset: usize,
    pub tag: DwTag,
    attributes: Vec<(DwAt, EntryValue<'a>)>,
    children: Vec<usize>,
}

#[derive(Clone, Copy)]
pub enum EntryValue<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    /// The offset of another entry.
    Reference(usize),
}

impl<'a> DwarfEntry<'a> {
    pub fn value(&self, name: DwAt) -> Option<EntryValue<'a>> {
        self.attributes.iter().find(|(found, _)| *found == name).map(|&(_, value)| value)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        if let EntryValue::Number(number) = self.value(name)? { Some(number) } else { None }
    }

    pub fn text(&self, name: DwAt) -> Option<String> {
        if let EntryValue::Bytes(bytes) = self.value(name)? {
            Some(String::from_utf8_lossy(bytes).into_owned())
        } else {
            None
        }
    }
}

impl<'a> EntryTree<'a> {
    pub fn read(sections: &'a DwarfSections<'_>) -> Result<EntryTree<'a>, Box<dyn std::error::Error>> {
        let strings = DebugStr::new(&sections.strings, LittleEndian);
        let mut entries: Vec<DwarfEntry<'a>> = Vec::new();
        let mut units = DebugInfo::new(&sections.info, LittleEndian).units();
        let mut start = 0;
        while let Some(unit) = units.next()? {
            let abbreviations = unit.abbreviations(&DebugAbbrev::new(&sections.abbreviations, LittleEndian))?;
            let mut raw = unit.entries_raw(&abbreviations, None)?;
            let mut parents = Vec::<usize>::new();
            while !raw.is_empty() {
                let offset = start + raw.next_offset().0;
                let Some(abbreviation) = raw.read_abbreviation()? else {
                    parents.pop();
                    continue;
                };
                let mut attributes = Vec::new();
                for &specification in abbreviation.attributes() {
                    let attribute = raw.read_attribute(specification)?;
                    attributes.extend(
                        simplify(attribute.raw_value(), start, &strings).map(|value| (attribute.name(), value)),
                    );
                }
                let is_other_unit = |&(name, value): &(DwAt, EntryValue<'_>)| {
                    name == constants::DW_AT_stmt_list
                        && matches!((value, sections.line_program), (EntryValue::Number(own), Some(wanted)) if own != wanted)
                };
                if attributes.iter().any(is_other_unit) {
                    break;
                }
                let index = entries.len();
                parents.last().into_iter().for_each(|&parent| entries[parent].children.push(index));
                parents.extend(abbreviation.has_children().then_some(index));
                if parents.len() > MAX_DEPTH {
                    return Err(format!("it nests more than {MAX_DEPTH} deep").into());
                }
                entries.push(DwarfEntry { offset, tag: abbreviation.tag(), attributes, children: Vec::new() });
            }
            start += unit.length_including_self();
        }
        Ok(EntryTree { entries })
    }

    pub fn children(&'a self, entry: &'a DwarfEntry<'a>) -> impl Iterator<Item = &'a DwarfEntry<'a>> {
        entry.children.iter().map(|&index| &self.entries[index])
    }

    /// Returns the entry that an attribute refers to.
    pub fn follow(&self, entry: &DwarfEntry<'_>, name: DwAt) -> Option<&DwarfEntry<'a>> {
        let EntryValue::Reference(offset) = entry.value(name)? else { return None };
        self.entries.binary_search_by_key(&offset, |entry| entry.offset).ok().map(|index| &self.entries[index])
    }

    /// Returns the entry that has the name and type of an inlined copy. For any other entry, that is the entry itself.
    pub fn origin(&'a self, entry: &'a DwarfEntry<'a>) -> &'a DwarfEntry<'a> {
        self.follow(entry, constants::DW_AT_abstract_origin).unwrap_or(entry)
    }
}

type Slice<'a> = EndianSlice<'a, LittleEndian>;

fn simplify<'a>(
    value: AttributeValue<Slice<'a>>,
    unit_start: usize,
    strings: &DebugStr<Slice<'a>>,
) -> Option<EntryValue<'a>> {
    Some(match value {
        AttributeValue::Addr(address) => EntryValue::Number(address),
        AttributeValue::Sdata(number) => EntryValue::Number(number as u64),
        AttributeValue::Flag(is_set) => EntryValue::Number(is_set.into()),
        AttributeValue::SecOffset(offset) => EntryValue::Number(offset as u64),
        AttributeValue::String(bytes) | AttributeValue::Block(bytes) => EntryValue::Bytes(bytes.slice()),
        AttributeValue::Exprloc(expression) => EntryValue::Bytes(expression.0.slice()),
        AttributeValue::DebugStrRef(offset) => EntryValue::Bytes(strings.get_str(offset).ok()?.slice()),
        AttributeValue::UnitRef(offset) => EntryValue::Reference(unit_start.checked_add(offset.0)?),
        AttributeValue::DebugInfoRef(offset) => EntryValue::Reference(offset.0),
        other => EntryValue::Number(other.udata_value()?),
    })
}
