//! Finds a shader's variables. Full debug information gives their scopes; plain names do not.

use super::{Place, ShaderDebugInfo, types};
use crate::location::{Storage, VariableLocation};
use crate::types::Type;
use crate::variable::{LocalVariable, SourceVariable};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::ops::Range;
use warpstep_gpu_interface::Space;
use warpstep_spirv::{BuiltIn, Function, Global, GlobalPlace, Id, Opcode, Shader, Shape, invocation, space_of};

/// Lexical blocks nest no deeper than this.
const MAX_SCOPES: usize = 256;

pub struct FunctionVariable {
    variable: SourceVariable,
    /// The lexical block that declares it, or 0 if that is not known.
    scope: Id,
    /// The instructions from its first use to its last.
    uses: Range<u32>,
}

fn variable(name: &str, ty: Type, storage: Storage) -> SourceVariable {
    let location = VariableLocation::Fixed(storage).into();
    SourceVariable { name: name.into(), ty, is_parameter: false, mangled_name: None, declared: (0, 0), location }
}

fn name_of(shader: &Shader, id: Id) -> Option<&str> {
    shader.debug.names.get(&id).map(String::as_str).filter(|name| !name.is_empty())
}

/// Returns the variable by its own name, or for a block without one, each of its members.
fn name_global(shader: &Shader, global: &Global) -> Vec<SourceVariable> {
    let storage = |offset: u64| match &global.place {
        GlobalPlace::Private(start) => Storage::At(Space::Local, start + offset),
        GlobalPlace::Shared => Storage::Symbol(format!("%{}", global.id), offset),
        GlobalPlace::PushConstants => Storage::At(Space::Parameter, offset),
        GlobalPlace::Descriptor(..) if matches!(global.ty.shape, Shape::Handle(_)) => {
            Storage::Unknown("it is an image or a sampler; `draws` lists what is bound".into())
        }
        GlobalPlace::Descriptor(descriptor, None) => {
            Storage::Pointed(Storage::At(Space::Parameter, *descriptor).into(), offset)
        }
        GlobalPlace::Unsupported(what) => Storage::Unknown(format!("it is {what}")),
        _ => Storage::Unknown("it is an array of descriptors".into()),
    };
    let ty = types::describe(shader, &global.ty);
    match (name_of(shader, global.id), ty.record().map(|record| record.members()).unwrap_or_default()) {
        _ if matches!(global.place, GlobalPlace::BuiltIn(_)) => Vec::new(),
        // Compilers of other languages wrap a buffer's contents in a block of their own making.
        (Some(name), [only]) if only.name.starts_with(['_', '@']) => {
            vec![variable(name, only.ty.clone(), storage(only.offset))]
        }
        (Some(name), _) => vec![variable(name, ty.clone(), storage(0))],
        (None, members) => members.iter().map(|it| variable(&it.name, it.ty.clone(), storage(it.offset))).collect(),
    }
}

pub fn globals(shader: &Shader) -> Vec<SourceVariable> {
    let constants = shader.constant_ids().filter_map(|id| {
        let (name, value) = (name_of(shader, id)?, shader.scalar_constant(id).ok()?);
        Some(variable(name, types::describe(shader, shader.type_of(id).ok()?), Storage::Constant(value)))
    });
    let mut all: Vec<_> =
        shader.globals.iter().flat_map(|global| name_global(shader, global)).chain(constants).collect();
    for &(_, name, address, ty, count) in invocation::parts(&shader.settings.stage) {
        if all.iter().all(|known| known.name != name) {
            all.push(variable(name, types::numbers(ty, count), Storage::At(Space::Local, address)));
        }
    }
    all
}

/// Returns GLSL's name for a built-in variable that the source has named otherwise.
pub fn builtin_named(shader: &Shader, name: &str) -> Option<&'static str> {
    match shader.globals.iter().find(|global| name_of(shader, global.id) == Some(name))?.place {
        GlobalPlace::BuiltIn(BuiltIn::GlobalInvocationId) => Some("gl_GlobalInvocationID"),
        GlobalPlace::BuiltIn(BuiltIn::LocalInvocationId) => Some("gl_LocalInvocationID"),
        GlobalPlace::BuiltIn(BuiltIn::LocalInvocationIndex) => Some("gl_LocalInvocationIndex"),
        GlobalPlace::BuiltIn(BuiltIn::WorkgroupId) => Some("gl_WorkGroupID"),
        GlobalPlace::BuiltIn(BuiltIn::NumWorkgroups) => Some("gl_NumWorkGroups"),
        _ => None,
    }
}

fn stored_variable(shader: &Shader, id: Id, name: &str, is_parameter: bool) -> Option<SourceVariable> {
    let (ty, symbol) = (shader.type_of(id).ok()?, format!("%{id}"));
    let (ty, storage) = match &ty.shape {
        Shape::Pointer(class, target) if is_parameter => {
            (target, Storage::Indirect(space_of(*class).ok()?, symbol.into(), 0))
        }
        Shape::Pointer(_, target) => (target, Storage::Symbol(symbol, 0)),
        _ => (ty, Storage::Symbol(symbol, 0)),
    };
    Some(SourceVariable { is_parameter, ..variable(name, types::describe(shader, ty), storage) })
}

