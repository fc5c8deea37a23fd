//! Reads the program's machine code after a CUDA call, to tell whether the program looks at the call's result.

mod arm;

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use object::{Architecture, Object, ObjectSegment};
use rustc_hash::FxHashSet;
use warpstep_agent_protocol::{ApiCallSite, ReturnAddress};

/// The search gives up after this many instructions.
const MAX_INSTRUCTIONS: usize = 1024;

/// What a function does with the result of a call.
enum ResultUse {
    Read,
    Overwritten,
    Returned,
    /// It reaches code that cannot be followed.
    Unknown,
}

/// What one instruction means for the register that holds the result.
enum Effect {
    Reads,
    Returns,
    /// The result lives on at these addresses. There are none if it is overwritten.
    GoesOn(Vec<u64>),
    /// A function at the first address gets it, and returns to the second.
    Calls(u64, u64),
    /// The function whose address is in this slot gets it.
    JumpsThrough(u64),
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

/// Finds what happens to a call's result after a return to this address. It returns `None` if there is no such code.
fn use_of_result(ReturnAddress { file, address }: &ReturnAddress) -> Option<ResultUse> {
    let cache = object::ReadCache::new(std::fs::File::open(file).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let effect_of = match file.architecture() {
        Architecture::X86_64 => effect_on_x86,
        Architecture::Aarch64 => arm::effect_on_arm,
        _ => return None,
    };
    // Each place has the return addresses of the calls that lead to it.
    let mut worklist = vec![(*address, Vec::new())];
    let mut seen = FxHashSet::default();
    let mut result_use = ResultUse::Overwritten;
    let mut is_unknown = false;
    while let Some((at, mut returns)) = worklist.pop() {
        if !seen.insert((at, returns.clone())) {
            continue;
        }
        let code = file.segments().find_map(|segment| segment.data_range(at, 15).ok()?)?;
        let effect = match effect_of(code, at).filter(|_| seen.len() < MAX_INSTRUCTIONS) {
            Some(Effect::JumpsThrough(slot)) => arm::effect_of_import(&file, slot),
            effect => effect,
        };
        match effect {
            Some(Effect::Reads) => return Some(ResultUse::Read),
            Some(Effect::Returns) => match returns.pop() {
                Some(caller) => worklist.push((caller, returns)),
                None => result_use = ResultUse::Returned,
            },
            Some(Effect::GoesOn(addresses)) => worklist.extend(addresses.into_iter().map(|at| (at, returns.clone()))),
            Some(Effect::Calls(callee, next)) => worklist.push((callee, [returns, vec![next]].concat())),
            Some(Effect::JumpsThrough(_)) | None => is_unknown = true,
        }
    }
    Some(if is_unknown { ResultUse::Unknown } else { result_use })
}

/// Whether no path from the call reads its result, unless the code leaves that open. A caller without machine code, as
/// in Python, is taken to read it.
pub fn drops_result(call: &ApiCallSite) -> Option<bool> {
    let result_use =
        call.stack.iter().map(use_of_result).find(|result_use| !matches!(result_use, Some(ResultUse::Returned)));
    match result_use.flatten() {
        _ if call.drops_result => Some(true),
        Some(ResultUse::Unknown) => None,
        other => Some(matches!(other, Some(ResultUse::Overwritten))),
    }
}
