//! The host's threads, frames and values, as gdb gives them.

use crate::data::{CodeSite, Frame, HostThread, Inspected, Pc, SourceLine, Variable};
use crate::{Error, Result, Session, refuse};
use serde_json::Value;
use std::ops::Range;
use warpstep_gdb_client::{Gdb, quote};

/// A stack that has overflowed is cut to this.
const MAX_FRAMES: usize = 10_000;

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

/// The first hexadecimal or decimal number in it, or 0.
pub fn number(value: &Value) -> u64 {
    let word = value.as_str().unwrap_or_default().split(' ').next().unwrap_or_default();
    word.strip_prefix("0x").map_or_else(|| word.parse(), |digits| u64::from_str_radix(digits, 16)).unwrap_or(0)
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Of a frame or a breakpoint.
pub fn site(place: &Value) -> CodeSite {
    let line =
        place["fullname"].as_str().map(|file| SourceLine { file: file.into(), number: number(&place["line"]) as u32 });
    let name = place["func"].as_str().or(place["at"].as_str()).unwrap_or("??");
    CodeSite {
        pc: Pc(number(&place["addr"])),
        function: name.split(['(', '+']).next().unwrap_or(name).trim_start_matches('<').into(),
        line,
    }
}

fn variable(found: &Value) -> Variable {
    Variable { name: text(&found["name"]), value: found["value"].as_str().unwrap_or("...").into() }
}

impl Session {
    pub(crate) fn is_on_host(&self) -> bool {
        self.host.selected.is_some()
    }

    pub(super) fn context_options(&self) -> String {
        self.host.selected.map(|(thread, frame)| format!("--thread {thread} --frame {frame}")).unwrap_or_default()
    }

    fn stopped_gdb(&self) -> Result<&Gdb> {
        self.host.gdb.as_ref().filter(|gdb| gdb.is_stopped()).ok_or_else(crate::not_running)
    }

    pub(super) fn ask_host(&self, command: &str, parameters: &str) -> Result<Value> {
        self.stopped_gdb()?.ask(&format!("{command} {} {parameters}", self.context_options())).map_err(Error)
    }

    pub(crate) fn host_console(&self, command: &str) -> Result<String> {
        self.stopped_gdb()?.console(&self.context_options(), command).map_err(Error)
    }

    /// Empty unless gdb is there already, or `attaches`.
    pub fn host_threads(&mut self, attaches: bool) -> Result<Vec<HostThread>> {
        if attaches {
            self.attach_gdb()?;
        }
        let Ok(gdb) = self.stopped_gdb() else { return Ok(Vec::new()) };
        let describe = |thread: &Value| {
            let number = number(&thread["id"]) as u32;
            let is_selected = self.host.selected.is_some_and(|(own, _)| own == number);
            HostThread { number, name: text(&thread["name"]), site: site(&thread["frame"]), is_selected }
        };
        Ok(list(&gdb.ask("-thread-info").map_err(Error)?["threads"]).map(describe).collect())
    }

    /// A thread of the host, at its innermost frame that has a source file; or without one, the GPU.
    pub fn select_thread(&mut self, thread: Option<u32>) -> Result<Frame> {
        let Some(thread) = thread else {
            self.live_focus()?;
            self.host.selected = None;
            return self.frame();
        };
        if !self.host_threads(true)?.iter().any(|known| known.number == thread) {
            return refuse(format!("The host has no thread {thread}; `info threads` lists them."));
        }
        self.host.selected = Some((thread, 0));
        let has_source = |site: &CodeSite| site.line.as_ref().is_some_and(|line| self.source(&line.file).is_ok());
        self.select_host_frame(self.innermost_sites(thread)?.iter().position(has_source).unwrap_or(0))
    }

    /// The top of a thread's stack.
    pub(super) fn innermost_sites(&self, thread: u32) -> Result<Vec<CodeSite>> {
        let frames = self.stopped_gdb()?.ask(&format!("-stack-list-frames --thread {thread} 0 64")).map_err(Error)?;
        Ok(list(&frames["stack"]).map(site).collect())
    }

    pub(crate) fn host_frame_count(&self) -> Result<usize> {
        Ok(number(&self.ask_host("-stack-info-depth", &MAX_FRAMES.to_string())?["depth"]) as usize)
    }

    pub(crate) fn host_frames(&self, range: Range<usize>) -> Result<Vec<Frame>> {
        let end = range.end.min(self.host_frame_count()?);
        if range.start >= end {
            return Ok(Vec::new());
        }
        let limits = format!("{} {}", range.start, end - 1);
        let frames = self.ask_host("-stack-list-frames", &limits)?;
        let arguments = self.ask_host("-stack-list-arguments", &format!("--simple-values {limits}"))?;
        let describe = |(frame, arguments): (&Value, &Value)| Frame {
            index: number(&frame["level"]) as usize,
            site: site(frame),
            is_inlined: false,
            arguments: list(&arguments["args"]).map(variable).collect(),
        };
        Ok(list(&frames["stack"]).zip(list(&arguments["stack-args"])).map(describe).collect())
    }

    pub(crate) fn host_frame(&self, index: usize) -> Result<Frame> {
        self.host_frames(index..index.saturating_add(1))?
            .pop()
            .ok_or_else(|| Error(format!("No frame at level {index}.")))
    }

    pub(crate) fn select_host_frame(&mut self, index: usize) -> Result<Frame> {
        let frame = self.host_frame(index)?;
        self.host.selected.iter_mut().for_each(|(_, selected)| *selected = index);
        Ok(frame)
    }

    pub(crate) fn host_variables(&self, parameters: bool) -> Result<Vec<Variable>> {
        let all = self.ask_host("-stack-list-variables", "--all-values")?;
        Ok(list(&all["variables"]).filter(|found| found["arg"].is_string() == parameters).map(variable).collect())
    }

    pub(crate) fn host_value(&self, expression: &str, letter: Option<char>) -> Result<String> {
        self.host_console(&format!(
            "output{} ({expression})",
            letter.map(|letter| format!("/{letter}")).unwrap_or_default()
        ))
    }

    pub(crate) fn host_format(&self, format: &str, values: &str) -> Result<String> {
        // gdb has had `%V` only since version 14.
        if let pieces @ [_, _, ..] = &crate::inspect::pieces(format)[..] {
            let mut values = warpstep_symbols::split_list(values).into_iter();
            let piece = |&(text, has_value): &(&str, bool)| {
                Ok(text.replace("%%", "%")
                    + &if has_value {
                        self.host_value(values.next().unwrap_or_default(), None)?
                    } else {
                        String::new()
                    })
            };
            return pieces.iter().map(piece).collect();
        }
        self.host_console(&format!("printf {}{}{values}", quote(format), if values.is_empty() { "" } else { "," }))
    }

    /// Lends `look` one of gdb's variable objects.
    fn with_object<T>(&self, expression: &str, look: impl FnOnce(&Value) -> Result<T>) -> Result<T> {
        let object = self.ask_host("-var-create", &format!("- * {}", quote(expression)))?;
        let result = look(&object);
        self.ask_host("-var-delete", &text(&object["name"]))?;
        result
    }

    /// gdb puts a class's members under nodes for `public` and `private`, which have no type.
    fn children(&self, object: &Value, range: &str) -> Result<Vec<Inspected>> {
        let found =
            self.ask_host("-var-list-children", &format!("--all-values {} {range}", quote(text(&object["name"]))))?;
        let mut all = Vec::new();
        for child in list(&found["children"]) {
            match child["type"].is_string() {
                true => {
                    let path = self.ask_host("-var-info-path-expression", &quote(text(&child["name"])))?;
                    all.push(inspected(text(&child["exp"]), text(&path["path_expr"]), child));
                }
                false => all.extend(self.children(child, "")?),
            }
        }
        Ok(all)
    }

    pub(crate) fn inspect_on_host(&self, expression: &str) -> Result<Inspected> {
        let mut found =
            self.with_object(expression, |object| Ok(inspected(expression.into(), expression.into(), object)))?;
        // A variable object leaves out the members.
        if found.value == "{...}"
            && let Ok(whole) = self.host_value(expression, None)
        {
            found.value = whole;
        }
        Ok(found)
    }

    pub(crate) fn parts_on_host(&self, expression: &str, range: Range<u64>) -> Result<Vec<Inspected>> {
        self.with_object(expression, |object| self.children(object, &format!("{} {}", range.start, range.end)))
    }

    pub(crate) fn read_on_host(&self, address: u64, size: usize) -> Result<Vec<u8>> {
        let found = self.ask_host("-data-read-memory-bytes", &format!("{address} {size}")).unwrap_or_default();
        let first = Some(&found["memory"][0]).filter(|part| number(&part["offset"]) == 0);
        Ok(first.and_then(|part| hex::decode(text(&part["contents"])).ok()).unwrap_or_default())
    }

    pub(crate) fn write_on_host(&self, address: u64, bytes: &[u8]) -> Result {
        self.ask_host("-data-write-memory-bytes", &format!("{address} {}", hex::encode(bytes))).map(drop)
    }
}

fn inspected(name: String, expression: String, object: &Value) -> Inspected {
    let ty = text(&object["type"]);
    let address = Some(number(&object["value"])).filter(|_| ty.ends_with('*'));
    Inspected {
        name,
        expression,
        value: text(&object["value"]),
        is_array: ty.ends_with(']'),
        ty,
        parts: number(&object["numchild"]),
        address,
    }
}
