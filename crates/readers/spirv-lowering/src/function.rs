//! Lowers one function: its frame, its prologue, and each of its instructions in turn.

use crate::memory::Pointer;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use warpstep_agent_protocol::vulkan::Stage;
use warpstep_ir::{FRAME_REGISTER, Guard, Op, ProgramBuilder, Reg, RoutineBuilder, Slot, SpecialRegister, Src};
use warpstep_spirv::{DataType, Error, Function, Id, Instruction, Opcode, Result, Shader, malformed, unsupported};

/// A shader may become this many operations, and hold this many scalars.
pub const MAX_OPERATIONS: usize = 1 << 23;

/// The scalars of a value, in the order of its members.
pub type Scalars = Vec<Src>;

#[derive(Clone)]
pub enum Value {
    Scalars(Scalars),
    Pointer(Pointer),
}

pub struct Lowering<'a, 'b> {
    pub shader: &'a Shader,
    pub function: &'a Function,
    pub program: &'a mut ProgramBuilder<'b>,
    pub builder: RoutineBuilder,
    /// The operations of the current instruction.
    pub ops: Vec<(Op, Option<Guard>)>,
    pub values: FxHashMap<Id, Result<Value>>,
    /// The number of each label.
    pub labels: FxHashMap<Id, u32>,
    /// The label of the current block.
    pub block: Id,
    /// For each `OpPhi`, the registers that its block's predecessors fill.
    pub incoming: FxHashMap<Id, Vec<Reg>>,
    pub frame: Reg,
    /// The label of the code with which all invocations end, if there is to be any.
    pub epilogue: Option<u32>,
    /// The condition under which operations are being emitted.
    pub guard: Option<Guard>,
}

/// The message names the instruction in any case.
pub fn unknown_instruction<T>() -> Result<T> {
    unsupported("")
}

pub fn lower(
    shader: &Shader,
    program: &mut ProgramBuilder<'_>,
    mut builder: RoutineBuilder,
    budget: &mut usize,
) -> RoutineBuilder {
    let function = &shader.functions[builder.routine.function];
    let frame = builder.register(64);
    builder.routine.registers.insert(FRAME_REGISTER.into(), frame);
    let labels = function.labels.iter().map(|&(id, _)| id).zip(0..).collect();
    let (values, incoming, ops) = Default::default();
    // Unlike in CUDA, an invocation may not end while others go on to a barrier. So a check has all of them meet at the
    // end, where one that comes early is seen to wait at another barrier than the rest.
    let has_barrier = |function: &Function| function.body.iter().any(|it| it.opcode() == Some(Opcode::ControlBarrier));
    let has_epilogue = match shader.settings.stage {
        Stage::Compute => program.request.is_checked && shader.functions.iter().any(has_barrier),
        Stage::Vertex | Stage::Fragment(_) => true,
    };
    let epilogue = (has_epilogue && builder.routine.function == shader.entry).then_some(function.labels.len() as u32);
    let mut lowering = Lowering {
        shader,
        function,
        program,
        builder,
        ops,
        values,
        labels,
        block: 0,
        incoming,
        frame,
        epilogue,
        guard: None,
    };
    let mut labels = function.labels.iter().peekable();
    for (instruction, index) in function.body.iter().zip(0..) {
        while let Some(&(id, _)) = labels.next_if(|&&(_, at)| at == index) {
            lowering.builder.label();
            lowering.block = id;
        }
        lowering.instruction(instruction, budget);
    }
    if epilogue.is_some() {
        match &shader.settings.stage {
            Stage::Compute => lowering.workgroup_barrier(),
            Stage::Vertex => lowering.end_vertex(),
            Stage::Fragment(operations) => lowering.end_fragment(operations),
        }
        lowering.builder.label();
        lowering.flush(RoutineBuilder::epilogue);
    }
    lowering.builder
}

