//! Lowers the instructions for clusters of blocks. The top byte of a shared address says which block's memory it is in:
//! see [`SEGMENT_SHIFT`].

use crate::lowering::{Lowering, Result, exactly};
use crate::memory::order;
use crate::modifiers::Modifiers;
use warpstep_ir::Src::Constant;
use warpstep_ir::{Operation::*, Type::*, *};
use warpstep_ptx::Operand;

impl<'a> Lowering<'a, '_> {
    pub fn cluster_barrier(&mut self, modifiers: &mut Modifiers<'a>) -> Result {
        let releases = order(modifiers, Strength::Release).strength == Strength::Release;
        modifiers.take("aligned");
        let waits = modifiers.require(&[("arrive", false), ("wait", true)])?;
        self.ops.push(if waits { Op::ClusterWait } else { Op::ClusterArrive { releases } });
        Ok(())
    }

    pub fn map_to_rank(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.space();
        let ty = modifiers.require(&[("u32", U32), ("u64", U64)])?;
        let [to, address, rank] = exactly(operands)?;
        let address = self.source(address, ty)?;
        let rank = self.source(rank, U32)?;
        let segment = self.temporary(Add, U32, &[rank, Constant(1)]);
        let mapped =
            self.temporary(BitFieldInsert, ty, &[segment, address, Constant(SEGMENT_SHIFT.into()), Constant(8)]);
        self.assign(to, ty, mapped)
    }

    pub fn rank_of(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.space();
        let ty = modifiers.ty()?;
        let [to, address] = exactly(operands)?;
        let address = self.source(address, ty)?;
        let (rank, _) = self.owner_ranks(address);
        self.assign(to, U32, rank)
    }

    /// The rank of the block that a shared address belongs to, and that of this block.
    fn owner_ranks(&mut self, address: Src) -> (Src, Src) {
        let segment = self.temporary(
            BitFieldExtract,
            U32,
            &[address, Constant(SEGMENT_SHIFT.into()), Constant(RESERVED_SEGMENT.ilog2().into())],
        );
        let is_named = self.temporary(Compare(outcome::GREATER), U32, &[segment]);
        let named = self.temporary(Subtract, U32, &[segment, Constant(1)]);
        let own = self.read(SpecialRegister::ClusterRank, U32);
        (self.temporary(Select, U32, &[named, own, is_named]), own)
    }

    /// Whether a generic address is in this block's shared memory.
    pub fn is_own_shared(&mut self, address: Src) -> Src {
        let upper = self.temporary(Extract(32), U32, &[address]);
        let is_shared = self.temporary(Compare(outcome::EQUAL), U32, &[upper, Constant(window(Space::Shared) >> 32)]);
        let (rank, own) = self.owner_ranks(address);
        let is_own = self.temporary(Compare(outcome::EQUAL), U32, &[rank, own]);
        self.temporary(And, Bool, &[is_shared, is_own])
    }
}
