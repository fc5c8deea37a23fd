//! Checks and performs copies and fills. Within the arena they are commands. The virtual GPU cannot reach pageable
//! memory, so for that the agent waits for the copy's turn in its stream, and then copies by itself. A copy of registered
//! memory must not hold up its caller, so a thread of its own waits for that turn if need be.

use super::host_memory::CopyRows;
use super::locking::{lock_state, refresh_after_turn};
use super::{CudaState, LockedState};
use crate::process::CudaResult;
use crate::virtual_device::protection;
use crate::virtual_device::transport::Transport;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use warpstep_agent_protocol::{
    AgentQuery, AgentRequest, CudaError, DeviceCommand, FailedOperation, Rows, StreamId, StreamWork, SyncReply,
    Transfer, arena,
};

/// CUDA stages an upload of at most this many bytes, so that the call never waits for its stream.
const MAX_STAGED: u64 = 64 << 10;
/// With this many copies put off, the caller waits after all.
const MAX_PUT_OFF: u32 = 1024;

static PUT_OFF: AtomicU32 = AtomicU32::new(0);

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
    pub fn check_rows(&mut self, rows: Rows, must_be_in_arena: bool) -> CudaResult {
        let span = rows.span().ok_or(CudaError::InvalidValue)?;
        let is_valid = match arena::ALL.contains(&rows.address) {
            true => {
                self.allocation_containing(rows.address, span).is_some()
                    || self.virtual_memory.is_accessible(rows.address, span)
            }
            false if let Some(registered) = self.registered_range(rows.address) => {
                span <= registered.end - rows.address
            }
            false => !must_be_in_arena && rows.address != 0,
        };
        if is_valid { Ok(()) } else { self.fail(FailedOperation::Access(rows), CudaError::InvalidValue) }
    }

    pub(super) fn check_copy(&mut self, copy: RowCopy, direction: CopyDirection) -> CudaResult {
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
        self.check_rows(from, direction.is_from_device())
    }

    pub(super) fn check_fill(&mut self, to: Rows) -> CudaResult {
        match to {
            Rows { width: 0, .. } | Rows { count: 0, .. } => Ok(()),
            _ if to.width > to.pitch => Err(CudaError::InvalidValue),
            _ => self.check_rows(to, true),
        }
    }

    pub(super) fn fill(&mut self, to: Rows, pattern: &[u8], stream: StreamId) {
        let command = match *pattern {
            _ if to.width == 0 || to.count == 0 => return,
            [value] => DeviceCommand::Fill { to, value },
            _ => DeviceCommand::Repeat { to, pattern: pattern.to_vec().into() },
        };
        self.enqueue(stream, StreamWork::Command(command));
    }

    /// Returns `size` bytes of the variable that has this host shadow, if they lie within it.
    pub fn variable_rows(&mut self, shadow: u64, offset: u64, size: u64) -> CudaResult<CopyRows> {
        let variable = self.variable(shadow)?;
        let rows = Rows::single(variable.address.wrapping_add(offset), size);
        if size > 0 && offset.saturating_add(size) > variable.width {
            return self.fail(FailedOperation::Access(rows), CudaError::InvalidValue);
        }
        CopyRows::in_arena(rows)
    }
}

/// Makes a transfer whose turn has come, unless its device has failed.
fn use_turn(transport: &Transport, transfer: Transfer, reply: SyncReply, copy: impl FnOnce()) -> SyncReply {
    if reply.failures.iter().all(|&(device, _)| device != transfer.stream.device) {
        copy();
    }
    transport.send(AgentRequest::Transferred);
    reply
}

