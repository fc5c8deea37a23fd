//! Collects names, source files, lines and scopes. They come from core instructions such as `OpLine`, and from the set
//! NonSemantic.Shader.DebugInfo.

use crate::{Id, Instruction, Opcode, Result};
use rspirv::spirv::NonsemanticShaderDebuginfo100Op as DebugOp;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// Newer versions of the set only add instructions.
pub const SET_PREFIX: &str = "NonSemantic.Shader.DebugInfo.";

/// Where an instruction stands in the source. Ids and the line are 0 where they are not known.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SourcePosition {
    /// A key of [`DebugTables::files`].
    pub file: Id,
    pub line: u32,
    /// The line was given for this block, and is not left over from an earlier one.
    pub is_exact: bool,
    pub scope: Id,
    /// This tells apart the copies of an inlined function.
    pub inlined_at: Id,
}

#[derive(Debug, Default)]
pub struct SourceFile {
    pub path: String,
    /// This is empty unless the compiler has embedded the text.
    pub text: String,
}

/// A local variable or a parameter of the source.
#[derive(Debug, Default)]
pub struct DebugVariable {
    pub name: String,
    pub scope: Id,
    /// The `OpVariable` or `OpFunctionParameter` that holds it. The compiler may keep it in no one place.
    pub storage: Option<Id>,
}

#[derive(Default)]
pub struct DebugTables {
    pub names: FxHashMap<Id, String>,
    pub member_names: FxHashMap<(Id, u32), String>,
    pub files: BTreeMap<Id, SourceFile>,
    pub variables: BTreeMap<Id, DebugVariable>,
    /// The scope around each lexical block.
    pub parents: FxHashMap<Id, Id>,
    /// The name of each scope that is a function.
    pub function_names: FxHashMap<Id, String>,
    pub(crate) position: SourcePosition,
    strings: FxHashMap<Id, String>,
    /// The file of each `DebugSource`.
    sources: FxHashMap<Id, Id>,
    last_file: Id,
}

impl DebugTables {
    fn string(&self, id: Id) -> String {
        self.strings.get(&id).cloned().unwrap_or_default()
    }

    fn add_file(&mut self, name: Id, text: String) {
        let path = self.string(name);
        let file = self.files.entry(name).or_insert(SourceFile { path, text: String::new() });
        if !text.is_empty() {
            file.text = text;
            self.last_file = name;
        }
    }

    fn continue_file(&mut self, text: &str) {
        self.files.entry(self.last_file).and_modify(|file| file.text.push_str(text));
    }

    fn set_line(&mut self, file: Id, line: u32) {
        match line {
            0 => self.position.is_exact = false,
            _ => self.position = SourcePosition { file, line, is_exact: true, ..self.position },
        }
    }

    /// Takes a core instruction, and tells whether it was one that only describes the source.
    pub(crate) fn read_core(&mut self, instruction: &Instruction) -> Result<bool> {
        match (instruction.opcode(), &instruction.operands[..]) {
            (Some(Opcode::String), _) => _ = self.strings.insert(instruction.result, instruction.string(0)),
            (Some(Opcode::Name), &[target, ..]) => _ = self.names.insert(target, instruction.string(1)),
            (Some(Opcode::MemberName), &[target, member, ..]) => {
                self.member_names.insert((target, member), instruction.string(2));
            }
            (Some(Opcode::Source), &[_, _, name, ..]) => self.add_file(name, instruction.string(3)),
            (Some(Opcode::SourceContinued), _) => self.continue_file(&instruction.string(0)),
            (Some(Opcode::Line), _) => {
                let [file, line] = instruction.words()?;
                self.add_file(file, String::new());
                self.set_line(file, line);
            }
            (Some(Opcode::NoLine), _) => self.position.is_exact = false,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Takes an instruction of the debug set. Its numbers are the ids of constants, which `number` looks up.
    pub(crate) fn read_extended(&mut self, instruction: &Instruction, number: impl Fn(Id) -> u32) {
        let id = instruction.result;
        let Some((&code, operands)) = instruction.rest(1).split_first() else { return };
        match (DebugOp::from_u32(code), operands) {
            (Some(DebugOp::DebugSource), &[name, ref text @ ..]) => {
                self.add_file(name, text.first().map(|&text| self.string(text)).unwrap_or_default());
                self.sources.insert(id, name);
            }
            (Some(DebugOp::DebugSourceContinued), &[text]) => self.continue_file(&self.string(text)),
            (Some(DebugOp::DebugLine), &[source, line, ..]) if let Some(&file) = self.sources.get(&source) => {
                self.set_line(file, number(line))
            }
            (Some(DebugOp::DebugNoLine), _) => self.position.is_exact = false,
            (Some(DebugOp::DebugScope), &[scope, ref inlined_at @ ..]) => {
                self.position.scope = scope;
                self.position.inlined_at = inlined_at.first().copied().unwrap_or(0);
            }
            (Some(DebugOp::DebugFunction), &[name, ..]) => _ = self.function_names.insert(id, self.string(name)),
            (Some(DebugOp::DebugLexicalBlock), &[_, _, _, parent, ..]) => _ = self.parents.insert(id, parent),
            (Some(DebugOp::DebugLocalVariable), &[name, _, _, _, _, scope, ..]) => {
                self.variables.insert(id, DebugVariable { name: self.string(name), scope, storage: None });
            }
            (Some(DebugOp::DebugDeclare), &[variable, storage, _]) => {
                self.variables.entry(variable).and_modify(|variable| variable.storage = Some(storage));
            }
            _ => {}
        }
    }
}
