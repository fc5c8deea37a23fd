//! The DWARF that `nvcc -G` writes, as scopes, variables and types.
#![allow(non_upper_case_globals, reason = "DWARF's own names, as gimli spells them")]

mod class_names;
mod location;
mod sections;
mod tree;
mod types;

use super::code::{Code, Site};
use crate::location::Location;
use crate::names::plain_name;
use crate::types::{Table, Type};
use crate::variable::Variable;
use gimli::constants::*;
use rustc_hash::FxHashMap;
use sections::Sections;
use std::ops::Range;
use std::sync::Arc;
use tree::{Entry, Tree};
use types::TypeReader;
use warpstep_gpu_interface::Waypoint;
use warpstep_ptx::{Module, SectionItem};

#[derive(Default)]
pub struct UnitInfo {
    pub files: FxHashMap<u32, Arc<str>>,
    /// The names in `.debug_str`, which `-lineinfo` builds have too.
    pub strings: FxHashMap<String, Arc<str>>,
    /// By index in the module.
    pub functions: FxHashMap<usize, Block>,
    pub globals: Vec<Variable>,
    /// The `static` and `__shared__` variables of functions. nvcc puts some in their blocks too, and lists the others
    /// among the globals.
    pub statics: Vec<Variable>,
    pub types: Vec<(String, Type)>,
    pub problem: Option<String>,
}

/// A function, an inlined call or a pair of braces.
pub struct Block {
    /// Instruction indexes within the function.
    pub range: Range<u32>,
    pub inlined: Option<Inlined>,
    /// What a function returns.
    pub result: Type,
    pub variables: Vec<Variable>,
    pub children: Vec<Block>,
}

pub struct Inlined {
    pub name: Arc<str>,
    pub mangled_name: String,
    pub call_file: u32,
    pub call_line: u32,
}

impl Block {
    /// Its own, and those of the blocks within it.
    pub fn all_variables(&self) -> Vec<&Variable> {
        self.variables.iter().chain(self.children.iter().flat_map(Block::all_variables)).collect()
    }

    pub fn waypoints(&self) -> Vec<Waypoint> {
        let mut all: Vec<_> =
            self.all_variables().into_iter().flat_map(|variable| variable.location.waypoints()).collect();
        all.sort();
        all.dedup();
        all
    }

    /// This block and those within it that hold the instruction, outermost first.
    pub fn path_to(&self, index: u32) -> Vec<&Block> {
        let inner = |block: &&'_ Block| block.range.contains(&index);
        std::iter::successors(Some(self), |block| block.children.iter().rfind(inner)).collect()
    }
}

/// What cannot be read is left out, and named in [`UnitInfo::problem`].
pub fn read(code: &Code, unit: usize) -> UnitInfo {
    let files = code.files(unit).iter().map(|(&number, path)| (number, crate::source::tidy(path).into()));
    let mut info = UnitInfo { files: files.collect(), ..UnitInfo::default() };
    info.problem =
        fill(&mut info, code, unit).err().map(|error| format!("some debug information cannot be read: {error}"));
    info
}

fn read_strings(info: &mut UnitInfo, module: &Module, unit: usize) -> Result<(), warpstep_ptx::Error> {
    let mut label = "";
    let mut text = Vec::new();
    module.units[unit].read_section("debug_str", |item| match item {
        SectionItem::Label(name) => label = name,
        SectionItem::Data { offset: 0, .. } => {
            info.strings.entry(label.into()).or_insert_with(|| plain_name(&String::from_utf8_lossy(&text)).into());
            text.clear();
        }
        SectionItem::Data { offset, .. } => text.push(offset as u8),
    })
}

