//! Runs the IR for one lane. The interpreter's [`evaluate`] gives each operation its result.

use crate::memory::CallMemory;
use crate::{CallError, STEP_LIMIT};
use warpstep_gpu_interface::Unavailable;
use warpstep_interpreter::evaluate;
use warpstep_ir::{Address, Base, Call, Callee, Op, Program, Reg, Slot, Space, SpecialRegister, Src, Type, window};

type Result<T = ()> = std::result::Result<T, CallError>;

const MAX_DEPTH: usize = 1024;

#[derive(Default)]
struct Frame {
    routine: usize,
    /// The next instruction.
    at: usize,
    /// The predicates, and the narrow and the wide registers.
    registers: [Vec<u64>; 3],
    /// The local address of its stack, and that at which its caller's ended.
    start: u64,
    caller_end: u64,
}

pub struct CallingThread<'a, 'm> {
    program: &'a Program,
    memory: &'a mut CallMemory<'m>,
    frame: Frame,
    callers: Vec<Frame>,
    steps: u64,
}

fn unsupported<T>(what: &str) -> Result<T> {
    Err(CallError::Unsupported(what.into()))
}

impl<'a, 'm> CallingThread<'a, 'm> {
    pub fn new(program: &'a Program, memory: &'a mut CallMemory<'m>) -> Self {
        CallingThread { program, memory, frame: Frame::default(), callers: Vec::new(), steps: 0 }
    }

    pub fn run(mut self, arguments: &[Vec<u8>]) -> Result<Vec<u8>> {
        let program = self.program;
        self.enter(0, arguments)?;
        loop {
            let instr = &program.code[self.frame.at];
            self.frame.at += 1;
            let is_skipped = instr
                .guard
                .is_some_and(|guard| (self.get(Src::Reg(Reg::Predicate(guard.predicate))) != 0) == guard.is_negated);
            match &instr.op {
                _ if is_skipped => {}
                Op::Return => {
                    let results = self.read_slots(&program.routines[self.frame.routine].results)?;
                    self.memory.shrink(self.frame.caller_end);
                    self.frame = self.callers.pop().unwrap_or_default();
                    if self.callers.is_empty() {
                        return Ok(results.concat());
                    }
                    if let Op::Call(call) = &program.code[self.frame.at - 1].op {
                        self.write_slots(&call.results, &results)?;
                    }
                }
                op => self.execute(op)?,
            }
        }
    }

    fn enter(&mut self, number: usize, arguments: &[Vec<u8>]) -> Result {
        if self.callers.len() >= MAX_DEPTH {
            return Err(CallError::StackOverflow);
        }
        let routine = &self.program.routines[number];
        let size = routine.size;
        let frame = Frame {
            routine: number,
            at: routine.entry as usize,
            registers: [size.predicates, size.narrow, size.wide].map(|count| vec![0; count as usize]),
            caller_end: self.memory.stack_end(),
            start: self.memory.grow(size.stack.into(), routine.stack_align)?,
        };
        self.callers.push(std::mem::replace(&mut self.frame, frame));
        self.write_slots(&routine.parameters, arguments)
    }

    fn slot_address(&self, slot: &Slot) -> u64 {
        window(Space::Local) + self.frame.start + u64::from(slot.offset)
    }

    fn read_slots(&self, slots: &[Slot]) -> Result<Vec<Vec<u8>>> {
        let read = |slot: &Slot| {
            let mut bytes = vec![0; slot.size as usize];
            self.memory.read(self.slot_address(slot), &mut bytes)?;
            Ok(bytes)
        };
        slots.iter().map(read).collect()
    }

    fn write_slots(&mut self, slots: &[Slot], values: &[Vec<u8>]) -> Result {
        for (slot, bytes) in slots.iter().zip(values) {
            self.memory.write(self.slot_address(slot), &bytes[..bytes.len().min(slot.size as usize)])?;
        }
        Ok(())
    }

    fn get(&self, source: Src) -> u64 {
        match source {
            Src::Constant(value) => value,
            Src::Reg(Reg::Predicate(index)) => self.frame.registers[0][index as usize],
            Src::Reg(Reg::Narrow(index)) => self.frame.registers[1][index as usize],
            Src::Reg(Reg::Wide(index)) => self.frame.registers[2][index as usize],
        }
    }

    fn set(&mut self, register: Reg, value: u64) {
        match register {
            Reg::Predicate(index) => self.frame.registers[0][index as usize] = value & 1,
            Reg::Narrow(index) => self.frame.registers[1][index as usize] = u64::from(value as u32),
            Reg::Wide(index) => self.frame.registers[2][index as usize] = value,
        }
    }

    fn generic(&self, address: Address) -> u64 {
        let within = match address.base {
            Base::Zero => address.offset,
            Base::Frame => self.frame.start.wrapping_add(address.offset),
            Base::Narrow(index) => {
                u64::from(self.get(Src::Reg(Reg::Narrow(index))).wrapping_add(address.offset) as u32)
            }
            Base::Wide(index) => self.get(Src::Reg(Reg::Wide(index))).wrapping_add(address.offset),
        };
        window(address.space).wrapping_add(within)
    }

    fn load(&self, address: u64, ty: Type) -> Result<u64> {
        let mut bytes = [0; 8];
        self.memory.read(address, &mut bytes[..ty.size() as usize])?;
        Ok(ty.extend(u64::from_le_bytes(bytes)))
    }

    fn store(&mut self, address: u64, ty: Type, value: u64) -> Result {
        Ok(self.memory.write(address, &value.to_le_bytes()[..ty.size() as usize])?)
    }

