//! A warp's registers and stack, as rows of 32 lanes.
//!
//! Lane N of any row belongs to thread N alone. So divergent lanes can be in different functions and still share rows,
//! each with its own frames.

use std::hash::{Hash, Hasher};
use std::sync::Arc;
pub use warpstep_compiler::LaneRow;
use warpstep_compiler::{Liveness, WarpRows};
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
pub use warpstep_ir::FunctionFrame;
use warpstep_ir::{FrameSize, Reg, Src};

/// All registers and stack words of one warp.
#[derive(Clone, Default)]
pub struct WarpStorage {
    size: FrameSize,
    predicates: Vec<Mask>,
    narrow: Vec<LaneRow<u32>>,
    wide: Vec<LaneRow<u64>>,
    /// A row holds one word of each thread's stack, so lanes that use one address use one row.
    stack: Vec<LaneRow<u32>>,
    /// The lanes that have been written in each predicate, narrow, wide and stack row, in that order.
    assigned: [Vec<Mask>; 4],
    /// This stays false if only compiled code has run that notes no assignments.
    pub may_be_assigned: bool,
}

/// The storage of warps that have ended, which is still warm in the cache. The last to end is the first to be reused.
#[derive(Clone, Default)]
pub struct SpareStorage {
    /// Checkpoints share these, which are older than the rest.
    shared: Vec<Arc<WarpStorage>>,
    #[expect(clippy::vec_box, reason = "a warp takes the box itself")]
    own: Vec<Box<WarpStorage>>,
}

impl SpareStorage {
    #[inline(always)]
    pub fn take(&mut self) -> Box<WarpStorage> {
        self.own.pop().unwrap_or_else(|| Box::new(self.shared.pop().map(Arc::unwrap_or_clone).unwrap_or_default()))
    }

    #[inline(always)]
    pub fn give(&mut self, storage: Option<Box<WarpStorage>>) {
        if let Some(storage) = storage {
            self.own.push(storage);
        }
    }

    /// Makes a clone cheap.
    pub fn share(&mut self) {
        self.shared.extend(self.own.drain(..).map(Arc::from));
    }

    /// About how much memory this takes, with its share of what it has in common with its clones.
    pub fn bytes(&self) -> usize {
        self.shared.iter().map(|storage| storage.bytes() / Arc::strong_count(storage)).sum()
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

/// Cuts or widens each lane.
#[inline(always)]
fn convert<To: Word, From: Word>(to: &mut [To; WARP_SIZE], from: &[From; WARP_SIZE]) {
    for lane in 0..WARP_SIZE {
        to[lane] = To::truncate(from[lane].into());
    }
}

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

impl WarpStorage {
    /// Makes sure that there are this many rows.
    #[inline(always)]
    pub fn reserve(&mut self, size: FrameSize) {
        if self.size.max(size) != self.size {
            self.grow(self.size.max(size));
        }
    }

    #[cold]
    fn grow(&mut self, size: FrameSize) {
        let rows = size.rows();
        self.size = size;
        self.predicates.resize(rows[0], 0);
        self.narrow.resize(rows[1], LaneRow([0; WARP_SIZE]));
        self.wide.resize(rows[2], LaneRow([0; WARP_SIZE]));
        self.stack.resize(rows[3], LaneRow([0; WARP_SIZE]));
        self.assigned.iter_mut().zip(rows).for_each(|(assigned, count)| assigned.resize(count, 0));
    }

    /// Makes room for a frame, in which the `entering` lanes have assigned nothing yet.
    pub fn enter(&mut self, start: FrameSize, end: FrameSize, entering: Mask) {
        self.reserve(end);
        for ((assigned, start), end) in self.assigned.iter_mut().zip(start.rows()).zip(end.rows()) {
            assigned[start..end].iter_mut().for_each(|assigned| *assigned &= !entering);
        }
    }

    /// Prepares for a warp's first instruction.
    #[inline(always)]
    pub fn enter_kernel(&mut self, frame: &FunctionFrame, liveness: &Liveness) {
        self.reserve(frame.end);
        if std::mem::take(&mut self.may_be_assigned) {
            self.assigned.iter_mut().for_each(|assigned| assigned.fill(0));
        }
        self.zero_unset(frame, liveness, !0);
    }

    /// Zeroes the registers that a function may read before it writes them.
    #[inline(always)]
    pub fn zero_unset(&mut self, frame: &FunctionFrame, liveness: &Liveness, entering: Mask) {
        for &register in liveness.unset_registers(frame.routine) {
            self.frame(frame.start, frame.end).0.set_row(register, &[0u32; WARP_SIZE], entering);
        }
    }

    #[inline(always)]
    pub fn rows(&mut self) -> WarpRows<'_> {
        let WarpStorage { predicates, narrow, wide, stack, assigned: [a, b, c, d], .. } = self;
        WarpRows { predicates, narrow, wide, stack, assigned: [a, b, c, d] }
    }

    /// Borrows the frame that lies between `start` and `end`.
    #[inline(always)]
    pub fn frame(&mut self, start: FrameSize, end: FrameSize) -> (Registers<'_>, Stack<'_>, Assigned<'_>) {
        let [predicates, narrow, wide, _] = start.rows();
        self.may_be_assigned = true;
        let stack_rows = end.rows()[3];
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
    #[inline(always)]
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
        self.may_be_assigned = true;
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

    /// Hashes the live lanes of a frame, except for its first `clocks` wide registers, in which waypoints note the time.
    pub fn hash_frame(&self, frame: &FunctionFrame, clocks: usize, live: Mask, hasher: &mut impl Hasher) {
        fn hash_rows<W: Word + Hash>(rows: &[LaneRow<W>], live: Mask, hasher: &mut impl Hasher) {
            for row in rows {
                let mut own = [W::truncate(0); WARP_SIZE];
                blend(&mut own, &row.0, live);
                own.hash(hasher);
            }
        }
        let start = frame.start.rows();
        let end = frame.end.rows();
        self.predicates[start[0]..end[0]].iter().for_each(|truths| (truths & live).hash(hasher));
        hash_rows(&self.narrow[start[1]..end[1]], live, hasher);
        hash_rows(&self.wide[start[2] + clocks..end[2]], live, hasher);
        hash_rows(&self.stack[start[3]..end[3]], live, hasher);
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
            Src::Reg(Reg::Narrow(index)) => convert(&mut row, &self.narrow[index as usize].0),
            Src::Reg(Reg::Wide(index)) => convert(&mut row, &self.wide[index as usize].0),
            Src::Reg(_) => (0..WARP_SIZE).for_each(|lane| row[lane] = W::truncate(self.get(source, lane))),
        }
        row
    }

    /// Writes the lanes of the mask. A register wider than `W` is filled with zeros.
    #[inline(always)]
    pub fn set_row<W: Word>(&mut self, register: Reg, row: &[W; WARP_SIZE], mask: Mask) {
        match W::index(register) {
            Some(index) => blend(&mut W::rows_mut(self)[index].0, row, mask),
            None if let Reg::Narrow(index) = register => {
                let mut narrow = [0; WARP_SIZE];
                convert(&mut narrow, row);
                blend(&mut self.narrow[index as usize].0, &narrow, mask)
            }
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
