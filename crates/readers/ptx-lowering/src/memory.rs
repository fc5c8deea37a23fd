//! Lowers loads, stores and atomics, and the instructions that convert or test addresses.

use crate::lowering::{Lowering, Result, exactly};
use crate::modifiers::Modifiers;
use warpstep_ir::*;
use warpstep_ptx::Operand;

/// Takes the modifiers that only advise the caches.
pub fn take_cache_hints(modifiers: &mut Modifiers<'_>) {
    const HINTS: &[&str] = &["ca", "cg", "cs", "cv", "lu", "wb", "wt"];
    modifiers.take_where(|name| HINTS.contains(&name) || name.starts_with("L1::") || name.starts_with("L2::"));
}

pub fn scope(modifiers: &mut Modifiers<'_>) -> MemoryScope {
    use MemoryScope::*;
    modifiers.choose(&[("cta", Block), ("cluster", Cluster), ("gpu", Device), ("sys", System)]).unwrap_or_default()
}

/// Takes the modifiers of ordering, scope and caching. `default` is the strength of an access that names none.
pub fn order(modifiers: &mut Modifiers<'_>, default: Strength) -> MemoryOrder {
    use Strength::*;
    take_cache_hints(modifiers);
    // Device registers do not exist here, so `.mmio` adds nothing to the `.relaxed` that comes with it.
    modifiers.take("mmio");
    let orders = [
        ("weak", (Weak, false)),
        ("volatile", (Volatile, false)),
        ("relaxed", (Relaxed, false)),
        ("acquire", (Relaxed, true)),
        ("release", (Release, false)),
        ("acq_rel", (Release, true)),
    ];
    let (strength, acquires) = modifiers.choose(&orders).unwrap_or((default, false));
    MemoryOrder {
        strength,
        scope: scope(modifiers),
        acquires,
        is_non_coherent: modifiers.take("nc"),
        ..MemoryOrder::default()
    }
}

