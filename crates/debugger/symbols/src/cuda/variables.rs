//! Finds the variables that are in scope at an instruction, and where each is stored there.

use super::CudaDebugInfo;
use super::code::{Code, Site};
use super::dwarf::Block;
use super::late_register::NOT_RECORDED;
use crate::frame::SourceFrame;
use crate::location::{Home, Location};
use crate::names;
use crate::types::Type;
use crate::variable::{LocalVariable, Variable};
use std::ops::Range;
use std::sync::Arc;
use warpstep_gpu_interface::{FRAME_BASE, Space};

/// nvcc keeps a function's stack variables in one PTX array, whose name begins like this.
pub const STACK_ARRAY_PREFIX: &str = "__local_depot";

impl CudaDebugInfo {
    /// Returns the parameters and locals of one source frame, innermost first.
    pub(super) fn locals_at(&self, site: Site, inner_frames: usize) -> Vec<LocalVariable> {
        match self.root(site.function) {
            Some(root) => {
                let path = root.path_to(site.index);
                // Each inlined call begins a frame of its own.
                let frames = path.chunk_by(|_, inner| inner.inlined.is_none());
                let blocks = frames.rev().nth(inner_frames).unwrap_or_default();
                let mut locals = blocks.iter().rev().flat_map(|block| in_order_of_declaration(block)).collect();
                if let Some(line) = self.frames_at(site).get(inner_frames).and_then(|frame| frame.line.as_ref()) {
                    let inlined = blocks.first().and_then(|block| block.inlined.as_ref());
                    let function = inlined.map_or(self.code.mangled_name(site.function), |call| &call.mangled_name);
                    self.add_statics(&mut locals, function, site, line);
                }
                locals
            }
            None if self.code.is_kernel(site.function) && inner_frames + 1 == self.frames_at(site).len() => {
                let parameters = self.kernel_parameters(site.function).into_iter();
                parameters.map(|variable| LocalVariable { variable, extent: 0..0 }).collect()
            }
            None => Vec::new(),
        }
    }

    /// A variable as it stands at this place, and whether its declaration has been reached.
    pub(super) fn locate_at(&self, LocalVariable { variable, extent }: &LocalVariable, site: Site) -> (Variable, bool) {
        let is_declared = self.is_declared(variable, extent.clone(), site);
        // The compiler may put off a declaration's code until the variable's first use, some lines further on.
        let line = variable.declared.1;
        let is_elsewhere = |frame: SourceFrame| frame.line.is_none_or(|own| own.number != line);
        if !is_declared && self.line_beside(variable, site) > line && self.frames_at(site).into_iter().all(is_elsewhere)
        {
            let location = Arc::new(Location::Fixed(Home::Unknown(NOT_RECORDED.into())));
            return (Variable { location, ..variable.clone() }, true);
        }
        let location =
            self.before_register(variable, extent.clone(), site).unwrap_or_else(|| variable.location.clone());
        let location = self.trusted_location(variable, location, extent.clone(), site);
        let location = if self.is_tracked { location } else { self.settle(location, site) };
        (Variable { location, ..variable.clone() }, is_declared)
    }

    /// Before its declaration a variable has no value, whatever an earlier round of a loop left in its register.
    fn is_declared(&self, variable: &Variable, extent: Range<u32>, site: Site) -> bool {
        let is_on_its_line = |&index: &u32| {
            self.location(Site { index, ..site })
                .is_some_and(|location| (location.file, location.line) == variable.declared)
        };
        let is_static = match &*variable.location {
            Location::Fixed(Home::Symbol(name, _)) => !name.starts_with(STACK_ARRAY_PREFIX) && name != FRAME_BASE,
            location => matches!(location, Location::Fixed(Home::At(..))),
        };
        variable.is_parameter || is_static || { extent }.find(is_on_its_line).is_none_or(|first| site.index > first)
    }

    pub(super) fn find_global(&self, name: &str, from: Option<Site>) -> Option<Variable> {
        // Outside its function, a static variable goes only by its qualified name.
        let function = from.map(|site| self.code.mangled_name(site.function));
        let has_variables = from.is_some_and(|site| self.root(site.function).is_some());
        let enclosing = from.map_or("", |site| self.name(site.function));
        let is_visible = |mangled: &str| {
            !names::is_local(mangled)
                || name.trim_start_matches("::").contains("::")
                || function.is_some_and(|function| !has_variables && names::is_local_of(mangled, function))
        };
        let statics = self.units_from(from).flat_map(|unit| &unit.statics).filter_map(|variable| {
            let mangled = variable.mangled_name.as_deref().filter(|mangled| is_visible(mangled))?;
            Some((names::local_name(mangled), variable))
        });
        let typed =
            self.units_from(from).flat_map(|unit| &unit.globals).map(|variable| (variable.name.clone(), variable));
        names::resolve(name, enclosing, typed.chain(statics)).cloned().or_else(|| {
            // Without DWARF a variable has an address, but no type.
            let homes: Vec<_> = match &self.code {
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
            let home = names::resolve(name, enclosing, homes.map(|(name, home)| (names::local_name(name), home)))?;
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
}

fn in_order_of_declaration(block: &Block) -> Vec<LocalVariable> {
    let local = |variable: &Variable| LocalVariable { variable: variable.clone(), extent: block.range.clone() };
    let mut locals: Vec<_> = block.variables.iter().map(local).collect();
    locals.sort_by_key(|local| if local.variable.is_parameter { 0 } else { local.variable.declared.1 });
    locals
}
