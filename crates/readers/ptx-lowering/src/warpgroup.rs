//! Lowers `wgmma`, the products that four warps compute together. Each warp's part is a product with 16 rows.

use crate::lowering::{Lowering, Result};
use crate::matrix::{ELEMENTS, fragment, layout, register_type, shape};
use crate::modifiers::Modifiers;
use warpstep_ir::*;
use warpstep_ptx::Operand;

impl<'a> Lowering<'a, '_> {
    pub fn warpgroup_instruction(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.take_where(|name| ["sync", "aligned"].contains(&name));
        // The manual does not promise that the warps wait for each other, but they do, and CuTe's tutorial relies on it.
        if modifiers.take("fence") {
            let id = self.read(SpecialRegister::WarpgroupBarrier, Type::U32);
            let threads = Some(Src::Constant(u64::from(WARPGROUP_WARPS) * 32));
            self.ops.push(Op::Barrier(Barrier { id, threads, waits: true, is_aligned: true, reduction: None }.into()));
            return Ok(());
        }
        self.sync_whole_warp();
        if self.commit_or_wait(AsyncGroup::Product, modifiers, operands)? {
            return Ok(());
        }
        modifiers.require(&[("mma_async", ())])?;
        let product = self.warpgroup_product(modifiers, operands)?;
        self.ops.push(Op::MatrixProduct(product.into()));
        Ok(())
    }

    fn warpgroup_product(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result<MatrixProduct> {
        modifiers.take_where(|name| ["and", "popc"].contains(&name));
        let [64, n @ 8..=256, k] = shape(modifiers)? else { return Err("there is no such shape".into()) };
        let result = modifiers.require(ELEMENTS)?;
        let a_type = modifiers.require(ELEMENTS)?;
        let b_type = modifiers.require(ELEMENTS)?;
        let [to, a, b, rest @ ..] = operands else { return Err("expected a destination and two factors".into()) };
        let (sparsity, rest) = self.sparsity(modifiers.take("sp"), rest)?;
        let a_columns = k >> usize::from(sparsity.is_some());
        if a_columns * a_type.bits() != 256 || a_type.bits() != b_type.bits() || n % 8 != 0 {
            return Err("there is no such shape".into());
        }
        let (accumulates, options) = rest.split_first().ok_or("expected scale-d")?;
        let options: Vec<u32> = options.iter().map(|option| self.immediate(option)).collect::<Result<_>>()?;
        let is_a_shared = !matches!(a, Operand::Vector(_));
        let (negates, transposes) = match options[..] {
            [] => (false, [0, 0]),
            [a_scale, b_scale] => (a_scale != b_scale, [0, 0]),
            [a_scale, b_scale, b] if !is_a_shared && a_type.bits() == 16 => (a_scale != b_scale, [0, b]),
            [a_scale, b_scale, a, b] if a_type.bits() == 16 => (a_scale != b_scale, [a, b]),
            _ => return Err("wrong number of operands".into()),
        };
        let mut shared = |operand, transposes: u32| -> Result<_> {
            Ok(SharedMatrix { descriptor: self.source(operand, Type::U64)?, is_transposed: transposes != 0 })
        };
        let warpgroup = WarpgroupOperands {
            a: is_a_shared.then(|| shared(a, transposes[0])).transpose()?,
            b: shared(b, transposes[1])?,
            accumulates: self.source(accumulates, Type::Bool)?,
            negates,
        };
        let a_registers = if is_a_shared { &[] } else { fragment([16, n, a_columns], 0, a_type, a)?.1 };
        let (result, to) = fragment([16, n, k], 2, result, to)?;
        Ok(MatrixProduct {
            from: [
                (layout([16, n, a_columns], 0, a_type), self.sources(a_registers, Type::U32)?),
                (layout([16, n, k], 1, b_type), Vec::new()),
                (result, self.sources(to, register_type(result.element))?),
            ],
            result,
            to: to.iter().map(|to| self.names.register_in(to)).collect::<Result<_>>()?,
            is_xor: false,
            saturates: modifiers.take("satfinite"),
            sparsity,
            warpgroup: Some(warpgroup),
        })
    }
}
