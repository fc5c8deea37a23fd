//! Explains a deadlock by saying which threads wait for which.

use warpstep_gpu_interface::{Side, Stuck, Wait};

/// Returns a sentence for each group of waiting threads. `sides` has the source position of each group.
pub fn explain(groups: &[Stuck], sides: &[Side]) -> Vec<String> {
    let located = || groups.iter().zip(sides).filter_map(|(group, side)| Some((group, side.stack.first()?)));
    let sentence = |(group, place): (&Stuck, _)| {
        let others: Vec<_> =
            located().filter(|(other, _)| *other != group).map(|(_, place)| format!("those in {place}")).collect();
        match (group.waits_for, others.join(" and ")) {
            (None, others) if others.is_empty() => {
                format!("the threads in {place} wait for a write, and no thread is left to make it")
            }
            (None, others) => format!("the threads in {place} wait for a write, which only {others} could make"),
            (Some(Wait::Barrier(_)), others) if others.is_empty() => {
                format!("the threads in {place} wait for more threads than can come")
            }
            (Some(_), others) => format!("the threads in {place} wait for {others}"),
        }
    };
    located().map(sentence).collect()
}
