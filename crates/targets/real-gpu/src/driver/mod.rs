//! Reaches NVIDIA's driver on this machine, through a helper process.

mod fault_checks;
mod helper;
mod helper_client;
mod host_stack;
mod process;
mod system;

pub use helper::{DriverInfo, serve_as_helper};
pub use helper_client::HelperProcess;
pub use process::ProcessTransport;
pub use system::attach_restriction;
