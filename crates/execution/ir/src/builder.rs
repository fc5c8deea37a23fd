//! Builds a [`Program`]. This is the part of lowering that every source language needs: finding the functions that a
//! kernel can call, placing shared variables, numbering registers and resolving labels.

use crate::{DeviceLayout, Guard, Instr, ModuleInstance, Op, Pc, Program, Reg, Routine, SharedVariable, Waypoint};
use rustc_hash::FxHashMap;

/// The waypoints to note in each function, by the function's address.
pub type TrackedWaypoints = FxHashMap<Pc, Vec<Waypoint>>;

/// A kernel to lower, and everything that its code depends on.
#[derive(Clone, Copy)]
pub struct LoweringRequest<'a> {
    pub instance: &'a ModuleInstance,
    /// The kernel's index among the module's functions.
    pub kernel: usize,
    pub device: &'a DeviceLayout,
    pub waypoints: &'a TrackedWaypoints,
    /// Whether a checker will watch the code. Lowering then adds what it needs, such as a gap after each shared variable.
    pub is_checked: bool,
}

pub struct ProgramBuilder<'a> {
    pub request: LoweringRequest<'a>,
    program: Program,
    /// Module functions in the order of their routine numbers. Those past the last routine are still to be lowered.
    functions: Vec<usize>,
    routine_numbers: FxHashMap<usize, u32>,
    dynamic_shared_align: u64,
    has_pointer_targets: bool,
}

/// Collects the instructions of one function. Until it is finished, the targets of jumps are label numbers.
pub struct RoutineBuilder {
    /// The reader fills in the frame's slots and the names. The builder keeps the rest.
    pub routine: Routine,
    code: Vec<Instr>,
    /// The index in the program's code of each label that has been placed.
    labels: Vec<u32>,
}

