//! Ranks a function's instructions so that divergent lanes meet again.
//!
//! The lanes at the lowest rank run first. If every forward edge leads to a higher rank, lanes that skip ahead wait
//! where the others will arrive. Text order nearly does that, but an optimiser moves rare blocks to the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use warpstep_ir::Instr;

/// The rank of each instruction of a routine that begins at `entry` in its program.
pub fn of(code: &[Instr], entry: usize) -> Vec<u32> {
    let successors = |(instr, at): (&Instr, u32)| instr.successors(at).map(|next| next as usize - entry).collect();
    let mut edges: Vec<Vec<usize>> = code.iter().zip(entry as u32..).map(successors).collect();
    let mut ranks = vec![0; code.len()];
    let mut waiting_for = forward_edge_counts(&mut edges);
    let mut ready = BinaryHeap::from([Reverse(0)]);
    let mut rank = 0;
    while let Some(Reverse(index)) = ready.pop() {
        ranks[index] = rank;
        rank += 1;
        for &next in &edges[index] {
            waiting_for[next] -= 1;
            if waiting_for[next] == 0 {
                ready.push(Reverse(next));
            }
        }
    }
    ranks
}

/// Removes the edges that close loops, and counts those that remain into each reachable instruction.
fn forward_edge_counts(edges: &mut [Vec<usize>]) -> Vec<u32> {
    let mut counts = vec![0; edges.len()];
    let mut is_on_path = vec![false; edges.len()];
    let mut path = vec![(0, 0)];
    is_on_path[0] = true;
    while let Some((index, position)) = path.last_mut() {
        match edges[*index].get(*position) {
            None => {
                is_on_path[*index] = false;
                path.pop();
            }
            Some(&next) if is_on_path[next] => drop(edges[*index].swap_remove(*position)),
            Some(&next) => {
                *position += 1;
                counts[next] += 1;
                if counts[next] == 1 {
                    is_on_path[next] = true;
                    path.push((next, 0));
                }
            }
        }
    }
    counts
}

/// For each instruction, the lowest rank that lanes can reach from it without a jump. A jump to an instruction whose
/// lowest rank is no higher than the jump's own closes a loop, even if the loop's last edge is one that falls through.
pub fn lowest_ahead(code: &[Instr], ranks: &[u32]) -> Vec<u32> {
    let mut lowest = ranks.to_vec();
    for at in (1..code.len()).rev() {
        let before = &code[at - 1];
        if before.falls_through() {
            lowest[at - 1] = lowest[at - 1].min(lowest[at]);
        }
    }
    lowest
}
