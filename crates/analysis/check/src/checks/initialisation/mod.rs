//! Finds the use of uninitialised memory. A read of bits that nothing has written gives its register a taint label, and
//! the label follows the value until it is used or overwritten. NaNs and labelled pointers travel in the same way.

mod asynchronous;
mod atomics;
mod matrix;
mod memory;
mod registers;

pub use memory::TrackedAccess;
