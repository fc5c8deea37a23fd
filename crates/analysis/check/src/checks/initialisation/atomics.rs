//! Tracks uninitialised bits through atomics. An atomic may set some bits of a word, and leave the others unwritten.

use super::memory::{LaneElement, TrackedAccess};
use crate::labels::propagate::{LabelledOperands, result_label};
use crate::labels::{Label, Taint, TaintRole};
use crate::launch::LaunchState;
use crate::shadow::definedness::{bits_of_bytes, value_mask};
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_interpreter::evaluate;
use warpstep_ir::{Atomic, Operation};

/// The labels that one lane's atomic produces.
struct AtomicEffect {
    /// A tainted value that decides what the atomic does, and so counts as used.
    used: Option<Taint>,
    stored: Label,
    returned: Label,
}

/// The first of the `operands` is the old value. `changed` has the bits that the atomic may change.
fn effect_of(atomic: &Atomic, operands: &LabelledOperands, element: LaneElement, changed: u64) -> AtomicEffect {
    let [old, first, second, _] = operands.labels;
    if atomic.is_packed {
        // To update one 16-bit half of a word, libraries add zero to the other half, which may be uninitialised.
        let wholly_tainted =
            [old, first].into_iter().filter_map(Label::taint).find(|own| !own.bits & value_mask(element.size) == 0);
        return AtomicEffect { used: wholly_tainted, stored: Label::None, returned: Label::None };
    }
    if atomic.function.operation != Operation::CompareAndSwap {
        return AtomicEffect { used: None, stored: result_label(atomic.function, operands), returned: old };
    }
    // A compare-and-swap loop compares the word with what it has read there. Those bits agree even if they are
    // uninitialised.
    let [old_value, expected, ..] = operands.values.map(|value| value & value_mask(element.size));
    let read_before = first.taint().filter(|own| own.is_unchanged_at(element.address));
    let compared = old.taint().and_then(|old| old.masked(changed & !read_before.map_or(0, |own| own.bits)).taint());
    let used = first.taint().filter(|_| read_before.is_none()).or(compared);
    if old_value == expected && changed != 0 {
        return AtomicEffect { used, stored: second, returned: first };
    }
    let returned = old.taint().into_iter().chain(read_before).reduce(Taint::join).map_or(Label::None, Taint::label);
    AtomicEffect { used, stored: old, returned }
}

impl LaunchState {
    /// Lanes take turns, so each sees the bits that the lanes before it have written.
    pub(super) fn track_atomic(&mut self, atomic: &Atomic, mask: Mask, tracked: &mut TrackedAccess<'_>) {
        let TrackedAccess { site, access, .. } = *tracked;
        let frame = site.frame.start;
        let mut returned = [Label::None; WARP_SIZE];
        let mut results = [0; WARP_SIZE];
        for lane in lanes(mask) {
            let element = LaneElement::of(access, lane, 0, access.size);
            let old = self.label_of_read(element, tracked);
            let labels = &self.warp(site).labels;
            let [first, second] =
                atomic.operands.map(|operand| labels.of(frame, operand).map_or(Label::None, |row| row[lane]));
            let [b, c] = atomic.operands.map(|operand| access.registers.get(operand, lane));
            let old_value = access
                .previous_lane_at_address(mask, lane)
                .map_or_else(|| access.old_value(lane, 0, access.size), |before| results[before]);
            results[lane] = evaluate(atomic.function, [old_value, b, c, 0]);
            let is_swap = atomic.function.operation == Operation::CompareAndSwap;
            let operands = LabelledOperands {
                labels: [old, first, if is_swap { second } else { Label::None }, Label::None],
                values: [old_value, b, c, 0],
                is_second_constant: false,
            };
            let needed = access.op.needed_bytes(|source| access.registers.get(source, lane));
            let changed = needed.map_or(value_mask(element.size), |bytes| bits_of_bytes(bytes).into());
            let mut effect = effect_of(atomic, &operands, element, changed);
            if let Label::Taint(stored) = &mut effect.stored
                && !stored.is_unchanged_at(element.address)
                && stored.bits & value_mask(element.size) == value_mask(element.size)
            {
                stored.role = TaintRole::Value;
            }
            let (unwritten, escaped) = self.outcome_of_store(effect.stored, element, tracked);
            let used = effect.used.or(escaped);
            self.report_use(used, lane, tracked);
            self.set_unwritten(
                element,
                if used.is_some() { 0 } else { unwritten },
                Some(atomic.function.operation),
                tracked,
            );
            returned[lane] = if used.is_some() { Label::None } else { effect.returned };
        }
        if let Some(to) = atomic.to {
            self.warp(site).labels.set(frame.row(to), Some(&returned), site.lanes);
        }
    }
}
