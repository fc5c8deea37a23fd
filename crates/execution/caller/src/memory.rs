//! The memory that a call sees: a stack of its own, and the GPU's memory with the call's writes laid over it.

use crate::CallError;
use rustc_hash::FxHashMap;
use warpstep_gpu_interface::{Inspect, Lane, Unavailable};
use warpstep_ir::{Space, WINDOW_SIZE, window};

/// The local address at which the call's stack begins, far above the thread's own.
pub const STACK_START: u64 = 1 << 23;
const MAX_STACK: u64 = 1 << 20;

pub struct CallMemory<'a> {
    pub(crate) gpu: &'a dyn Inspect,
    pub(crate) lane: Lane,
    stack: Vec<u8>,
    written: FxHashMap<u64, u8>,
}

impl<'a> CallMemory<'a> {
    pub fn new(gpu: &'a dyn Inspect, lane: Lane) -> CallMemory<'a> {
        CallMemory { gpu, lane, stack: Vec::new(), written: FxHashMap::default() }
    }

    /// Copies a value to the stack, and returns its generic address.
    pub fn temporary(&mut self, bytes: &[u8]) -> Result<u64, CallError> {
        let address = window(Space::Local) + self.grow(bytes.len() as u64, 16)?;
        self.write(address, bytes)?;
        Ok(address)
    }

    /// Adds zeroed bytes to the stack, and returns their local address.
    pub(crate) fn grow(&mut self, size: u64, alignment: u32) -> Result<u64, CallError> {
        let start = (self.stack.len() as u64).next_multiple_of(alignment.max(1).into());
        if start.saturating_add(size) > MAX_STACK {
            return Err(CallError::StackOverflow);
        }
        self.stack.resize((start + size) as usize, 0);
        Ok(STACK_START + start)
    }

    pub(crate) fn stack_end(&self) -> u64 {
        STACK_START + self.stack.len() as u64
    }

    pub(crate) fn shrink(&mut self, end: u64) {
        self.stack.truncate(end.saturating_sub(STACK_START) as usize);
    }

    fn on_stack(&self, address: u64, size: usize) -> Option<std::ops::Range<usize>> {
        let start = usize::try_from(address.checked_sub(window(Space::Local) + STACK_START)?).ok()?;
        (start.checked_add(size)? <= self.stack.len()).then(|| start..start + size)
    }

    /// The GPU's own address for one that the call has computed.
    pub fn on_gpu(&self, address: u64) -> u64 {
        match address.wrapping_sub(window(Space::Shared)) {
            offset @ ..WINDOW_SIZE => self.gpu.to_generic(self.lane, Space::Shared, offset),
            _ => address,
        }
    }

    /// Whether the GPU has the same bytes there as the call has.
    pub fn is_unchanged(&self, address: u64, size: usize) -> bool {
        let start = self.on_gpu(address);
        self.on_stack(address, size).is_none() && !self.written.keys().any(|at| at.wrapping_sub(start) < size as u64)
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> Result<(), Unavailable> {
        if let Some(range) = self.on_stack(address, bytes.len()) {
            bytes.copy_from_slice(&self.stack[range]);
            return Ok(());
        }
        let address = self.on_gpu(address);
        match self.gpu.read(self.lane, address, bytes) {
            // Copying a structure reads its padding too. The bytes are those that the thread would get.
            Ok(()) | Err(Unavailable::Unassigned) => {}
            Err(error) => return Err(error),
        }
        for (byte, at) in bytes.iter_mut().zip(address..).filter(|_| !self.written.is_empty()) {
            *byte = self.written.get(&at).copied().unwrap_or(*byte);
        }
        Ok(())
    }

    pub(crate) fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Unavailable> {
        if let Some(range) = self.on_stack(address, bytes.len()) {
            self.stack[range].copy_from_slice(bytes);
            return Ok(());
        }
        // A store to a bad address fails, as it would on the GPU.
        self.read(address, &mut bytes.to_vec())?;
        let start = self.on_gpu(address);
        self.written.extend((start..).zip(bytes.iter().copied()));
        Ok(())
    }
}
