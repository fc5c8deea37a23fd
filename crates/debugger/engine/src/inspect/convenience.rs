//! Assigns and lists the user's own variables, such as `$total`. They are no part of the program, so they can change
//! in the past and in a core dump too.

use super::Inspector;
use crate::error::{Result, refuse, to_error};
use regex_lite::Regex;
use std::sync::LazyLock;
use warpstep_protocol::NamedValue;
use warpstep_symbols::format_value;

/// Matches `$NAME OPERATOR= VALUE`.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^\s*\$([A-Za-z_]\w*)\s*([-+*/%&|^]|<<|>>|)=([^=].*)$").expect("the pattern is valid")
});

impl Inspector<'_> {
    /// If the text assigns to such a variable, does that and returns the variable's name, with its `$`.
    pub fn assign_convenience_variable(&self, text: &str) -> Result<Option<String>> {
        let Some((_, [name, operator, value])) = ASSIGNMENT.captures(text).map(|found| found.extract()) else {
            return Ok(None);
        };
        let (scope, reader) = self.context();
        if scope.is_register(name) {
            return Ok(None);
        }
        let value = if operator.is_empty() { value.into() } else { format!("${name} {operator} ({value})") };
        let object = self.operand(&value)?;
        let Some(copy) = reader.snapshot(&object) else {
            let shown = format_value(Ok(object), self.format(None)?, reader).map_err(to_error)?;
            return refuse(format!("${name} cannot keep {shown}. Give it a number or a pointer."));
        };
        self.inferior.code.convenience_variables.set(name, copy);
        Ok(Some(format!("${name}")))
    }

    pub fn convenience_variables(&self) -> Result<Vec<NamedValue>> {
        let show = |(name, object)| {
            Ok(NamedValue {
                name,
                value: format_value(Ok(object), self.format(None)?, self.reader()).map_err(to_error)?,
            })
        };
        self.inferior.code.convenience_variables.all().into_iter().map(show).collect()
    }
}
