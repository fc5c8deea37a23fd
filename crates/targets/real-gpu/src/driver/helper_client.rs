//! Starts the helper process that calls the Debugger API, and exchanges messages with it.

use crate::driver::helper::{DriverInfo, HelperRequest, HelperResponse};
use crate::{Error, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use warpstep_agent_protocol::wire;

/// A helper that takes longer than this for anything but a step is stuck.
const TIMEOUT: Duration = Duration::from_secs(40);

/// A helper process that has opened the Debugger API.
pub struct HelperProcess {
    child: Child,
    pub(crate) socket: UnixStream,
    pub driver: DriverInfo,
    /// The API has announced events that have not been read.
    pub(crate) has_events: bool,
    pub(crate) is_stuck: bool,
}

pub fn helper_lost() -> Error {
    Error("the driver's debugger has crashed or hangs; use `kill`, and run again".into())
}

impl HelperProcess {
    /// Starts the helper. `command` must run [`crate::serve_as_helper`].
    pub fn open(mut command: Command) -> Result<HelperProcess> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(TIMEOUT))?;
        // In a process group of its own, the helper outlives a signal to warpstep's group.
        let mut child = command.stdin(OwnedFd::from(theirs)).process_group(0).spawn()?;
        drop(command);
        match wire::read(&socket) {
            Ok(HelperResponse::Opened(Ok(driver))) => {
                Ok(HelperProcess { child, socket, driver, has_events: false, is_stuck: false })
            }
            response => {
                let _ = (kill_process_group(Pid::from_child(&child), Signal::KILL), child.wait());
                Err(if let Ok(HelperResponse::Opened(Err(error))) = response { error } else { helper_lost() })
            }
        }
    }

    /// Initialises the API, and attaches to `pid` if there is one. Returns whether an event will say when the attach is
    /// complete.
    pub fn start(&mut self, pid: Option<u32>) -> Result<bool> {
        let HelperResponse::Started(result) = self.request(&HelperRequest::Start(pid))? else {
            return Err(helper_lost());
        };
        result
    }

    pub(crate) fn send(&self, request: &HelperRequest) -> Result {
        wire::write(&self.socket, request).map_err(|_| helper_lost())
    }

    /// Reads one message. Returns `None` if it only announces events.
    pub(crate) fn receive(&mut self) -> Result<Option<HelperResponse>> {
        let response = wire::read(&self.socket).inspect_err(|_| self.is_stuck = true).map_err(|_| helper_lost())?;
        self.has_events |= matches!(response, HelperResponse::EventsPending);
        Ok(Some(response).filter(|response| !matches!(response, HelperResponse::EventsPending)))
    }

    pub(crate) fn request(&mut self, request: &HelperRequest) -> Result<HelperResponse> {
        if self.is_stuck {
            return Err(helper_lost());
        }
        self.send(request)?;
        loop {
            match self.receive()? {
                None | Some(HelperResponse::Stepped(_)) => {}
                Some(response) => return Ok(response),
            }
        }
    }

    pub(crate) fn request_done(&mut self, request: &HelperRequest) -> Result {
        let HelperResponse::Done(result) = self.request(request)? else { return Err(helper_lost()) };
        result
    }
}

impl Drop for HelperProcess {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let began = Instant::now();
        while !self.is_stuck && began.elapsed() < TIMEOUT && matches!(self.child.try_wait(), Ok(None)) {
            std::thread::sleep(Duration::from_millis(1));
        }
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = (kill_process_group(Pid::from_child(&self.child), Signal::KILL), self.child.wait());
        }
    }
}
