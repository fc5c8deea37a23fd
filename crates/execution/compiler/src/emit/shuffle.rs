//! Shuffles of a whole warp by a constant pattern, which only move vectors.

use super::Emitter;
use super::lanes::{Lanes, NARROW_ROW};
use super::strip::{NeedsNewStrip, Operand, Strip};
use crate::calls::Node;
use crate::rows::absolute;
use crate::state::{CHUNK, State};
use crate::{LANES, Shape};
use cranelift_codegen::ir::types::{I32, I32X4, I64};
use std::mem::offset_of;
use warpstep_ir::{CollectiveKind, Op, Reg, Src};

pub struct FixedShuffle {
    from: Reg,
    to: [Option<Reg>; 2],
    /// The lane that each lane reads, and the lanes for which that is within their segment.
    sources: [usize; LANES],
    valid: u32,
}

impl Emitter<'_, '_> {
    /// The node's shuffle, if it is one whose every chunk reads at most two others.
    pub fn fixed_shuffle(&self, node: Node) -> Option<FixedShuffle> {
        let instr = self.variables.instr(node);
        let Op::Collective(collective) = &instr.op else { return None };
        let (CollectiveKind::Shuffle(shuffle), Src::Reg(from @ Reg::Narrow(_))) = (collective.kind, collective.from[0])
        else {
            return None;
        };
        let shape = |source: Src| self.variables.shape(node.context, source);
        let [distance, limits, members] =
            [collective.from[1], collective.from[2], collective.members].map(|own| shape(own).constant());
        let fits = matches!(collective.to, [Some(Reg::Narrow(_)), None | Some(Reg::Predicate(_))]);
        if self.is_partial
            || instr.guard.is_some()
            || !fits
            || members? as u32 != u32::MAX
            || shape(Src::Reg(from)) != Shape::Varying
        {
            return None;
        }
        let (distance, limits) = distance.zip(limits)?;
        let found: [_; LANES] = std::array::from_fn(|lane| shuffle.source_lane(lane, distance, limits));
        let sources: [usize; LANES] = std::array::from_fn(|lane| found[lane].unwrap_or(lane) % LANES);
        let valid = (0..LANES).fold(0, |valid, lane| valid | u32::from(found[lane].is_some()) << lane);
        let has_two_sources =
            |own: &[usize]| own.iter().all(|lane| [own[0] / CHUNK, own[CHUNK - 1] / CHUNK].contains(&(lane / CHUNK)));
        sources.chunks(CHUNK).all(has_two_sources).then_some(FixedShuffle { from, to: collective.to, sources, valid })
    }

    /// The scalar code puts the shuffled row in the state, from which the loop reads it. So a strip has room for one.
    pub fn shuffle(&mut self, strip: &mut Strip, node: Node, shuffle: &FixedShuffle) -> Result<(), NeedsNewStrip> {
        if strip.has_written(node.context, shuffle.from) || std::mem::replace(&mut strip.has_shuffle, true) {
            return Err(NeedsNewStrip);
        }
        let Reg::Narrow(row) = absolute(self.context(node.context).frame.start, shuffle.from) else {
            unreachable!("it is narrow")
        };
        let rows = self.field(I64, offset_of!(State, narrow));
        for (chunk, lanes) in shuffle.sources.as_chunks::<CHUNK>().0.iter().enumerate() {
            let ends = [lanes[0], lanes[CHUNK - 1]].map(|lane| lane / CHUNK);
            let vectors = ends.map(|chunk| self.load(I32X4, rows, row as usize * NARROW_ROW + 16 * chunk));
            let words = lanes.map(|lane| (lane % CHUNK + if lane / CHUNK == ends[0] { 0 } else { CHUNK }) as u8);
            let picked = if words == [0, 1, 2, 3] { vectors[0] } else { self.pick(vectors, words, I32X4) };
            self.store(picked, self.state, offset_of!(State, shuffled) + 16 * chunk);
        }
        let lanes = self
            .within(strip.body, |this| Lanes::narrow(this.load(I32X4, strip.chunk.state, offset_of!(State, shuffled))));
        let valid = self.constant(I32, shuffle.valid.into());
        for (to, value) in shuffle.to.into_iter().zip([Operand::Vector(lanes), Operand::Mask(valid)]) {
            to.into_iter().for_each(|to| self.assign(strip, node, to, value, None));
        }
        Ok(())
    }
}
