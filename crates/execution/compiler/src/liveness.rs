//! Finds the registers whose values a thread may still read, at each instruction.

use std::ops::Range;
use std::sync::{Arc, OnceLock};
use warpstep_ir::{FrameSize, Op, Program, Reg};

/// A routine whose sets would take more words than this is never compiled.
const MAX_WORDS: usize = 1 << 22;

/// The liveness of a program's registers. Each routine is analysed when it is first asked about.
pub struct Liveness {
    program: Arc<Program>,
    routines: Vec<(Range<usize>, OnceLock<Option<RoutineLiveness>>)>,
}

pub(crate) struct RoutineLiveness {
    size: FrameSize,
    /// Where each basic block begins, and then where the last one ends.
    block_starts: Vec<u32>,
    /// For each block, a bit for each register that is live at its end.
    live_out: Vec<Vec<u64>>,
    /// For each register, the instructions that read or overwrite it, in order, and whether they read it.
    events: Vec<Vec<(u32, bool)>>,
    unset: Vec<Reg>,
    /// The instructions at which a group may wait while another runs.
    pauses: Vec<u32>,
}

/// Numbers the registers of a frame from 0.
pub(crate) fn number_of(size: FrameSize, register: Reg) -> usize {
    (match register {
        Reg::Predicate(index) => index,
        Reg::Narrow(index) => size.predicates + index,
        Reg::Wide(index) => size.predicates + size.narrow + index,
    }) as usize
}

/// All registers of a frame, in the order of [`number_of`].
pub(crate) fn registers(size: FrameSize) -> impl Iterator<Item = Reg> {
    let predicates = (0..size.predicates).map(Reg::Predicate);
    predicates.chain((0..size.narrow).map(Reg::Narrow)).chain((0..size.wide).map(Reg::Wide))
}

impl Liveness {
    pub fn new(program: Arc<Program>) -> Liveness {
        Liveness { routines: program.routine_ranges().map(|range| (range, OnceLock::new())).collect(), program }
    }

    #[inline]
    pub(crate) fn of(&self, routine: u32) -> Option<&RoutineLiveness> {
        let (range, analysis) = &self.routines[routine as usize];
        let size = self.program.routines[routine as usize].size;
        analysis.get_or_init(|| RoutineLiveness::new(&self.program, range.clone(), size)).as_ref()
    }

    pub(crate) fn length(&self, routine: u32) -> usize {
        self.routines[routine as usize].0.len()
    }

    /// The registers that a routine may read before it writes them. Both executors zero these when it begins, so that
    /// no result depends on what an earlier function has left behind.
    #[inline]
    pub fn unset_registers(&self, routine: u32) -> &[Reg] {
        self.of(routine).map_or(&[], |liveness| &liveness.unset)
    }

    /// Whether a thread that is about to run the instruction may read the register's present value.
    pub fn is_live(&self, routine: u32, at: u32, register: Reg) -> bool {
        self.of(routine).is_none_or(|liveness| liveness.is_live(at, register))
    }
}

impl RoutineLiveness {
    fn new(program: &Program, range: Range<usize>, size: FrameSize) -> Option<RoutineLiveness> {
        let count = (size.predicates + size.narrow + size.wide) as usize;
        let mut events = vec![Vec::new(); count];
        let mut block_starts = vec![range.start as u32, range.end as u32];
        for (instr, at) in program.code[range.clone()].iter().zip(range.start as u32..) {
            instr.each_read(|register| events[number_of(size, register)].push((at, true)));
            if instr.guard.is_none() {
                instr.op.destinations(|register| events[number_of(size, register)].push((at, false)));
            }
            if !instr.successors(at).eq([at + 1]) {
                block_starts.extend(instr.successors(at).chain([at + 1]));
            }
        }
        block_starts.sort_unstable();
        block_starts.dedup();
        let words = count.div_ceil(64);
        if block_starts.len() * words > MAX_WORDS {
            return None;
        }
        let runs_on = |op: &Op| {
            matches!(op, Op::Nop | Op::Compute(_) | Op::ReadSpecial(..) | Op::Load(_) | Op::Store(_) | Op::Atomic(_))
        };
        let may_pause =
            |&at: &u32| program.code[at as usize].is_branch_target || !runs_on(&program.code[at as usize].op);
        let pauses = (range.start as u32..range.end as u32).filter(may_pause).collect();
        let live_out = vec![vec![0; words]; block_starts.len() - 1];
        let mut liveness = RoutineLiveness { size, block_starts, live_out, events, unset: Vec::new(), pauses };
        liveness.propagate(program);
        liveness.unset = registers(size).filter(|&register| liveness.is_live(range.start as u32, register)).collect();
        Some(liveness)
    }

    /// Follows each read backwards through the blocks, as far as the instructions that overwrite its register.
    fn propagate(&mut self, program: &Program) {
        let mut predecessors = vec![Vec::new(); self.block_starts.len()];
        for (block, &end) in self.block_starts[1..].iter().enumerate() {
            for next in program.code[end as usize - 1].successors(end - 1) {
                predecessors[self.block_of(next)].push(block);
            }
        }
        let mut live_in = Vec::new();
        for number in 0..self.events.len() {
            let mut last_block = None;
            for &(at, is_read) in &self.events[number] {
                let block = self.block_of(at);
                live_in.extend((last_block.replace(block) != Some(block) && is_read).then_some(block));
            }
            while let Some(block) = live_in.pop() {
                for &before in &predecessors[block] {
                    let word = &mut self.live_out[before][number / 64];
                    let is_new = *word >> (number % 64) & 1 == 0;
                    *word |= 1 << (number % 64);
                    if is_new && self.next_event(number, self.block_starts[before], before).is_none() {
                        live_in.push(before);
                    }
                }
            }
        }
    }

    fn block_of(&self, at: u32) -> usize {
        self.block_starts.partition_point(|&start| start <= at) - 1
    }

    /// Whether the next instruction of the block that concerns the register reads it.
    fn next_event(&self, number: usize, at: u32, block: usize) -> Option<bool> {
        let events = &self.events[number];
        let &(place, is_read) = events.get(events.partition_point(|&(place, _)| place < at))?;
        (place < self.block_starts[block + 1]).then_some(is_read)
    }

    /// Whether no group that waits for another can have a live value in the register.
    pub fn is_temporary(&self, register: Reg) -> bool {
        let events = &self.events[number_of(self.size, register)];
        let (Some(&(first, false)), Some(&(last, _))) = (events.first(), events.last()) else { return false };
        self.pauses.get(self.pauses.partition_point(|&at| at < first)).is_none_or(|&at| at > last)
    }

    pub fn is_live(&self, at: u32, register: Reg) -> bool {
        let number = number_of(self.size, register);
        let block = self.block_of(at);
        self.next_event(number, at, block).unwrap_or(self.live_out[block][number / 64] >> (number % 64) & 1 == 1)
    }
}
