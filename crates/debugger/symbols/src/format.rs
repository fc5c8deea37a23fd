//! Formats values as text, in gdb's style.

use crate::error::{Error, Result};
use crate::library::{self, IntTuple, Tensor, View};
use crate::number_value::NumberValue;
use crate::types::{EnumType, MAX_NESTING, NumberKind, NumberType, Type};
use crate::value::{Object, ValuePlace, ValueReader};
use warpstep_gpu_interface::Unavailable;

/// A run of this many equal elements is shown once, with its length.
const MIN_RUN: usize = 10;
/// How many scalars are read for one value.
const MAX_READ: usize = 1 << 20;

#[derive(Debug, Clone, Copy)]
pub struct ValueFormat {
    /// One of gdb's format letters, which are in [`ValueFormat::LETTERS`].
    pub letter: Option<char>,
    /// Whether an outermost pointer is preceded by its type, as in `print`.
    pub shows_pointer_type: bool,
    /// Whether only scalars are shown, as in a backtrace.
    pub is_brief: bool,
    /// How many array elements or characters are shown. A run of equal elements counts as at most `MIN_RUN`.
    pub max_elements: usize,
    /// Whether each member has a line of its own.
    pub is_pretty: bool,
}

impl Default for ValueFormat {
    fn default() -> ValueFormat {
        ValueFormat { letter: None, shows_pointer_type: false, is_brief: false, max_elements: 200, is_pretty: false }
    }
}

impl ValueFormat {
    pub const LETTERS: &str = "xotducafzr";
}

/// Formats a value. One that cannot be known becomes a note in angle brackets, but an error in the expression stays an
/// error.
pub fn format_value(object: Result<Object>, format: ValueFormat, reader: ValueReader<'_>) -> Result<String> {
    match try_format_value(object, format, reader) {
        Err(error @ (Error::Unknowable(_) | Error::Unavailable(Unavailable::Unassigned | Unavailable::Unknown(_)))) => {
            Ok(error_note(error))
        }
        other => other,
    }
}

/// Formats a value, or returns the error that prevents it. Only a member or element that cannot be read becomes a note.
pub fn try_format_value(object: Result<Object>, format: ValueFormat, reader: ValueReader<'_>) -> Result<String> {
    let is_raw = format.letter == Some('r');
    let format = ValueFormat { letter: format.letter.filter(|_| !is_raw), ..format };
    Printer { format, reader, is_raw, reads_left: MAX_READ, indent: 0 }.object(&object?, 0)
}

fn error_note(error: Error) -> String {
    format!("<{error}>")
}

struct Printer<'a> {
    format: ValueFormat,
    reader: ValueReader<'a>,
    /// Whether the types of libraries show their members, as any other does.
    is_raw: bool,
    reads_left: usize,
    /// How many records enclose the value.
    indent: usize,
}

