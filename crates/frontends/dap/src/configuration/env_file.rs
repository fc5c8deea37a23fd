//! Parses the file of environment variables that a configuration's "envFile" names.
//!
//! The crates for `.env` files expand `$`, refuse spaces in an unquoted value and have no `unset`, so they would
//! misread the files that Nsight accepts.

use anyhow::{Context, Result, bail, ensure};

/// An environment variable's name, and its value. A value of `None` removes the variable.
pub type EnvironmentChange = (String, Option<String>);

/// An error gives the line's number and not its text, which may be a secret.
pub fn parse(lines: &[String]) -> Result<Vec<EnvironmentChange>> {
    let mut changes = Vec::new();
    let mut lines = lines.iter().map(String::as_str).zip(1..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        if let Some(names) = after_keyword(line, "unset") {
            changes.extend(without_comment(names).split_whitespace().map(|name| (name.into(), None)));
            continue;
        }
        let assignment = after_keyword(line, "export").unwrap_or(line).split_once('=');
        let Some((name, value)) = assignment.filter(|(name, _)| name.split_whitespace().count() == 1) else {
            bail!("line {number} is neither NAME=VALUE nor unset NAME");
        };
        let value = match value.trim_start().chars().next() {
            Some(quote @ ('"' | '\'')) => {
                let following = lines.by_ref().map(|(line, _)| line);
                quoted_value(quote, &value.trim_start()[1..], following).with_context(|| format!("line {number}"))?
            }
            _ => without_comment(value).trim().into(),
        };
        changes.push((name.trim().into(), Some(value)));
    }
    Ok(changes)
}

/// Returns the rest of a line that begins with `keyword`, unless the line assigns to a variable of that name.
fn after_keyword<'a>(line: &'a str, keyword: &str) -> Option<&'a str> {
    line.strip_prefix(keyword)
        .filter(|rest| rest.starts_with(char::is_whitespace) && !rest.trim_start().starts_with('='))
}

/// As in a shell, `#` begins a comment only after white space.
fn without_comment(text: &str) -> &str {
    let start = text.match_indices('#').map(|(at, _)| at).find(|&at| text[..at].ends_with(char::is_whitespace));
    &text[..start.unwrap_or(text.len())]
}

/// Reads a value up to its closing quote, which may be on one of the following lines.
fn quoted_value<'a>(quote: char, first: &'a str, following: impl Iterator<Item = &'a str>) -> Result<String> {
    let mut value = String::new();
    for line in [first].into_iter().chain(following) {
        let mut characters = line.chars();
        while let Some(character) = characters.next() {
            if character == quote {
                let rest = characters.as_str().trim();
                ensure!(rest.is_empty() || rest.starts_with('#'), "only a comment may follow the closing quote");
                return Ok(value);
            }
            let escaped = match (quote, character, characters.clone().next()) {
                ('"', '\\', Some('n')) => Some('\n'),
                ('"', '\\', Some(next @ ('"' | '\\'))) => Some(next),
                _ => None,
            };
            if escaped.is_some() {
                characters.next();
            }
            value.push(escaped.unwrap_or(character));
        }
        value.push('\n');
    }
    bail!("its quote is not closed")
}

#[cfg(test)]
mod tests {
    fn parse(text: &str) -> Result<Vec<super::EnvironmentChange>, String> {
        super::parse(&text.lines().map(String::from).collect::<Vec<_>>()).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn values_lose_their_quotes_and_comments() {
        let cases = [
            ("A=1 # why", "1"),
            ("export\tA = 1\t#why", "1"),
            ("A= # empty", ""),
            ("A=#fff", "#fff"),
            ("A=http://host/#top", "http://host/#top"),
            ("A=-g -G $HOME it's", "-g -G $HOME it's"),
            ("A=x=y", "x=y"),
            (r##"A="1 # kept" # dropped"##, "1 # kept"),
            (r#"A='"\n"'"#, r#""\n""#),
            (r#"A="\"a\"\n\\\d""#, "\"a\"\n\\\\d"),
            ("A=\" two\n# lines \"", " two\n# lines "),
        ];
        for (text, value) in cases {
            assert_eq!(parse(text), Ok(vec![("A".into(), Some(value.into()))]), "{text}");
        }
        assert_eq!(parse("unset A B # gone"), Ok(vec![("A".into(), None), ("B".into(), None)]));
    }

    #[test]
    fn a_bad_line_is_named_by_its_number() {
        for text in ["\nA", "\n=1", "\nA B=1", "\nA=\"1\nB=2", "\nA='1'2"] {
            assert!(parse(text).is_err_and(|error| error.starts_with("line 2")), "{text}");
        }
    }
}
