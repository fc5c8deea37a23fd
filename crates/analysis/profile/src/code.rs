//! Works out before a kernel runs how each of its operations is to be counted: which source instruction and source line
//! it belongs to, how many floating-point operations it does, and how its accesses count.

use crate::data::SourceLine;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use warpstep_gpu_interface::Pc;
use warpstep_ir::{MatrixElement, Op, Operation, Program, Space, Type};
use warpstep_ptx::Module;
use warpstep_spirv::Shader;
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

/// The code that a module was read from.
#[derive(Clone)]
pub enum SourceCode {
    Ptx(Arc<Module>),
    Shader(Arc<Shader>),
}

pub struct AnnotatedCode {
    source: SourceCode,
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
pub fn fingerprint(program: &Program, source: &SourceCode) -> u64 {
    let mut hasher = DefaultHasher::new();
    let module = match source {
        SourceCode::Ptx(module) => module,
        SourceCode::Shader(shader) => {
            let instructions = shader.functions.iter().flat_map(|function| &function.body);
            instructions.for_each(|it| (it.to_string(), it.position.line).hash(&mut hasher));
            format!("{:?}", program.code).hash(&mut hasher);
            return hasher.finish();
        }
    };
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

impl SourceCode {
    pub fn of(module: &warpstep_ir::Module) -> Option<SourceCode> {
        module.source().map(SourceCode::Ptx).or_else(|| module.source().map(SourceCode::Shader))
    }

    /// Returns a function's name and its number of instructions.
    fn function(&self, index: usize) -> (&str, usize) {
        match self {
            SourceCode::Ptx(module) => (&module.functions[index].name, module.functions[index].instructions.len()),
            SourceCode::Shader(shader) => (&shader.functions[index].name, shader.functions[index].body.len()),
        }
    }

    fn access_counting(&self, function: usize, index: usize, op: &Op) -> Option<AccessCounting> {
        match self {
            SourceCode::Ptx(module) => {
                let parsed = module.instruction(&module.functions[function], index).ok()?;
                Some(access_counting(parsed.opcode, &parsed.modifiers, op))
            }
            // A driver keeps variables in registers, and lays images and attachments out in its own way.
            SourceCode::Shader(shader) => {
                let name = shader.functions[function].body.get(index)?.name();
                let is_access = ["OpLoad", "OpStore", "OpAtomic", "OpCopyMemory"].iter().any(|it| name.starts_with(it));
                (is_access && matches!(op.address()?.space, Space::Global | Space::Shared))
                    .then_some(AccessCounting::Plain)
            }
        }
    }
}

impl AnnotatedCode {
    pub fn new(program: &Program, source: &SourceCode, debug_info: &dyn DebugInfo, folded: &[String]) -> AnnotatedCode {
        let mut instructions = Vec::new();
        let mut operations = Vec::new();
        for (routine, range) in program.routines.iter().zip(program.routine_ranges()) {
            let first = instructions.len();
            let mut place = None;
            for index in 0..source.function(routine.function).1.max(1) as u32 {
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
                let counting = accesses.then(|| source.access_counting(routine.function, index, &instr.op)).flatten();
                operations.push(OperationInfo {
                    instruction: (first + index) as u32,
                    starts_instruction: instr.starts_instruction,
                    access_counting: counting.unwrap_or(AccessCounting::None),
                });
            }
        }
        AnnotatedCode { source: source.clone(), instructions, operations }
    }

    pub fn function_name(&self, instruction: &PtxInstruction) -> &str {
        self.source.function(instruction.function).0
    }

    pub fn text(&self, &PtxInstruction { function, index, .. }: &PtxInstruction) -> String {
        match &self.source {
            SourceCode::Ptx(module) => module.text(&module.functions[function], index as usize),
            SourceCode::Shader(shader) => shader.functions[function].body[index as usize].to_string(),
        }
    }

    pub fn is_shader(&self) -> bool {
        matches!(self.source, SourceCode::Shader(_))
    }

    /// Whether the kernel was built with `-G`.
    pub fn is_unoptimised(&self) -> bool {
        let SourceCode::Ptx(module) = &self.source else { return false };
        let text = &module.units[module.functions[self.instructions[0].function].unit].text;
        text.lines().find(|line| line.trim_start().starts_with(".target")).is_some_and(|line| line.contains("debug"))
    }
}
