//! Unwinds a thread's stack, to find where a register's value is kept in any of its frames.

use crate::gpu::{RealGpu, StateSource};
use std::rc::Rc;
use warpstep_cubin::{
    Cubin, INSTRUCTION_SIZE, InstructionKind, MachineRegister, RegisterStorage, SavedRegister, UnwindRules,
};
use warpstep_gpu_interface::{Activation, Inspect, Lane, Pc, Space, Unavailable};

type Result<T> = std::result::Result<T, Unavailable>;

/// Where a 32-bit word is kept.
#[derive(Clone, Copy)]
pub enum WordLocation {
    Register(MachineRegister),
    /// At this address in local memory.
    Local(u32),
    /// A value that was computed, and is stored nowhere.
    Value(u32),
}

/// The bits of a word that hold part of a register: the word, the lowest bit, and the number of bits.
#[derive(Clone, Copy)]
pub struct RegisterPart(pub WordLocation, pub u32, pub u32);

impl<S: StateSource> RealGpu<S> {
    pub fn stack(&self, lane: Lane) -> Rc<[Pc]> {
        let Some(pc) = self.pc(lane) else { return Rc::default() };
        if self.find_code(lane.warp.device, pc).is_some_and(|(cubin, function, _)| cubin.functions[function].is_kernel)
        {
            return [pc].into();
        }
        let calls = || {
            self.source
                .return_addresses(lane)
                .into_iter()
                .map(|return_address| Pc(return_address.wrapping_sub(INSTRUCTION_SIZE)))
        };
        self.stacks.borrow_mut().entry(lane).or_insert_with(|| [pc].into_iter().chain(calls()).collect()).clone()
    }

    pub fn instruction_of(&self, Activation { lane, depth }: Activation) -> Result<(&Cubin, usize, u32)> {
        let pc = if depth == 0 { self.pc(lane) } else { self.stack(lane).get(depth).copied() };
        // The driver hides its own frames, but the registers that we would read are theirs.
        let may_be_in_driver =
            self.pc(lane).is_some_and(|pc| self.control_before(lane.warp.device, pc) == InstructionKind::Call);
        let instruction = self
            .find_code(lane.warp.device, pc.ok_or(Unavailable::Exited)?)
            .filter(|_| !(may_be_in_driver && self.source.is_in_driver(lane)));
        instruction.ok_or_else(|| Unavailable::Because("unknown while the thread is inside the driver".into()))
    }

    fn unwind_rules(&self, frame: Activation) -> Result<UnwindRules> {
        let (cubin, function, index) = self.instruction_of(frame)?;
        let function = &cubin.functions[function];
        cubin
            .unwind_rules(function.address_of(index))
            .ok_or_else(|| Unavailable::Because(format!("{} has no readable call frame information", function.name)))
    }

    /// Returns the address in local memory at which the frame's variables are based.
    pub fn frame_base(&self, frame: Activation) -> Result<u32> {
        let (register, offset) = self.unwind_rules(frame)?.base;
        Ok(self.register_value(frame, register)?.wrapping_add(offset as u32))
    }

    fn register_value(&self, frame: Activation, register: MachineRegister) -> Result<u32> {
        self.load(frame.lane, RegisterPart(self.locate_register(frame, register)?, 0, 32))
    }

    fn locate_register(&self, mut frame: Activation, mut register: MachineRegister) -> Result<WordLocation> {
        while frame.depth > 0 {
            frame.depth -= 1;
            if register == MachineRegister::STACK {
                return self.frame_base(frame).map(WordLocation::Value);
            }
            match *self.unwind_rules(frame)?.saved.get(&register).ok_or(Unavailable::Dead)? {
                SavedRegister::In(other) => register = other,
                SavedRegister::At(offset) => {
                    return Ok(WordLocation::Local(self.frame_base(frame)?.wrapping_add(offset as u32)));
                }
            }
        }
        Ok(WordLocation::Register(register))
    }

    /// Returns, for each word of a machine or PTX register, all the places that hold it. The low word comes first.
    pub fn register_parts(&self, frame: Activation, name: &str) -> Result<Vec<Vec<RegisterPart>>> {
        if let Some(register) = MachineRegister::named(name) {
            return Ok(vec![vec![RegisterPart(self.locate_register(frame, register)?, 0, 32)]]);
        }
        let part = |storage: RegisterStorage| match storage {
            RegisterStorage::Whole(register) => Ok(RegisterPart(self.locate_register(frame, register)?, 0, 32)),
            RegisterStorage::Half(register, lowest) => {
                Ok(RegisterPart(self.locate_register(frame, register)?, lowest, 16))
            }
            RegisterStorage::Spilled(base, offset) => {
                let base = base.map_or(Ok(0), |register| self.register_value(frame, register))?;
                Ok(RegisterPart(WordLocation::Local(base.wrapping_add(offset)), 0, 32))
            }
        };
        let word = |places: Vec<RegisterStorage>| {
            let register_parts: Vec<Result<RegisterPart>> = places.into_iter().map(part).collect();
            register_parts.iter().min_by_key(|part| part.is_err()).cloned().unwrap_or(Err(Unavailable::Dead))?;
            Ok(register_parts.into_iter().flatten().collect())
        };
        let (cubin, function, index) = self.instruction_of(frame)?;
        Some(cubin.storage(function, index, name))
            .filter(|words| !words.is_empty())
            .ok_or(Unavailable::Dead)?
            .into_iter()
            .map(word)
            .collect()
    }

    pub fn load(&self, lane: Lane, RegisterPart(location, lowest, count): RegisterPart) -> Result<u32> {
        let word = match location {
            WordLocation::Register(register) => {
                let peers = self.warps[&lane.warp].lanes_at(self.pc(lane).ok_or(Unavailable::Exited)?.0);
                self.source.register(lane, peers, register).ok_or(Unavailable::Dead)?
            }
            WordLocation::Local(address) => {
                let bytes = self.source.read(lane, Space::Local, address.into(), 4);
                crate::layout::read(&bytes.ok_or(Unavailable::Memory(address.into()))?)
            }
            WordLocation::Value(value) => value,
        };
        Ok(word >> lowest & u32::MAX >> (32 - count))
    }
}
