//! Finds the loads that may fetch a whole word for an atomic on one or two of its bytes. See [`Op::needed_bytes`].

use rustc_hash::FxHashMap;
use warpstep_ir::{Compute, Instr, Op, Operation, Reg, Src, Strength};

/// What a register holds while code computes the address of the aligned word around a small value.
#[derive(Clone, Copy, PartialEq)]
enum AddressPart {
    /// The value's offset within its word.
    Remainder,
    /// An address that has been rounded down, or a term that rounds one down.
    Rounded,
}

fn address_part_of(compute: &Compute, known: &FxHashMap<Reg, AddressPart>) -> Option<AddressPart> {
    let of = |index: usize| if let Src::Reg(from) = compute.from[index] { known.get(&from).copied() } else { None };
    match (compute.function.operation, compute.from[1]) {
        (Operation::And, Src::Constant(2 | 3)) => Some(AddressPart::Remainder),
        (Operation::And, Src::Constant(mask)) if matches!(!(mask as u32), 2 | 3) => Some(AddressPart::Rounded),
        (Operation::Move | Operation::Convert(_), _) | (Operation::Multiply, Src::Constant(1)) => of(0),
        (Operation::Negate, _) if of(0) == Some(AddressPart::Remainder) => Some(AddressPart::Rounded),
        (Operation::Subtract, _) if of(1) == Some(AddressPart::Remainder) => Some(AddressPart::Rounded),
        (Operation::Add | Operation::Subtract, _) => {
            of(0).into_iter().chain(of(1)).find(|&own| own == AddressPart::Rounded)
        }
        _ => None,
    }
}

/// Marks, in one function, every small atomic load, and the plain loads that begin a compare-and-swap loop.
pub fn mark_loads(code: &mut [Instr]) {
    let swapped_address = |instr: &Instr| match &instr.op {
        Op::Atomic(atomic) if atomic.swaps_word() => Some(atomic.address),
        _ => None,
    };
    let swapped: Vec<_> = code.iter().filter_map(swapped_address).collect();
    // In unoptimised code, `atomicCAS` is a function of its own.
    let may_swap = !swapped.is_empty() || code.iter().any(|instr| matches!(instr.op, Op::Call(_)));
    let mut address_parts = FxHashMap::default();
    for instr in code {
        if let Op::Load(load) = &mut instr.op
            && load.values.len() == 1
        {
            let is_rounded =
                load.address.register().is_some_and(|base| address_parts.get(&base) == Some(&AddressPart::Rounded));
            let may_be_widened = match load.ty.size() {
                2 | 4 if load.order.strength >= Strength::Relaxed => true,
                4 => (is_rounded && may_swap) || swapped.contains(&load.address),
                _ => false,
            };
            load.order.may_be_widened = may_be_widened;
        }
        let part = if let Op::Compute(compute) = &instr.op { address_part_of(compute, &address_parts) } else { None };
        instr.op.destinations(|to| {
            match part {
                Some(part) => address_parts.insert(to, part),
                None => address_parts.remove(&to),
            };
        });
    }
}
