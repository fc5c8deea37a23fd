//! Timelines and source-level counts.
//!
//! A [`Profiler`] watches the virtual GPU and fills a [`Ledger`]. The program's processes write its [`Activity`].
//! [`Profile::new`] joins the two into plain data, from which every format is made.
//!
//! Internal to warpstep: no interface here is stable.

mod activity;
mod advice;
mod assemble;
pub mod baseline;
mod code;
mod counter;
mod counts;
pub mod data;
mod launches;
mod observer;
mod occupancy;
mod page;
mod perfetto;
mod roofline;
mod timeline;
pub mod traffic;
pub mod words;

pub use activity::Activity;
pub use counts::Counts;
pub use data::Profile;
pub use observer::{Ledger, Plan, Profiler, Sampling};
