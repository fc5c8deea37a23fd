//! Compares a profile with an earlier one, kernel by kernel.

use crate::Counts;
use crate::data::{Kernel, Profile};

/// How many percent a figure may grow. Times vary from run to run, so they are judged only on request.
#[derive(Clone, Copy)]
pub struct Tolerance {
    pub counts: f64,
    pub time: Option<f64>,
}

pub const TIME: &str = "time";

pub struct Change<'a> {
    pub kernel: &'a Kernel,
    /// A key of the JSON, or [`TIME`].
    pub figure: &'static str,
    pub old: u64,
    pub new: u64,
    pub is_regression: bool,
}

#[derive(Default)]
pub struct Comparison<'a> {
    pub changes: Vec<Change<'a>>,
    /// How many kernels had figures to judge.
    pub judged: usize,
    /// Kernels that only one profile has, or has counts of.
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

/// Without its directory, which differs between checkouts.
fn file_name(kernel: &Kernel) -> Option<&str> {
    kernel.defined_at.as_ref()?.file.rsplit('/').next()
}

fn those(profile: &Profile, test: impl Fn(&Kernel) -> bool) -> Vec<&Kernel> {
    let mut kernels: Vec<_> = profile.kernels.iter().filter(|kernel| test(kernel)).collect();
    kernels.sort_by_key(|kernel| kernel.variant);
    kernels
}

/// The kernel of the other profile that stands for this one.
fn twin<'a>(kernel: &Kernel, own: &Profile, other: &'a Profile) -> Option<&'a Kernel> {
    // A kernel keeps its plain name when its parameters change, but overloads share theirs.
    let has_name = |any: &Kernel| any.name == kernel.name;
    if let ([_], &[only]) = (&those(own, has_name)[..], &those(other, has_name)[..]) {
        return Some(only);
    }
    // Kernels of one mangled name are paired by their files where all have one, and then in the order of their launches.
    let is_namesake = |any: &Kernel| any.mangled_name == kernel.mangled_name;
    let namesakes = [those(own, is_namesake), those(other, is_namesake)].concat();
    let goes_by_file =
        namesakes.iter().all(|any| any.defined_at.is_some()) && namesakes.iter().any(|any| any.variant.is_some());
    let is_alike = |any: &Kernel| is_namesake(any) && (!goes_by_file || file_name(any) == file_name(kernel));
    let rank = those(own, is_alike).iter().position(|any| any.variant == kernel.variant)?;
    those(other, is_alike).get(rank).copied()
}

pub fn compare<'a>(old: &Profile, new: &'a Profile, tolerance: Tolerance) -> Comparison<'a> {
    let mut comparison = Comparison::default();
    for kernel in &new.kernels {
        let Some(before) = twin(kernel, new, old) else {
            comparison.remarks.push(format!("{} is new", kernel.title()));
            continue;
        };
        let mut pairs: Vec<_> =
            before.time_ns.zip(kernel.time_ns).map(|(old, new)| (TIME, old, new, tolerance.time)).into_iter().collect();
        match (before.counted_launches > 0, kernel.counted_launches > 0) {
            (true, true) => {
                let both = figures(before.projected()).into_iter().zip(figures(kernel.projected()));
                pairs.extend(both.map(|((figure, old), (_, new))| (figure, old, new, Some(tolerance.counts))));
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
    let gone = old.kernels.iter().filter(|kernel| twin(kernel, old, new).is_none());
    comparison.remarks.extend(gone.map(|kernel| format!("{} is gone", kernel.title())));
    comparison
}
