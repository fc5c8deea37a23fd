//! Refuses to reach a GPU on Windows and macOS, where only core dumps open. `driver` describes each item.

use crate::Result;
use crate::transport::{DriverRequest, DriverResponse, DriverTransport};
use std::convert::Infallible;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use warpstep_agent_protocol::FatbinReplacement;
use warpstep_launcher::UserProgram;
use warpstep_system::needs_target;

pub struct DriverInfo {
    pub version: [u32; 3],
}

pub struct HelperProcess {
    pub driver: DriverInfo,
    never: Infallible,
}

impl HelperProcess {
    pub fn open(_: Command) -> Result<HelperProcess> {
        Err(needs_target().into())
    }

    pub fn start(&mut self, _: Option<u32>) -> Result<bool> {
        match self.never {}
    }
}

pub enum ProcessTransport {}

type Replacements = Vec<FatbinReplacement>;

impl ProcessTransport {
    pub fn launch(
        helper: HelperProcess,
        _: Command,
        _: &[u8],
        _: Replacements,
        _: bool,
        _: Arc<AtomicBool>,
    ) -> Result<Self> {
        match helper.never {}
    }

    pub fn begin(
        helper: HelperProcess,
        _: Replacements,
        _: Arc<AtomicBool>,
        _: impl FnOnce(String) -> std::io::Result<UserProgram>,
    ) -> Result<Self> {
        match helper.never {}
    }

    pub fn attach(_: u32, _: fn() -> Result<HelperProcess>, _: Arc<AtomicBool>) -> Result<Self> {
        Err(needs_target().into())
    }
}

impl DriverTransport for ProcessTransport {
    fn exchange(&mut self, _: Vec<DriverRequest>) -> Result<Vec<DriverResponse>> {
        match *self {}
    }
}

pub fn serve_as_helper() -> Result {
    Err(needs_target().into())
}

pub fn attach_restriction() -> Option<String> {
    Some(needs_target().to_string())
}
