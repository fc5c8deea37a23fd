//! Plans the short cut for the commonest load: one word for each lane, from memory that is or may be shared.
//!
//! Such a load finds the pattern of its lanes' addresses, and reads half a warp at a time if that is regular. Later
//! loads from the same base register reuse the pattern. An unrolled loop over a shared tile consists of such loads and
//! multiply-adds, and runs as a list of [`TileStep`]s.

use super::{Handler, PlannedInstr};
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_ir::{Base, Compute, Instr, LaneFunction, Op, Operation, Reg, Space, Src, Type, window};

/// How many base registers have their patterns remembered at once.
pub const PATTERN_SLOTS: usize = 2;

pub struct SharedLoad {
    /// The narrow register that receives the word.
    pub to: u32,
    /// The base plus the offset is the word's place in the block's shared storage.
    pub base: Reg,
    pub offset: u64,
    /// The slot in which the pattern of the base register is remembered.
    pub slot: u8,
    /// Whether the last load to use the slot had the same base, which has not changed since.
    pub reuses_pattern: bool,
    /// The instructions that come next, for as long as they are such steps and no jump leads to them.
    pub following: Box<[TileStep]>,
}

/// An instruction without a guard, on narrow registers.
#[derive(Clone, Copy)]
pub enum TileStep {
    /// A shared load that reuses the pattern in a slot.
    Load { to: u32, slot: u8, offset: u32 },
    /// A single-precision multiply-add, rounded to nearest.
    MultiplyAdd { to: u32, from: [u32; 3] },
}

/// Gives the short cut to the loads of one routine that qualify.
pub(super) fn add_short_cuts(instrs: &[Instr], planned: &mut [PlannedInstr]) {
    assign_slots(instrs, planned);
    for at in 0..planned.len() {
        let (head, rest) = planned.split_at_mut(at + 1);
        if let Handler::SharedLoad(load @ SharedLoad { reuses_pattern: false, .. }) = &mut head[at].handler {
            let next = instrs[at + 1..].iter().zip(rest);
            load.following = next.map_while(|(instr, planned)| tile_step(instr, &planned.handler)).collect();
        }
    }
}

fn assign_slots(instrs: &[Instr], planned: &mut [PlannedInstr]) {
    let mut bases = [None; PATTERN_SLOTS];
    let mut oldest = 0;
    for (instr, planned) in instrs.iter().zip(planned) {
        let is_straight_line = matches!(instr.op, Op::Compute(_) | Op::Load(_) | Op::Store(_));
        if instr.is_branch_target || !is_straight_line || instr.guard.is_some() {
            bases.fill(None);
        }
        if let Some(mut load) = shared_load(instr) {
            if matches!(load.base, Reg::Narrow(_)) && instr.guard.is_none() {
                let found = bases.iter().position(|&base| base == Some(load.base));
                let slot = found.unwrap_or(oldest);
                bases[slot] = Some(load.base);
                oldest = (slot + 1) % PATTERN_SLOTS;
                load.slot = slot as u8;
                load.reuses_pattern = found.is_some();
            } else {
                bases[usize::from(load.slot)] = None;
            }
            planned.handler = Handler::SharedLoad(load);
        }
        instr.op.destinations(|to| bases.iter_mut().filter(|base| **base == Some(to)).for_each(|base| *base = None));
    }
}

fn shared_load(instr: &Instr) -> Option<SharedLoad> {
    let Op::Load(load) = &instr.op else { return None };
    let &[Some(Reg::Narrow(to))] = &load.values[..] else { return None };
    let (base, space_start) = match (load.address.space, load.address.base) {
        (Space::Shared, Base::Narrow(base)) => (Reg::Narrow(base), 0),
        (Space::Shared, Base::Wide(base)) => (Reg::Wide(base), 0),
        (Space::Generic, Base::Wide(base)) => (Reg::Wide(base), window(Space::Shared)),
        _ => return None,
    };
    let is_plain_word = load.ty.size() == 4 && !load.order.is_strong() && !load.order.may_be_widened;
    // The loads inside a larger instruction, such as a matrix load, seldom have a regular pattern.
    (is_plain_word && instr.starts_instruction).then(|| SharedLoad {
        to,
        base,
        offset: load.address.offset.wrapping_sub(space_start + SHARED_RESERVED),
        slot: 0,
        reuses_pattern: false,
        following: Box::default(),
    })
}

fn tile_step(instr: &Instr, handler: &Handler) -> Option<TileStep> {
    let narrow = |source| if let Src::Reg(Reg::Narrow(index)) = source { Some(index) } else { None };
    match (&instr.op, handler) {
        _ if instr.guard.is_some() || instr.is_branch_target => None,
        (_, &Handler::SharedLoad(SharedLoad { to, offset, slot, reuses_pattern: true, .. })) => {
            Some(TileStep::Load { to, slot, offset: offset as u32 })
        }
        (Op::Compute(compute), _)
            if let Compute { function, to: Reg::Narrow(to), from: [a, b, c, _] } = **compute
                && function == LaneFunction::plain(Operation::MultiplyAdd, Type::F32) =>
        {
            Some(TileStep::MultiplyAdd { to, from: [narrow(a)?, narrow(b)?, narrow(c)?] })
        }
        _ => None,
    }
}
