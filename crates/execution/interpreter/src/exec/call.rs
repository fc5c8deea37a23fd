//! Calls and returns, and the functions that the driver provides.

use super::block::BlockMemory;
use super::device_runtime::ChildQueue;
use super::inspect::ThreadMemory;
use super::warp::Warp;
use super::{Env, LaneFault, printf};
use crate::storage::FunctionFrame;
use std::io::Write;
use warpstep_agent_protocol::limits::LOCAL_PER_THREAD;
use warpstep_gpu_interface::{AccessDirection, BadAccess, FaultCause, Pc, Space, WARP_SIZE, lanes};
use warpstep_ir::{Call, Callee, FrameSize, Op, Program, Slot, Src, StackGrowth};

/// We cannot know a frame's size in machine code. It holds at least the local variables and a return address, so a
/// stack that overflows by this count overflows on hardware too.
const RETURN_ADDRESS_BYTES: u32 = 8;
/// The most kernel output that may wait for the program to synchronise. CUDA's own buffer holds 1 MiB.
const MAX_PENDING_OUTPUT: usize = 256 << 20;

impl Warp {
    pub fn call(&mut self, call: &Call, env: &mut Env<'_, '_>, block: &BlockMemory) -> Result<(), Box<LaneFault>> {
        let first = self.groups[0].lanes.trailing_zeros() as usize;
        let result = match call.callee {
            Callee::Routine(routine) => self.enter(routine, call, env, block),
            Callee::Pointer(pointer) => {
                let pointers = self.registers(0).row::<u64>(pointer);
                self.keep_lanes_like_first(|lane| pointers[lane]);
                match env.kernel.plan.routine_at.get(&Pc(pointers[first])) {
                    Some(&routine) if routine != 0 => self.enter(routine, call, env, block),
                    _ => Err(FaultCause::BadTarget(pointers[first])),
                }
            }
            _ => return self.call_driver(call, env, block),
        };
        result.map_err(|cause| LaneFault::new(first, cause))
    }

    /// Pushes a frame for the routine of this number, and jumps to it.
    fn enter(
        &mut self,
        number: u32,
        call: &Call,
        env: &mut Env<'_, '_>,
        block: &BlockMemory,
    ) -> Result<(), FaultCause> {
        let routine = &env.kernel.program.routines[number as usize];
        let group = &mut self.groups[0];
        let caller = group.frame;
        let start = caller.end.aligned(routine.stack_align);
        let end = start + routine.size;
        let mut recursion = caller.recursion;
        if group.frames().rev().any(|frame| frame.routine == number) {
            recursion += routine.local_bytes + RETURN_ADDRESS_BYTES;
        }
        // Our frames also hold parameters, so they get room beyond the hardware's limit.
        for (used, limit) in [(recursion, env.kernel.stack_limit), (end.stack / 4, LOCAL_PER_THREAD)] {
            if u64::from(used) > limit {
                return Err(FaultCause::StackOverflow { calls: group.callers.len() + 1, limit });
            }
        }

        self.storage.get_or_insert_default().enter(start, end, group.lanes);
        self.pass((&routine.parameters, start), (&call.arguments, caller.start), env, block);
        let group = &mut self.groups[0];
        group.callers.push(caller);
        group.frame = FunctionFrame { routine: number, start, end, call: group.at, recursion };
        group.at = routine.entry;
        self.storage.get_or_insert_default().zero_unset(&group.frame, &env.kernel.plan.liveness, group.lanes);
        self.fuel -= 1;
        Ok(())
    }

    /// Runs `alloca`. The lanes share one frame layout, so each gets as much as the greediest asks for.
    pub fn grow_stack(&mut self, growth: &StackGrowth, env: &Env<'_, '_>) -> Result<(), FaultCause> {
        let mask = self.groups[0].lanes;
        let sizes = self.registers(0).row::<u64>(growth.size);
        let frame = self.groups[0].frame;
        let start = frame.end.stack.next_multiple_of(growth.alignment);
        let size = lanes(mask).map(|lane| sizes[lane]).max().unwrap_or(0);
        let limit = env.kernel.stack_limit;
        if size.saturating_add(frame.recursion.into()) > limit {
            return Err(FaultCause::StackOverflow { calls: self.groups[0].callers.len(), limit });
        }
        let end = FrameSize { stack: (start + size as u32).next_multiple_of(4), ..frame.end };
        self.storage.get_or_insert_default().enter(frame.end, end, mask);
        self.registers(0).set_row(growth.to, &[u64::from(start); WARP_SIZE], mask);
        let group = &mut self.groups[0];
        group.frame = FunctionFrame { end, recursion: frame.recursion + (end.stack - frame.end.stack), ..frame };
        group.at += 1;
        Ok(())
    }

    /// Gives back what the running function has added to its frame since it ended at `saved`.
    pub fn shrink_stack(&mut self, saved: Src, program: &Program) {
        let ends = self.registers(0).row::<u32>(saved);
        let group = &mut self.groups[0];
        let frame = &mut group.frame;
        let fixed_end = frame.start.stack + program.routines[frame.routine as usize].size.stack;
        let end = lanes(group.lanes).map(|lane| ends[lane]).fold(fixed_end, u32::max).min(frame.end.stack);
        frame.recursion -= frame.end.stack - end;
        frame.end.stack = end.next_multiple_of(4);
        group.at += 1;
    }

