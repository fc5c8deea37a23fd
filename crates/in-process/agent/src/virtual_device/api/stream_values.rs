//! The driver's functions with which a stream waits for a word of memory, or writes one.
#![allow(unsafe_code)]

use super::memory::require;
use crate::process::{CudaResult, UserPtr};
use crate::virtual_device::state::work::{MemoryOperation, Work};
use crate::virtual_device::state::{CudaState, with_device};
use warpstep_agent_protocol::{CudaError, Rows, ValueTest, ValueWait};

entry_points! {
    cuStreamWaitValue32(stream: u64, address: u64, value: u32, flags: u32) => submit_one(stream, WAIT_32, address, value.into(), flags),
    cuStreamWaitValue64(stream: u64, address: u64, value: u64, flags: u32) => submit_one(stream, WAIT_64, address, value, flags),
    cuStreamWriteValue32(stream: u64, address: u64, value: u32, flags: u32) => submit_one(stream, WRITE_32, address, value.into(), flags),
    cuStreamWriteValue64(stream: u64, address: u64, value: u64, flags: u32) => submit_one(stream, WRITE_64, address, value, flags),
    // SAFETY: the program passes `count` operations.
    cuStreamBatchMemOp(stream: u64, count: u32, operations: UserPtr<BatchOperation>, flags: u32) =>
        require(flags == 0 && count <= MAX_BATCH).and_then(|()| submit(stream, &unsafe { operations.read_array(count.into()) }?)),
}

/// `CUstreamBatchMemOpType`.
const WAIT_32: u32 = 1;
const WRITE_32: u32 = 2;
const WAIT_64: u32 = 4;
const WRITE_64: u32 = 5;
const BARRIER: u32 = 6;
const MAX_BATCH: u32 = 256;

/// `CUstreamBatchMemOpParams`.
#[repr(C)]
#[derive(Clone, Copy)]
struct BatchOperation {
    kind: u32,
    address: u64,
    value: u64,
    flags: u32,
    reserved: [u64; 2],
}

impl BatchOperation {
    fn check(self, state: &mut CudaState) -> CudaResult<MemoryOperation> {
        let size = if self.kind <= WRITE_32 { 4 } else { 8 };
        let value = self.value & u64::MAX >> (64 - 8 * size);
        require(self.address.is_multiple_of(size))?;
        let word = Rows::single(state.arena_address(self.address)?, size);
        state.check_rows(word, true)?;
        let tests = [ValueTest::AtLeast, ValueTest::Equal, ValueTest::And, ValueTest::Nor];
        match (self.kind, tests.get(self.flags as usize)) {
            (WAIT_32 | WAIT_64, Some(&test)) => Ok(MemoryOperation::Wait(ValueWait { word, test, value })),
            // The one flag of a write leaves out a fence.
            (WRITE_32 | WRITE_64, _) if self.flags <= 1 => Ok(MemoryOperation::Write(word, value)),
            _ => Err(CudaError::InvalidValue),
        }
    }
}

fn submit_one(stream: u64, kind: u32, address: u64, value: u64, flags: u32) -> CudaResult {
    submit(stream, &[BatchOperation { kind, address, value, flags, reserved: [0; 2] }])
}

fn submit(stream: u64, batch: &[BatchOperation]) -> CudaResult {
    with_device(|state| {
        // A stream's operations are in order anyway.
        let operations = batch.iter().filter(|operation| operation.kind != BARRIER);
        let operations = operations.map(|operation| operation.check(state)).collect::<CudaResult<_>>()?;
        state.submit(stream, Work::MemoryOperations(operations))
    })
}
