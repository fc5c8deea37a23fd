//! The checks. A check of kernels adds methods to `LaunchState`, which `observer.rs` calls and which raise violations.
//! A check of the host adds methods to `Checker`, which add findings to the report themselves.

mod asynchronous;
mod barriers;
mod bounds;
mod child_launches;
mod exits;
mod host;
mod initialisation;
mod nan;
mod other_streams;
mod races;
mod replicas;
mod shader_launches;
mod storage_fences;
mod visibility;

pub use asynchronous::{BlockAsync, LaunchAsync};
pub use bounds::Overhang;
pub use exits::RemoteUse;
pub use host::{HostMemoryUse, HostPages, drops_result};
pub use initialisation::TrackedAccess;
pub use races::{GlobalAccesses, kind_of};
pub use replicas::ReplicaState;
pub use shader_launches::UnorderedLaunches;
pub use storage_fences::{ByStorage, Storage, StorageFences};
