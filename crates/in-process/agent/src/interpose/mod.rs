//! Finds functions in loaded files, and puts the agent's own in their place.
//!
//! [`patch`] overwrites a function, which also works where it is linked statically. [`symbol_tables`] changes what the
//! dynamic loader finds, which leaves the original callable, and [`wrap`] makes functions that call it.

pub mod current_call;
pub mod patch;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
pub mod processor;
pub mod runtime_symbols;
pub mod stripped;
pub mod symbol_tables;
pub mod wrap;
