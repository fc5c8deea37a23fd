//! Compares a profile with an earlier one, kernel by kernel.

use crate::counts::Counts;
use crate::data::{KernelProfile, Profile};

/// By how many percent a figure may grow. Times vary from run to run, so they are judged only on request.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub counts: f64,
    pub time: Option<f64>,
}

/// What is compared.
#[derive(Clone, Copy)]
pub enum Figure {
    Time,
    /// A count, by its key in the JSON.
    Count(&'static str),
}

pub struct Change<'a> {
    pub kernel: &'a KernelProfile,
    pub figure: Figure,
    pub old: u64,
    pub new: u64,
    pub is_regression: bool,
}

#[derive(Default)]
pub struct Comparison<'a> {
    pub changes: Vec<Change<'a>>,
    /// How many kernels had figures to judge.
    pub judged: usize,
    /// A sentence for each kernel that is in only one of the profiles, or has counts in only one.
    pub remarks: Vec<String>,
}

fn figures(counts: Counts) -> [(&'static str, u64); 7] {
    [
        ("instructions", counts.instructions),
        ("divergent_branches", counts.divergent_branches),
        ("global_sectors", counts.global_sectors),
        ("shared_wavefronts", counts.shared_wavefronts),
        ("shared_conflicts", counts.shared_conflicts),
        ("atomic_conflicts", counts.atomic_conflicts),
        ("local_bytes", counts.local_bytes),
    ]
}

/// The name of the kernel's file without its directory, which differs between checkouts.
fn file_name(kernel: &KernelProfile) -> Option<&str> {
    kernel.defined_at.as_ref()?.file.rsplit('/').next()
}

fn kernels_where(profile: &Profile, test: impl Fn(&KernelProfile) -> bool) -> Vec<&KernelProfile> {
    let mut kernels: Vec<_> = profile.kernels.iter().filter(|kernel| test(kernel)).collect();
    kernels.sort_by_key(|kernel| kernel.variant);
    kernels
}

/// Finds the kernel of the `other` profile that corresponds to a kernel of `profile`.
fn counterpart<'a>(kernel: &KernelProfile, profile: &Profile, other: &'a Profile) -> Option<&'a KernelProfile> {
    // A kernel keeps its plain name when its parameters change, but overloads share theirs.
    let has_name = |candidate: &KernelProfile| candidate.name == kernel.name;
    if let ([_], &[only]) = (&kernels_where(profile, has_name)[..], &kernels_where(other, has_name)[..]) {
        return Some(only);
    }
    // Kernels of one mangled name are paired by their files where all have one, and then in the order of their launches.
    let has_mangled_name = |candidate: &KernelProfile| candidate.mangled_name == kernel.mangled_name;
    let candidates = [kernels_where(profile, has_mangled_name), kernels_where(other, has_mangled_name)].concat();
    let goes_by_file = candidates.iter().all(|candidate| candidate.defined_at.is_some())
        && candidates.iter().any(|candidate| candidate.variant.is_some());
    let is_alike = |candidate: &KernelProfile| {
        has_mangled_name(candidate) && (!goes_by_file || file_name(candidate) == file_name(kernel))
    };
    let rank = kernels_where(profile, is_alike).iter().position(|candidate| candidate.variant == kernel.variant)?;
    kernels_where(other, is_alike).get(rank).copied()
}

pub fn compare<'a>(old: &Profile, new: &'a Profile, tolerance: Tolerance) -> Comparison<'a> {
    let mut comparison = Comparison::default();
    for kernel in &new.kernels {
        let Some(old_kernel) = counterpart(kernel, new, old) else {
            comparison.remarks.push(format!("{} is new", kernel.title()));
            continue;
        };
        let mut pairs: Vec<_> = old_kernel
            .time_ns
            .zip(kernel.time_ns)
            .map(|(old, new)| (Figure::Time, old, new, tolerance.time))
            .into_iter()
            .collect();
        match (old_kernel.counted_launches > 0, kernel.counted_launches > 0) {
            (true, true) => {
                let both = figures(old_kernel.projected()).into_iter().zip(figures(kernel.projected()));
                pairs.extend(both.map(|((key, old), (_, new))| (Figure::Count(key), old, new, Some(tolerance.counts))));
            }
            (false, false) => {}
            _ => comparison.remarks.push(format!("{} has counts in only one of the two", kernel.title())),
        }
        comparison.judged += usize::from(pairs.iter().any(|pair| pair.3.is_some()));
        for (figure, old, new, allowed) in pairs.into_iter().filter(|pair| pair.1 != pair.2) {
            let is_regression = allowed.is_some_and(|percent| 100.0 * new as f64 > (100.0 + percent) * old as f64);
            comparison.changes.push(Change { kernel, figure, old, new, is_regression });
        }
    }
    let gone = old.kernels.iter().filter(|kernel| counterpart(kernel, old, new).is_none());
    comparison.remarks.extend(gone.map(|kernel| format!("{} is gone", kernel.title())));
    comparison
}
