//! Lowers branches, `OpPhi`, calls and returns. Arguments and results pass through slots of the frames.

use crate::emit::with_sign;
use crate::function::{Lowering, Scalars, Value};
use crate::memory::{Place, Pointer, in_frame};
use std::sync::Arc;
use warpstep_ir::Operation::Compare;
use warpstep_ir::Type::U64;
use warpstep_ir::{Address, Call, Callee, MemoryOrder, Op, Reg, Slot, Src, outcome};
use warpstep_spirv::{DataType, Id, Instruction, Opcode, Result, Shape, malformed};

fn in_slot(ty: &Arc<DataType>, slot: Slot) -> Pointer {
    Pointer { target: ty.clone(), place: Place::Variable(slot, 0) }
}

impl Lowering<'_, '_> {
    pub fn control(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Option<Scalars>> {
        match opcode {
            Opcode::Phi => return self.phi(instruction).map(Some),
            Opcode::FunctionCall => return self.call(instruction).map(Some),
            Opcode::Branch => self.branch(&[], instruction.words::<1>()?[0])?,
            Opcode::BranchConditional => {
                let [condition, when_true, when_false] = instruction.words()?;
                let condition = self.scalar(condition)?;
                self.branch(&[(condition, when_true)], when_false)?
            }
            Opcode::Switch => self.switch(instruction)?,
            Opcode::Return => self.push(self.epilogue.map_or(Op::Return, Op::Jump)),
            Opcode::ReturnValue => {
                let values = self.scalars(instruction.words::<1>()?[0])?;
                let ty = self.result_type(&self.function.body[0])?;
                let Some(&slot) = self.builder.routine.results.first() else {
                    return malformed("a return has a value");
                };
                self.store(&in_slot(ty, slot), &values, MemoryOrder::default())?;
                self.push(Op::Return)
            }
            Opcode::Unreachable => self.push(Op::Trap),
            Opcode::AssumeTrueKHR => {}
            _ => return Ok(None),
        }
        Ok(Some(Vec::new()))
    }

    fn switch(&mut self, instruction: &Instruction) -> Result {
        let [selector, default] = instruction.words()?;
        let (ty, selector) = (with_sign(self.shader.type_of(selector)?.scalar()?, false), self.scalar(selector)?);
        let literal_words = ty.bits().div_ceil(32) as usize;
        let case = |words: &[u32]| {
            let literal = words[..literal_words].iter().rfold(0, |bits, &word| bits << 32 | u64::from(word));
            (self.apply(Compare(outcome::EQUAL), ty, &[selector, Src::Constant(literal)]), words[literal_words])
        };
        let cases: Vec<_> = instruction.rest(2).chunks_exact(literal_words + 1).map(case).collect();
        self.branch(&cases, default)
    }

    /// Goes to the label of the first condition that holds, or else to `otherwise`.
    fn branch(&mut self, cases: &[(Src, Id)], otherwise: Id) -> Result {
        let mut jumps = Vec::new();
        for (condition, target) in
            cases.iter().map(|&(condition, target)| (Some(condition), target)).chain([(None, otherwise)])
        {
            let Some(&label) = self.labels.get(&target) else { return malformed(format!("%{target} is no label")) };
            self.fill_phis(self.function.labels[label as usize].1)?;
            jumps.push((condition, Op::Jump(label)));
        }
        for (condition, jump) in jumps {
            match condition {
                Some(condition) => self.push_if(condition, jump),
                None => self.push(jump),
            }
        }
        Ok(())
    }

    fn incoming_registers(&mut self, phi: &Instruction) -> Result<Vec<Reg>> {
        let layout = self.result_type(phi)?.layout()?;
        let make = || layout.into_iter().map(|(ty, _)| self.builder.register(ty.bits())).collect();
        Ok(self.incoming.entry(phi.result).or_insert_with(make).clone())
    }

    /// Gives the current block's values to the `OpPhi`s that begin at an instruction. That does no harm if control goes
    /// elsewhere, because each copies its value when it runs.
    fn fill_phis(&mut self, first: u32) -> Result {
        let body = self.function.body.iter().skip(first as usize);
        for phi in body.take_while(|instruction| instruction.opcode() == Some(Opcode::Phi)) {
            let Some(&[value, _]) = phi.operands.as_chunks().0.iter().find(|[_, from]| *from == self.block) else {
                return malformed(format!("%{} has no value for the block %{}", phi.result, self.block));
            };
            let (registers, values) = (self.incoming_registers(phi)?, self.scalars(value)?);
            registers.into_iter().zip(values).for_each(|(to, value)| self.move_into(to, value));
        }
        Ok(())
    }

    fn phi(&mut self, instruction: &Instruction) -> Result<Scalars> {
        let (layout, registers) = (self.result_type(instruction)?.layout()?, self.incoming_registers(instruction)?);
        Ok(layout.into_iter().zip(registers).map(|((ty, _), from)| self.copy(ty, Src::Reg(from))).collect())
    }

    pub fn receive_arguments(&mut self) -> Result {
        let result = self.result_type(&self.function.body[0])?;
        if result.size > 0 {
            let slot = self.slot(result.size)?;
            self.builder.routine.results.push(slot);
        }
        for &id in &self.function.parameters {
            let ty = self.shader.type_of(id)?;
            let slot = self.slot(ty.size)?;
            self.builder.routine.parameters.push(slot);
            self.builder.routine.frame_variables.insert(format!("%{id}"), slot);
            let value = match &ty.shape {
                Shape::Pointer(class, target) => {
                    let address = self.load_scalar(U64, in_frame(slot.offset.into()), MemoryOrder::default());
                    self.builder.routine.registers.extend(address.register().map(|it| (format!("%{id}"), it)));
                    let place = Place::Memory(Address::at(warpstep_spirv::space_of(*class)?, address));
                    Value::Pointer(Pointer { target: target.clone(), place })
                }
                _ => Value::Scalars(self.load(&in_slot(ty, slot), MemoryOrder::default())?),
            };
            self.values.insert(id, Ok(value));
        }
        Ok(())
    }

    fn pass_argument(&mut self, id: Id) -> Result<Slot> {
        let ty = self.shader.type_of(id)?;
        let slot = self.slot(ty.size)?;
        match self.value(id)? {
            Value::Scalars(values) => self.store(&in_slot(ty, slot), &values, MemoryOrder::default())?,
            Value::Pointer(pointer) => {
                let value = self.address_value(&pointer.place)?;
                self.store_scalar(U64, in_frame(slot.offset.into()), value, MemoryOrder::default());
            }
        }
        Ok(slot)
    }

    fn call(&mut self, instruction: &Instruction) -> Result<Scalars> {
        let [id] = instruction.words()?;
        let (shader, passed) = (self.shader, instruction.rest(1));
        let size = |&id: &Id| shader.type_of(id).map(|ty| ty.size).ok();
        let fits = |function: &warpstep_spirv::Function| {
            function.id == id
                && function.body[0].result_type == instruction.result_type
                && function.parameters.iter().map(size).eq(passed.iter().map(size))
        };
        let Some(callee) = shader.functions.iter().position(fits).filter(|&index| index != shader.entry) else {
            return malformed(format!("%{id} is no function that takes these arguments"));
        };
        let arguments = passed.iter().map(|&id| self.pass_argument(id)).collect::<Result<_>>()?;
        let ty = self.result_type(instruction)?;
        let result = (ty.size > 0).then(|| self.slot(ty.size)).transpose()?;
        let callee = Callee::Routine(self.program.routine_number(callee));
        self.push(Op::Call(Box::new(Call { callee, arguments, results: result.into_iter().collect() })));
        result.map_or(Ok(Vec::new()), |slot| self.load(&in_slot(ty, slot), MemoryOrder::default()))
    }
}
