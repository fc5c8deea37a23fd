//! Tests the addresses of accesses to global, shared and parameter memory. One test covers all lanes, and all accesses of
//! a strip that differ only in a constant offset.

use super::Emitter;
use super::strip::{NeedsNewStrip, Operand, Strip, scalar_type};
use super::transfer::Places;
use crate::calls::Node;
use crate::forms::Width;
use crate::rows::absolute;
use crate::state::{AccessSite, CHUNK, OFFSET_ROWS, Pattern, Service, State, Window, activity};
use crate::{Observation, Shape};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{InstBuilder, Value};
use std::mem::offset_of;
use warpstep_ir::{Address, Op, Reg, Space, Src, window};

/// Accesses that are further apart than this are tested separately.
const MAX_DISTANCE: u64 = 1 << 20;

/// The accesses of a strip so far.
#[derive(Default)]
pub struct Accesses {
    groups: Vec<AccessGroup>,
    /// The loop runs each chunk through all its accesses, so it must not both write a space and use it otherwise.
    used: Vec<(Space, bool)>,
    /// The sites that count towards the state's activity, each with the lanes that its guard lets through.
    active: Vec<(usize, Option<Value>)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Affine { base: Operand, stride: i64, is_narrow: bool },
    Row(Reg, Pattern),
}

pub struct AccessGroup {
    pub node: Node,
    pub site: usize,
    pub address: Address,
    origin: Origin,
    pub mask: Option<Value>,
    pub size: u32,
    /// The bytes that the accesses use, counted from the first one's address.
    pub low: i64,
    pub high: i64,
    places: Places,
}

impl Emitter<'_, '_> {
    pub fn access_memory(&mut self, strip: &mut Strip, node: Node, space: Space) -> Result<(), NeedsNewStrip> {
        let op = &self.variables.instr(node).op;
        let address = op.address().expect("this is an access");
        let writes = !matches!(op, Op::Load(_));
        let size = op.access_size();
        if strip.accesses.used.iter().any(|&(used, has_written)| used == space && (writes || has_written)) {
            return Err(NeedsNewStrip);
        }
        let mask = self.guard_mask(strip, node)?;
        let origin = self.origin(strip, node, address)?;
        if let (Op::Load(load), Origin::Affine { base, stride: 0, is_narrow }, None) = (op, origin, mask) {
            let site = self.add_site(strip, node, space, None);
            let first = self.generic_address(base, address, is_narrow, 0);
            let length = self.constant(I64, size.into());
            let pointer = self.check_range(strip, node, site, first, length, size);
            for (index, to) in load.values.iter().enumerate() {
                let Some(to) = *to else { continue };
                let base = self.load_element(
                    load.ty,
                    scalar_type(Width::of(to)),
                    pointer,
                    (index as u32 * load.ty.size()) as i32,
                );
                self.assign(strip, node, to, Operand::Scalar { base, stride: 0 }, None);
            }
            return Ok(());
        }

        let joins = |group: &AccessGroup| {
            let distance = address.offset.wrapping_sub(group.address.offset).cast_signed();
            (group.origin, group.mask, group.size, group.address.space) == (origin, mask, size, address.space)
                && self.tables.sites[group.site].space == space
                && distance.unsigned_abs() < MAX_DISTANCE
                && distance % i64::from(size) == 0
        };
        let index = match strip.accesses.groups.iter().position(joins) {
            Some(index) => index,
            None if strip.accesses.groups.len() == OFFSET_ROWS => return Err(NeedsNewStrip),
            None => {
                let site = self.add_site(strip, node, space, mask);
                let places = self.places(strip, origin, size);
                strip.accesses.groups.push(AccessGroup {
                    node,
                    site,
                    address,
                    origin,
                    mask,
                    size,
                    low: 0,
                    high: 0,
                    places,
                });
                strip.accesses.groups.len() - 1
            }
        };
        let group = &mut strip.accesses.groups[index];
        let distance = address.offset.wrapping_sub(group.address.offset).cast_signed();
        group.low = group.low.min(distance);
        group.high = group.high.max(distance + i64::from(size));
        let places = group.places.plus(distance as i32);
        strip.accesses.used.push((space, writes));
        self.transfer(strip, node, places, mask);
        Ok(())
    }

