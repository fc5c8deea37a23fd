//! The events that are counted for an instruction, a line or a kernel.

use serde::{Deserialize, Serialize};

macro_rules! counts {
    ($($(#[$note:meta])* $name:ident,)*) => {
        #[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
        pub struct Counts {
            $($(#[$note])* pub $name: u64,)*
        }

        impl Counts {
            fn combine(&self, other: &Counts, with: impl Fn(u64, u64) -> u64) -> Counts {
                Counts { $($name: with(self.$name, other.$name),)* }
            }
        }
    };
}

counts! {
    /// PTX instructions, once for each warp that runs one.
    instructions,
    /// The sum of the active lanes at those instructions, whether or not their guard is true.
    active_lanes,
    divergent_branches,
    /// The lanes that these branches have left waiting, summed over the instructions until the warp reconverges.
    idle_lanes,
    global_requests,
    global_sectors,
    ideal_sectors,
    shared_requests,
    shared_wavefronts,
    /// Wavefronts beyond the ideal.
    shared_conflicts,
    /// Atomics, counted once for each lane.
    atomic_operations,
    /// Lanes whose address a lower lane of the same request has too.
    atomic_conflicts,
    local_requests,
    local_bytes,
    barriers,
    fp32_flops,
    fp64_flops,
    /// Operations on 16-bit floats, or by tensor cores.
    other_flops,
}

impl Counts {
    /// Multiplies every count by a fraction, and rounds.
    pub fn scaled(&self, numerator: u64, denominator: u64) -> Counts {
        if numerator == denominator {
            return *self;
        }
        let numerator = u128::from(numerator);
        let denominator = u128::from(denominator.max(1));
        let scale = |count: u64, _| (u128::from(count) * numerator + denominator / 2) / denominator;
        self.combine(self, |count, other| scale(count, other).try_into().unwrap_or(u64::MAX))
    }

    /// A rough weight by which advice is ranked. In one cycle, an SM issues four instructions, or serves one wavefront
    /// or about one sector. The weight is not a time, since all of these overlap.
    pub fn weight(&self) -> f64 {
        let [instructions, sectors, wavefronts, conflicts, local, barriers, doubles] = [
            self.instructions,
            self.global_sectors,
            self.shared_wavefronts,
            self.atomic_conflicts,
            self.local_bytes,
            self.barriers,
            self.fp64_flops,
        ]
        .map(|count| count as f64);
        instructions / 4.0 + sectors + wavefronts + 2.0 * conflicts + local / 32.0 + barriers + doubles / 32.0
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        *self = self.combine(&other, u64::saturating_add);
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Counts>>(all: I) -> Counts {
        all.fold(Counts::default(), |sum, counts| sum.combine(&counts, u64::saturating_add))
    }
}
