//! Puts what the checks have found into words, with source lines, and adds it to the report.

mod host;
mod kernel;

pub use host::{STREAM_RACE_ADVICE, STREAM_RACE_TITLE, locate_address};
pub mod pixels;
