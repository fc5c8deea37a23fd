//! Finds what gave a register or a place in memory its value, and from which other values.

use super::trace::{TracedEffect, TracedOp};
use super::{LoggedAction, Timeline};
use warpstep_agent_protocol::DeviceCommand;
use warpstep_gpu_interface::*;
use warpstep_ir::{
    CollectiveKind, ImageAction, Op, Operation, Program, Reg, SpecialRegister, Src, TextureAction, Type,
};

/// How to read an operand's bits. An instruction's type is not that of all its operands.
fn shape_of(ty: Type, source: Src) -> PastValueType {
    let size = match source {
        Src::Reg(Reg::Predicate(_)) => return PastValueType::Bool,
        Src::Reg(Reg::Narrow(_)) => ty.size().min(4),
        Src::Reg(Reg::Wide(_)) if !ty.is_float() => 8,
        _ => ty.size(),
    } as u8;
    match ty {
        Type::Bf16 => PastValueType::BrainFloat,
        _ if ty.is_float() => PastValueType::Float(size),
        _ if ty.is_signed() => PastValueType::Signed(size),
        _ => PastValueType::Unsigned(size),
    }
}

fn given_value(special: SpecialRegister) -> GivenValue {
    match special {
        SpecialRegister::Thread(axis) => GivenValue::ThreadIdx(axis),
        SpecialRegister::Block(axis) => GivenValue::BlockIdx(axis),
        SpecialRegister::BlockExtent(axis) => GivenValue::BlockDim(axis),
        SpecialRegister::GridExtent(axis) => GivenValue::GridDim(axis),
        SpecialRegister::Lane => GivenValue::LaneId,
        SpecialRegister::Frame(_) => GivenValue::StackAddress,
        _ => GivenValue::OtherSpecialRegister,
    }
}

impl TracedOp {
    /// Whether this operation wrote the register or memory that holds the value.
    fn writes(&self, past_value: &PastValue, program: &Program) -> bool {
        match (&past_value.holder, &self.effect) {
            (&ValueHolder::Register { id: (kind, row), .. }, _) => {
                let op = &program.code[self.at as usize].op;
                let mut is_written = false;
                for op in if let Op::Repeat(repeat) = op { &repeat.body[..] } else { std::slice::from_ref(op) } {
                    op.destinations(|to| is_written |= self.frame.start.row(to) == (kind.into(), row as usize));
                }
                is_written
            }
            (
                &ValueHolder::Memory { address, .. },
                TracedEffect::Access { place, is_write: true, .. } | TracedEffect::Copy { to: place, .. },
            ) => place.start < address + past_value.shape.size() && address < place.end,
            (&ValueHolder::Memory { address, .. }, TracedEffect::AsyncCopy(pieces)) => {
                pieces.iter().any(|piece| piece.offset_of(address).is_some())
            }
            _ => false,
        }
    }

    fn holder(&self, source: Src, program: &Program) -> ValueHolder {
        let Src::Reg(register) = source else { return ValueHolder::Given(GivenValue::Constant) };
        let (kind, row) = self.frame.start.row(register);
        let names = &program.routines[self.frame.routine as usize].registers;
        let name = names.iter().find(|(_, own)| **own == register).map(|(name, _)| name.clone());
        ValueHolder::Register { id: (kind as u8, row as u32), name }
    }
}

impl Timeline {
    /// The origin of a value that no write was found for. Unless `is_proved`, the write may be older than the history.
    fn found_nothing(&self, is_proved: bool) -> ValueOrigin {
        if is_proved || self.oldest().action == 0 { ValueOrigin::Nothing } else { ValueOrigin::Forgotten }
    }

    /// Finds the last write in the trace of the thread that sees the value.
    pub(super) fn origin_in_thread(&mut self, past_value: &PastValue) -> Result<ValueOrigin, ReplayError> {
        let mut end = past_value.before;
        while let Some(trace) = self.trace(past_value.viewer, end)? {
            if let Some(program) = trace.program.clone()
                && let earlier = &trace.steps[..trace.steps.partition_point(|step| step.before < end)]
                && let Some(step) = earlier.iter().rfind(|step| step.writes(past_value, &program)).cloned()
            {
                return self.explain(past_value, &step, &program);
            }
            let Some(earlier) = trace.earlier else { return Ok(self.found_nothing(true)) };
            end = earlier;
        }
        Ok(self.found_nothing(false))
    }

