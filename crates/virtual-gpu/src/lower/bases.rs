//! Finds shared loads whose base register is as an earlier load left it. An unrolled loop over a tile is made of them,
//! and they need not look at the lanes' addresses again.

use crate::ir::{Instr, Memo, Op, Reg, mark};

/// Jump targets must be marked already.
pub fn note_repeats(code: &mut [Instr]) {
    let (mut held, mut oldest) = ([None; Memo::SLOTS], 0);
    for instr in code {
        let is_plain = matches!(instr.op, Op::Compute(..) | Op::Load(_) | Op::LoadShared { .. } | Op::Store(_));
        if instr.marks() & mark::JOIN != 0 || !is_plain || instr.guard.is_some() {
            held.fill(None);
        }
        if let Op::LoadShared { base: base @ Reg::Narrow(_), memo, .. } = &mut instr.op
            && instr.guard.is_none()
        {
            let found = held.iter().position(|&register| register == Some(*base));
            let slot = found.unwrap_or(oldest);
            (held[slot], oldest) = (Some(*base), (slot + 1) % Memo::SLOTS);
            *memo = Memo { slot: slot as u8, is_repeat: found.is_some() };
        } else if matches!(instr.op, Op::LoadShared { .. }) {
            held[usize::from(Memo::default().slot)] = None;
        }
        instr.op.destinations(|to| held.iter_mut().filter(|own| **own == Some(to)).for_each(|own| *own = None));
    }
}
