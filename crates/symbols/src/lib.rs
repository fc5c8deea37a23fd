//! What a module's debug information means: source lines, variables, types and C++ expressions.
//!
//! Values are read through [`warpstep_gpu::Inspect`], so nothing here knows which GPU is underneath.
//!
//! Internal to warpstep: no interface here is stable.

mod dropped;
mod dwarf;
mod expression;
mod format;
mod lines;
mod liveness;
mod names;
mod scope;
mod signature;
pub mod source;
mod types;
mod value;

pub use expression::{Expression, check_syntax, parse_type};
pub use format::{Format, show};
pub use lines::{CodePlace, Line, SourceFrame};
pub use names::plain_name;
pub use scope::{NamedValue, Scope};
pub use types::Type;
pub use value::{Object, Reader, Write};

use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, OnceLock};
use warpstep_gpu::{Pc, Unavailable, Waypoint};
use warpstep_ptx::{Flow, Function, Module};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The expression is fine, but its value cannot be known, for this reason.
    #[error("{0}")]
    Unknowable(String),
    #[error("{0}")]
    Invalid(String),
}

pub type Result<T> = std::result::Result<T, Error>;

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::Invalid(message.into()))
}

/// The symbols of one module. Each part is read when it is first needed.
pub struct Symbols {
    module: Arc<Module>,
    base: Pc,
    units: Vec<OnceLock<dwarf::UnitInfo>>,
    flows: Vec<OnceLock<Vec<Flow>>>,
    liveness: Vec<OnceLock<liveness::Liveness>>,
    names: Vec<OnceLock<Arc<str>>>,
    sources: Mutex<FxHashMap<Arc<str>, Arc<Vec<String>>>>,
}

/// An instruction, by its function's index in the module and its own in the function.
#[derive(Debug, Clone, Copy)]
struct Site {
    function: usize,
    index: u32,
}

impl Symbols {
    pub fn new(module: Arc<Module>, base: Pc) -> Symbols {
        fn empty<T>(count: usize) -> Vec<OnceLock<T>> {
            std::iter::repeat_with(OnceLock::new).take(count).collect()
        }
        let functions = module.functions.len();
        Symbols {
            units: empty(module.units.len()),
            flows: empty(functions),
            liveness: empty(functions),
            names: empty(functions),
            sources: Mutex::default(),
            module,
            base,
        }
    }

    pub fn contains(&self, pc: Pc) -> bool {
        self.site(pc).is_some()
    }

    /// Debug information that could not be read.
    pub fn problems(&self) -> impl Iterator<Item = &str> {
        (0..self.units.len()).filter_map(|unit| self.unit(unit).problem.as_deref())
    }

    /// For each function, the labels whose passing tells where its variables are.
    pub fn waypoints(&self) -> impl Iterator<Item = (Pc, Vec<Waypoint>)> {
        let functions = (0..self.units.len()).flat_map(|unit| &self.unit(unit).functions);
        functions.map(|(&function, block)| (self.pc(Site { function, index: 0 }), block.waypoints()))
    }

    /// The instructions of the function around `pc`.
    pub fn instructions(&self, pc: Pc) -> impl Iterator<Item = (Pc, String)> {
        self.site(pc).into_iter().flat_map(move |Site { function, .. }| {
            let code = &self.module.functions[function];
            (0..code.sites.len())
                .map(move |index| (self.pc(Site { function, index: index as u32 }), self.module.text(code, index)))
        })
    }

    /// The branch targets in the function around `pc`.
    pub fn labels(&self, pc: Pc) -> Vec<(Pc, &str)> {
        let Some(site) = self.site(pc) else { return Vec::new() };
        let function = self.function(site);
        let labels =
            function.label_names().filter(|(name, _)| !name.starts_with("$L__tmp") && !name.starts_with("$L__func"));
        let place = |label: u32| self.pc(Site { index: function.labels[label as usize].instruction, ..site });
        let mut labels: Vec<_> = labels.map(|(name, label)| (place(label), name)).collect();
        labels.sort();
        labels
    }

    fn site(&self, pc: Pc) -> Option<Site> {
        let number = pc.since(self.base)?;
        let function = self.module.function_at(number)?;
        Some(Site { function, index: number - self.module.functions[function].first })
    }

    fn pc(&self, site: Site) -> Pc {
        self.base.plus(self.function(site).first + site.index)
    }

    fn function(&self, site: Site) -> &Function {
        &self.module.functions[site.function]
    }

    fn unit(&self, unit: usize) -> &dwarf::UnitInfo {
        self.units[unit].get_or_init(|| dwarf::read(&self.module, unit))
    }

    fn flow(&self, function: usize) -> &[Flow] {
        self.flows[function].get_or_init(|| self.module.flow(&self.module.functions[function]))
    }

    fn name(&self, function: usize) -> &Arc<str> {
        self.names[function].get_or_init(|| plain_name(&self.module.functions[function].name).into())
    }
}
