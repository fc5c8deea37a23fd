//! Copies and fills. Within the arena they are commands; to or from pageable memory we wait, then copy ourselves.

use super::memory::{Pitched, Triple};
use super::work::Work;
use crate::foreign;
use crate::runtime::{Result, Runtime, call_on_device};
use warpstep_agent_protocol::{Attempt, Command, HostEvent, Request, Rows, Status, arena};

/// `cudaMemcpyKind`.
const HOST_TO_HOST: i32 = 0;
const HOST_TO_DEVICE: i32 = 1;
const DEVICE_TO_HOST: i32 = 2;
const DEVICE_TO_DEVICE: i32 = 3;
pub const BY_ADDRESS: i32 = 4;

impl Runtime {
    /// Whether the rows are in the arena. It is an error if they leave their allocation.
    fn locate(&mut self, rows: Rows, must_be_on_device: bool) -> Result<bool> {
        let is_in_arena = arena::ALL.contains(&rows.address);
        let span = rows.span().ok_or(Status::InvalidValue)?;
        let is_valid = if is_in_arena { self.holder(rows.address, span).is_some() } else { !must_be_on_device };
        if is_valid && rows.address != 0 {
            Ok(is_in_arena)
        } else {
            self.refuse(Attempt::Reach(rows), Status::InvalidValue)
        }
    }

    pub fn copy(&mut self, to: Rows, from: Rows, kind: i32, stream: u64) -> Result {
        if !(HOST_TO_HOST..=BY_ADDRESS).contains(&kind) {
            return Err(Status::InvalidMemcpyDirection);
        }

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
            return Ok(());
        }
        if to_arena || from_arena {
            self.note(|_| if to_arena { HostEvent::Upload(to) } else { HostEvent::Download(from) });
        }
        // CUDA may only stage an upload, and return while the stream is still busy.
        let result = if to_arena { self.synchronize() } else { self.wait_for_stream(stream) };
        let here = |address, in_arena| if in_arena { self.arena.pointer(address, to.width) as u64 } else { address };
        for (target, source) in to.starts().zip(from.starts()).filter(|_| result.is_ok()) {
            foreign::copy(here(target, to_arena), here(source, from_arena), to.width);
        }
        self.places.iter().for_each(|_| self.send(Request::Transferred));
        result
    }

    pub fn fill(&mut self, to: Rows, pattern: &[u8]) -> Result {
        if to.width == 0 || to.count == 0 {
            return Ok(());
        }
        if to.width > to.pitch {
            return Err(Status::InvalidValue);
        }
        self.locate(to, true)?;
        self.command(match *pattern {
            [value] => Command::Fill { to, value },
            _ => Command::Repeat { to, pattern: pattern.to_vec().into() },
        });
        Ok(())
    }

    /// Without a stream, it waits if the host could see the difference.
    pub fn transfer(&mut self, work: Work, stream: Option<u64>) -> Result {
        let is_on_host = |rows: &Rows| !(arena::ALL.start..arena::HOST_VISIBLE.start).contains(&rows.address);
        let touches_host = match &work {
            Work::Copy(pairs, _) => pairs.iter().flatten().any(is_on_host),
            Work::Fill(slices, _) => slices.iter().any(is_on_host),
            _ => false,
        };
        self.submit(stream.unwrap_or(0), work)?;
        if stream.is_none() && touches_host { self.wait_for_stream(0) } else { Ok(()) }
    }

    pub fn volume_copy(&mut self, VolumeCopy { from, to, extent, kind }: &VolumeCopy) -> Result<Work> {
        // With an array at either end, the extent counts its texels.
        let array = [to, from].into_iter().find(|end| end.array != 0);
        let texel = array.map_or(Ok(1), |end| self.array(end.array).map(|array| array.format.texel_size()))?;
        let Triple([width, height, depth]) = *extent;
        let extent = Triple([width.saturating_mul(texel), height, depth]);
        let rows = |end: &VolumeEnd, layer: u64| {
            let Triple([x, y, z]) = end.position;
            match end.array {
                0 => Ok(slice(end.memory, end.position, extent, layer)),
                array => {
                    self.array(array)?.rows([x.saturating_mul(texel), y, z.saturating_add(layer)], extent.0[0], height)
                }
            }
        };
        Ok(Work::Copy(
            (0..depth).map(|layer| Ok([rows(to, layer)?, rows(from, layer)?])).collect::<Result<_>>()?,
            *kind,
        ))
    }

    fn within_symbol(&mut self, shadow: u64, offset: u64, size: u64) -> Result<Rows> {
        let variable = self.symbol(shadow)?;
        let fits = offset.saturating_add(size) <= variable.width;
        let rows = Rows::single(variable.address.wrapping_add(offset), size);
        if fits { Ok(rows) } else { self.refuse(Attempt::Reach(rows), Status::InvalidValue) }
    }
}

