//! Tests accesses that have a different address in each lane, in a loop of their own before the strip's.

use super::Emitter;
use super::lanes::{Lanes, NARROW_ROW, vector_type};
use super::memory::AccessGroup;
use super::strip::{Chunk, Strip, scalar_type};
use crate::forms::Width;
use crate::state::{Gather, Pattern, Service, State, Window};
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I32X4, I64};
use cranelift_codegen::ir::{BlockArg, InstBuilder, Value};
use std::mem::offset_of;
use warpstep_ir::{Reg, window};

impl Emitter<'_, '_> {
    /// Leaves the lanes' offsets in a row of [`State::offsets`], with 0 for idle lanes, and returns where they count from.
    pub fn check_lanes(
        &mut self,
        strip: &Strip,
        group: &AccessGroup,
        row: Reg,
        pattern: Pattern,
        buffer: usize,
    ) -> Value {
        let gather = Gather {
            row,
            offset: group.address.offset.wrapping_add_signed(group.low),
            space_start: window(group.address.space),
            span: (group.high - group.low) as u32,
        };
        self.tables.sites[group.site].gather = Some(gather);
        let leave = self.resume_at(strip.first, Some(group.node));
        let miss = self.cold_block(|this| {
            let site = this.constant(I64, group.site as u64);
            let mask = group.mask.unwrap_or_else(|| this.group_lanes());
            let has_window = this.call(Service::RefillForLanes, &[site, mask]);
            this.cursor.ins().brif(has_window, strip.start, &[], leave, &[]);
        });

        let (base, place) = self.window_place(group.site);
        let [start, length] =
            [offset_of!(Window, start), offset_of!(Window, length)].map(|field| self.load(I64, base, place + field));
        let last = self.plus(length, -i64::from(gather.span));
        let has_room = self.cursor.ins().icmp_imm_s(IntCC::SignedGreaterThanOrEqual, last, 0);
        self.require(has_room, miss);
        let [highest, faults] = self.fill_offsets(group, gather, pattern, start, buffer);
        let last = self.resized(last, I32);
        let last = self.cursor.ins().splat(I32X4, last);
        let beyond = self.cursor.ins().icmp(IntCC::SignedGreaterThan, highest, last);
        let faults = self.cursor.ins().bor(faults, beyond);
        let has_fault = self.cursor.ins().vany_true(faults);
        let next = self.new_block();
        self.cursor.ins().brif(has_fault, miss, &[], next, &[]);
        self.cursor.goto_bottom(next);
        let low_bits = self.cursor.ins().band_imm_u(start, i64::from(group.size - 1));
        let is_aligned = self.cursor.ins().icmp_imm_u(IntCC::Equal, low_bits, 0);
        self.require(is_aligned, leave);
        self.load(I64, base, place + offset_of!(Window, host))
    }

    /// Returns the highest offsets, and a vector that has some bit set if one is negative, huge, misaligned or off the pattern.
    fn fill_offsets(
        &mut self,
        group: &AccessGroup,
        gather: Gather,
        pattern: Pattern,
        start: Value,
        buffer: usize,
    ) -> [Value; 2] {
        let width = Width::of(gather.row);
        let origin = self.constant(I64, gather.offset.wrapping_add(gather.space_start));
        let shift = self.cursor.ins().isub(origin, start);
        let shift = self.resized(shift, scalar_type(width));
        let shift = self.cursor.ins().splat(vector_type(width), shift);
        let rows =
            self.field(I64, if width == Width::Wide { offset_of!(State, wide) } else { offset_of!(State, narrow) });
        let mask = group.mask.or_else(|| self.is_partial.then(|| self.group_lanes()));
        let [first, end] = self.chunk_range();
        let zero = self.repeated(I32X4, 0);
        let [before, body, after] = [(); 3].map(|()| self.new_block());
        self.cursor.ins().jump(before, &[]);

        self.cursor.goto_bottom(body);
        let [offset, highest, faults] = [I64, I32X4, I32X4].map(|ty| self.cursor.func.dfg.append_block_param(body, ty));
        let step = self.times(offset, if width == Width::Wide { 2 } else { 1 });
        let [place, state] =
            [(rows, step), (self.state, offset)].map(|(base, step)| self.cursor.ins().iadd(base, step));
        let chunk = Chunk { narrow: place, wide: place, stack: place, state, active: None };
        let addresses = self.read_row(chunk, gather.row);
        let moved = self.map(addresses, |this, part| this.cursor.ins().iadd(part, shift));
        let mut words: Vec<Lanes> =
            if width == Width::Wide { vec![self.word_of(moved, 0), self.word_of(moved, 1)] } else { vec![moved] };
        if let Some(mask) = mask {
            let active = self.spread_mask([before, body], chunk, mask).parts[0];
            words.iter_mut().for_each(|word| *word = Lanes::narrow(self.cursor.ins().band(word.parts[0], active)));
        }
        let own = words[0].parts[0];
        self.store(own, state, offset_of!(State, offsets) + buffer * NARROW_ROW);
        let forbidden = self.repeated(I32X4, 1 << 31 | u64::from(group.size - 1));
        let mut found = vec![self.cursor.ins().band(own, forbidden)];
        found.extend(words.get(1).map(|high| high.parts[0]));
        if pattern != Pattern::Scattered {
            let stride = if pattern == Pattern::Adjacent { u64::from(group.size) } else { 0 };
            let leader = self.pick([own; 2], [0; 4], I32X4);
            let steps = self.vector_of(I32X4, |lane| lane * stride);
            let expected = self.cursor.ins().iadd(leader, steps);
            found.push(self.cursor.ins().bxor(own, expected));
        }
        let faults = found.into_iter().fold(faults, |all, bits| self.cursor.ins().bor(all, bits));
        let carried = [self.plus(offset, 16), self.cursor.ins().smax(highest, own), faults];
        let goes_on = self.cursor.ins().icmp(IntCC::NotEqual, carried[0], end);
        self.cursor.ins().brif(goes_on, body, &carried.map(BlockArg::Value), after, &[]);

        self.within(before, |this| this.cursor.ins().jump(body, &[first, zero, zero].map(BlockArg::Value)));
        self.cursor.goto_bottom(after);
        [carried[1], carried[2]]
    }
}
