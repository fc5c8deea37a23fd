//! Registers and memory of a halted device.

use super::Live;
use crate::api::{call, out};
use crate::callers::Stack;
use crate::hardware::{Hardware, Source};
use crate::port::{Argument, Call, Reply, Request, Response};
use crate::unwind::{Cell, Home};
use warpstep_cubin::{Bank, Register};
use warpstep_gpu_interface::{Lane, Launch, Mask, Space, Unavailable, WarpId, lanes};

/// `CUDBG_ERROR_ADDRESS_NOT_IN_DEVICE_MEM`: pinned memory, or managed memory that is on the host just now.
const ON_HOST: u32 = 0x1e;
const PREDICATES: u32 = 7;
/// Where constant bank 0 holds the bases of the shared and the local window, from Volta to Hopper.
const WINDOWS: u64 = 0x18;

type Predicates = [u32; PREDICATES as usize];

fn read_call(Lane { warp: WarpId { device, sm, slot }, index }: Lane, Register(bank, number): Register) -> Call {
    match bank {
        Bank::General => call!(readRegister(device, sm, slot, index, number, out::<u32>())),
        Bank::Uniform => call!(readUniformRegisterRange(device, sm, slot, number, 1u32, out::<u32>())),
        Bank::Predicate => call!(readPredicates(device, sm, slot, index, PREDICATES, out::<Predicates>())),
        Bank::UniformPredicate => call!(readUniformPredicates(device, sm, slot, PREDICATES, out::<Predicates>())),
    }
}

impl Live {
    fn succeed(&self, call: Call) -> Option<Reply> {
        self.api.attempt(call).ok()?.ok()
    }

    /// Return addresses, the depth of calls, and the depth of those within the driver.
    fn calls(&self, Lane { warp: WarpId { device, sm, slot }, index }: Lane, room: u32) -> Option<Reply> {
        let addresses = Argument::Out(u64::from(room) * 8);
        self.succeed(call!(readAllVirtualReturnAddresses(
            device,
            sm,
            slot,
            index,
            addresses,
            room,
            out::<u32>(),
            out::<u32>()
        )))
    }

    fn on_host(&self, request: Request) -> Option<Reply> {
        if let Ok(Response::Reply(reply)) = self.api.request(request) { reply.ok() } else { None }
    }

    /// Unlike a generic read, this needs no warp.
    pub fn read_global(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let reply = self.succeed(call!(readGlobalMemory(address, Argument::Out(size as u64), size as u32)))?;
        Some(reply.bytes(size))
    }

    pub fn write(&self, lane: Lane, space: Space, address: u64, bytes: &[u8]) -> Option<()> {
        let Lane { warp: WarpId { device, sm, slot }, index } = lane;
        let size = bytes.len() as u32;
        let reply = self.api.attempt(match space {
            Space::Parameter => call!(writeParamMemory(device, sm, slot, address, bytes, size)),
            Space::Shared => call!(writeSharedMemory(device, sm, slot, address, bytes, size)),
            Space::Local => call!(writeLocalMemory(device, sm, slot, index, address, bytes, size)),
            _ => call!(writeGenericMemory(device, sm, slot, index, address, bytes, size)),
        });
        match reply.ok()? {
            Reply { status: ON_HOST, .. } => self.on_host(Request::WriteHost(address, bytes.to_vec().into())),
            reply => reply.ok(),
        }
        .map(drop)
    }

    fn write_register(&self, lane: Lane, register @ Register(bank, number): Register, value: u32) -> Option<()> {
        let Lane { warp: WarpId { device, sm, slot }, index } = lane;
        let predicates = || {
            let mut all: Predicates = self.succeed(read_call(lane, register))?.get(0);
            *all.get_mut(number as usize)? = value & 1;
            Some(Argument::from(bytemuck::bytes_of(&all)))
        };
        self.registers.borrow_mut().remove(&(lane.warp, register));
        self.succeed(match bank {
            Bank::General => call!(writeRegister(device, sm, slot, index, number, value)),
            Bank::Uniform => call!(writeUniformRegister(device, sm, slot, number, value)),
            Bank::Predicate => call!(writePredicates(device, sm, slot, index, PREDICATES, predicates()?)),
            Bank::UniformPredicate => call!(writeUniformPredicates(device, sm, slot, PREDICATES, predicates()?)),
        })
        .map(drop)
    }
}

impl Source for Live {
    fn launched_from(&self, launch: u64) -> Option<&Stack> {
        self.launched_from.get(&launch)
    }

