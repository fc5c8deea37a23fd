//! Finds shared loads whose base register is as an earlier load left it. An unrolled loop over a tile is made of them,
//! and they need not look at the lanes' addresses again.

use crate::ir::{Compute, Function, Instr, Memo, Op, Operation, Reg, Src, TileStep, Type, mark};

/// Jump targets must be marked already.
pub fn note_repeats(code: &mut [Instr]) {
    let mut held = [None; Memo::SLOTS];
    let mut oldest = 0;
    for instr in &mut *code {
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
    for at in 0..code.len() {
        let (head, rest) = code.split_at_mut(at + 1);
        if let Op::LoadShared { memo: Memo { is_repeat: false, .. }, following, .. } = &mut head[at].op {
            *following = rest.iter().map_while(tile_step).collect();
        }
    }
}

fn tile_step(instr: &Instr) -> Option<TileStep> {
    let narrow = |source| if let Src::Reg(Reg::Narrow(index)) = source { Some(index) } else { None };
    match &instr.op {
        _ if instr.guard.is_some() || instr.marks() & mark::JOIN != 0 => None,
        &Op::LoadShared { to, offset, memo: Memo { slot, is_repeat: true }, .. } => {
            Some(TileStep::Load { to, slot, offset: offset as u32 })
        }
        Op::Compute(compute, _)
            if let Compute { function, to: Reg::Narrow(to), from: [a, b, c, _] } = **compute
                && function == Function::plain(Operation::MultiplyAdd, Type::F32) =>
        {
            Some(TileStep::MultiplyAdd { to, from: [narrow(a)?, narrow(b)?, narrow(c)?] })
        }
        _ => None,
    }
}
