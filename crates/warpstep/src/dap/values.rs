//! Variables and expressions.

use super::references::Contents;
use super::wire::{Refusal, pruned};
use super::{Adapter, GPU_THREAD, get, get_or};
use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use warpstep_engine::data::Inspected;

/// One answer holds at most this many elements.
const MAX_ELEMENTS: u64 = 1 << 18;
/// A long array is read in pieces, between which the request can be cancelled.
const ELEMENTS_PER_CALL: u64 = 1 << 12;

impl Adapter {
    pub fn select(&mut self, thread: u32, index: usize) -> Result<()> {
        let session = self.session()?;
        session.select_thread(Some(thread.wrapping_sub(GPU_THREAD)).filter(|_| thread != GPU_THREAD))?;
        Ok(session.select_frame(index).map(drop)?)
    }

    /// The thread of a frame, and its index. Without an id, those of the stop.
    fn frame_place(&self, id: Option<usize>) -> Result<Option<(u32, Option<usize>)>> {
        let of_stop = self.stop.as_ref().and_then(|stop| {
            let index = stop.frame.as_ref()?.index;
            Some((stop.host_thread.unwrap_or(0) + GPU_THREAD, Some(index)))
        });
        Ok(id.map(|id| self.references.frames.get(id)).transpose()?.or(of_stop))
    }

    /// Without an id, the frame of the stop.
    pub fn select_frame(&mut self, id: Option<usize>) -> Result<()> {
        let Some((thread, index)) = self.frame_place(id)? else { return Ok(()) };
        self.select(thread, index.context("This frame has returned; only its place is known.")?)
    }

    pub fn is_host_frame(&self, id: Option<usize>) -> bool {
        matches!(self.frame_place(id), Ok(Some((thread, _))) if thread != GPU_THREAD)
    }

    fn open(&mut self, arguments: &Value) -> Result<(Option<usize>, Contents)> {
        let (frame, contents) = self.references.containers.get(get(arguments, "variablesReference")?)?;
        self.select_frame(frame).map(|()| (frame, contents))
    }

    fn describe_value(&mut self, frame: Option<usize>, inspected: Inspected) -> Value {
        let Inspected { name, expression, value, ty, parts, is_array, address } = inspected;
        let contents = match is_array {
            true => Contents::Elements { array: expression.clone(), length: parts },
            false => Contents::Members(expression.clone()),
        };
        if let Some(address) = address {
            let is_on_host = self.is_host_frame(frame);
            self.references.is_host_memory.insert(address, is_on_host);
        }
        pruned(json!({
            "name": name,
            "value": value,
            "type": Some(ty).filter(|ty| !ty.is_empty() && self.client.supports_variable_type),
            "variablesReference": if parts > 0 { self.references.containers.add((frame, contents)) } else { 0 },
            "evaluateName": Some(expression).filter(|expression| !expression.is_empty()),
            "indexedVariables": is_array.then_some(parts.min(i32::MAX as u64)),
            "memoryReference": address.map(|address| format!("{address:#x}")),
        }))
    }

    pub fn describe_result(&mut self, frame: Option<usize>, inspected: Inspected) -> Value {
        let mut body = self.describe_value(frame, inspected);
        body["result"] = body["value"].take();
        pruned(body)
    }

    pub fn scopes(&mut self, arguments: &Value) -> Result<Value> {
        let frame = get(arguments, "frameId")?;
        let count = match self.references.frames.get(frame)? {
            (_, None) => 0,
            (thread, _) => 1 + usize::from(thread == GPU_THREAD),
        };
        let scope = |(name, contents): (&str, Contents)| {
            let is_expensive = contents == Contents::Registers;
            json!({ "name": name, "presentationHint": name.to_lowercase(), "variablesReference": self.references.containers.add((Some(frame), contents)), "expensive": is_expensive })
        };
        let scopes = [("Locals", Contents::Locals), ("Registers", Contents::Registers)];
        Ok(json!({ "scopes": scopes.into_iter().take(count).map(scope).collect::<Vec<_>>() }))
    }