    /// Once a second lane is asked for, the others are likely to follow, so they are read in one batch.
    fn register(&self, lane: Lane, peers: Mask, register @ Register(bank, number): Register) -> Option<u32> {
        let mut registers = self.registers.borrow_mut();
        let row = registers.entry((lane.warp, register)).or_default();
        if row[lane.index as usize].is_none() {
            let wanted = if row.iter().any(Option::is_some) { peers } else { 1 << lane.index };
            let missing: Vec<_> = lanes(wanted).filter(|&index| row[index].is_none()).collect();
            let replies =
                self.api.batch(missing.iter().map(|&index| read_call(lane.warp.lane(index), register))).ok()?;
            let position = if matches!(bank, Bank::General | Bank::Uniform) { 0 } else { number as usize };
            for (index, reply) in missing.into_iter().zip(replies) {
                row[index] = reply.ok().and_then(|reply| reply.get::<Predicates>(0).get(position).copied());
            }
        }
        row[lane.index as usize]
    }

    fn is_in_driver(&self, lane: Lane) -> bool {
        self.calls(lane, 64).is_none_or(|reply| reply.get::<u32>(2) > 0)
    }

    fn return_addresses(&self, lane: Lane) -> Vec<u64> {
        let read = |room| self.calls(lane, room);
        let Some(first) = read(64) else { return Vec::new() };
        let depth: u32 = first.get(1);
        let bytes = if depth > 64 { read(depth) } else { Some(first) }.map(|reply| reply.bytes(depth as usize * 8));
        bytes.unwrap_or_default().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
    }

    fn read(
        &self,
        Lane { warp: WarpId { device, sm, slot }, index }: Lane,
        space: Space,
        address: u64,
        size: usize,
    ) -> Option<Vec<u8>> {
        let room = Argument::Out(size as u64);
        let count = size as u32;
        let reply = self.api.attempt(match space {
            Space::Parameter => call!(readParamMemory(device, sm, slot, address, room, count)),
            Space::Shared => call!(readSharedMemory(device, sm, slot, address, room, count)),
            Space::Local => call!(readLocalMemory(device, sm, slot, index, address, room, count)),
            _ => call!(readGenericMemory(device, sm, slot, index, address, room, count)),
        });
        match reply.ok()? {
            Reply { status: ON_HOST, .. } => self.on_host(Request::ReadHost(address, size as u64)),
            reply => reply.ok(),
        }
        .map(|reply| reply.bytes(size))
    }

    fn window(&self, &Launch { device, grid_id, entry, .. }: &Launch, space: Space) -> Option<u64> {
        let read = || {
            let (_, is_clustered) = self.grids.get(&(device, grid_id))?.as_ref()?;
            let mut cubins = self.modules.values().filter_map(|module| module.cubin.as_ref());
            cubins.find(|cubin| cubin.find(entry.0).is_some()).filter(|cubin| cubin.arch <= 90 && !is_clustered)?;
            let bank: u64 =
                self.succeed(call!(getConstBankAddress(device, grid_id, 0u32, out::<u64>(), out::<u32>())))?.get(0);
            let windows: [u64; 2] =
                self.succeed(call!(readGlobalMemory(bank + WINDOWS, out::<[u64; 2]>(), 16u32)))?.get(0);
            windows.iter().all(|&base| base != 0 && base % (1 << 24) == 0).then_some(windows)
        };
        let mut known = self.windows.borrow_mut();
        let windows = known.entry((device, grid_id)).or_default();
        *windows = windows.or_else(read);
        Some((*windows)?[usize::from(space == Space::Local)])
    }

    fn uniform_registers(&self, device: u32) -> u32 {
        self.succeed(call!(getNumUniformRegisters(device, out::<u32>()))).map_or(0, |reply| reply.get(0))
    }
}

impl Hardware<Live> {
    pub(super) fn store(&self, lane: Lane, Home(cell, lowest, count): Home, value: u32) -> Result<(), Unavailable> {
        let field = u32::MAX >> (32 - count) << lowest;
        let word = self.load(lane, Home(cell, 0, 32))? & !field | value << lowest & field;
        let stored = match cell {
            Cell::Register(register) => self.source.write_register(lane, register, word),
            Cell::Local(address) => self.source.write(lane, Space::Local, address.into(), &word.to_le_bytes()),
            Cell::Value(_) => None,
        };
        stored.ok_or_else(|| Unavailable::Because("the driver cannot write that register".into()))
    }
}
