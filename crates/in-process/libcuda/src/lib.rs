//! The `libcuda.so.1` that programs find on the virtual GPU. It is a library of its own because
//! the agent is also loaded beside NVIDIA's real driver.
//!
//! Internal to warpstep: no interface here is stable.
#![allow(unsafe_code)]

#[macro_use]
mod forward;
mod names;
