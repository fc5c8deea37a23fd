//! A parsed PTX module: its functions, variables, labels and line directives, and where each instruction's text is.

pub use crate::lexer::Literal;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// One or more PTX texts, linked.
#[derive(Debug, Default)]
pub struct Module {
    pub units: Vec<Unit>,
    /// The functions are in the order of their instruction numbers.
    pub functions: Vec<Function>,
    /// Global, constant and shared variables, wherever they were declared.
    pub variables: Vec<Variable>,
    pub(crate) exports: FxHashMap<String, (Linkage, Symbol)>,
}

/// The PTX of one source file.
#[derive(Debug, Default)]
pub struct Unit {
    pub text: String,
    /// The architecture, such as 75 for `.target sm_75`.
    pub arch: u32,
    /// Whether the target has the option `debug`, as it does with `nvcc -G`.
    pub is_debug_build: bool,
    pub files: BTreeMap<u32, String>,
    pub(crate) symbols: FxHashMap<String, (Linkage, Symbol)>,
    /// The name and start of each `.section` body.
    pub(crate) sections: Vec<(String, usize)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Symbol {
    Function(usize),
    Variable(usize),
}

/// Among definitions of one name, a later variant takes precedence.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Linkage {
    Internal,
    Weak,
    Visible,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Global,
    Const,
    Shared,
    Local,
    Param,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ScalarKind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
}

/// The type of a register, or of a variable's elements.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scalar {
    pub kind: ScalarKind,
    pub size: u32,
}

#[derive(Debug, Clone)]
pub struct Variable {
    pub name: String,
    pub unit: usize,
    pub space: Space,
    pub element: Scalar,
    /// The size in bytes, which is 0 for an `extern __shared__` array.
    pub size: u64,
    pub align: u64,
    pub is_managed: bool,
    /// The initial values of the leading elements. The rest are zero.
    pub initial: Vec<Initialiser>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Initialiser {
    Literal(Literal),
    /// A symbol's address plus an offset, shifted right by `shift` bits.
    Address {
        symbol: Box<str>,
        offset: u64,
        shift: u8,
    },
}

/// A pair of braces within a function; the body itself is scope 0.
pub type Scope = u32;

#[derive(Debug, Default)]
pub struct Function {
    pub name: String,
    pub unit: usize,
    pub is_kernel: bool,
    pub parameters: Vec<Variable>,
    pub results: Vec<Variable>,
    /// The most threads that a block may have, from `__launch_bounds__`.
    pub max_threads: Option<u64>,
    /// The one extent that a block may have, from `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// The extent of a cluster, from `__cluster_dims__`.
    pub cluster: Option<[u32; 3]>,
    pub blocks_are_clusters: bool,
    /// A directive of the function's that is not understood, so that it must not run.
    pub unknown_directive: Option<String>,
    /// The module-wide number of the first instruction.
    pub first_instruction: u32,
    pub instructions: Vec<InstructionSpan>,
    /// The labels are in text order, which tells apart those of one instruction: a branch skips those before its target.
    pub labels: Vec<Label>,
    pub declarations: Vec<Declaration>,
    pub locations: Vec<SourceLocation>,
    /// The enclosing scope of each scope.
    pub parent_scopes: Vec<Scope>,
    pub(crate) label_numbers: FxHashMap<String, Vec<u32>>,
}

/// Where an instruction is in the text. Its operands are parsed on demand.
#[derive(Debug, Clone)]
pub struct InstructionSpan {
    /// The instruction's bytes within the text of the unit.
    pub text: Range<u32>,
    pub scope: Scope,
    /// An index into [`Function::locations`].
    pub location: Option<u32>,
}

#[derive(Debug, Clone)]
pub struct Label {
    pub scope: Scope,
    /// The index of the instruction that follows, which may be one past the last.
    pub instruction: u32,
}

#[derive(Debug, Clone)]
pub struct Declaration {
    pub scope: Scope,
    pub name: String,
    pub kind: DeclarationKind,
}

#[derive(Debug, Clone)]
pub enum DeclarationKind {
    /// With a count, `%r<3>` declares `%r0` to `%r2`.
    Register {
        scalar: Scalar,
        count: Option<u32>,
    },
    /// A `.local` or `.param` variable.
    InFrame(Variable),
    /// A vector register, with the names of its elements. Each of those is declared as a register too.
    Vector(Vec<String>),
    /// An index into [`Module::variables`].
    InModule(usize),
    BranchTargets(Vec<String>),
}

/// A `.loc` directive.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SourceLocation {
    pub file: u32,
    pub line: u32,
    pub column: u32,
    pub inlined: Option<Inlined>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Inlined {
    /// The label in `.debug_str` of the inlined function's name, and an offset from it.
    pub name: (String, u64),
    /// The call, as an earlier index into [`Function::locations`].
    pub at: u32,
}

impl Scalar {
    /// Reads a type name such as `u32`.
    pub fn named(name: &str) -> Option<Scalar> {
        let (kind, size) = match name {
            "pred" => (ScalarKind::Predicate, 1),
            "bf16" => (ScalarKind::Bits, 2),
            "f16x2" | "bf16x2" => (ScalarKind::Bits, 4),
            _ => {
                let (letter, bits) = name.split_at_checked(1)?;
                let kind = [
                    ("b", ScalarKind::Bits),
                    ("u", ScalarKind::Unsigned),
                    ("s", ScalarKind::Signed),
                    ("f", ScalarKind::Float),
                ];
                let size = ["8", "16", "32", "64", "128"].iter().position(|&known| known == bits)?;
                (kind.iter().find(|(known, _)| *known == letter)?.1, 1 << size)
            }
        };
        Some(Scalar { kind, size })
    }
}

impl Function {
    /// `scope` and those around it, innermost first.
    pub fn scopes_from(&self, scope: Scope) -> impl Iterator<Item = Scope> {
        std::iter::successors(Some(scope), |&scope| (scope != 0).then(|| self.parent_scopes[scope as usize]))
    }

