//! Shortens the names of templates, which can run to thousands of characters.

/// A name of up to this many bytes is shown whole.
const MAX_WHOLE: usize = 72;

/// Replaces the template arguments that are nested more than `kept` deep by `...`.
fn cut(name: &str, kept: usize) -> String {
    let mut short = String::new();
    let mut depth = 0;
    for (at, character) in name.char_indices() {
        let is_operator =
            "<>".contains(character) && name[..at].trim_end_matches(['<', '>', '-', '=']).ends_with("operator");
        depth -= usize::from(character == '>' && !is_operator && depth > 0);
        if depth <= kept {
            short.push(character);
        }
        if character == '<' && !is_operator {
            short += if depth == kept { "..." } else { "" };
            depth += 1;
        }
    }
    short
}

/// Returns a name with as many levels of its template arguments as fit on a line.
pub fn brief_name(name: &str) -> String {
    let mut levels = [usize::MAX, 2, 1].into_iter().map(|kept| cut(name, kept));
    levels.find(|short| short.len() <= MAX_WHOLE).unwrap_or_else(|| cut(name, 0))
}

#[cfg(test)]
#[test]
fn only_long_names_lose_their_arguments() {
    let long = "cute::tuple<cute::C<128>, cute::C<64>, cute::C<32>, cute::C<16>, cute::C<8>, cute::C<4> >";
    assert_eq!(brief_name("blend<int, 2>"), "blend<int, 2>");
    assert_eq!(brief_name(&format!("gemm<{long}, float>")), "gemm<cute::tuple<...>, float>");
    assert_eq!(brief_name(&format!("Box<{long}>::operator<<")), "Box<cute::tuple<...>>::operator<<");
    assert_eq!(brief_name(&format!("gemm<{}>", [long; 9].join(", "))), "gemm<...>");
}
