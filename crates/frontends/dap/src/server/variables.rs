//! Serves the Variables and Watch views and hovers: `scopes`, `variables`, `setVariable` and `evaluate`.

use super::Adapter;
use super::references::{Container, ContainerContents};
use super::stack::is_gpu_thread;
use crate::messages::requests::{
    EvaluateArguments, EvaluateContext, VariableName, VariablesArguments, VariablesFilter,
};
use crate::messages::responses::{DapScope, DapVariable, PresentationHint, ResponseBody, StandardError, ValueDetails};
use anyhow::{Context, Result, bail, ensure};
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use warpstep_protocol::InspectedValue;

/// One response has at most this many of an array's elements.
const MAX_ELEMENTS: u64 = 1 << 18;
/// A long array is read in pieces, between which the request can be cancelled.
const ELEMENTS_PER_CALL: u64 = 1 << 12;

impl Adapter {
    pub fn scopes(&mut self, frame_id: usize) -> Result<ResponseBody> {
        let frame = self.references.frames.get(frame_id)?;
        let mut scope = |name, presentation_hint, contents| DapScope {
            name,
            presentation_hint,
            expensive: matches!(contents, ContainerContents::Registers),
            variables_reference: self.references.containers.add(Container { frame_id: Some(frame_id), contents }),
        };
        let mut scopes = Vec::new();
        if frame.index.is_some() {
            scopes.push(scope("Locals", PresentationHint::Locals, ContainerContents::Locals));
            if is_gpu_thread(frame.thread) {
                scopes.push(scope("Registers", PresentationHint::Registers, ContainerContents::Registers));
            }
        }
        Ok(ResponseBody::Scopes { scopes })
    }

    pub fn variables(&mut self, arguments: VariablesArguments) -> Result<ResponseBody> {
        let Container { frame_id, contents } = self.select_container(arguments.variables_reference)?;
        let start = arguments.start.unwrap_or(0);
        let count = arguments.count.filter(|&count| count > 0).unwrap_or(u64::MAX);
        let kind = match contents {
            ContainerContents::Elements { .. } => VariablesFilter::Indexed,
            _ => VariablesFilter::Named,
        };
        let values = match arguments.filter.is_none_or(|wanted| wanted == kind) {
            true => self.read_children(&contents, start..start.saturating_add(count))?,
            false => Vec::new(),
        };
        let variables = values.into_iter().map(|value| self.describe_variable(frame_id, value)).collect();
        Ok(ResponseBody::Variables { variables })
    }

    pub fn set_variable(&mut self, variable: VariableName, value: &str) -> Result<ResponseBody> {
        let expression = self.select_variable(variable)?;
        let session = self.session()?;
        session.execute(&format!("{expression} = {value}"))?;
        Ok(ResponseBody::SetVariable { value: session.inspect(&expression)?.value })
    }

    pub fn evaluate(
        &mut self,
        EvaluateArguments { expression, frame_id, context }: EvaluateArguments,
    ) -> Result<ResponseBody> {
        self.select_frame(frame_id)?;
        if context == Some(EvaluateContext::Repl) {
            return self.evaluate_console_line(expression.trim(), frame_id);
        }
        let value = self.session()?.inspect(&expression)?;
        Ok(self.describe_result(frame_id, value))
    }

    /// Selects a variable's frame, and returns an expression that names the variable there.
    pub fn select_variable(
        &mut self,
        VariableName { name, variables_reference, frame_id }: VariableName,
    ) -> Result<String> {
        let Some(reference) = variables_reference.filter(|&reference| reference != 0) else {
            self.select_frame(frame_id)?;
            return Ok(name);
        };
        let container = self.select_container(reference)?;
        // An element's name is its index in brackets, so only that element needs to be read.
        let index = name.trim_matches(['[', ']']).parse::<u64>().ok();
        let range = index.map_or(0..u64::MAX, |index| index..index.saturating_add(1));
        let children = self.read_children(&container.contents, range)?;
        let found = children.into_iter().find(|child| child.name == name && !child.expression.is_empty());
        Ok(found.with_context(|| format!("There is no {name} here."))?.expression)
    }

    /// Looks up a container, and selects its frame.
    fn select_container(&mut self, reference: usize) -> Result<Container> {
        let container = self.references.containers.get(reference)?;
        self.select_frame(container.frame_id)?;
        Ok(container)
    }

    fn read_children(&mut self, contents: &ContainerContents, range: Range<u64>) -> Result<Vec<InspectedValue>> {
        let session = self.session()?;
        let all = match contents {
            ContainerContents::Elements { array, length } => {
                return self.read_elements(array, range.start..range.end.min(*length));
            }
            ContainerContents::Members(expression) => session.parts(expression, 0..u64::MAX)?,
            ContainerContents::Locals => session.inspect_variables()?,
            ContainerContents::Registers => {
                let read_register = |name: String| {
                    let value = session.inspect(&format!("${}", name.trim_start_matches('%'))).ok()?;
                    Some(InspectedValue { name, ..value })
                };
                session.register_names()?.into_iter().filter_map(read_register).collect()
            }
        };
        Ok(all.into_iter().take(range.end as usize).skip(range.start as usize).collect())
    }

    fn read_elements(&mut self, array: &str, range: Range<u64>) -> Result<Vec<InspectedValue>> {
        ensure!(
            range.end.saturating_sub(range.start) <= MAX_ELEMENTS,
            "At most {MAX_ELEMENTS} elements can be listed at once; look at a part, such as {array}[0]@1000."
        );
        let mut elements = Vec::new();
        for start in range.clone().step_by(ELEMENTS_PER_CALL as usize) {
            if self.signals.interrupt.load(SeqCst) {
                bail!(StandardError::Cancelled);
            }
            elements
                .extend(self.session()?.parts(array, start..range.end.min(start.saturating_add(ELEMENTS_PER_CALL)))?);
        }
        Ok(elements)
    }

    /// Describes a value as the response to `evaluate`.
    pub fn describe_result(&mut self, frame_id: Option<usize>, value: InspectedValue) -> ResponseBody {
        let DapVariable { value, details } = self.describe_variable(frame_id, value);
        ResponseBody::Evaluate { result: value, details }
    }

    /// Also gives out the references by which the editor can expand the value and read its memory.
    fn describe_variable(&mut self, frame_id: Option<usize>, value: InspectedValue) -> DapVariable {
        let InspectedValue { name, expression, value, ty, parts, is_array, address } = value;
        if let Some(address) = address {
            let is_on_host = self.is_host_frame(frame_id);
            self.references.is_host_address.insert(address, is_on_host);
        }
        let contents = (parts > 0).then(|| match is_array {
            true => ContainerContents::Elements { array: expression.clone(), length: parts },
            false => ContainerContents::Members(expression.clone()),
        });
        let container = contents.map(|contents| Container { frame_id, contents });
        let details = ValueDetails {
            name: Some(name),
            type_name: Some(ty).filter(|ty| !ty.is_empty() && self.client.supports_variable_type),
            variables_reference: container.map_or(0, |container| self.references.containers.add(container)),
            evaluate_name: Some(expression).filter(|expression| !expression.is_empty()),
            indexed_variables: is_array.then_some(parts.min(i32::MAX as u64)),
            memory_reference: address.map(|address| format!("{address:#x}")),
        };
        DapVariable { value, details }
    }
}
