//! What a kernel's code says of each operation before it runs.

use crate::data::Place;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use warpstep_gpu_interface::Pc;
use warpstep_ptx::{Function, Module};
use warpstep_symbols::{SourceFrame, Symbols};
use warpstep_virtual_gpu::Kernel;
use warpstep_virtual_gpu::ir::{Element, Op, Operation, Program, Src, Type, mark};

/// To users, `tl.sum` and the like are built in.
const TRITON_LIBRARY: &str = "/triton/language/";

/// A PTX instruction.
pub struct Instruction {
    function: usize,
    pub index: u32,
    /// Code that is inlined from the toolkit's headers has the line of its call.
    pub place: Option<Place>,
    /// For each lane: single, double and other precision.
    pub flops: [u64; 3],
}

/// How the accesses of an operation are counted.
#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Plain,
    /// Arguments and results of calls, which machine code keeps in registers, and the virtual GPU's own work.
    None,
    /// The hardware chooses the pattern, so only the bytes are known.
    Bulk,
}

#[derive(Clone, Copy)]
pub struct Step {
    /// An index into [`Code::instructions`].
    pub instruction: u32,
    /// Whether it is the first of that instruction's operations.
    pub begins: bool,
    pub traffic: Traffic,
}

pub struct Code {
    module: Arc<Module>,
    pub instructions: Vec<Instruction>,
    /// By operation.
    pub steps: Vec<Step>,
}

fn flops(op: &Op) -> [u64; 3] {
    use Operation::*;
    let of = |ty, count| match ty {
        Type::F32 => [count, 0, 0],
        Type::F64 => [0, count, 0],
        Type::F16 | Type::Bf16 => [0, 0, count],
        _ => [0; 3],
    };
    match op {
        Op::Compute(compute, _) => match compute.function.operation {
            Add | Subtract | Multiply => of(compute.function.ty, 1),
            MultiplyAdd => of(compute.function.ty, 2),
            _ => [0; 3],
        },
        Op::Product(product) if product.result.element != Element::Plain(Type::S32) => {
            [0, 0, (2 * product.result.per_lane() * product.from[0].0.columns) as u64]
        }
        _ => [0; 3],
    }
}

fn traffic(opcode: &str, modifiers: &[&str], op: &Op) -> Traffic {
    // A copy that may be short is lowered to zeroes, and then the part that is there.
    let pads = || matches!(op, Op::Store(store) if store.values.iter().all(|&value| value == Src::Constant(0)));
    match opcode {
        _ if modifiers.iter().any(|name| name.starts_with("param")) => Traffic::None,
        "mbarrier" => Traffic::None,
        "cp" if pads() || matches!(op, Op::Atomic(_)) => Traffic::None,
        "cp" if modifiers.contains(&"bulk") => Traffic::Bulk,
        "wmma" => Traffic::Bulk,
        _ => Traffic::Plain,
    }
}

/// Stands for the code of a kernel and its callees, and for the source lines of that code. It is the same whichever
/// process, device or copy of the module a launch comes from.
pub fn fingerprint(kernel: &Kernel) -> u64 {
    let module = &kernel.instance.module;
    let mut hasher = DefaultHasher::new();
    for function in kernel.program.routines.iter().map(|routine| &module.functions[routine.function]) {
        let unit = &module.units[function.unit];
        for site in &function.sites {
            unit.text[site.text.start as usize..site.text.end as usize].hash(&mut hasher);
        }
        for location in &function.locations {
            (unit.files.get(&location.file), location.line).hash(&mut hasher);
        }
    }
    (kernel.program.code.len(), kernel.program.static_shared_end).hash(&mut hasher);
    hasher.finish()
}

pub fn entry(kernel: &Kernel) -> &Function {
    &kernel.instance.module.functions[kernel.program.routines[0].function]
}

impl Code {
    pub fn new(program: &Program, module: &Arc<Module>, symbols: &Symbols) -> Code {
        let mut instructions = Vec::new();
        let mut steps = Vec::new();
        let ends = program.routines.iter().skip(1).map(|routine| routine.entry).chain([program.code.len() as u32]);
        for (routine, end) in program.routines.iter().zip(ends) {
            let function = &module.functions[routine.function];
            let first = instructions.len();
            let mut place = None;
            for index in 0..function.sites.len().max(1) as u32 {
                let frames = symbols.frames(Pc(routine.address).plus(index));
                // What the compiler gives line 0 goes with the line before.
                let line = frames
                    .into_iter()
                    .filter(SourceFrame::is_user_code)
                    .flat_map(|frame| frame.line)
                    .find(|line| !line.file.contains(TRITON_LIBRARY));
                place = line.map(|line| Place { file: line.file.to_string(), line: line.number }).or(place);
                instructions.push(Instruction {
                    function: routine.function,
                    index,
                    place: place.clone(),
                    flops: [0; 3],
                });
            }
            for instr in &program.code[routine.entry as usize..end as usize] {
                let index = instr.pc.since(Pc(routine.address)).unwrap_or(0) as usize;
                let sums = instructions[first + index].flops.iter_mut();
                sums.zip(flops(&instr.op)).for_each(|(sum, more)| *sum += more);
                let accesses = instr.op.address().is_some() || matches!(instr.op, Op::Repeat(_));
                let parsed = accesses.then(|| module.instruction(function, index).ok()).flatten();
                steps.push(Step {
                    instruction: (first + index) as u32,
                    begins: instr.marks() & mark::BEGINS != 0,
                    traffic: parsed
                        .map_or(Traffic::None, |parsed| traffic(parsed.opcode, &parsed.modifiers, &instr.op)),
                });
            }
        }
        Code { module: module.clone(), instructions, steps }
    }

    pub fn function(&self, instruction: &Instruction) -> &Function {
        &self.module.functions[instruction.function]
    }

    pub fn text(&self, instruction: &Instruction) -> String {
        self.module.text(self.function(instruction), instruction.index as usize)
    }

    /// Whether it was built with `-G`.
    pub fn is_unoptimised(&self) -> bool {
        let text = &self.module.units[self.function(&self.instructions[0]).unit].text;
        text.lines().find(|line| line.trim_start().starts_with(".target")).is_some_and(|line| line.contains("debug"))
    }
}
