//! A warp's registers and stack, as rows of 32 lanes.
//!
//! Lane N of any row belongs to thread N alone. So divergent lanes can be in different functions and still share rows,
//! each with its own frames.

use std::hash::{Hash, Hasher};
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_ir::{FrameSize, Reg, Src};

/// One register, or one word of the stack, for all lanes.
#[derive(Clone, Copy, Hash)]
#[repr(align(64))]
pub struct LaneRow<W>(pub [W; WARP_SIZE]);

/// All registers and stack words of one warp.
#[derive(Clone, Default)]
pub struct WarpStorage {
    predicates: Vec<Mask>,
    narrow: Vec<LaneRow<u32>>,
    wide: Vec<LaneRow<u64>>,
    /// A row holds one word of each thread's stack, so lanes that use one address use one row.
    stack: Vec<LaneRow<u32>>,
    /// The lanes that have been written in each predicate, narrow, wide and stack row, in that order.
    assigned: [Vec<Mask>; 4],
}

/// One activation of a function.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct FunctionFrame {
    pub routine: u32,
    /// Where its registers and stack begin among the thread's.
    pub start: FrameSize,
    pub end: FrameSize,
    /// The index in the program of the call that made it.
    pub call: u32,
    /// The stack bytes that recursive calls have used, up to and including this one.
    pub recursion: u32,
}

impl FunctionFrame {
    /// Lanes in one call may have grown its frame by different amounts.
    #[inline]
    pub fn is_same_call(&self, other: &FunctionFrame) -> bool {
        (self.routine, self.start, self.call) == (other.routine, other.start, other.call)
    }
}

/// The registers of one frame.
pub struct Registers<'a> {
    predicates: &'a mut [Mask],
    narrow: &'a mut [LaneRow<u32>],
    wide: &'a mut [LaneRow<u64>],
}

/// The stack, up to the end of one frame.
pub struct Stack<'a> {
    pub rows: &'a mut [LaneRow<u32>],
    pub assigned: &'a mut [Mask],
    /// The address of that frame.
    pub frame: u32,
}

/// Which lanes of one frame's registers have been written.
pub struct Assigned<'a>([&'a mut [Mask]; 3]);

/// The contents of a narrow or a wide register.
pub trait Word: Copy + Send + Sync + Into<u64> + 'static {
    fn truncate(bits: u64) -> Self;
    /// The register's row, or `None` for a register of another width.
    fn index(register: Reg) -> Option<usize>;
    fn rows<'a>(registers: &'a Registers<'_>) -> &'a [LaneRow<Self>];
    fn rows_mut<'a>(registers: &'a mut Registers<'_>) -> &'a mut [LaneRow<Self>];
}

macro_rules! word {
    ($word:ty, $variant:ident, $field:ident) => {
        impl Word for $word {
            #[inline(always)]
            fn truncate(bits: u64) -> Self {
                bits as $word
            }
            #[inline(always)]
            fn index(register: Reg) -> Option<usize> {
                if let Reg::$variant(index) = register { Some(index as usize) } else { None }
            }
            #[inline(always)]
            fn rows<'a>(registers: &'a Registers<'_>) -> &'a [LaneRow<Self>] {
                registers.$field
            }
            #[inline(always)]
            fn rows_mut<'a>(registers: &'a mut Registers<'_>) -> &'a mut [LaneRow<Self>] {
                registers.$field
            }
        }
    };
}
word!(u32, Narrow, narrow);
word!(u64, Wide, wide);

/// Copies the lanes of the mask.
#[inline(always)]
pub fn blend<W: Copy>(to: &mut [W; WARP_SIZE], from: &[W; WARP_SIZE], mask: Mask) {
    if mask == !0 {
        *to = *from;
    } else {
        for lane in 0..WARP_SIZE {
            to[lane] = std::hint::select_unpredictable(mask & 1 << lane != 0, from[lane], to[lane]);
        }
    }
}

/// The number of rows of each kind, in the order of [`WarpStorage::assigned`].
fn rows(size: FrameSize) -> [usize; 4] {
    [size.predicates, size.narrow, size.wide, size.stack / 4].map(|count| count as usize)
}

