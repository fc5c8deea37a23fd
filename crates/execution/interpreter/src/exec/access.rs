//! Loads, stores and atomics. Every address is checked against the allocation that it falls in.
//!
//! Nearly always, all lanes use one allocation and are checked together. Otherwise every lane is checked before any of
//! them runs, so an access that faults has no effect in any lane. A source instruction that is lowered to several
//! accesses, such as `wmma.store`, keeps the effects of those before the faulting one.

use super::block::BlockMemory;
use super::{Env, LaneFault, Worker};
use crate::math::{evaluate, single_bits};
use crate::memory::{CheckedAccess, Memory, MemorySpan, Offsets, space_of};
use crate::storage::{Registers, Stack, Word, blend};
use warpstep_ir::{
    Address, Atomic, Base, MemoryAccess, MemoryOrder, Op, Operation, RESERVED_SEGMENT, Reg, SEGMENT_SHIFT, Src, Type,
    window,
};

use warpstep_agent_protocol::arena;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{
    AccessDirection, BadAccess, Extent, FaultCause, Mask, Owner, RegionKind, Space, WARP_SIZE, lanes,
};

/// Offsets have 32 bits, so of a huge allocation we look at this much on each side of the first lane.
pub const MAX_REACH: u64 = 1 << 29;

/// A launch that skips bad accesses still faults once a warp has skipped this many, as it may be in an endless loop.
const MAX_SKIPPED_FAULTS: u32 = 4096;

/// The size of the largest access.
pub const WIDEST_ACCESS: u32 = 16;

/// Everything that a warp's memory operations can reach.
pub struct WarpMemory<'a, 'r, 'e, 'w> {
    pub registers: &'a mut Registers<'r>,
    pub stack: &'a mut Stack<'r>,
    pub block: &'a mut BlockMemory,
    pub env: &'a mut Env<'e, 'w>,
    /// How many faulting accesses the warp has skipped.
    pub skipped_faults: &'a mut u32,
}

/// The address, kind and size of an access, whatever its operation.
#[derive(Clone, Copy)]
pub struct AccessRequest {
    pub address: Address,
    pub direction: AccessDirection,
    pub size: u32,
    /// How many bytes it may reach past the end of its allocation.
    pub overhang: u32,
}

/// A range of generic addresses that the warp may use.
#[derive(Clone, Copy)]
pub struct AccessibleRange {
    pub space: Space,
    pub start: u64,
    pub length: u64,
}

/// The segment of a shared address, which tells whose shared memory it is in: see [`SEGMENT_SHIFT`].
#[inline(always)]
pub fn segment(address: u64) -> u32 {
    address as u32 >> SEGMENT_SHIFT
}

impl Worker {
    /// The start and size of the allocation around an address.
    #[inline(always)]
    pub fn allocation_at(&mut self, address: u64, memory: &Memory, devices: u32) -> Option<(u64, u64)> {
        let recent = self.recent_allocations.iter().find(|&&(start, size)| address.wrapping_sub(start) < size);
        recent.copied().or_else(|| {
            let found = memory.find(address, devices)?;
            self.recent_allocations.rotate_right(1);
            self.recent_allocations[0] = found;
            Some(found)
        })
    }
}

impl AccessRequest {
    #[inline(always)]
    pub fn of(op: &Op) -> AccessRequest {
        let (address, direction) = match op {
            Op::Load(load) => (load.address, AccessDirection::Read),
            Op::Store(store) => (store.address, AccessDirection::Write),
            Op::Atomic(atomic) => (atomic.address, AccessDirection::Atomic),
            _ => unreachable!("not an access"),
        };
        AccessRequest { address, direction, size: op.access_size(), overhang: 0 }
    }

    #[inline(always)]
    pub fn is_aligned(self, region: AccessibleRange, offsets: &Offsets) -> bool {
        let address_bits = offsets.iter().fold(0, |all, offset| all | offset.wrapping_add(region.start as u32));
        address_bits & (self.size - 1) == 0
    }

    #[inline(always)]
    fn is_allowed_in(self, space: Space) -> bool {
        let is_named_space = match self.address.space {
            Space::Generic => true,
            Space::Global => matches!(space, Space::Global | Space::Constant),
            named => named == space,
        };
        is_named_space
            && match space {
                Space::Constant | Space::Parameter => self.direction == AccessDirection::Read,
                _ => true,
            }
    }
}

