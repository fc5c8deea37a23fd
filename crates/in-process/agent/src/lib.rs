//! The library that warpstep preloads into the user's program. It redirects the CUDA runtime's entry points to [`api`],
//! which answers what it can at once and turns the rest into commands for the virtual GPU. On a real GPU it
//! introduces the debugger to the driver ([`hardware`]), captures launches ([`capture`]) or times them ([`activity`]).
//!
//! Internal to warpstep: no interface here is stable.

mod activity;
mod api;
mod arch;
mod calls;
mod capture;
mod compilers;
mod cupti;
mod driver;
mod foreign;
mod hardware;
mod link;
mod loader;
mod nvtx;
mod patch;
mod registry;
mod runtime;
mod stripped;
mod tracing;
mod wrap;

use link::give_up;