    /// Finds the last write to global or shared memory, by replaying ever earlier segments with a probe on the address.
    pub(super) fn origin_in_memory(
        &mut self,
        past_value: &PastValue,
        address: u64,
        space: Space,
    ) -> Result<ValueOrigin, ReplayError> {
        let viewer = Some(past_value.viewer).filter(|_| space == Space::Shared);
        let range = WatchedRange { address, size: past_value.shape.size(), viewer, reads: false, writes: true };
        let probe = Probe { ranges: vec![range], ..Probe::default() };
        let mut end = past_value.before;
        let mut last = None;
        while let Some(segment) = self.rewind(end, &probe) {
            while let ReplayOutcome::Hit(hit) = self.replay(end, &probe)? {
                last = Some((hit, self.machine.launches()));
            }
            match (last.take(), segment.earlier) {
                (Some((ProbeHit::Access { by: Accessor::Thread(viewer, _), before, .. }, _)), _) => {
                    return self.origin_in_thread(&PastValue {
                        viewer,
                        before: Moment { clock: before.clock + 1, ..before },
                        ..past_value.clone()
                    });
                }
                (Some((ProbeHit::Access { by: Accessor::Host(HostAction::Free), .. }, _)), _) => {
                    return Ok(ValueOrigin::Nothing);
                }
                (Some((ProbeHit::Access { by: Accessor::Host(what), before, .. }, launches_before)), _) => {
                    let source = self
                        .copied_from(address, before)
                        .map(|from| PastValue { holder: self.memory(from), before, ..past_value.clone() }.into());
                    return Ok(ValueOrigin::Host { what, launches_before, source });
                }
                (_, Some(earlier)) => end = earlier,
                (_, None) => return Ok(self.found_nothing(viewer.is_some())),
            }
        }
        Ok(self.found_nothing(false))
    }

    /// The source of an address, if the action at this moment was a copy within the arena.
    fn copied_from(&self, address: u64, before: Moment) -> Option<u64> {
        let entry = &self.log[self.log.len() - (self.end - before.action / 2)];
        let LoggedAction::Command(DeviceCommand::Copy { to, from }) = entry.action else { return None };
        let row = to.first_row_overlapping(address, 1)?;
        Some(from.address + row * from.pitch + (address - to.address - row * to.pitch))
    }

