//! Shuffles, votes and the like. A lane waits until all that its mask names have come to an operation of the same
//! kind and with the same mask, though not necessarily the same instruction, or have exited.

use super::Env;
use super::warp::Warp;
use crate::math::evaluate;
use crate::observer::{CollectiveEvent, ResidentBlock, WarpSite};
use crate::storage::Registers;
use warpstep_gpu_interface::{Mask, WARP_SIZE, WaitReason, lanes};
use warpstep_ir::{Collective, CollectiveKind, Op, Program, Reg, VoteKind};

/// One operand's value in each lane.
type Column = [u64; WARP_SIZE];

/// The result of a vote. `yes` and `all` are either both counts of threads or both masks of lanes.
pub fn poll_result(poll: VoteKind, yes: u32, all: u32) -> u64 {
    match poll {
        VoteKind::All => (yes == all).into(),
        VoteKind::Any => (yes != 0).into(),
        VoteKind::Uniform => (yes == 0 || yes == all).into(),
        VoteKind::Count | VoteKind::Ballot => yes.into(),
    }
}

/// Those lanes of `among` that pass the test.
pub fn mask_where(among: Mask, test: impl Fn(usize) -> bool) -> Mask {
    lanes(among).filter(|&lane| test(lane)).fold(0, |mask, lane| mask | 1 << lane)
}

/// Completes the commonest kinds for all lanes at once, when every live lane is there. For the other kinds it returns
/// false, with nothing done.
#[inline(always)]
pub fn complete_converged(collective: &Collective, registers: &mut Registers<'_>, live: Mask) -> bool {
    let mut values = [0; WARP_SIZE];
    let mut valid = live;
    match collective.kind {
        CollectiveKind::WarpSync => {}
        CollectiveKind::Shuffle(shuffle) if live == Mask::MAX => {
            let [a, b, c] = collective.from;
            let a = registers.row::<u32>(a);
            let b = registers.row::<u32>(b);
            let c = registers.row::<u32>(c);
            for lane in 0..WARP_SIZE {
                let source = shuffle.source_lane(lane, b[lane].into(), c[lane].into());
                values[lane] = a[source.unwrap_or(lane) % WARP_SIZE];
                valid &= !(Mask::from(source.is_none()) << lane);
            }
        }
        CollectiveKind::Vote(poll)
            if registers.row::<u32>(collective.members).iter().all(|named| live & !named == 0) =>
        {
            values.fill(poll_result(poll, registers.truths(collective.from[0]) & live, live) as u32);
        }
        _ => return false,
    }
    match collective.to[0] {
        Some(Reg::Predicate(index)) => registers.set_predicate(index, values[0].wrapping_neg(), live),
        Some(register) => registers.set_row(register, &values, live),
        None => {}
    }
    if let Some(Reg::Predicate(index)) = collective.to[1] {
        registers.set_predicate(index, valid, live);
    }
    true
}

