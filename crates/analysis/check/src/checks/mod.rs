//! The checks. A check of kernels adds methods to `LaunchState`, which `observer.rs` calls and which raise violations.
//! A check of the host adds methods to `Checker`, which add findings to the report themselves.

mod barriers;
mod bounds;
mod child_launches;
mod fast_shared_read;
mod host;
mod initialisation;
mod nan;
mod races;

pub use bounds::Overhang;
pub use host::drops_result;
pub use initialisation::TrackedAccess;
pub use races::GlobalAccesses;
