//! Recording events and waiting for them, in a stream or in a capture.

use super::thread::CURRENT_DEVICE;
use super::work::Work;
use super::{CudaState, LockedState};
use crate::process::CudaResult;
use warpstep_agent_protocol::CudaError;

/// `cudaEventRecordExternal` and `cudaEventWaitExternal`: in a capture, the event stands for work outside the graph.
const EXTERNAL: u32 = 1;

/// `cudaEventDisableTiming` and `cudaEventInterprocess`.
pub const DISABLE_TIMING: u32 = 2;
pub const INTERPROCESS: u32 = 4;

#[derive(Clone, Copy)]
pub struct EventState {
    pub device: u32,
    pub flags: u32,
    pub last_record: LastRecord,
}

#[derive(Clone, Copy, PartialEq)]
pub enum LastRecord {
    Never,
    InStream,
    /// It stands only for edges of a graph, and means nothing once that capture has ended.
    InCapture,
}

impl CudaState {
    pub fn add_event(&mut self, flags: u32) -> u64 {
        let event = self.new_handle();
        self.events.insert(event, EventState { device: CURRENT_DEVICE.get(), flags, last_record: LastRecord::Never });
        event
    }

    pub fn event(&self, event: u64) -> CudaResult<EventState> {
        self.events.get(&event).copied().ok_or(CudaError::InvalidResourceHandle)
    }

    pub(super) fn set_last_record(&mut self, event: u64, last_record: LastRecord) {
        self.events.entry(event).and_modify(|state| state.last_record = last_record);
    }

    /// Checks that the host may wait for an event, or ask about it.
    pub fn check_awaitable(&mut self, event: u64) -> CudaResult<EventState> {
        let state = self.event(event)?;
        self.captures.forbid(event).map_err(|_| CudaError::CapturedEvent)?;
        if state.last_record == LastRecord::InCapture { Err(CudaError::InvalidValue) } else { Ok(state) }
    }
}

impl LockedState<'_> {
    /// Returns whether the stream is being captured.
    fn check_event_flags(&self, stream: u64, flags: u32) -> CudaResult<bool> {
        let is_captured = self.captures.is_capturing(self.stream_id(stream)?.handle);
        match flags {
            EXTERNAL if !is_captured => Err(CudaError::IllegalState),
            0 | EXTERNAL => Ok(is_captured),
            _ => Err(CudaError::InvalidValue),
        }
    }

    pub fn record_event(&mut self, event: u64, stream: u64, flags: u32) -> CudaResult {
        let id = self.stream_id(stream)?;
        if self.event(event)?.device != id.device {
            return Err(CudaError::InvalidResourceHandle);
        }
        if self.check_event_flags(stream, flags)? && flags != EXTERNAL {
            self.captures.record_event(event, id.handle);
            self.set_last_record(event, LastRecord::InCapture);
            return Ok(());
        }
        self.captures.forget_event(event);
        self.submit(stream, Work::RecordEvent(event))
    }

    pub fn wait_for_event(&mut self, stream: u64, event: u64, flags: u32) -> CudaResult {
        let last_record = self.event(event)?.last_record;
        let is_captured = self.check_event_flags(stream, flags)?;
        let id = self.stream_id(stream)?;
        match last_record {
            _ if flags == EXTERNAL => self.submit(stream, Work::WaitEvent(event)),
            _ if self.captures.is_capturing(event) && id.handle == 0 => {
                self.captures.forbid(event).map_err(|_| CudaError::StreamCaptureImplicit)
            }
            _ if self.captures.is_capturing(event) => self.captures.wait_for_event(id, event),
            LastRecord::InCapture => Err(CudaError::InvalidValue),
            LastRecord::InStream if is_captured => {
                self.captures.forbid(id.handle).map_err(|_| CudaError::StreamCaptureIsolation)
            }
            LastRecord::Never if is_captured => Ok(()),
            _ => self.submit(stream, Work::WaitEvent(event)),
        }
    }
}
