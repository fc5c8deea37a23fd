//! Presents values as trees that an editor expands one level at a time.

use super::{CANNOT_ASSIGN, Inspector};
use crate::error::{Result, refuse, to_error};
use std::ops::Range;
use warpstep_protocol::InspectedValue;
use warpstep_symbols::{ObjectChildren, ValueFormat, format_value};

/// One call returns at most this many elements or members.
const MAX_PARTS: u64 = 1 << 16;
/// A longer array shows only its type until it is expanded.
const MAX_INLINE_ELEMENTS: u64 = 16;

/// Puts an expression in parentheses if it needs them for a member or an index to follow.
pub fn parenthesized(text: &str) -> String {
    let is_simple = text.chars().all(|character| character.is_alphanumeric() || "_.[]".contains(character));
    if is_simple { text.into() } else { format!("({text})") }
}

impl Inspector<'_> {
    /// Returns the root of an expression's tree.
    pub fn inspect(&self, text: &str) -> Result<InspectedValue> {
        if let Some(gdb) = self.gdb_for(text) {
            return gdb.inspect(text);
        }
        let expression = self.parse(text)?;
        let reader = self.reader();
        if expression.is_assignment() {
            return refuse(CANNOT_ASSIGN);
        }
        let object = expression.operand(reader);
        let mut node = InspectedValue { name: text.into(), expression: text.into(), ..InspectedValue::default() };
        if let Ok(object) = &object {
            node.ty = object.ty.to_string();
            node.address = object.address();
            match object.children(reader) {
                ObjectChildren::Elements(count) => {
                    node.parts = count;
                    node.is_array = true;
                }
                ObjectChildren::Target => {
                    node.parts = reader.integer(object).is_ok_and(|target| target != 0).into();
                    node.address = reader.integer(object).ok();
                }
                ObjectChildren::Members(names) => node.parts = names.len() as u64,
            }
        }
        node.value = if node.is_array && node.parts > MAX_INLINE_ELEMENTS {
            node.ty.clone()
        } else {
            format_value(object, ValueFormat::default(), reader).map_err(to_error)?
        };
        Ok(node)
    }

    /// Returns a range of an array's elements, all of a structure's members, or a pointer's target.
    pub fn parts(&self, text: &str, range: Range<u64>) -> Result<Vec<InspectedValue>> {
        let range = range.start..range.end.min(range.start.saturating_add(MAX_PARTS));
        if let Some(gdb) = self.gdb_for(text) {
            return gdb.parts(text, range);
        }
        let whole = parenthesized(text);
        let part = |name: String, expression: String| match self.inspect(&expression) {
            Ok(node) => InspectedValue { name, ..node },
            Err(error) => InspectedValue { name, expression, value: format!("<{error}>"), ..InspectedValue::default() },
        };
        Ok(match self.operand(text)?.children(self.reader()) {
            ObjectChildren::Elements(count) => (range.start..range.end.min(count))
                .map(|index| part(format!("[{index}]"), format!("{whole}[{index}]")))
                .collect(),
            ObjectChildren::Target => vec![part(format!("*{whole}"), format!("*{whole}"))],
            ObjectChildren::Members(names) => {
                names.iter().map(|name| part(name.clone(), format!("{whole}.{name}"))).collect()
            }
        })
    }

    /// Returns the parameters and locals. One that an inner variable shadows cannot be named, so it does not expand.
    pub fn inspect_variables(&self) -> Result<Vec<InspectedValue>> {
        let mut variables = self.side.variables(self.inferior, true).unwrap_or_default();
        match self.side.variables(self.inferior, false) {
            Ok(locals) => variables.extend(locals),
            Err(error) if variables.is_empty() => return Err(error),
            Err(_) => {}
        }
        let mut all = Vec::<InspectedValue>::new();
        for variable in &variables {
            let is_repeated = all.iter().any(|known| known.name == variable.name);
            let is_unique = variables.iter().filter(|other| other.name == variable.name).count() == 1;
            let is_this_variable = |node: &InspectedValue| !is_repeated && (is_unique || node.value == variable.value);
            let leaf = || InspectedValue {
                name: variable.name.clone(),
                value: variable.value.clone(),
                ..InspectedValue::default()
            };
            all.push(self.inspect(&variable.name).ok().filter(is_this_variable).unwrap_or_else(leaf));
        }
        Ok(all)
    }
}

#[cfg(test)]
mod tests {
    use super::parenthesized;

    #[test]
    fn only_operators_that_bind_less_tightly_than_an_index_need_parentheses() {
        assert_eq!(parenthesized("tile.rows[3]"), "tile.rows[3]");
        assert_eq!(parenthesized("*rows"), "(*rows)");
        assert_eq!(parenthesized("in + 4"), "(in + 4)");
    }
}
