//! Lowers branches, calls, barriers and warp-wide instructions such as `shfl` and `vote`.

use crate::lowering::{Lowering, Result, exactly};
use crate::modifiers::Modifiers;
use crate::runtime::is_in_runtime;
use warpstep_ir::*;
use warpstep_ptx::{Operand, Symbol};

impl<'a> Lowering<'a, '_> {
    pub fn simple_control(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.take_where(|name| ["uni", "u32", "b32"].contains(&name));
        let op = match opcode {
            "ret" => Op::Return,
            "exit" => Op::Exit,
            "trap" => Op::Trap,
            "brkpt" => Op::Break,
            "nanosleep" => Op::Sleep(self.source(&exactly::<1>(operands)?[0], Type::U32)?),
            _ => Op::ReadSpecial(self.names.register_in(&exactly::<1>(operands)?[0])?, SpecialRegister::Active),
        };
        self.ops.push(op);
        Ok(())
    }

    pub fn change_stack(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        let ty = modifiers.ty()?;
        let op = match (opcode, operands) {
            ("stacksave", [to]) => Op::ReadSpecial(self.names.register_in(to)?, SpecialRegister::StackEnd),
            ("stackrestore", [end]) => Op::ShrinkStack(self.source(end, ty)?),
            ("alloca", [to, size, alignment @ ..]) => Op::GrowStack(StackGrowth {
                to: self.names.register_in(to)?,
                size: self.source(size, ty)?,
                alignment: alignment.first().map_or(Ok(8), |alignment| self.immediate(alignment))?.clamp(8, 1 << 23),
            }),
            _ => return Err("wrong number of operands".into()),
        };
        self.ops.push(op);
        Ok(())
    }

    /// The targets are label numbers, which the routine's builder resolves.
    pub fn branch(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.take_where(|name| ["uni", "idx"].contains(&name));
        let Some(Operand::Name(name, 0)) = operands.last() else { return Err("expected a label".into()) };
        let targets =
            self.function.branch_targets(name, self.names.scope()).ok_or_else(|| format!("no label {name}"))?;
        let op = match (operands, &targets[..]) {
            ([_], &[label]) => Op::Jump(label),
            _ => Op::JumpTable(self.source(&exactly::<2>(operands)?[0], Type::U32)?, targets.into()),
        };
        self.ops.push(op);
        Ok(())
    }

    pub fn call(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.take("uni");
        let (results, rest) = match operands {
            [Operand::List(results), rest @ ..] => (&results[..], rest),
            _ => (&[][..], operands),
        };
        let (name, arguments) = match rest {
            [Operand::Name(name, 0), Operand::List(arguments), ..] => (*name, &arguments[..]),
            [Operand::Name(name, 0), ..] => (*name, &[][..]),
            _ => return Err("expected a function".into()),
        };
        let module = self.module;
        let callee = match (self.names.register(name), module.resolve(self.function.unit, name), name, arguments.len())
        {
            (Some(pointer), ..) => {
                self.builder.include_pointer_targets(|| module.functions_pointed_to());
                Callee::Pointer(Src::Reg(pointer))
            }
            _ if is_in_runtime(name) => self.runtime_callee(name, arguments.len())?,
            (_, Some(Symbol::Function(index)), ..) if !module.functions[index].is_kernel => {
                Callee::Routine(self.builder.routine_number(index))
            }
            (.., "vprintf", 2) => Callee::Printf,
            (.., "malloc", 1) => Callee::Malloc,
            (.., "free", 1) => Callee::Free,
            (.., "__assertfail", 5) => Callee::AssertFailed,
            _ => return Err(format!("the program holds no PTX for the function {name}")),
        };
        let slots =
            |operands: &[Operand<'a>]| operands.iter().map(|operand| self.names.slot(operand)).collect::<Result<_>>();
        self.ops.push(Op::Call(Box::new(Call { callee, arguments: slots(arguments)?, results: slots(results)? })));
        Ok(())
    }

    pub fn barrier(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, mut operands: &[Operand<'a>]) -> Result {
        let is_aligned = modifiers.take("aligned") || opcode == "bar";
        modifiers.take_where(|name| ["cta", "sync"].contains(&name));
        let waits = !modifiers.take("arrive");
        let mut reduction = None;
        if let (true, [to, middle @ .., vote]) = (modifiers.take("red"), operands) {
            let kind =
                modifiers.require(&[("popc", VoteKind::Count), ("and", VoteKind::All), ("or", VoteKind::Any)])?;
            modifiers.ty()?;
            reduction = Some((kind, self.source(vote, Type::Bool)?, self.names.register_in(to)?));
            operands = middle;
        }
        modifiers.finish()?;
        let sources = self.sources(operands, Type::U32)?;
        let id = *sources.first().ok_or("expected a barrier's number")?;
        self.ops.push(Op::Barrier(Box::new(Barrier {
            id,
            threads: sources.get(1).copied(),
            waits,
            is_aligned,
            reduction,
        })));
        Ok(())
    }

    /// Adds an operation among the lanes of `members`, and returns its result.
    pub fn emit_collective(&mut self, members: Src, kind: CollectiveKind, from: [Src; 3]) -> Src {
        let to = self.names.scratch(Type::U64);
        self.ops.push(Op::Collective(Box::new(Collective { kind, members, from, to: [Some(to), None] })));
        Src::Reg(to)
    }

    /// `elect` chooses the lowest lane of the mask.
    pub fn elect(&mut self, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        modifiers.take("sync");
        let [Operand::Pair(to), members] = operands else { return Err("expected two destinations and a mask".into()) };
        let members = self.source(members, Type::U32)?;
        let lane = self.read(SpecialRegister::Lane, Type::U32);
        let leader = self.emit_collective(
            members,
            CollectiveKind::Reduce(LaneFunction::plain(Operation::Min, Type::U32)),
            [lane; 3],
        );
        let leads = self.temporary(Operation::Compare(outcome::EQUAL), Type::U32, &[leader, lane]);
        self.assign(&to[0], Type::U32, leader).and(self.assign(&to[1], Type::Bool, leads))
    }

    pub fn collective(&mut self, opcode: &str, modifiers: &mut Modifiers<'a>, operands: &[Operand<'a>]) -> Result {
        use {CollectiveKind::*, Operation::*, warpstep_ir::Shuffle as By};
        modifiers.require(&[("sync", ())])?;
        let ty = if opcode == "bar" { Type::U32 } else { modifiers.ty()? };
        let kind = match opcode {
            "bar" => WarpSync,
            "shfl" => Shuffle(modifiers.require(&[
                ("up", By::Up),
                ("down", By::Down),
                ("bfly", By::Butterfly),
                ("idx", By::Index),
            ])?),
            "vote" => Vote(modifiers.require(&[
                ("all", VoteKind::All),
                ("any", VoteKind::Any),
                ("uni", VoteKind::Uniform),
                ("ballot", VoteKind::Ballot),
            ])?),
            "match" => modifiers.require(&[("any", MatchAny(ty)), ("all", MatchAll(ty))])?,
            _ => {
                let operations = [("add", Add), ("min", Min), ("max", Max), ("and", And), ("or", Or), ("xor", Xor)];
                Reduce(LaneFunction::plain(modifiers.require(if ty.is_float() { &[] } else { &operations })?, ty))
            }
        };
        let (members, rest) = operands.split_last().ok_or("expected a mask")?;
        let to = rest.first().map(|to| self.names.destinations(to)).transpose()?.unwrap_or_default();
        let sources =
            self.sources(rest.get(1..).unwrap_or_default(), if let Vote(_) = kind { Type::Bool } else { ty })?;
        let from = std::array::from_fn(|index| sources.get(index).copied().unwrap_or(Src::Constant(0)));
        let members = self.source(members, Type::U32)?;
        self.ops.push(Op::Collective(Box::new(Collective { kind, members, from, to })));
        Ok(())
    }
}