    /// Lists the inputs from which an operation made the value.
    fn explain(
        &mut self,
        past_value: &PastValue,
        step: &TracedOp,
        program: &Program,
    ) -> Result<ValueOrigin, ReplayError> {
        let instr = &program.code[step.at as usize];
        let sources = program.code[step.at as usize].op.sources();
        let moved = |holder: ValueHolder| PastValue { holder, before: step.before, ..past_value.clone() };
        let operand = |index: usize, ty: Type| PastValue {
            bits: step.values[index],
            shape: shape_of(ty, sources[index]),
            ..moved(step.holder(sources[index], program))
        };
        // Operands that a function lacks are the constant 0.
        let operands = |count: usize, ty: Type| {
            (0..count).filter(|&index| sources[index] != Src::Constant(0)).map(|index| operand(index, ty)).collect()
        };
        let copy = |index: usize| vec![moved(step.holder(sources[index], program))];
        let wanted = if let ValueHolder::Memory { address, .. } = past_value.holder { Some(address) } else { None };
        let (inputs, is_copy, is_opaque) = match (&instr.op, &step.effect, wanted) {
            (_, TracedEffect::Copy { to, from }, Some(address)) => {
                (vec![moved(self.memory((from + address).wrapping_sub(to.start)))], true, false)
            }
            (Op::AsyncCopy(copy), TracedEffect::AsyncCopy(pieces), Some(address)) if copy.reduction.is_none() => {
                let source = pieces.iter().find_map(|piece| Some((piece.from, piece.offset_of(address)?)));
                match source {
                    Some((Some(from), offset)) => {
                        (vec![moved(self.memory(from.generic_address() + offset))], true, false)
                    }
                    _ => (Vec::new(), false, false),
                }
            }
            (Op::Compute(compute), ..) => match compute.function.operation {
                Operation::Move => (copy(0), true, false),
                Operation::Select => (copy(usize::from(step.values[2] & 1 == 0)), true, false),
                Operation::Convert(from) => (vec![operand(0, from)], false, false),
                _ => (operands(4, compute.function.ty), false, false),
            },
            (&Op::ReadSpecial(_, special), ..) => (vec![moved(ValueHolder::Given(given_value(special)))], true, false),
            (Op::Load(load), TracedEffect::Access { place, .. }, None) => {
                let is_wanted =
                    |to: &Option<Reg>| to.is_some_and(|to| step.holder(Src::Reg(to), program) == past_value.holder);
                let element = load.values.iter().position(is_wanted).unwrap_or(0) as u64;
                let size = u64::from(load.ty.size());
                let shape = if size == past_value.shape.size() {
                    past_value.shape
                } else {
                    shape_of(load.ty, Src::Constant(0))
                };
                (vec![PastValue { shape, ..moved(self.memory(place.start + element * size)) }], true, false)
            }
            (Op::Store(store), TracedEffect::Access { place, .. }, Some(address)) => {
                let size = u64::from(store.ty.size());
                let element = (address.saturating_sub(place.start) / size).min(3) as usize;
                match (size, place.start + element as u64 * size) == (past_value.shape.size(), address) {
                    true => (copy(element), true, false),
                    false => (vec![operand(element, store.ty)], false, size < past_value.shape.size()),
                }
            }
            (Op::Atomic(_), TracedEffect::Access { place, is_contended: false, .. }, None) => {
                (vec![moved(self.memory(place.start))], true, false)
            }
            (Op::Atomic(atomic), &TracedEffect::Access { ref place, is_contended, .. }, Some(_)) => {
                let ty = atomic.function.ty;
                let mut bytes = [0; 8];
                self.seek(step.before)?;
                let grid = self.machine.grid.as_ref();
                let memory = &self.machine.memory;
                let is_read = grid.is_some_and(|grid| {
                    grid.read(memory, past_value.viewer.lane, place.start, &mut bytes[..ty.size() as usize]).is_ok()
                });
                let old = PastValue {
                    bits: u64::from_le_bytes(bytes),
                    shape: shape_of(ty, Src::Constant(0)),
                    ..moved(self.memory(place.start))
                };
                (is_read.then_some(old).into_iter().chain([operand(0, ty)]).collect(), false, is_contended || !is_read)
            }
            (Op::Collective(collective), &TracedEffect::Shuffle(viewer), _)
                if matches!(collective.kind, CollectiveKind::Shuffle(_)) && past_value.shape != PastValueType::Bool =>
            {
                (vec![PastValue { viewer, ..moved(step.holder(sources[0], program)) }], true, false)
            }
            (Op::Texture(texture), ..) if let TextureAction::Image(action) = texture.action => {
                let is_wanted =
                    |to: &Option<Reg>| to.is_some_and(|to| step.holder(Src::Reg(to), program) == past_value.holder);
                match (action, texture.to.iter().position(is_wanted)) {
                    (ImageAction::Round, Some(channel @ ..4)) => {
                        (vec![PastValue { shape: past_value.shape, ..operand(channel, Type::U32) }], false, false)
                    }
                    (ImageAction::Sample(_) | ImageAction::Level(_), _) => (operands(4, Type::F32), false, false),
                    _ => (Vec::new(), false, false),
                }
            }
            _ => (Vec::new(), false, true),
        };
        Ok(ValueOrigin::Instruction {
            by: past_value.viewer,
            pc: instr.pc,
            before: step.before,
            inputs,
            is_copy,
            is_opaque,
        })
    }
}
