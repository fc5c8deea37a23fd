//! Computes the built-in variables from the thread's coordinates.

use crate::emit::ZERO;
use crate::function::{Lowering, Scalars};
use warpstep_ir::Operation::*;
use warpstep_ir::Src::Constant;
use warpstep_ir::Type::U32;
use warpstep_ir::{SpecialRegister, Src, outcome};
use warpstep_spirv::{BuiltIn, Result, unsupported};

impl Lowering<'_, '_> {
    pub fn builtin(&mut self, which: BuiltIn) -> Result<Scalars> {
        let extent = self.shader.workgroup.map(u64::from);
        let size = u64::from(self.shader.settings.subgroup_size.max(1));
        let mut vector = |register: fn(usize) -> SpecialRegister| [0, 1, 2].map(|axis| self.special(register(axis)));
        Ok(match which {
            BuiltIn::LocalInvocationId => vector(SpecialRegister::Thread).into(),
            BuiltIn::WorkgroupId => vector(SpecialRegister::Block).into(),
            BuiltIn::NumWorkgroups => vector(SpecialRegister::GridExtent).into(),
            BuiltIn::GlobalInvocationId => {
                let (block, thread) = (vector(SpecialRegister::Block), vector(SpecialRegister::Thread));
                let global = |axis| self.apply(MultiplyAdd, U32, &[block[axis], Constant(extent[axis]), thread[axis]]);
                (0..3).map(global).collect()
            }
            BuiltIn::LocalInvocationIndex => vec![self.local_index()],
            BuiltIn::SubgroupSize => vec![Constant(size)],
            BuiltIn::NumSubgroups => vec![Constant(extent.into_iter().fold(1, u64::saturating_mul).div_ceil(size))],
            BuiltIn::SubgroupId | BuiltIn::SubgroupLocalInvocationId => {
                let index = self.local_index();
                let operation = if which == BuiltIn::SubgroupId { Divide } else { Remainder };
                vec![self.apply(operation, U32, &[index, Constant(size)])]
            }
            BuiltIn::SubgroupEqMask => self.subgroup_mask(outcome::EQUAL)?,
            BuiltIn::SubgroupGeMask => self.subgroup_mask(outcome::GREATER | outcome::EQUAL)?,
            BuiltIn::SubgroupGtMask => self.subgroup_mask(outcome::GREATER)?,
            BuiltIn::SubgroupLeMask => self.subgroup_mask(outcome::LESS | outcome::EQUAL)?,
            BuiltIn::SubgroupLtMask => self.subgroup_mask(outcome::LESS)?,
            _ => return unsupported(format!("the built-in variable {which:?}")),
        })
    }

    pub fn local_index(&mut self) -> Src {
        let [width, height, _] = self.shader.workgroup.map(|extent| Constant(extent.into()));
        let [x, y, z] = [0, 1, 2].map(|axis| self.special(SpecialRegister::Thread(axis)));
        let row = self.apply(MultiplyAdd, U32, &[z, height, y]);
        self.apply(MultiplyAdd, U32, &[row, width, x])
    }

    fn subgroup_mask(&mut self, outcomes: u8) -> Result<Scalars> {
        let subgroup = self.own_subgroup()?;
        let lanes = self.special(SpecialRegister::LaneMask(outcomes));
        Ok(vec![self.subgroup_bits(subgroup, lanes), ZERO, ZERO, ZERO])
    }
}
