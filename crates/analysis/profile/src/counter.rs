//! Counts what each PTX instruction of one kernel does: how often it runs, how its warps diverge, and what its
//! accesses cost.

use crate::access_cost::{Cost, MemoryRequest, SECTOR};
use crate::code::{AccessCounting, AnnotatedCode};
use crate::counts::Counts;
use crate::data::{Sample, SourceLine};
use rustc_hash::{FxHashMap, FxHashSet};
use warpstep_gpu_interface::{AccessDirection, Mask, Owner, Space, WARP_SIZE, lanes};
use warpstep_interpreter::{AccessEvent, Registers, WarpSite, window};
use warpstep_ir::Op;

/// At most this many different addresses are remembered for each atomic.
pub const MAX_ADDRESSES: usize = 1024;

/// The counts of an instruction, which are one *row* of the counter. An instruction in a function without source lines
/// has a row for each place that calls it.
#[derive(Default)]
pub struct CountedInstruction {
    pub instruction: usize,
    /// The instruction whose source line this row is shown at: either its own, or the call that led to it.
    line_owner: usize,
    /// The sum over the launches that have ended.
    pub counts: Counts,
    pub direction: Option<AccessDirection>,
    /// The most wasteful request.
    pub worst: Option<AccessPattern>,
    pub atomic_addresses: FxHashSet<u64>,
}

/// How the lanes of one request are spread over memory.
pub struct AccessPattern {
    /// The sectors or wavefronts beyond the ideal.
    pub excess: u64,
    pub size: u32,
    pub stride: Option<i64>,
    /// How far the first lane's address is into its sector.
    pub sector_offset: u64,
    pub variable: Option<String>,
}

/// A branch at which a warp has diverged, and the lanes that ran it.
#[derive(Clone, Copy)]
struct Divergence {
    row: usize,
    lanes: Mask,
}

pub struct KernelCounter {
    pub code: AnnotatedCode,
    pub rows: Vec<CountedInstruction>,
    /// How many blocks of all launches have been counted.
    pub blocks: Sample,
    /// The warp instructions that have really been counted, before any scaling. They are charged to the sampling
    /// budget.
    pub instructions: u64,
    /// The extra rows for functions without lines, by their instruction and the call that led to it.
    called_rows: FxHashMap<(usize, usize), usize>,
    /// For each row, its counts in the running launch and the sum of the lanes that passed its guard.
    current: Vec<(Counts, u64)>,
    /// The position in the grid of the block in each of the GPU's slots.
    block_positions: Vec<Option<u64>>,
    blocks_seen: u64,
    /// For each slot and warp, the divergences that have not reconverged, innermost last.
    divergences: Vec<Vec<Divergence>>,
}

impl KernelCounter {
    pub fn new(code: AnnotatedCode) -> KernelCounter {
        let count = code.instructions.len();
        KernelCounter {
            code,
            rows: (0..count)
                .map(|index| CountedInstruction {
                    instruction: index,
                    line_owner: index,
                    ..CountedInstruction::default()
                })
                .collect(),
            blocks: Sample::default(),
            instructions: 0,
            called_rows: FxHashMap::default(),
            current: vec![Default::default(); count],
            block_positions: Vec::new(),
            blocks_seen: 0,
            divergences: Vec::new(),
        }
    }

    pub fn place(&self, row: &CountedInstruction) -> Option<&SourceLine> {
        self.code.instructions[row.line_owner].place.as_ref()
    }

    #[inline(always)]
    fn row(&mut self, site: &WarpSite<'_>) -> usize {
        let instruction = self.code.operations[site.at as usize].instruction as usize;
        if site.callers.is_empty() || self.code.instructions[instruction].place.is_some() {
            instruction
        } else {
            self.called_row(site, instruction)
        }
    }

    fn called_row(&mut self, site: &WarpSite<'_>, instruction: usize) -> usize {
        let mut calls = site.positions().map(|at| self.code.operations[at as usize].instruction as usize);
        let Some(line_owner) = calls.find(|&call| self.code.instructions[call].place.is_some()) else {
            return instruction;
        };
        *self.called_rows.entry((instruction, line_owner)).or_insert_with(|| {
            self.rows.push(CountedInstruction { instruction, line_owner, ..CountedInstruction::default() });
            self.current.push(Default::default());
            self.rows.len() - 1
        })
    }

    #[cold]
    fn enter_block(&mut self, site: &WarpSite<'_>) {
        let slot = site.block.slot;
        let position = site.block.position;
        self.block_positions.resize(self.block_positions.len().max(slot + 1), None);
        self.divergences.resize_with(self.block_positions.len() * WARP_SIZE, Vec::new);
        self.blocks_seen += u64::from(self.block_positions[slot].replace(position) != Some(position));
    }

