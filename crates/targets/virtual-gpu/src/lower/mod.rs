//! PTX to the IR, one kernel at a time. An instruction that cannot be lowered becomes [`Op::Unsupported`], so that it
//! stops only a thread that reaches it.

mod arithmetic;
mod asynchronous;
mod bases;
mod bits;
mod cluster;
mod control;
mod matrix;
mod memory;
mod missing;
mod modifiers;
mod names;
mod order;
mod runtime;
mod texture;
mod video;
mod widened;

use crate::instance::Instance;
use crate::ir::*;
use modifiers::Modifiers;
use names::Names;
use rustc_hash::FxHashMap;
use warpstep_agent_protocol::limits::SHARED_RESERVED;
use warpstep_gpu_interface::{Extent, Owner, Pc, Waypoint};
use warpstep_ptx::{self as ptx, Operand};

pub use runtime::with_driver_functions;

/// The waypoints to note in each function.
pub type Tracked = FxHashMap<Pc, Vec<Waypoint>>;

/// Why an instruction cannot be lowered.
type Result<T = ()> = std::result::Result<T, String>;

pub fn lower(instance: &Instance, kernel: usize, tracked: &Tracked, leaves_gaps: bool) -> Program {
    // Dynamic shared memory follows the static, whose size is known only once all functions have been seen.
    let program = Builder::build(instance, kernel, tracked, leaves_gaps, SHARED_RESERVED);
    let is_settled = |extent: &Extent| extent.size > 0 || extent.start == program.dynamic_shared_start;
    if program.shared.values().all(is_settled) {
        return program;
    }
    Builder::build(instance, kernel, tracked, leaves_gaps, program.dynamic_shared_start)
}

struct Builder<'a> {
    instance: &'a Instance,
    program: Program,
    /// Module functions in the order of their routine numbers; those past the last routine are still to do.
    queue: Vec<usize>,
    dynamic_align: u64,
    calls_pointers: bool,
    leaves_gaps: bool,
}

/// Lowers one function.
struct Lowering<'a, 'b> {
    builder: &'b mut Builder<'a>,
    function: &'a ptx::Function,
    names: Names<'a>,
    /// What the current source instruction has become so far.
    ops: Vec<Op>,
}

impl<'a> Builder<'a> {
    fn build(
        instance: &'a Instance,
        kernel: usize,
        tracked: &Tracked,
        leaves_gaps: bool,
        dynamic_shared_start: u64,
    ) -> Program {
        let program = Program {
            code: Vec::new(),
            routines: Vec::new(),
            routine_at: FxHashMap::default(),
            shared: FxHashMap::default(),
            static_shared_end: SHARED_RESERVED,
            dynamic_shared_start,
            shared_gaps: 0,
            has_cluster_barrier: false,
            calls_runtime: false,
        };
        let mut builder =
            Builder { instance, program, queue: Vec::new(), dynamic_align: 16, calls_pointers: false, leaves_gaps };
        builder.routine_number(kernel);
        while let Some(&function) = builder.queue.get(builder.program.routines.len()) {
            builder.lower_function(function, tracked);
        }
        let mut program = builder.program;
        program.dynamic_shared_start = program.static_shared_end.next_multiple_of(builder.dynamic_align);
        program
    }

    fn routine_number(&mut self, function: usize) -> u32 {
        *self.program.routine_at.entry(self.instance.entry(function)).or_insert_with(|| {
            self.queue.push(function);
            self.queue.len() as u32 - 1
        })
    }

    /// A pointer may have been stored by any kernel, so it can lead to any function whose address the module takes.
    fn allow_pointer_calls(&mut self) {
        if !std::mem::replace(&mut self.calls_pointers, true) {
            for function in self.instance.module.functions_pointed_to() {
                self.routine_number(function);
            }
        }
    }

    fn shared_address(&mut self, index: usize) -> u64 {
        let variable = &self.instance.module.variables[index];
        let program = &mut self.program;
        let place = || {
            let mut start = program.dynamic_shared_start;
            if variable.size == 0 {
                self.dynamic_align = self.dynamic_align.max(variable.align);
            } else {
                start = program.static_shared_end.next_multiple_of(variable.align);
                // Whole kilobytes, so that alignments and banks stay as they are.
                let gap = if self.leaves_gaps { variable.size.clamp(1, 16 << 10).next_multiple_of(1 << 10) } else { 0 };
                program.static_shared_end = start + variable.size + gap;
                program.shared_gaps += gap;
            }
            Extent { start, size: variable.size, owner: Owner::Variable(variable.name.clone()) }
        };
        program.shared.entry(index).or_insert_with(place).start
    }

