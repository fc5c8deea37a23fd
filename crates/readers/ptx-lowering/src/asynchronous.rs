//! Lowers asynchronous copies and mbarriers to plain accesses. A copy is complete when its instruction ends.

use crate::lowering::{Lowering, Result, exactly};
use crate::memory::{atomic_function, elements, order};
use crate::modifiers::Modifiers;
use warpstep_ir::Src::Constant;
use warpstep_ir::{Operation::*, Type::*, *};
use warpstep_ptx::Operand;

const COMPLETES_BYTES: &str = "mbarrier::complete_tx::bytes";

impl<'a> Lowering<'a, '_> {
    pub fn mbarrier(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        order(modifiers, Strength::Weak);
        modifiers.take_where(|name| ["b64", "noComplete"].contains(&name));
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
            return Ok(());
        } else if modifiers.take("init") {
            let state = self.temporary(Pack(mbarrier::PENDING as u8), U64, &[value, value]);
            self.store_values(address, U64, vec![state]);
            return Ok(());
        } else if modifiers.take("test_wait") || modifiers.take("try_wait") {
            let phase = Extract(mbarrier::PHASE as u8);
            let awaited = self.temporary(if modifiers.take("parity") { Move } else { phase }, Bool, &[value]);
            let state = self.load_scratch(address, U64, 1, MemoryOrder::RELAXED);
            let current = self.temporary(phase, Bool, &state);
            self.temporary(Xor, Bool, &[awaited, current])
        } else if modifiers.take("complete_tx") {
            self.complete_bytes(address, value)
        } else {
            let drops = modifiers.choose(&[("arrive", false), ("arrive_drop", true)]);
            let expects = modifiers.take("expect_tx");
            let counts = if expects { [Constant(drops.is_some().into()), value] } else { [value, Constant(0)] };
            self.arrive(address, drops == Some(true), counts)
        };
        to.first().map_or(Ok(()), |to| self.assign(to, U64, result))
    }

    /// Returns the mbarrier's state before the arrival.
    fn arrive(&mut self, address: Address, drops: bool, operands: [Src; 2]) -> Src {
        let function = LaneFunction::plain(MbarrierArrive { drops }, U64);
        let to = self.names.scratch(U64);
        self.ops.push(Op::Atomic(Box::new(Atomic {
            address,
            function,
            is_packed: false,
            operands,
            to: Some(to),
            order: MemoryOrder::RELEASE,
        })));
        Src::Reg(to)
    }

    fn complete_bytes(&mut self, address: Address, bytes: Src) -> Src {
        let fewer = self.temporary(Negate, U32, &[bytes]);
        self.arrive(address, false, [Constant(0), fewer])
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
        self.complete_bytes(barrier, Constant(size));
        Ok(())
    }

    pub fn copy_async(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.require(&[("async", ())])?;
        if modifiers.has(&["commit_group", "wait_group", "wait_all", "prefetch"]) {
            modifiers.take_all();
            return Ok(());
        }
        if modifiers.take("mbarrier") {
            modifiers.take_where(|name| ["arrive", "b64"].contains(&name));
            let address = self.address(modifiers, &exactly::<1>(operands)?[0])?;
            // Without `.noinc`, the instruction adds one pending arrival and then makes it, which changes nothing.
            if modifiers.take("noinc") {
                self.arrive(address, false, [Constant(1), Constant(0)]);
            }
            return Ok(());
        }
        let operands = &operands[..operands.len().saturating_sub(modifiers.take("L2::cache_hint").into())];
        order(modifiers, Strength::Weak);
        let [to, from, size, rest @ ..] = operands else { return Err("expected 3 operands".into()) };
        let ends = [self.address(modifiers, to)?, self.address(modifiers, from)?];
        let size = self.source(size, U32)?;
        if modifiers.take("bulk") {
            return self.copy_in_bulk(modifiers, ends, size, rest);
        }
        let Constant(size @ (4 | 8 | 16)) = size else { return Err("the size must be 4, 8 or 16".into()) };
        let words = size as usize / 4;
        let present = match rest.first().map(|present| self.source(present, U32)).transpose()? {
            Some(ignores @ Src::Reg(Reg::Predicate(_))) => {
                self.temporary(Select, U32, &[Constant(0), Constant(size), ignores])
            }
            Some(present) => self.temporary(Min, U32, &[present, Constant(size)]),
            None => {
                let values = self.load_scratch(ends[1], U32, words, MemoryOrder::default());
                self.store_values(ends[0], U32, values);
                return Ok(());
            }
        };
        self.store_values(ends[0], U32, vec![Constant(0); words]);
        let [whole, bytes] =
            [Divide, Remainder].map(|operation| self.temporary(operation, U32, &[present, Constant(size)]));
        self.copy_pieces(ends, whole, (U32, words), |this, to, values| this.store_values(to, U32, values));
        self.copy_pieces(ends, bytes, (U8, 1), |this, to, values| this.store_values(to, U8, values));
        Ok(())
    }

    fn copy_in_bulk(
        &mut self,
        modifiers: &mut Modifiers<'a>,
        ends: [Address; 2],
        size: Src,
        rest: &[Operand<'a>],
    ) -> Result {
        let reduction = modifiers.take("reduce").then(|| atomic_function(modifiers)).transpose()?;
        let (ty, count) = reduction.map_or((U32, 4), |(function, _)| (function.ty, 1));
        let pieces = self.temporary(Divide, U32, &[size, Constant(u64::from(ty.size()) * count as u64)]);
        self.copy_pieces(ends, pieces, (ty, count), |this, address, values| match reduction {
            Some((function, _)) => {
                let atomic = Atomic {
                    address,
                    function,
                    is_packed: false,
                    operands: [values[0]; 2],
                    to: None,
                    order: MemoryOrder::RELAXED,
                };
                this.ops.push(Op::Atomic(Box::new(atomic)));
            }
            None => this.store_values(address, ty, values),
        });
        if modifiers.require(&[(COMPLETES_BYTES, true), ("bulk_group", false)])? {
            let barrier = self.address(modifiers, rest.first().ok_or("expected a barrier")?)?;
            self.complete_bytes(Address { space: Space::Shared, ..barrier }, size);
        }
        Ok(())
    }

    /// Loads adjacent pieces from the second address, and calls `put` to write each one to the first.
    fn copy_pieces(
        &mut self,
        ends: [Address; 2],
        pieces: Src,
        (ty, count): (Type, usize),
        put: impl FnOnce(&mut Self, Address, Vec<Src>),
    ) {
        let cursors = ends.map(|end| self.address_value(end));
        self.repeat(pieces, false, |this| {
            let values = this.load_scratch(Address::at(ends[1].space, cursors[1]), ty, count, MemoryOrder::default());
            put(this, Address::at(ends[0].space, cursors[0]), values);
            for cursor in cursors {
                let Src::Reg(register) = cursor else { continue };
                this.emit(
                    LaneFunction::plain(Add, U64),
                    register,
                    &[cursor, Constant(u64::from(ty.size()) * count as u64)],
                );
            }
        });
    }
}