    /// The index in [`Function::labels`] of the label that `name` means within `scope`.
    pub fn label(&self, name: &str, scope: Scope) -> Option<u32> {
        let candidates = self.label_numbers.get(name)?;
        let in_scope = |scope| candidates.iter().copied().find(|&label| self.labels[label as usize].scope == scope);
        self.scopes_from(scope).find_map(in_scope)
    }

    pub fn label_names(&self) -> impl Iterator<Item = (&str, u32)> {
        self.label_numbers.iter().flat_map(|(name, labels)| labels.iter().map(move |&label| (name.as_str(), label)))
    }

    /// The labels that a branch to `name` may reach: one, or those of a `.branchtargets` list.
    pub fn branch_targets(&self, name: &str, scope: Scope) -> Option<Vec<u32>> {
        self.label(name, scope).map(|label| vec![label]).or_else(|| {
            self.declarations.iter().find_map(|declaration| match &declaration.kind {
                DeclarationKind::BranchTargets(targets) if declaration.name == name => {
                    targets.iter().map(|target| self.label(target, scope)).collect()
                }
                _ => None,
            })
        })
    }

    /// The offset of each parameter in a kernel's argument buffer, and the buffer's size.
    pub fn parameter_layout(&self) -> (Vec<u64>, u64) {
        let mut end = 0u64;
        let offsets = self.parameters.iter().map(|parameter| {
            let offset = end.next_multiple_of(parameter.align);
            end = offset + parameter.size;
            offset
        });
        (offsets.collect(), end)
    }
}

impl Module {
    /// The index of the function that holds the instruction with this module-wide number.
    pub fn function_at(&self, number: u32) -> Option<usize> {
        let index = self.functions.partition_point(|function| function.first_instruction <= number).checked_sub(1)?;
        let function = &self.functions[index];
        (((number - function.first_instruction) as usize) < function.instructions.len()).then_some(index)
    }

    /// For each line of the first unit's text that begins an instruction: the function, and the first such instruction.
    pub fn instructions_by_line(&self) -> FxHashMap<u32, (usize, u32)> {
        let mut found = FxHashMap::default();
        let mut line = 1;
        let mut position = 0;
        for (number, function) in self.functions.iter().enumerate().filter(|(_, function)| function.unit == 0) {
            for (site, index) in function.instructions.iter().zip(0..) {
                let start = site.text.start as usize;
                line += self.units[0].text[std::mem::replace(&mut position, start)..start].matches('\n').count() as u32;
                found.entry(line).or_insert((number, index));
            }
        }
        found
    }

    /// An instruction as written, on one line.
    pub fn text(&self, function: &Function, index: usize) -> String {
        let Range { start, end } = function.instructions[index].text;
        self.units[function.unit].text[start as usize..end as usize].split_whitespace().collect::<Vec<_>>().join(" ")
    }
}
