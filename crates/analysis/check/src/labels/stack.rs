//! Keeps the labels of values that a thread stores on its stack. Each word there has one label.

use super::{Label, LabelRow, STACK, Taint, TaintRole, WarpLabels};
use crate::shadow::definedness::value_mask;
use warpstep_gpu_interface::{Mask, WARP_SIZE, lanes};
use warpstep_interpreter::AccessEvent;

/// The bits of a value on the stack that lie in words which the lane has never stored to.
pub fn unassigned_bits(access: &AccessEvent<'_>, lane: usize, offset: u32, size: u32) -> u64 {
    let is_unassigned = |part: &u32| access.stack.assigned[(offset / 4 + part) as usize] >> lane & 1 == 0;
    (0..size.div_ceil(4)).filter(is_unassigned).fold(0, |bits, part| bits | value_mask(4) << (32 * part))
        & value_mask(size)
}

impl WarpLabels {
    /// The label that a lane's value on the stack was stored with.
    pub fn on_stack(&self, access: &AccessEvent<'_>, lane: usize, offset: u32, size: u32) -> Label {
        let of_word = |part: u32| {
            let word = (offset / 4 + part) as usize;
            let is_assigned = access.stack.assigned[word] >> lane & 1 == 1;
            self.row((STACK, word)).filter(|_| is_assigned).map_or(Label::None, |row| row[lane])
        };
        match of_word(0) {
            pointer if pointer.is_pointer() && size >= 4 => pointer,
            low => {
                let low = low.taint().map(|low| low.shifted(-8 * (offset % 4) as i32));
                let high = if size == 8 { of_word(1).taint().map(|high| high.shifted(32)) } else { None };
                low.into_iter()
                    .chain(high)
                    .reduce(Taint::join)
                    .map_or(Label::None, |both| both.masked(value_mask(size)))
            }
        }
    }

    /// Notes the labels of one element of a store. The element begins `first` bytes after the store's address.
    pub fn store_on_stack(
        &mut self,
        access: &AccessEvent<'_>,
        mask: Mask,
        first: u32,
        size: u32,
        stored: Option<&LabelRow>,
    ) {
        let is_uniform = access.offsets.iter().all(|&offset| offset == access.offsets[0]);
        let mut rest = mask;
        while let Some(lane) = lanes(rest).next() {
            let together = if is_uniform { rest } else { 1 << lane };
            let offset = access.offsets[lane] + first;
            for part in 0..size.div_ceil(4) {
                let key = (STACK, (offset / 4 + part) as usize);
                let old = self.row(key).filter(|_| size < 4);
                let new = (stored.is_some() || old.is_some()).then(|| {
                    let mut new = [Label::None; WARP_SIZE];
                    for lane in lanes(together) {
                        let is_assigned = access.stack.assigned[key.1] >> lane & 1 == 1;
                        let old = old.filter(|_| is_assigned).map_or(Label::None, |row| row[lane]);
                        let stored = stored.map_or(Label::None, |row| row[lane]);
                        let address = access.address(lane) + u64::from(first);
                        new[lane] = word_label(old, stored, address, size, part);
                    }
                    new
                });
                self.set(key, new.as_ref(), together);
            }
            rest &= !together;
        }
    }
}

/// The label of a word once a value is stored at an address in it. An 8-byte value has two `part`s.
fn word_label(old: Label, stored: Label, address: u64, size: u32, part: u32) -> Label {
    let position = 8 * (address % 4) as i32;
    let own_bits = value_mask(size.min(4)) << position;
    let new = match stored {
        _ if stored.is_pointer() && size >= 4 => return stored,
        Label::Taint(mut taint) => {
            // Once a bit-field has been set in a word, its other bits count as padding.
            if taint.is_unchanged_at(address) && taint.bits & value_mask(size) != value_mask(size) {
                taint.role = TaintRole::Padding;
            }
            taint.shifted(position - 32 * part as i32).masked(own_bits).taint()
        }
        _ => None,
    };
    let kept = old.taint().and_then(|old| old.masked(!own_bits).taint());
    new.into_iter().chain(kept).reduce(Taint::join).map_or(Label::None, Taint::label)
}
