//! The values of variables, expressions, arrays and memory, formatted for the user.

use super::SourceLine;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NamedValue {
    pub name: String,
    pub value: String,
}

/// A value in an editor's tree of variables, where it may expand into members or elements.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct InspectedValue {
    pub name: String,
    pub expression: String,
    pub value: String,
    pub ty: String,
    /// How many members or elements the value expands into.
    pub parts: u64,
    pub is_array: bool,
    /// The address that a pointer holds, or the address of any other value.
    pub address: Option<u64>,
}

/// A value that has entered the value history.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PrintedValue {
    /// The N of `$N`.
    pub number: usize,
    pub value: String,
}

/// An expression's value in one thread of a warp or a block.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ThreadValue {
    /// The text to show. Unless the value is known, it gives the reason in angle brackets.
    pub value: String,
    pub status: ValueStatus,
    /// The thread's line, if that is not the line of the thread in focus.
    pub elsewhere: Option<SourceLine>,
}

/// Whether a thread has a value for an expression, and if not, why.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ValueStatus {
    Known,
    /// The thread is in the function, but the value is optimised out, unassigned or cannot be computed.
    Unavailable,
    Exited,
    /// The thread has no frame in the selected frame's function.
    OutsideFunction,
}

/// One value in the answer to `why`. The values that it was computed from follow it, with a depth that is one greater.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Derivation {
    pub depth: usize,
    pub name: String,
    pub value: String,
    /// What produced the value, in words.
    pub origin: String,
    pub line: Option<SourceLine>,
}

/// How the `x` command reads memory: the N, F and U of `x/NFU`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MemoryFormat {
    pub count: u64,
    pub letter: char,
    pub size: u8,
    /// Whether a float of two bytes is a bfloat16 rather than a half.
    pub is_bfloat: bool,
}

/// One page of an array's values. An array of several dimensions counts as one long row of its innermost elements.
///
/// The VS Code extension reads this as JSON.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArrayPage {
    /// The number of elements in the whole array.
    pub length: u64,
    /// Whether the array is what lies between a pointer and the end of its allocation.
    pub fills_allocation: bool,
    /// The last dimension, if there are several.
    pub columns: Option<u64>,
    /// The path to each number within an element, such as `.x`. A plain number has one path, which is empty.
    pub members: Vec<String>,
    /// The index of the page's first element.
    pub first: u64,
    /// The number of elements in a full page.
    pub page_length: u64,
    /// For each element of the page, a value for each member.
    pub values: Vec<String>,
    pub summary: ArraySummary,
}

/// Statistics of an array, or of its beginning if it is large.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArraySummary {
    /// How many elements the summary covers, from the array's start.
    pub length: u64,
    pub nans: u64,
    /// The index of the first element that holds a NaN.
    pub first_nan: Option<u64>,
    /// How many of the values cannot be known, such as those that nothing has assigned.
    pub unknown: u64,
    /// The lowest and the highest finite value.
    pub range: Option<(f64, f64)>,
}

impl ArraySummary {
    /// Counts one number of the element at `index`. `None` stands for a number that cannot be known.
    #[inline]
    pub fn add(&mut self, index: u64, value: Option<f64>) {
        match value {
            None => self.unknown += 1,
            Some(value) if value.is_nan() => {
                self.nans += 1;
                self.first_nan.get_or_insert(index);
            }
            Some(value) if value.is_finite() => {
                let (low, high) = self.range.unwrap_or((value, value));
                self.range = Some((low.min(value), high.max(value)));
            }
            Some(_) => {}
        }
    }
}

#[cfg(test)]
#[test]
fn a_summary_keeps_the_range_of_finite_values_and_counts_the_rest() {
    let mut summary = ArraySummary::default();
    let values = [Some(2.0), Some(f64::INFINITY), Some(f64::NAN), None, Some(-1.0), Some(f64::NAN)];
    (0..).zip(values).for_each(|(index, value)| summary.add(index, value));
    assert_eq!((summary.range, summary.nans, summary.first_nan, summary.unknown), (Some((-1.0, 2.0)), 2, Some(2), 1));
}

/// Where a value lies in memory, in one piece.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MemoryExtent {
    pub address: u64,
    /// The length of each dimension, outermost first. It is empty for anything but an array.
    pub shape: Vec<u64>,
    pub element_size: u64,
    /// This is `None` unless the elements are numbers.
    pub element_type: Option<NumberEncoding>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum NumberEncoding {
    Bool,
    Signed,
    Unsigned,
    Float,
    BrainFloat,
}
