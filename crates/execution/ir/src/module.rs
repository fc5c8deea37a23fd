//! Describes a loaded module in terms that any source language can supply: its functions, variables and names.
//!
//! A description holds no code. Kernels are lowered one at a time, when they are first used.

use crate::{Pc, Space};
use rustc_hash::FxHashMap;
use std::any::Any;
use std::sync::Arc;

#[derive(Debug, Clone)]
pub struct Module {
    pub units: Vec<UnitInfo>,
    /// The functions, in the order of their addresses.
    pub functions: Vec<FunctionInfo>,
    /// Global, constant and shared variables, wherever they were declared.
    pub variables: Vec<VariableInfo>,
    /// The names that all units share.
    pub exports: FxHashMap<String, Symbol>,
    /// The reader's own form of the module, which lowering and debug information need: see [`Module::source`]. It
    /// numbers units, functions and variables as the description does.
    pub source: Arc<dyn Any + Send + Sync>,
}

/// The part of a module that one source file was compiled to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UnitInfo {
    /// The architecture that it was built for, such as 75 for `sm_75`.
    pub arch: u32,
    /// Whether it was built for debugging, so that its registers hold the source's variables.
    pub is_debug_build: bool,
    /// The names that only this unit sees. They hide exported ones.
    pub internal: FxHashMap<String, Symbol>,
}

/// An index into [`Module::functions`] or [`Module::variables`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Symbol {
    Function(usize),
    Variable(usize),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FunctionInfo {
    pub name: String,
    pub unit: usize,
    pub is_kernel: bool,
    /// The module-wide number of its first source instruction.
    pub first_instruction: u32,
    pub parameters: Vec<ParameterInfo>,
    /// The most threads that a block may have, from `__launch_bounds__`.
    pub max_threads: Option<u64>,
    /// The one extent that a block may have, from `.reqntid`.
    pub required_block: Option<[u32; 3]>,
    /// The extent of a cluster, from `__cluster_dims__`.
    pub cluster: Option<[u32; 3]>,
    /// The grid is counted in clusters, and not in blocks.
    pub blocks_are_clusters: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ParameterInfo {
    pub name: String,
    /// Where it lies in a kernel's argument buffer.
    pub offset: u64,
    pub size: u64,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct VariableInfo {
    pub name: String,
    /// This is global, constant or shared.
    pub space: Space,
    /// The size in bytes, which is 0 for an array in dynamic shared memory.
    pub size: u64,
    pub align: u64,
    pub is_managed: bool,
    /// The leading bytes of its initial value. The rest are zero.
    pub initial_bytes: Vec<u8>,
    pub relocations: Vec<Relocation>,
}

/// A part of a variable's initial value that depends on where a symbol is placed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Relocation {
    /// The range of [`VariableInfo::initial_bytes`] that receives `(address + addend) >> shift`.
    pub bytes: std::ops::Range<usize>,
    /// A function that is nowhere defined, such as a pure virtual one, has no symbol and the address 0.
    pub symbol: Option<Symbol>,
    pub addend: u64,
    pub shift: u8,
}

/// A module as one device has loaded it.
#[derive(Debug, Clone)]
pub struct ModuleInstance {
    pub module: Arc<Module>,
    /// The address of the module's first instruction.
    pub base: Pc,
    /// The address of each variable. Shared variables have 0, because each kernel places them for itself, unless the
    /// code is to run within a kernel that has done so.
    pub addresses: Vec<u64>,
}

impl Module {
    /// The reader's form of the module, if it is a `T`.
    pub fn source<T: Any + Send + Sync>(&self) -> Option<Arc<T>> {
        self.source.clone().downcast().ok()
    }

    /// What `name` means to code in `unit`.
    pub fn resolve(&self, unit: usize, name: &str) -> Option<Symbol> {
        self.units[unit].internal.get(name).or_else(|| self.exports.get(name)).copied()
    }

    /// What `name` means to the host, which also sees internal symbols.
    pub fn find(&self, name: &str) -> Option<Symbol> {
        (0..self.units.len()).find_map(|unit| self.resolve(unit, name))
    }
}

impl FunctionInfo {
    /// The size of a kernel's argument buffer.
    pub fn argument_bytes(&self) -> u64 {
        self.parameters.last().map_or(0, |last| last.offset + last.size)
    }
}

impl ModuleInstance {
    /// The address of a function's first instruction.
    pub fn entry(&self, function: usize) -> Pc {
        self.base.plus(self.module.functions[function].first_instruction)
    }

    pub fn address(&self, symbol: Symbol) -> u64 {
        match symbol {
            Symbol::Function(index) => self.entry(index).0,
            Symbol::Variable(index) => self.addresses[index],
        }
    }

    /// The leading bytes of a variable's initial value, with the addresses of this instance filled in.
    pub fn initial_bytes(&self, variable: &VariableInfo) -> Vec<u8> {
        let mut bytes = variable.initial_bytes.clone();
        for relocation in &variable.relocations {
            let address = relocation.symbol.map_or(0, |symbol| self.address(symbol));
            let value = u128::from(address.wrapping_add(relocation.addend) >> relocation.shift);
            bytes[relocation.bytes.clone()].copy_from_slice(&value.to_le_bytes()[..relocation.bytes.len()]);
        }
        bytes
    }
}
