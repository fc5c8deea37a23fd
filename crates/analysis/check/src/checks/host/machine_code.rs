//! Reads the program's x86-64 code after a CUDA call, to tell whether the program looks at the call's result.

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use object::{Object, ObjectSegment};
use warpstep_agent_protocol::{ApiCallSite, ReturnAddress};

/// The search gives up after this many instructions.
const MAX_INSTRUCTIONS: usize = 64;

/// What a function does with the result of a call.
enum ResultUse {
    Read,
    Overwritten,
    Returned,
}

/// Finds what happens to `eax` after a return to this address. It returns `None` if it cannot tell.
fn use_of_result(ReturnAddress { file, address }: &ReturnAddress) -> Option<ResultUse> {
    let cache = object::ReadCache::new(std::fs::File::open(file).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let mut factory = InstructionInfoFactory::new();
    let mut worklist = vec![*address];
    let mut seen = Vec::new();
    let mut result_use = ResultUse::Overwritten;
    while let Some(at) = worklist.pop() {
        if seen.contains(&at) {
            continue;
        }
        seen.push(at);
        let code = file
            .segments()
            .find_map(|segment| segment.data_range(at, 15).ok()?)
            .filter(|_| seen.len() < MAX_INSTRUCTIONS)?;
        let instruction = Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode();
        let used = factory
            .info(&instruction)
            .used_registers()
            .iter()
            .filter(|used| used.register().full_register() == Register::RAX);
        let accesses: Vec<_> = used.map(|used| used.access()).collect();
        match instruction.flow_control() {
            _ if accesses.iter().any(|&access| access != OpAccess::Write) => return Some(ResultUse::Read),
            _ if !accesses.is_empty() => {}
            FlowControl::Next => worklist.push(instruction.next_ip()),
            FlowControl::ConditionalBranch => {
                worklist.extend([instruction.next_ip(), instruction.near_branch_target()])
            }
            FlowControl::UnconditionalBranch => worklist.push(instruction.near_branch_target()),
            FlowControl::Return => result_use = ResultUse::Returned,
            FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch => {}
            FlowControl::Exception if !instruction.is_invalid() => {}
            _ => return None,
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