impl Warp {
    fn collective_of<'a>(&self, group: usize, program: &'a Program) -> Option<&'a Collective> {
        let group = &self.groups[group];
        match &program.code[group.at as usize].op {
            Op::Collective(collective) if group.waits_for == Some(WaitReason::Lanes) => Some(collective),
            _ => None,
        }
    }

    /// Completes every such operation whose lanes have all arrived.
    pub fn complete_collectives(&mut self, env: &mut Env<'_, '_>, block: ResidentBlock) {
        let program = &*env.kernel.program;
        for group in 0..self.groups.len() {
            if let Some(collective) = self.collective_of(group, program) {
                self.complete(collective.kind, env, block);
            }
        }
    }

    fn complete(&mut self, kind: CollectiveKind, env: &mut Env<'_, '_>, block: ResidentBlock) {
        let program = &*env.kernel.program;
        let mut named = [0; WARP_SIZE];
        let of_kind = |warp: &Warp, group| warp.collective_of(group, program).filter(|found| found.kind == kind);
        let mut arrived = 0;
        let mut members = [0; WARP_SIZE];
        let mut operands = [[0; WARP_SIZE]; 3];
        let mut own_group = [0; WARP_SIZE];
        for group in 0..self.groups.len() {
            let Some(collective) = of_kind(self, group) else { continue };
            let mask = self.groups[group].lanes;
            let live = self.live;
            let registers = self.registers(group);
            arrived |= mask;
            for lane in lanes(mask) {
                named[lane] = registers.get(collective.members, lane) as Mask;
                own_group[lane] = mask;
                members[lane] = (named[lane] | 1 << lane) & live;
                (0..3).for_each(|index| operands[index][lane] = registers.get(collective.from[index], lane));
            }
        }
        // Lanes that wait elsewhere with another mask belong to another operation. Within one group, unequal masks are
        // a bug in the kernel, and the lanes go on so that a checker can report it.
        let has_all_members = |lane: usize| {
            let elsewhere = members[lane] & !own_group[lane];
            elsewhere & !arrived == 0 && lanes(elsewhere).all(|other| members[other] == members[lane])
        };
        let ready = mask_where(arrived, has_all_members);
        // Usually all lanes name one mask, and get one answer.
        let mut last = None;
        for group in 0..self.groups.len() {
            let mask = self.groups[group].lanes & ready;
            let Some(collective) = of_kind(self, group).filter(|_| mask != 0) else { continue };
            if env.context.is_observed() {
                let sources = &std::array::from_fn(|lane| match kind {
                    CollectiveKind::Shuffle(shuffle) => {
                        shuffle.source_lane(lane, operands[1][lane], operands[2][lane]).unwrap_or(lane)
                    }
                    _ => lane,
                });
                let site = WarpSite { lanes: mask, ..self.site(group, env.kernel, block, env.worker.clock) };
                env.context.notify(|observer| {
                    observer.collective_completed(
                        &site,
                        &CollectiveEvent { collective, member_masks: &named, ready, sources },
                    )
                });
            }
            let mut registers = self.registers(group);
            for lane in lanes(mask) {
                let shares_answer = !matches!(kind, CollectiveKind::Shuffle(_) | CollectiveKind::MatchAny(_));
                let known = last.filter(|&(asked, _)| shares_answer && asked == members[lane]);
                let (_, (value, is_valid)) = *last
                    .insert(known.unwrap_or_else(|| (members[lane], result(kind, &operands, members[lane], lane))));
                for (to, value) in collective.to.into_iter().zip([value, is_valid.into()]) {
                    to.into_iter().for_each(|to| registers.set(to, lane, value));
                }
            }
            let released = self.split(group, mask);
            released.waits_for = None;
            released.at += 1;
        }
    }
}

/// One lane's result, and whether it is valid.
fn result(kind: CollectiveKind, [a, b, c]: &[Column; 3], members: Mask, lane: usize) -> (u64, bool) {
    let matching = |ty: warpstep_ir::Type| mask_where(members, |other| ty.extend(a[other]) == ty.extend(a[lane]));
    match kind {
        CollectiveKind::WarpSync => (0, true),
        CollectiveKind::Vote(poll) => {
            (poll_result(poll, mask_where(members, |other| a[other] & 1 == 1), members), true)
        }
        CollectiveKind::MatchAny(ty) => (matching(ty).into(), true),
        CollectiveKind::MatchAll(ty) if matching(ty) == members => (members.into(), true),
        CollectiveKind::MatchAll(_) => (0, false),
        CollectiveKind::Reduce(function) => (
            lanes(members)
                .map(|other| a[other])
                .reduce(|all, value| evaluate(function, [all, value, 0, 0]))
                .unwrap_or(0),
            true,
        ),
        CollectiveKind::Shuffle(shuffle) => {
            let source = shuffle.source_lane(lane, b[lane], c[lane]);
            (a[source.unwrap_or(lane)], source.is_some())
        }
    }
}
