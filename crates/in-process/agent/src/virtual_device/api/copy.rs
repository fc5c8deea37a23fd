//! The `memcpy` functions, for linear memory, variables and copies that a structure describes.
//!
//! Invariant: each `unsafe` block here marks memory that the program has passed as one end of a copy, with the extent
//! that the same call gives it. The `unsafe` functions require that of their arguments.
#![allow(unsafe_code)]

use super::types::{DRIVER_ARRAY_MEMORY, DRIVER_DEVICE_MEMORY, DRIVER_HOST_MEMORY, Extent3, PitchedPtr};
use crate::interpose::current_call;
use crate::process::{CudaResult, UserPtr};
use crate::virtual_device::state::context::device_of;
use crate::virtual_device::state::copy::{CopyDirection, RowCopy};
use crate::virtual_device::state::host_memory::CopyRows;
use crate::virtual_device::state::work::{Work, is_on_host};
use crate::virtual_device::state::{CudaState, with_device};
use warpstep_agent_protocol::{CudaError, Rows, StreamId};

entry_points! {
    cudaMemcpy(to: u64, from: u64, size: u64, kind: CopyDirection) =>
        submit(unsafe { linear(to, from, size, kind) }, None),
    cudaMemcpyAsync(to: u64, from: u64, size: u64, kind: CopyDirection, stream: u64) =>
        submit(unsafe { linear(to, from, size, kind) }, Some(stream)),
    cuMemcpy | cuMemcpyHtoD | cuMemcpyDtoH | cuMemcpyDtoD(to: u64, from: u64, size: u64) =>
        submit(unsafe { linear(to, from, size, direction_in_name()) }, None),
    cuMemcpyAsync | cuMemcpyHtoDAsync | cuMemcpyDtoHAsync | cuMemcpyDtoDAsync(
        to: u64, from: u64, size: u64, stream: u64,
    ) => submit(unsafe { linear(to, from, size, direction_in_name()) }, Some(stream)),
    cuMemcpyPeer(to: u64, to_context: u64, from: u64, from_context: u64, size: u64) =>
        unsafe { copy_peer(to, from, [to_context, from_context].map(|context| device_of(context) as i32), size, None) },
    cuMemcpyPeerAsync(to: u64, _to_context: u64, from: u64, _from_context: u64, size: u64, stream: u64) =>
        submit(unsafe { linear(to, from, size, CopyDirection::DEVICE_TO_DEVICE) }, Some(stream)),
    cudaMemcpyPeer(to: u64, to_device: i32, from: u64, from_device: i32, size: u64) =>
        unsafe { copy_peer(to, from, [to_device, from_device], size, None) },
    cudaMemcpyPeerAsync(to: u64, to_device: i32, from: u64, from_device: i32, size: u64, stream: u64) =>
        unsafe { copy_peer(to, from, [to_device, from_device], size, Some(stream)) },

    cudaMemcpy2D(to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, count: u64, kind: CopyDirection) =>
        submit(unsafe { pitched([(to, to_pitch), (from, from_pitch)], width, count, kind) }, None),
    cudaMemcpy2DAsync(
        to: u64, to_pitch: u64, from: u64, from_pitch: u64, width: u64, count: u64, kind: CopyDirection, stream: u64,
    ) => submit(unsafe { pitched([(to, to_pitch), (from, from_pitch)], width, count, kind) }, Some(stream)),
    cuMemcpy2D | cuMemcpy2DUnaligned(copy: UserPtr<Memcpy2D>) => copy.read()?.submit(None),
    cuMemcpy2DAsync(copy: UserPtr<Memcpy2D>, stream: u64) => copy.read()?.submit(Some(stream)),
    cuMemcpy3D(copy: UserPtr<DriverMemcpy3D>) => submit_made(None, &|state| copy.read()?.work(state)),
    cuMemcpy3DAsync(copy: UserPtr<DriverMemcpy3D>, stream: u64) => submit_made(Some(stream), &|state| copy.read()?.work(state)),
    cudaMemcpy3D(copy: UserPtr<Memcpy3DParms>) => submit_made(None, &|state| copy.read()?.work(state)),
    cudaMemcpy3DAsync(copy: UserPtr<Memcpy3DParms>, stream: u64) =>
        submit_made(Some(stream), &|state| copy.read()?.work(state)),

    cudaMemcpy3DPeer(copy: UserPtr<Memcpy3DPeerParms>) => copy.read()?.submit(None),
    cudaMemcpy3DPeerAsync(copy: UserPtr<Memcpy3DPeerParms>, stream: u64) => copy.read()?.submit(Some(stream)),
    // `CUDA_MEMCPY3D_PEER` has contexts where `CUDA_MEMCPY3D` has reserved words.
    cuMemcpy3DPeer(copy: UserPtr<DriverMemcpy3D>) => submit_made(None, &|state| copy.read()?.work(state)),
    cuMemcpy3DPeerAsync(copy: UserPtr<DriverMemcpy3D>, stream: u64) => submit_made(Some(stream), &|state| copy.read()?.work(state)),
    // The attributes only tune performance.
    cudaMemcpyBatchAsync | cuMemcpyBatchAsync_v2(
        to: UserPtr<u64>, from: UserPtr<u64>, sizes: UserPtr<u64>, count: u64, _attributes: u64, _indices: u64, _attribute_count: u64,
        stream: u64,
    ) => unsafe { batch([to, from, sizes], count, stream) },
    cudaMemcpyBatchAsync_cuda12 | cuMemcpyBatchAsync(
        to: UserPtr<u64>, from: UserPtr<u64>, sizes: UserPtr<u64>, count: u64, _attributes: u64, _indices: u64, _attribute_count: u64,
        _failed: u64, stream: u64,
    ) => unsafe { batch([to, from, sizes], count, stream) },

    cudaMemcpyToSymbol(shadow: u64, from: u64, size: u64, offset: u64, kind: CopyDirection) =>
        unsafe { LinearEnd::source(Rows::single(from, size), kind) }.copy_variable(shadow, offset, None),
    cudaMemcpyToSymbolAsync(shadow: u64, from: u64, size: u64, offset: u64, kind: CopyDirection, stream: u64) =>
        unsafe { LinearEnd::source(Rows::single(from, size), kind) }.copy_variable(shadow, offset, Some(stream)),
    cudaMemcpyFromSymbol(to: u64, shadow: u64, size: u64, offset: u64, kind: CopyDirection) =>
        unsafe { LinearEnd::target(Rows::single(to, size), kind) }.copy_variable(shadow, offset, None),
    cudaMemcpyFromSymbolAsync(to: u64, shadow: u64, size: u64, offset: u64, kind: CopyDirection, stream: u64) =>
        unsafe { LinearEnd::target(Rows::single(to, size), kind) }.copy_variable(shadow, offset, Some(stream)),
}