    fn origin(&mut self, strip: &mut Strip, node: Node, address: Address) -> Result<Origin, NeedsNewStrip> {
        let is_narrow = matches!(address.register(), Some(Reg::Narrow(_)));
        Ok(match (self.variables.address_shape(node.context, address), address.register()) {
            (Shape::Constant(bits), _) => Origin::Affine { base: Operand::Constant(bits), stride: 0, is_narrow },
            (Shape::Affine(stride), Some(base)) => {
                Origin::Affine { base: self.operand(strip, node.context, Src::Reg(base)), stride, is_narrow }
            }
            (_, Some(base)) if !strip.has_written(node.context, base) => {
                let is_whole = !self.is_partial && self.variables.instr(node).guard.is_none();
                let pattern = self.variables.flow.profile.facts(node).pattern.filter(|_| is_whole);
                Origin::Row(
                    absolute(self.context(node.context).frame.start, base),
                    pattern.unwrap_or(Pattern::Scattered),
                )
            }
            _ => return Err(NeedsNewStrip),
        })
    }

    fn add_site(&mut self, strip: &mut Strip, node: Node, space: Space, mask: Option<Value>) -> usize {
        let op = &self.variables.instr(node).op;
        strip.accesses.active.push((self.tables.sites.len(), mask));
        self.tables.sites.push(AccessSite {
            space,
            writes: !matches!(op, Op::Load(_)),
            is_constant: op.address().is_some_and(|address| address.space == Space::Constant),
            at: node.at,
            has_window: space == Space::Global
                || (space == Space::Shared && self.options.observation == Observation::Writes),
            gather: None,
        });
        self.tables.sites.len() - 1
    }

    /// The places of the chunk's lanes, from a pointer that [`Emitter::check_accesses`] will pass to the loop.
    fn places(&mut self, strip: &Strip, origin: Origin, size: u32) -> Places {
        let pointer = self.cursor.func.dfg.append_block_param(strip.preheader, I64);
        self.within(strip.body, |this| {
            let buffer = offset_of!(State, offsets) + strip.accesses.groups.len() * super::lanes::NARROW_ROW;
            let lane = |this: &mut Self, lane: usize| {
                let offset = this.cursor.ins().uload32(super::MEMORY, strip.chunk.state, (buffer + 4 * lane) as i32);
                this.cursor.ins().iadd(pointer, offset)
            };
            match origin {
                Origin::Affine { stride, .. } => {
                    let step =
                        if stride % 4 == 0 { strip.offset } else { this.cursor.ins().ushr_imm_u(strip.offset, 2) };
                    let step = this.times(step, if stride % 4 == 0 { stride / 4 } else { stride });
                    Places::strided(this.cursor.ins().iadd(pointer, step), stride as i32)
                }
                Origin::Row(_, Pattern::Same) => Places::strided(lane(this, 0), 0),
                Origin::Row(_, Pattern::Adjacent) => Places::strided(lane(this, 0), size as i32),
                Origin::Row(_, Pattern::Scattered) => {
                    Places::scattered(std::array::from_fn::<_, CHUNK, _>(|index| lane(this, index)))
                }
            }
        })
    }

    /// The generic address that lies `more` bytes after a scalar address.
    pub fn generic_address(&mut self, base: Operand, address: Address, is_narrow: bool, more: i64) -> Value {
        let offset = address.offset.wrapping_add_signed(more);
        let start = window(address.space);
        match (base, is_narrow) {
            (Operand::Constant(bits), true) => self.constant(I64, start + u64::from(bits.wrapping_add(offset) as u32)),
            (Operand::Constant(bits), false) => self.constant(I64, start.wrapping_add(bits).wrapping_add(offset)),
            (_, true) => {
                let base = self.base_of(base, I32);
                let own = self.plus(base, (offset as i32).into());
                let own = self.resized(own, I64);
                self.plus(own, start as i64)
            }
            (_, false) => {
                let base = self.base_of(base, I64);
                self.plus(base, start.wrapping_add(offset) as i64)
            }
        }
    }

    /// Where a site's window lies, as a base and an offset.
    pub fn window_place(&mut self, site: usize) -> (Value, usize) {
        match self.tables.sites[site] {
            AccessSite { has_window: true, .. } => {
                (self.field(I64, offset_of!(State, windows)), site * size_of::<Window>())
            }
            AccessSite { space: Space::Shared, .. } => (self.state, offset_of!(State, shared)),
            _ => (self.state, offset_of!(State, arguments)),
        }
    }

