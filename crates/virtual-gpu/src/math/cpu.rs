//! Compiles hot code twice, and picks the AVX2 copy where the processor has it. The code passed in must be marked
//! `#[inline(always)]` all the way down, or it stays in its portable form.
//!
//! Invariant: `has_avx2` is true only if the features named below were detected.
#![allow(unsafe_code)]

use super::RowFunction;
use crate::exec::Registers;
use warpstep_gpu::Mask;

#[derive(Debug, Clone, Copy)]
pub struct Cpu {
    #[cfg(target_arch = "x86_64")]
    has_avx2: bool,
}

impl Cpu {
    pub fn detect() -> Cpu {
        Cpu {
            #[cfg(target_arch = "x86_64")]
            has_avx2: is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma"),
        }
    }

    #[inline(always)]
    pub fn run<R>(self, code: impl FnOnce() -> R) -> R {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2 {
            #[target_feature(enable = "avx2,fma")]
            fn with_avx2<R>(code: impl FnOnce() -> R) -> R {
                code()
            }
            // SAFETY: the module's invariant.
            return unsafe { with_avx2(code) };
        }
        code()
    }

    pub fn boxed(self, code: impl Fn(&mut Registers<'_>, Mask) + Send + Sync + 'static) -> RowFunction {
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2 {
            #[target_feature(enable = "avx2,fma")]
            fn with_avx2(code: impl Fn(&mut Registers<'_>, Mask) + Send + Sync + 'static) -> RowFunction {
                // A closure inherits the features of the function that it is written in.
                Box::new(move |registers, mask| code(registers, mask))
            }
            // SAFETY: the module's invariant.
            return unsafe { with_avx2(code) };
        }
        Box::new(code)
    }
}
