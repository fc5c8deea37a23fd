//! Formats the values of expressions for the debugger's `printf` and `dprintf` commands.

use crate::error::{Error, Result, refuse};
use warpstep_printf::PrintfArgument;
use warpstep_symbols::{Expression, Object, ValueFormat, ValueReader, format_value};

/// The debugger reads at most this many bytes of a C string.
pub const MAX_STRING: usize = 4096;

/// Evaluates one expression for each conversion of a format.
struct ExpressionArguments<'a> {
    rest: std::slice::Iter<'a, Expression>,
    reader: ValueReader<'a>,
}

impl ExpressionArguments<'_> {
    fn next<T>(
        &mut self,
        read: impl Fn(ValueReader<'_>, &Object) -> warpstep_symbols::Result<T>,
    ) -> Result<PrintfArgument<T>> {
        let expression = self.rest.next().ok_or_else(|| Error("The format needs more arguments.".into()))?;
        match expression.operand(self.reader).and_then(|object| read(self.reader, &object)) {
            Ok(value) => Ok(PrintfArgument::Known(value)),
            Err(warpstep_symbols::Error::Invalid(message)) => refuse(message),
            Err(error) => Ok(PrintfArgument::Missing(format!("<{error}>"))),
        }
    }
}

impl warpstep_printf::PrintfArguments for ExpressionArguments<'_> {
    type Error = Error;

    fn integer(&mut self, _: usize) -> Result<PrintfArgument<u64>> {
        self.next(|reader, object| reader.integer(object))
    }

    fn double(&mut self) -> Result<PrintfArgument<f64>> {
        self.next(|reader, object| reader.float(object))
    }

    fn text(&mut self) -> Result<PrintfArgument<Vec<u8>>> {
        self.next(|reader, object| reader.string(reader.integer(object)?, MAX_STRING))
    }
}

/// Splits a format at each `%V`, which shows a value of any type as in gdb. Each piece says whether a `%V` follows it.
pub fn split_at_values(format: &str) -> Vec<(&str, bool)> {
    let is_conversion = |&at: &usize| (at - format[..at].trim_end_matches('%').len()).is_multiple_of(2);
    let mut pieces = Vec::new();
    let mut start = 0;
    for at in format.match_indices("%V").map(|(at, _)| at).filter(is_conversion) {
        pieces.push((&format[start..at], true));
        start = at + 2;
    }
    pieces.push((&format[start..], false));
    pieces
}

pub fn format_values(format: &str, values: &[Expression], reader: ValueReader<'_>) -> Result<String> {
    let mut arguments = ExpressionArguments { rest: values.iter(), reader };
    let mut text = Vec::new();
    for (piece, has_value) in split_at_values(format) {
        warpstep_printf::format(piece.as_bytes(), &mut arguments, &mut text)?;
        if has_value {
            let (PrintfArgument::Known(shown) | PrintfArgument::Missing(shown)) =
                arguments.next(|reader, object| format_value(Ok(object.clone()), ValueFormat::default(), reader))?;
            text.extend(shown.bytes());
        }
    }
    if arguments.rest.len() > 0 {
        return refuse("The format needs fewer arguments.");
    }
    Ok(String::from_utf8_lossy(&text).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use warpstep_symbols::Scope;

    fn printf(format: &str, values: &str) -> Result<String> {
        format_values(format, &Expression::parse_list(values, &Scope::empty()).unwrap(), ValueReader::Nothing)
    }

    #[test]
    fn an_escaped_percent_sign_does_not_begin_a_value() {
        assert_eq!(split_at_values("a%Vb"), [("a", true), ("b", false)]);
        assert_eq!(split_at_values("100%%V"), [("100%%V", false)]);
        assert_eq!(split_at_values("100%%%V"), [("100%%", true), ("", false)]);
    }

    #[test]
    fn c_conversions_and_values_take_arguments_in_order() {
        assert_eq!(printf("%03d %V %.1f%%", "7, 2 * 3, 0.25 + 0.25").unwrap(), "007 6 0.5%");
    }

    #[test]
    fn the_number_of_arguments_must_match() {
        assert_eq!(printf("%d %V", "1"), refuse("The format needs more arguments."));
        assert_eq!(printf("%d", "1, 2"), refuse("The format needs fewer arguments."));
    }
}