    #[inline(always)]
    pub fn count_operation(&mut self, site: &WarpSite<'_>, registers: &Registers<'_>) {
        if site.at == 0 {
            self.enter_block(site);
        }
        if !self.code.operations[site.at as usize].starts_instruction {
            return;
        }
        let row = self.row(site);
        let divergences = &mut self.divergences[site.block.slot * WARP_SIZE + site.index as usize];
        while let Some(divergence) = divergences.last() {
            let idle = divergence.lanes & site.live & !site.group;
            if idle != 0 && site.group & !divergence.lanes == 0 {
                self.current[divergence.row].0.idle_lanes += u64::from((site.live & !site.group).count_ones());
                break;
            }
            divergences.pop();
        }
        let (counts, guarded_lanes) = &mut self.current[row];
        counts.instructions += 1;
        counts.active_lanes += u64::from(site.group.count_ones());
        *guarded_lanes += u64::from(site.lanes.count_ones());
        let diverges = match site.instr().op {
            _ if site.lanes == 0 => false,
            Op::Jump(_) | Op::Return | Op::Exit => site.lanes != site.group,
            Op::JumpTable(index, _) => {
                let first = registers.get(index, site.lanes.trailing_zeros() as usize);
                site.lanes != site.group || lanes(site.lanes).any(|lane| registers.get(index, lane) != first)
            }
            Op::Barrier(ref barrier) => {
                counts.barriers += u64::from(barrier.waits);
                false
            }
            _ => false,
        };
        if diverges {
            counts.divergent_branches += 1;
            divergences.push(Divergence { row, lanes: site.group });
        }
    }

    pub fn count_access(&mut self, site: &WarpSite<'_>, access: &AccessEvent<'_>) {
        let access_counting = self.code.operations[site.at as usize].access_counting;
        if access_counting == AccessCounting::None {
            return;
        }
        let index = self.row(site);
        let row = &mut self.rows[index];
        let counts = &mut self.current[index].0;
        let request =
            MemoryRequest { start: access.start, offsets: access.offsets, lanes: site.lanes, size: access.size };
        // Each piece of a bulk transfer counts at its first byte.
        let bulk_cost = |piece: u64| {
            let count = lanes(site.lanes).filter(|&lane| request.address(lane).is_multiple_of(piece)).count() as u64;
            Cost { actual: count, ideal: count }
        };
        let cost = match access.space {
            Space::Global => {
                let cost = if access_counting == AccessCounting::Bulk { bulk_cost(SECTOR) } else { request.sectors() };
                counts.global_requests += u64::from(cost.actual > 0);
                counts.global_sectors += cost.actual;
                counts.ideal_sectors += cost.ideal;
                cost
            }
            Space::Shared if access_counting == AccessCounting::Plain => {
                let cost = request.wavefronts(access.direction == AccessDirection::Read);
                counts.shared_requests += 1;
                counts.shared_wavefronts += cost.actual;
                counts.shared_conflicts += cost.actual - cost.ideal;
                cost
            }
            Space::Local => {
                counts.local_requests += 1;
                counts.local_bytes += u64::from(site.lanes.count_ones() * access.size);
                return;
            }
            _ => return,
        };
        row.direction = Some(access.direction);
        if access.direction == AccessDirection::Atomic {
            counts.atomic_operations += u64::from(site.lanes.count_ones());
            counts.atomic_conflicts += request.collisions();
            let room = MAX_ADDRESSES - row.atomic_addresses.len();
            row.atomic_addresses.extend(lanes(site.lanes).map(|lane| request.address(lane)).take(room));
        }
        let excess = cost.actual - cost.ideal;
        if excess > row.worst.as_ref().map_or(0, |worst| worst.excess) {
            let first = request.address(site.lanes.trailing_zeros() as usize);
            let shared =
                (access.space == Space::Shared).then(|| site.kernel.nearest_shared(first - window(Space::Shared)));
            let variable = shared.flatten().and_then(|extent| match extent.owner {
                Owner::Variable(name) => Some(warpstep_symbols::words::short_name(&name)),
                Owner::Unnamed(_) => None,
            });
            row.worst = Some(AccessPattern {
                excess,
                size: access.size,
                stride: request.stride(),
                sector_offset: first % SECTOR,
                variable,
            });
        }
    }

    /// Scales the counts of the launch up to all its `blocks`, and adds them to the totals. A launch that was cut
    /// short adds nothing.
    pub fn end_launch(&mut self, blocks: u64, is_complete: bool) {
        let seen = std::mem::take(&mut self.blocks_seen);
        for (row, current) in
            self.rows.iter_mut().zip(&mut self.current).filter(|(_, current)| current.0.instructions > 0)
        {
            let (mut counts, guarded_lanes) = std::mem::take(current);
            let flops = self.code.instructions[row.instruction].flops;
            [counts.fp32_flops, counts.fp64_flops, counts.other_flops] = flops.map(|each| each * guarded_lanes);
            self.instructions += counts.instructions;
            if is_complete {
                row.counts += counts.scaled(blocks, seen);
            }
        }
        if is_complete {
            self.blocks = Sample { blocks: self.blocks.blocks + seen, of: self.blocks.of.saturating_add(blocks) };
        }
        self.block_positions.clear();
        self.divergences.iter_mut().for_each(Vec::clear);
    }
}
