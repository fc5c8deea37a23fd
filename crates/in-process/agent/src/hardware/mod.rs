//! The agent's work when the program runs on a real GPU, with NVIDIA's own runtime and driver.

mod activity;
pub mod capture;
mod cupti;
pub mod debugger;
mod injection;
