//! Runs a job on another machine: the host sends files and an order, and the target's monitor runs warpstep on them.
//! This crate carries bytes, and knows nothing of what the job does.
//!
//! Internal to warpstep: no interface here is stable.

pub mod host;
mod link;
mod protocol;
mod system;
pub mod target;
#[cfg(test)]
mod tests;
mod ticket;
mod tls;
pub mod tree;
pub mod variables;

pub use protocol::{Gpu, Input, Order, Wanted};
pub use ticket::Ticket;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// How often a thread that waits looks whether it still should.
const TICK: Duration = Duration::from_millis(50);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether a read would not wait.
fn is_readable(source: impl AsFd, patience: Duration) -> bool {
    let patience = Timespec::try_from(patience).unwrap_or_default();
    poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&patience)) == Ok(1)
}

fn machine_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

/// 256 bits that nobody can guess, in hexadecimal.
fn secret() -> anyhow::Result<String> {
    let mut bytes = [0; 32];
    let provider = rustls::crypto::aws_lc_rs::default_provider();
    provider.secure_random.fill(&mut bytes).map_err(|_| anyhow::anyhow!("the system gives no random numbers"))?;
    Ok(blake3::Hash::from(bytes).to_string())
}
