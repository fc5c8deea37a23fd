//! What a module's debug information means: source lines, variables, types and C++ expressions.
//!
//! Values are read through [`warpstep_gpu_interface::Inspect`], so nothing here knows which GPU is underneath.
//!
//! Internal to warpstep: no interface here is stable.

mod code;
mod dropped;
mod dwarf;
mod expression;
mod format;
mod gate;
mod late_register;
mod lines;
mod liveness;
mod names;
mod places;
mod scalar;
mod scope;
mod settle;
mod signature;
pub mod source;
mod statics;
mod types;
mod value;
mod virtual_base;
pub mod words;

pub use expression::{Expression, check_syntax, names_address_space, parse_type, variable_names};
pub use format::{Format, show};
pub use lines::{CodePlace, Line, SourceFrame};
pub use names::{plain_name, split_list};
pub use scope::{NamedValue, Scope};
pub use types::Type;
pub use value::{HostStop, Object, Parts, Reader, Write};

use code::Code;
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex, OnceLock};
use warpstep_cubin::Cubin;
use warpstep_gpu_interface::{Pc, Unavailable, Waypoint};
use warpstep_ptx::{Flow, Module};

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
    code: Code,
    /// Whether the GPU notes the passing of [`Symbols::waypoints`].
    pub is_tracked: bool,
    units: OnceLock<Vec<OnceLock<dwarf::UnitInfo>>>,
    flows: Vec<OnceLock<Vec<Flow>>>,
    liveness: Vec<OnceLock<liveness::Liveness>>,
    names: Vec<OnceLock<Arc<str>>>,
    places: places::Index,
    /// By the address of a variable's location.
    assignments: Mutex<FxHashMap<usize, Arc<dropped::Assignments>>>,
    sources: Mutex<FxHashMap<Arc<str>, Arc<Vec<String>>>>,
}

/// An instruction, by its function's index in the module and its own in the function.
#[derive(Debug, Clone, Copy)]
struct Site {
    function: usize,
    index: u32,
}

fn empty<T>(count: usize) -> Vec<OnceLock<T>> {
    std::iter::repeat_with(OnceLock::new).take(count).collect()
}

impl Symbols {
    pub fn of_ptx(module: Arc<Module>, base: Pc) -> Symbols {
        Symbols::new(Code::Ptx(module, base))
    }

    pub fn of_cubin(cubin: Arc<Cubin>) -> Symbols {
        Symbols::new(Code::Machine(cubin))
    }

    fn new(code: Code) -> Symbols {
        let functions = code.function_count();
        Symbols {
            code,
            is_tracked: false,
            units: OnceLock::new(),
            flows: empty(functions),
            liveness: empty(functions),
            names: empty(functions),
            places: places::Index::new(functions),
            assignments: Mutex::default(),
            sources: Mutex::default(),
        }
    }

    pub fn cubin(&self) -> Option<&Arc<Cubin>> {
        if let Code::Machine(cubin) = &self.code { Some(cubin) } else { None }
    }

    /// An address that tells this module from others.
    pub fn base(&self) -> Pc {
        match &self.code {
            Code::Ptx(_, base) => *base,
            Code::Machine(cubin) => Pc(cubin.functions.first().map_or(0, |function| function.address)),
        }
    }

    pub fn contains(&self, pc: Pc) -> bool {
        self.site(pc).is_some()
    }

    /// The name of the function around `pc`, whatever is inlined there.
    pub fn function_at(&self, pc: Pc) -> Option<&str> {
        self.site(pc).map(|site| &**self.name(site.function))
    }

    pub fn is_in_kernel(&self, pc: Pc) -> bool {
        self.site(pc).is_some_and(|site| self.code.is_kernel(site.function))
    }

    /// Debug information that could not be read.
    pub fn problems(&self) -> impl Iterator<Item = &str> {
        self.units()
            .filter_map(|unit| unit.problem.as_deref())
            .chain(self.cubin().and_then(|cubin| cubin.line_problem()))
    }

    /// For each function, the labels whose passing tells where its variables are.
    pub fn waypoints(&self) -> impl Iterator<Item = (Pc, Vec<Waypoint>)> {
        let functions = self.units().flat_map(|unit| &unit.functions);
        functions.map(|(&function, block)| (self.pc(Site { function, index: 0 }), block.waypoints()))
    }

    /// The PTX instruction at `pc`, or the one whose machine code begins there.
    pub fn ptx_text(&self, pc: Pc) -> Option<String> {
        let site = self.site(pc)?;
        let (module, function, index) = self.code.ptx_instruction(site)?;
        let before = site.index.checked_sub(1).and_then(|index| self.code.ptx_instruction(Site { index, ..site }));
        before.is_none_or(|before| before.2 != index).then(|| module.text(function, index as usize))
    }

    /// The branch targets in the PTX function around `pc`.
    pub fn labels(&self, pc: Pc) -> Vec<(Pc, &str)> {
        let (Some(site), Code::Ptx(module, _)) = (self.site(pc), &self.code) else { return Vec::new() };
        let function = &module.functions[site.function];
        let labels =
            function.label_names().filter(|(name, _)| !name.starts_with("$L__tmp") && !name.starts_with("$L__func"));
        let place = |label: u32| self.pc(Site { index: function.labels[label as usize].instruction, ..site });
        let mut labels: Vec<_> = labels.map(|(name, label)| (place(label), name)).collect();
        labels.sort();
        labels
    }

    fn site(&self, pc: Pc) -> Option<Site> {
        self.code.site(pc)
    }

    fn pc(&self, site: Site) -> Pc {
        self.code.pc(site)
    }

    fn unit(&self, unit: usize) -> &dwarf::UnitInfo {
        self.units.get_or_init(|| empty(self.code.unit_count()))[unit].get_or_init(|| dwarf::read(&self.code, unit))
    }

    fn units(&self) -> impl Iterator<Item = &dwarf::UnitInfo> {
        (0..self.code.unit_count()).map(|unit| self.unit(unit))
    }

    fn unit_of(&self, function: usize) -> &dwarf::UnitInfo {
        self.unit(self.code.unit_of(function))
    }

    /// The outermost scope of a function that was built with `-G`.
    fn root(&self, function: usize) -> Option<&dwarf::Block> {
        self.unit_of(function).functions.get(&function)
    }

    fn flow(&self, function: usize) -> &[Flow] {
        self.flows[function].get_or_init(|| self.code.flow(function))
    }

    fn liveness(&self, function: usize) -> &liveness::Liveness {
        self.liveness[function].get_or_init(|| liveness::Liveness::new(&self.code, function, self.flow(function)))
    }

    fn name(&self, function: usize) -> &Arc<str> {
        self.names[function].get_or_init(|| plain_name(self.code.mangled_name(function)).into())
    }
}
