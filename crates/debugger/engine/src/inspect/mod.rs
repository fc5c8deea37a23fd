//! Answers questions about a stopped process in the selected frame, without changing the process.
//!
//! warpstep evaluates an expression itself, unless a host frame is selected and the expression names nothing of the
//! device's. Then gdb evaluates it.

mod arrays;
mod convenience;
mod memory;
mod tree;

use crate::code::source_line;
use crate::error::{Error, Result, refuse, to_error};
use crate::gpu::GpuFrame;
use crate::host::StoppedHost;
use crate::inferior::Inferior;
use crate::printf::format_values;
use crate::selection::SelectedSide;
use warpstep_gpu_interface::{Lane, ResidentWarp, lanes};
use warpstep_protocol::{LocationSpec, SourceLine, ThreadRange, ThreadValue, ValueStatus};
use warpstep_symbols::{
    Expression, Object, Scope, ValueFormat, ValueReader, format_value, parse_type, try_format_value,
};

const CANNOT_ASSIGN: &str = "Only `print` and `set var` can assign, for the thread in focus.";

pub struct Inspector<'a> {
    inferior: &'a Inferior,
    side: &'a dyn SelectedSide,
    /// The earlier results that `$N` names.
    values: &'a [Option<Object>],
    /// This is set if a host frame is selected.
    host: Option<StoppedHost<'a>>,
}

/// `letter` is a format such as the x of `print/x`.
fn format_for(letter: Option<char>) -> Result<ValueFormat> {
    match letter {
        Some(letter) if !ValueFormat::LETTERS.contains(letter) => {
            refuse(format!("Undefined output format \"{letter}\"; use one of {}.", ValueFormat::LETTERS))
        }
        _ => Ok(ValueFormat { letter, ..ValueFormat::default() }),
    }
}

/// Parses an expression that must not change the program.
fn parse_read_only(text: &str, scope: &Scope<'_>) -> Result<Expression> {
    let expression = Expression::parse(text, scope).map_err(to_error)?;
    if expression.is_assignment() { refuse(CANNOT_ASSIGN) } else { Ok(expression) }
}

impl<'a> Inspector<'a> {
    pub fn new(inferior: &'a Inferior, side: &'a dyn SelectedSide, values: &'a [Option<Object>]) -> Inspector<'a> {
        Inspector { inferior, side, values, host: side.stopped_host(inferior) }
    }

    /// Returns the host if gdb is to evaluate this expression.
    pub fn gdb_for(&self, text: &str) -> Option<&StoppedHost<'a>> {
        self.host.as_ref().filter(|host| !host.names_device_data(text)).inspect(|host| host.send_variables(text))
    }

    /// Returns the names that are in scope in the selected frame, and a reader for their values.
    fn context(&self) -> (Scope<'_>, ValueReader<'_>) {
        let frame = self.side.gpu_frame(self.inferior).ok();
        let (mut scope, reader) = self.inferior.gpu_view().context(frame, self.values);
        let Some(host) = &self.host else { return (scope, reader) };
        scope.host = Some(host);
        (scope, ValueReader::Host(host))
    }

    /// Returns the format for a letter, under the user's `set print` settings.
    pub fn format(&self, letter: Option<char>) -> Result<ValueFormat> {
        Ok(ValueFormat { letter: format_for(letter)?.letter, ..self.inferior.program.value_format })
    }

