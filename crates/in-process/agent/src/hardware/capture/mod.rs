//! Captures launches on a real GPU for a recording, by following the program's calls to the driver. CUPTI normally
//! reports those calls. Under a debugger it does not, so there the driver's functions are wrapped instead.

mod callbacks;
mod caller;
mod calls;
mod driver;
mod hooks;
mod launch;
mod resources;

pub use callbacks::subscribe;
pub use calls::{DriverCall, DriverFunction};
pub use hooks::{around, is_calling_driver, notify};

use warpstep_agent_protocol::capture::CAPTURE_VARIABLE;

pub fn is_enabled() -> bool {
    std::env::var_os(CAPTURE_VARIABLE).is_some()
}
