//! Computes constants, with the values that the pipeline gives to specialisation constants.

use crate::{Id, Instruction, MAX_SCALARS, Opcode, Result, Shader, malformed, unsupported};
use warpstep_ir::Type;

fn unsigned(ty: Type, bits: u64) -> u64 {
    bits & u64::MAX >> (64 - ty.bits())
}

fn signed(ty: Type, bits: u64) -> i64 {
    let spare = 64 - ty.bits();
    (bits << spare) as i64 >> spare
}

/// Returns the scalars of the constant that an instruction declares. `given` is the pipeline's value for it.
pub fn read(instruction: &Instruction, given: Option<u64>, shader: &Shader) -> Result<Vec<u64>> {
    use Opcode::*;
    let ty = shader.data_type(instruction.result_type)?;
    if ty.scalars > MAX_SCALARS {
        return unsupported(format!("a constant of more than {MAX_SCALARS} numbers"));
    }
    let literal = || instruction.operands.iter().take(2).rfold(0, |bits, &word| bits << 32 | u64::from(word));
    let scalars = match instruction.opcode() {
        Some(ConstantTrue | SpecConstantTrue) => vec![given.is_none_or(|bits| bits != 0).into()],
        Some(ConstantFalse | SpecConstantFalse) => vec![given.is_some_and(|bits| bits != 0).into()],
        Some(Constant | SpecConstant) => vec![unsigned(ty.scalar()?, given.unwrap_or_else(literal))],
        Some(ConstantComposite | SpecConstantComposite) => {
            let parts = instruction.operands.iter().map(|&part| known(shader, part)).collect::<Result<Vec<_>>>()?;
            parts.into_iter().flatten().copied().take(MAX_SCALARS as usize + 1).collect()
        }
        Some(ConstantNull | Undef) => vec![0; ty.scalars as usize],
        Some(SpecConstantOp) => operation(instruction, shader)?,
        _ => return unsupported(instruction.name()),
    };
    if scalars.len() as u64 == ty.scalars {
        Ok(scalars)
    } else {
        malformed(format!("%{} does not fit its type", instruction.result))
    }
}

fn known(shader: &Shader, id: Id) -> Result<&[u64]> {
    shader.constant(id).map_or_else(|| unsupported(format!("a constant that depends on %{id}")), Ok)
}

fn operation(instruction: &Instruction, shader: &Shader) -> Result<Vec<u64>> {
    let [code, first] = instruction.words()?;
    let opcode = Opcode::from_u32(code).unwrap_or(Opcode::Nop);
    let from = shader.type_of(first)?;
    if opcode == Opcode::CompositeExtract {
        return Ok(known(shader, first)?.get(from.scalars_at(instruction.rest(2))?).unwrap_or_default().to_vec());
    }
    let to = shader.data_type(instruction.result_type)?;
    let operands = instruction.rest(1).iter().take(3).map(|&id| known(shader, id)).collect::<Result<Vec<_>>>()?;
    let component = |index: usize| {
        let operand = |number: usize| operands.get(number).and_then(|all| all.get(index).or(all.first())).copied();
        let result = apply(opcode, from.scalar()?, [0, 1, 2].map(|number| operand(number).unwrap_or(0)))?;
        Ok(unsigned(to.scalar()?, result))
    };
    (0..to.scalars as usize).map(component).collect()
}

/// `ty` is the type of the first operand.
fn apply(opcode: Opcode, ty: Type, [a, b, c]: [u64; 3]) -> Result<u64> {
    use Opcode::*;
    let (x, y) = (signed(ty, a), signed(ty, b));
    let remainder = x.checked_rem(y).unwrap_or(0);
    Ok(match opcode {
        UConvert => a,
        SConvert => x as u64,
        SNegate => a.wrapping_neg(),
        Not | LogicalNot => !a,
        IAdd => a.wrapping_add(b),
        ISub => a.wrapping_sub(b),
        IMul => a.wrapping_mul(b),
        UDiv => a.checked_div(b).unwrap_or(0),
        SDiv => x.checked_div(y).unwrap_or(0) as u64,
        UMod => a.checked_rem(b).unwrap_or(0),
        SRem => remainder as u64,
        SMod => (if remainder != 0 && (remainder ^ y) < 0 { remainder + y } else { remainder }) as u64,
        ShiftLeftLogical => a.wrapping_shl(b as u32),
        ShiftRightLogical => a.wrapping_shr(b as u32),
        ShiftRightArithmetic => x.wrapping_shr(b as u32) as u64,
        BitwiseOr | LogicalOr => a | b,
        BitwiseAnd | LogicalAnd => a & b,
        BitwiseXor => a ^ b,
        IEqual | LogicalEqual => (a == b).into(),
        INotEqual | LogicalNotEqual => (a != b).into(),
        ULessThan => (a < b).into(),
        ULessThanEqual => (a <= b).into(),
        UGreaterThan => (a > b).into(),
        UGreaterThanEqual => (a >= b).into(),
        SLessThan => (x < y).into(),
        SLessThanEqual => (x <= y).into(),
        SGreaterThan => (x > y).into(),
        SGreaterThanEqual => (x >= y).into(),
        Select => [c, b][usize::from(a != 0)],
        _ => return unsupported(format!("Op{opcode:?} on specialisation constants")),
    })
}
