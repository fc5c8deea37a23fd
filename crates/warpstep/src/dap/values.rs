//! Variables, expressions and the console.

use super::wire::pruned;
use super::{Adapter, GPU_THREAD, Sequel, get, get_or};
use crate::prompt::Prompt;
use crate::render;
use anyhow::{Context, Result};
use serde_json::{Value, json};
use warpstep_engine::data::{Inspected, Stop};

/// An editor that cannot page gets this many elements of an array.
const UNPAGED: u64 = 1000;

#[derive(Clone, PartialEq)]
enum Contents {
    Locals,
    Registers,
    Parts(String),
}

/// Ids count from 1.
#[derive(Default)]
pub struct References {
    /// Each frame's thread, and its index unless it is only a record of the launch.
    frames: Vec<(u32, Option<usize>)>,
    containers: Vec<(Option<usize>, Contents)>,
}

impl References {
    pub fn frame(&mut self, thread: u32, index: Option<usize>) -> usize {
        self.frames.push((thread, index));
        self.frames.len()
    }

    fn container(&mut self, frame: Option<usize>, contents: Contents) -> usize {
        self.containers.push((frame, contents));
        self.containers.len()
    }
}

fn by_id<T: Clone>(all: &[T], id: usize) -> Result<T> {
    all.get(id.wrapping_sub(1)).cloned().context("That reference is unknown, or from an earlier stop.")
}

impl Adapter {
    pub fn select(&mut self, thread: u32, index: usize) -> Result<()> {
        let session = self.session()?;
        session.select_thread(Some(thread.wrapping_sub(GPU_THREAD)).filter(|_| thread != GPU_THREAD))?;
        Ok(session.select_frame(index).map(drop)?)
    }

    /// Without one, the frame of the stop.
    pub fn select_frame(&mut self, id: Option<usize>) -> Result<()> {
        let of_stop = self
            .stop
            .as_ref()
            .and_then(|stop| Some((stop.host_thread.unwrap_or(0) + GPU_THREAD, Some(stop.frame.as_ref()?.index))));
        let Some((thread, index)) = id.map(|id| by_id(&self.references.frames, id)).transpose()?.or(of_stop) else {
            return Ok(());
        };
        self.select(thread, index.context("This frame has returned; only its place is known.")?)
    }

    fn open(&mut self, arguments: &Value) -> Result<(Option<usize>, Contents)> {
        let (frame, contents) = by_id(&self.references.containers, get(arguments, "variablesReference")?)?;
        self.select_frame(frame).map(|()| (frame, contents))
    }

    fn describe_value(
        &mut self,
        frame: Option<usize>,
        Inspected { name, expression, value, ty, parts, is_array, address }: Inspected,
    ) -> Value {
        pruned(json!({
            "name": name,
            "value": value,
            "type": Some(ty).filter(|ty| !ty.is_empty()),
            "variablesReference": if parts > 0 { self.references.container(frame, Contents::Parts(expression.clone())) } else { 0 },
            "evaluateName": Some(expression).filter(|expression| !expression.is_empty()),
            "indexedVariables": is_array.then_some(parts.min(i32::MAX as u64)),
            "memoryReference": address.map(|address| format!("{address:#x}")),
        }))
    }

    pub fn scopes(&mut self, arguments: &Value) -> Result<Value> {
        let frame = get(arguments, "frameId")?;
        let count = match by_id(&self.references.frames, frame)? {
            (_, None) => 0,
            (thread, _) => 1 + usize::from(thread == GPU_THREAD),
        };
        let scope = |(name, contents): (&str, Contents)| {
            let is_expensive = contents == Contents::Registers;
            json!({ "name": name, "presentationHint": name.to_lowercase(), "variablesReference": self.references.container(Some(frame), contents), "expensive": is_expensive })
        };
        let scopes = [("Locals", Contents::Locals), ("Registers", Contents::Registers)];
        Ok(json!({ "scopes": scopes.into_iter().take(count).map(scope).collect::<Vec<_>>() }))
    }