impl<'a> ProgramBuilder<'a> {
    /// Builds the program. `lower` is called for the kernel, and then for each function given to
    /// [`ProgramBuilder::routine_number`], with that function's empty routine.
    pub fn build(
        request: LoweringRequest<'a>,
        lower: &mut dyn FnMut(&mut ProgramBuilder<'a>, RoutineBuilder) -> RoutineBuilder,
    ) -> Program {
        // Dynamic shared memory follows the static, whose size is known only once all functions have been seen.
        let program = ProgramBuilder::pass(request, request.device.shared_start, lower);
        let is_settled =
            |variable: &SharedVariable| variable.size > 0 || variable.start == program.dynamic_shared_start;
        if program.shared.values().all(is_settled) {
            return program;
        }
        ProgramBuilder::pass(request, program.dynamic_shared_start, lower)
    }

    fn pass(
        request: LoweringRequest<'a>,
        dynamic_shared_start: u64,
        lower: &mut dyn FnMut(&mut ProgramBuilder<'a>, RoutineBuilder) -> RoutineBuilder,
    ) -> Program {
        let mut builder = ProgramBuilder {
            request,
            program: Program {
                static_shared_end: request.device.shared_start,
                dynamic_shared_start,
                ..Program::default()
            },
            functions: Vec::new(),
            routine_numbers: FxHashMap::default(),
            dynamic_shared_align: 16,
            has_pointer_targets: false,
        };
        builder.routine_number(request.kernel);
        while let Some(&function) = builder.functions.get(builder.program.routines.len()) {
            let empty = RoutineBuilder::new(request, function, builder.program.code.len() as u32);
            let (routine, code) = lower(&mut builder, empty).finish();
            builder.program.routines.push(routine);
            builder.program.code.extend(code);
        }
        let mut program = builder.program;
        program.dynamic_shared_start = program.static_shared_end.next_multiple_of(builder.dynamic_shared_align);
        program
    }

    /// The number of a function's routine. Asking for it makes the function a part of the program.
    pub fn routine_number(&mut self, function: usize) -> u32 {
        *self.routine_numbers.entry(function).or_insert_with(|| {
            self.functions.push(function);
            self.functions.len() as u32 - 1
        })
    }

    /// Prepares for a call through a pointer. Any kernel may have stored the pointer, so `targets` must give every
    /// function whose address the module takes. It is asked only once.
    pub fn include_pointer_targets(&mut self, targets: impl FnOnce() -> Vec<usize>) {
        if !std::mem::replace(&mut self.has_pointer_targets, true) {
            for function in targets() {
                self.routine_number(function);
            }
        }
    }

    /// The shared address of one of the module's variables, which is placed when it is first asked for.
    pub fn shared_address(&mut self, index: usize) -> u64 {
        let variable = &self.request.instance.module.variables[index];
        if let placed @ 1.. = self.request.instance.addresses[index] {
            return placed;
        }
        let program = &mut self.program;
        let place = || {
            if variable.size == 0 {
                self.dynamic_shared_align = self.dynamic_shared_align.max(variable.align);
                return SharedVariable { start: program.dynamic_shared_start, size: 0 };
            }
            let start = program.static_shared_end.next_multiple_of(variable.align);
            // A gap is whole kilobytes, so that alignments and banks stay as they are.
            let gap = match self.request.is_checked {
                true => variable.size.clamp(1, 16 << 10).next_multiple_of(1 << 10),
                false => 0,
            };
            program.static_shared_end = start + variable.size + gap;
            // These arrays hold copies of a Triton kernel's variables for the debugger, and a real GPU has none of them.
            program.shared_gaps += gap + if variable.name.starts_with("__warpstep_") { variable.size } else { 0 };
            SharedVariable { start, size: variable.size }
        };
        program.shared.entry(index).or_insert_with(place).start
    }
}

impl RoutineBuilder {
    fn new(request: LoweringRequest<'_>, function: usize, entry: u32) -> RoutineBuilder {
        let address = request.instance.entry(function);
        let tracked = request.waypoints.get(&address).map_or(&[][..], Vec::as_slice);
        let mut routine = Routine { function, address: address.0, entry, stack_align: 16, ..Routine::default() };
        routine.waypoints = tracked.iter().copied().zip(0..).collect();
        routine.size.wide = tracked.len() as u32;
        RoutineBuilder { routine, code: Vec::new(), labels: Vec::new() }
    }

    /// A new register that holds this many bits.
    pub fn register(&mut self, bits: u32) -> Reg {
        let size = &mut self.routine.size;
        let (count, make): (_, fn(u32) -> Reg) = match bits {
            1 => (&mut size.predicates, Reg::Predicate),
            ..=32 => (&mut size.narrow, Reg::Narrow),
            _ => (&mut size.wide, Reg::Wide),
        };
        *count += 1;
        make(*count - 1)
    }

    /// Places the next label before the next instruction. Labels are numbered from 0 in the order of these calls.
    pub fn label(&mut self) {
        let waypoint = Waypoint(self.labels.len() as u32);
        self.labels.push(self.next_index());
        if let Some(&register) = self.routine.waypoints.get(&waypoint) {
            self.push(Op::Waypoint(register), None, self.routine.starts.len(), false);
        }
    }

    /// Appends the next source instruction, which consists of these operations.
    pub fn instruction(&mut self, guard: Option<Guard>, ops: impl IntoIterator<Item = Op>) {
        let number = self.routine.starts.len();
        self.routine.starts.push(self.next_index());
        let mut ops = ops.into_iter();
        self.push(ops.next().unwrap_or(Op::Nop), guard, number, true);
        ops.for_each(|op| self.push(op, guard, number, false));
    }

    /// Appends operations that come after the last source instruction, and share its address.
    pub fn epilogue(&mut self, ops: impl IntoIterator<Item = Op>) {
        ops.into_iter().for_each(|op| self.push(op, None, self.routine.starts.len(), false));
    }

    /// The instructions so far, for a pass over the whole function.
    pub fn code_mut(&mut self) -> &mut [Instr] {
        &mut self.code
    }

    fn next_index(&self) -> u32 {
        self.routine.entry + self.code.len() as u32
    }

    fn push(&mut self, op: Op, guard: Option<Guard>, number: usize, starts_instruction: bool) {
        let pc = Pc(self.routine.address).plus(number as u32);
        self.code.push(Instr { op, guard, pc, starts_instruction, is_branch_target: false });
    }

    fn finish(mut self) -> (Routine, Vec<Instr>) {
        self.push(Op::Return, None, self.routine.starts.len(), false);
        // What follows the last source instruction shares its address, since the next one is another function's.
        let last = Pc(self.routine.address).plus(self.routine.starts.len().saturating_sub(1) as u32);
        self.code.iter_mut().rev().take_while(|instr| instr.pc > last).for_each(|instr| instr.pc = last);
        self.resolve_labels();
        (self.routine, self.code)
    }

    fn resolve_labels(&mut self) {
        let entry = self.routine.entry;
        let mut branch_targets = Vec::new();
        for (instr, index) in self.code.iter_mut().zip(entry..) {
            let targets = match &mut instr.op {
                Op::Jump(target) => std::slice::from_mut(target),
                Op::JumpTable(_, targets) => targets,
                _ => continue,
            };
            targets.iter_mut().for_each(|target| *target = self.labels[*target as usize]);
            branch_targets.extend_from_slice(targets);
            // Unoptimised code is full of branches to the next instruction.
            if matches!(instr.op, Op::Jump(target) if target == index + 1) {
                instr.op = Op::Nop;
            }
        }
        branch_targets.into_iter().for_each(|target| self.code[(target - entry) as usize].is_branch_target = true);
    }
}
