//! Tells which invocation, vertex or pixel a thread of a shader stands for.

use std::fmt;
use warpstep_gpu_interface::{Inspect, Lane, Space};
use warpstep_spirv::invocation::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShaderStage {
    Compute,
    Vertex,
    Fragment,
}

/// The work around a shader of a draw, which shares the address of its first instruction or of its last.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FixedFunction {
    /// This fetches attributes, or interpolates.
    Inputs,
    /// This hands outputs on, or tests and blends.
    Outputs,
}

#[derive(Debug, Clone, Copy)]
pub enum Invocation {
    /// This has its `gl_GlobalInvocationID`.
    Compute([u32; 3]),
    Vertex {
        index: i32,
        instance: i32,
    },
    /// A helper lies outside its primitive, or has been discarded. It runs only for its neighbours' derivatives.
    Pixel {
        x: u32,
        y: u32,
        primitive: u32,
        is_helper: bool,
    },
}

impl ShaderStage {
    /// Returns `None` for a thread of a draw that has not begun.
    pub fn invocation(self, gpu: &dyn Inspect, lane: Lane) -> Option<Invocation> {
        let word = |address| {
            let mut bytes = [0; 4];
            gpu.read(lane, gpu.to_generic(lane, Space::Local, address), &mut bytes).ok()?;
            Some(u32::from_le_bytes(bytes))
        };
        match self {
            ShaderStage::Compute => {
                let (size, own) = (gpu.launch(lane.warp)?.block, gpu.coordinates(lane)?);
                let along = |axis: usize| own.block.0[axis].wrapping_mul(size.0[axis]).wrapping_add(own.thread.0[axis]);
                Some(Invocation::Compute(std::array::from_fn(along)))
            }
            ShaderStage::Vertex => {
                Some(Invocation::Vertex { index: word(VERTEX)? as i32, instance: word(INSTANCE)? as i32 })
            }
            ShaderStage::Fragment => {
                let [x, y] = [word(COORDINATES)?, word(COORDINATES + 4)?].map(|centre| f32::from_bits(centre) as u32);
                Some(Invocation::Pixel { x, y, primitive: word(PRIMITIVE)?, is_helper: word(IS_HELPER)? != 0 })
            }
        }
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Invocation::Compute([x, y, z]) => write!(formatter, "invocation ({x}, {y}, {z})"),
            Invocation::Vertex { index, instance } => write!(formatter, "vertex {index} of instance {instance}"),
            Invocation::Pixel { x, y, primitive, is_helper } => {
                write!(
                    formatter,
                    "{} ({x}, {y}) of primitive {primitive}",
                    if is_helper { "helper pixel" } else { "pixel" }
                )
            }
        }
    }
}
