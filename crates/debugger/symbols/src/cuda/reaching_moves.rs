//! Where a moving variable is, on a GPU that does not note which way each thread came: at one of the moves from which
//! control can reach the thread's place without passing another.

use super::CudaDebugInfo;
use super::code::Site;
use crate::location::{Home, Location};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

impl CudaDebugInfo {
    pub(super) fn settle(&self, location: Arc<Location>, site: Site) -> Arc<Location> {
        let Location::Moving(moves, at_first) = &*location else { return location };
        let at: FxHashMap<u32, &Home> =
            moves.iter().map(|(waypoint, home)| (self.code.after(site.function, *waypoint), home)).collect();
        let predecessors = self.liveness(site.function).predecessors();
        let mut homes = Vec::new();
        let mut to_visit = vec![site.index];
        let mut seen = FxHashSet::from_iter([site.index]);
        while let Some(index) = to_visit.pop() {
            let before = &predecessors[index as usize];
            let moved = at.get(&index).copied();
            // A move where ways join may belong to the end of the block above, and then jumps pass it by.
            let may_be_passed_by = |earlier: u32| earlier + 1 != index && before.contains(&index.wrapping_sub(1));
            let onwards = before.iter().filter(|&&earlier| moved.is_none() || may_be_passed_by(earlier));
            to_visit.extend(onwards.filter(|&&earlier| seen.insert(earlier)));
            let home = moved.or(at_first.as_ref().filter(|_| index == 0));
            homes.extend(home.filter(|&home| !homes.contains(home)).cloned());
        }
        Arc::new(match homes.len() {
            0 => Location::Moving(Vec::new(), None),
            1 => Location::Fixed(homes.remove(0)),
            _ => Location::Fixed(Home::AnyOf(homes)),
        })
    }
}