impl Printer<'_> {
    fn nested(&mut self, object: Result<Object>, depth: usize) -> String {
        object.and_then(|object| self.object(&object, depth + 1)).unwrap_or_else(error_note)
    }

    fn object(&mut self, object: &Object, depth: usize) -> Result<String> {
        self.reads_left = self.reads_left.saturating_sub(1);
        let is_too_much = self.format.is_brief || depth > MAX_NESTING || self.reads_left == 0;
        let ty = object.ty.unqualified();
        let prefix =
            if depth == 0 && self.format.shows_pointer_type { format!("({}) ", object.ty) } else { String::new() };
        match ty {
            Type::Record(_) if let Some(view) = self.view_of(object, is_too_much) => self.view(view, depth),
            Type::Record(_) | Type::Array(..) if is_too_much => Ok("...".into()),
            Type::Record(_) | Type::Array(..) if depth == 0 && self.is_unreadable(object) => {
                self.reader.bits(object).map(|_| String::new())
            }
            Type::Record(record) => {
                self.indent += 1;
                let members = record.members().iter().map(|member| {
                    let value = self.nested(self.reader.member(object, member), depth);
                    match (member.is_base, member.name.as_str()) {
                        (true, _) => format!("<{}> = {value}", member.ty),
                        (_, "") => value,
                        (_, name) => format!("{name} = {value}"),
                    }
                });
                let members: Vec<_> = members.collect();
                self.indent -= 1;
                Ok(self.braces(&members))
            }
            Type::Array(_, 0) | Type::Function => Ok(format!("{prefix}{:#x}", object.address().unwrap_or(0))),
            Type::Array(element, length) => Ok(self.array(object, element, *length, depth)),
            Type::Reference(target) => {
                let address = self.reader.bits(object)?;
                Ok(format!(
                    "{prefix}@{address:#x}: {}",
                    self.nested(Ok(Object::at((**target).clone(), address)), depth)
                ))
            }
            _ if self.format.letter.is_some() => self.with_format_letter(object),
            Type::Pointer(target) => {
                let address = self.reader.bits(object)?;
                Ok(match target.number() {
                    Some(NumberType::CHAR) if address != 0 => {
                        format!(
                            "{address:#x} {}",
                            self.reader
                                .string(address, self.format.max_elements)
                                .map_or_else(error_note, |text| quoted(&text, text.len() == self.format.max_elements))
                        )
                    }
                    _ => format!("{prefix}{address:#x}"),
                })
            }
            Type::Enum(enumeration) => Ok(enumerator(enumeration, self.reader.all_bits(object)?)),
            _ => Ok(format_number(self.reader.scalar(object)?, ty.number().unwrap_or(NumberType::INT))),
        }
    }

    fn braces(&self, members: &[String]) -> String {
        if !self.format.is_pretty || members.is_empty() {
            return format!("{{{}}}", members.join(", "));
        }
        let margin = "  ".repeat(self.indent);
        format!("{{\n{margin}  {}\n{margin}}}", members.join(&format!(",\n{margin}  ")))
    }

    /// Where there is little room, only a type that stands for a scalar has a view. One that cannot be read is shown raw.
    fn view_of(&self, object: &Object, is_short_of_room: bool) -> Option<View> {
        let is_wanted = !self.is_raw || matches!(object.place, ValuePlace::View(_));
        // A backtrace must not read the members of every argument.
        let is_cheap = || {
            library::wrapped_number(&object.ty).is_some()
                || object.ty.record().is_some_and(|record| record.members().is_empty())
        };
        let view =
            (is_wanted && (!is_short_of_room || is_cheap())).then(|| library::view(object, self.reader).ok()?)??;
        (!is_short_of_room || matches!(view, View::Value(_) | View::IntTuple(IntTuple::Integer(_)))).then_some(view)
    }

    fn view(&mut self, view: View, depth: usize) -> Result<String> {
        Ok(match view {
            View::Value(value) | View::Optional(Some(value)) => self.object(&value, depth)?,
            View::Optional(None) => "nullopt".into(),
            View::Elements(_, 0) => "{}".into(),
            View::Elements(array, _) => self.object(&array, depth)?,
            View::Tuple(items) => format!(
                "{{{}}}",
                items.into_iter().map(|item| self.nested(Ok(item), depth)).collect::<Vec<_>>().join(", ")
            ),
            View::Complex([real, imaginary]) => {
                format!("{} + {}i", self.nested(Ok(real), depth), self.nested(Ok(imaginary), depth))
            }
            View::Properties(all) => {
                self.indent += 1;
                let members: Vec<_> = all
                    .into_iter()
                    .map(|(name, value)| format!("{name} = {}", self.nested(Ok(value), depth)))
                    .collect();
                self.indent -= 1;
                self.braces(&members)
            }
            View::IntTuple(tuple) => tuple.to_string(),
            View::Layout(layout) => layout.to_string(),
            View::Tensor(tensor) => {
                let elements = self.rows(&tensor, depth, &mut { self.format.max_elements });
                let address = tensor.first.address().unwrap_or(0);
                if tensor.is_cute { format!("{address:#x} o {} = {elements}", tensor.layout) } else { elements }
            }
        })
    }

    /// Shows a tensor as nested lists, with one level for each mode, until `left` elements have been shown.
    fn rows(&mut self, tensor: &Tensor, depth: usize, left: &mut usize) -> String {
        let modes = tensor.layout.shape.modes();
        let length = modes.first().map_or(1, |mode| mode.size().value.max(0) as u64);
        let reader = self.reader;
        if modes.len() <= 1 {
            let shown = length.min(*left as u64);
            *left -= (shown as usize).max(1).min(*left);
            let at =
                |index: u64| if modes.is_empty() { Ok(tensor.first.clone()) } else { tensor.row(index as i64, reader) };
            let text = self.sequence(shown, depth, at);
            return if shown < length { format!("{}...}}", &text[..text.len() - 1]) } else { text };
        }
        let mut rows = Vec::new();
        while (rows.len() as u64) < length && *left > 0 {
            rows.push(match tensor.row(rows.len() as i64, reader).and_then(|row| library::view(&row, reader)) {
                Ok(Some(View::Tensor(row))) => self.rows(&row, depth, left),
                _ => return "{...}".into(),
            });
            *left -= usize::from(rows.last().is_some_and(|row| row == "{}")).min(*left);
        }
        format!("{{{}{}}}", rows.join(", "), if (rows.len() as u64) < length { "..." } else { "" })
    }

    fn is_unreadable(&self, object: &Object) -> bool {
        object.ty.size() > 0 && matches!(self.reader.bits(object), Err(Error::Unavailable(Unavailable::Memory(_))))
    }

    fn array(&mut self, array: &Object, element: &Type, length: u64, depth: usize) -> String {
        if let (Some(NumberType::CHAR), None, Some(address)) = (element.number(), self.format.letter, array.address())
            && let Ok(mut text) = (0..length.min(self.format.max_elements as u64))
                .map(|index| {
                    self.reader.bits(&Object::at(element.clone(), address.wrapping_add(index))).map(|byte| byte as u8)
                })
                .collect::<Result<Vec<u8>>>()
        {
            text.truncate(text.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
            return quoted(&text, length > self.format.max_elements as u64);
        }
        let reader = self.reader;
        self.sequence(length, depth, |index| reader.part(array, index.wrapping_mul(element.size()), element))
    }

    fn sequence(&mut self, length: u64, depth: usize, element: impl Fn(u64) -> Result<Object>) -> String {
        let mut runs = Vec::<(String, usize)>::new();
        let mut shown = 0;
        let mut index = 0;
        while index < length && self.reads_left > 0 {
            let text = self.nested(element(index), depth);
            match runs.last_mut() {
                Some((last, count)) if *last == text => *count += 1,
                _ if shown >= self.format.max_elements => break,
                _ => runs.push((text, 1)),
            }
            shown += usize::from(runs.last().is_some_and(|&(_, count)| count <= MIN_RUN));
            index += 1;
        }
        let parts = runs.into_iter().map(|(text, count)| match count {
            ..MIN_RUN => vec![text; count].join(", "),
            _ => format!("{text} <repeats {count} times>"),
        });
        format!("{{{}{}}}", parts.collect::<Vec<_>>().join(", "), if index < length { "..." } else { "" })
    }

    /// The integer formats show a float's bits, as gdb does since 7.11.
    fn with_format_letter(&self, object: &Object) -> Result<String> {
        let value = self.reader.scalar(object)?;
        let bits = self.reader.all_bits(object)?;
        let size = object.ty.size() as u8;
        let as_kind = |kind| NumberType::of(kind, size).map(|number| (NumberValue::decode(number, bits), number));
        Ok(match self.format.letter {
            Some('o') if bits == 0 => "0".into(),
            Some('o') => format!("0{bits:o}"),
            Some('t') => format!("{bits:b}"),
            Some('u') => bits.to_string(),
            Some('d') => as_kind(NumberKind::Signed).map_or(0, |(value, _)| value.integer()).to_string(),
            Some('c') => {
                format_number(NumberValue::decode(NumberType::CHAR, value.integer() as u128), NumberType::CHAR)
            }
            Some('f') => {
                format_number(value, object.ty.number().filter(|number| number.is_float()).unwrap_or(NumberType::LONG))
            }
            Some('z') => format!("{bits:#0width$x}", width = usize::from(size) * 2 + 2),
            _ => format!("{bits:#x}"),
        })
    }
}

