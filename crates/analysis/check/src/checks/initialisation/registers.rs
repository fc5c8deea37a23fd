//! Moves labels through computations, shuffles and calls, and reports a tainted value that decides a branch or is printed.

use super::matrix::track_product;
use crate::checks::nan::{describe_nan, lanes_making_nan, lanes_overflowing};
use crate::labels::propagate::{LabelledOperands, result_label};
use crate::labels::{Label, LabelRow, STACK, Taint, WarpLabels};
use crate::launch::{BlockState, LaunchState};
use crate::masks::lanes_where;
use crate::report::FindingKind;
use crate::violation::{ThreadAction, ThreadAtSite};
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_interpreter::{CollectiveEvent, Registers, WarpSite};
use warpstep_ir::{Callee, CollectiveKind, Compute, Op, Reg, Src, VoteKind};

/// The arguments of `printf` are stored within this many operations before its call.
const PRINTF_WINDOW: u64 = 48;

/// The labels that a computation's result gets from its operands, or `None` if those have no labels.
fn result_labels(
    compute: &Compute,
    labels: &WarpLabels,
    site: &WarpSite<'_>,
    registers: &Registers<'_>,
) -> Option<LabelRow> {
    let rows = compute.from.map(|source| labels.of(site.frame.start, source));
    if rows.iter().all(Option::is_none) {
        return None;
    }
    let mut result = LabelRow::default();
    for lane in lanes(site.lanes) {
        let operands = LabelledOperands {
            labels: rows.map(|row| row.map_or(Label::None, |row| row[lane])),
            values: compute.from.map(|source| registers.get(source, lane)),
            is_second_constant: matches!(compute.from[1], Src::Constant(_)),
        };
        result[lane] = result_label(compute.function, &operands);
    }
    Some(result)
}

impl LaunchState {
    /// Handles an operation that is about to run. Memory accesses and collectives have events of their own.
    pub fn track_operation(&mut self, site: &WarpSite<'_>, registers: &Registers<'_>) {
        let instr = site.instr();
        let frame = site.frame.start;
        let idioms = &self.code.idioms;
        let (nans, local_array, rounds_address) = match &instr.op {
            Op::Compute(compute) => (
                if self.finds_nans {
                    lanes_making_nan(compute, site.lanes, registers) | lanes_overflowing(compute, site.lanes, registers)
                } else {
                    0
                },
                idioms.local_arrays.get(&site.at),
                idioms.address_roundings.contains(&site.at),
            ),
            _ => (0, None, false),
        };
        let BlockState { warps, label_sources, order, .. } = &mut self.blocks[site.block.slot];
        let labels = &mut warps[site.index as usize].labels;
        if nans == 0 && local_array.is_none() && !rounds_address && labels.is_empty() {
            return;
        }
        // There are only 65,535 site numbers, so a site gets its number only when it is needed.
        let first_thread = || ThreadAtSite {
            actor: order.first_actor + u64::from(site.index) * WARP_SIZE as u64,
            site: self.code.site_id(site),
        };
        if let Some(guard) = instr.guard.and_then(|guard| labels.of(frame, Src::Reg(Reg::Predicate(guard.predicate)))) {
            label_sources.report_uses(Some(guard), site.group, first_thread(), &mut self.violations);
        }
        match &instr.op {
            Op::Compute(compute) => {
                let mut result = result_labels(compute, labels, site, registers);
                if let Some(bytes) = local_array {
                    result = Some([label_sources.array(frame.stack + bytes.start..frame.stack + bytes.end); WARP_SIZE]);
                }
                for lane in lanes(if rounds_address { site.lanes } else { 0 }) {
                    if let label @ Label::None = &mut result.get_or_insert_default()[lane] {
                        *label = Label::RoundedAddress(registers.get(compute.from[0], lane) as u8);
                    }
                }
                for lane in lanes(nans) {
                    let describe = || describe_nan(compute, lane, registers);
                    let origin = label_sources.add_origin(FindingKind::Nan, first_thread().lane(lane), describe);
                    let label = &mut result.get_or_insert_default()[lane];
                    *label = Taint::computed(label.taint().map_or(origin, |taint| taint.origin), u64::MAX).label();
                }
                labels.set(frame.row(compute.to), result.as_ref(), site.lanes);
            }
            Op::MatrixProduct(product) if site.lanes == Mask::MAX => track_product(product, labels, frame, registers),
            Op::Call(call) if matches!(call.callee, Callee::Printf) => {
                let printed = labels.last_stored.take().filter(|(clock, _)| site.clock - clock < PRINTF_WINDOW);
                let printed = printed.as_ref().map(|(_, row)| &**row);
                label_sources.report_uses(printed, site.lanes, first_thread(), &mut self.violations);
            }
            &Op::JumpTable(index, _) => {
                label_sources.report_uses(labels.of(frame, index), site.lanes, first_thread(), &mut self.violations)
            }
            Op::AsyncCopy(copy) => copy.sources().into_iter().for_each(|source| {
                label_sources.report_uses(labels.of(frame, source), site.lanes, first_thread(), &mut self.violations)
            }),
            Op::Texture(texture) if matches!(texture.action, warpstep_ir::TextureAction::Image(_)) => {
                for &source in &texture.coordinates {
                    label_sources.report_uses(
                        labels.of(frame, source),
                        site.lanes,
                        first_thread(),
                        &mut self.violations,
                    );
                }
                instr.op.destinations(|to| labels.set(frame.row(to), None, site.lanes))
            }
            op if op.address().is_some() || matches!(op, Op::Collective(_)) => {}
            op => op.destinations(|to| labels.set(frame.row(to), None, site.lanes)),
        }
    }

