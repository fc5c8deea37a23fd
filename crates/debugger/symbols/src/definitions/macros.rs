//! Expands the user's macros in an expression.

use super::outline::{Macro, is_name_character, leading_name};
use crate::template_name::bracketed;

const MAX_DEPTH: usize = 16;
const MAX_LENGTH: usize = 1 << 16;

/// Splits a macro's arguments. Only parentheses protect a comma.
fn split_arguments(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let parts = list.split(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    });
    parts.filter(|_| !list.trim().is_empty()).collect()
}

/// Copies a text. At each name, `replace` may give other text, and what is left after the part that it replaces.
fn replace_names<'a>(
    mut rest: &'a str,
    mut replace: impl FnMut(&'a str, &'a str) -> Option<(String, &'a str)>,
) -> String {
    let mut result = String::new();
    while let Some(start) = rest.find(is_name_character).filter(|_| result.len() < MAX_LENGTH) {
        result += &rest[..start];
        let (name, after) = leading_name(&rest[start..]);
        let replaced = (!result.ends_with(['$', '%', '\''])).then(|| replace(name, after)).flatten();
        let (text, after) = replaced.map_or((name.into(), after), |(text, after)| (format!(" {text} "), after));
        result += &text;
        rest = after;
    }
    result + rest
}

/// `active` has the macros that are being expanded, which stay as they are.
pub fn expand(text: &str, find: &dyn Fn(&str) -> Option<Macro>, active: &[&str]) -> String {
    replace_names(text, |name, after| {
        let Macro { parameters, body, .. } =
            find(name).filter(|_| active.len() < MAX_DEPTH && !active.contains(&name))?;
        let (body, after) = match parameters {
            None => (body, after),
            Some(parameters) => {
                let (list, after) = bracketed(after.trim_start()).filter(|_| after.trim_start().starts_with('('))?;
                let arguments = Some(split_arguments(list)).filter(|arguments| arguments.len() == parameters.len())?;
                let argument =
                    |name| Some(expand(arguments[parameters.iter().position(|own| own == name)?], find, active));
                (replace_names(&body, |name, after| Some((argument(name)?, after))), after)
            }
        };
        Some((expand(&body, find, &[active, &[name]].concat()), after))
    })
}
