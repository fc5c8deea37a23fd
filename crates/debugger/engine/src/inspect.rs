//! Expressions, variables, registers and memory, in the selected frame.

use crate::code::source_line;
use crate::data::{Printed, ThreadRange, ThreadValue, Units, Variable};
use crate::focus::FrameRef;
use crate::{Error, Result, Session, refuse};
use warpstep_gpu_interface::{Lane, lanes};
use warpstep_printf::Argument;
use warpstep_symbols::{Expression, Format, Object, Reader, Scope, Write, parse_type, show};

const MAX_UNITS: u64 = 1 << 16;
const MAX_STRING: usize = 4096;

/// The values of a `dprintf` or `printf`.
struct Values<'a> {
    rest: std::slice::Iter<'a, Expression>,
    reader: Reader<'a>,
}

impl Values<'_> {
    fn next<T>(&mut self, read: impl Fn(Reader<'_>, &Object) -> warpstep_symbols::Result<T>) -> Result<Argument<T>> {
        let expression = self.rest.next().ok_or_else(|| Error("The format needs more arguments.".into()))?;
        match expression.operand(self.reader).and_then(|object| read(self.reader, &object)) {
            Ok(value) => Ok(Argument::Known(value)),
            Err(warpstep_symbols::Error::Invalid(message)) => refuse(message),
            Err(error) => Ok(Argument::Missing(format!("<{error}>"))),
        }
    }
}

impl warpstep_printf::Arguments for Values<'_> {
    type Error = Error;

    fn integer(&mut self, _: usize) -> Result<Argument<u64>> {
        self.next(|reader, object| reader.integer(object))
    }

    fn double(&mut self) -> Result<Argument<f64>> {
        self.next(|reader, object| reader.float(object))
    }

    fn text(&mut self) -> Result<Argument<Vec<u8>>> {
        self.next(|reader, object| reader.string(reader.integer(object)?, MAX_STRING))
    }
}

/// Cuts a format at each `%V`, which as in gdb shows any value, and tells whether one follows.
pub fn pieces(format: &str) -> Vec<(&str, bool)> {
    let is_conversion = |&at: &usize| (at - format[..at].trim_end_matches('%').len()).is_multiple_of(2);
    let mut pieces = Vec::new();
    let mut start = 0;
    for at in format.match_indices("%V").map(|(at, _)| at).filter(is_conversion) {
        pieces.push((&format[std::mem::replace(&mut start, at + 2)..at], true));
    }
    pieces.push((&format[start..], false));
    pieces
}

pub fn formatted(format: &str, values: &[Expression], reader: Reader<'_>) -> Result<String> {
    let mut values = Values { rest: values.iter(), reader };
    let mut text = Vec::new();
    for (piece, has_value) in pieces(format) {
        warpstep_printf::format(piece.as_bytes(), &mut values, &mut text)?;
        if has_value {
            let (Argument::Known(shown) | Argument::Missing(shown)) =
                values.next(|reader, object| show(Ok(object.clone()), Format::default(), reader))?;
            text.extend(shown.bytes());
        }
    }
    if values.rest.len() > 0 {
        refuse("The format needs fewer arguments.")
    } else {
        Ok(String::from_utf8_lossy(&text).into_owned())
    }
}

fn format_for(letter: Option<char>) -> Result<Format> {
    match letter {
        Some(letter) if !Format::LETTERS.contains(letter) => {
            refuse(format!("Undefined output format \"{letter}\"; use one of {}.", Format::LETTERS))
        }
        _ => Ok(Format { letter, ..Format::default() }),
    }
}

impl Session {
    pub(crate) fn context_of(&self, frame: Option<FrameRef>) -> (Scope<'_>, Reader<'_>) {
        let (mut scope, reader) = match (frame, self.gpu()) {
            (Some(frame), Ok(gpu)) => (self.code.scope(frame.place), Reader::Thread(gpu, frame.activation)),
            _ => (self.code.all().next().map(|symbols| symbols.global_scope()).unwrap_or_default(), Reader::Nothing),
        };
        scope.history = &self.history;
        if frame.is_none() && self.is_on_host() {
            self.forget_host_memory();
            scope.host = Some(self);
            return (scope, Reader::Host(self));
        }
        (scope, reader)
    }

    pub(crate) fn context(&self) -> (Scope<'_>, Reader<'_>) {
        self.context_of(self.selected().ok())
    }

