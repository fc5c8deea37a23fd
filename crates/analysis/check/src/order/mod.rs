//! The happens-before relation, by which the race check judges two accesses.

pub mod block;
pub mod streams;
pub mod sync_words;
pub mod vector_clock;