impl WarpMemory<'_, '_, '_, '_> {
    /// Runs an access in the lanes of the mask. With `TRACED`, it also notes what it writes, for a debugger's history.
    #[inline(always)]
    pub fn run<const TRACED: bool>(&mut self, op: &Op, mask: Mask) -> Result<(), Box<LaneFault>> {
        if self.try_together::<TRACED>(op, AccessRequest::of(op), mask) { Ok(()) } else { self.one_by_one(op, mask) }
    }

    #[cold]
    fn one_by_one(&mut self, op: &Op, mut mask: Mask) -> Result<(), Box<LaneFault>> {
        let requested = mask;
        for lane in lanes(requested) {
            let request = self.request_of_lane(op, lane);
            match self.fault(request, lane) {
                Some(cause) if !self.may_skip(&cause) => return Err(LaneFault::new(lane, cause)),
                Some(_) => mask &= !(1 << lane),
                None => {}
            }
        }
        *self.skipped_faults += u32::from(mask != requested);
        let skipped = requested & !mask;
        for lane in lanes(mask) {
            let request = self.request_of_lane(op, lane);
            let is_done = self.try_together::<true>(op, request, 1 << lane);
            assert!(is_done, "an access passed its check and then failed");
        }
        op.destinations(|to| self.registers.set_row(to, &[0u32; WARP_SIZE], skipped));
        Ok(())
    }

    /// Whether a lane goes on without an access that has this fault.
    pub fn may_skip(&self, cause: &FaultCause) -> bool {
        self.env.kernel.skips_bad_accesses
            && *self.skipped_faults < MAX_SKIPPED_FAULTS
            && matches!(cause, FaultCause::IllegalAddress(_) | FaultCause::Misaligned(_) | FaultCause::WrongSpace(_))
    }

    /// One lane's request. It may reach past the end of its allocation if the lane does not need the bytes there.
    pub fn request_of_lane(&mut self, op: &Op, lane: usize) -> AccessRequest {
        let mut request = AccessRequest::of(op);
        let given = self.generic_address(request.address, lane);
        let address = self.env.context.memory.resolve_alias(given);
        request.address.offset = request.address.offset.wrapping_add(address.wrapping_sub(given));
        let Some(needed) = op.needed_bytes(|source| self.registers.get(source, lane)) else { return request };
        let region =
            self.region(address, request).filter(|region| matches!(region.space, Space::Global | Space::Shared));
        let room = region.map_or(0, |region| region.length.saturating_sub(address.wrapping_sub(region.start)));
        if (1..request.size.into()).contains(&room) && needed >> room == 0 {
            AccessRequest { overhang: request.size - room as u32, ..request }
        } else {
            request
        }
    }

    #[inline(always)]
    pub fn generic_address(&self, Address { space, base, offset }: Address, lane: usize) -> u64 {
        let register = |register| self.registers.get(Src::Reg(register), lane);
        window(space).wrapping_add(match base {
            Base::Zero => offset,
            Base::Frame => offset.wrapping_add(self.stack.frame.into()),
            Base::Narrow(index) => (register(Reg::Narrow(index)).wrapping_add(offset) as u32).into(),
            Base::Wide(index) => register(Reg::Wide(index)).wrapping_add(offset),
        })
    }