    fn lower_function(&mut self, index: usize, tracked: &Tracked) {
        let function = &self.instance.module.functions[index];
        let address = self.instance.entry(index);
        let entry = self.program.code.len() as u32;
        let mut lowering = Lowering { builder: self, function, names: Names::new(function), ops: Vec::new() };
        let waypoints = tracked.get(&address).into_iter().flatten();
        let waypoints: FxHashMap<_, _> = waypoints.map(|&waypoint| (waypoint, lowering.names.hidden_wide())).collect();

        let mut labels = function.labels.iter().zip(0..).peekable();
        let mut label_places = Vec::new();
        let mut starts = Vec::new();
        let last = function.sites.len().saturating_sub(1);
        for site in 0..=function.sites.len() {
            let pc = address.plus(site.min(last) as u32);
            let instr = |op, guard, marks: u8| Instr { op, guard, marks: marks.into(), rank: 0, pc };
            let code = &mut lowering.builder.program.code;
            while let Some((_, number)) = labels.next_if(|(label, _)| label.instruction as usize == site) {
                label_places.push(code.len() as u32);
                code.extend(waypoints.get(&Waypoint(number)).map(|&register| instr(Op::Waypoint(register), None, 0)));
            }
            if site == function.sites.len() {
                code.push(instr(Op::Return, None, 0));
                break;
            }
            starts.push(code.len() as u32);
            let guard = lowering.lower_site(site);
            let ops = lowering.ops.drain(..).enumerate();
            lowering
                .builder
                .program
                .code
                .extend(ops.map(|(i, op)| instr(op, guard, if i == 0 { mark::BEGINS } else { 0 })));
        }
        let routine =
            Routine { function: index, address: address.0, entry, starts, waypoints, ..lowering.names.finish() };
        order::link(&mut self.program.code[entry as usize..], entry, &label_places);
        widened::mark_loads(&mut self.program.code[entry as usize..]);
        bases::note_repeats(&mut self.program.code[entry as usize..]);
        self.program.routines.push(routine);
    }
}

