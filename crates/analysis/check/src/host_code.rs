//! Reads the program's own code: where a call is that has no line, and whether its result is looked at.

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use object::{Object, ObjectSegment};

use warpstep_agent_protocol::{Call, ReturnAddress};

use warpstep_symbols::source;

/// How many instructions after a call are read.
const MAX_FOLLOWED: usize = 64;

/// Host code has lines only with `-g`. Without, a call is found in the sources if just one line could be it.
pub fn find_in_sources(files: &[String], name: &str, follower: &str) -> Option<(String, u32)> {
    let pattern = regex_lite::Regex::new(&format!(r"\b{}\s*{follower}", regex_lite::escape(name))).ok()?;
    let mut found = files.iter().flat_map(|file| {
        let lines = source::read_lines(&source::locate(file)).unwrap_or_default().into_iter().zip(1..);
        lines
            .filter(|(text, _)| pattern.is_match(text.split("//").next().unwrap_or_default()))
            .map(|(_, line)| (file.clone(), line))
    });
    found.next().filter(|_| found.next().is_none())
}

enum Fate {
    Read,
    Overwritten,
    Returned,
}

/// What becomes of `eax` after a return to this address. `None` if that cannot be told.
fn fate_of_result(ReturnAddress { file, address }: &ReturnAddress) -> Option<Fate> {
    let cache = object::ReadCache::new(std::fs::File::open(file).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let mut factory = InstructionInfoFactory::new();
    let mut open = vec![*address];
    let mut seen = Vec::new();
    let mut fate = Fate::Overwritten;
    while let Some(at) = open.pop() {
        if seen.contains(&at) {
            continue;
        }
        seen.push(at);
        let code = file
            .segments()
            .find_map(|segment| segment.data_range(at, 15).ok()?)
            .filter(|_| seen.len() < MAX_FOLLOWED)?;
        let instruction = Decoder::with_ip(64, code, at, DecoderOptions::NONE).decode();
        let used = factory
            .info(&instruction)
            .used_registers()
            .iter()
            .filter(|used| used.register().full_register() == Register::RAX);
        let accesses: Vec<_> = used.map(|used| used.access()).collect();
        match instruction.flow_control() {
            _ if accesses.iter().any(|&access| access != OpAccess::Write) => return Some(Fate::Read),
            _ if !accesses.is_empty() => {}
            FlowControl::Next => open.push(instruction.next_ip()),
            FlowControl::ConditionalBranch => open.extend([instruction.next_ip(), instruction.near_branch_target()]),
            FlowControl::UnconditionalBranch => open.push(instruction.near_branch_target()),
            FlowControl::Return => fate = Fate::Returned,
            FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch => {}
            FlowControl::Exception if !instruction.is_invalid() => {}
            _ => return None,
        }
    }
    Some(fate)
}

/// True only if no way on from the call reads what it returned.
pub fn drops_result(call: &Call) -> bool {
    let fate = call.stack.iter().map(fate_of_result).find(|fate| !matches!(fate, Some(Fate::Returned)));
    call.drops_result || matches!(fate, Some(Some(Fate::Overwritten)))
}
