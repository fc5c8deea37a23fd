//! What names mean at one place in the code.

use crate::code::Code;
use crate::dwarf::{Block, Home, Location, UnitInfo, Variable};
use crate::lines::{CodePlace, SourceFrame};
use crate::types::{Kind, Number, Type};
use crate::value::{HostStop, Object, Reader};
use crate::{Result, Site, Symbols, names};
use std::ops::Range;
use std::sync::Arc;
use warpstep_cubin::{Bank, Register};
use warpstep_gpu_interface::{FRAME_BASE, Space};
use warpstep_ptx::{self as ptx, Declared};

#[derive(Default)]
pub struct Scope<'a> {
    symbols: Option<&'a Symbols>,
    site: Option<Site>,
    /// Parameters and locals, innermost first, each with the instructions of its block.
    variables: Vec<(Variable, Range<u32>)>,
    /// Earlier results, for `$N`.
    pub history: &'a [Option<Object>],
    /// At a stop in host code, this knows the variables.
    pub host: Option<&'a dyn HostStop>,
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
                let mut variables = blocks.iter().rev().flat_map(|block| in_order_of_declaration(block)).collect();
                if let Some(line) = self.frames_at(site).get(place.inner_frames).and_then(|frame| frame.line.as_ref()) {
                    let inlined = blocks.first().and_then(|block| block.inlined.as_ref());
                    let function = inlined.map_or(self.code.mangled_name(site.function), |call| &call.mangled_name);
                    self.add_statics(&mut variables, function, site, line);
                }
                variables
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
        let is_declared = symbols.is_declared(variable, extent.clone(), site);
        // The compiler may put off a declaration's code until the variable's first use, some lines further on.
        let line = variable.declared.1;
        let is_elsewhere = |frame: SourceFrame| frame.line.is_none_or(|own| own.number != line);
        if !is_declared
            && symbols.line_beside(variable, site) > line
            && symbols.frames_at(site).into_iter().all(is_elsewhere)
        {
            let location = Arc::new(Location::Fixed(Home::Unknown(crate::late_register::NOT_RECORDED.into())));
            return (Variable { location, ..variable.clone() }, true);
        }
        let location =
            symbols.before_register(variable, extent.clone(), site).unwrap_or_else(|| variable.location.clone());
        let location = symbols.trusted_location(variable, location, extent.clone(), site);
        let location = if symbols.is_tracked { location } else { symbols.settle(location, site) };
        (Variable { location, ..variable.clone() }, is_declared)
    }

    /// What the function is about to return, if it stands at its return and the type is known.
    pub fn result(&self, reader: Reader<'_>) -> Option<Object> {
        let (symbols, site) = self.symbols.zip(self.site)?;
        let (gpu, frame) = reader.thread().ok()??;
        let ty = symbols.root(site.function)?.result.clone();
        let Code::Ptx(module, _) = &symbols.code else {
            // The calling convention returns a number in R4, and its upper half in R5.
            let word = |name| gpu.register(frame, name).ok();
            let high = if ty.shape()?.size() > 4 { word("R5")? } else { 0 };
            return Some(Object::bits(ty, high << 32 | word("R4")?));
        };
        let results = &module.functions[site.function].results;
        let stored = results.first().filter(|stored| !matches!(ty, Type::Void) && stored.size >= ty.size())?;
        Some(Object::at(ty, gpu.address_of(frame, &stored.name).ok()?))
    }

    pub fn parameter_name(&self, index: usize) -> Option<String> {
        self.positional(&format!("param_{index}")).map(|(variable, _)| variable.name)
    }

    /// The name and type of the variable that lives in this register, here or at another place.
    pub fn variable_in(&self, register: &str) -> Option<(&str, &Type)> {
        let mut variables = self.variables.iter().map(|(variable, _)| variable);
        variables
            .find(|variable| variable.location.registers().any(|own| own == register))
            .map(|variable| (&*variable.name, &variable.ty))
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
        let is_absolute = wanted.starts_with("::");
        let wanted = wanted.trim_start_matches("::");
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
        // Outside its function, a static variable goes only by its qualified name.
        let function = self.symbols.zip(self.site).map(|(symbols, site)| symbols.code.mangled_name(site.function));
        let is_visible = |mangled: &str| {
            !names::is_local(mangled)
                || name.trim_start_matches("::").contains("::")
                || function.is_some_and(|function| !self.has_variables() && names::is_local_of(mangled, function))
        };
        let statics = self.units().flat_map(|unit| &unit.statics).filter_map(|variable| {
            let mangled = variable.mangled_name.as_deref().filter(|mangled| is_visible(mangled))?;
            Some((names::local_name(mangled), variable))
        });
        let typed = self.units().flat_map(|unit| &unit.globals).map(|variable| (variable.name.clone(), variable));
        self.choose(name, typed.chain(statics)).cloned().or_else(|| {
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
            let homes = homes.into_iter().filter(|(name, _)| is_visible(name));
            let home = self.choose(name, homes.map(|(name, home)| (names::local_name(name), home)))?;
            let location = Arc::new(Location::Fixed(home));
            Some(Variable {
                name: name.into(),
                ty: Type::Void,
                is_parameter: false,
                mangled_name: None,
                declared: (0, 0),
                location,
            })
        })
    }

    /// The global variable of that name, as the host would reach it. `locate` gives the address of a PTX variable.
    /// `None` if there is none, or only a shared one.
    pub fn device_variable(&self, name: &str, locate: impl FnOnce(&str) -> Result<u64>) -> Option<Result<Object>> {
        let Variable { ty, location, .. } = self.global(name)?;
        let address = match (&*location, &self.symbols?.code) {
            (Location::Fixed(Home::Symbol(symbol, offset)), Code::Ptx(module, _)) => {
                module.variables.iter().find(|own| own.name == *symbol && own.space != ptx::Space::Shared)?;
                locate(symbol).map(|address| address.wrapping_add(*offset))
            }
            (&Location::Fixed(Home::At(Space::Global, address)), _) => Ok(address),
            (Location::Fixed(Home::Unknown(why)), _) => Err(crate::Error::Unknowable(why.clone())),
            _ => return None,
        };
        Some(address.map(|address| Object::at(ty, address)))
    }

    /// The type of a variable with static storage, by its name in PTX.
    pub fn type_of_symbol(&self, symbol: &str) -> Option<&'a Type> {
        let mut variables = self.units().flat_map(|unit| unit.globals.iter().chain(&unit.statics));
        let is_it = |variable: &&Variable| matches!(&*variable.location, Location::Fixed(Home::Symbol(own, 0)) if own == symbol);
        variables.find(is_it).map(|variable| &variable.ty)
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
        self.defined_type(name)
            .cloned()
            .or_else(|| Number::named(name).map(Type::Number))
            .or_else(|| Type::vector(name))
    }

    /// Where several classes may be meant, it is the one of a variable in scope, or none.
    fn defined_type(&self, name: &str) -> Option<&Type> {
        let is_named = |own: &str| names::is_named(own, name);
        let mut candidates = Vec::new();
        for (own, ty) in self.units().flat_map(|unit| &unit.types) {
            // A template's arguments are spelt in another way in its qualified name.
            let spelling = ty.qualified_name().filter(|qualified| is_named(qualified)).unwrap_or(own);
            candidates.extend(is_named(spelling).then(|| (spelling.to_string(), (spelling, ty))));
        }
        let in_scope = self.variables.iter().map(|(variable, _)| variable.ty.innermost());
        let mut classes = in_scope.filter(|ty| matches!(ty, Type::Record(record) if record.name == name));
        let of_variable = classes.next().filter(|first| classes.all(|other| other.is_same_class(first)));
        let is_unique = |&(spelling, ty): &(&str, &Type)| {
            let mut namesakes =
                candidates.iter().filter(|(own, (_, other))| own == spelling && matches!(other, Type::Record(_)));
            !matches!(ty, Type::Record(_)) || namesakes.all(|(_, (_, other))| other.is_same_class(ty))
        };
        self.choose(name, candidates.iter().cloned()).filter(is_unique).map(|(_, ty)| ty).or(of_variable)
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
