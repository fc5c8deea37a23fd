//! The recording file.
//!
//! Internal to warpstep: no interface here is stable.
