//! Relates a shader's instructions to the lines of its source.

use super::{Place, ShaderDebugInfo};
use crate::frame::{CodePlace, FileLine, SourceFrame};
use crate::source;
use std::collections::BTreeMap;
use warpstep_spirv::{Instruction, Opcode, SourceFile};

/// A file that is not on this machine, or that has been edited since, is shown from the text that the compiler has embedded.
pub fn path_of(file: &SourceFile) -> String {
    let path = source::normalize(&file.path);
    let text = own_text(&file.text);
    if text.is_empty() {
        return path;
    }
    let Ok(lines) = source::read_lines(&source::locate(&path)) else {
        return source::keep_embedded(&path, text).unwrap_or(path);
    };
    if lines.join("\n").trim_end() != source::split_lines(text).join("\n").trim_end() {
        source::redirect(
            source::keep_embedded(&path, text).map(|copy| (path.clone(), copy.into())).into_iter().collect(),
        );
    }
    path
}

/// For old versions of SPIR-V, glslang puts its options before the text.
fn own_text(text: &str) -> &str {
    text.split_once("#line 1\n").filter(|_| text.starts_with("// OpModuleProcessed")).map_or(text, |(_, own)| own)
}

fn has_own_line(instruction: &Instruction) -> bool {
    instruction.position.is_exact && !matches!(instruction.opcode(), Some(Opcode::Function | Opcode::Variable))
}

impl ShaderDebugInfo {
    pub(super) fn line(&self, place: Place) -> Option<FileLine> {
        let position = self.instruction(place).position;
        let file = self.paths.get(&position.file).filter(|_| position.line > 0)?;
        Some(FileLine { file: file.clone(), number: position.line })
    }

    pub(super) fn frame(&self, place: Place) -> SourceFrame {
        let function = self.shader.functions[place.function].name.as_str().into();
        SourceFrame { function, line: self.line(place), inlined_copy: 0 }
    }

    pub(super) fn begins_statement(&self, place: Place) -> bool {
        let (own, before) =
            (self.instruction(place), self.instruction(Place { index: place.index.max(1) - 1, ..place }));
        let is_same_line = (own.position.file, own.position.line) == (before.position.file, before.position.line);
        has_own_line(own) && !(is_same_line && has_own_line(before) && before.targets(1).is_empty())
    }

    pub(super) fn statements(&self, function: usize) -> impl Iterator<Item = Place> {
        let indexes = 0..self.shader.functions[function].body.len() as u32;
        indexes.map(move |index| Place { function, index }).filter(|&place| self.begins_statement(place))
    }

    pub(super) fn first_statement(&self, function: usize) -> Place {
        self.statements(function).next().unwrap_or(Place { function, index: 1 })
    }

    /// Returns the first statement of the line in each function, and in each inlined copy.
    pub(super) fn find_line_places(&self, file: &str, number: u32) -> Vec<CodePlace> {
        let named: Vec<_> = self.paths.values().filter(|path| source::is_named(path, file)).collect();
        let mut places = BTreeMap::new();
        for function in 0..self.shader.functions.len() {
            let in_file = |place| Some((self.line(place).filter(|line| named.contains(&&line.file))?.number, place));
            let statements: Vec<_> = self.statements(function).filter_map(in_file).collect();
            let header = in_file(Place { function, index: 0 });
            if statements.iter().chain(&header).any(|&(line, _)| line <= number) {
                for (line, place) in statements.into_iter().filter(|&(line, _)| line >= number) {
                    places.entry((line, function, self.instruction(place).position.inlined_at)).or_insert(place);
                }
            }
        }
        let nearest = places.keys().next().map(|key| key.0);
        places.into_iter().filter(|(key, _)| Some(key.0) == nearest).map(|(_, place)| self.code_place(place)).collect()
    }
}
