//! Explains a deadlock by saying which threads wait for which.

use warpstep_gpu_interface::{FindingSide, StuckThreads, WaitReason};

/// Returns a sentence for each group of waiting threads. `sides` has the source position of each group.
pub fn explain(groups: &[StuckThreads], sides: &[FindingSide]) -> Vec<String> {
    let located = || groups.iter().zip(sides).filter_map(|(group, side)| Some((group, side.stack.first()?)));
    let sentence = |(group, place): (&StuckThreads, _)| {
        let others: Vec<_> =
            located().filter(|(other, _)| *other != group).map(|(_, place)| format!("those in {place}")).collect();
        match (group.waits_for, others.join(" and ")) {
            (None, others) if others.is_empty() => {
                format!("the threads in {place} wait for a write, and no thread is left to make it")
            }
            (None, others) => format!("the threads in {place} wait for a write, which only {others} could make"),
            (Some(WaitReason::Barrier(_)), others) if others.is_empty() => {
                format!("the threads in {place} wait for more threads than can come")
            }
            (Some(_), others) => format!("the threads in {place} wait for {others}"),
        }
    };
    located().map(sentence).collect()
}
