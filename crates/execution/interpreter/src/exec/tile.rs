//! The unrolled loop over a shared tile, run without the interpreter's cost for each instruction.

use crate::memory::{HalfWarp, Span};
use crate::plan::{PATTERN_SLOTS, TileStep};
use crate::storage::Row;
use warpstep_gpu_interface::WARP_SIZE;

pub type Patterns = [Option<[HalfWarp; 2]>; PATTERN_SLOTS];

/// Runs steps for a whole warp until a load is irregular or out of bounds. Returns how many ran.
#[inline(always)]
pub fn run(steps: &[TileStep], rows: &mut [Row<u32>], shared: Span<'_>, patterns: Patterns) -> usize {
    for (done, &step) in steps.iter().enumerate() {
        match step {
            TileStep::Load { to, slot, offset } => {
                let Some(halves) = patterns[usize::from(slot) % PATTERN_SLOTS] else { return done };
                let Some(words) = shared.regular_words(halves, offset) else { return done };
                rows[to as usize].0 = words;
            }
            TileStep::MultiplyAdd { to, from: [a, b, c] } => {
                let a = &rows[a as usize].0;
                let b = &rows[b as usize].0;
                let c = &rows[c as usize].0;
                let mut sums = [0; WARP_SIZE];
                for lane in 0..WARP_SIZE {
                    let sum = f32::from_bits(a[lane]).mul_add(f32::from_bits(b[lane]), f32::from_bits(c[lane]));
                    sums[lane] = crate::math::single_bits(sum);
                }
                rows[to as usize].0 = sums;
            }
        }
    }
    steps.len()
}