fn fill(info: &mut UnitInfo, code: &Code, unit: usize) -> Result<(), Box<dyn std::error::Error>> {
    let sections = match code {
        Code::Ptx(module, _) => read_strings(info, module, unit).and_then(|()| Sections::assemble(module, unit))?,
        Code::Machine(cubin) => Sections::of_cubin(cubin, unit),
    };
    let tree = Tree::read(&sections)?;
    let mut reader = Reader { code, sections: &sections, tree: &tree, types: TypeReader::new(&tree) };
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

/// The table of a class `Z` is named `_ZTV1Z`, and one for constructing its base `B` is named `_ZTV1B__1Z`.
fn virtual_table(variable: &Variable, types: &[(String, Type)]) -> Option<Table> {
    let (_, classes) = variable.mangled_name.as_ref()?.split_once("_ZTV")?;
    let Location::Fixed(home) = &*variable.location else { return None };
    let mut starts = std::iter::once(0).chain(classes.match_indices("__").map(|(at, _)| at + 2));
    starts.find_map(|start| {
        let name = plain_name(&format!("_Z{}", &classes[start..]));
        let (_, class) = types.iter().find(|(_, ty)| ty.qualified_name() == Some(&name))?;
        Some(Table {
            home: home.clone(),
            size: variable.ty.size(),
            class: class.clone(),
            is_for_construction: start > 0,
        })
    })
}

struct Reader<'a> {
    code: &'a Code,
    sections: &'a Sections<'a>,
    tree: &'a Tree<'a>,
    types: TypeReader<'a>,
}

impl<'a> Reader<'a> {
    /// Also returns the index of the function that the block is in.
    fn block(&mut self, entry: &'a Entry<'a>) -> Option<(usize, Block)> {
        let (function, start) = self.sections.label(entry.number(DW_AT_low_pc)?)?;
        let end = self.sections.end(function, entry.number(DW_AT_high_pc)?)?;
        let [start, end] = [start, end].map(|waypoint| self.code.after(function, waypoint));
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
            Inlined { name: plain_name(&mangled_name).into(), mangled_name, call_file, call_line }
        });
        let nested = self
            .tree
            .children(entry)
            .filter(|child| matches!(child.tag, DW_TAG_lexical_block | DW_TAG_inlined_subroutine));
        let children = nested.filter_map(|child| Some(self.block(child)?.1)).collect();
        let result = self.types.type_of(self.tree.origin(entry));
        let mut block = Block { range: start..end, inlined, result, variables: self.variables(entry), children };
        self.include_leading_calls(function, &mut block);
        Some((function, block))
    }

    /// Where an inlined function begins with another inlined call, nvcc leaves that call's own instructions out of its
    /// range. They would seem to be the caller's, on a line of the callee.
    fn include_leading_calls(&self, function: usize, block: &mut Block) {
        let stated_start = block.range.start;
        block.range.start = block.children.iter().map(|child| child.range.start).fold(stated_start, u32::min);
        let Some(own) = &block.inlined else { return };
        let inner_calls = block.path_to(stated_start).into_iter().skip(1).filter_map(|inner| inner.inlined.as_ref());
        let mut lines: Vec<_> = inner_calls.map(|call| (call.call_file, call.call_line)).collect();
        lines.retain(|&line| line != (own.call_file, own.call_line));
        let is_inner_call = |&index: &u32| {
            let number = self.code.location_number(Site { function, index });
            let location = number.map(|number| &self.code.locations(function)[number as usize]);
            location.is_some_and(|location| lines.contains(&(location.file, location.line)))
        };
        block.range.start = (0..block.range.start).rev().take_while(is_inner_call).last().unwrap_or(block.range.start);
    }

    fn variables(&mut self, parent: &'a Entry<'a>) -> Vec<Variable> {
        let entries =
            self.tree.children(parent).filter(|child| matches!(child.tag, DW_TAG_variable | DW_TAG_formal_parameter));
        entries.filter_map(|entry| self.variable(entry)).collect()
    }

    fn variable(&mut self, entry: &'a Entry<'a>) -> Option<Variable> {
        let origin = self.tree.origin(entry);
        let [file, line] = [DW_AT_decl_file, DW_AT_decl_line].map(|name| origin.number(name).unwrap_or(0) as u32);
        let ty = self.types.type_of(origin);
        Some(Variable {
            name: plain_name(&origin.text(DW_AT_name)?),
            is_parameter: entry.tag == DW_TAG_formal_parameter,
            mangled_name: origin.text(DW_AT_MIPS_linkage_name).map(Arc::from),
            declared: (file, line),
            location: Arc::new(Location::read(entry, ty.size(), self.sections)),
            ty,
        })
    }
}
