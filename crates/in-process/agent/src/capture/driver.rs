//! Our own calls to the driver, made on the program's threads.

use crate::cupti;
use std::collections::{BTreeSet, HashMap};
use std::ffi::CStr;
use warpstep_agent_protocol::Status;

/// `CU_STREAM_CAPTURE_MODE_RELAXED`.
const RELAXED: u32 = 2;

/// The functions that have been looked up.
#[derive(Default)]
pub struct Driver(HashMap<&'static CStr, Option<u64>>);

impl Driver {
    pub fn call<const N: usize>(&mut self, name: &'static CStr, arguments: [u64; N]) -> u32 {
        let function = *self.0.entry(name).or_insert_with(|| cupti::driver_symbol(name));
        function.map_or(Status::NotSupported as u32, |function| cupti::call(function, arguments))
    }

    /// For the many functions that put their result through the first argument.
    pub fn query(&mut self, name: &'static CStr, about: u64) -> Option<u64> {
        let mut result = 0u64;
        (self.call(name, [&raw mut result as u64, about]) == 0).then_some(result)
    }

    /// Whether a launch on this stream runs now. Otherwise it goes into a graph, or the driver refuses it.
    pub fn runs_launches(&mut self, stream: u64) -> bool {
        let mut status = 0u32;
        self.call(c"cuStreamIsCapturing", [stream, &raw mut status as u64]) == 0 && status == 0
    }

    /// While a graph is being captured, the driver forbids many calls to all threads, unless a thread asks for this.
    /// Returns the thread's mode before, for [`Driver::set_capture_mode`].
    pub fn relax_capture_mode(&mut self) -> u32 {
        self.set_capture_mode(RELAXED)
    }

    pub fn set_capture_mode(&mut self, mut mode: u32) -> u32 {
        self.call(c"cuThreadExchangeStreamCaptureMode", [&raw mut mode as u64]);
        mode
    }

    /// Copies in a stream's order, which involves no other stream.
    pub fn read_in_stream(&mut self, stream: u64, address: u64, bytes: &mut [u8]) -> bool {
        self.call(c"cuMemcpyAsync", [bytes.as_mut_ptr() as u64, address, bytes.len() as u64, stream]) == 0
            && self.call(c"cuStreamSynchronize", [stream]) == 0
    }

    /// A context's error is the program's to find: it stays with that context.
    fn wait_for_context(&mut self, context: u64) {
        if self.call(c"cuCtxPushCurrent_v2", [context]) == 0 {
            self.call(c"cuCtxSynchronize", []);
            self.query(c"cuCtxPopCurrent_v2", 0);
        }
    }

    /// Waits for these contexts, and for each device's primary one if it is in use.
    pub fn wait_for_all(&mut self, made: &BTreeSet<u64>) {
        made.iter().for_each(|&context| self.wait_for_context(context));
        for ordinal in 0..self.query(c"cuDeviceGetCount", 0).unwrap_or(0) {
            let Some(device) = self.query(c"cuDeviceGet", ordinal) else { continue };
            let mut flags = 0u32;
            let mut is_active = 0u32;
            self.call(c"cuDevicePrimaryCtxGetState", [device, &raw mut flags as u64, &raw mut is_active as u64]);
            if is_active != 0
                && let Some(context) = self.query(c"cuDevicePrimaryCtxRetain", device)
            {
                self.wait_for_context(context);
                self.call(c"cuDevicePrimaryCtxRelease_v2", [device]);
            }
        }
    }
}
