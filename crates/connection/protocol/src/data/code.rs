//! Places in the program's code, stack frames and disassembled instructions.

use super::{NamedValue, Pc};
use serde::{Deserialize, Serialize};
use std::fmt;
use warpstep_gpu_interface::brief_name;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: String,
    pub number: u32,
}

/// A place in the code as a user names it, or the value that a watchpoint watches.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum LocationSpec {
    /// A line of a file, or of the current file if none is given.
    Line {
        file: Option<String>,
        number: u32,
    },
    Function(String),
    Address(Pc),
    /// The place of the selected frame.
    Here,
    /// Every place that reads or changes a value.
    Value {
        expression: String,
        reads: bool,
        writes: bool,
    },
}

/// An instruction's address, with its function and its line.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CodeSite {
    pub pc: Pc,
    pub function: String,
    pub line: Option<SourceLine>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct StackFrame {
    /// The innermost frame has the index 0.
    pub index: usize,
    pub site: CodeSite,
    pub is_inlined: bool,
    pub arguments: Vec<NamedValue>,
}

/// Which instructions a disassembly shows.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AssemblyLanguage {
    /// What the GPU runs: PTX on the virtual GPU, and SASS on a real one.
    Native,
    Ptx,
    Sass,
    Both,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DisassembledInstruction {
    pub pc: Pc,
    pub labels: Vec<String>,
    /// The PTX instruction that is here, or whose machine code begins here.
    pub ptx: Option<String>,
    pub sass: Option<String>,
    pub line: Option<SourceLine>,
    /// Whether the selected frame is at this instruction.
    pub is_current: bool,
}

impl SourceLine {
    /// The file's name without its directory.
    pub fn file_name(&self) -> &str {
        self.file.rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Display for SourceLine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file_name(), self.number)
    }
}

impl fmt::Display for LocationSpec {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            LocationSpec::Line { file: Some(file), number } => {
                SourceLine { file: file.clone(), number: *number }.fmt(formatter)
            }
            LocationSpec::Line { number, .. } => write!(formatter, "line {number}"),
            LocationSpec::Function(name) | LocationSpec::Value { expression: name, .. } => formatter.write_str(name),
            LocationSpec::Address(pc) => write!(formatter, "*{pc}"),
            LocationSpec::Here => formatter.write_str("the current place"),
        }
    }
}

impl fmt::Display for CodeSite {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.line {
            Some(line) => write!(formatter, "{} at {line}", brief_name(&self.function)),
            None => write!(formatter, "{} at {}", brief_name(&self.function), self.pc),
        }
    }
}