    /// Returns from the running function.
    pub fn leave(&mut self, env: &mut Env<'_, '_>, block: &BlockMemory) {
        let program = &*env.kernel.program;
        let group = &self.groups[0];
        let (callee, Some(&caller)) = (group.frame, group.callers.last()) else { return };
        if let Op::Call(call) = &program.code[callee.call as usize].op {
            let results = &program.routines[callee.routine as usize].results;
            self.pass((&call.results, caller.start), (results, callee.start), env, block);
        }
        let group = &mut self.groups[0];
        group.callers.pop();
        group.frame = caller;
        group.at = callee.call + 1;
    }

    /// Copies arguments or results between the slots of two frames.
    fn pass(
        &mut self,
        to: (&[Slot], FrameSize),
        from: (&[Slot], FrameSize),
        env: &mut Env<'_, '_>,
        block: &BlockMemory,
    ) {
        for (target, source) in to.0.iter().zip(from.0) {
            let to = to.1.stack + target.offset;
            let from = from.1.stack + source.offset;
            let size = target.size.min(source.size);
            self.storage.get_or_insert_default().copy_on_stack(to, from, size, self.groups[0].lanes);
            env.context.notify(|observer| {
                observer.stack_copied(&self.site(0, env.kernel, block.resident, env.worker.clock), to, from, size)
            });
        }
    }

    /// Runs `printf`, `malloc`, `free`, a failed `assert` or a call of the device runtime, one lane at a time.
    fn call_driver(&mut self, call: &Call, env: &mut Env<'_, '_>, block: &BlockMemory) -> Result<(), Box<LaneFault>> {
        let frame = self.groups[0].frame;
        let kernel = env.kernel;
        let global = env.context.memory;
        let mut failed_assert = None;
        for lane in lanes(self.groups[0].lanes) {
            let storage = self.storage.get_or_insert_default();
            let stack = storage.frame(frame.start, frame.end).1;
            let read = |slot: &Slot| stack.get(stack.frame + slot.offset, slot.size.min(8), lane);
            let arguments: Vec<u64> = call.arguments.iter().map(read).collect();
            let words = |slot: &Slot| {
                let word = |at: u32| {
                    if at < slot.size { stack.get(stack.frame + slot.offset + at, 4, lane) as u32 } else { 0 }
                };
                [0, 4, 8, 12].map(word)
            };
            let runtime_arguments: Vec<_> =
                call.arguments.iter().filter(|_| matches!(call.callee, Callee::Runtime(_))).map(words).collect();
            let memory = ThreadMemory {
                kernel,
                memory: global,
                block,
                storage: Some(storage),
                stack_end: frame.end.stack,
                lane,
            };
            let unreadable = |address| {
                let nearest = global.nearest(address, kernel.devices);
                let access =
                    BadAccess { direction: AccessDirection::Read, space: Space::Generic, address, size: 1, nearest };
                LaneFault::new(lane, FaultCause::IllegalAddress(access))
            };
            let result = match call.callee {
                Callee::Printf if env.context.outcome.stdout.len() > MAX_PENDING_OUTPUT => {
                    let what =
                        format!("more than {} MiB of printf output between synchronisations", MAX_PENDING_OUTPUT >> 20);
                    return Err(LaneFault::new(lane, FaultCause::Unsupported(what)));
                }
                Callee::Printf => printf::format(arguments[0], arguments[1], &memory, &mut env.context.outcome.stdout)
                    .map_err(unreadable)?,
                Callee::Runtime(function) => {
                    let caller = (block.resident.position, (self.index as usize * WARP_SIZE + lane) as u64);
                    let (result, queue) = env
                        .call_runtime(function, caller, &runtime_arguments)
                        .map_err(|cause| LaneFault::new(lane, cause))?;
                    if let Some(queue) = queue {
                        let site = self.site(0, kernel, block.resident, env.worker.clock);
                        env.context.notify(|observer| observer.child_launched(&site, lane, queue == ChildQueue::Tail));
                    }
                    result
                }
                Callee::Malloc => global
                    .malloc(arguments[0], kernel.launch.device, kernel.heap_limit)
                    .inspect(|&address| env.context.notify(|observer| observer.allocated(address, arguments[0])))
                    .unwrap_or(0),
                Callee::Free if arguments[0] != 0 && !global.is_from_malloc(arguments[0]) => {
                    return Err(LaneFault::new(lane, FaultCause::BadFree(arguments[0])));
                }
                Callee::Free => {
                    env.context.notify(|observer| observer.freeing(arguments[0], global));
                    global.free(arguments[0]);
                    env.worker.forget_allocations();
                    0
                }
                _ => {
                    let text = |index: usize| {
                        memory
                            .string(arguments[index])
                            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
                            .map_err(unreadable)
                    };
                    let condition = text(0)?;
                    let file = text(1)?;
                    let line = arguments[2];
                    let function = text(3)?;
                    let [bx, by, bz] = block.resident.index.0;
                    let [tx, ty, tz] = kernel.launch.block.index((self.index as usize * WARP_SIZE + lane) as u64).0;
                    let place = format!("{file}:{line}: {function}: block: [{bx},{by},{bz}], thread: [{tx},{ty},{tz}]");
                    let _ = writeln!(env.context.outcome.stderr, "{place} Assertion `{condition}` failed.");
                    failed_assert
                        .get_or_insert(LaneFault::new(lane, FaultCause::Assert { condition: Some(condition) }));
                    0
                }
            };
            if let Some(slot) = call.results.first() {
                self.storage.get_or_insert_default().frame(frame.start, frame.end).1.set(
                    frame.start.stack + slot.offset,
                    slot.size.min(8),
                    lane,
                    result,
                );
            }
        }
        env.worker.activity.progressed = true;
        self.groups[0].at += u32::from(failed_assert.is_none());
        failed_assert.map_or(Ok(()), Err)
    }
}
