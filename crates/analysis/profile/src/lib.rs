//! Profiles a CUDA program: a timeline of its calls and kernels, counts for each source line, and advice.
//!
//! A [`Profiler`] observes the virtual GPU, and puts its counts in a [`CountStore`]. The program's processes log their
//! [`Activity`], which on a real GPU has the times. [`Profile::new`] joins the two into plain data, from which every
//! format is made.
//!
//! Internal to warpstep: no interface here is stable.

pub mod access_cost;
mod activity;
mod advice;
mod assemble;
pub mod baseline;
mod code;
mod counter;
mod counts;
pub mod data;
pub mod format;
mod launches;
mod occupancy;
mod page;
mod perfetto;
mod profiler;
mod roofline;
mod store;
mod timeline;

pub use activity::Activity;
pub use counts::Counts;
pub use data::Profile;
pub use profiler::Profiler;
pub use store::{CountStore, CountingPlan, Sampling};