    fn listed(&mut self, contents: &Contents, range: std::ops::Range<u64>) -> Result<Vec<Inspected>> {
        let session = self.session()?;
        let all = match contents {
            Contents::Parts(expression) => return Ok(session.parts(expression, range)?),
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
        let ((frame, contents), start) = (self.open(arguments)?, get_or(arguments, "start", 0u64)?);
        let count = Some(get_or(arguments, "count", 0)?).filter(|&count| count > 0).unwrap_or(UNPAGED);
        let is_array =
            matches!(&contents, Contents::Parts(expression) if self.session()?.inspect(expression)?.is_array);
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
        let ((_, contents), index) = (self.open(arguments)?, name.trim_matches(['[', ']']).parse::<u64>().ok());
        let all = self.listed(&contents, index.map_or(0..UNPAGED, |index| index..index.saturating_add(1)))?;
        let found = all.into_iter().find(|value| value.name == name && !value.expression.is_empty());
        Ok(found.with_context(|| format!("There is no {name} here."))?.expression)
    }

    pub fn set_variable(&mut self, arguments: &Value) -> Result<Value> {
        let (expression, value) = (self.expression_of(arguments)?, get::<String>(arguments, "value")?);
        self.session()?.execute(&format!("{expression} = {value}"))?;
        Ok(json!({ "value": self.session()?.inspect(&expression)?.value }))
    }

    pub fn evaluate(&mut self, arguments: &Value) -> Result<Value> {
        let (text, frame): (String, _) = (get(arguments, "expression")?, get(arguments, "frameId")?);
        self.select_frame(frame)?;
        let (forced, is_console) =
            (text.strip_prefix('`').or(text.strip_prefix("-exec ")), arguments["context"] == "repl");
        let found = self.session()?.inspect(&text);
        // A variable named `i` or `x` is more likely meant than the command.
        match (forced, found) {
            (None, Ok(value)) if !(is_console && text.contains(' ') && text.starts_with("p ")) => {
                let mut body = self.describe_value(frame, value);
                body["result"] = body["value"].take();
                Ok(pruned(body))
            }
            (None, Err(error)) if !is_console => Err(error.into()),
            (None, _) if !Prompt::is_command(&text) => self.obey(&format!("print {text}")),
            (command, _) => self.obey(command.unwrap_or(&text)),
        }
    }

    fn obey(&mut self, command: &str) -> Result<Value> {
        let place = |prompt: &Prompt| prompt.session.focus().ok().map(|focus| focus.thread);
        let prompt = self.prompt()?;
        let (before, (result, text)) = (place(prompt), render::capture(|| prompt.execute_with_actions(command)));
        let (stop, has_moved) = (prompt.last_stop.take(), place(prompt) != before);
        self.update_breakpoints();
        match stop {
            Some(stop) => {
                self.sequel = Some(Sequel::Report(
                    Stop { new_focus: None, narrows_breakpoints: false, changes: Vec::new(), ..stop }.into(),
                ))
            }
            None if has_moved => self.follow_focus()?,
            None => {}
        }
        result.map(|()| json!({ "result": text.trim_end(), "variablesReference": 0 }))
    }

    /// Makes the GPU's new focus the place of the stop.
    pub fn follow_focus(&mut self) -> Result<()> {
        let frame = self.session()?.frame().ok();
        if let Some(stop) = &mut self.stop {
            (stop.frame, stop.host_thread, self.sequel) = (frame, None, Some(Sequel::Refresh));
        }
        Ok(())
    }

    pub fn completions(&mut self, arguments: &Value) -> Result<Value> {
        let (text, first) = (
            get::<String>(arguments, "text")?,
            usize::from(self.client.as_ref().is_none_or(|client| client["columnsStartAt1"] != false)),
        );
        let typed: String = text.chars().take(get::<usize>(arguments, "column")?.saturating_sub(first)).collect();
        self.select_frame(get(arguments, "frameId")?)?;
        let (start, mut words) = self.prompt()?.complete(&typed);
        words.extend(self.prompt()?.complete(&format!("print {typed}")).1.into_iter().filter(|_| start == 0));
        let target = |word: &String| json!({ "label": word, "length": typed[start..].chars().count() });
        Ok(json!({ "targets": words.iter().map(target).collect::<Vec<_>>() }))
    }
}
