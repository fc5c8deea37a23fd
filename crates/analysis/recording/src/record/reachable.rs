//! Finds the memory that a launch can reach, so that a snapshot need not hold all of the GPU's memory.
//!
//! The search works like a conservative garbage collector. Its roots are the kernel's arguments and its module's
//! variables, and any aligned 64-bit word counts as a pointer if its value lies in an allocation.

use crate::file::CHUNK_BYTES;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use warpstep_agent_protocol::Allocation;
use warpstep_agent_protocol::capture::LaunchShape;
use warpstep_ptx::{Initialiser, Module, Space, Variable};

/// How many bytes are read from the GPU at a time.
const READ_BYTES: u64 = 4 << 20;
/// A pointer this far before an allocation still reaches it, since arrays that count from 1, or have a halo, are passed
/// that way.
const MAX_POINTER_BIAS: u64 = 4096;

/// The memory of a real or virtual GPU.
pub trait MemorySource {
    /// Returns false if the memory has been freed.
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool>;
}

#[derive(Clone)]
pub enum RegionKind {
    Allocation(Allocation),
    Variable(String),
    Constant(String),
}

/// An allocation, or a variable of a module.
#[derive(Clone)]
pub struct MemoryRegion {
    pub address: u64,
    pub size: u64,
    pub kind: RegionKind,
}

/// A module on one device.
pub struct LoadedModule {
    pub images: Arc<Vec<Vec<u8>>>,
    pub module: Arc<Module>,
    /// Each variable, with whether its contents would mean the same on another GPU.
    pub variables: Vec<(MemoryRegion, bool)>,
}

/// A launch that is to be recorded, with everything that a replay of it needs but the contents of memory.
pub struct SelectedLaunch {
    pub number: u64,
    pub kernel: String,
    pub code: Arc<LoadedModule>,
    pub shape: LaunchShape,
    pub arguments: Vec<u8>,
    pub stack_limit: u64,
    pub heap_limit: u64,
    pub allocations: Arc<BTreeMap<u64, Allocation>>,
}

impl LoadedModule {
    /// `locate` gives the addresses of variables by their names.
    pub fn new(
        images: Arc<Vec<Vec<u8>>>,
        module: Arc<Module>,
        locate: impl FnOnce(Vec<String>) -> io::Result<Vec<Option<u64>>>,
    ) -> io::Result<LoadedModule> {
        let mut by_name = BTreeMap::<&str, Vec<&Variable>>::new();
        module.variables.iter().for_each(|variable| by_name.entry(&variable.name).or_default().push(variable));
        let is_recordable = |variable: &Variable| match variable.space {
            Space::Global => variable.size > 0,
            space => space == Space::Const && (1..=CHUNK_BYTES as u64).contains(&variable.size),
        };
        // A name that is not unique cannot be looked up: the object files of one program may each have a `$str`.
        let wanted: Vec<_> =
            by_name.into_values().filter(|all| all.len() == 1 && is_recordable(all[0])).flatten().collect();
        let addresses = locate(wanted.iter().map(|variable| variable.name.clone()).collect())?;
        let found: Vec<_> =
            wanted.into_iter().zip(addresses).filter_map(|(variable, at)| Some((variable, at?))).collect();
        let placed: BTreeSet<&str> = found
            .iter()
            .filter(|(variable, _)| variable.space == Space::Global)
            .map(|(variable, _)| &*variable.name)
            .collect();
        let describe = |&(variable, address): &(&Variable, u64)| {
            let kind = if variable.space == Space::Const { RegionKind::Constant } else { RegionKind::Variable };
            // Functions and constants have other addresses in a replay, so a table of them keeps its initial value.
            let points_to_moved_symbol = |initial: &Initialiser| matches!(initial, Initialiser::Address { symbol, .. } if !placed.contains(&**symbol));
            (
                MemoryRegion { address, size: variable.size, kind: kind(variable.name.clone()) },
                !variable.initial.iter().any(points_to_moved_symbol),
            )
        };
        let variables = found.iter().map(describe).collect();
        Ok(LoadedModule { images, module, variables })
    }
}

impl MemoryRegion {
    /// Calls `visit` with each chunk's index and bytes. Returns false if the memory has been freed.
    pub fn read(&self, device: &mut dyn MemorySource, mut visit: impl FnMut(usize, &[u8])) -> io::Result<bool> {
        let mut bytes = Vec::new();
        for at in (0..self.size).step_by(READ_BYTES as usize) {
            bytes.resize(READ_BYTES.min(self.size - at) as usize, 0);
            if !device.read(self.address + at, &mut bytes)? {
                return Ok(false);
            }
            (at as usize / CHUNK_BYTES..).zip(bytes.chunks(CHUNK_BYTES)).for_each(|(index, chunk)| visit(index, chunk));
        }
        Ok(true)
    }
}

struct PointerSearch {
    allocations: Vec<MemoryRegion>,
    is_found: Vec<bool>,
    /// How many allocations have not been found.
    missing: usize,
    /// The regions that have been found, but not yet scanned for pointers.
    unread: Vec<MemoryRegion>,
}

impl PointerSearch {
    fn add(&mut self, index: usize) {
        if !std::mem::replace(&mut self.is_found[index], true) {
            self.unread.push(self.allocations[index].clone());
            self.missing -= 1;
        }
    }

    fn scan(&mut self, bytes: &[u8]) {
        let (Some(first), Some(last), 1..) = (self.allocations.first(), self.allocations.last(), self.missing) else {
            return;
        };
        let span = first.address.saturating_sub(MAX_POINTER_BIAS).max(1)..=last.address + last.size;
        for word in bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).filter(|word| span.contains(word))
        {
            let above = self.allocations.partition_point(|region| region.address <= word);
            let end_below =
                above.checked_sub(1).map_or(0, |at| self.allocations[at].address + self.allocations[at].size);
            if word <= end_below {
                self.add(above - 1);
            }
            if word >= end_below
                && self.allocations.get(above).is_some_and(|region| region.address - word <= MAX_POINTER_BIAS)
            {
                self.add(above);
            }
        }
    }
}

impl SelectedLaunch {
    /// Reads all memory that the launch can reach, and returns those regions in the order of their addresses.
    pub fn read_reachable(
        &self,
        all_memory: bool,
        device: &mut dyn MemorySource,
        mut visit: impl FnMut(&MemoryRegion, usize, &[u8]),
    ) -> io::Result<Vec<MemoryRegion>> {
        let region = |(&address, &allocation): (&u64, &Allocation)| MemoryRegion {
            address,
            size: allocation.size,
            kind: RegionKind::Allocation(allocation),
        };
        let count = self.allocations.len();
        let mut search = PointerSearch {
            allocations: self.allocations.iter().map(region).collect(),
            is_found: vec![false; count],
            missing: count,
            unread: self
                .code
                .variables
                .iter()
                .filter(|(_, is_portable)| *is_portable)
                .map(|(region, _)| region.clone())
                .collect(),
        };
        (0..if all_memory { count } else { 0 }).for_each(|index| search.add(index));
        search.scan(&self.arguments);
        let mut regions = Vec::new();
        while let Some(region) = search.unread.pop() {
            let is_mapped = region.read(device, |index, chunk| {
                search.scan(chunk);
                visit(&region, index, chunk);
            })?;
            regions.extend(is_mapped.then_some(region));
        }
        regions.sort_unstable_by_key(|region| region.address);
        Ok(regions)
    }
}
