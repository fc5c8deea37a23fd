//! Lowers barriers and atomics.

use crate::emit::{ZERO, with_sign};
use crate::function::{Lowering, Scalars};
use warpstep_ir::Operation::*;
use warpstep_ir::{Atomic, Barrier, CollectiveKind, Fence, LaneFunction, MemoryOrder, MemoryScope, Op, Src, Strength};
use warpstep_spirv::{Id, Instruction, Opcode, Result, Shape, StorageClass, malformed, unsupported};

/// These are three of SPIR-V's scopes.
const WORKGROUP: u64 = 2;
const SUBGROUP: u64 = 3;
const INVOCATION: u64 = 4;
/// The bits of memory semantics that acquire, and those that release. Two of each do both.
const ACQUIRES: u64 = 0x2 | 0x8 | 0x10;
const RELEASES: u64 = 0x4 | 0x8 | 0x10;
/// These bits name the kinds of memory that the semantics apply to.
const BUFFERS: u64 = 0x40;
const SHARED: u64 = 0x100;
const IMAGES: u64 = 0x800;

impl Lowering<'_, '_> {
    /// Makes all invocations wait for each other, and orders their accesses to shared memory.
    pub fn shared_barrier(&mut self) {
        self.storage_fence(RELEASES | SHARED);
        self.workgroup_barrier();
    }

    pub fn workgroup_barrier(&mut self) {
        self.push(Op::Barrier(Box::new(Barrier {
            id: ZERO,
            threads: None,
            waits: true,
            is_aligned: true,
            reduction: None,
        })));
    }

    fn storage_fence(&mut self, semantics: u64) {
        let [shared, buffers, images] =
            [SHARED, BUFFERS, IMAGES].map(|kind| semantics & kind != 0 && semantics & RELEASES != 0);
        if self.program.request.is_checked {
            self.push(Op::Fence(Fence::Storage { shared, buffers, images }));
        }
    }

    fn order(&self, scope: Id, semantics: Id) -> Result<MemoryOrder> {
        let (scope, semantics) = (self.shader.scalar_constant(scope)?, self.shader.scalar_constant(semantics)?);
        Ok(MemoryOrder {
            strength: if semantics & RELEASES != 0 { Strength::Release } else { Strength::Relaxed },
            scope: if matches!(scope, WORKGROUP | SUBGROUP) { MemoryScope::Block } else { MemoryScope::Device },
            acquires: semantics & ACQUIRES != 0,
            ..MemoryOrder::default()
        })
    }

    /// A fence for shared memory alone orders nothing outside the workgroup, whatever its scope.
    fn fence_order(&self, scope: Id, semantics: Id) -> Result<MemoryOrder> {
        let order = self.order(scope, semantics)?;
        let is_only_shared = self.shader.scalar_constant(semantics)? & (BUFFERS | IMAGES) == 0;
        Ok(MemoryOrder { scope: if is_only_shared { MemoryScope::Block } else { order.scope }, ..order })
    }

    fn release_to_workgroup(&mut self, scope: Id, semantics: Id) -> Result {
        let reaches_workgroup = !matches!(self.shader.scalar_constant(scope)?, SUBGROUP | INVOCATION);
        self.storage_fence(if reaches_workgroup { self.shader.scalar_constant(semantics)? } else { 0 });
        Ok(())
    }

    fn fence(&mut self, MemoryOrder { strength, scope, acquires, .. }: MemoryOrder) {
        let releases = strength == Strength::Release;
        if acquires || releases {
            self.push(Op::Fence(Fence::Memory { scope, acquires, releases }));
        }
    }

