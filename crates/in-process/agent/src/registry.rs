//! What the program's constructors have registered. Nothing is sent to the GPU until the program uses it.

use crate::foreign;
use crate::loader::{self, Loaded};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use warpstep_fatbin::Kind;

pub struct Registry {
    /// A module's number is its index.
    pub modules: Vec<Source>,
    /// By the address of the host's stub or shadow variable.
    pub kernels: BTreeMap<u64, Named>,
    pub variables: BTreeMap<u64, Named>,
    /// By the address of the host's pointer to each.
    pub managed: BTreeMap<u64, Named>,
}

pub enum Source {
    /// The address of a fat binary wrapper.
    Wrapper(u64),
    /// Given to the driver API.
    Images(Vec<Vec<u8>>),
}

impl Registry {
    pub fn add(&mut self, source: Source) -> u32 {
        self.modules.push(source);
        self.modules.len() as u32 - 1
    }

    pub fn forget(&mut self, module: u32) {
        for names in [&mut self.kernels, &mut self.variables, &mut self.managed] {
            names.retain(|_, named| named.module != module);
        }
    }
}

#[derive(Clone)]
pub struct Named {
    pub module: u32,
    pub name: String,
}

pub fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
        modules: Vec::new(),
        kernels: BTreeMap::new(),
        variables: BTreeMap::new(),
        managed: BTreeMap::new(),
    });
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What holds a module's PTX. It is asked for once.
pub fn images(module: u32) -> Vec<Vec<u8>> {
    let wrapper = match &mut registry().modules[module as usize] {
        Source::Wrapper(wrapper) => *wrapper,
        Source::Images(images) => return std::mem::take(images),
    };
    fatbins(wrapper)
}

/// The fat binary that nvcc linked for a module, and those of its objects if they were compiled separately.
fn parts(wrapper: u64) -> (u64, Vec<u64>) {
    const SEPARATELY_COMPILED: u32 = 2;
    let list: u64 = foreign::read(wrapper + 16);
    let mut objects = Vec::new();
    if foreign::read::<u32>(wrapper + 4) == SEPARATELY_COMPILED && list != 0 {
        objects.extend((list..).step_by(8).map(foreign::read::<u64>).take_while(|&address| address != 0));
    }
    (foreign::read(wrapper + 8), objects)
}

/// A damaged header must not make us read past the file; the reader reports what is missing.
fn size_of_fatbin(address: u64, files: &[Loaded]) -> u64 {
    let claimed = foreign::read::<u64>(address + 8).saturating_add(foreign::read::<u16>(address + 6).into());
    let segment = files.iter().flat_map(|file| &file.segments).find(|segment| segment.contains(&address));
    segment.map_or(claimed, |segment| claimed.min(segment.end - address))
}

pub fn fatbins(wrapper: u64) -> Vec<Vec<u8>> {
    let files = loader::loaded_files();
    let (linked, objects) = parts(wrapper);
    let addresses = if objects.is_empty() { vec![linked] } else { objects };
    addresses.into_iter().map(|address| foreign::bytes(address, size_of_fatbin(address, &files))).collect()
}

/// Of the modules with kernels that are built into the program: the architectures of each one's PTX, and those of all
/// their machine code.
pub fn architectures() -> (Vec<Vec<u32>>, BTreeSet<u32>) {
    let files = loader::loaded_files();
    let registry = registry();
    let with_kernels: BTreeSet<_> = registry.kernels.values().map(|kernel| kernel.module).collect();
    let mut all_ptx = Vec::new();
    let mut all_cubins = BTreeSet::new();
    for module in with_kernels {
        let Source::Wrapper(wrapper) = registry.modules[module as usize] else { continue };
        let (linked, objects) = parts(wrapper);
        let [ptx, cubins] = foreign::view(linked, size_of_fatbin(linked, &files), |image| {
            [Kind::Ptx, Kind::Cubin].map(|kind| warpstep_fatbin::architectures(image, kind))
        });
        all_cubins.extend(&cubins);
        // The device linker keeps only machine code, but that says what the objects were linked for.
        all_ptx.push(if objects.is_empty() { ptx } else { cubins });
    }
    (all_ptx, all_cubins)
}
