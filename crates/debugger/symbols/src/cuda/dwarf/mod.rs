//! Reads the DWARF that `nvcc -G` writes into lexical blocks, variables and types.
#![allow(non_upper_case_globals, reason = "DWARF's own names, as gimli spells them")]

mod class_names;
mod location;
mod sections;
mod tree;
mod types;

use super::code::{InstructionId, ModuleCode};
use crate::location::VariableLocation;
use crate::names::demangle;
use crate::types::{Type, VirtualTable};
use crate::variable::SourceVariable;
use gimli::constants::*;
use rustc_hash::FxHashMap;
use sections::DwarfSections;
use std::ops::Range;
use std::sync::Arc;
use tree::{DwarfEntry, EntryTree};
use types::TypeReader;
use warpstep_gpu_interface::Waypoint;
use warpstep_ptx::{Module, SectionItem};

/// The debug information of one compilation unit.
#[derive(Default)]
pub struct UnitDebugInfo {
    pub files: FxHashMap<u32, Arc<str>>,
    /// The names in `.debug_str`, which `-lineinfo` builds have too.
    pub strings: FxHashMap<String, Arc<str>>,
    /// The outermost block of each function, by the function's index in the module.
    pub functions: FxHashMap<usize, LexicalBlock>,
    pub globals: Vec<SourceVariable>,
    /// The `static` and `__shared__` variables of functions. nvcc puts some in their blocks too, and lists the others
    /// among the globals.
    pub statics: Vec<SourceVariable>,
    pub types: Vec<(String, Type)>,
    /// Why a part of the debug information is missing, if it is.
    pub problem: Option<String>,
}

/// A function's body, an inlined call, or a pair of braces.
pub struct LexicalBlock {
    /// The block's instructions, as indexes within the function.
    pub range: Range<u32>,
    pub inlined: Option<InlinedCall>,
    /// The return type, if the block is a function.
    pub result: Type,
    /// For a function, the name and the type of each parameter in its order. A name may be empty.
    pub parameters: Vec<(String, Type)>,
    pub variables: Vec<SourceVariable>,
    pub children: Vec<LexicalBlock>,
}

pub struct InlinedCall {
    pub name: Arc<str>,
    pub mangled_name: String,
    pub call_file: u32,
    pub call_line: u32,
}

impl LexicalBlock {
    /// Returns the block's own variables, and those of the blocks within it.
    pub fn all_variables(&self) -> Vec<&SourceVariable> {
        self.variables.iter().chain(self.children.iter().flat_map(LexicalBlock::all_variables)).collect()
    }

    pub fn waypoints(&self) -> Vec<Waypoint> {
        let mut all: Vec<_> =
            self.all_variables().into_iter().flat_map(|variable| variable.location.waypoints()).collect();
        all.sort();
        all.dedup();
        all
    }

    /// Returns this block and those within it that contain the instruction, outermost first.
    pub fn path_to(&self, index: u32) -> Vec<&LexicalBlock> {
        let inner = |block: &&'_ LexicalBlock| block.range.contains(&index);
        std::iter::successors(Some(self), |block| block.children.iter().rfind(inner)).collect()
    }
}

/// Reads a unit. What cannot be read is left out, and reported in [`UnitDebugInfo::problem`].
pub fn read(code: &ModuleCode, unit: usize) -> UnitDebugInfo {
    let files = code.files(unit).iter().map(|(&number, path)| (number, crate::source::normalize(path).into()));
    let mut info = UnitDebugInfo { files: files.collect(), ..UnitDebugInfo::default() };
    info.problem =
        read_into(&mut info, code, unit).err().map(|error| format!("some debug information cannot be read: {error}"));
    info
}

fn read_strings(info: &mut UnitDebugInfo, module: &Module, unit: usize) -> Result<(), warpstep_ptx::Error> {
    let mut label = "";
    let mut text = Vec::new();
    module.units[unit].read_section("debug_str", |item| match item {
        SectionItem::Label(name) => label = name,
        SectionItem::Data { offset: 0, .. } => {
            info.strings.entry(label.into()).or_insert_with(|| demangle(&String::from_utf8_lossy(&text)).into());
            text.clear();
        }
        SectionItem::Data { offset, .. } => text.push(offset as u8),
    })
}

fn read_into(info: &mut UnitDebugInfo, code: &ModuleCode, unit: usize) -> Result<(), Box<dyn std::error::Error>> {
    let sections = match code {
        ModuleCode::Ptx(module, _) => {
            read_strings(info, module, unit).and_then(|()| DwarfSections::assemble(module, unit))?
        }
        ModuleCode::Machine(cubin) => DwarfSections::of_cubin(cubin, unit),
    };
    let tree = EntryTree::read(&sections)?;
    let mut reader =
        BlockReader { code, sections: &sections, tree: &tree, types: TypeReader::new(&tree, info.files.clone()) };
    for entry in &tree.entries {
        match entry.tag {
            DW_TAG_subprogram => info.functions.extend(reader.block(entry)),
            DW_TAG_compile_unit | DW_TAG_namespace => info.globals.extend(reader.variables(entry)),
            DW_TAG_variable
                if entry.text(DW_AT_MIPS_linkage_name).is_some_and(|name| crate::names::is_local(&name)) =>
            {
                info.statics.extend(reader.variable(entry))
            }
            _ => info.types.extend(reader.types.named(entry)),
        }
    }
    let tables = info.globals.iter().filter_map(|variable| virtual_table(variable, &info.types)).collect();
    reader.types.virtual_tables.get_or_init(|| tables);
    reader.types.finish();
    info.globals.retain(|variable| !variable.mangled_name.as_deref().is_some_and(crate::names::is_local));
    info.statics.sort_by_cached_key(|variable| (variable.declared, variable.mangled_name.clone()));
    info.statics.dedup_by_key(|variable| variable.mangled_name.clone());
    Ok(())
}

