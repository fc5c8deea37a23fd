//! The modules, kernels and variables that the program has registered. Constructors register them before `main`, so
//! this needs no connection: nothing is sent to the virtual GPU until the program uses it.

use crate::cuda::images::FatbinWrapper;
use crate::process::{Out, UserPtr, loaded_files, lock};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

pub struct ModuleRegistry {
    /// A module's number is its index.
    modules: Vec<ModuleSource>,
    /// The kernels by handle, which for the runtime API is the address of the host stub.
    pub kernels: BTreeMap<u64, ModuleSymbol>,
    /// The variables by the address of their host shadows.
    pub variables: BTreeMap<u64, ModuleSymbol>,
    /// The `__managed__` variables, each with the host's pointer to it, by the address of that pointer.
    pub managed: BTreeMap<u64, (ModuleSymbol, Out<u64>)>,
}

pub enum ModuleSource {
    /// The module is built into a loaded file.
    BuiltIn(UserPtr<FatbinWrapper>),
    /// The program gave these images to the driver API.
    Images(Vec<Vec<u8>>),
}

/// A kernel or variable of a module.
#[derive(Clone)]
pub struct ModuleSymbol {
    pub module: u32,
    pub name: String,
}

impl ModuleRegistry {
    pub fn add_module(&mut self, source: ModuleSource) -> u32 {
        self.modules.push(source);
        self.modules.len() as u32 - 1
    }

    pub fn module_count(&self) -> usize {
        self.modules.len()
    }

    /// Drops everything that points into the module's file, which may be about to be unloaded.
    pub fn remove_module(&mut self, module: u32) {
        self.modules[module as usize] = ModuleSource::Images(Vec::new());
        self.kernels.retain(|_, kernel| kernel.module != module);
        self.variables.retain(|_, variable| variable.module != module);
        self.managed.retain(|_, (variable, _)| variable.module != module);
    }
}

pub fn registry() -> MutexGuard<'static, ModuleRegistry> {
    static REGISTRY: Mutex<ModuleRegistry> = Mutex::new(ModuleRegistry {
        modules: Vec::new(),
        kernels: BTreeMap::new(),
        variables: BTreeMap::new(),
        managed: BTreeMap::new(),
    });
    lock(&REGISTRY)
}

/// Returns the images that hold a module's PTX. Call this once for each module.
pub fn take_images(module: u32) -> Vec<Vec<u8>> {
    let wrapper = match &mut registry().modules[module as usize] {
        ModuleSource::BuiltIn(wrapper) => *wrapper,
        ModuleSource::Images(images) => return std::mem::take(images),
    };
    wrapper.read().map(FatbinWrapper::fatbins).unwrap_or_default()
}

/// For the built-in modules that have kernels, returns the architectures of each one's PTX, and those of all their
/// machine code.
pub fn built_in_architectures() -> (Vec<Vec<u32>>, BTreeSet<u32>) {
    let files = loaded_files();
    let registry = registry();
    // PyTorch's own kernels never run, since its operators are served.
    let pytorch: Vec<_> = files.iter().filter(|file| file.name_starts_with("libtorch_cuda")).collect();
    let with_kernels: BTreeSet<_> = registry.kernels.values().map(|kernel| kernel.module).collect();
    let mut all_ptx = Vec::new();
    let mut all_cubins = BTreeSet::new();
    for module in with_kernels {
        if let ModuleSource::BuiltIn(wrapper) = registry.modules[module as usize]
            && !pytorch.iter().any(|file| file.contains(wrapper.address()))
            && let Ok(wrapper) = wrapper.read()
        {
            let (ptx, cubins) = wrapper.architectures(&files);
            all_ptx.push(ptx);
            all_cubins.extend(cubins);
        }
    }
    (all_ptx, all_cubins)
}
