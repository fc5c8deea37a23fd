//! Implements CUDA on the virtual GPU, which runs in warpstep's process.
//!
//! [`api`] has the C entry points of the runtime and driver APIs. They work on [`state`], which holds what CUDA keeps
//! on the host, and turns work into commands. [`transport`] sends those to warpstep.

pub mod api;
mod state;
mod transport;
