//! Finds the source line and the PTX instruction that each machine instruction was compiled from.

use crate::line_program::{self, LineProgram, LineRow};
use crate::{Cubin, INSTRUCTION_SIZE, bytes, read_c_string};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use warpstep_ptx::{Inlined, Module, SourceLocation, Symbol};

/// The part of a module that was compiled from one source file.
pub struct CompilationUnit {
    /// The offset of its line program, by which its DWARF refers to it.
    pub offset: u64,
    pub files: BTreeMap<u32, String>,
}

/// The source lines of one function.
#[derive(Clone, Default)]
pub struct FunctionLines {
    pub unit: usize,
    /// Machine code has no columns. As in PTX, the prologue is given column 0, and all other code column 1.
    pub locations: Vec<SourceLocation>,
    /// For each instruction, an index into `locations`. It is empty if the function has no line information.
    pub location_indexes: Vec<Option<u32>>,
    /// For each instruction, the indexes of its PTX module, of the function in that, and of the instruction in that.
    ptx: Vec<Option<(usize, usize, u32)>>,
}

#[derive(Default)]
pub struct LineTables {
    units: Vec<CompilationUnit>,
    functions: Vec<FunctionLines>,
    ptx_modules: Vec<Module>,
    problem: Option<String>,
}

impl Cubin {
    fn tables(&self) -> &LineTables {
        self.line_tables.get_or_init(|| {
            let mut tables =
                LineTables { functions: vec![FunctionLines::default(); self.functions.len()], ..LineTables::default() };
            let result = self.read_ptx_lines(&mut tables).and_then(|()| self.read_source_lines(&mut tables));
            tables.problem = result.err().map(|error| format!("the line table cannot be read: {error}"));
            if tables.units.is_empty() {
                tables.units.push(CompilationUnit { offset: 0, files: BTreeMap::new() });
            }
            tables
        })
    }

    /// Returns the compilation units, of which there is at least one.
    pub fn units(&self) -> &[CompilationUnit] {
        &self.tables().units
    }

    pub fn lines(&self, function: usize) -> &FunctionLines {
        &self.tables().functions[function]
    }

    /// Returns why the line tables could not be read in full, if they could not.
    pub fn line_problem(&self) -> Option<&str> {
        self.tables().problem.as_deref()
    }

    /// Returns the PTX that an instruction came from: a module, a function of it, and an instruction of that.
    pub fn ptx(&self, function: usize, index: u32) -> Option<(&Module, usize, u32)> {
        let (ptx_module, function, index) = (*self.lines(function).ptx.get(index as usize)?)?;
        Some((&self.tables().ptx_modules[ptx_module], function, index))
    }

    /// Returns the PTX function that has the same name.
    pub fn ptx_function(&self, function: usize) -> Option<(&Module, usize)> {
        let module = &self.tables().ptx_modules[self.lines(function).ptx.iter().flatten().next()?.0];
        let Symbol::Function(index) = module.find(&self.functions[function].name)? else { return None };
        Some((module, index))
    }

    /// Returns the function, instruction index and row index of each loaded instruction that a sequence of rows covers.
    fn covered_instructions(&self, rows: &[LineRow]) -> impl Iterator<Item = (usize, usize, usize)> {
        rows.windows(2).enumerate().flat_map(move |(row, pair)| {
            let addresses = (pair[0].address..pair[1].address).step_by(INSTRUCTION_SIZE as usize);
            addresses
                .map_while(|address| self.find(address))
                .map(move |(function, index)| (function, index as usize, row))
        })
    }

    fn read_ptx_lines(&self, tables: &mut LineTables) -> gimli::Result<()> {
        let mut by_name = FxHashMap::default();
        for LineProgram { files, sequences, .. } in line_program::read_all(self.section(".nv_debug_line_sass"))? {
            for rows in &sequences {
                for (function, index, row) in self.covered_instructions(rows) {
                    let LineRow { file, line, .. } = rows[row];
                    // The linker gives each PTX text a section of its own, and lists the section's name as a file.
                    let name = files.get((file as usize).wrapping_sub(1)).map_or(".nv_debug_ptx_txt", String::as_str);
                    let (ptx_module, lines) = by_name.entry(name.to_string()).or_insert_with(|| {
                        let text = String::from_utf8_lossy(self.section(name)).replace('\0', "\n");
                        let module = Module::link([text]).unwrap_or_default();
                        let lines = module.instructions_by_line();
                        tables.ptx_modules.push(module);
                        (tables.ptx_modules.len() - 1, lines)
                    });
                    let ptx = &mut tables.functions[function].ptx;
                    ptx.resize(self.functions[function].length() as usize, None);
                    ptx[index] = lines.get(&line).map(|&(function, index)| (*ptx_module, function, index));
                }
            }
        }
        Ok(())
    }

    fn read_source_lines(&self, tables: &mut LineTables) -> gimli::Result<()> {
        for (unit, LineProgram { offset, files, sequences }) in
            line_program::read_all(self.section(".debug_line"))?.into_iter().enumerate()
        {
            tables.units.push(CompilationUnit { offset, files: (1..).zip(files).collect() });
            for rows in &sequences {
                let mut added = FxHashMap::default();
                for (function, index, row) in self.covered_instructions(rows) {
                    let lines = &mut tables.functions[function];
                    let first = *added.entry(function).or_insert_with(|| self.add_rows(lines, rows));
                    lines.unit = unit;
                    lines.location_indexes.resize(self.functions[function].length() as usize, None);
                    lines.location_indexes[index] = Some(first + row as u32);
                }
            }
        }
        tables.functions.iter_mut().for_each(|lines| lines.mark_prologue(&tables.ptx_modules));
        Ok(())
    }

    /// Adds a location for each row, and returns the index of the first.
    fn add_rows(&self, lines: &mut FunctionLines, rows: &[LineRow]) -> u32 {
        let first = lines.locations.len() as u32;
        lines.locations.extend(rows.iter().zip(0..).map(|(row, index)| {
            let inlined = (1..=index).contains(&row.call).then(|| {
                let mut names = bytes(self.section(".debug_str").get(row.name as usize..).unwrap_or_default());
                Inlined { name: (read_c_string(&mut names).unwrap_or_default(), 0), at: first + row.call - 1 }
            });
            SourceLocation { file: row.file, line: row.line, column: 1, inlined }
        }));
        first
    }
}

impl FunctionLines {
    /// Gives the prologue a location of its own. The prologue is in the first row, but so are statements on the
    /// function's first line. In unoptimised code, those begin at the PTX's first temporary label.
    fn mark_prologue(&mut self, ptx_modules: &[Module]) {
        let Some(&Some(first)) = self.location_indexes.first() else { return };
        let body = self.ptx.iter().flatten().next().and_then(|&(ptx_module, function, _)| {
            let code = &ptx_modules[ptx_module].functions[function];
            let labels = code.label_names().filter(|(name, _)| name.starts_with("$L__tmp"));
            labels.map(|(_, label)| code.labels[label as usize].instruction).min()
        });
        let is_in_body =
            |index: usize| self.ptx.get(index).copied().flatten().zip(body).is_some_and(|(ptx, body)| ptx.2 >= body);
        let length = (0..self.location_indexes.len())
            .take_while(|&index| self.location_indexes[index] == Some(first) && !is_in_body(index))
            .count();
        self.location_indexes[..length].fill(Some(self.locations.len() as u32));
        self.locations.push(SourceLocation { column: 0, ..self.locations[first as usize].clone() });
    }
}
