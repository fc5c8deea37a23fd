//! Timelines and source-level counts.
//!
//! Internal to warpstep: no interface here is stable.
