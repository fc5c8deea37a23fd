//! Runs a job on another machine.
//!
//! The [`client`] sends files and a [`JobSpec`]. The [`server`], which users start as `warpstep monitor`, runs warpstep
//! on those files, carries the job's streams, and sends back the files that it changed. This crate only carries bytes,
//! and knows nothing of what a job does. Messages to the user call the two machines the host and the target.
//!
//! Internal to warpstep: no interface here is stable.

pub mod client;
mod link;
pub mod paths;
mod protocol;
pub mod ranks;
pub mod server;
mod system;
#[cfg(test)]
mod tests;
mod ticket;
mod tls;
pub mod variables;

pub use protocol::{GpuRequest, InputMode, JobSpec, WantedFiles};
pub use ticket::Ticket;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How often a waiting thread checks whether it should go on waiting.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits for at most `timeout`, and returns whether a read would not block.
fn is_readable(source: impl AsFd, timeout: Duration) -> bool {
    let timeout = Timespec::try_from(timeout).unwrap_or_default();
    poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&timeout)) == Ok(1)
}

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
