//! What names mean at one place in the code: its variables, enumerators, types and registers.

use crate::callable::Callable;
use crate::convenience::ConvenienceVariables;
use crate::debug_info::DebugInfo;
use crate::definitions::SourcePlace;
use crate::error::{Error, Result};
use crate::frame::CodePlace;
use crate::location::{Storage, VariableLocation};
use crate::names;
use crate::template_name::{TemplateName, are_same_arguments};
use crate::types::{NumberType, Type};
use crate::value::{HostStop, Object, ValueReader};
use crate::variable::{LocalVariable, SourceVariable};
use warpstep_gpu_interface::{Pc, Space};

#[derive(Default)]
pub struct Scope<'a> {
    /// The empty scope has no module.
    pub(crate) module: Option<&'a dyn DebugInfo>,
    /// The global scope has no instruction.
    pub(crate) pc: Option<Pc>,
    inner_frames: usize,
    /// This is set for the text of a definition, which is read where it stands in the source.
    pub(crate) within: Option<SourcePlace>,
    pub process: Option<&'a dyn ProcessFacts>,
    /// The parameters and locals, innermost first.
    locals: Vec<LocalVariable>,
    /// The results of earlier expressions, which `$N` refers to.
    pub history: &'a [Option<Object>],
    /// At a stop in host code, variables are looked up here first.
    pub host: Option<&'a dyn HostStop>,
}

/// What names can mean in one process, beyond its code.
pub trait ProcessFacts {
    fn convenience_variables(&self) -> &ConvenienceVariables;
    /// Whether a source file has been changed since the program was built.
    fn is_source_newer(&self, file: &str) -> bool;
}

/// A variable's name, and the object that holds its value in one thread.
pub struct ScopeVariable {
    pub name: String,
    pub object: Result<Object>,
}

impl dyn DebugInfo + '_ {
    /// Returns the scope that has only the module's globals and types.
    pub fn global_scope(&self) -> Scope<'_> {
        Scope { module: Some(self), ..Scope::default() }
    }

    /// Returns the scope at a place, or the global scope if the place is not in this module.
    pub fn scope(&self, place: CodePlace) -> Scope<'_> {
        let pc = self.contains(place.pc).then_some(place.pc);
        Scope { pc, inner_frames: place.inner_frames, locals: self.locals(place), ..self.global_scope() }
    }
}

