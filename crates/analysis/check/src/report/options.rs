//! What the user has asked a check to look for, and to leave out.

use super::Suppressions;
use regex_lite::Regex;
use std::num::NonZeroU64;
use std::ops::RangeInclusive;

#[derive(Default, Clone)]
pub struct CheckOptions {
    pub finds_nans: bool,
    pub finds_leaks: bool,
    /// If there are any patterns, only the kernels that match one are checked.
    pub kernels: Vec<Regex>,
    /// If there are any, only these of each process's matching launches are checked.
    pub launches: Vec<RangeInclusive<u64>>,
    /// If this is set, only so many blocks of each launch are checked.
    pub blocks: Option<NonZeroU64>,
    pub suppressions: Suppressions,
    pub stops: StopAtFindings,
    /// Whether to add up the size of the shadow memory at each free, for benchmarks.
    pub measures_shadow: bool,
}

/// Which findings stop the GPU for a debugger.
#[derive(Default, Clone, Copy, PartialEq)]
pub enum StopAtFindings {
    #[default]
    None,
    All,
    Number(u32),
}

impl CheckOptions {
    pub(crate) fn selects_kernel(&self, name: &str) -> bool {
        self.kernels.is_empty() || self.kernels.iter().any(|pattern| pattern.is_match(name))
    }
}
