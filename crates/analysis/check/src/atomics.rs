//! What an atomic does with unwritten bits. It may set some bits of a word, and leave the others unwritten.

use crate::definedness::{bits_of, width};
use crate::labels::{Label, Standing, Suspect};
use crate::launch::Launch;
use crate::propagate::{Operands, result_label};
use crate::written::{Element, Follow};
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_virtual_gpu::ir::{Atomic, Operation};

/// What an atomic comes to in one lane.
struct Effect {
    /// A suspect that decides what it does.
    used: Option<Suspect>,
    stored: Label,
    returned: Label,
}

/// `operands` begin with the old value. `changed` has the bits that it may change.
fn effect_of(atomic: &Atomic, operands: &Operands, element: Element, changed: u64) -> Effect {
    let [old, first, second, _] = operands.labels;
    if atomic.is_packed {
        // Libraries add zero to the half that they do not mean.
        let whole =
            [old, first].into_iter().filter_map(Label::suspect).find(|own| !own.bits & width(element.size) == 0);
        return Effect { used: whole, stored: Label::None, returned: Label::None };
    }
    if atomic.function.operation != Operation::CompareAndSwap {
        return Effect { used: None, stored: result_label(atomic.function, operands), returned: old };
    }
    // A loop compares the word with what it has read there. Those bits agree, even if nothing has written them.
    let [held, expected, ..] = operands.values.map(|value| value & width(element.size));
    let reread = first.suspect().filter(|own| own.is_back_at(element.address));
    let compared = old.suspect().and_then(|old| old.within(changed & !reread.map_or(0, |own| own.bits)).suspect());
    let used = first.suspect().filter(|_| reread.is_none()).or(compared);
    if held == expected && changed != 0 {
        return Effect { used, stored: second, returned: first };
    }
    let returned = old.suspect().into_iter().chain(reread).reduce(Suspect::join).map_or(Label::None, Suspect::label);
    Effect { used, stored: old, returned }
}

impl Launch {
    /// Lanes take their turns, so each finds the bits that those before it have written.
    pub fn follow_atomic(&mut self, atomic: &Atomic, mask: Mask, follow: &mut Follow<'_>) {
        let Follow { site, access, .. } = *follow;
        let frame = site.frame.start;
        let mut returned = [Label::None; WARP_SIZE];
        let mut left = [0; WARP_SIZE];
        for lane in lanes(mask) {
            let element = Element::of(access, lane, 0, access.size);
            let old = self.label_of(element, follow);
            let labels = &self.warp(site).labels;
            let [first, second] =
                atomic.operands.map(|operand| labels.of(frame, operand).map_or(Label::None, |row| row[lane]));
            let [b, c] = atomic.operands.map(|operand| access.registers.get(operand, lane));
            let held =
                access.lane_before(mask, lane).map_or_else(|| access.held(lane, 0, access.size), |before| left[before]);
            left[lane] = warpstep_virtual_gpu::evaluate(atomic.function, [held, b, c, 0]);
            let is_swap = atomic.function.operation == Operation::CompareAndSwap;
            let operands = Operands {
                labels: [old, first, if is_swap { second } else { Label::None }, Label::None],
                values: [held, b, c, 0],
                is_second_constant: false,
            };
            let needed = access.op.needed_bytes(|source| access.registers.get(source, lane));
            let changed = needed.map_or(width(element.size), |bytes| bits_of(bytes).into());
            let mut effect = effect_of(atomic, &operands, element, changed);
            if let Label::Suspect(stored) = &mut effect.stored
                && !stored.is_back_at(element.address)
                && stored.bits & width(element.size) == width(element.size)
            {
                stored.standing = Standing::Value;
            }
            let (unwritten, escaped) = self.outcome_of_store(effect.stored, element, follow);
            let used = effect.used.or(escaped);
            self.accuse_lane(used, lane, follow);
            self.set_unwritten(
                element,
                if used.is_some() { 0 } else { unwritten },
                Some(atomic.function.operation),
                follow,
            );
            returned[lane] = if used.is_some() { Label::None } else { effect.returned };
        }
        if let Some(to) = atomic.to {
            self.warp(site).labels.set(frame.row(to), Some(&returned), site.lanes);
        }
    }
}
