//! A debugger's view of a stopped launch.

use super::block::{BlockMemory, BlockState};
use super::warp::{Group, Warp};
use super::{Grid, LaunchedKernel};
use crate::memory::{Memory, space_of};
use crate::storage::{FunctionFrame, WarpStorage};
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{
    self as gpu, Activation, Lane, LaneGroup, Pc, Space, ThreadCoordinates, Unavailable, WARP_SIZE, Waypoint,
};
use warpstep_ir::{Address, Op, Reg, Routine, Src, Symbol, window};

/// Strings that a kernel prints are cut to this.
const MAX_STRING: usize = 1 << 20;

/// Reads all memory as one thread sees it, a byte at a time.
pub struct ThreadMemory<'a> {
    pub kernel: &'a LaunchedKernel,
    pub memory: &'a Memory,
    pub block: &'a BlockMemory,
    pub storage: Option<&'a WarpStorage>,
    pub stack_end: u32,
    pub lane: usize,
}

impl ThreadMemory<'_> {
    /// Where the bytes begin within the storage of their space, if they all exist.
    fn offset(&self, address: u64, size: usize) -> Option<(Space, usize)> {
        let space = space_of(address);
        let (start, length) = match space {
            Space::Shared => (window(space) + SHARED_RESERVED, self.block.shared_size),
            Space::Local => (window(space), self.stack_end.into()),
            Space::Parameter => (window(space), self.kernel.arguments.len() as u64),
            _ => self.memory.find(address, self.kernel.devices)?,
        };
        let offset = address.checked_sub(start).filter(|offset| offset + size as u64 <= length)?;
        Some((space, offset as usize))
    }

    /// Reads bytes, and tells whether they have all been written, as far as that is tracked. This is `None` if they do
    /// not all exist.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Option<bool> {
        let (space, start) = self.offset(address, bytes.len())?;
        if window(space) == 0 {
            self.memory.read(address, bytes);
            return Some(true);
        }
        let mut are_assigned = true;
        for (byte, at) in bytes.iter_mut().zip(start..) {
            let is_assigned;
            (*byte, is_assigned) = match space {
                Space::Shared => {
                    (self.block.shared.words[at / 8].to_le_bytes()[at % 8], self.block.shared.assigned[at / 4])
                }
                Space::Local => self.storage.map_or((0, false), |storage| storage.stack_byte(at, self.lane)),
                _ => (self.kernel.arguments[at], true),
            };
            are_assigned &= is_assigned;
        }
        Some(are_assigned || !self.kernel.is_debugged)
    }

    /// Reads a C string. The error is the first address that cannot be read.
    pub fn string(&self, address: u64) -> Result<Vec<u8>, u64> {
        let mut text = Vec::new();
        while text.len() < MAX_STRING {
            let at = address + text.len() as u64;
            let mut byte = [0];
            self.read(at, &mut byte).ok_or(at)?;
            if byte == [0] {
                break;
            }
            text.extend(byte);
        }
        Ok(text)
    }
}

impl Grid {
    fn warp(&self, lane: Lane) -> Option<(&BlockState, &Warp)> {
        let (slot, index) = self.locate(lane.warp)?;
        Some((&self.slots[slot], &self.slots[slot].warps[index]))
    }

    fn group(&self, lane: Lane) -> Option<(&Warp, &Group)> {
        let (_, warp) = self.warp(lane)?;
        Some((warp, &warp.groups[warp.group_of(lane.index)?]))
    }

    fn frame(&self, Activation { lane, depth }: Activation) -> Result<(&Warp, FunctionFrame, &Routine), Unavailable> {
        let (warp, group) = self.group(lane).ok_or(Unavailable::Exited)?;
        let frame = *group.frames().nth_back(depth).ok_or(Unavailable::Exited)?;
        Ok((warp, frame, &self.kernel.program.routines[frame.routine as usize]))
    }

    pub fn warps(&self) -> Vec<gpu::ResidentWarp> {
        let mut blocks: Vec<&BlockState> = self.slots.iter().filter(|block| block.is_live()).collect();
        blocks.sort_by_key(|block| block.memory.resident.position);
        let describe = |block: &BlockState, warp: &Warp| gpu::ResidentWarp {
            id: warp.id,
            launch: self.kernel.launch.number,
            block: block.memory.resident.index,
            first_thread: warp.index * WARP_SIZE as u32,
            launched: warp.launched,
            groups: (warp.groups.iter())
                .map(|group| LaneGroup {
                    lanes: group.lanes,
                    pc: group.pc(&self.kernel.program),
                    waits_for: group.waits_for,
                })
                .collect(),
        };
        blocks.into_iter().flat_map(|block| block.warps.iter().map(move |warp| describe(block, warp))).collect()
    }

    pub fn coordinates(&self, lane: Lane) -> Option<ThreadCoordinates> {
        let (block, warp) = self.warp(lane).filter(|(_, warp)| warp.launched.unbounded_shr(lane.index) & 1 == 1)?;
        let thread = self.worker.thread_indexes[warp.index as usize].each_ref().map(|row| row.0[lane.index as usize]);
        Some(ThreadCoordinates { block: block.memory.resident.index, thread: gpu::Dim3(thread) })
    }

