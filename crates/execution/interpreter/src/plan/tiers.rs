//! Decides when a kernel is compiled, and keeps its code.
//!
//! A kernel is compiled once interpreting it has taken about as long as compiling will, so no run takes more than twice
//! the time of the better choice. It is compiled again, by the same rule, if much of it is still interpreted.

use super::{ExecutionPlan, mark};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};
use warpstep_compiler::{NativeKernel, Observation, Options, Profile};

/// Setting this environment variable to `never` or `eagerly` overrides when kernels are compiled.
const VARIABLE: &str = "WARPSTEP_COMPILE";
/// A kernel is not profiled until it has run this many operations.
const WARM_UP: u64 = 50_000;
/// Compiling one instruction takes about as long as interpreting this many.
const COST_PER_INSTRUCTION: u64 = 1000;
/// Any compilation costs as much as that of this many instructions.
const FIXED_COST: u64 = 30;
/// Code is not replaced while less than one operation in this many is interpreted.
const GOOD_ENOUGH: u64 = 64;
/// Nothing more is compiled once the process has this many bytes of code.
const MAX_CODE: usize = 48 << 20;
/// A kernel of which more instructions than this have run is not compiled any further.
const MAX_SIZE: usize = 100_000;

/// When kernels are compiled to native code. The results are the same in any case.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compilation {
    Never,
    WhenHot,
    /// This is for tests: code is compiled after it has run once or twice.
    Eagerly,
}

/// A kernel's code for each use.
#[derive(Default)]
pub struct Tiers {
    /// How many operations all launches of the kernel have run.
    pub heat: AtomicU64,
    /// Whether code has run that does not write the registers which nothing reads.
    pub drops_dead_registers: AtomicBool,
    by_use: [OnceLock<Arc<Tier>>; 6],
}

pub struct Tier {
    pub options: Options,
    /// This changes with the code.
    pub version: AtomicU32,
    code: Mutex<Option<Arc<NativeKernel>>>,
    /// The version of the plan's marks that the code heeds.
    marks_version: AtomicU32,
    learning: Mutex<Learning>,
}

/// What has happened since the last compilation.
#[derive(Default)]
pub struct Learning {
    pub profile: Profile,
    pub interpreted: u64,
    pub native: u64,
    compiled_version: u64,
    compilations: u32,
}

impl Default for Compilation {
    fn default() -> Compilation {
        static CHOICE: LazyLock<Compilation> = LazyLock::new(|| match std::env::var(VARIABLE).as_deref() {
            Ok("never") => Compilation::Never,
            Ok("eagerly") => Compilation::Eagerly,
            _ => Compilation::WhenHot,
        });
        *CHOICE
    }
}

impl Tiers {
    /// How many more operations the kernel must run before it is profiled.
    pub fn warm_up_left(&self, compilation: Compilation) -> u64 {
        match compilation {
            Compilation::Never => u64::MAX,
            Compilation::WhenHot => WARM_UP.saturating_sub(self.heat.load(Relaxed)),
            Compilation::Eagerly => 0,
        }
    }

    /// The result is `None` on a processor that nothing is compiled for.
    pub fn get(&self, options: Options) -> Option<Arc<Tier>> {
        let index = 2 * options.observation as usize + usize::from(options.is_traced);
        let new = || Tier {
            options,
            version: AtomicU32::new(0),
            code: Mutex::default(),
            marks_version: AtomicU32::new(0),
            learning: Mutex::default(),
        };
        NativeKernel::is_supported().then(|| self.by_use[index].get_or_init(|| Arc::new(new())).clone())
    }
}

impl Tier {
    pub fn code(&self) -> Option<Arc<NativeKernel>> {
        self.code.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The result is `None` while another CPU thread has it, which may be compiling.
    pub fn learning(&self) -> Option<MutexGuard<'_, Learning>> {
        self.learning.try_lock().ok()
    }

    /// Tells the code of the plan's breakpoints, if they have changed.
    #[inline(always)]
    pub fn follow_marks(&self, code: &NativeKernel, plan: &ExecutionPlan) {
        let version = plan.marks_version.load(Relaxed);
        if self.marks_version.load(Relaxed) != version {
            self.marks_version.store(version, Relaxed);
            set_stops(code, plan);
        }
    }

    pub fn compile_if_due(&self, learning: &mut Learning, plan: &ExecutionPlan, compilation: Compilation) {
        let size = learning.profile.size();
        let is_due = match compilation {
            Compilation::Eagerly => learning.interpreted >= (size as u64) << learning.compilations.saturating_sub(2),
            _ => {
                learning.interpreted
                    >= (COST_PER_INSTRUCTION * (size as u64 + FIXED_COST)) << (learning.compilations / 2)
                    && learning.interpreted * GOOD_ENOUGH > learning.native
            }
        };
        let has_room = size <= MAX_SIZE && NativeKernel::total_bytes() < MAX_CODE;
        if !is_due || !has_room || learning.profile.version() == learning.compiled_version {
            return;
        }
        let began = std::time::Instant::now();
        match NativeKernel::compile(plan.source(), &learning.profile, self.options) {
            Ok(code) => {
                tracing::debug!(size, learning.interpreted, learning.native, time = ?began.elapsed(), "compiled a kernel");
                set_stops(&code, plan);
                plan.tiers.drops_dead_registers.fetch_or(!self.options.keeps_dead_registers, Relaxed);
                *self.code.lock().unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(code));
                self.version.fetch_add(1, Relaxed);
            }
            Err(error) => {
                assert!(compilation != Compilation::Eagerly, "{error}");
                tracing::warn!(error, "cannot compile a kernel, so it is interpreted");
            }
        }
        learning.compiled_version = learning.profile.version();
        learning.compilations += 1;
        learning.interpreted = 0;
        learning.native = 0;
        learning.profile.forget_failures();
    }

    /// Whether the code stops for marks and deadlines.
    #[inline(always)]
    pub fn can_stop(&self) -> bool {
        self.options.is_traced || self.options.observation != Observation::None
    }
}

fn set_stops(code: &NativeKernel, plan: &ExecutionPlan) {
    code.set_stops(|at| plan.marks(at) & (mark::BREAKPOINT | mark::STEP_GOAL | mark::PROBE) != 0);
}
