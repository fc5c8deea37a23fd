//! Encoding tensor maps, with the checks that `cuda.h` lists.
#![allow(unsafe_code)]

use super::memory::require;
use crate::process::{CudaResult, InOut, UserPtr};
use crate::virtual_device::state::with_device;
use warpstep_agent_protocol::tensor_map::*;

type MapPtr = InOut<[u8; SIZE]>;

// SAFETY: the program passes an element for each dimension, with one fewer stride and two fewer corners.
entry_points! {
    cuTensorMapEncodeTiled(
        out: MapPtr, element: u32, rank: u32, address: u64, extents: UserPtr<u64>, strides: UserPtr<u64>,
        extents_of_box: UserPtr<u32>, steps: UserPtr<u32>, interleave: u32, swizzle: u32, promotion: u32, fill: u32,
    ) => unsafe {
        let tensor = Tensor { element, address, interleave, swizzle, promotion, fill };
        let mut map = tensor.encode(rank, extents, strides, steps)?;
        let extents_of_box = extents_of_box.read_array(rank.into())?;
        require(extents_of_box.iter().all(|extent| (1..=256).contains(extent)))?;
        map.set(BOX, extents_of_box.into_iter().map(u64::from));
        finish(out, map)
    },
    cuTensorMapEncodeIm2col(
        out: MapPtr, element: u32, rank: u32, address: u64, extents: UserPtr<u64>, strides: UserPtr<u64>,
        lower: UserPtr<i32>, upper: UserPtr<i32>, channels: u32, pixels: u32, steps: UserPtr<u32>, interleave: u32,
        swizzle: u32, promotion: u32, fill: u32,
    ) => unsafe {
        require(rank >= 3 && (1..=256).contains(&channels) && (1..=1024).contains(&pixels))?;
        let tensor = Tensor { element, address, interleave, swizzle, promotion, fill };
        let mut map = tensor.encode(rank, extents, strides, steps)?;
        set_corners(&mut map, lower.read_array((rank - 2).into())?, upper.read_array((rank - 2).into())?)?;
        map.set(IS_IM2COL, [1]);
        map.set(BOX, [channels.into(), pixels.into()]);
        finish(out, map)
    },
    cuTensorMapReplaceAddress(out: MapPtr, address: u64) => {
        let mut map = TensorMap(out.read()?);
        require(address.is_multiple_of(16))?;
        map.set(ADDRESS, [address]);
        out.write(map.0)
    },
}

/// The map's number for each `CUtensorMapDataType`, and the first of those that is a float.
const ELEMENTS: [u64; 13] = [0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 8, 11, 12];
const FIRST_FLOAT: u32 = 6;

/// What both kinds of map are given.
struct Tensor {
    element: u32,
    address: u64,
    interleave: u32,
    swizzle: u32,
    promotion: u32,
    fill: u32,
}

impl Tensor {
    /// # Safety
    /// The arrays must have an element for each dimension, but `strides` one fewer.
    unsafe fn encode(
        self,
        rank: u32,
        extents: UserPtr<u64>,
        strides: UserPtr<u64>,
        steps: UserPtr<u32>,
    ) -> CudaResult<TensorMap> {
        let Tensor { element, address, interleave, swizzle, promotion, fill } = self;
        require((1..=MAX_RANK as u32).contains(&rank) && (element as usize) < ELEMENTS.len())?;
        require(interleave <= 2 && swizzle <= 3 && promotion <= 3 && fill <= u32::from(element >= FIRST_FLOAT))?;
        require(interleave == 0 || rank >= 3)?;
        let rank = u64::from(rank);
        // SAFETY: the function's contract.
        let (extents, strides, steps) =
            unsafe { (extents.read_array(rank)?, strides.read_array(rank - 1)?, steps.read_array(rank)?) };
        let alignment = if interleave == 2 { 32 } else { 16 };
        require(address.is_multiple_of(alignment) && extents.iter().all(|extent| (1..=1 << 32).contains(extent)))?;
        require(strides.iter().all(|stride| stride.is_multiple_of(alignment) && stride >> 40 == 0))?;
        require(steps.iter().all(|step| (1..=8).contains(step)))?;
        let mut map = TensorMap([0; SIZE]);
        map.set(ADDRESS, [address]);
        map.set(RANK, [rank - 1]);
        map.set(ELEMENT, [ELEMENTS[element as usize]]);
        map.set(EXTENTS, extents);
        map.set(STRIDES, strides);
        map.set(STEPS, steps.into_iter().map(u64::from));
        map.set(INTERLEAVE, [interleave.into()]);
        map.set(SWIZZLE, [swizzle.into()]);
        map.set(FILLS_NAN, [fill.into()]);
        Ok(map)
    }
}

fn set_corners(map: &mut TensorMap, lower: Vec<i32>, upper: Vec<i32>) -> CudaResult {
    // The corners share 16 bits.
    let limit = 1 << (16 / lower.len() - 1);
    for (axis, (&lower, &upper)) in (1..).zip(lower.iter().zip(&upper)) {
        let has_area = map.extent(axis) as i64 + i64::from(upper) > lower.into();
        require((-limit..limit).contains(&lower) && (-limit..limit).contains(&upper) && has_area)?;
    }
    map.set(LOWER_CORNER, lower.into_iter().map(|corner| corner as u64));
    map.set(UPPER_CORNER, upper.into_iter().map(|corner| corner as u64));
    Ok(())
}

fn finish(out: MapPtr, map: TensorMap) -> CudaResult {
    let row_bytes = map.get(BOX, 0) * ELEMENT_SIZES[map.get(ELEMENT, 0) as usize];
    let swizzle = map.get(SWIZZLE, 0);
    let fits = row_bytes.is_multiple_of(16) && (swizzle == 0 || row_bytes <= 16 << swizzle);
    with_device(|_| {
        require(out.address().is_multiple_of(64) && (fits || map.get(INTERLEAVE, 0) != 0))
            .and_then(|()| out.write(map.0))
    })
}
