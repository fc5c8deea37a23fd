//! Starts the user's program with the agent preloaded, forwards signals to it, and makes sure that it does not outlive
//! warpstep.
//!
//! Internal to warpstep: no interface here is stable.

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod own;

pub use own::*;
use std::ffi::OsString;
use std::process::Command;

/// An environment variable with this value is given the path of the first preloaded library, which is the agent.
pub const AGENT_PATH_PLACEHOLDER: &str = "<agent>";

/// Returns the value that an environment variable will have for the command.
pub fn variable(command: &Command, name: &str) -> OsString {
    let overridden = command.get_envs().find(|(key, _)| *key == name).map(|(_, value)| value.map(OsString::from));
    overridden.unwrap_or_else(|| std::env::var_os(name)).unwrap_or_default()
}
