//! Copies and fills. Within the arena they are commands; to or from pageable memory we wait, then copy ourselves.

use super::memory::{Pitched, Triple};
use crate::foreign;
use crate::runtime::{Result, Runtime, call_on_device};
use warpstep_commands::{Command, Request, Rows, Status, arena};

/// `cudaMemcpyKind`.
const HOST_TO_HOST: i32 = 0;
const HOST_TO_DEVICE: i32 = 1;
const DEVICE_TO_HOST: i32 = 2;
const DEVICE_TO_DEVICE: i32 = 3;
const BY_ADDRESS: i32 = 4;

impl Runtime {
    /// Whether the rows are in the arena. It is an error if they leave their allocation.
    fn locate(&self, rows: Rows, must_be_on_device: bool) -> Result<bool> {
        let is_in_arena = arena::ALL.contains(&rows.address);
        let span = rows.span().ok_or(Status::InvalidValue)?;
        let is_valid = if is_in_arena { self.holder(rows.address, span).is_some() } else { !must_be_on_device };
        if is_valid && rows.address != 0 { Ok(is_in_arena) } else { Err(Status::InvalidValue) }
    }

    /// With a stream, the copy is asynchronous.
    fn copy(&mut self, to: Rows, from: Rows, kind: i32, stream: Option<u64>) -> Result {
        if !(HOST_TO_HOST..=BY_ADDRESS).contains(&kind) {
            return Err(Status::InvalidMemcpyDirection);
        }
        self.check_stream(stream.unwrap_or(0))?;
        if to.width == 0 || to.count == 0 {
            return Ok(());
        }
        if to.width > to.pitch.min(from.pitch) {
            return Err(Status::InvalidPitchValue);
        }
        let to_arena = self.locate(to, matches!(kind, HOST_TO_DEVICE | DEVICE_TO_DEVICE))?;
        let from_arena = self.locate(from, matches!(kind, DEVICE_TO_HOST | DEVICE_TO_DEVICE))?;
        if to_arena && from_arena {
            self.command(Command::Copy { to, from });
            let touches_host = [to, from].iter().any(|rows| arena::HOST_VISIBLE.contains(&rows.address));
            return if stream.is_none() && touches_host { self.synchronize() } else { Ok(()) };
        }
        self.synchronize()?;
        let here = |address, in_arena| if in_arena { self.arena.pointer(address, to.width) as u64 } else { address };
        for (target, source) in to.starts().zip(from.starts()) {
            foreign::copy(here(target, to_arena), here(source, from_arena), to.width);
        }
        if to_arena {
            self.send(Request::Uploaded(to));
        }
        Ok(())
    }

    fn fill(&mut self, to: Rows, value: i32, stream: Option<u64>) -> Result {
        self.check_stream(stream.unwrap_or(0))?;
        if to.width == 0 || to.count == 0 {
            return Ok(());
        }
        if to.width > to.pitch {
            return Err(Status::InvalidValue);
        }
        self.locate(to, true)?;
        self.command(Command::Fill { to, value: value as u8 });
        if stream.is_none() && arena::HOST_VISIBLE.contains(&to.address) { self.synchronize() } else { Ok(()) }
    }

    fn within_symbol(&mut self, shadow: u64, offset: u64, size: u64) -> Result<Rows> {
        let variable = self.symbol(shadow)?;
        let fits = offset.saturating_add(size) <= variable.width;
        if fits { Ok(Rows::single(variable.address + offset, size)) } else { Err(Status::InvalidValue) }
    }
}

pub extern "C" fn linear(to: u64, from: u64, size: u64, kind: i32) -> i32 {
    pitched(to, size, from, size, size, 1, kind)
}

pub extern "C" fn linear_async(to: u64, from: u64, size: u64, kind: i32, stream: u64) -> i32 {
    pitched_async(to, size, from, size, size, 1, kind, stream)
}

pub extern "C" fn pitched(
    to: u64,
    to_pitch: u64,
    from: u64,
    from_pitch: u64,
    width: u64,
    count: u64,
    kind: i32,
) -> i32 {
    let rows = |address, pitch| Rows { address, width, pitch, count };
    call_on_device(|runtime| runtime.copy(rows(to, to_pitch), rows(from, from_pitch), kind, None))
}

