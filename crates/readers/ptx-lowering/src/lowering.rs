//! Lowers PTX to the IR, one kernel at a time, and picks the handler for each opcode. An instruction that cannot be
//! lowered becomes [`Op::Unsupported`], so that it stops only a thread that reaches it.

use crate::bits::SMALL_FLOATS;
use crate::modifiers::Modifiers;
use crate::names::Names;
use crate::{unsupported, widened};
use warpstep_ir::*;
use warpstep_ptx::{self as ptx, Operand};

/// The error says why an instruction cannot be lowered.
pub type Result<T = ()> = std::result::Result<T, String>;

/// Lowers a kernel of `module`, which must be the one that the request's instance was described from.
pub fn lower<'a>(module: &'a ptx::Module, request: LoweringRequest<'a>) -> Program {
    let program = ProgramBuilder::build(request, &mut |builder, routine| {
        let function = &module.functions[routine.routine.function];
        let names = Names::new(function, routine, request.device);
        Lowering { module, builder, function, names, ops: Vec::new() }.lower_function()
    });
    tracing::trace!("lowered {}:\n{program}", module.functions[request.kernel].name);
    program
}

/// Lowers one function.
pub struct Lowering<'a, 'b> {
    pub module: &'a ptx::Module,
    pub builder: &'b mut ProgramBuilder<'a>,
    pub function: &'a ptx::Function,
    pub names: Names<'a>,
    /// What the current source instruction has become so far.
    pub ops: Vec<Op>,
}

