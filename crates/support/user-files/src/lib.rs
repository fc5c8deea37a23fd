//! Care for the user's files: [`Output`] writes one whole or not at all, and [`Stamp`] tells whether one has changed.
//!
//! Internal to warpstep: no interface here is stable.

mod output;
mod stamp;

pub use output::*;
pub use stamp::Stamp;