pub extern "C" fn pitched_async(
    to: u64,
    to_pitch: u64,
    from: u64,
    from_pitch: u64,
    width: u64,
    count: u64,
    kind: i32,
    stream: u64,
) -> i32 {
    let rows = |address, pitch| Rows { address, width, pitch, count };
    call_on_device(|runtime| runtime.copy(rows(to, to_pitch), rows(from, from_pitch), kind, Some(stream)))
}

pub extern "C" fn peer(to: u64, to_device: i32, from: u64, from_device: i32, size: u64) -> i32 {
    call_on_device(|runtime| {
        runtime.check_device(to_device).and(runtime.check_device(from_device))?;
        runtime.copy(Rows::single(to, size), Rows::single(from, size), DEVICE_TO_DEVICE, None)
    })
}

pub extern "C" fn to_symbol(shadow: u64, from: u64, size: u64, offset: u64, kind: i32) -> i32 {
    call_on_device(|runtime| {
        let to = runtime.within_symbol(shadow, offset, size)?;
        if matches!(kind, HOST_TO_HOST | DEVICE_TO_HOST) {
            return Err(Status::InvalidMemcpyDirection);
        }
        runtime.copy(to, Rows::single(from, size), kind, None)
    })
}

pub extern "C" fn from_symbol(to: u64, shadow: u64, size: u64, offset: u64, kind: i32) -> i32 {
    call_on_device(|runtime| {
        let from = runtime.within_symbol(shadow, offset, size)?;
        if matches!(kind, HOST_TO_HOST | HOST_TO_DEVICE) {
            return Err(Status::InvalidMemcpyDirection);
        }
        runtime.copy(Rows::single(to, size), from, kind, None)
    })
}

/// One end of a `cudaMemcpy3DParms`.
#[repr(C)]
pub struct VolumeEnd {
    array: u64,
    position: Triple,
    memory: Pitched,
}

#[repr(C)]
pub struct VolumeCopy {
    from: VolumeEnd,
    to: VolumeEnd,
    extent: Triple,
    kind: i32,
}

fn slice(memory: Pitched, Triple([x, y, z]): Triple, Triple([width, count, _]): Triple, layer: u64) -> Rows {
    let row = z.wrapping_add(layer).wrapping_mul(memory.height).wrapping_add(y);
    let address = memory.address.wrapping_add(row.wrapping_mul(memory.pitch)).wrapping_add(x);
    Rows { address, width, pitch: memory.pitch, count }
}

pub extern "C" fn volume(copy: Option<&VolumeCopy>) -> i32 {
    call_on_device(|runtime| {
        let VolumeCopy { from, to, extent, kind } = copy.ok_or(Status::InvalidValue)?;
        if from.array != 0 || to.array != 0 {
            return Err(runtime.unsupported("CUDA arrays in cudaMemcpy3D"));
        }
        let rows = |end: &VolumeEnd, layer| slice(end.memory, end.position, *extent, layer);
        (0..extent.0[2]).try_for_each(|layer| runtime.copy(rows(to, layer), rows(from, layer), *kind, None))
    })
}

pub extern "C" fn fill(address: u64, value: i32, size: u64) -> i32 {
    fill_pitched(address, size, value, size, 1)
}

pub extern "C" fn fill_async(address: u64, value: i32, size: u64, stream: u64) -> i32 {
    call_on_device(|runtime| runtime.fill(Rows::single(address, size), value, Some(stream)))
}

pub extern "C" fn fill_pitched(address: u64, pitch: u64, value: i32, width: u64, count: u64) -> i32 {
    call_on_device(|runtime| runtime.fill(Rows { address, width, pitch, count }, value, None))
}

pub extern "C" fn fill_volume(memory: Pitched, value: i32, extent: Triple) -> i32 {
    call_on_device(|runtime| {
        (0..extent.0[2]).try_for_each(|layer| runtime.fill(slice(memory, Triple([0; 3]), extent, layer), value, None))
    })
}
