//! Works out before a kernel runs how each of its operations is to be counted: which PTX instruction and source line
//! it belongs to, how many floating-point operations it does, and how its accesses count.

use crate::data::SourceLine;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use warpstep_gpu_interface::Pc;
use warpstep_ir::{MatrixElement, Op, Operation, Program, Type};
use warpstep_ptx::{Function, Module};
use warpstep_symbols::{DebugInfo, SourceFrame};

pub struct PtxInstruction {
    function: usize,
    pub index: u32,
    /// Code that is inlined from the toolkit's headers has the line of its call.
    pub place: Option<SourceLine>,
    /// The floating-point operations that each lane does, in single, double and any other precision.
    pub flops: [u64; 3],
}

/// How the accesses of an operation are counted.
#[derive(Clone, Copy, PartialEq)]
pub enum AccessCounting {
    Plain,
    /// The accesses are not counted. They pass arguments and results, which machine code keeps in registers, or are
    /// the virtual GPU's own work.
    None,
    /// The hardware chooses the pattern, so only the bytes are known.
    Bulk,
}

#[derive(Clone, Copy)]
pub struct OperationInfo {
    /// An index into [`AnnotatedCode::instructions`].
    pub instruction: u32,
    /// Whether this is the first of that instruction's operations.
    pub starts_instruction: bool,
    pub access_counting: AccessCounting,
}

pub struct AnnotatedCode {
    module: Arc<Module>,
    pub instructions: Vec<PtxInstruction>,
    /// There is one of these for each operation of the lowered kernel.
    pub operations: Vec<OperationInfo>,
}

fn flops(op: &Op) -> [u64; 3] {
    use Operation::*;
    let in_precision = |ty, count| match ty {
        Type::F32 => [count, 0, 0],
        Type::F64 => [0, count, 0],
        Type::F16 | Type::Bf16 => [0, 0, count],
        _ => [0; 3],
    };
    match op {
        Op::Compute(compute) => match compute.function.operation {
            Add | Subtract | Multiply => in_precision(compute.function.ty, 1),
            MultiplyAdd => in_precision(compute.function.ty, 2),
            _ => [0; 3],
        },
        Op::MatrixProduct(product) if product.result.element != MatrixElement::Plain(Type::S32) => {
            [0, 0, (2 * product.result.per_lane() * product.from[0].0.columns) as u64]
        }
        _ => [0; 3],
    }
}

fn access_counting(opcode: &str, modifiers: &[&str], op: &Op) -> AccessCounting {
    match opcode {
        _ if modifiers.iter().any(|name| name.starts_with("param")) => AccessCounting::None,
        "mbarrier" => AccessCounting::None,
        "cp" if matches!(op, Op::Atomic(_)) => AccessCounting::None,
        "cp" if modifiers.contains(&"bulk") => AccessCounting::Bulk,
        "wmma" => AccessCounting::Bulk,
        _ => AccessCounting::Plain,
    }
}

/// A hash of the code of a kernel and its callees, and of that code's source lines. It is the same for every process,
/// device and copy of the module.
pub fn fingerprint(program: &Program, module: &Module) -> u64 {
    let mut hasher = DefaultHasher::new();
    for function in program.routines.iter().map(|routine| &module.functions[routine.function]) {
        let unit = &module.units[function.unit];
        for site in &function.instructions {
            unit.text[site.text.start as usize..site.text.end as usize].hash(&mut hasher);
        }
        for location in &function.locations {
            (unit.files.get(&location.file), location.line).hash(&mut hasher);
        }
    }
    (program.code.len(), program.static_shared_end).hash(&mut hasher);
    hasher.finish()
}

/// Returns the frame at whose line an instruction counts. A function that is really called keeps its own lines, since
/// counts are not kept by caller.
fn counted_frame<'a>(frames: &'a [SourceFrame], folded: &[String]) -> Option<&'a SourceFrame> {
    let is_folded = |frame: &SourceFrame| folded.iter().any(|name| frame.is_named(name) || frame.is_in(name));
    let own: Vec<_> = frames.iter().filter(|frame| frame.is_user_code()).collect();
    // What a folded helper calls is folded with it.
    let index = own.iter().rposition(|frame| is_folded(frame)).map_or(0, |outermost| outermost + 1);
    own.get(index).or(own.last()).copied()
}

impl AnnotatedCode {
    pub fn new(
        program: &Program,
        module: &Arc<Module>,
        debug_info: &dyn DebugInfo,
        folded: &[String],
    ) -> AnnotatedCode {
        let mut instructions = Vec::new();
        let mut operations = Vec::new();
        for (routine, range) in program.routines.iter().zip(program.routine_ranges()) {
            let function = &module.functions[routine.function];
            let first = instructions.len();
            let mut place = None;
            for index in 0..function.instructions.len().max(1) as u32 {
                let frames = debug_info.frames(Pc(routine.address).plus(index));
                // An instruction that the compiler gives line 0 counts with the line before.
                let line = counted_frame(&frames, folded).and_then(|frame| frame.line.as_ref());
                place = line.map(|line| SourceLine { file: line.file.to_string(), line: line.number }).or(place);
                instructions.push(PtxInstruction {
                    function: routine.function,
                    index,
                    place: place.clone(),
                    flops: [0; 3],
                });
            }
            for instr in &program.code[range] {
                let index = instr.pc.since(Pc(routine.address)).unwrap_or(0) as usize;
                let sums = instructions[first + index].flops.iter_mut();
                sums.zip(flops(&instr.op)).for_each(|(sum, more)| *sum += more);
                let accesses = instr.op.address().is_some() || matches!(instr.op, Op::Repeat(_) | Op::AsyncCopy(_));
                let parsed = accesses.then(|| module.instruction(function, index).ok()).flatten();
                operations.push(OperationInfo {
                    instruction: (first + index) as u32,
                    starts_instruction: instr.starts_instruction,
                    access_counting: parsed.map_or(AccessCounting::None, |parsed| {
                        access_counting(parsed.opcode, &parsed.modifiers, &instr.op)
                    }),
                });
            }
        }
        AnnotatedCode { module: module.clone(), instructions, operations }
    }

    pub fn function(&self, instruction: &PtxInstruction) -> &Function {
        &self.module.functions[instruction.function]
    }

    pub fn text(&self, instruction: &PtxInstruction) -> String {
        self.module.text(self.function(instruction), instruction.index as usize)
    }

    /// Whether the kernel was built with `-G`.
    pub fn is_unoptimised(&self) -> bool {
        let text = &self.module.units[self.function(&self.instructions[0]).unit].text;
        text.lines().find(|line| line.trim_start().starts_with(".target")).is_some_and(|line| line.contains("debug"))
    }
}
