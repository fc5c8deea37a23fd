//! Where control goes from an instruction. NVIDIA does not publish these encodings; a test holds them against nvdisasm
//! for every architecture that the toolkit knows.

use crate::{Cubin, INSTRUCTION};
use warpstep_ptx::Flow;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Plain,
    /// With its target.
    Branch(u64),
    IndirectBranch,
    Call,
    Return,
    Exit,
    /// Waits for other warps, at the barrier with this number unless a register holds it.
    Barrier(Option<u8>),
    Trap,
}

impl Cubin {
    fn word(&self, function: usize, index: u32) -> u128 {
        u128::from_le_bytes(self.code(function).as_chunks().0[index as usize])
    }

    pub fn control(&self, function: usize, index: u32) -> Control {
        let word = self.word(function, index);
        let bits = |low: u32, count: u32| (word >> low) as u64 & ((1 << count) - 1);
        let is_arrival_only = bits(77, 2) == 1;
        // Above these nine bits, three more say whether operands are registers or constants.
        match bits(0, 9) {
            0x147 => {
                let high = (bits(34, 48) << 16) as i64 >> 16;
                let words = if self.arch < 90 { high } else { high << 8 | bits(16, 8) as i64 };
                Control::Branch(
                    self.functions[function].address_of(index + 1).wrapping_add_signed(words.wrapping_mul(4)),
                )
            }
            0x149 | 0x158 => Control::IndirectBranch,
            0x143 | 0x144 => Control::Call,
            0x150 => Control::Return,
            0x14d => Control::Exit,
            0x11d if !is_arrival_only => Control::Barrier((bits(9, 3) == 5).then_some(bits(54, 4) as u8)),
            0x15c => Control::Trap,
            _ => Control::Plain,
        }
    }

    /// Whether some lanes may go on to the next instruction, although this one leaves.
    fn is_conditional(&self, function: usize, index: u32) -> bool {
        const ALWAYS: u128 = 7;
        let word = self.word(function, index);
        let tests_divergence = matches!(self.control(function, index), Control::Branch(_)) && word >> 33 & 1 == 1;
        let tests_uniform_predicate = word >> 91 & 1 == 1 && word & 0x1ff == 0x147;
        word >> 12 & 0xf != ALWAYS || word >> 87 & 0xf != ALWAYS || tests_divergence || tests_uniform_predicate
    }

    pub fn flow(&self, function: usize) -> &[Flow] {
        let code = &self.functions[function];
        let flow_from = |index: u32| {
            let control = self.control(function, index);
            let address = code.address_of(index);
            let (mut targets, leaves) = match control {
                Control::Branch(target) => (vec![target], true),
                Control::IndirectBranch => (self.branch_targets(function, address), true),
                Control::Return | Control::Exit => (Vec::new(), true),
                _ => (Vec::new(), false),
            };
            let goes_on = !leaves || self.is_conditional(function, index);
            targets.extend(goes_on.then_some(address + INSTRUCTION));
            let inside = targets.into_iter().filter_map(|target| self.find(target).filter(|found| found.0 == function));
            Flow {
                successors: inside.map(|(_, index)| index).collect(),
                is_call: control == Control::Call,
                is_jump: matches!(control, Control::Branch(_)) && !goes_on,
            }
        };
        code.flow.get_or_init(|| (0..code.length()).map(flow_from).collect())
    }
}