/// # Safety
/// The module's invariant.
pub unsafe fn copy_rows(to: Rows, from: Rows, stream: Option<u64>) -> CudaResult {
    let ends = [(to.address, to.pitch), (from.address, from.pitch)];
    submit(unsafe { pitched(ends, to.width, to.count, CopyDirection::BY_ADDRESS) }, stream)
}

/// A copy without a stream is synchronous.
fn submit(work: Work, stream: Option<u64>) -> CudaResult {
    with_device(|state| state.transfer(work, stream))
}

/// Like [`submit`], for a copy that needs the state to find its ends.
pub fn submit_made(stream: Option<u64>, make: &dyn Fn(&mut CudaState) -> CudaResult<Work>) -> CudaResult {
    with_device(|state| make(state).and_then(|work| state.transfer(work, stream)))
}

/// `ends` has the address and pitch of the target, and then those of the source.
unsafe fn pitched(ends: [(u64, u64); 2], width: u64, count: u64, direction: CopyDirection) -> Work {
    let [to, from] =
        ends.map(|(address, pitch)| unsafe { CopyRows::from_program(Rows { address, width, pitch, count }) });
    Work::Copy(vec![RowCopy { to, from }], direction)
}

/// # Safety
/// The module's invariant.
pub unsafe fn linear(to: u64, from: u64, size: u64, direction: CopyDirection) -> Work {
    unsafe { pitched([(to, size), (from, size)], size, 1, direction) }
}

unsafe fn copy_peer(to: u64, from: u64, devices: [i32; 2], size: u64, stream: Option<u64>) -> CudaResult {
    submit_between(devices, stream, &|_| Ok(unsafe { linear(to, from, size, CopyDirection::DEVICE_TO_DEVICE) }))
}

