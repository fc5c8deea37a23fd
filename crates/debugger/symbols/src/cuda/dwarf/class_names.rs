//! Recovers the qualified names of classes. nvcc's DWARF has no namespaces, but the mangled names elsewhere in it
//! contain them.

use super::tree::{DwarfEntry, EntryTree};
use crate::names::{self, demangle};
use crate::template_name::TemplateName;
use gimli::constants::*;
use rustc_hash::FxHashMap;

/// nvcc describes a class that is used as a base a second time, without tail padding or virtual bases. That copy's name
/// is this prefix and the class's mangled name.
pub const BASE_COPY_PREFIX: &str = "__SO__";

/// Returns the class that a name such as `__b_N2ns1BE` stands for.
pub fn after_prefix(name: &str, prefix: &str) -> Option<String> {
    name.strip_prefix(prefix).map(|mangled| demangle(&format!("_Z{mangled}")))
}

/// Returns the entry offset and the qualified name of a member function's class.
fn class_of<'a>(tree: &'a EntryTree<'a>, function: &'a DwarfEntry<'a>) -> Option<(usize, String)> {
    let this = tree.children(function).next().filter(|first| first.text(DW_AT_name).as_deref() == Some("this"))?;
    let mut types = std::iter::successors(Some(this), |entry| tree.follow(entry, DW_AT_type)).take(8);
    let class = types.find(|entry| matches!(entry.tag, DW_TAG_structure_type | DW_TAG_class_type))?;
    let qualified = demangle(&function.text(DW_AT_MIPS_linkage_name).or_else(|| function.text(DW_AT_linkage_name))?);
    // A stem is a part of the name, so its address tells where the function's own name begins.
    let own = TemplateName::of(&qualified).stem.as_ptr().addr().checked_sub(qualified.as_ptr().addr())?;
    let name = qualified.get(..own)?.strip_suffix("::")?;
    Some((class.offset, name.into()))
}

/// Returns the qualified names that can be recovered, by the offset of each class's entry.
pub fn read<'a>(tree: &'a EntryTree<'a>) -> FxHashMap<usize, String> {
    let declaration = |entry: &DwarfEntry<'_>, name: &str| {
        (entry.number(DW_AT_decl_file), entry.number(DW_AT_decl_line), names::stem(name))
    };
    let mut found = FxHashMap::default();
    let mut base_copies = FxHashMap::default();
    for entry in &tree.entries {
        let name = entry.text(DW_AT_name).unwrap_or_default();
        if let Some(class) = after_prefix(&name, BASE_COPY_PREFIX) {
            // All instances of a template have one declaration.
            base_copies.extend((!class.contains('<')).then(|| (declaration(entry, &class), class.clone())));
            found.insert(entry.offset, class);
        } else if let Some(class) = after_prefix(&name, "__b_").or_else(|| after_prefix(&name, "__v_")) {
            found.extend(tree.follow(entry, DW_AT_type).map(|base| (base.offset, class)));
        } else if entry.tag == DW_TAG_subprogram {
            found.extend(class_of(tree, entry));
        }
    }
    for entry in tree.entries.iter().filter(|entry| entry.tag == DW_TAG_structure_type) {
        if let Some(class) = entry.text(DW_AT_name).and_then(|name| base_copies.get(&declaration(entry, &name))) {
            found.entry(entry.offset).or_insert_with(|| class.clone());
        }
    }
    found
}
