//! Finds the memory that a launch can reach: its module's variables, and each allocation that is pointed to from those,
//! from its arguments, or from such an allocation. Any aligned 64-bit word counts as a pointer if its value could be one.

use crate::file::PIECE;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use warpstep_agent_protocol::Allocation;
use warpstep_agent_protocol::capture::Shape;
use warpstep_ptx::{Initial, Module, Space, Variable};

/// How much is read at a time.
const BATCH: u64 = 4 << 20;
/// Arrays that count from 1, or have a halo, are passed as a pointer just before their start.
const BIAS: u64 = 4096;

/// Reads a GPU's memory. False if it is no longer there.
pub trait Device {
    fn read(&mut self, address: u64, bytes: &mut [u8]) -> io::Result<bool>;
}

#[derive(Clone)]
pub enum Owner {
    Allocation(Allocation),
    Variable(String),
    Constant(String),
}

#[derive(Clone)]
pub struct Part {
    pub address: u64,
    pub size: u64,
    pub owner: Owner,
}

/// A module on one device.
pub struct Code {
    pub images: Arc<Vec<Vec<u8>>>,
    pub module: Arc<Module>,
    /// Each with whether its contents mean the same on another GPU.
    pub variables: Vec<(Part, bool)>,
}

/// A launch that has been picked.
pub struct Subject {
    pub number: u64,
    pub kernel: String,
    pub code: Arc<Code>,
    pub shape: Shape,
    pub arguments: Vec<u8>,
    pub stack_limit: u64,
    pub heap_limit: u64,
    pub allocations: Arc<BTreeMap<u64, Allocation>>,
}

impl Code {
    /// `locate` gives the addresses of variables by their names.
    pub fn new(
        images: Arc<Vec<Vec<u8>>>,
        module: Arc<Module>,
        locate: impl FnOnce(Vec<String>) -> io::Result<Vec<Option<u64>>>,
    ) -> io::Result<Code> {
        let mut by_name = BTreeMap::<&str, Vec<&Variable>>::new();
        module.variables.iter().for_each(|variable| by_name.entry(&variable.name).or_default().push(variable));
        let fits = |variable: &Variable| match variable.space {
            Space::Global => variable.size > 0,
            space => space == Space::Const && (1..=PIECE as u64).contains(&variable.size),
        };
        // The objects of one program may each have a `$str`.
        let wanted: Vec<_> = by_name.into_values().filter(|all| all.len() == 1 && fits(all[0])).flatten().collect();
        let addresses = locate(wanted.iter().map(|variable| variable.name.clone()).collect())?;
        let found: Vec<_> = wanted.into_iter().zip(addresses).filter_map(|(own, at)| Some((own, at?))).collect();
        let placed: BTreeSet<&str> =
            found.iter().filter(|(own, _)| own.space == Space::Global).map(|(own, _)| &*own.name).collect();
        let describe = |&(variable, address): &(&Variable, u64)| {
            let owner = if variable.space == Space::Const { Owner::Constant } else { Owner::Variable };
            // Functions and constants have other addresses in a replay, so a table of them keeps its initial value.
            let moves =
                |initial: &Initial| matches!(initial, Initial::Address { symbol, .. } if !placed.contains(&**symbol));
            (
                Part { address, size: variable.size, owner: owner(variable.name.clone()) },
                !variable.initial.iter().any(moves),
            )
        };
        let variables = found.iter().map(describe).collect();
        Ok(Code { images, module, variables })
    }
}

impl Part {
    /// Gives each piece with its index. False if the memory is no longer there.
    pub fn read(&self, device: &mut dyn Device, mut visit: impl FnMut(usize, &[u8])) -> io::Result<bool> {
        let mut bytes = Vec::new();
        for at in (0..self.size).step_by(BATCH as usize) {
            bytes.resize(BATCH.min(self.size - at) as usize, 0);
            if !device.read(self.address + at, &mut bytes)? {
                return Ok(false);
            }
            (at as usize / PIECE..).zip(bytes.chunks(PIECE)).for_each(|(index, piece)| visit(index, piece));
        }
        Ok(true)
    }
}

struct Search {
    allocations: Vec<Part>,
    is_found: Vec<bool>,
    missing: usize,
    open: Vec<Part>,
}

impl Search {
    fn add(&mut self, index: usize) {
        if !std::mem::replace(&mut self.is_found[index], true) {
            self.open.push(self.allocations[index].clone());
            self.missing -= 1;
        }
    }

    fn scan(&mut self, bytes: &[u8]) {
        let (Some(first), Some(last), 1..) = (self.allocations.first(), self.allocations.last(), self.missing) else {
            return;
        };
        let span = first.address.saturating_sub(BIAS).max(1)..=last.address + last.size;
        for word in bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).filter(|word| span.contains(word))
        {
            let above = self.allocations.partition_point(|part| part.address <= word);
            let end_below =
                above.checked_sub(1).map_or(0, |at| self.allocations[at].address + self.allocations[at].size);
            if word <= end_below {
                self.add(above - 1);
            }
            if word >= end_below && self.allocations.get(above).is_some_and(|part| part.address - word <= BIAS) {
                self.add(above);
            }
        }
    }
}

impl Subject {
    /// Reads all that it can reach, and returns those parts in the order of their addresses.
    pub fn explore(
        &self,
        all_memory: bool,
        device: &mut dyn Device,
        mut visit: impl FnMut(&Part, usize, &[u8]),
    ) -> io::Result<Vec<Part>> {
        let part =
            |(&address, &own): (&u64, &Allocation)| Part { address, size: own.size, owner: Owner::Allocation(own) };
        let count = self.allocations.len();
        let mut search = Search {
            allocations: self.allocations.iter().map(part).collect(),
            is_found: vec![false; count],
            missing: count,
            open: self.code.variables.iter().filter(|(_, is_portable)| *is_portable).map(|own| own.0.clone()).collect(),
        };
        (0..if all_memory { count } else { 0 }).for_each(|index| search.add(index));
        search.scan(&self.arguments);
        let mut parts = Vec::new();
        while let Some(part) = search.open.pop() {
            let is_there = part.read(device, |index, piece| {
                search.scan(piece);
                visit(&part, index, piece);
            })?;
            parts.extend(is_there.then_some(part));
        }
        parts.sort_unstable_by_key(|part| part.address);
        Ok(parts)
    }
}
