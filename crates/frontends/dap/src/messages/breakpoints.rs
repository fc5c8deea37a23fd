//! The arguments of the requests that set breakpoints and exception filters.

use super::memory::MemoryReference;
use super::requests::source_path;
use crate::json::read_object;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use warpstep_protocol::HitCondition;

/// The breakpoints that one request replaces as a whole.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum BreakpointGroup {
    /// The line breakpoints of the file with this path.
    Lines(String),
    Data,
    Functions,
    Instructions,
}

pub struct SetBreakpointsArguments {
    pub group: BreakpointGroup,
    /// A malformed breakpoint has its error here, and does not keep the others from being set.
    pub breakpoints: Vec<Result<RequestedBreakpoint, String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RequestedBreakpoint {
    pub location: RequestedLocation,
    pub condition: Option<String>,
    pub hit_condition: Option<HitCondition>,
    /// The log message, as a C format string and its comma-separated expressions.
    pub log: Option<(String, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RequestedLocation {
    /// The line's number is as the editor counts, and its file is that of the group.
    Line(u32),
    Function(String),
    Instruction(u64),
    Data {
        expression: String,
        access: DataAccess,
    },
}

/// Which accesses hit a data breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DataAccess {
    Write,
    Read,
    #[serde(other)]
    ReadWrite,
}

#[derive(Deserialize)]
pub struct ExceptionBreakpointsArguments {
    pub filters: Option<Vec<ExceptionFilter>>,
}

/// A kind of problem at which the user can choose to stop.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ExceptionFilter {
    Frames,
    Faults,
    #[serde(rename = "api")]
    FailedCalls,
    Findings,
    #[serde(other)]
    Unknown,
}

/// The list is read one entry at a time, so that each breakpoint can fail by itself.
#[derive(Deserialize)]
struct BreakpointList {
    breakpoints: Option<Vec<Value>>,
    /// Older editors give only the lines.
    lines: Option<Vec<u32>>,
}

impl SetBreakpointsArguments {
    pub fn parse_lines(arguments: &Value) -> Result<SetBreakpointsArguments> {
        #[derive(Deserialize)]
        struct Keys {
            line: u32,
        }
        let group = BreakpointGroup::Lines(source_path(arguments)?);
        Self::parse(group, arguments, |entry| Ok(RequestedLocation::Line(read_object::<Keys>(entry)?.line)))
    }

    pub fn parse_functions(arguments: &Value) -> Result<SetBreakpointsArguments> {
        #[derive(Deserialize)]
        struct Keys {
            name: String,
        }
        Self::parse(BreakpointGroup::Functions, arguments, |entry| {
            Ok(RequestedLocation::Function(read_object::<Keys>(entry)?.name))
        })
    }

    pub fn parse_instructions(arguments: &Value) -> Result<SetBreakpointsArguments> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Keys {
            instruction_reference: String,
            offset: Option<i64>,
        }
        Self::parse(BreakpointGroup::Instructions, arguments, |entry| {
            let keys: Keys = read_object(entry)?;
            Ok(RequestedLocation::Instruction(
                MemoryReference::new(&keys.instruction_reference, keys.offset)?.address(),
            ))
        })
    }

    pub fn parse_data(arguments: &Value) -> Result<SetBreakpointsArguments> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Keys {
            access_type: Option<DataAccess>,
            data_id: String,
        }
        Self::parse(BreakpointGroup::Data, arguments, |entry| {
            let keys: Keys = read_object(entry)?;
            Ok(RequestedLocation::Data {
                expression: keys.data_id,
                access: keys.access_type.unwrap_or(DataAccess::Write),
            })
        })
    }

    fn parse(
        group: BreakpointGroup,
        arguments: &Value,
        parse_location: fn(&Value) -> Result<RequestedLocation>,
    ) -> Result<SetBreakpointsArguments> {
        let list: BreakpointList = read_object(arguments)?;
        let parse_entry = |entry| RequestedBreakpoint::parse(parse_location(entry)?, entry);
        let at_line = |line| RequestedBreakpoint::parse(RequestedLocation::Line(line), &Value::Null);
        let parsed: Vec<_> = match (&list.breakpoints, &group) {
            (Some(entries), _) => entries.iter().map(parse_entry).collect(),
            (None, BreakpointGroup::Lines(_)) => list.lines.into_iter().flatten().map(at_line).collect(),
            (None, _) => Vec::new(),
        };
        let breakpoints = parsed.into_iter().map(|result| result.map_err(|error| format!("{error:#}"))).collect();
        Ok(SetBreakpointsArguments { group, breakpoints })
    }
}