/// Recognises a virtual table. That of a class `Z` is named `_ZTV1Z`, and one for constructing its base `B` is named
/// `_ZTV1B__1Z`.
fn virtual_table(variable: &SourceVariable, types: &[(String, Type)]) -> Option<VirtualTable> {
    let (_, classes) = variable.mangled_name.as_ref()?.split_once("_ZTV")?;
    let VariableLocation::Fixed(storage) = &*variable.location else { return None };
    let mut starts = std::iter::once(0).chain(classes.match_indices("__").map(|(at, _)| at + 2));
    starts.find_map(|start| {
        let name = demangle(&format!("_Z{}", &classes[start..]));
        let (_, class) = types.iter().find(|(_, ty)| ty.qualified_name() == Some(&name))?;
        Some(VirtualTable {
            storage: storage.clone(),
            size: variable.ty.size(),
            class: class.clone(),
            is_for_construction: start > 0,
        })
    })
}

struct BlockReader<'a> {
    code: &'a ModuleCode,
    sections: &'a DwarfSections<'a>,
    tree: &'a EntryTree<'a>,
    types: TypeReader<'a>,
}

impl<'a> BlockReader<'a> {
    /// Reads a lexical block, and returns it with the index of the function that it is in.
    fn block(&mut self, entry: &'a DwarfEntry<'a>) -> Option<(usize, LexicalBlock)> {
        let (function, start) = self.sections.label(entry.number(DW_AT_low_pc)?)?;
        let end = self.sections.end(function, entry.number(DW_AT_high_pc)?)?;
        let [start, end] = [start, end].map(|waypoint| self.code.instruction_after(function, waypoint));
        let end = end.min(self.code.length(function));
        let inlined = (entry.tag == DW_TAG_inlined_subroutine).then(|| {
            let origin = self.tree.origin(entry);
            let name = origin
                .text(DW_AT_MIPS_linkage_name)
                .or_else(|| origin.text(DW_AT_linkage_name))
                .or_else(|| origin.text(DW_AT_name));
            let [call_file, call_line] =
                [DW_AT_call_file, DW_AT_call_line].map(|name| entry.number(name).unwrap_or(0) as u32);
            let mangled_name = name.unwrap_or_default();
            InlinedCall { name: demangle(&mangled_name).into(), mangled_name, call_file, call_line }
        });
        let nested = self
            .tree
            .children(entry)
            .filter(|child| matches!(child.tag, DW_TAG_lexical_block | DW_TAG_inlined_subroutine));
        let children = nested.filter_map(|child| Some(self.block(child)?.1)).collect();
        // clang gives a method's result only where its class declares it.
        let origin = self.tree.origin(entry);
        let declaration = self.tree.follow(origin, DW_AT_specification).filter(|_| origin.value(DW_AT_type).is_none());
        let result = self.types.type_of(declaration.unwrap_or(origin));
        let declared = self
            .tree
            .children(self.tree.origin(entry))
            .filter(|child| entry.tag == DW_TAG_subprogram && child.tag == DW_TAG_formal_parameter);
        let parameters =
            declared.map(|child| (child.text(DW_AT_name).unwrap_or_default(), self.types.type_of(child))).collect();
        let mut block =
            LexicalBlock { range: start..end, inlined, result, parameters, variables: self.variables(entry), children };
        self.include_leading_calls(function, &mut block);
        Some((function, block))
    }

    /// Extends a block's range. Where an inlined function begins with another inlined call, nvcc leaves that call's
    /// instructions out of the range, so they would seem to be the caller's, on a line of the callee.
    fn include_leading_calls(&self, function: usize, block: &mut LexicalBlock) {
        let stated_start = block.range.start;
        block.range.start = block.children.iter().map(|child| child.range.start).fold(stated_start, u32::min);
        let Some(own) = &block.inlined else { return };
        let inner_calls = block.path_to(stated_start).into_iter().skip(1).filter_map(|inner| inner.inlined.as_ref());
        let mut lines: Vec<_> = inner_calls.map(|call| (call.call_file, call.call_line)).collect();
        lines.retain(|&line| line != (own.call_file, own.call_line));
        let is_inner_call = |&index: &u32| {
            let number = self.code.location_index(InstructionId { function, index });
            let location = number.map(|number| &self.code.locations(function)[number as usize]);
            location.is_some_and(|location| lines.contains(&(location.file, location.line)))
        };
        block.range.start = (0..block.range.start).rev().take_while(is_inner_call).last().unwrap_or(block.range.start);
    }

    fn variables(&mut self, parent: &'a DwarfEntry<'a>) -> Vec<SourceVariable> {
        let entries =
            self.tree.children(parent).filter(|child| matches!(child.tag, DW_TAG_variable | DW_TAG_formal_parameter));
        entries.filter_map(|entry| self.variable(entry)).collect()
    }

    fn variable(&mut self, entry: &'a DwarfEntry<'a>) -> Option<SourceVariable> {
        let origin = self.tree.origin(entry);
        let [file, line] = [DW_AT_decl_file, DW_AT_decl_line].map(|name| origin.number(name).unwrap_or(0) as u32);
        let ty = self.types.type_of(origin);
        Some(SourceVariable {
            name: demangle(&origin.text(DW_AT_name)?),
            is_parameter: entry.tag == DW_TAG_formal_parameter,
            mangled_name: origin.text(DW_AT_MIPS_linkage_name).map(Arc::from),
            declared: (file, line),
            location: Arc::new(VariableLocation::read(entry, ty.size(), self.sections)),
            ty,
        })
    }
}