    /// The region that an address falls in. For shared, local and parameter memory, the region is returned even if the
    /// address lies outside it.
    #[inline(always)]
    fn region(&mut self, address: u64, request: AccessRequest) -> Option<AccessibleRange> {
        let space = space_of(address);
        let (start, length) = match space {
            Space::Shared => match segment(address) {
                RESERVED_SEGMENT => (window(space) + u64::from(RESERVED_SEGMENT << SEGMENT_SHIFT), SHARED_RESERVED),
                segment if self.exited_rank(segment).is_some() => return None,
                segment => {
                    let segment = if segment as usize <= self.env.worker.cluster_shared.len() { segment } else { 0 };
                    // The compiler reads the last elements of a shared array with a whole vector.
                    let slack = if request.direction == AccessDirection::Read && request.size == WIDEST_ACCESS {
                        WIDEST_ACCESS - 1
                    } else {
                        0
                    };
                    let length = (self.block.shared_size + u64::from(slack)) & !u64::from(slack);
                    (window(space) + u64::from(segment << SEGMENT_SHIFT) + SHARED_RESERVED, length)
                }
            },
            Space::Local => (window(space), self.stack.rows.len() as u64 * 4),
            Space::Parameter => (window(space), self.env.kernel.arguments.len() as u64),
            _ => {
                let worker = &mut *self.env.worker;
                let (start, size) = worker.allocation_at(address, self.env.context.memory, self.env.kernel.devices)?;
                worker.activity.read_global_memory = true;
                worker.activity.read_host_memory |= arena::HOST_VISIBLE.contains(&start);
                let near = start.max(address.saturating_sub(MAX_REACH) & !0xFFF);
                (near, (start + size - near).min(2 * MAX_REACH))
            }
        };
        Some(AccessibleRange { space, start, length: length + u64::from(request.overhang) })
    }

    /// The rank of the block that has this segment of shared memory, if it has exited.
    #[inline(always)]
    fn exited_rank(&self, segment: u32) -> Option<u32> {
        let rank = segment.checked_sub(1).filter(|&rank| rank != self.block.rank)?;
        (!self.env.worker.cluster_shared.get(rank as usize)?.is_in_use).then_some(rank)
    }

    /// Each lane's offset in the region, or `None` if one is far off. Idle lanes repeat the first.
    #[inline(always)]
    fn offsets(&self, request: AccessRequest, region: AccessibleRange, first: u64, mask: Mask) -> Option<Offsets> {
        let mut offsets = [u32::try_from(first.wrapping_sub(region.start)).ok()?; WARP_SIZE];
        let shift = request.address.offset.wrapping_add(window(request.address.space)).wrapping_sub(region.start);
        match request.address.base {
            Base::Zero | Base::Frame => {}
            Base::Narrow(index) => {
                let mut own = u32::rows(self.registers)[index as usize].0;
                own.iter_mut().for_each(|offset| *offset = offset.wrapping_add(shift as u32));
                blend(&mut offsets, &own, mask);
            }
            Base::Wide(index) => {
                let mut wide = [u64::from(offsets[0]); WARP_SIZE];
                let mut own = u64::rows(self.registers)[index as usize].0;
                own.iter_mut().for_each(|offset| *offset = offset.wrapping_add(shift));
                blend(&mut wide, &own, mask);
                if wide.iter().fold(0, |all, offset| all | offset) >> 32 != 0 {
                    return None;
                }
                offsets.iter_mut().zip(wide).for_each(|(offset, wide)| *offset = wide as u32);
            }
        }
        Some(offsets)
    }

    /// The region of the first lane, with each lane's offset in it, unless some lane is far off.
    #[inline(always)]
    pub fn locate(&mut self, request: AccessRequest, mask: Mask) -> Option<(AccessibleRange, Offsets)> {
        let first = self.generic_address(request.address, mask.trailing_zeros() as usize % WARP_SIZE);
        let region = self.region(first, request).filter(|region| request.is_allowed_in(region.space))?;
        Some((region, self.offsets(request, region, first, mask)?))
    }

