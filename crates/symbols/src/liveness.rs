//! Which registers a function will still read, and which of its instructions can run more than once.

use rustc_hash::{FxHashMap, FxHashSet};
use warpstep_ptx::{Flow, Function, Module};

pub struct Liveness {
    /// For each register, the sorted instructions from which its value may still be read.
    live: FxHashMap<String, Vec<u32>>,
    in_loop: Vec<bool>,
}

impl Liveness {
    pub fn new(module: &Module, function: &Function, flow: &[Flow]) -> Liveness {
        let (mut predecessors, mut in_loop) = (vec![Vec::new(); flow.len()], vec![false; flow.len()]);
        let (mut readers, mut writers) = (FxHashMap::<&str, Vec<u32>>::default(), FxHashSet::default());
        for (flow, index) in flow.iter().zip(0u32..) {
            for &next in &flow.successors {
                predecessors[next as usize].push(index);
                // Unoptimised code keeps a loop's body between its start and the branch back.
                in_loop.get_mut(next as usize..=index as usize).unwrap_or_default().fill(true);
            }
            let Ok(instruction) = module.instruction(function, index as usize) else { continue };
            let (overwritten, read) = instruction.registers();
            writers.extend(overwritten.into_iter().map(|name| (name, index)));
            read.into_iter().for_each(|name| readers.entry(name).or_default().push(index));
        }
        let spread = |(name, mut to_visit): (&str, Vec<u32>)| {
            let mut live: FxHashSet<u32> = to_visit.iter().copied().collect();
            while let Some(index) = to_visit.pop() {
                let earlier = predecessors[index as usize].iter().copied();
                to_visit.extend(earlier.filter(|&before| !writers.contains(&(name, before)) && live.insert(before)));
            }
            let mut live: Vec<u32> = live.into_iter().collect();
            live.sort_unstable();
            (name.to_string(), live)
        };
        Liveness { live: readers.into_iter().map(spread).collect(), in_loop }
    }

    pub fn is_live(&self, register: &str, index: u32) -> bool {
        self.live.get(register).is_some_and(|live| live.binary_search(&index).is_ok())
    }

    pub fn is_in_loop(&self, index: u32) -> bool {
        self.in_loop[index as usize]
    }
}
