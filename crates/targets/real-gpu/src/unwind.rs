//! Where a register's value is kept, in any frame of a thread's stack.

use crate::hardware::{Hardware, Source};
use std::rc::Rc;
use warpstep_cubin::{Control, Cubin, Frame, INSTRUCTION, Register, Saved, Storage};
use warpstep_gpu_interface::{Activation, Inspect, Lane, Pc, Space, Unavailable};

type Result<T> = std::result::Result<T, Unavailable>;

#[derive(Clone, Copy)]
pub enum Cell {
    Register(Register),
    Local(u32),
    /// Worked out, and stored nowhere.
    Value(u32),
}

/// Some bits of a cell: the lowest, and how many.
#[derive(Clone, Copy)]
pub struct Home(pub Cell, pub u32, pub u32);

impl<S: Source> Hardware<S> {
    pub fn stack(&self, lane: Lane) -> Rc<[Pc]> {
        let Some(pc) = self.pc(lane) else { return Rc::default() };
        if self.code(lane.warp.device, pc).is_some_and(|(cubin, function, _)| cubin.functions[function].is_kernel) {
            return [pc].into();
        }
        let calls = || self.source.return_addresses(lane).into_iter().map(|back| Pc(back.wrapping_sub(INSTRUCTION)));
        self.stacks.borrow_mut().entry(lane).or_insert_with(|| [pc].into_iter().chain(calls()).collect()).clone()
    }

    pub fn place(&self, Activation { lane, depth }: Activation) -> Result<(&Cubin, usize, u32)> {
        let pc = if depth == 0 { self.pc(lane) } else { self.stack(lane).get(depth).copied() };
        // The driver hides its own frames, but the registers are still theirs.
        let may_be_in_driver =
            self.pc(lane).is_some_and(|pc| self.control_before(lane.warp.device, pc) == Control::Call);
        let place = self
            .code(lane.warp.device, pc.ok_or(Unavailable::Exited)?)
            .filter(|_| !(may_be_in_driver && self.source.is_in_driver(lane)));
        place.ok_or_else(|| Unavailable::Because("unknown while the thread is inside the driver".into()))
    }

    fn rules(&self, frame: Activation) -> Result<Frame> {
        let (cubin, function, index) = self.place(frame)?;
        let function = &cubin.functions[function];
        cubin
            .frame(function.address_of(index))
            .ok_or_else(|| Unavailable::Because(format!("{} has no readable call frame information", function.name)))
    }

    /// In local memory.
    pub fn frame_base(&self, frame: Activation) -> Result<u32> {
        let (register, offset) = self.rules(frame)?.base;
        Ok(self.value(frame, register)?.wrapping_add(offset as u32))
    }

    fn value(&self, frame: Activation, register: Register) -> Result<u32> {
        self.load(frame.lane, Home(self.cell(frame, register)?, 0, 32))
    }

    fn cell(&self, mut frame: Activation, mut register: Register) -> Result<Cell> {
        while frame.depth > 0 {
            frame.depth -= 1;
            if register == Register::STACK {
                return self.frame_base(frame).map(Cell::Value);
            }
            match *self.rules(frame)?.saved.get(&register).ok_or(Unavailable::Dead)? {
                Saved::In(other) => register = other,
                Saved::At(offset) => return Ok(Cell::Local(self.frame_base(frame)?.wrapping_add(offset as u32))),
            }
        }
        Ok(Cell::Register(register))
    }

    /// For each word of a machine or PTX register, low first, all the places that hold it.
    pub fn homes(&self, frame: Activation, name: &str) -> Result<Vec<Vec<Home>>> {
        if let Some(register) = Register::named(name) {
            return Ok(vec![vec![Home(self.cell(frame, register)?, 0, 32)]]);
        }
        let home = |storage: Storage| match storage {
            Storage::Whole(register) => Ok(Home(self.cell(frame, register)?, 0, 32)),
            Storage::Half(register, lowest) => Ok(Home(self.cell(frame, register)?, lowest, 16)),
            Storage::Spilled(base, offset) => {
                let base = base.map_or(Ok(0), |register| self.value(frame, register))?;
                Ok(Home(Cell::Local(base.wrapping_add(offset)), 0, 32))
            }
        };
        let word = |places: Vec<Storage>| {
            let homes: Vec<Result<Home>> = places.into_iter().map(home).collect();
            homes.iter().min_by_key(|home| home.is_err()).cloned().unwrap_or(Err(Unavailable::Dead))?;
            Ok(homes.into_iter().flatten().collect())
        };
        let (cubin, function, index) = self.place(frame)?;
        Some(cubin.storage(function, index, name))
            .filter(|words| !words.is_empty())
            .ok_or(Unavailable::Dead)?
            .into_iter()
            .map(word)
            .collect()
    }

    pub fn load(&self, lane: Lane, Home(cell, lowest, count): Home) -> Result<u32> {
        let word = match cell {
            Cell::Register(register) => {
                let peers = self.warps[&lane.warp].lanes_at(self.pc(lane).ok_or(Unavailable::Exited)?.0);
                self.source.register(lane, peers, register).ok_or(Unavailable::Dead)?
            }
            Cell::Local(address) => {
                let bytes = self.source.read(lane, Space::Local, address.into(), 4);
                crate::layout::read(&bytes.ok_or(Unavailable::Memory(address.into()))?)
            }
            Cell::Value(value) => value,
        };
        Ok(word >> lowest & u32::MAX >> (32 - count))
    }
}