impl RequestedBreakpoint {
    fn parse(location: RequestedLocation, entry: &Value) -> Result<RequestedBreakpoint> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Keys {
            log_message: Option<String>,
            hit_condition: Option<String>,
            condition: Option<String>,
        }
        let keys: Keys = read_object(entry)?;
        let unless_blank = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let log = unless_blank(keys.log_message).as_deref().map(parse_log_message).transpose()?;
        let hit_condition = unless_blank(keys.hit_condition).as_deref().map(parse_hit_condition).transpose()?;
        ensure!(
            log.is_none() || hit_condition.is_none_or(|condition| !condition.stops_once),
            "A log message cannot have the hit count == N; use a condition, or >= N."
        );
        Ok(RequestedBreakpoint { location, condition: unless_blank(keys.condition), hit_condition, log })
    }
}

/// Turns a message with `{expression}` in it into a format string and its expressions.
fn parse_log_message(message: &str) -> Result<(String, String)> {
    let mut format = String::new();
    let mut expressions = Vec::new();
    let mut rest = message;
    while let Some((before, after)) = rest.split_once('{') {
        let (expression, after) = after.split_once('}').context("A { in the message is not closed.")?;
        // As in gdb, `%V` shows a value as `print` would.
        format += &(before.replace('%', "%%") + "%V");
        expressions.push(expression);
        rest = after;
    }
    Ok((format + &rest.replace('%', "%%") + "\n", expressions.join(",")))
}

fn parse_hit_condition(text: &str) -> Result<HitCondition> {
    let digits = text.trim_start_matches(['>', '=', ' ']);
    let count: u64 =
        digits.trim().parse().with_context(|| format!("A hit count is N, >= N, > N or == N, not \"{text}\""))?;
    let operator = text[..text.len() - digits.len()].trim();
    let skipped_hits = if operator == ">" { count } else { count.saturating_sub(1) };
    Ok(HitCondition { skipped_hits, stops_once: operator.starts_with('=') })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_hit_count_says_which_hit_stops_first() {
        let cases = [("3", 2, false), (">= 3", 2, false), (">3", 3, false), (" == 3 ", 2, true), ("0", 0, false)];
        for (text, skipped_hits, stops_once) in cases {
            assert_eq!(parse_hit_condition(text).unwrap(), HitCondition { skipped_hits, stops_once }, "{text}");
        }
        for text in ["< 3", "% 2", "three", ">="] {
            assert!(parse_hit_condition(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_log_message_becomes_a_format_and_its_expressions() {
        let (format, expressions) = parse_log_message("100% of {i}: {a[i] % 2}%").unwrap();
        assert_eq!((&*format, &*expressions), ("100%% of %V: %V%%\n", "i,a[i] % 2"));
        assert!(parse_log_message("{i").is_err());
    }

    #[test]
    fn a_malformed_breakpoint_fails_alone() {
        let entries =
            json!([{ "line": 1, "condition": " " }, {}, { "line": 3, "logMessage": "x", "hitCondition": "== 2" }]);
        let arguments = json!({ "source": { "path": "a.cu" }, "breakpoints": entries });
        let parsed = SetBreakpointsArguments::parse_lines(&arguments).unwrap().breakpoints;
        assert!(matches!(parsed[..], [Ok(RequestedBreakpoint { condition: None, .. }), Err(_), Err(_)]), "{parsed:?}");
    }

    #[test]
    fn the_deprecated_list_of_lines_counts_only_without_breakpoints() {
        let mut arguments = json!({ "source": { "path": "a.cu" }, "lines": [4] });
        let parsed = SetBreakpointsArguments::parse_lines(&arguments).unwrap().breakpoints;
        assert!(matches!(parsed[..], [Ok(RequestedBreakpoint { location: RequestedLocation::Line(4), .. })]));
        arguments["breakpoints"] = json!([]);
        assert_eq!(SetBreakpointsArguments::parse_lines(&arguments).unwrap().breakpoints, []);
    }
}
