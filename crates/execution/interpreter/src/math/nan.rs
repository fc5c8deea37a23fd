//! Makes the same double-precision NaN as the GPU does, on any processor.

use warpstep_ir::{HAS_GPU_NAN, NEW_NAN};

pub trait GpuNan: Sized {
    /// Replaces a result that is a new NaN. A single-precision NaN is replaced when it is stored.
    #[inline(always)]
    fn with_gpu_nan<const N: usize>(self, _operands: [Self; N]) -> Self {
        self
    }
}

impl GpuNan for f32 {}

impl GpuNan for f64 {
    #[inline(always)]
    fn with_gpu_nan<const N: usize>(self, operands: [f64; N]) -> f64 {
        if HAS_GPU_NAN || !self.is_nan() {
            return self;
        }
        match operands.into_iter().enumerate().find(|(_, operand)| operand.is_nan()) {
            None => f64::from_bits(NEW_NAN),
            // On aarch64, infinity times zero plus a NaN makes a new one. The addition only makes it quiet.
            Some((2, addend)) => addend + addend,
            Some(_) => self,
        }
    }
}
