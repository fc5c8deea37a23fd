//! Recognises the patterns in a kernel's code that show what the source meant: local arrays, copies of structures, waits
//! for a counter, and atomics on part of a word.

use crate::checks::{ByStorage, Storage};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use warpstep_interpreter::{Registers, evaluate};
use warpstep_ir::{
    Address, Compute, FRAME_REGISTER, Fence, Instr, Op, Operation, Program, Reg, Routine, Src, Strength,
};

/// The loads that copy one structure lie within this many operations of each other.
const STRUCT_COPY_WINDOW: usize = 24;
/// The comparison of a counter lies within this many operations of its load.
const COUNTER_WAIT_WINDOW: usize = 8;

/// The keys are indexes of operations.
pub struct Idioms {
    /// The operations that take the address of a local array, each with the array's bytes within the frame.
    pub local_arrays: FxHashMap<u32, Range<u32>>,
    /// The operations that may round the address of an 8- or 16-bit atomic down to that of the word around it.
    pub address_roundings: FxHashSet<u32>,
    /// The volatile and atomic reads whose value is used only in one comparison.
    pub counter_waits: FxHashMap<u32, CounterWait>,
    /// The volatile loads whose value only goes into a store, as in `*p = *p + 1`. They wait for nothing.
    pub blind_updates: FxHashSet<u32>,
    /// Whether threads can synchronise in any other way than by a barrier of the whole block.
    pub has_partial_sync: bool,
    /// Whether the kernel may let the next one in its stream start early.
    pub launches_dependents: bool,
    /// Which kinds of memory some fence or barrier of a shader is not for.
    pub is_left_out_by_a_fence: ByStorage<bool>,
}

/// The comparison in a loop such as `while (*counter < target);`.
pub struct CounterWait {
    counter: Reg,
    comparison: Compute,
}

impl CounterWait {
    /// What the comparison would give in a lane if the counter had this value.
    pub fn outcome(&self, value: u64, registers: &Registers<'_>, lane: usize) -> u64 {
        let operand = |source| if source == Src::Reg(self.counter) { value } else { registers.get(source, lane) };
        evaluate(self.comparison.function, self.comparison.from.map(operand))
    }
}

impl Idioms {
    pub fn find(program: &Program) -> Idioms {
        let mut local_arrays: FxHashMap<_, _> =
            program.routines.iter().flat_map(|routine| local_arrays(program, routine)).collect();
        let routines = program.routines.iter().zip(program.routine_ranges());
        local_arrays.extend(routines.flat_map(|(routine, code)| shader_variables(program, routine, code)));
        // The GPU itself checks the bounds of an array that is the whole stack.
        local_arrays
            .retain(|_, bytes| bytes.len() as u32 != program.routines[0].size.stack || program.routines.len() > 1);
        let indexes = 0..program.code.len() as u32;
        Idioms {
            local_arrays,
            address_roundings: address_roundings(&program.code),
            blind_updates: indexes.clone().filter(|&at| is_blind_update(program, at)).collect(),
            counter_waits: indexes.filter_map(|at| Some((at, counter_wait(program, at)?))).collect(),
            launches_dependents: program.code.iter().any(|instr| instr.op == Op::LaunchDependents),
            is_left_out_by_a_fence: std::array::from_fn(|kind| {
                program.code.iter().filter_map(|instr| Storage::named_by(&instr.op)).any(|named| !named[kind])
            }),
            has_partial_sync: program.code.iter().any(|instr| is_partial_sync(&instr.op)),
        }
    }
}

/// Each variable of a shader has a slot, and its address is taken by adding that slot's offset to the frame's.
fn shader_variables(program: &Program, routine: &Routine, code: Range<usize>) -> Vec<(u32, Range<u32>)> {
    let Some(&frame) = routine.registers.get(FRAME_REGISTER) else { return Vec::new() };
    let variable = |at: usize| {
        let Op::Compute(compute) = &program.code[at].op else { return None };
        let [Src::Reg(base), Src::Constant(offset), ..] = compute.from else { return None };
        let slot = (base == frame).then(|| routine.locals.iter().find(|slot| u64::from(slot.offset) == offset))??;
        Some((at as u32, slot.offset..slot.offset + slot.size))
    };
    code.filter_map(variable).collect()
}

/// nvcc keeps all of a function's local arrays in one variable, and takes each one's address by adding to `%SP` or `%SPL`.
fn local_arrays(program: &Program, routine: &Routine) -> Vec<(u32, Range<u32>)> {
    let [variable] = routine.locals[..] else { return Vec::new() };
    let bases = ["%SP", "%SPL"].map(|name| routine.registers.get(name).copied());
    let array_start = |&at: &u32| match &program.code[at as usize].op {
        Op::Compute(compute) if compute.function.operation == Operation::Add => match compute.from {
            [Src::Reg(base), Src::Constant(offset), ..]
                if bases.contains(&Some(base)) && offset < variable.size.into() =>
            {
                Some((at, offset as u32))
            }
            _ => None,
        },
        _ => None,
    };
    let starts: Vec<_> = routine.starts.iter().filter_map(array_start).collect();
    let end_of = |start: u32| {
        starts.iter().map(|&(_, other)| other).filter(|&other| other > start).min().unwrap_or(variable.size)
    };
    starts.iter().map(|&(at, start)| (at, variable.offset + start..variable.offset + end_of(start))).collect()
}

