//! The variables of the source program, as the debug information describes them.

use crate::location::Location;
use crate::types::Type;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    pub ty: Type,
    pub is_parameter: bool,
    /// Of a variable with static storage.
    pub mangled_name: Option<Arc<str>>,
    /// The file's number and the line.
    pub declared: (u32, u32),
    pub location: Arc<Location>,
}

/// A parameter or local variable that is in scope at some instruction.
pub struct LocalVariable {
    pub variable: Variable,
    /// The instructions of the lexical block that declares it, as indexes within the function.
    pub extent: Range<u32>,
}
