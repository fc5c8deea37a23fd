//! Tells threads that spin for ever from threads that merely take long.
//!
//! Execution is deterministic. So if nothing is written between two moments at which all threads are in the same state,
//! they will go round that circle for good. A loop that counts its tries never repeats, and is not reported.

use super::warp::Warp;
use std::hash::{Hash, Hasher};
use warpstep_ir::Program;

/// Hashing all state is costly, so only a window of turns is watched each time the quiet has doubled.
const FIRST_WINDOW: u64 = 16;
const WINDOW: u64 = 64;

#[derive(Clone, Default)]
pub struct StallWatch {
    quiet_turns: u64,
    seen: Vec<u64>,
}

fn is_in_window(quiet_turns: u64) -> bool {
    quiet_turns >= FIRST_WINDOW && quiet_turns - (1 << quiet_turns.ilog2()) < WINDOW
}

impl StallWatch {
    /// Whether the next turn's state will be compared, if that turn is quiet too.
    pub fn is_watching(&self) -> bool {
        is_in_window(self.quiet_turns + 1)
    }

    /// Whether no thread has made progress for so long that more blocks might help.
    pub fn is_overdue(&self) -> bool {
        self.quiet_turns >= FIRST_WINDOW - 1
    }

    /// Call after each turn. True once the warps are known to be going in a circle.
    pub fn is_stuck<'a>(&mut self, progressed: bool, warps: impl Iterator<Item = &'a Warp>, program: &Program) -> bool {
        self.quiet_turns = if progressed { 0 } else { self.quiet_turns + 1 };
        if !is_in_window(self.quiet_turns) {
            self.seen.truncate(if progressed { 0 } else { WINDOW as usize });
            return false;
        }
        let mut hasher = rustc_hash::FxHasher::default();
        for warp in warps {
            warp.turns.hash(&mut hasher);
            for group in &warp.groups {
                (group.lanes, group.at, group.is_deferred, group.waits_for).hash(&mut hasher);
                for (frame, storage) in group.frames().filter_map(|frame| Some((frame, warp.storage.as_ref()?))) {
                    frame.hash(&mut hasher);
                    storage.hash_frame(
                        frame.start,
                        frame.end,
                        program.routines[frame.routine as usize].waypoints.len(),
                        &mut hasher,
                    );
                }
            }
        }
        let state = hasher.finish();
        self.seen.insert(0, state);
        self.seen[1..].contains(&state)
    }
}
