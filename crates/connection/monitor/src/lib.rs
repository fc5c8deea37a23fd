//! Runs a job on another machine.
//!
//! The [`client`] sends files and a [`JobSpec`]. The [`server`], which users start as `warpstep monitor`, runs warpstep
//! on those files, carries the job's streams, and sends back the files that it changed. This crate only carries bytes,
//! and knows nothing of what a job does. Messages to the user call the two machines the host and the target.
//!
//! Internal to warpstep: no interface here is stable.
// The server shares the other modules, and exists only on Linux.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

pub mod client;
mod link;
pub mod paths;
mod protocol;
#[cfg(target_os = "linux")]
pub mod ranks;
#[cfg(target_os = "linux")]
pub mod server;
#[cfg(test)]
mod tests;
mod text;
mod ticket;
mod tls;
pub mod variables;

pub use protocol::{GpuRequest, InputMode, JobSpec, WantedFiles};
pub use text::SentText;
pub use ticket::Ticket;

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use warpstep_system::sockets::is_readable;

/// How often a waiting thread checks whether it should go on waiting.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(target_os = "linux")]
fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// 256 random bits, in hexadecimal.
fn random_secret() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.secure_random.fill(&mut bytes).map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
    Ok(blake3::Hash::from(bytes).to_string())
}