pub fn elements<'a, 'b>(modifiers: &mut Modifiers<'_>, operand: &'b Operand<'a>) -> Result<&'b [Operand<'a>]> {
    let elements = operand.elements();
    let count = modifiers.choose(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1);
    if elements.len() == count { Ok(elements) } else { Err(format!("expected {count} values")) }
}

/// Takes an atomic's operation, and whether it applies to two 16-bit halves at once.
pub fn atomic_function(modifiers: &mut Modifiers<'_>) -> Result<(LaneFunction, bool)> {
    use Operation::*;
    let (ty, is_packed) = modifiers.packed_type()?;
    // Atomics on 16-bit floats must say this, and never flush.
    modifiers.take("noftz");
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
    Ok((LaneFunction::plain(operation, ty), is_packed))
}

impl<'a> Lowering<'a, '_> {
    /// A device function's parameters are on its stack.
    fn space(&self, modifiers: &mut Modifiers<'_>) -> Space {
        match modifiers.space() {
            Space::Parameter if !self.function.is_kernel => Space::Local,
            space => space,
        }
    }

    pub fn address(&mut self, modifiers: &mut Modifiers<'_>, operand: &Operand<'a>) -> Result<Address> {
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

    // In a load, a store or an atomic, a cache policy may follow the operands.

    pub fn load(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let [to, address, ..] = operands else { return Err("expected 2 operands".into()) };
        let values = elements(modifiers, to)?.iter().map(|to| self.names.destination(to)).collect::<Result<_>>()?;
        let address = self.address(modifiers, address)?;
        let ty = modifiers.ty()?;
        let order = order(modifiers, Strength::Weak);
        self.ops.push(Op::Load(Box::new(MemoryAccess { address, ty, values, order })));
        Ok(())
    }

    pub fn store(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let [address, from, ..] = operands else { return Err("expected 2 operands".into()) };
        let address = self.address(modifiers, address)?;
        let ty = modifiers.ty()?;
        let order = order(modifiers, Strength::Weak);
        let values = self.sources(elements(modifiers, from)?, ty)?;
        self.ops.push(Op::Store(Box::new(MemoryAccess { address, ty, values, order })));
        Ok(())
    }

    pub fn atomic(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>], has_result: bool) -> Result {
        let order = order(modifiers, Strength::Relaxed);
        let (function, is_packed) = atomic_function(modifiers)?;
        let (to, rest) = operands.split_at_checked(has_result.into()).ok_or("expected a destination")?;
        let [address, first, rest @ ..] = rest else { return Err("expected an address and a value".into()) };
        let address = self.address(modifiers, address)?;
        let ty = function.ty;
        let values = self.sources(elements(modifiers, first)?, ty)?;
        let second = rest.first().filter(|_| function.operation == Operation::CompareAndSwap);
        let second = second.map(|second| self.source(second, ty)).transpose()?;
        let to = if let [Operand::Vector(parts)] = to { parts } else { to };
        // Each element of a vector is an atomic of its own. A destination may be a later one's operand.
        let mut results = Vec::new();
        for (value, index) in values.iter().zip(0..) {
            let address = address.plus(index * u64::from(ty.size() << u32::from(is_packed)));
            let own = match to {
                [only] => self.names.destination(only)?,
                _ => to.first().map(|_| self.names.scratch(Type::U32)),
            };
            results.extend(own.filter(|_| to.len() > 1));
            let operands = [*value, second.unwrap_or(*value)];
            self.ops.push(Op::Atomic(Box::new(Atomic { address, function, is_packed, operands, to: own, order })));
        }
        to.iter().zip(results).try_for_each(|(to, result)| self.assign(to, Type::U32, Src::Reg(result)))
    }

    /// Lowers the forms of `mov`, `ld`, `st` and `atom` on a 128-bit register.
    pub fn access_128_bits(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        use {Operation::*, Type::*};
        let order = order(modifiers, if opcode == "atom" { Strength::Relaxed } else { Strength::Weak });
        let is_swap = opcode == "atom" && modifiers.require(&[("cas", true), ("exch", false)])?;
        let value = match (opcode, operands) {
            ("st", [address, from, ..]) => {
                let address = self.address(modifiers, address)?;
                let values = self.names.halves(from)?.map(Src::Reg).into();
                self.ops.push(Op::Store(Box::new(MemoryAccess { address, ty: U64, values, order })));
                return Ok(());
            }
            ("mov", [_, Operand::Vector(parts)]) => self.sources(exactly::<2>(parts)?, U64)?,
            ("mov", [_, from]) => self.names.halves(from)?.map(Src::Reg).into(),
            ("ld", [_, address, ..]) => {
                let address = self.address(modifiers, address)?;
                self.load_scratch(address, U64, 2, order)
            }
            ("atom", [_, address, first, rest @ ..]) => {
                let address = self.address(modifiers, address)?;
                let first = self.names.halves(first)?.map(Src::Reg);
                let second = rest.first().filter(|_| is_swap).map(|second| self.names.halves(second)).transpose()?;
                let mut old = Vec::new();
                self.repeat(Src::Constant(1), true, |this| {
                    old = this.load_scratch(address, U64, 2, order);
                    let new = second.map_or(first, |second| {
                        let equal =
                            [0, 1].map(|half| this.temporary(Compare(outcome::EQUAL), U64, &[old[half], first[half]]));
                        let both = this.temporary(And, Bool, &equal);
                        [0, 1].map(|half| this.temporary(Select, U64, &[Src::Reg(second[half]), old[half], both]))
                    });
                    this.ops.push(Op::Store(Box::new(MemoryAccess { address, ty: U64, values: new.into(), order })));
                });
                old
            }
            _ => return Err("wrong number of operands".into()),
        };
        if let Operand::Vector(parts) = &operands[0] {
            return exactly::<2>(parts)?.iter().zip(value).try_for_each(|(to, half)| self.assign(to, U64, half));
        }
        for (to, half) in self.names.halves(&operands[0])?.into_iter().zip(value) {
            self.emit(LaneFunction::plain(Move, U64), to, &[half]);
        }
        Ok(())
    }

    /// Lowers `st.bulk`, which can only write zeros.
    pub fn zero_in_bulk(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        use {Operation::*, Src::Constant, Type::*};
        modifiers.take("weak");
        let [address, size, _] = exactly(operands)?;
        let address = self.address(modifiers, address)?;
        let cursor = self.address_value(address);
        let size = self.source(size, U32)?;
        let words = self.temporary(ShiftRight, U32, &[size, Constant(3)]);
        self.repeat(words, false, |this| {
            this.store_values(Address::at(address.space, cursor), U64, vec![Constant(0)]);
            if let Src::Reg(register) = cursor {
                this.emit(LaneFunction::plain(Add, U64), register, &[cursor, Constant(8)]);
            }
        });
        Ok(())
    }

    pub fn load_scratch(&mut self, address: Address, ty: Type, count: usize, order: MemoryOrder) -> Vec<Src> {
        let values: Vec<_> = (0..count).map(|_| Some(self.names.scratch(ty))).collect();
        let loaded = values.iter().flatten().copied().map(Src::Reg).collect();
        self.ops.push(Op::Load(Box::new(MemoryAccess { address, ty, values, order })));
        loaded
    }

    pub fn store_values(&mut self, address: Address, ty: Type, values: Vec<Src>) {
        self.ops.push(Op::Store(Box::new(MemoryAccess { address, ty, values, order: MemoryOrder::default() })));
    }

    /// Computes an address within its space into a wide scratch register.
    pub fn address_value(&mut self, Address { base, offset, .. }: Address) -> Src {
        let base = match base {
            Base::Zero => Src::Constant(0),
            Base::Frame => self.read(SpecialRegister::Frame(0), Type::U64),
            Base::Narrow(index) => {
                let sum =
                    self.temporary(Operation::Add, Type::U32, &[Src::Reg(Reg::Narrow(index)), Src::Constant(offset)]);
                return self.temporary(Operation::Convert(Type::U32), Type::U64, &[sum]);
            }
            Base::Wide(index) => Src::Reg(Reg::Wide(index)),
        };
        self.temporary(Operation::Add, Type::U64, &[base, Src::Constant(offset)])
    }

    pub fn convert_address(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let operation = if modifiers.take("to") { Operation::Subtract } else { Operation::Add };
        let space = self.space(modifiers);
        let ty = modifiers.ty()?;
        let [to, from] = exactly(operands)?;
        let to = self.names.register_in(to)?;
        let from = self.source(from, ty)?;
        self.emit(
            LaneFunction::plain(operation, if ty.is_float() { Type::U64 } else { ty }),
            to,
            &[from, Src::Constant(window(space))],
        );
        Ok(())
    }

    pub fn test_space(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let [to, address] = exactly(operands)?;
        let to = self.names.register_in(to)?;
        let address = self.source(address, Type::U64)?;
        if modifiers.choose(&[("shared", ()), ("shared::cta", ())]).is_some() {
            let is_own = self.is_own_shared(address);
            self.emit(LaneFunction::plain(Operation::Move, Type::Bool), to, &[is_own]);
            return Ok(());
        }
        let constants = &self.builder.request.device.constants;
        let (start, size, wanted) = match modifiers.space() {
            Space::Constant => (constants.start, constants.end - constants.start, outcome::LESS),
            // An address is global if it is neither shared nor local. Those two windows are adjacent.
            Space::Global => (window(Space::Shared), 2 * WINDOW_SIZE, outcome::GREATER | outcome::EQUAL),
            space => (window(space), WINDOW_SIZE, outcome::LESS),
        };
        let offset = self.temporary(Operation::Subtract, Type::U64, &[address, Src::Constant(start)]);
        self.emit(LaneFunction::plain(Operation::Compare(wanted), Type::U64), to, &[offset, Src::Constant(size)]);
        Ok(())
    }
}