impl<'a> Lowering<'a, '_> {
    fn instruction(&mut self, instruction: &Instruction, budget: &mut usize) {
        let result = match *budget {
            0 => unsupported(format!("more than {MAX_OPERATIONS} operations")),
            _ => self.translate(instruction),
        };
        let scalars = if let Ok(Value::Scalars(scalars)) = &result { &scalars[..] } else { &[] };
        *budget = budget.saturating_sub(self.ops.len() + scalars.len());
        if let [Src::Reg(register)] = *scalars {
            self.builder.routine.registers.insert(format!("%{}", instruction.result), register);
        }
        if let Err(error) = &result {
            let text = match error {
                Error::Unsupported(what) if what.is_empty() => instruction.name(),
                Error::Unsupported(what) => format!("{} with {what}", instruction.name()),
                Error::Malformed(_) => format!("{}, as {error}", instruction.name()),
            };
            self.ops = vec![(Op::Unsupported(text.into()), None)];
        }
        self.values.insert(instruction.result, result);
        self.flush(|builder, ops| builder.instruction(None, ops));
    }

    /// Hands the operations so far to the builder, and gives them their guards.
    fn flush(&mut self, append: impl FnOnce(&mut RoutineBuilder, Vec<Op>)) {
        let (ops, guards): (Vec<_>, Vec<_>) = self.ops.drain(..).unzip();
        append(&mut self.builder, ops);
        let code = self.builder.code_mut().iter_mut().rev();
        code.zip(guards.into_iter().rev()).for_each(|(instr, guard)| instr.guard = guard);
    }

    fn translate(&mut self, instruction: &Instruction) -> Result<Value> {
        use Opcode::*;
        let Some(opcode) = instruction.opcode() else { return unknown_instruction() };
        let scalars = match opcode {
            Variable => return self.variable(instruction).map(Value::Pointer),
            AccessChain | InBoundsAccessChain => return self.access_chain(instruction).map(Value::Pointer),
            PtrAccessChain => return self.element_chain(instruction).map(Value::Pointer),
            ImageTexelPointer => return self.texel_pointer(instruction).map(Value::Pointer),
            CopyObject | CopyLogical | ExpectKHR => return self.value(instruction.words::<1>()?[0]),
            Function => self.prologue().map(|()| Vec::new()),
            _ if let Some(done) = self.control(opcode, instruction).transpose() => done,
            _ if let Some(done) = self.memory(opcode, instruction).transpose() => done,
            _ if let Some(done) = self.synchronisation(opcode, instruction).transpose() => done,
            _ if let Some(done) = self.fragment(opcode, instruction).transpose() => done,
            _ if instruction.name().starts_with("OpImage") || opcode == SampledImage => self.image(opcode, instruction),
            _ if let Some(done) = self.composite(opcode, instruction).transpose() => done,
            _ if let Some(done) = self.matrix(opcode, instruction).transpose() => done,
            _ if instruction.name().starts_with("OpGroupNonUniform") => self.subgroup(opcode, instruction),
            ExtInst => self.extended(instruction),
            _ => self.arithmetic(opcode, instruction),
        }?;
        let has_result = instruction.result_type != 0 && opcode != Function;
        if has_result && scalars.len() as u64 != self.result_type(instruction)?.scalars {
            return malformed(format!("%{} does not fit its type", instruction.result));
        }
        Ok(Value::Scalars(scalars))
    }

    fn prologue(&mut self) -> Result {
        self.push(Op::ReadSpecial(self.frame, SpecialRegister::Frame(0)));
        if self.builder.routine.function == self.shader.entry {
            let private = self.slot(self.shader.private_bytes)?;
            self.builder.routine.locals.extend((private.size > 0).then_some(private));
            match &self.shader.settings.stage {
                Stage::Compute => {}
                Stage::Vertex => self.begin_vertex(),
                Stage::Fragment(operations) => self.begin_fragment(operations),
            }
            self.initialise_globals()?;
        }
        self.receive_arguments()
    }

    /// Takes room in the frame.
    pub fn slot(&mut self, size: u64) -> Result<Slot> {
        let routine = &mut self.builder.routine;
        let (offset, size) = (routine.size.stack.next_multiple_of(8), size.next_multiple_of(4));
        if u64::from(offset) + size > self.program.request.device.local_per_thread {
            return unsupported(format!("over {} bytes of variables", self.program.request.device.local_per_thread));
        }
        routine.size.stack = offset + size as u32;
        Ok(Slot { offset, size: size as u32 })
    }

    pub fn result_type(&self, instruction: &Instruction) -> Result<&'a Arc<DataType>> {
        self.shader.data_type(instruction.result_type)
    }

    pub fn value(&mut self, id: Id) -> Result<Value> {
        if let Some(scalars) = self.shader.constant(id) {
            return Ok(Value::Scalars(scalars.iter().copied().map(Src::Constant).collect()));
        }
        self.values.get(&id).cloned().unwrap_or_else(|| self.global(id).map(Value::Pointer))
    }

    pub fn scalars(&mut self, id: Id) -> Result<Scalars> {
        match self.value(id)? {
            Value::Scalars(scalars) => Ok(scalars),
            Value::Pointer(pointer) if self.shader.pointee(self.shader.type_of(id)?).is_some() => {
                Ok(vec![self.address_value(&pointer.place)?])
            }
            Value::Pointer(_) => unsupported("a pointer that is chosen as it runs"),
        }
    }

    pub fn scalar(&mut self, id: Id) -> Result<Src> {
        if let [only] = self.scalars(id)?[..] { Ok(only) } else { malformed(format!("%{id} is not one number")) }
    }

    /// Applies a function to each component of some operands. A scalar among vectors stands for all components.
    pub fn componentwise(
        &mut self,
        operands: &[Id],
        mut function: impl FnMut(&mut Self, [Src; 4]) -> Result<Src>,
    ) -> Result<Scalars> {
        let operands = operands.iter().take(4).map(|&id| self.scalars(id)).collect::<Result<Vec<_>>>()?;
        let component = |index: usize| {
            let operand = |number: usize| operands.get(number).and_then(|all| all.get(index).or(all.first())).copied();
            function(self, std::array::from_fn(|number| operand(number).unwrap_or(Src::Constant(0))))
        };
        (0..operands.iter().map(Vec::len).max().unwrap_or(0)).map(component).collect()
    }
}