    /// Moves labels with the arguments of a call, or with its results.
    pub fn track_stack_copy(&mut self, site: &WarpSite<'_>, to: u32, from: u32, size: u32) {
        let labels = &mut self.warp(site).labels;
        if labels.is_empty() {
            return;
        }
        for word in 0..size.div_ceil(4) {
            let row = labels.row((STACK, (from / 4 + word) as usize)).copied();
            labels.set((STACK, (to / 4 + word) as usize), row.as_ref(), site.lanes);
        }
    }

    /// Moves labels through a shuffle, a vote or a reduction. A shuffle from a lane that takes no part is tainted too.
    pub fn track_collective(&mut self, site: &WarpSite<'_>, event: &CollectiveEvent<'_>) {
        let first_thread = self.first_thread(site);
        let frame = site.frame.start;
        let collective = event.collective;
        let BlockState { warps, label_sources, .. } = &mut self.blocks[site.block.slot];
        let labels = &mut warps[site.index as usize].labels;
        let mut result: Option<LabelRow> = labels.of(frame, collective.from[0]).map(|given| match collective.kind {
            CollectiveKind::Shuffle(_) => {
                event.sources.map(|source| if site.lanes >> source & 1 == 1 { given[source] } else { Label::None })
            }
            kind => event.member_masks.map(|mask| {
                let tainted = lanes_where(mask & site.lanes, |&lane| given[lane].taint().is_some());
                let bits = if kind == CollectiveKind::Vote(VoteKind::Ballot) { tainted.into() } else { u64::MAX };
                let last = lanes(tainted).last().and_then(|lane| given[lane].taint());
                last.map_or(Label::None, |last| Taint::computed(last.origin, bits).label())
            }),
        });
        for lane in lanes(site.lanes) {
            let mask = event.member_masks[lane];
            let source = event.sources[lane];
            if (event.ready & (mask | 1 << lane)) >> source & 1 == 0 {
                let action = || ThreadAction::Other {
                    title: "a shuffle reads a lane that takes no part in it",
                    description: format!("reads lane {source}, with the mask {mask:#010x}"),
                };
                let origin = label_sources.add_origin(FindingKind::SyncMask, first_thread.lane(lane), action);
                result.get_or_insert_default()[lane] = Taint::computed(origin, u64::MAX).label();
            }
        }
        for (to, row) in collective.to.into_iter().zip([result.as_ref(), None]) {
            to.into_iter().for_each(|to| labels.set(frame.row(to), row, site.lanes));
        }
    }
}
