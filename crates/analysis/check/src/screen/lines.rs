//! What one block has done to some memory, in lines of 64 bytes: which bytes it has used, and which thread has used each
//! since the last barrier.

pub const LINE: u64 = 64;
/// A unit's state has its epoch above the thread and the kind of use.
const THREAD_SHIFT: u32 = 2;
const EPOCH_SHIFT: u32 = 12;
pub const MAX_EPOCH: u32 = u32::MAX >> EPOCH_SHIFT;
/// This stands for a kind of use, and for no thread, once several threads have read a unit.
const MANY_READERS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Write,
    Atomic,
}

/// For each [`Use`], a mask of a line's bytes.
#[derive(Clone, Copy, Default)]
pub struct UsedBytes([u64; 3]);

#[derive(Clone, Copy, Default)]
pub struct Line {
    pub used: UsedBytes,
    /// The bytes that have not been initialised.
    pub unwritten: u64,
}

#[derive(Default)]
pub struct Lines {
    pub lines: Vec<Line>,
    /// The state of each unit, which is as many bytes as the kernel's smallest store.
    states: Vec<u32>,
}

/// One access of a warp.
#[derive(Clone, Copy)]
pub struct WarpAccess {
    pub kind: Use,
    pub size: u32,
    pub unit_bits: u32,
    /// This counts the barriers, from 1.
    pub epoch: u32,
    pub first_thread: u32,
    pub is_non_coherent: bool,
}

/// A mask of some adjacent bytes of a line.
#[inline(always)]
pub fn bytes_at(offset: u64, size: u64) -> u64 {
    !u64::MAX.unbounded_shl(size as u32) << (offset % LINE)
}

impl UsedBytes {
    pub fn changed(self) -> u64 {
        self.0[Use::Write as usize] | self.0[Use::Atomic as usize]
    }

    /// Adds the uses of another block, and tells whether they conflict with none of these.
    pub fn merge(&mut self, UsedBytes([read, written, atomic]): UsedBytes) -> bool {
        let [old_read, old_written, old_atomic] = self.0;
        self.0 = [old_read | read, old_written | written, old_atomic | atomic];
        read & (old_written | old_atomic)
            | written & (old_read | old_written | old_atomic)
            | atomic & (old_read | old_written)
            == 0
    }
}

impl Lines {
    pub fn add(&mut self, unwritten: u64, unit_bits: u32) -> usize {
        self.lines.push(Line { used: UsedBytes::default(), unwritten });
        self.states.resize(self.lines.len() * (LINE as usize >> unit_bits), 0);
        self.lines.len() - 1
    }

    pub fn clear(&mut self) {
        self.lines.clear();
        self.states.clear();
    }

    /// Notes that some adjacent lanes use adjacent places in a line, from `offset` on. Returns false if that may be a race, or
    /// a read of what is not initialised.
    #[inline(always)]
    pub fn touch(&mut self, index: usize, offset: u64, lanes: std::ops::Range<u32>, access: WarpAccess) -> bool {
        let size = u64::from(access.size) * lanes.len() as u64;
        let bytes = bytes_at(offset, size);
        let line = &mut self.lines[index];
        let stale = if access.is_non_coherent { line.used.changed() } else { 0 };
        let mut is_fine = access.kind == Use::Write || bytes & (line.unwritten | stale) == 0;
        line.used.0[access.kind as usize] |= bytes;
        line.unwritten &= !bytes;

        let start = index as u64 * LINE + offset % LINE;
        let units = (start >> access.unit_bits) as usize..=((start + size - 1) >> access.unit_bits) as usize;
        if lanes.len() > 1 && access.size >> access.unit_bits == 0 {
            // The lanes read parts of the same units.
            self.states[units].iter_mut().for_each(|state| is_fine &= step(state, None, access));
            return is_fine;
        }
        let units_per_lane_bits = access.size.ilog2().saturating_sub(access.unit_bits);
        for (state, unit) in self.states[units].iter_mut().zip(0u32..) {
            is_fine &= step(state, Some(access.first_thread + lanes.start + (unit >> units_per_lane_bits)), access);
        }
        is_fine
    }
}

/// Changes the state of a unit that one thread uses, or that several read. Returns false if they may race on it.
#[inline(always)]
fn step(state: &mut u32, thread: Option<u32>, WarpAccess { kind, epoch, .. }: WarpAccess) -> bool {
    let of = |thread: u32, kind: u32| epoch << EPOCH_SHIFT | thread << THREAD_SHIFT | kind;
    let many = of(0, MANY_READERS);
    let [own_read, own_write] =
        [Use::Read, Use::Write].map(|kind| thread.map_or(many, |thread| of(thread, kind as u32)));
    let old = *state;
    let is_new = old >> EPOCH_SHIFT != epoch;
    let is_own = (old == own_read) | (old == own_write);
    let (new, is_fine) = match kind {
        Use::Read => {
            let new = if is_new {
                own_read
            } else if is_own {
                old
            } else {
                many
            };
            (new, is_new | is_own | (old == many) | (old % 4 == Use::Read as u32))
        }
        Use::Write => (own_write, (is_new | is_own) & thread.is_some()),
        Use::Atomic => (of(0, Use::Atomic as u32), is_new | (old == of(0, Use::Atomic as u32))),
    };
    *state = new;
    is_fine
}