    /// Runs the access for all lanes at once. Returns false, with nothing done, unless they may all use one region.
    #[inline(always)]
    fn try_together<const TRACED: bool>(&mut self, op: &Op, request: AccessRequest, mask: Mask) -> bool {
        let Some((region, ref offsets)) = self.locate(request, mask) else { return false };
        // A span's own check covers alignments up to 8 bytes.
        if (region.space == Space::Local || request.size > 8) && !request.is_aligned(region, offsets) {
            return false;
        }
        let cpu = self.env.worker.cpu;
        let mut assigned: &mut [bool] = &mut [];
        let span = match region.space {
            Space::Local => return self.on_stack(op, offsets, request.size, mask),
            Space::Shared if segment(region.start) == RESERVED_SEGMENT => {
                self.block.reserved.resize(SHARED_RESERVED as usize / 8, 0);
                MemorySpan::of_words(&mut self.block.reserved, region.length)
            }
            Space::Shared => {
                let shared = match segment(region.start).checked_sub(1).filter(|&rank| rank != self.block.rank) {
                    Some(rank) => &mut self.env.worker.cluster_shared[rank as usize],
                    None => &mut self.block.shared,
                };
                assigned = &mut shared.assigned;
                MemorySpan::of_words(&mut shared.words, region.length)
            }
            Space::Parameter => MemorySpan::of_words(&mut self.env.worker.arguments, region.length),
            _ => MemorySpan::of_arena(self.env.context.memory.backing(region.start), region.start, region.length),
        };
        let Some(checked) = span.check(offsets, request.size, cpu) else { return false };
        let memory = self.env.context.memory;
        let holds_wide_lock = self.env.worker.holds_wide_lock;
        let lock = |order: MemoryOrder, count| {
            (order.is_strong() && count > 1 && !holds_wide_lock).then(|| memory.lock_wide_access())
        };
        let changes_global = TRACED && region.space == Space::Global && request.direction != AccessDirection::Read;
        if changes_global {
            memory.save_before_store(region.start, offsets, mask);
        }
        let is_mirrored = changes_global && memory.is_mirrored(region.start);
        let has_mirror = TRACED && region.space == Space::Global && memory.has_mirror(region.start);
        if has_mirror {
            if op.memory_order().is_strong() && !std::mem::replace(&mut self.env.worker.shares_with_host, true) {
                self.env.worker.native.forget_windows();
            }
            if self.env.worker.shares_with_host && request.direction == AccessDirection::Read {
                lanes(mask)
                    .for_each(|lane| memory.refresh_from_host(region.start + u64::from(offsets[lane]), request.size));
            }
        }
        match op {
            Op::Load(transfer) => {
                self.env.worker.activity.polled |= transfer.order.is_strong();
                let _lock = lock(transfer.order, transfer.values.len());
                if region.space == Space::Global {
                    checked.prefetch_for_later_warps();
                }
                load(transfer, &checked, self.registers, mask);
                return true;
            }
            Op::Store(transfer) => {
                self.env.worker.activity.progressed = true;
                let _lock = lock(transfer.order, transfer.values.len());
                store(transfer, &checked, self.registers, mask);
                for lane in lanes(if is_mirrored { mask } else { 0 }) {
                    memory.copy_to_program(region.start + u64::from(offsets[lane]), request.size.into());
                }
            }
            Op::Atomic(atomic) => {
                let has_changed = match (atomic.function.operation, atomic.function.ty) {
                    _ if has_mirror => update(atomic, self.registers, mask, region.space, |lane, new| {
                        memory.update_with_host(region.start + u64::from(offsets[lane]), request.size, cpu, new)
                    }),
                    (Operation::Add, Type::U32 | Type::S32) => {
                        add(atomic, &checked, self.registers, mask, region.space)
                    }
                    (Operation::Add, Type::F32) => add_singles(atomic, &checked, self.registers, mask, region.space),
                    _ => update(atomic, self.registers, mask, region.space, |lane, new| checked.update(lane, new)),
                };
                self.env.worker.activity.progressed |= has_changed;
                self.env.worker.activity.polled |= !has_changed;
            }
            _ => {}
        }
        if TRACED && !assigned.is_empty() {
            for word in 0..request.size.div_ceil(4) {
                offsets.iter().for_each(|offset| assigned[(offset / 4 + word) as usize] = true);
            }
        }
        true
    }