    /// Without a thread, a name that is not found is most likely a local: say why there is none.
    pub(crate) fn parse(&self, text: &str) -> Result<Expression> {
        Expression::parse(text, &self.context().0).map_err(|error| match self.live_focus() {
            Err(why) if !self.is_on_host() => Error(format!("{error} {why}")),
            _ => error.into(),
        })
    }

    /// Evaluates an expression, and carries out an assignment.
    pub fn execute(&mut self, text: &str) -> Result {
        if self.is_for_gdb(text) {
            return self.host_console(&format!("set var {text}")).map(drop);
        }
        let expression = self.parse(text)?;
        if !expression.is_assignment() {
            return refuse("That is not an assignment; write VARIABLE = VALUE.");
        }
        self.assign(&expression)
    }

    fn assign(&mut self, expression: &Expression) -> Result {
        let Some(write) = expression.assignment(self.context().1)? else { return Ok(()) };
        self.require_present()?;
        if self.is_on_host() {
            return refuse("An assignment that names the device's data needs a stop in a kernel.");
        }
        let frame = self.selected()?.activation;
        let gpu = self.gpu_mut()?;
        let result = match write {
            Write::Memory(address, bytes) => gpu.write(frame.lane, address, &bytes),
            Write::Register(name, bits) => gpu.set_register(frame, &name, bits),
        };
        result.map_err(|error| Error(error.to_string()))
    }

    /// Like [`Session::evaluate`], but it may assign, and the result joins the history.
    pub fn print(&mut self, text: &str, letter: Option<char>) -> Result<Printed> {
        if self.is_for_gdb(text) {
            let value = self.host_value(text, letter)?;
            self.history.push(None);
            return Ok(Printed { number: self.history.len(), value });
        }
        let expression = self.parse(text)?;
        let format = Format { shows_pointer_type: true, ..format_for(letter)? };
        self.assign(&expression)?;
        let reader = self.context().1;
        let object = expression.evaluate(reader);
        let kept = object.as_ref().ok().and_then(|object| reader.snapshot(object));
        let value = show(object, format, reader)?;
        self.history.push(kept);
        Ok(Printed { number: self.history.len(), value })
    }

    pub fn evaluate(&self, text: &str, letter: Option<char>) -> Result<String> {
        if self.is_for_gdb(text) {
            return self.host_value(text, letter);
        }
        self.evaluate_in(self.selected().ok(), text, letter)
    }

    fn evaluate_in(&self, frame: Option<FrameRef>, text: &str, letter: Option<char>) -> Result<String> {
        let (scope, reader) = self.context_of(frame);
        let expression = Expression::parse(text, &scope)?;
        if expression.is_assignment() {
            return refuse("Only `print` and `set var` can assign, for the thread in focus.");
        }
        Ok(show(expression.evaluate(reader), format_for(letter)?, reader)?)
    }

    /// An expression for each thread of the focus's warp or block, in that thread's own frame of the selected function.
    pub fn evaluate_across(
        &self,
        text: &str,
        letter: Option<char>,
        whole_block: bool,
    ) -> Result<Vec<ThreadRange<ThreadValue>>> {
        let focus = self.live_focus()?;
        let selected = self.selected()?;
        let gpu = self.gpu()?;
        self.parse(text).and(format_for(letter))?;
        let source_frame = |frame: FrameRef| self.code.frames(frame.place.pc).swap_remove(frame.place.inner_frames);
        let own = source_frame(selected);
        let own_height = self.stack_height(selected);
        let value_for = |lane: Lane| {
            let in_function = self.frames_of(lane).filter(|&frame| source_frame(frame).function == own.function);
            let Some(frame) = in_function.min_by_key(|&frame| self.stack_height(frame).abs_diff(own_height)) else {
                let state =
                    if gpu.call_stack(lane).is_empty() { "exited".into() } else { format!("not in {}", own.function) };
                return ThreadValue { value: format!("<{state}>"), elsewhere: None };
            };
            let value = self.evaluate_in(Some(frame), text, letter).unwrap_or_else(|error| format!("<{error}>"));
            let line = source_frame(frame).line;
            ThreadValue { value, elsewhere: line.as_ref().filter(|_| line != own.line).map(source_line) }
        };
        let mut ranges = Vec::new();
        for warp in gpu.warps().iter().filter(|warp| {
            if whole_block {
                (warp.launch, warp.block) == (focus.launch, focus.thread.block)
            } else {
                warp.id == focus.lane.warp
            }
        }) {
            for lane in lanes(warp.launched).map(|index| Lane { warp: warp.id, index: index as u32 }) {
                let Some(thread) = gpu.coordinates(lane) else { continue };
                ThreadRange::fold(&mut ranges, thread, true, lane == focus.lane, value_for(lane));
            }
        }
        Ok(ranges)
    }