/// The last argument of a call's asynchronous form. The other form has whatever the register holds.
pub fn stream_if<const IS_ASYNC: bool>(stream: u64) -> Option<u64> {
    IS_ASYNC.then_some(stream)
}

pub extern "C" fn linear<const IS_ASYNC: bool>(to: u64, from: u64, size: u64, kind: i32, stream: u64) -> i32 {
    pitched::<IS_ASYNC>(to, size, from, size, size, 1, kind, stream)
}

pub extern "C" fn pitched<const IS_ASYNC: bool>(
    to: u64,
    to_pitch: u64,
    from: u64,
    from_pitch: u64,
    width: u64,
    count: u64,
    kind: i32,
    stream: u64,
) -> i32 {
    let pair = [(to, to_pitch), (from, from_pitch)].map(|(address, pitch)| Rows { address, width, pitch, count });
    call_on_device(|runtime| runtime.transfer(Work::Copy(vec![pair], kind), stream_if::<IS_ASYNC>(stream)))
}

pub extern "C" fn peer<const IS_ASYNC: bool>(
    to: u64,
    to_device: i32,
    from: u64,
    from_device: i32,
    size: u64,
    stream: u64,
) -> i32 {
    match call_on_device(|runtime| runtime.check_device(to_device).and(runtime.check_device(from_device)).map(drop)) {
        0 => linear::<IS_ASYNC>(to, from, size, DEVICE_TO_DEVICE, stream),
        code => code,
    }
}

pub extern "C" fn to_symbol<const IS_ASYNC: bool>(
    shadow: u64,
    from: u64,
    size: u64,
    offset: u64,
    kind: i32,
    stream: u64,
) -> i32 {
    call_on_device(|runtime| {
        let to = runtime.within_symbol(shadow, offset, size)?;
        if matches!(kind, HOST_TO_HOST | DEVICE_TO_HOST) {
            return Err(Status::InvalidMemcpyDirection);
        }
        runtime.transfer(Work::Copy(vec![[to, Rows::single(from, size)]], kind), stream_if::<IS_ASYNC>(stream))
    })
}

pub extern "C" fn from_symbol<const IS_ASYNC: bool>(
    to: u64,
    shadow: u64,
    size: u64,
    offset: u64,
    kind: i32,
    stream: u64,
) -> i32 {
    call_on_device(|runtime| {
        let from = runtime.within_symbol(shadow, offset, size)?;
        if matches!(kind, HOST_TO_HOST | HOST_TO_DEVICE) {
            return Err(Status::InvalidMemcpyDirection);
        }
        runtime.transfer(Work::Copy(vec![[Rows::single(to, size), from]], kind), stream_if::<IS_ASYNC>(stream))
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

pub extern "C" fn volume<const IS_ASYNC: bool>(copy: Option<&VolumeCopy>, stream: u64) -> i32 {
    call_on_device(|runtime| {
        let work = runtime.volume_copy(copy.ok_or(Status::InvalidValue)?)?;
        runtime.transfer(work, stream_if::<IS_ASYNC>(stream))
    })
}

pub extern "C" fn fill<const IS_ASYNC: bool>(address: u64, value: i32, size: u64, stream: u64) -> i32 {
    fill_pitched::<IS_ASYNC>(address, size, value, size, 1, stream)
}

pub extern "C" fn fill_pitched<const IS_ASYNC: bool>(
    address: u64,
    pitch: u64,
    value: i32,
    width: u64,
    count: u64,
    stream: u64,
) -> i32 {
    let work = Work::Fill(vec![Rows { address, width, pitch, count }], vec![value as u8]);
    call_on_device(|runtime| runtime.transfer(work, stream_if::<IS_ASYNC>(stream)))
}

pub extern "C" fn fill_volume<const IS_ASYNC: bool>(memory: Pitched, value: i32, extent: Triple, stream: u64) -> i32 {
    let slices = (0..extent.0[2]).map(|layer| slice(memory, Triple([0; 3]), extent, layer)).collect();
    call_on_device(|runtime| runtime.transfer(Work::Fill(slices, vec![value as u8]), stream_if::<IS_ASYNC>(stream)))
}