/// Tracking rounded addresses is slow, so this finds none unless the kernel has both a load of the word around a small
/// atomic and a small store that could race with it.
fn address_roundings(code: &[Instr]) -> FxHashSet<u32> {
    let is_widened_load = |instr: &Instr| matches!(&instr.op, Op::Load(load) if load.order.may_be_widened);
    let is_small_store = |instr: &Instr| matches!(&instr.op, Op::Store(store) if store.ty.size() < 4);
    if !code.iter().any(is_widened_load) || !code.iter().any(is_small_store) {
        return FxHashSet::default();
    }
    let rounds = |instr: &Instr| {
        matches!(&instr.op, Op::Compute(compute) if compute.function.operation == Operation::And
            && matches!(compute.from[1], Src::Constant(mask) if matches!(!mask, 1 | 3)))
    };
    code.iter().zip(0..).filter(|(instr, _)| rounds(instr)).map(|(_, at)| at).collect()
}

fn counter_wait(program: &Program, at: u32) -> Option<CounterWait> {
    let counter = match &program.code[at as usize].op {
        Op::Load(load) if load.order.is_strong() && load.values.len() == 1 && load.ty.size() == 4 => load.values[0]?,
        Op::Atomic(atomic) if atomic.function.ty.size() == 4 => atomic.to?,
        _ => return None,
    };
    // The comparison's other operands must have their values by the time of the read.
    let mut assigned = Vec::new();
    for instr in program.code[at as usize + 1..].iter().take(COUNTER_WAIT_WINDOW) {
        match &instr.op {
            Op::Compute(compute) if compute.from.contains(&Src::Reg(counter)) => {
                let is_wait = matches!(compute.function.operation, Operation::Compare(_))
                    && !compute.from.iter().any(|source| assigned.contains(source))
                    && only_reader(program, at, counter).is_some();
                return is_wait.then(|| CounterWait { counter, comparison: Compute::clone(compute) });
            }
            Op::Compute(_) | Op::Fence(_) | Op::Waypoint(_) | Op::Nop => {
                instr.op.destinations(|to| assigned.push(Src::Reg(to)));
            }
            _ => return None,
        }
    }
    None
}

fn is_blind_update(program: &Program, at: u32) -> bool {
    let Op::Load(load) = &program.code[at as usize].op else { return false };
    let (&[Some(loaded)], Strength::Volatile, false) = (&load.values[..], load.order.strength, load.order.acquires)
    else {
        return false;
    };
    let Some(Op::Compute(compute)) = only_reader(program, at, loaded) else { return false };
    matches!(only_reader(program, at, compute.to), Some(Op::Store(store)) if store.address == load.address)
}

/// The one operation that reads a register in the function around `at`, if there is exactly one.
fn only_reader(program: &Program, at: u32, register: Reg) -> Option<&Op> {
    let mut readers = function_around(program, at).iter().map(|instr| &instr.op).filter(|op| reads(op, register));
    readers.next().filter(|_| readers.next().is_none())
}

/// The code of the function that an operation belongs to.
fn function_around(program: &Program, at: u32) -> &[Instr] {
    &program.code[program.routine_ranges().find(|range| range.contains(&(at as usize))).unwrap_or_default()]
}

fn reads(op: &Op, register: Reg) -> bool {
    op.sources().contains(&Src::Reg(register)) || op.address().and_then(|address| address.register()) == Some(register)
}

fn is_partial_sync(op: &Op) -> bool {
    match op {
        Op::Fence(Fence::Storage { .. } | Fence::Interlock { .. }) => false,
        Op::Fence(_) | Op::ClusterArrive { .. } | Op::Collective(_) => true,
        Op::Barrier(barrier) => barrier.threads.is_some(),
        Op::Store(store) => store.order.strength == Strength::Release,
        Op::Atomic(atomic) => atomic.order.strength == Strength::Release,
        _ => false,
    }
}

/// Whether a load, which is at index `at` of the code, looks like one of several that copy a structure.
pub fn is_part_of_struct_copy(program: &Program, at: u32, op: &Op) -> bool {
    let Op::Load(load) = op else { return false };
    let at = at as usize;
    let nearby =
        &program.code[at.saturating_sub(STRUCT_COPY_WINDOW)..(at + STRUCT_COPY_WINDOW).min(program.code.len())];
    let loads_neighbour = |instr: &Instr| {
        let is_near = |other: Address| {
            other.register() == load.address.register()
                && (1..=32).contains(&other.offset.abs_diff(load.address.offset))
        };
        !matches!(instr.op, Op::Store(_) | Op::Atomic(_)) && instr.op.address().is_some_and(is_near)
    };
    load.values.len() > 1 || load.ty.size() == 1 || nearby.iter().any(loads_neighbour)
}
