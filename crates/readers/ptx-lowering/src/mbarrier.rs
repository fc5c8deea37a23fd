//! Lowers mbarriers to atomics on their state, and the stores that signal one.

use crate::lowering::{Lowering, Result, exactly};
use crate::memory::{elements, order};
use crate::modifiers::Modifiers;
use warpstep_ir::Src::Constant;
use warpstep_ir::{Operation::*, Type::*, *};
use warpstep_ptx::Operand;

pub const COMPLETES_BYTES: &str = "mbarrier::complete_tx::bytes";

impl<'a> Lowering<'a, '_> {
    pub fn mbarrier(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let is_relaxed = modifiers.has(&["relaxed"]);
        order(modifiers, Strength::Weak);
        modifiers.take("b64");
        // Hardware does not check the promise of `.noComplete`, that the arrival is not the last of its phase.
        modifiers.take("noComplete");
        if modifiers.take("pending_count") {
            let [to, state] = exactly(operands)?;
            let field =
                [self.source(state, U64)?, Constant(mbarrier::PENDING.into()), Constant(mbarrier::COUNT_BITS.into())];
            let pending = self.temporary(BitFieldExtract, U64, &field);
            return self.assign(to, U32, pending);
        }
        let (to, rest) = operands.split_at((!matches!(operands.first(), None | Some(Operand::Address(_)))).into());
        let (address, rest) = rest.split_first().ok_or("expected an address")?;
        let address = self.address(modifiers, address)?;
        let value = rest.first().map_or(Ok(Constant(1)), |value| self.source(value, U64))?;
        let result = if modifiers.take("inval") {
            // An mbarrier that expects no arrivals refuses any.
            self.store_values(address, U64, vec![Constant(0)]);
            return Ok(());
        } else if modifiers.take("init") {
            let state = self.temporary(Pack(mbarrier::PENDING as u8), U64, &[value, value]);
            self.store_values(address, U64, vec![state]);
            return Ok(());
        } else if modifiers.take("test_wait") || modifiers.take("try_wait") {
            let phase = Extract(mbarrier::PHASE as u8);
            let awaited = self.temporary(if modifiers.take("parity") { Move } else { phase }, Bool, &[value]);
            let state =
                self.load_scratch(address, U64, 1, MemoryOrder { acquires: !is_relaxed, ..MemoryOrder::relaxed() });
            let current = self.temporary(phase, Bool, &state);
            let has_passed = self.temporary(Xor, Bool, &[awaited, current]);
            self.ops.push(Op::AwaitMbarrier(address, has_passed));
            has_passed
        } else if modifiers.take("complete_tx") {
            self.complete_bytes(address, value, Strength::Relaxed)
        } else {
            let drops = modifiers.choose(&[("arrive", false), ("arrive_drop", true)]);
            let expects = modifiers.take("expect_tx");
            let counts = if expects { [Constant(drops.is_some().into()), value] } else { [value, Constant(0)] };
            let strength = if is_relaxed || drops.is_none() { Strength::Relaxed } else { Strength::Release };
            self.arrive(address, drops == Some(true), counts, strength)
        };
        to.first().map_or(Ok(()), |to| self.assign(to, U64, result))
    }

    /// Returns the mbarrier's state before the arrival.
    pub fn arrive(&mut self, address: Address, drops: bool, operands: [Src; 2], strength: Strength) -> Src {
        let function = LaneFunction::plain(MbarrierArrive { drops }, U64);
        let to = self.names.scratch(U64);
        self.ops.push(Op::Atomic(Box::new(Atomic {
            address,
            function,
            is_packed: false,
            operands,
            to: Some(to),
            order: MemoryOrder { strength, ..MemoryOrder::default() },
        })));
        Src::Reg(to)
    }

    fn complete_bytes(&mut self, address: Address, bytes: Src, strength: Strength) -> Src {
        let fewer = self.temporary(Negate, U32, &[bytes]);
        self.arrive(address, false, [Constant(0), fewer], strength)
    }

    /// Lowers `st.async` and `red.async`.
    pub fn store_async(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        operands: &[Operand<'a>],
        is_reduction: bool,
    ) -> Result {
        modifiers.require(&[(COMPLETES_BYTES, ())])?;
        let [_, values, barrier] = exactly(operands)?;
        let mut lookahead = modifiers.clone();
        let barrier = self.address(&mut lookahead, barrier)?;
        let size = elements(&mut lookahead, values)?.len() as u64 * u64::from(lookahead.ty()?.size());
        if is_reduction {
            self.atomic(modifiers, &operands[..2], false)
        } else {
            self.store(modifiers, &operands[..2])
        }?;
        self.complete_bytes(barrier, Constant(size), Strength::Release);
        Ok(())
    }
}
