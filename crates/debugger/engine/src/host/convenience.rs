//! Keeps gdb's convenience variables and the session's in step, so that `$name` means the same on both sides.

use super::StoppedHost;
use crate::code::assignment_of;
use warpstep_symbols::{Expression, Scope, ValueReader, variable_names};

fn dollar_names(text: &str) -> impl Iterator<Item = String> {
    variable_names(text).into_iter().filter_map(|name| name.strip_prefix('$').map(String::from))
}

impl StoppedHost<'_> {
    /// Whether `$name` is one of the host's registers, or anything else that gdb defines itself.
    pub fn defines(&self, name: &str) -> bool {
        let is_listed = |all: String| all.lines().any(|line| line.starts_with(&format!("${name} = ")));
        self.console(&format!("output ${name}")).is_ok_and(|value| value != "void")
            && (name == "rank" || !self.console("show convenience").is_ok_and(is_listed))
    }

    /// Gives gdb the session's variables that an expression names.
    pub fn send_variables(&self, text: &str) {
        for name in dollar_names(text) {
            let Some(object) = self.context.code.convenience_variables.get(&name).filter(|_| !self.defines(&name))
            else {
                continue;
            };
            if self.console(&format!("set var {}", assignment_of(&name, object))).is_err() {
                // An old value would be a wrong one, so the variable becomes void.
                let _ = self.console(&format!("set var ${name} = $_warpstep_void"));
            }
        }
    }

    /// Takes back what gdb may have assigned. A value of a type that only the host knows stays with gdb.
    pub fn fetch_variables(&self, text: &str) {
        let variables = &self.context.code.convenience_variables;
        for name in dollar_names(text).filter(|name| !self.defines(name)) {
            let Some((value, ty)) =
                self.console(&format!("output ${name}")).ok().zip(self.type_of(&format!("${name}"), true).ok())
            else {
                continue;
            };
            let number =
                value.strip_prefix(&format!("({ty}) ")).unwrap_or(&value).split(' ').next().unwrap_or_default();
            match Expression::parse(&format!("({ty}) {number}"), &Scope::empty())
                .and_then(|parsed| parsed.evaluate(ValueReader::Nothing))
            {
                Ok(object) => variables.set(&name, object),
                Err(_) if value == "void" => {}
                Err(_) => variables.remove(&name),
            }
        }
    }
}