    fn execute(&mut self, op: &Op) -> Result {
        self.steps += 1;
        if self.steps > STEP_LIMIT {
            return Err(CallError::StepLimit);
        }
        let element = |start: u64, ty: Type, index: usize| start.wrapping_add(u64::from(ty.size()) * index as u64);
        match op {
            Op::Nop | Op::Waypoint(_) | Op::Fence(_) | Op::Sleep(_) | Op::RequireAlignment(_) => {}
            Op::Compute(compute) => {
                self.set(compute.to, evaluate(compute.function, compute.from.map(|source| self.get(source))))
            }
            &Op::ReadSpecial(to, special) => self.set(to, self.special(special)?),
            Op::Load(load) => {
                let start = self.generic(load.address);
                for (index, to) in load.values.iter().enumerate() {
                    let value = self.load(element(start, load.ty, index), load.ty)?;
                    to.iter().for_each(|&to| self.set(to, value));
                }
            }
            Op::Store(store) => {
                let start = self.generic(store.address);
                for (index, &from) in store.values.iter().enumerate() {
                    self.store(element(start, store.ty, index), store.ty, self.get(from))?;
                }
            }
            Op::Atomic(atomic) if !atomic.is_packed => {
                let address = self.generic(atomic.address);
                let old = self.load(address, atomic.function.ty)?;
                let [first, second] = atomic.operands.map(|source| self.get(source));
                self.store(address, atomic.function.ty, evaluate(atomic.function, [old, first, second, 0]))?;
                atomic.to.into_iter().for_each(|to| self.set(to, old));
            }
            Op::Repeat(repeat) => {
                for _ in 0..self.get(repeat.times) {
                    repeat.body.iter().try_for_each(|op| self.execute(op))?;
                }
            }
            &Op::Jump(target) => self.frame.at = target as usize,
            Op::JumpTable(index, targets) => {
                self.frame.at = *targets.get(self.get(*index) as usize).ok_or(CallError::Trap)? as usize
            }
            Op::Call(call) => self.call(call)?,
            Op::GrowStack(growth) => {
                let start = self.memory.grow(self.get(growth.size), growth.alignment)?;
                self.set(growth.to, start);
            }
            &Op::ShrinkStack(end) => self.memory.shrink(self.get(end)),
            Op::Trap | Op::Break => return Err(CallError::Trap),
            Op::Barrier(_) | Op::Collective(_) | Op::MatrixProduct(_) | Op::ClusterArrive { .. } | Op::ClusterWait => {
                return Err(CallError::NeedsOtherThreads);
            }
            Op::Unsupported(what) => return unsupported(what),
            Op::Exit | Op::Return => return unsupported("`exit`"),
            Op::Atomic(_) => return unsupported("an atomic on a pair of halves"),
            Op::Texture(_) => return unsupported("a texture"),
            Op::AsyncCopy(_) | Op::Commit(_) | Op::Wait(_) | Op::AwaitMbarrier(..) | Op::ArriveAfterCopies(_) => {
                return unsupported("an asynchronous copy");
            }
            Op::LaunchDependents | Op::AwaitPrerequisites => return unsupported("`griddepcontrol`"),
        }
        Ok(())
    }

    fn call(&mut self, call: &Call) -> Result {
        let routine = match call.callee {
            Callee::Routine(number) => number as usize,
            Callee::Pointer(pointer) => {
                let found = self.program.routines.iter().position(|routine| routine.address == self.get(pointer));
                found.map_or_else(|| unsupported("a pointer to a function that is not known"), Ok)?
            }
            Callee::AssertFailed => return Err(CallError::Trap),
            // Its output would be a change.
            Callee::Printf => return Ok(()),
            Callee::Malloc | Callee::Free => return unsupported("the heap"),
            Callee::Runtime(_) => return unsupported("the CUDA runtime"),
        };
        self.enter(routine, &self.read_slots(&call.arguments)?)
    }

    fn special(&self, special: SpecialRegister) -> Result<u64> {
        let CallMemory { gpu, lane, .. } = *self.memory;
        let thread = || gpu.coordinates(lane).ok_or(Unavailable::Exited);
        let launch = || gpu.launch(lane.warp).ok_or(Unavailable::Exited);
        Ok(match special {
            SpecialRegister::Thread(axis) => thread()?.thread.0[axis].into(),
            SpecialRegister::Block(axis) => thread()?.block.0[axis].into(),
            SpecialRegister::BlockExtent(axis) => launch()?.block.0[axis].into(),
            SpecialRegister::GridExtent(axis) => launch()?.grid.0[axis].into(),
            SpecialRegister::Lane => lane.index.into(),
            SpecialRegister::LaneMask(wanted) => {
                use warpstep_ir::outcome::{EQUAL, GREATER, LESS};
                let own = 1u32 << lane.index;
                let parts = [(LESS, own - 1), (EQUAL, own), (GREATER, !(own - 1) ^ own)];
                parts.iter().filter(|(outcome, _)| wanted & outcome != 0).map(|&(_, lanes)| u64::from(lanes)).sum()
            }
            SpecialRegister::Warp => lane.warp.slot.into(),
            SpecialRegister::Sm => lane.warp.sm.into(),
            SpecialRegister::Frame(offset) => self.frame.start.wrapping_add_signed((offset as i32).into()),
            SpecialRegister::StackEnd => self.memory.stack_end(),
            SpecialRegister::Active => return Err(CallError::NeedsOtherThreads),
            SpecialRegister::Clock => return unsupported("the clock"),
            _ => return unsupported("a special register of the launch"),
        })
    }
}