impl LockedState<'_> {
    /// Makes a copy that has been checked.
    pub(super) fn copy(&mut self, RowCopy { to, from }: RowCopy, stream: StreamId) -> CudaResult {
        let Rows { width, count, .. } = to.rows();
        let in_arena = |end: CopyRows| end.is_in_arena().then(|| end.rows());
        let transfer = match (in_arena(to), in_arena(from)) {
            _ if width == 0 || count == 0 => return Ok(()),
            (Some(to), Some(from)) => {
                self.enqueue(stream, StreamWork::Command(DeviceCommand::Copy { to, from }));
                return Ok(());
            }
            (to_arena, from_arena) => {
                let on_host = if to_arena.is_some() { from.rows() } else { to.rows() };
                let is_asynchronous =
                    to_arena.or(from_arena).is_some() && self.registered_range(on_host.address).is_some();
                let can_be_staged = match is_asynchronous {
                    true => PUT_OFF.load(Relaxed) < MAX_PUT_OFF,
                    false => to_arena.is_some() && count == 1 && width <= MAX_STAGED,
                };
                let registered = self.registered_end(on_host).filter(|_| is_asynchronous);
                Transfer { stream, to: to_arena, from: from_arena, can_be_staged, is_asynchronous, registered }
            }
        };
        let arena = self.arena.clone();
        let in_arena = transfer.registered.and_then(|end| Some(end.rows.address..end.rows.address + end.rows.span()?));
        let copy = move || protection::with_open(in_arena.clone(), || to.copy_from(from, &arena));
        match self.transfer_by(transfer, &copy) {
            Some(result) => result,
            None if transfer.is_asynchronous => self.put_off(Transfer { can_be_staged: false, ..transfer }, copy),
            None => {
                let bytes = from.first_row(&self.arena).into();
                self.enqueue(stream, StreamWork::Command(DeviceCommand::Write { address: to.rows().address, bytes }));
                Ok(())
            }
        }
    }

    /// Calls `copy` when the transfer's turn has come. It returns `None` instead if the data is to be staged.
    fn transfer_by(&mut self, transfer: Transfer, copy: impl FnOnce()) -> Option<CudaResult> {
        let transport = self.transport.clone();
        let reply = self.ask(AgentQuery::Transfer(transfer), |reply: Option<SyncReply>| {
            reply.map(|reply| use_turn(&transport, transfer, reply, copy))
        });
        Some(self.accept(reply?))
    }

    /// Leaves a transfer to a new thread.
    fn put_off(&mut self, transfer: Transfer, copy: impl FnOnce() + Send + 'static) -> CudaResult {
        let transport = self.transport.clone();
        let (sender, ticket) = std::sync::mpsc::channel();
        let wait = move || {
            let reply = ticket.recv().ok().and_then(|ticket| transport.reply(ticket));
            let reply = reply.map(|reply| use_turn(&transport, transfer, reply, copy));
            PUT_OFF.fetch_sub(1, Relaxed);
            let _ = reply.zip(lock_state().ok()).map(|(reply, mut state)| state.accept(reply));
            refresh_after_turn();
        };
        std::thread::Builder::new().name("cuda-copy".into()).spawn(wait).map_err(|_| CudaError::MemoryAllocation)?;
        PUT_OFF.fetch_add(1, Relaxed);
        self.is_protection_stale = true;
        self.busy_streams.insert(transfer.stream);
        // The ticket is taken here, so that the copy keeps its place in its stream.
        let _ = sender.send(self.transport.ask(AgentQuery::Transfer(transfer)));
        Ok(())
    }

    /// Reads a word of device memory, as a download in this stream would.
    pub(super) fn download_word(&mut self, address: u64, stream: StreamId) -> CudaResult<u32> {
        let rows = Rows::single(address, 4);
        self.check_rows(rows, true)?;
        let arena = self.arena.clone();
        let mut bytes = [0; 4];
        let transfer = Transfer { stream, from: Some(rows), ..Transfer::default() };
        self.transfer_by(transfer, || arena.read(address, &mut bytes)).transpose()?;
        Ok(u32::from_le_bytes(bytes))
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use super::super::fake_gpu::commands_of;
    use super::super::work::Work;
    use super::*;
    use warpstep_agent_protocol::MemoryKind;

    fn copy(state: &mut LockedState<'_>, to: Rows, from: Rows, direction: CopyDirection) -> CudaResult {
        // SAFETY: the tests pass only device memory and their own buffers.
        let [to, from] = [to, from].map(|rows| unsafe { CopyRows::from_program(rows) });
        state.submit(0, Work::Copy(vec![RowCopy { to, from }], direction))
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
            assert_eq!(state.download_word(device + 16, StreamId::legacy(0)), Ok(u32::from_le_bytes(*b"cd\0\0")));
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
            assert_eq!(state.check_fill(host), Err(CudaError::InvalidValue));
        });
        assert_eq!(commands.len(), 1, "{commands:?}");
    }

    #[test]
    fn copies_and_fills_within_the_arena_are_commands() {
        let commands = commands_of(|state| {
            let [to, from] = [MemoryKind::Device, MemoryKind::Pinned].map(|kind| state.allocate(8, kind).unwrap());
            let [to, from] = [to, from].map(|address| Rows::single(address, 8));
            copy(state, to, from, CopyDirection::HOST_TO_DEVICE).unwrap();
            state.fill(to, &[1], StreamId::legacy(0));
            state.fill(to, &[1, 2], StreamId::legacy(0));
        });
        let expected = matches!(
            commands[2..],
            [DeviceCommand::Copy { .. }, DeviceCommand::Fill { .. }, DeviceCommand::Repeat { .. }]
        );
        assert!(expected, "{commands:?}");
    }
}
