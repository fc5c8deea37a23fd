//! The `memset` functions.

use super::memory::require;
use super::types::{Extent3, PitchedPtr};
use crate::interpose::current_call;
use crate::process::CudaResult;
use crate::virtual_device::state::with_device;
use crate::virtual_device::state::work::Work;
use warpstep_agent_protocol::{CudaError, Rows};

entry_points! {
    cudaMemset | cuMemsetD8(to: u64, value: i32, count: u64) => fill_elements(to, &[value as u8], count, None),
    cudaMemsetAsync | cuMemsetD8Async(to: u64, value: i32, count: u64, stream: u64) =>
        fill_elements(to, &[value as u8], count, Some(stream)),
    cuMemsetD16(to: u64, value: u16, count: u64) => fill_elements(to, &value.to_le_bytes(), count, None),
    cuMemsetD16Async(to: u64, value: u16, count: u64, stream: u64) =>
        fill_elements(to, &value.to_le_bytes(), count, Some(stream)),
    cuMemsetD32(to: u64, value: u32, count: u64) => fill_elements(to, &value.to_le_bytes(), count, None),
    cuMemsetD32Async(to: u64, value: u32, count: u64, stream: u64) =>
        fill_elements(to, &value.to_le_bytes(), count, Some(stream)),

    cudaMemset2D(address: u64, pitch: u64, value: i32, width: u64, count: u64) =>
        fill(vec![Rows { address, width, pitch, count }], &[value as u8], None),
    cudaMemset2DAsync(address: u64, pitch: u64, value: i32, width: u64, count: u64, stream: u64) =>
        fill(vec![Rows { address, width, pitch, count }], &[value as u8], Some(stream)),
    cudaMemset3D(to: PitchedPtr, value: i32, extent: Extent3) => fill(slices(to, extent)?, &[value as u8], None),
    cudaMemset3DAsync(to: PitchedPtr, value: i32, extent: Extent3, stream: u64) =>
        fill(slices(to, extent)?, &[value as u8], Some(stream)),
    cuMemsetD2D8 | cuMemsetD2D16 | cuMemsetD2D32(to: u64, pitch: u64, value: u32, width: u64, count: u64) =>
        fill_2d(to, pitch, value, [width, count], None),
    cuMemsetD2D8Async | cuMemsetD2D16Async | cuMemsetD2D32Async(
        to: u64, pitch: u64, value: u32, width: u64, count: u64, stream: u64,
    ) => fill_2d(to, pitch, value, [width, count], Some(stream)),
}

fn slices(memory: PitchedPtr, Extent3([width, height, depth]): Extent3) -> CudaResult<Vec<Rows>> {
    memory.check_box([0, 0], [width, height, depth]).map_err(|_| CudaError::InvalidValue)?;
    Ok((0..depth).map(|z| memory.rows([0, 0, z], width, height)).collect())
}

/// The name of the driver's function gives the size of an element.
fn fill_2d(address: u64, pitch: u64, value: u32, [width, count]: [u64; 2], stream: Option<u64>) -> CudaResult {
    let name = current_call::name().0;
    let size =
        [("D2D16", 2), ("D2D32", 4)].into_iter().find(|(part, _)| name.contains(part)).map_or(1, |(_, size)| size);
    require((address | pitch).is_multiple_of(size))?;
    fill(
        vec![Rows { address, width: width.saturating_mul(size), pitch, count }],
        &value.to_le_bytes()[..size as usize],
        stream,
    )
}

fn fill(slices: Vec<Rows>, pattern: &[u8], stream: Option<u64>) -> CudaResult {
    with_device(|state| state.transfer(Work::Fill(slices, pattern.into()), stream))
}

fn fill_elements(address: u64, element: &[u8], count: u64, stream: Option<u64>) -> CudaResult {
    let size = element.len() as u64;
    if !address.is_multiple_of(size) {
        return Err(CudaError::InvalidValue);
    }
    fill(vec![Rows::single(address, count.saturating_mul(size))], element, stream)
}
