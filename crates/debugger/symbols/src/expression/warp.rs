//! Evaluates a condition for all lanes of a warp at once, so that each operator and variable is looked at only once.

use super::operators::{Arithmetic, assigned_operation};
use super::{Expression, Node};
use crate::location::{Storage, VariableLocation};
use crate::number_value::NumberValue;
use crate::shader::vectors;
use crate::types::{NumberType, Type};
use crate::value::{Object, ValuePlace, ValueReader};
use warpstep_gpu_interface::{Activation, Inspect, Mask, WARP_SIZE, WarpId, lanes};

type Column = [NumberValue; WARP_SIZE];

#[derive(Clone, Copy)]
struct Lanes<'a> {
    gpu: &'a dyn Inspect,
    warp: WarpId,
    mask: Mask,
}

impl Expression {
    /// The lanes of a mask in which the expression is true. They must all stand at one place. The result is `None` if it
    /// has no value in some lane, and [`Expression::is_true`] then tells why.
    pub fn true_lanes(&self, gpu: &dyn Inspect, warp: WarpId, mask: Mask) -> Option<Mask> {
        Lanes { gpu, warp, mask }.truths(&self.0)
    }
}

fn number_type(node: &Node) -> Option<NumberType> {
    match *node.evaluate(ValueReader::TypesOnly).ok()?.ty.unqualified() {
        Type::Number(number) => Some(number),
        _ => None,
    }
}

impl<'a> Lanes<'a> {
    fn reader(self, lane: usize) -> ValueReader<'a> {
        ValueReader::Thread(self.gpu, Activation { lane: self.warp.lane(lane), depth: 0 })
    }

    fn truths(self, node: &Node) -> Option<Mask> {
        match node {
            _ if self.mask == 0 => Some(0),
            Node::Binary("&&", operands) => Lanes { mask: self.truths(&operands[0])?, ..self }.truths(&operands[1]),
            Node::Binary("||", operands) => {
                let first = self.truths(&operands[0])?;
                Some(first | Lanes { mask: self.mask & !first, ..self }.truths(&operands[1])?)
            }
            _ => {
                node.evaluate(ValueReader::TypesOnly).ok()?.ty.number()?;
                let values = self.values(node)?;
                Some(lanes(self.mask).fold(0, |truths, lane| truths | Mask::from(values[lane].is_true()) << lane))
            }
        }
    }

    fn each(self, mut value: impl FnMut(usize) -> Option<NumberValue>) -> Option<Column> {
        let mut column = [NumberValue::Integer(0); WARP_SIZE];
        for lane in lanes(self.mask) {
            column[lane] = value(lane)?;
        }
        Some(column)
    }

    fn values(self, node: &Node) -> Option<Column> {
        match node {
            Node::Value(object) if matches!(object.place, ValuePlace::Bits(_)) && object.ty.number().is_some() => {
                Some([ValueReader::Nothing.scalar(object).ok()?; WARP_SIZE])
            }
            Node::Variable(variable, true)
                if let VariableLocation::Fixed(Storage::Register(name)) = &*variable.location
                    && let Some(number) = number_type(node).filter(|number| number.size <= 8)
                    && let Some(bits) = self.gpu.register_of_lanes(self.warp, self.mask, name) =>
            {
                self.each(|lane| Some(NumberValue::decode(number, bits[lane].into())))
            }
            // A component of a vector in a lane's own memory has the same address in each lane.
            Node::Member(record, _)
                if let Node::Variable(variable, true) = &**record
                    && let VariableLocation::Fixed(Storage::At(..) | Storage::Symbol(..)) = &*variable.location
                    && vectors::components(&variable.ty).is_some()
                    && let Some(first) = lanes(self.mask).next()
                    && let Ok(object @ Object { place: ValuePlace::Memory(_), .. }) =
                        node.evaluate(self.reader(first)) =>
            {
                self.each(|lane| self.reader(lane).scalar(&object).ok())
            }
            Node::Binary(operator, operands)
                if !matches!(*operator, "&&" | "||" | "[" | "@")
                    && assigned_operation(operator).is_none()
                    && let Some((left, right)) = number_type(&operands[0]).zip(number_type(&operands[1])) =>
            {
                let arithmetic = Arithmetic::new(operator, left, right);
                let [x, y] = [self.values(&operands[0])?, self.values(&operands[1])?];
                let cut = |value: NumberValue| NumberValue::decode(arithmetic.result, value.encode(arithmetic.result));
                self.each(|lane| arithmetic.apply(arithmetic.left(x[lane]), arithmetic.right(y[lane])).ok()?.map(cut))
            }
            _ => self.each(|lane| node.scalar(self.reader(lane)).ok()),
        }
    }
}
