//! Ranks a function's instructions so that divergent lanes meet again.
//!
//! The lanes at the lowest rank run first. If every forward edge leads to a higher rank, lanes that skip ahead wait
//! where the others will arrive. Text order nearly does that, but an optimiser moves rare blocks to the end.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use warpstep_ir::{Instr, Op};

/// The instructions that may run after the one at `index`, counted from the routine's `entry`.
fn successors(instr: &Instr, index: usize, entry: usize) -> Vec<usize> {
    let (targets, falls_through): (&[u32], _) = match &instr.op {
        Op::Jump(target) => (std::slice::from_ref(target), false),
        Op::JumpTable(_, targets) => (targets, false),
        Op::Return | Op::Exit | Op::Trap => (&[], false),
        _ => (&[], true),
    };
    let next = (falls_through || instr.guard.is_some()).then_some(index + 1);
    targets.iter().map(|&target| target as usize - entry).chain(next).collect()
}

/// The rank of each instruction of a routine that begins at `entry` in its program.
pub fn of(code: &[Instr], entry: usize) -> Vec<u32> {
    let mut edges: Vec<_> = code.iter().enumerate().map(|(index, instr)| successors(instr, index, entry)).collect();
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
