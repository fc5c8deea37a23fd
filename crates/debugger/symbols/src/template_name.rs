//! Takes apart the text of a C++ name, such as `ns::Grid<int, 3>::sum<float>`.

use crate::names::split_list;

/// The operators that hold a bracket. Longer ones come first.
const BRACKET_OPERATORS: &[&str] = &["<=>", "<<=", ">>=", "->*", "<<", ">>", "<=", ">=", "->", "()", "[]", "<", ">"];

/// One part of a qualified name.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TemplateName<'a> {
    pub stem: &'a str,
    pub arguments: Vec<&'a str>,
}

/// The length of `operator` and its symbol, if the text begins with those and the symbol holds a bracket.
fn operator_length(text: &str) -> usize {
    let symbol = text
        .strip_prefix("operator")
        .and_then(|rest| BRACKET_OPERATORS.iter().find(|symbol| rest.starts_with(**symbol)));
    symbol.map_or(0, |symbol| "operator".len() + symbol.len())
}

/// Returns what the bracket at the start of the text encloses, and what follows its partner.
pub fn bracketed(text: &str) -> Option<(&str, &str)> {
    let (open, close) = [('<', '>'), ('(', ')')].into_iter().find(|&(open, _)| text.starts_with(open))?;
    let mut depth = 0;
    let end = text.find(|character| {
        depth += i32::from(character == open) - i32::from(character == close);
        depth == 0
    })?;
    Some((&text[1..end], &text[end + 1..]))
}

impl<'a> TemplateName<'a> {
    /// Returns the parts between the outermost `::`.
    pub fn path(name: &'a str) -> Vec<TemplateName<'a>> {
        let mut parts = Vec::new();
        let mut rest = name.trim().trim_start_matches("::");
        while !rest.is_empty() {
            let skipped = operator_length(rest);
            // The type of a conversion operator may be qualified itself.
            let is_conversion = rest.starts_with("operator ");
            let mut depth = 0;
            let end = rest.char_indices().skip(skipped).find(|&(at, character)| {
                depth += i32::from("<({".contains(character)) - i32::from(">)}".contains(character));
                depth == 0 && !is_conversion && rest[at..].starts_with("::")
            });
            let (part, after) = end.map_or((rest, ""), |(at, _)| (&rest[..at], &rest[at + 2..]));
            let part = part.strip_suffix(" const").filter(|_| !is_conversion).unwrap_or(part);
            let stem_end = part[skipped..].find(['<', '(']).filter(|_| !is_conversion && !part.starts_with('{'));
            let (stem, list) = part.split_at(stem_end.map_or(part.len(), |at| skipped + at));
            let arguments = bracketed(list).filter(|_| list.starts_with('<')).map(|(inside, _)| split_list(inside));
            parts.push(TemplateName { stem: stem.trim(), arguments: arguments.unwrap_or_default() });
            rest = after;
        }
        parts
    }

    /// Returns the last part.
    pub fn of(name: &'a str) -> TemplateName<'a> {
        TemplateName::path(name).pop().unwrap_or(TemplateName { stem: "", arguments: Vec::new() })
    }
}

/// Reads an argument that is a number, as compilers and demanglers write it: `3`, `3UL`, `(unsigned long)3` or `true`.
pub fn integer_argument(text: &str) -> Option<i128> {
    let text = text.trim();
    let digits = bracketed(text).filter(|(_, after)| !after.is_empty()).map_or(text, |(_, after)| after);
    match digits.trim_matches(['(', ')']).trim_end_matches(['u', 'l', 'U', 'L']) {
        "true" => Some(1),
        "false" => Some(0),
        digits => digits.parse().ok(),
    }
}

/// Whether two spellings stand for the same argument. Namespaces do not count, since nvcc leaves them out.
pub fn is_same_argument(one: &str, other: &str) -> bool {
    if let Some(value) = integer_argument(one) {
        return integer_argument(other) == Some(value);
    }
    let pointers = |text: &str| text.rsplit('>').next().unwrap_or_default().matches(['*', '&']).count();
    let words = |stem: &'_ str| {
        let mut words: Vec<_> = stem.split([' ', '*', '&']).filter(|word| !word.is_empty()).map(String::from).collect();
        words.sort();
        words
    };
    let [first, second] = [one, other].map(TemplateName::of);
    pointers(one) == pointers(other)
        && words(first.stem) == words(second.stem)
        && are_same_arguments(&first.arguments, &second.arguments)
}

pub fn are_same_arguments(one: &[impl AsRef<str>], other: &[&str]) -> bool {
    one.len() == other.len() && one.iter().zip(other).all(|(one, other)| is_same_argument(one.as_ref(), other))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brackets_of_operators_and_parameters_do_not_split_a_name() {
        let stems = |name| TemplateName::path(name).iter().map(|part| part.stem).collect::<Vec<_>>();
        assert_eq!(stems("a::B<c::d, 2>::operator<"), ["a", "B", "operator<"]);
        assert_eq!(stems("k<2>(a::b*)::{lambda(c::d)#1}::operator()"), ["k", "{lambda(c::d)#1}", "operator()"]);
        assert_eq!(stems("A::operator b::C<int>"), ["A", "operator b::C<int>"]);
        assert_eq!(TemplateName::of("operator<< <a<b, c>, 3>").arguments, ["a<b, c>", "3"]);
    }

    #[test]
    fn arguments_are_compared_by_their_meaning() {
        assert!(is_same_argument("a::B<(unsigned long)3, float const*>", "B<3UL,const float *>"));
        assert!(!is_same_argument("B<3>", "B<4>") && !is_same_argument("B<3>*", "B<3>"));
    }
}