    /// Runs an access to local memory. Returns false, with nothing done, if it is out of bounds.
    #[inline(always)]
    fn on_stack(&mut self, op: &Op, offsets: &Offsets, size: u32, mask: Mask) -> bool {
        let (lowest, highest) =
            offsets.iter().fold((u32::MAX, 0), |(low, high), &offset| (low.min(offset), high.max(offset)));
        if highest as usize + size as usize > self.stack.rows.len() * 4 {
            return false;
        }
        let row_of = |index: usize, ty: Type| (lowest / 4) as usize + index * ty.size() as usize / 4;
        let registers = &mut *self.registers;
        let stack = &mut *self.stack;
        if let Op::Load(load) = op {
            for (index, &to) in load.values.iter().enumerate() {
                let (Some(to), row, size) = (to, row_of(index, load.ty), load.ty.size()) else { continue };
                match (size, to) {
                    (4, Reg::Narrow(_)) if lowest == highest => registers.set_row(to, &stack.rows[row].0, mask),
                    (8, _) if lowest == highest => {
                        let mut wide = [0; WARP_SIZE];
                        let [low, high] = [&stack.rows[row].0, &stack.rows[row + 1].0];
                        (0..WARP_SIZE).for_each(|lane| wide[lane] = u64::from(high[lane]) << 32 | u64::from(low[lane]));
                        registers.set_row(to, &wide, mask);
                    }
                    _ => lanes(mask).for_each(|lane| {
                        registers.set(
                            to,
                            lane,
                            load.ty.extend(stack.get(offsets[lane] + index as u32 * size, size, lane)),
                        );
                    }),
                }
            }
        } else if let Op::Atomic(atomic) = op {
            update(atomic, registers, mask, Space::Local, |lane, new| {
                let old = stack.get(offsets[lane], size, lane);
                stack.set(offsets[lane], size, lane, new(old));
                (old, new(old))
            });
        } else if let Op::Store(store) = op {
            for (index, &from) in store.values.iter().enumerate() {
                let row = row_of(index, store.ty);
                let size = store.ty.size();
                match size {
                    4 if lowest == highest => stack.set_row(row, &registers.row(from), mask),
                    8 if lowest == highest => {
                        let wide = registers.row::<u64>(from);
                        let mut low = [0; WARP_SIZE];
                        let mut high = [0; WARP_SIZE];
                        (0..WARP_SIZE)
                            .for_each(|lane| (low[lane], high[lane]) = (wide[lane] as u32, (wide[lane] >> 32) as u32));
                        stack.set_row(row, &low, mask);
                        stack.set_row(row + 1, &high, mask);
                    }
                    _ => lanes(mask).for_each(|lane| {
                        stack.set(offsets[lane] + index as u32 * size, size, lane, registers.get(from, lane));
                    }),
                }
            }
        }
        true
    }

    /// The fault that one lane's access would cause, if any.
    pub fn fault(&mut self, request: AccessRequest, lane: usize) -> Option<FaultCause> {
        self.fault_at(request, self.generic_address(request.address, lane), request.size)
    }

    /// The same for an access at this generic address, which must have this alignment.
    pub fn fault_at(&mut self, request: AccessRequest, address: u64, alignment: u32) -> Option<FaultCause> {
        if let Some(rank) = self.exited_rank(segment(address)).filter(|_| space_of(address) == Space::Shared) {
            return Some(FaultCause::ExitedBlock { rank });
        }
        let holds = |region: &AccessibleRange| {
            address.wrapping_sub(region.start).saturating_add(request.size.into()) <= region.length
        };
        let cause = match self.region(address, request).filter(holds) {
            Some(region) if !request.is_allowed_in(region.space) => FaultCause::WrongSpace,
            _ if !address.is_multiple_of(alignment.into()) => FaultCause::Misaligned,
            Some(_) => return None,
            None => FaultCause::IllegalAddress,
        };
        let space = if window(request.address.space) == 0 { space_of(address) } else { request.address.space };
        let address = address.wrapping_sub(window(space));
        let nearest = self.nearest(space, address);
        let size = if address.is_multiple_of(alignment.into()) { request.size } else { alignment };
        Some(cause(BadAccess { direction: request.direction, space, address, size, nearest }))
    }

    fn nearest(&self, space: Space, address: u64) -> Option<Extent> {
        let kernel = self.env.kernel;
        let described = |size, kind| Some(Extent { start: 0, size, owner: Owner::Unnamed(kind) });
        match space {
            Space::Local => described(self.stack.rows.len() as u64 * 4, RegionKind::Stack),
            Space::Parameter => described(kernel.arguments.len() as u64, RegionKind::KernelArguments),
            Space::Shared => kernel.nearest_shared(address),
            _ => self.env.context.memory.nearest(address, kernel.devices),
        }
    }
}