fn function_variables(shader: &Shader, function: &Function) -> Vec<FunctionVariable> {
    let mut uses: FxHashMap<Id, Range<u32>> = FxHashMap::default();
    for (instruction, index) in function.body.iter().zip(0..) {
        // Only these operands are sure to be ids.
        let pointers = match instruction.opcode() {
            Some(Opcode::Load | Opcode::Store | Opcode::AccessChain) => {
                instruction.operands.get(..1).unwrap_or_default()
            }
            Some(Opcode::FunctionCall) => &instruction.operands,
            _ => &[],
        };
        pointers.iter().for_each(|&id| uses.entry(id).or_insert(index..index).end = index + 1);
    }
    let declared: FxHashMap<_, _> = shader.debug.variables.values().filter_map(|it| Some((it.storage?, it))).collect();
    let locals = function.body.iter().filter(|it| it.opcode() == Some(Opcode::Variable)).map(|it| (it.result, false));
    let stored = function.parameters.iter().map(|&id| (id, true)).chain(locals).filter_map(|(id, is_parameter)| {
        // glslang gives this name to the copy that it makes of each argument.
        let plain = || Some((name_of(shader, id).filter(|&name| name != "param" || is_parameter)?, 0));
        let (name, scope) = declared.get(&id).map(|it| (it.name.as_str(), it.scope)).or_else(plain)?;
        let uses = if is_parameter { 0..u32::MAX } else { uses.get(&id).cloned().unwrap_or_default() };
        Some(FunctionVariable { variable: stored_variable(shader, id, name, is_parameter)?, scope, uses })
    });
    let scattered = shader.debug.variables.values().filter(|it| it.storage.is_none() && it.scope != 0).map(|it| {
        let storage = Storage::Unknown("optimized out: the compiler keeps it in no one place".into());
        FunctionVariable { variable: variable(&it.name, Type::opaque("unknown"), storage), scope: it.scope, uses: 0..0 }
    });
    stored.chain(scattered).collect()
}

impl ShaderDebugInfo {
    pub(super) fn locals_at(&self, place: Place) -> Vec<LocalVariable> {
        let function = &self.shader.functions[place.function];
        let all = self.variables[place.function].get_or_init(|| function_variables(&self.shader, function));
        let innermost = Some(self.instruction(place).position.scope).filter(|&scope| scope != 0);
        let parent = |scope: &Id| self.shader.debug.parents.get(scope).copied();
        let scopes: Vec<_> = std::iter::successors(innermost, parent).take(MAX_SCOPES).collect();
        let is_visible =
            |it: &&FunctionVariable| it.scope == 0 || it.variable.is_parameter || scopes.contains(&it.scope);
        let mut by_name: Vec<Vec<&FunctionVariable>> = Vec::new();
        for candidate in all.iter().filter(is_visible) {
            match by_name.iter_mut().find(|group| group[0].variable.name == candidate.variable.name) {
                Some(group) => group.push(candidate),
                None => by_name.push(vec![candidate]),
            }
        }
        let block_range = 0..function.body.len() as u32;
        let local = |group| LocalVariable { variable: choose(group, place.index), block_range: block_range.clone() };
        let mut locals: Vec<_> = by_name.into_iter().map(local).collect();
        // A draw's inputs and outputs are to its entry point what parameters are to a function.
        let is_of_draw = place.function == self.shader.entry && !self.shader.interface.is_empty();
        for global in self.globals.iter().filter(|_| is_of_draw) {
            let is_own = matches!(*global.location, VariableLocation::Fixed(Storage::At(Space::Local, _)));
            if is_own && locals.iter().all(|local| local.variable.name != global.name) {
                locals.push(LocalVariable { variable: global.clone(), block_range: block_range.clone() });
            }
        }
        locals
    }
}

/// Chooses among variables of one name. One that is still in use is in scope, and hides those that began before it.
fn choose(mut namesakes: Vec<&FunctionVariable>, at: u32) -> SourceVariable {
    let first = namesakes[0];
    namesakes.retain(|it| it.uses.start <= at && !it.uses.is_empty());
    namesakes.sort_by_key(|it| Reverse(it.uses.start));
    let has_own_scope = |it: &FunctionVariable| namesakes.iter().filter(|other| other.scope == it.scope).count() == 1;
    match namesakes.iter().find(|it| it.uses.contains(&at) || (it.scope != 0 && has_own_scope(it))) {
        Some(found) => found.variable.clone(),
        None if namesakes.len() <= 1 => namesakes.first().unwrap_or(&first).variable.clone(),
        None => {
            let why = "several variables have this name, and the debug information does not say which is meant";
            variable(&first.variable.name, first.variable.ty.clone(), Storage::Unknown(why.into()))
        }
    }
}