impl<'a> Lowering<'a, '_> {
    fn lower_function(mut self) -> RoutineBuilder {
        let mut labels = self.function.labels.iter().peekable();
        for site in 0..self.function.instructions.len() {
            while labels.next_if(|label| label.instruction as usize == site).is_some() {
                self.names.builder.label();
            }
            let guard = self.lower_instruction(site);
            self.names.builder.instruction(guard, self.ops.drain(..));
        }
        labels.for_each(|_| self.names.builder.label());
        let mut builder = self.names.finish();
        widened::mark_loads(builder.code_mut());
        builder
    }

    /// Leaves the operations in `ops`, and returns their guard.
    fn lower_instruction(&mut self, site: usize) -> Option<Guard> {
        let module = self.module;
        self.names.begin_instruction(self.function.instructions[site].scope);
        let mut guard = None;
        let result =
            module.instruction(self.function, site).map_err(|error| error.to_string()).and_then(|mut instruction| {
                if let Some(directive) = self.function.unknown_directive.as_ref().filter(|_| site == 0) {
                    return Err(format!("its function has the directive `.{directive}`, which warpstep does not know"));
                }
                instruction.operands.iter_mut().for_each(|operand| self.names.expand_vector(operand));
                guard = instruction.guard.as_ref().map(|operand| self.guard(operand)).transpose()?;
                unsupported::check(instruction.opcode, &instruction.modifiers)?;
                let mut modifiers = Modifiers::new(instruction.modifiers);
                self.instruction(instruction.opcode, &mut modifiers, &instruction.operands)?;
                modifiers.finish()
            });
        if let Err(reason) = result {
            self.ops.clear();
            self.ops.push(Op::Unsupported(format!("`{}`: {reason}", module.text(self.function, site)).into()));
        }
        guard
    }

    fn guard(&mut self, operand: &Operand<'a>) -> Result<Guard> {
        match (operand, self.names.register_in(operand)?) {
            (Operand::Not(_), Reg::Predicate(predicate)) => Ok(Guard { predicate, is_negated: true }),
            (_, Reg::Predicate(predicate)) => Ok(Guard { predicate, is_negated: false }),
            _ => Err("the guard is not a predicate".into()),
        }
    }

    fn instruction(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        match opcode {
            "ld" | "st" | "mov" | "atom" if modifiers.take("b128") => self.access_128_bits(opcode, modifiers, operands),
            "st" | "red" if modifiers.take("async") => self.store_async(modifiers, operands, opcode == "red"),
            "st" if modifiers.take("bulk") => self.zero_in_bulk(modifiers, operands),
            "tensormap" => self.change_tensor_map(modifiers, operands),
            "wgmma" => self.warpgroup_instruction(modifiers, operands),
            "cp" => self.copy_async(modifiers, operands),
            "mbarrier" => self.mbarrier(modifiers, operands),
            "barrier" if modifiers.take("cluster") => self.cluster_barrier(modifiers),
            "mapa" => self.map_to_rank(modifiers, operands),
            "getctarank" => self.rank_of(modifiers, operands),
            "elect" => self.elect(modifiers, operands),
            "mma" => self.matrix_product(modifiers, operands, false),
            "wmma" => self.wmma(modifiers, operands),
            "ldmatrix" | "stmatrix" | "movmatrix" => self.move_matrix(opcode, modifiers, operands),
            "tex" | "tld4" => self.sample(modifiers, operands, opcode == "tld4"),
            "suld" | "sust" => self.surface(modifiers, operands, opcode == "sust"),
            "txq" | "suq" => self.query_texture(modifiers, operands),
            "bmsk" | "szext" => self.mask_or_extend(modifiers, operands, opcode == "bmsk"),
            "prmt" => self.permute(modifiers, operands),
            "lop3" if operands.len() == 6 => self.lookup_and_test(modifiers, operands),
            "cvt" if modifiers.take("pack") => self.pack_saturated(modifiers, operands),
            "cvt" if modifiers.has(&["tf32"]) || modifiers.has(&SMALL_FLOATS.map(|(name, _)| name)) => {
                self.convert_small_float(modifiers, operands)
            }
            "ld" | "ldu" => self.load(modifiers, operands),
            "st" => self.store(modifiers, operands),
            "atom" | "red" => self.atomic(modifiers, operands, opcode == "atom"),
            "cvta" => self.convert_address(modifiers, operands),
            "isspacep" => self.test_space(modifiers, operands),
            "bra" | "brx" => self.branch(modifiers, operands),
            "alloca" | "stacksave" | "stackrestore" => self.change_stack(opcode, modifiers, operands),
            "call" => self.call(modifiers, operands),
            "bar" | "barrier" if !modifiers.take("warp") => self.barrier(opcode, modifiers, operands),
            "bar" | "shfl" | "vote" | "match" | "redux" => self.collective(opcode, modifiers, operands),
            "ret" | "exit" | "trap" | "brkpt" | "nanosleep" | "activemask" => {
                self.simple_control(opcode, modifiers, operands)
            }
            "membar" | "fence" => self.fence(opcode, modifiers, operands),
            "griddepcontrol" => {
                let waits = modifiers.require(&[("wait", true), ("launch_dependents", false)])?;
                self.ops.push(if waits { Op::AwaitPrerequisites } else { Op::LaunchDependents });
                Ok(())
            }
            // These do nothing: the virtual GPU has no caches, counters or register limit.
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "pmevent" | "setmaxnreg" => {
                modifiers.take_all();
                Ok(())
            }
            "createpolicy" => {
                modifiers.take_all();
                self.assign(operands.first().ok_or("expected a destination")?, Type::U64, Src::Constant(0))
            }
            _ if opcode.starts_with('v') => self.video(opcode, modifiers, operands),
            "min" | "max" if operands.len() == 4 => self.extreme_of_three(opcode, modifiers, operands),
            "mov" => self.mov(modifiers, operands),
            "cvt" => self.convert(modifiers, operands),
            "set" | "setp" => self.compare(modifiers, operands, opcode == "set"),
            _ => self.arithmetic(opcode, modifiers, operands),
        }
    }

    pub fn emit(&mut self, function: LaneFunction, to: Reg, sources: &[Src]) {
        let from = std::array::from_fn(|index| sources.get(index).copied().unwrap_or(Src::Constant(0)));
        self.ops.push(Compute { function, to, from }.into());
    }

    /// The value of an operand that must be a number.
    pub fn immediate(&mut self, operand: &Operand<'a>) -> Result<u32> {
        match self.source(operand, Type::U32)? {
            Src::Constant(value) => Ok(value as u32),
            Src::Reg(_) => Err("expected a constant".into()),
        }
    }

    pub fn assign(&mut self, to: &Operand<'a>, ty: Type, value: Src) -> Result {
        if let Some(to) = self.names.destination(to)? {
            self.emit(LaneFunction::plain(Operation::Move, ty), to, &[value]);
        }
        Ok(())
    }

    /// Makes each lane run what `body` emits, `times` times.
    pub fn repeat(&mut self, times: Src, is_atomic: bool, body: impl FnOnce(&mut Self)) {
        let start = self.ops.len();
        body(self);
        let body = self.ops.split_off(start);
        self.ops.push(Op::Repeat(Box::new(Repeat { times, body, is_atomic })));
    }

    /// Computes an operation into a new scratch register.
    pub fn temporary(&mut self, operation: Operation, ty: Type, sources: &[Src]) -> Src {
        let is_test = matches!(operation, Operation::Compare(_) | Operation::CarryOut | Operation::BorrowOut);
        self.temporary_with(LaneFunction::plain(operation, ty), if is_test { Type::Bool } else { ty }, sources)
    }

    /// Like [`Lowering::temporary`], for an operation with modifiers or with a result of another type.
    pub fn temporary_with(&mut self, function: LaneFunction, result: Type, sources: &[Src]) -> Src {
        let to = self.names.scratch(result);
        self.emit(function, to, sources);
        Src::Reg(to)
    }
}

/// The operands of an instruction that takes exactly `N`.
pub fn exactly<'a, 'b, const N: usize>(operands: &'b [Operand<'a>]) -> Result<&'b [Operand<'a>; N]> {
    operands.try_into().map_err(|_| format!("expected {N} operands"))
}