    pub fn format(&self, format: &str, values: &str) -> Result<String> {
        if self.is_for_gdb(values) {
            return self.host_format(format, values);
        }
        let (scope, reader) = self.context();
        formatted(format, &if values.is_empty() { Vec::new() } else { Expression::parse_list(values, &scope)? }, reader)
    }

    /// The type of an expression, or the type that the text names.
    pub fn type_of(&self, text: &str, with_members: bool) -> Result<String> {
        if self.is_for_gdb(text) {
            let shown = self.host_console(&format!("{} {text}", if with_members { "ptype" } else { "whatis" }))?;
            return Ok(shown.trim_start_matches("type = ").trim_end().into());
        }
        let ty = match parse_type(text, &self.context().0) {
            Some(ty) => ty,
            None => {
                let expression = self.parse(text)?;
                expression.evaluate(self.context().1).or_else(|_| expression.evaluate(Reader::TypesOnly))?.ty
            }
        };
        Ok(if with_members { ty.definition() } else { ty.to_string() })
    }

    /// The parameters, or else the locals.
    pub fn variables(&self, parameters: bool) -> Result<Vec<Variable>> {
        if self.is_on_host() {
            return self.host_variables(parameters);
        }
        let frame = self.selected()?;
        let variables = self.variables_in(frame, parameters, false)?;
        if variables.is_empty() && !self.code.scope(frame.place).has_variables() {
            return refuse(
                "This code has no information on variables: build it with -G. `info registers` works without.",
            );
        }
        Ok(variables)
    }

    /// The names in scope, for completion.
    pub fn variable_names(&self) -> Vec<String> {
        self.context().0.names().map(String::from).collect()
    }

    /// The registers that have values.
    pub fn register_names(&self) -> Result<Vec<String>> {
        let gpu = self.gpu()?;
        let frame = self.selected()?.activation;
        let mut names = gpu.register_names(frame);
        names.retain(|name| gpu.register(frame, name).is_ok());
        Ok(names)
    }

    /// What an expression points to: a pointer's or number's value, or where anything else lies.
    pub fn address(&self, text: &str) -> Result<u64> {
        if self.is_for_gdb(text) {
            return self.host_address(text);
        }
        let reader = self.context().1;
        let object = self.parse(text)?.operand(reader)?;
        match (reader.integer(&object), object.address()) {
            (Err(warpstep_symbols::Error::Invalid(_)), Some(address)) => Ok(address),
            (result, _) => Ok(result?),
        }
    }

    /// Each unit's address and value, and the address after the last. The list ends early at unreadable memory.
    pub fn examine(&self, mut address: u64, units: Units) -> Result<(Vec<(u64, String)>, u64)> {
        if units.count > MAX_UNITS {
            return refuse(format!("At most {MAX_UNITS} units can be shown at once."));
        }
        let reader = self.context().1;
        let letter = Some(units.letter).filter(|&letter| letter != 's');
        let name = match (units.letter, units.size) {
            ('s', _) => "char *".into(),
            ('f', 2) if units.is_bfloat => "nv_bfloat16".into(),
            ('f', size) => ["half", "float", "double"][usize::from(size / 4)].into(),
            (_, size) => format!("int{}_t", size * 8),
        };
        let ty =
            parse_type(&name, &Scope::empty()).ok_or_else(|| Error(format!("No unit has {} bytes.", units.size)))?;
        let format = format_for(letter.map(|letter| if letter == 'x' { 'z' } else { letter }))?;
        let read = |address| match letter {
            Some(_) => show(Ok(Object::at(ty.clone(), address)), format, reader).map(|text| (text, units.size.into())),
            None => reader
                .string(address, MAX_STRING)
                .map(|text| (format!("\"{}\"", text.escape_ascii()), text.len() as u64 + 1)),
        };
        let mut values = Vec::new();
        for _ in 0..units.count {
            let (text, size) = match read(address) {
                Err(_) if !values.is_empty() => break,
                result => result?,
            };
            values.push((address, text));
            address += size;
        }
        Ok((values, address))
    }
}