    fn elements(&mut self, array: &str, range: Range<u64>) -> Result<Vec<Inspected>> {
        ensure!(
            range.end.saturating_sub(range.start) <= MAX_ELEMENTS,
            "At most {MAX_ELEMENTS} elements can be listed at once; look at a part, such as {array}[0]@1000."
        );
        let mut all = Vec::new();
        for start in range.clone().step_by(ELEMENTS_PER_CALL as usize) {
            if self.signals.interrupt.load(SeqCst) {
                bail!(Refusal::Cancelled);
            }
            all.extend(self.session()?.parts(array, start..range.end.min(start + ELEMENTS_PER_CALL))?);
        }
        Ok(all)
    }

    fn listed(&mut self, contents: &Contents, range: Range<u64>) -> Result<Vec<Inspected>> {
        let session = self.session()?;
        let all = match contents {
            Contents::Elements { array, length } => return self.elements(array, range.start..range.end.min(*length)),
            Contents::Members(whole) => session.parts(whole, 0..u64::MAX)?,
            Contents::Locals => session.inspect_variables()?,
            Contents::Registers => {
                let register = |name: String| {
                    Some(Inspected {
                        name: name.clone(),
                        ..session.inspect(&format!("${}", name.trim_start_matches('%'))).ok()?
                    })
                };
                session.register_names()?.into_iter().filter_map(register).collect()
            }
        };
        Ok(all.into_iter().take(range.end as usize).skip(range.start as usize).collect())
    }

    pub fn variables(&mut self, arguments: &Value) -> Result<Value> {
        let (frame, contents) = self.open(arguments)?;
        let start = get_or(arguments, "start", 0u64)?;
        let count = Some(get_or(arguments, "count", 0)?).filter(|&count| count > 0).unwrap_or(u64::MAX);
        let is_array = matches!(contents, Contents::Elements { .. });
        let is_wanted = arguments["filter"] != if is_array { "named" } else { "indexed" };
        let found = if is_wanted { self.listed(&contents, start..start.saturating_add(count))? } else { Vec::new() };
        Ok(json!({ "variables": found.into_iter().map(|value| self.describe_value(frame, value)).collect::<Vec<_>>() }))
    }

    /// The expression for `name` within a container, or without one `name` itself. Its frame is selected.
    pub fn expression_of(&mut self, arguments: &Value) -> Result<String> {
        let name: String = get(arguments, "name")?;
        if get_or(arguments, "variablesReference", 0usize)? == 0 {
            return self.select_frame(get(arguments, "frameId")?).map(|()| name);
        }
        let (_, contents) = self.open(arguments)?;
        let index = name.trim_matches(['[', ']']).parse::<u64>().ok();
        let all = self.listed(&contents, index.map_or(0..u64::MAX, |index| index..index.saturating_add(1)))?;
        let found = all.into_iter().find(|value| value.name == name && !value.expression.is_empty());
        Ok(found.with_context(|| format!("There is no {name} here."))?.expression)
    }

    pub fn set_variable(&mut self, arguments: &Value) -> Result<Value> {
        let expression = self.expression_of(arguments)?;
        let value = get::<String>(arguments, "value")?;
        self.session()?.execute(&format!("{expression} = {value}"))?;
        Ok(json!({ "value": self.session()?.inspect(&expression)?.value }))
    }

    pub fn evaluate(&mut self, arguments: &Value) -> Result<Value> {
        let text: String = get(arguments, "expression")?;
        let frame = get(arguments, "frameId")?;
        self.select_frame(frame)?;
        if arguments["context"] == "repl" {
            return self.obey_console(text.trim(), frame);
        }
        let value = self.session()?.inspect(&text)?;
        Ok(self.describe_result(frame, value))
    }
}