fn submit_between(
    devices: [i32; 2],
    stream: Option<u64>,
    make: &dyn Fn(&mut CudaState) -> CudaResult<Work>,
) -> CudaResult {
    with_device(|state| {
        let others = [state.check_device(devices[0])?, state.check_device(devices[1])?].map(StreamId::legacy);
        // Without a stream, the copy is ordered with the work of both devices.
        let others = if stream.is_none() { &others[..] } else { &[] };
        let own = state.stream_id(0)?;
        others.iter().for_each(|&other| state.chain(other, own));
        make(state).and_then(|work| state.transfer(work, stream))?;
        others.iter().for_each(|&other| state.chain(own, other));
        Ok(())
    })
}

/// `arrays` are those of the targets, the sources and the sizes.
unsafe fn batch(arrays: [UserPtr<u64>; 3], count: u64, stream: u64) -> CudaResult {
    submit_made(Some(stream), &|state| {
        super::memory::require(count > 0 && state.stream_id(stream)?.handle != 0)?;
        let [to, from, sizes] = arrays.map(|array| unsafe { array.read_array(count) });
        super::memory::require(sizes.as_ref().is_ok_and(|sizes| !sizes.contains(&0)))?;
        let end = |address, size| unsafe { CopyRows::from_program(Rows::single(address, size)) };
        let parts = to?.into_iter().zip(from?).zip(sizes?);
        let parts = parts.map(|((to, from), size)| RowCopy { to: end(to, size), from: end(from, size) });
        Ok(Work::Copy(parts.collect(), CopyDirection::BY_ADDRESS))
    })
}

/// The direction that the name of the driver's function gives.
fn direction_in_name() -> CopyDirection {
    use CopyDirection as To;
    let names = [("HtoD", To::HOST_TO_DEVICE), ("DtoH", To::DEVICE_TO_HOST), ("DtoD", To::DEVICE_TO_DEVICE)];
    names
        .into_iter()
        .find(|(name, _)| current_call::name().0.contains(name))
        .map_or(To::BY_ADDRESS, |(_, direction)| direction)
}

/// The program's end of a copy whose other end is a variable or a CUDA array.
#[derive(Clone, Copy)]
pub struct LinearEnd {
    memory: CopyRows,
    is_source: bool,
    direction: CopyDirection,
}

impl LinearEnd {
    pub unsafe fn source(rows: Rows, direction: CopyDirection) -> LinearEnd {
        LinearEnd { memory: unsafe { CopyRows::from_program(rows) }, is_source: true, direction }
    }

    pub unsafe fn target(rows: Rows, direction: CopyDirection) -> LinearEnd {
        LinearEnd { memory: unsafe { CopyRows::from_program(rows) }, is_source: false, direction }
    }

    /// Pairs this end, or a part of it, with the other end.
    fn pair(self, own: CopyRows, other: CopyRows) -> RowCopy {
        if self.is_source { RowCopy { to: other, from: own } } else { RowCopy { to: own, from: other } }
    }

    fn copy_variable(self, shadow: u64, offset: u64, stream: Option<u64>) -> CudaResult {
        self.submit(stream, &|state| self.with_variable(state, shadow, offset))
    }

    /// An empty copy succeeds whatever its other end is.
    fn submit(self, stream: Option<u64>, make: &dyn Fn(&mut CudaState) -> CudaResult<Work>) -> CudaResult {
        let Rows { width, count, .. } = self.memory.rows();
        submit_made(stream, &|state| if width == 0 || count == 0 { Ok(Work::Empty) } else { make(state) })
    }

    /// The other end of each part is on the device, which the direction must agree with.
    fn work(self, parts: Vec<RowCopy>) -> CudaResult<Work> {
        let takes_it_for_host =
            if self.is_source { self.direction.is_to_host() } else { self.direction.is_from_host() };
        if takes_it_for_host { Err(CudaError::InvalidMemcpyDirection) } else { Ok(Work::Copy(parts, self.direction)) }
    }

