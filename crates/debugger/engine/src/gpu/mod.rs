//! The GPU of one process: the connection to it, the thread in focus, and what can be read while it is stopped.

#[cfg(test)]
pub mod fake;
mod fault;
mod focus;
mod frames;
mod invocations;
mod listing;

pub use focus::{GpuFocus, is_resident};
pub use frames::{GpuFrame, frames_of};
pub use listing::MatchingThreads;

use crate::code::DeviceCode;
use crate::error::{Result, not_running, to_error};
use std::collections::VecDeque;
use warpstep_gpu_interface::{BreakpointHit, Gpu, GpuProcess, History, Lane, Unavailable};

#[derive(Default)]
pub struct GpuState {
    /// This is `None` unless the program is running.
    pub connection: Option<Box<dyn Gpu>>,
    pub process: Option<GpuProcess>,
    pub focus: Option<GpuFocus>,
    /// Warps that have reached a breakpoint, and for which the stop has not been decided yet.
    pub queued_hits: VecDeque<BreakpointHit>,
    /// A kernel cannot be stepped once its fault has been reported.
    pub has_faulted: bool,
}

/// Read access to a stopped GPU, together with the code that gives its addresses names.
#[derive(Clone, Copy)]
pub struct GpuView<'a> {
    pub state: &'a GpuState,
    pub code: &'a DeviceCode,
    /// Whether the GPU shows an earlier moment of its history.
    pub is_past: bool,
}

impl GpuState {
    pub fn get(&self) -> Result<&dyn Gpu> {
        self.connection.as_deref().ok_or_else(not_running)
    }

    pub fn get_mut(&mut self) -> Result<&mut (dyn Gpu + 'static)> {
        self.connection.as_deref_mut().ok_or_else(not_running)
    }

    /// Forgets the queued hits of warps that a step had to move on.
    pub fn drop_stale_hits(&mut self) {
        let Some(gpu) = &self.connection else { return };
        self.queued_hits.retain(|hit| gpu.pc(hit.warp.first_of(hit.lanes)) == Some(hit.pc));
    }

    /// Fails on a real GPU, which keeps no history.
    pub fn history(&mut self) -> Result<&mut dyn History> {
        self.get_mut()?.history().map_err(to_error)
    }
}

impl<'a> GpuView<'a> {
    pub fn gpu(self) -> Result<&'a dyn Gpu> {
        self.state.get()
    }
}

/// Reads as much from the start of a range as can be read, and returns how many bytes that is.
pub fn read_prefix(gpu: &dyn Gpu, lane: Lane, address: u64, bytes: &mut [u8]) -> usize {
    let mut readable = 0;
    let mut unreadable = bytes.len() + 1;
    while readable + 1 < unreadable {
        // The whole range is tried first, and then the boundary is found by bisection.
        let length = if unreadable > bytes.len() { bytes.len() } else { readable.midpoint(unreadable) };
        match gpu.read(lane, address, &mut bytes[..length]) {
            Ok(()) | Err(Unavailable::Unassigned) => readable = length,
            Err(_) => unreadable = length,
        }
    }
    readable
}

#[cfg(test)]
mod tests {
    use super::fake::{FakeGpu, MEMORY_END, warp_id};
    use super::*;

    #[test]
    fn a_read_ends_at_the_first_unreadable_byte() {
        let gpu = FakeGpu::new(1, 32);
        for (address, readable) in [(0, 16), (MEMORY_END - 16, 16), (MEMORY_END - 5, 5), (MEMORY_END, 0)] {
            assert_eq!(read_prefix(&gpu, warp_id(0).lane(0), address, &mut [0; 16]), readable);
        }
    }
}