    /// Tests that some bytes are aligned and in the site's window, and returns a pointer to the first.
    fn check_range(
        &mut self,
        strip: &Strip,
        node: Node,
        site: usize,
        first: Value,
        length: Value,
        alignment: u32,
    ) -> Value {
        let leave = self.resume_at(strip.first, Some(node));
        if alignment > 1 {
            let low_bits = self.cursor.ins().band_imm_u(first, i64::from(alignment - 1));
            let is_aligned = self.cursor.ins().icmp_imm_u(IntCC::Equal, low_bits, 0);
            self.require(is_aligned, leave);
        }
        let miss = match self.tables.sites[site].has_window {
            false => leave,
            true => self.cold_block(|this| {
                let site = this.constant(I64, site as u64);
                let has_window = this.call(Service::Refill, &[site, first, length]);
                this.cursor.ins().brif(has_window, strip.start, &[], leave, &[]);
            }),
        };
        let (base, place) = self.window_place(site);
        let start = self.load(I64, base, place + offset_of!(Window, start));
        let offset = self.cursor.ins().isub(first, start);
        let room = self.load(I64, base, place + offset_of!(Window, length));
        let room = self.cursor.ins().isub(room, length);
        let after = self.cursor.ins().isub(room, offset);
        let signs = self.cursor.ins().bor(offset, after);
        let signs = self.cursor.ins().bor(signs, room);
        let fits = self.cursor.ins().icmp_imm_s(IntCC::SignedGreaterThanOrEqual, signs, 0);
        self.require(fits, miss);
        let host = self.load(I64, base, place + offset_of!(Window, host));
        self.cursor.ins().iadd(host, offset)
    }

    /// Tests the accesses of the strip's loop, and returns the pointers that it needs.
    pub fn check_accesses(&mut self, strip: &mut Strip) -> Vec<Value> {
        let groups = std::mem::take(&mut strip.accesses.groups);
        let check = |(buffer, group): (usize, &AccessGroup)| {
            let pointer = match group.origin {
                Origin::Affine { base, stride, is_narrow } => self.check_affine(strip, group, base, stride, is_narrow),
                Origin::Row(row, pattern) => self.check_lanes(strip, group, row, pattern, buffer),
            };
            self.plus(pointer, -group.low)
        };
        groups.iter().enumerate().map(check).collect()
    }

    /// Tests all lanes of the chunks that the loop visits, and returns where the lowest byte of lane 0 would be.
    fn check_affine(
        &mut self,
        strip: &Strip,
        group: &AccessGroup,
        base: Operand,
        stride: i64,
        is_narrow: bool,
    ) -> Value {
        let span = group.high - group.low;
        if !self.is_partial {
            let last = crate::LANES as i64 - 1;
            let to_lowest = stride.min(0) * last;
            let lowest = self.generic_address(base, group.address, is_narrow, group.low + to_lowest);
            let length = self.constant(I64, (stride.abs() * last + span) as u64);
            let pointer = self.check_range(strip, group.node, group.site, lowest, length, group.size);
            return self.plus(pointer, -to_lowest);
        }
        let [first, end] = self.chunk_range().map(|offset| self.cursor.ins().ushr_imm_u(offset, 2));
        let last = self.plus(end, -1);
        let to_lowest = self.times(if stride < 0 { last } else { first }, stride);
        let ty = if is_narrow { I32 } else { I64 };
        let [own, step] = [self.base_of(base, ty), self.resized(to_lowest, ty)];
        let base = Operand::Scalar { base: self.cursor.ins().iadd(own, step), stride: 0 };
        let lowest = self.generic_address(base, group.address, is_narrow, group.low);
        let steps = self.cursor.ins().isub(last, first);
        let length = self.times(steps, stride.abs());
        let length = self.plus(length, span);
        let pointer = self.check_range(strip, group.node, group.site, lowest, length, group.size);
        self.cursor.ins().isub(pointer, to_lowest)
    }

    /// Notes what the strip has done to memory, from which the scheduler tells progress from spinning.
    pub fn store_activity(&mut self, strip: &Strip) {
        let mut all = None;
        for &(site, mask) in &strip.accesses.active {
            let mut bits = match self.tables.sites[site] {
                AccessSite { space: Space::Global, .. } => {
                    let (base, place) = self.window_place(site);
                    self.load(I32, base, place + offset_of!(Window, activity))
                }
                AccessSite { writes: true, .. } => self.constant(I32, activity::WROTE.into()),
                _ => continue,
            };
            if let Some(mask) = mask {
                bits = self.cursor.ins().select(mask, bits, mask);
            }
            all = Some(all.map_or(bits, |all| self.cursor.ins().bor(all, bits)));
        }
        if let Some(all) = all {
            self.update(I32, self.state, offset_of!(State, activity), |this, old| this.cursor.ins().bor(old, all));
        }
    }
}
