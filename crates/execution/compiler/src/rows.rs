//! A warp's registers and stack, in the layout that the interpreter and compiled code share.

use crate::{LANES, Shape};
use warpstep_ir::{FrameSize, Reg};

/// One register, or one word of the stack, for all lanes.
#[derive(Clone, Copy, Hash)]
#[repr(C, align(64))]
pub struct LaneRow<W>(pub [W; LANES]);

/// All rows of one warp.
pub struct WarpRows<'a> {
    pub predicates: &'a mut [u32],
    pub narrow: &'a mut [LaneRow<u32>],
    pub wide: &'a mut [LaneRow<u64>],
    pub stack: &'a mut [LaneRow<u32>],
    /// The lanes that have been written in each predicate, narrow, wide and stack row, in that order.
    pub assigned: [&'a mut [u32]; 4],
}

/// The register of the frame at `start`, numbered among all rows of the thread.
pub(crate) fn absolute(start: FrameSize, register: Reg) -> Reg {
    match register {
        Reg::Predicate(index) => Reg::Predicate(start.predicates + index),
        Reg::Narrow(index) => Reg::Narrow(start.narrow + index),
        Reg::Wide(index) => Reg::Wide(start.wide + index),
    }
}

macro_rules! affine_rows {
    ($($word:ty),*) => {$(
        impl LaneRow<$word> {
            /// The value that lane 0 would have, if the lanes of the mask go up in steps of `stride`.
            #[inline(always)]
            pub(crate) fn base(&self, stride: i64, mask: u32) -> Option<u64> {
                let less_step = |lane: usize| self.0[lane].wrapping_sub((stride as $word).wrapping_mul(lane as $word));
                let base = less_step(mask.trailing_zeros() as usize % LANES);
                let mut differences = 0;
                for lane in 0..LANES {
                    differences |= std::hint::select_unpredictable(mask & 1 << lane != 0, less_step(lane) ^ base, 0);
                }
                (differences == 0).then_some(base.into())
            }

            #[inline(always)]
            fn spread(&mut self, base: u64, stride: i64, mask: u32) {
                let mut row = self.0;
                for lane in 0..LANES {
                    let value = (base as $word).wrapping_add((stride as $word).wrapping_mul(lane as $word));
                    row[lane] = std::hint::select_unpredictable(mask & 1 << lane != 0, value, row[lane]);
                }
                self.0 = row;
            }

            /// The shape of the lanes of the mask. One lane alone shows none.
            pub fn shape(&self, mask: u32) -> Option<Shape> {
                let first = mask.trailing_zeros() as usize;
                let second = (mask & mask.wrapping_sub(1)).trailing_zeros() as usize;
                let step = i64::from(self.0.get(second)?.wrapping_sub(self.0[first]).cast_signed());
                let stride = step / (second - first) as i64;
                Some(match self.base(stride, mask) {
                    Some(base) if stride == 0 => Shape::Constant(base),
                    Some(_) => Shape::affine(stride),
                    None => Shape::Varying,
                })
            }
        }
    )*};
}

affine_rows!(u32, u64);

impl WarpRows<'_> {
    #[inline(always)]
    pub(crate) fn holds(&self, size: FrameSize) -> bool {
        let needed = size.rows();
        let lengths = [self.predicates.len(), self.narrow.len(), self.wide.len(), self.stack.len()];
        let holds = |kind: usize| (needed[kind] <= lengths[kind]) & (needed[kind] <= self.assigned[kind].len());
        holds(0) & holds(1) & holds(2) & holds(3)
    }

    pub(crate) fn shape(&self, register: Reg, mask: u32) -> Option<Shape> {
        match register {
            Reg::Predicate(row) if [0, mask].contains(&(self.predicates[row as usize] & mask)) => Some(Shape::UNIFORM),
            Reg::Predicate(_) => Some(Shape::Varying),
            Reg::Narrow(row) => self.narrow[row as usize].shape(mask),
            Reg::Wide(row) => self.wide[row as usize].shape(mask),
        }
    }

    #[inline(always)]
    pub(crate) fn lane(&self, register: Reg, lane: usize) -> u64 {
        match register {
            Reg::Predicate(row) => (self.predicates[row as usize] >> lane & 1).into(),
            Reg::Narrow(row) => self.narrow[row as usize].0[lane].into(),
            Reg::Wide(row) => self.wide[row as usize].0[lane],
        }
    }

    #[inline(always)]
    pub(crate) fn has_shape(&self, register: Reg, shape: Shape, mask: u32) -> bool {
        let Some(stride) = shape.stride() else { return true };
        let base = match register {
            Reg::Predicate(_) => None,
            Reg::Narrow(row) => self.narrow[row as usize].base(stride, mask),
            Reg::Wide(row) => self.wide[row as usize].base(stride, mask),
        };
        base.is_some_and(|base| shape.constant().is_none_or(|constant| constant == base))
    }

    /// Writes the lanes of a register from the scalar that has stood for it.
    #[inline(always)]
    pub(crate) fn spread(&mut self, register: Reg, base: u64, stride: i64, mask: u32) {
        match register {
            Reg::Predicate(_) => {}
            Reg::Narrow(row) => self.narrow[row as usize].spread(base, stride, mask),
            Reg::Wide(row) => self.wide[row as usize].spread(base, stride, mask),
        }
    }
}