    pub fn pc(&self, lane: Lane) -> Option<Pc> {
        self.group(lane).map(|(_, group)| group.pc(&self.kernel.program))
    }

    pub fn call_stack(&self, lane: Lane) -> Vec<Pc> {
        let positions = self.group(lane).into_iter().flat_map(|(_, group)| group.positions().rev());
        positions.map(|at| self.kernel.program.code[at as usize].pc).collect()
    }

    /// The names of an activation's registers, with numbered ones in numerical order.
    pub fn register_names(&self, activation: Activation) -> Vec<String> {
        let names = self.frame(activation).into_iter().flat_map(|(.., routine)| routine.registers.keys());
        let mut names: Vec<_> = names.cloned().collect();
        names
            .sort_by_cached_key(|name| (name.trim_end_matches(char::is_numeric).to_string(), name.len(), name.clone()));
        names
    }

    pub fn register(&self, activation: Activation, name: &str) -> Result<u64, Unavailable> {
        let (warp, frame, routine) = self.frame(activation)?;
        let register = *routine.registers.get(name).ok_or_else(|| Unavailable::Unknown(name.into()))?;
        let value = |storage: &WarpStorage| storage.value(frame.start, register, activation.lane.index as usize);
        // What has been assigned since a debugger attached is up to date. A checker has the interpreter note more.
        let is_fresh = |(_, is_assigned)| is_assigned && self.kernel.is_traced && !self.kernel.skips_bad_accesses;
        if !self.kernel.is_debugged
            && !warp.storage.as_deref().and_then(value).is_some_and(is_fresh)
            && self.may_have_dropped(activation, frame, register)
        {
            return Err(Unavailable::Dead);
        }
        let known =
            warp.storage.as_deref().and_then(value).filter(|&(_, is_assigned)| is_assigned || !self.kernel.is_debugged);
        known.map(|(value, _)| value).ok_or(Unavailable::Unassigned)
    }

    /// A register of the innermost function, if all these lanes are in one group and have assigned it.
    pub fn register_of_lanes(&self, warp: gpu::WarpId, lanes: gpu::Mask, name: &str) -> Option<[u64; WARP_SIZE]> {
        let (warp, group) = self.group(warp.first_of(lanes)).filter(|(_, group)| lanes & !group.lanes == 0)?;
        let register = *self.kernel.program.routines[group.frame.routine as usize].registers.get(name)?;
        let storage = warp.storage.as_deref().filter(|_| self.kernel.is_debugged)?;
        let mut values = [0; WARP_SIZE];
        for lane in gpu::lanes(lanes) {
            values[lane] = storage.value(group.frame.start, register, lane).filter(|&(_, is_assigned)| is_assigned)?.0;
        }
        Some(values)
    }

    /// Whether compiled code may have left a register unwritten, because the thread was not going to read it.
    fn may_have_dropped(&self, activation: Activation, frame: FunctionFrame, register: Reg) -> bool {
        let plan = &self.kernel.plan;
        let at = self.group(activation.lane).and_then(|(_, group)| group.positions().nth_back(activation.depth));
        plan.tiers.drops_dead_registers.load(std::sync::atomic::Ordering::Relaxed)
            && at.is_some_and(|at| !plan.liveness.is_live(frame.routine, at, register))
    }

    /// The kind and row of a register.
    pub fn row_of(&self, activation: Activation, name: &str) -> Option<(usize, usize)> {
        let (_, frame, routine) = self.frame(activation).ok()?;
        Some(frame.start.row(*routine.registers.get(name)?))
    }

    pub fn reads_register(&self, activation: Activation, name: &str) -> bool {
        let (Ok((.., routine)), Some((_, group))) = (self.frame(activation), self.group(activation.lane)) else {
            return false;
        };
        let code = &self.kernel.program.code[group.at as usize..];
        let register = routine.registers.get(name).copied();
        let mut ops = code.iter().take_while(|instr| instr.pc == code[0].pc).map(|instr| &instr.op);
        let reads = |op: &Op, register| {
            op.sources().contains(&Src::Reg(register)) || op.address().and_then(Address::register) == Some(register)
        };
        activation.depth == 0 && register.is_some_and(|register| ops.any(|op| reads(op, register)))
    }

    /// Whether the lane is about to execute a breakpoint that is part of the program.
    pub fn is_at_own_breakpoint(&self, lane: Lane) -> bool {
        let Some((warp, group)) = self.group(lane) else { return false };
        let instr = &self.kernel.program.code[group.at as usize];
        let passes = |guard: warpstep_ir::Guard| {
            let register = Reg::Predicate(guard.predicate);
            let truth = warp
                .storage
                .as_ref()
                .and_then(|storage| storage.value(group.frame.start, register, lane.index as usize));
            truth.is_some_and(|(truth, _)| (truth != 0) != guard.is_negated)
        };
        instr.op == Op::Break && instr.guard.is_none_or(passes)
    }

