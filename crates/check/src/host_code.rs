//! Reads the program's own machine code: the source lines of its CUDA calls, and whether it looks at their results.

use iced_x86::{Decoder, DecoderOptions, FlowControl, InstructionInfoFactory, OpAccess, Register};
use object::{Object, ObjectSegment};
use rustc_hash::FxHashMap;
use warpstep_commands::{Call, ReturnAddress};
use warpstep_gpu::SourcePlace;
use warpstep_symbols::{plain_name, source};

/// How many instructions after a call are read.
const MAX_FOLLOWED: usize = 64;

#[derive(Default)]
pub struct HostCode(FxHashMap<String, Option<addr2line::Loader>>);

/// What nvcc and the toolkit's headers put between the user's line and the runtime.
fn is_wrapper(place: &SourcePlace) -> bool {
    let is_in_toolkit =
        place.file.as_deref().is_some_and(|file| file.ends_with("/cuda_runtime.h") || file.contains("/include/crt/"));
    is_in_toolkit
        || ["cudaLaunchKernel", "cudaMalloc", "cudaMemcpy", "cudaHostAlloc", "__cuda"]
            .iter()
            .any(|name| place.function.starts_with(name))
}

impl HostCode {
    fn frames(&mut self, ReturnAddress { file, address }: &ReturnAddress) -> Vec<SourcePlace> {
        let (loader, mut places) =
            (self.0.entry(file.clone()).or_insert_with(|| addr2line::Loader::new(file).ok()), Vec::new());
        let mut frames = loader.as_ref().and_then(|loader| loader.find_frames(address - 1).ok());
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            let function =
                frame.function.and_then(|function| Some(plain_name(&function.raw_name().ok()?))).unwrap_or_default();
            let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(String::from), at.line));
            places.push(SourcePlace { function, file, line });
        }
        if places.is_empty() {
            let symbol = loader.as_ref().and_then(|loader| loader.find_symbol(address - 1)).map(plain_name);
            let function =
                symbol.unwrap_or_else(|| format!("{}+{address:#x}", file.rsplit('/').next().unwrap_or_default()));
            places.push(SourcePlace { function, file: None, line: None });
        }
        places
    }

    /// From the user's own line out to `main`.
    pub fn stack(&mut self, call: &Call, kernel: Option<&str>) -> Vec<SourcePlace> {
        let mut places: Vec<_> = call.stack.iter().flat_map(|address| self.frames(address)).collect();
        places.truncate(places.iter().position(|place| place.function == "main").map_or(usize::MAX, |main| main + 1));
        let is_stub =
            |place: &SourcePlace| place.function.contains("__device_stub_") || Some(&*place.function) == kernel;
        let own = places.iter().position(|place| !is_wrapper(place) && !is_stub(place));
        places.split_off(own.unwrap_or(0))
    }
}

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
    let (file, mut factory) = (object::File::parse(&cache).ok()?, InstructionInfoFactory::new());
    let (mut open, mut seen, mut fate) = (vec![*address], Vec::new(), Fate::Overwritten);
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
    matches!(fate, Some(Some(Fate::Overwritten)))
}
