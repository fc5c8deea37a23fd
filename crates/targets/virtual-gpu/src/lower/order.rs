//! Resolves a function's branches, and ranks its instructions so that divergent lanes meet again.
//!
//! The lanes at the lowest rank run first. If every forward edge leads to a higher rank, lanes that skip ahead wait
//! where the others will arrive. Text order nearly does that, but an optimiser moves rare blocks to the end.

use crate::ir::{Instr, Op, mark};
use std::cmp::Reverse;
use std::collections::BinaryHeap;

fn targets(op: &mut Op) -> &mut [u32] {
    match op {
        Op::Jump(target) => std::slice::from_mut(target),
        Op::JumpTable(_, targets) => targets,
        _ => &mut [],
    }
}

/// `code` begins at `entry` in its program, and ends with a return.
pub fn link(code: &mut [Instr], entry: u32, label_places: &[u32]) {
    let mut edges: Vec<Vec<usize>> = Vec::with_capacity(code.len());
    for index in 0..code.len() {
        let mut successors = Vec::new();
        for target in targets(&mut code[index].op) {
            *target = label_places[*target as usize];
            successors.push((*target - entry) as usize);
        }
        for &target in &successors {
            *code[target].marks.get_mut() |= mark::JOIN;
        }
        let instr = &mut code[index];
        if instr.guard.is_some()
            || !matches!(instr.op, Op::Jump(_) | Op::JumpTable(..) | Op::Return | Op::Exit | Op::Trap)
        {
            successors.push(index + 1);
        }
        // Unoptimised code is full of branches to the next instruction.
        if matches!(instr.op, Op::Jump(target) if (target - entry) as usize == index + 1) {
            instr.op = Op::Nothing;
        }
        edges.push(successors);
    }

    let mut waiting_for = forward_edge_counts(&mut edges);
    let mut ready = BinaryHeap::from([Reverse(0)]);
    let mut rank = 0;
    while let Some(Reverse(index)) = ready.pop() {
        code[index].rank = rank;
        rank += 1;
        for &next in &edges[index] {
            waiting_for[next] -= 1;
            if waiting_for[next] == 0 {
                ready.push(Reverse(next));
            }
        }
    }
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