    pub fn last_passed(&self, activation: Activation, waypoint: Waypoint) -> Option<u64> {
        let (warp, frame, routine) = self.frame(activation).ok()?;
        let register = Reg::Wide(*routine.waypoints.get(&waypoint)?);
        let (time, has_passed) = warp.storage.as_ref()?.value(frame.start, register, activation.lane.index as usize)?;
        has_passed.then_some(time)
    }

    pub fn set_register(&mut self, activation: Activation, name: &str, value: u64) -> Result<(), Unavailable> {
        let (_, frame, routine) = self.frame(activation)?;
        let register = *routine.registers.get(name).ok_or_else(|| Unavailable::Unknown(name.into()))?;
        let (slot, index) = self.locate(activation.lane.warp).ok_or(Unavailable::Exited)?;
        self.block_mut(slot);
        let storage = self.slots[slot].warps[index].storage(&mut self.worker, &self.kernel);
        let (mut registers, _, mut assigned) = storage.frame(frame.start, frame.end);
        registers.set(register, activation.lane.index as usize, value);
        *assigned.of(register) |= 1 << activation.lane.index;
        self.slots[slot].warps[index].groups.iter_mut().for_each(|group| group.shaped_by = 0);
        Ok(())
    }

    pub fn address_of(&self, activation: Activation, name: &str) -> Result<u64, Unavailable> {
        let instance = &self.kernel.module_instance;
        let program = &self.kernel.program;
        let unit = match self.frame(activation) {
            Ok((_, frame, routine)) => {
                let function = &instance.module.functions[routine.function];
                if let Some(slot) = routine.frame_variables.get(name) {
                    return Ok(window(Space::Local) + u64::from(frame.start.stack + slot.offset));
                }
                if let Some(parameter) = function.parameters.iter().find(|parameter| parameter.name == name) {
                    return Ok(window(Space::Parameter) + parameter.offset);
                }
                Some(function.unit)
            }
            Err(_) => None,
        };
        let symbol = unit.and_then(|unit| instance.module.resolve(unit, name)).or_else(|| instance.module.find(name));
        let address = match symbol {
            Some(Symbol::Variable(index)) if let Some(extent) = program.shared.get(&index) => {
                window(Space::Shared) + extent.start
            }
            _ => symbol.map_or(0, |symbol| instance.address(symbol)),
        };
        if address == 0 { Err(Unavailable::Unknown(name.into())) } else { Ok(address) }
    }

    fn memory_of<'a>(&'a self, lane: Lane, memory: &'a Memory) -> Option<ThreadMemory<'a>> {
        let (block, warp) = self.warp(lane)?;
        let stack_end = self.group(lane).map_or(0, |(_, group)| group.frame.end.stack);
        let storage = warp.storage.as_deref();
        Some(ThreadMemory {
            kernel: &self.kernel,
            memory,
            block: &block.memory,
            storage,
            stack_end,
            lane: lane.index as usize,
        })
    }

    pub fn read(&self, memory: &Memory, lane: Lane, address: u64, bytes: &mut [u8]) -> Result<(), Unavailable> {
        let are_assigned =
            self.memory_of(lane, memory).and_then(|view| view.read(memory.resolve_alias(address), bytes));
        if are_assigned.ok_or(Unavailable::Memory(address))? { Ok(()) } else { Err(Unavailable::Unassigned) }
    }

    pub fn write(&mut self, memory: &Memory, lane: Lane, address: u64, bytes: &[u8]) -> Result<(), Unavailable> {
        let place = self.memory_of(lane, memory).and_then(|view| view.offset(address, bytes.len()));
        let ((space, start), (slot, index)) = place.zip(self.locate(lane.warp)).ok_or(Unavailable::Memory(address))?;
        let frame = self.group(lane).map(|(_, group)| group.frame).unwrap_or_default();
        self.block_mut(slot);
        let block = &mut self.slots[slot];
        let set_byte = |words: &mut [u64], at: usize, byte: u8| {
            words[at / 8] = words[at / 8] & !(0xFF << (at % 8 * 8)) | u64::from(byte) << (at % 8 * 8);
        };
        for (&byte, at) in bytes.iter().zip(start..) {
            match space {
                Space::Shared => {
                    set_byte(&mut block.memory.shared.words, at, byte);
                    block.memory.shared.assigned[at / 4] = true;
                }
                Space::Local => {
                    let mut stack =
                        block.warps[index].storage(&mut self.worker, &self.kernel).frame(frame.start, frame.end).1;
                    stack.set(at as u32, 1, lane.index as usize, byte.into());
                }
                Space::Parameter => {
                    set_byte(&mut self.worker.arguments, at, byte);
                    self.kernel.arguments[at] = byte;
                }
                _ => memory.write(address + (at - start) as u64, &[byte]),
            }
        }
        // Threads that were stuck may now get on.
        self.reset_livelock_detector();
        Ok(())
    }
}
