//! Checks and performs copies and fills. Within the arena they are commands. The virtual GPU cannot reach pageable
//! memory, so for that the agent waits for the GPU and then copies by itself.

use super::CudaState;
use super::host_memory::CopyRows;
use crate::process::CudaResult;
use warpstep_agent_protocol::{AgentRequest, CudaError, DeviceCommand, FailedOperation, HostEvent, Rows, arena};

/// A `cudaMemcpyKind` as the program passed it, which may be invalid.
#[repr(transparent)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct CopyDirection(i32);

impl CopyDirection {
    pub const HOST_TO_HOST: CopyDirection = CopyDirection(0);
    pub const HOST_TO_DEVICE: CopyDirection = CopyDirection(1);
    pub const DEVICE_TO_HOST: CopyDirection = CopyDirection(2);
    pub const DEVICE_TO_DEVICE: CopyDirection = CopyDirection(3);
    /// `cudaMemcpyDefault`.
    pub const BY_ADDRESS: CopyDirection = CopyDirection(4);

    pub fn is_to_host(self) -> bool {
        matches!(self, Self::HOST_TO_HOST | Self::DEVICE_TO_HOST)
    }

    pub fn is_from_host(self) -> bool {
        matches!(self, Self::HOST_TO_HOST | Self::HOST_TO_DEVICE)
    }

    fn is_to_device(self) -> bool {
        matches!(self, Self::HOST_TO_DEVICE | Self::DEVICE_TO_DEVICE)
    }

    fn is_from_device(self) -> bool {
        matches!(self, Self::DEVICE_TO_HOST | Self::DEVICE_TO_DEVICE)
    }
}

/// A copy of up to two dimensions, whose ends have the same width and number of rows.
#[derive(Clone, Copy)]
pub struct RowCopy {
    pub to: CopyRows,
    pub from: CopyRows,
}

impl CudaState {
    /// Fails if rows in the arena leave their allocation, or if the rows should be in the arena and are not.
    fn check_rows(&mut self, rows: Rows, must_be_in_arena: bool) -> CudaResult {
        let span = rows.span().ok_or(CudaError::InvalidValue)?;
        let is_valid = match arena::ALL.contains(&rows.address) {
            true => self.allocation_containing(rows.address, span).is_some(),
            false => !must_be_in_arena && rows.address != 0,
        };
        if is_valid { Ok(()) } else { self.fail(FailedOperation::Access(rows), CudaError::InvalidValue) }
    }

    pub(super) fn copy(&mut self, copy: RowCopy, direction: CopyDirection, stream: u64) -> CudaResult {
        let to = copy.to.rows();
        let from = copy.from.rows();
        if !(0..=CopyDirection::BY_ADDRESS.0).contains(&direction.0) {
            return Err(CudaError::InvalidMemcpyDirection);
        }
        if to.width == 0 || to.count == 0 {
            return Ok(());
        }
        if to.width > to.pitch.min(from.pitch) {
            return Err(CudaError::InvalidPitchValue);
        }
        self.check_rows(to, direction.is_to_device())?;
        self.check_rows(from, direction.is_from_device())?;
        let waited = match (copy.to.is_in_arena(), copy.from.is_in_arena()) {
            (true, true) => {
                self.command(DeviceCommand::Copy { to, from });
                return Ok(());
            }
            (true, false) => {
                self.report(|_| HostEvent::Upload(to));
                // CUDA may only stage an upload and return, so this is not reported as a wait of the program's.
                self.synchronize()
            }
            (false, true) => {
                self.report(|_| HostEvent::Download(from));
                self.wait_for_stream(stream)
            }
            (false, false) => self.wait_for_stream(stream),
        };
        let result = waited.map(|()| copy.to.copy_from(copy.from, &self.arena));
        self.report_transferred();
        result
    }

    /// Reads a word of device memory, as a download in this stream would.
    pub(super) fn download_word(&mut self, address: u64, stream: u64) -> CudaResult<u32> {
        let rows = Rows::single(address, 4);
        self.check_stream(stream)?;
        self.report(|state| HostEvent::Enqueue(state.stream_id(stream)));
        self.check_rows(rows, true)?;
        self.report(|_| HostEvent::Download(rows));
        let mut bytes = [0; 4];
        let result = self.wait_for_stream(stream).map(|()| self.arena.read(address, &mut bytes));
        self.report_transferred();
        result.map(|()| u32::from_le_bytes(bytes))
    }

    fn report_transferred(&self) {
        if self.wants_host_events() {
            self.transport.send(AgentRequest::Transferred);
        }
    }

