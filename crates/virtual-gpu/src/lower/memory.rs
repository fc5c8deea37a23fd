//! Instructions that access memory or convert addresses.

use super::{Lowering, Modifiers, Result, exactly};
use crate::ir::*;
use crate::memory::{WINDOW_SIZE, window};
use warpstep_commands::arena;
use warpstep_gpu::Space;
use warpstep_ptx::Operand;

/// Takes the modifiers of ordering, scope and caching. Tells whether the access expects other threads' writes.
fn is_ordered(modifiers: &mut Modifiers<'_>) -> bool {
    const HINTS: &[&str] = &["weak", "nc", "ca", "cs", "lu", "wb", "wt", "cta", "cluster", "gpu", "sys", "noftz"];
    modifiers.take_where(|name| HINTS.contains(&name) || name.starts_with("L1::") || name.starts_with("L2::"));
    modifiers
        .take_where(|name| ["volatile", "relaxed", "acquire", "release", "acq_rel", "mmio", "cv", "cg"].contains(&name))
}

fn elements<'a, 'b>(modifiers: &mut Modifiers<'_>, operand: &'b Operand<'a>) -> Result<&'b [Operand<'a>]> {
    let elements = if let Operand::Vector(elements) = operand { elements } else { std::slice::from_ref(operand) };
    let count = modifiers.choose(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
    if elements.len() == count { Ok(elements) } else { Err(format!("expected {count} values")) }
}

impl<'a> Lowering<'a, '_> {
    /// A device function's parameters are on its stack.
    fn space(&self, modifiers: &mut Modifiers<'_>) -> Space {
        match modifiers.space() {
            Space::Parameter if !self.function.is_kernel => Space::Local,
            space => space,
        }
    }

    fn address(&mut self, modifiers: &mut Modifiers<'_>, operand: &Operand<'a>) -> Result<Address> {
        let space = self.space(modifiers);
        let Operand::Address(inside) = operand else { return Err("expected an address".into()) };
        match inside[..] {
            [Operand::Literal(literal)] => Ok(Address { space, base: Base::Zero, offset: literal.bits(8, false) }),
            [Operand::Name(name, offset)] => match self.names.register(name) {
                Some(Reg::Narrow(register)) => Ok(Address { space, base: Base::Narrow(register), offset }),
                Some(Reg::Wide(register)) => Ok(Address { space, base: Base::Wide(register), offset }),
                _ => self.symbol(name, offset),
            },
            _ => Err("this form of address is not supported".into()),
        }
    }

    // A cache policy may follow the operands of each of these three.

    pub fn load(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let [to, address, ..] = operands else { return Err("expected 2 operands".into()) };
        let values = elements(modifiers, to)?.iter().map(|to| self.names.destination(to)).collect::<Result<_>>()?;
        let (address, ty, is_polling) = (self.address(modifiers, address)?, modifiers.ty()?, is_ordered(modifiers));
        self.ops.push(Op::Load(Box::new(Transfer { address, ty, values, is_polling })));
        Ok(())
    }

    pub fn store(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let [address, from, ..] = operands else { return Err("expected 2 operands".into()) };
        let (address, ty, is_polling) = (self.address(modifiers, address)?, modifiers.ty()?, is_ordered(modifiers));
        let values = self.sources(elements(modifiers, from)?, ty)?;
        self.ops.push(Op::Store(Box::new(Transfer { address, ty, values, is_polling })));
        Ok(())
    }

    pub fn atomic(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>], has_result: bool) -> Result {
        use Operation::*;
        is_ordered(modifiers);
        let (ty, is_packed) = modifiers.packing()?;
        if ty.size() < 2 {
            return Err("an atomic needs at least 16 bits".into());
        }
        let arithmetic = [("add", Add), ("min", Min), ("max", Max), ("exch", Exchange)];
        let bitwise = [
            ("and", And),
            ("or", Or),
            ("xor", Xor),
            ("cas", CompareAndSwap),
            ("inc", WrappingIncrement),
            ("dec", WrappingDecrement),
        ];
        let operation = match modifiers.choose(&arithmetic) {
            Some(operation) => operation,
            None => modifiers.require(if ty.is_float() { &[] } else { &bitwise })?,
        };
        let (to, rest) = operands.split_at_checked(has_result.into()).ok_or("expected a destination")?;
        let [address, first, rest @ ..] = rest else { return Err("expected an address and a value".into()) };
        let second = rest.first().filter(|_| operation == CompareAndSwap).unwrap_or(first);
        let atomic = Atomic {
            address: self.address(modifiers, address)?,
            function: Function::plain(operation, ty),
            is_packed,
            operands: [self.source(first, ty)?, self.source(second, ty)?],
            to: to.first().map(|to| self.names.destination(to)).transpose()?.flatten(),
        };
        self.ops.push(Op::Atomic(Box::new(atomic)));
        Ok(())
    }

    pub fn convert_address(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let operation = if modifiers.take("to") { Operation::Subtract } else { Operation::Add };
        let (space, ty, [to, from]) = (self.space(modifiers), modifiers.ty()?, exactly(operands)?);
        let (to, from) = (self.names.register_in(to)?, self.source(from, ty)?);
        self.emit(
            Function::plain(operation, if ty.is_float() { Type::U64 } else { ty }),
            to,
            &[from, Src::Constant(window(space))],
        );
        Ok(())
    }

    pub fn test_space(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let [to, address] = exactly(operands)?;
        let (to, address) = (self.names.register_in(to)?, self.source(address, Type::U64)?);
        let (start, size, wanted) = match modifiers.space() {
            Space::Constant => (arena::CONSTANTS.start, arena::CONSTANTS.end - arena::CONSTANTS.start, outcome::LESS),
            // Whatever is neither shared nor local; those windows are neighbours.
            Space::Global => (window(Space::Shared), 2 * WINDOW_SIZE, outcome::GREATER | outcome::EQUAL),
            space => (window(space), WINDOW_SIZE, outcome::LESS),
        };
        let offset = self.temporary(Operation::Subtract, Type::U64, &[address, Src::Constant(start)]);
        self.emit(Function::plain(Operation::Compare(wanted), Type::U64), to, &[offset, Src::Constant(size)]);
        Ok(())
    }
}
