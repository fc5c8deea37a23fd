//! Locates a variable that moves between registers, on a GPU that does not record which path each thread took.
//!
//! This is an analysis of reaching definitions: the variable is where one of the moves put it from which control can
//! reach the thread's instruction without passing another move.

use super::CudaDebugInfo;
use super::code::InstructionId;
use crate::location::{Storage, VariableLocation};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

impl CudaDebugInfo {
    pub(super) fn resolve_by_control_flow(
        &self,
        location: Arc<VariableLocation>,
        instruction: InstructionId,
    ) -> Arc<VariableLocation> {
        let VariableLocation::Moving(moves, initial) = &*location else { return location };
        let moves_by_instruction: FxHashMap<u32, &Storage> = moves
            .iter()
            .map(|(waypoint, storage)| (self.code.instruction_after(instruction.function, *waypoint), storage))
            .collect();
        let predecessors = self.liveness(instruction.function).predecessors();
        let mut storages = Vec::new();
        let mut to_visit = vec![instruction.index];
        let mut seen = FxHashSet::from_iter([instruction.index]);
        while let Some(index) = to_visit.pop() {
            let before = &predecessors[index as usize];
            let moved = moves_by_instruction.get(&index).copied();
            // A move at the point where paths join may belong to the end of the preceding block, and then jumps bypass
            // it.
            let may_be_bypassed = |earlier: u32| earlier + 1 != index && before.contains(&index.wrapping_sub(1));
            let to_follow = before.iter().filter(|&&earlier| moved.is_none() || may_be_bypassed(earlier));
            to_visit.extend(to_follow.filter(|&&earlier| seen.insert(earlier)));
            let storage = moved.or(initial.as_ref().filter(|_| index == 0));
            storages.extend(storage.filter(|&storage| !storages.contains(storage)).cloned());
        }
        Arc::new(match storages.len() {
            0 => VariableLocation::Moving(Vec::new(), None),
            1 => VariableLocation::Fixed(storages.remove(0)),
            _ => VariableLocation::Fixed(Storage::AnyOf(storages)),
        })
    }
}