impl<'a> Scope<'a> {
    pub fn empty() -> Scope<'a> {
        Scope::default()
    }

    /// Returns the scope of a definition's text, which has no variables.
    pub(crate) fn of_definition(&self, place: SourcePlace) -> Scope<'a> {
        Scope { module: self.module, pc: self.pc, process: self.process, within: Some(place), ..Scope::default() }
    }

    /// Returns the line of the source at which names are looked up.
    pub(crate) fn source_place(&self) -> Option<SourcePlace> {
        self.within.clone().or_else(|| {
            let frame = self.module?.frames(self.pc?).into_iter().nth(self.inner_frames)?;
            Some(SourcePlace { line: frame.line?, entity: frame.function, depth: 0 })
        })
    }

    pub(crate) fn callables(&self, stem: &str) -> Vec<Callable> {
        self.module.map(|module| module.callables(stem, self.pc)).unwrap_or_default()
    }

    pub(crate) fn is_in_code(&self) -> bool {
        self.pc.is_some()
    }

    /// Whether the code here was built with debug information for its variables.
    pub fn has_variables(&self) -> bool {
        self.module.zip(self.pc).is_some_and(|(module, pc)| module.has_variables(pc))
    }

    /// Returns the parameters if `parameters` is true, and otherwise the locals.
    pub fn values(&self, parameters: bool, reader: ValueReader<'_>) -> Vec<ScopeVariable> {
        let wanted = self.locals.iter().filter(|local| local.variable.is_parameter == parameters);
        let value = |(variable, is_declared): (SourceVariable, bool)| ScopeVariable {
            object: reader.variable(&variable, is_declared),
            name: variable.name,
        };
        wanted.map(|local| value(self.locate(local))).collect()
    }

    /// See [`DebugInfo::locate`].
    fn locate(&self, local: &LocalVariable) -> (SourceVariable, bool) {
        self.module.zip(self.pc).map_or_else(|| (local.variable.clone(), true), |(module, pc)| module.locate(local, pc))
    }

    fn variables(&self) -> impl Iterator<Item = &SourceVariable> {
        self.locals.iter().map(|local| &local.variable)
    }

    /// See [`DebugInfo::return_value`].
    pub fn return_value(&self, reader: ValueReader<'_>) -> Option<Object> {
        self.module?.return_value(self.pc?, reader)
    }

    pub fn parameter_name(&self, index: usize) -> Option<String> {
        self.variables().filter(|variable| variable.is_parameter).nth(index).map(|variable| variable.name.clone())
    }

    /// Returns the name and type of the variable that is stored in this register, here or at another instruction.
    pub fn variable_in_register(&self, register: &str) -> Option<(&str, &Type)> {
        self.variables()
            .find(|variable| variable.location.registers().any(|own| own == register))
            .map(|variable| (&*variable.name, &variable.ty))
    }

    /// Returns the names of all variables in scope, for completion.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let globals = self.module.into_iter().flat_map(|module| module.global_names(self.pc));
        self.variables().map(|variable| variable.name.as_str()).chain(globals)
    }

    /// Finds a parameter or local. One whose declaration has not been reached does not hide an outer one.
    pub(crate) fn local(&self, name: &str) -> Option<(SourceVariable, bool)> {
        let named = self.locals.iter().filter(|local| local.variable.name == name);
        named.map(|local| self.locate(local)).min_by_key(|(_, is_declared)| !is_declared)
    }

    /// Finds the parameter that `param_N` names by its position.
    pub(crate) fn numbered_parameter(&self, name: &str) -> Option<(SourceVariable, bool)> {
        let index = name.strip_prefix("param_")?.parse().ok()?;
        self.locals.iter().filter(|local| local.variable.is_parameter).nth(index).map(|local| self.locate(local))
    }

    pub(crate) fn global(&self, name: &str) -> Option<SourceVariable> {
        self.module?.global(name, self.pc)
    }

    /// Returns the type of the variable with static storage that has this symbol in the module.
    pub fn type_of_symbol(&self, symbol: &str) -> Option<&'a Type> {
        self.module?.type_of_symbol(symbol, self.pc)
    }

    pub fn register_type(&self, name: &str) -> Option<Type> {
        self.module?.register_type(name, self.pc)
    }

    /// See [`DebugInfo::local_symbol_space`].
    pub(crate) fn local_symbol_space(&self, symbol: &str) -> Option<Space> {
        self.module?.local_symbol_space(symbol, self.pc?)
    }

    fn types(&self) -> impl Iterator<Item = &'a (String, Type)> {
        self.module.into_iter().flat_map(|module| module.named_types(self.pc))
    }

    fn choose<T>(&self, wanted: &str, candidates: impl Iterator<Item = (String, T)>) -> Option<T> {
        let function = self.module.zip(self.pc).and_then(|(module, pc)| module.function_at(pc));
        names::resolve(wanted, function.unwrap_or_default(), candidates)
    }

    /// Finds a global variable for a stop in host code. `locate` gives the address of a symbol of the module. Returns
    /// `None` if there is no such variable, or if it is in shared memory.
    pub fn device_variable(&self, name: &str, locate: impl FnOnce(&str) -> Result<u64>) -> Option<Result<Object>> {
        let SourceVariable { ty, location, .. } = self.global(name)?;
        let address = match &*location {
            VariableLocation::Fixed(Storage::Symbol(symbol, offset)) if self.module?.is_visible_to_host(symbol) => {
                locate(symbol).map(|address| address.wrapping_add(*offset))
            }
            &VariableLocation::Fixed(Storage::At(Space::Global, address)) => Ok(address),
            VariableLocation::Fixed(Storage::Unknown(why)) => Err(Error::Unknowable(why.clone())),
            _ => return None,
        };
        Some(address.map(|address| Object::at(ty, address)))
    }

    pub(crate) fn enumerator(&self, name: &str) -> Option<Object> {
        let mut candidates = Vec::new();
        for (type_name, ty) in self.types() {
            let Type::Enum(enumeration) = ty else { continue };
            for (own_name, value) in
                enumeration.values.iter().filter(|(own, _)| own.rsplit("::").next() == name.rsplit("::").next())
            {
                let is_qualified = name.contains("::") && !own_name.contains("::");
                let full = if is_qualified { format!("{type_name}::{own_name}") } else { own_name.clone() };
                candidates.push((full, Object::bits(ty.clone(), *value as u64)));
            }
        }
        self.choose(name, candidates.into_iter())
    }

    pub(crate) fn named_type(&self, name: &str) -> Option<Type> {
        self.defined_type(name)
            .cloned()
            .or_else(|| NumberType::named(name).map(Type::Number))
            .or_else(|| Type::vector(name))
    }

    /// Finds an instance of a class template. Its arguments may be spelt in any way.
    pub(crate) fn instance(&self, stem: &str, arguments: &[String]) -> Option<Type> {
        let is_wanted = |name: &str| {
            let name = TemplateName::of(name);
            name.stem == stem && are_same_arguments(arguments, &name.arguments)
        };
        let mut found =
            self.types().filter(|(own, ty)| own.starts_with(stem) && is_wanted(ty.qualified_name().unwrap_or(own)));
        let (_, first) = found.next()?;
        found.all(|(_, other)| other.is_same(first) || other.record().is_none()).then(|| first.clone())
    }

    /// Finds a type that the program defines. If several classes have the name, it returns that of a variable in scope,
    /// or none.
    fn defined_type(&self, name: &str) -> Option<&Type> {
        let is_named = |own: &str| names::is_named(own, name);
        let mut candidates = Vec::new();
        for (own, ty) in self.types() {
            // A template's arguments are spelt in another way in its qualified name.
            let spelling = ty.qualified_name().filter(|qualified| is_named(qualified)).unwrap_or(own);
            candidates.extend(is_named(spelling).then(|| (spelling.to_string(), (spelling, ty))));
        }
        let in_scope = self.variables().map(|variable| variable.ty.innermost());
        let mut classes = in_scope.filter(|ty| matches!(ty, Type::Record(record) if record.name == name));
        let of_variable = classes.next().filter(|first| classes.all(|other| other.is_same_class(first)));
        let is_unique = |&(spelling, ty): &(&str, &Type)| {
            let mut same_name =
                candidates.iter().filter(|(own, (_, other))| own == spelling && matches!(other, Type::Record(_)));
            !matches!(ty, Type::Record(_)) || same_name.all(|(_, (_, other))| other.is_same_class(ty))
        };
        self.choose(name, candidates.iter().cloned()).filter(is_unique).map(|(_, ty)| ty).or(of_variable)
    }
}
