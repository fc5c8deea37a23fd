//! Decodes just enough of an instruction to tell where control goes from it. NVIDIA does not publish these encodings,
//! so a test compares them with nvdisasm's output for every architecture that the toolkit knows.

use crate::{Cubin, INSTRUCTION_SIZE};
use warpstep_ptx::InstructionFlow;

/// What an instruction does to control flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InstructionKind {
    Plain,
    /// A branch to this address.
    Branch(u64),
    IndirectBranch,
    Call,
    Return,
    Exit,
    /// A wait for other warps, at the barrier with this number. The number is `None` if a register holds it.
    Barrier(Option<u8>),
    Trap,
}

impl Cubin {
    fn encoding(&self, function: usize, index: u32) -> u128 {
        u128::from_le_bytes(self.code(function).as_chunks().0[index as usize])
    }

    pub fn instruction_kind(&self, function: usize, index: u32) -> InstructionKind {
        let encoding = self.encoding(function, index);
        let bits = |low: u32, count: u32| (encoding >> low) as u64 & ((1 << count) - 1);
        let is_arrival_only = bits(77, 2) == 1;
        // The low nine bits are the opcode. The next three say whether operands are registers or constants.
        match bits(0, 9) {
            0x147 => {
                let high = (bits(34, 48) << 16) as i64 >> 16;
                let words = if self.arch < 90 { high } else { high << 8 | bits(16, 8) as i64 };
                InstructionKind::Branch(
                    self.functions[function].address_of(index + 1).wrapping_add_signed(words.wrapping_mul(4)),
                )
            }
            0x149 | 0x158 => InstructionKind::IndirectBranch,
            0x143 | 0x144 => InstructionKind::Call,
            0x150 => InstructionKind::Return,
            0x14d => InstructionKind::Exit,
            0x11d if !is_arrival_only => InstructionKind::Barrier((bits(9, 3) == 5).then_some(bits(54, 4) as u8)),
            0x15c => InstructionKind::Trap,
            _ => InstructionKind::Plain,
        }
    }

    /// Whether some lanes may go on to the next instruction, although this one branches, returns or exits.
    fn is_conditional(&self, function: usize, index: u32) -> bool {
        // Predicate 7 is `PT`, which is always true.
        const ALWAYS: u128 = 7;
        let encoding = self.encoding(function, index);
        let tests_divergence =
            matches!(self.instruction_kind(function, index), InstructionKind::Branch(_)) && encoding >> 33 & 1 == 1;
        let tests_uniform_predicate = encoding >> 91 & 1 == 1 && encoding & 0x1ff == 0x147;
        encoding >> 12 & 0xf != ALWAYS || encoding >> 87 & 0xf != ALWAYS || tests_divergence || tests_uniform_predicate
    }

    /// Returns, for each instruction of a function, where control can go from it.
    pub fn flow(&self, function: usize) -> &[InstructionFlow] {
        let code = &self.functions[function];
        let flow_from = |index: u32| {
            let control = self.instruction_kind(function, index);
            let address = code.address_of(index);
            let (mut targets, is_transfer) = match control {
                InstructionKind::Branch(target) => (vec![target], true),
                InstructionKind::IndirectBranch => (self.branch_targets(function, address), true),
                InstructionKind::Return | InstructionKind::Exit => (Vec::new(), true),
                _ => (Vec::new(), false),
            };
            let falls_through = !is_transfer || self.is_conditional(function, index);
            targets.extend(falls_through.then_some(address + INSTRUCTION_SIZE));
            let inside = targets.into_iter().filter_map(|target| self.find(target).filter(|found| found.0 == function));
            InstructionFlow {
                successors: inside.map(|(_, index)| index).collect(),
                is_call: control == InstructionKind::Call,
                is_jump: matches!(control, InstructionKind::Branch(_)) && !falls_through,
            }
        };
        code.flow.get_or_init(|| (0..code.length()).map(flow_from).collect())
    }
}
