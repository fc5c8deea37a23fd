//! The interface through which the debugger, the checker and the profiler ask about a module's source program.
//!
//! Nothing here depends on the language of the module's code. Expressions, name lookup and the printing of values are
//! written once, on top of this trait: see [`crate::Scope`].

use crate::callable::{Callable, FunctionCode};
use crate::definitions::Outline;
use crate::frame::{CodePlace, FileLine, SourceFrame};
use crate::types::Type;
use crate::value::{Object, ValueReader};
use crate::variable::{LocalVariable, SourceVariable};
use std::sync::Arc;
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Pc, Space, Waypoint};
use warpstep_ptx::InstructionFlow;

/// An iterator that borrows from a module's debug information.
pub type Items<'a, T> = Box<dyn Iterator<Item = T> + 'a>;

/// The debug information of one module.
///
/// For an address outside the module, each method returns nothing or `false`. A parameter called `from` is the
/// instruction at which a name is looked up, or `None` for the global scope.
pub trait DebugInfo: Send + Sync {
    // The module.

    /// Returns an address that tells this module from all others.
    fn base(&self) -> Pc;
    /// This is `None` for CUDA's code.
    fn shader_stage(&self) -> Option<crate::ShaderStage> {
        None
    }
    fn fixed_function(&self, _pc: Pc) -> Option<crate::FixedFunction> {
        None
    }
    fn contains(&self, pc: Pc) -> bool;
    /// Returns a message for each part of the debug information that cannot be read.
    fn problems(&self) -> Items<'_, &str>;
    /// Returns the machine code, if that is what the module's addresses refer to.
    fn cubin(&self) -> Option<&Arc<Cubin>> {
        None
    }

    // Functions and their instructions.

    fn function_names(&self) -> Items<'_, &str>;
    /// Returns the name of the function that contains `pc`, whatever is inlined there.
    fn function_at(&self, pc: Pc) -> Option<&str>;
    fn is_in_kernel(&self, pc: Pc) -> bool;
    /// Returns the first statement after the prologue of the function that contains `pc`.
    fn after_prologue(&self, pc: Pc) -> Option<CodePlace>;
    /// Returns each instruction of the function that contains `pc`, with where control can go from it.
    fn control_flow(&self, pc: Pc) -> Items<'_, (Pc, &InstructionFlow)>;
    /// Returns the instruction at `pc` in the module's intermediate language. In machine code, only the first of the
    /// instructions that were compiled from it has a text.
    fn instruction_text(&self, pc: Pc) -> Option<String>;
    /// Returns the name of the operation in [`DebugInfo::instruction_text`].
    fn opcode(&self, pc: Pc) -> Option<String>;
    /// Whether the instruction at `pc` only hands a value from a caller to its callee, or back.
    fn passes_value_across_call(&self, pc: Pc) -> bool;
    /// Returns the position of the kernel parameter that the instruction at `pc` loads, if it loads one.
    fn loaded_parameter(&self, pc: Pc) -> Option<usize>;
    /// Returns the named branch targets of the function that contains `pc`, in the order of their addresses.
    fn labels(&self, pc: Pc) -> Vec<(Pc, &str)>;

    // Source lines.

    /// Returns the real and inlined functions that the instruction belongs to, innermost first.
    fn frames(&self, pc: Pc) -> Vec<SourceFrame>;
    /// Whether a source statement begins at `pc`.
    fn is_statement(&self, pc: Pc) -> bool;
    /// Returns one line for each of the user's source files that has code. The first is where the first kernel begins.
    fn files(&self) -> Vec<FileLine>;
    /// Returns the full path of a source file that the user has named.
    fn find_file(&self, wanted: &str) -> Option<Arc<str>>;

    // Breakpoints.

    /// Returns where a breakpoint on a line belongs. A line without code stands for the next one in its function.
    fn line_places(&self, file: &str, number: u32) -> Vec<CodePlace>;
    /// Returns where a breakpoint on a function belongs: in each instance of a template, and in each inlined copy.
    fn function_places(&self, name: &str) -> Vec<CodePlace>;
    /// If the condition of breakpoint `number` was compiled into the statement at `pc`, returns the instruction that a
    /// warp reaches only when the condition may hold.
    fn device_condition_marker(&self, _number: u32, _pc: Pc) -> Option<Pc> {
        None
    }

    // Variables and types.

    /// Returns each function's entry, with the points at which its variables move. The caller must have the GPU record
    /// when threads pass those points, because variables are found by that record from then on.
    fn track_variables(&mut self) -> Vec<(Pc, Vec<Waypoint>)>;
    /// Whether the function that contains `pc` was built with debug information for its variables.
    fn has_variables(&self, pc: Pc) -> bool;
    /// Returns the parameters and locals that are in scope, innermost first.
    fn locals(&self, place: CodePlace) -> Vec<LocalVariable>;
    /// Returns one of [`DebugInfo::locals`] with the location that can be trusted at `pc`, and whether its declaration
    /// has been reached.
    fn locate(&self, local: &LocalVariable, pc: Pc) -> (SourceVariable, bool);
    /// Finds a variable with static storage by its name in the source.
    fn global(&self, name: &str, from: Option<Pc>) -> Option<SourceVariable>;
    fn global_names(&self, from: Option<Pc>) -> Items<'_, &str>;
    /// Returns GLSL's name for the built-in variable that the source knows by this name.
    fn builtin_named(&self, _name: &str) -> Option<&'static str> {
        None
    }
    /// The names of the `__managed__` variables, if the module has PTX.
    fn managed_names(&self) -> Vec<String>;
    /// Returns the types that users can name, those of the current compilation unit first.
    fn named_types(&self, from: Option<Pc>) -> Items<'_, &(String, Type)>;
    /// Returns the type of the variable with static storage that has this symbol in the module.
    fn type_of_symbol(&self, symbol: &str, from: Option<Pc>) -> Option<&Type>;
    /// Whether the host can reach the variable that has this symbol. It cannot reach shared memory.
    fn is_visible_to_host(&self, symbol: &str) -> bool;
    /// Returns the memory space of a symbol that belongs to the function at `pc`, such as a kernel parameter.
    fn local_symbol_space(&self, symbol: &str, pc: Pc) -> Option<Space>;
    /// Returns the functions of a name, which has no namespace and no template arguments. `operator` alone stands for all
    /// conversion operators.
    fn callables(&self, stem: &str, from: Option<Pc>) -> Vec<Callable>;
    /// Returns a function's code by its symbol, whether it has debug information or not.
    fn code_of_symbol(&self, symbol: &str) -> Option<Arc<dyn FunctionCode>>;
    /// Returns the outline of a source file, which is empty if the file cannot be read.
    fn outline(&self, path: &Arc<str>) -> Arc<Outline>;
    /// Returns the user's files that went into the code at `pc`, with the headers that they include.
    fn user_files(&self, pc: Pc) -> Vec<Arc<str>>;
    fn register_type(&self, name: &str, from: Option<Pc>) -> Option<Type>;
    /// Returns what the function is about to return, if the thread is at its return instruction and the type is known.
    fn return_value(&self, pc: Pc, reader: ValueReader<'_>) -> Option<Object>;
}
