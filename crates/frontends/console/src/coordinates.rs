//! Parses the coordinates of `cuda` and `info cuda`, such as `block (1,2) thread 3`.

use crate::syntax;
use anyhow::{Context, Result, bail, ensure};
use warpstep_protocol::{Focus, ShaderPlace, ThreadFilter};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Coordinate {
    Kernel,
    Grid,
    Block,
    Thread,
    Device,
    Sm,
    Warp,
    Lane,
    /// A listing can also pick the threads that are at a breakpoint.
    Breakpoint,
}

/// The coordinates that `info cuda` takes.
pub const OF_LISTING: &[(&str, Coordinate)] = &[
    ("kernel", Coordinate::Kernel),
    ("grid", Coordinate::Grid),
    ("block", Coordinate::Block),
    ("thread", Coordinate::Thread),
    ("device", Coordinate::Device),
    ("sm", Coordinate::Sm),
    ("warp", Coordinate::Warp),
    ("lane", Coordinate::Lane),
    ("breakpoint", Coordinate::Breakpoint),
];
/// The coordinates that `cuda` takes: all but `breakpoint`.
pub const OF_FOCUS: &[(&str, Coordinate)] = OF_LISTING.split_last().unwrap().1;

/// These values leave a coordinate open.
const WILDCARDS: [&str; 2] = ["all", "any"];
/// This value stands for that of the focus.
const CURRENT: &str = "current";

/// A coordinate as the user gave it.
pub struct Term {
    /// The full name, even if the user abbreviated it.
    pub name: &'static str,
    pub coordinate: Coordinate,
    /// The value without spaces or parentheses. It is empty if none was given.
    pub value: String,
}

impl Coordinate {
    pub fn value_in(self, Focus { launch, thread, lane, .. }: &Focus) -> String {
        match self {
            Coordinate::Kernel => launch.number.to_string(),
            Coordinate::Grid => launch.grid_id.to_string(),
            Coordinate::Block => thread.block.to_string(),
            Coordinate::Thread => thread.thread.to_string(),
            Coordinate::Device => launch.device.to_string(),
            Coordinate::Sm => lane.warp.sm.to_string(),
            Coordinate::Warp => lane.warp.slot.to_string(),
            Coordinate::Lane | Coordinate::Breakpoint => lane.index.to_string(),
        }
    }
}

/// Splits the text into terms, each of which must name one of `allowed`.
pub fn split(text: &str, allowed: &[(&'static str, Coordinate)]) -> Result<Vec<Term>> {
    let mut terms = Vec::<Term>::new();
    for word in text.replace(['(', ')'], " ").split_whitespace() {
        let is_value = !word.starts_with(char::is_alphabetic) || WILDCARDS.contains(&word) || word == CURRENT;
        match terms.last_mut() {
            Some(Term { value, .. })
                if is_value && (value.is_empty() || value.ends_with(',') || word.starts_with(',')) =>
            {
                *value += word;
            }
            _ => {
                // In a listing, `b` would otherwise be ambiguous with `breakpoint`.
                let word = if word == "b" { "block" } else { word };
                let &(name, coordinate) = syntax::choose_entry(word, allowed, "coordinate")?;
                terms.push(Term { name, coordinate, value: String::new() });
            }
        }
    }
    Ok(terms)
}

/// Parses `pixel X,Y` and the like. It returns `None` for a text that begins otherwise.
pub fn shader_place(text: &str) -> Result<Option<ShaderPlace>> {
    let mut words = text.split([' ', '\t', ',', '(', ')']).filter(|word| !word.is_empty());
    let Some(name @ ("invocation" | "vertex" | "pixel")) = words.next() else { return Ok(None) };
    let numbers: Vec<u32> = words.map(syntax::number).collect::<Result<_>>()?;
    Ok(Some(match (name, &numbers[..]) {
        ("invocation", [_] | [_, _] | [_, _, _]) => {
            ShaderPlace::Invocation(std::array::from_fn(|axis| numbers.get(axis).copied().unwrap_or(0)))
        }
        ("vertex", &[index]) => ShaderPlace::Vertex(index),
        ("pixel", &[x, y]) => ShaderPlace::Pixel([x, y]),
        _ => bail!("Give `invocation X,Y,Z`, `vertex N` or `pixel X,Y`."),
    }))
}

/// The filter that the terms describe. `focus` is called only for the value `current`.
pub fn filter(terms: &[Term], focus: impl Fn() -> warpstep_protocol::Result<Focus>) -> Result<ThreadFilter> {
    let mut filter = ThreadFilter::default();
    for &Term { name, coordinate, ref value } in terms {
        let value = if value == CURRENT { coordinate.value_in(&focus()?) } else { value.clone() };
        let parse = |part: &str| (!WILDCARDS.contains(&part)).then(|| syntax::number::<u32>(part)).transpose();
        let parts: Vec<_> =
            value.trim_matches(['(', ')']).split(',').map(parse).collect::<Result<_>>().context(name)?;
        let dimensions = if matches!(coordinate, Coordinate::Block | Coordinate::Thread) { 3 } else { 1 };
        ensure!(parts.len() <= dimensions, "Too many numbers for {name}.");
        let wanted = &mut filter.coordinates;
        match coordinate {
            Coordinate::Block => wanted.block[..parts.len()].copy_from_slice(&parts),
            Coordinate::Thread => wanted.thread[..parts.len()].copy_from_slice(&parts),
            Coordinate::Kernel => wanted.kernel = parts[0].map(u64::from),
            Coordinate::Grid => wanted.grid = parts[0].map(u64::from),
            Coordinate::Device => wanted.device = parts[0],
            Coordinate::Sm => wanted.sm = parts[0],
            Coordinate::Warp => wanted.warp = parts[0],
            Coordinate::Lane => wanted.lane = parts[0],
            Coordinate::Breakpoint => filter.breakpoint = Some(parts[0]),
        }
    }
    Ok(filter)
}

#[cfg(test)]
mod tests {
    use super::*;
    use warpstep_protocol::{Coordinates, Error};

    fn parse(text: &str) -> Result<ThreadFilter, String> {
        let filter = split(text, OF_LISTING).and_then(|terms| filter(&terms, || Err(Error("No focus.".into()))));
        filter.map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_triple_may_be_short_spaced_or_partly_open() {
        let coordinates = Coordinates {
            block: [Some(1), Some(2), None],
            thread: [Some(3), None, Some(4)],
            lane: Some(5),
            ..Coordinates::default()
        };
        assert_eq!(parse("b ( 1 , 2 ) th 3,any, 4 l 5"), Ok(ThreadFilter { coordinates, breakpoint: None }));
    }

    #[test]
    fn only_a_listing_takes_a_breakpoint() {
        assert_eq!(parse("breakpoint 2").unwrap().breakpoint, Some(Some(2)));
        assert_eq!(parse("breakpoint all").unwrap().breakpoint, Some(None));
        assert!(split("breakpoint 2", OF_FOCUS).is_err());
    }

    #[test]
    fn an_error_names_the_coordinate() {
        assert_eq!(parse("lane 1,2").unwrap_err(), "Too many numbers for lane.");
        assert_eq!(parse("block 1,2,3,4").unwrap_err(), "Too many numbers for block.");
        assert_eq!(parse("w -1").unwrap_err(), "warp: Expected a number in range, not \"-1\".");
        assert_eq!(parse("sm current").unwrap_err(), "No focus.");
    }
}
