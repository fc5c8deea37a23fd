//! Formats C format strings, for `printf` in kernels and `dprintf` in the debugger. Like CUDA, it leaves each
//! conversion to the host's C library.
//!
//! Invariant: `snprintf` gets one conversion, built here from checked parts, and one argument of the matching type.
//!
//! Internal to warpstep: no interface here is stable.
#![allow(unsafe_code)]

#[cfg(test)]
mod tests;

use std::ffi::CString;

/// Larger widths and precisions are reduced to this, which bounds the output.
const MAX_FIELD: i64 = 1 << 16;

/// The arguments that follow the format string. Each method consumes the next one.
pub trait PrintfArguments {
    type Error;
    /// Reads an integer of `size` bytes, which is 4 or 8.
    fn integer(&mut self, size: usize) -> Result<PrintfArgument<u64>, Self::Error>;
    fn double(&mut self) -> Result<PrintfArgument<f64>, Self::Error>;
    fn text(&mut self) -> Result<PrintfArgument<Vec<u8>>, Self::Error>;
}

/// An argument, whose value the debugger may be unable to read.
pub enum PrintfArgument<T> {
    Known(T),
    /// This note is printed in place of the conversion.
    Missing(String),
}

impl<T> PrintfArgument<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> PrintfArgument<U> {
        match self {
            PrintfArgument::Known(value) => PrintfArgument::Known(convert(value)),
            PrintfArgument::Missing(note) => PrintfArgument::Missing(note),
        }
    }
}

/// An argument in the type that `snprintf` expects.
enum CValue {
    Int(i32),
    Long(u64),
    Double(f64),
    Text(CString),
}

/// Appends the formatted text to `out`. A conversion that is not known is copied as it is written.
pub fn format<A: PrintfArguments>(format: &[u8], arguments: &mut A, out: &mut Vec<u8>) -> Result<(), A::Error> {
    let mut rest = format;
    while let Some(percent) = rest.iter().position(|&byte| byte == b'%') {
        out.extend(&rest[..percent]);
        let whole = &rest[percent..];
        rest = &whole[1..];
        let mut spec = format!("%{}", take_while(&mut rest, b"-+ #0").escape_ascii());
        spec.extend(parse_field(&mut rest, arguments)?.map(|width| width.to_string()));
        if let Some(after) = rest.strip_prefix(b".") {
            rest = after;
            let precision = parse_field(&mut rest, arguments)?.unwrap_or(0);
            spec.extend((precision >= 0).then(|| format!(".{precision}")));
        }
        let length = take_while(&mut rest, b"hlzjt");
        let conversion = rest.split_off_first().copied().unwrap_or(0);
        let is_integer = b"diouxX".contains(&conversion);
        let (length, value): (&[u8], _) = match conversion {
            _ if is_integer && matches!(length, [] | b"h" | b"hh") => {
                (length, arguments.integer(4)?.map(|bits| CValue::Int(bits as i32)))
            }
            _ if is_integer => (b"ll", arguments.integer(8)?.map(CValue::Long)),
            b'c' => (b"", arguments.integer(4)?.map(|bits| CValue::Int(bits as i32))),
            b'p' => (b"", arguments.integer(8)?.map(CValue::Long)),
            b'e' | b'E' | b'f' | b'F' | b'g' | b'G' | b'a' | b'A' => (b"", arguments.double()?.map(CValue::Double)),
            b's' => (b"", arguments.text()?.map(|text| CValue::Text(CString::new(text).unwrap_or_default()))),
            _ => {
                out.extend(if conversion == b'%' { b"%" } else { &whole[..whole.len() - rest.len()] });
                continue;
            }
        };
        match value {
            PrintfArgument::Known(value) => {
                append_converted(&[spec.as_bytes(), length, &[conversion, 0]].concat(), &value, out)
            }
            PrintfArgument::Missing(note) => out.extend(note.bytes()),
        }
    }
    out.extend(rest);
    Ok(())
}

/// Formats a number as `%.{digits}g` does.
pub fn general(value: f64, digits: u8) -> String {
    let mut text = Vec::new();
    append_converted(format!("%.{digits}g\0").as_bytes(), &CValue::Double(value), &mut text);
    String::from_utf8_lossy(&text).into_owned()
}

fn take_while<'a>(rest: &mut &'a [u8], wanted: &[u8]) -> &'a [u8] {
    let (taken, after) = rest.split_at(rest.iter().take_while(|byte| wanted.contains(byte)).count());
    *rest = after;
    taken
}

/// Parses a width or precision, which is digits, or `*` for the next argument.
fn parse_field<A: PrintfArguments>(rest: &mut &[u8], arguments: &mut A) -> Result<Option<i64>, A::Error> {
    if let Some(after) = rest.strip_prefix(b"*") {
        *rest = after;
        let PrintfArgument::Known(bits) = arguments.integer(4)? else { return Ok(None) };
        return Ok(Some(i64::from(bits as i32).clamp(-MAX_FIELD, MAX_FIELD)));
    }
    let digits = take_while(rest, b"0123456789").iter().map(|digit| i64::from(digit - b'0'));
    Ok(digits.reduce(|number, digit| (number * 10 + digit).min(MAX_FIELD)))
}

/// C leaves open how pointers, infinities and NaNs are spelt. Returns a conversion that gives glibc's spelling anywhere.
fn as_on_linux(spec: &[u8], value: &CValue) -> Option<(Vec<u8>, CValue)> {
    let [b'%', options @ .., conversion, 0] = spec else { return None };
    let text = match *value {
        CValue::Long(0) if *conversion == b'p' => "(nil)".into(),
        CValue::Long(address) if *conversion == b'p' => {
            return Some(([b"%#", options, b"llx\0"].concat(), CValue::Long(address)));
        }
        CValue::Double(number) if !number.is_finite() => {
            let sign = ["+", " "].into_iter().find(|sign| options.contains(&sign.as_bytes()[0]));
            let sign = if number.is_sign_negative() { "-" } else { sign.unwrap_or_default() };
            let text = format!("{sign}{}", if number.is_nan() { "nan" } else { "inf" });
            if conversion.is_ascii_uppercase() { text.to_uppercase() } else { text }
        }
        _ => return None,
    };
    let mut rest = options;
    let left: &[u8] = if take_while(&mut rest, b"-+ #0").contains(&b'-') { b"-" } else { b"" };
    let spec = [b"%", left, take_while(&mut rest, b"0123456789"), b"s\0"].concat();
    Some((spec, CValue::Text(CString::new(text).ok()?)))
}

/// `spec` must be one conversion of the type of `value`, followed by a NUL.
fn append_converted(spec: &[u8], value: &CValue, out: &mut Vec<u8>) {
    if !cfg!(target_os = "linux")
        && let Some((spec, value)) = as_on_linux(spec, value)
    {
        return append_converted(&spec, &value, out);
    }
    let print = |buffer: &mut [u8]| {
        let to = buffer.as_mut_ptr().cast();
        let room = buffer.len();
        let spec = spec.as_ptr().cast();
        // SAFETY: the module's invariant; `spec` ends in a NUL.
        let length = unsafe {
            match value {
                CValue::Int(value) => libc::snprintf(to, room, spec, *value),
                CValue::Long(value) => libc::snprintf(to, room, spec, *value),
                CValue::Double(value) => libc::snprintf(to, room, spec, *value),
                CValue::Text(text) => libc::snprintf(to, room, spec, text.as_ptr()),
            }
        };
        length.max(0) as usize
    };
    let start = out.len();
    out.resize(start + print(&mut []) + 1, 0);
    print(&mut out[start..]);
    out.pop();
}