    pub fn with_variable(self, state: &mut CudaState, shadow: u64, offset: u64) -> CudaResult<Work> {
        let variable = state.variable_rows(shadow, offset, self.memory.rows().width)?;
        self.work(vec![self.pair(self.memory, variable)])
    }

    pub fn copy_array_2d(self, array: u64, x: u64, y: u64, stream: Option<u64>) -> CudaResult {
        self.submit(stream, &|state| {
            let Rows { width, count, .. } = self.memory.rows();
            let rectangle = state.array(array)?.rectangle([x, y, 0], width, count)?;
            self.work(vec![self.pair(self.memory, rectangle)])
        })
    }

    /// Copies bytes that continue from one row of the array to the next.
    pub fn copy_array_bytes(self, array: u64, x: u64, y: u64, stream: Option<u64>) -> CudaResult {
        self.submit(stream, &|state| {
            let Rows { mut address, width: size, .. } = self.memory.rows();
            let mut parts = Vec::new();
            for in_array in state.array(array)?.consecutive_rows(x, y, size)? {
                let width = in_array.rows().width;
                // SAFETY: the widths add up to the size of this end.
                parts.push(self.pair(unsafe { CopyRows::from_program(Rows::single(address, width)) }, in_array));
                address += width;
            }
            self.work(parts)
        })
    }
}

/// `CUDA_MEMCPY2D`. Its fields are private, so a value always comes from the program.
#[repr(C)]
#[derive(Clone, Copy)]
struct Memcpy2D {
    from: Memcpy2DEnd,
    to: Memcpy2DEnd,
    width: u64,
    count: u64,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Memcpy2DEnd {
    x: u64,
    y: u64,
    memory_type: u32,
    on_host: u64,
    on_device: u64,
    array: u64,
    pitch: u64,
}

impl Memcpy2DEnd {
    /// The rows in one slice, each of which has `slice_rows` unless the end is an array.
    fn rows(self, state: &CudaState, (slice, slice_rows): (u64, u64), width: u64, count: u64) -> CudaResult<CopyRows> {
        if self.memory_type == DRIVER_ARRAY_MEMORY {
            return state.array(self.array)?.rectangle([self.x, self.y, slice], width, count);
        }
        let address = if self.memory_type == DRIVER_HOST_MEMORY { self.on_host } else { self.on_device };
        let pitch =
            if self.pitch == 0 || count == 1 && slice == 0 && self.y == 0 { self.pitch.max(width) } else { self.pitch };
        let memory = PitchedPtr { address, pitch, width, height: slice_rows };
        Ok(unsafe { CopyRows::from_program(memory.rows([self.x, self.y, slice], width, count)) })
    }
}

impl Memcpy2D {
    fn submit(self, stream: Option<u64>) -> CudaResult {
        submit_made(stream, &|state| {
            let [to, from] = [self.to, self.from].map(|end| end.rows(state, (0, 0), self.width, self.count));
            Ok(Work::Copy(vec![RowCopy { to: to?, from: from? }], CopyDirection::BY_ADDRESS))
        })
    }
}

/// `CUDA_MEMCPY3D`. Its fields are private, so a value always comes from the program.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct DriverMemcpy3D {
    from: DriverMemcpy3DEnd,
    to: DriverMemcpy3DEnd,
    extent: Extent3,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct DriverMemcpy3DEnd {
    position: Extent3,
    level: u64,
    memory_type: u32,
    on_host: u64,
    on_device: u64,
    array: u64,
    reserved: u64,
    pitch: u64,
    height: u64,
}

impl DriverMemcpy3D {
    pub fn of(copy: Memcpy3DParms) -> DriverMemcpy3D {
        let end = |Memcpy3DEnd { position, memory: PitchedPtr { address, pitch, height, .. }, .. }| {
            let is_host = is_on_host(Rows::single(address, 0));
            let (memory_type, on_host, on_device) =
                if is_host { (DRIVER_HOST_MEMORY, address, 0) } else { (DRIVER_DEVICE_MEMORY, 0, address) };
            DriverMemcpy3DEnd {
                position,
                level: 0,
                memory_type,
                on_host,
                on_device,
                array: 0,
                reserved: 0,
                pitch,
                height,
            }
        };
        DriverMemcpy3D { from: end(copy.from), to: end(copy.to), extent: copy.extent }
    }

