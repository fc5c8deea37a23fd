//! What names mean at one place in the code.

use crate::code::Code;
use crate::dwarf::{Block, Home, Location, UnitInfo, Variable};
use crate::lines::CodePlace;
use crate::types::{Kind, Number, Type};
use crate::value::{Object, Reader};
use crate::{Result, Site, Symbols, names, plain_name};
use std::ops::Range;
use std::sync::Arc;
use warpstep_cubin::{Bank, Register};
use warpstep_gpu::{FRAME_BASE, Space};
use warpstep_ptx::{self as ptx, Declared};

#[derive(Default)]
pub struct Scope<'a> {
    symbols: Option<&'a Symbols>,
    site: Option<Site>,
    /// Parameters and locals, innermost first, each with the instructions of its block.
    variables: Vec<(Variable, Range<u32>)>,
    /// Earlier results, for `$N`.
    pub history: &'a [Option<Object>],
}

/// A variable of the scope, and where it is now.
pub struct NamedValue {
    pub name: String,
    pub object: Result<Object>,
}

impl Symbols {
    /// The scope of globals alone.
    pub fn global_scope(&self) -> Scope<'_> {
        Scope { symbols: Some(self), ..Scope::default() }
    }

    pub fn scope(&self, place: CodePlace) -> Scope<'_> {
        let Some(site) = self.site(place.pc).map(|site| self.before_gate(site)) else { return self.global_scope() };
        let variables = match self.root(site.function) {
            Some(root) => {
                let path = root.path_to(site.index);
                // Each inlined call begins a frame of its own.
                let frames = path.chunk_by(|_, inner| inner.inlined.is_none());
                let blocks = frames.rev().nth(place.inner_frames).unwrap_or_default();
                blocks.iter().rev().flat_map(|block| in_order_of_declaration(block)).collect()
            }
            None if self.code.is_kernel(site.function) && place.inner_frames + 1 == self.frames_at(site).len() => {
                self.kernel_parameters(site.function).into_iter().map(|variable| (variable, 0..0)).collect()
            }
            None => Vec::new(),
        };
        Scope { site: Some(site), variables, ..self.global_scope() }
    }

    /// Before its declaration a variable has no value, whatever an earlier round of a loop left in its register.
    fn is_declared(&self, variable: &Variable, extent: Range<u32>, site: Site) -> bool {
        let is_on_its_line = |&index: &u32| {
            self.location(Site { index, ..site })
                .is_some_and(|location| (location.file, location.line) == variable.declared)
        };
        let is_static = match &*variable.location {
            Location::Fixed(Home::Symbol(name, _)) => !name.starts_with("__local_depot") && name != FRAME_BASE,
            location => matches!(location, Location::Fixed(Home::At(..))),
        };
        variable.is_parameter || is_static || { extent }.find(is_on_its_line).is_none_or(|first| site.index > first)
    }
}

fn in_order_of_declaration(block: &Block) -> Vec<(Variable, Range<u32>)> {
    let mut variables: Vec<_> =
        block.variables.iter().map(|variable| (variable.clone(), block.range.clone())).collect();
    variables.sort_by_key(|(variable, _)| if variable.is_parameter { 0 } else { variable.declared.1 });
    variables
}