impl WarpStorage {
    /// Makes room for a frame, in which the `entering` lanes have assigned nothing yet.
    pub fn enter(&mut self, start: FrameSize, end: FrameSize, entering: Mask) {
        fn grow<T: Clone>(rows: &mut Vec<T>, length: usize, empty: T) {
            if rows.len() < length {
                rows.resize(length, empty);
            }
        }
        let start = rows(start);
        let end = rows(end);
        grow(&mut self.predicates, end[0], 0);
        grow(&mut self.narrow, end[1], LaneRow([0; WARP_SIZE]));
        grow(&mut self.wide, end[2], LaneRow([0; WARP_SIZE]));
        grow(&mut self.stack, end[3], LaneRow([0; WARP_SIZE]));
        for (kind, assigned) in self.assigned.iter_mut().enumerate() {
            grow(assigned, end[kind], 0);
            assigned[start[kind]..end[kind]].iter_mut().for_each(|assigned| *assigned &= !entering);
        }
    }

    /// Borrows the frame that lies between `start` and `end`.
    #[inline(always)]
    pub fn frame(&mut self, start: FrameSize, end: FrameSize) -> (Registers<'_>, Stack<'_>, Assigned<'_>) {
        let [predicates, narrow, wide, _] = rows(start);
        let stack_rows = rows(end)[3];
        let [predicates_assigned, narrow_assigned, wide_assigned, stack_assigned] = &mut self.assigned;
        (
            Registers {
                predicates: &mut self.predicates[predicates..],
                narrow: &mut self.narrow[narrow..],
                wide: &mut self.wide[wide..],
            },
            Stack { rows: &mut self.stack[..stack_rows], assigned: stack_assigned, frame: start.stack },
            Assigned([
                &mut predicates_assigned[predicates..],
                &mut narrow_assigned[narrow..],
                &mut wide_assigned[wide..],
            ]),
        )
    }

    /// A register of the frame at `start`, and whether the lane has written it.
    pub fn value(&self, start: FrameSize, register: Reg, lane: usize) -> Option<(u64, bool)> {
        let (kind, row) = start.row(register);
        let is_assigned = self.assigned[kind].get(row)? >> lane & 1 == 1;
        let value = match register {
            Reg::Predicate(_) => (self.predicates[row] >> lane & 1).into(),
            Reg::Narrow(_) => self.narrow[row].0[lane].into(),
            Reg::Wide(_) => self.wide[row].0[lane],
        };
        Some((value, is_assigned))
    }

    /// A byte of a lane's stack, and whether its word has been written.
    pub fn stack_byte(&self, address: usize, lane: usize) -> (u8, bool) {
        let byte = |row: &LaneRow<u32>| {
            (row.0[lane].to_le_bytes()[address % 4], self.assigned[3][address / 4] >> lane & 1 == 1)
        };
        self.stack.get(address / 4).map_or((0, false), byte)
    }

    /// Copies whole words between two places on the stack.
    pub fn copy_on_stack(&mut self, to: u32, from: u32, size: u32, mask: Mask) {
        for word in 0..size.div_ceil(4) as usize {
            let to = to as usize / 4 + word;
            let from = from as usize / 4 + word;
            let row = self.stack[from];
            blend(&mut self.stack[to].0, &row.0, mask);
            self.assigned[3][to] |= mask;
        }
    }

    /// About how much memory this takes.
    pub fn bytes(&self) -> usize {
        (self.narrow.len() + 2 * self.wide.len() + self.stack.len()) * (size_of::<LaneRow<u32>>() + size_of::<Mask>())
    }

    /// Hashes a frame, except for its first `clocks` wide registers, in which waypoints note the time.
    pub fn hash_frame(&self, start: FrameSize, end: FrameSize, clocks: usize, hasher: &mut impl Hasher) {
        let start = rows(start);
        let end = rows(end);
        self.predicates.get(start[0]..end[0]).hash(hasher);
        self.narrow.get(start[1]..end[1]).hash(hasher);
        self.wide.get(start[2] + clocks..end[2]).hash(hasher);
        self.stack.get(start[3]..end[3]).hash(hasher);
    }
}

