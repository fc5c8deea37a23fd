//! Runs the short cut for a whole warp's load from shared memory, and the unrolled loop over a tile that may follow it.
//! The plan decides where these apply: see [`SharedLoad`].

use super::block::BlockMemory;
use crate::memory::{HalfWarp, SharedWords};
use crate::plan::{PATTERN_SLOTS, SharedLoad, TileStep};
use crate::simd::multiply_add_singles;
use crate::storage::{Registers, Word};
use warpstep_gpu_interface::WARP_SIZE;
use warpstep_ir::Reg;

/// For each slot, the pattern of the addresses in a base register, if it is regular.
pub type Patterns = [Option<[HalfWarp; 2]>; PATTERN_SLOTS];

/// The pattern of a load's offsets in the block's storage, each reduced by `less`. It is `None` unless it is regular.
#[inline(always)]
pub fn pattern(registers: &Registers<'_>, load: &SharedLoad, less: u32) -> Option<[HalfWarp; 2]> {
    match load.base {
        Reg::Narrow(index) => {
            HalfWarp::both(&u32::rows(registers)[index as usize].0, (load.offset as u32).wrapping_sub(less))
        }
        Reg::Wide(index) => {
            let row = &u64::rows(registers)[index as usize].0;
            let mut offsets = [0; WARP_SIZE];
            let mut all_bits = 0;
            for lane in 0..WARP_SIZE {
                let offset = row[lane].wrapping_add(load.offset);
                offsets[lane] = offset as u32;
                all_bits |= offset;
            }
            if all_bits >> 32 == 0 { HalfWarp::both(&offsets, less.wrapping_neg()) } else { None }
        }
        Reg::Predicate(_) => None,
    }
}

/// Runs the load in all lanes. Returns false, with no register written, if it is irregular or out of bounds.
#[inline(always)]
pub fn try_run(load: &SharedLoad, registers: &mut Registers<'_>, block: &BlockMemory, patterns: &mut Patterns) -> bool {
    let known = &mut patterns[usize::from(load.slot) % PATTERN_SLOTS];
    if !load.reuses_pattern || known.is_none() {
        // The pattern leaves out this load's own offset, so that later loads can add theirs.
        *known = pattern(registers, load, load.offset as u32);
    }
    let Some(halves) = *known else { return false };
    let Some(words) = shared_words(block).read(halves, load.offset as u32) else { return false };
    u32::rows_mut(registers)[load.to as usize].0 = words;
    true
}

/// Runs steps in all lanes until a load is irregular or out of bounds. Returns how many ran.
#[inline(always)]
pub fn run_tile(steps: &[TileStep], registers: &mut Registers<'_>, block: &BlockMemory, patterns: Patterns) -> u32 {
    let shared = shared_words(block);
    let rows = u32::rows_mut(registers);
    for (done, &step) in steps.iter().enumerate() {
        match step {
            TileStep::Load { to, slot, offset } => {
                let Some(halves) = patterns[usize::from(slot) % PATTERN_SLOTS] else { return done as u32 };
                let Some(words) = shared.read(halves, offset) else { return done as u32 };
                rows[to as usize].0 = words;
            }
            TileStep::MultiplyAdd { to, from: [a, b, c] } => {
                rows[to as usize].0 =
                    multiply_add_singles(&rows[a as usize].0, &rows[b as usize].0, &rows[c as usize].0);
            }
        }
    }
    steps.len() as u32
}

#[inline(always)]
fn shared_words(block: &BlockMemory) -> SharedWords<'_> {
    SharedWords::new(&block.shared.words, block.shared_size)
}
