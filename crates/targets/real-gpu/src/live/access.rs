//! Reads and writes the registers and memory of a halted device.

use super::LiveState;
use crate::api::{call, out};
use crate::gpu::{RealGpu, StateSource};
use crate::transport::HostStack;
use crate::transport::{ApiArgument, ApiCall, ApiReply, DriverRequest, DriverResponse};
use crate::unwind::{RegisterPart, WordLocation};
use warpstep_cubin::{MachineRegister, RegisterBank};
use warpstep_gpu_interface::{ActiveLaunch, Lane, Mask, Space, Unavailable, WarpId, lanes};

/// `CUDBG_ERROR_ADDRESS_NOT_IN_DEVICE_MEM`, for pinned memory and for managed memory that is on the host at present.
const ON_HOST: u32 = 0x1e;
const PAGE_BYTES: usize = 256;
const PREDICATES: u32 = 7;
/// Where constant bank 0 holds the bases of the shared and the local window, from Volta to Hopper.
const WINDOWS_OFFSET: u64 = 0x18;

type Predicates = [u32; PREDICATES as usize];

fn read_call(
    Lane { warp: WarpId { device, sm, slot }, index }: Lane,
    MachineRegister(bank, number): MachineRegister,
) -> ApiCall {
    match bank {
        RegisterBank::General => call!(readRegister(device, sm, slot, index, number, out::<u32>())),
        RegisterBank::Uniform => call!(readUniformRegisterRange(device, sm, slot, number, 1u32, out::<u32>())),
        RegisterBank::Predicate => call!(readPredicates(device, sm, slot, index, PREDICATES, out::<Predicates>())),
        RegisterBank::UniformPredicate => {
            call!(readUniformPredicates(device, sm, slot, PREDICATES, out::<Predicates>()))
        }
    }
}

impl LiveState {
    fn call_if_possible(&self, call: ApiCall) -> Option<ApiReply> {
        self.api.try_call(call).ok()?.ok()
    }

    /// The reply has the return addresses, the call depth, and the depth of calls within the driver.
    fn read_calls(&self, Lane { warp: WarpId { device, sm, slot }, index }: Lane, capacity: u32) -> Option<ApiReply> {
        let addresses = ApiArgument::Out(u64::from(capacity) * 8);
        self.call_if_possible(call!(readAllVirtualReturnAddresses(
            device,
            sm,
            slot,
            index,
            addresses,
            capacity,
            out::<u32>(),
            out::<u32>()
        )))
    }

    fn access_host(&self, request: DriverRequest) -> Option<ApiReply> {
        if let Ok(DriverResponse::Reply(reply)) = self.api.request(request) { reply.ok() } else { None }
    }

    fn read_device(&self, lane: Lane, space: Space, address: u64, size: usize) -> Option<ApiReply> {
        let Lane { warp: WarpId { device, sm, slot }, index } = lane;
        let capacity = ApiArgument::Out(size as u64);
        let count = size as u32;
        let reply = self.api.try_call(match space {
            Space::Parameter => call!(readParamMemory(device, sm, slot, address, capacity, count)),
            Space::Shared => call!(readSharedMemory(device, sm, slot, address, capacity, count)),
            Space::Local => call!(readLocalMemory(device, sm, slot, index, address, capacity, count)),
            _ => call!(readGenericMemory(device, sm, slot, index, address, capacity, count)),
        });
        reply.ok()
    }

    /// Unlike a generic read, this needs no warp.
    pub fn read_global(&self, address: u64, size: usize) -> Option<Vec<u8>> {
        let reply =
            self.call_if_possible(call!(readGlobalMemory(address, ApiArgument::Out(size as u64), size as u32)))?;
        Some(reply.bytes(size))
    }

    pub fn write(&self, lane: Lane, space: Space, address: u64, bytes: &[u8]) -> Option<()> {
        let Lane { warp: WarpId { device, sm, slot }, index } = lane;
        let size = bytes.len() as u32;
        self.pages.borrow_mut().clear();
        let reply = self.api.try_call(match space {
            Space::Parameter => call!(writeParamMemory(device, sm, slot, address, bytes, size)),
            Space::Shared => call!(writeSharedMemory(device, sm, slot, address, bytes, size)),
            Space::Local => call!(writeLocalMemory(device, sm, slot, index, address, bytes, size)),
            _ => call!(writeGenericMemory(device, sm, slot, index, address, bytes, size)),
        });
        match reply.ok()? {
            ApiReply { status: ON_HOST, .. } => {
                self.access_host(DriverRequest::WriteHost(address, bytes.to_vec().into()))
            }
            reply => reply.ok(),
        }
        .map(drop)
    }

    fn write_register(
        &self,
        lane: Lane,
        register @ MachineRegister(bank, number): MachineRegister,
        value: u32,
    ) -> Option<()> {
        let Lane { warp: WarpId { device, sm, slot }, index } = lane;
        let predicates = || {
            let mut all: Predicates = self.call_if_possible(read_call(lane, register))?.get(0);
            *all.get_mut(number as usize)? = value & 1;
            Some(ApiArgument::from(bytemuck::bytes_of(&all)))
        };
        self.registers.borrow_mut().remove(&(lane.warp, register));
        self.call_if_possible(match bank {
            RegisterBank::General => call!(writeRegister(device, sm, slot, index, number, value)),
            RegisterBank::Uniform => call!(writeUniformRegister(device, sm, slot, number, value)),
            RegisterBank::Predicate => call!(writePredicates(device, sm, slot, index, PREDICATES, predicates()?)),
            RegisterBank::UniformPredicate => {
                call!(writeUniformPredicates(device, sm, slot, PREDICATES, predicates()?))
            }
        })
        .map(drop)
    }
}

