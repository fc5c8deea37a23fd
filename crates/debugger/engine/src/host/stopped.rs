//! Asks gdb for the frames, values and memory of a stopped host thread.

use super::answers::{list, number, site, text};
use super::{HostContext, HostDebugger};
use crate::error::{Error, Result};
use crate::printf::split_at_values;
use serde_json::Value;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use warpstep_gdb_client::quote;
use warpstep_protocol::{InspectedValue, NamedValue, StackFrame};

/// A stack that has overflowed is cut to this many frames.
const MAX_FRAMES: usize = 10_000;

/// One frame of one host thread, both as gdb numbers them.
#[derive(Debug, Clone, Copy)]
pub struct HostFrame {
    pub thread: u32,
    pub index: usize,
}

impl HostFrame {
    pub(super) fn gdb_options(self) -> String {
        format!("--thread {} --frame {}", self.thread, self.index)
    }
}

/// The stopped host as seen from one frame. It lasts for one request of the user.
pub struct StoppedHost<'a> {
    pub(super) host: &'a HostDebugger,
    pub(super) context: HostContext<'a>,
    frame: HostFrame,
    /// The pages of memory that expressions have read, by address.
    pub(super) pages: RefCell<BTreeMap<u64, Vec<u8>>>,
}

fn variable(found: &Value) -> NamedValue {
    NamedValue { name: text(&found["name"]), value: found["value"].as_str().unwrap_or("...").into() }
}

/// Converts one of gdb's variable objects.
fn inspected(name: String, expression: String, object: &Value) -> InspectedValue {
    let ty = text(&object["type"]);
    let address = Some(number(&object["value"])).filter(|_| ty.ends_with('*'));
    InspectedValue {
        name,
        expression,
        value: text(&object["value"]),
        is_array: ty.ends_with(']'),
        ty,
        parts: number(&object["numchild"]),
        address,
    }
}