#[inline(always)]
fn load(transfer: &MemoryAccess<Option<Reg>>, checked: &CheckedAccess<'_>, registers: &mut Registers<'_>, mask: Mask) {
    let ty = transfer.ty;
    for (index, to) in transfer.values.iter().enumerate() {
        let Some(to) = *to else { continue };
        let mut extended =
            |row: [u32; WARP_SIZE]| lanes(mask).for_each(|lane| registers.set(to, lane, ty.extend(row[lane].into())));
        match (ty.size(), to) {
            (1, _) => extended(checked.gather::<u8>(index).map(u32::from)),
            (2, _) => extended(checked.gather::<u16>(index).map(u32::from)),
            (4, Reg::Wide(_)) => extended(checked.gather(index)),
            (4, _) => registers.set_row(to, &checked.gather::<u32>(index), mask),
            _ => registers.set_row(to, &checked.gather::<u64>(index), mask),
        }
    }
}

#[inline(always)]
fn store(transfer: &MemoryAccess<Src>, checked: &CheckedAccess<'_>, registers: &Registers<'_>, mask: Mask) {
    for (index, &from) in transfer.values.iter().enumerate() {
        match transfer.ty.size() {
            1 => checked.scatter(index, &registers.row::<u32>(from).map(|value| value as u8), mask),
            2 => checked.scatter(index, &registers.row::<u32>(from).map(|value| value as u16), mask),
            4 => checked.scatter(index, &registers.row::<u32>(from), mask),
            _ => checked.scatter(index, &registers.row::<u64>(from), mask),
        }
    }
}

/// Runs a 32-bit atomic addition, which is the commonest atomic. Tells whether any value changed.
fn add(atomic: &Atomic, checked: &CheckedAccess<'_>, registers: &mut Registers<'_>, mask: Mask, space: Space) -> bool {
    let terms = registers.row::<u32>(atomic.operands[0]);
    let mut old = [0; WARP_SIZE];
    lanes(mask).for_each(|lane| old[lane] = checked.add(lane, terms[lane], space == Space::Shared));
    atomic.to.into_iter().for_each(|to| registers.set_row(to, &old, mask));
    lanes(mask).any(|lane| terms[lane] != 0)
}

/// Runs an atomic addition in single precision. Global memory flushes subnormal numbers, which are left to the definition.
fn add_singles(
    atomic: &Atomic,
    checked: &CheckedAccess<'_>,
    registers: &mut Registers<'_>,
    mask: Mask,
    space: Space,
) -> bool {
    let mut function = atomic.function;
    function.mode.flush_to_zero = space == Space::Global;
    let terms = registers.row::<u32>(atomic.operands[0]);
    let mut old = [0; WARP_SIZE];
    let mut has_changed = false;
    for lane in lanes(mask) {
        let (before, after) = checked.update(lane, |bits| {
            let [a, b] = [bits as u32, terms[lane]].map(f32::from_bits);
            let is_plain = !a.is_subnormal() && !b.is_subnormal() && !(a + b).is_subnormal();
            if is_plain { single_bits(a + b).into() } else { evaluate(function, [bits, terms[lane].into(), 0, 0]) }
        });
        old[lane] = before as u32;
        has_changed |= before != after;
    }
    atomic.to.into_iter().for_each(|to| registers.set_row(to, &old, mask));
    has_changed
}

/// Runs an atomic lane by lane. `replace` applies a function to one lane's place, and returns the old and new value.
/// Tells whether any value changed.
fn update(
    atomic: &Atomic,
    registers: &mut Registers<'_>,
    mask: Mask,
    space: Space,
    mut replace: impl FnMut(usize, &dyn Fn(u64) -> u64) -> (u64, u64),
) -> bool {
    let mut function = atomic.function;
    function.mode.flush_to_zero = function.ty == Type::F32 && space == Space::Global;
    let mut has_changed = false;
    for lane in lanes(mask) {
        let [b, c] = atomic.operands.map(|operand| registers.get(operand, lane));
        let part = |old: u64, shift: u32| {
            (evaluate(function, [old >> shift, b >> shift, c >> shift, 0]) & u64::MAX >> (64 - function.ty.bits()))
                << shift
        };
        let (old, new) = replace(lane, &|old| part(old, 0) | if atomic.is_packed { part(old, 16) } else { 0 });
        has_changed |= old != new;
        atomic.to.into_iter().for_each(|to| registers.set(to, lane, old));
    }
    has_changed
}