    pub fn synchronisation(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Option<Scalars>> {
        match (opcode, &instruction.operands[..]) {
            (Opcode::MemoryBarrier, &[scope, semantics]) => {
                self.release_to_workgroup(scope, semantics)?;
                self.fence(self.fence_order(scope, semantics)?)
            }
            (Opcode::ControlBarrier, &[threads, scope, semantics]) => {
                let order = self.fence_order(scope, semantics)?;
                if self.shader.scalar_constant(threads)? == SUBGROUP {
                    let subgroup = self.own_subgroup()?;
                    self.collective(subgroup, CollectiveKind::WarpSync, [ZERO; 3], None);
                } else {
                    self.release_to_workgroup(scope, semantics)?;
                    self.workgroup_barrier();
                }
                if order.scope == MemoryScope::Device {
                    self.fence(order);
                }
            }
            (_, &[pointer, scope, semantics, ref rest @ ..]) if instruction.name().starts_with("OpAtomic") => {
                return self.atomic(opcode, pointer, self.order(scope, semantics)?, rest).map(Some);
            }
            _ => return Ok(None),
        }
        Ok(Some(Vec::new()))
    }

    fn atomic(&mut self, opcode: Opcode, pointer: Id, order: MemoryOrder, operands: &[Id]) -> Result<Scalars> {
        use Opcode as O;
        let is_texel = matches!(self.shader.type_of(pointer)?.shape, Shape::Pointer(StorageClass::Image, _));
        let order = MemoryOrder { is_texel, ..order };
        let pointer = self.pointer(pointer)?;
        let declared = pointer.target.scalar()?;
        let [unsigned, signed] = [false, true].map(|is_signed| with_sign(declared, is_signed));
        let values = operands.iter().map(|&id| self.scalar(id)).collect::<Result<Vec<_>>>()?;
        let (operation, ty, operands) = match (opcode, &values[..]) {
            _ if declared.bits() < 32 => return unsupported("an atomic on fewer than 32 bits"),
            (O::AtomicLoad, _) => return self.load(&pointer, MemoryOrder { strength: Strength::Relaxed, ..order }),
            (O::AtomicStore, _) => return self.store(&pointer, &values, order).map(|()| Vec::new()),
            (O::AtomicIIncrement, _) => (Add, unsigned, [Src::Constant(1), ZERO]),
            (O::AtomicIDecrement, _) => (Add, unsigned, [Src::Constant(unsigned.extend(u64::MAX)), ZERO]),
            (O::AtomicCompareExchange, &[_, new, expected]) => (CompareAndSwap, unsigned, [expected, new]),
            (O::AtomicISub, &[value]) => (Add, unsigned, [self.apply(Negate, signed, &[value]), ZERO]),
            (O::AtomicExchange, &[value]) => (Exchange, unsigned, [value, ZERO]),
            (O::AtomicIAdd | O::AtomicFAddEXT, &[value]) => (Add, declared, [value, ZERO]),
            (O::AtomicFMinEXT, &[value]) => (Min, declared, [value, ZERO]),
            (O::AtomicFMaxEXT, &[value]) => (Max, declared, [value, ZERO]),
            (O::AtomicSMin, &[value]) => (Min, signed, [value, ZERO]),
            (O::AtomicUMin, &[value]) => (Min, unsigned, [value, ZERO]),
            (O::AtomicSMax, &[value]) => (Max, signed, [value, ZERO]),
            (O::AtomicUMax, &[value]) => (Max, unsigned, [value, ZERO]),
            (O::AtomicAnd, &[value]) => (And, unsigned, [value, ZERO]),
            (O::AtomicOr, &[value]) => (Or, unsigned, [value, ZERO]),
            (O::AtomicXor, &[value]) => (Xor, unsigned, [value, ZERO]),
            _ => return malformed("an atomic has the wrong operands"),
        };
        let (address, to) = (self.address(&pointer.place)?, self.builder.register(ty.bits()));
        let function = LaneFunction::plain(operation, ty);
        let atomic =
            Op::Atomic(Box::new(Atomic { address, function, is_packed: false, operands, to: Some(to), order }));
        self.unless_helper(address.space, |this| this.push(atomic));
        Ok(vec![Src::Reg(to)])
    }
}
