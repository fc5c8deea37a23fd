//! Lowers the operations of subgroups. A subgroup has the driver's size, so a warp may hold several.

use crate::emit::{ZERO, float, with_sign};
use crate::function::{Lowering, Scalars, unknown_instruction};
use warpstep_ir::Operation::{self, *};
use warpstep_ir::Src::Constant;
use warpstep_ir::Type::{self, Bool, U32, U64};
use warpstep_ir::outcome::{EQUAL, GREATER, LESS};
use warpstep_ir::{Collective, CollectiveKind, Op, Shuffle, SpecialRegister, Src, VoteKind};
use warpstep_spirv::{Id, Instruction, Opcode, Result, unsupported};

/// These are SPIR-V's group operations, after the plain reduction.
const INCLUSIVE_SCAN: u32 = 1;
const EXCLUSIVE_SCAN: u32 = 2;
const CLUSTERED: u32 = 3;

/// The thread's subgroup, as a part of its warp.
#[derive(Clone, Copy)]
pub struct Subgroup {
    size: u64,
    first_lane: Src,
    own_lane: Src,
    /// The warp's lanes that are active in this subgroup.
    members: Src,
}

/// Returns the operation of an arithmetic instruction, its type, and the value that changes nothing.
fn reduction(opcode: Opcode, ty: Type) -> Option<(Operation, Type, Src)> {
    use Opcode::*;
    let [unsigned, signed] = [false, true].map(|is_signed| with_sign(ty, is_signed));
    let ones = unsigned.extend(u64::MAX);
    Some(match opcode {
        GroupNonUniformIAdd | GroupNonUniformFAdd => (Add, ty, ZERO),
        GroupNonUniformIMul => (Multiply, ty, Src::Constant(1)),
        GroupNonUniformFMul => (Multiply, ty, float(ty, 1.0)),
        GroupNonUniformUMin => (Min, unsigned, Src::Constant(ones)),
        GroupNonUniformSMin => (Min, signed, Src::Constant(ones >> 1)),
        GroupNonUniformFMin => (Min, ty, float(ty, f64::INFINITY)),
        GroupNonUniformUMax => (Max, unsigned, ZERO),
        GroupNonUniformSMax => (Max, signed, Src::Constant(ones ^ ones >> 1)),
        GroupNonUniformFMax => (Max, ty, float(ty, f64::NEG_INFINITY)),
        GroupNonUniformBitwiseAnd | GroupNonUniformLogicalAnd => (And, unsigned, Src::Constant(ones)),
        GroupNonUniformBitwiseOr | GroupNonUniformLogicalOr => (Or, unsigned, ZERO),
        GroupNonUniformBitwiseXor | GroupNonUniformLogicalXor => (Xor, unsigned, ZERO),
        _ => return None,
    })
}

impl Lowering<'_, '_> {
    pub fn own_subgroup(&mut self) -> Result<Subgroup> {
        let size = u64::from(self.shader.settings.subgroup_size);
        if !size.is_power_of_two() || size > 32 {
            return unsupported(format!("subgroups of {size} invocations"));
        }
        let own_lane = self.special(SpecialRegister::Lane);
        let first_lane = self.apply(And, U32, &[own_lane, Constant(32 - size)]);
        let lanes = self.apply(ShiftLeft, U32, &[Constant((1 << size) - 1), first_lane]);
        let active = self.special(SpecialRegister::Active);
        Ok(Subgroup { size, first_lane, own_lane, members: self.apply(And, U32, &[lanes, active]) })
    }

    /// Turns a bit for each lane of the warp into one for each invocation of the subgroup.
    pub fn subgroup_bits(&mut self, subgroup: Subgroup, lanes: Src) -> Src {
        let shifted = self.apply(ShiftRight, U32, &[lanes, subgroup.first_lane]);
        self.apply(And, U32, &[shifted, Constant((1 << subgroup.size) - 1)])
    }

    pub fn collective(
        &mut self,
        subgroup: Subgroup,
        kind: CollectiveKind,
        from: [Src; 3],
        result: Option<Type>,
    ) -> Src {
        let to = result.map(|ty| self.builder.register(ty.bits()));
        self.push(Op::Collective(Box::new(Collective { kind, members: subgroup.members, from, to: [to, None] })));
        to.map_or(ZERO, Src::Reg)
    }

