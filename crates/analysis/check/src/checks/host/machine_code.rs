//! Reads the program's machine code after a CUDA call, to tell whether the program looks at the call's result.

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use object::{Architecture, Object, ObjectSegment};
use warpstep_agent_protocol::{ApiCallSite, ReturnAddress};

/// The search gives up after this many instructions.
const MAX_INSTRUCTIONS: usize = 64;

/// What a function does with the result of a call.
enum ResultUse {
    Read,
    Overwritten,
    Returned,
}

/// What one instruction means for the register that holds the result.
enum Effect {
    Reads,
    Returns,
    /// The result lives on at these addresses. There are none if it is overwritten.
    GoesOn(Vec<u64>),
}

fn effect_on_x86(code: &[u8], at: u64) -> Option<Effect> {
    let instruction = Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode();
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(&instruction).used_registers().iter();
    let accesses: Vec<_> =
        used.filter(|it| it.register().full_register() == Register::RAX).map(|it| it.access()).collect();
    Some(Effect::GoesOn(match instruction.flow_control() {
        _ if accesses.iter().any(|&access| access != OpAccess::Write) => return Some(Effect::Reads),
        _ if !accesses.is_empty() => vec![],
        FlowControl::Next => vec![instruction.next_ip()],
        FlowControl::ConditionalBranch => vec![instruction.next_ip(), instruction.near_branch_target()],
        FlowControl::UnconditionalBranch => vec![instruction.near_branch_target()],
        FlowControl::Return => return Some(Effect::Returns),
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch => vec![],
        FlowControl::Exception if !instruction.is_invalid() => vec![],
        _ => return None,
    }))
}

/// The result is in `x0`, which is the next call's first argument too. When in doubt, an instruction counts as reading it.
fn effect_on_arm(code: &[u8], at: u64) -> Option<Effect> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let [first, base, second, index] = [0, 5, 10, 16].map(|shift| word >> shift & 31 == 0);
    let target = |shift: u32, bits: u32| {
        at.wrapping_add_signed(4 * i64::from((word << (32 - shift - bits)) as i32 >> (32 - bits)))
    };
    let is = |mask: u32, value: u32| word & mask == value;
    let (is_pair, is_memory) = (is(0x3A00_0000, 0x2800_0000), is(0x0A00_0000, 0x0800_0000));
    // Each case says whether it reads the register, and whether it writes it.
    let (reads, writes) = match word {
        0xD65F_03C0 => return Some(Effect::Returns),
        _ if is(0xFC00_0000, 0x1400_0000) => return Some(Effect::GoesOn(vec![target(0, 26)])),
        _ if is(0xFF00_0000, 0x5400_0000) || (is(0x7E00_0000, 0x3400_0000) && !first) => {
            return Some(Effect::GoesOn(vec![at + 4, target(5, 19)]));
        }
        // Hints, and `adr` and `adrp`.
        _ if is(0xFFFF_F01F, 0xD503_201F) => (false, false),
        _ if is(0x1F00_0000, 0x1000_0000) => (false, first),
        // `movz` and `movn`, and then arithmetic with a constant, of which `movk` and `bfm` keep some old bits.
        _ if is(0x3F80_0000, 0x1280_0000) => (false, first),
        _ if is(0x1C00_0000, 0x1000_0000) => {
            (base || (first && is(0x1E00_0000, 0x1200_0000) && !is(0x1F80_0000, 0x1200_0000)), first)
        }
        // Arithmetic on registers. A conditional comparison has no destination.
        _ if is(0x0E00_0000, 0x0A00_0000) => {
            (base || index || (second && is(0x1F00_0000, 0x1B00_0000)), first && !is(0x1FE0_0000, 0x1A40_0000))
        }
        // Loads and stores of integer registers with a constant offset.
        _ if is_memory && is(0x0400_0000, 0) && (is_pair || is(0x3B00_0000, 0x3900_0000)) => {
            let (is_load, is_named) = (is(0x0040_0000, 0x0040_0000), first || (is_pair && second));
            (base || (is_named && !is_load), is_named)
        }
        _ if is(0x1C00_0000, 0x1400_0000) => (true, false),
        _ => (first || base || index, false),
    };
    Some(if reads { Effect::Reads } else { Effect::GoesOn(if writes { vec![] } else { vec![at + 4] }) })
}

/// Finds what happens to a call's result after a return to this address. It returns `None` if it cannot tell.
fn use_of_result(ReturnAddress { file, address }: &ReturnAddress) -> Option<ResultUse> {
    let cache = object::ReadCache::new(std::fs::File::open(file).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let effect_of = match file.architecture() {
        Architecture::X86_64 => effect_on_x86,
        Architecture::Aarch64 => effect_on_arm,
        _ => return None,
    };
    let mut worklist = vec![*address];
    let mut seen = Vec::new();
    let mut result_use = ResultUse::Overwritten;
    while let Some(at) = worklist.pop() {
        if seen.contains(&at) {
            continue;
        }
        seen.push(at);
        let code = file.segments().find_map(|segment| segment.data_range(at, 15).ok()?);
        match effect_of(code.filter(|_| seen.len() < MAX_INSTRUCTIONS)?, at)? {
            Effect::Reads => return Some(ResultUse::Read),
            Effect::Returns => result_use = ResultUse::Returned,
            Effect::GoesOn(addresses) => worklist.extend(addresses),
        }
    }
    Some(result_use)
}

/// Returns true only if no path from the call reads its result.
pub fn drops_result(call: &ApiCallSite) -> bool {
    let result_use =
        call.stack.iter().map(use_of_result).find(|result_use| !matches!(result_use, Some(ResultUse::Returned)));
    call.drops_result || matches!(result_use, Some(Some(ResultUse::Overwritten)))
}