/// Formats a number as its type suggests. A float gets enough digits to tell it from its neighbours.
pub(crate) fn format_number(value: NumberValue, number: NumberType) -> String {
    match (value, number.kind, number.size) {
        (NumberValue::Integer(0), NumberKind::Bool, _) => "false".into(),
        (NumberValue::Integer(1), NumberKind::Bool, _) => "true".into(),
        (NumberValue::Integer(code), NumberKind::Signed | NumberKind::Unsigned, 1) => {
            format!("{code} '{}'", escaped(code as u8, b'\''))
        }
        (NumberValue::Integer(integer), ..) => integer.to_string(),
        (NumberValue::LargeUnsigned(integer), ..) => integer.to_string(),
        (NumberValue::Float(float), NumberKind::Small(_), _) => warpstep_printf::general(float, 6),
        (NumberValue::Float(float), NumberKind::BrainFloat, _) => warpstep_printf::general(float, 4),
        (NumberValue::Float(float), _, size) => warpstep_printf::general(float, 2 * size + 1),
    }
}

fn escaped(byte: u8, quote: u8) -> String {
    match byte {
        b'\n' => "\\n".into(),
        b'\t' => "\\t".into(),
        _ if byte == quote || byte == b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    }
}

fn quoted(text: &[u8], is_truncated: bool) -> String {
    format!(
        "\"{}\"{}",
        text.iter().map(|&byte| escaped(byte, b'"')).collect::<String>(),
        if is_truncated { "..." } else { "" }
    )
}

fn enumerator(enumeration: &EnumType, bits: u128) -> String {
    let number = enumeration.underlying;
    let stored = |value: i64| NumberValue::Integer(value.into()).encode(number);
    if let Some((name, _)) = enumeration.values.iter().find(|&&(_, value)| stored(value) == bits) {
        return name.clone();
    }
    let are_flags = enumeration.values.iter().all(|&(_, value)| value.count_ones() <= 1);
    let set: Vec<_> = enumeration.values.iter().filter(|&&(_, value)| stored(value) & bits != 0).collect();
    if are_flags && set.len() > 1 && set.iter().fold(0, |all, (_, value)| all | stored(*value)) == bits {
        return format!("({})", set.iter().map(|(name, _)| name.as_str()).collect::<Vec<_>>().join(" | "));
    }
    NumberValue::decode(number, bits).integer().to_string()
}
