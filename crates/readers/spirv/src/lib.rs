//! Reads the SPIR-V of a Vulkan pipeline: its types, constants, variables, functions and debug information.
//!
//! The input is not trusted. A part that warpstep does not know is kept, and named only when a thread reaches it.
//!
//! Internal to warpstep: no interface here is stable.

mod constants;
mod debug;
mod decorations;
mod instruction;
mod interface;
mod reader;
mod types;

pub use debug::{DebugTables, DebugVariable, SourceFile, SourcePosition};
pub use instruction::Instruction;
pub use interface::{InterfaceSlot, Interpolation, SlotKind, invocation};
pub use rspirv::spirv::{BuiltIn, GlslStd450Op, Op as Opcode, StorageClass};
pub use types::{DataType, ImageType, Member, SequenceKind, Shape};

use rustc_hash::FxHashMap;
use std::sync::Arc;
use warpstep_agent_protocol::vulkan::{self, PipelineSettings};
use warpstep_ir::Space;

/// The number by which instructions refer to a result.
pub type Id = u32;
pub type Result<T = ()> = std::result::Result<T, Error>;

pub const MAX_BYTES: usize = 64 << 20;
/// The most numbers that one value may consist of.
pub const MAX_SCALARS: u64 = 1 << 16;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the shader's SPIR-V is malformed: {0}; spirv-val says more")]
    Malformed(String),
    #[error("the shader has {0}, which the virtual GPU does not support")]
    Unsupported(String),
}

pub fn malformed<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Malformed(why.into()))
}

pub fn unsupported<T>(what: impl Into<String>) -> Result<T> {
    Err(Error::Unsupported(what.into()))
}

/// The space that an argument of a function points into.
pub fn space_of(class: StorageClass) -> Result<Space> {
    use StorageClass::*;
    match class {
        Function | Private | Input | Output => Ok(Space::Local),
        Workgroup => Ok(Space::Shared),
        StorageBuffer | Uniform => Ok(Space::Global),
        UniformConstant => Ok(Space::Parameter),
        _ => unsupported(format!("an argument that points to a variable of the class {class:?}")),
    }
}

/// One entry point of a module, with its specialisation constants applied.
#[derive(Default)]
pub struct Shader {
    pub settings: PipelineSettings,
    pub workgroup: [u32; 3],
    pub functions: Vec<Function>,
    /// The entry point's index among the functions.
    pub entry: usize,
    pub globals: Vec<Global>,
    /// The bytes that private variables take, at the start of each invocation's stack.
    pub private_bytes: u64,
    /// The inputs and outputs of a vertex or fragment shader, which lie among its private variables.
    pub interface: Vec<InterfaceSlot>,
    pub tests_fragments_early: bool,
    pub debug: DebugTables,
    types: FxHashMap<Id, Arc<DataType>>,
    /// The type of each result.
    result_types: FxHashMap<Id, Id>,
    /// The scalars of each constant, in the order of its members.
    constants: FxHashMap<Id, Arc<[u64]>>,
    /// The name of each extended instruction set.
    imports: FxHashMap<Id, String>,
}

#[derive(Default)]
pub struct Function {
    pub id: Id,
    pub name: String,
    /// The module-wide number of its first instruction.
    pub first_instruction: u32,
    pub parameters: Vec<Id>,
    /// The instructions that run. The first is the `OpFunction`, which stands for the prologue.
    pub body: Vec<Instruction>,
    /// Each label, with the index of the instruction that follows it.
    pub labels: Vec<(Id, u32)>,
}

/// A variable outside all functions.
pub struct Global {
    pub id: Id,
    pub ty: Arc<DataType>,
    pub place: GlobalPlace,
    pub initializer: Option<Id>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum GlobalPlace {
    /// At this address of the invocation's stack.
    Private(u64),
    Shared,
    PushConstants,
    /// The offset of the first descriptor among the launch's arguments, and their number if it is an array of them.
    Descriptor(u64, Option<u32>),
    BuiltIn(BuiltIn),
    /// The text says what kind of variable it is.
    Unsupported(String),
}

impl Shader {
    /// `settings` is the encoded [`PipelineSettings`].
    pub fn read(code: &[u8], settings: &[u8]) -> Result<Shader> {
        let Some(settings) = vulkan::decode(settings) else { return malformed("it has no pipeline") };
        reader::read(instruction::split(code)?, settings)
    }

    fn reserve_private(&mut self, size: u64) -> u64 {
        let start = self.private_bytes.next_multiple_of(8);
        self.private_bytes = start.saturating_add(size).min(u32::MAX.into());
        start
    }

    pub fn data_type(&self, id: Id) -> Result<&Arc<DataType>> {
        self.types.get(&id).map_or_else(|| malformed(format!("%{id} is not a type")), Ok)
    }

    pub fn type_of(&self, result: Id) -> Result<&Arc<DataType>> {
        self.result_types
            .get(&result)
            .map_or_else(|| malformed(format!("%{result} is no value")), |&id| self.data_type(id))
    }

    /// For the type of a buffer's device address, returns what it points to, and the stride of an array of those.
    pub fn pointee(&self, ty: &DataType) -> Option<(&Arc<DataType>, u64)> {
        // A member's type may have been made before the declaration was complete.
        let &Shape::Address { target, stride } = &self.types.get(&ty.id)?.shape else { return None };
        Some((self.types.get(&target)?, stride))
    }

    pub fn constant(&self, id: Id) -> Option<&[u64]> {
        self.constants.get(&id).map(|scalars| &**scalars)
    }

    pub fn constant_ids(&self) -> impl Iterator<Item = Id> {
        self.constants.keys().copied()
    }

    pub fn scalar_constant(&self, id: Id) -> Result<u64> {
        match self.constant(id) {
            Some(&[value]) => Ok(value),
            _ => malformed(format!("%{id} is not a constant number")),
        }
    }

    /// The name of the set that an `OpExtInst` belongs to.
    pub fn instruction_set(&self, instruction: &Instruction) -> Option<&str> {
        let is_extended = matches!(instruction.opcode(), Some(Opcode::ExtInst | Opcode::ExtInstWithForwardRefsKHR));
        self.imports.get(instruction.operands.first().filter(|_| is_extended)?).map(String::as_str)
    }
}
