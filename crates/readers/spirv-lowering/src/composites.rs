//! Lowers the instructions that build values and take them apart. Most only rearrange scalars, and cost nothing.

use crate::emit::{ZERO, with_sign};
use crate::function::{Lowering, Scalars};
use warpstep_ir::Operation::{And, Compare, Or};
use warpstep_ir::{Src, Type, outcome};
use warpstep_spirv::{Instruction, Opcode, Result, malformed};

impl Lowering<'_, '_> {
    fn is_index(&mut self, ty: Type, index: Src, wanted: usize) -> Src {
        self.apply(Compare(outcome::EQUAL), with_sign(ty, false), &[index, Src::Constant(wanted as u64)])
    }

    /// Picks a component by an index that may be known only when the shader runs.
    pub fn component(&mut self, ty: Type, components: &[Src], index_type: Type, index: Src) -> Src {
        if let Src::Constant(index) = index {
            return components.get(index as usize).copied().unwrap_or(ZERO);
        }
        components.iter().enumerate().fold(ZERO, |picked, (number, &component)| {
            let is_wanted = self.is_index(index_type, index, number);
            self.select(ty, is_wanted, component, picked)
        })
    }

    pub fn composite(&mut self, opcode: Opcode, instruction: &Instruction) -> Result<Option<Scalars>> {
        let shader = self.shader;
        let type_of = |id| shader.type_of(id)?.scalar();
        Ok(Some(match (opcode, &instruction.operands[..]) {
            (Opcode::Undef, _) => vec![ZERO; self.result_type(instruction)?.layout()?.len()],
            (Opcode::CompositeConstruct, parts) => {
                let count = self.result_type(instruction)?.layout()?.len();
                let mut scalars = Vec::new();
                for &part in parts {
                    scalars.extend(self.scalars(part)?);
                    scalars.truncate(count + 1);
                }
                scalars
            }
            (Opcode::CompositeExtract, &[whole, ref path @ ..]) => {
                self.scalars(whole)?.get(shader.type_of(whole)?.scalars_at(path)?).unwrap_or_default().to_vec()
            }
            (Opcode::CompositeInsert, &[part, whole, ref path @ ..]) => {
                let (part, mut scalars) = (self.scalars(part)?, self.scalars(whole)?);
                match scalars.get_mut(shader.type_of(whole)?.scalars_at(path)?) {
                    Some(place) if place.len() == part.len() => place.copy_from_slice(&part),
                    _ => return malformed("a part does not fit its place"),
                }
                scalars
            }
            (Opcode::VectorShuffle, &[first, second, ref picks @ ..]) => {
                let both = [self.scalars(first)?, self.scalars(second)?].concat();
                picks.iter().map(|&pick| both.get(pick as usize).copied().unwrap_or(ZERO)).collect()
            }
            (Opcode::VectorExtractDynamic, &[vector, index]) => {
                let (components, value) = (self.scalars(vector)?, self.scalar(index)?);
                vec![self.component(type_of(vector)?, &components, type_of(index)?, value)]
            }
            (Opcode::VectorInsertDynamic, &[vector, new, index]) => {
                let (ty, index_type) = (type_of(vector)?, type_of(index)?);
                let (components, new, index) = (self.scalars(vector)?, self.scalar(new)?, self.scalar(index)?);
                let insert = |(number, old)| {
                    let is_wanted = self.is_index(index_type, index, number);
                    self.select(ty, is_wanted, new, old)
                };
                components.into_iter().enumerate().map(insert).collect()
            }
            (Opcode::Select, operands) => {
                let mut types = self.result_type(instruction)?.layout()?.into_iter();
                self.componentwise(operands, |this, [condition, a, b, _]| {
                    Ok(this.select(types.next().map_or(Type::U32, |(ty, _)| ty), condition, a, b))
                })?
            }
            (Opcode::Any | Opcode::All, &[vector]) => {
                let components = self.scalars(vector)?;
                vec![self.fold(if opcode == Opcode::Any { Or } else { And }, Type::Bool, &components)]
            }
            (Opcode::Bitcast, &[value]) => {
                let (from, to, scalars) =
                    (type_of(value)?, self.result_type(instruction)?.scalar()?, self.scalars(value)?);
                self.regroup(from, to, &scalars)
            }
            _ => return Ok(None),
        }))
    }
}
