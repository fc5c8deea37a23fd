//! Formats numbers and names for reports.

use crate::data::{OccupancyLimiter, SourceLine};
use std::fmt;

/// Formats a number with commas between the thousands.
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{} {}", grouped(count), if count == 1 { one } else { many })
}

/// Formats a ratio with one decimal, unless that decimal is 0.
pub fn ratio(numerator: u64, denominator: u64) -> String {
    format!("{:.1}", numerator as f64 / denominator.max(1) as f64).trim_end_matches(".0").into()
}

pub fn percent(fraction: f64) -> String {
    format!("{} %", (100.0 * fraction).round())
}

/// Formats a value with three significant figures, in the largest unit that fits. Each unit is a thousand of the one
/// before.
fn in_units(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        value /= 1000.0;
        unit += 1;
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn duration(nanoseconds: u64) -> String {
    in_units(nanoseconds as f64, &["ns", "µs", "ms", "s"])
}

pub fn bytes(count: f64) -> String {
    in_units(count, &["B", "kB", "MB", "GB", "TB"])
}

pub fn flops(count: f64) -> String {
    in_units(count, &["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP", "PFLOP"])
}

/// Cuts a text off after `width` characters, since the name of a template can fill a screen.
pub fn shortened(text: &str, width: usize) -> String {
    text.char_indices().nth(width).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

/// Lists the first few names, and counts the rest.
pub fn name_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let shown = names.by_ref().take(3).map(|name| shortened(name, 60)).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

pub fn configuration(grid: [u32; 3], block: [u32; 3]) -> String {
    format!("<<<{},{}>>>", warpstep_gpu_interface::Dim3(grid), warpstep_gpu_interface::Dim3(block))
}

impl fmt::Display for SourceLine {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.file.rsplit('/').next().unwrap_or_default(), self.line)
    }
}

impl fmt::Display for OccupancyLimiter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            OccupancyLimiter::Warps => "warps",
            OccupancyLimiter::Blocks => "blocks",
            OccupancyLimiter::Registers => "registers",
            OccupancyLimiter::SharedMemory => "shared memory",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_round_into_the_next_unit() {
        assert_eq!([999, 1000, 1_004_096].map(grouped), ["999", "1,000", "1,004,096"]);
        assert_eq!([7, 9_996, 999_600, 2_345_000].map(duration), ["7 ns", "10.0 µs", "1.00 ms", "2.35 ms"]);
        assert_eq!([ratio(64, 2), ratio(100, 10), ratio(9, 2)], ["32", "10", "4.5"]);
    }
}
