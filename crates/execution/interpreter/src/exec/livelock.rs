//! Detects livelock: it tells threads that spin for ever from threads that merely take long.
//!
//! Execution is deterministic. So if nothing is written between two moments at which all threads are in the same state,
//! they will repeat that cycle for ever. A loop that counts its tries never repeats, and is not reported.

use super::warp::Warp;
use std::hash::{Hash, Hasher};
use warpstep_ir::Program;

/// Hashing all state is costly, so it is done only for a window of turns each time the number of turns without progress
/// has doubled. The first window begins after this many.
const FIRST_WINDOW: u64 = 16;
const WINDOW: u64 = 64;

#[derive(Clone, Default)]
pub struct LivelockDetector {
    /// How many turns in a row have made no progress.
    quiet_turns: u64,
    /// The hashes of the states in the latest windows, newest first.
    seen: Vec<u64>,
}

fn is_in_window(quiet_turns: u64) -> bool {
    quiet_turns >= FIRST_WINDOW && quiet_turns - (1 << quiet_turns.ilog2()) < WINDOW
}

impl LivelockDetector {
    /// Whether the next turn's state will be compared, if that turn makes no progress either.
    pub fn is_comparing_states(&self) -> bool {
        is_in_window(self.quiet_turns + 1)
    }

    /// Whether no thread has made progress for so long that more blocks might help.
    pub fn has_stalled_for_long(&self) -> bool {
        self.quiet_turns >= FIRST_WINDOW - 1
    }

    /// Memory has changed, so a state that comes again need not lead to the same next one.
    pub fn forget_states(&mut self) {
        self.seen.clear();
    }

    /// Call this after each turn. It returns true once the warps are known to be in a cycle.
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
                    let clocks = program.routines[frame.routine as usize].waypoints.len();
                    storage.hash_frame(frame, clocks, group.lanes, &mut hasher);
                }
            }
        }
        let state = hasher.finish();
        self.seen.insert(0, state);
        self.seen[1..].contains(&state)
    }
}