impl StateSource for LiveState {
    fn process(&self) -> Option<warpstep_gpu_interface::GpuProcess> {
        self.process
    }

    fn launched_from(&self, launch: u64) -> Option<&HostStack> {
        self.launched_from.get(&launch)
    }

    /// Once a second lane is asked for, the others are likely to follow, so they are read in one batch.
    fn register(
        &self,
        lane: Lane,
        peers: Mask,
        register @ MachineRegister(bank, number): MachineRegister,
    ) -> Option<u32> {
        let mut registers = self.registers.borrow_mut();
        let row = registers.entry((lane.warp, register)).or_default();
        if row[lane.index as usize].is_none() {
            let lanes_to_read = if row.iter().any(Option::is_some) { peers } else { 1 << lane.index };
            let missing: Vec<_> = lanes(lanes_to_read).filter(|&index| row[index].is_none()).collect();
            let replies =
                self.api.batch(missing.iter().map(|&index| read_call(lane.warp.lane(index), register))).ok()?;
            let position =
                if matches!(bank, RegisterBank::General | RegisterBank::Uniform) { 0 } else { number as usize };
            for (index, reply) in missing.into_iter().zip(replies) {
                row[index] = reply.ok().and_then(|reply| reply.get::<Predicates>(0).get(position).copied());
            }
        }
        row[lane.index as usize]
    }

    fn is_in_driver(&self, lane: Lane) -> bool {
        self.read_calls(lane, 64).is_none_or(|reply| reply.get::<u32>(2) > 0)
    }

    fn return_addresses(&self, lane: Lane) -> Vec<u64> {
        let read = |capacity| self.read_calls(lane, capacity);
        let Some(first) = read(64) else { return Vec::new() };
        let depth: u32 = first.get(1);
        let bytes = if depth > 64 { read(depth) } else { Some(first) }.map(|reply| reply.bytes(depth as usize * 8));
        bytes.unwrap_or_default().as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
    }

    /// A call costs about the same for a page as for a byte, and an array's elements are read one after the other.
    fn read(&self, lane: Lane, space: Space, address: u64, size: usize) -> Option<Vec<u8>> {
        let offset = (address % PAGE_BYTES as u64) as usize;
        if offset + size <= PAGE_BYTES {
            let start = address - offset as u64;
            let read_page = || Some(self.read_device(lane, space, start, PAGE_BYTES)?.ok()?.bytes(PAGE_BYTES));
            if let Some(page) = self.pages.borrow_mut().entry((lane, space, start)).or_insert_with(read_page) {
                return Some(page[offset..][..size].to_vec());
            }
        }
        match self.read_device(lane, space, address, size)? {
            ApiReply { status: ON_HOST, .. } => self.access_host(DriverRequest::ReadHost(address, size as u64)),
            reply => reply.ok(),
        }
        .map(|reply| reply.bytes(size))
    }

    fn window(&self, &ActiveLaunch { device, grid_id, entry, .. }: &ActiveLaunch, space: Space) -> Option<u64> {
        let read = || {
            let is_clustered = self.grids.get(&(device, grid_id))?.as_ref()?.cluster.is_some();
            let mut cubins = self.modules.values().filter_map(|module| module.cubin.as_ref());
            cubins.find(|cubin| cubin.find(entry.0).is_some()).filter(|cubin| cubin.arch <= 90 && !is_clustered)?;
            let bank: u64 = self
                .call_if_possible(call!(getConstBankAddress(device, grid_id, 0u32, out::<u64>(), out::<u32>())))?
                .get(0);
            let windows: [u64; 2] =
                self.call_if_possible(call!(readGlobalMemory(bank + WINDOWS_OFFSET, out::<[u64; 2]>(), 16u32)))?.get(0);
            windows.iter().all(|&base| base != 0 && base % (1 << 24) == 0).then_some(windows)
        };
        let mut known = self.windows.borrow_mut();
        let windows = known.entry((device, grid_id)).or_default();
        *windows = windows.or_else(read);
        Some((*windows)?[usize::from(space == Space::Local)])
    }

    fn uniform_registers(&self, device: u32) -> u32 {
        self.call_if_possible(call!(getNumUniformRegisters(device, out::<u32>()))).map_or(0, |reply| reply.get(0))
    }
}

impl RealGpu<LiveState> {
    pub(super) fn store(
        &self,
        lane: Lane,
        RegisterPart(location, lowest, count): RegisterPart,
        value: u32,
    ) -> Result<(), Unavailable> {
        let field = u32::MAX >> (32 - count) << lowest;
        let word = self.load(lane, RegisterPart(location, 0, 32))? & !field | value << lowest & field;
        let stored = match location {
            WordLocation::Register(register) => self.source.write_register(lane, register, word),
            WordLocation::Local(address) => self.source.write(lane, Space::Local, address.into(), &word.to_le_bytes()),
            WordLocation::Value(_) => None,
        };
        stored.ok_or_else(|| Unavailable::Because("the driver cannot write that register".into()))
    }
}