impl Registers<'_> {
    #[inline(always)]
    pub fn get(&self, source: Src, lane: usize) -> u64 {
        match source {
            Src::Constant(bits) => bits,
            Src::Reg(Reg::Predicate(index)) => (self.predicates[index as usize] >> lane & 1).into(),
            Src::Reg(Reg::Narrow(index)) => self.narrow[index as usize].0[lane].into(),
            Src::Reg(Reg::Wide(index)) => self.wide[index as usize].0[lane],
        }
    }

    #[inline(always)]
    pub fn set(&mut self, register: Reg, lane: usize, value: u64) {
        match register {
            Reg::Predicate(index) => self.set_predicate(index, (value as u32) << lane, 1 << lane),
            Reg::Narrow(index) => self.narrow[index as usize].0[lane] = value as u32,
            Reg::Wide(index) => self.wide[index as usize].0[lane] = value,
        }
    }

    /// All lanes of an operand, cut or widened to `W`.
    #[inline(always)]
    pub fn row<W: Word>(&self, source: Src) -> [W; WARP_SIZE] {
        let mut row = [W::truncate(0); WARP_SIZE];
        match source {
            Src::Constant(bits) => row.fill(W::truncate(bits)),
            Src::Reg(register) if let Some(index) = W::index(register) => row = W::rows(self)[index].0,
            Src::Reg(_) => (0..WARP_SIZE).for_each(|lane| row[lane] = W::truncate(self.get(source, lane))),
        }
        row
    }

    /// Writes the lanes of the mask. A register wider than `W` is filled with zeros.
    #[inline(always)]
    pub fn set_row<W: Word>(&mut self, register: Reg, row: &[W; WARP_SIZE], mask: Mask) {
        match W::index(register) {
            Some(index) => blend(&mut W::rows_mut(self)[index].0, row, mask),
            None => lanes(mask).for_each(|lane| self.set(register, lane, row[lane].into())),
        }
    }

    /// The lanes in which an operand is true.
    #[inline(always)]
    pub fn truths(&self, source: Src) -> Mask {
        match source {
            Src::Reg(Reg::Predicate(index)) => self.predicates[index as usize],
            Src::Constant(bits) => (bits as u32 & 1).wrapping_neg(),
            Src::Reg(_) => (0..WARP_SIZE).fold(0, |truths, lane| truths | (self.get(source, lane) as u32 & 1) << lane),
        }
    }

    #[inline(always)]
    pub fn set_predicate(&mut self, index: u32, truths: Mask, mask: Mask) {
        let predicate = &mut self.predicates[index as usize];
        *predicate = *predicate & !mask | truths & mask;
    }
}

impl Assigned<'_> {
    #[inline(always)]
    pub fn of(&mut self, register: Reg) -> &mut Mask {
        let (kind, index) = FrameSize::default().row(register);
        &mut self.0[kind][index]
    }
}

impl Stack<'_> {
    #[inline(always)]
    pub fn set_row(&mut self, row: usize, words: &[u32; WARP_SIZE], mask: Mask) {
        blend(&mut self.rows[row].0, words, mask);
        self.assigned[row] |= mask;
    }

    /// Reads up to 8 bytes at an address that is aligned to their size.
    #[inline(always)]
    pub fn get(&self, address: u32, size: u32, lane: usize) -> u64 {
        let word = |index: u32| u64::from(self.rows[index as usize].0[lane]);
        match size {
            8 => word(address / 4) | word(address / 4 + 1) << 32,
            _ => word(address / 4) >> (address % 4 * 8) & !(u64::MAX << (size * 8)),
        }
    }

    #[inline(always)]
    pub fn set(&mut self, address: u32, size: u32, lane: usize, value: u64) {
        for part in 0..size.div_ceil(4) {
            let row = (address / 4 + part) as usize;
            let shift = address % 4 * 8;
            let bits = (u32::MAX >> (32 - size.min(4) * 8)) << shift;
            let word = &mut self.rows[row].0[lane];
            *word = *word & !bits | ((value >> (part * 32)) as u32) << shift & bits;
            self.assigned[row] |= 1 << lane;
        }
    }
}