    fn vote(&mut self, subgroup: Subgroup, kind: VoteKind, condition: Src) -> Src {
        let ty = if kind == VoteKind::Ballot { U32 } else { Bool };
        self.collective(subgroup, CollectiveKind::Vote(kind), [condition, ZERO, ZERO], Some(ty))
    }

    fn has_bit(&mut self, bits: Src, position: Src) -> Src {
        let shifted = self.apply(ShiftRight, U32, &[bits, position]);
        let bit = self.apply(And, U32, &[shifted, Constant(1)]);
        self.apply(Compare(GREATER), U32, &[bit, ZERO])
    }

    /// Reads a value from a lane of the warp. From one that is no member, the result is undefined, so the thread's own serves.
    fn read_lane(&mut self, subgroup: Subgroup, ty: Type, value: Src, lane: Src) -> Src {
        let is_member = self.has_bit(subgroup.members, lane);
        let lane = self.select(U32, is_member, lane, subgroup.own_lane);
        let words = match ty.bits() {
            1 => vec![self.select(U32, value, Constant(1), ZERO)],
            64 => self.regroup(U64, U32, &[value]),
            _ => vec![value],
        };
        let shuffle = CollectiveKind::Shuffle(Shuffle::Index);
        let read = |word| self.collective(subgroup, shuffle, [word, lane, Constant(31)], Some(U32));
        let words: Vec<_> = words.into_iter().map(read).collect();
        match ty.bits() {
            1 => self.has_bit(words[0], ZERO),
            64 => self.regroup(U32, U64, &words)[0],
            _ => words[0],
        }
    }

    fn read_all_from(&mut self, subgroup: Subgroup, value: Id, lane: Src) -> Result<Scalars> {
        let ty = self.shader.type_of(value)?.scalar()?;
        self.componentwise(&[value], |this, [value, ..]| Ok(this.read_lane(subgroup, ty, value, lane)))
    }

