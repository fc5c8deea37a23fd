//! C format strings, for `printf` in kernels and `dprintf` in the debugger. CUDA leaves each conversion to the host's
//! C library, and so do we.
//!
//! Invariant: `snprintf` gets one conversion, built here from checked parts, and one argument of the matching type.
//!
//! Internal to warpstep: no interface here is stable.
#![allow(unsafe_code)]

use std::ffi::CString;

/// Widths and precisions are cut to this.
const MAX_FIELD: i64 = 1 << 16;

/// The values after the format. Each method takes the next one.
pub trait Arguments {
    type Error;
    /// An integer of 4 or 8 bytes.
    fn integer(&mut self, size: usize) -> Result<Argument<u64>, Self::Error>;
    fn double(&mut self) -> Result<Argument<f64>, Self::Error>;
    fn text(&mut self) -> Result<Argument<Vec<u8>>, Self::Error>;
}

pub enum Argument<T> {
    Known(T),
    /// Printed in place of the conversion.
    Missing(String),
}

impl<T> Argument<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Argument<U> {
        match self {
            Argument::Known(value) => Argument::Known(convert(value)),
            Argument::Missing(note) => Argument::Missing(note),
        }
    }
}

enum Value {
    Int(i32),
    Long(u64),
    Double(f64),
    Text(CString),
}

pub fn format<A: Arguments>(format: &[u8], arguments: &mut A, out: &mut Vec<u8>) -> Result<(), A::Error> {
    let mut rest = format;
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        out.extend(&rest[..percent]);
        let whole = &rest[percent..];
        rest = &whole[1..];
        let mut spec = format!("%{}", take_while(&mut rest, b"-+ #0").escape_ascii());
        spec.extend(field(&mut rest, arguments)?.map(|width| width.to_string()));
        if let Some(after) = rest.strip_prefix(b".") {
            rest = after;
            let precision = field(&mut rest, arguments)?.unwrap_or(0);
            spec.extend((precision >= 0).then(|| format!(".{precision}")));
        }
        let length = take_while(&mut rest, b"hlzjt");
        let conversion = rest.split_off_first().copied().unwrap_or(0);
        let is_integer = b"diouxX".contains(&conversion);
        let (length, value): (&[u8], _) = match conversion {
            _ if is_integer && matches!(length, [] | b"h" | b"hh") => {
                (length, arguments.integer(4)?.map(|bits| Value::Int(bits as i32)))
            }
            _ if is_integer => (b"l", arguments.integer(8)?.map(Value::Long)),
            b'c' => (b"", arguments.integer(4)?.map(|bits| Value::Int(bits as i32))),
            b'p' => (b"", arguments.integer(8)?.map(Value::Long)),
            b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A' => (b"", arguments.double()?.map(Value::Double)),
            b's' => (b"", arguments.text()?.map(|text| Value::Text(CString::new(text).unwrap_or_default()))),
            _ => {
                out.extend(if conversion == b'%' { b"%" } else { &whole[..whole.len() - rest.len()] });
                continue;
            }
        };
        match value {
            Argument::Known(value) => convert(&[spec.as_bytes(), length, &[conversion, 0]].concat(), &value, out),
            Argument::Missing(note) => out.extend(note.bytes()),
        }
    }
    out.extend(rest);
    Ok(())
}

/// `%.{digits}g`.
pub fn general(value: f64, digits: u8) -> String {
    let mut text = Vec::new();
    convert(format!("%.{digits}g\0").as_bytes(), &Value::Double(value), &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

fn take_while<'a>(rest: &mut &'a [u8], wanted: &[u8]) -> &'a [u8] {
    let (taken, after) = rest.split_at(rest.iter().take_while(|byte| wanted.contains(byte)).count());
    *rest = after;
    taken
}

/// A width or precision: digits, or `*` for the next argument.
fn field<A: Arguments>(rest: &mut &[u8], arguments: &mut A) -> Result<Option<i64>, A::Error> {
    if let Some(after) = rest.strip_prefix(b"*") {
        *rest = after;
        let Argument::Known(bits) = arguments.integer(4)? else { return Ok(None) };
        return Ok(Some(i64::from(bits as i32).clamp(-MAX_FIELD, MAX_FIELD)));
    }
    let digits = take_while(rest, b"0123456789").iter().map(|digit| i64::from(digit - b'0'));
    Ok(digits.reduce(|number, digit| (number * 10 + digit).min(MAX_FIELD)))
}

fn convert(spec: &[u8], value: &Value, out: &mut Vec<u8>) {
    let print = |buffer: &mut [u8]| {
        let to = buffer.as_mut_ptr().cast();
        let room = buffer.len();
        let spec = spec.as_ptr().cast();
        // SAFETY: the module's invariant; `spec` ends in a NUL.
        let length = unsafe {
            match value {
                Value::Int(value) => libc::snprintf(to, room, spec, *value),
                Value::Long(value) => libc::snprintf(to, room, spec, *value),
                Value::Double(value) => libc::snprintf(to, room, spec, *value),
                Value::Text(text) => libc::snprintf(to, room, spec, text.as_ptr()),
            }
        };
        length.max(0) as usize
    };
    let start = out.len();
    out.resize(start + print(&mut []) + 1, 0);
    print(&mut out[start..]);
    out.pop();
}
