//! What only Linux does: serving other machines, and installing NVIDIA's toolkit. `elsewhere.rs` refuses the same.

mod install;
mod job;
mod monitor;
mod ranks;

pub use install::install;
pub use job::run_job;
pub use monitor::serve_or_administer;
pub use ranks::{join, listen_if_wanted};
pub use warpstep_monitor::server::supervise;

pub fn forbids_programs(directory: &std::path::Path) -> std::io::Result<bool> {
    Ok(rustix::fs::statvfs(directory)?.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC))
}
