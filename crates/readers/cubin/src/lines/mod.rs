//! The source line and the PTX instruction behind each machine instruction.

mod program;

use crate::{Cubin, INSTRUCTION, bytes, read_text};
use program::{Program, Row};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use warpstep_ptx::{Inlined, Location, Module, Symbol};

/// What was compiled from one source file.
pub struct Unit {
    /// Of its line program, by which its DWARF names it.
    pub offset: u64,
    pub files: BTreeMap<u32, String>,
}

/// The lines of one function.
#[derive(Clone, Default)]
pub struct Lines {
    pub unit: usize,
    /// Columns are not known. As in PTX, the prologue has column 0; all else has 1.
    pub locations: Vec<Location>,
    /// For each instruction, an index into `locations`. Empty without line information.
    pub sites: Vec<Option<u32>>,
    /// For each instruction: which PTX text, and the function and instruction in it.
    ptx: Vec<Option<(usize, usize, u32)>>,
}

#[derive(Default)]
pub struct Tables {
    units: Vec<Unit>,
    functions: Vec<Lines>,
    texts: Vec<Module>,
    problem: Option<String>,
}

impl Cubin {
    fn tables(&self) -> &Tables {
        self.line_tables.get_or_init(|| {
            let mut tables = Tables { functions: vec![Lines::default(); self.functions.len()], ..Tables::default() };
            let result = self.read_ptx_lines(&mut tables).and_then(|()| self.read_source_lines(&mut tables));
            tables.problem = result.err().map(|error| format!("the line table cannot be read: {error}"));
            if tables.units.is_empty() {
                tables.units.push(Unit { offset: 0, files: BTreeMap::new() });
            }
            tables
        })
    }

    /// There is at least one.
    pub fn units(&self) -> &[Unit] {
        &self.tables().units
    }

    pub fn lines(&self, function: usize) -> &Lines {
        &self.tables().functions[function]
    }

    pub fn line_problem(&self) -> Option<&str> {
        self.tables().problem.as_deref()
    }

    /// The PTX that an instruction came from: a module, a function of it, and an instruction of that.
    pub fn ptx(&self, function: usize, index: u32) -> Option<(&Module, usize, u32)> {
        let (text, function, index) = (*self.lines(function).ptx.get(index as usize)?)?;
        Some((&self.tables().texts[text], function, index))
    }

    /// The PTX function of the same name.
    pub fn ptx_function(&self, function: usize) -> Option<(&Module, usize)> {
        let module = &self.tables().texts[self.lines(function).ptx.iter().flatten().next()?.0];
        let Symbol::Function(index) = module.find(&self.functions[function].name)? else { return None };
        Some((module, index))
    }

    /// Each loaded instruction that a sequence covers, with the index of its row.
    fn covered(&self, rows: &[Row]) -> impl Iterator<Item = (usize, usize, usize)> {
        rows.windows(2).enumerate().flat_map(move |(row, pair)| {
            let addresses = (pair[0].address..pair[1].address).step_by(INSTRUCTION as usize);
            addresses
                .map_while(|address| self.find(address))
                .map(move |(function, index)| (function, index as usize, row))
        })
    }

    fn read_ptx_lines(&self, tables: &mut Tables) -> gimli::Result<()> {
        let mut by_name = FxHashMap::default();
        for Program { files, sequences, .. } in program::read_all(self.section(".nv_debug_line_sass"))? {
            for rows in &sequences {
                for (function, index, row) in self.covered(rows) {
                    let Row { file, line, .. } = rows[row];
                    // Linking gives each text a section of its own, and names it as a file.
                    let name = files.get((file as usize).wrapping_sub(1)).map_or(".nv_debug_ptx_txt", String::as_str);
                    let (text, lines) = by_name.entry(name.to_string()).or_insert_with(|| {
                        let text = String::from_utf8_lossy(self.section(name)).replace('\0', "\n");
                        let module = Module::link([text]).unwrap_or_default();
                        let lines = module.instructions_by_line();
                        tables.texts.push(module);
                        (tables.texts.len() - 1, lines)
                    });
                    let ptx = &mut tables.functions[function].ptx;
                    ptx.resize(self.functions[function].length() as usize, None);
                    ptx[index] = lines.get(&line).map(|&(function, index)| (*text, function, index));
                }
            }
        }
        Ok(())
    }

    fn read_source_lines(&self, tables: &mut Tables) -> gimli::Result<()> {
        for (unit, Program { offset, files, sequences }) in
            program::read_all(self.section(".debug_line"))?.into_iter().enumerate()
        {
            tables.units.push(Unit { offset, files: (1..).zip(files).collect() });
            for rows in &sequences {
                let mut added = FxHashMap::default();
                for (function, index, row) in self.covered(rows) {
                    let lines = &mut tables.functions[function];
                    let first = *added.entry(function).or_insert_with(|| self.add_rows(lines, rows));
                    lines.unit = unit;
                    lines.sites.resize(self.functions[function].length() as usize, None);
                    lines.sites[index] = Some(first + row as u32);
                }
            }
        }
        tables.functions.iter_mut().for_each(|lines| lines.mark_prologue(&tables.texts));
        Ok(())
    }

    /// Returns the index of the first.
    fn add_rows(&self, lines: &mut Lines, rows: &[Row]) -> u32 {
        let first = lines.locations.len() as u32;
        lines.locations.extend(rows.iter().zip(0..).map(|(row, index)| {
            let inlined = (1..=index).contains(&row.call).then(|| {
                let mut names = bytes(self.section(".debug_str").get(row.name as usize..).unwrap_or_default());
                Inlined { name: (read_text(&mut names).unwrap_or_default(), 0), at: first + row.call - 1 }
            });
            Location { file: row.file, line: row.line, column: 1, inlined }
        }));
        first
    }
}

impl Lines {
    /// The first row is the prologue. Statements on the function's first line share that row; in unoptimised code they
    /// begin at the PTX's first temporary label.
    fn mark_prologue(&mut self, texts: &[Module]) {
        let Some(&Some(first)) = self.sites.first() else { return };
        let body = self.ptx.iter().flatten().next().and_then(|&(text, function, _)| {
            let code = &texts[text].functions[function];
            let labels = code.label_names().filter(|(name, _)| name.starts_with("$L__tmp"));
            labels.map(|(_, label)| code.labels[label as usize].instruction).min()
        });
        let is_in_body =
            |index: usize| self.ptx.get(index).copied().flatten().zip(body).is_some_and(|(ptx, body)| ptx.2 >= body);
        let length =
            (0..self.sites.len()).take_while(|&index| self.sites[index] == Some(first) && !is_in_body(index)).count();
        self.sites[..length].fill(Some(self.locations.len() as u32));
        self.locations.push(Location { column: 0, ..self.locations[first as usize].clone() });
    }
}
