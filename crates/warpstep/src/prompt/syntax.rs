//! The small pieces of syntax that commands share.

use anyhow::{Context, Result, anyhow, bail};
use std::str::FromStr;
use warpstep_engine::data::{Location, Pc};

/// A command's name ends at the first character that cannot be in one, so `p/x` and `x/4w` work.
pub fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    let end =
        text.find(|character: char| !(character.is_alphanumeric() || "_-".contains(character))).unwrap_or(text.len());
    let (word, rest) = text.split_at(if end == 0 { text.find(' ').unwrap_or(text.len()) } else { end });
    (word, rest.trim())
}

/// The choice that `word` is, or is the beginning of.
pub fn choose<'a>(word: &str, choices: &[&'a str], what: &str) -> Result<&'a str> {
    let matches: Vec<_> =
        choices.iter().copied().filter(|choice| !word.is_empty() && choice.starts_with(word)).collect();
    match matches[..] {
        _ if let Some(exact) = matches.iter().find(|&&choice| choice == word) => Ok(exact),
        [only] => Ok(only),
        [] if word.is_empty() => bail!("Give one {what}: {}.", choices.join(", ")),
        [] => bail!("Undefined {what}: \"{word}\". Choose from: {}.", choices.join(", ")),
        _ => bail!("Ambiguous {what} \"{word}\": {}.", matches.join(", ")),
    }
}

pub fn number<T: FromStr>(text: &str) -> Result<T> {
    text.trim().parse().map_err(|_| anyhow!("Expected a number in range, not \"{}\".", text.trim()))
}

pub fn number_or<T: FromStr>(text: &str, default: T) -> Result<T> {
    if text.is_empty() { Ok(default) } else { number(text) }
}

/// Those of `known` that a list such as `1 3-5` names; all for an empty list.
pub fn numbers(text: &str, known: impl Iterator<Item = u32>, what: &str) -> Result<Vec<u32>> {
    let (known, mut named): (Vec<u32>, _) = (known.collect(), Vec::new());
    for word in text.split_whitespace() {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let range = number(first)?..=number(last)?;
        let before = named.len();
        named.extend(known.iter().filter(|&number| range.contains(number)));
        if named.len() == before {
            bail!("No {what} number {word}.");
        }
    }
    named.sort();
    named.dedup();
    Ok(if text.is_empty() { known } else { named })
}

pub fn unquote(text: &str) -> &str {
    ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote)).unwrap_or(text)
}

/// `address` evaluates what follows a `*`.
pub fn location(text: &str, address: impl Fn(&str) -> Result<u64>) -> Result<Location> {
    let text = unquote(text.trim());
    let file_and_rest = text.rsplit_once(':').filter(|(file, _)| !file.ends_with(':'));
    let is_digits = |text: &str| text.starts_with(|first: char| first.is_ascii_digit());
    Ok(match file_and_rest {
        _ if text.is_empty() => Location::Here,
        _ if let Some(expression) = text.strip_prefix('*') => Location::Address(Pc(address(expression)?)),
        Some((file, line)) if is_digits(line.trim()) => {
            Location::Line { file: Some(unquote(file).into()), number: number(line)? }
        }
        Some((_, "")) => bail!("A line number must follow the colon."),
        Some((_, function)) => Location::Function(function.trim().into()),
        None if is_digits(text) => Location::Line { file: None, number: number(text)? },
        None if text.starts_with(['+', '-']) => bail!("Relative lines are not supported; give the line's number."),
        None => Location::Function(text.into()),
    })
}

/// Splits `/FMT REST`.
pub fn slash_format(text: &str) -> (&str, &str) {
    text.strip_prefix('/').map_or(("", text), |after| {
        let (format, rest) =
            after.split_at(after.find(|character: char| !character.is_ascii_alphanumeric()).unwrap_or(after.len()));
        (format, rest.trim())
    })
}

pub fn format_letter(format: &str) -> Result<Option<char>> {
    (!format.is_empty())
        .then(|| format.parse())
        .transpose()
        .map_err(|_| anyhow!("A format here is one letter, such as /x."))
}

/// Resolves C escapes, up to the first unescaped `end`. Returns what follows it, if there was one.
pub fn unescape(text: &str, end: Option<char>) -> (String, Option<&str>) {
    let mut plain = String::new();
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        plain.push(match character {
            _ if Some(character) == end => return (plain, Some(characters.as_str())),
            '\\' => match characters.next().unwrap_or('\\') {
                'n' => '\n',
                't' => '\t',
                other => other,
            },
            _ => character,
        });
    }
    (plain, None)
}

/// Splits `"FORMAT", VALUES`.
pub fn format_and_values(text: &str) -> Result<(String, String)> {
    let (format, rest) =
        unescape(text.trim().strip_prefix('"').context("Expected a format string in double quotes.")?, Some('"'));
    let rest = rest.context("The format string has no closing quote.")?.trim();
    let values = if rest.is_empty() {
        rest
    } else {
        rest.strip_prefix(',').context("Expected a comma after the format string.")?
    };
    Ok((format, values.trim().into()))
}
