//! Demangles C++ names, and matches them against the names that users type.

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

const MAX_NESTING: u32 = 400;

/// Removes the prefix that separate compilation puts on the names of static symbols.
fn without_prefix(name: &str) -> &str {
    name.rfind("__Z").filter(|_| name.starts_with("__nv_static_")).map_or(name, |at| &name[at + 1..])
}

/// Whether the symbol is a static variable of some function.
pub fn is_local(mangled: &str) -> bool {
    without_prefix(mangled).starts_with("_ZZ")
}

/// Whether the symbol is a static variable of this function. Its name then begins with the function's, which is not
/// mangled for `extern "C"`.
pub fn is_local_of(mangled: &str, function: &str) -> bool {
    let function = without_prefix(function);
    let encoded = function.strip_prefix("_Z").map_or_else(|| format!("{}{function}", function.len()), String::from);
    let rest = without_prefix(mangled).strip_prefix("_ZZ").and_then(|rest| rest.strip_prefix(&encoded));
    rest.and_then(|rest| rest.strip_prefix('E'))
        .is_some_and(|name| name.starts_with(|first: char| first.is_ascii_digit()))
}

/// Returns a static variable's name as users qualify it: with its function's name, but not that function's parameters.
pub fn local_name(mangled: &str) -> String {
    let name = demangle(mangled);
    let parts = name.split_once('(').zip(name.rsplit_once("::"));
    parts.map(|((function, _), (_, own))| format!("{function}::{own}")).unwrap_or(name)
}

fn demangled(name: &str, options: DemangleOptions) -> Option<String> {
    let mangled = Some(without_prefix(name)).filter(|name| name.starts_with("_Z"))?;
    // The names of CuTe's types nest deeper than the library allows by default.
    let symbol = Symbol::new_with_options(mangled, &ParseOptions::default().recursion_limit(MAX_NESTING)).ok()?;
    symbol.demangle_with_options(&options.recursion_limit(MAX_NESTING)).ok()
}

/// Returns the qualified name, without parameters and without the namespaces that nvcc invents.
pub fn demangle(name: &str) -> String {
    let Some(text) = demangled(name, DemangleOptions::new().no_params().no_return_type()) else { return name.into() };
    let is_invented = |part: &&str| part.starts_with("_INTERNAL_") || *part == "(anonymous namespace)";
    text.split("::").filter(|part| !is_invented(part)).collect::<Vec<_>>().join("::")
}

/// Returns the demangled name with its parameter types.
pub fn signature(name: &str) -> Option<String> {
    demangled(name, DemangleOptions::new().no_return_type())
}

/// Removes blanks, and also template arguments unless `keeps_arguments` is true.
fn compact(name: &str, keeps_arguments: bool) -> String {
    let mut depth = 0;
    let kept = name.chars().filter(|&character| {
        depth += i32::from(character == '<');
        let is_kept = character != ' ' && (keeps_arguments || depth == 0);
        depth -= i32::from(character == '>');
        is_kept
    });
    kept.collect()
}

/// Whether `wanted` names `full`. It may leave out leading namespaces and template arguments.
pub fn is_named(full: &str, wanted: &str) -> bool {
    let full = compact(full, wanted.contains('<'));
    full.strip_suffix(&wanted.replace(' ', "")).is_some_and(|before| before.is_empty() || before.ends_with("::"))
}

/// Chooses among qualified names as C++ does inside `function`: the innermost enclosing namespace wins. Failing that, a
/// name that is in just one other namespace is accepted.
pub fn resolve<T>(wanted: &str, function: &str, candidates: impl Iterator<Item = (String, T)>) -> Option<T> {
    let is_absolute = wanted.starts_with("::");
    let wanted = wanted.trim_start_matches("::");
    let function = if is_absolute { "" } else { function };
    let mut matches: Vec<_> =
        candidates.filter(|(name, _)| is_named(name, wanted) && name.ends_with('>') == wanted.ends_with('>')).collect();
    let enclosing = |name: &str| {
        let namespace = name.get(..name.replace(' ', "").len().checked_sub(wanted.replace(' ', "").len())?)?;
        function.starts_with(namespace).then_some(namespace.len())
    };
    let best = matches
        .iter()
        .enumerate()
        .rev()
        .filter_map(|(index, (name, _))| Some((enclosing(name)?, index)))
        .max_by_key(|found| found.0);
    let only =
        (!is_absolute && matches.iter().all(|(name, _)| *name == matches[0].0) && !matches.is_empty()).then_some(0);
    best.map(|(_, index)| index).or(only).map(|index| matches.swap_remove(index).1)
}

/// Removes namespaces and template arguments. Two names that [`is_named`] matches have the same stem.
pub fn stem(name: &str) -> String {
    compact(name, false).rsplit("::").next().unwrap_or_default().into()
}

/// Splits a list at the commas that no bracket encloses.
pub fn split_list(list: &str) -> Vec<&str> {
    let mut depth = 0;
    let parts = list.split(|character| {
        depth += i32::from("(<[{".contains(character)) - i32::from(")>]}".contains(character));
        character == ',' && depth == 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_innermost_enclosing_namespace_wins() {
        let find = |wanted, function| {
            resolve(
                wanted,
                function,
                ["n", "a::n", "a::b::n", "c::m", "c::k", "d::k"].into_iter().map(|name| (name.into(), name)),
            )
        };
        assert_eq!(find("n", "a::b::f"), Some("a::b::n"));
        assert_eq!(find("n", "a::f"), Some("a::n"));
        assert_eq!(find("::n", "a::f"), Some("n"));
        assert_eq!(find("m", "f"), Some("c::m"));
        assert_eq!(find("k", "f"), None);
    }

    #[test]
    fn names_match_by_their_tail() {
        for wanted in ["sum", "Grid::sum", "geo::Grid::sum", "Grid<int,3>::sum<float>", "sum<float>"] {
            assert!(is_named("geo::Grid<int, 3>::sum<float>", wanted), "{wanted}");
        }
        for wanted in ["um", "Grid", "sum<int>", "other::sum"] {
            assert!(!is_named("geo::Grid<int, 3>::sum<float>", wanted), "{wanted}");
        }
    }
}
