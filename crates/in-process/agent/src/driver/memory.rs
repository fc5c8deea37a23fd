//! The driver's calls on memory that have no twin in the runtime.

use super::context;
use crate::api::work::Work;
use crate::api::{Out, copy, put};
use crate::foreign;
use crate::runtime::{CURRENT_DEVICE, call, call_on_device};
use warpstep_agent_protocol::{MemoryKind, Rows, Status};

/// `CUmemorytype`.
const HOST: u32 = 1;
const DEVICE: u32 = 2;
const ARRAY: u32 = 3;

pub fn fill(address: u64, pattern: &[u8], count: u64, stream: Option<u64>) -> i32 {
    if !address.is_multiple_of(pattern.len() as u64) {
        return Status::InvalidValue as i32;
    }
    let rows = Rows::single(address, count.saturating_mul(pattern.len() as u64));
    call_on_device(|runtime| runtime.transfer(Work::Fill(vec![rows], pattern.into()), stream))
}

#[repr(C)]
struct PlaneEnd {
    x: u64,
    y: u64,
    kind: u32,
    on_host: u64,
    on_device: u64,
    array: u64,
    pitch: u64,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub struct PlaneCopy {
    from: PlaneEnd,
    to: PlaneEnd,
    width: u64,
    count: u64,
}

impl PlaneCopy {
    pub fn submit(&self, stream: Option<u64>) -> i32 {
        call_on_device(|runtime| {
            let rows = |end: &PlaneEnd| {
                let start = if end.kind == HOST { end.on_host } else { end.on_device };
                let address = start.wrapping_add(end.y.wrapping_mul(end.pitch)).wrapping_add(end.x);
                match end.kind {
                    ARRAY => runtime.array(end.array)?.rows([end.x, end.y, 0], self.width, self.count),
                    _ => Ok(Rows { address, width: self.width, pitch: end.pitch.max(self.width), count: self.count }),
                }
            };
            runtime.transfer(Work::Copy(vec![[rows(&self.to)?, rows(&self.from)?]], copy::BY_ADDRESS), stream)
        })
    }
}

pub fn range(start: Out<u64>, size: Out<u64>, address: u64) -> i32 {
    call(|runtime| {
        let (first, allocation) = runtime.start_and_holder(address, 1).ok_or(Status::SymbolNotFound)?;
        // CUDA lets either be null.
        let _ = (put(start, first), put(size, allocation.size));
        Ok(())
    })
}

/// One `CUpointer_attribute`.
pub fn attribute(out: u64, attribute: i32, address: u64) -> i32 {
    call(|runtime| {
        let (start, size, kind, device) = match (runtime.start_and_holder(address, 1), runtime.registration(address)) {
            (Some((start, found)), _) => (start, found.size, found.kind, found.device),
            (_, Some((start, found))) => (start, found.size, MemoryKind::Pinned, CURRENT_DEVICE.get()),
            _ => return Err(Status::InvalidValue),
        };
        match attribute {
            1 => foreign::write(out, context::handle(device)),
            2 => foreign::write(out, if kind == MemoryKind::Pinned { HOST } else { DEVICE }),
            3 if kind == MemoryKind::Pinned => foreign::write(out, runtime.device_address(address)?),
            4 if kind == MemoryKind::Device => return Err(Status::InvalidValue),
            3 | 4 => foreign::write(out, address),
            7 | 11 => foreign::write(out, start),
            8 => foreign::write(out, u32::from(kind == MemoryKind::Managed)),
            9 => foreign::write(out, device),
            12 => foreign::write(out, size),
            _ => return Err(runtime.unsupported(&format!("attribute {attribute} of a pointer"))),
        }
        Ok(())
    })
}

/// Here a pointer that CUDA does not know is no error, and its attributes are left as they are.
pub fn attributes(count: u32, attributes: u64, outs: u64, address: u64) -> i32 {
    let each = |index: u64| attribute(foreign::read(outs + 8 * index), foreign::read(attributes + 4 * index), address);
    (0..count.into()).map(each).find(|&code| code > Status::InvalidValue as i32).unwrap_or(0)
}
