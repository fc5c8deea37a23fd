//! Traces a NaN or an infinity back, however far, to the operation that first produced one.

use super::{MAX_VALUES, PendingValue, TreeNode, ValueTracer};
use crate::error::Result;
use warpstep_gpu_interface::{PastValue, PastValueType, ValueHolder, ValueOrigin};
use warpstep_symbols::{Object, ValueReader};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NonFinite {
    Nan,
    Infinity,
}

impl NonFinite {
    pub fn of(shape: PastValueType, bits: u64) -> Option<NonFinite> {
        let value = ValueReader::Nothing.float(&Object::of_shape(shape, bits)).ok()?;
        value.is_nan().then_some(NonFinite::Nan).or(value.is_infinite().then_some(NonFinite::Infinity))
    }

    fn name(self) -> &'static str {
        match self {
            NonFinite::Nan => "NaN",
            NonFinite::Infinity => "infinity",
        }
    }
}

impl ValueTracer<'_> {
    /// Adds a node for each line that passed the value on, and returns the operands of the operation that produced it.
    pub(super) fn follow_non_finite(
        &mut self,
        mut current: PendingValue,
        nodes: &mut Vec<TreeNode>,
    ) -> Result<Vec<PendingValue>> {
        let mut shape = current.past_value.shape;
        let mut bits = current.past_value.bits;
        // This says whether a variable or an array has held the value since the last node was added.
        let mut is_named = true;
        let kind = NonFinite::of(shape, bits);
        // These are the launches and source lines of the nodes so far.
        let mut lines = Vec::new();
        loop {
            let origin = self.history()?.origin(&current.past_value)?;
            let (pc, inputs, is_copy, is_opaque) = match &origin {
                ValueOrigin::Instruction { pc, inputs, is_copy, is_opaque, .. } => {
                    (Some(*pc), &inputs[..], *is_copy, *is_opaque)
                }
                ValueOrigin::Host { source: Some(source), .. } => (None, std::slice::from_ref(&**source), true, false),
                _ => (None, &[][..], false, true),
            };
            // A double may travel as two words, or as an integer.
            let is_same_kind = |input: &&PastValue| NonFinite::of(input.shape, input.bits) == kind;
            let has_same_bits = |input: &&PastValue| {
                input.bits == bits || (shape.size() == 8 && input.bits as u32 == (bits >> 32) as u32)
            };
            let stored = || inputs.iter().filter(|input| !matches!(input.holder, ValueHolder::Given(_)));
            let next =
                stored().find(|input| is_copy || is_same_kind(input)).or_else(|| stored().find(has_same_bits)).cloned();
            let line = (
                current.past_value.viewer.launch,
                pc.and_then(|pc| self.code.user_site_at(pc)).map(|site| (site.function, site.line)),
            );
            let is_new =
                if pc.is_some() { line.1.is_some() && !lines.iter().any(|(_, own)| *own == line.1) } else { true };
            if nodes.is_empty() || next.is_none() || (is_new && nodes.len() < MAX_VALUES) {
                let shown = PastValue { shape, bits, ..current.past_value.clone() };
                let node = self.make_node(
                    &PendingValue { past_value: shown, name: current.name.clone(), origin: None, ..current },
                    &origin,
                    nodes,
                )?;
                let is_same_line = !is_named
                    && nodes.last().is_some_and(|last| {
                        last.shown.line == node.shown.line && lines.last().is_some_and(|last| last.0 == line.0)
                    });
                if !is_same_line {
                    lines.push(line);
                    nodes.push(node);
                }
                current.parent = Some(nodes.len() - 1);
                is_named = false;
            }
            let Some(mut next) = next else {
                let (Some(pc), Some(kind), false) = (pc, kind, is_opaque) else { return Ok(Vec::new()) };
                let last = nodes.len() - 1;
                let opcode = self.code.symbols(pc).and_then(|symbols| symbols.opcode(pc)).unwrap_or("??".into());
                nodes[last].shown.origin += &format!("; the first {}, made by {opcode}", kind.name());
                let pending_operand = |same: &[PastValue]| {
                    let (name, past_value) = self.describe_datum(same[0].clone(), Some(pc))?;
                    Ok(PendingValue { name, past_value, origin: None, parent: Some(last) })
                };
                return inputs.chunk_by(|a, b| a == b).map(pending_operand).collect();
            };
            if NonFinite::of(next.shape, next.bits) == kind {
                (shape, bits) = (next.shape, next.bits);
            } else if next.shape.size() == shape.size() {
                next.shape = shape;
            }
            let name = pc.and_then(|pc| self.variable_name(&next, pc));
            let has_name = name.is_some() || matches!(next.holder, ValueHolder::Memory { offset_in: Some(_), .. });
            if has_name || !is_named {
                current.name = self.describe_datum(next.clone(), pc)?.0;
            }
            current.past_value = next;
            is_named |= has_name;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bit patterns are those of IEEE 754.
    #[test]
    fn only_floats_can_be_non_finite() {
        assert_eq!(NonFinite::of(PastValueType::Float(4), 0x7fc0_0000), Some(NonFinite::Nan));
        assert_eq!(NonFinite::of(PastValueType::Float(2), 0xfc00), Some(NonFinite::Infinity));
        assert_eq!(NonFinite::of(PastValueType::Float(8), 0x7fc0_0000), None);
        assert_eq!(NonFinite::of(PastValueType::Unsigned(4), 0x7fc0_0000), None);
    }
}
