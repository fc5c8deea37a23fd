//! Tracks whether a process is shown in its present or its past, and keeps what is needed to return to the present.
//!
//! The recorded history itself belongs to the virtual GPU. The host does not travel: it waits in the present.

use crate::error::{Result, refuse};
use crate::gpu::GpuFocus;
use crate::host::HostFrame;
use std::collections::VecDeque;
use warpstep_gpu_interface::{BreakpointHit, Moment};
use warpstep_protocol::StopReason;

pub struct HistoryState {
    /// This is set while the GPU is in the past.
    pub saved_present: Option<SavedPresent>,
    /// Why the program last stopped in the present.
    pub present_reason: StopReason,
    /// This is set if the last motion was a step that ended its thread, so that a reverse step can undo it.
    pub exiting_step: Option<StepStart>,
}

/// The debugger's state at the moment when it left the present.
pub struct SavedPresent {
    pub focus: Option<GpuFocus>,
    pub host_frame: Option<HostFrame>,
    pub queued_hits: VecDeque<BreakpointHit>,
    pub has_faulted: bool,
}

/// Where a step began.
pub struct StepStart {
    pub moment: Moment,
    pub focus: GpuFocus,
}

impl Default for HistoryState {
    fn default() -> HistoryState {
        HistoryState { saved_present: None, present_reason: StopReason::Interrupted, exiting_step: None }
    }
}

impl HistoryState {
    pub fn is_past(&self) -> bool {
        self.saved_present.is_some()
    }

    /// Call this before changing anything in the program.
    pub fn require_present(&self) -> Result {
        if self.is_past() {
            return refuse(
                "The past cannot be changed: the program has already acted on it. `continue` leads back to the present.",
            );
        }
        Ok(())
    }

    /// Returns the reason for the stop with which a replay reaches the present.
    pub fn back_in_present(&self) -> StopReason {
        StopReason::Present(self.present_reason.clone().into())
    }
}