    /// The first operand of each instruction is its scope, which in Vulkan is always the subgroup.
    pub fn subgroup(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Scalars> {
        use Opcode as O;
        let subgroup = self.own_subgroup()?;
        let Subgroup { first_lane, own_lane, members, size } = subgroup;
        let ballot = |this: &mut Self, id| {
            let bits = this.scalars(id)?.first().copied().unwrap_or(ZERO);
            Ok(this.apply(And, U32, &[bits, Constant((1 << size) - 1)]))
        };
        let single = match (opcode, instruction.rest(1)) {
            (O::GroupNonUniformElect, _) => {
                let leader = self.lowest_bit(members);
                self.apply(Compare(EQUAL), U32, &[leader, own_lane])
            }
            (O::GroupNonUniformAll | O::GroupNonUniformAny, &[condition]) => {
                let condition = self.scalar(condition)?;
                self.vote(
                    subgroup,
                    if opcode == O::GroupNonUniformAll { VoteKind::All } else { VoteKind::Any },
                    condition,
                )
            }
            (O::GroupNonUniformAllEqual, &[value]) => self.all_equal(subgroup, value)?,
            (O::GroupNonUniformBallot, &[condition]) => {
                let condition = self.scalar(condition)?;
                let lanes = self.vote(subgroup, VoteKind::Ballot, condition);
                return Ok(vec![self.subgroup_bits(subgroup, lanes), ZERO, ZERO, ZERO]);
            }
            (O::GroupNonUniformInverseBallot | O::GroupNonUniformBallotBitExtract, &[value, ref index @ ..]) => {
                let own = self.apply(Subtract, U32, &[own_lane, first_lane]);
                let (bits, position) = (ballot(self, value)?, index.first().map_or(Ok(own), |&id| self.scalar(id))?);
                self.has_bit(bits, position)
            }
            (O::GroupNonUniformBallotBitCount, &[operation, value]) => {
                let lanes = self.special(SpecialRegister::LaneMask(counted(operation)));
                let (bits, wanted) = (ballot(self, value)?, self.subgroup_bits(subgroup, lanes));
                let kept = self.apply(And, U32, &[bits, wanted]);
                self.apply(CountOnes, U32, &[kept])
            }
            (O::GroupNonUniformBallotFindLSB, &[value]) => ballot(self, value).map(|bits| self.lowest_bit(bits))?,
            (O::GroupNonUniformBallotFindMSB, &[value]) => {
                ballot(self, value).map(|bits| self.apply(FindTopBit { as_shift: false }, U32, &[bits]))?
            }
            (O::GroupNonUniformBroadcastFirst, &[value]) => {
                let leader = self.lowest_bit(members);
                return self.read_all_from(subgroup, value, leader);
            }
            (_, &[operation, value, ref cluster @ ..]) if reduction(opcode, U32).is_some() => {
                let width = cluster.first().map_or(Ok(size), |&id| self.shader.scalar_constant(id))?;
                return self.scan(subgroup, opcode, operation, value, width.clamp(1, size));
            }
            (_, &[value, operand]) => {
                let lane = self.scalar(operand).and_then(|operand| self.source_lane(subgroup, opcode, operand))?;
                return self.read_all_from(subgroup, value, lane);
            }
            _ => return unknown_instruction(),
        };
        Ok(vec![single])
    }

    fn source_lane(
        &mut self,
        Subgroup { first_lane, own_lane, .. }: Subgroup,
        opcode: Opcode,
        operand: Src,
    ) -> Result<Src> {
        use Opcode as O;
        let (operation, operands) = match (opcode, operand) {
            (O::GroupNonUniformBroadcast | O::GroupNonUniformShuffle, _) => (Add, [first_lane, operand]),
            (O::GroupNonUniformShuffleXor, _) => (Xor, [own_lane, operand]),
            (O::GroupNonUniformShuffleUp, _) => (Subtract, [own_lane, operand]),
            (O::GroupNonUniformShuffleDown, _) => (Add, [own_lane, operand]),
            (O::GroupNonUniformQuadSwap, Constant(direction @ 0..3)) => (Xor, [own_lane, Constant(direction + 1)]),
            (O::GroupNonUniformQuadBroadcast, _) => (Add, [self.apply(And, U32, &[own_lane, Constant(28)]), operand]),
            _ => return unknown_instruction(),
        };
        Ok(self.apply(operation, U32, &operands))
    }

    fn all_equal(&mut self, subgroup: Subgroup, value: Id) -> Result<Src> {
        let (ty, leader) = (self.shader.type_of(value)?.scalar()?, self.lowest_bit(subgroup.members));
        let matches = self.componentwise(&[value], |this, [own, ..]| {
            if ty == Bool {
                return Ok(this.vote(subgroup, VoteKind::Uniform, own));
            }
            let first = this.read_lane(subgroup, ty, own, leader);
            Ok(this.apply(Compare(EQUAL), ty, &[own, first]))
        })?;
        let is_equal = self.fold(And, Bool, &matches);
        Ok(self.vote(subgroup, VoteKind::All, is_equal))
    }

    /// Combines the values of each `width` lanes, in their order.
    fn scan(&mut self, subgroup: Subgroup, opcode: Opcode, kind: u32, value: Id, width: u64) -> Result<Scalars> {
        let known = reduction(opcode, self.shader.type_of(value)?.scalar()?).filter(|_| kind <= CLUSTERED);
        let Some((operation, ty, identity)) = known else { return unsupported(format!("the group operation {kind}")) };
        let lanes = self.special(SpecialRegister::LaneMask(counted(kind)));
        let included = self.apply(And, U32, &[lanes, subgroup.members]);
        let first = self.apply(And, U32, &[subgroup.own_lane, Constant(32 - width)]);
        self.componentwise(&[value], |this, [own, ..]| {
            Ok((0..width).fold(identity, |total, index| {
                let lane = this.apply(Add, U32, &[first, Constant(index)]);
                let (other, is_included) = (this.read_lane(subgroup, ty, own, lane), this.has_bit(included, lane));
                let combined = this.apply(operation, ty, &[total, other]);
                this.select(ty, is_included, combined, total)
            }))
        })
    }
}

/// How the lanes that a group operation takes in compare with the thread's own.
fn counted(operation: u32) -> u8 {
    match operation {
        INCLUSIVE_SCAN => LESS | EQUAL,
        EXCLUSIVE_SCAN => LESS,
        _ => LESS | EQUAL | GREATER,
    }
}