    pub(super) fn fill(&mut self, to: Rows, pattern: &[u8]) -> CudaResult {
        if to.width == 0 || to.count == 0 {
            return Ok(());
        }
        if to.width > to.pitch {
            return Err(CudaError::InvalidValue);
        }
        self.check_rows(to, true)?;
        self.command(match *pattern {
            [value] => DeviceCommand::Fill { to, value },
            _ => DeviceCommand::Repeat { to, pattern: pattern.to_vec().into() },
        });
        Ok(())
    }

    /// Returns `size` bytes of the variable that has this host shadow, if they lie within it.
    pub fn variable_rows(&mut self, shadow: u64, offset: u64, size: u64) -> CudaResult<CopyRows> {
        let variable = self.variable(shadow)?;
        let rows = Rows::single(variable.address.wrapping_add(offset), size);
        if offset.saturating_add(size) > variable.width {
            return self.fail(FailedOperation::Access(rows), CudaError::InvalidValue);
        }
        CopyRows::in_arena(rows)
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::super::fake_gpu::commands_of;
    use super::*;
    use warpstep_agent_protocol::MemoryKind;

    fn copy(state: &mut CudaState, to: Rows, from: Rows, direction: CopyDirection) -> CudaResult {
        // SAFETY: the tests pass only device memory and their own buffers.
        let [to, from] = [to, from].map(|rows| unsafe { CopyRows::from_program(rows) });
        state.copy(RowCopy { to, from }, direction, 0)
    }

    #[test]
    fn pitched_rows_go_to_the_device_and_back_without_a_command() {
        let commands = commands_of(|state| {
            let device = state.allocate(64, MemoryKind::Device).unwrap();
            let rows = |address, pitch| Rows { address, width: 2, pitch, count: 3 };
            let mut back = *b"........";
            copy(state, rows(device, 16), rows(b"abcdef".as_ptr() as u64, 2), CopyDirection::HOST_TO_DEVICE).unwrap();
            copy(state, rows(back.as_mut_ptr() as u64, 3), rows(device, 16), CopyDirection::BY_ADDRESS).unwrap();
            assert_eq!(&back, b"ab.cd.ef");
            assert_eq!(state.download_word(device + 16, 0), Ok(u32::from_le_bytes(*b"cd\0\0")));
        });
        assert!(matches!(commands[..], [DeviceCommand::Allocate { .. }]), "{commands:?}");
    }

    #[test]
    fn a_bad_copy_gets_cudas_error_and_sends_nothing() {
        let commands = commands_of(|state| {
            let address = state.allocate(8, MemoryKind::Device).unwrap();
            let device = Rows::single(address, 8);
            let mut buffer = [0u8; 8];
            let host = Rows::single(buffer.as_mut_ptr() as u64, 8);
            for (to, from, direction, error) in [
                (device, host, CopyDirection(5), CudaError::InvalidMemcpyDirection),
                (Rows { pitch: 4, ..device }, host, CopyDirection::BY_ADDRESS, CudaError::InvalidPitchValue),
                (Rows::single(address + 1, 8), host, CopyDirection::BY_ADDRESS, CudaError::InvalidValue),
                (host, device, CopyDirection::HOST_TO_DEVICE, CudaError::InvalidValue),
                (device, Rows::single(0, 8), CopyDirection::BY_ADDRESS, CudaError::InvalidValue),
            ] {
                assert_eq!(copy(state, to, from, direction), Err(error), "{to:?} {from:?}");
            }
            assert_eq!(copy(state, Rows::single(0, 0), Rows::single(0, 0), CopyDirection::BY_ADDRESS), Ok(()));
            assert_eq!(state.fill(host, &[0]), Err(CudaError::InvalidValue));
        });
        assert_eq!(commands.len(), 1, "{commands:?}");
    }

    #[test]
    fn copies_and_fills_within_the_arena_are_commands() {
        let commands = commands_of(|state| {
            let [to, from] = [MemoryKind::Device, MemoryKind::Pinned].map(|kind| state.allocate(8, kind).unwrap());
            let [to, from] = [to, from].map(|address| Rows::single(address, 8));
            copy(state, to, from, CopyDirection::HOST_TO_DEVICE).unwrap();
            state.fill(to, &[1]).and(state.fill(to, &[1, 2])).unwrap();
        });
        let expected = matches!(
            commands[2..],
            [DeviceCommand::Copy { .. }, DeviceCommand::Fill { .. }, DeviceCommand::Repeat { .. }]
        );
        assert!(expected, "{commands:?}");
    }
}
