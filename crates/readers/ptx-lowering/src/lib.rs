//! Translates PTX to the IR.

mod describe;

pub use describe::describe;
