//! Works out which PTX registers a function will still read, and which of its instructions can run more than once.

use super::code::{InstructionId, ModuleCode};
use rustc_hash::{FxHashMap, FxHashSet};
use warpstep_ptx::{Function, InstructionFlow, Module};

pub struct Liveness {
    /// For each register, the sorted PTX instructions at which its value may still be read.
    live: FxHashMap<String, Vec<u32>>,
    /// For each instruction, the PTX instruction that it is, or was compiled from.
    origins: Vec<Option<u32>>,
    /// For each register, the PTX instruction that writes it, or `None` if several do.
    definitions: FxHashMap<String, Option<u32>>,
    predecessors: Vec<Vec<u32>>,
    in_loop: Vec<bool>,
}

pub fn predecessors(flow: &[InstructionFlow]) -> Vec<Vec<u32>> {
    let mut predecessors = vec![Vec::new(); flow.len()];
    for (flow, index) in flow.iter().zip(0..) {
        flow.successors.iter().for_each(|&next| predecessors[next as usize].push(index));
    }
    predecessors
}

fn live_registers((module, function): (&Module, &Function)) -> FxHashMap<String, Vec<u32>> {
    let predecessors = predecessors(&module.flow(function));
    let mut readers = FxHashMap::<&str, Vec<u32>>::default();
    let mut writers = FxHashSet::default();
    for index in 0..function.instructions.len() as u32 {
        let Ok(instruction) = module.instruction(function, index as usize) else { continue };
        let (overwritten, read) = instruction.registers();
        writers.extend(overwritten.into_iter().map(|name| (name, index)));
        read.into_iter().for_each(|name| readers.entry(name).or_default().push(index));
    }
    let propagate_backwards = |(name, mut to_visit): (&str, Vec<u32>)| {
        let mut live: FxHashSet<u32> = to_visit.iter().copied().collect();
        while let Some(index) = to_visit.pop() {
            let earlier = predecessors[index as usize].iter().copied();
            to_visit.extend(earlier.filter(|&before| !writers.contains(&(name, before)) && live.insert(before)));
        }
        let mut live: Vec<u32> = live.into_iter().collect();
        live.sort_unstable();
        (name.to_string(), live)
    };
    readers.into_iter().map(propagate_backwards).collect()
}

fn definitions((module, function): (&Module, &Function)) -> FxHashMap<String, Option<u32>> {
    let mut definitions = FxHashMap::default();
    for index in 0..function.instructions.len() as u32 {
        let Ok(instruction) = module.instruction(function, index as usize) else { continue };
        for name in instruction.registers().0 {
            definitions.entry(name.to_string()).and_modify(|only| *only = None).or_insert(Some(index));
        }
    }
    definitions
}

impl Liveness {
    pub fn new(code: &ModuleCode, function: usize, flow: &[InstructionFlow]) -> Liveness {
        let mut in_loop = vec![false; flow.len()];
        for (index, flow) in flow.iter().enumerate() {
            // Unoptimised code keeps a loop's body between its start and the branch back.
            flow.successors
                .iter()
                .for_each(|&next| in_loop.get_mut(next as usize..=index).unwrap_or_default().fill(true));
        }
        let origin = |index| Some(code.ptx_instruction(InstructionId { function, index })?.2);
        Liveness {
            live: code.ptx_function(function).map(live_registers).unwrap_or_default(),
            definitions: code.ptx_function(function).map(definitions).unwrap_or_default(),
            origins: (0..flow.len() as u32).map(origin).collect(),
            predecessors: predecessors(flow),
            in_loop,
        }
    }

    pub fn is_live(&self, register: &str, index: u32) -> bool {
        let origin = self.origins[index as usize..].iter().flatten().next();
        self.live.get(register).zip(origin).is_some_and(|(live, origin)| live.binary_search(origin).is_ok())
    }

    /// Returns the PTX instruction that this one is, or was compiled from.
    pub fn origin(&self, index: u32) -> Option<u32> {
        *self.origins.get(index as usize)?
    }

    /// Returns the PTX instruction that writes a register, if only one does.
    pub fn definition(&self, register: &str) -> Option<u32> {
        *self.definitions.get(register)?
    }

    pub fn is_in_loop(&self, index: u32) -> bool {
        self.in_loop[index as usize]
    }

    pub fn predecessors(&self) -> &[Vec<u32>] {
        &self.predecessors
    }
}
