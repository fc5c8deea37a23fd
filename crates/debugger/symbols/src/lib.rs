//! What a module's debug information means: source lines, functions, variables, types and C++ expressions.
//!
//! Callers see a module through the [`DebugInfo`] trait, which [`CudaDebugInfo`] implements for PTX and machine code,
//! and `shader` for SPIR-V.
//! Values are read through [`warpstep_gpu_interface::Inspect`], so nothing here knows which GPU runs the code.
//!
//! Internal to warpstep: no interface here is stable.

mod callable;
mod convenience;
mod cuda;
mod debug_info;
mod definitions;
mod error;
mod expression;
mod format;
mod frame;
mod library;
mod load;
mod location;
mod names;
mod number_value;
mod scope;
mod shader;
pub mod source;
mod template_name;
mod types;
mod value;
mod variable;
mod virtual_base;
pub mod words;

pub use convenience::ConvenienceVariables;
pub use cuda::CudaDebugInfo;
pub use debug_info::{DebugInfo, Items};
pub use error::{Error, Result};
pub use expression::{Expression, check_syntax, names_address_space, parse_type, variable_names};
pub use format::{ValueFormat, format_value, try_format_value};
pub use frame::{CodePlace, FileLine, SourceFrame};
pub use library::small_floats;
pub use load::{of_fatbins, of_machine_code, of_module};
pub use names::{demangle, split_list};
pub use scope::{ProcessFacts, Scope, ScopeVariable};
pub use shader::invocation::{FixedFunction, Invocation, ShaderStage};
pub use types::Type;
pub use value::{AssignmentWrite, HostStop, Object, ObjectChildren, ValueReader};
