//! What the program's constructors have registered. Nothing is sent to the GPU until the program uses it.

use crate::{foreign, loader};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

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

pub fn fatbins(wrapper: u64) -> Vec<Vec<u8>> {
    const SEPARATELY_COMPILED: u32 = 2;
    let (linked, objects): (u64, u64) = (foreign::read(wrapper + 8), foreign::read(wrapper + 16));
    let mut addresses = Vec::new();
    if foreign::read::<u32>(wrapper + 4) == SEPARATELY_COMPILED && objects != 0 {
        addresses.extend((objects..).step_by(8).map(foreign::read::<u64>).take_while(|&address| address != 0));
    }
    if addresses.is_empty() {
        addresses.push(linked);
    }
    let segments: Vec<_> = loader::loaded_files().into_iter().flat_map(|file| file.segments).collect();
    let copy = |address: u64| {
        let claimed = foreign::read::<u64>(address + 8).saturating_add(foreign::read::<u16>(address + 6).into());
        // A damaged header must not make us read past the file; the reader reports what is missing.
        let mapped = segments.iter().find(|segment| segment.contains(&address)).map(|segment| segment.end - address);
        foreign::bytes(address, mapped.map_or(claimed, |mapped| mapped.min(claimed)))
    };
    addresses.into_iter().map(copy).collect()
}