impl<'a> StoppedHost<'a> {
    pub fn new(host: &'a HostDebugger, context: HostContext<'a>, frame: HostFrame) -> StoppedHost<'a> {
        StoppedHost { host, context, frame, pages: RefCell::default() }
    }

    /// Sends a gdb/MI command that applies to the frame.
    pub(super) fn ask(&self, command: &str, parameters: &str) -> Result<Value> {
        self.host.stopped_gdb()?.execute(&format!("{command} {} {parameters}", self.frame.gdb_options())).map_err(Error)
    }

    /// Runs one of gdb's own commands in the frame, and returns what it prints.
    pub fn console(&self, command: &str) -> Result<String> {
        self.host.stopped_gdb()?.console(&self.frame.gdb_options(), command).map_err(Error)
    }

    pub fn frame_count(&self) -> Result<usize> {
        Ok(number(&self.ask("-stack-info-depth", &MAX_FRAMES.to_string())?["depth"]) as usize)
    }

    pub fn backtrace(&self, range: Range<usize>) -> Result<Vec<StackFrame>> {
        let end = range.end.min(self.frame_count()?);
        if range.start >= end {
            return Ok(Vec::new());
        }
        let limits = format!("{} {}", range.start, end - 1);
        let frames = self.ask("-stack-list-frames", &limits)?;
        let arguments = self.ask("-stack-list-arguments", &format!("--simple-values {limits}"))?;
        let describe = |(frame, arguments): (&Value, &Value)| StackFrame {
            index: number(&frame["level"]) as usize,
            site: site(frame),
            is_inlined: false,
            arguments: list(&arguments["args"]).map(variable).collect(),
        };
        Ok(list(&frames["stack"]).zip(list(&arguments["stack-args"])).map(describe).collect())
    }

    pub fn frame_at(&self, index: usize) -> Result<StackFrame> {
        let frame = self.backtrace(index..index.saturating_add(1))?.pop();
        frame.ok_or_else(|| Error(format!("No frame at level {index}.")))
    }

    pub fn frame(&self) -> Result<StackFrame> {
        self.frame_at(self.frame.index)
    }

    /// Returns the frame's parameters, or else its locals.
    pub fn variables(&self, parameters: bool) -> Result<Vec<NamedValue>> {
        let all = self.ask("-stack-list-variables", "--all-values")?;
        Ok(list(&all["variables"]).filter(|found| found["arg"].is_string() == parameters).map(variable).collect())
    }

    /// `letter` is a format such as the x of `print/x`.
    pub fn evaluate(&self, expression: &str, letter: Option<char>) -> Result<String> {
        let format = letter.map(|letter| format!("/{letter}")).unwrap_or_default();
        let warpstep_symbols::ValueFormat { max_elements, is_pretty, .. } = self.context.value_format;
        let (elements, pretty) = (max_elements.min(i32::MAX as usize), u8::from(is_pretty));
        self.console(&format!(
            "with print elements {elements} -- with print pretty {pretty} -- output{format} ({expression})"
        ))
    }

    pub(super) fn evaluate_number(&self, expression: &str) -> Option<u64> {
        let answer = self.ask("-data-evaluate-expression", &quote(format!("(unsigned long)({expression})")));
        answer.ok().map(|answer| number(&answer["value"]))
    }

    /// Returns what an expression points to or, if it is not a number, where it lies.
    pub fn address(&self, text: &str) -> Result<u64> {
        let address = self.evaluate_number(text).or_else(|| self.evaluate_number(&format!("&({text})")));
        address.ok_or_else(|| self.evaluate(text, None).err().unwrap_or(Error(format!("`{text}` is no address."))))
    }

    pub fn type_of(&self, text: &str, with_members: bool) -> Result<String> {
        let shown = self.console(&format!("{} {text}", if with_members { "ptype" } else { "whatis" }))?;
        Ok(shown.trim_start_matches("type = ").trim_end().into())
    }

    pub fn printf(&self, format: &str, values: &str) -> Result<String> {
        let pieces = split_at_values(format);
        if pieces.len() == 1 {
            let comma = if values.is_empty() { "" } else { "," };
            return self.console(&format!("printf {}{comma}{values}", quote(format)));
        }
        // gdb has had `%V` only since version 14.
        let mut values = warpstep_symbols::split_list(values).into_iter();
        let mut output = String::new();
        for (text, has_value) in pieces {
            output += &text.replace("%%", "%");
            if has_value {
                output += &self.evaluate(values.next().unwrap_or_default(), None)?;
            }
        }
        Ok(output)
    }

    /// Creates one of gdb's variable objects, passes it to `read`, and deletes it.
    fn with_object<T>(&self, expression: &str, read: impl FnOnce(&Value) -> Result<T>) -> Result<T> {
        let object = self.ask("-var-create", &format!("- * {}", quote(expression)))?;
        let result = read(&object);
        self.ask("-var-delete", &text(&object["name"]))?;
        result
    }

    fn children(&self, object: &Value, range: &str) -> Result<Vec<InspectedValue>> {
        let found =
            self.ask("-var-list-children", &format!("--all-values {} {range}", quote(text(&object["name"]))))?;
        let mut all = Vec::new();
        for child in list(&found["children"]) {
            if child["type"].is_string() {
                let path = self.ask("-var-info-path-expression", &quote(text(&child["name"])))?;
                all.push(inspected(text(&child["exp"]), text(&path["path_expr"]), child));
            } else {
                // gdb puts a class's members under nodes for `public` and `private`, which have no type.
                all.extend(self.children(child, "")?);
            }
        }
        Ok(all)
    }

    pub fn inspect(&self, expression: &str) -> Result<InspectedValue> {
        let mut found =
            self.with_object(expression, |object| Ok(inspected(expression.into(), expression.into(), object)))?;
        // The value of a variable object leaves out the members.
        if found.value == "{...}"
            && let Ok(whole) = self.evaluate(expression, None)
        {
            found.value = whole;
        }
        Ok(found)
    }

    /// Returns some of the elements or members of a value.
    pub fn parts(&self, expression: &str, range: Range<u64>) -> Result<Vec<InspectedValue>> {
        self.with_object(expression, |object| self.children(object, &format!("{} {}", range.start, range.end)))
    }

    /// Reads the GPU's global memory or else the host's. The result ends early at memory that cannot be read.
    pub fn read_memory(&self, address: u64, size: usize) -> Vec<u8> {
        if let Some(bytes) = self.context.gpu.get().ok().and_then(|gpu| gpu.read_global(address, size)) {
            return bytes;
        }
        let found = self.ask("-data-read-memory-bytes", &format!("{address} {size}")).unwrap_or_default();
        let first = Some(&found["memory"][0]).filter(|part| number(&part["offset"]) == 0);
        first.and_then(|part| hex::decode(text(&part["contents"])).ok()).unwrap_or_default()
    }

    pub fn write_memory(&self, address: u64, bytes: &[u8]) -> Result {
        self.ask("-data-write-memory-bytes", &format!("{address} {}", hex::encode(bytes))).map(drop)
    }
}
