//! The variables of the source program, as the debug information describes them.

use crate::location::VariableLocation;
use crate::types::Type;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
pub struct SourceVariable {
    pub name: String,
    pub ty: Type,
    pub is_parameter: bool,
    /// Only a variable with static storage has a mangled name.
    pub mangled_name: Option<Arc<str>>,
    /// The file number and the line of the declaration.
    pub declared: (u32, u32),
    pub location: Arc<VariableLocation>,
}

/// A parameter or local variable that is in scope at some instruction.
pub struct LocalVariable {
    pub variable: SourceVariable,
    /// The instructions of the lexical block that declares it, as indexes within the function.
    pub block_range: Range<u32>,
}
