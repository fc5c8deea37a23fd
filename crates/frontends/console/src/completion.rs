//! Completes the last word of a command line.

use crate::commands::{self, Completion};
use crate::syntax;
use warpstep_protocol::Debugger;

const BUILT_IN_VARIABLES: [&str; 4] = ["threadIdx", "blockIdx", "blockDim", "gridDim"];

/// The program's names at one stop. They are fetched beforehand, since a line editor cannot borrow the session.
#[derive(Default)]
pub struct Completer {
    locations: Vec<String>,
    variables: Vec<String>,
}

impl Completer {
    pub fn new(session: &dyn Debugger) -> Completer {
        Completer { locations: session.location_names(), variables: session.variable_names() }
    }

    /// Returns the byte at which the last word of `typed` begins, and the words that it may become.
    pub fn complete(&self, typed: &str) -> (usize, Vec<String>) {
        let (name, arguments) = syntax::first_word(typed);
        let completion = commands::find(name).map_or(Completion::Expression, |command| command.completion);
        let wants_location = matches!(completion, Completion::Location) && !arguments.contains(" if");
        let before = typed.trim_end_matches(|character: char| {
            character.is_alphanumeric()
                || "_:".contains(character)
                || (arguments.is_empty() && character == '-')
                || (wants_location && character == '.')
        });
        let mut candidates = match (before.split_whitespace().count(), completion) {
            (0, _) => commands::names(),
            (position, Completion::Keywords(keywords)) if let Some(keywords) = keywords(position, arguments) => {
                keywords
            }
            _ if wants_location => self.locations.iter().map(String::as_str).collect(),
            _ => self.variables.iter().map(String::as_str).chain(BUILT_IN_VARIABLES).collect(),
        };
        candidates.retain(|candidate| candidate.starts_with(&typed[before.len()..]));
        candidates.sort();
        candidates.dedup();
        (before.len(), candidates.into_iter().map(String::from).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(typed: &str, start: usize, words: &[&str]) {
        let completer = Completer {
            locations: vec!["sum.cu".into(), "saxpy".into()],
            variables: vec!["sum".into(), "tile".into()],
        };
        assert_eq!(completer.complete(typed), (start, words.iter().map(|word| word.to_string()).collect()));
    }

    #[test]
    fn the_first_word_is_a_command() {
        check("reverse-n", 0, &["reverse-next", "reverse-nexti"]);
        check("help wh", 5, &["whatis", "while", "why"]);
    }

    #[test]
    fn a_breakpoint_takes_a_location_and_then_an_expression() {
        check("b s", 2, &["saxpy", "sum.cu"]);
        check("b sum.", 2, &["sum.cu"]);
        check("b saxpy if s", 11, &["sum"]);
        check("print 1+t", 8, &["threadIdx", "tile"]);
    }

    #[test]
    fn keywords_depend_on_their_position() {
        check("info c", 5, &["cuda"]);
        check("info cuda w", 10, &["warps"]);
        check("info cuda warps s", 16, &["sm"]);
        check("set cuda ca", 9, &["capture"]);
        check("set var s", 8, &["sum"]);
    }
}
