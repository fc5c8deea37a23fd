//! A real GPU as a debugger's target: either live, through NVIDIA's Debugger API, or from a core dump.
//!
//! `gpu` presents a stopped GPU, whose state comes from `live` or from `core_dump`. `live` calls the API through a
//! `transport`. The real transport, in `driver`, sends each call over a socket to a `helper` process that has loaded
//! libcuda; `transcript` records that traffic, or replays it without a GPU.
//!
//! Internal to warpstep: no interface here is stable.

#[cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only the driver uses some"))]
mod api;
mod core_dump;
#[cfg_attr(target_os = "linux", path = "driver/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "no_driver.rs")]
mod driver;
mod gpu;
mod layout;
mod live;
mod transcript;
mod transport;
mod unwind;

pub use api::ApiFunction;
pub use core_dump::open_core_dump;
pub use driver::{DriverInfo, HelperProcess, ProcessTransport, attach_restriction, serve_as_helper};
pub use layout::assertions;
pub use live::debug_live_gpu;
pub use transcript::{TranscriptRecorder, TranscriptReplay};
pub use transport::{ApiArgument, ApiCall, ApiReply, DriverRequest, DriverResponse, DriverTransport};

/// An error whose text is shown to the user.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[error("{0}")]
pub struct Error(pub String);

pub type Result<T = ()> = std::result::Result<T, Error>;

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        Error(error.to_string())
    }
}