    pub fn reader(&self) -> ValueReader<'_> {
        self.context().1
    }

    /// Without a thread, a name that is not found is most likely a local, so the error says why there is no thread.
    pub fn parse(&self, text: &str) -> Result<Expression> {
        Expression::parse(text, &self.context().0).map_err(|error| match self.inferior.gpu_view().live_focus() {
            Err(why) if self.host.is_none() => Error(format!("{error} {why}")),
            _ => to_error(error),
        })
    }

    /// Evaluates an expression as far as where its value is, without reading that.
    fn operand(&self, text: &str) -> Result<Object> {
        self.parse(text)?.operand(self.reader()).map_err(to_error)
    }

    /// Finds what an expression names in the GPU's memory, at a stop in host code.
    pub fn device_object(&self, text: &str) -> Result<Object> {
        let (object, gpu) = (self.operand(text)?, self.inferior.gpu.get()?);
        match object.address().and_then(|address| gpu.allocation_end(address)) {
            Some(_) => Ok(object),
            None => refuse(format!(
                "`{text}` is not in the GPU's memory, and the host's own memory has no history or watchpoints."
            )),
        }
    }

    pub fn evaluate(&self, text: &str, letter: Option<char>) -> Result<String> {
        if let Some(gdb) = self.gdb_for(text) {
            return gdb.evaluate(text, letter);
        }
        let (scope, reader) = self.context();
        let object = parse_read_only(text, &scope)?.evaluate(reader);
        format_value(object, self.format(letter)?, reader).map_err(to_error)
    }

    /// Evaluates a condition. One that has no value is false.
    pub fn is_true(&self, condition: &str) -> bool {
        self.test(condition).unwrap_or(false)
    }

    pub fn test(&self, condition: &str) -> Result<bool> {
        if let Some(gdb) = self.gdb_for(condition) {
            let value = gdb.evaluate(&format!("!!({condition})"), None)?;
            gdb.fetch_variables(condition);
            // gdb's answer depends on whether the frame is in C++ or in C.
            return Ok(value == "true" || value == "1");
        }
        let (scope, reader) = self.context();
        let condition = Expression::parse_condition(condition, &scope).map_err(to_error)?;
        if condition.is_assignment() { refuse(CANNOT_ASSIGN) } else { condition.is_true(reader).map_err(to_error) }
    }

    /// Fails if the thread has no value for the expression.
    fn evaluate_for_thread(&self, frame: GpuFrame, text: &str, format: ValueFormat) -> Result<String> {
        let (scope, reader) = self.inferior.gpu_view().context(Some(frame), self.values);
        try_format_value(parse_read_only(text, &scope)?.evaluate(reader), format, reader).map_err(to_error)
    }

    /// Evaluates an expression for each thread of the focus's warp or block, in its own frame of the selected function.
    pub fn evaluate_across(
        &self,
        text: &str,
        letter: Option<char>,
        whole_block: bool,
    ) -> Result<Vec<ThreadRange<ThreadValue>>> {
        let view = self.inferior.gpu_view();
        let focus = view.live_focus()?;
        let selected = self.side.gpu_frame(self.inferior)?;
        let gpu = view.gpu()?;
        self.parse(text)?;
        let format = self.format(letter)?;
        let own = view.code.frame(selected.place);
        let own_depth = view.call_depth(selected);
        let value_for = |lane: Lane| {
            let in_function =
                view.frames_of(lane).filter(|frame| view.code.frame(frame.place).function == own.function);
            let Some(frame) = in_function.min_by_key(|&frame| view.call_depth(frame).abs_diff(own_depth)) else {
                let (value, status) = if gpu.call_stack(lane).is_empty() {
                    ("<exited>".into(), ValueStatus::Exited)
                } else {
                    (format!("<not in {}>", warpstep_protocol::brief_name(&own.function)), ValueStatus::OutsideFunction)
                };
                return ThreadValue { value, status, elsewhere: None };
            };
            let (value, status) = match self.evaluate_for_thread(frame, text, format) {
                Ok(value) => (value, ValueStatus::Known),
                Err(error) => (format!("<{error}>"), ValueStatus::Unavailable),
            };
            let line = view.code.frame(frame.place).line;
            ThreadValue { value, status, elsewhere: line.as_ref().filter(|_| line != own.line).map(source_line) }
        };
        let is_wanted = |warp: &&ResidentWarp| {
            if whole_block {
                (warp.launch, warp.block) == (focus.launch, focus.thread.block)
            } else {
                warp.id == focus.lane.warp
            }
        };
        let mut ranges = Vec::new();
        for warp in gpu.warps().iter().filter(is_wanted) {
            for lane in lanes(warp.launched).map(|index| warp.id.lane(index)) {
                let Some(thread) = gpu.coordinates(lane) else { continue };
                ThreadRange::fold(&mut ranges, thread, true, lane == focus.lane, value_for(lane));
            }
        }
        Ok(ranges)
    }

    /// `values` holds expressions that are separated by commas.
    pub fn printf(&self, format: &str, values: &str) -> Result<String> {
        if let Some(gdb) = self.gdb_for(values) {
            return gdb.printf(format, values).inspect(|_| gdb.fetch_variables(values));
        }
        let (scope, reader) = self.context();
        let values =
            if values.is_empty() { Vec::new() } else { Expression::parse_list(values, &scope).map_err(to_error)? };
        format_values(format, &values, reader)
    }

    /// Returns the type of an expression, or the type that the text names.
    pub fn type_of(&self, text: &str, with_members: bool) -> Result<String> {
        if let Some(gdb) = self.gdb_for(text) {
            return gdb.type_of(text, with_members);
        }
        let ty = match parse_type(text, &self.context().0) {
            Some(ty) => ty,
            None => {
                let expression = self.parse(text)?;
                let object =
                    expression.evaluate(self.reader()).or_else(|_| expression.evaluate(ValueReader::TypesOnly));
                object.map_err(to_error)?.ty
            }
        };
        Ok(if with_members { ty.definition() } else { ty.to_string() })
    }

    pub fn variable_names(&self) -> Vec<String> {
        self.context().0.names().map(String::from).collect()
    }

    /// Returns the names of the registers that have values.
    pub fn register_names(&self) -> Result<Vec<String>> {
        let gpu = self.inferior.gpu.get()?;
        let frame = self.side.gpu_frame(self.inferior)?.activation;
        let mut names = gpu.register_names(frame);
        names.retain(|name| gpu.register(frame, name).is_ok());
        Ok(names)
    }

    /// Returns the selected frame's line, or else the line at which the first kernel begins.
    pub fn current_line(&self) -> Result<SourceLine> {
        let line = self.side.frame(self.inferior).ok().and_then(|frame| frame.site.line);
        line.map_or_else(|| self.inferior.code.first_line(), Ok)
    }

    /// Fills in the parts of a location that depend on the selected frame.
    pub fn resolve(&self, location: LocationSpec) -> Result<LocationSpec> {
        Ok(match location {
            LocationSpec::Line { file: None, number } => {
                LocationSpec::Line { file: Some(self.current_line()?.file), number }
            }
            LocationSpec::Here => LocationSpec::Address(self.side.frame(self.inferior)?.site.pc),
            other => other,
        })
    }
}
