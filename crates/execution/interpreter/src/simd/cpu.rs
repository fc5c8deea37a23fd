//! Compiles hot code once for each kind of SIMD, and picks the best copy that the processor has. The code passed in
//! must be marked `#[inline(always)]` all the way down, or it stays in its portable form.
//!
//! Invariant: a `Cpu` names only features that were detected.
#![allow(unsafe_code)]

use super::RowFunction;
use crate::storage::Registers;
use std::sync::LazyLock;
use warpstep_gpu_interface::Mask;

/// Setting this environment variable to `avx2` or `portable` rules out anything better.
#[cfg(target_arch = "x86_64")]
const LIMIT_VARIABLE: &str = "WARPSTEP_SIMD";

/// The best kind of SIMD that this processor has.
#[derive(Debug, Clone, Copy)]
pub struct Cpu(Simd);

#[derive(Debug, Clone, Copy)]
enum Simd {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

macro_rules! simd_variant {
    ($name:ident, $($feature:tt),+) => {
        #[cfg(target_arch = "x86_64")]
        mod $name {
            use super::*;

            pub fn is_detected() -> bool {
                $(is_x86_feature_detected!($feature))&&+
            }

            $(#[target_feature(enable = $feature)])+
            pub fn run<R>(code: impl FnOnce() -> R) -> R {
                code()
            }

            $(#[target_feature(enable = $feature)])+
            pub fn boxed(code: impl Fn(&mut Registers<'_>, Mask) + Send + Sync + 'static) -> RowFunction {
                // A closure inherits the features of the function that it is written in.
                Box::new(move |registers, mask| code(registers, mask))
            }
        }
    };
}
simd_variant!(avx2, "avx2", "fma", "bmi1", "bmi2");
simd_variant!(avx512, "avx512f", "avx512vl", "avx512bw", "avx512dq", "bmi1", "bmi2");

impl Cpu {
    pub fn detect() -> Cpu {
        static BEST: LazyLock<Simd> = LazyLock::new(|| {
            #[cfg(target_arch = "x86_64")]
            match std::env::var(LIMIT_VARIABLE).as_deref() {
                Ok("portable") => {}
                limit if limit != Ok("avx2") && avx512::is_detected() => return Simd::Avx512,
                _ if avx2::is_detected() => return Simd::Avx2,
                _ => {}
            }
            Simd::Portable
        });
        Cpu(*BEST)
    }

    /// Every kind of SIMD that this processor can run.
    #[cfg(test)]
    pub fn all() -> Vec<Cpu> {
        #[cfg(target_arch = "x86_64")]
        let detected = [avx2::is_detected().then_some(Simd::Avx2), avx512::is_detected().then_some(Simd::Avx512)];
        #[cfg(not(target_arch = "x86_64"))]
        let detected = [];
        [Some(Simd::Portable)].into_iter().chain(detected).flatten().map(Cpu).collect()
    }

    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(crate) fn has_avx(self) -> bool {
        !matches!(self.0, Simd::Portable)
    }

    /// Runs the copy of `code` that suits this processor.
    #[inline(always)]
    pub fn run<R>(self, code: impl FnOnce() -> R) -> R {
        match self.0 {
            Simd::Portable => code(),
            // SAFETY: the module's invariant.
            #[cfg(target_arch = "x86_64")]
            Simd::Avx2 => unsafe { avx2::run(code) },
            // SAFETY: the module's invariant.
            #[cfg(target_arch = "x86_64")]
            Simd::Avx512 => unsafe { avx512::run(code) },
        }
    }

    /// Boxes the copy of `code` that suits this processor.
    pub fn boxed(self, code: impl Fn(&mut Registers<'_>, Mask) + Send + Sync + 'static) -> RowFunction {
        match self.0 {
            Simd::Portable => Box::new(code),
            // SAFETY: the module's invariant.
            #[cfg(target_arch = "x86_64")]
            Simd::Avx2 => unsafe { avx2::boxed(code) },
            // SAFETY: the module's invariant.
            #[cfg(target_arch = "x86_64")]
            Simd::Avx512 => unsafe { avx512::boxed(code) },
        }
    }
}
