//! Implements CUDA on the virtual GPU, which runs in warpstep's process.
//!
//! [`api`] has the C entry points of the runtime and driver APIs. They work on [`state`], which holds what CUDA keeps
//! on the host, and turns work into commands. [`transport`] sends those to warpstep. [`libraries`] serves cuBLAS and its like.
//! During a check,
//! [`protection`] catches host code that touches memory which the GPU may be using. [`vulkan`] is a Vulkan layer.

pub mod api;
pub mod libraries;
mod protection;
mod state;
mod transport;
mod vulkan;
