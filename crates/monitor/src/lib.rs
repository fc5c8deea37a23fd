//! Sessions on another machine.
//!
//! Internal to warpstep: no interface here is stable.
