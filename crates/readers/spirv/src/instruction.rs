//! Splits a module into instructions, and writes them as text.

use crate::{Id, MAX_BYTES, Opcode, Result, SourcePosition, malformed, unsupported};
use rspirv::grammar::{self, INSTRUCTION_TABLE, OperandKind};
use rustc_hash::FxHashMap;
use std::fmt;
use std::sync::LazyLock;
use warpstep_agent_protocol::vulkan::is_spirv;

const HEADER_WORDS: usize = 5;

static GRAMMAR: LazyLock<FxHashMap<u32, &grammar::Instruction<'_>>> =
    LazyLock::new(|| INSTRUCTION_TABLE.iter().map(|entry| (entry.opcode as u32, entry)).collect());

#[derive(Debug, Clone)]
pub struct Instruction {
    pub(crate) code: u32,
    /// These two are 0 if the instruction has none.
    pub result_type: Id,
    pub result: Id,
    pub operands: Vec<u32>,
    pub position: SourcePosition,
}

pub fn split(code: &[u8]) -> Result<Vec<Instruction>> {
    if code.len() > MAX_BYTES {
        return unsupported(format!("more than {} MiB of code", MAX_BYTES >> 20));
    }
    let (words, excess) = code.as_chunks();
    let words: Vec<u32> = words.iter().copied().map(u32::from_le_bytes).collect();
    let Some(mut rest) = words.get(HEADER_WORDS..).filter(|_| excess.is_empty() && is_spirv(code)) else {
        return malformed("it has no header, or does not consist of whole words");
    };
    let mut instructions = Vec::new();
    while let Some(&first) = rest.first() {
        let at = words.len() - rest.len();
        let Some([_, operands @ ..]) = rest.split_off(..(first >> 16) as usize) else {
            return malformed(format!("the instruction at word {at} has an impossible length"));
        };
        let (code, mut operands) = (first & 0xFFFF, operands);
        let [result_type, result] = [OperandKind::IdResultType, OperandKind::IdResult].map(|kind| {
            let has_it = GRAMMAR.get(&code).is_some_and(|entry| entry.operands.iter().any(|own| own.kind == kind));
            has_it.then(|| operands.split_off_first().copied()).flatten().unwrap_or(0)
        });
        let (operands, position) = (operands.to_vec(), SourcePosition::default());
        instructions.push(Instruction { code, result_type, result, operands, position });
    }
    Ok(instructions)
}

impl Instruction {
    /// Returns `None` for an instruction that is newer than warpstep.
    pub fn opcode(&self) -> Option<Opcode> {
        Opcode::from_u32(self.code)
    }

    pub fn name(&self) -> String {
        GRAMMAR.get(&self.code).map_or_else(|| format!("opcode {}", self.code), |entry| format!("Op{}", entry.opname))
    }

    /// The first operands.
    pub fn words<const N: usize>(&self) -> Result<[u32; N]> {
        self.operands.first_chunk().copied().map_or_else(|| malformed(format!("an {} is too short", self.name())), Ok)
    }

    /// The operands from this one on.
    pub fn rest(&self, from: usize) -> &[u32] {
        self.operands.get(from..).unwrap_or_default()
    }

    /// The text that begins at this operand.
    pub fn string(&self, from: usize) -> String {
        let bytes = self.rest(from).iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0);
        String::from_utf8_lossy(&bytes.collect::<Vec<_>>()).into_owned()
    }

    /// The labels that control may go to. The literals of an `OpSwitch` have `literal_words` each.
    pub fn targets(&self, literal_words: usize) -> Vec<Id> {
        match self.opcode() {
            Some(Opcode::Branch) => self.operands.iter().copied().take(1).collect(),
            Some(Opcode::BranchConditional) => self.rest(1).iter().copied().take(2).collect(),
            Some(Opcode::Switch) => self.rest(1).iter().copied().step_by(literal_words + 1).collect(),
            _ => Vec::new(),
        }
    }
}

impl fmt::Display for Instruction {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        use OperandKind::*;
        if self.result != 0 {
            write!(formatter, "%{} = ", self.result)?;
        }
        formatter.write_str(&self.name())?;
        if self.result_type != 0 {
            write!(formatter, " %{}", self.result_type)?;
        }
        let declared = GRAMMAR.get(&self.code).map_or(&[][..], |entry| entry.operands);
        let kinds: Vec<_> = declared
            .iter()
            .map(|operand| operand.kind)
            .filter(|kind| !matches!(kind, IdResult | IdResultType))
            .collect();
        self.operands.iter().enumerate().try_for_each(|(index, word)| {
            let is_id = match kinds.get(index).or(kinds.last()) {
                Some(IdRef | IdScope | IdMemorySemantics | PairIdRefIdRef) => true,
                Some(PairLiteralIntegerIdRef) => index % 2 == 1,
                Some(LiteralExtInstInteger) => index > 1,
                _ => false,
            };
            write!(formatter, " {}{word}", if is_id { "%" } else { "" })
        })
    }
}
