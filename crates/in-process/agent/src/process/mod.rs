//! Access to the process that the agent is loaded into: its memory, its libraries, and its connection to warpstep.

pub mod c_library;
pub mod connection;
mod dynamic_library;
mod loaded_files;
mod user_ptr;

pub use connection::give_up;
pub use dynamic_library::{CFunction, DynamicLibrary};
pub use loaded_files::{LoadedFile, file_at, loaded_files};
pub use user_ptr::{CudaResult, InOut, Out, UserPtr, UserString};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex, which cannot be poisoned, because the agent is built to abort on a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
