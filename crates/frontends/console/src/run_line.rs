//! Parses what follows `run` or `set args`: the program's arguments and redirections, quoted as in a shell.

use crate::syntax::Quoting;
use anyhow::{Context, Result, bail};
use warpstep_protocol::Redirection;

/// The longer operators come first.
const OPERATORS: [&str; 10] = ["2>&1", "2>>", "&>>", "1>>", "2>", "&>", "1>", ">>", ">", "<"];

/// Takes one word from the start of the text. It ends at an unquoted space or operator.
fn take_word(text: &mut &str) -> Result<String> {
    let mut quoting = Quoting::of_shell();
    let end = text.find(|next: char| quoting.is_bare(next) && (next.is_whitespace() || "<>|".contains(next)));
    let (word, rest) = text.split_at(end.unwrap_or(text.len()));
    *text = rest.trim_start();
    let mut words = shlex::split(word).context("A quote in the arguments is not closed.")?;
    match words.pop() {
        Some(word) => Ok(word),
        None if word.starts_with('#') => Ok(word.into()),
        None if rest.starts_with('|') => {
            bail!("A pipe is not supported here; redirect to a file, or quote the character.")
        }
        None => bail!("A file's name must follow < or >."),
    }
}

pub fn parse(text: &str) -> Result<(Vec<String>, Vec<Redirection>)> {
    let (mut arguments, mut redirections) = (Vec::new(), Vec::new());
    let mut text = text.trim();
    while !text.is_empty() {
        let Some(operator) = OPERATORS.into_iter().find(|operator| text.starts_with(operator)) else {
            arguments.push(take_word(&mut text)?);
            continue;
        };
        text = text[operator.len()..].trim_start();
        redirections.push(match operator {
            "2>&1" => Redirection::ErrorsToOutput,
            _ if text.starts_with('&') => bail!("Of the redirections between streams, only 2>&1 is supported."),
            "<" => Redirection::Input(take_word(&mut text)?),
            _ => Redirection::Output {
                path: take_word(&mut text)?,
                is_for_errors: operator.starts_with('2'),
                appends: operator.ends_with(">>"),
            },
        });
        redirections.extend(operator.starts_with('&').then_some(Redirection::ErrorsToOutput));
    }
    Ok((arguments, redirections))
}

#[cfg(test)]
#[test]
fn arguments_and_redirections_are_read_as_in_a_shell() {
    let output = |path: &str, is_for_errors, appends| Redirection::Output { path: path.into(), is_for_errors, appends };
    let (arguments, redirections) = parse("a 'b c' '>' 12<in >>\"o t\" 2> err x 2>&1").unwrap();
    assert_eq!(arguments, ["a", "b c", ">", "12", "x"]);
    let input = Redirection::Input("in".into());
    assert_eq!(
        redirections,
        [input, output("o t", false, true), output("err", true, false), Redirection::ErrorsToOutput]
    );
    assert_eq!(parse("&>all").unwrap().1, [output("all", false, false), Redirection::ErrorsToOutput]);
    for text in ["a >", "'a", "a | less", ">&2", "<< end"] {
        assert!(parse(text).is_err(), "{text}");
    }
}
