//! Counts what one kernel's instructions do.

use crate::Counts;
use crate::code::{Code, Traffic};
use crate::data::{Place, Sample};
use crate::traffic::{Cost, Request, SECTOR, halves_conflict};
use rustc_hash::{FxHashMap, FxHashSet};
use warpstep_gpu_interface::{Direction, Mask, Owner, Space, WARP_SIZE, lanes};
use warpstep_virtual_gpu::ir::Op;
use warpstep_virtual_gpu::{AccessEvent, HalfWarp, Registers, Site, window};

/// Of an atomic's addresses, no more than this many are told apart.
pub const MAX_ADDRESSES: usize = 1024;

/// An instruction, as one line of the user's ran it. Those of a function with no line of its own have a row for each call.
#[derive(Default)]
pub struct Row {
    pub instruction: usize,
    /// The instruction whose line it has.
    owner: usize,
    /// Of the launches that have ended.
    pub counts: Counts,
    pub direction: Option<Direction>,
    /// The most wasteful request.
    pub worst: Option<Pattern>,
    pub atomic_addresses: FxHashSet<u64>,
}

pub struct Pattern {
    pub excess: u64,
    pub size: u32,
    pub stride: Option<i64>,
    /// How far the first lane's address is into its sector.
    pub skew: u64,
    pub variable: Option<String>,
}

/// A branch at which some lanes have parted.
#[derive(Clone, Copy)]
struct Parting {
    row: usize,
    lanes: Mask,
}

pub struct Counter {
    pub code: Code,
    pub rows: Vec<Row>,
    /// Over all launches.
    pub blocks: Sample,
    /// Before scaling: what the counting has cost.
    pub instructions: u64,
    /// By instruction and owner, where those differ.
    called_rows: FxHashMap<(usize, usize), usize>,
    /// The rest is of the launch that runs: by row, its counts and the lanes that passed the guard.
    current: Vec<(Counts, u64)>,
    /// The position of the block in each slot.
    seats: Vec<Option<u64>>,
    blocks_seen: u64,
    /// By slot and warp, innermost last.
    partings: Vec<Vec<Parting>>,
}

impl Counter {
    pub fn new(code: Code) -> Counter {
        let count = code.instructions.len();
        Counter {
            code,
            rows: (0..count).map(|index| Row { instruction: index, owner: index, ..Row::default() }).collect(),
            blocks: Sample::default(),
            instructions: 0,
            called_rows: FxHashMap::default(),
            current: vec![Default::default(); count],
            seats: Vec::new(),
            blocks_seen: 0,
            partings: Vec::new(),
        }
    }

    pub fn place(&self, row: &Row) -> Option<&Place> {
        self.code.instructions[row.owner].place.as_ref()
    }

    #[inline(always)]
    fn row(&mut self, site: &Site<'_>) -> usize {
        let own = self.code.steps[site.at as usize].instruction as usize;
        if site.callers.is_empty() || self.code.instructions[own].place.is_some() {
            own
        } else {
            self.called_row(site, own)
        }
    }

    fn called_row(&mut self, site: &Site<'_>, instruction: usize) -> usize {
        let mut calls = site.positions().map(|at| self.code.steps[at as usize].instruction as usize);
        let Some(owner) = calls.find(|&call| self.code.instructions[call].place.is_some()) else { return instruction };
        *self.called_rows.entry((instruction, owner)).or_insert_with(|| {
            self.rows.push(Row { instruction, owner, ..Row::default() });
            self.current.push(Default::default());
            self.rows.len() - 1
        })
    }

    #[cold]
    fn seat(&mut self, site: &Site<'_>) {
        let slot = site.block.slot;
        let position = site.block.position;
        self.seats.resize(self.seats.len().max(slot + 1), None);
        self.partings.resize_with(self.seats.len() * WARP_SIZE, Vec::new);
        self.blocks_seen += u64::from(self.seats[slot].replace(position) != Some(position));
    }

    #[inline(always)]
    pub fn operation(&mut self, site: &Site<'_>, registers: &Registers<'_>) {
        if site.at == 0 {
            self.seat(site);
        }
        if !self.code.steps[site.at as usize].begins {
            return;
        }
        let row = self.row(site);
        let partings = &mut self.partings[site.block.slot * WARP_SIZE + site.index as usize];
        while let Some(parting) = partings.last() {
            let idle = parting.lanes & site.live & !site.group;
            if idle != 0 && site.group & !parting.lanes == 0 {
                self.current[parting.row].0.idle_lanes += u64::from((site.live & !site.group).count_ones());
                break;
            }
            partings.pop();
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
            partings.push(Parting { row, lanes: site.group });
        }
    }

    /// False if the access needs a closer look.
    #[inline(always)]
    pub fn shared_read(&mut self, site: &Site<'_>, halves: [HalfWarp; 2]) -> bool {
        if halves_conflict(halves) || self.code.steps[site.at as usize].traffic != Traffic::Plain {
            return false;
        }
        let row = self.row(site);
        self.rows[row].direction = Some(Direction::Read);
        self.current[row].0.shared_requests += 1;
        self.current[row].0.shared_wavefronts += 1;
        true
    }

    pub fn access(&mut self, site: &Site<'_>, access: &AccessEvent<'_>) {
        let traffic = self.code.steps[site.at as usize].traffic;
        if traffic == Traffic::None {
            return;
        }
        let index = self.row(site);
        let row = &mut self.rows[index];
        let counts = &mut self.current[index].0;
        let request = Request { start: access.start, offsets: access.offsets, lanes: site.lanes, size: access.size };
        // Each piece of a bulk transfer counts at its first byte.
        let whole = |piece: u64| {
            let count = lanes(site.lanes).filter(|&lane| request.address(lane).is_multiple_of(piece)).count() as u64;
            Cost { actual: count, ideal: count }
        };
        let cost = match access.space {
            Space::Global => {
                let cost = if traffic == Traffic::Bulk { whole(SECTOR) } else { request.sectors() };
                counts.global_requests += u64::from(cost.actual > 0);
                counts.global_sectors += cost.actual;
                counts.ideal_sectors += cost.ideal;
                cost
            }
            Space::Shared if traffic == Traffic::Plain => {
                let cost = request.wavefronts(access.direction == Direction::Read);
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
        if access.direction == Direction::Atomic {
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
                Owner::Described(_) => None,
            });
            row.worst =
                Some(Pattern { excess, size: access.size, stride: request.stride(), skew: first % SECTOR, variable });
        }
    }

    /// The blocks that were seen stand for all. A launch that was cut short counts for nothing.
    pub fn end_launch(&mut self, blocks: u64, is_whole: bool) {
        let seen = std::mem::take(&mut self.blocks_seen);
        for (row, current) in
            self.rows.iter_mut().zip(&mut self.current).filter(|(_, current)| current.0.instructions > 0)
        {
            let (mut counts, guarded_lanes) = std::mem::take(current);
            let flops = self.code.instructions[row.instruction].flops;
            [counts.fp32_flops, counts.fp64_flops, counts.other_flops] = flops.map(|each| each * guarded_lanes);
            self.instructions += counts.instructions;
            if is_whole {
                row.counts += counts.scaled(blocks, seen);
            }
        }
        if is_whole {
            self.blocks = Sample { blocks: self.blocks.blocks + seen, of: self.blocks.of.saturating_add(blocks) };
        }
        self.seats.clear();
        self.partings.iter_mut().for_each(Vec::clear);
    }
}
