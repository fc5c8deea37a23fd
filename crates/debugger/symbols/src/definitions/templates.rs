//! Pairs the names of a template's parameters, which only the source has, with the arguments in a mangled name.

use super::outline::{is_name_character, occurrences};
use crate::names::split_list;
use crate::template_name::{TemplateName, bracketed};

pub struct TemplateArgument {
    pub name: String,
    /// The declared type of a parameter that is a value.
    pub value_type: Option<String>,
    pub text: String,
}

/// Splits a heading into the parameter lists of its `template <...>` headers, and the declaration after them.
pub fn split_headers(heading: &str) -> (Vec<&str>, &str) {
    let mut lists = Vec::new();
    let mut rest = heading;
    while let Some((list, after)) =
        occurrences(rest, "template").next().and_then(|(_, after)| bracketed(after.trim_start()))
    {
        lists.push(list);
        rest = after;
    }
    (lists, rest)
}

/// Finds the argument that stands where a pattern, such as `tuple<T, 2>`, has a parameter's name.
fn matched<'a>(name: &str, patterns: &[&str], arguments: &[&'a str]) -> Option<&'a str> {
    let mut pairs = patterns.iter().take_while(|pattern| !pattern.ends_with("...")).zip(arguments);
    pairs.find_map(|(&pattern, &argument)| match TemplateName::of(pattern).arguments {
        _ if pattern == name => Some(argument),
        inner if inner.is_empty() => None,
        inner => matched(name, &inner, &TemplateName::of(argument).arguments),
    })
}

/// Returns the arguments of the templates that a heading declares. It takes their parts off the end of `path`, which is
/// the qualified name of something within the heading's block.
pub fn bind(heading: &str, path: &mut Vec<TemplateName<'_>>) -> Vec<TemplateArgument> {
    let (lists, declaration) = split_headers(heading);
    let mut bound = Vec::new();
    for list in lists.into_iter().rev() {
        let is_declared = |part: &TemplateName<'_>| {
            !part.arguments.is_empty() && occurrences(declaration, part.stem).next().is_some()
        };
        let Some(position) = path.iter().rposition(is_declared) else { break };
        let part = path.split_off(position).swap_remove(0);
        let after_name = || occurrences(declaration, part.stem).map(|(_, after)| after.trim_start());
        // A partial specialisation, or a class before `::`, has a pattern after its name.
        let is_function = after_name().any(|after| after.starts_with('('));
        let pattern = after_name().next().filter(|after| !is_function && after.starts_with('<')).and_then(bracketed);
        let declarations: Vec<_> = split_list(list)
            .into_iter()
            .map(|parameter| parameter.split('=').next().unwrap_or_default().trim())
            .collect();
        let declared = declarations.iter().take_while(|parameter| pattern.is_some() || !parameter.contains("..."));
        for (index, parameter) in declared.enumerate() {
            let (kind, name) = parameter.split_at(parameter.trim_end_matches(is_name_character).len());
            let text = match pattern {
                Some((pattern, _)) => matched(name, &split_list(pattern), &part.arguments),
                None => part.arguments.get(index).copied(),
            };
            let kind = kind.trim();
            let value_type = (!["class", "typename"].contains(&kind)).then(|| kind.into());
            bound.extend(text.filter(|_| !kind.is_empty()).map(|text| TemplateArgument {
                name: name.into(),
                value_type,
                text: text.into(),
            }));
        }
    }
    bound
}

#[cfg(test)]
#[test]
fn parameters_get_their_arguments_by_position_or_by_pattern() {
    let bound = |heading, name| {
        let all = bind(heading, &mut TemplateName::path(name));
        all.iter().map(|argument| format!("{}={}", argument.name, argument.text)).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(bound("template <class T, int K = 4> void f(T *p)", "f<float, 2>"), "T=float K=2");
    assert_eq!(bound("template <class T, class... R> void f(T, R...)", "f<int, char, long>"), "T=int");
    assert_eq!(bound("template <int N, class T> struct B<A<T>, N> : C", "B<A<int>, 3>::get"), "N=3 T=int");
    assert_eq!(bound("template <class T> template <int N> T B<T>::get()", "B<int>::get<3>"), "N=3 T=int");
}
