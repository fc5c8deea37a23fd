//! Shuffles, votes and the like. A lane waits until all that its mask names have come to an operation of the same
//! kind, though not necessarily the same instruction, or have exited.

use super::warp::Warp;
use crate::ir::{Collective, CollectiveKind, Op, Poll, Program, Shuffle};
use crate::math::evaluate;
use warpstep_gpu::{Mask, WARP_SIZE, Wait, lanes};

type Column = [u64; WARP_SIZE];

impl Poll {
    pub fn result(self, yes: u32, all: u32) -> u64 {
        match self {
            Poll::All => (yes == all).into(),
            Poll::Any => (yes != 0).into(),
            Poll::Uniform => (yes == 0 || yes == all).into(),
            Poll::Count | Poll::Ballot => yes.into(),
        }
    }
}

pub fn mask_where(among: Mask, test: impl Fn(usize) -> bool) -> Mask {
    lanes(among).filter(|&lane| test(lane)).fold(0, |mask, lane| mask | 1 << lane)
}

impl Warp {
    fn collective_of<'a>(&self, group: usize, program: &'a Program) -> Option<&'a Collective> {
        let group = &self.groups[group];
        match &program.code[group.at as usize].op {
            Op::Collective(collective) if group.waits_for == Some(Wait::Lanes) => Some(collective),
            _ => None,
        }
    }

    pub fn complete_collectives(&mut self, program: &Program) {
        for group in 0..self.groups.len() {
            if let Some(collective) = self.collective_of(group, program) {
                self.complete(collective.kind, program);
            }
        }
    }

    fn complete(&mut self, kind: CollectiveKind, program: &Program) {
        let of_kind = |warp: &Warp, group| warp.collective_of(group, program).filter(|found| found.kind == kind);
        let (mut arrived, mut members, mut operands) = (0, [0; WARP_SIZE], [[0; WARP_SIZE]; 3]);
        for group in 0..self.groups.len() {
            let Some(collective) = of_kind(self, group) else { continue };
            let (mask, live, registers) = (self.groups[group].lanes, self.live, self.registers(group));
            arrived |= mask;
            for lane in lanes(mask) {
                members[lane] = (registers.get(collective.members, lane) as Mask | 1 << lane) & live;
                (0..3).for_each(|index| operands[index][lane] = registers.get(collective.from[index], lane));
            }
        }
        let ready = mask_where(arrived, |lane| members[lane] & !arrived == 0);
        // Usually all lanes name one mask, and get one answer.
        let mut last = None;
        for group in 0..self.groups.len() {
            let mask = self.groups[group].lanes & ready;
            let Some(collective) = of_kind(self, group).filter(|_| mask != 0) else { continue };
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
            (released.waits_for, released.at) = (None, released.at + 1);
        }
    }
}

fn result(kind: CollectiveKind, [a, b, c]: &[Column; 3], members: Mask, lane: usize) -> (u64, bool) {
    let matching = |ty: crate::ir::Type| mask_where(members, |other| ty.extend(a[other]) == ty.extend(a[lane]));
    match kind {
        CollectiveKind::Meet => (0, true),
        CollectiveKind::Vote(poll) => (poll.result(mask_where(members, |other| a[other] & 1 == 1), members), true),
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
            let (own, distance, clamp, segment) =
                (lane as i32, b[lane] as i32 & 31, c[lane] as i32 & 31, c[lane] as i32 >> 8 & 31);
            let bound = own & segment | clamp & !segment;
            let source = match shuffle {
                Shuffle::Up => own - distance,
                Shuffle::Down => own + distance,
                Shuffle::Butterfly => own ^ distance,
                Shuffle::Index => own & segment | distance & !segment,
            };
            let is_valid = if shuffle == Shuffle::Up { source >= bound } else { source <= bound };
            (a[if is_valid { source as usize } else { lane }], is_valid)
        }
    }
}