impl<'a> Scope<'a> {
    pub fn empty() -> Scope<'a> {
        Scope::default()
    }

    pub(crate) fn is_in_code(&self) -> bool {
        self.site.is_some()
    }

    /// Whether the code here was built with `-G`.
    pub fn has_variables(&self) -> bool {
        self.symbols.zip(self.site).is_some_and(|(symbols, site)| symbols.root(site.function).is_some())
    }

    /// The parameters, or else the locals.
    pub fn values(&self, parameters: bool, reader: Reader<'_>) -> Vec<NamedValue> {
        let wanted = self.variables.iter().filter(|(variable, _)| variable.is_parameter == parameters);
        let value = |(variable, is_declared): (Variable, bool)| NamedValue {
            object: reader.variable(&variable, is_declared),
            name: variable.name,
        };
        wanted.map(|entry| value(self.here(entry))).collect()
    }

    /// A variable as it stands at this place, and whether its declaration has been reached.
    fn here(&self, (variable, extent): &(Variable, Range<u32>)) -> (Variable, bool) {
        let Some((symbols, site)) = self.symbols.zip(self.site) else { return (variable.clone(), true) };
        let location = symbols.trusted_location(variable, extent.clone(), site);
        let location = if symbols.is_tracked { location } else { symbols.settle(location, site) };
        (Variable { location, ..variable.clone() }, symbols.is_declared(variable, extent.clone(), site))
    }

    /// What the function is about to return, if it stands at its return and the type is known.
    pub fn result(&self, reader: Reader<'_>) -> Option<Object> {
        let (symbols, site) = self.symbols.zip(self.site)?;
        let ((gpu, frame), ty) = (reader.thread().ok()??, symbols.root(site.function)?.result.clone());
        let Code::Ptx(module, _) = &symbols.code else {
            // The calling convention returns a number in R4, and its upper half in R5.
            let word = |name| gpu.register(frame, name).ok();
            let high = if ty.number()?.size > 4 { word("R5")? } else { 0 };
            return Some(Object::bits(ty, high << 32 | word("R4")?));
        };
        let results = &module.functions[site.function].results;
        let stored = results.first().filter(|stored| !matches!(ty, Type::Void) && stored.size >= ty.size())?;
        Some(Object::at(ty, gpu.address_of(frame, &stored.name).ok()?))
    }

    pub fn parameter_name(&self, index: usize) -> Option<String> {
        self.positional(&format!("param_{index}")).map(|(variable, _)| variable.name)
    }

    /// The variable that lives in this register, here or at another place.
    pub fn variable_in(&self, register: &str) -> Option<&str> {
        let mut variables = self.variables.iter().map(|(variable, _)| variable);
        variables
            .find(|variable| variable.location.registers().any(|own| own == register))
            .map(|variable| &*variable.name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        let globals = self.units().flat_map(|unit| &unit.globals);
        self.variables.iter().map(|(variable, _)| variable).chain(globals).map(|variable| variable.name.as_str())
    }

    /// This code's own unit first.
    fn units(&self) -> impl Iterator<Item = &'a UnitInfo> {
        let own = self.symbols.zip(self.site).map(|(symbols, site)| symbols.unit_of(site.function));
        own.into_iter().chain(self.symbols.into_iter().flat_map(Symbols::units))
    }

    /// One that is not yet declared does not hide another of its name.
    pub(crate) fn local(&self, name: &str) -> Option<(Variable, bool)> {
        let named = self.variables.iter().filter(|(variable, _)| variable.name == name);
        named.map(|entry| self.here(entry)).min_by_key(|(_, is_declared)| !is_declared)
    }

    /// `param_N` names a kernel's parameter by position.
    pub(crate) fn positional(&self, name: &str) -> Option<(Variable, bool)> {
        let index = name.strip_prefix("param_")?.parse().ok()?;
        self.variables.iter().filter(|(variable, _)| variable.is_parameter).nth(index).map(|entry| self.here(entry))
    }

    /// Picks among qualified names as C++ does: the innermost namespace of this function wins. Failing that, a name that
    /// is in just one other namespace is taken too.
    fn choose<T>(&self, wanted: &str, candidates: impl Iterator<Item = (String, T)>) -> Option<T> {
        let (is_absolute, wanted) = (wanted.starts_with("::"), wanted.trim_start_matches("::"));
        let function = self
            .symbols
            .zip(self.site)
            .filter(|_| !is_absolute)
            .map_or("", |(symbols, site)| symbols.name(site.function));
        let mut matches: Vec<_> = candidates
            .filter(|(name, _)| names::is_named(name, wanted) && name.ends_with('>') == wanted.ends_with('>'))
            .collect();
        let enclosing = |name: &str| {
            let namespace = name.get(..name.replace(' ', "").len().checked_sub(wanted.replace(' ', "").len())?)?;
            function.starts_with(namespace).then_some(namespace.len())
        };
        let best = matches
            .iter()
            .enumerate()
            .rev()
            .filter_map(|(index, (name, _))| Some((enclosing(name)?, index)))
            .max_by_key(|found| found.0);
        let only =
            (!is_absolute && matches.iter().all(|(name, _)| *name == matches[0].0) && !matches.is_empty()).then_some(0);
        best.map(|(_, index)| index).or(only).map(|index| matches.swap_remove(index).1)
    }

    pub(crate) fn global(&self, name: &str) -> Option<Variable> {
        let typed = self.units().flat_map(|unit| &unit.globals).map(|variable| (variable.name.clone(), variable));
        self.choose(name, typed).cloned().or_else(|| {
            // Without DWARF a variable has an address, but no type.
            let homes: Vec<_> = match &self.symbols?.code {
                Code::Ptx(module, _) => module
                    .variables
                    .iter()
                    .map(|variable| (&variable.name, Home::Symbol(variable.name.clone(), 0)))
                    .collect(),
                Code::Machine(cubin) => {
                    cubin.variables.iter().map(|(name, address)| (name, Home::At(Space::Global, *address))).collect()
                }
            };
            let home = self.choose(name, homes.into_iter().map(|(name, home)| (plain_name(name), home)))?;
            let location = Arc::new(Location::Fixed(home));
            Some(Variable { name: name.into(), ty: Type::Void, is_parameter: false, declared: (0, 0), location })
        })
    }

    pub(crate) fn enumerator(&self, name: &str) -> Option<Object> {
        let mut candidates = Vec::new();
        for (type_name, ty) in self.units().flat_map(|unit| &unit.types) {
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
        let defined = self.units().flat_map(|unit| &unit.types);
        let defined = self.choose(name, defined.map(|(own, ty)| (own.clone(), ty))).cloned();
        defined.or_else(|| Number::named(name).map(Type::Number)).or_else(|| Type::vector(name))
    }

    /// The PTX state space of a kernel's parameter, or of the variable that holds a function's locals.
    pub(crate) fn own_space(&self, name: &str) -> Option<&'static str> {
        let (_, function) = self.symbols?.code.ptx_function(self.site?.function)?;
        let is_parameter = function.is_kernel && function.parameters.iter().any(|parameter| parameter.name == name);
        is_parameter.then_some("param").or(name.starts_with("__local_depot").then_some("local"))
    }

    /// A register of this function. One of PTX has the type that it was declared with.
    pub fn register_type(&self, name: &str) -> Option<Type> {
        if let (Some(_), Some(Register(bank, _))) = (self.symbols?.cubin(), Register::named(name)) {
            let is_predicate = matches!(bank, Bank::Predicate | Bank::UniformPredicate);
            return Some(Type::Number(if is_predicate { Number::BOOL } else { Number::INT }));
        }
        let stem = name.trim_end_matches(|character: char| character.is_ascii_digit());
        let scalar =
            self.symbols?.code.ptx_function(self.site?.function)?.1.declarations.iter().find_map(|declaration| {
                match declaration.what {
                    Declared::Register { scalar, count }
                        if declaration.name == if count.is_some() { stem } else { name } =>
                    {
                        Some(scalar)
                    }
                    _ => None,
                }
            })?;
        let kind = match scalar.kind {
            ptx::Kind::Predicate => Kind::Bool,
            ptx::Kind::Float => Kind::Float,
            ptx::Kind::Unsigned => Kind::Unsigned,
            ptx::Kind::Bits | ptx::Kind::Signed => Kind::Signed,
        };
        Number::of(kind, scalar.size as u8).map(Type::Number)
    }
}
