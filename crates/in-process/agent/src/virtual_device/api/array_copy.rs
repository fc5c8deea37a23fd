//! The `memcpy` functions that have a CUDA array at one end or both. They keep the invariant of [`super::copy`].
#![allow(unsafe_code)]

use super::copy::{LinearEnd, submit_made};
use crate::process::CudaResult;
use crate::virtual_device::state::copy::{CopyDirection, RowCopy};
use crate::virtual_device::state::work::Work;
use warpstep_agent_protocol::Rows;

entry_points! {
    cudaMemcpyToArray(array: u64, x: u64, y: u64, from: u64, size: u64, kind: CopyDirection) =>
        unsafe { LinearEnd::source(Rows::single(from, size), kind) }.copy_array_bytes(array, x, y, None),
    cudaMemcpyToArrayAsync(array: u64, x: u64, y: u64, from: u64, size: u64, kind: CopyDirection, stream: u64) =>
        unsafe { LinearEnd::source(Rows::single(from, size), kind) }.copy_array_bytes(array, x, y, Some(stream)),
    cudaMemcpyFromArray(to: u64, array: u64, x: u64, y: u64, size: u64, kind: CopyDirection) =>
        unsafe { LinearEnd::target(Rows::single(to, size), kind) }.copy_array_bytes(array, x, y, None),
    cudaMemcpyFromArrayAsync(to: u64, array: u64, x: u64, y: u64, size: u64, kind: CopyDirection, stream: u64) =>
        unsafe { LinearEnd::target(Rows::single(to, size), kind) }.copy_array_bytes(array, x, y, Some(stream)),

    cudaMemcpy2DToArray(
        array: u64, x: u64, y: u64, address: u64, pitch: u64, width: u64, count: u64, kind: CopyDirection,
    ) => unsafe { LinearEnd::source(Rows { address, width, pitch, count }, kind) }.copy_array_2d(array, x, y, None),
    cudaMemcpy2DToArrayAsync(
        array: u64, x: u64, y: u64, address: u64, pitch: u64, width: u64, count: u64, kind: CopyDirection, stream: u64,
    ) => unsafe { LinearEnd::source(Rows { address, width, pitch, count }, kind) }
        .copy_array_2d(array, x, y, Some(stream)),
    cudaMemcpy2DFromArray(
        address: u64, pitch: u64, array: u64, x: u64, y: u64, width: u64, count: u64, kind: CopyDirection,
    ) => unsafe { LinearEnd::target(Rows { address, width, pitch, count }, kind) }.copy_array_2d(array, x, y, None),
    cudaMemcpy2DFromArrayAsync(
        address: u64, pitch: u64, array: u64, x: u64, y: u64, width: u64, count: u64, kind: CopyDirection, stream: u64,
    ) => unsafe { LinearEnd::target(Rows { address, width, pitch, count }, kind) }
        .copy_array_2d(array, x, y, Some(stream)),
    cudaMemcpy2DArrayToArray(to: u64, to_x: u64, to_y: u64, from: u64, from_x: u64, from_y: u64, width: u64, count: u64, kind: CopyDirection) =>
        between_arrays([(to, to_x, to_y), (from, from_x, from_y)], width, count, kind),

    cuMemcpyAtoA(to: u64, to_x: u64, from: u64, from_x: u64, size: u64) => between_arrays([(to, to_x, 0), (from, from_x, 0)], size, 1, CopyDirection::BY_ADDRESS),
    cuMemcpyHtoA | cuMemcpyDtoA(array: u64, x: u64, from: u64, size: u64) =>
        unsafe { LinearEnd::source(Rows::single(from, size), CopyDirection::BY_ADDRESS) }.copy_array_2d(array, x, 0, None),
    cuMemcpyHtoAAsync(array: u64, x: u64, from: u64, size: u64, stream: u64) =>
        unsafe { LinearEnd::source(Rows::single(from, size), CopyDirection::BY_ADDRESS) }.copy_array_2d(array, x, 0, Some(stream)),
    cuMemcpyAtoH | cuMemcpyAtoD(to: u64, array: u64, x: u64, size: u64) =>
        unsafe { LinearEnd::target(Rows::single(to, size), CopyDirection::BY_ADDRESS) }.copy_array_2d(array, x, 0, None),
    cuMemcpyAtoHAsync(to: u64, array: u64, x: u64, size: u64, stream: u64) =>
        unsafe { LinearEnd::target(Rows::single(to, size), CopyDirection::BY_ADDRESS) }.copy_array_2d(array, x, 0, Some(stream)),
}

/// `ends` has the target's array and position, and then the source's.
fn between_arrays(ends: [(u64, u64, u64); 2], width: u64, count: u64, direction: CopyDirection) -> CudaResult {
    submit_made(None, &|state| {
        if width == 0 || count == 0 {
            return Ok(Work::Empty);
        } else if direction.is_to_host() || direction.is_from_host() {
            return Err(warpstep_agent_protocol::CudaError::InvalidMemcpyDirection);
        }
        let [to, from] = ends.map(|(array, x, y)| state.array(array)?.rectangle([x, y, 0], width, count));
        Ok(Work::Copy(vec![RowCopy { to: to?, from: from? }], CopyDirection::DEVICE_TO_DEVICE))
    })
}