impl<'a> Lowering<'a, '_> {
    /// Leaves at least one operation in `ops`, and returns their guard.
    fn lower_site(&mut self, site: usize) -> Option<Guard> {
        let module: &'a ptx::Module = &self.builder.instance.module;
        self.names.begin_instruction(self.function.sites[site].scope);
        let mut guard = None;
        let result =
            module.instruction(self.function, site).map_err(|error| error.to_string()).and_then(|instruction| {
                guard = instruction.guard.as_ref().map(|operand| self.guard(operand)).transpose()?;
                missing::check(instruction.opcode, &instruction.modifiers)?;
                let mut modifiers = Modifiers::new(instruction.modifiers);
                self.instruction(instruction.opcode, &mut modifiers, &instruction.operands)?;
                modifiers.finish()
            });
        if let Err(reason) = result {
            self.ops.clear();
            self.ops.push(Op::Unsupported(format!("`{}`: {reason}", module.text(self.function, site)).into()));
        } else if self.ops.is_empty() {
            self.ops.push(Op::Nothing);
        }
        guard
    }

    fn guard(&mut self, operand: &Operand<'a>) -> Result<Guard> {
        match (operand, self.names.register_in(operand)?) {
            (Operand::Not(_), Reg::Predicate(predicate)) => Ok(Guard { predicate, invert: !0 }),
            (_, Reg::Predicate(predicate)) => Ok(Guard { predicate, invert: 0 }),
            _ => Err("the guard is not a predicate".into()),
        }
    }

    fn instruction(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        match opcode {
            "ld" | "st" | "mov" | "atom" if modifiers.take("b128") => self.on_128_bits(opcode, modifiers, operands),
            "st" | "red" if modifiers.take("async") => self.send(modifiers, operands, opcode == "red"),
            "cp" => self.copy(modifiers, operands),
            "mbarrier" => self.mbarrier(modifiers, operands),
            "barrier" if modifiers.take("cluster") => self.cluster_barrier(modifiers),
            "mapa" => self.map_to_rank(modifiers, operands),
            "getctarank" => self.rank_of(modifiers, operands),
            "elect" => self.elect(modifiers, operands),
            "mma" => self.product(modifiers, operands, false),
            "wmma" => self.wmma(modifiers, operands),
            "ldmatrix" | "stmatrix" | "movmatrix" => self.move_matrix(opcode, modifiers, operands),
            "tex" | "tld4" => self.sample(modifiers, operands, opcode == "tld4"),
            "suld" | "sust" => self.surface(modifiers, operands, opcode == "sust"),
            "txq" | "suq" => self.query_texture(modifiers, operands),
            "bmsk" | "szext" => self.by_width(modifiers, operands, opcode == "bmsk"),
            "prmt" => self.permute(modifiers, operands),
            "lop3" if operands.len() == 6 => self.lookup_and_test(modifiers, operands),
            "cvt" if modifiers.take("pack") => self.pack_saturated(modifiers, operands),
            "cvt" if modifiers.has(&["e4m3x2", "e5m2x2", "tf32"]) => self.convert_small(modifiers, operands),
            "ld" | "ldu" => self.load(modifiers, operands),
            "st" => self.store(modifiers, operands),
            "atom" | "red" => self.atomic(modifiers, operands, opcode == "atom"),
            "cvta" => self.convert_address(modifiers, operands),
            "isspacep" => self.test_space(modifiers, operands),
            "bra" | "brx" => self.branch(modifiers, operands),
            "call" => self.call(modifiers, operands),
            "bar" | "barrier" if !modifiers.take("warp") => self.barrier(opcode, modifiers, operands),
            "bar" | "shfl" | "vote" | "match" | "redux" => self.collective(opcode, modifiers, operands),
            "ret" | "exit" | "trap" | "nanosleep" | "activemask" => self.simple_control(opcode, modifiers, operands),
            "membar" | "fence" => {
                self.ops.push(Op::Fence { is_for_block: modifiers.take("cta") });
                modifiers.take_all();
                Ok(())
            }
            // Caches and counters do not exist, registers are not rationed, and launches do not overlap.
            "prefetch" | "prefetchu" | "applypriority" | "discard" | "pmevent" | "setmaxnreg" | "griddepcontrol" => {
                modifiers.take_all();
                Ok(())
            }
            "createpolicy" => {
                modifiers.take_all();
                self.assign(operands.first().ok_or("expected a destination")?, Type::U64, Src::Constant(0))
            }
            _ if opcode.starts_with('v') => self.video(opcode, modifiers, operands),
            "mov" => self.mov(modifiers, operands),
            "cvt" => self.convert(modifiers, operands),
            "set" | "setp" => self.compare(modifiers, operands, opcode == "set"),
            _ => self.arithmetic(opcode, modifiers, operands),
        }
    }

    fn emit(&mut self, function: Function, to: Reg, sources: &[Src]) {
        let from = std::array::from_fn(|index| sources.get(index).copied().unwrap_or(Src::Constant(0)));
        let compute = Compute { function, to, from };
        self.ops.push(Op::Compute(Box::new(compute), crate::math::compile(compute)));
    }

    fn assign(&mut self, to: &Operand<'a>, ty: Type, value: Src) -> Result {
        if let Some(to) = self.names.destination(to)? {
            self.emit(Function::plain(Operation::Move, ty), to, &[value]);
        }
        Ok(())
    }

    /// Makes each lane run what `body` emits, `times` times.
    fn repeat(&mut self, times: Src, is_atomic: bool, body: impl FnOnce(&mut Self)) {
        let start = self.ops.len();
        body(self);
        let body = self.ops.split_off(start);
        self.ops.push(Op::Repeat(Box::new(Repeat { times, body, is_atomic })));
    }

    /// Computes into a scratch register.
    fn temporary(&mut self, operation: Operation, ty: Type, sources: &[Src]) -> Src {
        let is_test = matches!(operation, Operation::Compare(_) | Operation::CarryOut | Operation::BorrowOut);
        self.computed(Function::plain(operation, ty), if is_test { Type::Bool } else { ty }, sources)
    }

    fn computed(&mut self, function: Function, result: Type, sources: &[Src]) -> Src {
        let to = self.names.scratch(result);
        self.emit(function, to, sources);
        Src::Reg(to)
    }
}

/// The operands of an instruction that takes exactly `N`.
fn exactly<'a, 'b, const N: usize>(operands: &'b [Operand<'a>]) -> Result<&'b [Operand<'a>; N]> {
    operands.try_into().map_err(|_| format!("expected {N} operands"))
}