    pub fn work(self, state: &CudaState) -> CudaResult<Work> {
        let Extent3([width, count, depth]) = self.extent;
        let rows = |end: DriverMemcpy3DEnd, slice: u64| {
            let DriverMemcpy3DEnd {
                position: Extent3([x, y, z]), memory_type, on_host, on_device, array, pitch, ..
            } = end;
            let height = if end.height == 0 { count } else { end.height };
            Memcpy2DEnd { x, y, memory_type, on_host, on_device, array, pitch }.rows(
                state,
                (z.wrapping_add(slice), height),
                width,
                count,
            )
        };
        let parts = (0..depth).map(|slice| Ok(RowCopy { to: rows(self.to, slice)?, from: rows(self.from, slice)? }));
        Ok(Work::Copy(parts.collect::<CudaResult<_>>()?, CopyDirection::BY_ADDRESS))
    }
}

/// `cudaMemcpy3DParms`. Its fields are private, so a value always comes from the program.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Memcpy3DParms {
    from: Memcpy3DEnd,
    to: Memcpy3DEnd,
    extent: Extent3,
    direction: CopyDirection,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Memcpy3DEnd {
    array: u64,
    position: Extent3,
    memory: PitchedPtr,
}

/// `cudaMemcpy3DPeerParms`, in which each end has a device.
#[repr(C)]
#[derive(Clone, Copy)]
struct Memcpy3DPeerParms {
    from: Memcpy3DEnd,
    from_device: i32,
    to: Memcpy3DEnd,
    to_device: i32,
    extent: Extent3,
}

impl Memcpy3DPeerParms {
    fn submit(self, stream: Option<u64>) -> CudaResult {
        let Memcpy3DPeerParms { from, to, extent, .. } = self;
        let copy = Memcpy3DParms { from, to, extent, direction: CopyDirection::DEVICE_TO_DEVICE };
        submit_between([self.to_device, self.from_device], stream, &|state| copy.work(state))
    }
}

impl Memcpy3DParms {
    /// Describes a copy by its addresses, if it has evenly spaced slices.
    pub fn of(work: &Work) -> Option<Memcpy3DParms> {
        let Work::Copy(parts, direction) = work else { return None };
        let end = |rows_of: fn(&RowCopy) -> Rows| {
            let Rows { address, width, pitch, count } = rows_of(parts.first()?);
            let height = parts.get(1).map_or(count, |next| rows_of(next).address.wrapping_sub(address) / pitch.max(1));
            let memory = PitchedPtr { address, pitch, width, height };
            let is_even =
                parts.iter().zip(0..).all(|(part, slice)| rows_of(part) == memory.rows([0, 0, slice], width, count));
            is_even.then_some(Memcpy3DEnd { array: 0, position: Extent3([0; 3]), memory })
        };
        let Rows { width, count, .. } = parts.first()?.to.rows();
        let extent = Extent3([width, count, parts.len() as u64]);
        Some(Memcpy3DParms {
            from: end(|part| part.from.rows())?,
            to: end(|part| part.to.rows())?,
            extent,
            direction: *direction,
        })
    }

    pub fn work(self, state: &CudaState) -> CudaResult<Work> {
        let Memcpy3DParms { from, to, extent: Extent3([width, height, depth]), direction } = self;
        // With an array at either end, the extent counts its texels, and so does a position in that array.
        let texel_size = match [to.array, from.array].into_iter().find(|&array| array != 0) {
            Some(array) => state.array(array)?.format.texel_size(),
            None => 1,
        };
        let width = width.saturating_mul(texel_size);
        let rows = |end: Memcpy3DEnd, slice: u64| {
            let Extent3([x, y, z]) = end.position;
            if end.array == 0 {
                end.memory.check_box([x, y], [width, height, depth])?;
                return Ok(unsafe {
                    CopyRows::from_program(end.memory.rows([x, y, z.wrapping_add(slice)], width, height))
                });
            }
            state.array(end.array)?.rectangle([x.saturating_mul(texel_size), y, z.saturating_add(slice)], width, height)
        };
        let parts = (0..depth).map(|slice| Ok(RowCopy { to: rows(to, slice)?, from: rows(from, slice)? }));
        Ok(Work::Copy(parts.collect::<CudaResult<_>>()?, direction))
    }
}
